//! Finds the direct callers of a function in a kernel or a module.
//!
//! Decoding a whole kernel would take too long. So one fast pass collects every place whose bytes
//! look like a branch to a function, and only the places that are asked about are decoded.

use rustc_hash::FxHashMap;

use super::{Binary, Function, Role};
use crate::arch::{Flow, Instruction, LocalEntry};
use crate::base::address::LinkAddress;

/// For each entry of each function, the places whose bytes read as a branch to it.
pub(super) type BranchIndex = FxHashMap<LinkAddress, Vec<LinkAddress>>;

impl<'a> Binary<'a> {
    /// The direct calls of a function, and the direct jumps to its entry. Returns `None` if they
    /// cannot all be found, as in a program, which also calls through its PLT and its GOT.
    pub(crate) fn direct_calls_of(
        &self,
        function: &Function<'a>,
    ) -> Option<impl Iterator<Item = LinkAddress>> {
        let calls = self
            .possible_calls_of(function)?
            .into_iter()
            .filter(|&(place, entry)| self.may_branch_to(place, entry));
        Some(calls.map(|(place, _)| place))
    }

    /// The places whose bytes read as a branch to a function, each with the entry that it names. On
    /// x86 a few of them are no instructions.
    pub(crate) fn possible_calls_of(
        &self,
        function: &Function<'a>,
    ) -> Option<Vec<(LinkAddress, LinkAddress)>> {
        if self.role == Role::Program {
            return None;
        }

        let index = self
            .branches
            .get_or_init(|| self.index_branches())
            .as_ref()?;
        let mut entries = vec![function.range.start, self.common_entry(function)];
        entries.dedup();

        let mut candidates = Vec::new();
        for entry in entries {
            candidates.extend(index.get(&entry)?.iter().map(|&place| (place, entry)));
        }
        Some(candidates)
    }

    /// Returns `None` unless all of the code can be read.
    fn index_branches(&self) -> Option<BranchIndex> {
        let elf = self.elf.as_ref()?;
        if elf.sections.is_empty() {
            return None;
        }

        let mut index = BranchIndex::default();
        for symbol in self.symbols().code() {
            index.entry(symbol.address).or_default();
            if let Some(st_other) = symbol.other
                && let LocalEntry::At(offset) = self.arch.local_entry(st_other)
            {
                index.entry(symbol.address.plus(offset.into())).or_default();
            }
        }

        for section in &elf.sections {
            // A section such as a module's `.stubs` has no content until the loader fills it.
            if !section.is_executable() || !section.has_content() {
                continue;
            }

            let code = elf.content(section).ok()?;
            self.arch.possible_branches(code, &mut |from, to| {
                if let Some(places) = index.get_mut(&section.address.shifted(to)) {
                    places.push(section.address.plus(from as u64));
                }
            });
        }

        Some(index)
    }

    /// Checks a candidate by decoding its function. On x86, bytes that look like a branch may be
    /// the middle of another instruction. A candidate that cannot be decoded is kept.
    fn may_branch_to(&self, place: LinkAddress, entry: LinkAddress) -> bool {
        let decode = || {
            let function = self.function_at(place)?;
            let scanned = self.instructions_of(&function)?;
            let index = Instruction::index_at(&scanned, place.since(function.range.start))?;
            Some((function.range.start, scanned[index]))
        };
        let Some((start, instruction)) = decode() else {
            return true;
        };

        let target = match instruction.flow {
            Flow::Jump { target, .. } => Some(target),
            Flow::Call => instruction.refers_to,
            _ => None,
        };
        target.is_some_and(|target| start.shifted(target.into()) == entry)
    }
}
