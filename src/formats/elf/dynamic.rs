//! The loader's view of a file, from `PT_DYNAMIC`, through goblin. It needs no section headers.

use std::collections::HashMap;

use object::elf;
use probeaddr_arch::Relocation;

use super::{Elf, ElfSymbol};
use crate::base::address::LinkAddress;
use crate::base::bytes::{string_at, u16_at, u32_at, word_at};

#[derive(Default)]
pub(crate) struct Dynamic<'a> {
    pub(crate) symbols: Vec<DynamicSymbol<'a>>,
    pub(crate) needed: Vec<&'a str>,
    /// `DT_RUNPATH` or `DT_RPATH`, split into directories.
    pub(crate) search_path: Vec<&'a str>,
    pub(crate) slots: Vec<Slot<'a>>,
    /// An address among the stubs for lazy binding.
    pub(crate) lazy_binder: Option<LinkAddress>,
}

pub(crate) struct DynamicSymbol<'a> {
    pub(crate) symbol: ElfSymbol<'a>,
    pub(crate) version: Option<&'a str>,
    /// Whether a reference without a version binds to it.
    pub(crate) is_default: bool,
}

/// A pointer that the loader fills in.
pub(crate) struct Slot<'a> {
    pub(crate) address: LinkAddress,
    pub(crate) kind: Option<Relocation>,
    /// Empty where no symbol is involved.
    pub(crate) symbol: &'a str,
    pub(crate) addend: i64,
}

impl<'a> Elf<'a> {
    /// Parsed on first use: goblin reads eagerly, which a kernel has no need for.
    pub(crate) fn dynamic(&self) -> &Dynamic<'a> {
        self.dynamic.get_or_init(|| self.parse_dynamic().unwrap_or_default())
    }

    fn parse_dynamic(&self) -> Option<Dynamic<'a>> {
        self.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC && segment.file_size > 0)?;
        let parsed = goblin::elf::Elf::parse(self.data).ok()?;
        let info = &parsed.dynamic.as_ref()?.info;
        let strings = self.data.get(info.strtab..)?;
        let strings = strings.get(..info.strsz).unwrap_or(strings);
        let address = |wanted| {
            Some(LinkAddress(parsed.dynamic.as_ref()?.dyns.iter().find(|entry| entry.d_tag == wanted)?.d_val))
        };
        let tag = |wanted| self.bytes_from(address(wanted)?);
        let version_numbers = tag(goblin::elf::dynamic::DT_VERSYM).unwrap_or_default();
        let versions = self.version_names(tag(goblin::elf::dynamic::DT_VERDEF).unwrap_or_default(), strings);
        let symbols = parsed.dynsyms.iter().enumerate().filter_map(|(index, symbol)| {
            const HIDDEN: u16 = 0x8000;
            let number = u16_at(version_numbers, index * 2).unwrap_or(0);
            let address = LinkAddress(symbol.st_value);
            let symbol = ElfSymbol {
                strings: strings.get(symbol.st_name..)?,
                address,
                size: symbol.st_size,
                kind: elf::SymbolType(symbol.st_type()),
                binding: elf::SymbolBind(symbol.st_bind()),
                other: symbol.st_other,
                is_defined: symbol.st_shndx != 0,
                in_code: symbol.st_shndx != 0 && self.code_range_at(address).is_some(),
            };
            let version = versions.get(&(number & !HIDDEN)).copied();
            Some(DynamicSymbol { symbol, version, is_default: number & HIDDEN == 0 })
        });
        let slots =
            parsed.dynrelas.iter().chain(parsed.dynrels.iter()).chain(parsed.pltrelocs.iter()).map(|entry| {
                let address = LinkAddress(entry.r_offset);
                let stored = || Some(word_at(self.bytes_from(address)?, 0, self.width())? as i64);
                Slot {
                    address,
                    kind: self.arch.relocation(entry.r_type),
                    symbol: parsed
                        .dynsyms
                        .get(entry.r_sym)
                        .and_then(|symbol| parsed.dynstrtab.get_at(symbol.st_name))
                        .unwrap_or(""),
                    addend: entry.r_addend.or_else(stored).unwrap_or(0),
                }
            });
        Some(Dynamic {
            symbols: symbols.collect(),
            slots: slots.collect(),
            lazy_binder: self.arch.facts().lazy_binding_tag.and_then(address),
            search_path: parsed
                .runpaths
                .iter()
                .chain(&parsed.rpaths)
                .flat_map(|path| path.split(':'))
                .collect(),
            needed: parsed.libraries,
        })
    }

    /// Reads `DT_VERDEF`, which goblin finds only through the section headers.
    fn version_names(&self, mut definitions: &[u8], strings: &'a [u8]) -> HashMap<u16, &'a str> {
        let mut next = || {
            let (number, names, next) =
                (u16_at(definitions, 4)?, u32_at(definitions, 12)?, u32_at(definitions, 16)?);
            let name = string_at(strings, u32_at(definitions, names as usize)? as usize)?;
            definitions = if next == 0 { &[] } else { definitions.get(next as usize..).unwrap_or_default() };
            Some((number, self.store.text(name)))
        };
        // Number 1 names the file itself, and stands for "no version".
        std::iter::from_fn(&mut next).filter(|&(number, _)| number > 1).collect()
    }
}
