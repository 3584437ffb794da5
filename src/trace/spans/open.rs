//! The spans that are open, in bounded memory.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::identity::{Identity, Part};
use crate::tracefs::{Hit, Value};
use crate::unwind::Frame;
use crate::unwind::hit_stack::Stack;

/// Past this many bytes, the oldest spans are forgotten.
pub(super) const MAX_SIZE: usize = 128 << 20;

/// One in this many is forgotten at a time, since it takes a look at every span to choose them.
const FORGOTTEN_SHARE: usize = 4;

/// What an allocator adds to a small block, on average.
const BLOCK_OVERHEAD: usize = 16;

/// A hash table may be half empty, so an entry can take this many times its size.
const TABLE_OVERHEAD: usize = 2;

/// A span that has begun.
#[derive(Debug)]
pub(super) struct OpenSpan {
    /// The index of the opening event.
    pub(super) opener: usize,
    pub(super) hit: Hit,
    pub(super) stack: Option<Arc<Stack>>,
    /// How many spans were opened before it.
    serial: u64,
}

#[derive(Debug)]
pub(super) struct OpenSpans {
    /// The spans of each identity, the innermost last. No list is empty.
    spans: FxHashMap<Identity, Vec<OpenSpan>>,
    /// Their stacks. A leak has thousands of spans with one stack, which is kept only once.
    stacks: FxHashSet<Arc<Stack>>,
    count: usize,
    /// Roughly how much memory all that takes.
    size: usize,
    max_size: usize,
    next_serial: u64,
}

impl OpenSpans {
    pub(super) fn new(max_size: usize) -> Self {
        Self {
            spans: FxHashMap::default(),
            stacks: FxHashSet::default(),
            count: 0,
            size: 0,
            max_size,
            next_serial: 0,
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.count as u64
    }

    /// Opens a span inside any others of its identity.
    pub(super) fn push(
        &mut self,
        identity: Identity,
        opener: usize,
        hit: &Hit,
        stack: Option<&Stack>,
    ) {
        let span = OpenSpan {
            opener,
            hit: hit.clone(),
            stack: stack.map(|stack| self.share(stack)),
            serial: self.next_serial,
        };
        self.next_serial += 1;
        self.count += 1;
        self.size += span_size(&identity, &span.hit);

        // A list that grows from empty would get room for four, and most never have a second.
        match self.spans.entry(identity) {
            Entry::Occupied(nested) => nested.into_mut().push(span),
            Entry::Vacant(vacant) => _ = vacant.insert(vec![span]),
        }
    }

    /// Takes out the innermost span of an identity.
    pub(super) fn pop(&mut self, identity: &Identity) -> Option<OpenSpan> {
        let nested = self.spans.get_mut(identity)?;
        let span = nested.pop()?;
        if nested.is_empty() {
            self.spans.remove(identity);
        }

        self.count -= 1;
        self.size -= span_size(identity, &span.hit);

        // The last span with a stack shares it only with the set.
        if let Some(stack) = &span.stack
            && Arc::strong_count(stack) == 2
            && self.stacks.remove(stack)
        {
            self.size -= stack_size(stack);
        }
        Some(span)
    }

    /// Takes out every span, the oldest first.
    pub(super) fn take_all(&mut self) -> Vec<OpenSpan> {
        let emptied = std::mem::replace(self, Self::new(self.max_size));

        let mut spans = Vec::with_capacity(emptied.count);
        spans.extend(emptied.spans.into_values().flatten());
        spans.sort_unstable_by_key(|span| span.serial);
        spans
    }

    /// Forgets every span, and returns how many there were.
    pub(super) fn clear(&mut self) -> u64 {
        std::mem::replace(self, Self::new(self.max_size)).count()
    }

    /// Forgets the oldest spans if there are too many, and returns how many it forgot.
    ///
    /// Those are the outermost, so the spans that stay still pair with their own closing hits.
    pub(super) fn keep_within_bound(&mut self) -> u64 {
        if self.size <= self.max_size {
            return 0;
        }

        let spans = self.spans.values().flatten();
        let mut serials: Vec<_> = spans.map(|span| span.serial).collect();
        let (_, &mut last_forgotten, _) = serials.select_nth_unstable(self.count / FORGOTTEN_SHARE);

        self.spans.retain(|_, nested| {
            nested.retain(|span| span.serial > last_forgotten);
            !nested.is_empty()
        });
        self.stacks.retain(|stack| Arc::strong_count(stack) > 1);

        let before = self.count();
        self.measure();
        before - self.count()
    }

    fn measure(&mut self) {
        self.count = 0;
        self.size = self.stacks.iter().map(|stack| stack_size(stack)).sum();

        for (identity, nested) in &self.spans {
            for span in nested {
                self.count += 1;
                self.size += span_size(identity, &span.hit);
            }
        }
    }

    fn share(&mut self, stack: &Stack) -> Arc<Stack> {
        if let Some(shared) = self.stacks.get(stack) {
            return shared.clone();
        }

        let shared = Arc::new(stack.clone());
        self.size += stack_size(stack);
        self.stacks.insert(shared.clone());
        shared
    }
}

fn text_size(text: &str) -> usize {
    match text.len() {
        0 => 0,
        length => length + BLOCK_OVERHEAD,
    }
}

fn span_size(identity: &Identity, hit: &Hit) -> usize {
    let mut size = TABLE_OVERHEAD * size_of::<(Identity, Vec<OpenSpan>)>() + size_of::<OpenSpan>();

    for part in identity {
        size += size_of::<Part>();
        if let Part::Text(text) = part {
            size += text_size(text);
        }
    }

    for text in [&hit.comm, &hit.location, &hit.event.group, &hit.event.name] {
        size += text_size(text);
    }

    for ((field, value), name) in hit.arguments.iter().zip(&hit.names) {
        size += size_of::<(String, Value, String)>() + text_size(field) + text_size(name);
        if let Value::Text(text) | Value::Other(text) = value {
            size += text_size(text);
        }
    }
    size
}

fn stack_size(stack: &Stack) -> usize {
    let frame_size = |frame: &Frame| {
        let symbol = frame.symbol.as_deref().unwrap_or_default();
        size_of::<Frame>() + text_size(symbol)
    };
    size_of::<Stack>() + stack.frames.iter().map(frame_size).sum::<usize>()
}
