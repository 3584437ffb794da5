//! Chooses whose hits a trace records, and switches it on.
//!
//! There are three scopes: every process, a running process with or without its descendants, and a
//! command with its children. Each must be told to ftrace (by a pid filter), to perf (by a
//! [`Subject`]), to the audit (by a [`Scope`]) and to the reader.
//!
//! A cgroup narrows any of them. Only the reader knows of that, so the audit sees every record.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::Recorder;
use super::audit::Scope;
use super::tally::pid_list;
use crate::base::error::{Error, Result};
use crate::tracefs::files::{self, set};
use crate::tracefs::procfs::require_initial_pid_namespace;
use crate::tracefs::reader::{Processes, STARTER_NAME};
use crate::tracefs::stream::{Samplers, Subject, Wanted, perf_failure};
use crate::tracefs::trace_clock;
use crate::tracefs::{descriptors, procfs};

/// How often to look for threads that are not yet on the pid filter. Each look leaves only those
/// that a thread of the look before has started meanwhile.
const MAX_SEARCHES: usize = 16;

impl Recorder {
    /// Selects every process but this one, whose own reads and writes could cause endless hits.
    /// Nothing is recorded until [`switch_on`](Self::switch_on).
    pub(crate) fn select_all_processes(&mut self) -> Result<()> {
        self.misses_at_start = self.misses()?;

        if self.follows_threads {
            for process in procfs::processes() {
                self.reader.threads.add_process(process);
            }
        }
        self.open_samplers(Subject::Everything)?;

        let mut ignored = Vec::new();
        if procfs::in_initial_pid_namespace() {
            // A kernel that lacks this file shows our own hits too, which is no wrong answer.
            let file = self.buffer.join("set_event_notrace_pid");
            let own = procfs::own_threads();
            if set(&file, &pid_list(&own)).is_ok() {
                ignored = own;
            }
        }

        self.audit.select(Scope::AllBut(ignored));
        Ok(())
    }

    /// Selects one running process, perhaps with its descendants, and returns the processes that
    /// this is so far. Nothing is recorded until [`switch_on`](Self::switch_on).
    pub(crate) fn select_process(&mut self, process: u32, has_children: bool) -> Result<Vec<u32>> {
        self.misses_at_start = self.misses()?;

        require_initial_pid_namespace("a running process")?;
        if procfs::threads_of(process).is_empty() {
            return Err(Error::input(format!(
                "there is no process {process}; check the id"
            )));
        }

        let processes = if has_children {
            self.reader.wanted.processes = Processes::Descendants;
            self.fill_pid_filter(|| procfs::family_of(process))?
        } else {
            // The kernel's filter follows child processes too, so the reader drops their hits.
            self.reader.wanted.processes = Processes::Only(process);
            self.fill_pid_filter(|| vec![process])?
        };

        self.open_samplers(Subject::Process {
            threads: threads_of_all(&processes),
            pid_filter: self.pid_filter(),
        })?;

        self.audit
            .select(Scope::Threads(threads_of_all(&processes)));
        Ok(processes)
    }

    /// Puts the threads of the processes that `find` gives on the pid filter, and returns those.
    ///
    /// The kernel adds a new thread only if its parent is on the filter by then. So this looks
    /// again until it finds none that is missing.
    fn fill_pid_filter(&mut self, find: impl Fn() -> Vec<u32>) -> Result<Vec<u32>> {
        self.follow_forks()?;

        let mut processes = BTreeSet::new();
        let mut listed = BTreeSet::new();
        for _ in 0..MAX_SEARCHES {
            let found = find();
            let mut missing = threads_of_all(&found);
            missing.retain(|thread| !listed.contains(thread));

            for process in found {
                self.reader.threads.add_process(process);
                processes.insert(process);
            }
            if missing.is_empty() {
                break;
            }

            set(&self.pid_filter(), &pid_list(&missing))?;
            listed = self.listed_threads()?;
        }

        Ok(processes.into_iter().collect())
    }

    /// Whether any thread on the pid filter still runs.
    pub(crate) fn has_live_threads(&self) -> Result<bool> {
        Ok(self.listed_threads()?.into_iter().any(procfs::is_alive))
    }

