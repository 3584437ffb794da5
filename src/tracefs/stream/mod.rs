//! Reads every CPU's buffers, and hands out their records in order of time.
//!
//! It reads in rounds. A record that is no newer than the newest of the round before is safe to hand out:
//! whatever its thread did earlier was written before this round began.

mod perf;
mod samplers;

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(super) use perf::Scope;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
pub(super) use samplers::{Samplers, Wanted};

use crate::arch::Width;
use crate::formats::perfdata::{Change, RawSample};
use crate::formats::ring_buffer::Records;

/// The most records that wait in memory, for all CPUs together.
const MAX_QUEUED: usize = 1 << 17;
/// The same for their bytes.
const MAX_QUEUED_BYTES: usize = 12 << 20;
/// The pause that lets a few hits gather, so that each does not wake us.
const NAP: Duration = Duration::from_millis(4);

/// A record from some buffer.
#[derive(Debug)]
pub(super) struct Record {
    pub(super) time: u64,
    /// A sub-buffer, or a whole record of perf's.
    pub(super) bytes: Arc<Vec<u8>>,
    pub(super) content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    /// An event, at this place.
    Event(Range<usize>),
    /// The same, in a sample that has its stack.
    Sample(Range<usize>),
    /// An event from the buffer that follows threads.
    OfThreads(Range<usize>),
    /// Any other record of perf's.
    Change,
    /// Events were lost from now until this time.
    Gap(u64),
}

#[derive(Debug)]
enum Source {
    /// With what its records are.
    Ring(File, fn(Range<usize>) -> Content),
    /// By its index among the samplers' buffers.
    Perf(usize),
}

#[derive(Debug)]
struct Queue {
    cpu: u32,
    source: Source,
    records: VecDeque<Record>,
    newest: u64,
    /// Whether the buffer was left empty.
    is_exhausted: bool,
}

#[derive(Debug)]
pub(super) struct Stream {
    queues: Vec<Queue>,
    width: Width,
    page: Vec<u8>,
    pub(super) samplers: Option<Samplers>,
    /// How many samples have been taken out of perf's buffers.
    samples: u64,
    is_busy: bool,
}

impl Queue {
    fn new(cpu: u32, source: Source) -> Self {
        Self { cpu, source, records: VecDeque::new(), newest: 0, is_exhausted: true }
    }

    fn push(&mut self, time: u64, bytes: &Arc<Vec<u8>>, content: Content) {
        self.newest = self.newest.max(time);
        self.records.push_back(Record { time, bytes: bytes.clone(), content });
    }

    /// Reads sub-buffers, until it has its share of what may wait in memory.
    fn read_ring(&mut self, page: &mut [u8], width: Width, queues: usize) -> io::Result<()> {
        let mut size = self
            .records
            .iter()
            .map(|record| if let Content::Event(at) = &record.content { at.len() } else { 0 })
            .sum::<usize>();
        self.is_exhausted = false;
        while self.records.len() < MAX_QUEUED / queues && size < MAX_QUEUED_BYTES / queues {
            let &mut Source::Ring(ref mut pipe, content) = &mut self.source else { break };
            let length = match pipe.read(page) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
                length => length?,
            };
            if length == 0 {
                self.is_exhausted = true;
                break;
            }
            let bytes = Arc::new(page[..length].to_vec());
            let records = Records::new(&bytes, width).ok_or(io::ErrorKind::InvalidData)?;
            let mut follows_loss = records.follows_loss;
            for (time, place) in records {
                if std::mem::take(&mut follows_loss) {
                    self.push(self.newest, &bytes, Content::Gap(time));
                }
                self.push(time, &bytes, content(place));
            }
            size += length;
        }
        Ok(())
    }

    /// Returns how many samples there were.
    fn read_perf(&mut self, samplers: &Samplers, index: usize) -> u64 {
        let (records, mut samples);
        ((records, self.is_exhausted), samples) = (samplers.take(index), 0);
        for bytes in records.into_iter().map(Arc::new) {
            if let Some((time, place)) = RawSample::event_in(&bytes, &samplers.attribute) {
                self.push(time, &bytes, Content::Sample(place));
                samples += 1;
                continue;
            }
            let time = samplers.attribute.time_in_trailer(&bytes).unwrap_or(self.newest);
            match Change::parse(&bytes) {
                Some(Change::Lost(_)) => self.push(self.newest, &bytes, Content::Gap(time)),
                _ => self.push(time, &bytes, Content::Change),
            }
        }
        samples
    }
}

