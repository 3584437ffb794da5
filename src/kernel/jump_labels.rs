//! Where a jump label leads once it is flipped, which its NOP does not show.

use crate::base::address::LinkAddress;
use crate::base::bytes::i32_at;
use crate::formats::elf::Elf;
use crate::formats::symbols::SymbolTable;

/// `struct jump_entry` in a 64-bit kernel with static calls. It starts with the distances to its
/// site and to its target, each counted from the field itself.
const ENTRY_SIZE: usize = 16;
const SITE_FIELD: usize = 0;
const TARGET_FIELD: usize = 4;

/// The site of the jump label that leads to `target`, if the kernel proper has exactly one.
pub(crate) fn only_jump_label_to<'a>(
    elf: &Elf<'a>,
    symbols: &SymbolTable<'a>,
    target: LinkAddress,
) -> Option<LinkAddress> {
    let start = symbols.address_of("__start___jump_table")?;
    let table = elf.bytes_in(&(start..symbols.address_of("__stop___jump_table")?))?;

    let address_in = |field: usize| {
        let distance = i32_at(table, field)?;
        Some(start.plus(field as u64).shifted(distance.into()))
    };

    let mut entries = (0..table.len())
        .step_by(ENTRY_SIZE)
        .filter(|entry| address_in(entry + TARGET_FIELD) == Some(target));
    match (entries.next(), entries.next()) {
        (Some(entry), None) => address_in(entry + SITE_FIELD),
        _ => None,
    }
}
