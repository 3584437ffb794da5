//! C's types, whether DWARF or BTF describes them.
//!
//! A type is a chain of links, such as pointer, const, typedef and struct. DWARF and BTF each
//! implement the few methods of [`Types`] that read one link, and share all that is built on those.
//! Damaged debug info can make a chain circular, so every walk along one is bounded.

mod members;
mod name;

use name::BUILT_IN;
pub(crate) use name::TypeName;

use crate::base::limits::NESTING;

/// Identifies a type within the [`Types`] that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TypeId {
    base: Base,
    /// How many levels of pointer a cast or an `&` has added. The debug info may lack such a type.
    pointers: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    /// An entry of DWARF or BTF.
    Entry(u64),
    Void,
    /// An index into `BUILT_IN`.
    BuiltIn(u8),
}

impl TypeId {
    pub(crate) fn of_entry(number: u64) -> Self {
        Self {
            base: Base::Entry(number),
            pointers: 0,
        }
    }

    /// The number that DWARF or BTF knows it by, unless we made the type up.
    pub(crate) fn entry(self) -> Option<u64> {
        match self.base {
            Base::Entry(number) if self.pointers == 0 => Some(number),
            _ => None,
        }
    }

    /// Makes a pointer type. With `None`, it is `void *`.
    pub(crate) fn pointer_to(pointee: Option<Self>) -> Self {
        let pointee = pointee.unwrap_or(Self {
            base: Base::Void,
            pointers: 0,
        });

        Self {
            pointers: pointee.pointers.saturating_add(1),
            ..pointee
        }
    }
}

/// The keyword before a type's name. A typedef is written with none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keyword {
    Struct,
    Union,
    Enum,
    Typedef,
}

