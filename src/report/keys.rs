//! The keys by which a summary groups hits: fields, and what every hit has, such as `comm`.

use std::fmt::Write as _;
use std::io::{self, Write};

use serde_json::{Map, json};

use super::events::{BadQuestion, Event, Field, plain_name};
use super::frames::label;
use super::saved::value_in_json;
use crate::base::text::printable;
use crate::trace::Stack;
use crate::tracefs::{Hit, Value};

/// Where the value of a key comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    /// The field with this index.
    Field(usize),
    Comm,
    Pid,
    Process,
    Cgroup,
    Cpu,
    Event,
    Stack,
}

/// The keys that need no field. An event's own field wins over one of these.
const OF_EVERY_HIT: [(&str, Source); 7] = [
    ("comm", Source::Comm),
    ("pid", Source::Pid),
    ("process", Source::Process),
    ("cgroup", Source::Cgroup),
    ("cpu", Source::Cpu),
    ("event", Source::Event),
    ("stack", Source::Stack),
];

/// The value of `process` or `cgroup` in a hit for which the trace could not find it out.
const UNKNOWN: &str = "(unknown)";

/// What the name of a key's number says about the number.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Naming {
    /// It stands for the number. A function has another address in each process, but one name.
    Alone,
    /// Neither follows from the other, as with a file.
    Beside,
    /// It follows from the number, but some hits may lack it, as with a system call.
    FromTable,
}

impl Naming {
    fn of(field: Option<&Field>) -> Self {
        match field.and_then(|field| field.labels.as_deref()) {
            None => Self::Alone,
            Some([]) => Self::Beside,
            Some(_) => Self::FromTable,
        }
    }
}

#[derive(Debug)]
struct Key {
    name: String,
    source: Source,
    naming: Naming,
}

/// The keys of a question, as one event provides them.
#[derive(Debug)]
pub(super) struct Keys(Vec<Key>);

/// The value that one key has in a group of hits.
#[derive(Debug)]
struct KeyValue {
    key: String,
    value: Value,
    /// What the number stands for, such as an errno. It is empty if the number has no name.
    name: String,
    naming: Naming,
    is_cut: bool,
}

/// What the hits of one group have in common.
#[derive(Debug, Default)]
pub(super) struct Group {
    /// The value of each key but the stack.
    values: Vec<KeyValue>,
    pub(super) stack: Option<Stack>,
}

impl Keys {
    pub(super) fn new(names: &[String], event: Event<'_>) -> Result<Self, BadQuestion> {
        let mut keys = Vec::new();
        for name in names {
            let field = event.position(name).map(|index| &event.fields[index]);
            keys.push(Key {
                name: plain_name(name).into(),
                source: source_of(name, event)?,
                naming: Naming::of(field),
            });
        }
        Ok(Self(keys))
    }

    pub(super) fn has_stack(&self) -> bool {
        self.0.iter().any(|key| key.source == Source::Stack)
    }

    /// Replaces `identity` by a text that two hits share only if they belong to the same group.
    ///
    /// This runs for every hit, so it copies no value and, once `identity` has grown, allocates
    /// nothing.
    pub(super) fn identify(&self, hit: &Hit, stack: Option<&Stack>, identity: &mut String) {
        self.identify_with(hit, identity, |identity| identify_stack(stack, identity));
    }

    /// As [`Self::identify`], but the stack's serial stands for its frames, which is much quicker.
    /// The hits of one group may then have several texts.
    pub(super) fn abbreviate(&self, hit: &Hit, serial: usize, abbreviation: &mut String) {
        self.identify_with(hit, abbreviation, |abbreviation| {
            abbreviation.push_str(itoa::Buffer::new().format(serial));
        });
    }

