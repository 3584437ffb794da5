//! Makes the fields for `:be16`, `:ip`, `:bytes[LEN]` and `:strings`.
//!
//! Such a value is first fetched as a type that the kernel has, like any other. It then gets the
//! [`Form`] that tells the reader of a trace what to make of it.

use super::object::Object;
use super::{Fetcher, Reason, bad_spec};
use crate::arch::Width;
use crate::base::finding::Finding;
use crate::event::form::MAX_STRINGS;
use crate::event::{Fetch, FetchType, Field, Form, MAX_ELEMENTS, Meaning, Mechanism, Notation};
use crate::formats::types::Type;
use crate::probe::spec::{Argument, Length, View};

pub(super) const IPV4_SIZE: usize = 4;
pub(super) const IPV6_SIZE: usize = 16;

pub(super) fn array_of_bytes(length: usize) -> FetchType {
    let byte = FetchType::Integer(Notation::Hex, 8);
    FetchType::Array(Box::new(byte), length as u8)
}

/// The type as which the kernel records a view. An address of unknown size is an IPv4 address.
pub(super) fn recorded_type(view: &View) -> FetchType {
    match view {
        View::NetworkOrder(bits) => FetchType::Integer(Notation::Unsigned, *bits),
        View::IpAddress => FetchType::Integer(Notation::Hex, 8 * IPV4_SIZE as u8),
        View::Bytes(_) => array_of_bytes(MAX_ELEMENTS),
        View::Strings => FetchType::Array(Box::new(FetchType::String), MAX_STRINGS),
    }
}

/// What a view shows of a typed value, and the type as which that is recorded.
pub(super) fn subject_of<'s, 'a>(
    view: &View,
    mut object: Object<'s, 'a>,
) -> Result<(Object<'s, 'a>, FetchType), Reason> {
    let mut relation = "is";
    if let (View::IpAddress, Type::Pointer(pointee)) = (view, object.underlying()) {
        object = object.pointee(pointee)?;
        relation = "points to";
    } else if object.bitfield_width.is_some() {
        relation = "is a bitfield of";
    }

    if let Err(need) = check_fit(view, &object) {
        return Err(format!(
            "it {relation} a `{}`, and :{view} needs {need}",
            object.type_name()
        ));
    }

    let is_ipv6 = *view == View::IpAddress && size_of_data(&object) == Some(IPV6_SIZE);
    if is_ipv6 {
        return Ok((object, array_of_bytes(IPV6_SIZE)));
    }
    Ok((object, recorded_type(view)))
}

/// The size of an integer, an array or a struct. A bitfield has none.
fn size_of_data(object: &Object<'_, '_>) -> Option<usize> {
    let is_data = matches!(
        object.underlying(),
        Type::Integer { .. } | Type::Array { .. } | Type::Record { .. }
    );
    if !is_data || object.bitfield_width.is_some() {
        return None;
    }
    usize::try_from(object.types.size(object.ty)?).ok()
}

/// If a view does not fit a value's type, says what it needs.
fn check_fit(view: &View, object: &Object<'_, '_>) -> Result<(), String> {
    let types = object.types;
    let size = size_of_data(object);
    let is_integer = matches!(object.underlying(), Type::Integer { .. });
    let may_be_address = is_integer && size == Some(types.pointer_size() as usize);

    let (fits, need) = match (view, object.underlying()) {
        (View::NetworkOrder(bits), _) => {
            // A port is often passed as an `int`.
            let wanted = usize::from(bits / 8);
            let fits = size == Some(wanted) || (is_integer && size > Some(wanted));
            (fits, format!("a value of {wanted} bytes"))
        }
        (View::IpAddress, _) => (
            matches!(size, Some(IPV4_SIZE | IPV6_SIZE)),
            format!("a value of {IPV4_SIZE} or {IPV6_SIZE} bytes"),
        ),
        (View::Bytes(_), Type::Pointer(_) | Type::Array { .. } | Type::Record { .. }) => {
            return Ok(());
        }
        (View::Bytes(_), _) => (may_be_address, "a pointer, an array or a struct".into()),
        (View::Strings, Type::Pointer(element) | Type::Array { element, .. }) => (
            matches!(types.underlying(element).1, Type::Pointer(_) | Type::Void),
            "a `char **`".into(),
        ),
        (View::Strings, _) => (may_be_address, "a `char **`".into()),
    };

    if fits { Ok(()) } else { Err(need) }
}

