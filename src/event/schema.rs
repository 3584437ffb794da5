//! Parses an event's `format` file, which says where each field is in the event's records.
//!
//! ```text
//! name: sched_process_exec
//! ID: 311
//! format:
//!     field:unsigned short common_type;  offset:0;   size:2;  signed:0;
//!     field:__data_loc char[] filename;  offset:8;   size:4;  signed:0;
//!     field:pid_t pid;                   offset:12;  size:4;  signed:1;
//!
//! print fmt: "filename=%s pid=%d", __get_str(filename), REC->pid
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::labels::{self, Dialect};
use super::{Fetch, FetchType, Field, Filtering, Meaning, Notation, syscall_types};
use crate::base::bytes::u32_at;
use crate::base::text::is_identifier_char;

/// A signed number with one of these names may be a negative errno.
const STATUS_NAMES: &[&str] = &["ret", "retval", "err", "error", "rc", "res", "result"];

/// A `__data_loc` has the length of the data in its high half, and the offset in its low half.
const DATA_LOC_LENGTH_SHIFT: u32 = 16;
const DATA_LOC_OFFSET_MASK: usize = 0xffff;

/// Whether the name of a field or a variable suggests that it holds a negative errno on failure.
pub(crate) fn is_status_name(name: &str) -> bool {
    STATUS_NAMES.contains(&name)
}

/// The layout of one event's records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Schema {
    /// The event's id. Each of its records starts with this, as `common_type`.
    pub(crate) id: u16,
    pub(crate) slots: Vec<Slot>,
    /// The `print fmt:` line, which tells how numbers are shown and what their names are.
    print_format: String,
}

/// Where one field is in a record, and its type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) name: String,
    /// The field's type, as C writes it.
    pub(crate) type_name: String,
    /// What follows the name of an array, such as `[16]`.
    pub(crate) dimension: String,
    /// The field's bytes in the fixed part of a record.
    pub(crate) bytes: Range<usize>,
    is_signed: bool,
    storage: Storage,
}

/// Whether a slot holds the value itself, or points to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Storage {
    Scalar,
    /// An array of fixed length.
    Array,
    /// `__data_loc`: the slot holds a length, and an offset from the start of the record.
    Dynamic,
    /// `__rel_loc`: the same, but the offset counts from the end of the slot.
    Relative,
}

impl Schema {
    /// Returns `None` if the id or any field cannot be understood.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let after = |label: &str| text.lines().find_map(|line| line.strip_prefix(label));
        let id = after("ID:")?.trim().parse().ok()?;

        let mut slots = Vec::new();
        for line in text.lines() {
            if let Some(description) = line.strip_prefix("\tfield:") {
                slots.push(Slot::parse(description)?);
            }
        }

        // Without a print format the values are still right, and are shown in decimal.
        let (_, print_format) = text.split_once("\nprint fmt:").unwrap_or_default();
        Some(Self {
            id,
            slots,
            print_format: print_format.into(),
        })
    }

    pub(crate) fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }

    /// The event's own fields, without those that every event or every probe has.
    pub(crate) fn fields(&self) -> Vec<Field> {
        let own_slots = self.slots.iter().filter(|slot| !slot.is_common());
        own_slots.map(|slot| self.field(slot)).collect()
    }

    /// The same, with the names that the print format has for their numbers.
    pub(crate) fn labelled_fields(&self, dialect: &Dialect<'_>) -> Vec<Field> {
        let mut printed = labels::printed(&self.print_format, dialect);
        let mut fields = self.fields();

        for field in &mut fields {
            if let Some(FetchType::Integer(notation, bits)) = field.ty
                && let Some(texts) = printed.remove(field.name_at(0).as_str())
            {
                let labels = texts.into_labels(bits, notation == Notation::Signed);
                field.labels = Some(Arc::new(labels));
            }
        }
        fields
    }

    /// The words of the print format, among which are its enumerators.
    pub(crate) fn print_format_words(&self) -> impl Iterator<Item = &str> {
        self.print_format.split(|c| !is_identifier_char(c))
    }

    fn field(&self, slot: &Slot) -> Field {
        let unsigned = self.unsigned_notation(slot);
        let (mut ty, meaning) = slot.fetch_type(unsigned);
        let mut filtering = Filtering::ByType;

        if let FetchType::Integer(_, bits) = ty
            && self.slot(syscall_types::NUMBER_FIELD).is_some()
            && let Some(declared) = syscall_types::of_parameter(&slot.type_name, bits, unsigned)
            && declared != ty
        {
            ty = declared;
            filtering = Filtering::ByBits;
        }

        // See filter_assign_type().
        if slot.storage == Storage::Scalar && slot.type_name.contains("char *") {
            filtering = Filtering::Never;
        }

        let fetch = Fetch::EventField(slot.name.clone());
        Field {
            meaning,
            filtering,
            ..Field::new(slot.name.clone(), fetch, ty)
        }
    }

    /// An unsigned field is shown in hexadecimal if the kernel's own print format does that.
    fn unsigned_notation(&self, slot: &Slot) -> Notation {
        for separator in ["=", ": "] {
            let in_hex = format!(" {}{separator}0x%", slot.name);
            if self.print_format.contains(&in_hex) {
                return Notation::Hex;
            }
        }
        Notation::Unsigned
    }
}

