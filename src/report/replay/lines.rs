//! Splits an input into lines, in bounded memory.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use crate::report::saved::has_tree;
use crate::tracefs::push_lossless;

/// A longer line is no hit. The longest real one describes every event of a large trace.
const MAX_LINE: usize = 8 << 20;

/// The same for a line with a tree or steps. A trace keeps up to 100,000 calls in one hit.
pub(super) const MAX_LINE_WITH_TREE: usize = 128 << 20;

pub(super) struct Lines<R> {
    input: R,
    bytes: Vec<u8>,
}

/// One line, without its ending.
pub(super) struct Line<'l> {
    pub(super) text: Cow<'l, str>,
    /// False if the input ends within the line, or if the line is too long.
    pub(super) is_whole: bool,
    /// Whether it has a tree, and is too long even for that.
    pub(super) has_huge_tree: bool,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            bytes: Vec::new(),
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        self.bytes.clear();
        let mut bounded = self.input.by_ref().take(MAX_LINE as u64);
        if bounded.read_until(b'\n', &mut self.bytes)? == 0 {
            return Ok(None);
        }

        if self.is_cut_at(MAX_LINE) && has_tree(&self.bytes) {
            let room = MAX_LINE_WITH_TREE - MAX_LINE;
            let mut bounded = self.input.by_ref().take(room as u64);
            bounded.read_until(b'\n', &mut self.bytes)?;
        }

        let is_whole = self.bytes.ends_with(b"\n");
        let has_huge_tree = self.is_cut_at(MAX_LINE_WITH_TREE);
        if self.is_cut_at(MAX_LINE) || has_huge_tree {
            self.input.skip_until(b'\n')?;
        }

        // Each terminal that the text has passed through may have added a carriage return.
        let mut bytes = &self.bytes[..];
        while let [rest @ .., b'\n' | b'\r'] = bytes {
            bytes = rest;
        }

        // A script prints a string's bytes as they are. They become the text of a live trace.
        let text = std::str::from_utf8(bytes).map_or_else(
            |_| {
                let mut text = String::new();
                push_lossless(&mut text, bytes);
                Cow::Owned(text)
            },
            Cow::Borrowed,
        );
        Ok(Some(Line {
            text,
            is_whole,
            has_huge_tree,
        }))
    }

    fn is_cut_at(&self, limit: usize) -> bool {
        self.bytes.len() == limit && !self.bytes.ends_with(b"\n")
    }
}
