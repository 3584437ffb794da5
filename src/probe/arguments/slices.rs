//! Finds the elements and the length of a slice of Go or Rust, or of a `Vec`.

use super::object::{Object, Path, Space};
use super::{Fetcher, Reason};
use crate::event::{Destination, Field};
use crate::formats::types::Type;
use crate::lang::slice_class;
use crate::probe::spec::Step;

/// A slice or a `Vec`.
pub(super) struct Slice<'s, 'a> {
    /// The struct itself.
    pub(super) header: Object<'s, 'a>,
    /// The pointer to its elements.
    pub(super) elements: Object<'s, 'a>,
    /// The name of the header's member that has the length.
    pub(super) length_name: &'static str,
    /// Whether it is a `Vec`, whose other members are wrappers that tell a reader nothing.
    pub(super) is_vec: bool,
}

impl<'s, 'a> Fetcher<'s, 'a> {
    /// The slice that a value is. A pointer to a `Vec` counts too, since Rust lends one that way.
    pub(super) fn as_slice(&self, object: &Object<'s, 'a>) -> Option<Slice<'s, 'a>> {
        let (header, is_lent) = match object.underlying() {
            Type::Pointer(pointee) => (object.pointee(pointee).ok()?, true),
            _ => (object.clone(), false),
        };
        let Type::Record { name, .. } = header.underlying() else {
            return None;
        };

        let class = slice_class(name, self.binary.is_go_code(self.site.address))?;
        if is_lent && !class.is_lent_by_pointer {
            return None;
        }

        Some(Slice {
            elements: header.at_path(class.bytes)?.first_pointer(0)?,
            length_name: class.length.first()?,
            is_vec: class.is_lent_by_pointer,
            header,
        })
    }

    /// The same, for a value without a cast. A `&Vec` is opened only to be shown in a trace. A line
    /// and a condition take it as the pointer that it is, and a `*const Vec` always stays one.
    pub(super) fn slice_to_show(&self, object: &Object<'s, 'a>) -> Option<Slice<'s, 'a>> {
        let opens_pointer = self.destination == Destination::Trace
            && !self.is_in_condition
            && object.types.is_borrow(object.ty);

        if object.is_scalar() && !opens_pointer {
            return None;
        }
        self.as_slice(object)
    }

    /// The one field that stands for a slice among `$params` and `$vars`.
    pub(super) fn length_of_slice(
        &mut self,
        slice: Slice<'s, 'a>,
        variable: &str,
    ) -> Result<Field, Reason> {
        let member_path = format!("{variable}.{}", slice.length_name);
        let path = Path {
            root: slice.header,
            steps: vec![Step::Member(slice.length_name.into())],
        };
        let field = self.follow(path, Space::AsDeclared, None, &member_path)?;

        Ok(Field {
            name: Some(format!("{variable}_{}", slice.length_name)),
            member_path: Some(member_path),
            ..field
        })
    }
}