impl Slot {
    /// The number that the kernel's filter sees when the low bytes of a word are in this slot.
    pub(crate) fn as_compared(&self, word: u64) -> i128 {
        let bits = u8::BITS * self.bytes.len().clamp(1, size_of::<u64>()) as u32;
        let unused_bits = u64::BITS - bits;
        let at_top = word << unused_bits;

        if self.is_signed {
            (at_top as i64 >> unused_bits).into()
        } else {
            (at_top >> unused_bits).into()
        }
    }

    /// Parses a description such as `char comm[16];  offset:8;  size:16;  signed:1;`.
    fn parse(description: &str) -> Option<Self> {
        let (declaration, properties) = description.split_once(';')?;
        let property = |label: &str| {
            properties
                .split(';')
                .find_map(|part| part.trim().strip_prefix(label)?.parse::<u16>().ok())
        };

        let without_length = if declaration.ends_with(']') {
            declaration.rsplit_once('[')?.0
        } else {
            declaration
        };
        let name_start = without_length.rfind([' ', '*'])? + 1;
        let (type_name, name) = without_length.split_at(name_start);

        let storage = match type_name.split(' ').next() {
            Some("__data_loc") => Storage::Dynamic,
            Some("__rel_loc") => Storage::Relative,
            _ if declaration.contains('[') => Storage::Array,
            _ => Storage::Scalar,
        };

        let offset = usize::from(property("offset:")?);
        let size = usize::from(property("size:")?);
        Some(Self {
            name: name.into(),
            type_name: type_name.trim().into(),
            dimension: declaration[without_length.len()..].into(),
            bytes: offset..offset + size,
            is_signed: property("signed:") == Some(1),
            storage,
        })
    }

    /// Whether every event has this field, as with `common_pid`, or every probe, as with
    /// `__probe_ip`.
    pub(crate) fn is_common(&self) -> bool {
        self.name.starts_with("common_") || self.name.starts_with("__probe_")
    }

    /// How to show the field, and what it stands for. `unsigned` is the notation to use if the
    /// field turns out to be an unsigned number.
    fn fetch_type(&self, unsigned: Notation) -> (FetchType, Meaning) {
        let size = self.bytes.len();
        let is_pointer = self.type_name.contains('*');

        let is_integer = self.storage == Storage::Scalar && matches!(size, 1 | 2 | 4 | 8);
        if !is_integer {
            if self.type_has_word("char") && !self.type_has_word("unsigned") && !is_pointer {
                return (FetchType::String, Meaning::Plain);
            }

            // Anything else is shown as its bytes. The record tells how many there are.
            let byte = FetchType::Integer(Notation::Hex, 8);
            return (FetchType::Array(Box::new(byte), 0), Meaning::Plain);
        }

        let integer = |notation| FetchType::Integer(notation, 8 * size as u8);
        if is_pointer {
            let meaning = Meaning::Pointer {
                to_characters: false,
            };
            (integer(Notation::Hex), meaning)
        } else if self.type_name == "__be16" {
            (integer(unsigned), Meaning::BigEndian16)
        } else if !self.is_signed {
            (integer(unsigned), Meaning::Plain)
        } else if is_status_name(&self.name) {
            (integer(Notation::Signed), Meaning::Status)
        } else {
            (integer(Notation::Signed), Meaning::Plain)
        }
    }

