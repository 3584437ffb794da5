//! The tables by which a kernel decides where a kprobe may go.
//!
//! register_kprobe() refuses an address that is blacklisted, or that the kernel patches or looks up
//! for some other purpose. This file says which tables record that, and gathers them in
//! [`KernelTables`]. `finder.rs` locates each table, and `raw_table.rs` decodes it.

use std::ops::Range;

use super::alternatives;
use super::finder::{Finder, SiteTable, Sites, TableLocation, first_site_in};
use crate::arch::{
    AlternativesTable, Content, Facts, Flow, Hazard, Instruction, KcfiCheck, SymbolRange,
};
use crate::base::address::LinkAddress;
use crate::base::table::Table;
use crate::base::threads::side_by_side;
use crate::formats::elf::Elf;
use crate::formats::symbols::SymbolTable;

/// The most bytes that an entry of a [`PatchTable`] covers. The kernel keeps the length in a byte.
const LONGEST_PATCH: u64 = u8::MAX as u64;

/// A kind of instruction that takes no kprobe, because the kernel rewrites it or looks it up by its
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patch {
    /// The NOP or jump of a static key.
    JumpLabel,
    /// A call that `static_call_update()` redirects.
    StaticCall,
    /// The trap of a BUG or a WARN.
    Bug,
    /// The code with which kCFI checks an indirect call.
    KcfiCheck,
    /// The indirect call or jump that follows such a check.
    KcfiCall,
    /// Code that may be replaced at boot by instructions of other lengths.
    Alternative,
    /// An instruction that may be replaced at boot by one that cannot be stepped.
    UnsteppableAlternative,
    /// The stored copy of an alternative's replacement, which never runs where it is.
    Replacement,
    /// An ftrace site that takes no kprobe, or the pointer to `ftrace_ops` before a function.
    Ftrace,
    /// An instruction that may fault, and that has a fixup in the exception table.
    ExceptionSite,
}

/// One table of such instructions.
pub(crate) struct PatchTable {
    /// Its name in messages and in `--kernel-info`.
    pub(crate) name: &'static str,
    pub(crate) patch: Patch,
    /// The code that each entry covers, sorted by its start.
    pub(crate) ranges: Table<Vec<Range<LinkAddress>>>,
}

