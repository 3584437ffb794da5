//! A typed value, and the steps that lead to another: `->`, `.`, `[N]`, `*`, `&` and casts.
//!
//! Nothing is read here. A member or an array element only moves the bit offset within the same
//! location, and a pointer starts a new location that loads from the old one.

use super::{Reason, member_hints};
use crate::Remedy;
use crate::base::limits::NESTING;
use crate::base::text;
use crate::debuginfo::dwarf::{Location, Sum};
use crate::formats::types::{Member, MemberKind, Type, TypeId, TypeName, Types};
use crate::probe::spec::Step;

/// A typed value: some bits of a location.
#[derive(Clone)]
pub(super) struct Object<'s, 'a> {
    pub(super) types: &'s dyn Types<'a>,
    pub(super) ty: Option<TypeId>,
    pub(super) location: Location,
    /// How far into the location the value starts. A negative index makes it negative.
    bit_offset: i64,
    /// Its width, if it is a bitfield.
    pub(super) bitfield_width: Option<u64>,
    /// Whether the location is in user memory, which a kprobe must read with `+u0(...)`.
    pub(super) in_user_space: bool,
}

/// A value, and the steps that lead from it to what the user asked for.
pub(super) struct Path<'s, 'a> {
    pub(super) root: Object<'s, 'a>,
    pub(super) steps: Vec<Step>,
}

/// Which address space the last pointer of a path leads into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    /// User space only if the pointer's type is marked `__user`.
    AsDeclared,
    /// The spec says `@user`.
    User,
}

/// The one register or address that holds a value.
pub(super) struct Located {
    pub(super) location: Location,
    /// How many bits into that the value starts. In memory it is less than 8.
    pub(super) shift: u64,
}

/// The value of the pointer that is stored in a location. `in_user_space` is about that location.
pub(super) fn pointer_in(location: Location, in_user_space: bool) -> Result<Sum, Reason> {
    match location {
        Location::Value(sum) => Ok(sum),
        Location::Memory(sum) => Ok(sum.loaded(in_user_space)),
        Location::Pieces(_) => Err("it is in several pieces".into()),
    }
}

impl<'s, 'a> Object<'s, 'a> {
    pub(super) fn new(types: &'s dyn Types<'a>, ty: Option<TypeId>, location: Location) -> Self {
        Self {
            types,
            ty,
            location,
            bit_offset: 0,
            bitfield_width: None,
            in_user_space: false,
        }
    }

    pub(super) fn type_name(&self) -> String {
        self.types.name(self.ty)
    }

    /// The way to see its members. A type that has no name cannot be looked up.
    pub(super) fn listing_members(&self) -> Option<Remedy> {
        let name = self.type_name();
        let name = name.trim_start_matches("const ");

        (!name.contains("{...}")).then(|| Remedy::ListMembers(Some(name.into())))
    }

    /// Ends a reason that speaks of its members with the way to see them.
    pub(super) fn about_members(&self, reason: Reason) -> Reason {
        match self.listing_members() {
            Some(remedy) => format!("{reason}; {remedy}"),
            None => reason,
        }
    }

