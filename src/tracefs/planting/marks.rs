//! Plants the marks of a tree. They share one event, so each records the same fields, and a
//! constant for those that mean nothing at its place.

use super::names;
use super::probes::word;
use crate::event::schema::Schema;
use crate::event::{Definition, EventName, Fetch, Field, Kind, Mark, MarkPlan};
use crate::lang::go;
use crate::tracefs::reader::MarkSlots;

/// The event of a plan's marks. `index` is the number of the plan in its trace.
pub(in crate::tracefs) fn mark_event(group: &str, index: usize) -> EventName {
    EventName {
        group: group.into(),
        name: names::mark_event(index),
    }
}

pub(in crate::tracefs) fn mark_probes(plan: &MarkPlan, event: &EventName) -> Vec<Definition> {
    let kind = Kind::new(plan.mechanism, false);
    let has_goroutines = plan.marks.iter().any(|mark| mark.goroutine.is_some());
    let mut probes = Vec::new();

    for (number, mark) in plan.marks.iter().enumerate() {
        let mut fields = vec![word(names::MARK, Fetch::Immediate(number as i64))];
        fields.extend(values(plan, mark));
        if has_goroutines {
            fields.extend(goroutine(plan, mark));
        }

        let place = mark.place.clone();
        probes.push(Definition::new(
            plan.arch,
            kind,
            event.clone(),
            place,
            fields,
        ));
    }
    probes
}

fn values(plan: &MarkPlan, mark: &Mark) -> [Field; 4] {
    let facts = plan.arch.0.facts();
    let result = mark.returns.and(facts.tracefs_name(facts.result_register));
    let tested = mark.condition.as_ref().map(|condition| condition.register);

    [
        word(names::STACK_POINTER, Fetch::StackPointer),
        word_or_zero(names::RESULT, result.map(register)),
        word_or_zero(names::TARGET, plan.target_at(mark).cloned()),
        word_or_zero(names::TESTED, tested.map(register)),
    ]
}

fn goroutine(plan: &MarkPlan, mark: &Mark) -> [Field; 2] {
    let facts = plan.arch.0.facts();
    let g = mark.goroutine.and_then(|g| facts.tracefs_name(g));
    let top = g.map(|g| register(g).deref(go::STACK_TOP_IN_G));

    [
        word_or_zero(names::GOROUTINE, g.map(register)),
        word_or_zero(names::STACK_TOP, top),
    ]
}

fn register(name: &str) -> Fetch {
    Fetch::Register(name.into())
}

fn word_or_zero(name: &str, fetch: Option<Fetch>) -> Field {
    word(name, fetch.unwrap_or(Fetch::Immediate(0)))
}

/// Finds the fields of the marks in their event's `format`.
pub(in crate::tracefs) fn mark_slots(schema: &Schema) -> Option<MarkSlots> {
    let slot = |name| schema.slot(name).cloned();

    Some(MarkSlots {
        number: slot(names::MARK)?,
        address: slot("__probe_ip")?,
        stack_pointer: slot(names::STACK_POINTER)?,
        result: slot(names::RESULT)?,
        target: slot(names::TARGET)?,
        tested: slot(names::TESTED)?,
        goroutine: slot(names::GOROUTINE).zip(slot(names::STACK_TOP)),
    })
}
