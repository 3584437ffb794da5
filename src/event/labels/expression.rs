//! An argument of a print format that depends on one field, and its value for a number.

use std::fmt::Write;

use super::integer::{Integer, IntegerType};

/// An expression whose value is a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Number {
    Constant(Integer),
    Field,
    Cast(IntegerType, Box<Self>),
    Unary(&'static str, Box<Self>),
    Binary(&'static str, Box<[Self; 2]>),
    /// `a ? b : c`.
    Choice(Box<[Self; 3]>),
}

/// An expression whose value is a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Text {
    Literal(String),
    Choice(Number, Box<[Self; 2]>),
    Table(Table),
}

/// `__print_symbolic()` or `__print_flags()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub(super) subject: Number,
    /// The unsigned type to which the subject and the entries are converted.
    pub(super) ty: IntegerType,
    /// What is printed between flags. A table of symbols has none.
    pub(super) delimiter: Option<String>,
    pub(super) entries: Vec<(i128, String)>,
}

impl Number {
    /// Without a `field`, only a constant expression has a value.
    pub(super) fn value(&self, field: Option<Integer>) -> Option<Integer> {
        match self {
            Self::Constant(constant) => Some(*constant),
            Self::Field => field,
            Self::Cast(ty, inner) => Some(ty.of(inner.value(field)?.value)),
            Self::Unary(operator, inner) => inner.value(field)?.unary(operator),
            Self::Binary(operator, sides) => {
                let [left, right] = &**sides;
                left.value(field)?.binary(operator, right.value(field)?)
            }
            Self::Choice(parts) => {
                let [test, yes, no] = parts.each_ref().map(|part| part.value(field));
                let chosen = if test?.value != 0 { yes } else { no };
                Some(yes?.ty.common(no?.ty).of(chosen?.value))
            }
        }
    }

    /// Whether it is the field with all its `bits`, so that no two numbers give the same value.
    pub(super) fn is_whole_field(&self, bits: u8) -> bool {
        match self {
            Self::Field => true,
            Self::Cast(ty, inner) => ty.bits >= bits && inner.is_whole_field(bits),
            _ => false,
        }
    }
}

impl Text {
    /// Appends what the kernel prints. Returns `None` if that is unknown, or is only a number.
    pub(super) fn write(&self, field: Integer, out: &mut String) -> Option<()> {
        match self {
            Self::Literal(text) => out.push_str(text),
            Self::Choice(test, branches) => {
                let is_false = test.value(Some(field))?.value == 0;
                branches[usize::from(is_false)].write(field, out)?;
            }
            Self::Table(table) => table.write(field, out)?,
        }
        Some(())
    }

    pub(super) fn tables(&self) -> Vec<&Table> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Choice(_, branches) => branches.iter().flat_map(Self::tables).collect(),
            Self::Table(table) => vec![table],
        }
    }
}

impl Table {
    /// See trace_print_symbols_seq() and trace_print_flags_seq().
    fn write(&self, field: Integer, out: &mut String) -> Option<()> {
        let mut rest = self.ty.of(self.subject.value(Some(field))?.value).value;

        let Some(delimiter) = &self.delimiter else {
            let (_, name) = self.entries.iter().find(|(value, _)| *value == rest)?;
            out.push_str(name);
            return Some(());
        };

        let mut separator: Option<&str> = None;
        for (mask, name) in &self.entries {
            if rest != 0 && rest & mask == *mask {
                out.extend([separator.unwrap_or_default(), name]);
                separator = Some(delimiter.as_str());
                rest &= !mask;
            }
        }

        if rest != 0 {
            _ = write!(out, "{}{rest:#x}", separator?);
        }
        Some(())
    }
}
