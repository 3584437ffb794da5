//! Makes a field of a typed value: chooses the tracefs type that shows it, and finds its bits.

use super::object::{Located, Object};
use super::{Fetcher, Reason, views};
use crate::base::finding::{Code, Finding};
use crate::base::limits::NESTING;
use crate::debuginfo::dwarf::{Base, Location, Sum};
use crate::event::{Destination, Fetch, FetchType, Field, Meaning, Notation};
use crate::formats::types::{Type, TypeId};
use crate::probe::spec::Cast;

/// The most elements that an array type may have: the kernel's `MAX_ARRAY_LEN`.
const MAX_ARRAY_LENGTH: u64 = 64;

const BYTE_BITS: u64 = 8;

/// The sizes, in bits, of the words from which the kernel can cut a bitfield.
const BITFIELD_CONTAINERS: [u64; 4] = [8, 16, 32, 64];

/// How an expression came to its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Derivation {
    /// It only names what the program holds.
    Named,
    /// It takes an address with `&`, so any offset in the value is of the user's own making.
    AddressTaken,
}

impl<'a> Fetcher<'_, 'a> {
    /// The field that shows an object, with no name yet. `label` names it in warnings.
    pub(super) fn read(
        &mut self,
        object: &Object<'_, 'a>,
        cast: Option<&Cast>,
        derivation: Derivation,
        label: &str,
    ) -> Result<Field, Reason> {
        let mut object = object.clone().through_scalar_reference()?;
        let type_name = match self.destination {
            Destination::Attach => Some(object.type_name()),
            _ => None,
        };

        let mut ty = match cast {
            Some(Cast::Type(ty)) => ty.clone(),
            Some(Cast::Notation(notation)) => natural_type(&object, object.ty, Some(*notation))?,
            Some(Cast::View(view)) => {
                let (subject, ty) = views::subject_of(view, object)?;
                object = subject;
                ty
            }
            None => natural_type(&object, object.ty, None)?,
        };
        check_path_name(&object, &ty)?;
        if ty.needs_address() {
            object = start_of_data(object, &ty)?;
        }
        if ty.is_string() {
            check_is_text(&object)?;
        }

        // A member that shares its register with others is cut out as a bitfield is.
        let Located {
            mut location,
            shift,
        } = self.locate_as(&object, &ty, label)?;
        if object.bitfield_width.is_some() || shift != 0 {
            ty = self.as_bitfield(&ty, width_of(&object), shift, label)?;
        }

        let mut addend = 0;
        if let Location::Value(sum) = &location
            && matches!(ty, FetchType::Integer(..))
        {
            (location, addend) = self.split_addend(sum, derivation)?;
        }

        // The kernel has no `+u0(...)` for arrays.
        let mut fetch = self.lower(&location)?;
        if let Fetch::Deref { user, .. } = &mut fetch {
            *user |= object.in_user_space
                && self.mechanism.marks_user_reads()
                && !matches!(ty, FetchType::Array(..));
        }

        Ok(Field {
            addend,
            type_name,
            meaning: meaning_of(&object),
            file_name: self.file_name_path(&object, &ty),
            ..Field::unnamed(fetch, Some(ty))
        })
    }

    /// Finds the bits of an object that a type shows, and warns if the type takes more than it has.
    fn locate_as(
        &mut self,
        object: &Object<'_, 'a>,
        ty: &FetchType,
        label: &str,
    ) -> Result<Located, Reason> {
        if ty.needs_address() {
            let first_byte = object.locate(BYTE_BITS)?;
            if !matches!(first_byte.location, Location::Memory(_)) {
                return Err("it is not in memory".into());
            }
            return Ok(first_byte);
        }

        let own_width = width_of(object);
        let wanted_width = match *ty {
            FetchType::Integer(_, width)
                if object.is_scalar() && object.bitfield_width.is_none() =>
            {
                width.into()
            }
            _ => own_width,
        };
        if wanted_width > own_width {
            let message = format!(
                "{label} has {own_width} bits, so the others of a {ty} are whatever lies beside it"
            );
            self.findings
                .push(Finding::warning(Code::Variable, message));
        }

        object.locate(own_width.min(wanted_width))
    }

    /// The bitfield type that shows `width` bits from `shift` on, in place of the type `wanted`.
    fn as_bitfield(
        &mut self,
        wanted: &FetchType,
        width: u64,
        shift: u64,
        label: &str,
    ) -> Result<FetchType, Reason> {
        let container = BITFIELD_CONTAINERS
            .into_iter()
            .find(|&size| width > 0 && shift.saturating_add(width) <= size)
            .ok_or("it spans more than 64 bits")?;

        if matches!(wanted, FetchType::Integer(Notation::Signed, _)) {
            let message = format!(
                "{label} is shown as raw bits: the kernel cannot extend the sign of a bitfield, \
                 or of the upper part of a register"
            );
            self.findings
                .push(Finding::warning(Code::Variable, message));
        }

        Ok(FetchType::Bitfield {
            width: width as u8,
            shift: shift as u8,
            container: container as u8,
        })
    }

    /// Splits a value such as `%di+8` into what the kernel can fetch and what a reader must add.
    /// Only a trace has such a reader. An expression with `&` is split for every destination all
    /// the same, so that its refusal can say that a trace would take it.
    fn split_addend(&self, sum: &Sum, derivation: Derivation) -> Result<(Location, i64), Reason> {
        let sum = self.without_frame(sum)?;
        let is_constant = matches!(sum.base, Base::Zero | Base::Image);
        let may_split =
            self.destination == Destination::Trace || derivation == Derivation::AddressTaken;

        if may_split && !is_constant {
            Ok((Location::Value(Sum::new(sum.base, 0)), sum.offset))
        } else {
            Ok((Location::Value(sum), 0))
        }
    }
}

