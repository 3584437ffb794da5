//! Tests a condition on saved hits.
//!
//! The condition is written as in a spec, but can only name what was saved. A test has the same
//! outcome as it would have had in the trace.

use std::cell::Cell;

use crate::base::glob::Glob;
use crate::base::text;
use crate::event::form::Subnet;
use crate::event::{Condition, Operator, Subject, errno};
use crate::probe::spec::{Compared, Comparison, Constant};
use crate::report::events::{Event, Field, Role, plain_name};
use crate::tracefs::{Hit, Value};

/// A condition, for the hits of one event.
#[derive(Debug)]
pub(super) struct Filter(Condition<Test>);

#[derive(Debug)]
struct Test {
    subject: Subject,
    operator: Operator,
    wanted: Wanted,
}

/// The right side of a comparison.
#[derive(Debug)]
enum Wanted {
    Number(i128),
    /// A negative errno. An error pointer is not negative, but is saved with the errno's name.
    Errno(i128),
    /// A name whose number is unknown. It is looked for among the names that were saved.
    Name {
        name: String,
        is_seen: Cell<bool>,
    },
    Text(String),
    Glob(Glob),
}

impl Filter {
    /// An error is a message.
    pub(super) fn new(condition: &Condition<Comparison>, event: Event<'_>) -> Result<Self, String> {
        let tests = condition.try_map(&mut |comparison| {
            Test::new(comparison, event).map_err(|why| format!("in `{comparison}`, {why}"))
        })?;
        Ok(Self(tests))
    }

    /// Whether a hit passes. Returns `None` if that depends on the rest of a string that was cut.
    pub(super) fn keeps(&self, hit: &Hit) -> Option<bool> {
        self.0.holds(&|test| test.passes(hit))
    }

    /// Returns each name that stands for no known number, and whether some hit has had it.
    pub(super) fn names(&self) -> impl Iterator<Item = (&str, bool)> {
        let tests = self.0.leaves().into_iter();
        tests.filter_map(|test| match &test.wanted {
            Wanted::Name { name, is_seen } => Some((name.as_str(), is_seen.get())),
            _ => None,
        })
    }
}

impl Test {
    fn new(comparison: &Comparison, event: Event<'_>) -> Result<Self, String> {
        let subject = subject_of(&comparison.left, event)?;

        // Until its type is known, a field is taken to be what it is compared with.
        let wants_number = !matches!(comparison.right, Constant::Text(_));
        let is_number = |field: &Field| field.is_number || (field.is_untyped && wants_number);

        let wanted = match subject {
            Subject::Field(index) if is_number(&event.fields[index]) => {
                wanted_number(comparison, Some(&event.fields[index]))?
            }
            Subject::Field(_) | Subject::Comm => wanted_text(comparison)?,
            Subject::Pid | Subject::Cpu => wanted_number(comparison, None)?,
        };

        Ok(Self {
            subject,
            operator: comparison.operator,
            wanted,
        })
    }

    fn passes(&self, hit: &Hit) -> Option<bool> {
        let index = match self.subject {
            Subject::Field(index) => index,
            Subject::Comm => return self.passes_text(&hit.comm, false),
            Subject::Pid => return Some(self.passes_number(hit.pid.into(), "")),
            Subject::Cpu => return Some(self.passes_number(hit.cpu.into(), "")),
        };

        let (field, value) = &hit.arguments[index];
        if matches!(self.wanted, Wanted::Text(_) | Wanted::Glob(_)) {
            return match value {
                Value::Text(text) => self.passes_text(text, hit.cut.contains(field)),
                // A string that could not be read matches nothing.
                Value::Other(shown) if shown != "(fault)" => match self.is_in_subnet(shown) {
                    Some(is_in) => Some(self.accepts(is_in)),
                    None => self.passes_text(shown, hit.cut.contains(field)),
                },
                Value::List(elements) => self.passes_list(elements, hit.cut.contains(field)),
                _ => Some(self.operator == Operator::NotEqual),
            };
        }

        let passes = |number| self.passes_number(number, &hit.names[index]);
        Some(value.number().is_some_and(passes))
    }

    /// `meaning` is the name that was saved for the number.
    fn passes_number(&self, number: i128, meaning: &str) -> bool {
        match &self.wanted {
            Wanted::Errno(error) if self.operator.is_equality() => {
                let is_equal = number == *error || errno::name(-error) == Some(meaning);
                self.accepts(is_equal)
            }
            Wanted::Number(constant) | Wanted::Errno(constant) => {
                self.operator.holds(number, *constant)
            }
            Wanted::Name { name, is_seen } => {
                is_seen.set(is_seen.get() || name == meaning);
                self.accepts(name == meaning)
            }
            Wanted::Text(_) | Wanted::Glob(_) => false,
        }
    }

    /// Returns `None` unless the value is an IP address, and the constant an address or a subnet.
    fn is_in_subnet(&self, shown: &str) -> Option<bool> {
        let Wanted::Text(constant) = &self.wanted else {
            return None;
        };
        Some(Subnet::parse(constant)?.contains(shown.parse().ok()?))
    }

