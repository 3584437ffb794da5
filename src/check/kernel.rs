//! The kernel's own rules on where a kprobe may go.

use std::ops::Range;

use super::{ONLY_SYMBOLS, Subject, Verdict};
use crate::address::LinkAddress;
use crate::finding::Code;
use crate::kernel::{KernelTables, Patch};
use crate::target::Role;

const NO_TABLE: Verdict =
    Verdict::unknown("the image does not show where that table is; name the debug vmlinux");

impl Subject<'_, '_> {
    fn tables(&self) -> Option<&KernelTables> {
        (self.binary.is_kernel_code() && self.is_in_code()).then(|| self.binary.kernel_tables())
    }

    /// The tables, unless the place is in code that is gone by the time they are consulted.
    fn tables_for_resident_code(&self) -> Option<&KernelTables> {
        self.tables().filter(|_| !matches!(stays_in_memory(self), Some(Verdict::Failed(_))))
    }

    /// The symbol's span as the kernel measures it, and that of `f` too if this is `f.suffix`.
    fn spans(&self) -> impl Iterator<Item = Range<LinkAddress>> {
        let symbols = self.binary.symbols();
        let parent = std::iter::once_with(move || {
            let stem = symbols
                .at(symbols.span_around(self.address)?.start)
                .find_map(|symbol| Some(symbol.name.split_once('.')?.0))?;
            symbols.span_around(symbols.address_of(stem)?)
        });
        symbols.span_around(self.address).into_iter().chain(parent.flatten())
    }

    /// The names by which the running kernel's lists may know the function.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.spans().flat_map(|span| self.binary.symbols().at(span.start)).map(|symbol| symbol.name)
    }

    /// Whether the function starts with the call that becomes its ftrace site, if that can be told.
    fn calls_profiler(&self) -> Option<bool> {
        let (profiler, elf) = (
            self.binary.symbols().address_of(self.binary.facts().kernel.profiler)?,
            self.binary.elf.as_ref()?,
        );
        Some(self.spans().any(|span| {
            let code = elf.bytes_from(span.start).unwrap_or_default();
            let first =
                self.binary.arch.scan(&code[..code.len().min(span.end.since(span.start).min(20) as usize)]);
            first
                .iter()
                .filter_map(|each| each.refers_to)
                .any(|target| span.start.shifted(target.into()) == profiler)
        }))
    }

    fn function_name(&self) -> String {
        self.function().map_or_else(|| self.address.to_string(), |function| function.name())
    }
}

pub(super) fn stays_in_memory(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let tables = subject.tables()?;
    let (is_resident, when) = match (subject.binary.role, &subject.binary.elf, &tables.text) {
        (Role::Module(_), Some(elf), _) => {
            (!elf.section_at(subject.address)?.name.starts_with(".init"), "once the module is loaded")
        }
        // A loaded module lists only what has stayed.
        (Role::Module(_), None, _) => return None,
        (_, _, Some(text)) => (text.contains(&subject.address), "after boot"),
        (_, None, None) => return Some(ONLY_SYMBOLS),
        (_, Some(_), None) => return Some(NO_TABLE),
    };
    if is_resident {
        return Some(Verdict::Passed);
    }
    let message = format!(
        "{} is in init text, which the kernel frees {when}; probe a function that it calls",
        subject.function_name()
    );
    Verdict::refuse(Code::InitText, message)
}

pub(super) fn not_blacklisted(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let tables = subject.tables_for_resident_code()?;
    let refuse = |why: &str| {
        Verdict::refuse(
            Code::Blacklisted,
            format!(
                "{} {why}, since a probe there could recurse; probe a caller or a callee",
                subject.function_name()
            ),
        )
    };
    for address in [subject.address].into_iter().chain(subject.spans().skip(1).map(|parent| parent.start)) {
        if let Some((_, bound)) = tables.forbidden.iter().find(|(range, _)| range.contains(&address)) {
            return refuse(&format!(
                "is in the kernel's {} code, which takes no kprobes",
                bound.trim_start_matches(['_', '.']).split(['_', '.']).next()?
            ));
        }
    }
    let live = || subject.target.running.as_ref().filter(|_| subject.target.is_live)?.blacklist();
    let is_listed = match (&tables.blacklist, tables.blacklist.is_none().then(live).flatten()) {
        (Some(listed), _) => subject.spans().any(|span| {
            listed.get(listed.partition_point(|&at| at < span.start)).is_some_and(|at| span.contains(at))
        }),
        (None, Some(listed)) if subject.binary.addresses_are_hidden || subject.binary.elf.is_some() => {
            subject.names().any(|name| listed.iter().any(|entry| entry.1 == name))
        }
        (None, Some(listed)) => {
            subject.spans().any(|span| listed.iter().any(|entry| entry.0.contains(&span.start)))
        }
        (None, None) => return Some(if subject.binary.elf.is_some() { NO_TABLE } else { ONLY_SYMBOLS }),
    };
    if is_listed { refuse("is on the kernel's kprobe blacklist") } else { Some(Verdict::Passed) }
}

pub(super) fn is_traceable(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let tables = subject.tables_for_resident_code()?;
    let live = || subject.target.running.as_ref().filter(|_| subject.target.is_live)?.traceable();
    let has_site = match (&tables.ftrace_sites, tables.ftrace_sites.is_none().then(live).flatten()) {
        (Some(_), _) => subject.spans().any(|span| tables.ftrace_site_in(&span).is_some()),
        (None, Some(names)) => subject.names().any(|name| names.contains(name)),
        (None, None)
            if subject.target.config().is_some_and(|config| {
                !config.has("DYNAMIC_FTRACE") || config.has("KPROBE_EVENTS_ON_NOTRACE")
            }) =>
        {
            true
        }
        (None, None) if subject.binary.elf.is_none() => return Some(ONLY_SYMBOLS),
        (None, None) => match subject.calls_profiler() {
            Some(calls_it) => calls_it,
            None => return Some(NO_TABLE),
        },
    };
    if has_site {
        return Some(Verdict::Passed);
    }
    let doubt = match subject.target.config() {
        Some(config) if config.has("KPROBE_EVENTS_ON_NOTRACE") => return Some(Verdict::Passed),
        Some(_) => "",
        None => " (unless it has CONFIG_KPROBE_EVENTS_ON_NOTRACE; its configuration was not found)",
    };
    let message = format!(
        "{} has no ftrace site, so the kernel refuses probe events in it{doubt}; probe a caller",
        subject.function_name()
    );
    Verdict::refuse(Code::Notrace, message)
}

pub(super) fn not_patched(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let tables = subject.tables_for_resident_code()?;
    let what = match (tables.patch_at(subject.address), tables.alternative_at(subject.address)) {
        (Some(Patch::JumpLabel), _) => "a jump label, which the kernel rewrites",
        (Some(Patch::StaticCall), _) => "a static call, which the kernel rewrites",
        (Some(Patch::Bug), _) => "the trap of a BUG or a WARN, which the kernel looks up by its address",
        (None, Some(range)) if range.start != subject.address => {
            "inside code that the kernel may replace at boot by other instructions"
        }
        _ if subject.binary.elf.is_none() => return Some(ONLY_SYMBOLS),
        _ if tables.patched.is_empty() && subject.binary.role == Role::Kernel => return Some(NO_TABLE),
        _ => return Some(Verdict::Passed),
    };
    Verdict::refuse(Code::PatchedSite, format!("{} is {what}", subject.place(subject.address)))
}
