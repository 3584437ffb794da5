//! Reads the kernel's text for a hit.

use std::fmt;
use std::time::Duration;

use crate::base::text::printable;
use crate::event::EventName;

/// One firing of a probe. It displays as `COMM-PID [CPU] TIME: EVENT: (LOCATION) name=value...`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// The name of the thread.
    pub comm: String,
    /// The id of the thread.
    pub pid: u32,
    /// The processor.
    pub cpu: u32,
    /// The time since boot, by the trace clock.
    pub time: Duration,
    /// The event.
    pub event: EventName,
    /// The place, as the kernel shows it.
    pub location: String,
    /// The fields, in order.
    pub arguments: Vec<(String, Value)>,
}

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A number that is shown in decimal.
    Number(i128),
    /// A string, without its quotes.
    Text(String),
    /// Anything else, as the kernel shows it: hexadecimal, a symbol, an array or `(fault)`.
    Other(String),
}

/// An event that is being traced, and the names of its fields.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) event: EventName,
    /// The name that it has in tracefs, whose group may be another.
    pub(super) installed: EventName,
    pub(super) fields: Vec<String>,
}

/// The kernel pads a thread's name, which may hold anything, to this width.
const COMM_WIDTH: usize = 16;

impl Hit {
    /// Splits text into hits. A string may hold a newline, so a hit ends only where the next
    /// starts. Lines that belong to no hit are passed to `other`.
    pub(super) fn parse_all(bytes: &[u8], layouts: &[Layout], mut other: impl FnMut(&str)) -> Vec<Self> {
        let mut records: Vec<(Self, &Layout, Vec<u8>)> = Vec::new();
        let mut rest = bytes;
        while !rest.is_empty() {
            let header = Self::parse_header(rest, layouts);
            let start = header.as_ref().map_or(0, |&(.., length)| length);
            let end = start + memchr::memchr(b'\n', &rest[start..]).map_or(rest.len() - start, |at| at + 1);
            match (header, records.last_mut()) {
                (Some((hit, layout, _)), _) => records.push((hit, layout, rest[start..end].into())),
                (None, Some((.., text))) if !rest.starts_with(b"CPU:") => text.extend(&rest[..end]),
                (None, _) => other(String::from_utf8_lossy(&rest[..end]).trim_end()),
            }
            rest = &rest[end..];
        }
        let complete = |(hit, layout, text): (Self, &Layout, Vec<u8>)| {
            let text = String::from_utf8_lossy(&text);
            hit.with_fields(text.strip_suffix('\n').unwrap_or(&text), &layout.fields)
        };
        records.into_iter().map(complete).collect()
    }

    /// The part before the location, the event's layout, and that part's length.
    fn parse_header<'l>(bytes: &[u8], layouts: &'l [Layout]) -> Option<(Self, &'l Layout, usize)> {
        let (comm, rest) = bytes.split_at_checked(COMM_WIDTH)?;
        let length = memchr::memmem::find(&rest[..rest.len().min(256)], b": (")? + 2;
        let mut words = str::from_utf8(rest[..length].strip_prefix(b"-")?).ok()?.split_whitespace();
        let pid = words.next()?.parse().ok()?;
        let cpu = words.find_map(|word| word.strip_prefix('[')?.strip_suffix(']')?.parse().ok())?;
        let (seconds, micros) = words.find_map(|word| word.strip_suffix(':')?.split_once('.'))?;
        let time = Duration::from_secs(seconds.parse().ok()?)
            .checked_add(Duration::from_micros(micros.parse().ok()?))?;
        let name = words.next()?.strip_suffix(':')?;
        let layout = layouts.iter().find(|layout| layout.event.name == name)?;
        let comm = String::from_utf8_lossy(comm).trim_start_matches(' ').into();
        Some((
            Self {
                comm,
                pid,
                cpu,
                time,
                event: layout.event.clone(),
                location: String::new(),
                arguments: Vec::new(),
            },
            layout,
            COMM_WIDTH + length,
        ))
    }

    fn with_fields(mut self, text: &str, names: &[String]) -> Self {
        let (location, mut rest) = text.trim_start_matches('(').split_once(')').unwrap_or((text, ""));
        self.location = location.into();
        for (index, name) in names.iter().enumerate() {
            let Some(value) = rest.strip_prefix(&format!(" {name}=")) else { break };
            let quote = if value.starts_with('"') { "\"" } else { "" };
            let next = names.get(index + 1).and_then(|next| {
                Some(value.get(quote.len()..)?.find(&format!("{quote} {next}="))? + 2 * quote.len())
            });
            let (value, after) = value.split_at(next.unwrap_or(value.len()));
            let quoted = value.strip_prefix('"').and_then(|inside| inside.strip_suffix('"'));
            let other = || value.parse().map_or_else(|_| Value::Other(value.into()), Value::Number);
            self.arguments
                .push((name.clone(), quoted.map_or_else(other, |inside| Value::Text(inside.into()))));
            rest = after;
        }
        self
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, micros) = (self.time.as_secs(), self.time.subsec_micros());
        write!(
            f,
            "{}-{} [{:03}] {seconds}.{micros:06}: {}: ({})",
            printable(&self.comm),
            self.pid,
            self.cpu,
            self.event.name,
            printable(&self.location)
        )?;
        self.arguments.iter().try_for_each(|(name, value)| match value {
            Value::Number(number) => write!(f, " {name}={number}"),
            Value::Text(text) => write!(f, " {name}=\"{}\"", printable(text)),
            Value::Other(text) => write!(f, " {name}={}", printable(text)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_may_hold_newlines_and_field_names() {
        let event = EventName { group: "probe".into(), name: "open".into() };
        let layouts = [Layout { installed: event.clone(), event, fields: vec!["path".into(), "n".into()] }];
        let text = "           a-b c-77      [001]     3.000250: open: (f+0x0/0x20) path=\"x n=1\n\x1by\" n=-2\nCPU:0 [LOST 5 EVENTS]\n";
        let mut others = Vec::new();
        let hits = Hit::parse_all(text.as_bytes(), &layouts, |line| others.push(line.to_owned()));
        assert_eq!(
            hits.iter().map(Hit::to_string).collect::<Vec<_>>(),
            ["a-b c-77 [001] 3.000250: open: (f+0x0/0x20) path=\"x n=1\\x0a\\x1by\" n=-2"]
        );
        assert_eq!(hits[0].arguments[1].1, Value::Number(-2));
        assert_eq!(others, ["CPU:0 [LOST 5 EVENTS]"]);
    }
}
