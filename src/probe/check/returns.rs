//! Checks on return probes, which replace the return address when the function is entered.

use probeaddr_arch::{Flow, Instruction};

use super::{Decoded, ONLY_SYMBOLS, Subject, Verdict};
use crate::address::LinkAddress;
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
    if binary.is_kernel_code()
        && binary.facts().kernel.kretprobe_blacklist.contains(&function.name().as_str())
    {
        return refuse("switches stacks, so it is on the kernel's kretprobe blacklist");
    }
    let offset = address.since(function.range.start);
    let (ftrace_site, last, last_possible) = if binary.is_kernel_code() {
        let window = subject.target.entry_window(binary, function);
        (
            binary.kernel_tables().ftrace_site_in(&function.range),
            window.last.into(),
            window.last_possible.into(),
        )
    } else {
        let last = binary.common_entry(function).since(function.range.start)
            + u64::from(binary.arch.landing_pad(decoded.code));
        (None, last, last)
    };
    if offset > last_possible {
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
    match (binary.rule_at(settled), binary.orc_problem()) {
        (Some(rule), _) if !rule.is_entry_state(binary.facts()) => {
            refuse(&format!("is not entered by a call: {}", rule.describe(binary.facts())))
        }
        (None, Some(problem)) => Some(Verdict::Unknown(format!("{problem}; try a newer probeaddr").into())),
        (None, None) if !ftrace_site.is_some_and(|site| is_untouched_since_call(subject, decoded, site)) => {
            Some(Verdict::unknown(
                "no unwind table shows that this code is entered by a call; name the debug file, or use %exit",
            ))
        }
        _ if offset > last => Some(Verdict::unknown(
            "whether this offset counts as the function's entry depends on the kernel; give --for-kernel FILE, or drop the offset",
        )),
        _ => Some(Verdict::Passed),
    }
}

/// Stands in for an unwind table, which most boot images lack. A compiler gives an ftrace site only to
/// a function that is called, so it remains to see that the code before the probe has made no frame.
fn is_untouched_since_call<'a>(
    subject: &Subject<'_, 'a>,
    decoded: &Decoded<'a>,
    ftrace_site: LinkAddress,
) -> bool {
    let start = decoded.function.range.start;
    let (offset, site) = (subject.address.since(start), ftrace_site.since(start));
    let keeps_state = |each: &Instruction| {
        let bytes = decoded.code.get(each.offset as usize..each.end() as usize).unwrap_or_default();
        each.flow == Flow::Next && !subject.binary.arch.prologue_ahead(bytes).makes_frame
    };
    let mut earlier = decoded.instructions.iter().take_while(|each| u64::from(each.offset) < offset);
    site <= subject.target.entry_window(subject.binary, &decoded.function).last_possible.into()
        && earlier.all(|each| u64::from(each.offset) == site || keeps_state(each))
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
