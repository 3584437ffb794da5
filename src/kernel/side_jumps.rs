//! The jumps that a kernel's code makes although its image does not show them.
//!
//! A jump label is a NOP until its key is flipped. A fault at an instruction of the exception table
//! goes on at its fixup. An alternative may be replaced by a jump. The entries of all three tables
//! start with two 32-bit distances: one to the site, and one to the code that may run in its place.

use super::alternatives;
use super::finder::{Finder, TableLocation};
use super::tables::{EXCEPTION_SITES, JUMP_LABELS};
use crate::arch::Facts;
use crate::base::address::LinkAddress;
use crate::base::bytes::i32_at;
use crate::base::table::Table;
use crate::formats::elf::Elf;
use crate::formats::symbols::SymbolTable;

/// Where an entry has its second distance, which counts from that field.
const TARGET_FIELD: usize = 4;

/// The section of `struct alt_instr`. The entries of the paravirt table have no replacement.
const ALTERNATIVES: &str = ".altinstructions";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SideJump {
    pub(crate) site: LinkAddress,
    pub(crate) target: LinkAddress,
    /// Whether the kernel rewrites the site, so that a jump there may also become a NOP.
    pub(crate) is_patched: bool,
}

pub(crate) struct SideJumps {
    /// Sorted by their sites.
    pub(crate) jumps: Vec<SideJump>,
    /// Whether every table that the kernel has could be read.
    pub(crate) is_whole: bool,
}

impl SideJumps {
    pub(crate) fn read<'a>(
        facts: &Facts,
        elf: Option<&Elf<'a>>,
        symbols: &SymbolTable<'a>,
    ) -> Self {
        let finder = Finder::new(elf, symbols);
        let mut tables = vec![
            read_table(
                &finder,
                &JUMP_LABELS.location,
                JUMP_LABELS.entry_sizes,
                true,
            ),
            read_table(
                &finder,
                &EXCEPTION_SITES.location,
                EXCEPTION_SITES.entry_sizes,
                false,
            ),
        ];

        for table in facts.kernel.alternatives {
            if table.section == ALTERNATIVES {
                let sizes = Vec::from_iter(table.layouts.iter().map(|layout| layout.entry_size));
                tables.push(read_table(
                    &finder,
                    &alternatives::location(table),
                    &sizes,
                    true,
                ));
            }
        }

        let is_whole = tables.iter().all(|table| table.problem().is_none());
        let mut jumps = Vec::from_iter(tables.iter().filter_map(Table::get).flatten().copied());
        jumps.sort_by_key(|jump| jump.site);
        Self { jumps, is_whole }
    }
}

fn read_table(
    finder: &Finder<'_, '_>,
    location: &TableLocation<'_>,
    entry_sizes: &[usize],
    is_patched: bool,
) -> Table<Vec<SideJump>> {
    finder.read(location, |raw| {
        let layout = raw.detect_layout(entry_sizes.iter().copied())?;

        let jumps = raw.entries(layout).filter_map(|entry| {
            let distance = i32_at(entry.bytes, TARGET_FIELD)?;
            let field = entry.address.plus(TARGET_FIELD as u64);
            Some(SideJump {
                site: entry.site,
                target: LinkAddress(raw.elf.width().truncate(field.shifted(distance.into()).0)),
                is_patched,
            })
        });
        Ok(jumps.collect())
    })
}
