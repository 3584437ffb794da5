//! What the target of a call or a jump means for the path, and for the result that it carries.

use crate::arch::{Flow, Holder, Transfer};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, FlowGraph, Function};
use crate::lang::c_runtime::returns_twice;
use crate::lang::never_returns;

/// A larger callee is taken to overwrite the result register.
const LARGEST_SEARCHED: u64 = 256;

/// The kernel's thunks for preemption save every register.
const PREEMPTION: &str = "preempt_schedule";

pub(super) struct Targets<'t, 'a> {
    binary: &'t Binary<'a>,
    parts: &'t [Function<'a>],
    /// The places at which a module's code refers to symbols of others.
    imports: Vec<(LinkAddress, &'a str)>,
}

impl<'t, 'a> Targets<'t, 'a> {
    pub(super) fn new(binary: &'t Binary<'a>, parts: &'t [Function<'a>]) -> Self {
        let mut imports = Vec::new();
        if let Some(elf) = &binary.elf {
            imports.extend(parts.iter().flat_map(|part| elf.imports_in(&part.range)));
        }
        imports.sort_unstable();

        Self {
            binary,
            parts,
            imports,
        }
    }

    /// The calls after which the code that follows does not run.
    pub(super) fn dead_ends(&self, graph: &FlowGraph) -> Vec<usize> {
        let calls = (0..graph.len()).filter(|&node| graph.instruction(node).flow == Flow::Call);
        calls
            .filter(|&node| self.names(graph, node).into_iter().any(never_returns))
            .collect()
    }

    /// The calls of `setjmp` and its like.
    pub(super) fn calls_that_return_twice(&self, graph: &FlowGraph) -> Vec<usize> {
        let calls = (0..graph.len()).filter(|&node| graph.instruction(node).flow == Flow::Call);
        calls
            .filter(|&node| self.names(graph, node).into_iter().any(returns_twice))
            .collect()
    }

    /// Whether an instruction returns, by itself or through a return thunk.
    pub(super) fn is_return(&self, graph: &FlowGraph, node: usize) -> bool {
        let is_thunk = |name| self.binary.arch.is_linkage_helper(name);

        matches!(graph.instruction(node).flow, Flow::Return { .. })
            || self.names(graph, node).into_iter().any(is_thunk)
    }

    /// Whether a call leaves the result register alone. GCC keeps an error there across such a call
    /// (`-fipa-ra`).
    pub(super) fn keeps_result(&self, graph: &FlowGraph, node: usize) -> bool {
        if self
            .names(graph, node)
            .iter()
            .any(|name| name.contains(PREEMPTION))
        {
            return true;
        }

        let callee = self
            .address(graph, node)
            .and_then(|at| self.binary.function_at(at));
        let Some(callee) = callee.filter(|callee| callee.size() <= LARGEST_SEARCHED) else {
            return false;
        };
        let Some(code) = self.binary.code_of(&callee) else {
            return false;
        };

        let arch = self.binary.arch;
        let keeps =
            |offset: u32| match arch.transfer(code.get(offset as usize..).unwrap_or_default()) {
                Some(
                    Transfer::Constant(to, _) | Transfer::Compute(to) | Transfer::Copy { to, .. },
                ) => to != Holder::Result,
                Some(Transfer::Compare(_)) | None => true,
            };
        arch.scan(code).iter().all(|each| match each.flow {
            Flow::Next => keeps(each.offset),
            Flow::Jump { target, .. } => (0..code.len() as i32).contains(&target),
            Flow::Return { .. } | Flow::Stop => true,
            Flow::Call | Flow::Switch | Flow::IndirectJump { .. } => false,
        })
    }

    /// Where a direct call or jump leads.
    fn address(&self, graph: &FlowGraph, node: usize) -> Option<LinkAddress> {
        let instruction = graph.instruction(node);
        let offset = match instruction.flow {
            Flow::Jump { target, .. } => target,
            _ => instruction.refers_to?,
        };

        let distance = i64::from(offset) - i64::from(instruction.offset);
        Some(graph.address(node).shifted(distance))
    }

    /// Every name of the function to which a call or a jump leads.
    fn names(&self, graph: &FlowGraph, node: usize) -> Vec<&'a str> {
        let instruction = graph.instruction(node);
        let start = graph.address(node);

        let first_import = self.imports.partition_point(|&(place, _)| place < start);
        if let Some(&(place, name)) = self.imports.get(first_import)
            && place < start.plus(instruction.length.into())
        {
            return vec![name];
        }

        let part = self.parts.iter().find(|part| part.range.contains(&start));
        let mut names =
            Vec::from_iter(part.and_then(|it| self.binary.callee_name(it, instruction)));
        if let Some(target) = self.address(graph, node) {
            names.extend(self.binary.symbols().at(target).map(|alias| alias.name));
        }
        names
    }
}
