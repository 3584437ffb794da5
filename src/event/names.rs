//! Gives events names that the kernel accepts, and that differ where the events do.
//!
//! An event's name must be a C identifier of at most 63 bytes, but it is made from a spec, such as
//! `f+0x8` or `ns::T::operator==`. Where making it legal would confuse two names, a hash of the
//! requested name is added. Where two specs want one name for different fields, a number is added.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{FetchType, Field, Kind, Moment, Selection};
use crate::base::finding::{Code, Finding};
use crate::base::text::{is_identifier, is_identifier_char, legal_name};
use crate::lang::cpp::is_operator_or_destructor;

/// The longest name of an event or a group: `MAX_EVENT_NAME_LEN`, less the NUL.
pub(crate) const MAX_EVENT_NAME: usize = 63;

/// An event's group and name. It displays as `GROUP:EVENT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct EventName {
    /// The group.
    pub group: String,
    /// The name within the group.
    pub name: String,
}

impl EventName {
    /// The name for this event when events of several groups are moved into one private group. If
    /// its own name is taken there, `index`, its position among those events, is added.
    pub(crate) fn name_among(&self, index: usize, is_taken: impl Fn(&str) -> bool) -> String {
        if is_taken(&self.name) {
            with_suffix(&self.name, &format!("__{index}"))
        } else {
            self.name.clone()
        }
    }

    /// Whether the group is one of those that are used when a spec names none.
    pub(crate) fn has_default_group(&self) -> bool {
        self.group == "probe" || self.group.starts_with("probe_") || self.group.starts_with("sdt_")
    }
}

impl fmt::Display for EventName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.group, self.name)
    }
}

/// Turns a group's name into one that the kernel accepts.
pub(crate) fn legal_group(group: &str) -> String {
    let legal = group.replace(|c| !is_identifier_char(c), "_");

    if legal.len() > MAX_EVENT_NAME {
        with_hash(&legal, group)
    } else {
        legal
    }
}

/// Appends a suffix to an ASCII name, and cuts the name if both would not fit.
fn with_suffix(name: &str, suffix: &str) -> String {
    let kept = name.len().min(MAX_EVENT_NAME - suffix.len());
    format!("{}{suffix}", &name[..kept])
}

/// Appends the hash of the name from which `legal` was made.
fn with_hash(legal: &str, original: &str) -> String {
    let hash = crc32fast::hash(original.as_bytes());
    with_suffix(legal, &format!("_{hash:08x}"))
}

/// What probes must have in common to share an event.
///
/// The kernel requires the same kind, and the same names and types of fields. An event also has
/// only one filter, and the reader treats all of its records alike.
#[derive(PartialEq)]
struct Layout {
    kind: Kind,
    fields: Vec<FieldLayout>,
    selection: Selection,
}

/// The parts of a [`Field`] that may not differ between the probes of an event. The fetch may.
#[derive(PartialEq)]
struct FieldLayout {
    name: String,
    ty: Option<FetchType>,
    moment: Moment,
    addend: i64,
    has_length: bool,
    short_layout: Option<super::ShortLayout>,
    is_shown: bool,
}

impl Layout {
    fn new(kind: Kind, fields: &[Field], selection: &Selection) -> Self {
        let fields = fields.iter().enumerate().map(|(index, field)| FieldLayout {
            name: field.name_at(index),
            ty: field.ty.clone(),
            moment: field.moment,
            addend: field.addend,
            has_length: field.length.is_some(),
            short_layout: field.form.short_layout(),
            is_shown: field.is_shown,
        });

        Self {
            kind,
            fields: fields.collect(),
            selection: selection.clone(),
        }
    }
}

/// Names the events of one batch of specs.
///
/// Call [`announce`](Self::announce) for every requested name, then [`reserve`](Self::reserve) for
/// every one, and only then [`name`](Self::name). That way, which names get a hash does not depend
/// on the order of the specs.
///
/// `announce` notes the names that must be changed to be legal, such as `f+0x8`. `reserve` notes
/// the legal names that one of those would turn into. Neither gives out a name.
/// [`claim`](Self::claim) comes last, and is for events that exist already, such as tracepoints. It
/// takes a name as it is, or refuses it.
#[derive(Default)]
pub(crate) struct EventNamer {
    /// For each group and legal name, the different requested names that lead to it.
    requested_names: FxHashMap<(String, String), FxHashSet<String>>,
    /// The events that have been named so far.
    layouts: FxHashMap<EventName, Layout>,
    /// The names under which the hits of existing events are shown.
    claimed: FxHashSet<EventName>,
    /// The names of the events of earlier files, whatever their groups are.
    of_other_files: FxHashSet<String>,
}

