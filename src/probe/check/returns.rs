//! Checks on return probes.
//!
//! A kretprobe or a uretprobe fires at the function's entry, and there replaces the return address
//! with that of a trampoline. So the return address must still be where the call left it, and
//! nothing that runs under the function may depend on its value. `%exit` has neither need, since it
//! puts a plain probe on each return instruction, and so most refusals here suggest it.

use super::{Decoded, ONLY_SYMBOLS, Subject, Verdict};
use crate::arch::{Flow, Instruction};
use crate::base::address::LinkAddress;
use crate::base::finding::Code;
use crate::binary::{Function, Reach, loops_to};
use crate::lang::{Piece, c_runtime, go, is_mangled, source_name};

const PAST_ENTRY: &str =
    "is past the function's entry, where a return probe would overwrite some other value";

/// The advice to probe a function's exits instead.
fn use_exit(function: &Function<'_>) -> String {
    match function.symbol {
        Some(symbol) => format!("use {}%exit", source_name(symbol.name)),
        None => format!("use {}%exit", function.range.start),
    }
}

/// The start of a refusal that ends with the advice of [`use_exit`].
pub(crate) fn before_advice_to_use_exit(message: &str) -> Option<&str> {
    let (cause, advice) = message.rsplit_once("; use ")?;
    advice.ends_with("%exit").then_some(cause)
}

/// Refuses a return probe. `why` is the rest of a sentence that starts with the site.
fn not_entry(subject: &Subject<'_, '_>, function: &Function<'_>, why: &str) -> Verdict {
    let place = function.place(subject.address);
    Verdict::refusal(
        Code::NotEntry,
        format!("{place} {why}; {}", use_exit(function)),
    )
}

/// The code of the function that holds the site, or a refusal if that is nothing that gets called.
fn called_function<'s, 'a>(subject: &Subject<'s, 'a>) -> Result<&'s Decoded<'a>, Verdict> {
    let Some(decoded) = subject.decoded.filter(|decoded| !decoded.is_gap) else {
        let place = subject.place(subject.address);
        let message =
            format!("{place} is not known to be a function's entry, as a return probe needs");
        return Err(Verdict::refusal(Code::NotEntry, message));
    };

    let function = &decoded.function;
    if function
        .symbol
        .is_some_and(|symbol| symbol.piece() == Piece::Cold)
    {
        let why = "is in a cold part, which is jumped to and never called";
        return Err(not_entry(subject, function, why));
    }
    Ok(decoded)
}

/// Mirrors kprobe_on_func_entry(), and the blacklist in register_kretprobe().
pub(super) fn check_kretprobe_entry(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let decoded = match called_function(subject) {
        Ok(decoded) => decoded,
        Err(refusal) => return Some(refusal),
    };
    let binary = subject.binary;
    let function = &decoded.function;

    let blacklist = binary.facts().kernel.kretprobe_blacklist;
    if blacklist.contains(&function.name().as_str()) {
        let why = "switches stacks, so it is on the kernel's kretprobe blacklist";
        return Some(not_entry(subject, function, why));
    }

    let window = subject.target.entry_window(binary, function);
    let offset = decoded.offset_of(subject.address);
    if offset > window.last_possible.into() {
        return Some(not_entry(subject, function, PAST_ENTRY));
    }
    if binary.elf.is_none() {
        return Some(ONLY_SYMBOLS);
    }

    let ftrace_site = binary.kernel_tables().ftrace_site_in(&function.range);
    let verdict = check_return_address(subject, decoded, ftrace_site);
    if verdict == Verdict::Passed && offset > window.last.into() {
        return Some(Verdict::DependsOnKernel(
            "whether this offset counts as the function's entry depends on the kernel; \
             drop the offset",
        ));
    }
    Some(verdict)
}

