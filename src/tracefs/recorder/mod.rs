//! The kernel's side of one trace, from the installation of its probes to their removal.
//!
//! A [`Recorder`] goes through four steps:
//!
//! 1. `setup` makes a private buffer, installs the probes, and tells the reader about each event.
//! 2. `scope` chooses whose hits are recorded, and switches the events on.
//! 3. This file passes records from the stream to the reader, until the trace is stopped.
//! 4. `losses` counts the hits that left no record, and then everything is removed.
//!
//! Meanwhile `audit` has the kernel count the same hits apart, most of them in a `tally`. At the
//! end, `totals` sets the known losses against that count. For a summary, `tables` has the kernel
//! count the hits by their keys instead.
//!
//! ftrace records an event unless its stack is wanted. In that case perf samples it, since only
//! perf can copy the user stack.

mod audit;
mod closing;
mod doubts;
mod host_id;
mod losses;
mod marks;
mod scope;
mod setup;
mod tables;
mod tally;
mod totals;
mod unaudited;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use audit::Audit;
use closing::Closing;
pub(crate) use closing::ClosingEvents;
pub(crate) use marks::MarkCounts;
pub(crate) use setup::Request;
use tables::Tables;
pub use totals::Totals;
pub use unaudited::Unaudited;

use super::Tracefs;
use super::add::Added;
use super::cpus::Cpus;
use super::files::set;
use super::instance;
use super::planting::Sharers;
use super::reader::{Item, Kallsyms, Reader};
use super::stream::{Samplers, Stream, Wanted, perf_failure};
use crate::base::architecture::Architecture;
use crate::base::error::Result;
use crate::event::EventName;
use crate::formats::perfdata::Attribute;

/// The probes, buffers and perf events of one trace. Dropping it removes them.
#[derive(Debug)]
pub(crate) struct Recorder {
    tracefs: Tracefs,
    /// The architecture of the running kernel.
    arch: Architecture,
    possible_cpus: Cpus,

    /// The events that the trace has defined, and must delete.
    added: Added,
    /// The ftrace instance that gets the hits.
    buffer: PathBuf,
    /// The ftrace instance that gets the events which tell of new and renamed threads.
    thread_buffer: Option<PathBuf>,
    /// The kernel's own count of the hits.
    audit: Audit,
    /// The hist triggers of a summary, which take the place of that audit.
    tables: Tables,
    /// Whether all of those have been removed.
    is_removed: bool,

    /// The events that ftrace records, in the order in which to enable them.
    recorded: Vec<EventName>,
    /// How many probes each shared event has, for the message if it cannot be enabled.
    sharers: Sharers,
    /// Those of them that are the marks of trees, one for each plan.
    mark_events: Vec<EventName>,
    /// How the events that close spans are recorded.
    closing: Closing,
    /// The events that perf samples.
    sampled: Vec<Wanted>,
    /// Whether perf's count of one of those is not the number of its hits.
    samples_weighted_event: bool,
    /// Whether perf is to report what processes map, for stacks or for the names of addresses.
    follows_mappings: bool,
    /// Whether the reader needs each thread's name or process, beyond what the records have.
    follows_threads: bool,
    /// The kernel's count of misses when the trace began. An event of someone else's may have some.
    misses_at_start: u64,

    stream: Stream,
    reader: Reader,
}

impl Recorder {
    /// How perf's samples are laid out, once its events are open.
    pub(crate) fn sample_attribute(&self) -> Option<&Arc<Attribute>> {
        Some(&self.samplers()?.attribute)
    }

    /// Whether [`Item::Change`] will report what processes map.
    pub(crate) fn follows_mappings(&self) -> bool {
        self.follows_mappings
    }

    /// The running kernel's symbols. They are read only for a trace that needs them.
    pub(crate) fn kallsyms(&self) -> &Kallsyms {
        &self.reader.kallsyms
    }

    /// Whether some event fires in a program.
    pub(crate) fn has_uprobes(&self) -> bool {
        self.reader.layouts().iter().any(|layout| !layout.is_kernel)
    }

    /// Whether some hits will have stacks that begin in the kernel.
    pub(crate) fn samples_in_kernel(&self) -> bool {
        let mut layouts = self.reader.layouts().iter();
        !self.sampled.is_empty() && layouts.any(|layout| layout.is_kernel)
    }

    fn samplers(&self) -> Option<&Samplers> {
        self.stream.samplers()
    }

    /// Passes on the next items. It waits for some, but no longer than `patience`.
    pub(crate) fn read(
        &mut self,
        patience: Duration,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        self.stream.wait(patience);
        let flow = self.stream.round(|cpu, record| {
            self.audit.see(record);
            self.closing.audit.see(record);
            if !self.tables.see(cpu, record) {
                return ControlFlow::Continue(());
            }
            self.reader.read(cpu, record, each)
        })?;

        self.tables.review()?;
        Ok(flow)
    }

    /// Stops recording, and passes on what is still in the buffers.
    pub(crate) fn drain(
        &mut self,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        self.stop()?;
        self.stream.find_new_rings()?;

        loop {
            let flow = self.read(Duration::ZERO, each)?;
            if flow.is_break() {
                return Ok(());
            }
            if self.stream.is_empty() {
                return self.drain_tables(each);
            }
        }
    }

    /// Stops recording. What is in the buffers can still be read.
    pub(crate) fn stop(&self) -> Result<()> {
        // The audit stops first, or it would find losses where there are none.
        self.audit.stop(self.samplers());
        self.stop_tables()?;

        if self.closing.outlasts_samplers {
            self.stop_sampling()?;
        }

        for buffer in self.buffers() {
            set(&buffer.join("tracing_on"), "0")?;
        }
        self.stop_sampling()?;
        self.closing.stop()
    }

    fn stop_sampling(&self) -> Result<()> {
        if let Some(samplers) = self.samplers() {
            samplers.stop().map_err(perf_failure)?;
        }
        Ok(())
    }

    /// Counts the hits and the losses, and removes all that the trace has installed.
    pub(crate) fn finish(mut self) -> Result<Totals> {
        // Whatever else has failed, the probes must be removed before that is reported.
        let totals = self.stop().and_then(|()| self.totals());
        self.remove()?;
        totals
    }

    fn buffers(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.buffer).chain(&self.thread_buffer)
    }

    /// Removes all that it can, and reports one of the things that it cannot.
    fn remove(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_removed, true) {
            return Ok(());
        }

        // An open file keeps a buffer busy, and a perf event keeps a probe busy.
        self.stream.close();

        // The buffers go before the events, since deleting an event empties every buffer in which
        // it was ever enabled.
        let mut outcome = Ok(());
        for buffer in self.buffers().chain(&self.closing.buffer) {
            let removed = instance::remove_buffer(buffer);
            outcome = outcome.and(removed);
        }

        for audit in [&mut self.audit, &mut self.closing.audit] {
            let removed = audit.remove(&self.tracefs);
            outcome = outcome.and(removed);
        }

        self.tracefs.take_back(&self.added).and(outcome)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // There is nobody to tell. Whatever stays is later reported as a leftover.
        _ = self.remove();
    }
}
