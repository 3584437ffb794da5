//! Lists the rows of a function's line table, each with the function whose source it is in.
//!
//! The inline stack at a row's address does not tell that function. Several rows may share an
//! address, and an inlined call that has left no code still has its rows. So a row goes to the last
//! function that is declared before its line, among those that are inlined in the real one. A
//! closure is declared inside the real function, so it ends at the next line that has code of that
//! function's own.

use std::collections::BTreeMap;
use std::ops::Range;

use super::die::Die;
use super::scopes::demangled_name;
use super::{Dwarf, SourceLine};
use crate::base::address::LinkAddress;

/// A row of the line table. It holds from its address until that of the next row.
pub(crate) struct SourceRow {
    pub(crate) address: LinkAddress,
    /// This is `None` for code that belongs to no line.
    pub(crate) line: Option<SourceLine>,
    /// `is_stmt`: whether a statement starts here.
    pub(crate) is_statement: bool,
}

/// A real function and the functions that are inlined in it, by the lines that declare them.
#[derive(Default)]
pub(crate) struct InlinedNames(BTreeMap<SourceLine, Option<String>>);

impl InlinedNames {
    /// The inlined function whose source has a line. The real function's own lines have none.
    pub(crate) fn at(&self, line: &SourceLine) -> Option<&str> {
        let (declaration, name) = self.0.range(..=line).next_back()?;
        name.as_deref().filter(|_| declaration.file == line.file)
    }

    /// Adds the real function, with the lines that are known to be its own.
    fn add_real(&mut self, declaration: SourceLine, mut lines: Vec<SourceLine>) {
        lines.retain(|line| line.file == declaration.file && line.number > declaration.number);
        lines.push(declaration);

        self.0.extend(lines.into_iter().map(|line| (line, None)));
    }
}

impl Dwarf<'_> {
    /// The rows of a range of code, in the order of their addresses and views.
    pub(crate) fn source_rows(&self, range: &Range<LinkAddress>) -> Vec<SourceRow> {
        let Some(unit) = self.unit_at(range.start) else {
            return Vec::new();
        };

        let rows = self.line_table(unit).rows_in(range);
        rows.filter(|row| !row.ends_sequence)
            .map(|row| SourceRow {
                address: row.address,
                line: self.line_of_row(unit, row).filter(|_| row.has_line()),
                is_statement: row.is_statement,
            })
            .collect()
    }

    /// The names for the lines of the real function at an address.
    pub(crate) fn inlined_names(&self, address: LinkAddress) -> InlinedNames {
        let real = self.functions_at(address).first().copied();
        let Some(real) = real.and_then(|real| self.die(real)) else {
            return InlinedNames::default();
        };

        let mut names = BTreeMap::new();
        let mut inlined_code = Vec::new();
        let mut pending = real.children();
        while let Some(entry) = pending.pop() {
            if entry.is_inlined_copy() {
                inlined_code.extend(entry.ranges());
                if let Some(declaration) = entry.declaration() {
                    names.entry(declaration).or_insert_with(|| name_of(&entry));
                }
            }
            if entry.is_inlined_copy() || entry.tag() == gimli::DW_TAG_lexical_block {
                pending.extend(entry.children());
            }
        }

        let mut names = InlinedNames(names);
        if let Some(declaration) = real.declaration() {
            let rows = real.ranges().flat_map(|range| self.source_rows(&range));
            names.add_real(declaration, own_lines(rows.collect(), inlined_code));
        }
        names
    }
}

/// The lines that have code outside every inlined call.
fn own_lines(
    mut rows: Vec<SourceRow>,
    mut inlined_code: Vec<Range<LinkAddress>>,
) -> Vec<SourceLine> {
    // Of the rows at one address, only the last has code.
    rows.reverse();
    rows.dedup_by_key(|row| row.address);
    rows.sort_by_key(|row| row.address);
    inlined_code.sort_by_key(|range| range.start);

    let mut ranges = inlined_code.iter().peekable();
    rows.retain(|row| {
        while ranges.next_if(|range| range.end <= row.address).is_some() {}
        ranges.peek().is_none_or(|range| row.address < range.start)
    });
    rows.into_iter().filter_map(|row| row.line).collect()
}

fn name_of(function: &Die<'_, '_>) -> Option<String> {
    demangled_name(function).map(String::from)
}

#[cfg(all(test, feature = "report"))]
mod tests {
    use super::*;

    #[test]
    fn the_lines_after_a_closure_are_not_in_it() {
        let line = |number: u64| SourceLine::parse(&format!("a.rs:{number}")).unwrap();
        let row = |number| SourceRow {
            address: LinkAddress(number),
            line: Some(line(number)),
            is_statement: true,
        };
        let closure = LinkAddress(11)..LinkAddress(13);

        let mut names = InlinedNames([(line(11), Some("closure".into()))].into());
        names.add_real(
            line(10),
            own_lines([10, 11, 12, 13].map(row).into(), vec![closure]),
        );

        assert_eq!(
            [10, 11, 12, 13, 14].map(|number| names.at(&line(number))),
            [None, Some("closure"), Some("closure"), None, None]
        );
    }
}
