//! A unit's line table, and the files and lines that it names.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::LinkAddress;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SourceFile {
    /// Where the compiler found it.
    pub(crate) path: PathBuf,
    /// The same, from the directory that it was compiled in if it is below that.
    pub(crate) shown: String,
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    pub(crate) file: Arc<SourceFile>,
    pub(crate) number: u32,
}

impl SourceLine {
    /// The file, relative to the directory that it was compiled in if it is below that.
    pub fn file(&self) -> &str {
        &self.file.shown
    }

    /// The line's number, counted from 1.
    pub fn number(&self) -> u32 {
        self.number
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file(), self.number)
    }
}

impl SourceFile {
    /// Whether `text` is the file's path, or a tail of it.
    pub(crate) fn is_named(&self, text: &str) -> bool {
        self.path.ends_with(tidy(text.as_ref())) || self.shown == text
    }
}

/// Removes `.` and `..` without asking the file system, which may not have the source.
pub(super) fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidied.file_name().is_some() => drop(tidied.pop()),
            _ => tidied.push(part),
        }
    }
    tidied
}

/// Tells apart the statements that start at one address. GCC gives each its own variable locations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct View(pub(super) u16);

#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) address: LinkAddress,
    pub(super) file: u32,
    /// Zero for code that belongs to no line.
    pub(super) line: u32,
    pub(super) column: u16,
    /// How many rows before it have the same address.
    pub(super) view: View,
    pub(super) is_statement: bool,
    pub(super) ends_prologue: bool,
    pub(super) ends_sequence: bool,
}

/// A row, as seen from one source file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LineRow {
    pub(crate) address: LinkAddress,
    pub(crate) view: View,
    /// Nothing in another file, and zero for code that belongs to no line.
    pub(crate) line: Option<u32>,
    pub(crate) column: u16,
    /// The file's index in the unit, and the line there, in whichever file.
    pub(crate) origin: (u32, u32),
    /// `is_stmt`.
    pub(crate) is_statement: bool,
}

/// One unit's rows, in order of address.
#[derive(Default)]
pub(super) struct LineTable {
    pub(super) rows: Vec<Row>,
    pub(super) files: Vec<std::sync::OnceLock<Option<Arc<SourceFile>>>>,
}

impl LineTable {
    pub(super) fn rows_at(&self, address: LinkAddress) -> &[Row] {
        let rest = &self.rows[self.rows.partition_point(|row| row.address < address)..];
        &rest[..rest.partition_point(|row| row.address == address)]
    }
}
