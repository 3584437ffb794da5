//! Records `:bytes[LEN]` and `:strings`, each of which takes several of the kernel's fields, and
//! the object that may hold a short string.

use super::names;
use super::windows::string_fetches;
use crate::arch::Width;
use crate::event::form::MAX_STRINGS;
use crate::event::schema::{Schema, Slot};
use crate::event::{Fetch, FetchType, Field, Form, MAX_ELEMENTS, Notation};
use crate::tracefs::reader::Column;

/// The name of one of the fields that hold the data of the user's field with this index.
fn part_name(index: usize, part: usize) -> String {
    format!("_p{index}_{part}")
}

fn array_of(bits: u8, length: usize) -> FetchType {
    let element = FetchType::Integer(Notation::Hex, bits);
    FetchType::Array(Box::new(element), length as u8)
}

/// The fields that hold the data, or `None` if one ordinary field does.
pub(super) fn data_fields(field: &Field, index: usize, width: Width) -> Option<Vec<Field>> {
    let parts: Vec<_> = match field.form {
        // These are copied byte by byte, so that a fault past their end spoils none of them.
        Form::Bytes(_) => {
            let size = field.form.bytes_to_copy();
            let chunk = |start: usize| {
                let length = (size - start).min(MAX_ELEMENTS);
                (field.fetch.further(start), array_of(8, length))
            };
            (0..size).step_by(MAX_ELEMENTS).map(chunk).collect()
        }
        // In a `string[N]`, one pointer that cannot be read would take the room of every string.
        Form::Strings => {
            let fetches = string_fetches(field, width).into_iter();
            fetches.map(|fetch| (fetch, FetchType::String)).collect()
        }
        _ => return None,
    };

    let named = |(part, (fetch, ty))| Field::new(part_name(index, part), fetch, ty);
    Some(parts.into_iter().enumerate().map(named).collect())
}

/// The field that tells how much of the data counts: the length of the bytes, or the pointers to
/// the strings, with the one after the last.
pub(super) fn extent_field(field: &Field, index: usize, width: Width) -> Option<Field> {
    let (fetch, ty) = match &field.form {
        Form::Bytes(length) => (length.fetch.clone(), length.ty.clone()),
        Form::Strings => {
            let pointers = array_of(8 * width.bytes(), usize::from(MAX_STRINGS) + 1);
            (field.fetch.clone(), Some(pointers))
        }
        _ => return None,
    };

    Some(Field {
        name: Some(names::length(index)),
        ..Field::unnamed(fetch, ty)
    })
}

/// The field with the bytes of a string's object, if the string may be inside it.
pub(super) fn object_field(field: &Field, index: usize) -> Option<Field> {
    let Form::MaybeShort(object, layout) = &field.form else {
        return None;
    };

    let ty = array_of(8, layout.size.into());
    Some(Field::new(names::object(index), object.clone(), ty))
}

/// Where a record has the data. The chunks of `:bytes` follow each other, and so are one slot.
pub(super) fn data_slots(field: &Field, index: usize, schema: &Schema) -> Option<Vec<Slot>> {
    let slot = |part| schema.slot(&part_name(index, part)).cloned();
    if field.form == Form::Strings {
        return (0..usize::from(MAX_STRINGS)).map(slot).collect();
    }

    let size = field.form.bytes_to_copy();
    let mut whole = slot(0)?;
    whole.bytes.end = slot((size - 1) / MAX_ELEMENTS)?.bytes.end;
    (whole.bytes.len() == size).then(|| vec![whole])
}

/// Tells a column where its extent is. An existing event records no constant length.
pub(super) fn find_extent(column: &mut Column, index: usize, schema: &Schema) -> Option<()> {
    let name = match &column.field.form {
        Form::Bytes(length) => match &length.fetch {
            Fetch::EventField(name) => name.clone(),
            _ if column.field.is_existing() => return Some(()),
            _ => names::length(index),
        },
        Form::Strings => names::length(index),
        _ => return Some(()),
    };

    column.length = Some(schema.slot(&name)?.clone());
    Some(())
}
