//! How tracefs is told where a probe is.

use std::fmt;
use std::path::PathBuf;

use crate::{FileOffset, LinkAddress, printable};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AttachPoint {
    Symbol {
        module: Option<String>,
        symbol: String,
        offset: u64,
        /// Whether the symbol is only something to count from, and not the function itself.
        is_anchor: bool,
    },
    File {
        path: PathBuf,
        offset: FileOffset,
        address: LinkAddress,
        /// The counter of an SDT marker, with the marker's provider and name.
        semaphore: Option<(FileOffset, String, String)>,
    },
}

impl AttachPoint {
    /// Whether it names a function with no offset, which the kernel moves to that function's entry.
    pub(crate) fn is_by_name(&self) -> bool {
        matches!(self, Self::Symbol { offset: 0, is_anchor: false, .. })
    }

    /// The kernel splits a line at white space, to which it counts the byte 0xa0, and cuts it at a #.
    pub(crate) fn is_spellable(&self) -> bool {
        let Self::File { path, .. } = self else { return true };
        path.to_str().is_some_and(|text| {
            printable(text) == text && !text.bytes().any(|byte| matches!(byte, b' ' | b'#' | 0xa0))
        })
    }
}

impl fmt::Display for AttachPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol { module, symbol, offset, .. } => {
                module.iter().try_for_each(|module| write!(f, "{module}:"))?;
                if *offset == 0 { f.write_str(symbol) } else { write!(f, "{symbol}+{offset}") }
            }
            Self::File { path, offset, semaphore, .. } => {
                write!(f, "{}:{offset}", printable(&path.to_string_lossy()))?;
                semaphore.iter().try_for_each(|(offset, ..)| write!(f, "({offset})"))
            }
        }
    }
}
