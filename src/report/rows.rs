//! The rows of a summary: one for each event and each value of the keys.
//!
//! What a row holds is up to the summary, and is called its cell.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::events::{BadQuestion, Events, Measure};
use super::keys::{Group, Keys};
use super::words::Unit;
use crate::event::EventName;
use crate::trace::Stack;
use crate::tracefs::Hit;

/// Once the rows take about this many bytes, a hit with a new key gets no row.
const MAX_SIZE: usize = 32 << 20;
/// The most shortcuts that a table has. It then starts again without any.
const MAX_SHORTCUTS: usize = 2048;

#[derive(Debug)]
pub(super) struct Row<Cell> {
    pub(super) group: Group,
    pub(super) cell: Cell,
}

/// The rows of one event.
#[derive(Debug)]
struct Table<Cell> {
    keys: Keys,
    measure: Option<Measure>,
    rows: Vec<Row<Cell>>,
    /// The index of each row, by the identity that [`Keys::identify`] gives its hits.
    indexes: FxHashMap<Box<str>, usize>,
    /// The same for hits with a repeated stack, by what [`Keys::abbreviate`] gives them.
    shortcuts: FxHashMap<Box<str>, usize>,
    /// How many hits got no row, because of [`MAX_SIZE`].
    without_row: u64,
}

/// A row, in its place among those of all events.
pub(super) struct Ranked<'r, Cell> {
    pub(super) event: &'r EventName,
    pub(super) unit: Unit,
    pub(super) row: &'r Row<Cell>,
    identity: &'r str,
}

#[derive(Debug)]
pub(super) struct Rows<Cell> {
    /// The names of the keys, and of the field that is measured.
    keys: Vec<String>,
    measured: Option<String>,
    tables: BTreeMap<EventName, Table<Cell>>,
    /// An estimate of the bytes that a cell takes.
    cell_size: usize,
    /// An estimate of the bytes that all rows take.
    size: usize,
    /// The identity of the latest hit. It is kept so that the next hit needs no allocation.
    identity: String,
    /// The same for its abbreviation.
    abbreviation: String,
    /// How many hits got no row, because their measured field could not be read.
    unreadable: u64,
}

impl<Cell: Default> Rows<Cell> {
    /// Returns no rows yet, if every event has all of the keys and the measured field.
    pub(super) fn new(
        keys: &[String],
        measured: Option<&str>,
        events: &Events,
        cell_size: usize,
    ) -> Result<Self, BadQuestion> {
        let mut rows = Self {
            keys: keys.to_vec(),
            measured: measured.map(String::from),
            tables: BTreeMap::new(),
            cell_size,
            size: 0,
            identity: String::new(),
            abbreviation: String::new(),
            unreadable: 0,
        };

        rows.add_events(events)?;
        Ok(rows)
    }

    /// Takes on some more events, if they have all of the keys and the measured field.
    pub(super) fn add_events(&mut self, events: &Events) -> Result<(), BadQuestion> {
        let measured = self.measured.as_deref();

        for event in events.iter() {
            let table = Table {
                keys: Keys::new(&self.keys, event)?,
                measure: measured.map(|name| event.measure(name)).transpose()?,
                rows: Vec::new(),
                indexes: FxHashMap::default(),
                shortcuts: FxHashMap::default(),
                without_row: 0,
            };

            // An event that comes again has been checked anew, and keeps its rows.
            self.tables.entry(event.name.clone()).or_insert(table);
        }
        Ok(())
    }

    /// Returns the cell of a hit's row, and the value of its measured field, or 1 if there is no
    /// such field. A hit for which it returns `None` has been counted as left out.
    pub(super) fn cell_of(
        &mut self,
        hit: &Hit,
        stack: Option<&Stack>,
    ) -> Option<(&mut Cell, i128)> {
        let table = self.tables.get_mut(&hit.event)?;

        let value = match table.measure {
            Some(measure) => measure.of(hit),
            None => Some(1),
        };
        let Some(value) = value else {
            self.unreadable += hit.count;
            return None;
        };

        let serial = stack.and_then(|stack| stack.serial);
        let serial = serial.filter(|_| table.keys.has_stack());
        if let Some(serial) = serial {
            table.keys.abbreviate(hit, serial, &mut self.abbreviation);
            if let Some(&index) = table.shortcuts.get(self.abbreviation.as_str()) {
                return Some((table.revisit(index, hit), value));
            }
        }

        table.keys.identify(hit, stack, &mut self.identity);
        if let Some(&index) = table.indexes.get(self.identity.as_str()) {
            if serial.is_some() {
                table.add_shortcut(&self.abbreviation, index);
            }
            return Some((table.revisit(index, hit), value));
        }

        if self.size > MAX_SIZE {
            table.without_row += hit.count;
            return None;
        }

        let group = table.keys.group_of(hit, stack);
        self.size += group.size(self.identity.len()) + self.cell_size;
        Some((table.add_row(&self.identity, group), value))
    }

