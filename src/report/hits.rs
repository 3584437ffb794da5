//! Prints hits one by one, as text or as JSON.

use std::io::{self, Write};

use super::Style;
use super::frames::write_stack;
use super::saved;
use super::tree::write_call;
use crate::trace::Stack;
use crate::tracefs::Hit;

/// Prints each hit as it comes.
#[derive(Debug)]
pub struct HitWriter {
    /// It is set if the style is JSON.
    json: Option<saved::Writer>,
    /// Kept between hits, so that a line of text needs no allocation.
    line: String,
}

impl HitWriter {
    /// Returns a writer of [`Style::Json`], or else of text.
    pub fn new(style: Style) -> Self {
        Self {
            json: (style == Style::Json).then(saved::Writer::default),
            line: String::new(),
        }
    }

    /// Returns the writer of JSON, which must be told what a replay needs beside the hits.
    pub fn json(&mut self) -> Option<&mut saved::Writer> {
        self.json.as_mut()
    }

    /// Writes one hit, with its stack and its call if it has those.
    pub fn write(
        &mut self,
        out: &mut impl Write,
        hit: &Hit,
        stack: Option<&Stack>,
    ) -> io::Result<()> {
        if let Some(json) = &mut self.json {
            return json.write(out, hit, stack);
        }

        self.line.clear();
        hit.write_text(&mut self.line);
        self.line.push('\n');
        out.write_all(self.line.as_bytes())?;

        if let Some(stack) = stack {
            write_stack(out, stack)?;
        }
        match &hit.call {
            Some(call) => write_call(out, call),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::report::testing::{hit, stack, text_of};
    use crate::tracefs::Value;

    #[test]
    fn a_hit_in_text_is_followed_by_its_frames() {
        let read = hit("read", &[("fd", Value::Number(3))]);
        let stack = stack(&["read", "main"]);

        let text = text_of(|out| HitWriter::new(Style::Text).write(out, &read, Some(&stack)));
        assert_eq!(
            text,
            "app-7 [000] 0.000000: read: fd=3\n\tread+0x4\n\tmain+0x4\n"
        );
    }

    #[test]
    fn json_names_the_values_that_were_cut() {
        let mut open = hit("open", &[("path", Value::Text("/a".into()))]);
        open.cut.push("path".into());

        let line = text_of(|out| HitWriter::new(Style::Json).write(out, &open, None));
        let record: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(record["args"], json!({ "path": "/a" }));
        assert_eq!(record["cut"], json!(["path"]));
    }
}
