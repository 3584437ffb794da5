//! One field of a hit: its value in the records, and how that is shown.

use super::kallsyms::Kallsyms;
use super::stored::stored_text;
use super::window::{Text, Window};
use crate::base::address::RuntimeAddress;
use crate::base::bytes::{u16_at, u32_at};
use crate::event::form::swapped;
use crate::event::schema::{Slot, dynamic_content, little_endian};
use crate::event::{FetchType, Field, Form, Meaning, Moment, Notation, enumeration, errno};
use crate::tracefs::digits::{push_decimal, push_hex};
use crate::tracefs::hit::Value;
use crate::tracefs::quoting::{push_lossless, push_quoted};

/// What the kernel shows for a value that it could not read.
pub(super) const FAULT: &str = "(fault)";

/// The offsets of `common_type` and `common_pid` in `struct trace_entry`.
const COMMON_TYPE: usize = 0;
const COMMON_PID: usize = 4;

/// The size of an `int`, which is the narrowest type that holds an errno.
const INT_BITS: u8 = 32;
/// The size of a pointer on the machine that is traced, which is the one that we run on.
const POINTER_BITS: u8 = usize::BITS as u8;

/// The fields with which every record begins.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    /// The event's id, as in its `format` file.
    pub(crate) id: u16,
    pub(crate) thread: u32,
}

impl Header {
    pub(crate) fn of(record: &[u8]) -> Option<Self> {
        Some(Self {
            id: u16_at(record, COMMON_TYPE)?,
            thread: u32_at(record, COMMON_PID)?,
        })
    }
}

/// One record of an event.
#[derive(Clone, Copy)]
pub(super) struct Firing<'r> {
    pub(super) bytes: &'r [u8],
    pub(super) cpu: u32,
    pub(super) time: u64,
}

/// The records that a hit's values come from: its own, and for a paired return, its entry's.
#[derive(Clone, Copy)]
pub(super) struct Firings<'r> {
    pub(super) own: Firing<'r>,
    pub(super) entry: Option<Firing<'r>>,
}

/// One of the user's fields, and where the records have it.
#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) field: Field,
    /// Usually there is one. A path from `current` has one for each CPU of a bank, and `$latency`
    /// and a field with windows have none.
    pub(crate) slots: Vec<Slot>,
    /// One for each of its strings, if they are fetched in that way.
    pub(crate) windows: Vec<Window>,
    /// The length of a string that has no NUL, or of `:bytes`. For `:strings`, their pointers.
    pub(crate) length: Option<Slot>,
    /// For a `struct file *`, the name of the file.
    pub(crate) file_name: Option<Slot>,
    /// The object of a string that may be short, and so inside it.
    pub(crate) object: Option<Slot>,
    /// The pointers on the way to the value. If one is NULL, the value was not read.
    pub(crate) guards: Vec<Slot>,
    /// The last string of the record, if we have planted one. See `stored`.
    pub(crate) last_string: Option<Slot>,
}

/// A recorded string, without its NUL. The kernel gives one that it could not read no bytes at
/// all, and then this is `None`.
pub(super) fn string_in(content: &[u8]) -> Option<&[u8]> {
    if content.is_empty() {
        return None;
    }

    let end = memchr::memchr(0, content).unwrap_or(content.len());
    Some(&content[..end])
}

/// Cuts a word down to the size of an integer type, and extends its sign if the type has one.
pub(super) fn narrowed(word: u64, ty: Option<&FetchType>) -> i128 {
    let Some(&FetchType::Integer(notation, bits)) = ty else {
        return word.into();
    };

    let unused_bits = u64::BITS - u32::from(bits);
    let at_top = word << unused_bits;
    match notation {
        Notation::Signed => (at_top as i64 >> unused_bits).into(),
        Notation::Unsigned | Notation::Hex => (at_top >> unused_bits).into(),
    }
}

