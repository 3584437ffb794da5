//! Symbol tables, wherever they come from: ELF, a symbol list, a kernel image or a Go program.

mod from_elf;
mod kernel_data;
mod keys;
mod list;
mod pclntab;
mod sdt;
mod source;
mod table;

pub(crate) use list::{SymbolList, parse_symbol_line};
pub(crate) use pclntab::Pclntab;
pub(crate) use sdt::{SdtMarker, SdtMarkers, markers};
pub(crate) use table::SymbolTable;

use crate::base::address::LinkAddress;
use crate::lang::Piece;

/// A named place in a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: LinkAddress,
    /// Zero where it is not known.
    pub(crate) size: u32,
    pub(crate) kind: SymbolKind,
    pub(crate) is_global: bool,
    /// ELF's `st_other`, where the table has it.
    pub(crate) other: Option<u8>,
    pub(crate) origin: Origin<'a>,
}

/// What a symbol names. Where several share an address, an earlier kind is the better name.
/// The kinds before `Data` are code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SymbolKind {
    Function,
    /// `STT_GNU_IFUNC`: its address is that of a resolver, which picks the real function.
    Ifunc,
    /// A call stub that the linker made.
    Stub,
    /// A place in assembly that has no type.
    Label,
    Data,
    ThreadLocal,
}

/// What tells a symbol from others of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin<'a> {
    Unknown,
    /// The source file of a local symbol.
    File(&'a str),
    /// The version of an exported symbol. The default one is written with `@@`.
    Version {
        name: &'a str,
        is_default: bool,
    },
    /// The module of a symbol in a list.
    Module(&'a str),
}

impl SymbolKind {
    fn is_code(self) -> bool {
        self < Self::Data
    }
}

/// Whether `nm` and kallsyms use this type letter for code.
fn is_text_letter(letter: u8) -> bool {
    b"tTwW".contains(&letter)
}

impl<'a> Symbol<'a> {
    pub(crate) fn new(name: &'a str, address: LinkAddress, kind: SymbolKind) -> Self {
        Self {
            name,
            address,
            size: 0,
            kind,
            is_global: false,
            other: None,
            origin: Origin::Unknown,
        }
    }

    /// A symbol as `nm` and kallsyms describe it, by a letter.
    pub(crate) fn from_letter(name: &'a str, address: LinkAddress, letter: u8) -> Self {
        let kind = if is_text_letter(letter) {
            SymbolKind::Function
        } else {
            SymbolKind::Data
        };
        Self {
            is_global: letter.is_ascii_uppercase(),
            ..Self::new(name, address, kind)
        }
    }

    pub(crate) fn is_code(&self) -> bool {
        self.kind.is_code()
    }

    pub(crate) fn module(&self) -> Option<&'a str> {
        if let Origin::Module(name) = self.origin {
            Some(name)
        } else {
            None
        }
    }

    /// Which part of a function it names, as its suffix or prefix shows.
    pub(crate) fn piece(&self) -> Piece {
        Piece::of(self.name)
    }

    /// Whether a linker script made it, to mark where some kind of code starts or ends.
    pub(crate) fn is_boundary(&self) -> bool {
        const NAMES: &[&str] = &[
            "_text",
            "_stext",
            "_etext",
            "etext",
            "_sinittext",
            "_einittext",
            "__head_end",
            "__init_begin",
        ];
        const ENDINGS: [&str; 4] = ["_text_start", "_text_end", "_thunk_start", "_thunk_end"];

        if self.size != 0 {
            return false;
        }

        let name = self.name;
        NAMES.contains(&name)
            || name.starts_with("__") && ENDINGS.iter().any(|ending| name.ends_with(ending))
    }

    /// Orders the names of one address. The lowest is the one that people know the function by.
    fn alias_rank(&self) -> impl Ord + use<'a> {
        let lacks_size = self.size == 0;
        let is_local = !self.is_global;
        let leading_underscores = self.name.bytes().take_while(|&byte| byte == b'_').count();
        let is_old_version = matches!(
            self.origin,
            Origin::Version {
                is_default: false,
                ..
            }
        );

        (
            self.is_boundary(),
            self.kind,
            lacks_size,
            is_local,
            is_old_version,
            leading_underscores,
            self.name.len(),
            self.name,
        )
    }
}
