//! Checks the constant of a comparison against the field's type, and gives it as a filter needs it.
//!
//! The kernel accepts a comparison that can never be true, such as `count < 0` on an unsigned
//! field, and the probe then stays silent. Such a comparison is refused here.

use std::ops::RangeInclusive;

use super::{Reason, bad_spec};
use crate::base::finding::Finding;
use crate::base::text;
use crate::event::form::Subnet;
use crate::event::{
    Fetch, FetchType, Field, Form, Literal, Meaning, Moment, Notation, Operator, Subject, Test,
    errno,
};
use crate::probe::spec::{Compared, Comparison, Constant};

/// The longest name of a thread: `TASK_COMM_LEN`, less the NUL.
const MAX_COMM: usize = 15;

/// The field that the left side of a comparison means.
pub(super) struct ComparedField<'f> {
    /// Its position among the event's fields.
    pub(super) index: usize,
    pub(super) field: &'f Field,
}

/// How a filter reads a numeric field.
#[derive(Clone, Copy)]
struct IntegerType {
    bits: u8,
    is_signed: bool,
}

impl IntegerType {
    /// `None` for an array. A field without a type is an unsigned word.
    fn of(field: &Field, word_bytes: u8) -> Option<Self> {
        let bits = match field.ty {
            Some(FetchType::Array(..)) => return None,
            Some(FetchType::Integer(_, bits)) => bits,
            Some(FetchType::Bitfield { width, .. }) => width,
            Some(FetchType::Char) => 8,
            _ => 8 * word_bytes,
        };
        let is_signed = matches!(field.ty, Some(FetchType::Integer(Notation::Signed, _)));

        Some(Self { bits, is_signed })
    }

    /// How many values it has. To add or subtract this changes the sign and keeps the bits.
    fn modulus(self) -> i128 {
        1 << self.bits
    }

    /// The constants that it can be compared with. A mask may set the sign bit of a signed field.
    fn range(self, operator: Operator) -> RangeInclusive<i128> {
        let half = self.modulus() / 2;

        match (self.is_signed, operator) {
            (true, Operator::HasBits) => -half..=self.modulus() - 1,
            (true, _) => -half..=half - 1,
            (false, _) => 0..=self.modulus() - 1,
        }
    }
}

/// The test for one comparison. `compared` is `None` for the thread's name, its id and its CPU,
/// which every event has. `enumerator` looks a name up in the debug info.
pub(super) fn test_for(
    comparison: &Comparison,
    compared: Option<ComparedField<'_>>,
    word_bytes: u8,
    enumerator: impl Fn(&str) -> Option<i128>,
) -> Result<Test, Finding> {
    // Only the type of such a stand-in field matters.
    let common_field = |ty| Field::unnamed(Fetch::Comm, Some(ty));
    let int = FetchType::Integer(Notation::Signed, 32);
    let (subject, field) = match (compared, &comparison.left) {
        (Some(compared), _) => (Subject::Field(compared.index), compared.field),
        (None, Compared::Comm) => (Subject::Comm, &common_field(FetchType::String)),
        (None, Compared::Cpu) => (Subject::Cpu, &common_field(int)),
        (None, _) => (Subject::Pid, &common_field(int)),
    };

    let constant = if field.form == Form::IpAddress {
        subnet_constant(comparison, field)
    } else if matches!(field.form, Form::Bytes(_)) {
        bytes_constant(comparison, subject)
    } else if field.is_text() || field.form == Form::Strings {
        text_constant(comparison, subject)
    } else {
        number_constant(comparison, field, word_bytes, enumerator).map(Literal::Number)
    };

    match constant {
        Ok(constant) => Ok(Test {
            subject,
            operator: comparison.operator,
            constant,
        }),
        Err(why) => Err(bad_spec(format!("in `{comparison}`, {why}"))),
    }
}

fn subnet_constant(comparison: &Comparison, field: &Field) -> Result<Literal, Reason> {
    let Comparison { left, operator, .. } = comparison;
    if !operator.is_equality() {
        return Err(format!("{left} is an IP address; compare it with == or !="));
    }

    let subnet = match &comparison.right {
        Constant::Text(text) => Subnet::parse(text),
        _ => None,
    };
    let Some(subnet) = subnet else {
        return Err(format!(
            "{left} is an IP address; compare it with one in quotes, such as \"127.0.0.1\", \
             \"10.0.0.0/8\" or \"::1\""
        ));
    };

    let is_ipv6 = matches!(field.ty, Some(FetchType::Array(..)));
    if !is_ipv6 && !subnet.is_ipv4() {
        return Err(format!(
            "{left} has 4 bytes, so it is never an IPv6 address"
        ));
    }
    Ok(Literal::Subnet(subnet))
}

/// Bytes are compared as the hex digits that show them.
fn bytes_constant(comparison: &Comparison, subject: Subject) -> Result<Literal, Reason> {
    let is_glob = comparison.operator == Operator::Matches;
    let is_allowed = |c: char| c.is_ascii_hexdigit() || (is_glob && "*?[]!^-".contains(c));

    match text_constant(comparison, subject)? {
        Literal::Text(text) if text.chars().all(is_allowed) && (is_glob || text.len() % 2 == 0) => {
            Ok(Literal::Text(text.to_ascii_lowercase()))
        }
        _ => Err(format!(
            "{} is shown as two hex digits for each byte; compare it with those, as in ~ \"7f45*\"",
            comparison.left
        )),
    }
}

