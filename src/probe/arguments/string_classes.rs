//! Finds the bytes and the length of a string that is a struct, as in Go, Rust and C++.
//!
//! `lang` knows each class by its name and by those of its members. The offsets come from DWARF.

use super::object::{Object, Space};
use crate::base::limits::NESTING;
use crate::event::ShortLayout;
use crate::formats::types::Type;
use crate::lang::{cpp, rust, string_classes};
use crate::probe::spec::Step;

/// A string that has a length.
pub(super) struct CountedString<'s, 'a> {
    /// The pointer to its bytes.
    pub(super) bytes: Object<'s, 'a>,
    pub(super) length: Object<'s, 'a>,
    /// Whether a NUL follows the bytes all the same.
    pub(super) has_nul: bool,
    /// Whether DWARF describes a reference to it as a plain pointer.
    pub(super) is_lent_by_pointer: bool,
    /// The object that may hold a short string itself, in which case the rest does not count.
    pub(super) short_form: Option<(Object<'s, 'a>, ShortLayout)>,
}

/// Which pointers to a string stand for the string itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Through {
    Nothing,
    References,
    AnyPointer,
}

impl<'s, 'a> Object<'s, 'a> {
    /// The string that this is, or that it points to.
    pub(super) fn as_string(&self, through: Through, is_go: bool) -> Option<CountedString<'s, 'a>> {
        let Type::Pointer(pointee) = self.underlying() else {
            return self.as_own_string(is_go);
        };
        let string = self.pointee(pointee).ok()?.as_own_string(is_go)?;

        let is_reference = self.types.is_reference(self.ty) || string.is_lent_by_pointer;
        match through {
            Through::AnyPointer => Some(string),
            Through::References if is_reference => Some(string),
            _ => None,
        }
    }

    fn as_own_string(&self, is_go: bool) -> Option<CountedString<'s, 'a>> {
        let Type::Record { name, .. } = self.underlying() else {
            return None;
        };

        let with_pointer = string_classes(name, is_go).iter().find_map(|class| {
            Some(CountedString {
                bytes: self.at_path(class.bytes)?.first_pointer(0)?,
                length: self.at_path(class.length)?,
                has_nul: class.has_nul,
                is_lent_by_pointer: class.is_lent_by_pointer,
                short_form: None,
            })
        });

        match with_pointer {
            None if cpp::is_string(name) => self.as_libcxx_string(),
            found => found,
        }
    }

    /// Whether this is a `std::string`, or points to one, whose members the debug info lacks.
    pub(super) fn is_undefined_string(&self) -> bool {
        let class = match self.underlying() {
            Type::Pointer(pointee) => pointee,
            _ => self.ty,
        };

        let (_, class) = self.types.complete(class);
        matches!(class, Type::Record { name, size: None, .. } if cpp::is_string(name))
    }

    pub(super) fn at_path(&self, members: &[&str]) -> Option<Self> {
        let steps: Vec<_> = members
            .iter()
            .map(|&name| Step::Member(name.into()))
            .collect();
        self.clone().walk(&steps, Space::AsDeclared).ok()
    }

    /// The pointer inside some wrappers, such as Rust's `Unique` and `NonNull`.
    pub(super) fn first_pointer(self, depth: usize) -> Option<Self> {
        // Damaged debug info could make this search circular, so it tries one member of each.
        match self.types.complete(self.ty) {
            (_, Type::Pointer(_)) => Some(self),
            (Some(record), Type::Record { .. }) if depth < NESTING => {
                let members = self.types.flat_members(record);
                let holder = members
                    .iter()
                    .find(|member| rust::POINTER_HOLDERS.contains(&member.name))?;
                self.at_path(&[holder.name])?.first_pointer(depth + 1)
            }
            _ => None,
        }
    }
}
