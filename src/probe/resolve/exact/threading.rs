//! Jump threading, in which the branch of one inlined copy decides if another is reached. GCC drops the markers on
//! a path that has nothing else left of the later copy.

use super::Body;
use crate::arch::Flow;

const MAX_COPIES: usize = 16;
const MAX_BRANCHES: usize = 4;

/// One copy of a function or of a line, as nodes of the graph.
pub(super) struct InlinedCopy {
    pub(super) starts: Vec<usize>,
    pub(super) nodes: Vec<usize>,
}

impl Body {
    pub(super) fn is_threaded(&self, copies: impl ExactSizeIterator<Item = InlinedCopy>) -> bool {
        if copies.len() < 2 {
            return false;
        }
        let (graph, copies) = (&self.graph, copies.take(MAX_COPIES).collect::<Vec<_>>());
        let exits: Vec<_> = (0..graph.len()).filter(|&node| self.may_leave(node)).collect();
        let reaches = |from: usize, ends: &[usize]| {
            ends.iter().any(|&end| end == from || graph.leads(from, end, |_| false))
        };
        let decides = |branch: usize, later: &InlinedCopy| {
            let (towards, away): (Vec<_>, Vec<_>) =
                graph.successors(branch).into_iter().partition(|&next| reaches(next, &later.starts));
            !towards.is_empty() && (self.may_leave(branch) || away.iter().any(|&next| reaches(next, &exits)))
        };
        let is_branch =
            |&&node: &&usize| graph.successors(node).len() + usize::from(self.may_leave(node)) == 2;
        copies.iter().enumerate().any(|(index, copy)| {
            let others = || copies[..index].iter().chain(&copies[index + 1..]);
            let mut branches = copy.nodes.iter().filter(is_branch).take(MAX_BRANCHES);
            branches.any(|&branch| others().any(|later| decides(branch, later)))
        })
    }

    /// A return or a tail call. Either may be conditional, as ppc64's `blelr` is.
    fn may_leave(&self, node: usize) -> bool {
        match self.graph.instruction(node).flow {
            Flow::Return { .. } | Flow::IndirectJump { conditional: true } => true,
            Flow::Jump { conditional: true, .. } => self.graph.successors(node).len() < 2,
            _ => self.is_tail_call(node),
        }
    }
}