/// The form that a view gives. `field_for` makes the field of a length that is not a constant.
pub(super) fn form_of(
    view: &View,
    field_for: impl FnOnce(&Argument) -> Result<Field, Finding>,
) -> Result<Form, Finding> {
    let length = match view {
        View::NetworkOrder(bits) => return Ok(Form::NetworkOrder(*bits)),
        View::IpAddress => return Ok(Form::IpAddress),
        View::Strings => return Ok(Form::Strings),
        View::Bytes(Length::Constant(length)) => {
            Field::unnamed(Fetch::Immediate((*length).into()), None)
        }
        View::Bytes(Length::Value(argument)) => {
            let length = field_for(argument)?;
            let is_pointer = matches!(
                length.meaning,
                Meaning::Pointer { .. } | Meaning::FunctionPointer
            );
            if !length.is_number() || is_pointer || length.member_path.is_some() {
                return Err(bad_spec(format!(
                    "{argument} is not a number, so it cannot be the length in :{view}"
                )));
            }
            length
        }
    };

    Ok(Form::Bytes(Box::new(length)))
}

fn is_through_each_cpu(field: &Field) -> bool {
    matches!(field.fetch.root().0, Fetch::PerCpuOffset(..))
}

impl Fetcher<'_, '_> {
    /// The field of an argument that is expected to have only one.
    pub(super) fn first_field_of(&mut self, argument: &Argument) -> Result<Field, Finding> {
        match self.fields_of(argument)?.into_iter().next() {
            Some(candidate) => Ok(candidate.field),
            None => Err(bad_spec(format!("{argument} has no value"))),
        }
    }

    /// Completes a field that has been fetched as the view's recorded type.
    pub(super) fn apply_view(&mut self, field: &mut Field, view: &View) -> Result<(), Finding> {
        if matches!(field.fetch, Fetch::Comm | Fetch::Text(_)) {
            let text = &field.fetch;
            return Err(bad_spec(format!(
                "{text} is a string, and takes no :{view}"
            )));
        }

        field.meaning = Meaning::Plain;
        field.form = form_of(view, |length| self.first_field_of(length))?;

        if !matches!(field.ty, Some(FetchType::Array(..))) {
            return Ok(());
        }

        // A register has the address of the data. The kernel has no `+u0(...)` for arrays, and
        // tells user memory by its address.
        field.spelling = None;
        match &mut field.fetch {
            Fetch::Deref { user, .. } => *user = false,
            fetch if fetch.reads_memory() => {}
            fetch => *fetch = fetch.clone().deref(0),
        }

        self.check_reader_can_copy(field, view)
    }

    fn check_reader_can_copy(&self, field: &Field, view: &View) -> Result<(), Finding> {
        let is_from_current = match &field.form {
            Form::Bytes(length) => is_through_each_cpu(field) || is_through_each_cpu(length),
            Form::Strings => is_through_each_cpu(field),
            _ => false,
        };
        if is_from_current {
            return Err(bad_spec(format!(
                "before Linux 7.3, :{view} cannot go through `current`; use an array, as in :x8[16]"
            )));
        }

        let is_narrow_program =
            self.mechanism == Mechanism::Uprobe && self.binary.facts().width == Width::Bits32;
        if field.form == Form::Strings && is_narrow_program {
            return Err(bad_spec(
                ":strings cannot follow the pointers of a 32-bit program",
            ));
        }
        Ok(())
    }
}
