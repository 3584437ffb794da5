//! JSON that is safe to show on a terminal.

use std::io::{self, Write};

use serde::Serialize;

use super::text::is_hostile;

/// serde_json only escapes the C0 control characters. This formatter also escapes the others that a
/// terminal acts on, such as the C1 controls and the bidirectional overrides.
struct Formatter;

impl serde_json::ser::Formatter for Formatter {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        out: &mut W,
        mut rest: &str,
    ) -> io::Result<()> {
        while let Some((at, hostile)) = rest.char_indices().find(|&(_, c)| is_hostile(c)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(hostile))?;
            rest = &rest[at + hostile.len_utf8()..];
        }
        out.write_all(rest.as_bytes())
    }
}

/// Writes a value on one line, without the newline.
pub fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut serializer = serde_json::Serializer::with_formatter(out, Formatter);
    Ok(value.serialize(&mut serializer)?)
}

/// Writes a value as a whole line.
pub fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    write(out, value)?;
    writeln!(out)
}

/// As [`write`], for one of our own records.
pub(crate) fn to_string(value: &impl Serialize) -> String {
    const USUAL_SIZE: usize = 128;
    let mut bytes = Vec::with_capacity(USUAL_SIZE);

    // Neither step can fail: a Vec takes every write, our records have only strings as keys, and
    // JSON is UTF-8.
    _ = write(&mut bytes, value);
    String::from_utf8(bytes).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_a_terminal_acts_on_is_escaped() {
        assert_eq!(
            super::to_string(&"é\u{1b}\u{9b}\u{202e}\""),
            r#""é\u001b\u009b\u202e\"""#
        );
    }
}
