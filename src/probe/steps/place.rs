//! Puts a mark on one instruction of each block that needs it, and cuts the code at the marks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::StepPlan;
use super::chart::{Blocks, Chart};
use super::thin::{self, Marking};
use crate::arch::{Content, Flow};
use crate::base::address::LinkAddress;
use crate::event::{Mechanism, StepMap, Stretch};

/// How many instructions of one block are checked before it counts as taking no probe.
const MAX_TRIES: usize = 16;
/// x86 can replace an instruction of this size by a jump, and so run its kprobe with no trap.
const JUMP_SIZE: u8 = 5;

const UNREAD_TABLE: &str = "it jumps through a table that cannot be read, so a case may be missed";
const NO_SAFE_PLACE: &str = "a branch of it has no instruction that takes a probe";

/// How good a place for a mark an instruction is. The best comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Suitability {
    /// The kernel need not single-step it.
    Cheap,
    Plain,
    /// A call or a NOP, which are what ftrace, static calls and jump labels patch.
    OftenPatched,
    /// The first or the last instruction of a call, where its own probes are.
    Boundary,
}

/// The nodes that have marks.
pub(super) struct Placement {
    present: BTreeSet<usize>,
    added: BTreeSet<usize>,
    /// Why a block takes no probe, by its first node.
    refusals: BTreeMap<usize, String>,
}

impl Placement {
    pub(super) fn new(
        chart: &Chart,
        mechanism: Mechanism,
        marked: &[LinkAddress],
        check: &mut dyn FnMut(LinkAddress) -> Result<(), String>,
    ) -> Result<Self, String> {
        let present = marked.iter().filter_map(|&mark| chart.graph.index_at(mark));
        let mut placement = Self {
            present: present
                .filter(|&node| chart.nodes[node].is_reached)
                .collect(),
            added: BTreeSet::new(),
            refusals: BTreeMap::new(),
        };

        let blocks = chart.blocks(|_| false);
        let mut markings = Vec::new();
        let mut places = BTreeMap::new();
        for (block, nodes) in blocks.ranges.iter().enumerate() {
            let is_side_entry = chart.nodes[nodes.start].is_side_entry;

            if let Some(&first) = placement.present.range(nodes.clone()).next() {
                // A later mark would not be known for that of a side entry.
                if is_side_entry
                    && first != nodes.start
                    && check(chart.graph.address(nodes.start)).is_ok()
                {
                    placement.added.insert(nodes.start);
                }
                markings.push(Marking::Fixed);
                continue;
            }

            markings.push(match best_place(chart, mechanism, nodes, check) {
                // No other mark can show that control has come in by a side entry, or has gone
                // through a table whose edges are a guess.
                Ok(node) if is_side_entry || chart.nodes[nodes.end - 1].has_unread_table => {
                    placement.added.insert(node);
                    Marking::Fixed
                }
                Ok(node) => {
                    places.insert(block, node);
                    Marking::Optional
                }
                Err(refusal) => {
                    placement.refusals.insert(nodes.start, refusal);
                    Marking::Impossible
                }
            });
        }

        // The start and the end of a call are seen without marks, and count as two more blocks.
        markings.extend([Marking::Fixed; 2]);
        let needed = thin::needed(&markings, &edges(chart, &blocks))?;
        placement
            .added
            .extend(needed.iter().filter_map(|block| places.get(block)));
        Ok(placement)
    }

    /// Cuts the code into stretches. `describe` says what the nodes of each one do.
    pub(super) fn plan(
        mut self,
        chart: &Chart,
        mut describe: impl FnMut(Range<usize>, &mut Stretch),
    ) -> StepPlan {
        let marks = &self.present | &self.added;
        let blocks = chart.blocks(|node| marks.contains(&node));

        let mut stretches = Vec::new();
        for (block, nodes) in blocks.ranges.iter().enumerate() {
            let last = &chart.nodes[nodes.end - 1];
            let mut stretch = Stretch {
                is_marked: marks.contains(&nodes.start),
                next: blocks.after(chart, block),
                may_leave: last.may_leave,
                is_side_entry: chart.nodes[nodes.start].is_side_entry,
                refusal: self.refusals.remove(&nodes.start),
                doubt: last.has_unread_table.then_some(UNREAD_TABLE),
                ..Stretch::default()
            };

            describe(nodes.clone(), &mut stretch);
            stretches.push(stretch);
        }

        // Without its mark, a call may go through such a table unnoticed.
        let refused = stretches.iter().filter(|stretch| stretch.refusal.is_some());
        let doubt = refused.filter_map(|stretch| stretch.doubt).next();

        let address = |&node: &usize| chart.graph.address(node);
        let map = StepMap {
            stretches,
            doubt: chart.doubt.or(doubt),
            entry: blocks.block_of[chart.entry],
            marks: marks
                .iter()
                .map(|node| (address(node), blocks.block_of[*node]))
                .collect(),
            ..StepMap::default()
        };
        StepPlan {
            marks: self.added.iter().map(address).collect(),
            map,
        }
    }
}

