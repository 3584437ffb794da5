//! Works out which probes a trace installs for the user's definitions. It does not touch tracefs.
//!
//! A trace plants private copies of the definitions, with the extra fields that its reader needs.
//! Beside a return probe that must be paired, it plants a second event at the function's entry.
//!
//! - `probes` writes those definitions, and `layout` finds their fields again in a `format` file.
//! - `waypoints` writes them instead for calls that are followed without a return probe.
//! - `windows` and `banks` replace the fields that the kernel cannot safely fetch as they are.
//! - `unbounded` lets the reader tell if the kernel has cut one of the strings that it reads.
//! - `forms` records bytes and arrays of strings, and `guards` the pointers that may be NULL.
//! - `limits` has the kernel's limits, and `existing` checks events that someone else has defined.
//! - `marks` writes the probes by which a tree sees inside a call.
//! - `sharing` moves uprobes that are alike into one event.
//! - `witnesses` adds the probes by which the kernel counts the hits for the audit.
//! - `summing` says which events a hist trigger can count instead.

mod banks;
mod existing;
mod file_names;
mod forms;
mod guards;
mod layout;
mod limits;
mod marks;
mod names;
mod probes;
mod sharing;
mod summing;
#[cfg(test)]
mod tests;
mod unbounded;
mod waypoints;
mod windows;
mod witnesses;

use std::collections::{BTreeMap, BTreeSet};

use banks::{Banks, is_per_cpu};
pub(super) use existing::adopt_events;
use guards::Guards;
use limits::Limit;
pub(super) use limits::Limits;
pub(super) use marks::{mark_event, mark_probes, mark_slots};
pub(super) use sharing::{MAX_UNSHARED, Sharers, share_events};
use waypoints::{Course, split_by_method};
use windows::Shape;
pub(super) use witnesses::{Witness, witnesses};

use crate::arch::Facts;
use crate::base::error::{Error, Result};
use crate::event::{
    Definition, EventName, Field, Kind, MAX_FILTER, Mechanism, Moment, Selection, StackOwner,
};

/// What the events of one trace have in common.
pub(super) struct Context<'c> {
    /// The trace's private group.
    pub(super) group: &'c str,
    /// Whether the return addresses that return probes replace are wanted.
    pub(super) keeps_callers: bool,
    /// Whether the probes are the roots of trees, of which the reader must see every return.
    pub(super) has_marks: bool,
    /// One more than the highest number of a possible CPU.
    pub(super) cpus: u32,
    pub(super) limits: Limits,
}

impl Context<'_> {
    fn private_event(&self, name: String) -> EventName {
        EventName {
            group: self.group.into(),
            name,
        }
    }
}

/// One event of a trace.
pub(super) struct Planted {
    /// The event's name in tracefs.
    pub(super) event: EventName,
    /// For a return probe that is paired, the name of the event at the function's entry.
    pub(super) entry: Option<EventName>,
    /// If it shares both of those with others, its number among them. Each record has that number.
    pub(super) member: Option<u32>,
    /// The waypoints by which its calls are followed, if they are.
    course: Option<Course>,
    /// The probes to install for both. An event that exists already has none.
    pub(super) definitions: Vec<Definition>,
    /// The condition, and the part of it that the kernel's filter tests.
    pub(super) selection: Selection,
    /// The filter of the event at the entry.
    pub(super) entry_filter: Option<String>,
    /// A tracepoint counts as a kprobe here, since it fires in the kernel.
    pub(super) mechanism: Mechanism,
    /// Whether it is a kprobe that someone else has defined. A tracepoint is not.
    is_foreign_kprobe: bool,
    /// The name that the user sees on its hits.
    pub(super) shown_as: EventName,
    /// The fields that the user asked for, including those that only the condition needs.
    fields: Vec<Field>,
    /// For each field, how its strings are recorded if they get windows.
    shapes: Vec<Option<Shape>>,
    banks: Banks,
    guards: Guards,
    /// The indexes of the fields beside which the name of a file is recorded.
    named_files: Vec<usize>,
    /// The architecture of the probed code. An event that exists already needs none.
    facts: Option<&'static Facts>,
}

/// Plants each event, given with the definitions of its sites.
pub(super) fn plant_probes(
    context: &Context<'_>,
    events: BTreeMap<&EventName, Vec<&Definition>>,
) -> Result<Vec<Planted>> {
    let mut planted = Vec::new();
    let mut names = BTreeSet::new();

    for (event, sites) in events {
        for part in split_by_method(&sites) {
            // Events of different groups may have the same name, and now they share one group.
            let index = planted.len();
            let name = event.name_among(index, |name| names.contains(name));
            names.insert(name.clone());

            let sites: Vec<_> = part.iter().collect();
            planted.push(Planted::new(context, index, name, &sites)?);
        }
    }
    Ok(planted)
}

