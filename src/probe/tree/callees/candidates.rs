//! The functions that a call through a pointer is likely to reach.
//!
//! A member of a struct, as in `sock->ops->bind`, most likely holds what that member holds in one
//! of the file's static objects. If no object has such a function there, the pointer is set at run
//! time, and then any function of its type will do. The real target is checked when the call is
//! made, so a wrong candidate only wastes probes.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::origin::{Origin, Root};
use super::pointer_types::{self, Holder, shape};
use super::results::result_type;
use super::sites::{Caller, Destination};
use super::{CallSite, Callees, Candidates};
use crate::arch::{Flow, Register};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function};
use crate::event::ResultType;
use crate::formats::symbols::SymbolKind;
use crate::formats::types::{Signature, Type, TypeId, Types};
use crate::lang::{Piece, cpp, display_name, gcc, last_component, source_name};

/// A call with more candidates than this is not opened, since each of them costs probes.
const MAX_CANDIDATES: usize = 16;
/// The most functions whose types are read from DWARF for one pointer.
const MAX_READ_FROM_DWARF: usize = 2000;

/// What has been worked out about one file.
#[derive(Default)]
pub(super) struct Index {
    /// The pointers that the loader fills in, by their places.
    relocated: OnceCell<FxHashMap<LinkAddress, LinkAddress>>,
    /// Its functions, by the shapes of their prototypes.
    by_shape: OnceCell<FxHashMap<String, Vec<LinkAddress>>>,
}

