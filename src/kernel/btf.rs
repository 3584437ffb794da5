//! BTF, the compact types that a kernel carries even where it has no DWARF.

use std::sync::OnceLock;

use probeaddr_arch::Width;
use rustc_hash::FxHashMap;

use crate::bytes::{slice_at, string_at, u32_at};
use crate::types::{Member, Signature, Type, TypeId, Types};

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const DATA_SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

pub(crate) struct Btf<'a> {
    /// Type N is entry N - 1. A module's types follow the kernel's.
    entries: Vec<Entry<'a>>,
    /// Where this file's own entries start.
    first_own: usize,
    /// The kernel's strings, then a module's.
    strings: Vec<&'a [u8]>,
    width: Width,
    /// The prototypes of this file's own functions, by name.
    functions: OnceLock<FxHashMap<&'a str, Vec<TypeId>>>,
}

/// Three words (name, info, and a size or a type), and what follows them.
#[derive(Clone, Copy)]
struct Entry<'a>(&'a [u8]);

impl Entry<'_> {
    fn word(self, index: usize) -> u32 {
        u32_at(self.0, 4 * index).unwrap_or(0)
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    fn count(self) -> usize {
        self.word(1) as usize & 0xffff
    }

    fn flag(self) -> bool {
        self.word(1) >> 31 == 1
    }

    fn reference(self, index: usize) -> Option<TypeId> {
        Some(TypeId(self.word(index).into())).filter(|id| id.0 != 0)
    }

    fn size(self) -> Option<usize> {
        let extra_words = match self.kind() {
            INT | VARIABLE | DECLARATION_TAG => 1,
            ARRAY => 3,
            STRUCT | UNION | DATA_SECTION | ENUM64 => 3 * self.count(),
            ENUM | PROTOTYPE => 2 * self.count(),
            POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
            _ => return None,
        };
        Some(4 * (3 + extra_words))
    }
}

impl<'a> Btf<'a> {
    /// `base` is the kernel's BTF, which a module's extends.
    pub(crate) fn parse(bytes: &'a [u8], base: Option<&Self>, width: Width) -> Option<Self> {
        let header = |index: usize| u32_at(bytes, 4 * index).map(u64::from);
        let part = |index| slice_at(bytes, header(1)? + header(index)?, header(index + 1)?);
        let (mut types, strings) = (part(2).filter(|_| bytes.starts_with(&[0x9f, 0xeb, 1]))?, part(4)?);
        let (entries, tables) =
            base.map(|base| (base.entries.clone(), base.strings.clone())).unwrap_or_default();
        let mut btf =
            Self { first_own: entries.len(), entries, strings: tables, width, functions: OnceLock::new() };
        btf.strings.push(strings);
        while !types.is_empty() {
            let (entry, rest) = types.split_at_checked(Entry(types).size()?)?;
            btf.entries.push(Entry(entry));
            types = rest;
        }
        Some(btf)
    }

    fn entry(&self, id: TypeId) -> Option<Entry<'a>> {
        self.entries.get(usize::try_from(id.0.checked_sub(1)?).ok()?).copied()
    }

    fn string(&self, offset: u32) -> &'a str {
        let mut offset = offset as usize;
        for table in &self.strings {
            match offset.checked_sub(table.len()) {
                Some(rest) => offset = rest,
                None => {
                    return string_at(table, offset)
                        .and_then(|name| str::from_utf8(name).ok())
                        .unwrap_or_default();
                }
            }
        }
        ""
    }

    /// The signatures of the functions of this name.
    pub(crate) fn signatures(&self, name: &str) -> Vec<Signature<'a>> {
        let functions = self.functions.get_or_init(|| {
            let mut by_name = FxHashMap::<_, Vec<_>>::default();
            for function in self.entries[self.first_own..].iter().filter(|entry| entry.kind() == FUNCTION) {
                by_name.entry(self.string(function.word(0))).or_default().extend(function.reference(2));
            }
            by_name
        });
        let signature = |prototype: Entry<'a>| {
            let all = (0..prototype.count()).map(|index| {
                (self.string(prototype.word(3 + 2 * index)), prototype.reference(4 + 2 * index))
            });
            // A last parameter with no type stands for `...`.
            let parameters: Vec<_> = all.filter(|(_, ty)| ty.is_some()).collect();
            Signature {
                is_variadic: parameters.len() < prototype.count(),
                parameters,
                returns: prototype.reference(2),
            }
        };
        functions
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(|&prototype| self.entry(prototype))
            .map(signature)
            .collect()
    }
}

