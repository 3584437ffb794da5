//! Where a binary's functions start and end, and where they are entered.

use std::ops::Range;

use super::Binary;
use crate::arch::{Instruction, LocalEntry};
use crate::base::address::LinkAddress;
use crate::base::limits::FUNCTION_SIZE;
use crate::debuginfo::dwarf::{DieRef, FunctionFacts};
use crate::formats::symbols::{Symbol, SymbolKind};
use crate::lang::{Compiler, Piece};

/// A stretch of code that is decoded from its start: a function, or a cold part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Function<'a> {
    /// In a stripped file there may be none, and only the unwind table knows of the function.
    pub(crate) symbol: Option<Symbol<'a>>,
    pub(crate) range: Range<LinkAddress>,
}

impl Function<'_> {
    pub(crate) fn size(&self) -> u64 {
        self.range.end.since(self.range.start)
    }

    /// How a spec names an address in the function, such as `vfs_read+0x10`.
    pub(crate) fn place(&self, address: LinkAddress) -> String {
        match self.symbol {
            Some(symbol) => format!("{}+{:#x}", symbol.name, address.since(symbol.address)),
            None => address.to_string(),
        }
    }

    /// How a message names the function.
    pub(crate) fn name(&self) -> String {
        match self.symbol {
            Some(symbol) => symbol.name.into(),
            None => format!("the function at {}", self.range.start),
        }
    }
}

/// The lower of two bounds, either of which may be unknown.
pub(super) fn nearest_end(a: Option<LinkAddress>, b: Option<LinkAddress>) -> Option<LinkAddress> {
    a.into_iter().chain(b).min()
}

impl<'a> Binary<'a> {
    /// The code of a symbol. It never runs past the end of its section.
    pub(crate) fn function_of(&self, symbol: &Symbol<'a>) -> Function<'a> {
        let start = symbol.address;
        let section_end = self.code_range_at(start).map(|section| section.end);

        let end = nearest_end(self.end_of(symbol), section_end)
            .unwrap_or(LinkAddress(start.0.saturating_add(FUNCTION_SIZE)));

        Function {
            symbol: Some(*symbol),
            range: start..end.max(start),
        }
    }

    /// Where a symbol ends. One with no size borrows that of an alias, or runs to the next symbol.
    fn end_of(&self, symbol: &Symbol<'a>) -> Option<LinkAddress> {
        let start = symbol.address;
        if symbol.size > 0 {
            return Some(start.plus(symbol.size.into()));
        }
        if let Some(alias) = self.symbols().at(start).find(|alias| alias.size > 0) {
            return Some(start.plus(alias.size.into()));
        }

        let next_symbol = self.symbols().next_after(start);
        if self.has_all_symbols() {
            return next_symbol;
        }

        // Between two exported symbols there may be any number of unnamed functions.
        let by_unwind_table = self.described_function_at(start).map(|range| range.end);
        nearest_end(next_symbol, by_unwind_table)
    }

    /// Which piece of a function a symbol is. Go has no pieces: there, `main.cold` is a function of
    /// the package `main`.
    pub(crate) fn piece_of(&self, symbol: &Symbol<'a>) -> Piece {
        let piece = symbol.piece();
        if piece != Piece::Whole && self.is_go_code(symbol.address) {
            return Piece::Whole;
        }

        piece
    }

    /// The function that holds an address, by the symbols or else by the unwind tables.
    pub(crate) fn function_at(&self, address: LinkAddress) -> Option<Function<'a>> {
        if let Some(symbol) = self.symbols().containing(address) {
            let function = self.function_of(symbol);
            if function.range.contains(&address) {
                return Some(function);
            }
        }

        let range = self.described_function_at(address)?;
        Some(Function {
            symbol: None,
            range,
        })
    }

    /// What DWARF says about how a function was compiled. `address` is any address in it.
    pub(crate) fn function_facts(
        &self,
        function: DieRef,
        address: LinkAddress,
    ) -> Option<FunctionFacts<'a>> {
        let symbol = self.symbols().containing(address);
        let is_local = symbol.is_some_and(|symbol| !symbol.is_global);

        self.dwarf()
            .ok()?
            .function_facts(function, address, is_local)
    }

    /// The compiler of the function that is entered at an address, if DWARF says or suggests that it
    /// has optimised the function. Go optimises by default, but its DWARF does not say so.
    pub(crate) fn optimiser_at(&self, entry: LinkAddress) -> Option<Compiler> {
        let described = *self.dwarf().ok()?.functions_at(entry).first()?;
        let facts = self.function_facts(described, entry)?;

        (facts.is_optimised || facts.may_be_optimised).then_some(facts.compiler)
    }

    /// The bytes of a function, unless the file lacks them or they pass the limit on its size.
    pub(crate) fn code_of(&self, function: &Function<'a>) -> Option<&'a [u8]> {
        if function.size() > FUNCTION_SIZE {
            return None;
        }

        self.bytes_in(&function.range)
    }

    /// The instructions of a function, if its code is at hand.
    pub(crate) fn instructions_of(&self, function: &Function<'a>) -> Option<Vec<Instruction>> {
        Some(self.arch.scan(self.code_of(function)?))
    }

    /// Where direct calls enter a function. `None` means that this is unknown, because only a
    /// symbol list is at hand.
    pub(crate) fn local_entry(&self, function: &Function<'a>) -> Option<LocalEntry> {
        if let Some(st_other) = self.st_other_of(function) {
            return Some(self.arch.local_entry(st_other));
        }

        // Without an ELF symbol, as in a boot image, the code that sets up the TOC shows the entry.
        if let Some(elf) = &self.elf {
            let code = elf.bytes_from(function.range.start).unwrap_or_default();
            return Some(self.arch.local_entry_in_code(code));
        }

        let arch_has_local_entries = self.facts().kernel.assumed_local_entry.is_some();
        if arch_has_local_entries {
            None
        } else {
            Some(LocalEntry::None)
        }
    }

    fn st_other_of(&self, function: &Function<'a>) -> Option<u8> {
        let symbol = function.symbol?;

        // A label at the start of a function says nothing about its entries, so ask the function.
        if symbol.kind == SymbolKind::Label {
            let mut aliases = self.symbols().at(symbol.address);
            if let Some(typed) = aliases.find(|alias| alias.kind == SymbolKind::Function) {
                return typed.other;
            }
        }

        symbol.other
    }

    /// The first instruction that every call of a function runs, as far as is known. On ppc64le
    /// that is the local entry.
    pub(crate) fn common_entry(&self, function: &Function<'a>) -> LinkAddress {
        match self.local_entry(function) {
            Some(LocalEntry::At(offset)) => function.range.start.plus(offset.into()),
            _ => function.range.start,
        }
    }
}
