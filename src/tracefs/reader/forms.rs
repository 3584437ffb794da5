//! Puts IP addresses, bytes and arrays of strings into shape.

use std::fmt::Write;
use std::net::IpAddr;

use super::column::{Column, FAULT, Firings, narrowed};
use super::stored::stored_text;
use super::window::Text;
use crate::event::form::{MAX_BYTES, MAX_STRINGS, swapped};
use crate::event::{Fetch, FetchType, Field, Form};
use crate::tracefs::hit::Value;
use crate::tracefs::quoting::push_lossless;

/// The strings of an array, up to its NULL. One that could not be read is `None`.
struct Strings<'r> {
    texts: Vec<Option<Text<'r>>>,
    /// Whether the array has more than were recorded.
    has_more: bool,
}

impl Column {
    /// The value, if it has one of the forms of this file.
    pub(super) fn value_in_form(&self, firings: Firings<'_>) -> Option<Value> {
        let value = match &self.field.form {
            Form::Plain | Form::NetworkOrder(_) | Form::MaybeShort(..) => return None,
            Form::IpAddress => {
                let address = self.ip_address(firings);
                address.map(|address| Value::Other(address.to_string()))
            }
            Form::Bytes(length) => {
                let data = self.bytes(firings, length);
                data.map(|data| Value::Other(in_hex(data.bytes)))
            }
            Form::Strings => {
                let strings = self.strings_to_null(firings);
                strings.map(|strings| Value::List(strings.texts.into_iter().map(element).collect()))
            }
        };

        Some(value.unwrap_or_else(|| Value::Other(FAULT.into())))
    }

    /// Whether bytes or an array of strings were cut short. It is `None` for any other field.
    pub(super) fn is_form_cut(&self, firings: Firings<'_>) -> Option<bool> {
        match &self.field.form {
            Form::Bytes(length) => {
                Some(self.bytes(firings, length).is_some_and(|data| data.is_cut))
            }
            Form::Strings => Some(self.strings_to_null(firings).is_some_and(|strings| {
                strings.has_more || strings.texts.iter().flatten().any(|text| text.is_cut)
            })),
            _ => None,
        }
    }

    /// The text that a condition tests: a string itself, the hex digits of bytes, or the strings of
    /// an array with spaces between them. `buffer` holds what is not in the record.
    pub(super) fn compared_text<'t>(
        &self,
        firings: Firings<'t>,
        buffer: &'t mut Vec<u8>,
    ) -> Option<Text<'t>> {
        let is_cut = match &self.field.form {
            Form::Bytes(length) => {
                let data = self.bytes(firings, length)?;
                buffer.extend(in_hex(data.bytes).bytes());
                data.is_cut
            }
            Form::Strings => self.strings_to_null(firings)?.join_into(buffer),
            _ => return self.text(firings),
        };

        Some(Text {
            bytes: buffer,
            is_cut,
        })
    }

    pub(super) fn ip_address(&self, firings: Firings<'_>) -> Option<IpAddr> {
        if !matches!(self.field.ty, Some(FetchType::Array(..))) {
            let recorded = self.number(firings)? as u32;
            return Some(recorded.to_le_bytes().into());
        }

        let (slot, record) = self.locate(firings)?;
        let octets: [u8; 16] = slot.content(record)?.try_into().ok()?;
        Some(octets.into())
    }

    /// As many of the copied bytes as the length says. A negative length gives none, and is cut.
    fn bytes<'r>(&self, firings: Firings<'r>, length: &Field) -> Option<Text<'r>> {
        let (slot, record) = self.locate(firings)?;
        let copied = slot.content(record)?;

        let Ok(wanted) = usize::try_from(self.length_in(record, length)?) else {
            return Some(Text::cut(&[]));
        };
        let size = wanted.min(copied.len()).min(MAX_BYTES);
        Some(Text {
            bytes: &copied[..size],
            is_cut: size < wanted,
        })
    }

    fn length_in(&self, record: &[u8], length: &Field) -> Option<i128> {
        let word = match (&self.length, &length.fetch) {
            (Some(slot), _) => slot.word(record)?,
            (None, Fetch::Immediate(constant)) => *constant as u64,
            (None, _) => return None,
        };
        let number = narrowed(word.wrapping_add_signed(length.addend), length.ty.as_ref());

        match length.form {
            Form::NetworkOrder(bits) => Some(swapped(number, bits)),
            _ => Some(number),
        }
    }

    fn strings_to_null<'r>(&self, firings: Firings<'r>) -> Option<Strings<'r>> {
        let record = self.firing(firings)?.bytes;
        let most = usize::from(MAX_STRINGS);

        let pointers = self.length.as_ref()?.content(record)?;
        let mut each_pointer = pointers.chunks((pointers.len() / (most + 1)).max(1));
        let null = each_pointer.position(|pointer| pointer.iter().all(|&byte| byte == 0));

        let text = |index: usize| match self.windows.get(index) {
            Some(window) => window.text(record, None),
            None => {
                let last = self.last_string.as_ref()?;
                stored_text(record, self.slots.get(index)?.bytes.start, last.bytes.start)
            }
        };
        Some(Strings {
            texts: (0..null.unwrap_or(most)).map(text).collect(),
            has_more: null.is_none(),
        })
    }
}

impl Strings<'_> {
    /// Joins the strings as far as they are known. Returns whether the rest is unknown.
    fn join_into(&self, buffer: &mut Vec<u8>) -> bool {
        for (index, text) in self.texts.iter().enumerate() {
            if index > 0 {
                buffer.push(b' ');
            }

            let Some(text) = text else { return true };
            buffer.extend(text.bytes);
            if text.is_cut {
                return true;
            }
        }
        self.has_more
    }
}

/// One element of a list, and whether it was cut.
fn element(text: Option<Text<'_>>) -> (Value, bool) {
    let Some(text) = text else {
        return (Value::Other(FAULT.into()), false);
    };

    let mut decoded = String::new();
    push_lossless(&mut decoded, text.bytes);
    (Value::Text(decoded), text.is_cut)
}

fn in_hex(bytes: &[u8]) -> String {
    let mut digits = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        _ = write!(digits, "{byte:02x}");
    }
    digits
}
