//! Finds the functions of a file by their types, and by the data that points to them.
//!
//! Each table is made once for a file, when it is first needed. Nothing here walks all of the DWARF
//! of a large file.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Callees;
use super::pointer_types::shape;
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Role};
use crate::formats::symbols::SymbolKind;
use crate::formats::types::{Signature, Types};
use crate::lang::{Piece, cpp, display_name, gcc, last_component, source_name};

/// The most functions whose types are read from DWARF for one pointer.
const MAX_READ_FROM_DWARF: usize = 2000;
/// The most elements of one array that are looked at.
const MAX_ELEMENTS: u64 = 64;

/// What has been worked out about one file.
#[derive(Default)]
pub(super) struct Index<'a> {
    /// The pointers that the loader fills in, by their places.
    relocated: OnceCell<FxHashMap<LinkAddress, LinkAddress>>,
    objects: OnceCell<Vec<Object>>,
    /// The shapes of the prototypes that have been read, by their function's entry.
    shapes: RefCell<FxHashMap<LinkAddress, Vec<String>>>,
    /// The functions that are named after each hook.
    by_hook: RefCell<FxHashMap<String, Vec<LinkAddress>>>,
    /// The name and the shape of each function in BTF that has so many parameters.
    by_parameter_count: RefCell<FxHashMap<usize, Vec<(&'a str, String)>>>,
}

/// A static variable.
struct Object {
    start: LinkAddress,
    size: u64,
    /// kallsyms has no sizes. There, `size` is only the distance to the next symbol.
    is_size_exact: bool,
}

impl Object {
    /// How many structs of one size it may consist of.
    fn count_of(&self, size: u64) -> u64 {
        if !self.is_size_exact {
            u64::from(self.size >= size)
        } else if self.size.is_multiple_of(size) {
            (self.size / size).min(MAX_ELEMENTS)
        } else {
            0
        }
    }
}

/// Whether an address is in code that can run. A kernel frees its init text after boot.
pub(super) fn is_text(binary: &Binary<'_>, address: LinkAddress) -> bool {
    if binary.role == Role::Kernel
        && let Some(text) = &binary.kernel_tables().text
    {
        return text.contains(&address);
    }

    binary.code_range_at(address).is_some()
}

fn objects_of(binary: &Binary<'_>) -> Vec<Object> {
    let mut symbols: Vec<_> = binary.symbols().all().collect();
    symbols.retain(|symbol| symbol.kind == SymbolKind::Data);
    symbols.sort_by_key(|symbol| symbol.address);

    let mut objects = Vec::new();
    for (index, symbol) in symbols.iter().enumerate() {
        let size = match (symbol.size, symbols.get(index + 1)) {
            (0, Some(next)) if binary.role != Role::Program => next.address.since(symbol.address),
            (size, _) => size.into(),
        };

        objects.push(Object {
            start: symbol.address,
            size,
            is_size_exact: symbol.size > 0,
        });
    }

    objects
}

impl Index<'_> {
    /// The function whose entry is stored at a place.
    fn function_at(&self, binary: &Binary<'_>, place: LinkAddress) -> Option<LinkAddress> {
        let relocated = self.relocated.get_or_init(|| binary.relocated_pointers());
        let address = match relocated.get(&place) {
            Some(&address) => address,
            None => binary.word_at(place)?,
        };

        let is_entry = is_text(binary, address) && binary.symbols().at(address).next().is_some();
        is_entry.then_some(address)
    }
}

