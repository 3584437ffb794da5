//! Checks on return probes, which replace the return address when the function is entered.

use super::{ONLY_SYMBOLS, Subject, Verdict};
use crate::finding::Code;
use crate::symbols::{Piece, is_mangled, source_name};
use crate::target::Function;

fn remedy(function: &Function<'_>) -> String {
    function.symbol.map_or_else(
        || format!("use {}%exit", function.range.start),
        |symbol| format!("use {}%exit", source_name(symbol.name)),
    )
}

pub(super) fn at_entry(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let (binary, address) = (subject.binary, subject.address);
    if !subject.is_return {
        return None;
    }
    let Some((function, decoded)) = subject.function().zip(subject.decoded) else {
        return Verdict::refuse(
            Code::NotEntry,
            format!(
                "{} is not known to be a function's entry, as a return probe needs",
                subject.place(address)
            ),
        );
    };
    let refuse = |why: &str| {
        Verdict::refuse(Code::NotEntry, format!("{} {why}; {}", function.place(address), remedy(function)))
    };
    if function.symbol.is_some_and(|symbol| symbol.piece() == Piece::Cold) {
        return refuse("is in a cold part, which is jumped to and never called");
    }
    let offset = address.since(function.range.start);
    let ftrace_site =
        binary.is_kernel_code().then(|| binary.kernel_tables().ftrace_site_in(&function.range)).flatten();
    let last = if binary.is_kernel_code() {
        let window = binary
            .arch
            .entry_window(decoded.code, ftrace_site.map(|site| site.since(function.range.start) as u32));
        u64::from(window.last)
    } else {
        binary.common_entry(function).since(function.range.start)
            + u64::from(binary.arch.landing_pad(decoded.code))
    };
    if offset > last {
        return refuse("is past the function's entry, where a return probe would overwrite some other value");
    }
    let Some(elf) = &binary.elf else { return Some(ONLY_SYMBOLS) };
    if !binary.is_kernel_code() && function.range.contains(&elf.entry) && elf.entry.0 != 0 {
        let place = function.place(address);
        return Verdict::refuse(
            Code::NotEntry,
            format!("{place} is where the program starts, and never returns; try main%return"),
        );
    }
    // At the ftrace call the kernel hands the probe the caller's address, wherever that is by then.
    if Some(address) != ftrace_site && binary.arch.return_address_was_copied(decoded.code, offset as u32) {
        return refuse("is after the function has saved its return address");
    }
    let settled =
        if Some(address) == ftrace_site { binary.common_entry(function).min(address) } else { address };
    match binary.rule_at(settled) {
        Some(rule) if rule.is_entry_state(binary.facts()) => Some(Verdict::Passed),
        Some(rule) => refuse(&format!("is not entered by a call: {}", rule.describe(binary.facts()))),
        None => Some(Verdict::unknown(
            "no unwind table shows that this code is entered by a call; name the debug file, or use %exit",
        )),
    }
}

/// Some code reads or keeps return addresses, and breaks when it meets the probe's in their place.
pub(super) fn is_harmless(subject: &Subject<'_, '_>) -> Option<Verdict> {
    const READERS: &[&str] = &[
        "setjmp",
        "sigsetjmp",
        "getcontext",
        "swapcontext",
        "mcount",
        "dlopen",
        "dlmopen",
        "dlsym",
        "dlvsym",
        "backtrace",
        "cxa_throw",
        "cxa_rethrow",
        "Unwind_Backtrace",
        "Unwind_ForcedUnwind",
    ];
    let function = subject.function().filter(|_| subject.is_return && !subject.binary.is_kernel_code())?;
    if subject.binary.is_go_code(subject.address) {
        return Verdict::refuse(
            Code::GoReturn,
            format!("Go moves and scans its stacks, and crashes on a return probe; {}", remedy(function)),
        );
    }
    let names = || subject.binary.symbols().at(function.range.start).map(|symbol| symbol.name);
    let reads_it = |name: &str| {
        READERS.contains(&name.trim_start_matches('_'))
            || subject.binary.facts().return_address_readers.iter().any(|part| name.contains(part))
            || name.starts_with("_Unwind_R")
    };
    if names().any(reads_it) {
        let message = format!(
            "{} uses its own return address, which a return probe replaces; {}",
            function.name(),
            remedy(function)
        );
        return Verdict::refuse(Code::NotEntry, message);
    }
    if names().any(is_mangled) || subject.binary.uses_exceptions() {
        return Some(Verdict::unknown(
            "an exception or a panic that passes a return probe aborts the program; %exit is safe",
        ));
    }
    Some(Verdict::Passed)
}