    /// Its type, under any typedefs and qualifiers.
    pub(super) fn underlying(&self) -> Type<'a> {
        self.types.underlying(self.ty).1
    }

    pub(super) fn is_scalar(&self) -> bool {
        matches!(self.underlying(), Type::Integer { .. } | Type::Pointer(_))
    }

    /// Takes each step in turn.
    pub(super) fn walk(self, steps: &[Step], space: Space) -> Result<Self, Reason> {
        if steps.len() > NESTING {
            return Err(format!("it has more steps than the limit of {NESTING}"));
        }

        let mut object = self;
        for step in steps {
            object = object.step(step)?;
        }

        object.in_user_space |= space == Space::User;
        Ok(object)
    }

    fn step(self, step: &Step) -> Result<Self, Reason> {
        // A C++ reference to a struct takes both `.` and `->`.
        let object = match step {
            Step::Arrow(_) => self.through_scalar_reference()?,
            _ => self.through_reference()?,
        };

        match (step, object.underlying()) {
            (Step::Arrow(name), Type::Pointer(_) | Type::Array { .. }) => {
                object.element(0)?.member(name)
            }
            (Step::Arrow(name), _) => Err(format!(
                "`{}` is not a pointer; for a struct, write .{name}",
                object.type_name()
            )),
            (Step::Member(name), Type::Pointer(_)) => Err(format!(
                "`{}` is a pointer; write ->{name}",
                object.type_name()
            )),
            (Step::Member(name), _) => object.member(name),
            (Step::Index(index), _) => object.element(*index),
            (Step::Deref, _) => object.element(0),
            (Step::AddressOf, _) => object.address(),
            // As in C, an array decays to a pointer to its first element.
            (Step::Cast(name), Type::Array { .. }) => object.element(0)?.address()?.cast(name),
            (Step::Cast(name), _) => object.cast(name),
        }
    }

    /// `&object`.
    fn address(self) -> Result<Self, Reason> {
        let first_byte = self.locate(8)?;
        if self.bitfield_width.is_some() {
            return Err("a bitfield has no address".into());
        }

        let Located {
            location: Location::Memory(address),
            shift: 0,
        } = first_byte
        else {
            return Err("it is not in memory here, so it has no address".into());
        };
        let pointer = TypeId::pointer_to(self.ty);
        Ok(Self::new(
            self.types,
            Some(pointer),
            Location::Value(address),
        ))
    }

    /// `(name)object`. The kernel cannot extend a value, so the new type may not be wider.
    fn cast(self, name: &TypeName) -> Result<Self, Reason> {
        let Some(ty) = self.types.named(name) else {
            return Err(no_definition(name));
        };
        let result = Self {
            ty: Some(ty),
            ..self.clone()
        };

        if !result.is_scalar() || !self.is_scalar() || self.bitfield_width.is_some() {
            return Err(format!(
                "`{}` cannot be cast to `{name}`; cast between pointers and integers",
                self.type_name()
            ));
        }
        if self.types.size(result.ty) > self.types.size(self.ty) {
            return Err(format!(
                "`{name}` is wider than `{}`, and a probe cannot extend a value",
                self.type_name()
            ));
        }
        Ok(result)
    }

    /// The number or pointer inside a struct that has nothing else, as `kuid_t` and `atomic_t` do.
    /// Any other value is returned as it is.
    pub(super) fn unwrapped(self) -> Self {
        // A bare array is shown as an array, even if it has one element.
        if matches!(self.underlying(), Type::Array { .. }) {
            return self;
        }

        let mut inner = self.clone();
        for _ in 0..NESTING {
            if inner.is_scalar() {
                return inner;
            }
            match inner.sole_content() {
                Some(content) => inner = content,
                None => break,
            }
        }
        self
    }

    /// The one member or element that fills a struct or an array.
    fn sole_content(self) -> Option<Self> {
        match self.types.complete(self.ty) {
            (Some(record), Type::Record { .. }) => {
                let [only] = self.types.flat_members(record)[..] else {
                    return None;
                };
                if self.types.size(only.ty) != self.types.size(self.ty) {
                    return None;
                }
                self.member(only.name).ok()
            }
            // A bitmap of one word, as in `vma_flags_t`.
            (
                _,
                Type::Array {
                    length: Some(1), ..
                },
            ) => self.element(0).ok(),
            _ => None,
        }
    }

    /// Whether its first byte is a character, however deep in structs and arrays that is.
    pub(super) fn starts_with_characters(&self) -> bool {
        let mut ty = self.ty;

        for _ in 0..NESTING {
            ty = match self.types.complete(ty) {
                (_, Type::Integer { is_character, .. }) => return is_character,
                (_, Type::Array { element, .. }) => element,
                (Some(record), Type::Record { .. }) => {
                    let members = self.types.flat_members(record);
                    let mut fields = members.iter().filter(|each| each.kind == MemberKind::Field);
                    match fields.find(|member| member.bit_offset == 0) {
                        Some(first) => first.ty,
                        None => return false,
                    }
                }
                _ => return false,
            };
        }
        false
    }

    /// Its size in bytes, if it is an array. An array of one element has no known size, since old
    /// code declares a flexible array that way.
    pub(super) fn array_size(&self) -> Option<usize> {
        match self.underlying() {
            Type::Array {
                length: Some(2..), ..
            } => usize::try_from(self.types.size(self.ty)?).ok(),
            _ => None,
        }
    }

    /// What a C++ reference refers to. Any other value is returned as it is.
    fn through_reference(self) -> Result<Self, Reason> {
        if self.types.is_reference(self.ty) {
            self.element(0)
        } else {
            Ok(self)
        }
    }

    /// The same, but a reference to a struct stays a pointer, since a whole struct cannot be shown.
    pub(super) fn through_scalar_reference(self) -> Result<Self, Reason> {
        if let Type::Pointer(pointee) = self.underlying()
            && let Type::Record { .. } = self.types.underlying(pointee).1
        {
            return Ok(self);
        }
        self.through_reference()
    }

    /// `object.name`.
    fn member(self, name: &str) -> Result<Self, Reason> {
        let record = match self.types.complete(self.ty) {
            (Some(record), Type::Record { size: Some(_), .. }) => record,
            (_, Type::Record { .. }) => return Err(no_definition(&self.type_name())),
            _ => return Err(format!("`{}` has no members", self.type_name())),
        };
        let member = self
            .find_member(record, name)
            .map_err(|why| self.about_members(why))?;
        Ok(self.at(member))
    }

    fn at(self, member: Member<'a>) -> Self {
        Self {
            ty: member.ty,
            bit_offset: self.bit_offset.wrapping_add_unsigned(member.bit_offset),
            bitfield_width: member.bits,
            ..self
        }
    }

    /// Each of its named members, including those that C++ would call ambiguous.
    pub(super) fn members(&self) -> Vec<Self> {
        let (Some(record), Type::Record { .. }) = self.types.complete(self.ty) else {
            return Vec::new();
        };

        let members = self.types.flat_members(record).into_iter();
        members.map(|member| self.clone().at(member)).collect()
    }

    /// How many bits into a struct that holds it this value starts.
    pub(super) fn bits_into(&self, outer: &Self) -> Option<usize> {
        usize::try_from(self.bit_offset.checked_sub(outer.bit_offset)?).ok()
    }

    /// The one member of a struct that has a name and a fixed offset.
    fn find_member(&self, record: TypeId, name: &str) -> Result<Member<'a>, Reason> {
        match &self.types.members_named(record, name)[..] {
            [] => {
                let hint = member_hints::hint(self.types, record, name);
                Err(format!(
                    "`{}` has no member {name}; {hint}",
                    self.type_name()
                ))
            }
            [(_, member)] if member.kind == MemberKind::Field => Ok(*member),
            [_] => Err(format!(
                "{name} is static or in a virtual base class, so it is at no fixed offset"
            )),
            several => {
                let qualified = several.iter().map(|(class, _)| format!("{class}::{name}"));
                Err(format!(
                    "{name} is ambiguous in `{}`; write {}",
                    self.type_name(),
                    text::list(qualified, "or")
                ))
            }
        }
    }

    /// `object[index]`, of an array or a pointer.
    fn element(self, index: i64) -> Result<Self, Reason> {
        let first = match self.underlying() {
            // A length of 0 or 1 may declare a flexible array, so it is no bound.
            Type::Array {
                length: Some(length @ 2..),
                ..
            } if index as u64 >= length => {
                return Err(format!(
                    "the array has {length} elements, so there is none at {index}"
                ));
            }
            Type::Array { element, .. } => Self {
                ty: element,
                ..self
            },
            Type::Pointer(pointee) => self.pointee(pointee)?,
            _ => {
                return Err(format!(
                    "`{}` is neither a pointer nor an array",
                    self.type_name()
                ));
            }
        };

        // The first element needs no size, which `void` and incomplete types lack.
        if index == 0 {
            return Ok(first);
        }

        let distance = first
            .bits_to_element(index)
            .ok_or("the size of its elements is unknown")?;
        Ok(Self {
            bit_offset: first.bit_offset.wrapping_add(distance),
            ..first
        })
    }

    /// The distance in bits from this element to the one that is `index` places on.
    fn bits_to_element(&self, index: i64) -> Option<i64> {
        let size = i64::try_from(self.types.size(self.ty)?).ok()?;
        index.checked_mul(size)?.checked_mul(8)
    }

    /// What this value points to, when it is taken for a pointer to `ty`.
    pub(super) fn pointee(&self, ty: Option<TypeId>) -> Result<Self, Reason> {
        let pointer = self.locate(8 * self.types.pointer_size())?;
        if pointer.shift != 0 {
            return Err("it shares a register with other values".into());
        }

        let address = pointer_in(pointer.location, self.in_user_space)?;
        let outermost_type = ty.and_then(|ty| self.types.link(ty));
        Ok(Self {
            in_user_space: matches!(outermost_type, Some(Type::InUserSpace(_))),
            ..Self::new(self.types, ty, Location::Memory(address))
        })
    }

    /// Finds the one register or address that holds the value's first `width` bits.
    pub(super) fn locate(&self, width: u64) -> Result<Located, Reason> {
        let (location, bit_offset) = match &self.location {
            Location::Pieces(pieces) => piece_holding(pieces, self.bit_offset, width)?,
            whole => (whole, self.bit_offset),
        };

        if let Location::Memory(address) = location {
            return Ok(Located {
                location: Location::Memory(address.clone().plus(bit_offset.div_euclid(8))),
                shift: bit_offset.rem_euclid(8) as u64,
            });
        }

        let shift = bit_offset as u64;
        if shift.saturating_add(width) > 8 * self.types.pointer_size() {
            return Err("it is wider than a register".into());
        }
        Ok(Located {
            location: location.clone(),
            shift,
        })
    }
}

/// The `DW_OP_piece` that holds `width` bits from `bit_offset` on, and their offset in that piece.
fn piece_holding(
    pieces: &[(u64, Option<Location>)],
    mut bit_offset: i64,
    width: u64,
) -> Result<(&Location, i64), Reason> {
    const OPTIMISED_OUT: &str = "that part of it is optimised out";

    for (bytes, piece) in pieces {
        let size = bytes.saturating_mul(8);
        if bit_offset as u64 >= size {
            bit_offset = bit_offset.wrapping_sub_unsigned(size);
            continue;
        }

        let piece = piece.as_ref().ok_or(OPTIMISED_OUT)?;
        if (bit_offset as u64).saturating_add(width) > size {
            return Err(format!(
                "it is split between several places; :u{size} shows the low part"
            ));
        }
        return Ok((piece, bit_offset));
    }
    Err(OPTIMISED_OUT.into())
}

fn no_definition(type_name: &dyn std::fmt::Display) -> Reason {
    format!("the debug info has no definition of `{type_name}`, or has several that differ")
}
