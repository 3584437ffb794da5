//! The arguments and the condition of a spec that names an existing event, such as a tracepoint.
//!
//! Such an event records a fixed set of fields. An argument can pick one, rename it or show it in
//! another notation, but it cannot fetch anything new.

use super::condition::bare_name;
use super::constant::{self, ComparedField};
use super::views::{self, IPV4_SIZE, IPV6_SIZE};
use super::{bad_spec, labels, unavailable};
use crate::base::finding::Finding;
use crate::base::text;
use crate::binary::Target;
use crate::event::schema::{Schema, Slot};
use crate::event::{
    EventName, ExistingEvent, Fetch, FetchType, Field, Filtering, Form, Meaning, Notation,
    Selection, Test,
};
use crate::probe::spec::{Argument, Cast, Compared, Comparison, Operand, ProbeSpec, View};

/// Applies a spec to an event whose `format` file is `schema`.
pub(crate) fn existing_event(
    target: &Target<'_>,
    event: EventName,
    schema: &Schema,
    spec: &ProbeSpec,
) -> Result<ExistingEvent, Finding> {
    let recorded = Recorded {
        event: &event,
        schema,
        fields: labels::labelled_fields(target, &event, schema),
    };
    let mut fields = recorded.shown_fields(&spec.arguments)?;
    check_names_differ(&fields)?;

    let mut selection = Selection::default();
    if let Some(condition) = &spec.condition {
        let tests =
            condition.try_map(&mut |comparison| recorded.test(target, comparison, &mut fields))?;
        selection = Selection::new(tests, &fields);
    }

    Ok(as_spec_names_it(spec, event, fields, selection))
}

/// The event, to be shown under its own group and name unless the spec gives others.
pub(super) fn as_spec_names_it(
    spec: &ProbeSpec,
    event: EventName,
    fields: Vec<Field>,
    selection: Selection,
) -> ExistingEvent {
    let shown_as = EventName {
        group: spec.group.as_ref().unwrap_or(&event.group).clone(),
        name: spec.event.as_ref().unwrap_or(&event.name).clone(),
    };

    ExistingEvent {
        event,
        shown_as,
        fields,
        selection,
    }
}

pub(super) fn check_names_differ(fields: &[Field]) -> Result<(), Finding> {
    for (index, field) in fields.iter().enumerate() {
        if fields[..index].iter().any(|other| other.name == field.name) {
            let name = field.name_at(index);
            return Err(bad_spec(format!(
                "the name {name} is used twice; choose another"
            )));
        }
    }
    Ok(())
}

/// The fields that the kernel records for an event.
struct Recorded<'e> {
    event: &'e EventName,
    schema: &'e Schema,
    fields: Vec<Field>,
}