impl<'a> Callees<'_, 'a> {
    fn index(&self, binary: &Binary<'a>) -> Rc<Index<'a>> {
        let key = (binary.path.clone(), binary.module());
        self.indexes.borrow_mut().entry(key).or_default().clone()
    }

    /// A file's BTF, which is the quicker to read, or else its DWARF.
    pub(super) fn types_of<'s>(&'s self, binary: &'s Binary<'a>) -> Option<&'s dyn Types<'a>> {
        match self.target.btf(binary).get() {
            Some(btf) => Some(btf),
            None => Some(binary.dwarf().ok()?),
        }
    }

    /// The prototypes that the function at an address may have, in the terms of `types_of()`. BTF
    /// has one for each function of its name.
    pub(super) fn signatures(
        &self,
        binary: &Binary<'a>,
        address: LinkAddress,
    ) -> Vec<Signature<'a>> {
        if let Some(btf) = self.target.btf(binary).get() {
            let names = binary.symbols().at(address);
            return names
                .flat_map(|symbol| btf.signatures(source_name(symbol.name)))
                .collect();
        }

        let in_dwarf = || {
            let entry = *binary.dwarf().ok()?.functions_at(address).first()?;
            Some(binary.function_facts(entry, address)?.signature)
        };
        in_dwarf().into_iter().collect()
    }

    fn has_shape(
        &self,
        binary: &Binary<'a>,
        index: &Index<'a>,
        entry: LinkAddress,
        wanted: &str,
    ) -> bool {
        let Some(types) = self.types_of(binary) else {
            return false;
        };

        let mut shapes = index.shapes.borrow_mut();
        let own = shapes.entry(entry).or_insert_with(|| {
            let signatures = self.signatures(binary, entry);
            signatures.iter().map(|each| shape(types, each)).collect()
        });
        own.iter().any(|own| own == wanted)
    }

    /// Whether it is quick enough to read the types of so many functions.
    fn can_read(&self, binary: &Binary<'a>, functions: usize) -> bool {
        functions <= MAX_READ_FROM_DWARF || self.target.btf(binary).get().is_some()
    }

    /// The function whose entry is stored at a place in a file's data.
    pub(super) fn stored_at(&self, binary: &Binary<'a>, place: LinkAddress) -> Option<LinkAddress> {
        self.index(binary).function_at(binary, place)
    }

    /// The functions of one shape that static objects of `size` bytes hold at an offset.
    pub(super) fn in_objects(
        &self,
        binary: &Binary<'a>,
        size: u64,
        offset: u64,
        wanted: &str,
    ) -> Vec<LinkAddress> {
        let index = self.index(binary);
        let objects = index.objects.get_or_init(|| objects_of(binary));

        let mut functions = Vec::new();
        for object in objects {
            for element in 0..object.count_of(size) {
                let place = object.start.plus(element * size).plus(offset);
                functions.extend(index.function_at(binary, place));
            }
        }
        functions.sort();
        functions.dedup();

        if !self.can_read(binary, functions.len()) {
            return Vec::new();
        }

        functions.retain(|&entry| self.has_shape(binary, &index, entry, wanted));
        functions
    }

    /// Every function of one shape, which has `count` parameters.
    pub(super) fn of_shape(
        &self,
        binary: &Binary<'a>,
        count: usize,
        wanted: &str,
    ) -> Vec<LinkAddress> {
        let symbols = binary.symbols();
        let index = self.index(binary);

        // Nothing takes the address of a clone, and a clone has another name than BTF's.
        if let Some(btf) = self.target.btf(binary).get() {
            let mut by_count = index.by_parameter_count.borrow_mut();
            let functions = by_count.entry(count).or_insert_with(|| {
                let functions = btf.functions_taking(count);
                functions
                    .map(|(name, signature)| (name, shape(btf, &signature)))
                    .collect()
            });

            let fitting = functions.iter().filter(|(_, own)| own == wanted);
            let named = fitting.flat_map(|(name, _)| symbols.named(name));
            let entries = named.map(|symbol| symbol.address);
            return entries.filter(|&entry| is_text(binary, entry)).collect();
        }

        if !self.can_read(binary, symbols.code().len()) {
            return Vec::new();
        }
        let plain = symbols.code().filter(|symbol| is_plain(symbol.name));
        let entries = plain.map(|symbol| symbol.address);
        entries
            .filter(|&entry| self.has_shape(binary, &index, entry, wanted))
            .collect()
    }

    /// The functions whose names end in `_HOOK`, other than `caller`. If that has a known
    /// prototype, they must take the same first parameter.
    pub(super) fn named_after(
        &self,
        binary: &Binary<'a>,
        hook: &str,
        caller: &str,
    ) -> Vec<LinkAddress> {
        let first_parameter = |entry| {
            let mut signature = self.signatures(binary, entry).pop()?;
            signature.parameters.truncate(1);
            Some(shape(self.types_of(binary)?, &signature))
        };

        let find = || {
            let symbols = binary.symbols();
            let suffix = format!("_{hook}");
            let wanted = symbols.address_of(caller).and_then(first_parameter);

            (symbols.code())
                .filter(|symbol| symbol.name.ends_with(&suffix) && symbol.name != caller)
                .filter(|symbol| !symbol.name.starts_with("__"))
                .map(|symbol| symbol.address)
                .filter(|&entry| wanted.is_none() || first_parameter(entry) == wanted)
                .collect()
        };

        let index = self.index(binary);
        let mut by_hook = index.by_hook.borrow_mut();
        by_hook.entry(hook.into()).or_insert_with(find).clone()
    }

    /// The methods of one name that the file's vtables have at an offset.
    pub(super) fn in_vtables(
        &self,
        binary: &Binary<'a>,
        offset: u64,
        method: &str,
    ) -> Vec<LinkAddress> {
        let header = cpp::VTABLE_HEADER_WORDS * u64::from(binary.facts().width.bytes());
        let entry = header.saturating_add(offset);

        let places = (binary.symbols().all())
            .filter(|symbol| symbol.name.starts_with(cpp::VTABLE_PREFIX))
            .filter(|vtable| entry < vtable.size.into())
            .map(|vtable| vtable.address.plus(entry));

        // Each class has its own name for its destructor.
        let overrides = |name: &str| {
            let name = last_component(&display_name(name));
            name == method || name.starts_with('~') && method.starts_with('~')
        };
        let mut functions: Vec<_> = places
            .filter_map(|place| self.stored_at(binary, place))
            .collect();
        functions.retain(|&address| binary.symbols().at(address).any(|at| overrides(at.name)));
        functions
    }
}

/// Whether a symbol is a whole function, with the prototype that the source gives it.
pub(super) fn is_plain(symbol: &str) -> bool {
    Piece::of(symbol) == Piece::Whole && !gcc::is_clone(symbol)
}
