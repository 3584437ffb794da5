//! Works out the type of a function pointer from the offsets by which it was loaded.
//!
//! If the loads start at a parameter or at a result, its type leads to the pointer's. Often they do
//! not, as after `container_of()` or a `void *`. Then the last loads are tried on each struct that
//! the function and its callees take or return, and on the structs that those point to.

use rustc_hash::FxHashSet;

use crate::base::limits::NESTING;
use crate::formats::types::{Member, MemberKind, Signature, Type, TypeId, Types};

/// How many pointers away from a signature a struct may be, to be tried.
const MAX_DISTANCE: usize = 2;
/// The most structs that are tried at one distance.
const MAX_TRIED: usize = 400;
/// One offset alone fits too many structs.
const FEWEST_OFFSETS: usize = 2;

/// GCC and clang name a class's pointer to its vtable `_vptr.CLASS` or `_vptr$CLASS`.
const VTABLE_POINTER: &str = "_vptr";

/// A place that holds a pointer to a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// A parameter or a result, which points to a function of this type.
    Value { function: TypeId },
    /// A member of a struct.
    Member {
        record: TypeId,
        offset: u64,
        function: TypeId,
    },
    /// An entry of the vtable of a C++ class.
    Virtual { class: TypeId, offset: u64 },
}

/// Where loads at `offsets` lead from a value of type `root`.
pub(super) fn follow(
    types: &dyn Types<'_>,
    root: Option<TypeId>,
    offsets: &[i64],
) -> Option<Holder> {
    if offsets.is_empty() {
        let function = function_pointed_to(types, root)?;
        return Some(Holder::Value { function });
    }

    let (record, _) = types.complete(pointee(types, root));
    follow_from(types, record?, offsets)
}

/// The holders that the last of `offsets` fit, from the nearest structs that they fit at all.
pub(super) fn search(
    types: &dyn Types<'_>,
    signatures: &[Signature<'_>],
    offsets: &[i64],
) -> Vec<Holder> {
    let in_signatures = signatures.iter().flat_map(|signature| {
        let parameters = signature.parameters.iter().map(|&(_, ty)| ty);
        parameters.chain([signature.returns])
    });

    let mut seen = FxHashSet::default();
    let mut pointers: Vec<_> = in_signatures.collect();

    for _ in 0..=MAX_DISTANCE {
        let records: Vec<_> = pointers
            .iter()
            .filter_map(|&pointer| defined_record(types, pointee(types, pointer)))
            .filter(|record| seen.insert(record.entry()))
            .take(MAX_TRIED)
            .collect();

        // The more loads a struct accounts for, the likelier it is.
        for count in (FEWEST_OFFSETS..=offsets.len()).rev() {
            let last = &offsets[offsets.len() - count..];
            let fitting = records
                .iter()
                .filter_map(|&record| follow_from(types, record, last));

            let holders: Vec<_> = fitting.collect();
            if !holders.is_empty() {
                return holders;
            }
        }

        let members = records.iter().flat_map(|&record| types.members(record));
        pointers = members.map(|member| member.ty).collect();
    }

    Vec::new()
}

fn follow_from(types: &dyn Types<'_>, mut record: TypeId, offsets: &[i64]) -> Option<Holder> {
    for (index, &offset) in offsets.iter().enumerate() {
        let (inner, member) = pointer_at(types, record, u64::try_from(offset).ok()?, NESTING)?;

        match offsets[index + 1..] {
            [] => {
                return Some(Holder::Member {
                    record: inner,
                    offset: member.bit_offset / u64::from(u8::BITS),
                    function: function_pointed_to(types, member.ty)?,
                });
            }
            [entry] if member.name.starts_with(VTABLE_POINTER) && offset == 0 => {
                return Some(Holder::Virtual {
                    class: record,
                    offset: u64::try_from(entry).ok()?,
                });
            }
            _ => record = defined_record(types, pointee(types, member.ty))?,
        }
    }

    None
}

/// The pointer at an offset in a record, and the innermost record that has it as a member.
fn pointer_at<'a>(
    types: &dyn Types<'a>,
    record: TypeId,
    offset: u64,
    depth: usize,
) -> Option<(TypeId, Member<'a>)> {
    let depth = depth.checked_sub(1)?;
    let start = |member: &Member<'_>| member.bit_offset / u64::from(u8::BITS);

    let mut members = types.members(record);
    members.retain(|member| {
        matches!(member.kind, MemberKind::Field | MemberKind::Base) && start(member) <= offset
    });
    let nearest = members.iter().map(start).max()?;

    // Several members start at one offset in a union.
    let mut holding = members
        .into_iter()
        .filter(|member| start(member) == nearest);
    holding.find_map(|member| match types.underlying(member.ty) {
        (_, Type::Pointer(_)) if nearest == offset => Some((record, member)),
        (
            Some(inner),
            Type::Record {
                size: Some(size), ..
            },
        ) if offset - nearest < size => pointer_at(types, inner, offset - nearest, depth),
        _ => None,
    })
}

fn pointee(types: &dyn Types<'_>, pointer: Option<TypeId>) -> Option<TypeId> {
    match types.underlying(pointer).1 {
        Type::Pointer(pointee) => pointee,
        _ => None,
    }
}

/// The definition of a struct that is only declared is not looked for, since that is slow.
fn defined_record(types: &dyn Types<'_>, ty: Option<TypeId>) -> Option<TypeId> {
    match types.underlying(ty) {
        (record, Type::Record { size: Some(_), .. }) => record,
        _ => None,
    }
}

fn function_pointed_to(types: &dyn Types<'_>, pointer: Option<TypeId>) -> Option<TypeId> {
    match types.underlying(pointee(types, pointer)) {
        (function, Type::Function) => function,
        _ => None,
    }
}

/// A text that is the same for compatible prototypes, even if they come from different files.
pub(super) fn shape(types: &dyn Types<'_>, signature: &Signature<'_>) -> String {
    let parameters = signature.parameters.iter().map(|&(_, ty)| ty);
    let mut text = String::new();

    for mut ty in [signature.returns].into_iter().chain(parameters) {
        for _ in 0..NESTING {
            match types.underlying(ty).1 {
                Type::Pointer(pointee) => {
                    text.push('*');
                    ty = pointee;
                    continue;
                }
                Type::Record { name, .. } | Type::Float { name, .. } => text.push_str(name),
                Type::Integer { size, .. } => text.push_str(&size.to_string()),
                _ => {}
            }
            break;
        }
        text.push(',');
    }

    text
}
