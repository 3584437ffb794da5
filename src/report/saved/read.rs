//! Reads a hit from a line of JSON, of any version.
//!
//! A line is parsed into borrowed pieces, which are then written over the previous hit.

use std::time::Duration;

use serde::Deserialize;

use super::calls::CallRecord;
use super::pairs::{Pairs, Scalar, Text};
use super::{EventRecord, TraceRecord, VERSION, role_named, seems_span};
use crate::base::address::LinkAddress;
use crate::debuginfo::dwarf::SourceLine;
use crate::event::EventName;
use crate::report::events::{Field, Role};
use crate::trace::Stack;
use crate::tracefs::{Hit, Value};
use crate::unwind::{End, Frame};

/// What stands for a string that could not be read.
const FAULT: &str = "(fault)";
/// What stands for a `$caller` that could not be found.
const UNKNOWN: &str = "(unknown)";

/// Why a line gives no hit.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::report) enum Problem {
    NotAHit,
    /// The line is of this version, which is newer than we know.
    TooNew(u32),
    /// The hit's fields are not those that its event has had so far.
    OtherFields,
    /// The hit's tree has more levels than any trace gives.
    TooDeep,
}

/// One parsed line.
#[derive(Debug, Deserialize)]
pub(in crate::report) struct Line<'l> {
    #[serde(borrow)]
    comm: Text<'l>,
    pid: u32,
    process: Option<u32>,
    #[serde(borrow)]
    cgroup: Option<Text<'l>>,
    cpu: u32,
    time: u64,
    #[serde(borrow)]
    group: Text<'l>,
    #[serde(borrow)]
    event: Text<'l>,
    #[serde(borrow, default)]
    location: Text<'l>,
    #[serde(borrow)]
    args: Pairs<'l, Scalar<'l>>,
    #[serde(borrow, default)]
    names: Pairs<'l, Text<'l>>,
    #[serde(default)]
    cut: Vec<String>,
    #[serde(default)]
    undecided: bool,
    span: Option<bool>,
    call: Option<Box<CallRecord>>,
    stepped: Option<Box<CallRecord>>,
    #[serde(borrow)]
    stack: Option<Vec<FrameRecord<'l>>>,
    #[serde(borrow, default)]
    end: Text<'l>,
    #[serde(borrow, default)]
    bare: Vec<Text<'l>>,
    #[serde(borrow, default)]
    roles: Pairs<'l, Text<'l>>,
    trace: Option<Box<TraceRecord>>,
    #[serde(default)]
    version: u32,
    /// How many hits its trace had lost by then, if that is known.
    pub(in crate::report) lost: Option<u64>,
    /// Whether it is the last hit of its trace, and so has the losses of the whole.
    #[serde(default)]
    pub(in crate::report) last: bool,
    /// What the trace warned of at its end.
    #[serde(default)]
    pub(in crate::report) caveats: Vec<String>,
}

#[derive(Debug, Deserialize)]
struct FrameRecord<'l> {
    #[serde(borrow)]
    address: Text<'l>,
    #[serde(borrow)]
    dso: Option<Text<'l>>,
    symbol: Option<String>,
    offset: Option<u64>,
    #[serde(default)]
    inlined: bool,
    #[serde(default)]
    guessed: bool,
    #[serde(borrow)]
    source: Option<Text<'l>>,
}

/// The one field that every later version is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// What the first hit of a trace says of the whole.
pub(in crate::report) struct Beginning {
    pub(in crate::report) start: Option<Duration>,
    pub(in crate::report) events: Vec<(EventName, Vec<Field>)>,
}

/// Holds the latest hit.
#[derive(Debug)]
pub(in crate::report) struct Reader {
    pub(in crate::report) hit: Hit,
    pub(in crate::report) stack: Option<Stack>,
}

