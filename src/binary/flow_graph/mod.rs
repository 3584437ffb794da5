//! The control-flow graph of one function, its cold parts included.
//!
//! Each instruction is a node, and nodes are named by their index. Node 0 is the function's entry.
//!
//! Jump tables are not decoded. Instead, every `switch` is taken to lead to every piece of code
//! that no direct jump reaches. So the graph may have paths that the program cannot take.
//!
//! Questions about paths are answered by [`FlowGraph::walk`].

mod arrivals;
mod edges;
mod first_reached;
mod walk;

use std::cell::OnceCell;
use std::ops::Range;

use edges::Edges;
use first_reached::Entrances;
pub(crate) use walk::{Direction, Edge, Step};

use crate::arch::{Content, Flow, Instruction};
use crate::base::address::LinkAddress;

/// The node at which the function is entered.
pub(crate) const ENTRY_NODE: usize = 0;

pub(crate) struct FlowGraph {
    /// The instructions of each part in turn.
    nodes: Vec<Node>,
    parts: Vec<Part>,
    /// The edges in both directions, with those through jump tables.
    edges: OnceCell<Edges>,
    /// For each basic block, the index after its last node.
    block_ends: OnceCell<Vec<usize>>,
    entrances: OnceCell<Entrances>,
}

struct Node {
    instruction: Instruction,
    /// Where control goes by falling through, and by a direct jump. A `switch` has neither.
    direct_successors: [Option<usize>; 2],
}

/// A contiguous piece of the function: its main body, or a cold part.
struct Part {
    start: LinkAddress,
    nodes: Range<usize>,
}

/// Whether an instruction at or after `offset` jumps back to `offset`.
pub(crate) fn loops_to(scanned: &[Instruction], offset: u64) -> bool {
    scanned.iter().any(|instruction| match instruction.flow {
        Flow::Jump { target, .. } => {
            target as u64 == offset && u64::from(instruction.offset) >= offset
        }
        _ => false,
    })
}

impl FlowGraph {
    /// Builds the graph from the start and the instructions of each part, the main body first.
    ///
    /// `is_detour` is asked about a jump that leaves the function, with the start of its part. If
    /// it says yes, control comes straight back to the next instruction.
    pub(super) fn new(
        parts: impl IntoIterator<Item = (LinkAddress, Vec<Instruction>)>,
        is_detour: impl Fn(LinkAddress, &Instruction) -> bool,
    ) -> Self {
        let mut graph = Self {
            nodes: Vec::new(),
            parts: Vec::new(),
            edges: OnceCell::new(),
            block_ends: OnceCell::new(),
            entrances: OnceCell::new(),
        };

        for (start, instructions) in parts {
            let first = graph.len();
            graph
                .nodes
                .extend(instructions.into_iter().map(|instruction| Node {
                    instruction,
                    direct_successors: [None; 2],
                }));

            let nodes = first..graph.len();
            graph.parts.push(Part { start, nodes });
        }

        // A jump may lead into a later part, so nodes are linked only once all of them exist.
        for part in &graph.parts {
            for node in part.nodes.clone() {
                graph.nodes[node].direct_successors = graph.link(part, node, &is_detour);
            }
        }

        graph
    }

