//! The raw form of a large symbol table, from which a [`Symbol`] is made when it is needed.

use super::from_elf::LazySymtab;
use super::kernel_data::KernelData;
use super::keys::{Key, Keys};
use super::{Symbol, SymbolKind, is_text_letter};
use crate::base::address::LinkAddress;
use crate::base::store::Store;

// The values of `Key::index` for a symbol of kallsyms.
const KALLSYMS_DATA: u32 = 0;
const KALLSYMS_CODE: u32 = 1;

pub(super) enum Source<'a> {
    Symtab(LazySymtab<'a>),
    /// The names in a kernel's own table, one on each line, each after its type letter.
    Kallsyms(&'a Store, &'a [u8]),
}

/// Whether a name looks like one that a linker script gives to the start or the end of a table or
/// a kind of code, such as `__start___ex_table` or `_etext`.
pub(super) fn may_be_bound(name: &str) -> bool {
    const ENDINGS: [&str; 3] = ["_start", "_end", "text"];

    name.starts_with("__st")
        || name.starts_with('_') && ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Makes the keys of a kernel's own table. `addresses` are in order, one for each line of `names`.
pub(super) fn keys_of_kallsyms(
    names: &str,
    addresses: &[LinkAddress],
    is_in_code: impl Fn(LinkAddress) -> bool,
) -> Keys<'static> {
    let lines = Vec::from_iter(names.split('\n'));
    let variables = KernelData::find(|wanted| {
        let mut lines = lines.iter().zip(addresses);
        Some(*lines.find(|(line, _)| line.get(1..) == Some(wanted))?.1)
    });
    let is_variable = |address| variables.as_ref().is_some_and(|all| all.contains(address));

    let mut code = Vec::with_capacity(addresses.len());
    let mut data = Vec::new();
    let mut linker = Vec::new();
    let mut next_line = 0;

    for (line, &address) in lines.iter().zip(addresses) {
        let name_offset = next_line + 1;
        next_line += line.len() as u32 + 1;
        let Some((letter, name)) = line.split_at_checked(1) else {
            continue;
        };

        // Data in the init sections is listed as text on some architectures.
        let is_text = letter.bytes().all(is_text_letter) && is_in_code(address);
        let (list, index) = if is_text && !is_variable(address) {
            (&mut code, KALLSYMS_CODE)
        } else {
            (&mut data, KALLSYMS_DATA)
        };

        let key = Key {
            address,
            index,
            name: name_offset,
        };
        list.push(key.packed());
        if may_be_bound(name) {
            linker.push(key.packed());
        }
    }

    Keys {
        code: code.into(),
        data: data.into(),
        linker: linker.into(),
        ..Keys::default()
    }
}

impl<'a> Source<'a> {
    /// The bytes that hold all the names.
    pub(super) fn strings(&self) -> &'a [u8] {
        match self {
            Self::Symtab(symtab) => symtab.strings(),
            Self::Kallsyms(_, names) => names,
        }
    }

    /// The byte that ends a name.
    pub(super) fn terminator(&self) -> u8 {
        match self {
            Self::Symtab(_) => 0,
            Self::Kallsyms(..) => b'\n',
        }
    }

    /// Reads a key's name. One that is out of bounds or has no end is empty, and matches nothing.
    pub(super) fn name(&self, key: Key) -> &'a str {
        let (Self::Symtab(LazySymtab { store, .. }) | Self::Kallsyms(store, _)) = self;

        let rest = self.strings().get(key.name as usize..).unwrap_or_default();
        let length = memchr::memchr(self.terminator(), rest).unwrap_or(0);
        store.text(&rest[..length])
    }

    /// Makes the whole symbol that a key stands for.
    pub(super) fn symbol(&self, key: Key, keys: &Keys<'_>) -> Symbol<'a> {
        let names = match self {
            Self::Symtab(symtab) => return symtab.symbol(key.index, &keys.files),
            Self::Kallsyms(_, names) => names,
        };

        let letter_offset = (key.name as usize).wrapping_sub(1);
        let letter = names.get(letter_offset).copied().unwrap_or(0);
        let kind = if key.index == KALLSYMS_CODE {
            SymbolKind::Function
        } else {
            SymbolKind::Data
        };

        Symbol {
            kind,
            ..Symbol::from_letter(self.name(key), key.address, letter)
        }
    }
}