impl Stream {
    pub(super) fn new(width: Width) -> Self {
        Self {
            queues: Vec::new(),
            width,
            page: vec![0; rustix::param::page_size()],
            samplers: None,
            samples: 0,
            is_busy: false,
        }
    }

    pub(super) fn add_buffer(
        &mut self,
        buffer: &Path,
        cpus: &[u32],
        content: fn(Range<usize>) -> Content,
    ) -> io::Result<()> {
        for &cpu in cpus {
            let path = buffer.join(format!("per_cpu/cpu{cpu}/trace_pipe_raw"));
            let pipe = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
            self.queues.push(Queue::new(cpu, Source::Ring(pipe, content)));
        }
        Ok(())
    }

    pub(super) fn add_samplers(&mut self, samplers: Samplers) {
        self.queues
            .extend(samplers.cpus().enumerate().map(|(index, cpu)| Queue::new(cpu, Source::Perf(index))));
        self.samplers = Some(samplers);
    }

    /// Whether the last round found nothing, and left nothing.
    pub(super) fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.is_exhausted && queue.records.is_empty())
    }

    /// How many samples found no room, once no more come. Those that were never read are not among them.
    pub(super) fn lost_samples(&mut self) -> u64 {
        let Some(fired) = self.samplers.as_ref().map(Samplers::fired) else { return 0 };
        while self.round(|_, _| ControlFlow::Continue(())).is_ok() && !self.is_empty() {}
        fired.saturating_sub(self.samples)
    }

    /// Waits until there may be something to read, but no longer than `patience`.
    pub(super) fn wait(&self, patience: Duration) {
        if self.is_busy {
            return;
        }
        if self.is_empty() && self.samplers.is_none() {
            let pipes = self.queues.iter().filter_map(|queue| {
                if let Source::Ring(pipe, _) = &queue.source { Some(pipe) } else { None }
            });
            let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
            _ = rustix::event::poll(
                &mut pipes,
                Timespec::try_from(patience.saturating_sub(NAP)).ok().as_ref(),
            );
        }
        std::thread::sleep(patience.min(NAP));
    }

    /// Reads a round, and passes each record that is safe to `each`, with its CPU.
    pub(super) fn round(
        &mut self,
        mut each: impl FnMut(u32, &Record) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let (newest, count) =
            (self.queues.iter().map(|queue| queue.newest).max().unwrap_or(0), self.queues.len());
        for queue in &mut self.queues {
            match (&queue.source, &self.samplers) {
                (Source::Ring(..), _) => queue.read_ring(&mut self.page, self.width, count)?,
                (&Source::Perf(index), Some(samplers)) if queue.records.len() < MAX_QUEUED / count / 16 => {
                    self.samples += queue.read_perf(samplers, index);
                }
                (Source::Perf(_), _) => queue.is_exhausted = false,
            }
        }
        let behind = || self.queues.iter().filter(|queue| !queue.is_exhausted);
        let safe = behind().map(|queue| queue.newest).fold(newest, u64::min);
        self.is_busy = behind().next().is_some();
        let head = |queue: &Queue, index: usize| {
            queue
                .records
                .front()
                .filter(|record| record.time <= safe)
                .map(|record| Reverse((record.time, index)))
        };
        let mut heads: BinaryHeap<_> =
            self.queues.iter().enumerate().filter_map(|(index, queue)| head(queue, index)).collect();
        while let Some(mut first) = heads.peek_mut() {
            let Reverse((_, index)) = *first;
            let queue = &mut self.queues[index];
            if queue.records.pop_front().is_some_and(|record| each(queue.cpu, &record).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
            match head(queue, index) {
                Some(next) => *first = next,
                None => _ = PeekMut::pop(first),
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
