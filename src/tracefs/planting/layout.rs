//! Finds the planted fields in an event's `format`, and tells the reader where each value is.

use super::banks::is_per_cpu;
use super::{Planted, forms, names, needs_entry};
use crate::arch::ReturnAddress;
use crate::base::glob::Glob;
use crate::event::schema::Schema;
use crate::event::{Condition, Fetch, Form, Literal, Mechanism, Moment, Operator, Test};
use crate::tracefs::hit::Hit;
use crate::tracefs::reader::{Column, EntryLayout, Layout, RawSystemCall, ReaderTest};

/// The fields in which the kernel records where a probe fired. An entry probe has the first, and a
/// return probe has the other two.
const LOCATION_FIELDS: [&str; 3] = ["__probe_ip", "__probe_ret_ip", "__probe_func"];

impl Planted {
    /// How the event's records become hits, given its format and that of its entry.
    ///
    /// Returns `None` if a format lacks a field that was planted.
    pub(in crate::tracefs) fn layout(
        &self,
        own: &Schema,
        entry: Option<&Schema>,
    ) -> Option<Layout> {
        let mut columns = Vec::new();
        let mut shown = Vec::new();
        for (index, field) in self.fields.iter().enumerate() {
            let schema = match field.moment {
                Moment::Entry => entry?,
                Moment::Hit | Moment::Span => own,
            };
            columns.push(self.column(index, schema)?);

            if field.is_shown {
                shown.push(field.shown_name(index));
            }
        }

        let waypoints = match &self.course {
            Some(course) => Some(course.layout(own, entry)?),
            None => None,
        };
        let entry = match entry {
            Some(schema) => Some(self.entry_layout(schema)?),
            None => None,
        };
        let slot = |name: &str| own.slot(name).cloned();

        Some(Layout {
            hit: Hit::blank(self.shown_as.clone(), shown.into_iter()),
            columns,
            condition: self.condition_for_reader(),
            is_kernel: self.mechanism == Mechanism::Kprobe,
            is_sampled: false,
            is_unscoped: false,
            is_summed: false,
            comm: slot(names::COMM),
            stack_pointer: slot(names::STACK_POINTER),
            returns_to: slot(names::RETURNS_TO),
            raw_system_call: RawSystemCall::of(&self.fields, own),
            result: slot(names::RESULT),
            location: LOCATION_FIELDS.into_iter().filter_map(slot).collect(),
            entry,
            waypoints,
        })
    }

    /// Where the value of the user's field with this index is in the records of an event.
    fn column(&self, index: usize, schema: &Schema) -> Option<Column> {
        let field = &self.fields[index];
        let slot = |name: &str| schema.slot(name).cloned();
        let guards = self.guards.names(index).map(|name| slot(&name));
        let mut column = Column {
            field: field.clone(),
            slots: Vec::new(),
            windows: Vec::new(),
            length: None,
            file_name: slot(&names::file_name(index)),
            object: None,
            guards: guards.collect::<Option<_>>()?,
            last_string: slot(names::END).or_else(|| slot(names::COMM)),
        };

        if field.moment == Moment::Span {
            // `$latency` comes from the times of the two records, and has no slot.
        } else if let Some(shape) = self.shapes[index] {
            column.windows = shape.windows(schema, self.facts?)?;
        } else if let Fetch::EventField(name) = &field.fetch {
            column.slots.push(slot(name)?);
        } else if matches!(field.form, Form::Bytes(_) | Form::Strings) {
            column.slots = forms::data_slots(field, index, schema)?;
        } else if is_per_cpu(field) {
            for name in self.banks.names(index) {
                column.slots.push(slot(&name)?);
            }
        } else {
            column.slots.push(slot(&field.name_at(index))?);
        }

        if field.length.is_some() {
            column.length = Some(slot(&names::length(index))?);
        }
        if field.form.short_layout().is_some() {
            column.object = Some(slot(&names::object(index))?);
        }
        forms::find_extent(&mut column, index, schema)?;
        Some(column)
    }

    fn entry_layout(&self, schema: &Schema) -> Option<EntryLayout> {
        let facts = self.facts?;
        let popped = if facts.frame.return_address == ReturnAddress::Stack {
            facts.width.bytes()
        } else {
            0
        };

        Some(EntryLayout {
            stack_pointer: schema.slot(names::STACK_POINTER)?.clone(),
            caller: schema.slot(names::CALLER).cloned(),
            popped,
            is_needed: needs_entry(&self.fields),
            audits_returns: self.has_uretprobes() && !self.hides_returns(),
        })
    }

    /// The condition, unless the kernel's filter has tested all of it.
    fn condition_for_reader(&self) -> Option<Condition<ReaderTest>> {
        // The filter may have passed a hit by the stale bytes behind a NULL.
        if !self.selection.needs_reader(&self.fields) && self.guards.is_empty() {
            return None;
        }

        let condition = self.selection.condition.as_ref()?;
        let Ok(compiled) =
            condition.try_map(&mut |test: &Test| Ok::<_, std::convert::Infallible>(compile(test)));
        Some(compiled)
    }
}

fn compile(test: &Test) -> ReaderTest {
    let glob = match &test.constant {
        Literal::Text(pattern) if test.operator == Operator::Matches => Some(Glob::plain(pattern)),
        _ => None,
    };

    ReaderTest {
        test: test.clone(),
        glob,
    }
}
