//! The tables by which a kernel decides where a kprobe may go.

use std::ops::Range;

use probeaddr_arch::Facts;
use rustc_hash::FxHashMap;

use crate::address::LinkAddress;
use crate::bytes::{i32_at, word_at};
use crate::elf::Elf;
use crate::symbols::SymbolTable;

/// A kind of instruction that the kernel rewrites or looks up by address, and so keeps probes off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Patch {
    JumpLabel,
    StaticCall,
    Bug,
}

#[derive(Default)]
pub(crate) struct KernelTables {
    /// The code that stays after boot. A module has no such range.
    pub(crate) text: Option<Range<LinkAddress>>,
    /// Code that takes no probes, and the name that it goes by.
    pub(crate) forbidden: Vec<(Range<LinkAddress>, &'static str)>,
    /// The functions that take no probes, in order.
    pub(crate) blacklist: Option<Vec<LinkAddress>>,
    /// In order. `None` if the kernel has no such table, or if it cannot be found.
    pub(crate) ftrace_sites: Option<Vec<LinkAddress>>,
    pub(crate) patched: Vec<(LinkAddress, Patch)>,
    /// Code that may be replaced at boot by instructions of other lengths, in order.
    pub(crate) alternatives: Vec<Range<LinkAddress>>,
}

const FORBIDDEN: &[(&str, &str)] = &[
    ("__kprobes_text_start", "__kprobes_text_end"),
    ("__noinstr_text_start", "__noinstr_text_end"),
    ("__entry_text_start", "__entry_text_end"),
];

/// Finds tables: in a module they are sections, and in a vmlinux they lie between two symbols.
struct Finder<'e, 'a> {
    elf: &'e Elf<'a>,
    bounds: &'e FxHashMap<&'a str, LinkAddress>,
}

impl<'a> Finder<'_, 'a> {
    fn table(&self, section: &str, name: &str) -> Option<(LinkAddress, &'a [u8])> {
        let bound = |prefix| self.bounds.get(format!("{prefix}{name}").as_str()).copied();
        let range = match (bound("__start_"), bound("__stop_")) {
            (Some(start), Some(stop)) if !self.elf.is_relocatable => start..stop,
            _ => self.elf.section(section)?.range(),
        };
        Some((range.start, self.elf.bytes_in(&range)?))
    }

    fn addresses(&self, section: &str, name: &str) -> Option<Vec<LinkAddress>> {
        let (width, (_, bytes)) = (self.elf.width(), self.table(section, name)?);
        let words = bytes.chunks_exact(width.bytes().into()).filter_map(|word| word_at(word, 0, width));
        let mut addresses: Vec<_> = words.map(LinkAddress).collect();
        addresses.sort_unstable();
        // All zero means that the kernel fills the table in at boot.
        Some(addresses).filter(|all| all.last().is_none_or(|last| last.0 != 0))
    }

    /// The entries of a table whose first field leads to an instruction. Its layout depends on the
    /// version and the configuration, so it is the first one by which the entries lead into code.
    fn sites(&self, section: &str, name: &str, sizes: &[usize]) -> Vec<(LinkAddress, &'a [u8])> {
        let Some((start, bytes)) = self.table(section, name) else { return Vec::new() };
        let width = self.elf.width();
        let decode = |size: usize, is_relative: bool| {
            (0..).step_by(size).zip(bytes.chunks_exact(size)).map(move |(at, entry)| {
                let relative = || start.plus(at).shifted(i32_at(entry, 0).unwrap_or(0).into()).0;
                (
                    LinkAddress(width.truncate(if is_relative {
                        relative()
                    } else {
                        word_at(entry, 0, width).unwrap_or(0)
                    })),
                    entry,
                )
            })
        };
        let fits = |&(size, is_relative): &(usize, bool)| {
            let leads_into_code = |(address, _)| self.elf.code_range_at(address).is_some();
            bytes.len() % size == 0 && decode(size, is_relative).take(32).all(leads_into_code)
        };
        let layout = sizes.iter().flat_map(|&size| [(size, true), (size, false)]).find(fits);
        layout.map_or_else(Vec::new, |(size, is_relative)| decode(size, is_relative).collect())
    }

