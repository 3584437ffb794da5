//! The perf side of one trace.
//!
//! Samples are large, and the reader can be slow while it looks up frames. So a thread keeps
//! perf's buffers empty meanwhile. That thread also gives events to each CPU that comes online.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::events::{Events, Subject, Wanted};
use super::perf::{Buffer, Taken};
use crate::arch::Facts;
use crate::formats::perfdata::{Attribute, AttributeBytes, Sampled};
use crate::tracefs::cpus::{Cpus, Online};
use crate::tracefs::procfs;

/// The most bytes that wait in memory, for all CPUs together.
const MAX_BACKLOG: usize = 12 << 20;
/// How often the thread empties the buffers, and looks at the list of online CPUs.
const TICK: Duration = Duration::from_millis(1);
/// How often it looks for CPUs that went and came back unseen, as they do in a suspend.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The records that were waiting in one buffer.
pub(super) struct Batch {
    pub(super) records: Vec<Taken>,
    /// Whether they are all that the buffer had.
    pub(super) is_all: bool,
}

/// A trace's perf events, and the thread that serves them.
#[derive(Debug)]
pub(crate) struct Samplers {
    /// How the samples are laid out.
    pub(crate) attribute: Arc<Attribute>,
    /// Our own threads, whose hits the samplers' filters drop.
    pub(crate) excluded: Vec<u32>,
    shared: Arc<Shared>,
    /// The thread ends when this is dropped.
    to_thread: Option<Sender<Arc<Shared>>>,
    thread: Option<JoinHandle<()>>,
}

/// What the reader and the thread both use.
#[derive(Debug)]
struct Shared {
    facts: &'static Facts,
    attribute: Arc<Attribute>,
    events: Mutex<Events>,
    /// Each buffer, with its CPU. The list only grows, so an index stays valid.
    buffers: boxcar::Vec<(u32, Mutex<Buffer>)>,
    /// Whether some CPU may need new events during the trace.
    can_cpus_change: bool,
}

impl Samplers {
    /// Opens the events on the CPUs that are online. Nothing is sampled until they are started.
    ///
    /// The hits of the `wanted` events are sampled, and those of the `counted` only counted.
    pub(crate) fn open(
        facts: &'static Facts,
        mut wanted: Vec<Wanted>,
        counted: Vec<Wanted>,
        subject: Subject,
        online: &Cpus,
        possible: &Cpus,
    ) -> io::Result<Self> {
        // The thread starts first, so that the filters can name it and it inherits no event.
        let (to_thread, from_reader) = mpsc::channel();
        let (thread, thread_id) = start_thread(from_reader)?;

        let is_everything = matches!(subject, Subject::Everything);
        let mut excluded = Vec::new();
        if is_everything && procfs::in_initial_pid_namespace() {
            excluded = vec![std::process::id(), thread_id as u32];
        }
        for event in &mut wanted {
            event.filter = without_threads(event.filter.as_deref(), &excluded);
        }

        // An event that follows a thread survives its CPU's absence, but one of a CPU does not.
        let can_cpus_change = if is_everything {
            possible.len() > 1
        } else {
            online != possible
        };

        // The samples of all events have the same layout, so any id will do here.
        let attribute = AttributeBytes::new(facts, Sampled::Tracepoint(0), false, false);
        let attribute = Arc::new(attribute.parse().ok_or(io::ErrorKind::InvalidInput)?);
        let events = Events::open(facts, wanted, &counted, subject, online)?;
        let shared = Arc::new(Shared {
            facts,
            attribute: attribute.clone(),
            events: Mutex::new(events),
            buffers: boxcar::Vec::new(),
            can_cpus_change,
        });
        shared.adopt_buffers(&mut lock(&shared.events));

        // The thread is waiting for this. Without the thread, the reader still empties the buffers.
        _ = to_thread.send(shared.clone());
        Ok(Self {
            attribute,
            excluded,
            shared,
            to_thread: Some(to_thread),
            thread: Some(thread),
        })
    }

    /// Whether any event is sampled. Otherwise perf only reports mappings.
    pub(crate) fn has_stacks(&self) -> bool {
        !lock(&self.shared.events).wanted.is_empty()
    }

    pub(crate) fn start(&self) -> io::Result<()> {
        lock(&self.shared.events).start()
    }

    /// Takes the place of [`start`](Self::start) for a command, once that runs.
    pub(crate) fn note_exec(&self) {
        lock(&self.shared.events).note_exec();
    }

    pub(crate) fn stop(&self) -> io::Result<()> {
        lock(&self.shared.events).stop()
    }

    /// How often the samplers have fired, whether or not there was room for the sample.
    pub(crate) fn fired(&self) -> io::Result<u64> {
        lock(&self.shared.events).fired()
    }

    pub(crate) fn start_counting(&self) -> io::Result<()> {
        lock(&self.shared.events).start_counting()
    }

    pub(crate) fn stop_counting(&self) -> io::Result<()> {
        lock(&self.shared.events).stop_counting()
    }

