//! Gets a tracepoint's fields back from its text, by running its `print fmt` backwards.
//!
//! ```text
//! print fmt: "comm=%s pid=%d state=%s", REC->comm, REC->pid, __print_flags(REC->state, ...)
//! ```
//!
//! A field can be had only if some conversion prints it as it is. Here `state` cannot.

use super::probe_text::decimal;
use crate::base::text::{is_identifier, is_identifier_char};
use crate::event::print_format::{self, Part};

/// The most pieces of a format. It bounds the recursion of [`PrintFormat::read`].
const MAX_PIECES: usize = 256;

/// How many ways to split one line are tried.
const MAX_ATTEMPTS: usize = 4096;

/// The letters of `sched_switch`'s `prev_state`, from bit 0 up. See task_index_to_char().
const TASK_STATES: &str = "SDTtXZPI+";

/// How a field is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Number {
        radix: u32,
    },
    /// `%p`, which the kernel may hash.
    Pointer,
    Text,
    /// `%ps` and its kin.
    Symbol,
    TaskState,
}

/// A field's value in one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Printed<'l> {
    Word(u64),
    Text(&'l str),
    /// A pointer that the kernel has withheld.
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
enum Piece {
    Literal(String),
    Field(String, Form),
    /// Something that was worked out from the fields.
    Other,
}

#[derive(Debug)]
pub(super) struct PrintFormat(Vec<Piece>);

impl PrintFormat {
    /// Parses what follows `print fmt:`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut format = Self(Vec::new());

        for part in print_format::parts(text)? {
            match part {
                Part::Literal(literal) => format.push_literal(&literal),
                Part::Conversion { letters, argument } => {
                    format.push_conversion(match (field_in(argument), form_of(&letters)) {
                        (Some(name), Some(form)) => Piece::Field(name.into(), form),
                        _ => Piece::Other,
                    });
                }
            }
        }

        format.find_task_state();
        (format.0.len() <= MAX_PIECES).then_some(format)
    }

    fn push_literal(&mut self, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece::Literal(literal)) => literal.push_str(text),
            _ => self.0.push(Piece::Literal(text.into())),
        }
    }

    /// Nothing tells where one of two adjacent conversions ends, so neither can be read.
    fn push_conversion(&mut self, piece: Piece) {
        match self.0.last_mut() {
            None | Some(Piece::Literal(_)) => self.0.push(piece),
            Some(previous) => *previous = Piece::Other,
        }
    }

    /// Most questions about scheduling test `prev_state`, which is printed as letters.
    fn find_task_state(&mut self) {
        for index in 1..self.0.len() {
            if let (Piece::Literal(label), Piece::Other) = (&self.0[index - 1], &self.0[index])
                && label.ends_with(" prev_state=")
            {
                self.0[index] = Piece::Field("prev_state".into(), Form::TaskState);
            }
        }
    }

    /// Returns the fields that can be read, in the order in which they are printed.
    pub(super) fn fields(&self) -> impl Iterator<Item = (&str, Form)> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Field(name, form) => Some((name.as_str(), *form)),
            _ => None,
        })
    }

    /// Returns the value of each of [`Self::fields`], if the text fits the format.
    pub(super) fn read<'l>(&self, text: &'l str) -> Option<Vec<Printed<'l>>> {
        let mut attempts_left = MAX_ATTEMPTS;
        let mut values = read_pieces(&self.0, text, &mut attempts_left)?;
        values.reverse();
        Some(values)
    }
}

/// Returns the values in reverse. A string may hold the text that follows it, so this backtracks.
fn read_pieces<'l>(
    pieces: &[Piece],
    text: &'l str,
    attempts_left: &mut usize,
) -> Option<Vec<Printed<'l>>> {
    let (piece, later) = match pieces {
        [] => return text.is_empty().then(Vec::new),
        [Piece::Literal(literal), later @ ..] => {
            return read_pieces(later, text.strip_prefix(literal.as_str())?, attempts_left);
        }
        [piece, later @ ..] => (piece, later),
    };

    let ends: Vec<_> = match later.first() {
        Some(Piece::Literal(next)) => text.match_indices(next.as_str()).map(|it| it.0).collect(),
        _ => vec![text.len()],
    };

    for end in ends {
        *attempts_left = attempts_left.checked_sub(1)?;

        let value = match piece {
            Piece::Field(_, form) => match form.read(&text[..end]) {
                Some(value) => Some(value),
                None => continue,
            },
            _ => None,
        };
        if let Some(mut values) = read_pieces(later, &text[end..], attempts_left) {
            values.extend(value);
            return Some(values);
        }
    }
    None
}