/// One link of a type. Where it refers to the next, `None` stands for `void`.
#[derive(Clone, Debug)]
pub(crate) enum Type<'a> {
    Integer {
        name: &'a str,
        size: u64,
        is_signed: bool,
        is_character: bool,
    },
    Float {
        name: &'a str,
        size: u64,
    },
    Pointer(Option<TypeId>),
    Array {
        element: Option<TypeId>,
        length: Option<u64>,
    },
    /// A struct, a union or a class. It has no size where it is only declared.
    Record {
        keyword: &'static str,
        name: &'a str,
        size: Option<u64>,
    },
    Typedef(&'a str, Option<TypeId>),
    Qualified(&'static str, Option<TypeId>),
    /// BTF's mark on what a `__user` pointer points to.
    InUserSpace(Option<TypeId>),
    Function,
    Void,
}

/// A member or a base class of a record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member<'a> {
    /// Empty for an anonymous member or a base class.
    pub(crate) name: &'a str,
    pub(crate) ty: Option<TypeId>,
    pub(crate) bit_offset: u64,
    /// The width of a bitfield.
    pub(crate) bits: Option<u64>,
    pub(crate) kind: MemberKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemberKind {
    Field,
    /// A base class.
    Base,
    /// A base class whose offset is stored in the object's vtable.
    VirtualBase,
    /// It is at no fixed offset in the object: it is static, or was found in a virtual base.
    Elsewhere,
}

/// What a function takes and returns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signature<'a> {
    /// Each parameter's name and type.
    pub(crate) parameters: Vec<(&'a str, Option<TypeId>)>,
    pub(crate) returns: Option<TypeId>,
    pub(crate) is_variadic: bool,
}

/// A source of types.
pub(crate) trait Types<'a> {
    /// Reads the link that an entry of the debug info describes.
    fn described(&self, id: TypeId) -> Option<Type<'a>>;

    /// Finds the definition that has a name. Returns `None` if there are several that differ.
    fn find(&self, keyword: Keyword, name: &str) -> Option<TypeId>;

    /// Returns the values and names of an enum, if this very link is one.
    fn own_enumerators(&self, id: TypeId) -> Vec<(i128, &'a str)>;

    /// Returns the direct members and base classes of a record.
    fn members(&self, record: TypeId) -> Vec<Member<'a>>;

    /// Finds the definition of a record that is only declared.
    fn definition(&self, declared: TypeId) -> Option<TypeId>;

    fn pointer_size(&self) -> u64;

    /// Returns what a [`Type::Function`] takes and returns.
    fn prototype(&self, _function: TypeId) -> Option<Signature<'a>> {
        None
    }

    /// Whether a struct is known to need no more than a word's alignment. BTF does not show that.
    fn is_at_most_word_aligned(&self, _record: TypeId) -> bool {
        false
    }

    /// Whether a pointer is Rust's `&T` or `&mut T`, which only its name tells from a raw one.
    fn is_borrow(&self, _id: Option<TypeId>) -> bool {
        false
    }

    /// Whether a pointer is a C++ reference.
    fn is_reference(&self, _id: Option<TypeId>) -> bool {
        false
    }

    /// Returns the first link of any type, including one that a cast made up.
    fn link(&self, id: TypeId) -> Option<Type<'a>> {
        if let Some(pointers) = id.pointers.checked_sub(1) {
            return Some(Type::Pointer(Some(TypeId { pointers, ..id })));
        }

        match id.base {
            Base::Entry(_) => self.described(id),
            Base::Void => None,
            Base::BuiltIn(index) => {
                let built_in = BUILT_IN.get(usize::from(index))?;
                Some(built_in.link(self.pointer_size()))
            }
        }
    }

    /// Finds the type that a cast names.
    fn named(&self, name: &TypeName) -> Option<TypeId> {
        name.resolve(self)
    }

    /// Returns the values and names of an enum, under any typedefs and qualifiers.
    fn enumerators(&self, mut id: Option<TypeId>) -> Vec<(i128, &'a str)> {
        for _ in 0..NESTING {
            let Some(current) = id else { break };

            let enumerators = self.own_enumerators(current);
            if !enumerators.is_empty() {
                return enumerators;
            }

            match self.link(current) {
                Some(Type::Typedef(_, inner) | Type::Qualified(_, inner)) => id = inner,
                _ => break,
            }
        }
        Vec::new()
    }

    /// Returns the type under any typedefs and qualifiers. One that cannot be read counts as
    /// `void`, of which nothing can be fetched.
    fn underlying(&self, mut id: Option<TypeId>) -> (Option<TypeId>, Type<'a>) {
        for _ in 0..NESTING {
            match id.and_then(|id| self.link(id)) {
                Some(
                    Type::Typedef(_, inner) | Type::Qualified(_, inner) | Type::InUserSpace(inner),
                ) => id = inner,
                link => return (id, link.unwrap_or(Type::Void)),
            }
        }
        (None, Type::Void)
    }

    /// Like [`Self::underlying`], but gives a record's definition in place of its declaration.
    fn complete(&self, id: Option<TypeId>) -> (Option<TypeId>, Type<'a>) {
        match self.underlying(id) {
            (Some(declared), Type::Record { size: None, .. }) => {
                self.underlying(self.definition(declared).or(id))
            }
            complete => complete,
        }
    }

    /// Returns `sizeof` a type.
    fn size(&self, mut id: Option<TypeId>) -> Option<u64> {
        let mut elements = 1u64;

        for _ in 0..NESTING {
            let (_, link) = self.complete(id);
            let element_size = match link {
                Type::Integer { size, .. } | Type::Float { size, .. } => size,
                Type::Record { size, .. } => size?,
                Type::Pointer(_) => self.pointer_size(),
                Type::Array { element, length } => {
                    elements = elements.checked_mul(length?)?;
                    id = element;
                    continue;
                }
                _ => return None,
            };
            return element_size.checked_mul(elements);
        }
        None
    }

    /// Spells a type roughly as C does, for people to read.
    fn name(&self, id: Option<TypeId>) -> String {
        name::spell(self, id)
    }

    /// Looks up `name` or `Base::name` in a record, by the rules of C++.
    ///
    /// A member hides those of its class's bases, and several results are an ambiguity. Each result
    /// comes with the name of the direct base through which it was found.
    fn members_named(&self, record: TypeId, name: &str) -> Vec<(&'a str, Member<'a>)> {
        members::look_up(self, record, name)
    }

    /// Returns the named members of a record, with those of its anonymous members and base classes.
    fn flat_members(&self, record: TypeId) -> Vec<Member<'a>> {
        members::flatten(self, record)
    }
}
