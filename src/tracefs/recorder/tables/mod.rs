//! Has the kernel count the hits of a summary in hist triggers, so that most need no record.
//!
//! Each event gets a trigger, whose table has a row for each exact value of the summary's keys. A
//! table can fill up and never frees a row, so the event is recorded as well. Once some keys are
//! known to have rows, the event's filter keeps their hits out of the buffer. At the end, what a
//! row has beyond its records is passed on as one hit with a count.
//!
//! So each hit is in a row, in a record or in both, whenever the filter changes and however far
//! the reader lags. A full table loses nothing.
//!
//! A trigger also counts the hits for which it has no room, so it takes the place of the audit's
//! witness. Where the reader must see every record, that is all that it does.
//!
//! - `keys` decides what the kernel can key on, and `hist` has the text of the kernel's files.
//! - `ledger` sets the records against the rows, and `busy` writes the filter.
//! - `table` runs one trigger. Triggers belong to the trace's buffer, and are removed with it.

mod busy;
mod hist;
mod keys;
mod ledger;
mod table;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::OnceLock;

use keys::Keys;
use table::Table;

use super::audit::Verdict;
use super::unaudited::Unaudited;
use super::{Recorder, Request};
use crate::arch::KernelVersion;
use crate::base::error::Result;
use crate::event::schema::Schema;
use crate::tracefs::planting::{MAX_UNSHARED, Planted};
use crate::tracefs::procfs;
use crate::tracefs::reader::{Header, Item, Layout};
use crate::tracefs::stream::{Content, Record};

/// Before Linux 5.17, __uprobe_trace_func() runs triggers ahead of the pid filter. This is the
/// first long-term kernel since then.
const OLDEST_KERNEL: KernelVersion = KernelVersion(6, 1);

/// A file that exists only with `CONFIG_HIST_TRIGGERS`.
const SIGN_OF_TRIGGERS: &str = "events/sched/sched_switch/hist";

/// The kernel waits for a grace period to stop or remove each trigger, while witnesses are shared.
const MAX_TABLES: usize = 8;

// A trigger cannot tell apart the uprobes that share an event.
const _: () = assert!(MAX_TABLES <= MAX_UNSHARED);

/// The tables of one trace. It has one for each of its events, or else none.
#[derive(Debug, Default)]
pub(super) struct Tables {
    tables: Vec<Table>,
    /// Whether a filter hides some returns of a uretprobe.
    hides_returns: bool,
    /// Whether the traced threads had all ended when the counts stopped.
    was_over: OnceLock<bool>,
}

