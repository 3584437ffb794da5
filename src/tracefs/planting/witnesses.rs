//! Works out the events by which the kernel counts a trace's hits for the audit.
//!
//! The witness of one of our probes is a second probe at the same place. It has no field but those
//! that the filter tests, so it fires even where the real record is too large for the kernel. And
//! since it is an event of its own, ftrace can count a uprobe that perf samples.
//!
//! An event that exists already is its own witness.

use super::{Planted, names};
use crate::event::{Definition, EventName, Fetch, Field, Mechanism};

/// The constant that tells apart the probes of a shared witness. The kernel refuses to add the
/// same probe to an event twice.
const SITE: &str = "site";

/// An event that fires once for each hit of some traced events.
#[derive(Debug)]
pub(in crate::tracefs) struct Witness {
    pub(in crate::tracefs) event: EventName,
    /// Its probes. An event that exists already has none.
    pub(in crate::tracefs) definitions: Vec<Definition>,
    pub(in crate::tracefs) filter: Option<String>,
    /// The traced events whose hits it counts.
    pub(in crate::tracefs) subjects: Vec<EventName>,
    pub(in crate::tracefs) mechanism: Mechanism,
    /// Whether perf samples those events. Otherwise ftrace records them.
    pub(in crate::tracefs) is_sampled: bool,
    /// Whether its filter tests memory. The witness reads that a moment apart from the traced
    /// event, and a failed read leaves stale bytes, so the two filters can disagree.
    pub(in crate::tracefs) may_disagree: bool,
    /// The most strings that the kernel reads up to their NUL for one of its own records.
    pub(in crate::tracefs) own_strings: usize,
    /// The same for a record of the traced events.
    pub(in crate::tracefs) traced_strings: usize,
}

/// The witnesses of a trace's events. Those that need probes get them in `group`.
///
/// Events without a filter share a witness where they can, since the kernel waits for a grace
/// period whenever an event is removed. So do those with a filter that share an event themselves.
pub(in crate::tracefs) fn witnesses(
    group: &str,
    planted: &[&Planted],
    is_sampled: impl Fn(&Planted) -> bool,
) -> Vec<Witness> {
    let mut witnesses: Vec<Witness> = Vec::new();

    for (index, traced) in planted.iter().enumerate() {
        let name = EventName {
            group: group.into(),
            name: format!("witness{index}"),
        };
        let witness = Witness::of(traced, name, is_sampled(traced));

        // Several specs may name one tracepoint.
        if witnesses.iter().any(|each| each.event == witness.event) {
            continue;
        }

        match witnesses.iter_mut().find(|each| each.can_absorb(&witness)) {
            Some(shared) => shared.absorb(witness),
            None => witnesses.push(witness),
        }
    }

    for witness in witnesses.iter_mut().filter(|each| each.filter.is_none()) {
        witness.number_sites();
    }
    witnesses
}

impl Witness {
    /// `name` is used only if the witness needs probes of its own.
    fn of(traced: &Planted, name: EventName, is_sampled: bool) -> Self {
        let filter = traced.selection.filter.clone();

        let mut definitions = Vec::new();
        for probe in &traced.definitions {
            if probe.event != traced.event {
                continue;
            }

            let mut copy = probe.clone();
            copy.event = name.clone();
            copy.fields.retain(|field| is_needed(field, &filter));
            definitions.push(copy);
        }

        let mut fields = definitions.iter().flat_map(|probe| &probe.fields);
        let (event, may_disagree) = if definitions.is_empty() {
            (traced.event.clone(), filter.is_some())
        } else {
            (name, fields.any(|field| field.fetch.reads_memory()))
        };

        Self {
            own_strings: most_strings(&definitions),
            traced_strings: most_strings(&traced.definitions),
            event,
            definitions,
            filter,
            subjects: vec![traced.event.clone()],
            mechanism: traced.mechanism,
            is_sampled,
            may_disagree,
        }
    }

    /// The probes of one event must be of one kind, and have the same filter and fields.
    fn can_absorb(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.definitions.first(), other.definitions.first())
        else {
            return false;
        };

        if self.filter.is_some() || other.filter.is_some() {
            return self.subjects == other.subjects;
        }
        ours.kind == theirs.kind && self.is_sampled == other.is_sampled
    }

    fn absorb(&mut self, other: Self) {
        self.traced_strings = self.traced_strings.max(other.traced_strings);
        self.own_strings = self.own_strings.max(other.own_strings);
        self.may_disagree |= other.may_disagree;
        if self.subjects != other.subjects {
            self.subjects.extend(other.subjects);
        }

        for mut probe in other.definitions {
            probe.event = self.event.clone();
            self.definitions.push(probe);
        }
    }

    fn number_sites(&mut self) {
        for (number, probe) in (0..).zip(&mut self.definitions) {
            probe.fields.push(Field {
                name: Some(SITE.into()),
                ..Field::unnamed(Fetch::Immediate(number), None)
            });
        }
    }
}

fn most_strings(probes: &[Definition]) -> usize {
    // The name of a file is too short to overflow a record.
    let may_be_long = |field: &&Field| !field.name_at(0).starts_with(super::names::FILE_NAME);
    let strings = |probe: &Definition| {
        let fields = probe.fields.iter().filter(may_be_long);
        fields.map(Field::strings_in_memory).sum()
    };
    probes.iter().map(strings).max().unwrap_or(0)
}

/// Whether a witness keeps a field of the traced probe. With a filter its sites get no numbers, so
/// it needs that of the member to tell apart two probes at one place.
fn is_needed(field: &Field, filter: &Option<String>) -> bool {
    let is_member = field.name.as_deref() == Some(names::MEMBER);
    is_tested(field, filter) || (is_member && filter.is_some())
}

/// Whether the filter has the field's name as a word. A string constant that has it too only costs
/// a needless fetch.
fn is_tested(field: &Field, filter: &Option<String>) -> bool {
    let (Some(name), Some(filter)) = (&field.name, filter) else {
        return false;
    };

    filter
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .any(|word| word == name)
}
