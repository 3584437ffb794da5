//! One parsed compilation unit, and the id by which it is known.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use elsa::sync::FrozenMap;
use gimli::UnitOffset;

use super::Sections;
use super::damage::{Damage, Part};
use super::line_table::LineTable;
use super::scope_contents::ScopeContents;
use super::scope_tree::ScopeTree;
use crate::base::address::LinkAddress;
use crate::base::bytes::Reader;

/// The value of an attribute.
pub(super) type Value<'a> = gimli::AttributeValue<Reader<'a>>;

/// Which section a unit is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum UnitSection {
    /// The debug file's own `.debug_info`.
    Main,
    /// The `.debug_info` of the file into which dwz moved what several debug files share.
    Supplement,
    /// DWARF 4's `.debug_types`.
    Types,
}

/// Names a unit without parsing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct UnitId {
    pub(super) section: UnitSection,
    /// Where the unit's header starts in that section.
    pub(super) offset: u32,
}

impl UnitId {
    /// The unit at an offset in the debug file's own `.debug_info`.
    pub(super) fn in_main(offset: u32) -> Self {
        Self {
            section: UnitSection::Main,
            offset,
        }
    }
}

/// A unit whose header and abbreviations are parsed. Its tables are built on first use.
pub(super) struct Unit<'a> {
    pub(super) id: UnitId,
    /// The sections of the file that holds it, which for a split unit is the `.dwo` or `.dwp`.
    pub(super) sections: Arc<Sections<'a>>,
    pub(super) inner: gimli::Unit<Reader<'a>>,
    pub(super) damage: Arc<Damage>,
    /// For a split unit, the skeleton unit in the main file, which has the line table.
    pub(super) skeleton: Option<Box<Unit<'a>>>,
    /// For a split unit, its own section of location lists.
    pub(super) split_locations: &'a [u8],
    pub(super) lines: OnceLock<LineTable>,
    pub(super) scopes: OnceLock<ScopeTree>,
    /// The scopes that have been asked for their variables, by offset.
    pub(super) scope_contents: FrozenMap<u32, Box<ScopeContents>>,
    /// The ends of the prologues that have been asked for, by the function's code and its entry.
    pub(super) prologue_ends:
        FrozenMap<(Range<LinkAddress>, LinkAddress), Box<Option<LinkAddress>>>,
}

impl<'a> Unit<'a> {
    pub(super) fn new(
        id: UnitId,
        sections: Arc<Sections<'a>>,
        inner: gimli::Unit<Reader<'a>>,
        damage: Arc<Damage>,
    ) -> Self {
        Self {
            id,
            sections,
            inner,
            damage,
            skeleton: None,
            split_locations: &[],
            lines: OnceLock::new(),
            scopes: OnceLock::new(),
            scope_contents: FrozenMap::new(),
            prologue_ends: FrozenMap::new(),
        }
    }

    /// The unit together with its sections, as gimli needs to resolve strings and addresses.
    pub(super) fn gimli(&self) -> gimli::UnitRef<'_, Reader<'a>> {
        self.inner.unit_ref(&self.sections)
    }

    /// The unit that has the line program: the skeleton of a split unit, or else this one.
    pub(super) fn line_program_owner(&self) -> &Self {
        self.skeleton.as_deref().unwrap_or(self)
    }

    /// The offset of the unit's own entry, which follows the header.
    pub(super) fn root_offset(&self) -> usize {
        self.inner.header.header_size()
    }

    /// Whether it is DWARF 5 or later, where `.debug_loclists` replaces `.debug_loc`.
    pub(super) fn uses_loclists(&self) -> bool {
        self.inner.encoding().version >= 5
    }

    /// `DW_AT_comp_dir`, the directory in which it was compiled. It is empty if none is stated.
    pub(super) fn compilation_directory(&self) -> &'a [u8] {
        match self.inner.comp_dir {
            Some(directory) => directory.slice(),
            None => &[],
        }
    }

    /// `DW_AT_language`.
    pub(super) fn language(&self) -> Option<gimli::DwLang> {
        let root = self.inner.entry(UnitOffset(self.root_offset()));
        let root = self.damage.check(Part::Entry, root)?;
        let number = root.attr(gimli::DW_AT_language)?.raw_value().u16_value()?;

        Some(gimli::DwLang(number))
    }

    /// The address that an attribute gives, unless it is of another class, such as a length.
    pub(super) fn address(&self, value: Value<'a>) -> Option<LinkAddress> {
        let address = self.gimli().attr_address(value);
        self.damage.check(Part::Address, address)?.map(LinkAddress)
    }
}

pub(super) fn link_range(range: gimli::Range) -> Range<LinkAddress> {
    LinkAddress(range.begin)..LinkAddress(range.end)
}