impl<'l> Line<'l> {
    /// Parses the object at the start of a text, and returns what follows it too.
    pub(in crate::report) fn parse(text: &'l str) -> Result<(Self, &'l str), Problem> {
        let parser = || serde_json::Deserializer::from_str(text);
        let mut objects = parser().into_iter::<Self>();

        let version = match objects.next().ok_or(Problem::NotAHit)? {
            Ok(mut line) if line.version <= VERSION => {
                line.args.flatten();
                return Ok((line, &text[objects.byte_offset()..]));
            }
            Ok(line) => line.version,
            Err(_) if !text.contains("\"comm\"") => return Err(Problem::NotAHit),
            Err(error) if is_too_deep(&error) && has_tree(text.as_bytes()) => {
                return Err(Problem::TooDeep);
            }
            Err(_) => Versioned::deserialize(&mut parser()).map_or(0, |line| line.version),
        };

        if version > VERSION {
            Err(Problem::TooNew(version))
        } else {
            Err(Problem::NotAHit)
        }
    }

    pub(in crate::report) fn take_beginning(&mut self) -> Option<Beginning> {
        let trace = self.trace.take()?;
        let events = trace.events.into_iter().map(EventRecord::into_parts);

        Some(Beginning {
            start: trace.start.map(Duration::from_nanos),
            events: events.collect(),
        })
    }

    /// Returns the fields of its event, as far as this one line shows them.
    pub(in crate::report) fn fields(&self) -> Vec<Field> {
        let field = |(name, value): &(Text<'_>, Scalar<'_>)| Field {
            name: name.to_string(),
            is_number: match value {
                Scalar::Number(_) => true,
                Scalar::List(_) | Scalar::Object(_) => false,
                Scalar::Text(text) => {
                    self.is_bare(name, text, true) && (is_hex(text) || text == UNKNOWN)
                }
            },
            is_untyped: matches!(
                value,
                Scalar::Text(text) if text == FAULT && self.is_bare(name, text, false)
            ),
            role: self.role_of(name),
            enumerators: Vec::new(),
            labels: None,
        };
        self.args.0.iter().map(field).collect()
    }

    /// Returns the `known` fields of its event anew, if it shows the type of one that had none.
    pub(in crate::report) fn retype(&self, known: &[Field]) -> Option<Vec<Field>> {
        if !known.iter().any(|field| field.is_untyped) {
            return None;
        }

        let shown = self.fields();
        let mut fields = known.to_vec();
        for field in fields.iter_mut().filter(|field| field.is_untyped) {
            field.clone_from(shown.iter().find(|it| it.name == field.name)?);
        }
        (fields != known).then_some(fields)
    }

    fn role_of(&self, field: &str) -> Role {
        // In version 0, only the names that they have by default give these fields away.
        if self.version == 0 {
            return role_named(field);
        }
        let role = self.roles.get(field);
        role.map_or(Role::Plain, |role| role_named(role))
    }

    /// Whether a JSON string stands for something other than a string of the traced program.
    fn is_bare(&self, field: &str, text: &str, is_number: bool) -> bool {
        if self.version > 0 {
            return self.bare.iter().any(|name| **name == *field);
        }
        text == FAULT || (is_number && (is_hex(text) || text == UNKNOWN))
    }
}

/// serde_json has no code for this error, only its words.
fn is_too_deep(error: &serde_json::Error) -> bool {
    error.to_string().starts_with("recursion limit exceeded")
}

/// Whether a line that has not been parsed seems to have a tree or steps.
pub(in crate::report) fn has_tree(line: &[u8]) -> bool {
    let has = |key: &str| memchr::memmem::find(line, key.as_bytes()).is_some();
    has("\"call\":") || has("\"steps\":")
}

/// One string of an array. JSON says only of the whole array whether it was cut.
fn element(text: &str) -> (Value, bool) {
    match text {
        FAULT => (Value::Other(text.into()), false),
        _ => (Value::Text(text.into()), false),
    }
}

