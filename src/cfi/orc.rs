//! ORC, the x86-64 kernel's own unwind table. It covers assembly too, and is in the boot image.

use probeaddr_arch::Facts;

use super::{Cfa, RuleSource, Saved, UnwindRule};
use crate::address::LinkAddress;
use crate::bytes::{i32_at, u16_at};
use crate::elf::Elf;

const ENTRY_SIZE: usize = 6;
const CFA_BASE: u16 = 1;
const STORED_AT_FRAME_POINTER: u16 = 8;
const STORED_AT_STACK_POINTER: u16 = 9;

pub(crate) struct OrcTable<'a> {
    /// Offsets from each slot to the code that its entry describes.
    places: &'a [u8],
    places_address: LinkAddress,
    entries: &'a [u8],
    /// The slots in order of address. A vmlinux is sorted already; a module is not.
    order: Option<Vec<u32>>,
    /// Linux 6.4 renumbered the kinds of entry, and added a header.
    has_header: bool,
}

impl<'a> OrcTable<'a> {
    pub(crate) fn read(elf: &Elf<'a>) -> Option<Self> {
        let places =
            elf.section(".orc_unwind_ip").filter(|_| !elf.arch.facts().kernel.orc_registers.is_empty())?;
        let mut table = Self {
            places: elf.content(places).ok()?,
            places_address: places.address,
            entries: elf.section_data(".orc_unwind").ok()?,
            order: None,
            has_header: elf.section(".orc_header").is_some(),
        };
        let slots = 0..(table.places.len() / 4) as u32;
        if elf.is_relocatable || !slots.clone().step_by(1024).is_sorted_by_key(|slot| table.place(slot)) {
            let mut order: Vec<_> = slots.collect();
            // Where one section ends at the start of another, the entry that says something wins.
            order.sort_by_key(|&slot| {
                (table.place(slot), table.field(slot, 2).is_some_and(|flags| flags & 0xf != 0))
            });
            table.order = Some(order);
        }
        Some(table)
    }

    fn place(&self, slot: u32) -> LinkAddress {
        let at = slot as usize * 4;
        self.places_address.plus(at as u64).shifted(i32_at(self.places, at).unwrap_or(0).into())
    }

    fn field(&self, slot: u32, index: usize) -> Option<u16> {
        u16_at(self.entries, slot as usize * ENTRY_SIZE + 2 * index)
    }

    fn slot_at(&self, address: LinkAddress) -> Option<u32> {
        let slot = |rank: u32| self.order.as_ref().map_or(rank, |order| order[rank as usize]);
        let (mut low, mut high) = (0, (self.places.len() / 4) as u32);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if self.place(slot(middle)) <= address { (middle + 1, high) } else { (low, middle) };
        }
        low.checked_sub(1).map(slot)
    }

    pub(super) fn rule_at(&self, facts: &Facts, address: LinkAddress) -> Option<UnwindRule<'a>> {
        let slot = self.slot_at(address)?;
        let offset = |index| Some(i64::from(self.field(slot, index)? as i16));
        let (stack_offset, frame_offset, flags) = (offset(0)?, offset(1)?, self.field(slot, 2)?);
        let (is_call, is_outermost) = match (self.has_header, flags >> 8 & 7) {
            (true, kind) => (kind == 2, matches!(kind, 1 | 3 | 4)),
            (false, kind) => (kind == 0, kind != 0),
        };
        let mut rule = UnwindRule { source: RuleSource::Orc, ..UnwindRule::at_entry(facts) };
        // Below saved registers lies an interrupted context, which was never a caller.
        if is_outermost {
            return Some(UnwindRule { return_address: Saved::Undefined, ..rule });
        }
        let register = |number: u16| *facts.kernel.orc_registers.get(usize::from(number.checked_sub(1)?))?;
        rule.cfa = match flags & 0xf {
            _ if !is_call => return None,
            STORED_AT_FRAME_POINTER => {
                Cfa::Stored { register: facts.frame_pointer, at: stack_offset, then: 0 }
            }
            STORED_AT_STACK_POINTER => {
                Cfa::Stored { register: facts.stack_pointer, at: 0, then: stack_offset }
            }
            number => Cfa::At(register(number)?, stack_offset),
        };
        rule.saved.extend(match flags >> 4 & 0xf {
            CFA_BASE => Some((facts.frame_pointer, Saved::AtCfa(frame_offset))),
            number => register(number).map(|base| (facts.frame_pointer, Saved::At(base, frame_offset))),
        });
        Some(rule)
    }
}
