//! Moves an exit off a tail call that is a static call, since the kernel takes no kprobe there.
//!
//! ```text
//!         pop    %rbx             # this stands in for the exit
//!         jmp    __SCT__apic_call_eoi
//! ```
//!
//! The instructions that run just before the jump count the same exits, if each of them leads
//! nowhere else. Otherwise the exit stays where it is, and the checks refuse it.

use crate::arch::Flow;
use crate::base::address::LinkAddress;
use crate::binary::{Binary, ENTRY_NODE, FlowGraph, Function};
use crate::event::Mechanism;
use crate::kernel::Patch;

/// The addresses to probe for the exit at `exit`, which is in `function` or in a cold part of it.
pub(super) fn sites_for_exit<'a>(
    binary: &Binary<'a>,
    function: &Function<'a>,
    exit: LinkAddress,
) -> Vec<LinkAddress> {
    if binary.mechanism == Mechanism::Kprobe && has_patch(binary, exit, Patch::StaticCall) {
        let graph = binary.graph(&binary.parts_of(function));
        if let Some(stand_ins) = stand_ins(binary, &graph, exit) {
            return stand_ins;
        }
    }

    vec![exit]
}

/// The instructions of which exactly one runs just before the static call at `call`.
pub(crate) fn stand_ins(
    binary: &Binary<'_>,
    graph: &FlowGraph,
    call: LinkAddress,
) -> Option<Vec<LinkAddress>> {
    let node = graph.index_at(call)?;
    if node == ENTRY_NODE {
        return None;
    }

    let flow = graph.instruction(node).flow;
    if flow != Flow::Call && (flow.falls_through() || may_be_jump_label_target(binary, graph)) {
        return None;
    }

    let before = graph.predecessors(node);
    if before.is_empty() || !before.iter().all(|&node| can_stand_in(binary, graph, node)) {
        return None;
    }
    Some(before.into_iter().map(|node| graph.address(node)).collect())
}

/// Whether an instruction takes a kprobe, and goes straight on to its one successor.
fn can_stand_in(binary: &Binary<'_>, graph: &FlowGraph, node: usize) -> bool {
    let tables = binary.kernel_tables();
    let instruction = graph.instruction(node);
    let address = graph.address(node);

    let goes_straight_on = match instruction.flow {
        Flow::Next => true,
        Flow::Jump { conditional, .. } => !conditional,
        // Any other callee would run after the probe, though it is a part of the function's work.
        Flow::Call => tables.ftrace_site_in(&(address..address.plus(1))).is_some(),
        _ => false,
    };
    goes_straight_on
        && instruction.kprobe_hazard.is_none()
        && tables.patches_at(address).next().is_none()
}

/// The code does not show where a jump label leads once it is flipped. But a tail call has no stack
/// frame, so only a label without one can lead right to it.
fn may_be_jump_label_target(binary: &Binary<'_>, graph: &FlowGraph) -> bool {
    let may_lack_frame = |address| {
        binary
            .rule_at(address)
            .is_none_or(|rule| rule.has_no_frame(binary.facts()))
    };

    (0..graph.len())
        .map(|node| graph.address(node))
        .any(|address| has_patch(binary, address, Patch::JumpLabel) && may_lack_frame(address))
}

fn has_patch(binary: &Binary<'_>, address: LinkAddress, wanted: Patch) -> bool {
    binary
        .kernel_tables()
        .patches_at(address)
        .any(|(patch, _)| patch == wanted)
}
