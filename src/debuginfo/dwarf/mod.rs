//! DWARF, read through gimli: functions and their inlined copies, lines, variables and types.
//!
//! A kernel's DWARF runs to hundreds of megabytes, so nothing is parsed until it is asked for, and
//! then only the compilation units that can hold the answer. [`Dwarf`] answers the questions, with
//! one file for each kind of question. It is built from these parts:
//!
//! - [`Units`] lists and parses the units, and searches their bytes for a name.
//! - [`UnitRanges`] tells which unit describes an address.
//! - [`SearchCache`] remembers which units hold a name, from one run to the next.
//!
//! A query does not fail on damaged DWARF. It answers from what is readable, and the damage is
//! recorded. Whoever shows such an answer to the user must also show [`Dwarf::damage`].

mod booleans;
mod damage;
mod declarations;
mod die;
mod entries;
mod function_entries;
mod function_facts;
mod functions;
mod instances;
mod line_program;
mod line_sites;
mod line_table;
mod lines;
mod location;
mod location_lists;
mod members;
mod prototypes;
mod scope_contents;
mod scope_tree;
mod scopes;
mod search;
mod search_cache;
mod split;
mod statements;
mod top_level;
mod type_names;
mod types;
mod unit;
mod unit_ranges;
mod units;
mod variables;

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub(crate) use die::DieRef;
pub(crate) use function_facts::FunctionFacts;
use gimli::SectionId;
pub(crate) use instances::Instance;
pub(crate) use line_sites::LineSite;
pub use line_table::SourceLine;
pub(crate) use line_table::{LineRow, SourceFile, View};
pub(crate) use location::{Base, COMPUTED, Location, Sum, THREAD_LOCAL};
pub(crate) use scopes::SourceFrame;
use search_cache::SearchCache;
use split::SplitFiles;
pub(crate) use statements::{InlinedNames, SourceRow};
use unit_ranges::UnitRanges;
use units::Units;
pub(crate) use variables::{StatementChoice, Variable, VariableLocation};

use crate::arch::Width;
use crate::base::address::LinkAddress;
use crate::base::bytes::{Reader, reader};
use crate::base::store::Store;
use crate::base::threads::side_by_side;
use crate::debuginfo::locate::{DebugFile, Locator};
use crate::formats::elf::Elf;

/// The `.debug_*` sections of one file.
type Sections<'a> = gimli::Dwarf<Reader<'a>>;

/// The DWARF of one binary.
pub(crate) struct Dwarf<'a> {
    store: &'a Store,
    width: Width,
    /// The addresses that hold code. The linker leaves discarded functions outside them.
    code: Vec<Range<LinkAddress>>,
    units: Arc<Units<'a>>,
    unit_ranges: UnitRanges,
    cache: SearchCache<'a>,
    /// The bytes of `.debug_loc`, for GCC's location views, which gimli does not read.
    debug_loc: &'a [u8],
    /// The bytes of `.debug_loclists`, which replaces `.debug_loc` in DWARF 5.
    debug_loclists: &'a [u8],
    /// Every function and inlined copy, sorted by the hash of its name, once a full scan has run.
    all_instances: OnceLock<Vec<Instance<'a>>>,
}

impl<'a> Dwarf<'a> {
    /// Reads the DWARF in `elf`, whose path is `debug_path`, for the binary at `path`.
    pub(crate) fn load(
        locator: Arc<Locator>,
        elf: &Elf<'a>,
        debug_path: &Path,
        path: &Path,
    ) -> Result<Self, String> {
        let mut sections = load_sections(elf, &locator)?;
        let mut files = vec![elf.data];
        if let Some(supplement) = DebugFile::supplement(&locator, elf, debug_path)? {
            files.push(supplement.elf.data);
            sections.set_sup(load_sections(&supplement.elf, &locator)?);
        }

        let debug_loc = load_section(elf, SectionId::DebugLoc, &locator)?;
        let debug_loclists = load_section(elf, SectionId::DebugLocLists, &locator)?;
        let code = elf
            .sections
            .iter()
            .filter(|section| section.is_executable())
            .map(|section| section.range())
            .collect();

        let split_files = SplitFiles::new(elf.store, locator, path);
        let units = Arc::new(Units::new(sections, split_files));

        Ok(Self {
            store: elf.store,
            width: elf.width(),
            code,
            cache: SearchCache::new(elf.store, units.clone(), files),
            units,
            unit_ranges: UnitRanges::default(),
            debug_loc,
            debug_loclists,
            all_instances: OnceLock::new(),
        })
    }

    fn is_code(&self, address: LinkAddress) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// The first `.dwo` file that a query has needed and not found.
    pub(crate) fn missing_split_file(&self) -> Option<&str> {
        self.units.split_files.first_missing()
    }

    /// The first damage that a query has run into. If there is any, answers may be incomplete.
    pub(crate) fn damage(&self) -> Option<&str> {
        self.units.damage.first()
    }
}

fn load_sections<'a>(elf: &Elf<'a>, locator: &Locator) -> Result<Sections<'a>, String> {
    if elf.is_compressed(".debug_info") {
        decompress_in_parallel(elf, locator);
    }

    let sections = Sections::load(|id| load_section(elf, id, locator).map(reader))?;
    if u32::try_from(bytes_of(&sections.debug_info).len()).is_err() {
        return Err("its .debug_info is larger than the limit of 4 GiB".into());
    }

    Ok(sections)
}

/// The bytes of a section. One that we will not read is left empty, to save decompressing it.
fn load_section<'a>(elf: &Elf<'a>, id: SectionId, locator: &Locator) -> Result<&'a [u8], String> {
    match id {
        SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames => Ok(&[]),
        SectionId::DebugLoc | SectionId::DebugLocLists if !locator.wants_variables => Ok(&[]),
        _ => elf.section_data(id.name()),
    }
}

/// Decompresses `.debug_info` on one thread and the other large sections on a second, since it
/// takes as long as they do together.
fn decompress_in_parallel(elf: &Elf<'_>, locator: &Locator) {
    const OTHERS: [SectionId; 5] = [
        SectionId::DebugAbbrev,
        SectionId::DebugLine,
        SectionId::DebugStr,
        SectionId::DebugRngLists,
        SectionId::DebugLocLists,
    ];

    // `Elf` keeps each result, so an error is reported when the section is loaded afterwards.
    let decompress = |id| _ = load_section(elf, id, locator);
    side_by_side(
        || decompress(SectionId::DebugInfo),
        || OTHERS.into_iter().for_each(decompress),
    );
}

fn bytes_of<'a>(section: &impl gimli::Section<Reader<'a>>) -> &'a [u8] {
    section.reader().slice()
}
