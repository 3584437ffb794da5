//! The records that have been read from one buffer on one CPU, and wait for their turn.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use super::perf::Taken;
use super::record::{BufferKind, Content, Record};
use super::samplers::Samplers;
use crate::arch::Width;
use crate::formats::perfdata::Change;
use crate::formats::ring_buffer::Records;

/// The most records that wait in memory, for all queues together.
const MAX_QUEUED: usize = 1 << 17;
/// The most bytes of ftrace's records that do.
const MAX_QUEUED_BYTES: usize = 12 << 20;
/// Roughly how many times as much memory a sample takes as a record of ftrace's.
const SAMPLE_WEIGHT: usize = 16;

/// Where a queue's records come from.
#[derive(Debug)]
pub(super) enum Source {
    /// A ring of ftrace's, through its `trace_pipe_raw`.
    Ring(File, BufferKind),
    /// The samplers' buffer with this index.
    Perf(usize),
}

#[derive(Debug)]
pub(super) struct Queue {
    pub(super) cpu: u32,
    pub(super) source: Source,
    pub(super) records: VecDeque<Record>,
    /// The time of the newest record that it has ever had.
    pub(super) newest: u64,
    /// Whether the last read left the kernel's buffer empty.
    pub(super) is_exhausted: bool,
    /// The sum of the counts in its `PERF_RECORD_LOST` records.
    pub(super) reported_losses: u64,
    /// How many sub-buffers had a damaged record, which hides any after it.
    pub(super) damaged_pages: u64,
    /// Whether the latest sub-buffer did. The next record then shows how long the gap lasted.
    ends_in_damage: bool,
}

impl Queue {
    pub(super) fn new(cpu: u32, source: Source) -> Self {
        Self {
            cpu,
            source,
            records: VecDeque::new(),
            newest: 0,
            is_exhausted: true,
            reported_losses: 0,
            damaged_pages: 0,
            ends_in_damage: false,
        }
    }

    /// Its `trace_pipe_raw`, if it reads from ftrace.
    pub(super) fn pipe(&self) -> Option<&File> {
        match &self.source {
            Source::Ring(pipe, _) => Some(pipe),
            Source::Perf(_) => None,
        }
    }

    /// The time of its first record, unless that is later than `limit`.
    pub(super) fn next_time(&self, limit: u64) -> Option<u64> {
        let time = self.records.front()?.time;
        if time <= limit { Some(time) } else { None }
    }

    fn push(&mut self, time: u64, bytes: &Arc<Vec<u8>>, content: Content) {
        self.newest = self.newest.max(time);
        self.records.push_back(Record {
            time,
            bytes: bytes.clone(),
            content,
        });
    }

    /// Notes that records were lost between the newest one and `until`.
    fn push_gap(&mut self, until: u64, bytes: &Arc<Vec<u8>>) {
        self.push(self.newest, bytes, Content::Gap { until });
    }

    /// Reads sub-buffers until the ring is empty, or the queue has its share of memory.
    ///
    /// `page` is room for one sub-buffer, and `queues` is how many queues share the memory.
    pub(super) fn read_ring(
        &mut self,
        page: &mut [u8],
        width: Width,
        queues: usize,
    ) -> io::Result<()> {
        let mut size = self.queued_bytes();
        self.is_exhausted = false;

        while self.records.len() < MAX_QUEUED / queues && size < MAX_QUEUED_BYTES / queues {
            let Source::Ring(pipe, kind) = &mut self.source else {
                break;
            };
            let kind = *kind;

            let length = match pipe.read(page) {
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                Err(error) => return Err(error),
            };
            if length == 0 {
                self.is_exhausted = true;
                break;
            }

            self.push_sub_buffer(&page[..length], kind, width)?;
            size += length;
        }
        Ok(())
    }

    /// The size of the traced events that wait here.
    fn queued_bytes(&self) -> usize {
        let size = |record: &Record| match &record.content {
            Content::Event(span) | Content::UnscopedEvent(span) => span.len(),
            _ => 0,
        };
        self.records.iter().map(size).sum()
    }