    fn identify_with(&self, hit: &Hit, identity: &mut String, push_stack: impl Fn(&mut String)) {
        let mut digits = itoa::Buffer::new();
        identity.clear();

        for key in &self.0 {
            match key.source {
                Source::Field(index) => identify_field(hit, index, key.naming, identity),
                Source::Comm => identity.push_str(&hit.comm),
                Source::Pid => identity.push_str(digits.format(hit.pid)),
                Source::Process => match hit.process {
                    Some(process) => identity.push_str(digits.format(process)),
                    None => identity.push_str(UNKNOWN),
                },
                Source::Cgroup => identity.push_str(hit.cgroup.as_deref().unwrap_or(UNKNOWN)),
                Source::Cpu => identity.push_str(digits.format(hit.cpu)),
                // The hits of different events are never compared.
                Source::Event => {}
                Source::Stack => push_stack(identity),
            }
            identity.push('\0');
        }
    }

    /// Takes from a group the names that one more of its hits lacks. That hit may be from a 32-bit
    /// program, in which the same number is another system call.
    pub(super) fn drop_doubtful_names(&self, hit: &Hit, group: &mut Group) {
        let keys = self.0.iter().filter(|key| key.source != Source::Stack);

        for (key, value) in keys.zip(&mut group.values) {
            if let (Naming::FromTable, Source::Field(index)) = (key.naming, key.source)
                && hit.names[index].is_empty()
            {
                value.name.clear();
            }
        }
    }

    /// Returns the group that a hit belongs to.
    pub(super) fn group_of(&self, hit: &Hit, stack: Option<&Stack>) -> Group {
        let mut values = Vec::new();

        for key in &self.0 {
            let mut name = String::new();
            let mut is_cut = false;

            let value = match key.source {
                Source::Field(index) => {
                    let (field, value) = &hit.arguments[index];
                    name.clone_from(&hit.names[index]);
                    is_cut = hit.cut.contains(field);
                    value.clone()
                }
                Source::Comm => Value::Text(hit.comm.clone()),
                Source::Pid => Value::Number(hit.pid.into()),
                Source::Process => match hit.process {
                    Some(process) => Value::Number(process.into()),
                    None => Value::Other(UNKNOWN.into()),
                },
                Source::Cgroup => match hit.cgroup.as_deref() {
                    Some(path) => Value::Text(path.into()),
                    None => Value::Other(UNKNOWN.into()),
                },
                Source::Cpu => Value::Number(hit.cpu.into()),
                Source::Event => Value::Text(hit.event.name.clone()),
                Source::Stack => continue,
            };

            values.push(KeyValue {
                key: key.name.clone(),
                value,
                name,
                naming: key.naming,
                is_cut,
            });
        }

        Group {
            values,
            stack: stack.filter(|_| self.has_stack()).cloned(),
        }
    }
}

fn source_of(name: &str, event: Event<'_>) -> Result<Source, BadQuestion> {
    if let Some(index) = event.position(name) {
        return Ok(Source::Field(index));
    }
    if let Some((_, source)) = OF_EVERY_HIT
        .iter()
        .find(|(key, _)| *key == plain_name(name))
    {
        return Ok(*source);
    }

    let fields = event.fields.iter().map(|field| field.name.clone());
    let others = OF_EVERY_HIT.iter().map(|(key, _)| key.to_string());
    Err(BadQuestion::UnknownKey {
        event: event.name.name.clone(),
        key: name.into(),
        choices: fields.chain(others).collect(),
    })
}

fn identify_field(hit: &Hit, index: usize, naming: Naming, identity: &mut String) {
    let name = &hit.names[index];
    if !name.is_empty() && naming != Naming::FromTable {
        identity.extend([name, "\0"]);
        if naming == Naming::Alone {
            return;
        }
    }

    // The first character keeps a cut string, a whole string and `(fault)` apart.
    let (field, value) = &hit.arguments[index];
    match value {
        Value::Number(number) => identity.push_str(itoa::Buffer::new().format(*number)),
        Value::Text(text) if hit.cut.contains(field) => identity.extend([".", text]),
        Value::Text(text) => identity.extend(["\"", text]),
        Value::Other(shown) if hit.cut.contains(field) => identity.extend([".", shown]),
        Value::Other(shown) => identity.push_str(shown),
        Value::List(_) => _ = write!(identity, "{value}{}", hit.cut.contains(field)),
    }
}