    /// Works out the direct successors of one node.
    fn link(
        &self,
        part: &Part,
        node: usize,
        is_detour: &impl Fn(LinkAddress, &Instruction) -> bool,
    ) -> [Option<usize>; 2] {
        let instruction = self.instruction(node);
        let next = Some(node + 1).filter(|next| part.nodes.contains(next));

        let by_falling = if instruction.flow.falls_through() {
            next
        } else {
            None
        };
        let Flow::Jump { target, .. } = instruction.flow else {
            return [by_falling, None];
        };

        let by_jumping = match self.index_at(part.start.shifted(target.into())) {
            None if is_detour(part.start, instruction) => next,
            target => target,
        };
        [by_falling, by_jumping]
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn instruction(&self, node: usize) -> &Instruction {
        &self.nodes[node].instruction
    }

    pub(crate) fn address(&self, node: usize) -> LinkAddress {
        match self.parts.iter().find(|part| part.nodes.contains(&node)) {
            Some(part) => part.start.plus(self.instruction(node).offset.into()),
            None => LinkAddress::default(),
        }
    }

    /// The node whose instruction holds the byte at an address.
    pub(crate) fn index_at(&self, address: LinkAddress) -> Option<usize> {
        for part in &self.parts {
            // The offset of an address below the part wraps around, and so is past its end.
            let offset = address.since(part.start);
            let ends_before = |node: &Node| u64::from(node.instruction.end()) <= offset;

            let node =
                part.nodes.start + self.nodes[part.nodes.clone()].partition_point(ends_before);
            if part.nodes.contains(&node) {
                return Some(node);
            }
        }

        None
    }

    /// Whether an instruction is a direct jump that stays in the function.
    pub(crate) fn jumps_inside(&self, node: usize) -> bool {
        let [_, by_jumping] = self.nodes[node].direct_successors;
        by_jumping.is_some()
    }

    /// The instructions that can run just before this one.
    pub(crate) fn predecessors(&self, node: usize) -> Vec<usize> {
        let mut found = Vec::new();
        self.push_adjacent(node, Direction::Backward, &mut found);
        found
    }

    /// The nodes that fall through to this one, or jump to it directly.
    fn direct_predecessors(&self, node: usize) -> impl Iterator<Item = usize> {
        let all = self.edges().incoming[node].iter().copied();
        all.filter(|&other| other != self.table_node())
    }

    /// The instructions that can run just after this one.
    pub(crate) fn successors(&self, node: usize) -> Vec<usize> {
        let mut found = Vec::new();
        self.push_adjacent(node, Direction::Forward, &mut found);
        found
    }

    /// Adds the nodes that are one edge away from `node` to `found`.
    fn push_adjacent(&self, node: usize, direction: Direction, found: &mut Vec<usize>) {
        let lists = match direction {
            Direction::Forward => &self.edges().outgoing,
            Direction::Backward => &self.edges().incoming,
            Direction::ForwardWithoutTables => {
                found.extend(self.nodes[node].direct_successors.iter().flatten());
                return;
            }
        };

        let is_code = |&&other: &&usize| self.instruction(other).content.is_code();
        for other in lists[node].iter().rev() {
            if *other == self.table_node() {
                found.extend(lists[*other].iter().rev().filter(is_code));
            } else if is_code(&other) {
                found.push(*other);
            }
        }
    }

    /// An extra node that stands for every jump table. Each `switch` leads to it, and it leads to
    /// each case. That keeps the number of edges linear in the size of the function.
    fn table_node(&self) -> usize {
        self.len()
    }

    fn edges(&self) -> &Edges {
        self.edges.get_or_init(|| {
            let table = self.table_node();
            let mut edges = Vec::new();

            for (from, node) in self.nodes.iter().enumerate() {
                edges.extend(
                    node.direct_successors
                        .iter()
                        .flatten()
                        .map(|&to| (from, to)),
                );
                if node.instruction.flow == Flow::Switch {
                    edges.push((from, table));
                }
            }

            // NOPs count as code here. On ppc64le a case may start with, or run through, a NOP
            // that the linker has made out of a TOC access.
            for case in self.unreached_starts(Content::is_code) {
                edges.push((table, case));
            }

            Edges::new(table + 1, edges)
        })
    }

    /// Identifies the outermost loop that an instruction is in. Two nodes give the same value if
    /// they are in the same loop.
    pub(crate) fn loop_of(&self, node: usize) -> Option<usize> {
        self.edges().loops[node]
    }

    /// The basic block that holds an instruction. A call does not end a block.
    pub(crate) fn block_of(&self, node: usize) -> Range<usize> {
        let ends = self.block_ends.get_or_init(|| {
            (1..=self.len())
                .filter(|&end| self.ends_block(end - 1))
                .collect()
        });

        let (earlier, later) = ends.split_at(ends.partition_point(|&end| end <= node));
        let start = earlier.last().copied().unwrap_or(0);
        let end = later.first().copied().unwrap_or(self.len());
        start..end
    }

    fn ends_block(&self, node: usize) -> bool {
        let next = node + 1;
        next == self.len() || self.successors(node) != [next] || self.predecessors(next) != [node]
    }

    /// Whether the function has code that only an indirect jump, an exception or a run-time patch
    /// can lead to.
    pub(crate) fn has_indirect_targets(&self) -> bool {
        !self.indirect_targets().is_empty()
    }

    /// The first node of each stretch of such code. NOPs do not count.
    fn indirect_targets(&self) -> Vec<usize> {
        self.unreached_starts(|content| content == Content::Code)
    }

    /// The first node of each stretch of code that direct flow does not reach from the entry.
    fn unreached_starts(&self, counts_as_code: fn(Content) -> bool) -> Vec<usize> {
        let is_code = |&node: &usize| counts_as_code(self.instruction(node).content);
        let mut has_way_in =
            self.reachable(&[ENTRY_NODE], Direction::ForwardWithoutTables, |_| false);

        // What an earlier instruction leads to is not a start, even if neither is reached. Backward
        // jumps are ignored, or a case that begins with a loop would have no start.
        for node in (0..self.len()).filter(is_code) {
            for &next in self.nodes[node].direct_successors.iter().flatten() {
                if next > node {
                    has_way_in[next] = true;
                }
            }
        }

        (0..self.len())
            .filter(|node| is_code(node) && !has_way_in[*node])
            .collect()
    }
}

/// Graphs for tests. Each instruction is one byte long, so a node's index is also its address.
#[cfg(test)]
pub(crate) mod sketch {
    use super::*;