/// The tables of one kernel or module.
pub(crate) struct KernelTables {
    /// The code that stays in memory after boot. A module has no such range.
    pub(crate) text: Option<Range<LinkAddress>>,
    /// The ranges of code that take no kprobes. Each comes with the name of its section, or of the
    /// symbol at its end.
    pub(crate) blacklisted_ranges: Vec<(Range<LinkAddress>, &'static str)>,
    /// The functions that `NOKPROBE_SYMBOL()` marks.
    pub(crate) blacklist: Table<Sites>,
    /// The instruction that ftrace patches in each function that it can trace.
    pub(crate) ftrace_sites: Table<Sites>,
    pub(crate) patched: Vec<PatchTable>,
}

/// The ranges that populate_kprobe_blacklist() adds.
const BLACKLISTED_RANGES: &[SymbolRange] = &[
    SymbolRange::new("__kprobes_text_start", "__kprobes_text_end"),
    SymbolRange::new("__noinstr_text_start", "__noinstr_text_end"),
    SymbolRange::new("__entry_text_start", "__entry_text_end"),
];

/// In a module, such code is in sections of its own.
const BLACKLISTED_SECTIONS: [&str; 2] = [".kprobes.text", ".noinstr.text"];

const BLACKLIST: TableLocation = TableLocation {
    sections: &["_kprobe_blacklist"],
    bounds: "kprobe_blacklist",
    reader: "within_kprobe_blacklist",
    walker: Some("init_kprobes"),
};

const FTRACE_SITES: TableLocation = TableLocation {
    sections: &["__mcount_loc", "__patchable_function_entries"],
    bounds: "mcount_loc",
    reader: "ftrace_location_range",
    walker: Some("ftrace_init"),
};

/// `struct jump_entry` has two 32-bit distances and a word. Before Linux 4.20 it had three words.
pub(super) const JUMP_LABELS: SiteTable = SiteTable {
    location: TableLocation {
        sections: &["__jump_table"],
        bounds: "__jump_table",
        reader: "jump_label_text_reserved",
        walker: Some("jump_label_init"),
    },
    entry_sizes: &[16, 12, 24],
    is_expected: is_nop_or_jump,
};

/// `struct static_call_site` has two 32-bit distances. The site of a tail call is a jump.
const STATIC_CALLS: SiteTable = SiteTable {
    location: TableLocation {
        sections: &[".static_call_sites"],
        bounds: "static_call_sites",
        reader: "static_call_text_reserved",
        walker: Some("static_call_init"),
    },
    entry_sizes: &[8],
    is_expected: |site| matches!(site.flow, Flow::Call | Flow::Jump { .. }),
};

/// `struct bug_entry` is larger with `CONFIG_DEBUG_BUGVERBOSE`, and larger again in kernels where
/// it points to the format string of a WARN.
const BUGS: SiteTable = SiteTable {
    location: TableLocation {
        sections: &["__bug_table"],
        bounds: "__bug_table",
        reader: "find_bug",
        walker: None,
    },
    entry_sizes: &[12, 8, 16, 24],
    is_expected: is_trap,
};

/// Each entry is the 32-bit distance to the trap of a kCFI check.
const KCFI_TRAPS: SiteTable = SiteTable {
    location: TableLocation {
        sections: &["__kcfi_traps", ".kcfi_traps"],
        bounds: "__kcfi_traps",
        reader: "is_cfi_trap",
        walker: None,
    },
    entry_sizes: &[4],
    is_expected: is_trap,
};

/// `struct exception_table_entry` has two 32-bit distances, and since Linux 5.16 a type and data.
pub(super) const EXCEPTION_SITES: SiteTable = SiteTable {
    location: TableLocation {
        sections: &["__ex_table"],
        bounds: "__ex_table",
        reader: "search_exception_tables",
        walker: None,
    },
    entry_sizes: &[12, 8],
    is_expected: |site| site.content == Content::Code,
};

fn is_nop_or_jump(site: &Instruction) -> bool {
    match site.flow {
        Flow::Jump { conditional, .. } => !conditional,
        _ => site.content == Content::Nop,
    }
}

fn is_nop_or_call(site: &Instruction) -> bool {
    site.content == Content::Nop || site.flow == Flow::Call
}

fn is_trap(site: &Instruction) -> bool {
    site.kprobe_hazard == Some(Hazard::Trap)
}

impl KernelTables {
    /// Reads every table. For a symbol list `elf` is `None`, and only the ranges can be known.
    pub(crate) fn read<'a>(
        facts: &Facts,
        elf: Option<&Elf<'a>>,
        symbols: &SymbolTable<'a>,
    ) -> Self {
        let finder = Finder::new(elf, symbols);
        let (mut patched, mut ftrace_sites) = side_by_side(
            || patch_tables(facts, &finder),
            || finder.pointers(&FTRACE_SITES, is_nop_or_call),
        );

        if let Some(entry) = facts.kernel.patchable_entry {
            let ranges = match &mut ftrace_sites {
                Table::Read(sites) => Table::Read(finder.adjust_ftrace_sites(sites, entry)),
                Table::Absent => Table::Absent,
                Table::Unreadable(why) => Table::Unreadable(why),
            };
            patched.push(PatchTable {
                name: "patchable-entries",
                patch: Patch::Ftrace,
                ranges,
            });
        }

        Self {
            text: finder.between("_stext", "_etext"),
            blacklisted_ranges: blacklisted_ranges(facts, elf, &finder),
            // A blacklisted function can start with any instruction.
            blacklist: finder.pointers(&BLACKLIST, |_| true),
            ftrace_sites,
            patched,
        }
    }

    /// The first ftrace site in a range. This is also `None` if the table could not be read.
    pub(crate) fn ftrace_site_in(&self, range: &Range<LinkAddress>) -> Option<LinkAddress> {
        first_site_in(self.ftrace_sites.get()?, range)
    }

    /// The kind and the first address of each entry that covers `address`.
    ///
    /// A table that could not be read adds nothing here. Before a caller takes an address to be
    /// safe, it must look in `patched` for such tables.
    pub(crate) fn patches_at(
        &self,
        address: LinkAddress,
    ) -> impl Iterator<Item = (Patch, LinkAddress)> {
        self.patched.iter().flat_map(move |table| {
            table
                .covering(address)
                .map(|range| (table.patch, range.start))
        })
    }
}

