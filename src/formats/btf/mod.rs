//! BTF, the compact type information that a kernel carries even where it has no DWARF.
//!
//! A BTF file is a list of entries and a string table. An entry's id is its position in the list.
//! A module's file continues the ids and the string offsets of a base, which is the kernel's BTF
//! or, for an out-of-tree module, the small `.BTF.base` that it carries.

mod entry;
mod types;

use std::ops::Range;
use std::sync::OnceLock;

use entry::{Entry, FUNCTION, PROTOTYPE};
use rustc_hash::FxHashMap;

use crate::arch::Width;
use crate::base::bytes::{slice_at, string_at, u32_at};
use crate::formats::types::{Signature, TypeId, Types};

const DAMAGED: &str = "it is damaged, or has a layout that this version does not know";

/// The types and function prototypes of a kernel or a module.
#[derive(Clone)]
pub(crate) struct Btf<'a> {
    /// Type N is entry N - 1. A module's types follow those of its base.
    entries: Vec<Entry<'a>>,
    /// Which of the entries are this file's own.
    own: Range<usize>,
    /// How many of the first entries are from `.BTF.base`, where a struct has only a name and size.
    distilled: usize,
    /// The base's strings, then a module's.
    strings: Vec<&'a [u8]>,
    width: Width,
    /// The prototypes of this file's own functions, by name.
    functions: OnceLock<FxHashMap<&'a str, Vec<TypeId>>>,
}

/// The parts of a file that `struct btf_header` points to.
struct Sections<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Empty before Linux 7.2.
    layout: &'a [u8],
}

impl<'a> Sections<'a> {
    fn find(bytes: &'a [u8]) -> Option<Self> {
        const MAGIC_AND_VERSION: &[u8] = &[0x9f, 0xeb, 1];
        // Offsets in the header. Each section has an offset, and then a length.
        const HDR_LEN: usize = 4;
        const TYPE_OFF: usize = 8;
        const STR_OFF: usize = 16;
        const LAYOUT_OFF: usize = 24;
        const HEADER_WITH_LAYOUT: u64 = 32;

        if !bytes.starts_with(MAGIC_AND_VERSION) {
            return None;
        }

        let header_size = u64::from(u32_at(bytes, HDR_LEN)?);
        let section = |field: usize| {
            let offset = u64::from(u32_at(bytes, field)?);
            let length = u64::from(u32_at(bytes, field + size_of::<u32>())?);
            slice_at(bytes, header_size + offset, length)
        };

        let layout = if header_size >= HEADER_WITH_LAYOUT {
            section(LAYOUT_OFF)?
        } else {
            &[]
        };
        Some(Self {
            types: section(TYPE_OFF)?,
            strings: section(STR_OFF)?,
            layout,
        })
    }
}

impl<'a> Btf<'a> {
    /// Parses a file. For a module, `base` is the BTF that it extends. An error is a clause.
    pub(crate) fn parse(
        bytes: &'a [u8],
        base: Option<&Self>,
        width: Width,
    ) -> Result<Self, &'static str> {
        let mut sections = Sections::find(bytes).ok_or(DAMAGED)?;

        let mut entries = Vec::new();
        let mut strings = Vec::new();
        if let Some(base) = base {
            entries.clone_from(&base.entries);
            strings.clone_from(&base.strings);
        }
        strings.push(sections.strings);

        let first_own = entries.len();
        while !sections.types.is_empty() {
            let entry = Entry::split_off(&mut sections.types, sections.layout);
            entries.push(entry.ok_or(DAMAGED)?);
        }

        let btf = Self {
            own: first_own..entries.len(),
            entries,
            distilled: 0,
            strings,
            width,
            functions: OnceLock::new(),
        };

