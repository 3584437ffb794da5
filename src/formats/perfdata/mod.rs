//! Reads `perf.data`: file and pipe mode, compressed or not, in order of time.

mod attribute;
mod header;
mod input;
mod order;
mod record;

use std::borrow::Cow;
use std::path::Path;

pub(crate) use attribute::{Attribute, AttributeBytes, Sampled};
pub(crate) use header::Header;
use input::Input;
pub(crate) use input::Source;
use order::Queue;
pub(crate) use record::{BuildId, Change, Context, MappedFile, RawSample, Words};

use crate::base::error::{Error, Result};

/// The size of `perf_event_header`.
const HEADER_SIZE: usize = 8;

/// The bytes of one record, its header included. They are borrowed from a mapped file.
pub(crate) type RecordBytes<'m> = Cow<'m, [u8]>;

pub(crate) enum Record<'m> {
    /// A sample, and the index of its event's attribute.
    Sample(RecordBytes<'m>, usize),
    /// Anything else that the kernel wrote.
    Other(RecordBytes<'m>),
}

pub(crate) struct Reader<'m> {
    pub(crate) header: Header,
    input: Input<'m>,
    queue: Queue<Record<'m>>,
    is_at_end: bool,
    /// How many records could not be understood, and were skipped.
    pub(crate) damaged: u64,
}

impl<'m> Reader<'m> {
    pub(crate) fn new(source: &'m Source, path: &Path) -> Result<Self> {
        let (header, input) = Input::open(source).map_err(|problem| Error::file(path, problem))?;
        Ok(Self { header, input, queue: Queue::default(), is_at_end: false, damaged: 0 })
    }

    /// How many bytes have been read, and how many there are.
    pub(crate) fn progress(&self) -> (u64, Option<u64>) {
        self.input.progress()
    }

    /// Why the data ended early, if it did.
    pub(crate) fn problem(&self) -> Option<&str> {
        self.input.problem.as_deref()
    }

    fn read_one(&mut self) {
        let Some(bytes) = self.input.next_record() else {
            self.is_at_end = true;
            return self.queue.release_all();
        };
        let weight = if let Cow::Owned(copy) = &bytes { copy.len() } else { 0 };
        match record::kind(&bytes) {
            record::FINISHED_ROUND => self.queue.end_round(),
            record::FIRST_OF_PERF.. => self.header.absorb(&bytes),
            record::SAMPLE => match self.header.attribute_of_sample(&bytes) {
                Some(index) => self.queue.push(
                    self.header.attributes[index].time_of_sample(&bytes),
                    weight,
                    Record::Sample(bytes, index),
                ),
                None => self.damaged += 1,
            },
            _ => self.queue.push(self.header.time_of_other(&bytes), weight, Record::Other(bytes)),
        }
    }
}

impl<'m> Iterator for Reader<'m> {
    type Item = Record<'m>;

    fn next(&mut self) -> Option<Record<'m>> {
        loop {
            match self.queue.pop() {
                None if !self.is_at_end => self.read_one(),
                next => return next,
            }
        }
    }
}
