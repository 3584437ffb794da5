//! Presents DWARF's types through the [`Types`] trait, which BTF implements too.

use super::die::Die;
use super::unit::{UnitId, UnitSection, Value};
use super::{DieRef, Dwarf};
use crate::base::address::LinkAddress;
use crate::base::limits::NESTING;
use crate::formats::types::{Keyword, Member, Signature, Type, TypeId, Types};

// A `TypeId` packs a `DieRef` into 64 bits. From the top, it has the unit's offset in 32 bits, the
// entry's offset in 30, and the unit's section in 2.
const SECTION_BITS: u32 = 2;
const SECTION_MASK: u64 = (1 << SECTION_BITS) - 1;
const ENTRY_OFFSET_BITS: u32 = 30;
const UNIT_OFFSET_SHIFT: u32 = ENTRY_OFFSET_BITS + SECTION_BITS;

/// The sections, in the order of their discriminants.
const UNIT_SECTIONS: [UnitSection; 3] = [
    UnitSection::Main,
    UnitSection::Supplement,
    UnitSection::Types,
];

pub(super) fn pack(die: DieRef) -> Option<TypeId> {
    if die.offset >= 1 << ENTRY_OFFSET_BITS {
        return None;
    }

    let unit_offset = u64::from(die.unit.offset) << UNIT_OFFSET_SHIFT;
    let entry_offset = u64::from(die.offset) << SECTION_BITS;
    let section = die.unit.section as u64;
    Some(TypeId::of_entry(unit_offset | entry_offset | section))
}

fn unpack(id: TypeId) -> Option<DieRef> {
    let bits = id.entry()?;
    let unit = UnitId {
        section: *UNIT_SECTIONS.get((bits & SECTION_MASK) as usize)?,
        offset: (bits >> UNIT_OFFSET_SHIFT) as u32,
    };

    Some(DieRef {
        unit,
        offset: bits as u32 >> SECTION_BITS,
    })
}

pub(super) fn tags_of(keyword: Keyword) -> &'static [gimli::DwTag] {
    match keyword {
        Keyword::Struct => &[gimli::DW_TAG_structure_type, gimli::DW_TAG_class_type],
        Keyword::Union => &[gimli::DW_TAG_union_type],
        Keyword::Enum => &[gimli::DW_TAG_enumeration_type],
        Keyword::Typedef => &[gimli::DW_TAG_typedef],
    }
}

/// What two definitions of one name must agree on, to count as the same type.
#[derive(PartialEq)]
struct Layout<'a> {
    size: Option<u64>,
    members: Vec<MemberLayout<'a>>,
}

#[derive(PartialEq)]
struct MemberLayout<'a> {
    name: &'a str,
    bit_offset: u64,
    bits: Option<u64>,
}

