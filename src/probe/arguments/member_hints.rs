//! Suggests what was meant by a member that a struct does not have.
//!
//! The kernel reaches many members through macros, as `sk_daddr` stands for
//! `__sk_common.skc_daddr`, and the debug info has no macros. So the search goes into nested
//! structs too, and takes near names there.

use crate::base::text;
use crate::formats::types::{Type, TypeId, Types};

/// How many levels of nested structs are searched.
const MAX_DEPTH: usize = 4;

/// The most members that are collected, since damaged debug info can make a struct hold itself.
const MAX_MEMBERS: usize = 1 << 14;

const MAX_SUGGESTIONS: usize = 3;

/// A member of the struct, or of one in it.
struct Reachable<'a> {
    name: &'a str,
    ty: Option<TypeId>,
    /// The way to it from the outermost struct, as in `f_path.dentry`.
    path: String,
    depth: usize,
}

/// The clause that follows "has no member".
pub(super) fn hint<'a>(types: &dyn Types<'a>, record: TypeId, wanted: &str) -> String {
    let members = nested_members(types, record);

    let mut paths = likeliest(&members, wanted);
    if paths.is_empty() {
        paths = behind_pointers(types, &members, wanted);
    }

    if paths.is_empty() {
        let direct = members.iter().filter(|member| member.depth == 0);
        return text::did_you_mean(wanted, direct.map(|member| member.name));
    }
    format!("did you mean {}?", text::list(paths, "or"))
}

/// The members of a struct and of the structs in it, the shallowest first.
fn nested_members<'a>(types: &dyn Types<'a>, record: TypeId) -> Vec<Reachable<'a>> {
    let members_of = |record, prefix: String, depth| {
        let members = types.flat_members(record).into_iter();
        members.map(move |member| Reachable {
            name: member.name,
            ty: member.ty,
            path: format!("{prefix}{}", member.name),
            depth,
        })
    };

    let mut all: Vec<_> = members_of(record, String::new(), 0).collect();
    let mut next = 0;
    while let Some(outer) = all.get(next)
        && outer.depth < MAX_DEPTH
        && all.len() < MAX_MEMBERS
    {
        if let (Some(inner), Type::Record { .. }) = types.underlying(outer.ty) {
            let members = members_of(inner, format!("{}.", outer.path), outer.depth + 1);
            all.extend(members);
        }
        next += 1;
    }

    all
}

/// The paths that were likely meant, by the first of three rules that finds any.
fn likeliest(members: &[Reachable<'_>], wanted: &str) -> Vec<String> {
    // The name is right, but it is in a nested struct.
    let exact = shallowest(members, |name| name == wanted);
    if !exact.is_empty() {
        return exact;
    }

    // It lacks the prefix that the members of its struct have, as `inode` does for `f_inode`.
    let prefixed = shallowest(members, |name| {
        name.split_once('_').is_some_and(|(_, rest)| rest == wanted)
    });
    if !prefixed.is_empty() {
        return prefixed;
    }

    let near = text::near_misses(wanted, members.iter().map(|member| member.name));
    shallowest(members, |name| near.contains(&name))
}

/// The paths of the members that fit and are nested the least.
fn shallowest(members: &[Reachable<'_>], fits: impl Fn(&str) -> bool) -> Vec<String> {
    let mut fitting = members.iter().filter(|member| fits(member.name)).peekable();
    let depth = fitting.peek().map(|first| first.depth);

    fitting
        .take_while(|member| Some(member.depth) == depth)
        .take(MAX_SUGGESTIONS)
        .map(|member| member.path.clone())
        .collect()
}

/// The paths to a member of exactly this name that lead through one pointer. A struct that is only
/// declared is left out, since to find its definition may take a search of all the DWARF.
fn behind_pointers<'a>(
    types: &dyn Types<'a>,
    members: &[Reachable<'a>],
    wanted: &str,
) -> Vec<String> {
    let leads_to_it = |member: &&Reachable<'a>| {
        let (_, Type::Pointer(pointee)) = types.underlying(member.ty) else {
            return false;
        };
        let (Some(record), Type::Record { size: Some(_), .. }) = types.underlying(pointee) else {
            return false;
        };
        !types.members_named(record, wanted).is_empty()
    };

    let pointers = members.iter().filter(leads_to_it).take(MAX_SUGGESTIONS);
    pointers
        .map(|pointer| format!("{}->{wanted}", pointer.path))
        .collect()
}
