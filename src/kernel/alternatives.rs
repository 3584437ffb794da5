//! Reads the tables of alternatives, which list the code that a kernel may replace at boot.
//!
//! The image shows only the original code, and we cannot know which replacements a processor will
//! get. On x86 a replacement can have other instruction boundaries, so all of the original code
//! matters. On arm64 the boundaries stay the same, and an instruction matters only if its
//! replacement cannot be stepped.

use std::ops::Range;

use super::finder::{Finder, TableLocation};
use super::raw_table::{Entry, EntryLayout, RawTable, UNKNOWN_LAYOUT, enough_pass};
use crate::arch::{AlternativesTable, Content, ReplacementFields};
use crate::base::address::LinkAddress;
use crate::base::bytes::i32_at;
use crate::base::table::Table;
use crate::formats::elf::Elf;

/// What a table says about the replacements. Both lists are sorted by their start.
#[derive(Clone, Default)]
pub(super) struct Replacements {
    /// The original instructions whose replacements a kprobe cannot step.
    pub(super) unsteppable: Vec<Range<LinkAddress>>,
    /// Where the replacements themselves are stored.
    pub(super) code: Vec<Range<LinkAddress>>,
}

/// The original code that each entry of a table covers, sorted.
pub(super) fn original_code(
    finder: &Finder<'_, '_>,
    table: &AlternativesTable,
) -> Table<Vec<Range<LinkAddress>>> {
    finder.read(&location(table), |raw| {
        let layout = detect_layout(raw, table)?;
        let fields = table
            .layouts
            .iter()
            .find(|known| known.entry_size == layout.size);
        let length_at = fields.ok_or(UNKNOWN_LAYOUT)?.length_at;

        let mut ranges = Vec::new();
        for entry in raw.entries(layout) {
            let length = *entry.bytes.get(length_at).ok_or(UNKNOWN_LAYOUT)?;
            ranges.push(entry.site..entry.site.plus(length.into()));
        }

        // If the length was read from the wrong byte, the ranges end inside instructions.
        if !enough_pass(&ranges, |range| is_whole_instructions(raw.elf, range)) {
            return Err(UNKNOWN_LAYOUT);
        }

        ranges.sort_by_key(|range| (range.start, range.end));
        Ok(ranges)
    })
}

/// Reads and scans the replacement of each entry of a table.
pub(super) fn replacements(
    finder: &Finder<'_, '_>,
    table: &AlternativesTable,
    fields: ReplacementFields,
) -> Table<Replacements> {
    finder.read(&location(table), |raw| {
        let mut replacements = Replacements::default();

        for entry in raw.entries(detect_layout(raw, table)?) {
            // An entry with no replacement has a callback, which writes only NOPs and moves.
            let range = replacement_of(&entry, fields).ok_or(UNKNOWN_LAYOUT)?;
            if range.is_empty() {
                continue;
            }
            if !raw.leads_into_code(range.start) {
                return Err(UNKNOWN_LAYOUT);
            }

            // A replacement that cannot be read may hold anything, so the table is of no use.
            let code = raw.elf.bytes_in(&range).ok_or(UNKNOWN_LAYOUT)?;
            for instruction in raw.elf.arch.scan(code) {
                if instruction.kprobe_hazard.is_some() {
                    let start = entry.site.plus(instruction.offset.into());
                    let end = entry.site.plus(instruction.end().into());
                    replacements.unsteppable.push(start..end);
                }
            }
            replacements.code.push(range);
        }

        replacements.unsteppable.sort_by_key(|range| range.start);
        replacements.code.sort_by_key(|range| range.start);
        Ok(replacements)
    })
}

pub(super) fn location(table: &AlternativesTable) -> TableLocation<'_> {
    TableLocation {
        sections: std::slice::from_ref(&table.section),
        bounds: table.section,
        reader: table.reader,
        walker: None,
    }
}

fn detect_layout(
    raw: RawTable<'_, '_>,
    table: &AlternativesTable,
) -> Result<EntryLayout, &'static str> {
    raw.detect_layout(table.layouts.iter().map(|layout| layout.entry_size))
}

/// Where an entry's replacement is. This is `None` if the entry is cut short.
fn replacement_of(entry: &Entry<'_>, fields: ReplacementFields) -> Option<Range<LinkAddress>> {
    let distance = i32_at(entry.bytes, fields.distance_at)?;
    let length = *entry.bytes.get(fields.length_at)?;

    let field = entry.address.plus(fields.distance_at as u64);
    let start = field.shifted(distance.into());
    Some(start..start.plus(length.into()))
}

/// Whether a range holds at least one instruction, and nothing but whole instructions.
fn is_whole_instructions(elf: &Elf<'_>, range: &Range<LinkAddress>) -> bool {
    let Some(code) = elf.bytes_in(range) else {
        return false;
    };

    let scanned = elf.arch.scan(code);
    !scanned.is_empty() && scanned.iter().all(|each| each.content != Content::Data)
}