        if btf.has_valid_functions() {
            Ok(btf)
        } else if base.is_some() {
            Err("it extends the BTF of another build of the kernel")
        } else {
            Err(DAMAGED)
        }
    }

    /// Parses the BTF of a module that was built out of tree.
    ///
    /// Its ids continue those of `.BTF.base`. The kernel's entries are appended, so that the
    /// structs of `.BTF.base` can be found there by name, as btf_relocate() does.
    pub(crate) fn parse_distilled(
        bytes: &'a [u8],
        distilled_base: &'a [u8],
        kernel: Option<&Self>,
        width: Width,
    ) -> Result<Self, &'static str> {
        let base = Self::parse(distilled_base, None, width)?;
        let mut btf = Self::parse(bytes, Some(&base), width)?;
        btf.distilled = base.entries.len();

        if let Some(kernel) = kernel {
            let string_bytes: usize = btf.strings.iter().map(|table| table.len()).sum();
            let string_base = u32::try_from(string_bytes).or(Err(DAMAGED))?;
            let id_base = u32::try_from(btf.entries.len()).or(Err(DAMAGED))?;

            let rebased = |entry: &Entry<'a>| entry.rebased(id_base, string_base);
            btf.entries.extend(kernel.entries.iter().map(rebased));
            btf.strings.extend(&kernel.strings);
        }
        Ok(btf)
    }

    /// The number of entries in this file, without those of its base.
    pub(crate) fn type_count(&self) -> usize {
        self.own.len()
    }

    fn own_functions(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries[self.own.clone()]
            .iter()
            .copied()
            .filter(|entry| entry.kind() == FUNCTION)
    }

    /// Whether each function has a name and a prototype. With the wrong base, a module's ids and
    /// offsets lead elsewhere, so this fails.
    fn has_valid_functions(&self) -> bool {
        self.own_functions().all(|function| {
            let prototype = function.target().and_then(|id| self.entry(id));
            let has_prototype = prototype.is_some_and(|entry| entry.kind() == PROTOTYPE);

            has_prototype && !self.name_of(function).is_empty()
        })
    }

    fn entry(&self, id: TypeId) -> Option<Entry<'a>> {
        let index = usize::try_from(id.entry()?.checked_sub(1)?).ok()?;
        self.entries.get(index).copied()
    }

    fn name_of(&self, entry: Entry<'a>) -> &'a str {
        self.string(entry.name_offset())
    }

    /// Reads a name, by its offset in all the string tables joined. One that cannot be read is
    /// empty, so that no search finds it.
    fn string(&self, mut offset: usize) -> &'a str {
        for table in &self.strings {
            if offset < table.len() {
                let bytes = string_at(table, offset).unwrap_or_default();
                return str::from_utf8(bytes).unwrap_or_default();
            }
            offset -= table.len();
        }
        ""
    }

    /// Iterates over every entry but the placeholders of `.BTF.base`.
    fn defined(&self) -> impl Iterator<Item = (TypeId, Entry<'a>)> {
        let ids = (1..).map(TypeId::of_entry);
        ids.zip(self.entries.iter().copied()).skip(self.distilled)
    }

    /// Returns the value of an enumerator, unless several enums give it different values.
    pub(crate) fn enumerator(&self, name: &str) -> Option<i128> {
        *self.enumerators_where(|own| own == name).get(name)?
    }

    /// The same as [`Self::enumerator`] for many names, in one pass.
    pub(crate) fn enumerators_where(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> FxHashMap<&'a str, Option<i128>> {
        let mut found = FxHashMap::default();

        for (id, _) in self.defined() {
            for (value, name) in self.own_enumerators(id) {
                if is_wanted(name) {
                    let known = found.entry(name).or_insert(Some(value));
                    *known = known.filter(|&earlier| earlier == value);
                }
            }
        }
        found
    }

    /// Returns the signature of each function that has this name.
    pub(crate) fn signatures(&self, name: &str) -> Vec<Signature<'a>> {
        let functions = self.functions.get_or_init(|| self.index_functions());
        let Some(prototypes) = functions.get(name) else {
            return Vec::new();
        };

        prototypes
            .iter()
            .filter_map(|&id| self.entry(id))
            .map(|prototype| self.signature(prototype))
            .collect()
    }

    /// Returns the name and the signature of each function that has so many parameters.
    pub(crate) fn functions_taking(
        &self,
        count: usize,
    ) -> impl Iterator<Item = (&'a str, Signature<'a>)> {
        self.own_functions().filter_map(move |function| {
            let prototype = self.entry(function.target()?)?;
            (prototype.count() == count)
                .then(|| (self.name_of(function), self.signature(prototype)))
        })
    }

    fn index_functions(&self) -> FxHashMap<&'a str, Vec<TypeId>> {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();

        for function in self.own_functions() {
            let prototypes = by_name.entry(self.name_of(function)).or_default();
            prototypes.extend(function.target());
        }
        by_name
    }

    fn signature(&self, prototype: Entry<'a>) -> Signature<'a> {
        // A last parameter with no type stands for `...`.
        let parameters: Vec<_> = prototype
            .items()
            .filter(|parameter| parameter.ty().is_some())
            .map(|parameter| (self.string(parameter.name_offset()), parameter.ty()))
            .collect();

        Signature {
            is_variadic: parameters.len() < prototype.count(),
            parameters,
            returns: prototype.target(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::entry::{INT, POINTER, STRUCT};
    use super::*;

    /// Builds a BTF file from the words of its types.
    fn file(types: &[&[u32]], strings: &str, layout: Option<&[u8]>) -> Vec<u8> {
        let types: Vec<u8> = types
            .concat()
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        let types_size = types.len() as u32;
        let strings_size = strings.len() as u32;

        let mut header = vec![0x1_eb9f, 24, 0, types_size, types_size, strings_size];
        if let Some(layout) = layout {
            header[1] = 32;
            header.extend([types_size + strings_size, layout.len() as u32]);
        }

        let header: Vec<u8> = header.iter().flat_map(|word| word.to_le_bytes()).collect();
        [
            &header,
            &types,
            strings.as_bytes(),
            layout.unwrap_or_default(),
        ]
        .concat()
    }

    const INTEGER: &[u32] = &[1, INT << 24, 4, 32];

    #[test]
    fn an_unknown_kind_is_skipped_only_where_the_layout_gives_its_size() {
        const NEW_KIND: u32 = 40;
        let types = [&[0, NEW_KIND << 24 | 2, 0, 9, 9, 9][..], INTEGER];
        let mut layout = [0; 4 * NEW_KIND as usize + 4];
        layout[4 * NEW_KIND as usize..][..2].copy_from_slice(&[4, 4]);

        let with_layout = file(&types, "\0int\0", Some(&layout));
        assert_eq!(
            Btf::parse(&with_layout, None, Width::Bits64)
                .unwrap()
                .name(Some(TypeId::of_entry(2))),
            "int"
        );
        assert_eq!(
            Btf::parse(&file(&types, "\0int\0", None), None, Width::Bits64).err(),
            Some(DAMAGED)
        );
    }

    #[test]
    fn a_function_without_a_prototype_is_not_believed() {
        let bytes = file(&[INTEGER, &[1, FUNCTION << 24, 1]], "\0int\0", None);
        assert_eq!(Btf::parse(&bytes, None, Width::Bits64).err(), Some(DAMAGED));
    }

    #[test]
    fn a_distilled_struct_gets_its_members_from_the_kernel() {
        let kernel = file(
            &[INTEGER, &[5, STRUCT << 24 | 1, 8, 10, 1, 32]],
            "\0int\0file\0flags\0",
            None,
        );
        let base = file(&[&[1, STRUCT << 24, 8]], "\0file\0", None);
        let module = file(
            &[
                &[0, POINTER << 24, 1],
                &[0, PROTOTYPE << 24 | 1, 0, 8, 2],
                &[6, FUNCTION << 24, 3],
            ],
            "f\0p\0",
            None,
        );

        let kernel = Btf::parse(&kernel, None, Width::Bits64).unwrap();
        for kernel in [Some(&kernel), None] {
            let btf = Btf::parse_distilled(&module, &base, kernel, Width::Bits64).unwrap();
            let [("p", pointer)] = btf.signatures("f")[0].parameters[..] else {
                panic!("no parameter p")
            };
            assert_eq!(btf.name(pointer), "struct file *");

            let members = btf.members(btf.complete(Some(TypeId::of_entry(1))).0.unwrap());
            let members: Vec<_> = members
                .iter()
                .map(|each| (each.name, each.bit_offset, btf.name(each.ty)))
                .collect();
            assert_eq!(
                members,
                kernel.map(|_| ("flags", 32, "int".to_owned())).as_slice()
            );
        }
    }
}
