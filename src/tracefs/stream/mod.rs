//! Reads every CPU's ftrace and perf buffers, and hands out their records in order of time.
//!
//! It reads in rounds, each of which visits every buffer once. A record is safe to hand out if it
//! is no newer than the newest record of the round before. Whatever its thread did earlier, on any
//! CPU, was then written before this round began, and so has been read.
//!
//! - `rings` opens ftrace's buffers. `samplers`, `events` and `perf` run perf's.
//! - `queue` holds what has been read from one buffer, and this file merges the queues.

mod events;
mod perf;
mod queue;
mod record;
mod rings;
mod samplers;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

pub(super) use events::{Subject, Wanted};
pub(super) use perf::perf_failure;
use queue::{Queue, Source};
pub(super) use record::{BufferKind, Content, Record};
use rings::TraceBuffer;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
pub(super) use samplers::{Samplers, without_threads};

use super::cpus::{self, Cpus, Online};
use super::descriptors;
use super::files::failure;
use super::instance::largest_sub_buffer;
use crate::arch::Width;
use crate::base::error::{Error, Result};

/// The pause that lets a few hits gather, so that each does not wake us.
const NAP: Duration = Duration::from_millis(4);
/// How often to look for the rings of CPUs that were never seen on the list of those online.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);
/// The longest sleep while a CPU may yet come online. Its first records wake nobody.
const MAX_BLIND_WAIT: Duration = Duration::from_millis(50);
/// Making room for descriptors takes a look at every open file, so it is done for many at once.
const DESCRIPTOR_BATCH: usize = 16;

/// All the records of one trace.
#[derive(Debug)]
pub(super) struct Stream {
    queues: Vec<Queue>,
    /// Whether the last round left records in some buffer of the kernel's.
    is_behind: bool,

    buffers: Vec<TraceBuffer>,
    online: Online,
    /// When every CPU without an open ring was last asked about.
    last_search: Instant,
    /// The kernel's word size, which shapes the header of a sub-buffer.
    width: Width,
    /// Room for one sub-buffer.
    page: Vec<u8>,

    samplers: Option<Samplers>,
    /// How many of the samplers' buffers have a queue.
    perf_queues: usize,
    /// How many samples have been taken out of those buffers.
    samples: u64,
}

impl Stream {
    pub(super) fn new(width: Width) -> Self {
        Self {
            queues: Vec::new(),
            is_behind: false,
            buffers: Vec::new(),
            online: Online::watch(),
            last_search: Instant::now(),
            width,
            page: vec![0; largest_sub_buffer()],
            samplers: None,
            perf_queues: 0,
            samples: 0,
        }
    }

    /// Starts to read one of ftrace's buffers.
    pub(super) fn add_buffer(
        &mut self,
        directory: &Path,
        possible: &Cpus,
        kind: BufferKind,
    ) -> Result<()> {
        self.buffers.push(TraceBuffer {
            directory: directory.into(),
            kind,
            unopened: possible.clone(),
        });
        self.find_new_rings()
    }

    /// Starts to read perf's buffers, in place of those of any earlier samplers.
    pub(super) fn add_samplers(&mut self, samplers: Samplers) {
        self.queues.retain(|queue| queue.pipe().is_some());
        self.perf_queues = 0;
        self.samplers = Some(samplers);
    }

    pub(super) fn samplers(&self) -> Option<&Samplers> {
        self.samplers.as_ref()
    }

    /// Closes every file and every perf event.
    pub(super) fn close(&mut self) {
        self.queues.clear();
        self.buffers.clear();
        self.samplers = None;
    }

    /// The CPUs that have been online during the trace, as far as is known.
    pub(super) fn cpus(&self) -> Cpus {
        self.queues.iter().map(|queue| queue.cpu).collect()
    }