impl<'a> Die<'_, 'a> {
    /// Its `DW_AT_type`. `None` stands for `void`.
    pub(super) fn type_id(&self) -> Option<TypeId> {
        let owner = self.owner_of(gimli::DW_AT_type)?;
        pack(owner.reference(gimli::DW_AT_type)?)
    }

    /// The type that this entry describes.
    fn as_type(&self) -> Option<Type<'a>> {
        let name = self.name().unwrap_or_default();
        let inner = self.type_id();

        let described = match self.tag() {
            gimli::DW_TAG_base_type => self.base_type(name)?,
            gimli::DW_TAG_enumeration_type => self.enumeration(name, inner)?,
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => Type::Pointer(inner),
            gimli::DW_TAG_array_type => self.array_from(None),
            gimli::DW_TAG_subrange_type => self.ancestors().pop()?.array_from(Some(self.id())),
            gimli::DW_TAG_structure_type => self.record("struct", name),
            gimli::DW_TAG_class_type => self.record("class", name),
            gimli::DW_TAG_union_type => self.record("union", name),
            gimli::DW_TAG_typedef => Type::Typedef(name, inner),
            gimli::DW_TAG_const_type => Type::Qualified("const", inner),
            gimli::DW_TAG_volatile_type => Type::Qualified("volatile", inner),
            gimli::DW_TAG_restrict_type => Type::Qualified("restrict", inner),
            gimli::DW_TAG_atomic_type => Type::Qualified("_Atomic", inner),
            gimli::DW_TAG_subroutine_type => Type::Function,
            _ => Type::Void,
        };
        Some(described)
    }

    fn base_type(&self, name: &'a str) -> Option<Type<'a>> {
        use gimli::{
            DW_ATE_complex_float, DW_ATE_decimal_float, DW_ATE_float, DW_ATE_signed,
            DW_ATE_signed_char, DW_ATE_unsigned_char,
        };

        let encoding = gimli::DwAte(self.number(gimli::DW_AT_encoding)? as u8);
        let size = self.number(gimli::DW_AT_byte_size)?;

        if [DW_ATE_float, DW_ATE_complex_float, DW_ATE_decimal_float].contains(&encoding) {
            return Some(Type::Float { name, size });
        }

        Some(Type::Integer {
            name,
            size,
            is_signed: [DW_ATE_signed, DW_ATE_signed_char].contains(&encoding),
            is_character: [DW_ATE_signed_char, DW_ATE_unsigned_char].contains(&encoding),
        })
    }

    /// An enum is another name for its underlying integer type. If it states none, it is signed
    /// when one of its enumerators is negative.
    fn enumeration(&self, name: &'a str, underlying: Option<TypeId>) -> Option<Type<'a>> {
        if underlying.is_some() {
            let name = if name.is_empty() { "enum" } else { name };
            return Some(Type::Typedef(name, underlying));
        }

        let is_negative = |each: &Self| each.enumerator_value().is_some_and(|value| value < 0);
        Some(Type::Integer {
            name,
            size: self.number(gimli::DW_AT_byte_size)?,
            is_signed: self.children().iter().any(is_negative),
            is_character: false,
        })
    }

    /// A struct, class or union. One that is only declared has no size.
    fn record(&self, keyword: &'static str, name: &'a str) -> Type<'a> {
        let size = if self.has(gimli::DW_AT_declaration) {
            None
        } else {
            self.number(gimli::DW_AT_byte_size)
        };

        Type::Record {
            keyword,
            name,
            size,
        }
    }

    /// The array that starts at one of this array's dimensions, or else at its first.
    ///
    /// DWARF has one entry for `int a[2][3]`, with a child for each dimension, and none for the
    /// type of `a[1]`. So the id of a dimension stands for the array that starts there.
    fn array_from(&self, dimension: Option<DieRef>) -> Type<'a> {
        let dimensions = self.children();
        let index = dimensions
            .iter()
            .position(|each| Some(each.id()) == dimension)
            .unwrap_or(0);

        let element = match dimensions.get(index + 1) {
            Some(next) => pack(next.id()),
            None => self.type_id(),
        };
        let length = dimensions.get(index).and_then(Self::dimension_length);

        Type::Array { element, length }
    }

    fn dimension_length(&self) -> Option<u64> {
        match self.number(gimli::DW_AT_count) {
            Some(count) => Some(count),
            None => self.number(gimli::DW_AT_upper_bound)?.checked_add(1),
        }
    }

    /// The value and name of each enumerator, if this entry is an enum.
    fn enumerators(&self) -> Vec<(i128, &'a str)> {
        if self.tag() != gimli::DW_TAG_enumeration_type {
            return Vec::new();
        }

        self.children()
            .iter()
            .filter_map(|each| Some((each.enumerator_value()?, each.name()?)))
            .collect()
    }

    fn enumerator_value(&self) -> Option<i128> {
        match self.value(gimli::DW_AT_const_value)? {
            Value::Sdata(signed) => Some(signed.into()),
            other => other.udata_value().map(i128::from),
        }
    }
}

impl<'a> Dwarf<'a> {
    /// The entry of a type. A stub that refers to a type unit is followed.
    pub(super) fn type_entry(&self, id: TypeId) -> Option<Die<'_, 'a>> {
        let die = self.die(unpack(id)?)?;
        Some(die.follow(gimli::DW_AT_signature).unwrap_or(die))
    }

    /// The definition of a type name, if all those that we find have the same layout. Unrelated
    /// files may use one name for different types, and then we do not guess.
    fn only_definition(&self, tags: &[gimli::DwTag], name: &str) -> Option<TypeId> {
        let definitions = self.find_top_level(tags, name, |each| {
            each.has(gimli::DW_AT_byte_size) || each.tag() == gimli::DW_TAG_typedef
        });
        let (&first, others) = definitions.split_first()?;

        let layout = self.layout_of(first);
        if others.iter().any(|&other| self.layout_of(other) != layout) {
            return None;
        }

        pack(first)
    }

    fn layout_of(&self, definition: DieRef) -> Option<Layout<'a>> {
        let (id, _) = self.underlying(pack(definition));
        let id = id?;