impl Column {
    /// The record that has this field, unless a NULL kept the kernel from reading it.
    pub(super) fn firing<'r>(&self, firings: Firings<'r>) -> Option<Firing<'r>> {
        let firing = match self.field.moment {
            Moment::Entry => firings.entry?,
            Moment::Hit | Moment::Span => firings.own,
        };

        let is_null = |guard: &Slot| guard.word(firing.bytes) == Some(0);
        if self.guards.iter().any(is_null) {
            return None;
        }
        Some(firing)
    }

    /// The slot that has the value, and its record. Of a bank's slots, the record's CPU picks one.
    pub(super) fn locate<'r>(&self, firings: Firings<'r>) -> Option<(&Slot, &'r [u8])> {
        let firing = self.firing(firings)?;
        let index = (firing.cpu as usize).checked_rem(self.slots.len())?;

        Some((&self.slots[index], firing.bytes))
    }

    /// Its value as a number of its type.
    pub(super) fn number(&self, firings: Firings<'_>) -> Option<i128> {
        if self.field.moment == Moment::Span {
            let latency = firings.own.time.saturating_sub(firings.entry?.time);
            return Some(latency.into());
        }

        let (slot, record) = self.locate(firings)?;
        let word = slot.word(record)?.wrapping_add_signed(self.field.addend);
        let number = narrowed(word, self.field.ty.as_ref());

        match self.field.form {
            Form::NetworkOrder(bits) => Some(swapped(number, bits)),
            _ => Some(number),
        }
    }

    /// Its string, or `None` if that could not be read.
    pub(super) fn text<'r>(&self, firings: Firings<'r>) -> Option<Text<'r>> {
        let record = self.firing(firings)?.bytes;
        if let Some(layout) = self.field.form.short_layout() {
            let object = self.object.as_ref()?.content(record)?;
            if !layout.is_long(object) {
                return layout.characters_in(object).map(Text::whole);
            }
        }

        let length = self.stated_length(record);

        // An empty string's pointer may lead nowhere.
        if length == Some(0) {
            return Some(Text::whole(&[]));
        }
        if let Some(window) = self.windows.first() {
            return window.text(record, length);
        }

        let (slot, _) = self.locate(firings)?;
        let text = match &self.last_string {
            Some(last) => stored_text(record, slot.bytes.start, last.bytes.start)?,
            None => Text::whole(string_in(slot.content(record)?)?),
        };

        Some(match length {
            Some(length) if length <= text.bytes.len() => Text::whole(&text.bytes[..length]),
            Some(_) => Text::cut(text.bytes),
            None => text,
        })
    }

    /// The length that a Go or Rust string says it has.
    fn stated_length(&self, record: &[u8]) -> Option<usize> {
        let length = self.length.as_ref()?.word(record)?;
        Some(usize::try_from(length).unwrap_or(usize::MAX))
    }

    /// Whether its string, or one of its strings, was cut short.
    pub(super) fn is_cut(&self, firings: Firings<'_>) -> bool {
        if let Some(is_cut) = self.is_form_cut(firings) {
            return is_cut;
        }
        if self.field.is_text() {
            return self.text(firings).is_some_and(|text| text.is_cut);
        }

        // A string that could not be read is shown as a fault, and not as cut.
        self.strings(firings).flatten().any(|text| text.is_cut)
    }

    /// The strings of an array of them. Any other field has none.
    fn strings<'r>(&self, firings: Firings<'r>) -> impl Iterator<Item = Option<Text<'r>>> {
        let count = match &self.field.ty {
            Some(FetchType::Array(element, length)) if element.is_string() => *length,
            _ => 0,
        };

        (0..count).map(move |index| match self.windows.get(usize::from(index)) {
            Some(window) => window.text(self.firing(firings)?.bytes, None),
            None => self.string_in_array(firings, index),
        })
    }

    /// The value, as the kernel's own output has it.
    ///
    /// `number` is the field's number, if it has one. `out` is an empty string to reuse.
    pub(super) fn value(
        &self,
        firings: Firings<'_>,
        number: Option<i128>,
        kallsyms: &Kallsyms,
        mut out: String,
    ) -> Value {
        if let Some(value) = self.value_in_form(firings) {
            return value;
        }
        let ty = self.field.ty.as_ref();

        if let Some(number) = number {
            if is_decimal(ty) || matches!(ty, Some(FetchType::Bitfield { .. })) {
                return Value::Number(number);
            }
            write_number(number, ty, kallsyms, &mut out);
        } else if let Some(FetchType::Array(element, length)) = ty {
            if element.is_string() {
                write_strings(self.strings(firings), &mut out);
            } else {
                self.write_numbers(firings, element, *length, kallsyms, &mut out);
            }
        } else if self.field.is_text()
            && let Some(text) = self.text(firings)
        {
            push_lossless(&mut out, text.bytes);
            return Value::Text(out);
        } else {
            out.push_str(FAULT);
        }

        Value::Other(out)
    }

    /// One of an array of strings that the kernel has read. The slot has a `__data_loc` for each.
    fn string_in_array<'r>(&self, firings: Firings<'r>, index: u8) -> Option<Text<'r>> {
        let (slot, record) = self.locate(firings)?;
        let data_loc = slot.bytes.start + usize::from(index) * size_of::<u32>();

        match &self.last_string {
            Some(last) => stored_text(record, data_loc, last.bytes.start),
            None => string_in(dynamic_content(record, data_loc, 0)?).map(Text::whole),
        }
    }

    /// Writes an array of numbers as `{1,2,3}`.
    fn write_numbers(
        &self,
        firings: Firings<'_>,
        element: &FetchType,
        length: u8,
        kallsyms: &Kallsyms,
        out: &mut String,
    ) {
        let Some((slot, record)) = self.locate(firings) else {
            return out.push_str(FAULT);
        };
        let Some(content) = slot.content(record) else {
            return out.push_str(FAULT);
        };
        let element_size = match element {
            FetchType::Integer(_, bits) => usize::from(*bits) / u8::BITS as usize,
            _ => slot.bytes.len() / usize::from(length).max(1),
        };

        out.push('{');
        for (index, bytes) in content.chunks_exact(element_size.max(1)).enumerate() {
            if index > 0 {
                out.push(',');
            }
            match little_endian(bytes) {
                Some(word) => {
                    write_number(narrowed(word, Some(element)), Some(element), kallsyms, out)
                }
                None => out.push_str(FAULT),
            }
        }
        out.push('}');
    }

    /// Writes what a number stands for, if anything, into an empty string.
    pub(super) fn write_constant_name(&self, number: i128, is_kernel: bool, out: &mut String) {
        if let Meaning::Enumeration(enumerators) = &self.field.meaning {
            enumeration::write_name(enumerators, number, out);
        } else if let Some(labels) = &self.field.labels {
            labels.write_name(number, out);
        }

        if out.is_empty() {
            out.extend(self.errno_name(number, is_kernel));
        }
    }

    /// The name of the file that a `struct file *` points to, if it could be read in full.
    pub(super) fn name_of_file<'r>(&self, firings: Firings<'r>, pointer: i128) -> Option<&'r [u8]> {
        let slot = self.file_name.as_ref()?;
        let last = self.last_string.as_ref()?;
        if pointer == 0 || self.errno_name(pointer, true).is_some() {
            return None;
        }

        let record = self.firing(firings)?.bytes;
        let text = stored_text(record, slot.bytes.start, last.bytes.start)?;
        (!text.is_cut).then_some(text.bytes)
    }

    fn errno_name(&self, number: i128, is_kernel: bool) -> Option<&'static str> {
        // A program's -1 is not EPERM. It means that the reason is in `errno`.
        let status = self.as_status(number)?;
        if status == -1 && !is_kernel {
            return None;
        }
        errno::name(-status)
    }

    /// The number as a signed one, if this field may hold a negative errno.
    fn as_status(&self, number: i128) -> Option<i128> {
        // An error pointer is a word near the top of the address space. See IS_ERR_VALUE().
        let as_negative = number - (1 << POINTER_BITS);

        match (&self.field.meaning, &self.field.ty) {
            (Meaning::Status, Some(FetchType::Integer(Notation::Signed, INT_BITS..))) => {
                Some(number)
            }
            (Meaning::Status, None) => Some(as_negative),
            (
                Meaning::Status | Meaning::Pointer { .. },
                Some(FetchType::Integer(_, POINTER_BITS)),
            ) => Some(as_negative),
            _ => None,
        }
    }
}

