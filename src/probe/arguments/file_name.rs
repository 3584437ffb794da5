//! Finds the way from a `struct file *` to its name, which a trace shows beside the pointer.
//!
//! The offsets come from the types, so this needs no `%pD`, which came with Linux 6.10.

use super::Fetcher;
use super::object::Object;
use crate::event::{Destination, FetchType, FileNamePath, Mechanism};
use crate::formats::types::{Type, TypeId, Types};

impl<'a> Fetcher<'_, 'a> {
    /// Returns `None` unless a trace shows the object, as the type `ty`, and it is such a pointer.
    pub(super) fn file_name_path(
        &self,
        object: &Object<'_, 'a>,
        ty: &FetchType,
    ) -> Option<FileNamePath> {
        let types = object.types;
        let word_bits = 8 * self.binary.facts().width.bytes();
        let is_whole_word = matches!(ty, FetchType::Integer(_, bits) if *bits == word_bits);
        if self.destination != Destination::Trace
            || self.mechanism != Mechanism::Kprobe
            || !is_whole_word
        {
            return None;
        }

        let file = pointee_named(types, object.ty, "file")?;
        let (to_dentry, pointer) = nested_member(types, file, ["f_path", "dentry"])?;
        let dentry = pointee_named(types, pointer, "dentry")?;
        let (to_name, _) = nested_member(types, dentry, ["d_name", "name"])?;

        Some(FileNamePath {
            dentry: to_dentry,
            name: to_name,
        })
    }
}

/// The struct that a type points to, if it has this name.
fn pointee_named(types: &dyn Types<'_>, pointer: Option<TypeId>, wanted: &str) -> Option<TypeId> {
    let Type::Pointer(pointee) = types.underlying(pointer).1 else {
        return None;
    };

    match types.underlying(pointee) {
        (id, Type::Record { name, .. }) if name == wanted => id,
        _ => None,
    }
}

/// The offset and the type of a member of a member.
fn nested_member(
    types: &dyn Types<'_>,
    record: TypeId,
    path: [&str; 2],
) -> Option<(i64, Option<TypeId>)> {
    let mut ty = Some(record);
    let mut offset = 0_i64;

    for name in path {
        let members = types.flat_members(types.complete(ty).0?);
        let member = members.iter().find(|member| member.name == name)?;

        offset = offset.checked_add((member.bit_offset / 8).try_into().ok()?)?;
        ty = member.ty;
    }
    Some((offset, ty))
}
