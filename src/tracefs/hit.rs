//! One firing of a probe.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::digits::push_decimal;
use super::quoting::push_quoted;
use crate::base::text::printable;
use crate::event::EventName;

/// The digits that ftrace prints for a CPU, and for the microseconds of a time.
const CPU_DIGITS: usize = 3;
const MICROSECOND_DIGITS: usize = 6;

/// One firing of a probe.
///
/// It displays as `COMM-PID [CPU] TIME: EVENT: (LOCATION) name=value...`. A number that has a name
/// is followed by that name in brackets, and a value that was cut short by `...`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hit {
    /// The name of the thread.
    pub comm: String,
    /// The id of the thread.
    pub pid: u32,
    /// The id of the thread's process (the tgid), if the trace follows processes and knows it.
    pub process: Option<u32>,
    /// The thread's cgroup, as a path from the cgroup2 mount, if the trace follows cgroups and
    /// knows it.
    pub cgroup: Option<Arc<str>>,
    /// The processor.
    pub cpu: u32,
    /// The time since boot, by the trace clock.
    pub time: Duration,
    /// The event.
    pub event: EventName,
    /// The place, as the kernel shows it.
    pub location: String,
    /// The fields, in order. A member of a whole struct is named by its path, as in `how.flags`.
    pub arguments: Vec<(String, Value)>,
    /// For each field, what its number stands for: an enumerator, an errno or a function.
    /// The name is empty for a field that has none.
    pub names: Vec<String>,
    /// The names of the fields whose values were cut short.
    pub cut: Vec<String>,
    /// Whether it was kept although its condition may not hold, since that depends on the rest of
    /// a string that was cut.
    pub is_undecided: bool,
    /// Whether it is a span. Its `time` is then when its latency began, and not when that ended.
    pub is_span: bool,
    /// In a trace of trees or of steps, the call that this hit ends. With steps alone, it lists no
    /// calls.
    pub call: Option<Box<Call>>,
    /// How many firings it stands for. That is 1, unless the trace lets the kernel sum hits up.
    pub count: u64,
}

/// The value of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A number that is shown in decimal.
    Number(i128),
    /// A string, without its quotes. A byte that is not UTF-8 is given as the private-use
    /// character U+10FF00 plus that byte.
    Text(String),
    /// Anything else, as the kernel shows it: hexadecimal, a symbol, an array or `(fault)`.
    Other(String),
    /// The strings of `:strings`, each with whether it was cut short.
    List(Vec<(Value, bool)>),
}

/// The present time, by the clock that hits have.
pub fn trace_clock() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}

impl Hit {
    /// A hit with the given field names, for the reader to fill in.
    pub(crate) fn blank(event: EventName, fields: impl Iterator<Item = String>) -> Self {
        let arguments: Vec<_> = fields.map(|name| (name, Value::Number(0))).collect();
        Self {
            comm: String::new(),
            pid: 0,
            process: None,
            cgroup: None,
            cpu: 0,
            time: Duration::ZERO,
            event,
            location: String::new(),
            names: vec![String::new(); arguments.len()],
            arguments,
            cut: Vec::new(),
            is_undecided: false,
            is_span: false,
            call: None,
            count: 1,
        }
    }

    /// Appends the hit as it displays, but faster.
    pub fn write_text(&self, out: &mut String) {
        out.extend([&printable(&self.comm), "-"]);
        push_decimal(out, self.pid, 0);
        out.push_str(" [");
        push_decimal(out, self.cpu, CPU_DIGITS);
        out.push_str("] ");
        push_decimal(out, self.time.as_secs(), 0);
        out.push('.');
        push_decimal(out, self.time.subsec_micros(), MICROSECOND_DIGITS);

        out.extend([": ", &self.event.name, ":"]);
        if !self.location.is_empty() {
            out.extend([" (", &printable(&self.location), ")"]);
        }

        for ((field, value), name) in self.arguments.iter().zip(&self.names) {
            out.extend([" ", field, "="]);
            value.write_text(out);
            if self.cut.contains(field) {
                out.push_str("...");
            }
            if !name.is_empty() {
                out.extend([" (", &printable(name), ")"]);
            }
        }

        if self.is_undecided {
            out.push_str(" [undecided]");
        }
    }
}

impl Value {
    /// The number, whether it is shown in decimal or in hexadecimal.
    pub fn number(&self) -> Option<i128> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Other(text) => i128::from_str_radix(text.strip_prefix("0x")?, 16).ok(),
            Self::Text(_) | Self::List(_) => None,
        }
    }

    /// Appends the value as it displays.
    ///
    /// A quote in a string is escaped, so that no string can pass for another field.
    fn write_text(&self, out: &mut String) {
        match self {
            Self::Number(number) => push_decimal(out, *number, 0),
            Self::Text(text) => push_quoted(out, text),
            Self::Other(text) => out.push_str(&printable(text)),
            Self::List(elements) => {
                out.push('[');
                for (index, (element, is_cut)) in elements.iter().enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    element.write_text(out);
                    if *is_cut {
                        out.push_str("...");
                    }
                }
                out.push(']');
            }
        }
    }

    /// Takes its string and empties it, so that the next hit need not allocate.
    pub(crate) fn take_buffer(&mut self) -> String {
        let (Self::Text(text) | Self::Other(text)) = self else {
            return String::new();
        };
        text.clear();
        std::mem::take(text)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Number(number) = self {
            // A caller's width and sign apply to a number.
            return number.fmt(f);
        }
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}

impl fmt::Display for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_cannot_forge_a_line_or_a_field() {
        let mut hit = Hit::blank(
            EventName {
                group: "probe".into(),
                name: "open".into(),
            },
            ["path", "n"].map(String::from).into_iter(),
        );
        hit.comm = "a\nb".into();
        hit.location = "f+0x0/0x20".into();
        hit.arguments[0].1 = Value::Text("q\" n=7\n".into());
        hit.arguments[1].1 = Value::Number(-2);
        hit.names[1] = "ENOENT".into();

        assert_eq!(
            hit.to_string(),
            r#"a\x0ab-0 [000] 0.000000: open: (f+0x0/0x20) path="q\x22 n=7\x0a" n=-2 (ENOENT)"#
        );
    }
}
