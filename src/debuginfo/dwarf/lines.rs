//! Goes from an address, or from an entry, to a line of source.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Dwarf;
use super::die::Die;
use super::line_table::{LineRow, Row, SourceFile, SourceLine, View, tidy};
use super::unit::Unit;
use crate::base::address::LinkAddress;

impl<'a> Dwarf<'a> {
    /// The file with an index in a unit's line table.
    pub(super) fn source_file(&self, unit: &Unit<'a>, index: u64) -> Option<Arc<SourceFile>> {
        let read = || self.read_source_file(unit.line_program_owner(), index);

        // The file is kept if the line table exists. One file is not worth building the table for.
        if let Some(table) = unit.lines.get()
            && let Some(kept) = table.files.get(index as usize)
        {
            return kept.get_or_init(read).clone();
        }

        read()
    }

    fn read_source_file(&self, unit: &Unit<'a>, index: u64) -> Option<Arc<SourceFile>> {
        let header = unit.inner.line_program.as_ref()?.header();
        let file = header.file(index)?;

        // A string that cannot be read has been recorded as damage.
        let path_in = |value| Path::new(self.string(unit, value).unwrap_or_default());

        // Directory 0 is the compilation directory, which is joined on below.
        let directory = match file.directory(header) {
            Some(directory) if file.directory_index() != 0 => path_in(directory),
            _ => Path::new(""),
        };
        let listed = tidy(&directory.join(path_in(file.path_name())));

        let compiled_in = tidy(self.store.text(unit.compilation_directory()).as_ref());
        let shown = listed.strip_prefix(&compiled_in).unwrap_or(&listed);

        Some(Arc::new(SourceFile {
            shown: shown.display().to_string(),
            path: tidy(&compiled_in.join(&listed)),
        }))
    }

    /// The line that the code at an address belongs to.
    pub(super) fn line_in(&self, unit: &Unit<'a>, address: LinkAddress) -> Option<SourceLine> {
        let row = self.line_table(unit).row_covering(address)?;
        if !row.has_line() {
            return None;
        }

        self.line_of_row(unit, row)
    }

    pub(super) fn line_of_row(&self, unit: &Unit<'a>, row: &Row) -> Option<SourceLine> {
        Some(SourceLine {
            file: self.source_file(unit, row.file.into())?,
            number: row.line,
        })
    }

    /// The rows of a range of code. A row of any file other than `file` has no line.
    pub(crate) fn rows_in(&self, range: &Range<LinkAddress>, file: &SourceFile) -> Vec<LineRow> {
        let Some(unit) = self.unit_at(range.start) else {
            return Vec::new();
        };

        // One file can have several indexes, so paths are compared, once for each index.
        let mut is_file_by_index = FxHashMap::default();
        let mut rows = Vec::new();

        for row in self.line_table(unit).rows_in(range) {
            if row.ends_sequence {
                continue;
            }

            let is_in_file = *is_file_by_index.entry(row.file).or_insert_with(|| {
                let own = self.source_file(unit, row.file.into());
                own.is_some_and(|own| own.path == file.path)
            });
            rows.push(LineRow {
                address: row.address,
                view: row.view,
                line: if is_in_file { Some(row.line) } else { None },
                column: row.column,
                origin: (row.file, row.line),
                is_statement: row.is_statement,
            });
        }

        rows
    }

    /// Where the code after a function's prologue starts. That is the row marked `prologue_end`,
    /// or else the first statement after the entry, as debuggers have it.
    ///
    /// `entry` is past any code that direct calls skip: on ppc64, it is the local entry.
    pub(crate) fn prologue_end(
        &self,
        function: &Range<LinkAddress>,
        entry: LinkAddress,
    ) -> Option<LinkAddress> {
        let unit = self.unit_at(entry)?;

        // Each site in a function may ask, and the search reads all of the function's rows.
        let key = (function.clone(), entry);
        if let Some(known) = unit.prologue_ends.get(&key) {
            return *known;
        }

        let end = self.find_prologue_end(unit, function, entry);
        *unit.prologue_ends.insert(key, Box::new(end))
    }

    fn find_prologue_end(
        &self,
        unit: &Unit<'a>,
        function: &Range<LinkAddress>,
        entry: LinkAddress,
    ) -> Option<LinkAddress> {
        let table = self.line_table(unit);

        if let Some(marked) = table.rows_in(function).find(|row| row.ends_prologue) {
            return Some(marked.address.max(entry));
        }

        let mut rows = table.rows_in(function);
        let second = rows.find(|row| row.address > entry && row.is_statement)?;
        Some(second.address)
    }
}

impl Die<'_, '_> {
    /// Where it is declared.
    pub(super) fn declaration(&self) -> Option<SourceLine> {
        let stated = self.source_line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line);

        // Go's functions and GCC's lambdas state no line, so their first line of code stands in.
        if stated.is_none() && self.tag() == gimli::DW_TAG_subprogram {
            return self.first_line_of_code();
        }

        stated
    }

    /// The line from which an inlined copy was called.
    pub(super) fn call_line(&self) -> Option<SourceLine> {
        if !self.has(gimli::DW_AT_call_line) {
            return None;
        }

        self.source_line(gimli::DW_AT_call_file, gimli::DW_AT_call_line)
    }

    /// The line that a pair of attributes gives. Each may be inherited from a different origin,
    /// and a file's index counts in the unit of the entry that has it.
    fn source_line(&self, file: gimli::DwAt, line: gimli::DwAt) -> Option<SourceLine> {
        let file_owner = self.owner_of(file)?;
        let file_index = file_owner.number(file)?;
        let number = self.owner_of(line)?.number(line)?;

        Some(SourceLine {
            file: self.dwarf.source_file(file_owner.unit, file_index)?,
            number: number.try_into().ok()?,
        })
    }

    fn first_line_of_code(&self) -> Option<SourceLine> {
        let entry = self.ranges().next()?.start;
        let rows = self.dwarf.line_table(self.unit).rows_at(entry);

        // The function before may end with rows at this address. Ours start at the last view 0.
        let first = rows
            .iter()
            .rfind(|row| row.view == View(0) && row.has_line())?;
        self.dwarf.line_of_row(self.unit, first)
    }
}
