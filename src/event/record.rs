//! The kernel's limits on a probe's line and on its record, and how large a record can get.
//!
//! A record has a fixed part, with a slot for each field, and then the bytes of its strings. The
//! limits are those of kernel/trace/trace_probe.h.

use super::form::MAX_STRINGS;
use super::{Fetch, FetchType, Field, Form};
use crate::arch::Width;

/// The most bytes that tracefs takes before a newline.
pub(crate) const MAX_LINE: usize = 4094;
/// `MAX_TRACE_ARGS`, the most fields of one probe.
pub(crate) const MAX_FIELDS: usize = 128;
/// `MAX_PROBE_EVENT_SIZE`, which bounds the fixed part of a record.
pub(crate) const MAX_FIXED_SIZE: usize = 3072;
/// The smallest page of any supported machine. A uprobe's record is put together in one page.
pub(crate) const SMALLEST_PAGE: usize = 4096;

/// `MAX_STRING_SIZE`, the most bytes that the kernel copies for one string.
pub(crate) const MAX_STRING_SIZE: usize = 4096;
/// `TASK_COMM_LEN`.
const COMM_SIZE: usize = 16;
/// The size of a `__data_loc`, which is the slot that a string has in the fixed part of a record.
const DATA_LOC_SIZE: usize = 4;

/// The bytes that a value of this type takes in the fixed part of a record.
fn stored_size(ty: Option<&FetchType>, width: Width) -> usize {
    let Some(ty) = ty else {
        return width.bytes().into();
    };

    match ty {
        FetchType::Symbol => width.bytes().into(),
        FetchType::Char => 1,
        FetchType::Integer(_, bits) => usize::from(bits / 8),
        FetchType::Bitfield { container, .. } => usize::from(container / 8),
        FetchType::String
        | FetchType::UserString
        | FetchType::SymbolString
        | FetchType::PathName { .. } => DATA_LOC_SIZE,
        FetchType::Array(element, length) => {
            stored_size(Some(element), width) * usize::from(*length)
        }
    }
}

impl Field {
    /// The bytes that this field takes in the fixed part of a record.
    pub(crate) fn fixed_size(&self, width: Width) -> usize {
        let word = usize::from(width.bytes());
        let by_type = stored_size(self.ty.as_ref(), width);

        match self.form {
            Form::Bytes(_) => self.form.bytes_to_copy() + word,
            // The pointers are recorded too, with the one that should be NULL.
            Form::Strings => by_type + (usize::from(MAX_STRINGS) + 1) * word,
            Form::MaybeShort(_, layout) => by_type + usize::from(layout.size),
            _ => by_type,
        }
    }

    /// How many strings the kernel reads from memory for this field, each up to its NUL.
    pub(crate) fn strings_in_memory(&self) -> usize {
        if !self.fetch.reads_memory() {
            return 0;
        }

        match &self.ty {
            Some(FetchType::Array(element, length)) if element.is_string() => usize::from(*length),
            Some(ty) if ty.is_string() => 1,
            _ => 0,
        }
    }

    /// The most bytes that this field can take in a uprobe's record, whatever is in memory.
    pub(crate) fn largest_size(&self, width: Width) -> usize {
        let string_bytes = match &self.fetch {
            Fetch::Comm => COMM_SIZE,
            Fetch::Text(text) => text.len() + 1,
            _ => self.strings_in_memory() * MAX_STRING_SIZE,
        };
        self.fixed_size(width) + string_bytes
    }

    /// As [`Self::largest_size`], but a string in a `char[N]` is trusted to end inside that array.
    fn largest_declared_size(&self, width: Width) -> usize {
        let largest = self.largest_size(width);

        match self.array_size {
            Some(size) if self.is_text() => largest.min(DATA_LOC_SIZE.saturating_add(size)),
            _ => largest,
        }
    }
}

/// Checks whether the fields together can overrun the page in which a uprobe's record is built. If
/// they can, returns the index of the field to blame, which is the one with the longest strings.
pub(crate) fn overrunning_field(fields: &[Field], width: Width) -> Option<usize> {
    let size = |field: &Field| field.largest_declared_size(width);
    let total: usize = fields.iter().map(size).sum();
    if total <= SMALLEST_PAGE {
        return None;
    }

    // Of equal items max_by_key() takes the last, so reverse them to blame the first.
    let with_strings = (0..fields.len()).filter(|&index| fields[index].strings_in_memory() > 0);
    with_strings.rev().max_by_key(|&index| size(&fields[index]))
}
