//! Turns ELF symbols into ours.

use object::elf;
use rustc_hash::FxHashSet;

use super::{Origin, Symbol, SymbolKind, SymbolTable};
use crate::elf::{Elf, ElfSymbol};
use crate::parallel::side_by_side;

impl<'a> SymbolTable<'a> {
    /// Joins the `.symtab` of `full` with the loader's symbols of `loaded`, which have the versions.
    pub(crate) fn from_elf(full: Option<&Elf<'a>>, loaded: Option<&Elf<'a>>) -> Self {
        let (code, data) = full.map(listed).unwrap_or_default();
        let exported: Vec<_> = loaded.into_iter().flat_map(exported).collect();
        if exported.is_empty() {
            return Self { code, data, ..Self::default() };
        }
        let known: FxHashSet<_> = exported.iter().map(|symbol| (symbol.address, symbol.name)).collect();
        let others =
            code.into_iter().chain(data).filter(|symbol| !known.contains(&(symbol.address, symbol.name)));
        Self::new(others.chain(exported.iter().copied()))
    }
}

fn exported<'e, 'a>(elf: &'e Elf<'a>) -> impl Iterator<Item = Symbol<'a>> + use<'e, 'a> {
    elf.dynamic().symbols.iter().filter_map(|each| {
        let origin = each
            .version
            .map_or(Origin::Unknown, |name| Origin::Version { name, is_default: each.is_default });
        convert(elf, &each.symbol, elf.store.text(each.symbol.name()), origin)
    })
}

/// The code symbols in order of address, and the others. A kernel has 200,000, and this is most of
/// the time that a look-up takes, so it sorts small keys and converts the two kinds side by side.
fn listed<'a>(elf: &Elf<'a>) -> (Vec<Symbol<'a>>, Vec<Symbol<'a>>) {
    const WORTH_A_THREAD: usize = 20_000;
    let symtab = elf.symtab();
    let text = symtab.text();
    let has_versions = text.is_none_or(|text| memchr::memchr(b'@', text.as_bytes()).is_some());
    let name = |symbol: &ElfSymbol<'a>| {
        text.and_then(|text| symbol.name_in(text)).unwrap_or_else(|| elf.store.text(symbol.name()))
    };
    // Each key is an address, an index, and an index into `files`.
    let (mut code, mut data) = (Vec::with_capacity(symtab.len()), Vec::with_capacity(symtab.len()));
    let mut files = vec![Origin::Unknown];
    for index in 1..symtab.len() {
        let Some(symbol) = symtab.get(index) else { continue };
        let key = (symbol.address, index as u32, files.len() as u32 - 1);
        match kind(&symbol) {
            Some(SymbolKind::Data | SymbolKind::ThreadLocal) => data.push(key),
            Some(_) => code.push(key),
            None if symbol.kind == elf::STT_FILE => files.push(
                Some(name(&symbol)).filter(|name| !name.is_empty()).map_or(Origin::Unknown, Origin::File),
            ),
            None => {}
        }
    }
    let convert_all = |keys: &[(_, u32, u32)]| {
        let mut symbols = Vec::with_capacity(keys.len());
        for &(_, index, file) in keys {
            let Some(symbol) = symtab.get(index as usize) else { continue };
            let Some(mut converted) = convert(elf, &symbol, name(&symbol), Origin::Unknown) else { continue };
            if !converted.is_global {
                converted.origin = files[file as usize];
            } else if has_versions && let Some(versioned) = split_version(converted.name) {
                (converted.name, converted.origin) = versioned;
            }
            symbols.push(converted);
        }
        symbols
    };
    let mut sorted_code = || {
        code.sort_by_key(|&(address, ..)| address);
        convert_all(&code)
    };
    if symtab.len() < WORTH_A_THREAD {
        (sorted_code(), convert_all(&data))
    } else {
        side_by_side(sorted_code, || convert_all(&data))
    }
}

/// Go has an @ in the names of some packages, but a path follows it there.
fn split_version(name: &str) -> Option<(&str, Origin<'_>)> {
    let (name, version) = name.split_once('@').filter(|(_, version)| !version.contains('/'))?;
    Some((
        name,
        Origin::Version { name: version.trim_start_matches('@'), is_default: version.starts_with('@') },
    ))
}

#[inline(always)]
fn kind(symbol: &ElfSymbol<'_>) -> Option<SymbolKind> {
    Some(match symbol.kind {
        _ if !symbol.is_defined => return None,
        elf::STT_FUNC if symbol.in_code => SymbolKind::Function,
        elf::STT_GNU_IFUNC if symbol.in_code => SymbolKind::Indirect,
        elf::STT_NOTYPE if symbol.in_code => SymbolKind::Label,
        elf::STT_FUNC | elf::STT_NOTYPE | elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
        elf::STT_TLS => SymbolKind::ThreadLocal,
        _ => return None,
    })
}

#[inline(always)]
fn convert<'a>(
    elf: &Elf<'a>,
    symbol: &ElfSymbol<'a>,
    name: &'a str,
    origin: Origin<'a>,
) -> Option<Symbol<'a>> {
    let kind = kind(symbol).filter(|_| !matches!(name.as_bytes(), [] | [b'.', b'L', ..]))?;
    // Most names are ruled out by their first bytes. Stubs that have a section have no symbols.
    let may_be_stub = kind < SymbolKind::Data
        && (kind == SymbolKind::Label
            || matches!(name.as_bytes(), [b'_', b'_', b'p' | b'l' | b'g', b'l' | b'o', ..]));
    Some(Symbol {
        name,
        address: symbol.address,
        size: symbol.size.try_into().unwrap_or(u32::MAX),
        kind: if may_be_stub && elf.arch.facts().plt_entry_size.is_none() && is_stub(name) {
            SymbolKind::Stub
        } else {
            kind
        },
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
