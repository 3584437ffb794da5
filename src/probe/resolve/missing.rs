//! Says why a name was not found, and what the user may have meant.
//!
//! This runs only after a spec has failed, so it can afford slow searches. A hint that cannot be
//! worked out is left out, since the spec is refused either way.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::symbols::matching_symbols;
use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::base::glob::Glob;
use crate::base::text;
use crate::binary::{Binary, Role};
use crate::debuginfo::locate;
use crate::formats::elf::Elf;
use crate::formats::symbols::markers;
use crate::kernel::Running;
use crate::lang::{NameQuery, last_component, without_parameters};
use crate::probe::spec::{Named, Position};

/// The most qualified names that are suggested for an unqualified one.
const MAX_SUGGESTIONS: usize = 3;

/// The refusal for a name that gave no site. Without `may_read_dwarf`, the hints come only from
/// symbols.
pub(super) fn explain(binary: &Binary<'_>, named: &Named, may_read_dwarf: bool) -> Finding {
    let name = named.name.as_str();
    let file = shown_name(binary);

    if binary
        .symbols()
        .family(name)
        .iter()
        .any(|symbol| symbol.name == name && !symbol.is_code())
    {
        let message = format!(
            "{name} is data in {file}, not a function; to see its value, give it as an argument \
             of a probe"
        );
        return Finding::error(Code::NotCode, message);
    }

    let wants_line = matches!(named.position, Position::Line(_) | Position::Pattern(_));
    let fails_only_by_qualifier =
        named.qualifier.is_some() && !matching_symbols(binary, name).is_empty();
    if wants_line && name.contains(['.', '/']) && !fails_only_by_qualifier {
        let message = format!("{file} has no code from a file {name}; check its name");
        return missing_split_dwarf(binary)
            .unwrap_or_else(|| Finding::error(Code::NotFound, message));
    }

    // The right debug file might have had the name.
    if !binary.has_all_symbols()
        && let Some(wrong) = binary.wrong_debug_file()
    {
        return wrong;
    }

    let relation = if NameQuery::new(name).is_glob() {
        "that matches"
    } else {
        "named"
    };
    let cause = format!("{file} has no function {relation} {name}");
    if fails_only_by_qualifier {
        return not_found(&cause, "it is not in that file or version; drop the @");
    }

    if let Some(hint) = only_pieces(binary, name).or_else(|| marker(binary, name)) {
        return not_found(&cause, &hint);
    }
    if let Some((hint, remedy)) = imported(binary, name) {
        return not_found(&cause, &hint).with(remedy);
    }

    let mut hint = system_call(binary, name);
    if hint.is_none() && may_read_dwarf {
        hint = only_inlined(binary, named);
    }

    match hint {
        Some(hint) => not_found(&cause, &hint),
        None => unknown_name(binary, name, cause),
    }
}

fn not_found(cause: &str, hint: &str) -> Finding {
    Finding::error(Code::NotFound, format!("{cause}; {hint}"))
}

/// How a message names a binary.
fn shown_name(binary: &Binary<'_>) -> String {
    if binary.role == Role::Kernel && binary.path.as_os_str() == Running::KALLSYMS {
        "the running kernel".into()
    } else {
        binary.file_name()
    }
}

/// The refusal for a name of which the binary has no trace. It guesses at the user's mistake.
fn unknown_name(binary: &Binary<'_>, name: &str, cause: String) -> Finding {
    let names = binary.symbols().function_names();

    let bare_name = without_parameters(name);
    if bare_name != name && names.iter().any(|known| known == bare_name) {
        return not_found(&cause, "no overload has those parameters")
            .with(Remedy::ListFunctions(Some(bare_name.into())));
    }

    let similar = similar_names(names, name);
    if !similar.is_empty() {
        return not_found(
            &cause,
            &format!("did you mean {}?", text::list(similar, "or")),
        );
    }

    if !binary.has_all_symbols() {
        let hint = format!(
            "it is stripped, and no debug file was found ({}); install one, or give an address",
            binary.debug_search().places()
        );
        return not_found(&cause, &hint);
    }

    if name.contains('/') || name.ends_with(".c") {
        return not_found(&cause, "for a source file, add a line, as in FILE:12");
    }

    let finding = match binary.role {
        Role::Kernel => not_found(&cause, "for a function in a module, write MODULE:FUNCTION"),
        _ => Finding::error(Code::NotFound, cause),
    };
    finding.with(Remedy::ListFunctions(None))
}