fn is_decimal(ty: Option<&FetchType>) -> bool {
    matches!(
        ty,
        Some(FetchType::Integer(Notation::Signed | Notation::Unsigned, _))
    )
}

/// Writes an array of strings as `{"a","b"...,(fault)}`.
fn write_strings<'r>(strings: impl Iterator<Item = Option<Text<'r>>>, out: &mut String) {
    out.push('{');
    for (index, text) in strings.enumerate() {
        if index > 0 {
            out.push(',');
        }
        let Some(text) = text else {
            out.push_str(FAULT);
            continue;
        };

        let mut decoded = String::new();
        push_lossless(&mut decoded, text.bytes);
        push_quoted(out, &decoded);
        if text.is_cut {
            out.push_str("...");
        }
    }
    out.push('}');
}

/// Writes a number as the kernel prints its type.
fn write_number(number: i128, ty: Option<&FetchType>, kallsyms: &Kallsyms, out: &mut String) {
    match ty {
        Some(FetchType::Symbol) => kallsyms.write_place(RuntimeAddress(number as u64), out),
        Some(FetchType::Char) => out.extend(['\'', char::from(number as u8), '\'']),
        _ if is_decimal(ty) => push_decimal(out, number, 0),
        _ => push_hex(out, number as u64),
    }
}