/// How many bits an object has. One of unknown size counts as a byte.
fn width_of(object: &Object<'_, '_>) -> u64 {
    let by_type = || object.types.size(object.ty)?.checked_mul(BYTE_BITS);
    object.bitfield_width.or_else(by_type).unwrap_or(BYTE_BITS)
}

/// Where the data starts for a type that reads memory, such as a string or an array. A pointer, or
/// an integer of a pointer's size, is followed. An array or a struct is the data itself.
fn start_of_data<'s, 'a>(
    mut object: Object<'s, 'a>,
    ty: &FetchType,
) -> Result<Object<'s, 'a>, Reason> {
    let is_in_memory = matches!(object.location, Location::Memory(_));

    match object.underlying() {
        Type::Pointer(pointee) => {
            // With a string, `@user` is about the characters, and not about the pointer to them.
            let is_marked_user = std::mem::take(&mut object.in_user_space);
            let mut data = object.pointee(pointee)?;
            data.in_user_space |= is_marked_user;
            Ok(data)
        }
        Type::Integer { size, .. } if size == object.types.pointer_size() => object.pointee(None),
        Type::Array { .. } | Type::Record { .. } => Ok(object),
        Type::Integer {
            is_character: true, ..
        } if is_in_memory => Ok(object),
        _ => Err(format!(
            "a `{}` cannot be shown as {ty}",
            object.type_name()
        )),
    }
}

/// Refuses `%pd` and `%pD` on a pointer to another struct than the kernel takes it for.
fn check_path_name(object: &Object<'_, '_>, ty: &FetchType) -> Result<(), Reason> {
    let (&FetchType::PathName { of_file }, Type::Pointer(pointee)) = (ty, object.underlying())
    else {
        return Ok(());
    };
    let Type::Record { name, .. } = object.types.underlying(pointee).1 else {
        return Ok(());
    };

    let instead = match (name, of_file) {
        ("file", true) | ("dentry", false) => return Ok(()),
        ("file", false) => "write :%pD",
        ("dentry", true) => "write :%pd",
        _ => "name a member that leads to one",
    };
    let wanted = if of_file { "file" } else { "dentry" };
    Err(format!(
        "it is a `{}`, and :{ty} needs a `struct {wanted} *`; {instead}",
        object.type_name()
    ))
}

