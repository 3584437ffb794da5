//! ELF notes: the build id, and others by owner and type.

use object::elf;

use super::Elf;
use crate::bytes::{slice_at, string_at, u32_at};

/// The descriptions of the notes in `bytes` that have this owner and type.
fn notes_in<'a>(mut bytes: &'a [u8], owner: &'a str, kind: u32) -> impl Iterator<Item = &'a [u8]> {
    let next = move || {
        let (name_size, size, kind) =
            (u64::from(u32_at(bytes, 0)?), u64::from(u32_at(bytes, 4)?), u32_at(bytes, 8)?);
        let start = 12 + name_size.next_multiple_of(4);
        let note = (string_at(slice_at(bytes, 12, name_size)?, 0)?, kind, slice_at(bytes, start, size)?);
        bytes = bytes.get((start + size.next_multiple_of(4)) as usize..).unwrap_or_default();
        Some(note)
    };
    std::iter::from_fn(next)
        .filter(move |note| note.0 == owner.as_bytes() && note.1 == kind)
        .map(|note| note.2)
}

const BUILD_ID: u32 = 3;

/// The build id in a file of bare notes, such as `/sys/kernel/notes`.
pub(crate) fn build_id_in(notes: &[u8]) -> Option<&[u8]> {
    notes_in(notes, "GNU", BUILD_ID).next()
}

impl<'a> Elf<'a> {
    pub(crate) fn notes(&self, owner: &'a str, kind: u32) -> impl Iterator<Item = &'a [u8]> {
        let sections = self
            .sections
            .iter()
            .filter(|section| section.kind == elf::SHT_NOTE)
            .map(|section| section.stored);
        let segments =
            self.segments.iter().filter(|segment| self.sections.is_empty() && segment.kind == elf::PT_NOTE);
        let segments =
            segments.filter_map(|segment| slice_at(self.data, segment.offset.0, segment.file_size));
        sections.chain(segments).flat_map(move |bytes| notes_in(bytes, owner, kind))
    }

    pub(crate) fn build_id(&self) -> Option<&'a [u8]> {
        self.notes("GNU", BUILD_ID).find(|id| !id.is_empty())
    }
}