    fn listed_threads(&self) -> Result<BTreeSet<u32>> {
        let file = self.pid_filter();
        let list = std::fs::read_to_string(&file).map_err(|error| files::failure(&file, error))?;

        Ok(list.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// Starts to record the processes that have been selected.
    pub(crate) fn switch_on(&mut self) -> Result<()> {
        if self.closing.outlasts_samplers {
            self.enable_recorded_events()?;
            self.start_sampling()?;
        } else {
            // perf samples the entries of pairs, so it starts first: no return lacks its entry.
            self.start_sampling()?;
            self.enable_recorded_events()?;
        }
        self.note_enabled();

        // The audit runs only while the trace does, or it would find losses where there are none.
        self.audit.start(self.stream.samplers());
        self.tables.start();
        Ok(())
    }

    /// Events are enabled one by one, so until now a call's entry may be seen without its exit.
    fn note_enabled(&mut self) {
        self.reader.note_complete(trace_clock());
    }

    fn start_sampling(&self) -> Result<()> {
        if let Some(samplers) = self.samplers() {
            samplers.start().map_err(perf_failure)?;
        }
        Ok(())
    }

    /// Runs a command, and traces only it and its children, from its exec on.
    ///
    /// A child inherits its place on the pid filter at the fork. So the command is started by a
    /// short-lived thread that has put itself on the filter, and none of its hits are missed.
    pub(crate) fn spawn(&mut self, command: &mut Command) -> Result<Child> {
        self.reader.has_command = true;
        self.misses_at_start = self.misses()?;

        let no_thread = || Error::tracefs("cannot start a thread");
        std::thread::scope(|scope| {
            let starter = std::thread::Builder::new()
                .name(STARTER_NAME.into())
                .spawn_scoped(scope, || self.spawn_from_this_thread(command))
                .map_err(|error| no_thread().caused_by(error))?;

            starter.join().map_err(|_| no_thread())?
        })
    }

    fn spawn_from_this_thread(&mut self, command: &mut Command) -> Result<Child> {
        // perf takes the ids of our PID namespace, and ftrace those of the host.
        let starter = rustix::thread::gettid().as_raw_nonzero().get() as u32;
        let on_host = self.host_id_of_this_thread(starter)?;

        // The samplers have a thread, which must start before this one is on the filter.
        self.open_samplers(Subject::Command {
            starter,
            pid_filter: self.pid_filter(),
        })?;

        self.follow_forks()?;
        set(&self.pid_filter(), &on_host.to_string())?;
        self.reader.threads.add_process(std::process::id());
        self.tables.select_command(on_host)?;
        self.enable_recorded_events()?;
        self.note_enabled();
        self.audit.select(Scope::StartedBy(on_host));
        self.audit.start(self.stream.samplers());
        self.tables.start();

        descriptors::restore_limit_in(command);
        let child = command.spawn().map_err(|error| {
            let program = command.get_program().display();
            Error::input(format!("cannot run {program}: {error}; check the command"))
        })?;

        if let Some(samplers) = self.samplers() {
            samplers.note_exec();
        }
        Ok(child)
    }

    /// The file in which the kernel lists the threads that are traced, as they come and go.
    fn pid_filter(&self) -> PathBuf {
        self.buffer.join("set_event_pid")
    }

    /// Has the kernel add the children of traced threads to the pid filter.
    fn follow_forks(&self) -> Result<()> {
        set(&self.buffer.join("options/event-fork"), "1")
    }

    fn enable_recorded_events(&self) -> Result<()> {
        if !self.closing.shares_buffer && self.mark_events.is_empty() {
            return self.enable_each_event();
        }

        // No span may open before the event that would close it is enabled, and no root may
        // be seen without all its marks.
        let switch = self.buffer.join("tracing_on");
        set(&switch, "0")?;
        self.enable_each_event()?;
        set(&switch, "1")
    }

    fn enable_each_event(&self) -> Result<()> {
        for event in &self.recorded {
            files::enable(&self.buffer, event)
                .map_err(|error| self.sharers.cannot_enable(event, &error))?;
        }
        Ok(())
    }

    /// Opens perf's events, if the trace needs stacks or mappings.
    fn open_samplers(&mut self, subject: Subject) -> Result<()> {
        if !self.follows_mappings {
            return Ok(());
        }

        let has_stacks = !self.sampled.is_empty();
        let counted = match subject {
            Subject::Everything => Vec::new(),
            _ => self.witnesses_for_perf()?,
        };

        let opened = Samplers::open(
            self.arch.0.facts(),
            self.sampled.clone(),
            counted,
            subject,
            &self.stream.cpus(),
            &self.possible_cpus,
        );
        let samplers = match opened {
            Ok(samplers) => samplers,
            Err(error) if has_stacks => return Err(perf_failure(error)),
            // Only the mappings were wanted. Without them, addresses are shown without names.
            Err(_) => return Ok(()),
        };

        self.stream.add_samplers(samplers);
        Ok(())
    }

    /// The events that perf must count for the audit, if it follows threads.
    fn witnesses_for_perf(&self) -> Result<Vec<Wanted>> {
        let mut counted = Vec::new();
        for witness in self.audit.counted_by_perf() {
            counted.push(Wanted {
                id: self.schema(&witness.event)?.id,
                filter: witness.filter.clone(),
            });
        }
        Ok(counted)
    }
}

fn threads_of_all(processes: &[u32]) -> Vec<u32> {
    processes
        .iter()
        .copied()
        .flat_map(procfs::threads_of)
        .collect()
}