/// prepare_uretprobe() checks nothing: it overwrites the place where a return address would be.
pub(super) fn check_uretprobe_entry(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let decoded = match called_function(subject) {
        Ok(decoded) => decoded,
        Err(refusal) => return Some(refusal),
    };
    let binary = subject.binary;
    let function = &decoded.function;

    let landing_pad = binary.arch.landing_pad(decoded.code);
    if subject.address > binary.common_entry(function).plus(landing_pad.into()) {
        return Some(not_entry(subject, function, PAST_ENTRY));
    }

    // Nothing calls `_start`, so a return probe would overwrite `argc`. A library's entry is zero.
    if let Some(elf) = &binary.elf
        && elf.entry.0 != 0
        && function.range.contains(&elf.entry)
    {
        let place = function.place(subject.address);
        let message =
            format!("{place} is where the program starts, and never returns; try main%return");
        return Some(Verdict::refusal(Code::NotEntry, message));
    }

    Some(check_return_address(subject, decoded, None))
}

/// Checks that the return address is still where the call left it, by the CFI or ORC at the site.
fn check_return_address<'a>(
    subject: &Subject<'_, 'a>,
    decoded: &Decoded<'a>,
    ftrace_site: Option<LinkAddress>,
) -> Verdict {
    let binary = subject.binary;
    let function = &decoded.function;
    let mut address = subject.address;

    if Some(address) == ftrace_site {
        // At the ftrace site the kernel hands the probe the caller's address, wherever that is by
        // then. So what counts is the state at the entry.
        address = binary.common_entry(function).min(address);
    } else if binary
        .arch
        .return_address_was_copied(decoded.code, decoded.offset_of(address) as u32)
    {
        let why = "is after the function has saved its return address";
        return not_entry(subject, function, why);
    }

    if let Some(rule) = binary.rule_at(address) {
        if rule.is_entry_state(binary.facts()) {
            return Verdict::Passed;
        }

        let why = format!(
            "is not entered by a call: {}",
            rule.describe(binary.facts())
        );
        return not_entry(subject, function, &why);
    }

    if let Some(problem) = binary.orc_problem() {
        Verdict::Unknown(format!("{problem}; try a newer probeaddr").into())
    } else if ftrace_site.is_some_and(|site| is_untouched_since_call(subject, decoded, site)) {
        Verdict::Passed
    } else {
        Verdict::unknown(
            "no unwind table shows that this code is entered by a call; \
             name the debug file, or use %exit",
        )
    }
}

/// Stands in for an unwind table, which most boot images lack. A compiler puts an ftrace site only
/// at the start of a function that is called. It remains to see that the site is indeed at the
/// start, and that the code before the probe neither branches nor makes a frame.
fn is_untouched_since_call<'a>(
    subject: &Subject<'_, 'a>,
    decoded: &Decoded<'a>,
    ftrace_site: LinkAddress,
) -> bool {
    let binary = subject.binary;

    // With -fpatchable-function-entry, the ftrace site may lie a little past the entry window.
    let window = subject.target.entry_window(binary, &decoded.function);
    let past_window = match binary.facts().kernel.patchable_entry {
        Some(entry) => binary.arch.landing_pad(decoded.code) + u32::from(entry.site),
        None => 0,
    };
    if decoded.offset_of(ftrace_site) > (window.last_possible + past_window).into() {
        return false;
    }

    let keeps_entry_state = |instruction: &Instruction| {
        instruction.flow == Flow::Next
            && !binary
                .arch
                .prologue_ahead(decoded.bytes_of(instruction))
                .makes_frame
    };
    let probe_offset = decoded.offset_of(subject.address);
    decoded
        .instructions
        .iter()
        .take_while(|instruction| u64::from(instruction.offset) < probe_offset)
        .filter(|instruction| decoded.address_of(instruction) != ftrace_site)
        .all(keeps_entry_state)
}

/// What may go wrong with a uretprobe, from the worst down.
pub(crate) enum UretprobeRisk {
    /// It may crash the program.
    Harm,
    /// The function calls itself, or comes back to its entry in a loop.
    Recursion,
    /// The function calls through a pointer or into a library, which may call back or `longjmp`.
    UnknownCallees,
}

