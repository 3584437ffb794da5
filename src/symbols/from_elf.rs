//! Turns ELF symbols into ours.

use object::elf;
use rustc_hash::FxHashSet;

use super::{Origin, Symbol, SymbolKind, SymbolTable};
use crate::elf::{Elf, ElfSymbol};

impl<'a> SymbolTable<'a> {
    /// Joins the `.symtab` of `full` with the loader's symbols of `loaded`, which have the versions.
    pub(crate) fn from_elf(full: Option<&Elf<'a>>, loaded: Option<&Elf<'a>>) -> Self {
        let exported: Vec<_> = loaded.into_iter().flat_map(exported).collect();
        let known: FxHashSet<_> = exported.iter().map(|symbol| (symbol.address, symbol.name)).collect();
        let is_new =
            |symbol: &Symbol<'a>| known.is_empty() || !known.contains(&(symbol.address, symbol.name));
        Self::new(full.into_iter().flat_map(listed).filter(is_new).chain(exported.iter().copied()))
    }
}

fn exported<'e, 'a>(elf: &'e Elf<'a>) -> impl Iterator<Item = Symbol<'a>> + use<'e, 'a> {
    elf.dynamic().symbols.iter().filter_map(|each| {
        let origin = each
            .version
            .map_or(Origin::Unknown, |name| Origin::Version { name, is_default: each.is_default });
        convert(elf, &each.symbol, origin)
    })
}

fn listed<'e, 'a>(elf: &'e Elf<'a>) -> impl Iterator<Item = Symbol<'a>> + use<'e, 'a> {
    let mut file = Origin::Unknown;
    elf.symtab().iter().filter_map(move |symbol| {
        if symbol.kind == elf::STT_FILE {
            file = Some(elf.store.text(symbol.name()))
                .filter(|name| !name.is_empty())
                .map_or(Origin::Unknown, Origin::File);
        }
        let mut symbol =
            convert(elf, &symbol, if symbol.binding == elf::STB_LOCAL { file } else { Origin::Unknown })?;
        // Go has an @ in the names of some packages, but never a version that starts as C's do.
        let versioned = (symbol.is_global).then(|| symbol.name.split_once('@')).flatten();
        if let Some((name, version)) = versioned.filter(|(_, version)| !version.contains('/')) {
            let origin = Origin::Version {
                name: version.trim_start_matches('@'),
                is_default: version.starts_with('@'),
            };
            (symbol.name, symbol.origin) = (name, origin);
        }
        Some(symbol)
    })
}

fn convert<'a>(elf: &Elf<'a>, symbol: &ElfSymbol<'a>, origin: Origin<'a>) -> Option<Symbol<'a>> {
    let kind = match symbol.kind {
        _ if !symbol.is_defined => return None,
        elf::STT_FUNC if symbol.in_code => SymbolKind::Function,
        elf::STT_GNU_IFUNC if symbol.in_code => SymbolKind::Indirect,
        elf::STT_NOTYPE if symbol.in_code => SymbolKind::Label,
        elf::STT_FUNC | elf::STT_NOTYPE | elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
        elf::STT_TLS => SymbolKind::ThreadLocal,
        _ => return None,
    };
    let name = elf.store.text(symbol.name());
    if name.is_empty() || name.starts_with(".L") {
        return None;
    }
    let is_stub = (kind == SymbolKind::Label || name.starts_with("__")) && is_stub(name);
    Some(Symbol {
        name,
        address: symbol.address,
        size: symbol.size.try_into().unwrap_or(u32::MAX),
        kind: if is_stub { SymbolKind::Stub } else { kind },
        is_global: symbol.binding != elf::STB_LOCAL,
        other: Some(symbol.other),
        origin,
    })
}

/// The names that GNU ld and lld give their call stubs.
fn is_stub(name: &str) -> bool {
    ["__plt_", "__long_branch_", "__glink"].iter().any(|start| name.starts_with(start))
        || (name.get(8..)).is_some_and(|rest| {
            [".plt_call.", ".plt_branch.", ".long_branch."].iter().any(|kind| rest.starts_with(kind))
        })
}

impl<'a> Symbol<'a> {
    /// The function that a call stub leads to.
    pub(crate) fn stub_target(&self) -> Option<&'a str> {
        let name = Some(self.name).filter(|_| self.kind == SymbolKind::Stub)?;
        let target =
            ["__plt_pcrel_", "__plt_", "__long_branch_"].iter().find_map(|start| name.strip_prefix(start));
        target.or_else(|| name.splitn(3, '.').nth(2))?.split('@').next()
    }
}