    fn type_has_word(&self, word: &str) -> bool {
        self.type_name.split([' ', '[']).any(|each| each == word)
    }

    /// The size of the field's value, unless that differs between records.
    pub(crate) fn fixed_size(&self) -> Option<usize> {
        matches!(self.storage, Storage::Scalar | Storage::Array).then(|| self.bytes.len())
    }

    /// The field's bytes in a record, or `None` if the record is too short. A string whose fetch
    /// faulted has no bytes, not even a NUL.
    pub(crate) fn content<'r>(&self, record: &'r [u8]) -> Option<&'r [u8]> {
        match self.storage {
            Storage::Scalar | Storage::Array => record.get(self.bytes.clone()),
            Storage::Dynamic => dynamic_content(record, self.bytes.start, 0),
            Storage::Relative => dynamic_content(record, self.bytes.start, self.bytes.end),
        }
    }

    /// The field's value in a record, as an unsigned number.
    pub(crate) fn word(&self, record: &[u8]) -> Option<u64> {
        little_endian(record.get(self.bytes.clone())?)
    }
}

/// Reads up to eight bytes as an unsigned number.
pub(crate) fn little_endian(bytes: &[u8]) -> Option<u64> {
    let mut word = [0; size_of::<u64>()];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(u64::from_le_bytes(word))
}

/// The bytes that the `__data_loc` or `__rel_loc` at `at` points to. Its offset counts from `base`.
pub(crate) fn dynamic_content(record: &[u8], at: usize, base: usize) -> Option<&[u8]> {
    let range = dynamic_range(record, at)?;
    if range.is_empty() {
        return Some(&[]);
    }
    record.get(base..)?.get(range)
}

/// The offset and the length that the `__data_loc` at `at` holds.
pub(crate) fn dynamic_range(record: &[u8], at: usize) -> Option<Range<usize>> {
    let location = u32_at(record, at)? as usize;
    let start = location & DATA_LOC_OFFSET_MASK;

    Some(start..start + (location >> DATA_LOC_LENGTH_SHIFT))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: e\nID: 7\nformat:\n\
        \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
        \tfield:char comm[2];\toffset:0;\tsize:2;\tsigned:0;\n\
        \tfield:const char * p;\toffset:0;\tsize:8;\tsigned:0;\n\
        \tfield:__rel_loc char[] path;\toffset:8;\tsize:4;\tsigned:1;\n\
        \tfield:long ret;\toffset:0;\tsize:8;\tsigned:1;\n\
        \tfield:u16 f;\toffset:0;\tsize:2;\tsigned:0;\n\n\
        print fmt: \"(%lx) f=0x%x\"\n";

    #[test]
    fn the_parameters_of_a_system_call_have_their_c_types() {
        let format = "ID: 7\n\
            \tfield:int __syscall_nr;\toffset:8;\tsize:4;\tsigned:1;\n\
            \tfield:int dfd;\toffset:16;\tsize:8;\tsigned:0;\n\
            \tfield:const char * filename;\toffset:24;\tsize:8;\tsigned:0;\n\
            \tfield:umode_t mode;\toffset:32;\tsize:8;\tsigned:0;\n";

        let fields = Schema::parse(format).unwrap().fields();
        let described = |index: usize| (fields[index].to_string(), fields[index].filtering);
        assert_eq!(described(1), ("dfd=$dfd:s32".into(), Filtering::ByBits));
        assert_eq!(described(2).1, Filtering::Never);
        assert_eq!(described(3), ("mode=$mode:u16".into(), Filtering::ByBits));
    }

    #[test]
    fn fields_get_their_places_and_types() {
        let schema = Schema::parse(FORMAT).unwrap();
        assert_eq!(schema.id, 7);

        let fields: Vec<_> = schema.fields().iter().map(Field::to_string).collect();
        assert_eq!(
            fields,
            [
                "comm=$comm:string",
                "p=$p:x64",
                "path=$path:string",
                "ret=$ret:s64",
                "f=$f:x16"
            ]
        );

        let record = b"\x07\0\0\0\0\0\0\0\x01\0\x02\0-a\0";
        let path = schema.slot("path").unwrap();
        assert_eq!(path.content(record), Some(&b"a\0"[..]));
        assert_eq!(path.content(&record[..14]), None);
    }
}
