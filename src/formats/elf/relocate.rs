//! Applies a relocatable file's relocations to a copy of a section.
//!
//! A linked file is never relocated, because a vmlinux can keep `.rela.debug_*` sections that the
//! linker has already applied.

use std::ops::Range;

use object::read::elf::{Rel, Rela};
use object::{LittleEndian as LE, Pod, elf, pod};
use rustc_hash::FxHashSet;

use super::{Elf, Section};
use crate::arch::{Relocation, Width};
use crate::base::address::LinkAddress;
use crate::base::bytes::{u32_at, word_at};

const DAMAGED: &str = "its relocations are damaged";
const CUT_OFF: &str = "the kernel fills it in at boot from .rela.dyn, which is cut off";

/// One relocation.
struct Entry {
    offset: u64,
    /// An index into `.symtab`.
    symbol: u32,
    kind: u32,
    /// `None` in an `SHT_REL` table, where the relocated place holds the addend.
    addend: Option<i64>,
}

impl Entry {
    fn from_rel<R: Rel<Endian = LE>>(rel: &R) -> Self {
        Self {
            offset: rel.r_offset(LE).into(),
            symbol: rel.r_sym(LE),
            kind: rel.r_type(LE).0,
            addend: None,
        }
    }

    fn from_rela<R: Rela<Endian = LE>>(rela: &R) -> Self {
        const IS_MIPS64EL: bool = false;

        Self {
            offset: rela.r_offset(LE).into(),
            symbol: rela.r_sym(LE, IS_MIPS64EL),
            kind: rela.r_type(LE, IS_MIPS64EL).0,
            addend: Some(rela.r_addend(LE).into()),
        }
    }
}

/// Returns a table's records. A table that ends in the middle of a record is rejected whole, since
/// its first part could pass for all of it.
fn records<'a, T: Pod>(table: &Section<'a>) -> Result<&'a [T], &'static str> {
    pod::slice_from_all_bytes(table.stored).or(Err(DAMAGED))
}

/// Iterates over a 64-bit `SHT_RELA` table. A damaged one yields nothing.
fn rela64_entries<'a>(table: &Section<'a>) -> impl Iterator<Item = Entry> + use<'a> {
    let records = records::<elf::Rela64<LE>>(table).unwrap_or_default();
    records.iter().map(Entry::from_rela)
}

impl<'a> Elf<'a> {
    /// Returns the values of the pointers in a range that a relocatable kernel fills in at boot.
    pub(crate) fn pointers_set_at_boot(
        &self,
        range: &Range<LinkAddress>,
    ) -> Result<Vec<LinkAddress>, &'static str> {
        let (Some(table), Width::Bits64) = (self.section(".rela.dyn"), self.width()) else {
            return Ok(Vec::new());
        };
        let relocations = records::<elf::Rela64<LE>>(table).or(Err(CUT_OFF))?;

