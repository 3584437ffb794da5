//! Reads `.symtab`, through `object`.

use object::read::elf::Sym;
use object::{LittleEndian as LE, Pod, elf, pod};

use super::{Elf, Section};
use crate::arch::Width;
use crate::base::address::LinkAddress;
use crate::base::bytes::{string_at, u32_at};

/// The address that we give the undefined symbols of a relocatable file, so that a branch to one
/// leaves the function. A ppc64le branch in the first sections can reach it.
const UNDEFINED_BASE: LinkAddress = LinkAddress(0x0ff0_0000);

/// A 32-bit or 64-bit symbol. Its name is read only on demand, since most are never needed.
#[derive(Clone, Copy)]
pub(crate) struct ElfSymbol<'a> {
    /// The string table from the name on.
    pub(super) strings: &'a [u8],
    pub(crate) address: LinkAddress,
    pub(crate) size: u64,
    pub(crate) kind: elf::SymbolType,
    pub(crate) binding: elf::SymbolBind,
    /// `st_other`, which on ppc64le encodes the offset of the local entry.
    pub(crate) other: u8,
    pub(crate) is_defined: bool,
    /// Whether its section is executable.
    pub(crate) in_code: bool,
}

impl<'a> ElfSymbol<'a> {
    pub(crate) fn name(&self) -> &'a [u8] {
        string_at(self.strings, 0).unwrap_or_default()
    }

    /// Returns the string table from the name on. Its length shows where the name starts.
    pub(crate) fn name_onwards(&self) -> &'a [u8] {
        self.strings
    }

    /// Compares the name without finding its length first.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.strings.get(name.len()) == Some(&0) && self.strings.starts_with(name.as_bytes())
    }
}

/// Random access to `.symtab`.
pub(crate) struct Symtab<'a> {
    /// Indexed by section number.
    sections: Vec<SymbolSection>,
    undefined_base: LinkAddress,
    width: Width,
    entries: &'a [u8],
    pub(crate) strings: &'a [u8],
    /// `SHT_SYMTAB_SHNDX`: the section numbers that do not fit in `st_shndx`.
    extended_indexes: &'a [u8],
}

/// What a symbol inherits from its section.
#[derive(Clone, Copy, Default)]
struct SymbolSection {
    /// What `st_value` counts from. It is zero in a linked file, where values are addresses.
    base: LinkAddress,
    is_executable: bool,
    /// Whether it is `.data`. Where that is executable too, only its typed functions are code.
    is_data: bool,
}

impl<'a> Elf<'a> {
    /// Returns `.symtab`, which is empty in a stripped file.
    pub(crate) fn symtab(&self) -> Symtab<'a> {
        let of_kind = |kind| self.sections.iter().find(|section| section.kind == kind);
        let bytes_of =
            |section: Option<&Section<'a>>| section.map_or(&[][..], |section| section.stored);
        let base = |address| {
            if self.is_relocatable {
                address
            } else {
                LinkAddress(0)
            }
        };

        let table = of_kind(elf::SHT_SYMTAB);
        let strings = table.and_then(|table| self.sections.get(table.link));
        let sections = self.sections.iter().map(|section| SymbolSection {
            base: base(section.address),
            is_executable: section.is_executable(),
            is_data: section.name == ".data",
        });

        Symtab {
            sections: sections.collect(),
            undefined_base: base(UNDEFINED_BASE),
            width: self.width(),
            entries: bytes_of(table),
            strings: bytes_of(strings),
            extended_indexes: bytes_of(of_kind(elf::SHT_SYMTAB_SHNDX)),
        }
    }
}

impl<'a> Symtab<'a> {
    pub(crate) fn len(&self) -> usize {
        match self.width {
            Width::Bits32 => self.entries.len() / size_of::<elf::Sym32<LE>>(),
            Width::Bits64 => self.entries.len() / size_of::<elf::Sym64<LE>>(),
        }
    }

    /// Iterates over the symbols, leaving out the null symbol at index 0.
    pub(crate) fn iter(self) -> impl Iterator<Item = ElfSymbol<'a>> + use<'a> {
        (1..self.len()).filter_map(move |index| self.get(index))
    }

    /// Reads one symbol. It is always inlined, so that a caller pays only for the fields it uses.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<ElfSymbol<'a>> {
        match self.width {
            Width::Bits32 => self.read::<elf::Sym32<LE>>(index),
            Width::Bits64 => self.read::<elf::Sym64<LE>>(index),
        }
    }

    #[inline(always)]
    fn read<S: Sym<Endian = LE> + Pod>(&self, index: usize) -> Option<ElfSymbol<'a>> {
        let offset = index.checked_mul(size_of::<S>())?;
        let (symbol, _) = pod::from_bytes::<S>(self.entries.get(offset..)?).ok()?;

        let section_number = symbol.st_shndx(LE);
        let section = match section_number {
            elf::SHN_XINDEX => {
                let extended = u32_at(self.extended_indexes, index * size_of::<u32>())?;
                self.sections.get(extended as usize).copied()
            }
            elf::SHN_UNDEF => Some(SymbolSection {
                base: self.undefined_base,
                is_executable: false,
                is_data: false,
            }),
            _ if section_number.is_reserved() => None,
            _ => self.sections.get(usize::from(section_number.0)).copied(),
        };
        // A symbol in no section, such as an absolute one, keeps its value and is not code.
        let section = section.unwrap_or_default();

        let strings = match symbol.st_name(LE) {
            0 => &[],
            start => self.strings.get(start as usize..)?,
        };

        Some(ElfSymbol {
            strings,
            address: section.base.plus(symbol.st_value(LE).into()),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            other: symbol.st_other().0,
            is_defined: section_number != elf::SHN_UNDEF,
            in_code: section.is_executable
                && (!section.is_data || symbol.st_type() == elf::STT_FUNC),
        })
    }
}