impl<'a> Types<'a> for Btf<'a> {
    fn link(&self, id: TypeId) -> Option<Type<'a>> {
        const SIGNED: u32 = 1 << 24;
        let entry = self.entry(id)?;
        let (name, size, inner) = (self.string(entry.word(0)), entry.word(2).into(), entry.reference(2));
        Some(match entry.kind() {
            INT => Type::Integer {
                name,
                size,
                is_signed: entry.word(3) & SIGNED != 0,
                is_character: name.ends_with("char"),
            },
            ENUM | ENUM64 => Type::Integer { name, size, is_signed: entry.flag(), is_character: false },
            FLOAT => Type::Float { name, size },
            POINTER => Type::Pointer(inner),
            ARRAY => Type::Array {
                element: entry.reference(3),
                length: Some(entry.word(5).into()).filter(|&length| length > 0),
            },
            STRUCT => Type::Record { keyword: "struct", name, size: Some(size) },
            UNION => Type::Record { keyword: "union", name, size: Some(size) },
            FORWARD => {
                Type::Record { keyword: if entry.flag() { "union" } else { "struct" }, name, size: None }
            }
            TYPEDEF => Type::Typedef(name, inner),
            CONST => Type::Qualified("const", inner),
            VOLATILE => Type::Qualified("volatile", inner),
            TYPE_TAG if name == "user" => Type::InUserSpace(inner),
            RESTRICT | TYPE_TAG => Type::Qualified("restrict", inner),
            PROTOTYPE => Type::Function,
            _ => return None,
        })
    }

    fn members(&self, record: TypeId) -> Vec<Member<'a>> {
        let Some(entry) = self.entry(record).filter(|entry| matches!(entry.kind(), STRUCT | UNION)) else {
            return Vec::new();
        };
        let member = |index: usize| {
            let (ty, place) = (entry.reference(4 + 3 * index), u64::from(entry.word(5 + 3 * index)));
            // Without the flag, a bitfield has an integer type of its own width.
            let narrow = || {
                let integer = self.entry(self.underlying(ty).0?).filter(|integer| integer.kind() == INT)?;
                Some(integer.word(3) & 0xff)
                    .filter(|&bits| u64::from(bits) != 8 * u64::from(integer.word(2)))
                    .map(u64::from)
            };
            let (bit_offset, bits) =
                if entry.flag() { (place & 0xff_ffff, Some(place >> 24)) } else { (place, narrow()) };
            Member {
                name: self.string(entry.word(3 + 3 * index)),
                ty,
                bit_offset,
                bits: bits.filter(|&bits| bits > 0),
            }
        };
        (0..entry.count()).map(member).collect()
    }

    fn definition(&self, declared: TypeId) -> Option<TypeId> {
        let name = self.string(self.entry(declared)?.word(0));
        let is_it =
            |entry: &Entry<'_>| matches!(entry.kind(), STRUCT | UNION) && self.string(entry.word(0)) == name;
        let mut found = (1..).zip(&self.entries).filter(|(_, entry)| is_it(entry)).map(|(id, _)| TypeId(id));
        found.next().filter(|_| found.next().is_none())
    }

    fn pointer_size(&self) -> u64 {
        self.width.bytes().into()
    }
}