fn text_constant(comparison: &Comparison, subject: Subject) -> Result<Literal, Reason> {
    let Comparison {
        left,
        operator,
        right,
    } = comparison;

    if !operator.is_equality() && *operator != Operator::Matches {
        return Err(format!("{left} is a string; compare it with ==, != or ~"));
    }
    let Constant::Text(text) = right else {
        return Err(format!(
            "{left} is a string; put what it is compared with in quotes"
        ));
    };

    if subject == Subject::Comm && operator.is_equality() && text.len() > MAX_COMM {
        return Err(format!(
            "the name is longer than the {MAX_COMM} bytes that the kernel keeps; cut it to those"
        ));
    }
    Ok(Literal::Text(text.clone()))
}

/// The number that the filter must have, for the field's bits to match what the user wrote.
fn number_constant(
    comparison: &Comparison,
    field: &Field,
    word_bytes: u8,
    enumerator: impl Fn(&str) -> Option<i128>,
) -> Result<i128, Reason> {
    let Comparison { left, operator, .. } = comparison;
    let Some(ty) = IntegerType::of(field, word_bytes) else {
        return Err(format!("{left} is an array; pick an element with [N]"));
    };
    let number = written_number(comparison, field, ty, enumerator)?;

    if !ty.is_signed {
        // An ERR_PTR(), or an errno in an unsigned long, which is what mmap() returns.
        let may_hold_error =
            field.ty.is_some() && ty.bits == 8 * word_bytes && field.meaning != Meaning::Plain;
        if may_hold_error && operator.is_equality() && errno::name(-number).is_some() {
            return Ok(number + ty.modulus());
        }

        let tests_sign = number == 0 && matches!(operator, Operator::Less | Operator::AtLeast);
        if number < 0 || tests_sign {
            return Err(format!(
                "{left} is never negative, since it is read as unsigned; if it is signed, \
                 add :s32 or :s64"
            ));
        }
    }

    let range = ty.range(*operator);
    if !range.contains(&number) {
        return Err(format!(
            "{left} has {} bits, so it is from {} to {}",
            ty.bits,
            range.start(),
            range.end()
        ));
    }

    // A filter reads the constant of a signed field as signed, even if it is a mask.
    let has_sign_bit = ty.is_signed && number >= ty.modulus() / 2;
    Ok(if has_sign_bit {
        number - ty.modulus()
    } else {
        number
    })
}

/// The value of the right side: a number, a character, a duration or a name.
fn written_number(
    comparison: &Comparison,
    field: &Field,
    ty: IntegerType,
    enumerator: impl Fn(&str) -> Option<i128>,
) -> Result<i128, Reason> {
    let Comparison {
        left,
        operator,
        right,
    } = comparison;

    match right {
        Constant::Text(text) => match text.as_bytes() {
            &[character] if ty.bits == 8 && operator.is_equality() => Ok(character.into()),
            _ if field.is_existing() => Err(format!(
                "{left} is a number, and an event's pointers cannot be followed; probe a function"
            )),
            _ => Err(format!(
                "{left} is a number; if it points to characters, write {left}:string"
            )),
        },
        _ if *operator == Operator::Matches => {
            Err(format!("{left} is a number, and ~ is for strings"))
        }
        Constant::Nanoseconds(span) if field.moment == Moment::Span => Ok((*span).into()),
        Constant::Nanoseconds(_) => Err(format!(
            "the unit of {left} is unknown; only $latency takes a duration"
        )),
        Constant::Number(number) => Ok(*number),
        Constant::Name { is_negative, name } => {
            let value = value_of_name(name, field, enumerator)?;
            Ok(if *is_negative { -value } else { value })
        }
    }
}

/// The value of a name. A field that is an enum takes only its own enumerators.
fn value_of_name(
    name: &str,
    field: &Field,
    enumerator: impl Fn(&str) -> Option<i128>,
) -> Result<i128, Reason> {
    if let Meaning::Enumeration(enumerators) = &field.meaning {
        if let Some((value, _)) = enumerators.iter().find(|(_, known)| known == name) {
            return Ok(*value);
        }

        let hint = text::did_you_mean(name, enumerators.iter().map(|(_, known)| known.as_str()));
        return Err(format!("its enum has no {name}; {hint}"));
    }

    let labels = field.labels.as_ref().map_or(&[][..], |it| it.constants());
    if let Some((value, _)) = labels.iter().find(|(_, known)| known == name) {
        return Ok(*value);
    }

    let value = match name {
        "NULL" | "false" => Some(0),
        "true" => Some(1),
        _ => errno::number(name).or_else(|| enumerator(name)),
    };
    if value.is_none() && !labels.is_empty() {
        let hint = text::did_you_mean(name, labels.iter().map(|(_, known)| known.as_str()));
        return Err(format!("none of its numbers is called {name}; {hint}"));
    }

    value.ok_or_else(|| {
        format!(
            "{name} is no errno or enumerator that is known here; for a macro write its number, \
             and quote a string"
        )
    })
}
