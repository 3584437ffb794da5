//! Finds the calls and the tail calls among a function's instructions.

use std::sync::Arc;

use super::{After, CallSite, CallTarget, Callee, Callees};
use crate::arch::{Flow, Instruction, PointerOperand};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, FlowGraph, Function};
use crate::event::Fetch;
use crate::lang::{display_name, is_runtime_hook};
use crate::probe::resolve::ways_out;

impl<'a> Callees<'_, 'a> {
    /// The calls of a function and of its cold parts. Returns `None` if its code is not at hand.
    pub(crate) fn call_sites(
        &self,
        binary: &Arc<Binary<'a>>,
        function: &Function<'a>,
    ) -> Option<Vec<CallSite<'a>>> {
        let (parts, exits) = ways_out(binary, function)?;
        let caller = Caller {
            callees: self,
            binary,
            graph: binary.graph(&parts),
            parts,
        };

        let is_call = |&node: &usize| match caller.graph.instruction(node).flow {
            Flow::Call => true,
            Flow::Next | Flow::Return { .. } | Flow::Stop => false,
            _ => exits.contains(&caller.graph.address(node)),
        };
        let calls = (0..caller.graph.len()).filter(is_call);
        Some(calls.filter_map(|node| caller.site(node)).collect())
    }
}

/// The function whose calls are being found.
struct Caller<'c, 'a> {
    callees: &'c Callees<'c, 'a>,
    binary: &'c Arc<Binary<'a>>,
    parts: Vec<Function<'a>>,
    graph: FlowGraph,
}

impl<'a> Caller<'_, 'a> {
    /// Returns `None` for a branch that is no call to the user.
    fn site(&self, node: usize) -> Option<CallSite<'a>> {
        let instruction = self.graph.instruction(node);
        let address = self.graph.address(node);
        let end = address.plus(instruction.length.into());
        let code = self.binary.bytes_in(&(address..end))?;

        let is_conditional = instruction.flow != Flow::Call && instruction.flow.falls_through();
        let after = match instruction.flow {
            Flow::Call if self.graph.successors(node).is_empty() => After::Never,
            Flow::Call => After::Returns(end),
            _ => After::Tail,
        };

        Some(CallSite {
            address,
            seen_at: vec![address],
            after,
            condition: self
                .binary
                .arch
                .branch_condition(code)
                .filter(|_| is_conditional),
            target: self.target(address, instruction, code)?,
        })
    }

    fn target(
        &self,
        address: LinkAddress,
        instruction: &Instruction,
        code: &[u8],
    ) -> Option<CallTarget<'a>> {
        let binary = self.binary;
        let part = self
            .parts
            .iter()
            .find(|part| part.range.contains(&address))?;
        let offset = match instruction.flow {
            Flow::Jump { target, .. } => Some(target),
            _ => instruction.refers_to,
        };
        let Some(offset) = offset else {
            return Some(through(binary.arch.pointer_operand(code)));
        };

        let name = binary.callee_name(part, instruction);
        if let Some(name) = name {
            if is_runtime_hook(name) || binary.arch.is_linkage_helper(name) {
                return None;
            }
            if let Some(operand) = binary.arch.thunk_operand(name) {
                return Some(through(Some(operand)));
            }
        }

        let destination = part.range.start.shifted(offset.into());
        let function = binary
            .function_at(destination)
            .filter(|_| binary.stub_at(destination).is_none());
        Some(CallTarget::Known(Callee {
            name: name.map_or_else(|| destination.to_string(), |name| display_name(name).into()),
            result: function
                .as_ref()
                .and_then(|function| self.callees.result_of(binary, function)),
            body: function.map(|function| (binary.clone(), function)),
        }))
    }
}

fn through<'a>(operand: Option<PointerOperand>) -> CallTarget<'a> {
    let fetch = operand.map(|operand| match operand {
        PointerOperand::Register(name) => Fetch::Register(name.into()),
        PointerOperand::Memory { base, displacement } => {
            Fetch::Register(base.into()).deref(displacement)
        }
    });

    CallTarget::Pointer { fetch }
}
