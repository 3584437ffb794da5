//! The arguments and the condition of a spec that names a tracepoint of another machine.
//!
//! Only that machine has the event's `format` file. So the fields are taken at their word here.
//! The script checks that they exist, the kernel checks the filter, and a replay finds their types.

use super::bad_spec;
use super::condition::bare_name;
use super::constant::{self, ComparedField};
use super::existing::{as_spec_names_it, check_names_differ};
use crate::Remedy;
use crate::base::finding::Finding;
use crate::binary::Target;
use crate::event::{
    EventName, ExistingEvent, Fetch, FetchType, Field, Filtering, Notation, Selection, Test,
};
use crate::probe::spec::{Argument, Cast, Compared, Comparison, Constant, Operand, ProbeSpec};

/// The widest integer that a tracepoint records. A replay narrows it to the field's own size.
const WIDEST: u8 = 64;

/// Applies a spec to a tracepoint whose fields are unknown. If it shows no field, it means all.
pub(crate) fn distant_event(
    target: &Target<'_>,
    event: EventName,
    spec: &ProbeSpec,
) -> Result<ExistingEvent, Finding> {
    let is_all = |each: &Argument| matches!(each.operand, Operand::Parameters | Operand::Variables);

    let mut fields = Vec::new();
    if !spec.arguments.iter().all(is_all) {
        for argument in &spec.arguments {
            fields.push(field_for(argument)?);
        }
    }
    check_names_differ(&fields)?;

    let mut selection = Selection::default();
    if let Some(condition) = &spec.condition {
        let tests = condition.try_map(&mut |comparison| test(target, comparison, &mut fields))?;

        // A system call records each argument as an unsigned word, whatever its type. A filter
        // would compare that word, so these tests are left to the replay, which knows the types.
        if event.group == "syscalls" && event.name.starts_with("sys_enter_") {
            for field in &mut fields {
                field.filtering = Filtering::Never;
            }
        }
        selection = Selection::new(tests, &fields);
    }

    Ok(as_spec_names_it(spec, event, fields, selection))
}

fn field_for(argument: &Argument) -> Result<Field, Finding> {
    let without_cast = Argument {
        cast: None,
        ..argument.clone()
    };
    let Some(source) = bare_name(&without_cast) else {
        return Err(bad_spec(format!(
            "a tracepoint has only the fields that it records, and {argument} names none of them"
        )));
    };

    let ty = match &argument.cast {
        None => None,
        Some(Cast::Notation(notation)) => Some(FetchType::Integer(*notation, WIDEST)),
        Some(Cast::Type(ty @ (FetchType::Integer(..) | FetchType::String))) => Some(ty.clone()),
        Some(Cast::View(view)) => {
            let message = format!("a script cannot show a tracepoint's field as {view}");
            return Err(bad_spec(message).with(Remedy::Trace));
        }
        Some(Cast::Type(ty)) => {
            return Err(bad_spec(format!(
                "a script cannot show a tracepoint's field as {ty}; drop the type"
            )));
        }
    };

    Ok(Field {
        name: Some(argument.name.as_deref().unwrap_or(source).into()),
        ..Field::unnamed(Fetch::EventField(source.into()), ty)
    })
}

/// The test for one comparison. It adds a hidden field, whose type is taken from the constant.
fn test(
    target: &Target<'_>,
    comparison: &Comparison,
    fields: &mut Vec<Field>,
) -> Result<Test, Finding> {
    let mut compared = None;
    if let Compared::Argument(argument) = &comparison.left {
        if argument.cast.is_some() {
            return Err(bad_spec(format!(
                "in `{comparison}`, drop the type: a filter uses the event's own"
            )));
        }

        let is_meant =
            |field: &&Field| field.is_shown && field.name.as_deref() == bare_name(argument);
        let mut field = match fields.iter().find(is_meant) {
            Some(shown) => shown.clone(),
            None => field_for(argument)?,
        };
        field.is_shown = false;
        field.ty = Some(type_of(&comparison.right));

        let index = fields.len();
        fields.push(field);
        compared = Some(ComparedField {
            index,
            field: &fields[index],
        });
    }

    let word_bytes = target.kernel_facts().width.bytes();
    let enumerator = |name: &str| target.btf_of_events().get()?.enumerator(name);
    constant::test_for(comparison, compared, word_bytes, enumerator)
}

fn type_of(constant: &Constant) -> FetchType {
    match constant {
        Constant::Text(_) => FetchType::String,
        Constant::Number(number) if *number > i64::MAX.into() => {
            FetchType::Integer(Notation::Unsigned, WIDEST)
        }
        _ => FetchType::Integer(Notation::Signed, WIDEST),
    }
}