    /// Gives each event its one row even before it has a hit. There must be no keys.
    pub(super) fn add_empty_rows(&mut self) {
        for table in self.tables.values_mut() {
            if table.rows.is_empty() {
                table.add_row("", Group::default());
            }
        }
    }

    /// Returns the rows of all events, those with the largest weight first.
    pub(super) fn ranked(&self, weight: impl Fn(&Cell) -> i128) -> Vec<Ranked<'_, Cell>> {
        let mut rows = Vec::new();

        for (event, table) in &self.tables {
            for (identity, &index) in &table.indexes {
                rows.push(Ranked {
                    event,
                    unit: table.unit(),
                    row: &table.rows[index],
                    identity,
                });
            }
        }

        // The event and the identity break ties, so that the order never depends on the hash map.
        rows.sort_by_key(|each| (Reverse(weight(&each.row.cell)), each.event, each.identity));
        rows
    }

    pub(super) fn cells_mut(&mut self) -> impl Iterator<Item = &mut Cell> {
        let rows = self.tables.values_mut().flat_map(|table| &mut table.rows);
        rows.map(|row| &mut row.cell)
    }

    /// Removes every row. The counts of the hits that were left out go on.
    pub(super) fn clear(&mut self) {
        self.size = 0;
        for table in self.tables.values_mut() {
            table.rows.clear();
            table.indexes.clear();
            table.shortcuts.clear();
        }
    }

    pub(super) fn event_count(&self) -> usize {
        self.tables.len()
    }

    /// Returns the unit of the measured field in each event.
    pub(super) fn units(&self) -> impl Iterator<Item = Unit> {
        self.tables.values().map(Table::unit)
    }

    pub(super) fn needs_stacks(&self) -> bool {
        self.tables.values().any(|table| table.keys.has_stack())
    }

    /// Returns each event that had too many keys, with the number of its hits that are in no row.
    pub(super) fn without_row(&self) -> impl Iterator<Item = (&EventName, u64)> {
        self.tables
            .iter()
            .filter(|(_, table)| table.without_row > 0)
            .map(|(event, table)| (event, table.without_row))
    }

    pub(super) fn unreadable(&self) -> u64 {
        self.unreadable
    }
}

impl<Cell: Default> Table<Cell> {
    fn add_row(&mut self, identity: &str, group: Group) -> &mut Cell {
        let index = self.rows.len();
        self.indexes.insert(identity.into(), index);
        self.rows.push(Row {
            group,
            cell: Cell::default(),
        });
        &mut self.rows[index].cell
    }

    /// Returns the cell of a row that has had hits before this one.
    fn revisit(&mut self, index: usize, hit: &Hit) -> &mut Cell {
        let row = &mut self.rows[index];
        self.keys.drop_doubtful_names(hit, &mut row.group);
        &mut row.cell
    }

    fn add_shortcut(&mut self, abbreviation: &str, index: usize) {
        if self.shortcuts.len() >= MAX_SHORTCUTS {
            self.shortcuts.clear();
        }
        self.shortcuts.insert(abbreviation.into(), index);
    }

    fn unit(&self) -> Unit {
        self.measure.map_or(Unit::Plain, |measure| measure.unit)
    }
}

/// Which rows of a summary are written, and how.
#[derive(Clone, Copy, Debug)]
pub(super) struct Page {
    pub(super) style: super::Style,
    /// How many of the first rows are written.
    pub(super) top: usize,
    /// The number of the interval that the rows cover, if the trace is cut into intervals.
    pub(super) interval: Option<u64>,
}

impl Page {
    /// Drops the rows beyond the top, and returns how many those were.
    pub(super) fn keep_top<T>(self, rows: &mut Vec<T>) -> usize {
        let dropped = rows.len().saturating_sub(self.top);
        rows.truncate(self.top);
        dropped
    }

    /// Returns a JSON record with the fields that every row has.
    pub(super) fn start_record(self, event: &EventName) -> serde_json::Value {
        let mut record = serde_json::json!({ "group": event.group, "event": event.name });
        if let Some(interval) = self.interval {
            record["interval"] = interval.into();
        }
        record
    }
}
