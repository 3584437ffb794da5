//! Gives fields names that the kernel accepts, and leaves out or refuses those that it would not.

use super::limits::{self, MAX_NAME};
use super::{bad_spec, left_out};
use crate::arch::{Feature, Width};
use crate::base::finding::{Code, Finding};
use crate::base::remedy::Remedy;
use crate::base::text::legal_name;
use crate::binary::KernelProfile;
use crate::event::{Destination, Fetch, Field};

/// `reserved_field_names` in kernel/trace/trace_probe.c.
const RESERVED: &[&str] = &[
    "common_type",
    "common_flags",
    "common_preempt_count",
    "common_pid",
    "common_tgid",
    "__probe_ip",
    "__probe_ret_ip",
    "__probe_func",
];

/// Where a field's name comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The user wrote `NAME=`. The name is used as it is, or the field is refused.
    NamedByUser,
    /// It is that of a variable or a member, and may be changed to make it legal and unique.
    Expression,
}

/// A field whose name and size have yet to be checked against the others.
pub(super) struct Candidate {
    pub(super) field: Field,
    pub(super) origin: Origin,
    /// Whether it is one of a set, such as `$params`, and may be left out with a warning.
    pub(super) is_optional: bool,
}

impl Candidate {
    pub(super) fn required(field: Field, origin: Origin) -> Self {
        Self {
            field,
            origin,
            is_optional: false,
        }
    }

    pub(super) fn optional(field: Field) -> Self {
        Self {
            field,
            origin: Origin::Expression,
            is_optional: true,
        }
    }

    /// What to tell the user when the kernel would not take the field called `name`.
    fn rejection(&self, name: &str, problem: Finding) -> Finding {
        if self.is_optional {
            left_out(name, problem.cause()).with(problem.remedy)
        } else if self.field.spelling.is_some() || self.origin == Origin::NamedByUser {
            problem
        } else {
            // The text that breaks the limit is ours, so the spec is not at fault.
            Finding {
                code: Code::Variable,
                ..problem
            }
        }
    }
}

/// Names each field and checks it against the kernel's limits. The result has an item for each
/// candidate, in order. That is `None` for one that was rejected, and `findings` then says why.
pub(super) fn admit(
    candidates: Vec<Candidate>,
    kernel: &KernelProfile<'_>,
    destination: Destination,
    width: Width,
    findings: &mut Vec<Finding>,
) -> Vec<Option<Field>> {
    let users_names: Vec<_> = candidates
        .iter()
        .filter(|candidate| candidate.origin == Origin::NamedByUser)
        .filter_map(|candidate| candidate.field.name.clone())
        .collect();
    let mut taken: Vec<String> = RESERVED.iter().map(|&name| name.into()).collect();
    let mut admitted: Vec<Field> = Vec::new();
    let mut was_admitted = Vec::new();

    for mut candidate in candidates {
        let field = &mut candidate.field;
        if candidate.origin == Origin::Expression
            && let Some(name) = &mut field.name
        {
            *name = free_name(name, |name| {
                taken.contains(name) || users_names.contains(name)
            });
        }

        let name = field.name_at(admitted.len());
        if needs_explicit_name(field, kernel) {
            field.name = Some(name.clone());
        }

        // A tracer that attaches by itself fetches the values too, so it has none of the limits.
        let fits = match destination {
            Destination::Attach => Ok(()),
            _ => limits::check(field, &name, &admitted, kernel, width),
        };
        let verdict = check_string_has_reader(field, &name, destination)
            .and(fits)
            .and_then(|()| check_name_is_free(&name, &taken));

        was_admitted.push(verdict.is_ok());
        match verdict {
            Ok(()) => {
                taken.push(name);
                admitted.push(candidate.field);
            }
            Err(problem) => findings.push(candidate.rejection(&name, problem)),
        }
    }

    let mut admitted = admitted.into_iter();
    let in_order = was_admitted
        .into_iter()
        .map(|is_in| if is_in { admitted.next() } else { None });
    in_order.collect()
}

/// With BTF, traceprobe_expand_meta_args() gives an unnamed `$argN` the parameter's name and type,
/// and refuses one past the last parameter. Naming it keeps the event the same on every kernel.
fn needs_explicit_name(field: &Field, kernel: &KernelProfile<'_>) -> bool {
    field.name.is_none()
        && matches!(field.fetch, Fetch::Parameter(_))
        && kernel.has(Feature::BtfArgs) != Some(false)
}

/// A legal name that is not taken: the variable's own, or that with a number after it.
fn free_name(variable: &str, is_taken: impl Fn(&String) -> bool) -> String {
    let stem = legal_name(variable);
    let mut suffix = String::new();
    let mut number = 0;

    loop {
        let kept = stem.len().min(MAX_NAME - suffix.len());
        let name = format!("{}{suffix}", &stem[..kept]);
        if !is_taken(&name) {
            return name;
        }

        number += 1;
        suffix = format!("_{number}");
    }
}

/// Refuses a string that may be short where nothing would choose its form. Unlike the forms that a
/// spec asks for, this one can be part of `$params` or of a struct, which must survive without it.
fn check_string_has_reader(
    field: &Field,
    name: &str,
    destination: Destination,
) -> Result<(), Finding> {
    match field.form.short_layout().and(field.form.needs_reader()) {
        Some(why) if destination != Destination::Trace => {
            Err(bad_spec(format!("a definition cannot give {name}: {why}")).with(Remedy::Trace))
        }
        _ => Ok(()),
    }
}

fn check_name_is_free(name: &String, taken: &[String]) -> Result<(), Finding> {
    if !taken.contains(name) {
        return Ok(());
    }

    let problem = if RESERVED.contains(&name.as_str()) {
        "reserved by the kernel"
    } else {
        "used twice"
    };
    Err(bad_spec(format!(
        "the name {name} is {problem}; choose another"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_name_gets_a_number_within_the_limit() {
        let long = "x".repeat(40);
        assert_eq!(free_name("a.b", |name| name == "a_b"), "a_b_1");
        assert_eq!(
            free_name(&long, |name| !name.contains('_')),
            format!("{}_1", &long[..30])
        );
    }
}