impl<'a> Callees<'_, 'a> {
    /// The likely targets of a call through a pointer in `function`.
    pub(crate) fn candidates(
        &self,
        binary: &Arc<Binary<'a>>,
        function: &Function<'a>,
        site: &CallSite<'a>,
    ) -> Candidates<'a> {
        let find = || {
            let caller = Caller::new(self, binary, function)?;
            caller.candidates(caller.graph.index_at(site.address)?)
        };
        find().unwrap_or_default()
    }

    fn index(&self, binary: &Binary<'a>) -> Rc<Index> {
        let key = (binary.path.clone(), binary.module());
        self.indexes.borrow_mut().entry(key).or_default().clone()
    }

    /// A file's BTF, which is the quicker to read, or else its DWARF.
    fn types_of<'s>(&'s self, binary: &'s Binary<'a>) -> Option<&'s dyn Types<'a>> {
        match self.target.btf(binary).get() {
            Some(btf) => Some(btf),
            None => Some(binary.dwarf().ok()?),
        }
    }

    /// The prototypes that the function at an address may have, in the terms of `types_of()`. BTF
    /// has one for each function of its name.
    fn signatures(&self, binary: &Binary<'a>, address: LinkAddress) -> Vec<Signature<'a>> {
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

    fn shapes(&self, binary: &Binary<'a>, address: LinkAddress) -> Vec<String> {
        let Some(types) = self.types_of(binary) else {
            return Vec::new();
        };

        let signatures = self.signatures(binary, address);
        signatures.iter().map(|each| shape(types, each)).collect()
    }

    /// Whether it is quick enough to read the types of so many functions.
    fn can_read(&self, binary: &Binary<'a>, functions: usize) -> bool {
        functions <= MAX_READ_FROM_DWARF || self.target.btf(binary).get().is_some()
    }

    /// The functions whose entries are stored at some places in a file's data.
    fn stored_at(
        &self,
        binary: &Binary<'a>,
        places: impl Iterator<Item = LinkAddress>,
    ) -> Vec<LinkAddress> {
        let index = self.index(binary);
        let relocated = index.relocated.get_or_init(|| binary.relocated_pointers());

        let mut functions: Vec<_> = places
            .filter_map(|place| {
                relocated
                    .get(&place)
                    .copied()
                    .or_else(|| binary.word_at(place))
            })
            .filter(|&address| address != LinkAddress::default())
            .filter(|&address| binary.symbols().at(address).any(|symbol| symbol.is_code()))
            .collect();
        functions.sort();
        functions.dedup();
        functions
    }

    /// The functions of one shape that static objects of `size` bytes hold at an offset.
    fn in_objects(
        &self,
        binary: &Binary<'a>,
        size: u64,
        offset: u64,
        wanted: &str,
    ) -> Vec<LinkAddress> {
        let symbols = binary.symbols();
        let objects = symbols
            .all()
            .filter(|symbol| symbol.kind == SymbolKind::Data);

        // kallsyms has no sizes, so there an object is not known to be an array.
        let places = objects.flat_map(|object| {
            let count = match u64::from(object.size) {
                0 => 1,
                whole if whole.is_multiple_of(size) => whole / size,
                _ => 0,
            };
            let elements = 0..count.min(MAX_CANDIDATES as u64 + 1);
            elements.map(move |element| object.address.plus(element * size).plus(offset))
        });

        let mut functions = self.stored_at(binary, places);
        if !self.can_read(binary, functions.len()) {
            return Vec::new();
        }
        functions.retain(|&address| self.shapes(binary, address).iter().any(|own| own == wanted));
        functions
    }

    /// Every function of one shape.
    fn of_shape(&self, binary: &Binary<'a>, wanted: &str) -> Vec<LinkAddress> {
        let functions = binary.symbols().code();
        if !self.can_read(binary, functions.len()) {
            return Vec::new();
        }

        let index = self.index(binary);
        let by_shape = index.by_shape.get_or_init(|| {
            let mut by_shape = FxHashMap::<_, Vec<_>>::default();

            // Nothing takes the address of a clone.
            for symbol in functions.filter(|symbol| is_plain(symbol.name)) {
                for shape in self.shapes(binary, symbol.address) {
                    by_shape.entry(shape).or_default().push(symbol.address);
                }
            }
            by_shape
        });
        by_shape.get(wanted).cloned().unwrap_or_default()
    }

    /// The methods of one name that the file's vtables have at an offset.
    fn in_vtables(&self, binary: &Binary<'a>, offset: u64, method: &str) -> Vec<LinkAddress> {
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
        let mut functions = self.stored_at(binary, places);
        functions.retain(|&address| binary.symbols().at(address).any(|at| overrides(at.name)));
        functions
    }
}

/// Whether a symbol is a whole function, with the prototype that the source gives it.
fn is_plain(symbol: &str) -> bool {
    Piece::of(symbol) == Piece::Whole && !gcc::is_clone(symbol)
}

impl<'a> Caller<'_, 'a> {
    fn candidates(&self, node: usize) -> Option<Candidates<'a>> {
        let origin = self.origin(node);
        if let (Root::Static(address), []) = (origin.root, &origin.offsets[..]) {
            return self.candidates_in_variable(address);
        }

        let types = self.callees.types_of(self.binary)?;
        let mut holders = self.holders(types, &origin);
        holders.dedup();

        let mut addresses = Vec::new();
        let mut results = Vec::new();
        for &holder in holders.iter().take(MAX_CANDIDATES) {
            let (functions, result) = self.held_by(types, holder)?;
            addresses.extend(functions);
            results.push(result);
        }

        addresses.sort_by_key(|(file, address)| (file.module(), *address));
        addresses.dedup_by_key(|(file, address)| (file.module(), *address));
        if addresses.len() > MAX_CANDIDATES {
            addresses.clear();
        }

        // Where the offsets fit several structs, the result's type counts only if all agree.
        results.dedup();
        let result = results.pop().filter(|_| results.is_empty()).flatten();

        let callee = |&(file, address)| self.callees.callee_at(file, address);
        Some(Candidates {
            functions: addresses.iter().map(callee).collect(),
            result,
        })
    }

    /// A slot of the GOT has one target. A variable has at least the one that it starts with.
    fn candidates_in_variable(&self, address: LinkAddress) -> Option<Candidates<'a>> {
        let callees = self.callees;
        let callee = match self.destination_at(address) {
            Destination::Code(address) => callees.callee_at(self.binary, address),
            Destination::Import(name) => callees.imported(self.binary, name),
            _ => {
                let first = callees
                    .stored_at(self.binary, [address].into_iter())
                    .pop()?;
                callees.callee_at(self.binary, first)
            }
        };

        Some(Candidates {
            result: callee.result.clone(),
            functions: vec![callee],
        })
    }

    fn holders(&self, types: &dyn Types<'a>, origin: &Origin) -> Vec<Holder> {
        let root = match origin.root {
            Root::Entry(register) => self.parameter_in(types, register),
            Root::Result(node) => self.callee_signatures(node).pop().and_then(|it| it.returns),
            Root::Static(_) | Root::Unknown => None,
        };
        if let Some(holder) = pointer_types::follow(types, root, &origin.offsets) {
            return vec![holder];
        }

        let mut signatures = self
            .callees
            .signatures(self.binary, self.parts[0].range.start);
        for node in 0..self.graph.len() {
            if self.graph.instruction(node).flow == Flow::Call {
                signatures.extend(self.callee_signatures(node));
            }
        }
        pointer_types::search(types, &signatures, &origin.offsets)
    }

    fn callee_signatures(&self, node: usize) -> Vec<Signature<'a>> {
        let Destination::Code(address) = self.destination(node) else {
            return Vec::new();
        };

        match self.binary.function_at(address) {
            Some(callee) => self.callees.signatures(self.binary, callee.range.start),
            None => Vec::new(),
        }
    }

    /// The type of the parameter that arrives in a register, if each before it takes one register.
    fn parameter_in(&self, types: &dyn Types<'a>, register: Register) -> Option<TypeId> {
        let function = &self.parts[0];
        if !is_plain(function.symbol?.name) || self.binary.is_go_code(function.range.start) {
            return None;
        }

        let facts = self.binary.facts();
        let convention = match self.callees.kernel() {
            Some(_) => facts.kernel.convention,
            None => facts.convention,
        };
        let position = convention
            .registers
            .iter()
            .position(|&each| each == register)?;

        let signature = self
            .callees
            .signatures(self.binary, function.range.start)
            .pop()?;
        let (&(_, ty), before) = signature.parameters.get(..=position)?.split_last()?;
        let takes_one_register = |&(_, ty): &(&str, Option<TypeId>)| match types.underlying(ty).1 {
            Type::Integer { size, .. } => size <= types.pointer_size(),
            other => matches!(other, Type::Pointer(_)),
        };
        ty.filter(|_| before.iter().all(takes_one_register))
    }

    /// The functions that a holder may point to, and the type of their result.
    fn held_by(
        &self,
        types: &dyn Types<'a>,
        holder: Holder,
    ) -> Option<(Vec<Located<'_, 'a>>, Option<ResultType>)> {
        let callees = self.callees;

        // A module's structs may hold the kernel's functions too.
        let kernel = callees.kernel().filter(|_| self.binary.module().is_some());
        let in_each_file = |find: &dyn Fn(&Binary<'a>) -> Vec<LinkAddress>| -> Vec<_> {
            let files = [self.binary].into_iter().chain(kernel);
            files
                .flat_map(|file| find(file).into_iter().map(move |address| (file, address)))
                .collect()
        };

        let (function, member) = match holder {
            Holder::Virtual { class, offset } => {
                let slot = offset / types.pointer_size();
                let (name, returns) = self.binary.dwarf().ok()?.virtual_method(class, slot)?;
                let methods = in_each_file(&|file| callees.in_vtables(file, offset, name));
                return Some((methods, result_type(types, returns, self.binary)));
            }
            Holder::Value { function } => (function, None),
            Holder::Member {
                record,
                offset,
                function,
            } => (function, Some((types.size(Some(record))?.max(1), offset))),
        };

        let prototype = types.prototype(function)?;
        let wanted = shape(types, &prototype);

        let mut functions = match member {
            Some((size, offset)) => {
                in_each_file(&|file| callees.in_objects(file, size, offset, &wanted))
            }
            None => Vec::new(),
        };
        if functions.is_empty() {
            functions = in_each_file(&|file| callees.of_shape(file, &wanted));
        }
        Some((
            functions,
            result_type(types, prototype.returns, self.binary),
        ))
    }
}

/// The entry of a function, with its file.
type Located<'c, 'a> = (&'c Arc<Binary<'a>>, LinkAddress);
