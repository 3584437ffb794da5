//! Reads `perf.data`, in file mode or pipe mode, compressed or not, and yields its records in order
//! of time.
//!
//! `source.rs` finds the files, `input.rs` cuts each into records, and `order.rs` sorts those.
//! `header.rs` and `attribute.rs` say what was recorded. The caller then parses each record, as a
//! [`RawSample`] or as a [`Change`]. The layouts are those of include/uapi/linux/perf_event.h.

mod attribute;
mod build_id;
mod change;
mod cursor;
mod header;
mod held;
mod inflate;
mod input;
mod order;
mod record;
mod registers;
mod request;
mod sample;
mod source;

use std::borrow::Cow;
use std::path::Path;

pub(crate) use attribute::Attribute;
pub(crate) use build_id::BuildId;
pub(crate) use change::{Change, MappedFile};
pub(crate) use cursor::Words;
pub(crate) use header::Header;
pub(crate) use held::{Bases, HeldSample, HeldStack};
use input::Input;
use order::Queue;
pub(crate) use record::RecordBytes;
pub(crate) use registers::SampledRegisters;
pub(crate) use request::{AttributeBytes, Sampled};
pub(crate) use sample::{Context, RawSample};
pub(crate) use source::Source;

use crate::base::error::{Error, Result};

/// How many records are read from one of several files before the next file is chosen.
const BURST: usize = 256;

const DAMAGED_BUILD_IDS: &str =
    "is truncated or damaged in its list of build ids, so some files cannot be checked against it";

pub(crate) enum Record<'m> {
    /// A sample, and the index of its event in [`Header::attributes`].
    Sample(RecordBytes<'m>, usize),
    /// Any other record of the kernel's, or one of perf's that we do not know.
    Other(RecordBytes<'m>),
}

/// An iterator over the records of a recording. When it has ended, check [`Self::problem`].
pub(crate) struct Reader<'m> {
    /// In pipe mode the header arrives as records, so it fills up while they are read.
    pub(crate) header: Header,
    /// There are several only in a recording made with `--threads`.
    files: Vec<OpenFile<'m>>,
    queue: Queue<Record<'m>>,
    is_at_end: bool,
    /// How many records could not be understood, and were skipped.
    pub(crate) damaged: u64,
}

struct OpenFile<'m> {
    input: Input<'m>,
    /// The time of the latest record that has been read from it.
    latest_time: u64,
    has_ended: bool,
}

impl<'m> Reader<'m> {
    /// Reads the header. The path is only for messages.
    pub(crate) fn new(source: &'m Source, path: &Path) -> Result<Self> {
        let (header, main) = Input::open(source).map_err(|problem| Error::file(path, problem))?;

        let parts = source.parts().iter().map(Input::mapped);
        let files = std::iter::once(main).chain(parts).map(|input| OpenFile {
            input,
            latest_time: 0,
            has_ended: false,
        });

        Ok(Self {
            header,
            files: files.collect(),
            queue: Queue::default(),
            is_at_end: false,
            damaged: 0,
        })
    }

    /// How many bytes have been read, and how many there are in all. A pipe has no known total.
    pub(crate) fn progress(&self) -> (u64, Option<u64>) {
        let done = self.files.iter().map(|file| file.input.position()).sum();
        let total = self.files.iter().map(|file| file.input.size()).sum();
        (done, total)
    }

    /// If a part of the recording is missing or damaged, a phrase to follow the file's name.
    pub(crate) fn problem(&self) -> Option<&str> {
        if let Some(problem) = self.files.iter().find_map(|file| file.input.problem()) {
            return Some(problem);
        }
        if self.header.has_damaged_build_ids {
            return Some(DAMAGED_BUILD_IDS);
        }
        None
    }

    /// Moves more records into the queue, from the file that is furthest behind in time.
    fn read_more(&mut self) {
        let numbered = self.files.iter().enumerate();
        let unfinished = numbered.filter(|(_, file)| !file.has_ended);
        let Some((index, behind)) = unfinished.min_by_key(|(_, file)| file.latest_time) else {
            self.is_at_end = true;
            self.queue.release_all();
            return;
        };

        if self.files.len() == 1 {
            self.read_one(index);
            return;
        }

        // Several files have no rounds in common. But each holds one CPU's records, in order, so
        // no record is still to come that is older than the latest of the file furthest behind.
        self.queue.release_before(behind.latest_time);
        for _ in 0..BURST {
            self.read_one(index);
        }
    }

    /// Reads one record of a file, and gives it to the queue or to the header.
    fn read_one(&mut self, index: usize) {
        let has_rounds = self.files.len() == 1;
        let file = &mut self.files[index];
        if file.has_ended {
            return;
        }
        let Some(bytes) = file.input.next_record() else {
            file.has_ended = true;
            return;
        };

        let heap_size = match &bytes {
            Cow::Owned(copy) => copy.len(),
            Cow::Borrowed(_) => 0,
        };
        let (time, record) = match record::kind(&bytes) {
            record::FINISHED_ROUND if has_rounds => {
                self.queue.end_round();
                return;
            }
            record::FIRST_OF_PERF..=record::LAST_OF_PERF => {
                self.header.absorb(&bytes);
                return;
            }
            // A record from a newer perf. It has no time, and the caller reports it as unknown.
            kind if kind > record::LAST_OF_PERF => (None, Record::Other(bytes)),
            record::SAMPLE => {
                let Some(attribute) = self.header.attribute_of_sample(&bytes) else {
                    self.damaged += 1;
                    return;
                };
                let time = self.header.attributes[attribute].time_of_sample(&bytes);
                (time, Record::Sample(bytes, attribute))
            }
            _ => (self.header.time_of_other(&bytes), Record::Other(bytes)),
        };

        if let Some(time) = time {
            file.latest_time = time;
        }
        self.queue.push(time, heap_size, record);
    }
}

impl<'m> Iterator for Reader<'m> {
    type Item = Record<'m>;

    fn next(&mut self) -> Option<Record<'m>> {
        loop {
            if let Some(record) = self.queue.pop() {
                return Some(record);
            }
            if self.is_at_end {
                return None;
            }
            self.read_more();
        }
    }
}