    pub(crate) const NEXT: Flow = Flow::Next;
    pub(crate) const RETURN: Flow = Flow::Return { conditional: false };

    pub(crate) fn jump(target: i32) -> Flow {
        Flow::Jump {
            target,
            conditional: false,
        }
    }

    pub(crate) fn branch(target: i32) -> Flow {
        Flow::Jump {
            target,
            conditional: true,
        }
    }

    pub(crate) fn instructions(flows: &[Flow]) -> Vec<Instruction> {
        let instruction = |(offset, &flow)| Instruction {
            flow,
            ..Instruction::new(offset, 1, Content::Code)
        };
        flows.iter().enumerate().map(instruction).collect()
    }

    pub(crate) fn graph(flows: &[Flow]) -> FlowGraph {
        graph_of(instructions(flows))
    }

    pub(crate) fn graph_of(instructions: Vec<Instruction>) -> FlowGraph {
        FlowGraph::new([(LinkAddress(0), instructions)], |_, _| false)
    }
}

#[cfg(test)]
mod tests {
    use super::sketch::*;
    use super::*;

    #[test]
    fn a_block_ends_at_a_branch_or_a_join_but_not_at_a_call() {
        let graph = graph(&[NEXT, Flow::Call, branch(5), NEXT, NEXT, NEXT, RETURN]);

        assert_eq!(graph.block_of(1), 0..3);
        assert_eq!(graph.block_of(3), 3..5);
        assert_eq!(graph.block_of(6), 5..7);
    }

    #[test]
    fn jumps_lead_into_a_cold_part_that_lies_below_its_function() {
        let main = (LinkAddress(100), instructions(&[branch(-90), RETURN]));
        let cold = (LinkAddress(10), instructions(&[NEXT, jump(91)]));
        let graph = FlowGraph::new([main, cold], |_, _| false);

        assert_eq!(graph.index_at(LinkAddress(11)), Some(3));
        assert_eq!(graph.address(2), LinkAddress(10));
        assert_eq!(graph.predecessors(2), [0]);
        assert_eq!(graph.successors(3), [1]);
    }

    #[test]
    fn a_jump_out_of_the_function_comes_back_only_if_it_is_a_detour() {
        let part = || (LinkAddress(0), instructions(&[jump(500), RETURN]));

        assert_eq!(FlowGraph::new([part()], |_, _| true).successors(0), [1]);
        assert!(
            FlowGraph::new([part()], |_, _| false)
                .successors(0)
                .is_empty()
        );
    }

    #[test]
    fn only_a_backward_jump_makes_a_loop_to_an_offset() {
        let scanned = instructions(&[branch(2), NEXT, NEXT, branch(1), RETURN]);

        assert!(loops_to(&scanned, 1));
        assert!(!loops_to(&scanned, 2));
    }
}