/// The edges between blocks. The two indexes after the last block are the call's start and its end.
fn edges(chart: &Chart, blocks: &Blocks) -> Vec<(usize, usize)> {
    let start = blocks.ranges.len();
    let end = start + 1;
    let mut edges = vec![(start, blocks.block_of[chart.entry])];

    for (block, nodes) in blocks.ranges.iter().enumerate() {
        edges.extend(
            blocks
                .after(chart, block)
                .into_iter()
                .map(|next| (block, next)),
        );
        if chart.nodes[nodes.end - 1].may_leave {
            edges.push((block, end));
        }
    }

    edges
}

/// The best instruction of a block that takes a probe, or else why the best takes none.
fn best_place(
    chart: &Chart,
    mechanism: Mechanism,
    nodes: &Range<usize>,
    check: &mut dyn FnMut(LinkAddress) -> Result<(), String>,
) -> Result<usize, String> {
    // A retry would pass its mark again, and the chart has no edge for that.
    let mut candidates = Vec::from_iter(nodes.clone().filter(|&node| !chart.nodes[node].is_retry));
    candidates.sort_by_key(|&node| suitability(chart, mechanism, node));

    // The mark of a side entry comes before anything there that could fail to return.
    if chart.nodes[nodes.start].is_side_entry {
        candidates.sort_unstable();
    }

    let mut first_refusal = None;
    for node in candidates.into_iter().take(MAX_TRIES) {
        match check(chart.graph.address(node)) {
            Ok(()) => return Ok(node),
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }

    Err(first_refusal.unwrap_or_else(|| NO_SAFE_PLACE.into()))
}

/// Instructions that are known to take no probe come last of all.
fn suitability(chart: &Chart, mechanism: Mechanism, node: usize) -> (bool, Suitability) {
    let instruction = chart.graph.instruction(node);
    let (hazard, is_cheap) = match mechanism {
        Mechanism::Kprobe => (
            instruction.kprobe_hazard,
            instruction.flow == Flow::Next && instruction.length >= JUMP_SIZE,
        ),
        // The kernel emulates a branch, and single-steps most other instructions.
        Mechanism::Uprobe => (
            instruction.uprobe_hazard,
            matches!(instruction.flow, Flow::Jump { .. }),
        ),
    };

    let suitability = if node == chart.entry || chart.nodes[node].may_leave {
        Suitability::Boundary
    } else if instruction.flow == Flow::Call || instruction.content == Content::Nop {
        Suitability::OftenPatched
    } else if is_cheap {
        Suitability::Cheap
    } else {
        Suitability::Plain
    };
    (
        hazard.is_some() || instruction.in_atomic_sequence,
        suitability,
    )
}

/// The plan for a sketch of a function, in which each instruction is a line of its own.
#[cfg(test)]
pub(crate) fn sketch_plan(
    flows: &[Flow],
    hidden: &[(usize, usize)],
    marked: &[usize],
    refused: &[usize],
) -> StepPlan {
    let chart = Chart::new(crate::binary::sketch::graph(flows), 0, hidden, &[]).unwrap();
    plan_of_chart(chart, marked, refused)
}

/// The plan for a sketch in which one node calls `setjmp`.
#[cfg(test)]
pub(crate) fn sketch_plan_with_setjmp(flows: &[Flow], call: usize) -> StepPlan {
    let mut chart = Chart::new(crate::binary::sketch::graph(flows), 0, &[], &[]).unwrap();
    chart.note_second_return(call);
    plan_of_chart(chart, &[], &[])
}

#[cfg(test)]
fn plan_of_chart(chart: Chart, marked: &[usize], refused: &[usize]) -> StepPlan {
    use crate::event::{Act, LineId, StepLine};

    let marked = Vec::from_iter(marked.iter().map(|&node| LinkAddress(node as u64)));
    let mut check = |address: LinkAddress| match refused.contains(&(address.0 as usize)) {
        true => Err("refused".into()),
        false => Ok(()),
    };

    let placement = Placement::new(&chart, Mechanism::Kprobe, &marked, &mut check).unwrap();
    let mut plan = placement.plan(&chart, |nodes, stretch| {
        stretch
            .acts
            .extend(nodes.map(|node| Act::Line(LineId(node))));
    });

    let line = |node: usize| StepLine {
        source: node.to_string(),
        ..StepLine::default()
    };
    plan.map.lines = (0..chart.nodes.len()).map(line).collect();
    plan
}