    /// Looks for a ring on every CPU that has no open one.
    pub(super) fn find_new_rings(&mut self) -> Result<()> {
        // This brings the list up to date. All of it is used here, not only what is new on it.
        self.online.arrivals();
        let allowed = cpus::allowed();

        for buffer in 0..self.buffers.len() {
            let is_online = |cpu| self.online.contains(cpu) || allowed.contains(&cpu);
            let found = self.buffers[buffer].find_rings(is_online)?;
            self.open_rings(buffer, &found)?;
        }

        self.last_search = Instant::now();
        Ok(())
    }

    /// Gives a queue to each of these CPUs' rings in one buffer, unless it has one.
    fn open_rings(&mut self, buffer: usize, cpus: &Cpus) -> Result<()> {
        let buffer = &mut self.buffers[buffer];
        let queue_count = self.queues.len() + cpus.len();

        for (opened, cpu) in (cpus & &buffer.unopened).into_iter().enumerate() {
            if opened % DESCRIPTOR_BATCH == 0 {
                descriptors::reserve(DESCRIPTOR_BATCH);
            }

            let mut queue = Queue::new(cpu, Source::Ring(buffer.open_pipe(cpu)?, buffer.kind));
            match queue.read_ring(&mut self.page, self.width, queue_count) {
                Ok(()) => {}
                // There is no ring after all. A container's list of online CPUs may be made up.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => continue,
                Err(error) => return Err(read_failure(error)),
            }

            self.queues.push(queue);
            buffer.unopened.remove(&cpu);
        }
        Ok(())
    }

    fn has_unopened_cpus(&self) -> bool {
        self.buffers
            .iter()
            .any(|buffer| !buffer.unopened.is_empty())
    }

    /// Gives queues to the CPUs that have come online.
    fn follow_cpus(&mut self) -> Result<()> {
        if let Some(samplers) = &self.samplers {
            while let Some(cpu) = samplers.cpu_of(self.perf_queues) {
                let source = Source::Perf(self.perf_queues);
                self.queues.push(Queue::new(cpu, source));
                self.perf_queues += 1;
            }
        }

        if !self.has_unopened_cpus() {
            return Ok(());
        }
        if self.last_search.elapsed() >= SEARCH_INTERVAL {
            return self.find_new_rings();
        }

        let arrivals = self.online.arrivals();
        for buffer in 0..self.buffers.len() {
            self.open_rings(buffer, &arrivals)?;
        }
        Ok(())
    }

    /// How many of ftrace's sub-buffers could not be read to their end.
    pub(super) fn damaged_pages(&self) -> u64 {
        self.queues.iter().map(|queue| queue.damaged_pages).sum()
    }

    /// Whether every record so far has been read and handed out.
    pub(super) fn is_empty(&self) -> bool {
        self.queues
            .iter()
            .all(|queue| queue.is_exhausted && queue.records.is_empty())
    }

    /// Empties the buffers of a trace that has been stopped, and shows each record to `each`.
    pub(super) fn discard_rest(&mut self, mut each: impl FnMut(u32, &Record)) -> Result<()> {
        self.find_new_rings()?;

        loop {
            _ = self.round(|cpu, record| {
                each(cpu, record);
                ControlFlow::Continue(())
            })?;

            if self.is_empty() {
                return Ok(());
            }
        }
    }

    /// How many samples have been taken out of perf's buffers.
    pub(super) fn samples(&self) -> u64 {
        self.samples
    }

    /// How many records perf has said that it had no room for.
    pub(super) fn reported_losses(&self) -> u64 {
        self.queues.iter().map(|queue| queue.reported_losses).sum()
    }

    /// Waits until there may be something to read, but no longer than `patience`.
    pub(super) fn wait(&self, mut patience: Duration) {
        if self.is_behind {
            return;
        }

        // perf's buffers are emptied by the samplers' thread, so they cannot be polled.
        if self.is_empty() && self.samplers.is_none() {
            if self.has_unopened_cpus() {
                patience = patience.min(MAX_BLIND_WAIT);
            }
            self.poll_rings(patience.saturating_sub(NAP));
        }
        std::thread::sleep(patience.min(NAP));
    }

