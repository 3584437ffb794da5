//! One field of a hit: its value in the records, and how that is shown.

use std::fmt::Write;

use super::kallsyms::Kallsyms;
use crate::base::address::RuntimeAddress;
use crate::event::schema::{Slot, dynamic_content, little_endian};
use crate::event::{FetchType, Field, Meaning, Moment, Notation, errno};
use crate::tracefs::digits::{push_decimal, push_hex};
use crate::tracefs::hit::Value;

const FAULT: &str = "(fault)";

/// One record of an event.
#[derive(Clone, Copy)]
pub(super) struct Firing<'r> {
    pub(super) bytes: &'r [u8],
    pub(super) cpu: u32,
    pub(super) time: u64,
}

/// A hit's own record, and for a return, that of its entry.
#[derive(Clone, Copy)]
pub(super) struct Firings<'r> {
    pub(super) own: Firing<'r>,
    pub(super) entry: Option<Firing<'r>>,
}

#[derive(Debug)]
pub(crate) struct Column {
    pub(crate) field: Field,
    /// One, or one for each CPU.
    pub(crate) slots: Vec<Slot>,
    /// The length of a string that has no NUL.
    pub(crate) length: Option<Slot>,
}

/// A string's bytes, or nothing if it could not be read.
pub(super) fn string_in(content: &[u8]) -> Option<&[u8]> {
    (!content.is_empty()).then(|| &content[..memchr::memchr(0, content).unwrap_or(content.len())])
}

/// The low bits of a word, as a type has them.
fn narrowed(word: u64, ty: Option<&FetchType>) -> i128 {
    match ty {
        Some(&FetchType::Integer(Notation::Signed, bits)) => {
            ((word << (64 - bits)) as i64 >> (64 - bits)).into()
        }
        Some(&FetchType::Integer(_, bits)) => (word << (64 - bits) >> (64 - bits)).into(),
        _ => word.into(),
    }
}

impl Column {
    fn place<'r>(&self, firings: Firings<'r>) -> Option<(&Slot, &'r [u8])> {
        let firing = if self.field.moment == Moment::Entry { firings.entry? } else { firings.own };
        Some((self.slots.get(if self.slots.len() > 1 { firing.cpu as usize } else { 0 })?, firing.bytes))
    }

    pub(super) fn number(&self, firings: Firings<'_>) -> Option<i128> {
        if self.field.moment == Moment::Span {
            return Some(firings.own.time.saturating_sub(firings.entry?.time).into());
        }
        let (slot, record) = self.place(firings)?;
        Some(narrowed(slot.word(record)?.wrapping_add_signed(self.field.addend), self.field.ty.as_ref()))
    }

    pub(super) fn text<'r>(&self, firings: Firings<'r>) -> Option<&'r [u8]> {
        let (slot, record) = self.place(firings)?;
        let length = self
            .length
            .as_ref()
            .and_then(|slot| slot.word(record))
            .map_or(usize::MAX, |length| length as usize);
        // An empty string's pointer may lead nowhere.
        let text = string_in(slot.content(record)?).or((length == 0).then_some(&[]))?;
        Some(&text[..text.len().min(length)])
    }

    /// The value, as the kernel's own output has it. `number` is that of a field that has one.
    pub(super) fn value(
        &self,
        firings: Firings<'_>,
        number: Option<i128>,
        kallsyms: &Kallsyms,
        mut out: String,
    ) -> Value {
        match (&self.field.ty, number) {
            (
                Some(
                    FetchType::Integer(Notation::Signed | Notation::Unsigned, _) | FetchType::Bitfield { .. },
                ),
                Some(number),
            ) => {
                return Value::Number(number);
            }
            (ty, Some(number)) => write_number(number, ty.as_ref(), kallsyms, &mut out),
            (Some(FetchType::Array(element, _)), None) => {
                self.write_array(firings, element, kallsyms, &mut out)
            }
            (_, None) => match self.text(firings).filter(|_| self.field.is_text()) {
                Some(text) => return Value::Text(out + &String::from_utf8_lossy(text)),
                None => out.push_str(FAULT),
            },
        }
        Value::Other(out)
    }

    fn write_array(&self, firings: Firings<'_>, element: &FetchType, kallsyms: &Kallsyms, out: &mut String) {
        let Some((slot, record)) = self.place(firings) else { return out.push_str(FAULT) };
        let content = if element.is_string() { record.get(slot.bytes.clone()) } else { slot.content(record) };
        let size = match (element, &self.field.ty) {
            (FetchType::Integer(_, bits), _) => usize::from(bits / 8),
            (_, Some(FetchType::Array(_, length))) => slot.bytes.len() / usize::from(*length).max(1),
            _ => 1,
        };
        out.push('{');
        for (index, bytes) in content.unwrap_or_default().chunks_exact(size.max(1)).enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            if !element.is_string() {
                write_number(
                    narrowed(little_endian(bytes).unwrap_or(0), Some(element)),
                    Some(element),
                    kallsyms,
                    out,
                );
                continue;
            }
            _ = match dynamic_content(record, slot.bytes.start + index * size, 0).and_then(string_in) {
                Some(text) => write!(out, "\"{}\"", String::from_utf8_lossy(text).replace('"', "\\x22")),
                None => write!(out, "{FAULT}"),
            };
        }
        out.push('}');
    }

    /// The enumerator or the errno that a number is.
    pub(super) fn constant_name(&self, number: i128, is_kernel: bool) -> Option<&str> {
        let word = 8 * size_of::<usize>() as u8;
        let signed = match (&self.field.meaning, &self.field.ty) {
            (Meaning::Enumeration(all), _) => {
                return all.iter().find(|each| each.0 == number).map(|each| each.1.as_str());
            }
            (Meaning::Status, Some(FetchType::Integer(Notation::Signed, 32..))) => number,
            (Meaning::Status | Meaning::Pointer { .. }, Some(FetchType::Integer(_, bits)))
                if *bits == word =>
            {
                number - (1 << word)
            }
            (Meaning::Status, None) => number - (1 << word),
            _ => return None,
        };
        // A program's -1 means that errno is elsewhere.
        errno::name(-signed).filter(|_| is_kernel || signed != -1)
    }
}

fn write_number(number: i128, ty: Option<&FetchType>, kallsyms: &Kallsyms, out: &mut String) {
    match ty {
        Some(FetchType::Symbol) => kallsyms.write_place(RuntimeAddress(number as u64), out),
        Some(FetchType::Char) => out.extend(['\'', char::from(number as u8), '\'']),
        Some(FetchType::Integer(Notation::Signed | Notation::Unsigned, _)) => push_decimal(out, number, 0),
        _ => push_hex(out, number as u64),
    }
}
