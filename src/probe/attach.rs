//! How tracefs is told where a site is.

use std::fmt;
use std::path::PathBuf;

use crate::address::{FileOffset, LinkAddress};
use crate::finding::{Code, Finding};
use crate::resolve::{Route, Site};
use crate::spec::Trigger;
use crate::symbols::{Piece, Symbol};
use crate::target::{Role, Target};
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Kernel {
        module: Option<String>,
        symbol: String,
        offset: u64,
        /// Whether the symbol is only something to count from, and not the function itself.
        is_anchor: bool,
    },
    User {
        path: PathBuf,
        offset: FileOffset,
        address: LinkAddress,
        /// The counter of an SDT marker, with the marker's provider and name.
        semaphore: Option<(FileOffset, String, String)>,
    },
}

fn unaddressable(message: String) -> Finding {
    Finding::error(Code::Unaddressable, message)
}

impl Place {
    pub(crate) fn of<'a>(target: &Target<'a>, site: &Site<'a>, trigger: Trigger) -> Result<Self, Finding> {
        if site.binary.is_kernel_code() {
            Self::in_kernel(target, site, trigger)
        } else {
            Self::in_program(site)
        }
    }

    fn in_program(site: &Site<'_>) -> Result<Self, Finding> {
        let file_offset = |address| {
            let offset = site.binary.elf.as_ref().and_then(|elf| elf.file_offset(address));
            offset
                .ok_or_else(|| unaddressable(format!("{address} is in no part of the file that gets loaded")))
        };
        let semaphore = match &site.route {
            Route::Marker(marker) => marker
                .semaphore
                .map(|address| Ok((file_offset(address)?, marker.provider.into(), marker.name.into())))
                .transpose()?,
            _ => None,
        };
        if semaphore.as_ref().is_some_and(|(offset, ..)| offset.0 % 2 != 0) {
            return Err(unaddressable(
                "the marker's semaphore is not aligned, so the kernel cannot raise it".into(),
            ));
        }
        Ok(Self::User {
            path: site.binary.path.clone(),
            offset: file_offset(site.address)?,
            address: site.address,
            semaphore,
        })
    }

    fn in_kernel<'a>(target: &Target<'a>, site: &Site<'a>, trigger: Trigger) -> Result<Self, Finding> {
        let binary = &site.binary;
        let from = |symbol: &Symbol<'a>, is_anchor| Self::Kernel {
            module: binary.module().map(String::from),
            symbol: symbol.name.into(),
            offset: site.address.since(symbol.address),
            is_anchor,
        };
        if binary
            .module()
            .is_some_and(|name| !name.chars().all(crate::text::is_identifier_char) || name.is_empty())
        {
            return Err(unaddressable("tracefs cannot spell this module's name".into()));
        }
        // The kernel reads the offset as 32 bits.
        let is_near = |symbol: &Symbol<'a>| u32::try_from(site.address.since(symbol.address)).is_ok();
        let is_usable = |symbol: &&Symbol<'a>| is_near(symbol) && target.is_unique(binary, symbol);
        let own = site.function.as_ref().and_then(|function| function.symbol);
        let kernel_moves_it = binary.facts().kernel.assumed_local_entry.is_some()
            && own.is_some_and(|symbol| symbol.address == site.address);
        if let Some(symbol) = own
            .as_ref()
            .filter(|_| !kernel_moves_it || site.lets_kernel_move_it(target, trigger))
            .filter(is_usable)
        {
            return Ok(from(symbol, false));
        }
        let name = own.map_or_else(|| site.address.to_string(), |symbol| symbol.name.into());
        if binary.addresses_are_hidden {
            return Err(unaddressable(format!(
                "{name} can be named only by its distance from another symbol, and the addresses are hidden; run as root"
            )));
        }
        let section = binary.elf.as_ref().and_then(|elf| elf.code_range_at(site.address));
        let anchor = match binary.role {
            Role::Module(_) => {
                let earlier = binary.symbols().up_to(site.address.shifted(-1));
                let same_section = earlier.take_while(|symbol| {
                    section.as_ref().is_none_or(|range| range.contains(&symbol.address))
                });
                same_section.filter(|symbol| symbol.piece() != Piece::Prefix).find(is_usable)
            }
            _ => ["_text", "_stext"]
                .into_iter()
                .find_map(|name| binary.symbols().named(name).into_iter().find(is_usable)),
        };
        anchor.map(|symbol| from(symbol, true)).ok_or_else(|| {
            let missing = if binary.module().is_some() { "no earlier symbol of its section is unique" } else { "it is not within reach of _text" };
            unaddressable(format!("the kernel would not find this place by the name {name}, and {missing}; probe another offset or a caller"))
        })
    }

    /// Whether it names a function with no offset, which the kernel moves to that function's entry.
    pub(crate) fn is_by_name(&self) -> bool {
        matches!(self, Self::Kernel { offset: 0, is_anchor: false, .. })
    }

    /// The kernel splits a line at white space, to which it counts the byte 0xa0, and cuts it at a #.
    pub(crate) fn is_spellable(&self) -> bool {
        let Self::User { path, .. } = self else { return true };
        path.to_str().is_some_and(|text| {
            printable(text) == text && !text.bytes().any(|byte| matches!(byte, b' ' | b'#' | 0xa0))
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel { module, symbol, offset, .. } => {
                module.iter().try_for_each(|module| write!(f, "{module}:"))?;
                if *offset == 0 { f.write_str(symbol) } else { write!(f, "{symbol}+{offset}") }
            }
            Self::User { path, offset, semaphore, .. } => {
                write!(f, "{}:{offset}", printable(&path.to_string_lossy()))?;
                semaphore.iter().try_for_each(|(offset, ..)| write!(f, "({offset})"))
            }
        }
    }
}