    fn patched(&self) -> Vec<(LinkAddress, Patch)> {
        let kinds = [
            (Patch::JumpLabel, self.sites("__jump_table", "__jump_table", &[16, 12, 24])),
            (Patch::StaticCall, self.sites(".static_call_sites", "static_call_sites", &[8])),
            (Patch::Bug, self.sites("__bug_table", "__bug_table", &[12, 8, 16, 24])),
        ];
        let mut patched: Vec<_> =
            kinds.iter().flat_map(|(patch, sites)| sites.iter().map(|site| (site.0, *patch))).collect();
        patched.sort();
        patched
    }

    fn alternatives(&self) -> Vec<Range<LinkAddress>> {
        let word = usize::from(self.elf.width().bytes());
        // The length is the last byte but one, unless a count of padding follows, as before Linux 5.13.
        let replaced = self.sites(".altinstructions", "", &[12, 14, 13]).into_iter();
        let replaced = replaced.map(|(start, entry)| (start, entry[if entry.len() == 14 { 12 } else { 10 }]));
        let paravirtual = self
            .sites(".parainstructions", "", &[2 * word])
            .into_iter()
            .map(|(start, entry)| (start, entry[word + 1]));
        let mut ranges: Vec<_> =
            replaced.chain(paravirtual).map(|(start, length)| start..start.plus(length.into())).collect();
        ranges.sort_by_key(|range| (range.start, range.end));
        ranges
    }
}

impl KernelTables {
    /// Without `elf`, as for a symbol list, only the ranges are known.
    pub(crate) fn read<'a>(facts: &Facts, elf: Option<&Elf<'a>>, symbols: &SymbolTable<'a>) -> Self {
        let own_ranges = facts.kernel.forbidden_ranges;
        let bounds: FxHashMap<_, _> =
            symbols.markers().iter().map(|symbol| (symbol.name, symbol.address)).collect();
        let between = |start: &str, end: &str| Some(*bounds.get(start)?..*bounds.get(end)?);
        let ranges =
            FORBIDDEN.iter().chain(own_ranges).filter_map(|&(start, end)| Some((between(start, end)?, end)));
        let mut tables =
            Self { text: between("_stext", "_etext"), forbidden: ranges.collect(), ..Self::default() };
        let Some(elf) = elf else { return tables };
        let finder = Finder { elf, bounds: &bounds };
        tables.forbidden.extend(
            [".kprobes.text", ".noinstr.text"]
                .into_iter()
                .filter_map(|name| Some((elf.section(name)?.range(), name))),
        );
        tables.blacklist =
            finder.addresses("_kprobe_blacklist", "kprobe_blacklist").or(elf.is_relocatable.then(Vec::new));
        tables.ftrace_sites = finder
            .addresses("__mcount_loc", "mcount_loc")
            .or_else(|| finder.addresses("__patchable_function_entries", ""));
        tables.patched = finder.patched();
        if facts.kernel.has_alternatives {
            tables.alternatives = finder.alternatives();
        }
        tables
    }

    pub(crate) fn ftrace_site_in(&self, range: &Range<LinkAddress>) -> Option<LinkAddress> {
        let sites = self.ftrace_sites.as_ref()?;
        sites
            .get(sites.partition_point(|&site| site < range.start))
            .copied()
            .filter(|site| range.contains(site))
    }

    pub(crate) fn patch_at(&self, address: LinkAddress) -> Option<Patch> {
        self.patched.binary_search_by_key(&address, |site| site.0).ok().map(|index| self.patched[index].1)
    }

    /// The alternative that covers an address, from its first byte.
    pub(crate) fn alternative_at(&self, address: LinkAddress) -> Option<&Range<LinkAddress>> {
        let started = &self.alternatives[..self.alternatives.partition_point(|range| range.start <= address)];
        let near = started.iter().rev().take_while(|range| address.since(range.start) <= u8::MAX.into());
        near.filter(|range| range.contains(&address)).last()
    }
}