impl Tables {
    /// Gives each event a table, if the trace and the kernel allow it. It changes nothing yet.
    pub(super) fn plan(buffer: &Path, planted: &[Planted], request: &Request<'_>) -> Self {
        let is_possible = request.summed_by.is_some()
            && !request.keeps_callers()
            && request.marks.is_empty()
            && request.closing.events.is_empty()
            && planted.len() <= MAX_TABLES
            && planted.iter().all(Planted::suits_triggers)
            && has_triggers(buffer);
        if !is_possible {
            return Self::default();
        }

        let mut tables: Vec<Table> = Vec::new();
        for traced in planted {
            match tables.iter_mut().find(|table| table.event == traced.event) {
                Some(shared) => shared.is_shared = true,
                None => tables.push(Table::new(buffer, traced)),
            }
        }

        Self {
            tables,
            hides_returns: planted.iter().any(Planted::hides_returns),
            was_over: OnceLock::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// Whether some table makes up for records that were lost.
    pub(super) fn has_sums(&self) -> bool {
        self.tables.iter().any(Table::is_summing)
    }

    /// Tells an event's table what its records hold. Returns whether the table will sum them up.
    pub(super) fn describe(
        &mut self,
        traced: &Planted,
        schema: &Schema,
        layout: &Layout,
        request: &Request<'_>,
    ) -> bool {
        // Tables stop a grace period apart, so the sums of later ones would have more hits.
        let stops_as_one = self.tables.len() == 1 || request.outlasts_command;

        let mut tables = self.tables.iter_mut();
        let Some(table) = tables.find(|table| table.event == traced.event) else {
            return false;
        };

        let may_sum = stops_as_one && !table.is_shared;
        let names = request.names_to_sum_by(traced).filter(|_| may_sum);
        let keys = names.and_then(|names| Keys::find(names, schema, layout));
        table.describe(schema.id, keys);
        table.is_summing()
    }

    /// Keeps the hits that a command has before its exec out of the sums. `starter` is the thread
    /// that starts it. The events must not be enabled yet.
    pub(super) fn select_command(&mut self, starter: u32) -> Result<()> {
        let mut tables = self.tables.iter_mut();
        tables.try_for_each(|table| table.select_command(starter))
    }

    /// Starts to count. The trace's own events must be on already.
    pub(super) fn start(&mut self) {
        self.tables.iter_mut().for_each(Table::start);
    }

    /// Takes note of a record, and returns whether the reader is to have it.
    pub(super) fn see(&mut self, cpu: u32, record: &Record) -> bool {
        if let Content::Event(span) = &record.content
            && let bytes = &record.bytes[span.clone()]
            && let Some(header) = Header::of(bytes)
            && let Some(table) = self.tables.iter_mut().find(|table| table.id == header.id)
        {
            return table.see(header.thread, cpu, record.time, bytes);
        }
        true
    }

    /// Keeps the hits of the busiest keys out of the buffer, if enough records have come.
    pub(super) fn review(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(Table::review)
    }

    /// Stops the counts. The trace's own events must still be on.
    pub(super) fn stop(&self, is_over: impl FnOnce() -> bool) -> Result<()> {
        if !self.is_empty() {
            self.was_over.get_or_init(is_over);
        }
        self.tables.iter().try_for_each(Table::stop)
    }

    /// Compares the counts. The trace must have been stopped, and every record seen.
    pub(super) fn verdict(&self, cpus: usize) -> Result<Verdict> {
        // A hit runs its trigger and writes its record without being preempted. So each other CPU
        // may have been between the two.
        let margin = match self.was_over.get() {
            Some(true) => 0,
            _ => cpus.saturating_sub(1) as u64,
        };

        let mut verdict = Verdict {
            margin,
            blind_spot: self.hides_returns.then_some(Unaudited::FilteredReturns),
            ..Verdict::default()
        };

        for table in &self.tables {
            match table.shortfall()? {
                Some(shortfall) => {
                    verdict.missing += shortfall.missing;
                    verdict.margin += shortfall.doubtful;
                }
                None => verdict.unaudited = Some(Unaudited::NoCount),
            }
        }
        Ok(verdict)
    }
}

impl Request<'_> {
    /// Whether the caller may look at the name of a hit's thread.
    pub(super) fn reads_comm(&self) -> bool {
        let has_comm = |names: &[String]| names.iter().any(|name| name == "comm");
        self.summed_by.is_none_or(has_comm)
    }

    /// What the summary reads of each hit, unless the reader must see every record of this event.
    fn names_to_sum_by(&self, traced: &Planted) -> Option<&[String]> {
        // Only the reader knows a thread's process and cgroup. And at `task_rename`, the kernel's
        // filter would take a command's exec for a hit before it.
        let needs_reader = self.has_processes
            || self.has_cgroups
            || self.cgroup.is_some()
            || traced.event.group == "task"
            || !traced.is_self_contained();

        self.summed_by.filter(|_| !needs_reader)
    }
}

impl Recorder {
    pub(super) fn stop_tables(&self) -> Result<()> {
        self.tables.stop(|| {
            // In a PID namespace, /proc has other threads under the pid filter's ids.
            self.reader.has_command
                && procfs::in_initial_pid_namespace()
                && self.has_live_threads().is_ok_and(|are_live| !are_live)
        })
    }

    /// Passes on the hits that are only in the tables. Every record must have been read.
    pub(super) fn drain_tables(
        &mut self,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        for table in &mut self.tables.tables {
            for row in table.take_unrecorded()? {
                let flow = self.reader.read_row(&row.record, row.cpu, row.count, each);
                if flow.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn has_triggers(buffer: &Path) -> bool {
    let system = rustix::system::uname();
    let version = KernelVersion::of_release(&system.release().to_string_lossy());

    version >= Some(OLDEST_KERNEL) && buffer.join(SIGN_OF_TRIGGERS).exists()
}