/// Refuses to read a struct as a string, unless it starts with characters.
fn check_is_text(data: &Object<'_, '_>) -> Result<(), Reason> {
    if !matches!(data.underlying(), Type::Record { .. }) || data.starts_with_characters() {
        return Ok(());
    }

    Err(data.about_members(format!(
        "a `{}` is no string; name the member that has the text, or cast its address to `char *`",
        data.type_name()
    )))
}

/// The tracefs type that shows `ty`, which is the object's type or that of its elements. A
/// `notation`, as from `:x`, keeps the size and changes only how the number is written.
fn natural_type(
    object: &Object<'_, '_>,
    ty: Option<TypeId>,
    notation: Option<Notation>,
) -> Result<FetchType, Reason> {
    let types = object.types;
    let integer = |usual, size: u64| FetchType::Integer(notation.unwrap_or(usual), 8 * size as u8);

    match types.underlying(ty).1 {
        Type::Integer {
            size: size @ (1 | 2 | 4 | 8),
            is_signed,
            ..
        } => {
            let usual = if is_signed {
                Notation::Signed
            } else {
                Notation::Unsigned
            };
            Ok(integer(usual, size))
        }
        Type::Pointer(_) => Ok(integer(Notation::Hex, types.pointer_size())),
        Type::Float {
            size: size @ (4 | 8),
            ..
        } if notation.is_some() => Ok(integer(Notation::Hex, size)),
        Type::Float { .. } => Err(
            "the kernel cannot show floating point; if it is in memory, :x shows its bits".into(),
        ),
        Type::Array { element, length } => natural_array_type(object, element, length, notation),
        Type::Record { .. } => Err(object.about_members(format!(
            "it is a whole `{}`; name one of its members",
            object.type_name()
        ))),
        _ => Err(format!(
            "the kernel cannot show a `{}`; give a type, as in :u64",
            object.type_name()
        )),
    }
}

/// An array of characters is a string, and a short array of numbers is shown whole.
fn natural_array_type(
    object: &Object<'_, '_>,
    element: Option<TypeId>,
    length: Option<u64>,
    notation: Option<Notation>,
) -> Result<FetchType, Reason> {
    match (object.types.underlying(element).1, length) {
        (
            Type::Integer {
                is_character: true, ..
            },
            _,
        ) if notation.is_none() => Ok(FetchType::String),
        (Type::Integer { .. } | Type::Pointer(_), Some(length @ 1..=MAX_ARRAY_LENGTH)) => {
            let element = natural_type(object, element, notation)?;
            Ok(FetchType::Array(Box::new(element), length as u8))
        }
        _ => Err(format!(
            "it is a whole `{}`; pick an element with [N]",
            object.type_name()
        )),
    }
}

/// What an object's number stands for, so that a trace can name it and a condition can test it.
fn meaning_of(object: &Object<'_, '_>) -> Meaning {
    if let Type::Pointer(pointee) = object.underlying() {
        return match object.types.underlying(pointee).1 {
            Type::Function => Meaning::FunctionPointer,
            Type::Integer { is_character, .. } => Meaning::Pointer {
                to_characters: is_character,
            },
            _ => Meaning::Pointer {
                to_characters: false,
            },
        };
    }

    if is_typedef_of(object, "__be16") {
        return Meaning::BigEndian16;
    }

    let enumerators = object.types.enumerators(object.ty);
    if enumerators.is_empty() {
        return Meaning::Plain;
    }

    let owned = enumerators
        .into_iter()
        .map(|(value, name)| (value, name.into()));
    Meaning::Enumeration(owned.collect())
}

/// Whether a typedef of this name is on the way to an object's underlying type.
fn is_typedef_of(object: &Object<'_, '_>, wanted: &str) -> bool {
    let mut ty = object.ty;

    for _ in 0..NESTING {
        ty = match ty.and_then(|ty| object.types.link(ty)) {
            Some(Type::Typedef(name, _)) if name == wanted => return true,
            Some(Type::Typedef(_, inner) | Type::Qualified(_, inner)) => inner,
            _ => break,
        };
    }
    false
}