pub(super) fn uretprobe_risk(subject: &Subject<'_, '_>) -> Option<UretprobeRisk> {
    if let Verdict::Failed(_) = check_uretprobe_entry(subject)? {
        return None;
    }
    if check_stack_users(subject)? != Verdict::Passed {
        return Some(UretprobeRisk::Harm);
    }

    let decoded = subject.decoded?;
    let entry = subject.binary.common_entry(&decoded.function);
    if loops_to(&decoded.instructions, decoded.offset_of(entry)) {
        return Some(UretprobeRisk::Recursion);
    }

    match subject.binary.calls_itself(&decoded.function) {
        Some(true) => Some(UretprobeRisk::Recursion),
        Some(false) => None,
        None => Some(UretprobeRisk::UnknownCallees),
    }
}

/// Some code reads or keeps return addresses, and breaks when it finds the trampoline's address
/// instead: Go's runtime, setjmp(), coroutines, and the unwinder that throws exceptions.
pub(super) fn check_stack_users(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let binary = subject.binary;
    let function = subject.function()?;
    let refuse = |code, why: &str| {
        Some(Verdict::refusal(
            code,
            format!("{why}; {}", use_exit(function)),
        ))
    };

    if binary.is_go_code(subject.address) {
        return refuse(Code::GoReturn, go::WHY_NO_URETPROBE);
    }

    if names_of(subject, function).any(|name| reads_return_address(subject, name)) {
        let name = function.name();
        let why = format!("{name} uses its own return address, which a return probe replaces");
        return refuse(Code::NotEntry, &why);
    }

    match binary.reaches(function, c_runtime::STACK_SWITCHES) {
        Reach::Directly(switch) => {
            let why = format!(
                "{} can reach {switch}, and a return probe crashes a program that switches \
                 stacks under it",
                function.name()
            );
            return refuse(Code::NotEntry, &why);
        }
        Reach::Perhaps => {
            return Some(Verdict::unknown(
                "the program switches stacks, which crashes it under a return probe, and this \
                 function calls through a pointer or into a library; %exit is safe",
            ));
        }
        Reach::Never => {}
    }

    if let Some(elf) = &binary.elf
        && let Some(problem) = elf.dynamic().problem
    {
        let why = format!(
            "the file's imports cannot show whether it switches stacks, since {problem}; \
             %exit is safe"
        );
        return Some(Verdict::Unknown(why.into()));
    }

    Some(check_unwinding(subject, function))
}

/// The unwinder has no CFI for the trampoline, so it cannot get past a probed function's frame.
/// Whether it ever has to is known only at run time, so this warns and never refuses.
fn check_unwinding<'a>(subject: &Subject<'_, 'a>, function: &Function<'a>) -> Verdict {
    if let Reach::Directly(_) = subject.binary.reaches(function, c_runtime::FORCED_UNWINDS) {
        return Verdict::unknown(
            "it can reach pthread_exit(), whose unwinding may crash the program at a return \
             probe; %exit is safe",
        );
    }

    if names_of(subject, function).any(is_mangled) || subject.binary.uses_exceptions() {
        return Verdict::unknown(
            "an exception or a panic that passes a return probe aborts the program; %exit is safe",
        );
    }
    Verdict::Passed
}

/// A function's name and all of its aliases.
fn names_of<'s, 'a>(
    subject: &Subject<'s, 'a>,
    function: &Function<'a>,
) -> impl Iterator<Item = &'a str> + use<'s, 'a> {
    subject
        .binary
        .symbols()
        .at(function.range.start)
        .map(|symbol| symbol.name)
}

/// Whether a name is that of a function, such as setjmp(), that uses its own return address.
fn reads_return_address(subject: &Subject<'_, '_>, name: &str) -> bool {
    let on_this_machine = subject.binary.facts().return_address_readers;
    c_runtime::uses_return_address(name) || on_this_machine.iter().any(|part| name.contains(part))
}
