//! Reads `.symtab`, through `object`.

use object::read::elf::Sym;
use object::{LittleEndian as LE, Pod, elf, pod};
use probeaddr_arch::Width;

use super::{Elf, Section};
use crate::address::LinkAddress;
use crate::bytes::{string_at, u32_at};

/// Where the undefined symbols of a relocatable file are put, so that a branch to one leaves
/// the function. It is within the reach of a ppc64le branch from the first sections.
const UNDEFINED_BASE: LinkAddress = LinkAddress(0x0ff0_0000);

/// A symbol of either class. Its name is read only on demand, since most are never needed.
#[derive(Clone, Copy)]
pub(crate) struct ElfSymbol<'a> {
    /// The string table from the name on.
    pub(super) strings: &'a [u8],
    pub(crate) address: LinkAddress,
    pub(crate) size: u64,
    pub(crate) kind: elf::SymbolType,
    pub(crate) binding: elf::SymbolBind,
    pub(crate) other: u8,
    pub(crate) is_defined: bool,
    /// Whether its section is executable.
    pub(crate) in_code: bool,
}

impl<'a> ElfSymbol<'a> {
    pub(crate) fn name(&self) -> &'a [u8] {
        string_at(self.strings, 0).unwrap_or_default()
    }

    /// The name, cut from the whole string table, which spares checking that it is UTF-8.
    #[inline]
    pub(crate) fn name_in(&self, table: &'a str) -> Option<&'a str> {
        table.get(table.len().checked_sub(self.strings.len())?..)?.get(..self.name().len())
    }

    /// Compares the name without finding its length first.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.strings.get(name.len()) == Some(&0) && self.strings.starts_with(name.as_bytes())
    }
}

/// Random access to `.symtab`.
#[derive(Clone, Copy)]
pub(crate) struct Symtab<'e, 'a> {
    elf: &'e Elf<'a>,
    width: Width,
    entries: &'a [u8],
    strings: &'a [u8],
    /// The section numbers that do not fit in a symbol.
    extended: &'a [u8],
}

impl<'a> Elf<'a> {
    pub(crate) fn symtab(&self) -> Symtab<'_, 'a> {
        let of_kind = |kind| self.sections.iter().find(|section| section.kind == kind);
        let stored = |section: Option<&Section<'a>>| section.map_or(&[][..], |section| section.stored);
        let table = of_kind(elf::SHT_SYMTAB);
        let strings = stored(table.and_then(|table| self.sections.get(table.link)));
        Symtab {
            elf: self,
            width: self.width(),
            entries: stored(table),
            strings,
            extended: stored(of_kind(elf::SHT_SYMTAB_SHNDX)),
        }
    }
}

impl<'e, 'a> Symtab<'e, 'a> {
    pub(crate) fn len(&self) -> usize {
        match self.width {
            Width::Bits32 => self.entries.len() / size_of::<elf::Sym32<LE>>(),
            Width::Bits64 => self.entries.len() / size_of::<elf::Sym64<LE>>(),
        }
    }

    /// The string table, if all of it is UTF-8.
    pub(crate) fn text(&self) -> Option<&'a str> {
        str::from_utf8(self.strings).ok()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = ElfSymbol<'a>> + use<'e, 'a> {
        (1..self.len()).filter_map(move |index| self.get(index))
    }

    /// Once it is inlined, a caller pays only for the fields that it reads.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<ElfSymbol<'a>> {
        match self.width {
            Width::Bits32 => self.read::<elf::Sym32<LE>>(index),
            Width::Bits64 => self.read::<elf::Sym64<LE>>(index),
        }
    }

    #[inline(always)]
    fn read<S: Sym<Endian = LE> + Pod>(&self, index: usize) -> Option<ElfSymbol<'a>> {
        let (symbol, _) =
            pod::from_bytes::<S>(self.entries.get(index.checked_mul(size_of::<S>())?..)?).ok()?;
        let number = symbol.st_shndx(LE);
        let section = match number {
            elf::SHN_XINDEX => self.elf.sections.get(u32_at(self.extended, index * 4)? as usize),
            _ if number == elf::SHN_UNDEF || number.is_reserved() => None,
            _ => self.elf.sections.get(usize::from(number.0)),
        };
        let base = match section {
            _ if !self.elf.is_relocatable => LinkAddress(0),
            Some(section) => section.address,
            None if number == elf::SHN_UNDEF => UNDEFINED_BASE,
            None => LinkAddress(0),
        };
        Some(ElfSymbol {
            strings: self.strings.get(symbol.st_name(LE) as usize..)?,
            address: base.plus(symbol.st_value(LE).into()),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            other: symbol.st_other().0,
            is_defined: number != elf::SHN_UNDEF,
            in_code: section.is_some_and(Section::is_executable),
        })
    }
}
