//! What a function or a lexical block declares, and which blocks are directly inside it.
//!
//! Most children of a long function are its inlined copies, call sites and blocks. Each site in
//! the function asks for its variables, so the children are read once and sorted out here.

use std::ops::RangeInclusive;

use super::die::Die;
use super::scope_contents::{BlockRange, ScopeContents};
use crate::base::address::LinkAddress;

impl<'d> Die<'d, '_> {
    /// The children that stand for no code, such as parameters and variables.
    pub(super) fn declarations(&self) -> Vec<Self> {
        self.entries_at(&self.contents().declarations)
    }

    /// The lexical blocks directly inside this scope that cover any of some addresses.
    pub(super) fn blocks_covering(&self, addresses: &RangeInclusive<LinkAddress>) -> Vec<Self> {
        let overlaps = |block: &&BlockRange| {
            block.range.start <= *addresses.end() && *addresses.start() < block.range.end
        };

        let covering = self.contents().blocks.iter().filter(overlaps);
        let mut offsets: Vec<_> = covering.map(|block| block.offset).collect();
        offsets.dedup();

        self.entries_at(&offsets)
    }

    fn entries_at(&self, offsets: &[u32]) -> Vec<Self> {
        offsets
            .iter()
            .filter_map(|&offset| self.dwarf.die_in(self.unit, offset))
            .collect()
    }

    fn contents(&self) -> &'d ScopeContents {
        let known = &self.unit.scope_contents;
        let scope = self.id().offset;

        known
            .get(&scope)
            .unwrap_or_else(|| known.insert(scope, Box::new(self.read_contents())))
    }

    fn read_contents(&self) -> ScopeContents {
        let mut contents = ScopeContents::default();

        for child in self.children() {
            let offset = child.id().offset;
            match child.tag() {
                gimli::DW_TAG_lexical_block => {
                    let ranges = child.ranges().map(|range| BlockRange { range, offset });
                    contents.blocks.extend(ranges);
                }
                gimli::DW_TAG_inlined_subroutine
                | gimli::DW_TAG_call_site
                | gimli::DW_TAG_GNU_call_site
                | gimli::DW_TAG_label => {}
                _ => contents.declarations.push(offset),
            }
        }

        contents
    }
}