fn is_hex(text: &str) -> bool {
    hex(text).is_some()
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// Replaces a string's content, and keeps its allocation.
fn set(string: &mut String, text: &str) {
    string.clear();
    string.push_str(text);
}

impl Reader {
    pub(in crate::report) fn new() -> Self {
        let event = EventName {
            group: String::new(),
            name: String::new(),
        };

        Self {
            hit: Hit::blank(event, std::iter::empty()),
            stack: None,
        }
    }

    /// Takes the first of two steps, after which the hit has the event of the line.
    pub(in crate::report) fn read_event(&mut self, line: &Line<'_>) -> &EventName {
        set(&mut self.hit.event.group, &line.group);
        set(&mut self.hit.event.name, &line.event);
        &self.hit.event
    }

    /// Takes the second step, given the fields of that event. The values get their order.
    pub(in crate::report) fn read_hit(
        &mut self,
        mut line: Line<'_>,
        fields: &[Field],
    ) -> Result<(), Problem> {
        self.read_values(&line, fields)?;

        let hit = &mut self.hit;
        set(&mut hit.comm, &line.comm);
        set(&mut hit.location, &line.location);
        hit.pid = line.pid;
        hit.process = line.process;
        hit.cpu = line.cpu;
        hit.time = Duration::from_nanos(line.time);
        hit.cut = line.cut;
        hit.is_undecided = line.undecided;
        hit.is_span = line.span.unwrap_or_else(|| seems_span(hit));
        hit.call = match (line.call, line.stepped) {
            (Some(tree), _) => Some(Box::new(tree.into_call(false))),
            (None, Some(root)) => Some(Box::new(root.into_call(true))),
            (None, None) => None,
        };
        if hit.cgroup.as_deref() != line.cgroup.as_deref() {
            hit.cgroup = line.cgroup.as_deref().map(Into::into);
        }

        self.stack = match line.stack.take() {
            Some(frames) => Some(stack_of(frames, &line.end).ok_or(Problem::NotAHit)?),
            None => None,
        };
        Ok(())
    }

    fn read_values(&mut self, line: &Line<'_>, fields: &[Field]) -> Result<(), Problem> {
        if line.args.0.len() != fields.len() {
            return Err(Problem::OtherFields);
        }

        let hit = &mut self.hit;
        let blank = || (String::new(), Value::Number(0));
        hit.arguments.resize_with(fields.len(), blank);
        hit.names.resize_with(fields.len(), String::new);

        for (index, field) in fields.iter().enumerate() {
            let (name, value) = &mut hit.arguments[index];
            set(name, &field.name);

            *value = match line.args.get(name).ok_or(Problem::OtherFields)? {
                Scalar::Number(number) => Value::Number(*number),
                Scalar::Text(text) if line.is_bare(name, text, field.is_number) => {
                    Value::Other(value.take_buffer() + text)
                }
                Scalar::Text(text) => Value::Text(value.take_buffer() + text),
                Scalar::List(texts) => {
                    Value::List(texts.iter().map(|text| element(text)).collect())
                }
                Scalar::Object(_) => return Err(Problem::OtherFields),
            };

            let meaning = line.names.get(name).map_or("", |meaning| meaning);
            set(&mut hit.names[index], meaning);
        }
        Ok(())
    }
}

fn stack_of(records: Vec<FrameRecord<'_>>, end: &str) -> Option<Stack> {
    let mut frames = Vec::with_capacity(records.len());
    for record in records {
        frames.push(Frame {
            address: LinkAddress(hex(&record.address)?),
            dso: record.dso.as_deref().map(Into::into),
            symbol: record.symbol,
            offset: record.offset,
            is_inlined: record.inlined,
            is_guess: record.guessed,
            source: record.source.as_deref().and_then(SourceLine::parse),
        });
    }

    // A later release may know more reasons, but none of them is a complete chain.
    let end = End::named(end).unwrap_or(End::Truncated);
    Some(Stack::new(frames, end))
}