        let members = self.members(id).into_iter().map(|member| MemberLayout {
            name: member.name,
            bit_offset: member.bit_offset,
            bits: member.bits,
        });
        Some(Layout {
            size: self.type_entry(id)?.number(gimli::DW_AT_byte_size),
            members: members.collect(),
        })
    }

    /// The value of an enumerator that is declared at the top of the unit that holds an address.
    pub(crate) fn enumerator(&self, name: &str, near: LinkAddress) -> Option<i128> {
        let function = self.die(*self.functions_at(near).first()?)?;

        // With LTO, the enums are in the unit of the function's origin.
        for root in function.origins().filter_map(|die| die.root()) {
            for declaration in root.children() {
                let mut enumerators = declaration.enumerators().into_iter();
                if let Some((value, _)) = enumerators.find(|&(_, own)| own == name) {
                    return Some(value);
                }
            }
        }

        None
    }

    /// The name and type of each parameter of a function in the unit that holds an address. The
    /// function need not have code of its own.
    pub(crate) fn parameters_of(
        &self,
        name: &str,
        near: LinkAddress,
    ) -> Option<Vec<(&'a str, Option<TypeId>)>> {
        let unit = self.unit_at(near)?;
        let functions = self.top_level_entries(unit, &[gimli::DW_TAG_subprogram], name);
        let function = self.die(*functions.first()?)?;

        let parameters = function.children().into_iter().filter(Die::is_parameter);
        parameters
            .map(|each| Some((each.name()?, each.type_id())))
            .collect()
    }

    /// Whether a name, used in a method of `class`, means a member of any kind. That includes a
    /// static member, a member of a virtual base, and one of the object that a lambda has captured.
    ///
    /// The answer is `None` if none is found and some class on the way has no definition.
    pub(crate) fn declares_member(&self, class: Option<TypeId>, name: &str) -> Option<bool> {
        let mut pending = vec![class];
        let mut all_are_defined = true;

        for _ in 0..NESTING {
            let Some(class) = pending.pop() else {
                break;
            };
            let (Some(class), Type::Record { size: Some(_), .. }) = self.complete(class) else {
                all_are_defined = false;
                continue;
            };

            for child in self.type_entry(class)?.children() {
                match (child.tag(), child.name()) {
                    (gimli::DW_TAG_member | gimli::DW_TAG_variable, Some(own)) if own == name => {
                        return Some(true);
                    }
                    // A lambda keeps the `this` that it has captured in a member of this name.
                    (gimli::DW_TAG_member, Some("this" | "__this")) => {
                        if let (_, Type::Pointer(captured)) = self.underlying(child.type_id()) {
                            pending.push(captured);
                        }
                    }
                    (gimli::DW_TAG_inheritance, _) => pending.push(child.type_id()),
                    _ => {}
                }
            }
        }

        if all_are_defined { Some(false) } else { None }
    }
}

impl<'a> Types<'a> for Dwarf<'a> {
    fn described(&self, id: TypeId) -> Option<Type<'a>> {
        self.type_entry(id)?.as_type()
    }

    fn members(&self, record: TypeId) -> Vec<Member<'a>> {
        match self.type_entry(record) {
            Some(die) => die.children().iter().filter_map(Die::member).collect(),
            None => Vec::new(),
        }
    }

    fn prototype(&self, function: TypeId) -> Option<Signature<'a>> {
        self.prototype_of(function)
    }

    fn is_at_most_word_aligned(&self, record: TypeId) -> bool {
        let Some(die) = self.type_entry(record) else {
            return false;
        };
        let asks_for_more = |die: &Die<'_, 'a>| {
            die.number(gimli::DW_AT_alignment)
                .is_some_and(|alignment| alignment > self.pointer_size())
        };

        !asks_for_more(&die) && !die.children().iter().any(asks_for_more)
    }

    fn definition(&self, declared: TypeId) -> Option<TypeId> {
        let die = self.type_entry(declared)?;
        self.only_definition(&[die.tag()], die.name()?)
    }

    fn find(&self, keyword: Keyword, name: &str) -> Option<TypeId> {
        self.only_definition(tags_of(keyword), name)
    }

    fn own_enumerators(&self, id: TypeId) -> Vec<(i128, &'a str)> {
        match self.type_entry(id) {
            Some(die) => die.enumerators(),
            None => Vec::new(),
        }
    }

    fn is_borrow(&self, id: Option<TypeId>) -> bool {
        let (id, _) = self.underlying(id);
        let name = id.and_then(|id| self.type_entry(id)?.name());

        name.is_some_and(|name| name.starts_with('&'))
    }

    fn is_reference(&self, id: Option<TypeId>) -> bool {
        let (Some(id), _) = self.underlying(id) else {
            return false;
        };

        matches!(
            self.type_entry(id).map(|die| die.tag()),
            Some(gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type)
        )
    }

    fn pointer_size(&self) -> u64 {
        self.width.bytes().into()
    }
}
