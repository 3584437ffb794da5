//! The keys of a table: the numbers in a record that a summary reads.
//!
//! A field that is summed is a key too, since only its exact values give a minimum or a percentile.

use crate::event::schema::{Schema, Slot};
use crate::event::{Fetch, Field, Filtering};
use crate::tracefs::reader::{Column, Layout};

/// `TRACING_MAP_KEYS_MAX`.
const MAX_KEYS: usize = 3;

/// Names that parse_field() and create_key_field() take for something other than a field.
const RESERVED_NAMES: [&str; 2] = ["hitcount", "stacktrace"];

/// The field with the event's id. It is the key of a table that needs none.
pub(super) const EVENT_ID: &str = "common_type";

/// The values of a row's keys, as the kernel's filter compares them. Those left over are zero.
pub(super) type Values = [i128; MAX_KEYS];

#[derive(Debug, PartialEq)]
enum Key {
    Field(Slot),
    Cpu,
}

#[derive(Debug)]
pub(super) struct Keys {
    keys: Vec<Key>,
    /// A record of the event in which all but the id is zero.
    blank: Vec<u8>,
}

/// Some hits that left no record, as one record that has their keys.
pub(super) struct Row {
    pub(super) record: Vec<u8>,
    pub(super) cpu: u32,
    pub(super) count: u64,
}

impl Keys {
    /// The keys for the names that a summary reads, if the kernel can key on all of them.
    pub(super) fn find(names: &[String], schema: &Schema, layout: &Layout) -> Option<Self> {
        // What an address or the number of a system call stands for depends on the process.
        let needs_process = layout.points_to_user_code() || layout.raw_system_call.is_some();
        if needs_process || layout.condition.is_some() {
            return None;
        }

        let mut keys = Vec::new();
        for name in names {
            let key = match (column_named(name, layout), name.as_str()) {
                (Some(column), _) => Key::Field(plain_slot(column)?.clone()),
                (None, "pid") => Key::Field(schema.slot("common_pid")?.clone()),
                (None, "cpu") => Key::Cpu,
                (None, "event") => continue,
                (None, _) => return None,
            };
            if !keys.contains(&key) {
                keys.push(key);
            }
        }

        let id = schema.slot(EVENT_ID)?;
        if keys.is_empty() {
            keys.push(Key::Field(id.clone()));
        }

        let mut blank = vec![0; schema.slots.iter().map(|slot| slot.bytes.end).max()?];
        store(&mut blank, id, schema.id.into());
        (keys.len() <= MAX_KEYS).then_some(Self { keys, blank })
    }

    /// What a trigger calls them.
    pub(super) fn in_trigger(&self) -> Vec<&str> {
        self.names("common_cpu")
    }

    /// What a filter calls them.
    pub(super) fn in_filter(&self) -> Vec<&str> {
        self.names("CPU")
    }

    fn names(&self, of_cpu: &'static str) -> Vec<&str> {
        let names = self.keys.iter().map(|key| match key {
            Key::Field(slot) => slot.name.as_str(),
            Key::Cpu => of_cpu,
        });
        names.collect()
    }

    pub(super) fn of_record(&self, record: &[u8], cpu: u32) -> Values {
        let mut values = Values::default();
        for (value, key) in values.iter_mut().zip(&self.keys) {
            *value = match key {
                Key::Field(slot) => slot.as_compared(slot.word(record).unwrap_or_default()),
                Key::Cpu => cpu.into(),
            };
        }
        values
    }

    /// The values of a row, given the words that the `hist` file shows.
    pub(super) fn of_words(&self, words: &[u64]) -> Values {
        let mut values = Values::default();
        for ((value, key), &word) in values.iter_mut().zip(&self.keys).zip(words) {
            *value = match key {
                Key::Field(slot) => slot.as_compared(word),
                Key::Cpu => word.into(),
            };
        }
        values
    }

    pub(super) fn row(&self, values: Values, count: u64) -> Row {
        let mut row = Row {
            record: self.blank.clone(),
            cpu: 0,
            count,
        };

        for (key, value) in self.keys.iter().zip(values) {
            match key {
                Key::Field(slot) => store(&mut row.record, slot, value),
                Key::Cpu => row.cpu = value as u32,
            }
        }
        row
    }
}

/// The shown field that a summary means by a name. A field wins over `pid` and the like.
fn column_named<'l>(name: &str, layout: &'l Layout) -> Option<&'l Column> {
    let mut shown = layout.columns.iter().filter(|column| column.field.is_shown);
    let mut names = layout.hit.arguments.iter().map(|(name, _)| name);

    match names.position(|each| each == name) {
        Some(position) => shown.nth(position),
        None => shown.find(|column| name == "retval" && is_result(&column.field)),
    }
}

fn is_result(field: &Field) -> bool {
    field.is_result || field.fetch == Fetch::ReturnValue
}

/// The slot of a field whose value is one number, which nothing else in the record can change.
fn plain_slot(column: &Column) -> Option<&Slot> {
    let [slot] = &column.slots[..] else {
        return None;
    };

    let is_plain = column.field.is_number()
        && column.field.filtering != Filtering::Never
        && column.guards.is_empty()
        && column.length.is_none()
        && slot.dimension.is_empty()
        && matches!(slot.bytes.len(), 1 | 2 | 4 | 8)
        && !RESERVED_NAMES.contains(&slot.name.as_str());
    is_plain.then_some(slot)
}

fn store(record: &mut [u8], slot: &Slot, value: i128) {
    for (byte, stored) in record[slot.bytes.clone()]
        .iter_mut()
        .zip(value.to_le_bytes())
    {
        *byte = stored;
    }
}
