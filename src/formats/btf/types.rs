//! Presents BTF's entries as the C types of [`Types`].

use super::Btf;
use super::entry::{
    ARRAY, CONST, ENUM, ENUM64, Entry, FLOAT, FORWARD, INT, Item, POINTER, PROTOTYPE, RESTRICT,
    STRUCT, TYPE_TAG, TYPEDEF, UNION, VOLATILE,
};
use crate::formats::types::{Keyword, Member, MemberKind, Signature, Type, TypeId, Types};

// In a struct that has `kind_flag`, a member's offset also holds its width as a bitfield.
const BIT_OFFSET_MASK: u64 = 0xff_ffff;
const BITFIELD_SIZE_SHIFT: u32 = 24;

/// The keyword by which an entry can be looked up.
fn keyword_of(entry: Entry<'_>) -> Option<Keyword> {
    match entry.kind() {
        STRUCT => Some(Keyword::Struct),
        UNION => Some(Keyword::Union),
        ENUM | ENUM64 => Some(Keyword::Enum),
        TYPEDEF => Some(Keyword::Typedef),
        _ => None,
    }
}

impl<'a> Btf<'a> {
    /// Every definition that has a name.
    pub(crate) fn definitions(&self, keyword: Keyword, name: &str) -> Vec<TypeId> {
        self.defined()
            .filter(|&(_, entry)| keyword_of(entry) == Some(keyword) && self.name_of(entry) == name)
            .map(|(id, _)| id)
            .collect()
    }

    /// The names of the types that have this keyword, or any.
    pub(crate) fn type_names(&self, wanted: Option<Keyword>) -> impl Iterator<Item = &'a str> {
        let is_wanted = move |own| wanted.is_none_or(|wanted| wanted == own);

        self.defined()
            .filter(move |&(_, entry)| keyword_of(entry).is_some_and(is_wanted))
            .map(|(_, entry)| self.name_of(entry))
    }

    /// Describes a struct, a union, or a forward declaration of one.
    fn record(&self, id: TypeId, entry: Entry<'a>) -> Option<Type<'a>> {
        let is_declaration = entry.kind() == FORWARD;
        let is_union = entry.kind() == UNION || is_declaration && entry.has_kind_flag();

        // A struct of `.BTF.base` has no members. It is treated as a declaration, so that its
        // definition is looked for in the kernel.
        let is_placeholder =
            id.entry()? <= self.distilled as u64 && entry.count() == 0 && entry.size() > 0;

        Some(Type::Record {
            keyword: if is_union { "union" } else { "struct" },
            name: self.name_of(entry),
            size: if is_declaration || is_placeholder {
                None
            } else {
                Some(entry.size())
            },
        })
    }

    fn member(&self, record: Entry<'a>, item: Item<'a>) -> Member<'a> {
        let offset = item.member_offset();
        let (bit_offset, bits) = if record.has_kind_flag() {
            (
                offset & BIT_OFFSET_MASK,
                Some(offset >> BITFIELD_SIZE_SHIFT),
            )
        } else {
            (offset, self.narrow_integer_bits(item.ty()))
        };

        Member {
            name: self.string(item.name_offset()),
            ty: item.ty(),
            bit_offset,
            bits: bits.filter(|&bits| bits > 0),
            kind: MemberKind::Field,
        }
    }

    /// Returns the width of an integer type that does not fill its bytes. That is how a struct
    /// without `kind_flag` describes a bitfield.
    fn narrow_integer_bits(&self, ty: Option<TypeId>) -> Option<u64> {
        let (id, _) = self.underlying(ty);
        let integer = self.entry(id?)?;

        if integer.kind() == INT && integer.integer_bits() != 8 * integer.size() {
            Some(integer.integer_bits())
        } else {
            None
        }
    }

    /// Finds the entry that passes a test, unless several do.
    fn only_match(&self, passes: impl Fn(Entry<'a>) -> bool) -> Option<TypeId> {
        let mut matches = self.defined().filter(|&(_, entry)| passes(entry));

        match (matches.next(), matches.next()) {
            (Some((id, _)), None) => Some(id),
            _ => None,
        }
    }
}

impl<'a> Types<'a> for Btf<'a> {
    fn described(&self, id: TypeId) -> Option<Type<'a>> {
        let entry = self.entry(id)?;
        let name = self.name_of(entry);
        let size = entry.size();
        let target = entry.target();

        Some(match entry.kind() {
            INT => Type::Integer {
                name,
                size,
                is_signed: entry.is_signed_integer(),
                is_character: name.ends_with("char"),
            },
            ENUM | ENUM64 => Type::Integer {
                name,
                size,
                is_signed: entry.has_kind_flag(),
                is_character: false,
            },
            FLOAT => Type::Float { name, size },
            POINTER => Type::Pointer(target),
            ARRAY => Type::Array {
                element: entry.array_element(),
                length: entry.array_length(),
            },
            STRUCT | UNION | FORWARD => self.record(id, entry)?,
            TYPEDEF => Type::Typedef(name, target),
            CONST => Type::Qualified("const", target),
            VOLATILE => Type::Qualified("volatile", target),
            TYPE_TAG if name == "user" => Type::InUserSpace(target),
            RESTRICT | TYPE_TAG => Type::Qualified("restrict", target),
            PROTOTYPE => Type::Function,
            _ => return None,
        })
    }

    fn members(&self, record: TypeId) -> Vec<Member<'a>> {
        match self.entry(record) {
            Some(entry) if matches!(entry.kind(), STRUCT | UNION) => {
                entry.items().map(|item| self.member(entry, item)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn prototype(&self, function: TypeId) -> Option<Signature<'a>> {
        let entry = self.entry(function)?;
        (entry.kind() == PROTOTYPE).then(|| self.signature(entry))
    }

    fn definition(&self, declared: TypeId) -> Option<TypeId> {
        let declared = self.entry(declared)?;
        let name = self.name_of(declared);

        // A placeholder of `.BTF.base` also knows its size, which must match.
        self.only_match(|entry| {
            matches!(entry.kind(), STRUCT | UNION)
                && self.name_of(entry) == name
                && (declared.kind() == FORWARD || declared.size() == entry.size())
        })
    }

    fn find(&self, keyword: Keyword, name: &str) -> Option<TypeId> {
        self.only_match(|entry| keyword_of(entry) == Some(keyword) && self.name_of(entry) == name)
    }

    fn own_enumerators(&self, id: TypeId) -> Vec<(i128, &'a str)> {
        let enumerator =
            |item: Item<'a>| (item.enumerator_value(), self.string(item.name_offset()));

        match self.entry(id) {
            Some(entry) if matches!(entry.kind(), ENUM | ENUM64) => {
                entry.items().map(enumerator).collect()
            }
            _ => Vec::new(),
        }
    }

    fn pointer_size(&self) -> u64 {
        self.width.bytes().into()
    }
}