        let mut pointers = Vec::new();
        for entry in relocations.iter().map(Entry::from_rela) {
            if range.contains(&LinkAddress(entry.offset))
                && self.arch.relocation(entry.kind) == Some(Relocation::LoadBias)
                && let Some(addend) = entry.addend
                && addend != 0
            {
                pointers.push(LinkAddress(addend as u64));
            }
        }
        Ok(pointers)
    }

    /// Counts the targets outside a module's section that its branches go to. `types` are the
    /// relocation types of branches.
    ///
    /// As in arm64's count_plts(), a call and a jump to one symbol count separately, and so does
    /// each branch that has an addend.
    pub(crate) fn branch_targets_outside(&self, section: &Section<'a>, types: &[u32]) -> u64 {
        let tables = self
            .sections
            .iter()
            .filter(|table| table.kind == elf::SHT_RELA && table.info == section.index);
        let symtab = self.symtab();
        let own_addresses = section.address..=section.range().end;

        let mut seen = FxHashSet::default();
        let mut count = 0;
        for entry in tables.flat_map(rela64_entries) {
            if !types.contains(&entry.kind) {
                continue;
            }

            let target = symtab.get(entry.symbol as usize);
            if target.is_some_and(|symbol| own_addresses.contains(&symbol.address)) {
                continue;
            }

            if entry.addend != Some(0) || seen.insert((entry.kind, entry.symbol)) {
                count += 1;
            }
        }
        count
    }

    /// Returns each place in a range of a module that refers to an undefined symbol, and its name.
    pub(crate) fn imports_in(&self, range: &Range<LinkAddress>) -> Vec<(LinkAddress, &'a str)> {
        let (true, Some(section)) = (self.is_relocatable, self.section_at(range.start)) else {
            return Vec::new();
        };

        let mut entries = Vec::new();
        for table in self.sections.iter().filter(|it| it.info == section.index) {
            if table.kind == elf::SHT_RELA {
                entries.extend(rela64_entries(table));
            } else if table.kind == elf::SHT_REL {
                let records = records::<elf::Rel32<LE>>(table).unwrap_or_default();
                entries.extend(records.iter().map(Entry::from_rel));
            }
        }

        let symtab = self.symtab();
        let import = |entry: Entry| {
            let place = Some(section.address.plus(entry.offset)).filter(|it| range.contains(it))?;
            let symbol = symtab.get(entry.symbol as usize)?;
            let name = str::from_utf8(symbol.name()).ok()?;
            (!symbol.is_defined && !name.is_empty()).then_some((place, name))
        };
        entries.into_iter().filter_map(import).collect()
    }

    /// Returns `bytes`, the content of `section`, with its relocations applied.
    pub(super) fn relocated(
        &self,
        section: &Section<'a>,
        bytes: &'a [u8],
    ) -> Result<&'a [u8], String> {
        if !self.is_relocatable {
            return Ok(bytes);
        }

        let applies = |table: &&Section<'a>| {
            matches!(table.kind, elf::SHT_REL | elf::SHT_RELA) && table.info == section.index
        };
        let Some(table) = self.sections.iter().find(applies) else {
            return Ok(bytes);
        };

        let mut copy = bytes.to_vec();
        match (self.width(), table.kind) {
            (Width::Bits64, elf::SHT_RELA) => {
                let records = records::<elf::Rela64<LE>>(table)?;
                self.apply(section, &mut copy, records.iter().map(Entry::from_rela))?;
            }
            (Width::Bits32, elf::SHT_REL) => {
                let records = records::<elf::Rel32<LE>>(table)?;
                self.apply(section, &mut copy, records.iter().map(Entry::from_rel))?;
            }
            // The supported architectures use no other combination.
            _ => return Err(DAMAGED.into()),
        }
        Ok(self.store.keep(copy))
    }

    fn apply(
        &self,
        section: &Section<'a>,
        bytes: &mut [u8],
        entries: impl Iterator<Item = Entry>,
    ) -> Result<(), &'static str> {
        let symtab = self.symtab();

        for entry in entries {
            // The other types fill in operands that we never read, such as TOC offsets.
            let Some(kind) = self.arch.relocation(entry.kind) else {
                continue;
            };

            let symbol = symtab.get(entry.symbol as usize).ok_or(DAMAGED)?;
            let place = section.address.plus(entry.offset);

            // A place beyond the section's bytes holds nothing that we could misread.
            write(bytes, &entry, kind, symbol.address, place);
        }
        Ok(())
    }
}

/// Applies one relocation. `place` is the address of the bytes that it changes.
fn write(
    bytes: &mut [u8],
    entry: &Entry,
    kind: Relocation,
    symbol: LinkAddress,
    place: LinkAddress,
) -> Option<()> {
    /// A branch on ppc64le or aarch64 counts its distance in 4-byte instructions.
    const INSTRUCTION_SHIFT: u32 = 2;

    let offset = usize::try_from(entry.offset).ok()?;
    let target = match entry.addend {
        Some(addend) => symbol.shifted(addend),
        None => symbol.plus(word_at(bytes, offset, Width::Bits32)?),
    };
    let distance = target.since(place);

    let (value, width) = match kind {
        Relocation::Absolute(width) => (target.0, width),
        Relocation::Relative(width) => (distance, width),
        Relocation::Branch { mask } => {
            let opcode = u32_at(bytes, offset)? & !mask;
            let operand = (distance as u32 >> INSTRUCTION_SHIFT) << mask.trailing_zeros();
            (u64::from(opcode | operand & mask), Width::Bits32)
        }
        // Only the dynamic loader applies these.
        Relocation::GlobalData | Relocation::JumpSlot | Relocation::LoadBias => return None,
    };

    let size = usize::from(width.bytes());
    let destination = bytes.get_mut(offset..)?.get_mut(..size)?;
    destination.copy_from_slice(&value.to_le_bytes()[..size]);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    #[test]
    fn a_cut_off_table_of_boot_relocations_is_not_an_empty_one() {
        let store = Store::new();
        let bytes = store.load("fixtures/built/sample-x86_64".as_ref()).unwrap();
        let mut elf = Elf::parse(&store, bytes).unwrap();

        // `indirect` is the program's only pointer.
        let everywhere = LinkAddress(0)..LinkAddress(u64::MAX);
        assert_eq!(elf.pointers_set_at_boot(&everywhere).unwrap().len(), 1);

        let table = elf
            .sections
            .iter_mut()
            .find(|section| section.name == ".rela.dyn")
            .unwrap();
        table.stored = &table.stored[..table.stored.len() - 1];
        assert_eq!(elf.pointers_set_at_boot(&everywhere), Err(CUT_OFF));
    }
}
