//! Hits as JSON, which is also the form in which they are saved for a replay.
//!
//! A file has one hit a line, and no other kind of line. Each line can be read without the others,
//! so what `grep` or `tail` leaves of a file still replays. `write` and `read` mirror each other,
//! and nothing else knows the form: a new field of [`Hit`] goes in both.
//!
//! | Version | Lines |
//! |---|---|
//! | 0 | They have no `version`. Types are told from the values, and losses are unknown. |
//! | 1 | They add `version`, `lost`, `roles` and `bare`. The first has `trace`, the last `last`. |
//!
//! A reader ignores fields that it does not know. So the version only changes when an older reader
//! would misread a line. `fixtures/saved` has a sample of each.

mod calls;
mod pairs;
mod read;
mod write;

pub(super) use read::{Line, Problem, Reader, has_tree};
use serde::{Deserialize, Serialize};
pub use write::{Amendment, Writer};
pub(super) use write::{arguments_in_json, value_in_json};

use super::events::{Events, Field, Role};
use crate::event::EventName;
use crate::tracefs::Hit;

/// The version that we write, and the newest that we read.
pub(super) const VERSION: u32 = 1;

/// What the first hit says of its whole trace.
#[derive(Debug, Deserialize, Serialize)]
struct TraceRecord {
    /// When the trace began, in nanoseconds. Intervals count from here.
    start: Option<u64>,
    /// All its events, including those that never fire.
    events: Vec<EventRecord>,
}

#[derive(Debug, Deserialize, Serialize)]
struct EventRecord {
    group: String,
    event: String,
    fields: Vec<FieldRecord>,
}

#[derive(Debug, Deserialize, Serialize)]
struct FieldRecord {
    name: String,
    number: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    role: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    enumerators: Vec<(i128, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    labels: Option<Vec<(i128, String)>>,
}

impl TraceRecord {
    fn new(start: Option<u64>, events: &Events) -> Self {
        // An event whose types are not all known is left for a reader to work out from its hits.
        let typed = events
            .iter()
            .filter(|event| !event.fields.iter().any(|field| field.is_untyped));

        let events = typed.map(|event| EventRecord {
            group: event.name.group.clone(),
            event: event.name.name.clone(),
            fields: event.fields.iter().map(FieldRecord::new).collect(),
        });

        Self {
            start,
            events: events.collect(),
        }
    }
}

impl EventRecord {
    fn into_parts(self) -> (EventName, Vec<Field>) {
        let name = EventName {
            group: self.group,
            name: self.event,
        };
        let fields = self.fields.into_iter().map(FieldRecord::into_field);
        (name, fields.collect())
    }
}

impl FieldRecord {
    fn new(field: &Field) -> Self {
        Self {
            name: field.name.clone(),
            number: field.is_number,
            role: role_name(field.role).map(String::from),
            enumerators: field.enumerators.clone(),
            labels: field.labels.clone(),
        }
    }

    fn into_field(self) -> Field {
        Field {
            name: self.name,
            is_number: self.number,
            is_untyped: false,
            role: self.role.as_deref().map_or(Role::Plain, role_named),
            enumerators: self.enumerators,
            labels: self.labels,
        }
    }
}

/// Whether a hit that does not say so is a span, as in the files of earlier releases.
fn seems_span(hit: &Hit) -> bool {
    let ends_in_latency = matches!(hit.arguments.last(), Some((name, _)) if name == "latency");
    let is_return = hit.location.contains("<-") || hit.event.name.contains("__return");

    ends_in_latency && !is_return && !hit.event.name.contains("__exit")
}

fn role_name(role: Role) -> Option<&'static str> {
    match role {
        Role::Plain => None,
        Role::Retval => Some("retval"),
        Role::Latency => Some("latency"),
    }
}

fn role_named(name: &str) -> Role {
    match name {
        "retval" => Role::Retval,
        "latency" => Role::Latency,
        _ => Role::Plain,
    }
}
