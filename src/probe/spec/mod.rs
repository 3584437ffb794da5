//! Parses and prints specs: `[[GROUP:]EVENT=]POINT [ARG...] [if CONDITION]`.
//!
//! The parsers work on slices of the spec, and most return what they have parsed together with the
//! text that follows it. An error holds the slice at fault, whose address gives the column.

mod access;
mod argument;
mod bpftrace;
mod brackets;
mod condition;
mod list;
mod point;
mod point_parser;

use std::fmt;

pub(crate) use access::{Access, Root, Step};
pub(crate) use argument::{Argument, Cast, Length, Operand, View};
pub(crate) use bpftrace::BpftraceProbe;
pub(crate) use condition::{Compared, Comparison, Constant};
pub use list::read_spec_list;
pub(crate) use point::{Named, Point, Position, Qualifier};

use crate::base::finding::{Code, Finding};
use crate::base::limits;
use crate::base::text::{is_identifier, is_identifier_char};
use crate::event::{Condition, MAX_EVENT_NAME};

/// A parsed spec. `func` and `func+0` are different specs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProbeSpec {
    /// The event's group, if the user chose one.
    pub(crate) group: Option<String>,
    /// The event's name, if the user chose one.
    pub(crate) event: Option<String>,
    pub(crate) point: Point,
    pub(crate) trigger: Trigger,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) condition: Option<Condition<Comparison>>,
}

/// When the probe fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trigger {
    /// When the point is reached.
    Reach,
    /// `%return`: when the function returns, by a kretprobe or uretprobe.
    Return,
    /// `%exit`: at each instruction that leaves the function, by ordinary probes.
    Exit,
}

impl Trigger {
    fn suffix(self) -> &'static str {
        match self {
            Self::Reach => "",
            Self::Return => "%return",
            Self::Exit => "%exit",
        }
    }
}

/// A syntax error.
#[derive(Debug)]
struct Malformed<'a> {
    /// A slice of the spec that starts where the error is.
    at: &'a str,
    problem: String,
}

/// Something that was parsed from the start of a text, and the rest of that text.
type Parsed<'a, T> = Result<(T, &'a str), Malformed<'a>>;

fn malformed<T>(at: &str, problem: impl Into<String>) -> Result<T, Malformed<'_>> {
    Err(Malformed {
        at,
        problem: problem.into(),
    })
}

impl Malformed<'_> {
    /// The refusal for this error in `spec`, with its column in characters, counted from 1.
    fn into_finding(self, spec: &str) -> Finding {
        let offset = self.at.as_ptr().addr().wrapping_sub(spec.as_ptr().addr());
        let before = spec.get(..offset).unwrap_or_default();
        let column = before.chars().count() + 1;

        Finding::error(Code::BadSpec, format!("column {column}: {}", self.problem))
    }
}

/// Parses a condition that stands by itself, without a spec and its `if`.
#[cfg(feature = "report")]
pub(crate) fn parse_condition(text: &str) -> Result<Condition<Comparison>, Finding> {
    if text.len() > limits::SPEC_LENGTH {
        let message = format!("it passes the limit of {} bytes", limits::SPEC_LENGTH);
        return Err(Finding::error(Code::BadSpec, message));
    }

    condition::parse(text).map_err(|error| error.into_finding(text))
}

impl ProbeSpec {
    /// Parses a spec. `is_exact_name` tells whether the binary has a symbol of some name. A point
    /// that is such a name means that symbol, even if it looks like other syntax.
    pub(crate) fn parse(text: &str, is_exact_name: impl Fn(&str) -> bool) -> Result<Self, Finding> {
        if text.len() > limits::SPEC_LENGTH {
            let message = format!(
                "the spec is longer than the limit of {} bytes",
                limits::SPEC_LENGTH
            );
            return Err(Finding::error(Code::BadSpec, message));
        }

        Self::parse_parts(text.trim(), &is_exact_name).map_err(|error| error.into_finding(text))
    }