    fn push_sub_buffer(&mut self, page: &[u8], kind: BufferKind, width: Width) -> io::Result<()> {
        let bytes = Arc::new(page.to_vec());
        let mut records = Records::new(&bytes, width).ok_or(io::ErrorKind::InvalidData)?;

        // A loss in the buffer that follows threads hides no hit, so pairs may span it.
        let has_hits = !matches!(kind, BufferKind::Threads);

        // The sub-buffer's header says whether records were lost before its first.
        let mut follows_loss = records.follows_loss || self.ends_in_damage;
        for (time, span) in records.by_ref() {
            if follows_loss && has_hits {
                self.push_gap(time, &bytes);
                follows_loss = false;
            }
            self.push(time, &bytes, kind.content(span));
        }

        self.ends_in_damage = records.is_damaged();
        self.damaged_pages += u64::from(self.ends_in_damage);
        if self.ends_in_damage && has_hits {
            self.push_gap(self.newest, &bytes);
        }
        Ok(())
    }

    /// Takes the records of the samplers' buffer `index`, unless the queue has its share of memory.
    /// Returns how many of them were samples.
    pub(super) fn read_perf(&mut self, samplers: &Samplers, index: usize, queues: usize) -> u64 {
        if self.records.len() > MAX_QUEUED / queues / SAMPLE_WEIGHT {
            self.is_exhausted = false;
            return 0;
        }

        let batch = samplers.take(index);
        self.is_exhausted = batch.is_all;

        let attribute = &samplers.attribute;
        let mut samples = 0;
        for taken in batch.records {
            let bytes = match taken {
                Taken::Other(bytes) => Arc::new(bytes),
                Taken::Sample(sample) => {
                    let bytes = sample.record.clone();
                    self.push(sample.time, &bytes, Content::Sample(Arc::new(sample)));
                    samples += 1;
                    continue;
                }
            };

            let time = attribute.time_in_trailer(&bytes).unwrap_or(self.newest);
            match Change::parse(&bytes) {
                Some(Change::Lost(count)) => {
                    self.reported_losses += count;
                    self.push_gap(time, &bytes);
                }
                _ => self.push(time, &bytes, Content::Change),
            }
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_WORD: u32 = 1;

    fn gaps(queue: &mut Queue, words: &[u32]) -> Vec<bool> {
        gaps_in(queue, BufferKind::Hits, 0, words)
    }

    /// Reads a sub-buffer with these flags and words. Returns whether each of its records is a gap.
    fn gaps_in(queue: &mut Queue, kind: BufferKind, flags: u32, words: &[u32]) -> Vec<bool> {
        let header = [0, 0, size_of_val(words) as u32 | flags, 0];
        let words = header.iter().chain(words);
        let page: Vec<_> = words.flat_map(|word| word.to_le_bytes()).collect();
        queue.push_sub_buffer(&page, kind, Width::Bits64).unwrap();

        let records = queue.records.drain(..);
        records
            .map(|record| matches!(record.content, Content::Gap { .. }))
            .collect()
    }

    #[test]
    fn a_damaged_record_is_counted_and_no_pair_spans_it() {
        const NINE_WORDS: u32 = 9;
        const FINAL_PADDING: u32 = 29;
        let queue = &mut Queue::new(0, Source::Perf(0));

        assert_eq!(gaps(queue, &[ONE_WORD, 0, FINAL_PADDING, 0]), [false]);
        assert_eq!(queue.damaged_pages, 0);

        assert_eq!(gaps(queue, &[ONE_WORD, 0, NINE_WORDS, 0]), [false, true]);
        assert_eq!(gaps(queue, &[ONE_WORD, 0]), [true, false]);
        assert_eq!(gaps(queue, &[ONE_WORD, 0]), [false]);
        assert_eq!(queue.damaged_pages, 1);
    }

    #[test]
    fn an_overflow_of_the_thread_buffer_is_no_gap_in_the_hits() {
        const RB_MISSED_EVENTS: u32 = 1 << 31;
        let queue = &mut Queue::new(0, Source::Perf(0));
        let mut after_overflow = |kind| gaps_in(queue, kind, RB_MISSED_EVENTS, &[ONE_WORD, 0]);

        assert_eq!(after_overflow(BufferKind::Hits), [true, false]);
        assert_eq!(after_overflow(BufferKind::Threads), [false]);
    }
}
