//! A function's flow graph as a path needs it, with every edge that control can take.
//!
//! A [`FlowGraph`] has the edges that instructions spell out. Here it gains those of `switch`
//! tables and of the kernel's patched code. Code that still has no way in, such as the landing pad
//! of an exception, is a *side entry*.

use std::ops::Range;

use super::targets::Targets;
use crate::arch::{Content, Flow};
use crate::base::address::LinkAddress;
use crate::base::limits::NESTING;
use crate::binary::{Binary, FlowGraph, Function, Role};
use crate::lang::Piece;

/// The most edges that a function's tables may add.
const MAX_TABLE_EDGES: usize = 1 << 18;

pub(super) const TOO_TANGLED: &str = "its flow graph has too many edges to follow";

const UNREAD_PATCHES: &str =
    "a table of the code that the kernel patches cannot be read, so a path may be missed";

const RETURNS_TWICE: &str =
    "it calls setjmp or the like, and the lines just before a longjmp to there are not known";

pub(super) struct Chart {
    pub(super) graph: FlowGraph,
    /// The first instruction that every call runs.
    pub(super) entry: usize,
    pub(super) nodes: Vec<Node>,
    /// Why the chart may lack edges.
    pub(super) doubt: Option<&'static str>,
}

/// What is known about the instruction that has the same index in the graph.
#[derive(Clone, Default)]
pub(super) struct Node {
    pub(super) next: Vec<usize>,
    pub(super) may_leave: bool,
    pub(super) is_reached: bool,
    pub(super) is_side_entry: bool,
    /// Whether it jumps through a table that was not read, so that its edges are a guess.
    pub(super) has_unread_table: bool,
    /// Whether it retries an atomic sequence. That is no step, so the edge back is left out.
    pub(super) is_retry: bool,
}

/// A function's main body and its cold parts, those that only a jump identifies included.
pub(super) fn all_parts<'a>(binary: &Binary<'a>, function: &Function<'a>) -> Vec<Function<'a>> {
    let mut parts = binary.parts_of(function);

    for index in 0..NESTING {
        let Some(part) = parts.get(index).cloned() else {
            break;
        };

        for instruction in binary.instructions_of(&part).unwrap_or_default() {
            let Flow::Jump { target, .. } = instruction.flow else {
                continue;
            };
            let from = part.range.start.plus(instruction.offset.into());
            let target = part.range.start.shifted(target.into());

            if !parts.iter().any(|known| known.range.contains(&target)) {
                parts.extend(cold_part_at(binary, from, target));
            }
        }
    }

    parts
}

/// The cold part that the jump at `from` enters. Without a name, its sign is that the jump keeps
/// the stack frame, which a tail call pops.
fn cold_part_at<'a>(
    binary: &Binary<'a>,
    from: LinkAddress,
    target: LinkAddress,
) -> Option<Function<'a>> {
    let other = binary.function_at(target)?;
    let is_cold = match other.symbol {
        Some(symbol) => binary.piece_of(&symbol) == Piece::Cold,
        None => !binary.rule_at(from)?.has_no_frame(binary.facts()),
    };

    is_cold.then_some(other)
}

impl Chart {
    pub(super) fn of<'a>(
        binary: &Binary<'a>,
        parts: &[Function<'a>],
        targets: &Targets<'_, 'a>,
    ) -> Result<Self, String> {
        let graph = binary.graph(parts);
        let entry = parts.first().map(|main| binary.common_entry(main));
        let Some(entry) = entry.and_then(|entry| graph.index_at(entry)) else {
            return Err("its code cannot be read".into());
        };

        let mut edges = binary.side_edges(parts, &graph);
        for (switch, cases) in binary.switch_cases(parts, &graph) {
            edges.extend(cases.into_iter().map(|case| (switch, case)));
        }

        let dead_ends = targets.dead_ends(&graph);
        let mut chart = Self::new(graph, entry, &edges, &dead_ends)?;
        for call in targets.calls_that_return_twice(&chart.graph) {
            chart.note_second_return(call);
        }
        if binary.role != Role::Program && !binary.side_jumps().is_whole {
            chart.doubt = Some(UNREAD_PATCHES);
        }
        Ok(chart)
    }

    /// Adds `hidden` edges, each from one node to another, to those that the graph has. No edge
    /// leaves a dead end.
    pub(super) fn new(
        graph: FlowGraph,
        entry: usize,
        hidden: &[(usize, usize)],
        dead_ends: &[usize],
    ) -> Result<Self, String> {
        let mut nodes = Vec::from_iter((0..graph.len()).map(|node| direct_node(&graph, node)));

        for &node in dead_ends {
            nodes[node].next.clear();
        }
        for &(from, to) in hidden {
            if graph.instruction(to).content.is_code() {
                nodes[from].next.push(to);
            }
            // Until it is patched, the jump of `static_cpu_has()` leads out of its function.
            if !graph.instruction(from).flow.falls_through() {
                nodes[from].may_leave = false;
            }
        }

        let mut chart = Self {
            graph,
            entry,
            nodes,
            doubt: None,
        };
        chart.reach_from(entry);
        let side_entries = chart.find_side_entries();
        chart.guess_unread_tables(&side_entries)?;

        for node in &mut chart.nodes {
            node.next.sort_unstable();
            node.next.dedup();
        }
        Ok(chart)
    }