impl Planted {
    /// `sites` are the definitions of one event, which gets `name` in the private group. `index`
    /// is its number in the trace.
    fn new(
        context: &Context<'_>,
        index: usize,
        name: String,
        sites: &[&Definition],
    ) -> Result<Self> {
        let first = sites[0];
        let course = Course::of(sites);
        let is_paired = match &course {
            Some(course) => !course.is_instant,
            None => {
                first.kind.is_return()
                    && (needs_entry(&first.fields)
                        || context.keeps_callers
                        || audits_returns(first))
            }
        };
        let entry = if is_paired {
            Some(context.private_event(names::entry_event(index)))
        } else {
            None
        };

        let mut planted = Self {
            event: context.private_event(name),
            entry,
            member: None,
            is_foreign_kprobe: false,
            course,
            definitions: Vec::new(),
            selection: first.selection.clone(),
            entry_filter: None,
            mechanism: first.kind.mechanism(),
            shown_as: first.event.clone(),
            fields: first.fields.clone(),
            shapes: windows::shapes(sites, &context.limits)?,
            banks: Banks::largest(context.cpus),
            guards: Guards::of(sites),
            named_files: file_names::named_fields(sites),
            facts: Some(first.arch.0.facts()),
        };

        planted.leave_strings_to_reader();
        // If a filter hid a return, its entry would stay among the thread's pending calls, and
        // later stacks would get its return address.
        // Among waypoints, it would look like a call that never returned.
        // And a tree would go on growing.
        if context.has_marks || (is_paired && (context.keeps_callers || planted.course.is_some())) {
            planted.leave_condition_to_reader();
        }

        planted.define(context, sites)?;
        planted.filter_banks()?;
        Ok(planted)
    }

    /// Whether perf samples its hits. A return is shown with the stack of its entry, so of a pair
    /// only the entry is sampled.
    pub(super) fn is_sampled(&self, has_stacks: bool) -> bool {
        has_stacks && self.entry.is_none()
    }

    fn has_uretprobes(&self) -> bool {
        let mut probes = self.definitions.iter();
        probes.any(|probe| probe.kind == Kind::Uretprobe)
    }

    /// Whether it has uretprobes whose returns cannot be set against their entries.
    pub(super) fn hides_returns(&self) -> bool {
        self.has_uretprobes() && (self.entry.is_none() || self.selection.filter.is_some())
    }

    /// Whether its calls can only be paired if each thread's process is known.
    pub(super) fn needs_processes(&self) -> bool {
        let stacks = self.course.as_ref().map(|course| course.stacks);
        matches!(stacks, Some(StackOwner::Process | StackOwner::Goroutine(_)))
    }

    /// Has the reader test the whole condition, and the kernel none of it.
    fn leave_condition_to_reader(&mut self) {
        self.selection.filter = None;
        self.selection.is_partial = true;
    }

    /// Makes the definitions, with banks that are small enough for the kernel's limits.
    fn define(&mut self, context: &Context<'_>, sites: &[&Definition]) -> Result<()> {
        let has_banks = self.fields.iter().any(is_per_cpu);

        loop {
            self.definitions = self.probes(context, sites);
            for probe in &mut self.definitions {
                unbounded::mark_end(&mut probe.fields);
            }

            let Some(limit) = self.broken_limit(&context.limits, sites) else {
                return Ok(());
            };
            if !self.named_files.is_empty() {
                // Nobody asked for these, so they go before anything else has to shrink.
                self.named_files.clear();
            } else if has_banks && self.banks.size > 1 && !limit.is_on_one_field() {
                self.banks.shrink();
            } else if self.guards.is_empty() {
                return Err(self.too_large(limit));
            } else {
                // What the user asked for comes first.
                self.guards = Guards::default();
                self.banks = Banks::largest(context.cpus);
            }
        }
    }

    /// The first of the kernel's limits that one of the definitions breaks.
    fn broken_limit(&self, limits: &Limits, sites: &[&Definition]) -> Option<Limit> {
        // Of a pair, perf samples only the entry.
        let sampled = self.entry.as_ref().unwrap_or(&self.event);
        let limits = limits.allowing(sites);

        for probe in &self.definitions {
            let mut broken = limits.broken_by(probe);
            if probe.event == *sampled {
                broken = broken.or_else(|| limits.broken_by_sample_of(probe));
            }
            if broken.is_some() {
                return broken;
            }
        }
        None
    }

    fn too_large(&self, limit: Limit) -> Error {
        Error::input(format!(
            "with what a trace adds for pairs, strings and paths from `current`, \
             {} needs more than the kernel's {limit}; {}",
            self.shown_as,
            limit.remedy()
        ))
    }

    /// How many probes a site needs for the fields of one moment.
    fn bank_count(&self, moment: Moment) -> u32 {
        let has_banks = self
            .fields
            .iter()
            .any(|field| field.moment == moment && is_per_cpu(field));

        if has_banks { self.banks.count() } else { 1 }
    }

    /// Extends the filters, so that they drop the records of other CPUs' banks.
    fn filter_banks(&mut self) -> Result<()> {
        let has_banks_at_hit = self.bank_count(Moment::Hit) > 1;
        let has_banks_at_entry = self.bank_count(Moment::Entry) > 1;
        if !has_banks_at_hit && !has_banks_at_entry {
            return Ok(());
        }

        let mut filter = self.banks.filter(&self.fields);
        if filter.len() > MAX_FILTER {
            return Err(self.too_large(Limit::Filter));
        }

        if has_banks_at_entry {
            self.entry_filter = Some(filter.clone());
        }
        if !has_banks_at_hit {
            return Ok(());
        }

        // If there is no room for both filters, the reader can take over the user's condition.
        if let Some(condition) = &self.selection.filter {
            let joined = format!("({filter}) && ({condition})");
            if joined.len() <= MAX_FILTER {
                filter = joined;
            } else {
                self.leave_condition_to_reader();
            }
        }
        self.selection.filter = Some(filter);
        Ok(())
    }
}

/// Whether some field is a value from the function's entry, or the time since then.
fn needs_entry(fields: &[Field]) -> bool {
    fields.iter().any(|field| field.moment != Moment::Hit)
}

/// Whether a return probe gets an entry probe only so that missing returns show. The kernel counts
/// the misses of a kretprobe itself. And beside a filter, the entries could flood the buffer.
fn audits_returns(site: &Definition) -> bool {
    site.kind == Kind::Uretprobe && site.selection.filter.is_none()
}
