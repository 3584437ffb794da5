//! The names that a half-typed spec may go on with.
//!
//! Someone is waiting at a prompt. So functions come from the symbol tables alone, with no DWARF
//! and no checks, and what cannot be read gives no names.

use std::borrow::Cow;

use crate::base::text::is_identifier_char;
use crate::binary::Target;
use crate::formats::symbols::{self, Symbol, SymbolKind, SymbolTable};
use crate::lang::{MANGLED_PREFIXES, Piece, display_name, is_mangled, without_generics};
use crate::probe::plan::{Detail, Options, plan};

/// Symbols of the padding and the type ids that kernels put before each function.
const PADDING_PREFIXES: [&str; 2] = ["__pfx_", "__cfi_"];

/// Whether the target is the running kernel, and not a file or a module.
pub fn is_running_kernel(target: &Target<'_>) -> bool {
    target.is_live && target.is_kernel_proper()
}

/// Whether what a spec has before its colon is one of the target's modules.
pub fn names_module(target: &Target<'_>, spec: &str) -> bool {
    spec.split_once(':')
        .is_some_and(|(module, _)| target.binaries(Some(module.trim()), None).is_ok())
}

/// The functions, `MODULE:FUNCTION`s and SDT markers that start with some text, in no order.
pub fn function_names<'a>(target: &Target<'a>, start: &str) -> Vec<Cow<'a, str>> {
    if start.starts_with('%') {
        return marker_names(target, start);
    }

    let mut names = functions_in(target.main.symbols(), start);
    if !target.is_kernel_proper() {
        return names;
    }

    match start.split_once(':') {
        Some((module, start)) => {
            for binary in target.binaries(Some(module), None).unwrap_or_default() {
                let functions = functions_in(binary.symbols(), start).into_iter();
                names.extend(functions.map(|name| format!("{module}:{name}").into()));
            }
        }
        None => {
            if let Some(modules) = target.symbols_of_loaded_modules() {
                names.extend(functions_in(modules, start));
            }
        }
    }
    names
}

fn functions_in<'a>(table: &SymbolTable<'a>, start: &str) -> Vec<Cow<'a, str>> {
    let mut symbols = table.code_starting_with(start);

    // Demangling is slow, so it is kept for the symbols that can have the first word.
    if !start.is_empty() {
        let word = start.split(|c| !is_identifier_char(c)).next();
        let word = word
            .filter(|word| !is_abbreviated(word))
            .unwrap_or_default();

        for prefix in MANGLED_PREFIXES {
            let mangled = table.code_starting_with(prefix).into_iter();
            symbols.extend(mangled.filter(|symbol| symbol.name.contains(word)));
        }
    }

    symbols
        .into_iter()
        .filter(|symbol| is_function(symbol))
        .map(|symbol| typed_name(symbol.name, start))
        .filter(|name| name.starts_with(start))
        .collect()
}

/// Whether a word may be the start of one that a mangled name does not spell out.
fn is_abbreviated(word: &str) -> bool {
    "std".starts_with(word) || "operator".starts_with(word)
}

fn is_function(symbol: &Symbol<'_>) -> bool {
    let is_padding = |prefix: &&str| symbol.name.starts_with(prefix);
    let is_entry = match symbol.kind {
        SymbolKind::Stub => false,
        SymbolKind::Label => symbol.is_global,
        _ => true,
    };

    is_entry
        && !PADDING_PREFIXES.iter().any(is_padding)
        && !symbol.is_boundary()
        && symbol.piece() == Piece::Whole
}

/// The name that people type. That is the mangled one only if they have begun to type it.
fn typed_name<'a>(symbol: &'a str, start: &str) -> Cow<'a, str> {
    if is_mangled(start) {
        return symbol.into();
    }

    match display_name(symbol) {
        Cow::Owned(demangled) => without_generics(&demangled).into(),
        plain => plain,
    }
}

fn marker_names<'a>(target: &Target<'a>, start: &str) -> Vec<Cow<'a, str>> {
    let Some(elf) = &target.main.elf else {
        return Vec::new();
    };

    symbols::markers(elf)
        .readable
        .iter()
        .map(|marker| format!("%sdt_{}:{}", marker.provider, marker.name))
        .filter(|name| name.starts_with(start))
        .map(Cow::Owned)
        .collect()
}

/// The parameters at a spec's POINT, and the locals that can be fetched there.
pub fn variable_names(target: &Target<'_>, point: &str) -> Vec<String> {
    // A return probe shows the parameters as they were at the entry.
    let entry = point.strip_suffix("%return");
    let options = Options {
        detail: Detail::Variables,
        unchecked: true,
        ..Options::default()
    };

    plan(target, &[entry.unwrap_or(point)], &options)
        .into_iter()
        .flat_map(|outcome| outcome.probes)
        .flat_map(|probe| probe.variables)
        .filter(|variable| variable.is_parameter || (entry.is_none() && variable.location.is_ok()))
        .map(|variable| variable.name)
        .collect()
}