impl Recorded<'_> {
    /// The fields that some arguments pick. No arguments, `$params` and `$vars` pick all of them.
    fn shown_fields(&self, arguments: &[Argument]) -> Result<Vec<Field>, Finding> {
        if arguments.is_empty() {
            return Ok(self.fields.clone());
        }

        let mut shown = Vec::new();
        for argument in arguments {
            match argument.operand {
                Operand::Parameters | Operand::Variables => shown.extend_from_slice(&self.fields),
                _ => shown.push(self.field_for(argument)?),
            }
        }
        Ok(shown)
    }

    /// The field that an argument names, under the argument's name and type.
    fn field_for(&self, argument: &Argument) -> Result<Field, Finding> {
        let event = self.event;
        let without_cast = Argument {
            cast: None,
            ..argument.clone()
        };

        // Anything but a bare name is looked up as the empty name, which no field has.
        let wanted = bare_name(&without_cast).unwrap_or_default();
        let is_wanted =
            |field: &&Field| matches!(&field.fetch, Fetch::EventField(name) if name == wanted);
        let Some(found) = self.fields.iter().find(is_wanted) else {
            let names: Vec<_> = self
                .fields
                .iter()
                .filter_map(|field| field.name.as_deref())
                .collect();
            let count = text::count(self.fields.len(), "field", "fields");
            return Err(unavailable(format!(
                "{event} has no field {without_cast}; it has {count}: {}",
                names.join(", ")
            )));
        };

        let mut field = found.clone();
        if argument.name.is_some() {
            field.name.clone_from(&argument.name);
        }
        if let Some(Cast::View(view)) = &argument.cast {
            self.apply_view(&mut field, wanted, view)?;
        } else if let Some(cast) = &argument.cast {
            let Some(ty) = cast_type(cast, found.ty.as_ref()) else {
                return Err(unavailable(format!(
                    "{event} does not record {wanted} as that type, and its pointers cannot be \
                     followed; probe a function"
                )));
            };
            if field.filtering == Filtering::ByType && !is_compared_alike(&ty, found) {
                field.filtering = Filtering::ByBits;
            }
            field.labels.take_if(|labels| !labels.suit(&ty));
            field.ty = Some(ty);
        }
        Ok(field)
    }

    /// Shows the field that is recorded as `name` in a view. All its bytes must be in the record.
    fn apply_view(&self, field: &mut Field, name: &str, view: &View) -> Result<(), Finding> {
        let size = self.schema.slot(name).and_then(Slot::fixed_size);
        let is_pointer = matches!(field.meaning, Meaning::Pointer { .. });

        let ty = match (view, size) {
            _ if is_pointer => None,
            (View::NetworkOrder(bits), Some(size)) => {
                let wanted = usize::from(bits / 8);
                let fits = size == wanted || (field.is_number() && size > wanted);
                fits.then(|| views::recorded_type(view))
            }
            (View::IpAddress, Some(IPV4_SIZE)) => Some(views::recorded_type(view)),
            (View::IpAddress, Some(IPV6_SIZE)) => Some(views::array_of_bytes(IPV6_SIZE)),
            (View::Bytes(_), _) => Some(views::recorded_type(view)),
            _ => None,
        };
        let Some(ty) = ty else {
            let what = match size {
                _ if is_pointer => "a pointer, which cannot be followed".into(),
                Some(size) => text::count(size, "byte", "bytes"),
                None => "data of varying length".into(),
            };
            return Err(unavailable(format!(
                "{} records {name} as {what}, so :{view} does not fit it",
                self.event
            )));
        };

        if !field.is_number() || !is_compared_alike(&ty, field) {
            field.filtering = Filtering::Never;
        }
        field.ty = Some(ty);
        field.meaning = Meaning::Plain;
        field.labels = None;
        field.form = views::form_of(view, |length| self.field_for(length))?;
        Ok(())
    }

    /// The test for one comparison. It adds a hidden field, since a bare name is compared by the
    /// type that the event gives it, whatever it is shown as.
    fn test(
        &self,
        target: &Target<'_>,
        comparison: &Comparison,
        fields: &mut Vec<Field>,
    ) -> Result<Test, Finding> {
        let mut compared = None;
        if let Compared::Argument(argument) = &comparison.left {
            let field = match self.behind_shown_name(argument, fields) {
                Some(field) => field.clone(),
                None => self.field_for(argument)?,
            };

            let index = fields.len();
            fields.push(Field {
                is_shown: false,
                ..field
            });
            compared = Some(ComparedField {
                index,
                field: &fields[index],
            });
        }

        let word_bytes = target.kernel_facts().width.bytes();
        let enumerator = |name: &str| target.btf_of_events().get()?.enumerator(name);
        constant::test_for(comparison, compared, word_bytes, enumerator)
    }

    /// The recorded field that is shown under the name that an argument consists of. One that is
    /// shown in a view is compared in that view too.
    fn behind_shown_name<'f>(
        &'f self,
        argument: &Argument,
        fields: &'f [Field],
    ) -> Option<&'f Field> {
        let name = bare_name(argument);
        let shown = fields
            .iter()
            .find(|field| field.is_shown && field.name.as_deref() == name)?;

        if shown.form != Form::Plain {
            return Some(shown);
        }
        self.fields.iter().find(|field| field.fetch == shown.fetch)
    }
}

/// Whether a filter, which goes by the recorded type, compares a field as its new type would.
fn is_compared_alike(ty: &FetchType, recorded: &Field) -> bool {
    let size_and_sign = |ty: &FetchType| match *ty {
        FetchType::Integer(notation, bits) => Some((bits, notation == Notation::Signed)),
        _ => None,
    };
    size_and_sign(ty) == recorded.ty.as_ref().and_then(size_and_sign)
}

/// The type that a cast gives to a recorded field, unless it needs bytes that were not recorded.
fn cast_type(cast: &Cast, recorded: Option<&FetchType>) -> Option<FetchType> {
    match (cast, recorded?) {
        (Cast::Notation(notation), FetchType::Integer(_, bits)) => {
            Some(FetchType::Integer(*notation, *bits))
        }
        (Cast::Type(ty @ FetchType::Integer(_, bits)), FetchType::Integer(_, recorded_bits))
            if bits <= recorded_bits =>
        {
            Some(ty.clone())
        }
        (Cast::Type(FetchType::Symbol), FetchType::Integer(..)) => Some(FetchType::Symbol),
        (Cast::Type(ty), recorded) if ty == recorded => Some(ty.clone()),
        _ => None,
    }
}
