//! The code of one function of a tree.

use std::sync::Arc;

use crate::arch::{Content, Flow, Instruction, Register};
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function};
use crate::probe::resolve::{Route, Site};

/// An address in one of the target's binaries.
pub(super) type Spot<'a> = (*const Binary<'a>, LinkAddress);

/// The code of a function of the plan.
#[derive(Clone)]
pub(super) struct Body<'a> {
    pub(super) binary: Arc<Binary<'a>>,
    pub(super) function: Function<'a>,
}

impl<'a> Body<'a> {
    pub(super) fn spot(&self, address: LinkAddress) -> Spot<'a> {
        (Arc::as_ptr(&self.binary), address)
    }

    /// How a spec would name an address in it, or in one of its cold parts.
    pub(super) fn label(&self, address: LinkAddress) -> String {
        let holder = self.binary.function_at(address);
        holder.as_ref().unwrap_or(&self.function).place(address)
    }

    pub(super) fn source_of(&self, address: LinkAddress) -> String {
        let line = self.binary.dwarf().ok().and_then(|dwarf| {
            let innermost = dwarf.source_frames(address).into_iter().next()?;
            innermost.line
        });
        line.map_or_else(|| self.label(address), |line| line.to_string())
    }

    /// The register that has the goroutine, if this is Go code.
    pub(super) fn goroutine(&self) -> Result<Option<Register>, Finding> {
        if !self.binary.is_go_code(self.function.range.start) {
            return Ok(None);
        }

        match self.binary.facts().goroutine_register {
            Some(register) if self.binary.has_go_register_abi(&self.function) => Ok(Some(register)),
            _ => Err(Finding::error(
                Code::BadSpec,
                "this Go code does not keep its goroutine in a register, so its calls cannot be \
                 told from those of other goroutines",
            )),
        }
    }

    pub(super) fn site_at(&self, address: LinkAddress) -> Site<'a> {
        let holder = if self.function.range.contains(&address) {
            Some(self.function.clone())
        } else {
            self.binary.function_at(address)
        };
        Site::in_function(&self.binary, holder, address, Route::Offset, String::new())
    }

    /// The instruction at an address, with its bytes.
    pub(super) fn instruction_at(&self, address: LinkAddress) -> Option<(Instruction, &'a [u8])> {
        let binary = &self.binary;
        let longest = address.plus(binary.facts().longest_instruction.into());
        let end = longest.min(binary.code_range_at(address)?.end);

        let code = binary.bytes_in(&(address..end))?;
        Some((*binary.arch.scan(code).first()?, code))
    }

    /// Where control can go from the instruction at an address, if that surely leaves the result
    /// register as it is. A jump label is such an instruction, and goes both ways.
    pub(super) fn past_harmless(&self, address: LinkAddress) -> Option<Vec<LinkAddress>> {
        let binary = &self.binary;
        let (instruction, code) = self.instruction_at(address)?;
        let is_harmless = match instruction.flow {
            Flow::Next => instruction.content == Content::Nop || binary.arch.keeps_result(code),
            flow => matches!(flow, Flow::Jump { .. }),
        };
        if !is_harmless {
            return None;
        }

        let parts = binary.parts_of(&self.function);
        let graph = binary.graph(&parts);
        let node = (0..graph.len()).find(|&node| graph.address(node) == address)?;

        let mut next = graph.successors(node).to_vec();
        let side_edges = binary.side_edges(&parts, &graph).into_iter();
        next.extend(
            side_edges
                .filter(|&(from, _)| from == node)
                .map(|(_, to)| to),
        );

        let addresses = next.iter().map(|&node| graph.address(node));
        (!next.is_empty()).then(|| addresses.collect())
    }
}
