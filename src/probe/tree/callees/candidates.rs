//! The functions that a call through a pointer is likely to reach.
//!
//! A member of a struct, as in `sock->ops->bind`, most likely holds what that member holds in one
//! of the file's static objects. If no object has such a function there, the pointer is set at run
//! time, and then any function of its type will do. The real target is checked when the call is
//! made, so a wrong candidate only wastes probes.

use std::sync::Arc;

use super::index::{is_plain, is_text};
use super::origin::{Origin, Root};
use super::pointer_types::{self, Holder, shape};
use super::results::result_type;
use super::sites::{Caller, Destination};
use super::{CallSite, Callees, Candidates, static_calls};
use crate::arch::{Flow, Register};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function, Role};
use crate::event::ResultType;
use crate::formats::types::{Signature, Type, TypeId, Types};

/// The kernel calls the hook `HOOK` of each security module from `security_HOOK()`.
const HOOK_CALLER_PREFIX: &str = "security_";

/// A call with more candidates than this is not opened, since each of them costs probes.
const MAX_CANDIDATES: usize = 32;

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
}

impl<'a> Caller<'_, 'a> {
    fn candidates(&self, node: usize) -> Option<Candidates<'a>> {
        let name = self.name_of(&self.destination(node));
        let static_call = name.and_then(static_calls::name_of_trampoline);
        if let Some(hooks) = self.hooks(static_call) {
            return Some(hooks);
        }
        if let Some(name) = static_call {
            return self.first_target_of(name);
        }

        // Go's closures and interfaces have no C prototype.
        if self.binary.is_go_code(self.graph.address(node)) {
            return None;
        }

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

    /// The functions that security modules have for the hook that is called here. They are stored
    /// at boot, but each module names its function after the hook, as in `apparmor_file_open`.
    fn hooks(&self, static_call: Option<&str>) -> Option<Candidates<'a>> {
        if self.binary.role != Role::Kernel {
            return None;
        }

        let hook = match static_call {
            Some(name) => static_calls::hook_of(name)?,
            None => self.parts[0]
                .symbol?
                .name
                .strip_prefix(HOOK_CALLER_PREFIX)?,
        };
        let caller = format!("{HOOK_CALLER_PREFIX}{hook}");
        let entries = self.callees.named_after(self.binary, hook, &caller);
        if !(1..=MAX_CANDIDATES).contains(&entries.len()) {
            return None;
        }

        // The function may call other hooks too, so only each candidate's own result is known.
        let callee = |&entry| self.callees.callee_at(self.binary, entry);
        Some(Candidates {
            functions: entries.iter().map(callee).collect(),
            result: None,
        })
    }

    /// The target that a static call has in the image. That may be a stub of any type.
    fn first_target_of(&self, static_call: &str) -> Option<Candidates<'a>> {
        let (kernel, key) = self.callees.static_call_key(static_call)?;
        let entry = self.callees.stored_at(kernel, key)?;

        Some(Candidates {
            functions: vec![self.callees.callee_at(kernel, entry)],
            result: None,
        })
    }

    /// A slot of the GOT has one target. A variable has at least the one that it starts with.
    fn candidates_in_variable(&self, address: LinkAddress) -> Option<Candidates<'a>> {
        let callees = self.callees;
        let destination = if is_text(self.binary, address) {
            self.code_at(address)
        } else {
            self.slot_at(address)
        };

        let callee = match destination {
            Destination::Code(address) => callees.callee_at(self.binary, address),
            Destination::Import(name) => callees.imported(self.binary, name),
            _ => {
                let first = callees.stored_at(self.binary, address)?;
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
            let count = prototype.parameters.len();
            functions = in_each_file(&|file| callees.of_shape(file, count, &wanted));
        }
        Some((
            functions,
            result_type(types, prototype.returns, self.binary),
        ))
    }
}

/// The entry of a function, with its file.
type Located<'c, 'a> = (&'c Arc<Binary<'a>>, LinkAddress);
