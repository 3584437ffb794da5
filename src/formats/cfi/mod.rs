//! The unwinding core. Checks, argument locations and the stack walk all get their rules here.
//!
//! A rule comes from ORC if the binary has it, then from `.eh_frame`, then from `.debug_frame`. A
//! DWARF rule is then compared with the code, to correct the known faults of some compilers.

mod end;
mod expression;
mod frames;
mod orc;
mod rule;
mod walk;

use std::ops::Range;
use std::sync::OnceLock;

use elsa::sync::FrozenMap;
pub use end::End;
use frames::{FoundRule, FrameTable};
pub(crate) use orc::OrcTable;
pub(crate) use rule::{Cfa, RuleSource, Saved, UnwindRule};
pub(crate) use walk::{Snapshot, Walker};

use crate::arch::Arch;
use crate::base::address::LinkAddress;

use crate::base::table::Table;
use crate::formats::elf::Elf;

/// The unwind tables of one binary.
pub(crate) struct UnwindTables<'a> {
    arch: &'static dyn Arch,
    eh_frame: Option<FrameTable<'a>>,
    /// It may be in a debug file, which is looked for only when `.eh_frame` lacks an address.
    debug_frame: OnceLock<Option<FrameTable<'a>>>,
    pub(crate) orc: Table<OrcTable<'a>>,
    /// The rule at each address that has been asked about.
    cache: FrozenMap<LinkAddress, Box<Option<UnwindRule<'a>>>>,
}

impl<'a> UnwindTables<'a> {
    pub(crate) fn new(elf: &Elf<'a>, orc: Table<OrcTable<'a>>) -> Self {
        Self {
            arch: elf.arch,
            eh_frame: FrameTable::eh_frame(elf),
            debug_frame: OnceLock::new(),
            orc,
            cache: FrozenMap::new(),
        }
    }

    /// Iterates over the DWARF tables. `debug_file` gives the file that holds `.debug_frame`, and
    /// is called only if the iteration gets that far.
    fn frames<'e>(
        &self,
        debug_file: impl FnOnce() -> Option<&'e Elf<'a>>,
    ) -> impl Iterator<Item = &FrameTable<'a>>
    where
        'a: 'e,
    {
        let debug_frame = std::iter::once_with(|| {
            self.debug_frame
                .get_or_init(|| FrameTable::debug_frame(debug_file()?))
        });
        self.eh_frame.iter().chain(debug_frame.flatten())
    }

    /// Returns how to find the caller's registers just before the instruction at `address` runs.
    /// `code_in` reads the binary's code.
    pub(crate) fn rule_at<'e>(
        &self,
        address: LinkAddress,
        debug_file: impl FnOnce() -> Option<&'e Elf<'a>>,
        code_in: impl Fn(&Range<LinkAddress>) -> Option<&'a [u8]>,
    ) -> Option<&UnwindRule<'a>>
    where
        'a: 'e,
    {
        if let Some(cached) = self.cache.get(&address) {
            return cached.as_ref();
        }

        let rule = self.find_rule(address, debug_file, code_in);
        self.cache.insert(address, Box::new(rule)).as_ref()
    }

    fn find_rule<'e>(
        &self,
        address: LinkAddress,
        debug_file: impl FnOnce() -> Option<&'e Elf<'a>>,
        code_in: impl Fn(&Range<LinkAddress>) -> Option<&'a [u8]>,
    ) -> Option<UnwindRule<'a>>
    where
        'a: 'e,
    {
        let facts = self.arch.facts();

        // ORC is made from the final code, so it is right even where inline assembly moves the
        // stack. It tracks few registers, but in a kernel we need only the stack and the return
        // address.
        if let Some(orc) = self.orc.get()
            && let Some(rule) = orc.rule_at(facts, address)
        {
            return Some(rule);
        }

        // DWARF knows nothing of that assembly, so it cannot replace an unreadable ORC table.
        if self.orc.problem().is_some() {
            return None;
        }

        let mut tables = self.frames(debug_file);
        let Some(FoundRule { rule, code }) = tables.find_map(|table| table.rule_at(facts, address))
        else {
            return self.signal_trampoline_rule(address, code_in);
        };

        // Without the code, as in a separate debug file, the rule is taken as it is.
        let bytes = code_in(&code).unwrap_or_default();
        let position = address.since(code.start) as usize;
        let (before, after) = bytes.split_at_checked(position).unwrap_or_default();

        let corrected = rule
            .corrected_for_prologue(self.arch, after)
            .corrected_for_epilogue(self.arch, before)
            .corrected_for_partial_frame(self.arch, before, after);
        Some(corrected)
    }

    /// Recognizes by its code a signal trampoline that has no unwind table, as on aarch64.
    fn signal_trampoline_rule(
        &self,
        address: LinkAddress,
        code_in: impl Fn(&Range<LinkAddress>) -> Option<&'a [u8]>,
    ) -> Option<UnwindRule<'a>> {
        const INSTRUCTION: u64 = 4;

        // The address may be at either of the trampoline's two instructions, or just before them.
        // If the code ends with the trampoline, only the shorter range can be read.
        let current = LinkAddress(address.0 & !(INSTRUCTION - 1));
        let previous = current.shifted(-(INSTRUCTION as i64));
        let code = code_in(&(previous..current.plus(3 * INSTRUCTION)))
            .or_else(|| code_in(&(previous..current.plus(INSTRUCTION))))?;

        let registers_offset = self.arch.signal_registers(code)?;
        Some(UnwindRule::of_signal_frame(
            self.arch.facts(),
            registers_offset,
        ))
    }

    /// Returns the bounds of the function, or cold part, that holds an address.
    pub(crate) fn function_at<'e>(
        &self,
        address: LinkAddress,
        debug_file: impl FnOnce() -> Option<&'e Elf<'a>>,
    ) -> Option<Range<LinkAddress>>
    where
        'a: 'e,
    {
        self.frames(debug_file)
            .find_map(|table| table.range_at(address))
    }
}
