//! Go's table of functions, which the runtime needs and so survives stripping.

use std::ops::Range;

use probeaddr_arch::Width;

use super::{Symbol, SymbolKind};
use crate::base::address::LinkAddress;
use crate::base::bytes::{string_at, u32_at, word_at};
use crate::formats::elf::Elf;

/// The magic numbers of Go 1.16, 1.18 and 1.20. Later versions keep the last.
const WITH_ADDRESSES: u32 = 0xffff_fffa;
const WITH_OFFSETS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

#[derive(Default)]
pub(crate) struct Pclntab<'a> {
    pub(crate) functions: Vec<Symbol<'a>>,
}

impl<'a> Pclntab<'a> {
    pub(crate) fn is_go(elf: &Elf<'a>) -> bool {
        const BUILD_ID: u32 = 4;
        elf.section(".gopclntab").or(elf.section(".go.buildinfo")).is_some()
            || elf.notes("Go", BUILD_ID).next().is_some()
    }

    pub(crate) fn read(elf: &Elf<'a>) -> Self {
        // An external linker merges the table into another section.
        let holders = elf
            .sections
            .iter()
            .filter(|section| section.name.ends_with(".gopclntab") || section.name == ".data.rel.ro");
        let mut starts = holders.flat_map(|section| {
            let bytes = elf.content(section).unwrap_or_default();
            let hits =
                memchr::memmem::find_iter(bytes, b"\xff\xff\xff\0\0").filter_map(|at| at.checked_sub(1));
            hits.map(move |at| (section.address.plus(at as u64), &bytes[at..]))
        });
        Self {
            functions: starts.find_map(|(address, table)| functions(elf, address, table)).unwrap_or_default(),
        }
    }

    /// The addresses of Go code, as against C that is linked with it.
    pub(crate) fn text(&self) -> Option<Range<LinkAddress>> {
        let last = self.functions.last()?;
        Some(self.functions.first()?.address..last.address.plus(last.size.into()))
    }
}

fn functions<'a>(elf: &Elf<'a>, address: LinkAddress, table: &'a [u8]) -> Option<Vec<Symbol<'a>>> {
    let width = elf.width();
    let word_size = usize::from(width.bytes());
    let header = |index: usize| word_at(table, 8 + index * word_size, width);
    let part = |index| table.get(usize::try_from(header(index)?).ok()?..);
    let (text, names, entries, field) = match u32_at(table, 0)? {
        _ if table.get(7) != Some(&width.bytes()) => return None,
        WITH_ADDRESSES => (LinkAddress(0), part(2)?, part(6)?, width),
        magic if WITH_OFFSETS.contains(&magic) => {
            // The start of the text may be left to the loader to fill in, or be left out.
            let slot = address.plus(8 + 2 * word_size as u64);
            let relocated =
                || Some(elf.dynamic().slots.iter().find(|each| each.address == slot)?.addend as u64);
            let stated = header(2).filter(|&start| start != 0).or_else(relocated).map(LinkAddress);
            (stated.or_else(|| Some(elf.section(".text")?.address))?, part(3)?, part(7)?, Width::Bits32)
        }
        _ => return None,
    };
    let field_size = usize::from(field.bytes());
    let entry = |index: usize| word_at(entries, index.checked_mul(field_size)?, field);
    let function = |index: usize| {
        let (start, details, end) = (entry(2 * index)?, entry(2 * index + 1)?, entry(2 * index + 2)?);
        let name = string_at(
            names,
            u32_at(entries, usize::try_from(details).ok()?.checked_add(field_size)?)? as usize,
        )?;
        let symbol = Symbol::new(elf.store.text(name), text.plus(start), SymbolKind::Function);
        Some(Symbol { size: end.checked_sub(start)?.try_into().ok()?, is_global: true, ..symbol })
    };
    let found: Vec<_> = (0..usize::try_from(header(0)?).ok()?).map(function).collect::<Option<_>>()?;
    elf.code_range_at(found.first()?.address).map(|_| found)
}