/// The hint for a function of which only a `.part` or a `.cold` has a symbol.
fn only_pieces(binary: &Binary<'_>, name: &str) -> Option<String> {
    let mut pieces = binary.symbols().family(name);
    pieces.retain(|symbol| symbol.is_code());
    if pieces.is_empty() {
        return None;
    }

    let names = text::list(pieces.iter().map(|symbol| symbol.name), "and");
    Some(format!("only {names} is left of it, which some calls skip"))
}

/// The hint for the name of an SDT marker that is written as that of a function.
fn marker(binary: &Binary<'_>, name: &str) -> Option<String> {
    let (Role::Program, Some(elf)) = (binary.role, &binary.elf) else {
        return None;
    };

    let names = Glob::plain(name);
    let specs: BTreeSet<_> = markers(elf)
        .readable
        .iter()
        .filter(|marker| names.matches(marker.name))
        .map(|marker| format!("%sdt_{}:{}", marker.provider, marker.name))
        .collect();
    if specs.is_empty() {
        return None;
    }

    let specs = text::list(specs, "or");
    Some(format!("for the SDT marker, write {specs}"))
}

/// The hint for an offset from a function that has inlined copies, but no symbol.
fn only_inlined(binary: &Binary<'_>, named: &Named) -> Option<String> {
    let has_offset = matches!(named.position, Position::Offset { .. });
    if !has_offset || binary.dwarf().ok()?.instances(&named.name).is_empty() {
        return None;
    }

    Some("it is only inlined, so drop the offset".into())
}

/// The refusal for a binary that was built with `-gsplit-dwarf`, and lacks one of its `.dwo` files.
fn missing_split_dwarf(binary: &Binary<'_>) -> Option<Finding> {
    let missing = binary.dwarf().ok()?.missing_split_file()?;
    let message = format!(
        "the split debug info in {missing} is missing; put it there, or a .dwp beside the binary"
    );
    Some(Finding::error(Code::NoDebugInfo, message))
}

/// The refusal for a function that has a symbol, but that the debug info does not cover.
pub(crate) fn undescribed(binary: &Binary<'_>, name: &str) -> Finding {
    let message =
        format!("the debug info does not describe {name}; it may be assembly, or built without -g");
    missing_split_dwarf(binary).unwrap_or_else(|| Finding::error(Code::NoDebugInfo, message))
}

/// The hint for a function that is in another file: a library, the kernel or another module.
fn imported(binary: &Binary<'_>, name: &str) -> Option<(String, Option<Remedy>)> {
    let (Role::Program | Role::Module(_), Some(elf)) = (binary.role, &binary.elf) else {
        return None;
    };

    if elf.is_relocatable {
        if !elf
            .symtab()
            .iter()
            .any(|symbol| !symbol.is_defined && symbol.is_named(name))
        {
            return None;
        }
        let hint = "it only calls that one, which is in the kernel or in another module";
        return Some((hint.into(), None));
    }

    let query = NameQuery::new(name);
    if query.is_glob() {
        return None;
    }

    let has_dynamic_symbol = |elf: &Elf<'_>, is_defined: bool| {
        elf.dynamic().symbols.iter().any(|each| {
            each.symbol.is_defined == is_defined
                && query.matches_symbol(elf.store.text(each.symbol.name()))
        })
    };
    let defines = |elf: &Elf<'_>| has_dynamic_symbol(elf, true);
    let imports = |elf: &Elf<'_>| has_dynamic_symbol(elf, false);

    let library = needed_libraries(binary, elf)
        .into_iter()
        .find(|path| Elf::open(elf.store, path).is_some_and(|library| defines(&library)));
    let library = library.map(|path| path.display().to_string());

    let hint = match &library {
        Some(library) if imports(elf) => format!("it imports that one from {library}"),
        Some(library) => format!("its library {library} has it"),
        None if imports(elf) => format!(
            "it imports that one, so name the library that defines it; it needs {}",
            text::list(&elf.dynamic().needed, "and")
        ),
        None => return None,
    };
    Some((hint, library.map(Remedy::NameLibrary)))
}

