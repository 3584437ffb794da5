//! One tracepoint of a script: which of its fields its text has, and their values.

use super::print_format::{Form, PrintFormat, Printed, word_in};
use crate::event::labels::Dialect;
use crate::event::schema::Schema;
use crate::event::{Fetch, FetchType, Field, Notation};
use crate::tracefs::Value;

/// What the hits of a tracepoint look like.
#[derive(Debug)]
enum Layout {
    Format(PrintFormat),
    /// `(fd: 3, buf: 0x7ffc0000)`. System calls ignore their `print fmt`.
    SystemCallEntry,
    /// ` -> 0x3`.
    SystemCallExit,
}

#[derive(Debug)]
pub(super) struct Tracepoint {
    layout: Layout,
    /// The fields that it records, with the types that they have in its text.
    recorded: Vec<Field>,
    /// The fields that its text has, in that order.
    printed: Vec<(String, Form)>,
}

impl Tracepoint {
    /// `format` is the text of its `format` file.
    pub(super) fn new(group: &str, name: &str, format: &str) -> Option<Self> {
        let mut recorded = Schema::parse(format)?.labelled_fields(&Dialect::UNKNOWN);
        let (_, print_format) = format.split_once("print fmt:")?;

        let layout = match group {
            "syscalls" if name.starts_with("sys_enter_") => Layout::SystemCallEntry,
            "syscalls" => Layout::SystemCallExit,
            _ => Layout::Format(PrintFormat::parse(print_format.trim())?),
        };

        let printed: Vec<(String, Form)> = match &layout {
            Layout::Format(format) => format.fields().map(|it| (it.0.into(), it.1)).collect(),
            // The fields that are not printed have names such as `__syscall_nr`.
            _ => recorded
                .iter()
                .map(|field| (field.name_at(0), Form::Number { radix: 16 }))
                .filter(|(name, _)| !name.starts_with("__"))
                .collect(),
        };

        recorded.retain_mut(|field| {
            match printed.iter().find(|(name, _)| *name == field.name_at(0)) {
                Some((_, Form::Text)) => field.ty = Some(FetchType::String),
                Some((_, Form::Symbol)) => field.ty = Some(FetchType::Symbol),
                Some(_) => return field.is_number(),
                None => return false,
            }
            true
        });

        Some(Self {
            layout,
            recorded,
            printed,
        })
    }

    pub(super) fn all_fields(&self) -> &[Field] {
        &self.recorded
    }

    /// Gives a field that a spec has named its type. Returns `None` if the text lacks it.
    pub(super) fn complete(&self, named: &Field) -> Option<Field> {
        let recorded = self.recorded.iter().find(|it| it.fetch == named.fetch)?;

        let ty = match (&named.ty, recorded.ty.clone()?) {
            (Some(FetchType::Integer(notation, bits)), FetchType::Integer(_, recorded_bits)) => {
                FetchType::Integer(*notation, recorded_bits.min(*bits))
            }
            (Some(wanted), recorded) if *wanted != recorded => return None,
            (_, recorded) => recorded,
        };

        Some(Field {
            labels: recorded.labels.clone().filter(|labels| labels.suit(&ty)),
            ty: Some(ty),
            meaning: recorded.meaning.clone(),
            ..named.clone()
        })
    }

    /// Where a field is among the values that [`Self::read`] gives.
    fn position(&self, field: &Field) -> Option<usize> {
        let Fetch::EventField(source) = &field.fetch else {
            return None;
        };
        self.printed.iter().position(|(name, _)| name == source)
    }

    /// Whether a field is printed with `%p`.
    pub(super) fn is_pointer(&self, field: &Field) -> bool {
        self.position(field)
            .is_some_and(|index| self.printed[index].1 == Form::Pointer)
    }

    /// Reads the text after the event's name.
    pub(super) fn read<'l>(&self, text: &'l str) -> Option<Vec<Printed<'l>>> {
        match &self.layout {
            Layout::Format(format) => format.read(text),
            Layout::SystemCallEntry => self.read_arguments(text.strip_suffix(')')?),
            Layout::SystemCallExit => {
                let result = word_in(text.strip_prefix(" -> ")?, 16)?;
                Some(vec![Printed::Word(result)])
            }
        }
    }

    /// Each argument is in hexadecimal, with or without `0x`. Its type may come before its name,
    /// and what it points to may come after its value.
    fn read_arguments<'l>(&self, mut text: &'l str) -> Option<Vec<Printed<'l>>> {
        let mut values = Vec::new();

        for (name, _) in &self.printed {
            let (_, rest) = text.split_once(&format!("{name}: "))?;
            let (digits, rest) = rest.split_at(rest.find([',', ' ']).unwrap_or(rest.len()));

            values.push(Printed::Word(word_in(digits, 16)?));
            text = rest;
        }
        Some(values)
    }

    /// The value of a completed field, as a live trace shows it.
    pub(super) fn value(&self, field: &Field, printed: &[Printed<'_>]) -> Option<Value> {
        let value = match (*printed.get(self.position(field)?)?, field.ty.as_ref()?) {
            (Printed::Word(word), &FetchType::Integer(notation, bits)) => {
                integer(word, notation, bits)
            }
            (Printed::Text(text), FetchType::String) => Value::Text(text.into()),
            (Printed::Text(text), _) => Value::Other(text.into()),
            _ => Value::Other("(unknown)".into()),
        };
        Some(value)
    }

    /// The thread that a scheduler's event is about, beside the one that is running.
    pub(super) fn other_thread(&self, printed: &[Printed<'_>]) -> Option<u32> {
        let is_thread = |name: &str| name == "pid" || name == "next_pid";
        let index = self.printed.iter().position(|(name, _)| is_thread(name))?;

        match printed.get(index)? {
            Printed::Word(thread) => u32::try_from(*thread).ok(),
            _ => None,
        }
    }
}

/// Cuts a word down to the size of its type, and extends its sign if the type has one.
fn integer(word: u64, notation: Notation, bits: u8) -> Value {
    let unused_bits = u64::BITS - u32::from(bits);
    let at_top = word << unused_bits;

    match notation {
        Notation::Signed => Value::Number((at_top as i64 >> unused_bits).into()),
        Notation::Unsigned => Value::Number((at_top >> unused_bits).into()),
        Notation::Hex => Value::Other(format!("{:#x}", at_top >> unused_bits)),
    }
}