impl PatchTable {
    /// The entries that cover `address`. There can be several, because alternatives can nest.
    fn covering(&self, address: LinkAddress) -> impl Iterator<Item = &Range<LinkAddress>> {
        let ranges = match self.ranges.get() {
            Some(ranges) => ranges.as_slice(),
            None => &[],
        };
        let started = ranges.partition_point(|range| range.start <= address);

        ranges[..started]
            .iter()
            .rev()
            .take_while(move |range| address.since(range.start) <= LONGEST_PATCH)
            .filter(move |range| range.contains(&address))
    }
}

fn blacklisted_ranges(
    facts: &Facts,
    elf: Option<&Elf<'_>>,
    finder: &Finder<'_, '_>,
) -> Vec<(Range<LinkAddress>, &'static str)> {
    let mut ranges = Vec::new();

    for symbols in BLACKLISTED_RANGES
        .iter()
        .chain(facts.kernel.blacklisted_ranges)
    {
        if let Some(range) = finder.between(symbols.start, symbols.end) {
            ranges.push((range, symbols.end));
        }
    }

    for name in BLACKLISTED_SECTIONS {
        if let Some(section) = elf.and_then(|elf| elf.section(name)) {
            ranges.push((section.range(), name));
        }
    }

    ranges
}

/// Reads the tables of patched code that this architecture's kernels have, apart from ftrace's.
fn patch_tables(facts: &Facts, finder: &Finder<'_, '_>) -> Vec<PatchTable> {
    let mut tables = vec![
        single_sites(finder, "jump-labels", Patch::JumpLabel, &JUMP_LABELS),
        single_sites(finder, "static-calls", Patch::StaticCall, &STATIC_CALLS),
        single_sites(finder, "bugs", Patch::Bug, &BUGS),
    ];

    if let Some(check) = facts.kernel.kcfi_check {
        tables.extend(kcfi_tables(finder, check));
    }
    if facts.kernel.refuses_exception_sites {
        tables.push(single_sites(
            finder,
            "exceptions",
            Patch::ExceptionSite,
            &EXCEPTION_SITES,
        ));
    }
    for table in facts.kernel.alternatives {
        tables.extend(alternatives_tables(finder, table));
    }

    tables
}

/// Reads a table whose entries each name one instruction. Each range covers only the first byte of
/// its instruction, since no probe can go on a later one.
fn single_sites(
    finder: &Finder<'_, '_>,
    name: &'static str,
    patch: Patch,
    table: &SiteTable,
) -> PatchTable {
    let ranges = ranges_around(finder.sites(table), 0..1);
    PatchTable {
        name,
        patch,
        ranges,
    }
}

/// Turns each site into the range of addresses that lie at the given distances from it.
fn ranges_around(sites: Table<Sites>, distances: Range<i64>) -> Table<Vec<Range<LinkAddress>>> {
    let around = |site: LinkAddress| site.shifted(distances.start)..site.shifted(distances.end);
    sites.and_then(|sites| Ok(sites.into_iter().map(around).collect()))
}

/// The checks that `.kcfi_traps` lists, and the calls that they guard.
fn kcfi_tables(finder: &Finder<'_, '_>, check: KcfiCheck) -> [PatchTable; 2] {
    let traps = finder.sites(&KCFI_TRAPS);

    // Both are distances from the trap.
    let check_start = -i64::from(check.before_trap);
    let call = i64::from(check.trap_length);

    [
        PatchTable {
            name: "kcfi-traps",
            patch: Patch::KcfiCheck,
            ranges: ranges_around(traps.clone(), check_start..call),
        },
        PatchTable {
            name: "kcfi-calls",
            patch: Patch::KcfiCall,
            ranges: ranges_around(traps, call..call + 1),
        },
    ]
}

/// The code that one table of alternatives puts out of bounds.
fn alternatives_tables(finder: &Finder<'_, '_>, table: &AlternativesTable) -> Vec<PatchTable> {
    let Some(fields) = table.replacement else {
        return vec![PatchTable {
            name: table.name,
            patch: Patch::Alternative,
            ranges: alternatives::original_code(finder, table),
        }];
    };

    let replacements = alternatives::replacements(finder, table, fields);
    vec![
        PatchTable {
            name: table.name,
            patch: Patch::UnsteppableAlternative,
            ranges: replacements.clone().and_then(|read| Ok(read.unsteppable)),
        },
        PatchTable {
            name: "replacements",
            patch: Patch::Replacement,
            ranges: replacements.and_then(|read| Ok(read.code)),
        },
    ]
}