/// The paths, on the host, of those `DT_NEEDED` libraries that can be found.
pub(crate) fn needed_libraries(binary: &Binary<'_>, elf: &Elf<'_>) -> Vec<PathBuf> {
    let root = &binary.locator.root;
    let dynamic = elf.dynamic();

    // In a run path, `$ORIGIN` is the directory of the file itself, after links are resolved.
    let origin = root
        .real_path(&root.inner_path(&binary.path))
        .with_file_name("");
    let origin = origin.to_string_lossy();
    let expand = |directory: &&str| {
        PathBuf::from(
            directory
                .replace("${ORIGIN}", "$ORIGIN")
                .replace("$ORIGIN", &origin),
        )
    };
    let run_path: Vec<_> = dynamic.search_path.iter().map(expand).collect();

    dynamic
        .needed
        .iter()
        .filter_map(|name| {
            locate::find_library(&binary.locator, name, Some(binary.arch), &run_path)
        })
        .map(|inner| root.host_path(&inner))
        .collect()
}

/// The hint for a system call that is named bare, or with the prefix of another architecture.
fn system_call(binary: &Binary<'_>, name: &str) -> Option<String> {
    if binary.role != Role::Kernel {
        return None;
    }

    let mut any_prefix = crate::arch::ALL
        .iter()
        .flat_map(|arch| arch.facts().kernel.syscall_prefixes);
    let call = any_prefix
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);

    for prefix in binary.facts().kernel.syscall_prefixes {
        let wrapper = format!("{prefix}{call}");
        if binary.symbols().address_of(&wrapper).is_some() {
            return Some(format!("that system call is entered at {wrapper}"));
        }
    }

    None
}

/// The names that the user may have meant, by the first of three rules that finds any.
fn similar_names<'n>(names: &'n [Cow<'_, str>], name: &str) -> Vec<&'n str> {
    let all = || names.iter().map(AsRef::as_ref);
    let first_few = |is_similar: &dyn Fn(&str) -> bool| {
        let mut found: Vec<_> = all()
            .filter(|known| is_similar(known))
            .take(MAX_SUGGESTIONS)
            .collect();
        found.dedup();
        found
    };

    // The name lacks its outer namespaces.
    let bare_name = without_parameters(name);
    let in_namespace = first_few(&|known| {
        known
            .strip_suffix(bare_name)
            .is_some_and(|outer| outer.ends_with("::"))
    });
    if !in_namespace.is_empty() {
        return in_namespace;
    }

    // It is misspelt.
    let near_misses = text::near_misses(name, all());
    if !near_misses.is_empty() {
        return near_misses;
    }

    // It has the wrong namespace, or lacks its Go package.
    first_few(&|known| {
        (known.contains(':') && last_component(known) == last_component(name))
            || known
                .strip_suffix(name)
                .is_some_and(|package| package.ends_with('.'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_namespace_a_typo_and_a_missing_package_each_get_a_suggestion() {
        let names = [
            "geometry::Shape::area",
            "vfs_read",
            "example.com/server.handle",
        ]
        .map(Cow::from);

        assert_eq!(
            similar_names(&names, "Shape::area"),
            ["geometry::Shape::area"]
        );
        assert_eq!(similar_names(&names, "vfs_reed"), ["vfs_read"]);
        assert_eq!(
            similar_names(&names, "handle"),
            ["example.com/server.handle"]
        );
        assert!(similar_names(&names, "nothing_like_it").is_empty());
    }
}
