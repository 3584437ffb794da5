//! The edges that a [`FlowGraph`] lacks, because no instruction spells them out: those through the
//! table of a `switch`, and those that a kernel patches in or takes on a fault.
//!
//! They are for following a path, where an edge too many costs a probe and an edge too few loses
//! the path. So a table is read for as long as its entries lead to instructions of the function.

use std::collections::BTreeSet;

use super::{Binary, FlowGraph, Function, Role};
use crate::arch::{Content, Flow};
use crate::base::address::LinkAddress;
use crate::base::bytes::{i32_at, word_at};

/// The most entries that are read from one table.
const MAX_CASES: usize = 4096;
/// How many bytes of a fixup or a replacement are searched for the jump back into its function.
const LONGEST_FIXUP: usize = 32;
/// How many instructions before its jump a `switch` is expected to name its table.
const TABLE_LOOKBACK: usize = 8;

impl<'a> Binary<'a> {
    /// The edges of a kernel function's jump labels, alternatives and exception fixups, each as the
    /// node that it leaves and the node that it enters.
    pub(crate) fn side_edges(
        &self,
        parts: &[Function<'a>],
        graph: &FlowGraph,
    ) -> Vec<(usize, usize)> {
        if self.role == Role::Program {
            return Vec::new();
        }

        let all = &self.side_jumps().jumps;
        let in_parts = parts.iter().flat_map(|part| {
            let first = all.partition_point(|jump| jump.site < part.range.start);
            let rest = all[first..].iter();
            rest.take_while(|jump| jump.site < part.range.end)
        });

        let mut edges = Vec::new();
        for jump in in_parts {
            let Some(from) = node_starting_at(graph, jump.site) else {
                continue;
            };

            let direct = node_starting_at(graph, jump.target);
            if let Some(to) = direct.or_else(|| self.way_back(graph, jump.target)) {
                edges.push((from, to));
            }

            let instruction = graph.instruction(from);
            let after = jump.site.plus(instruction.length.into());
            if jump.is_patched && matches!(instruction.flow, Flow::Jump { .. }) {
                edges.extend(node_starting_at(graph, after).map(|to| (from, to)));
            }
        }

        edges
    }

    /// Where the first jump of some code outside a function leads, if that is into the function.
    fn way_back(&self, graph: &FlowGraph, outside: LinkAddress) -> Option<usize> {
        let code = self.elf.as_ref()?.bytes_from(outside)?;
        let scanned = self.arch.scan(&code[..code.len().min(LONGEST_FIXUP)]);

        match scanned.iter().find(|each| each.flow != Flow::Next)?.flow {
            Flow::Jump { target, .. } => node_starting_at(graph, outside.shifted(target.into())),
            _ => None,
        }
    }

    /// The nodes to which each `switch` of a function leads. One whose table is not found has none.
    pub(crate) fn switch_cases(
        &self,
        parts: &[Function<'a>],
        graph: &FlowGraph,
    ) -> Vec<(usize, BTreeSet<usize>)> {
        let is_switch = |&node: &usize| graph.instruction(node).flow == Flow::Switch;
        let switches = Vec::from_iter((0..graph.len()).filter(is_switch));
        if switches.is_empty() {
            return Vec::new();
        }

        let named: BTreeSet<_> = parts
            .iter()
            .flat_map(|part| self.references(&part.range))
            .collect();
        let cases_of = |tables: &mut dyn Iterator<Item = LinkAddress>| -> BTreeSet<usize> {
            let cases = tables.flat_map(|table| self.cases_in(graph, table, &named));
            cases.collect()
        };

        // In a loop, the table's address is loaded long before the jump.
        let in_any_table = std::cell::LazyCell::new(|| cases_of(&mut named.iter().copied()));

        let with_cases = |node: usize| {
            let mut cases = cases_of(&mut self.tables_near(graph, node).into_iter());
            if cases.is_empty() {
                cases.clone_from(&in_any_table);
            }
            (node, cases)
        };
        switches.into_iter().map(with_cases).collect()
    }

    /// The addresses that may be the table of the `switch` at a node.
    fn tables_near(&self, graph: &FlowGraph, switch: usize) -> Vec<LinkAddress> {
        // On ppc64le, GCC puts the table right after the jump.
        let mut after = (switch + 1..graph.len())
            .skip_while(|&node| graph.instruction(node).content == Content::Padding);
        if let Some(node) = after.next()
            && graph.instruction(node).content == Content::JumpTable
        {
            return vec![graph.address(node)];
        }

        let first = graph.block_of(switch).start;
        let first = first.max(switch.saturating_sub(TABLE_LOOKBACK));
        let end = graph
            .address(switch)
            .plus(graph.instruction(switch).length.into());
        self.references(&(graph.address(first)..end))
    }

    /// Reads a table of distances from its own start, or else one of pointers. It ends where the
    /// next thing that the function names begins.
    fn cases_in(
        &self,
        graph: &FlowGraph,
        table: LinkAddress,
        named: &BTreeSet<LinkAddress>,
    ) -> Vec<usize> {
        let Some(mut bytes) = self.elf.as_ref().and_then(|elf| elf.bytes_from(table)) else {
            return Vec::new();
        };
        if let Some(next) = named.range(table.plus(1)..).next() {
            bytes = bytes.get(..next.since(table) as usize).unwrap_or(bytes);
        }

        let width = self.facts().width;
        let read = |size: usize, target: &dyn Fn(&[u8]) -> Option<LinkAddress>| -> Vec<usize> {
            let entries = bytes.chunks_exact(size).take(MAX_CASES);
            entries
                .map_while(|entry| target(entry).filter(|&target| target != table))
                .map_while(|target| node_starting_at(graph, target).or(past_end(graph, target)))
                .filter(|&node| node < graph.len())
                .collect()
        };

        let relative = read(size_of::<i32>(), &|entry| {
            Some(table.shifted(i32_at(entry, 0)?.into()))
        });
        if !relative.is_empty() {
            return relative;
        }
        read(width.bytes().into(), &|entry| {
            word_at(entry, 0, width).map(LinkAddress)
        })
    }
}

fn node_starting_at(graph: &FlowGraph, address: LinkAddress) -> Option<usize> {
    let node = graph.index_at(address)?;
    (graph.address(node) == address).then_some(node)
}

/// The entry of a case that cannot happen may lead to the end of the code, which is no node.
fn past_end(graph: &FlowGraph, address: LinkAddress) -> Option<usize> {
    let is_end = graph.index_at(address).is_none() && graph.index_at(address.shifted(-1)).is_some();
    is_end.then_some(graph.len())
}
