//! Pairs the hits that open spans with the hits that close them.
//!
//! This stage is plain data in and out. It takes hits in order of time, and notices of lost records.
//! It gives one hit for each span, which is the opening hit with more fields. If one firing is both
//! ends, its closing hit must come first.
//!
//! A lost closing hit would look like a leak, and with a lost opening hit after it, two spans would
//! look like one. So no span is kept across a loss, and all that is left out is counted.
//!
//! - `ends` has the events, and checks their keys. `identity` reads those keys from a hit.
//! - `goroutines` stands in for the keys in Go, where a thread would not do.
//! - `instants` refuses a span that one instruction would both open and end.
//! - `open` holds the spans that have begun, and `shape` gives a span its fields.

mod ends;
mod goroutines;
mod identity;
mod instants;
mod open;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;
use std::time::Duration;

pub(crate) use ends::{End, set_apart};
pub(crate) use goroutines::fetch_goroutines;
use identity::{Identity, Keys};
use open::OpenSpans;
use rustc_hash::FxHashMap;
use shape::Shape;

use crate::base::error::Result;
use crate::event::{EventName, Field, Mechanism};
use crate::probe::plan::Outcome;
use crate::tracefs::Hit;
use crate::unwind::hit_stack::Stack;

/// What became of the spans of a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SpanTotals {
    /// The spans that were closed.
    pub closed: u64,
    /// The spans that were still open at the end.
    pub open: u64,
    /// The spans that gave way to a later start with the same key.
    pub replaced: u64,
    /// The spans that were left out because records were lost while they were open.
    pub across_losses: u64,
    /// The spans that were forgotten because too many were open at once.
    pub over_limit: u64,
    /// The hits of either end that were left out because a key could not be read in full, or
    /// because their process was not known.
    pub unidentified: u64,
}

/// What an event's hits do. The number is the index among the opening or the closing events.
#[derive(Clone, Copy, Debug)]
enum Side {
    Opens(usize),
    Closes(usize),
}

/// The spans of one trace.
#[derive(Debug)]
pub(crate) struct Spans {
    events: FxHashMap<EventName, (Side, Keys)>,
    /// The shape of each opening event's spans.
    shapes: Vec<Shape>,
    is_keyed: bool,
    is_by_goroutine: bool,
    /// Whether equal keys pair only within one process, as a program's addresses must.
    is_within_process: bool,
    /// Whether the spans to pass on are those that stay open, and not those that are closed.
    is_unmatched: bool,

    open: OpenSpans,
    /// The end of the latest gap in the records. No span is opened before it.
    lost_until: Duration,
    /// The time of the latest hit.
    latest: Duration,
    totals: SpanTotals,
}

impl Spans {
    /// Refuses ends whose keys differ in name or in type. No two ends may have the same event.
    pub(crate) fn new(opening: &[End], closing: &[End], is_unmatched: bool) -> Result<Self> {
        let all: Vec<_> = opening.iter().chain(closing).collect();
        for other in all.iter().skip(1) {
            all[0].check_keys_against(other)?;
        }

        let is_keyed = all.iter().any(|end| !end.keys().is_empty());
        let is_by_goroutine = !is_keyed && goroutines::are_needed(&all)?;

        let openers = (0..opening.len()).map(Side::Opens);
        let sides = openers.chain((0..closing.len()).map(Side::Closes));
        let mut events = FxHashMap::default();
        for (end, side) in all.iter().zip(sides) {
            let keys = if is_by_goroutine {
                Keys::of_goroutine(end)
            } else {
                Keys::of(end, &all)
            };
            events.insert(end.event.clone(), (side, keys));
        }

        // A span that stays open has no closing hit to take fields from.
        let shown_ends = if is_unmatched { &[] } else { closing };
        let shapes = opening.iter().map(|end| Shape::new(end, shown_ends));

        Ok(Self {
            events,
            shapes: shapes.collect(),
            is_keyed,
            is_by_goroutine,
            is_within_process: all.iter().any(|end| end.mechanism == Mechanism::Uprobe),
            is_unmatched,
            open: OpenSpans::new(open::MAX_SIZE),
            lost_until: Duration::ZERO,
            latest: Duration::ZERO,
            totals: SpanTotals::default(),
        })
    }

