//! Writes a hit as a line of JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, json};

use super::calls::{CallRecord, sources_of};
use super::{TraceRecord, VERSION, role_name, seems_span};
use crate::base::json;
use crate::report::events::Events;
use crate::report::tree::is_inexact;
use crate::trace::Stack;
use crate::tracefs::{Call, Hit, Value};
use crate::unwind::Frame;

/// Writes the hits of one trace, with what a replay needs beside them.
#[derive(Debug, Default)]
pub struct Writer {
    /// The trace's events, as far as they are known.
    pub events: Events,
    /// When the trace began, by the clock that the hits have.
    pub start: Option<Duration>,
    /// How many hits have been lost so far, if that is known.
    pub lost: Option<u64>,
    /// What the latest line says of that.
    lost_in_last_line: Option<u64>,
    /// How many bytes have been written.
    length: u64,
    /// Kept between hits, to save allocations.
    line: Vec<u8>,
}

/// A change to the end of the last line, by which that line gets the losses of the whole trace.
///
/// Nobody knows which hit is the last until the trace is over, and to hold each hit back for that
/// long would stall whoever follows the output. So the line is changed afterwards, where it can be.
#[derive(Debug, PartialEq, Eq)]
pub struct Amendment {
    /// How many bytes have been written in all.
    pub length: u64,
    /// Where among those the new text starts. It is no shorter than what it replaces.
    pub offset: u64,
    /// The new end of the line.
    pub text: String,
}

/// A whole line. The call is kept apart, since as a `serde_json::Value` a large tree would take
/// many times its size.
#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    record: serde_json::Value,
    #[serde(flatten)]
    root: Option<Root>,
    /// This must stay last, since an amendment replaces it.
    lost: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Root {
    Call(CallRecord),
    /// Under the name `call`, a root whose calls were not followed would seem to have made none.
    Stepped(CallRecord),
}

impl Root {
    fn new(call: &Call) -> Self {
        match call.is_steps_only {
            true => Self::Stepped(CallRecord::new(call)),
            false => Self::Call(CallRecord::new(call)),
        }
    }
}

impl Writer {
    pub(in crate::report) fn write(
        &mut self,
        out: &mut impl Write,
        hit: &Hit,
        stack: Option<&Stack>,
    ) -> io::Result<()> {
        let mut record = hit_in_json(hit, stack);
        self.add_types(hit, &mut record);

        if self.length == 0 {
            let start = self.start.map(|start| start.as_nanos() as u64);
            record["trace"] = serde_json::to_value(TraceRecord::new(start, &self.events))?;
        }
        record["version"] = VERSION.into();

        let line = Line {
            record,
            root: hit.call.as_deref().map(Root::new),
            lost: self.lost,
        };
        self.line.clear();
        json::write(&mut self.line, &line)?;
        self.line.push(b'\n');

        self.lost_in_last_line = self.lost;
        self.length += self.line.len() as u64;
        out.write_all(&self.line)
    }

    /// Adds what `args` cannot show: which strings stand for other things, and which fields are
    /// the latency and the result.
    fn add_types(&self, hit: &Hit, record: &mut serde_json::Value) {
        let mut bare = Vec::new();
        for (field, value) in &hit.arguments {
            if matches!(value, Value::Other(_)) {
                bare.push(field);
            }
        }
        if !bare.is_empty() {
            record["bare"] = json!(bare);
        }

        for field in self.events.fields.get(&hit.event).into_iter().flatten() {
            if let Some(role) = role_name(field.role) {
                record["roles"][&field.name] = role.into();
            }
        }
    }

    /// Returns how to add caveats to the last line, for a trace whose final count is unknown.
    pub fn caveats_amendment(&self, caveats: &[String]) -> Option<Amendment> {
        self.amended_end(json!(self.lost_in_last_line).to_string(), caveats)
    }

    /// Returns how many losses the lines have told of.
    pub fn lost_in_lines(&self) -> u64 {
        self.lost_in_last_line.unwrap_or(0)
    }