fn identify_stack(stack: Option<&Stack>, identity: &mut String) {
    let Some(stack) = stack else {
        return;
    };

    // An inlined frame follows from the address of its real frame.
    for frame in stack.frames.iter().filter(|frame| !frame.is_inlined) {
        let file = frame.dso.as_deref().unwrap_or_default();
        _ = write!(identity, "{file}{}", frame.address);
    }
}

impl KeyValue {
    /// Returns what follows the value in text.
    fn ellipsis(&self) -> &'static str {
        if self.is_cut { "..." } else { "" }
    }

    /// Returns the value as a frame of a flame graph.
    fn as_frame(&self) -> String {
        // In a folded line, a space comes before the weight and a `#` starts a comment.
        let as_word = |text: &str| printable(text).replace([' ', '#'], "_");

        if !self.name.is_empty() {
            return match self.naming {
                Naming::Alone => printable(&self.name).into(),
                Naming::Beside | Naming::FromTable => as_word(&self.name),
            };
        }

        match &self.value {
            Value::Text(text) => as_word(text) + self.ellipsis(),
            other => other.to_string(),
        }
    }
}

impl Group {
    /// Estimates how many bytes the group takes, with an identity of the given length.
    pub(super) fn size(&self, identity_length: usize) -> usize {
        const BYTES_PER_GROUP: usize = 256;
        const BYTES_PER_VALUE: usize = 128;
        const BYTES_PER_FRAME: usize = 256;

        // Each string is held twice: in the identity, and as a value.
        let strings = 2 * identity_length;
        let frames = self.stack.as_ref().map_or(0, |stack| stack.frames.len());

        BYTES_PER_GROUP + strings + BYTES_PER_VALUE * self.values.len() + BYTES_PER_FRAME * frames
    }

    pub(super) fn has_keys(&self) -> bool {
        !self.values.is_empty() || self.stack.is_some()
    }

    /// Writes ` key=value` for each key but the stack.
    pub(super) fn write_values(&self, out: &mut impl Write) -> io::Result<()> {
        for each in &self.values {
            write!(out, " {}={}{}", each.key, each.value, each.ellipsis())?;
            if !each.name.is_empty() {
                write!(out, " ({})", printable(&each.name))?;
            }
        }
        Ok(())
    }

    /// Sets `key` in a record, and `names`, `cut` and `end` where they apply.
    pub(super) fn add_to_json(&self, record: &mut serde_json::Value) {
        let mut cut = Vec::new();
        record["key"] = Map::new().into();

        for each in &self.values {
            record["key"][&each.key] = value_in_json(&each.value);
            if !each.name.is_empty() {
                record["names"][&each.key] = each.name.as_str().into();
            }
            if each.is_cut {
                cut.push(&each.key);
            }
        }

        if !cut.is_empty() {
            record["cut"] = json!(cut);
        }
        if let Some(stack) = &self.stack {
            record["key"]["stack"] = json!(stack.frames);
            record["end"] = stack.end.name().into();
        }
    }

    /// Returns the event, if it is given, and the keys other than the stack. A flame graph and a
    /// profile show these as the outermost frames.
    pub(super) fn outer_frames(&self, event: Option<&str>) -> Vec<String> {
        let mut frames: Vec<String> = event.map(String::from).into_iter().collect();
        frames.extend(self.values.iter().map(KeyValue::as_frame));
        frames
    }

    /// Returns all frames from the outermost in, joined by semicolons.
    pub(super) fn folded(&self, event: Option<&str>) -> String {
        let mut frames = self.outer_frames(event);
        if let Some(stack) = &self.stack {
            frames.extend(stack.frames.iter().rev().map(label));
        }

        if frames.is_empty() {
            return "[unknown]".into();
        }

        for frame in &mut frames {
            *frame = frame.replace(';', ":");
        }
        frames.join(";")
    }
}