    /// Makes a side entry of the place to which `longjmp` comes back. In a loop, marks cannot tell
    /// that from another turn, so every call is in doubt.
    pub(super) fn note_second_return(&mut self, call: usize) {
        if let Some(node) = self.nodes.get_mut(call + 1).filter(|node| node.is_reached) {
            node.is_side_entry = true;
            self.doubt = Some(RETURNS_TWICE);
        }
    }

    /// For each node, whether it can run after one of the function's calls.
    pub(super) fn after_calls(&self) -> Vec<bool> {
        let is_start = |&node: &usize| {
            self.graph.instruction(node).flow == Flow::Call || self.nodes[node].is_side_entry
        };
        let mut pending = Vec::from_iter((0..self.nodes.len()).filter(is_start));
        let mut follows = vec![false; self.nodes.len()];

        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut follows[node], true) {
                pending.extend(&self.nodes[node].next);
            }
        }
        follows
    }

    fn reach_from(&mut self, start: usize) {
        let mut pending = vec![start];

        while let Some(index) = pending.pop() {
            let node = &mut self.nodes[index];
            if !std::mem::replace(&mut node.is_reached, true) {
                pending.extend(&node.next);
            }
        }
    }

    /// What lies before the entry is ppc64le's global entry, which has run when a call is seen.
    fn find_side_entries(&mut self) -> Vec<usize> {
        let mut found = Vec::new();

        for index in self.entry..self.nodes.len() {
            let is_code = self.graph.instruction(index).content == Content::Code;
            if is_code && !self.nodes[index].is_reached {
                self.nodes[index].is_side_entry = true;
                self.reach_from(index);
                found.push(index);
            }
        }

        found
    }

    /// A jump whose table is unknown, or a computed `goto`, is taken to lead to every side entry,
    /// and to wherever another jump leads, as an empty case does.
    fn guess_unread_tables(&mut self, side_entries: &[usize]) -> Result<(), String> {
        let mut cases = side_entries.to_vec();
        for (index, node) in self.nodes.iter().enumerate() {
            if node.is_reached && matches!(self.graph.instruction(index).flow, Flow::Jump { .. }) {
                cases.extend(&node.next);
            }
        }

        let mut edge_count = 0;
        for (index, node) in self.nodes.iter_mut().enumerate() {
            // With no side entry to lead to, an indirect jump is a tail call.
            let is_unread = match self.graph.instruction(index).flow {
                Flow::Switch => node.next.is_empty(),
                Flow::IndirectJump { .. } => !side_entries.is_empty(),
                _ => continue,
            };
            if is_unread {
                node.has_unread_table = true;
                node.next.extend(&cases);
            }

            edge_count += node.next.len();
            if edge_count > MAX_TABLE_EDGES {
                return Err(TOO_TANGLED.into());
            }
        }

        Ok(())
    }

    /// The basic blocks of the code that can run. One also starts wherever `starts_block` says so.
    pub(super) fn blocks(&self, starts_block: impl Fn(usize) -> bool) -> Blocks {
        let mut ways_in = vec![0_usize; self.nodes.len()];
        ways_in[self.entry] += 1;
        for node in self.nodes.iter().filter(|node| node.is_reached) {
            for &next in &node.next {
                ways_in[next] += 1;
            }
        }

        let mut ranges: Vec<Range<usize>> = Vec::new();
        let mut block_of = vec![0; self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            if !node.is_reached {
                continue;
            }

            let is_start = ways_in[index] != 1 || node.is_side_entry || starts_block(index);
            match ranges.last_mut() {
                Some(last) if !is_start && self.runs_only_into(last.end - 1, index) => {
                    last.end += 1;
                }
                _ => ranges.push(index..index + 1),
            }
            block_of[index] = ranges.len() - 1;
        }

        Blocks { ranges, block_of }
    }

    fn runs_only_into(&self, from: usize, to: usize) -> bool {
        let node = &self.nodes[from];
        from + 1 == to && node.next == [to] && !node.may_leave
    }
}

pub(super) struct Blocks {
    /// The nodes of each block.
    pub(super) ranges: Vec<Range<usize>>,
    /// For each node that can run, the index of its block.
    pub(super) block_of: Vec<usize>,
}

impl Blocks {
    /// The blocks that can run just after one.
    pub(super) fn after(&self, chart: &Chart, block: usize) -> Vec<usize> {
        let last = &chart.nodes[self.ranges[block].end - 1];
        last.next.iter().map(|&node| self.block_of[node]).collect()
    }
}

/// A node with the edges that its instruction spells out.
fn direct_node(graph: &FlowGraph, index: usize) -> Node {
    let instruction = graph.instruction(index);
    let mut node = Node::default();
    if instruction.flow != Flow::Switch {
        node.next = graph.successors(index);
    }

    node.may_leave = match instruction.flow {
        Flow::Return { .. } | Flow::IndirectJump { .. } | Flow::Switch => true,
        Flow::Jump { .. } => !graph.jumps_inside(index),
        Flow::Next | Flow::Call | Flow::Stop => false,
    };

    let is_atomic = |other: usize| graph.instruction(other).in_atomic_sequence;
    let goes_back = |&next: &usize| next < index && is_atomic(next);
    let follows_store = index > 0 && is_atomic(index - 1) && !is_atomic(index);
    if follows_store && node.next.len() > 1 && node.next.iter().any(goes_back) {
        node.is_retry = true;
        node.next.retain(|next| !goes_back(next));
    }

    node
}