    /// How often the events that are only counted have fired, on any CPU.
    pub(crate) fn counted(&self) -> io::Result<u64> {
        lock(&self.shared.events).counted()
    }

    /// The CPUs that have had samplers all the time, as far as is known.
    pub(crate) fn steady_cpus(&self) -> Cpus {
        lock(&self.shared.events).steady_cpus()
    }

    /// Whether some CPU has been given samplers during the trace.
    pub(crate) fn has_added_cpus(&self) -> bool {
        !lock(&self.shared.events).added_cpus.is_empty()
    }

    /// The CPU of a buffer, if there are that many yet.
    pub(super) fn cpu_of(&self, index: usize) -> Option<u32> {
        self.shared.buffers.get(index).map(|(cpu, _)| *cpu)
    }

    /// Takes the records that a buffer has.
    pub(super) fn take(&self, index: usize) -> Batch {
        let (_, buffer) = &self.shared.buffers[index];
        let mut buffer = lock(buffer);

        let is_all = self.shared.fill_backlog(&mut buffer);
        Batch {
            records: buffer.take_backlog(),
            is_all,
        }
    }
}

impl Drop for Samplers {
    /// A probe cannot be deleted until its events are closed, so this waits for the thread to let
    /// go of them.
    fn drop(&mut self) {
        self.to_thread = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

impl Shared {
    /// Makes the buffers of new CPUs known to the reader.
    fn adopt_buffers(&self, events: &mut Events) {
        for (cpu, buffer) in events.new_buffers.drain(..) {
            self.buffers.push((cpu, Mutex::new(buffer)));
        }
    }

    /// Copies records out of a buffer, up to its share of memory. Returns true if none is left.
    fn fill_backlog(&self, buffer: &mut Buffer) -> bool {
        let share = MAX_BACKLOG / self.buffers.count();
        buffer.empty_into_backlog(share, &self.attribute, self.facts)
    }
}

/// Extends a filter to drop the hits of some threads.
pub(crate) fn without_threads(filter: Option<&str>, threads: &[u32]) -> Option<String> {
    if threads.is_empty() {
        return filter.map(String::from);
    }

    let mut terms: Vec<_> = threads
        .iter()
        .map(|thread| format!("common_pid != {thread}"))
        .collect();
    terms.extend(filter.map(|filter| format!("({filter})")));
    Some(terms.join(" && "))
}

/// The events must still be closed after a panic, so a poisoned lock is taken all the same.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the thread, and the kernel's id for it. The thread waits to be sent what it serves.
fn start_thread(from_reader: Receiver<Arc<Shared>>) -> io::Result<(JoinHandle<()>, i32)> {
    let (id_sender, id_receiver) = mpsc::channel();

    let thread = std::thread::Builder::new().spawn(move || {
        _ = id_sender.send(rustix::thread::gettid().as_raw_nonzero().get());

        // Nothing comes if the events could not be opened.
        if let Ok(shared) = from_reader.recv() {
            serve(&shared, &from_reader);
        }
    })?;

    let id = id_receiver.recv().map_err(io::Error::other)?;
    Ok((thread, id))
}

/// Does the thread's work at every tick, until the reader hangs up.
fn serve(shared: &Shared, from_reader: &Receiver<Arc<Shared>>) {
    let mut hotplug = Hotplug::new(&lock(&shared.events));

    while let Err(RecvTimeoutError::Timeout) = from_reader.recv_timeout(TICK) {
        if shared.can_cpus_change {
            hotplug.follow(shared);
        }
        for (_, (_, buffer)) in &shared.buffers {
            shared.fill_backlog(&mut lock(buffer));
        }
    }
}

/// Finds the CPUs that need events.
struct Hotplug {
    online: Online,
    /// The CPUs that are to get events as soon as they can.
    waiting: Cpus,
    /// The CPUs whose events could not be opened. Their hits count as lost, and they are tried
    /// again at each check.
    failed: Cpus,
    last_check: Instant,
}

impl Hotplug {
    fn new(events: &Events) -> Self {
        let mut online = Online::watch();
        let mut waiting = online.arrivals();
        waiting.retain(|&cpu| !events.has_cpu(cpu));

        Self {
            online,
            waiting,
            failed: Cpus::new(),
            last_check: Instant::now(),
        }
    }

    /// Opens events on each CPU that has come online, or has been away.
    fn follow(&mut self, shared: &Shared) {
        self.waiting.extend(self.online.arrivals());
        if self.last_check.elapsed() >= CHECK_INTERVAL {
            self.waiting.extend(lock(&shared.events).ended_cpus());
            self.waiting.append(&mut self.failed);
            self.last_check = Instant::now();
        }

        for cpu in std::mem::take(&mut self.waiting) {
            if !self.online.contains(cpu) {
                continue;
            }

            let mut events = lock(&shared.events);
            match events.add_cpu(cpu) {
                Ok(true) => _ = self.failed.remove(&cpu),
                Ok(false) => _ = self.waiting.insert(cpu),
                Err(_) => _ = self.failed.insert(cpu),
            }
            shared.adopt_buffers(&mut events);
        }
    }
}
