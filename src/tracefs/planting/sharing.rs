//! Lets uprobes that record the same fields share an event, so that they are quick to remove.
//!
//! The kernel waits for grace periods once for each event, and not for each of its probes:
//!
//! | When an event is | It waits in |
//! |---|---|
//! | disabled | trace_probe_remove_file() on 5.10, uprobe_unregister_sync() on newer kernels |
//! | closed by perf | perf_trace_event_unreg() |
//!
//! Each probe of a shared event records a constant, by which the reader knows whose record it has.
//! That also lets two members probe one place, which append_trace_uprobe() refuses only if all
//! their fields are the same.
//!
//! Kprobes do not share. The kernel waits for each of those anyway, and counts misses by event.

use rustc_hash::FxHashMap;

use super::windows::largest_record;
use super::{Context, Planted, names};
use crate::base::error::Error;
use crate::event::schema::Schema;
use crate::event::{
    Definition, EventName, Fetch, FetchType, Field, Kind, MAX_EVENT_NAME, Mechanism, Notation,
};
use crate::tracefs::reader::Origin;

/// So few events are soon removed, and their hits are spared the constant.
pub(in crate::tracefs) const MAX_UNSHARED: usize = 8;

const MEMBER_TYPE: FetchType = FetchType::Integer(Notation::Unsigned, 32);

/// What the members of a shared event must have in common.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    own: Signature,
    entry: Option<Signature>,
    filter: Option<String>,
    entry_filter: Option<String>,
    /// The events that close spans are enabled last, and perf does not sample them.
    closes_spans: bool,
}

/// What append_trace_uprobe() compares: the kind, and the name and type of each field.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    kind: Kind,
    fields: Vec<(Option<String>, Option<FetchType>)>,
}

impl Signature {
    fn of(probe: &Definition) -> Self {
        let describe = |field: &Field| {
            // These two are strings even if no type is given.
            let ty = match field.fetch {
                Fetch::Comm | Fetch::Text(_) => Some(FetchType::String),
                _ => field.ty.clone(),
            };
            (field.name.clone(), ty)
        };

        Self {
            kind: probe.kind,
            fields: probe.fields.iter().map(describe).collect(),
        }
    }
}

/// Moves the uprobes that are alike into shared events. Their entries then share an event too.
pub(in crate::tracefs) fn share_events(
    context: &Context<'_>,
    planted: &mut [Planted],
    closes_spans: impl Fn(&Planted) -> bool,
) {
    if !context.limits.has_multi_probe_events {
        return;
    }

    let mut alike = FxHashMap::<_, Vec<_>>::default();
    for (index, event) in planted.iter().enumerate() {
        if let Some(likeness) = event.likeness(context, closes_spans(event)) {
            alike.entry(likeness).or_default().push(index);
        }
    }

    if alike.values().map(Vec::len).sum::<usize>() <= MAX_UNSHARED {
        return;
    }

    for members in alike.values().filter(|members| members.len() > 1) {
        // The first member lends its names, which are known to be unique.
        let event = planted[members[0]].event.clone();
        let entry = planted[members[0]].entry.clone();

        for (number, &index) in (0..).zip(members) {
            planted[index].join(&event, entry.as_ref(), number);
        }
    }
}

/// How many members each shared event has.
#[derive(Debug, Default)]
pub(in crate::tracefs) struct Sharers(FxHashMap<EventName, usize>);

impl Sharers {
    pub(in crate::tracefs) fn of(planted: &[Planted]) -> Self {
        let mut counts = FxHashMap::default();
        for member in planted.iter().filter(|each| each.member.is_some()) {
            for event in std::iter::once(&member.event).chain(&member.entry) {
                *counts.entry(event.clone()).or_default() += 1;
            }
        }
        Self(counts)
    }

    /// Says that the kernel has refused an event. It does not tell which member was at fault.
    pub(in crate::tracefs) fn cannot_enable(&self, event: &EventName, error: &Error) -> Error {
        let name = &event.name;
        Error::tracefs(match self.0.get(event) {
            Some(count) => format!(
                "the kernel cannot enable one of the {count} probes that share the event {name}: \
                 {error}; trace at most {MAX_UNSHARED} at a time to find which"
            ),
            None => format!("the kernel cannot enable {name}: {error}"),
        })
    }
}

impl Planted {
    /// Whether the filters and switches of its events in tracefs are its own to set. Of those that
    /// share an event, only the first does that.
    pub(in crate::tracefs) fn owns_event(&self) -> bool {
        self.member.is_none_or(|number| number == 0)
    }

    /// Which records are its own, given the format of its event or of its entry.
    pub(in crate::tracefs) fn origin(&self, schema: &Schema) -> Option<Origin> {
        let member = match self.member {
            Some(number) => Some((schema.slot(names::MEMBER)?.clone(), number)),
            None => None,
        };

        Some(Origin {
            id: schema.id,
            member,
        })
    }

    /// Returns `None` if it must keep an event of its own.
    fn likeness(&self, context: &Context<'_>, closes_spans: bool) -> Option<Likeness> {
        if self.mechanism != Mechanism::Uprobe || !self.has_room_to_share(context) {
            return None;
        }

        let signature = |event: &EventName| {
            let mut probes = self.definitions.iter();
            probes
                .find(|probe| probe.event == *event)
                .map(Signature::of)
        };

        Some(Likeness {
            own: signature(&self.event)?,
            entry: match &self.entry {
                Some(entry) => Some(signature(entry)?),
                None => None,
            },
            filter: self.selection.filter.clone(),
            entry_filter: self.entry_filter.clone(),
            closes_spans,
        })
    }

    /// Whether its probes keep to the kernel's limits with the constant, under any event's name.
    fn has_room_to_share(&self, context: &Context<'_>) -> bool {
        let sites: Vec<_> = self.definitions.iter().collect();
        let limits = context.limits.allowing(&sites);

        sites.into_iter().all(|probe| {
            let mut probe = probe.clone();
            probe.event.name = "e".repeat(MAX_EVENT_NAME);
            probe.fields.push(member_field(u32::MAX));

            let has_strings = probe.fields.iter().any(|each| each.strings_in_memory() > 0);
            let may_overrun =
                has_strings && largest_record(&probe.fields) > limits.max_uprobe_record();

            !may_overrun
                && limits.broken_by(&probe).is_none()
                && limits.broken_by_sample_of(&probe).is_none()
        })
    }

    fn join(&mut self, event: &EventName, entry: Option<&EventName>, number: u32) {
        for probe in &mut self.definitions {
            probe.event = match entry {
                Some(entry) if probe.event != self.event => entry.clone(),
                _ => event.clone(),
            };
            probe.fields.push(member_field(number));
        }

        self.event = event.clone();
        self.entry = entry.cloned();
        self.member = Some(number);
    }
}

fn member_field(number: u32) -> Field {
    let constant = Fetch::Immediate(number.into());
    Field::new(names::MEMBER.into(), constant, MEMBER_TYPE)
}