    /// Tests the strings with spaces between them. In a list that was cut, any one may be a stump.
    fn passes_list(&self, elements: &[(Value, bool)], is_cut: bool) -> Option<bool> {
        let most = if is_cut { 1 } else { elements.len() };
        let text_of = |(element, _): &(Value, bool)| match element {
            Value::Text(text) => Some(text.clone()),
            _ => None,
        };

        let known: Vec<_> = elements.iter().take(most).map_while(text_of).collect();
        self.passes_text(&known.join(" "), is_cut || known.len() < elements.len())
    }

    fn passes_text(&self, text: &str, is_cut: bool) -> Option<bool> {
        let is_match = match &self.wanted {
            Wanted::Glob(glob) if is_cut => glob.matches_start(text)?,
            Wanted::Glob(glob) => glob.matches(text),
            Wanted::Text(constant) if is_cut && constant.starts_with(text) => return None,
            Wanted::Text(constant) => constant == text,
            _ => false,
        };
        Some(self.accepts(is_match))
    }

    fn accepts(&self, is_match: bool) -> bool {
        is_match != (self.operator == Operator::NotEqual)
    }
}

fn subject_of(left: &Compared, event: Event<'_>) -> Result<Subject, String> {
    let name = left.to_string();
    if let Compared::Argument(_) = left
        && let Some(index) = event.position(&name)
    {
        return Ok(Subject::Field(index));
    }

    match plain_name(&name) {
        "comm" => Ok(Subject::Comm),
        "pid" => Ok(Subject::Pid),
        "cpu" => Ok(Subject::Cpu),
        _ => {
            let fields = event.fields.iter().map(|field| field.name.as_str());
            let choices: Vec<_> = fields.chain(["$comm", "$pid", "$cpu"]).collect();
            Err(format!(
                "the saved hits of {} have no field `{name}`; choose from {}",
                event.name.name,
                choices.join(", ")
            ))
        }
    }
}

fn wanted_text(comparison: &Comparison) -> Result<Wanted, String> {
    let left = &comparison.left;
    let Constant::Text(text) = &comparison.right else {
        return Err(format!(
            "{left} is a string; put what it is compared with in quotes"
        ));
    };

    match comparison.operator {
        Operator::Matches => Ok(Wanted::Glob(Glob::plain(text))),
        Operator::Equal | Operator::NotEqual => Ok(Wanted::Text(text.clone())),
        _ => Err(format!("{left} is a string; compare it with ==, != or ~")),
    }
}

/// There is no `field` for the thread's id and the CPU.
fn wanted_number(comparison: &Comparison, field: Option<&Field>) -> Result<Wanted, String> {
    let left = &comparison.left;
    let is_latency = field.is_some_and(|field| field.role == Role::Latency);
    let enumerators = field.map_or(&[][..], |field| &field.enumerators);

    if comparison.operator == Operator::Matches {
        return Err(format!("{left} is a number, and ~ is for strings"));
    }

    match &comparison.right {
        Constant::Text(_) => Err(format!("{left} was saved as a number, not as a string")),
        Constant::Number(number) => Ok(Wanted::Number(*number)),
        Constant::Nanoseconds(span) if is_latency => Ok(Wanted::Number((*span).into())),
        Constant::Nanoseconds(_) => Err(format!(
            "the unit of {left} is unknown; only $latency takes a duration"
        )),
        Constant::Name { is_negative, name } => {
            let mut labels = field.into_iter().flat_map(|it| it.labels.iter().flatten());
            match labels.find(|(_, known)| known == name) {
                Some((value, _)) if *is_negative => Ok(Wanted::Number(value.saturating_neg())),
                Some((value, _)) => Ok(Wanted::Number(*value)),
                None => wanted_name(name, *is_negative, comparison.operator, enumerators),
            }
        }
    }
}

fn wanted_name(
    name: &str,
    is_negative: bool,
    operator: Operator,
    enumerators: &[(i128, String)],
) -> Result<Wanted, String> {
    let signed = |value: i128| {
        if is_negative {
            value.saturating_neg()
        } else {
            value
        }
    };

    if let Some((value, _)) = enumerators.iter().find(|(_, known)| known == name) {
        return Ok(Wanted::Number(signed(*value)));
    }
    if !enumerators.is_empty() {
        let hint = text::did_you_mean(name, enumerators.iter().map(|(_, known)| known.as_str()));
        return Err(format!("its enum has no {name}; {hint}"));
    }

    match (name, errno::number(name)) {
        (_, Some(number)) if is_negative => Ok(Wanted::Errno(-number)),
        (_, Some(number)) => Ok(Wanted::Number(number)),
        ("NULL" | "false", _) => Ok(Wanted::Number(0)),
        ("true", _) => Ok(Wanted::Number(signed(1))),
        _ if operator.is_equality() && !is_negative => Ok(Wanted::Name {
            name: name.into(),
            is_seen: Cell::new(false),
        }),
        _ => Err(format!(
            "the file does not say what {name} stands for; write its number"
        )),
    }
}
