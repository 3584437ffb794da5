//! Specs that name an event which the running kernel has already, such as a tracepoint.

use super::Options;
use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::base::text;
use crate::binary::{Binary, Target};
use crate::event::{Destination, EventName, ExistingEvent, Mechanism};
use crate::probe::arguments::{distant_event, existing_event};
use crate::probe::resolve::matching_symbols;
use crate::probe::spec::{Named, Point, Position, Trigger};

/// What DEFINE_TRACE() makes. A kernel without CONFIG_KALLSYMS_ALL lists only the function.
const OF_TRACEPOINT: [&str; 2] = ["__tracepoint_", "__traceiter_"];

/// Tries a spec that has failed with `failure` as the name of an existing event.
///
/// `GROUP:EVENT` has the same form as `MODULE:FUNCTION`. It is taken as an event only if there is
/// no such function.
pub(super) fn as_existing_event(
    target: &Target<'_>,
    text: &str,
    failure: Finding,
    options: &Options,
) -> Result<ExistingEvent, Finding> {
    let is_script = options.destination == Destination::Script;
    if failure.code != Code::NotFound {
        return Err(failure);
    }

    let Ok(spec) = options.resolver(target).parse(text) else {
        return Err(failure);
    };
    let Point::Named(Named {
        module: Some(group),
        name,
        position: Position::Entry,
        ..
    }) = &spec.point
    else {
        return Err(failure);
    };

    let is_traced = options.destination == Destination::Trace || is_script;
    let event = EventName {
        group: group.clone(),
        name: name.clone(),
    };

    let running = target.running.as_ref();
    let schema = running.and_then(|running| running.schema(group, name));
    if schema.is_none() && !(is_script && has_tracepoint(&target.main, &event)) {
        if let Some(refusal) = as_tracepoint_in_file(target, &event, is_traced, &failure) {
            return Err(refusal);
        }
        if !is_traced || (running.is_none() && !is_script) {
            return Err(failure);
        }
        let message = format!("there is no event {event}, and {}", failure.cause());
        return Err(failure.reworded(message));
    }

    if !is_traced {
        let message = format!("{event} is an event already, and needs no probe");
        return Err(Finding::error(Code::NotFound, message).with(Remedy::Trace));
    }
    if spec.trigger != Trigger::Reach {
        let message = format!("{event} is an event, which has no return; probe a function");
        return Err(Finding::error(Code::BadSpec, message));
    }

    match schema {
        Some(schema) if !is_script => existing_event(target, event, &schema, &spec),
        Some(schema) => {
            // The script may run here, so what this kernel would refuse is refused now.
            existing_event(target, event.clone(), &schema, &spec)?;
            distant_event(target, event, &spec)
        }
        None => distant_event(target, event, &spec),
    }
}

/// The refusal for an event that tracefs does not show, if the symbols of the kernel or of a module
/// show that a tracepoint is meant. `failure` is its refusal as a function.
fn as_tracepoint_in_file(
    target: &Target<'_>,
    event: &EventName,
    is_traced: bool,
    failure: &Finding,
) -> Option<Finding> {
    let EventName { group, name } = event;
    let module = target.binaries(Some(group), None).unwrap_or_default();

    let mut binaries = module.iter().chain([&target.main]);
    if !binaries.any(|binary| has_tracepoint(binary, event)) {
        // If the group is a module, the refusal as a function has its own suggestions.
        let is_function = !matching_symbols(&target.main, name).is_empty();
        if is_function || !module.is_empty() || !target.is_kernel() {
            return None;
        }
        return misspelt_tracepoint(&target.main, event, failure);
    }

    let mut cause = format!("{name} is a tracepoint");
    if module.is_empty() && !matching_symbols(&target.main, name).is_empty() {
        cause += &format!(" (for the function of that name, drop `{group}:`)");
    }

    if !is_traced {
        let message = format!("{cause}, which is an event already, and needs no probe");
        return Some(Finding::error(Code::NotFound, message).with(Remedy::Trace));
    }

    let advice = if module.is_empty() {
        "check its group, and that tracefs is mounted and can be read"
    } else {
        "check that its module is loaded, and that tracefs is mounted and can be read"
    };
    let message = format!("{cause}, but there is no event {event} here; {advice}");
    Some(Finding::error(Code::NotFound, message))
}

fn misspelt_tracepoint(
    binary: &Binary<'_>,
    event: &EventName,
    failure: &Finding,
) -> Option<Finding> {
    let tracepoints = binary.symbols().all().filter_map(|symbol| {
        let mut prefixes = OF_TRACEPOINT.iter();
        prefixes.find_map(|prefix| symbol.name.strip_prefix(prefix))
    });
    let near = text::near_misses(&event.name, tracepoints);
    if near.is_empty() {
        return None;
    }

    let group = &event.group;
    let specs = text::list(near.iter().map(|name| format!("{group}:{name}")), "or");
    let message =
        format!("there is no event {event}, and no module {group}; did you mean {specs}?");
    Some(failure.reworded(message))
}

/// Whether the file of a kernel or a module has a tracepoint. Its symbols do not show the group, so
/// the script checks that.
fn has_tracepoint(binary: &Binary<'_>, event: &EventName) -> bool {
    /// What SYSCALL_DEFINE() makes, on each machine.
    const OF_SYSTEM_CALL: [&str; 5] = [
        "__syscall_meta__",
        "sys_",
        "__x64_sys_",
        "__ia32_sys_",
        "__arm64_sys_",
    ];

    let sides = ["sys_enter_", "sys_exit_"];
    let call = sides.iter().find_map(|side| event.name.strip_prefix(side));
    let (prefixes, name) = match call {
        Some(call) if event.group == "syscalls" => (&OF_SYSTEM_CALL[..], call),
        _ => (&OF_TRACEPOINT[..], event.name.as_str()),
    };

    let symbols = binary.symbols();
    let exists = |prefix: &&str| !symbols.named(&format!("{prefix}{name}")).is_empty();
    binary.mechanism == Mechanism::Kprobe && prefixes.iter().any(exists)
}