    /// Returns how to mark the last line as such, given the losses of the whole trace and the
    /// other ways in which it falls short. There is nothing to mark if no hit has been written.
    pub fn amendment(&self, lost: u64, caveats: &[String]) -> Option<Amendment> {
        self.amended_end(format!("{lost},\"last\":true"), caveats)
    }

    /// `text` replaces the value of `lost`.
    fn amended_end(&self, mut text: String, caveats: &[String]) -> Option<Amendment> {
        let old_end = format!("{}}}\n", json!(self.lost_in_last_line));

        if !caveats.is_empty() {
            text.extend([",\"caveats\":", &json::to_string(&caveats)]);
        }

        Some(Amendment {
            length: self.length,
            offset: self.length.checked_sub(old_end.len() as u64)?,
            text: text + "}\n",
        })
    }
}

pub(in crate::report) fn value_in_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Number(number) => serde_json::Number::from_i128(*number).into(),
        Value::Text(text) | Value::Other(text) => text.as_str().into(),
        Value::List(elements) => elements
            .iter()
            .map(|(each, _)| value_in_json(each))
            .collect(),
    }
}

/// The fields as an object, in which the members of a struct have an object of their own. If a
/// plain field has the struct's name, the members keep their whole paths.
pub(in crate::report) fn arguments_in_json(arguments: &[(String, Value)]) -> serde_json::Value {
    let is_plain_field = |name: &str| arguments.iter().any(|(field, _)| field == name);
    let mut object = serde_json::Value::Object(Map::new());

    for (field, value) in arguments {
        let mut owners = field.match_indices('.').map(|(dot, _)| &field[..dot]);
        let place = if owners.any(is_plain_field) {
            &mut object[field]
        } else {
            let members = field.split('.');
            members.fold(&mut object, |owner, member| &mut owner[member])
        };
        *place = value_in_json(value);
    }
    object
}

fn hit_in_json(hit: &Hit, stack: Option<&Stack>) -> serde_json::Value {
    let mut record = json!({
        "comm": hit.comm,
        "pid": hit.pid,
        "cpu": hit.cpu,
        "time": hit.time.as_nanos() as u64,
        "group": hit.event.group,
        "event": hit.event.name,
        "location": hit.location,
        "args": arguments_in_json(&hit.arguments),
    });

    // The other fields appear only in hits that have something to say in them.
    if let Some(process) = hit.process {
        record["process"] = process.into();
    }
    if let Some(cgroup) = &hit.cgroup {
        record["cgroup"] = (**cgroup).into();
    }
    for ((field, _), name) in hit.arguments.iter().zip(&hit.names) {
        if !name.is_empty() {
            record["names"][field] = name.as_str().into();
        }
    }
    if !hit.cut.is_empty() {
        record["cut"] = json!(hit.cut);
    }
    if hit.is_undecided {
        record["undecided"] = true.into();
    }
    if hit.is_span || seems_span(hit) {
        record["span"] = hit.is_span.into();
    }
    if let Some(call) = &hit.call {
        add_call(call, &mut record);
    }
    if let Some(stack) = stack {
        record["stack"] = stack.frames.iter().map(frame_in_json).collect();
        record["end"] = stack.end.name().into();
    }

    record
}

/// Adds the fields that repeat what the root's own record has.
fn add_call(call: &Call, record: &mut serde_json::Value) {
    if is_inexact(call) {
        record["inexact"] = true.into();
    }
    if let Some(sources) = sources_of(call) {
        record["steps"] = sources.into();
    }
}

/// A frame has the fields that it has in any other JSON, and its offset, which text shows.
fn frame_in_json(frame: &Frame) -> serde_json::Value {
    let mut record = json!(frame);
    if let Some(offset) = frame.offset {
        record["offset"] = offset.into();
    }
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_struct_is_an_object_unless_a_field_has_its_name() {
        let fields = ["a.x", "a.in.y", "b", "b.x"].map(|name| (name.into(), Value::Number(1)));

        assert_eq!(
            arguments_in_json(&fields),
            json!({ "a": { "x": 1, "in": { "y": 1 } }, "b": 1, "b.x": 1 })
        );
    }
}