    /// The spans of some planned specs. The closing ones must have been [`set_apart`].
    pub(crate) fn planned(
        opening: &[Outcome],
        closing: &[Outcome],
        is_unmatched: bool,
    ) -> Result<Self> {
        instants::refuse(opening, closing)?;
        Self::new(&End::all_of(opening), &End::all_of(closing), is_unmatched)
    }

    /// Each opening event, with the fields that its spans have.
    pub(crate) fn events(&self) -> impl Iterator<Item = (&EventName, &[Field])> {
        self.events.iter().filter_map(|(event, role)| match role {
            (Side::Opens(index), _) => Some((event, self.shapes[*index].fields.as_slice())),
            (Side::Closes(_), _) => None,
        })
    }

    /// Whether the ends pair by keys, and do not nest by thread.
    pub(crate) fn is_keyed(&self) -> bool {
        self.is_keyed
    }

    /// Whether the hits must have what [`fetch_goroutines`] adds.
    pub(crate) fn is_by_goroutine(&self) -> bool {
        self.is_by_goroutine
    }

    /// Says that an end is in a program after all. A plan cannot tell that of an existing event.
    pub(crate) fn keep_within_processes(&mut self) {
        self.is_within_process = true;
    }

    /// Takes in the next hit, and passes on the span that it closes, if any.
    pub(crate) fn take(
        &mut self,
        hit: &Hit,
        stack: Option<&Stack>,
        each: &mut impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some((side, keys)) = self.events.get(&hit.event) else {
            return ControlFlow::Continue(());
        };
        self.latest = self.latest.max(hit.time);

        let Some(identity) = keys.identify(hit, self.is_within_process) else {
            self.totals.unidentified += 1;
            return ControlFlow::Continue(());
        };

        match *side {
            Side::Opens(opener) => {
                self.begin(identity, opener, hit, stack);
                ControlFlow::Continue(())
            }
            Side::Closes(closer) => self.close(&identity, closer, hit, each),
        }
    }

    fn begin(&mut self, identity: Identity, opener: usize, hit: &Hit, stack: Option<&Stack>) {
        if hit.time < self.lost_until {
            self.totals.across_losses += 1;
            return;
        }

        if self.is_keyed && self.open.pop(&identity).is_some() {
            self.totals.replaced += 1;
        }

        self.open.push(identity, opener, hit, stack);
        self.totals.over_limit += self.open.keep_within_bound();
    }

    fn close(
        &mut self,
        identity: &Identity,
        closer: usize,
        hit: &Hit,
        each: &mut impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // A closing hit without a span is normal: not every context switch follows a wakeup.
        let Some(mut span) = self.open.pop(identity) else {
            return ControlFlow::Continue(());
        };

        self.totals.closed += 1;
        if self.is_unmatched {
            return ControlFlow::Continue(());
        }

        self.shapes[span.opener].close(&mut span.hit, closer, hit);
        each(&span.hit, span.stack.as_deref())
    }

    /// Leaves out every open span, since records have been lost from now until `time`.
    pub(crate) fn lose_until(&mut self, time: Duration) {
        self.totals.across_losses += self.open.clear();
        self.lost_until = self.lost_until.max(time);
    }

    /// Says that no more hits will come, and passes on the unmatched spans if those are wanted.
    ///
    /// Their `latency` runs until `end`, or until the latest hit if that is later.
    pub(crate) fn finish(
        &mut self,
        end: Duration,
        each: &mut impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if !self.is_unmatched {
            return ControlFlow::Continue(());
        }

        self.totals.open += self.open.count();
        for mut span in self.open.take_all() {
            self.shapes[span.opener].extend(&mut span.hit, end.max(self.latest));
            each(&span.hit, span.stack.as_deref())?;
        }
        ControlFlow::Continue(())
    }

    pub(crate) fn totals(&self) -> SpanTotals {
        SpanTotals {
            open: self.totals.open + self.open.count(),
            ..self.totals
        }
    }
}
