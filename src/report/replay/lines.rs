//! Splits an input into lines, in bounded memory.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use crate::tracefs::push_lossless;

/// A longer line is no hit. The longest real one describes every event of a large trace.
pub(super) const MAX_LINE: usize = 8 << 20;

pub(super) struct Lines<R> {
    input: R,
    bytes: Vec<u8>,
}

/// One line, without its ending.
pub(super) struct Line<'l> {
    pub(super) text: Cow<'l, str>,
    /// False if the input ends within the line, or if the line is too long.
    pub(super) is_whole: bool,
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

        let is_whole = self.bytes.ends_with(b"\n");
        if !is_whole && self.bytes.len() == MAX_LINE {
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
        Ok(Some(Line { text, is_whole }))
    }
}
