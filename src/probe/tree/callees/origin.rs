//! Traces the target of a call back through the loads that fetched it.
//!
//! ```text
//! mov  0x20(%rdi),%rax      # sock->ops
//! mov  0x18(%rax),%rax      # ->bind
//! call __x86_indirect_thunk_rax
//! ```
//!
//! That pointer's origin is the first parameter, and then the offsets 0x20 and 0x18. Where paths
//! join, the nearest instruction that sets a register is followed. Any of them gives the same type.

use std::collections::VecDeque;

use super::sites::{Caller, Destination};
use crate::arch::{Flow, Move, PointerOperand, Register};
use crate::base::address::LinkAddress;
use crate::binary::ENTRY_NODE;
use crate::lang::is_runtime_hook;

/// The most copies and loads that are followed.
const MAX_MOVES: usize = 24;

pub(super) struct Origin {
    pub(super) root: Root,
    /// The offset of each load, in the order in which they run.
    pub(super) offsets: Vec<i64>,
}

/// The value that the first load starts from.
#[derive(Clone, Copy)]
pub(super) enum Root {
    /// What this register had at the function's entry.
    Entry(Register),
    /// The result of the call at this node.
    Result(usize),
    /// This address, or the pointer that is stored there.
    Static(LinkAddress),
    Unknown,
}

impl Caller<'_, '_> {
    /// The origin of the target of the call at a node.
    pub(super) fn origin(&self, node: usize) -> Origin {
        let mut offsets = Vec::new();

        let register_named = |name| self.binary.arch.register_of_operand(name);
        let register = match self.destination(node) {
            Destination::Operand(Some(PointerOperand::Register(name))) => register_named(name),
            Destination::Operand(Some(PointerOperand::Memory { base, displacement })) => {
                offsets.push(displacement);
                register_named(base)
            }
            Destination::Variable(address) => {
                let root = Root::Static(address);
                return Origin { root, offsets };
            }
            _ => None,
        };

        let root = match register {
            Some(register) => self.trace_back(node, register, &mut offsets),
            None => Root::Unknown,
        };
        offsets.reverse();
        Origin { root, offsets }
    }

    /// Follows the value that `register` has before `node`, and adds the offset of each load.
    fn trace_back(&self, mut node: usize, mut register: Register, offsets: &mut Vec<i64>) -> Root {
        let arch = self.binary.arch;
        let result = self.binary.facts().result_register;
        let is_call = |node| self.graph.instruction(node).flow == Flow::Call;

        for _ in 0..MAX_MOVES {
            // Code relies on no other register that a call may change. A profiler changes none.
            let sets_it = |node| match self.graph.instruction(node).flow {
                Flow::Call => register == result && !self.is_hook(node),
                _ => arch.data_flow(self.code(node)).writes(register),
            };
            let Some(setter) = self.nearest_before(node, sets_it) else {
                // Only a jump label or an exception leads to some code, and the graph lacks those.
                let entry = self.nearest_before(node, |node| node == ENTRY_NODE);
                return if node == ENTRY_NODE || entry.is_some() {
                    Root::Entry(register)
                } else {
                    Root::Unknown
                };
            };

            if is_call(setter) {
                return Root::Result(setter);
            }
            if let Some(address) = self.referent(setter) {
                return Root::Static(address);
            }

            let moved = arch.data_flow(self.code(setter)).moved;
            match (moved, &offsets[..]) {
                (Some(Move::Load { base, .. }), _) => {
                    if let Some(address) = self.address_from_toc(setter, base) {
                        return Root::Static(address);
                    }
                }
                // The variable's address is formed first, or that of a section anchor near it.
                (Some(Move::Add { to, .. }), &[offset]) => {
                    if let Some(address) = self.address_from_toc(setter, to) {
                        offsets.clear();
                        return Root::Static(address.shifted(offset));
                    }
                }
                _ => {}
            }

            (node, register) = match moved {
                Some(Move::Copy { from }) => (setter, from),
                Some(Move::Add { to, addend }) if !offsets.is_empty() => {
                    let last = offsets.len() - 1;
                    offsets[last] += addend;
                    (setter, to)
                }
                Some(Move::Load { base, displacement }) => {
                    self.spill(setter, base, displacement).unwrap_or_else(|| {
                        offsets.push(displacement);
                        (setter, base)
                    })
                }
                _ => return Root::Unknown,
            };
        }

        Root::Unknown
    }

    /// The address that a node forms from `base`, if that comes from ppc64le's TOC pointer.
    fn address_from_toc(&self, node: usize, base: Register) -> Option<LinkAddress> {
        // A module's offsets are filled in only when it is loaded.
        if self.binary.module().is_some() {
            return None;
        }

        let arch = self.binary.arch;
        let sets_base = |node| arch.data_flow(self.code(node)).writes(base);
        let setter = self.nearest_before(node, sets_base);

        let distance = arch.toc_distance(self.code(node), setter.map(|it| self.code(it)))?;
        Some(self.binary.got_pointer()?.shifted(distance))
    }

    fn is_hook(&self, node: usize) -> bool {
        let name = self.name_of(&self.destination(node));
        name.is_some_and(is_runtime_hook)
    }

    /// If a load is from the stack, the store that filled its slot, and the register stored.
    fn spill(&self, load: usize, base: Register, displacement: i64) -> Option<(usize, Register)> {
        let facts = self.binary.facts();
        if base != facts.stack_pointer && base != facts.frame_pointer {
            return None;
        }

        let stored = |node| match self.binary.arch.data_flow(self.code(node)).moved {
            Some(Move::Store {
                from,
                base: other_base,
                displacement: other_displacement,
            }) if (other_base, other_displacement) == (base, displacement) => Some(from),
            _ => None,
        };

        let store = self.nearest_before(load, |node| stored(node).is_some())?;
        Some((store, stored(store)?))
    }

    /// The nearest instruction that can run before `node` and passes a test. The search gives up
    /// if it gets to the entry first.
    fn nearest_before(&self, node: usize, passes: impl Fn(usize) -> bool) -> Option<usize> {
        let mut is_seen = vec![false; self.graph.len()];
        let mut pending = VecDeque::from([node]);

        while let Some(later) = pending.pop_front().filter(|&later| later != ENTRY_NODE) {
            for earlier in self.graph.predecessors(later) {
                if std::mem::replace(&mut is_seen[earlier], true) {
                    continue;
                }
                if passes(earlier) {
                    return Some(earlier);
                }
                pending.push_back(earlier);
            }
        }

        None
    }
}
