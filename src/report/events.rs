//! The events of a trace and their fields, against which a question is checked before it is asked.

use std::collections::BTreeMap;
use std::fmt;

use super::words::Unit;
use crate::event::{self, EventName, Fetch, Meaning, Moment};
use crate::probe::plan::Outcome;
use crate::trace::spans::{Spans, set_apart};
use crate::tracefs::Hit;

/// A field that the hits of an event have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) is_number: bool,
    /// Whether it may yet turn out to be a number, since a replay has only seen it as `(fault)`.
    pub(super) is_untyped: bool,
    pub(super) role: Role,
    /// For an enum, the value and the name of each enumerator.
    pub(super) enumerators: Vec<(i128, String)>,
    /// It is set if its numbers are named by a tracepoint, a table of system calls or a file. One
    /// name may then go with several numbers. These are the names that a condition can use.
    pub(super) labels: Option<Vec<(i128, String)>>,
}

/// What a field is, whatever name the user gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// `$retval`.
    Retval,
    /// `$latency`, in nanoseconds.
    Latency,
}

/// A numeric field that is summed, or that has a histogram.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measure {
    /// The index of the field among the values of a hit.
    index: usize,
    pub(super) unit: Unit,
}

/// An event with its fields, in the order in which its hits have them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event<'e> {
    pub(super) name: &'e EventName,
    pub(super) fields: &'e [Field],
}

/// All the events of a trace.
#[derive(Clone, Debug, Default)]
pub struct Events {
    pub(super) fields: BTreeMap<EventName, Vec<Field>>,
}

/// Why a question cannot be asked of some events.
#[derive(Debug, PartialEq, Eq)]
pub enum BadQuestion {
    /// A key is neither a field of the event nor something that every hit has.
    UnknownKey {
        /// The event that lacks it.
        event: String,
        /// The key, as the user wrote it.
        key: String,
        /// The keys that the event has.
        choices: Vec<String>,
    },
    /// The event has no such field.
    UnknownField {
        /// The event that lacks it.
        event: String,
        /// The field, as the user wrote it.
        field: String,
        /// The event's numeric fields.
        choices: Vec<String>,
    },
    /// The question needs a number, and this field is not one.
    NotANumber(String),
    /// The field is a duration in some events and not in others, so their sums have no one ranking.
    MixedUnits(String),
}

impl Events {
    /// Returns the events that some planned specs will have.
    pub fn planned(outcomes: &[Outcome]) -> Self {
        let mut events = Self::default();

        for outcome in outcomes {
            for definition in outcome.definitions() {
                events.add(&definition.event, &definition.fields);
            }
            if let Some(existing) = &outcome.existing {
                events.add(&existing.shown_as, &existing.fields);
            }
        }

        events
    }

    /// Returns the events that the spans between some planned specs will have. It refuses ends
    /// that cannot pair.
    pub fn of_spans(
        opening: &[Outcome],
        closing: &[Outcome],
        is_unmatched: bool,
    ) -> crate::Result<Self> {
        let spans = Spans::planned(opening, &set_apart(closing), is_unmatched)?;

        let mut events = Self::default();
        for (event, fields) in spans.events() {
            events.add(event, fields);
        }
        Ok(events)
    }

    fn add(&mut self, event: &EventName, fields: &[event::Field]) {
        self.fields
            .insert(event.clone(), Self::shown_fields(fields));
    }

    /// Returns those of an event's fields that its hits have.
    pub(super) fn shown_fields(fields: &[event::Field]) -> Vec<Field> {
        let shown = fields.iter().enumerate().filter(|(_, it)| it.is_shown);
        shown.map(|(index, it)| Field::new(it, index)).collect()
    }

    /// Adds the events of another set.
    pub fn extend(&mut self, more: &Self) {
        self.fields.extend(more.fields.clone());
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        self.fields
            .iter()
            .map(|(name, fields)| Event { name, fields })
    }
}

impl Field {
    /// `index` is the field's position in its event, which gives it a name if it has none.
    pub(super) fn new(field: &event::Field, index: usize) -> Self {
        Self {
            name: field.shown_name(index),
            is_number: field.is_number() && !field.is_shown_as_text(),
            is_untyped: false,
            role: Role::of(field),
            enumerators: match &field.meaning {
                Meaning::Enumeration(enumerators) => enumerators.to_vec(),
                _ => Vec::new(),
            },
            labels: match &field.labels {
                Some(labels) => Some(labels.constants().to_vec()),
                None => field.file_name.map(|_| Vec::new()),
            },
        }
    }
}

impl Role {
    fn of(field: &event::Field) -> Self {
        if field.moment == Moment::Span {
            Self::Latency
        } else if field.is_result || field.fetch == Fetch::ReturnValue {
            Self::Retval
        } else {
            Self::Plain
        }
    }
}

impl Measure {
    /// Returns the field's value in a hit, unless it could not be read.
    pub(super) fn of(self, hit: &Hit) -> Option<i128> {
        let (_, value) = hit.arguments.get(self.index)?;
        value.number()
    }
}

/// Returns a field's name as the output has it, which is without the `$` of `$latency`.
pub(super) fn plain_name(name: &str) -> &str {
    name.strip_prefix('$').unwrap_or(name)
}

impl Event<'_> {
    /// Returns the index of a field among the values of a hit. `retval` and `latency` also find
    /// such a field under another name.
    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let name = plain_name(name);
        if let Some(index) = self.fields.iter().position(|field| field.name == name) {
            return Some(index);
        }

        let role = match name {
            "retval" => Role::Retval,
            "latency" => Role::Latency,
            _ => return None,
        };
        self.fields.iter().position(|field| field.role == role)
    }

    /// Finds a field that must be a number.
    pub(super) fn measure(&self, name: &str) -> Result<Measure, BadQuestion> {
        let Some(index) = self.position(name) else {
            let numbers = self.fields.iter().filter(|field| field.is_number);
            return Err(BadQuestion::UnknownField {
                event: self.name.name.clone(),
                field: name.into(),
                choices: numbers.map(|field| field.name.clone()).collect(),
            });
        };

        let field = &self.fields[index];
        if !field.is_number && !field.is_untyped {
            return Err(BadQuestion::NotANumber(name.into()));
        }

        let unit = match field.role {
            Role::Latency => Unit::Nanoseconds,
            Role::Plain | Role::Retval => Unit::Plain,
        };
        Ok(Measure { index, unit })
    }
}

impl fmt::Display for BadQuestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choices = match self {
            Self::NotANumber(field) => return write!(f, "{field} is no number"),
            Self::MixedUnits(field) => {
                return write!(
                    f,
                    "{field} is a duration in only some of the events; trace those by themselves"
                );
            }
            Self::UnknownKey {
                event,
                key,
                choices,
            } => {
                write!(f, "{event} has no key `{key}`; ")?;
                choices
            }
            Self::UnknownField {
                event,
                field,
                choices,
            } => {
                write!(f, "{event} has no field `{field}`; ")?;
                choices
            }
        };

        if !choices.is_empty() {
            write!(f, "choose from {}, or ", choices.join(", "))?;
        }
        write!(f, "add it to the spec as an ARG")
    }
}