    fn parse_parts<'a>(
        mut text: &'a str,
        is_exact_name: &dyn Fn(&str) -> bool,
    ) -> Result<Self, Malformed<'a>> {
        if let Some(at) = text.find(|c: char| c.is_control() && c != '\t') {
            return malformed(
                &text[at..],
                "a spec is one line, with no control characters",
            );
        }

        let mut group = None;
        let mut event = None;
        if let Some((name, rest)) = split_event_name(text)
            && !is_exact_name(first_word(text))
        {
            let name = EventName::parse(name)?;
            group = name.group.map(String::from);
            event = Some(name.event.into());
            text = rest;
        }

        let ((point, trigger), rest) = point_parser::parse(text, is_exact_name)?;
        let mut spec = Self {
            group,
            event,
            point,
            trigger,
            arguments: Vec::new(),
            condition: None,
        };

        if let Err(mut error) = spec.parse_arguments_and_condition(rest.trim_start()) {
            if spec.point.is_pattern() {
                error.problem += " (a space ends the pattern; leave its spaces out)";
            }
            return Err(error);
        }

        Ok(spec)
    }

    /// Parses all that follows the point, up to a `#` comment.
    fn parse_arguments_and_condition<'a>(
        &mut self,
        mut text: &'a str,
    ) -> Result<(), Malformed<'a>> {
        while !text.is_empty() && !text.starts_with('#') {
            let (word, rest) = argument::split_first(text);
            if word == "if" || word.starts_with("if(") {
                self.condition = Some(condition::parse(&text["if".len()..])?);
                break;
            }

            self.arguments.push(argument::parse(word)?);
            text = rest;
        }

        Ok(())
    }

    /// Every value that the probe must fetch: the ARGs, then those that the condition compares.
    pub(crate) fn values(&self) -> Vec<Argument> {
        let mut values = self.arguments.clone();

        for comparison in self.condition.iter().flat_map(Condition::leaves) {
            if let Compared::Argument(argument) = &comparison.left {
                values.push(argument.clone());
            }
        }

        values
    }
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or(text)
}

/// How a character changes the depth of round brackets.
fn depth_change(c: char) -> i32 {
    match c {
        '(' => 1,
        ')' => -1,
        _ => 0,
    }
}

/// Splits `NAME=rest`, unless the `=` belongs to a C++ operator or to an argument.
fn split_event_name(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_once('=')?;

    // Of the assignment operators, only `operator=`, `-=` and `/=` would pass the test below.
    let last_component = name.trim_end_matches(['-', '/']).rsplit(':').next();
    if last_component == Some("operator") {
        return None;
    }

    // This accepts more than the kernel does, so that a bad name gets a message about names.
    let may_be_in_name = |c: char| is_identifier_char(c) || ":/.-".contains(c) || !c.is_ascii();
    if name.chars().all(may_be_in_name) {
        Some((name, rest))
    } else {
        None
    }
}

/// `EVENT`, `GROUP:EVENT` as perf writes it, or `GROUP/EVENT` as tracefs does.
struct EventName<'a> {
    group: Option<&'a str>,
    event: &'a str,
}

impl<'a> EventName<'a> {
    fn parse(text: &'a str) -> Result<Self, Malformed<'a>> {
        let (group, event) = match text.split_once([':', '/']) {
            Some((group, event)) => (Some(group), event),
            None => (None, text),
        };

        for part in group.into_iter().chain([event]) {
            if part.len() > MAX_EVENT_NAME {
                return malformed(
                    part,
                    format!("the kernel takes names of at most {MAX_EVENT_NAME} characters"),
                );
            }
        }

        if let Some(group) = group
            && !is_identifier(&group.replace('-', "_"))
        {
            return malformed(
                group,
                "a group's name is made of letters, digits, _ and -, and starts with no digit",
            );
        }
        if !is_identifier(event) {
            return malformed(
                event,
                "an event's name is made of letters, digits and _, and starts with no digit",
            );
        }

        Ok(Self { group, event })
    }
}

impl fmt::Display for ProbeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(group) = &self.group {
            write!(f, "{group}:")?;
        }
        if let Some(event) = &self.event {
            write!(f, "{event}=")?;
        }

        write!(f, "{}{}", self.point, self.trigger.suffix())?;

        for argument in &self.arguments {
            write!(f, " {argument}")?;
        }
        if let Some(condition) = &self.condition {
            write!(f, " if {condition}")?;
        }

        Ok(())
    }
}

#[cfg(test)]
mod tests;
