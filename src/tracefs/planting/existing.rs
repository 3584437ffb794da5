//! Takes events that exist already into a trace: tracepoints, and probes that someone else defined.
//!
//! Their fields cannot be changed. So a uprobe whose strings could crash the kernel, or overrun
//! perf's buffer, is refused.

use super::banks::Banks;
use super::guards::Guards;
use super::limits::Limits;
use super::windows::largest_record;
use super::{Context, Planted};
use crate::base::error::{Error, Result};
use crate::event::{EventName, ExistingEvent, Fetch, FetchType, Field, Mechanism};
use crate::tracefs::list::InstalledProbe;

/// The words of a listed probe that come before its fields: `p:GROUP/EVENT` and `PATH:OFFSET`.
const WORDS_BEFORE_FIELDS: usize = 2;

/// Makes each event part of the trace. `installed` has all the probes that tracefs lists.
pub(in crate::tracefs) fn adopt_events(
    context: &Context<'_>,
    events: &[&ExistingEvent],
    installed: &[InstalledProbe],
) -> Result<Vec<Planted>> {
    let mut adopted = Vec::new();

    for existing in events {
        let mut mechanism = Mechanism::Kprobe;
        for probe in installed {
            if probe.event == existing.event && !probe.kind.is_kernel() {
                mechanism = Mechanism::Uprobe;
                check_strings(context, &probe.event, &probe.definition)?;
            }
        }
        let mut planted = adopt(existing, mechanism);
        planted.is_foreign_kprobe = installed
            .iter()
            .any(|probe| probe.event == existing.event && probe.kind.is_kernel());

        // An event has only one filter in a buffer, so specs that share the event cannot use it.
        let specs = events.iter().filter(|other| other.event == existing.event);
        if specs.count() > 1 {
            planted.leave_condition_to_reader();
        }
        adopted.push(planted);
    }
    Ok(adopted)
}

fn adopt(existing: &ExistingEvent, mechanism: Mechanism) -> Planted {
    Planted {
        event: existing.event.clone(),
        entry: None,
        member: None,
        is_foreign_kprobe: false,
        course: None,
        definitions: Vec::new(),
        selection: existing.selection.clone(),
        entry_filter: None,
        mechanism,
        shown_as: existing.shown_as.clone(),
        fields: existing.fields.clone(),
        shapes: vec![None; existing.fields.len()],
        banks: Banks::largest(1),
        guards: Guards::default(),
        named_files: Vec::new(),
        facts: None,
    }
}

/// Refuses a uprobe, given by its line in `uprobe_events`, whose strings could harm this kernel.
pub(super) fn check_strings(context: &Context<'_>, event: &EventName, line: &str) -> Result<()> {
    let words = line.split(' ').skip(WORDS_BEFORE_FIELDS);
    let fields: Vec<_> = words.filter_map(field_of_same_size).collect();

    let Some(string) = fields.iter().find(|field| field.strings_in_memory() > 0) else {
        return Ok(());
    };
    let Some(harm) = harm(&context.limits, largest_record(&fields)) else {
        return Ok(());
    };

    Err(Error::input(format!(
        "the uprobe event {event} reads {} up to its NUL, and {harm}; \
         name the function and its program in place of the event, \
         so that the trace can bound the strings",
        string.name_at(0)
    )))
}

/// A field that takes as much room as a listed `NAME=FETCH[:TYPE]` does. It is only for measuring.
fn field_of_same_size(word: &str) -> Option<Field> {
    let (name, expression) = word.split_once('=')?;
    let in_memory = Fetch::StackPointer.deref(0);

    let field = if expression.to_ascii_lowercase().starts_with("$comm") {
        Field::unnamed(Fetch::Comm, Some(FetchType::String))
    } else if let Some(text) = expression.strip_prefix("\\\"") {
        Field::unnamed(Fetch::Text(text.into()), Some(FetchType::String))
    } else if let Some((_, ty)) = expression.rsplit_once(':') {
        // A type that we do not know might be a string.
        let ty = FetchType::parse(ty).unwrap_or(FetchType::String);
        Field::unnamed(in_memory, Some(ty))
    } else {
        Field::unnamed(in_memory, None)
    };

    Some(Field {
        name: Some(name.into()),
        ..field
    })
}

/// What a record of `size` bytes would do to the kernel, as a clause. The one WARNING of a kernel
/// that survives it does not count, since whoever defined the event has taken that risk.
fn harm(limits: &Limits, size: usize) -> Option<&'static str> {
    let overruns_page = size > limits.page_size;
    let max_sample = limits.max_sample.unwrap_or(usize::MAX);

    if overruns_page && !limits.has_uprobe_fix {
        Some(
            "long strings can crash this kernel, which is not known to have the fix for \
             CVE-2024-50067",
        )
    } else if overruns_page && limits.panics_on_warn {
        Some("long strings make the kernel WARN, which kernel.panic_on_warn turns into a panic")
    } else if size.min(limits.page_size) > max_sample {
        Some("long strings make the kernel WARN when perf samples them for a stack")
    } else {
        None
    }
}