impl Form {
    fn read(self, text: &str) -> Option<Printed<'_>> {
        let word = match self {
            Self::Text => return Some(Printed::Text(text)),
            Self::Symbol => return Some(Printed::Text(text.trim_ascii_end())),
            Self::Pointer if text.trim_start().starts_with('(') => return Some(Printed::Unknown),
            Self::Pointer => word_in(text, 16)?,
            Self::Number { radix } => word_in(text, radix)?,
            Self::TaskState => task_state(text)?,
        };
        Some(Printed::Word(word))
    }
}

pub(super) fn word_in(text: &str, radix: u32) -> Option<u64> {
    let text = text.trim();
    match radix {
        10 => decimal(text).map(|number| number as u64),
        _ => u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), radix).ok(),
    }
}

fn task_state(letters: &str) -> Option<u64> {
    let mut state = 0;
    for letter in letters.chars().filter(|letter| !"R|".contains(*letter)) {
        state |= 1 << TASK_STATES.find(letter)?;
    }
    Some(state)
}

fn form_of(conversion: &str) -> Option<Form> {
    match conversion {
        "d" | "i" | "u" => Some(Form::Number { radix: 10 }),
        "x" | "X" | "px" => Some(Form::Number { radix: 16 }),
        "o" => Some(Form::Number { radix: 8 }),
        "p" => Some(Form::Pointer),
        "s" => Some(Form::Text),
        "ps" | "pS" | "pf" | "pF" => Some(Form::Symbol),
        _ => None,
    }
}

/// The field that an argument consists of, apart from casts and brackets.
fn field_in(argument: &str) -> Option<&str> {
    let (before, name) = ["REC->", "__get_str(", "__get_rel_str("]
        .into_iter()
        .find_map(|start| argument.split_once(start))?;
    let name = name.trim_end_matches([')', ' ']);

    // A name right before a bracket is that of a function, and a star after one dereferences.
    let is_call = before.split_inclusive('(').any(|part| {
        part.trim_end_matches(['(', ' '])
            .ends_with(is_identifier_char)
    });
    let is_cast = before
        .chars()
        .all(|c| is_identifier_char(c) || " ()*".contains(c));
    let is_plain = is_cast && !is_call && !before.trim_end_matches(['(', ' ']).ends_with('*');

    Some(name).filter(|name| is_plain && is_identifier(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_are_printed_as_they_are_come_back() {
        let format = PrintFormat::parse(
            r#""%s %d%% dev=%d,%d %-*s at=%llx prev_state=%s%s f=%s", __get_str(comm),
            ((int)REC->n), ((unsigned) ((REC->dev) >> 20)), MINOR(REC->dev), 3, REC->tag,
            (unsigned long long)REC->at, REC->prev_state ? "," : "R", "",
            __print_flags(REC->f, "|", { 1, "A" })"#,
        )
        .unwrap();

        let names: Vec<_> = format.fields().map(|(name, _)| name).collect();
        assert_eq!(names, ["comm", "n", "tag", "at", "prev_state"]);

        let values = format.read("a b -2% dev=8,1 tag at=ff prev_state=R+ f=A");
        let expected = [
            Printed::Text("a b"),
            Printed::Word(-2_i64 as u64),
            Printed::Text("tag"),
            Printed::Word(0xff),
            Printed::Word(0x100),
        ];
        assert_eq!(values.unwrap(), expected);
        assert_eq!(format.read("a b -2% dev=8,1 tag at=f"), None);
    }
}
