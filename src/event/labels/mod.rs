//! The names that the kernel has for the numbers in a tracepoint's fields.
//!
//! ```text
//! print fmt: "state=%s", __print_symbolic(REC->state, { 7, "TCP_CLOSE" }, { 10, "TCP_LISTEN" })
//! ```
//!
//! A number's name is the text that the kernel prints for it. That is found by evaluating the
//! argument as C does, so masks, shifts and `?:` need no rules of their own. An argument that is
//! not understood in full gives no name. The numbers of system calls are named from a table.

mod expression;
mod integer;
mod parser;
#[cfg(test)]
mod tests;

use std::ffi::c_long;

use rustc_hash::FxHashMap;

use expression::Text;
use integer::IntegerType;
pub(crate) use parser::Dialect;

use super::print_format::{self, Part};
use super::{FetchType, errno};
use crate::arch::Facts;
use crate::base::text::is_identifier;

/// No architecture that we know has a system call with so high a number.
const MAX_SYSTEM_CALLS: c_long = 1024;

/// The names of one field's numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Labels {
    /// The type that the field is recorded as.
    ty: IntegerType,
    source: Source,
    constants: Vec<(i128, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    Printed(Phrases),
    /// The constants are the whole table.
    SystemCalls {
        need_native_caller: bool,
    },
}

/// What a print format makes of one field. A phrase is a run of `%s` with nothing between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Phrases(Vec<Vec<Text>>);

/// The phrases of each field that a print format looks up in a table.
pub(super) fn printed<'t>(format: &'t str, dialect: &Dialect<'_>) -> FxHashMap<&'t str, Phrases> {
    let parse = |part: &Part<'t>| match part {
        Part::Conversion { letters, argument } if letters == "s" => {
            parser::parse(argument, dialect)
        }
        _ => None,
    };
    let parts = print_format::parts(format).unwrap_or_default();
    let texts: Vec<_> = parts.iter().map(parse).collect();

    let field_of = |text: &Option<(&'t str, Text)>| text.as_ref().map(|(field, _)| *field);
    let mut of_fields: FxHashMap<_, Phrases> = FxHashMap::default();

    for run in texts.chunk_by(|a, b| field_of(a) == field_of(b)) {
        let phrase: Vec<_> = run.iter().flatten().map(|(_, text)| text.clone()).collect();

        // Without a table, a `?:` may only be choosing punctuation.
        if let Some(field) = field_of(&run[0])
            && phrase.iter().any(|text| !text.tables().is_empty())
        {
            of_fields.entry(field).or_default().0.push(phrase);
        }
    }
    of_fields
}

impl Phrases {
    pub(super) fn into_labels(self, bits: u8, is_signed: bool) -> Labels {
        let ty = IntegerType { bits, is_signed };

        Labels {
            ty,
            constants: self.constants(ty),
            source: Source::Printed(self),
        }
    }

    /// The names that stand for one value of the field, or for some of its bits.
    fn constants(&self, ty: IntegerType) -> Vec<(i128, String)> {
        let mut constants = Vec::new();

        for phrase in &self.0 {
            let mut numbers = Vec::new();
            for table in phrase.iter().flat_map(Text::tables) {
                // A symbol for a part of the field goes with many numbers, which `==` would miss.
                if table.delimiter.is_some() || table.subject.is_whole_field(ty.bits) {
                    numbers.extend(table.entries.iter().map(|(value, _)| (*value, table)));
                }
                // No flag at all may have a name too, as the `R` of a task's state.
                if table.delimiter.is_some() {
                    numbers.push((0, table));
                }
            }

            for (number, table) in numbers {
                let mut name = String::new();
                let field = ty.of(number);
                write_phrase(phrase, field.value, ty, &mut name);

                // This leaves out a table whose subject is shifted.
                let subject = table.subject.value(Some(field));
                if subject.is_some_and(|it| table.ty.of(it.value).value == number) {
                    constants.push((field.value, name));
                }
            }
        }

        constants.sort();
        constants.dedup();
        let is_usable = |(value, name): &&(i128, String)| {
            // A condition has `-ENOENT` for what a table may call `ENOENT`.
            let is_errno = *value < 0 && errno::number(name).is_some();
            let namesakes = constants.iter().filter(|(_, other)| other == name);
            is_identifier(name) && !is_errno && namesakes.count() == 1
        };
        constants.iter().filter(is_usable).cloned().collect()
    }
}

/// Appends a phrase after a space, unless some of it has no name.
fn write_phrase(phrase: &[Text], number: i128, ty: IntegerType, out: &mut String) {
    let start = out.len();
    if start > 0 {
        out.push(' ');
    }

    let field = ty.of(number);
    match phrase.iter().try_for_each(|text| text.write(field, out)) {
        Some(()) => out.truncate(out.trim_end().len()),
        None => out.truncate(start),
    }
}

impl Labels {
    /// The system calls of an architecture, for a field of so many bits. `need_native_caller` says
    /// that the event also records the calls of 32-bit programs, whose numbers mean other calls.
    pub(crate) fn of_system_calls(facts: &Facts, bits: u8, need_native_caller: bool) -> Self {
        let entry = |number: c_long| {
            let name = (facts.system_call)(number)?;
            Some((number.into(), name.into()))
        };

        Self {
            ty: IntegerType::signed(bits),
            source: Source::SystemCalls { need_native_caller },
            constants: (0..MAX_SYSTEM_CALLS).filter_map(entry).collect(),
        }
    }

    /// Writes the name of a number, if it has one, into an empty string.
    pub(crate) fn write_name(&self, number: i128, out: &mut String) {
        match &self.source {
            Source::Printed(phrases) => {
                for phrase in &phrases.0 {
                    write_phrase(phrase, number, self.ty, out);
                }
            }
            Source::SystemCalls { .. } => {
                if let Ok(index) = self.constants.binary_search_by_key(&number, |it| it.0) {
                    out.push_str(&self.constants[index].1);
                }
            }
        }
    }

    /// The names that a condition can use, with their values, in the order of those.
    pub(crate) fn constants(&self) -> &[(i128, String)] {
        &self.constants
    }

    /// Whether they still hold for the field if it is shown as another type.
    pub(crate) fn suit(&self, ty: &FetchType) -> bool {
        matches!(ty, FetchType::Integer(_, bits) if *bits == self.ty.bits)
    }

    /// Whether they hold only for a program that is as wide as the kernel.
    pub(crate) fn need_native_caller(&self) -> bool {
        matches!(
            self.source,
            Source::SystemCalls {
                need_native_caller: true
            }
        )
    }
}
