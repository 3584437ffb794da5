//! Where to see a call begin, if the call instruction itself takes no kprobe.
//!
//! On ppc64le that is every `bl`. The instructions that lead to it stand in for it.

use std::collections::BTreeSet;

use super::CallStart;
use super::sites::Caller;
use crate::arch::{Flow, Hazard};
use crate::event::Mechanism;

impl Caller<'_, '_> {
    /// Whether a probe on a call would make it return to a wrong address.
    pub(super) fn loses_return_address(&self, call: usize) -> bool {
        self.binary.mechanism == Mechanism::Kprobe
            && self.graph.instruction(call).kprobe_hazard == Some(Hazard::OwnAddressIsLost)
    }

    /// One start for each way to a call. Returns `None` unless a probe can see all of them.
    pub(super) fn starts_before(&self, call: usize) -> Option<Vec<CallStart>> {
        let is_entry = self.graph.address(call) == self.binary.common_entry(&self.parts[0]);
        let hidden_targets = self.hidden_targets.get_or_init(|| self.hidden_targets());
        if is_entry || hidden_targets.contains(&call) {
            return None;
        }

        let before = self.graph.predecessors(call).into_iter();
        before.map(|node| self.start_at(node, call)).collect()
    }

    /// The nodes that a jump label, an exception fixup or a `switch` leads to.
    fn hidden_targets(&self) -> BTreeSet<usize> {
        let edges = self.binary.side_edges(&self.parts, &self.graph);
        let switches = self.binary.switch_cases(&self.parts, &self.graph);

        let cases = switches.into_iter().flat_map(|(_, cases)| cases);
        edges.into_iter().map(|(_, to)| to).chain(cases).collect()
    }

    /// How a probe on `node` tells that `call` is the next instruction to run.
    fn start_at(&self, node: usize, call: usize) -> Option<CallStart> {
        let arch = self.binary.arch;
        let address = self.graph.address(node);
        let mut start = CallStart::at(address);

        match self.graph.instruction(node).flow {
            Flow::Next if self.moves_stack(address) => {
                start.frame_size = arch.size_of_frame_made_by(self.code(node))?;
            }
            Flow::Next => {}
            Flow::Jump { conditional, .. } if conditional => {
                let condition = arch.branch_condition(self.code(node))?;
                let jumps_to_call = self.referent(node) == Some(self.graph.address(call));
                let falls_into_call = node + 1 == call;

                start.condition = match (jumps_to_call, falls_into_call) {
                    (true, true) => None,
                    (true, false) => Some(condition),
                    (false, _) => Some(condition.negated()),
                };
            }
            Flow::Jump { .. } => {}
            _ => return None,
        }
        Some(start)
    }
}
