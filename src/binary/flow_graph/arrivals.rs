//! The order in which a breadth-first walk from some roots arrives at each node.
//!
//! The walk gets to a node through earlier nodes only. So a node that comes before all of a line's
//! statements can be reached without passing one. A question about the line therefore needs only
//! the code between such nodes and the statements, and not the whole function.

use rustc_hash::FxHashSet;

use super::FlowGraph;

/// A walk of the direct edges, which leaves out jump tables.
pub(super) struct Arrivals {
    /// For each node, how many were arrived at before it. `None` means that it is never reached.
    ranks: Vec<Option<usize>>,
    /// The roots have the lowest ranks.
    root_count: usize,
}

/// The code through which control comes to some statements.
#[derive(Default)]
pub(super) struct Approach {
    /// The reachable statements, and all nodes that lead to one without coming before them all.
    pub(super) nodes: FxHashSet<usize>,
    /// The nodes at which control enters that code.
    pub(super) gates: Vec<usize>,
}

impl Arrivals {
    pub(super) fn new(graph: &FlowGraph, roots: &[usize]) -> Self {
        let mut ranks = vec![None; graph.len()];
        for (rank, &root) in roots.iter().enumerate() {
            ranks[root] = Some(rank);
        }

        let mut queue = roots.to_vec();
        let mut done = 0;
        while let Some(&node) = queue.get(done) {
            done += 1;

            for &next in graph.nodes[node].direct_successors.iter().flatten() {
                if ranks[next].is_none() {
                    ranks[next] = Some(queue.len());
                    queue.push(next);
                }
            }
        }

        Self {
            ranks,
            root_count: roots.len(),
        }
    }

    pub(super) fn reaches(&self, node: usize) -> bool {
        self.ranks[node].is_some()
    }

    /// Walks backward from the statements, as far as the nodes that come before them all.
    pub(super) fn approach_to(&self, graph: &FlowGraph, statements: &[usize]) -> Approach {
        let mut approach = Approach::default();
        let Some(earliest) = statements.iter().filter_map(|&node| self.ranks[node]).min() else {
            return approach;
        };

        let mut pending = statements.to_vec();
        while let Some(node) = pending.pop() {
            let Some(rank) = self.ranks[node] else {
                continue;
            };
            if !approach.nodes.insert(node) {
                continue;
            }

            let mut is_gate = rank < self.root_count;
            for before in graph.direct_predecessors(node) {
                if self.ranks[before].is_some_and(|rank| rank < earliest) {
                    is_gate = true;
                } else {
                    pending.push(before);
                }
            }

            if is_gate {
                approach.gates.push(node);
            }
        }

        approach
    }
}
