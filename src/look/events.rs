//! The running kernel's tracepoints, and their fields.
//!
//! Only tracefs has them. A kernel's file names its tracepoints, but not their groups.

use std::path::Path;

use super::layout::{Layout, Origin, Part, PartKind};
use crate::base::error::Result;
use crate::base::glob::Glob;
use crate::base::text::is_identifier_char;
use crate::event::EventName;
use crate::event::schema::Slot;
use crate::tracefs::Tracefs;

/// It marks `GROUP:EVENT` as a tracepoint, where a module has the name of the group.
const EXPLICIT_PREFIX: &str = "tracepoint:";

/// `[tracepoint:]GROUP:EVENT`, in which both names may be globs.
#[derive(Clone, Debug)]
pub struct EventPattern {
    group: Glob,
    event: Glob,
    /// Whether it has the prefix, and so cannot be `MODULE:FUNCTION`.
    pub is_explicit: bool,
}

impl EventPattern {
    /// Returns `None` for a spec of any other form, such as `func:3` or `Class::method`.
    pub fn parse(spec: &str) -> Option<Self> {
        let spec = spec.trim();
        let explicit = spec.strip_prefix(EXPLICIT_PREFIX);
        let (group, event) = explicit.unwrap_or(spec).split_once(':')?;

        let is_allowed = |c: char| is_identifier_char(c) || "-*?[]!".contains(c);
        let is_pattern = |text: &str| !text.is_empty() && text.chars().all(is_allowed);
        let is_place = event.starts_with("0x") || event.chars().all(|c| c.is_ascii_digit());
        if !is_pattern(group) || !is_pattern(event) || is_place {
            return None;
        }

        Some(Self {
            group: Glob::plain(group),
            event: Glob::plain(event),
            is_explicit: explicit.is_some(),
        })
    }
}

/// The events of one tracefs. Probes that someone has installed are among them.
pub struct Tracepoints(Tracefs);

impl Tracepoints {
    /// Opens the given directory, or else finds where tracefs is mounted.
    pub fn open(directory: Option<&Path>) -> Result<Self> {
        Tracefs::open(directory).map(Self)
    }

    /// The events that a pattern matches, in order of name.
    pub fn matching(&self, pattern: &EventPattern) -> Result<Vec<EventName>> {
        let mut events = self.0.events_of(|group| pattern.group.matches(group))?;
        events.retain(|event| pattern.event.matches(&event.name));
        Ok(events)
    }

    /// Each `GROUP:EVENT` that starts with some text. Only the groups that can match are read.
    pub fn starting_with(&self, start: &str) -> Result<Vec<String>> {
        let events = self.0.events_of(|group| match start.split_once(':') {
            Some((typed, _)) => group == typed,
            None => group.starts_with(start),
        })?;

        let names = events.iter().map(EventName::to_string);
        Ok(names.filter(|name| name.starts_with(start)).collect())
    }

    /// The fields that a spec can name, which leaves out those that every event has.
    pub fn layout(&self, event: &EventName) -> Result<Layout> {
        let schema = self.0.schema_of(event)?;
        let own_slots = schema.slots.iter().filter(|slot| !slot.is_common());

        Ok(Layout {
            name: event.to_string(),
            origin: Origin::Tracefs,
            alias_of: None,
            size: None,
            parts: own_slots.map(field).collect(),
            enumerators: Vec::new(),
        })
    }
}

fn field(slot: &Slot) -> Part {
    Part {
        name: Some(slot.name.clone()),
        type_name: format!("{}{}", slot.type_name, slot.dimension),
        kind: PartKind::Member,
        bit_offset: Some(slot.bytes.start as u64 * u64::from(u8::BITS)),
        size: Some(slot.bytes.len() as u64),
        bits: None,
        parts: Vec::new(),
    }
}