impl EventNamer {
    /// Says that the probes from here on are in another file, and so share no name with any so far.
    pub(crate) fn start_file(&mut self) {
        let names = self.layouts.keys().map(|event| event.name.clone());
        self.of_other_files.extend(names);
    }

    /// Records a requested name that must be changed to be legal. Other names are ignored.
    pub(crate) fn announce(&mut self, group: &str, requested_name: &str) {
        if is_identifier(requested_name) {
            return;
        }

        let key = (group.into(), legal_name(requested_name));
        let rivals = self.requested_names.entry(key).or_default();
        rivals.insert(requested_name.into());
    }

    /// Records a requested name that is legal as it is, if an announced name would turn into it.
    /// The legal one keeps its name, and the other gets a hash.
    pub(crate) fn reserve(&mut self, group: &str, requested_name: &str) {
        // In most batches no name is changed, and then no key needs to be allocated.
        if self.requested_names.is_empty() {
            return;
        }

        let key = (group.into(), requested_name.into());
        if let Some(rivals) = self.requested_names.get_mut(&key) {
            rivals.insert(requested_name.into());
        }
    }

    /// The event for one probe. Probes that request the same name share an event if their layouts
    /// allow it. Otherwise the later ones get `_1`, `_2` and so on.
    pub(crate) fn name(
        &mut self,
        group: &str,
        requested_name: &str,
        kind: Kind,
        fields: &[Field],
        selection: &Selection,
    ) -> EventName {
        let base = self.base_name(group, requested_name);
        let layout = Layout::new(kind, fields, selection);

        let mut event = EventName {
            group: group.into(),
            name: base.clone(),
        };
        let mut number = 0;
        loop {
            match self.layouts.get(&event) {
                _ if self.of_other_files.contains(&event.name) => {}
                Some(existing) if *existing == layout => return event,
                Some(_) => {}
                None => break,
            }
            number += 1;
            event.name = with_suffix(&base, &format!("_{number}"));
        }

        self.layouts.insert(event.clone(), layout);
        event
    }

    /// The legal form of a requested name, with a hash if the legal form alone would be ambiguous.
    fn base_name(&self, group: &str, requested_name: &str) -> String {
        let legal = if is_identifier(requested_name) {
            requested_name.into()
        } else {
            legal_name(requested_name)
        };

        // The punctuation is all that tells `operator+` from `operator-`, or `T::~T` from `T::T`.
        let needs_hash = legal.len() > MAX_EVENT_NAME
            || is_operator_or_destructor(requested_name)
            || (legal != requested_name && self.is_contested(group, &legal));

        if needs_hash {
            with_hash(&legal, requested_name)
        } else {
            legal
        }
    }

    /// Whether several requested names lead to this legal name.
    fn is_contested(&self, group: &str, legal: &str) -> bool {
        let rivals = self.requested_names.get(&(group.into(), legal.into()));
        rivals.is_some_and(|rivals| rivals.len() > 1)
    }

    /// Takes the name under which an existing event's hits are shown, once all probes are named.
    ///
    /// Hits are told apart by this name. A probe that clashes gets a number, but an existing event
    /// does not, so its `spec` is refused.
    pub(crate) fn claim(&mut self, shown_as: &EventName, spec: &str) -> Result<(), Finding> {
        if !self.layouts.contains_key(shown_as) && self.claimed.insert(shown_as.clone()) {
            return Ok(());
        }

        let message = format!(
            "another spec's hits are shown as {shown_as} too; name this one, as in `other={spec}`"
        );
        Err(Finding::error(Code::BadSpec, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_event_cannot_take_a_name_that_is_in_use() {
        let mut namer = EventNamer::default();
        let probe = namer.name("sched", "f", Kind::Kprobe, &[], &Selection::default());
        let tracepoint = EventName {
            name: "sched_switch".into(),
            ..probe.clone()
        };

        assert!(namer.claim(&probe, "sched:f").is_err());
        assert!(namer.claim(&tracepoint, "sched:sched_switch").is_ok());
        assert!(namer.claim(&tracepoint, "sched:sched_switch").is_err());
    }

    #[test]
    fn names_that_would_collide_are_kept_apart() {
        let mut namer = EventNamer::default();
        namer.announce("probe", "f+0x8");
        namer.announce("probe", "f.0x8");
        let mut name = |requested: &str, kind| {
            let event = namer.name("probe", requested, kind, &[], &Selection::default());
            event.name
        };

        assert_ne!(name("f+0x8", Kind::Kprobe), name("f.0x8", Kind::Kprobe));

        assert_eq!(name("g", Kind::Kprobe), "g");
        assert_eq!(name("g", Kind::Kprobe), "g");
        assert_eq!(name("g", Kind::Kretprobe), "g_1");

        assert_eq!(name(&"x".repeat(80), Kind::Kprobe).len(), MAX_EVENT_NAME);
    }
}