    fn poll_rings(&self, timeout: Duration) {
        let pipes = self.queues.iter().filter_map(Queue::pipe);
        let mut pipes: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();

        // A timeout too long for a timespec is no timeout. A signal or an error only ends the wait
        // early, and the next read reports any real fault.
        let timeout = Timespec::try_from(timeout).ok();
        _ = rustix::event::poll(&mut pipes, timeout.as_ref());
    }

    /// Reads a round, and passes each record that is safe to `each`, with its CPU.
    pub(super) fn round(
        &mut self,
        each: impl FnMut(u32, &Record) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let newest_times = self.queues.iter().map(|queue| queue.newest);
        let mut safe_until = newest_times.max().unwrap_or(0);

        self.follow_cpus()?;
        self.fill_queues()?;

        // A buffer that was not read to its end may still have anything after its newest record.
        self.is_behind = false;
        for queue in self.queues.iter().filter(|queue| !queue.is_exhausted) {
            safe_until = safe_until.min(queue.newest);
            self.is_behind = true;
        }

        Ok(self.merge(safe_until, each))
    }

    fn fill_queues(&mut self) -> Result<()> {
        let count = self.queues.len();

        for queue in &mut self.queues {
            match queue.source {
                Source::Ring(..) => queue
                    .read_ring(&mut self.page, self.width, count)
                    .map_err(read_failure)?,
                Source::Perf(index) => {
                    if let Some(samplers) = &self.samplers {
                        self.samples += queue.read_perf(samplers, index, count);
                    }
                }
            }
        }
        Ok(())
    }

    /// Hands out the queued records up to a time, the oldest first.
    fn merge(
        &mut self,
        until: u64,
        mut each: impl FnMut(u32, &Record) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // The heap has the time of each queue's first record, and the index of the queue.
        let mut heads = BinaryHeap::new();
        for (index, queue) in self.queues.iter().enumerate() {
            if let Some(time) = queue.next_time(until) {
                heads.push(Reverse((time, index)));
            }
        }

        while let Some(mut oldest) = heads.peek_mut() {
            let Reverse((_, index)) = *oldest;
            let queue = &mut self.queues[index];
            if let Some(record) = queue.records.pop_front() {
                each(queue.cpu, &record)?;
            }

            match queue.next_time(until) {
                Some(time) => *oldest = Reverse((time, index)),
                None => _ = PeekMut::pop(oldest),
            }
        }
        ControlFlow::Continue(())
    }
}

fn read_failure(error: io::Error) -> Error {
    failure("trace_pipe_raw".as_ref(), error)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No machine that runs the tests has these CPUs online.
    const IDLE_CPU: u32 = 60_000;
    const BUSY_CPU: u32 = 60_001;

    #[test]
    fn a_pipe_is_opened_only_for_a_cpu_that_is_online_or_has_records() {
        let online = *cpus::allowed().first().unwrap();
        let buffer = tempfile::tempdir().unwrap();
        let set_entries = |cpu, entries| {
            let directory = buffer.path().join(format!("per_cpu/cpu{cpu}"));
            std::fs::create_dir_all(&directory).unwrap();
            std::fs::write(directory.join("trace_pipe_raw"), "").unwrap();
            std::fs::write(directory.join("stats"), format!("entries: {entries}\n")).unwrap();
        };
        set_entries(online, 0);
        set_entries(IDLE_CPU, 0);
        set_entries(BUSY_CPU, 3);

        let mut stream = Stream::new(Width::Bits64);
        let possible = Cpus::from([online, IDLE_CPU, BUSY_CPU]);
        stream
            .add_buffer(buffer.path(), &possible, BufferKind::Hits)
            .unwrap();
        assert_eq!(stream.cpus(), Cpus::from([online, BUSY_CPU]));

        set_entries(IDLE_CPU, 1);
        stream.find_new_rings().unwrap();
        assert_eq!(stream.cpus(), possible);
    }
}
