//! Follows the addresses that code takes, and the pointers in data, as the loader will set them.
//!
//! That shows which functions an IFUNC resolver picks from, and where a jump table leads.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Binary, Function};
use crate::arch::{Reference, Relocation};
use crate::base::address::LinkAddress;
use crate::base::bytes::word_at;
use crate::formats::elf::Slot;
use crate::formats::symbols::{Symbol, SymbolKind};

/// The bits that aarch64's `adrp` clears from the address of the instruction.
const PAGE_OFFSET_MASK: u64 = 0xfff;

/// The most entries that are read from a resolver's array of implementations.
const MAX_IFUNC_CHOICES: usize = 64;

impl<'a> Binary<'a> {
    /// The addresses that some code computes, or loads from.
    pub(super) fn references(&self, range: &Range<LinkAddress>) -> Vec<LinkAddress> {
        let (Some(elf), Some(code)) = (&self.elf, self.bytes_in(range)) else {
            return Vec::new();
        };

        let got_pointer = self.got_pointer();

        let resolve = |reference| match reference {
            Reference::FromCode(distance) => Some(range.start.shifted(distance)),
            Reference::FromPage {
                adrp_offset,
                distance,
            } => {
                let page = range.start.plus(adrp_offset.into()).0 & !PAGE_OFFSET_MASK;
                Some(LinkAddress(page).shifted(distance))
            }
            Reference::FromGot(distance) => Some(got_pointer?.shifted(distance)),
            // In position-independent code, a constant is never an address.
            Reference::Absolute(_) if elf.is_position_independent() => None,
            Reference::Absolute(address) => Some(LinkAddress(address)),
        };
        self.arch
            .references(code)
            .into_iter()
            .filter_map(resolve)
            .collect()
    }

    /// The value of the TOC pointer on ppc64le, and of the GOT pointer on i386.
    pub(crate) fn got_pointer(&self) -> Option<LinkAddress> {
        let elf = self.elf.as_ref()?;
        let base = self.facts().got_base;

        let got = elf.section(base.section).or_else(|| elf.section(".got"))?;
        Some(got.address.plus(base.offset))
    }

    /// The dynamic relocation that fills the word at an address.
    pub(super) fn slot_at(&self, address: LinkAddress) -> Option<&Slot<'a>> {
        let slots = &self.elf.as_ref()?.dynamic().slots;
        slots.iter().find(|slot| slot.address == address)
    }

    /// What a pointer in the file's data will hold once the file is loaded.
    fn pointer_at(&self, address: LinkAddress) -> Option<LinkAddress> {
        match self.slot_at(address) {
            Some(slot) if slot.kind == Some(Relocation::LoadBias) => {
                Some(LinkAddress(slot.addend as u64))
            }
            Some(slot) => self.symbols().address_of(slot.symbol),
            None => self.word_at(address),
        }
    }

    /// The word that the file has at an address, before the loader has changed it.
    pub(crate) fn word_at(&self, address: LinkAddress) -> Option<LinkAddress> {
        let elf = self.elf.as_ref()?;
        word_at(elf.bytes_from(address)?, 0, elf.width()).map(LinkAddress)
    }

    /// The pointers into this file that the loader fills in, by their places.
    pub(crate) fn relocated_pointers(&self) -> FxHashMap<LinkAddress, LinkAddress> {
        let target = |slot: &Slot<'a>| match slot.kind {
            Some(Relocation::LoadBias) => Some(LinkAddress(slot.addend as u64)),
            _ => self.symbols().address_of(slot.symbol),
        };

        let slots = self.elf.iter().flat_map(|elf| &elf.dynamic().slots);
        slots
            .filter_map(|slot| Some((slot.address, target(slot)?)))
            .collect()
    }

    /// The name that the loader looks up to fill a slot of the GOT.
    pub(crate) fn got_import(&self, slot: LinkAddress) -> Option<&'a str> {
        let slot = self.slot_at(slot)?;

        match slot.kind? {
            Relocation::GlobalData | Relocation::JumpSlot => Some(slot.symbol),
            _ => None,
        }
    }

    /// The address in this file to which a slot of the GOT always points. No other file can
    /// interpose it, and unlike a pointer variable, it does not change.
    pub(crate) fn fixed_got_target(&self, slot: LinkAddress) -> Option<LinkAddress> {
        let elf = self.elf.as_ref()?;
        if elf.section_at(slot)?.name != ".got" {
            return None;
        }

        let slot = self.slot_at(slot)?;
        let is_local = slot.kind == Some(Relocation::LoadBias);
        is_local.then_some(LinkAddress(slot.addend as u64))
    }

    /// The first pointer of the table that some code indexes by its absolute address, as in
    /// `jmp *table(,%rax,8)`. It is zero if the table is filled at run time.
    pub(crate) fn first_in_indexed_table(&self, code: &Range<LinkAddress>) -> Option<LinkAddress> {
        let elf = self.elf.as_ref()?;
        if elf.is_position_independent() || elf.is_relocatable {
            return None;
        }

        for reference in self.arch.references(elf.bytes_in(code)?).into_iter().rev() {
            if let Reference::Absolute(table) = reference
                && elf.section_at(LinkAddress(table)).is_some()
            {
                return Some(self.pointer_at(LinkAddress(table)).unwrap_or_default());
            }
        }

        None
    }

    /// The functions that an IFUNC resolver may pick, which are those whose address it takes.
    pub(crate) fn ifunc_candidates(&self, resolver: &Function<'a>) -> Vec<Function<'a>> {
        let mut addresses = Vec::new();
        for address in self.references(&resolver.range) {
            if self.code_range_at(address).is_some() {
                addresses.push(address);
                continue;
            }

            // The resolver may index an array of functions. It may also load a pointer from the
            // GOT, which is the address of either a function or such an array.
            let pointer = self.pointer_at(address);
            let array = self.data_at(address).or_else(|| self.data_at(pointer?));
            if let Some(array) = array {
                addresses.extend(self.choices_in(array, resolver));
            }
            addresses.extend(pointer);
        }

        let mut functions: Vec<_> = addresses
            .into_iter()
            .filter_map(|address| self.choice_at(address, resolver))
            .collect();
        functions.sort_by_key(|function| function.range.start);
        functions.dedup();
        functions
    }

    /// The function that starts exactly at an address, unless it is the resolver itself.
    fn choice_at(&self, address: LinkAddress, resolver: &Function<'a>) -> Option<Function<'a>> {
        if address == resolver.range.start {
            return None;
        }

        self.function_at(address)
            .filter(|function| function.range.start == address)
    }

    /// The variable that starts exactly at an address.
    fn data_at(&self, address: LinkAddress) -> Option<&Symbol<'a>> {
        self.symbols().all().find(|symbol| {
            symbol.address == address && symbol.kind == SymbolKind::Data && symbol.size > 0
        })
    }

    /// The pointers in a variable, if that is an array of choices. A struct may point to functions
    /// for other purposes, but only an array of choices starts with one.
    fn choices_in(&self, array: &Symbol<'a>, resolver: &Function<'a>) -> Vec<LinkAddress> {
        let first = self.pointer_at(array.address);
        if first
            .and_then(|first| self.choice_at(first, resolver))
            .is_none()
        {
            return Vec::new();
        }

        let pointer_size = self.facts().width.bytes();
        (0..array.size.into())
            .step_by(pointer_size.into())
            .take(MAX_IFUNC_CHOICES)
            .filter_map(|offset| self.pointer_at(array.address.plus(offset)))
            .collect()
    }
}
