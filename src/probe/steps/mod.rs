//! Plans the marks by which the lines that a call runs can be told.
//!
//! A probe on every line would be slow, and many lines take none. So only enough instructions get a
//! mark that the flow graph has one path from each mark to the next. `trace/steps` then fills in
//! the rest from a [`StepMap`].
//!
//! | File | Subject |
//! |---|---|
//! | `chart.rs` | The flow graph with the edges that no instruction shows, and its blocks |
//! | `targets.rs` | The calls that never return, or that leave the result alone |
//! | `thin.rs` | Which blocks need a mark |
//! | `place.rs` | Which of its instructions a block's mark is on, and the stretches that result |
//! | `lines.rs` | Which lines each stretch runs |

mod chart;
mod lines;
mod place;
mod targets;
mod thin;

#[cfg(test)]
pub(crate) use place::{sketch_plan, sketch_plan_with_setjmp};

use chart::Chart;
use lines::Describer;
use place::Placement;
use targets::Targets;

use crate::arch::{Flow, ReturnAddress};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function};
use crate::event::StepMap;

pub(crate) struct StepPlan {
    /// The instructions that need a mark, apart from those that have one.
    pub(crate) marks: Vec<LinkAddress>,
    /// It holds only if all of those marks, and all that were there before, are set.
    pub(crate) map: StepMap,
}

/// Plans the steps of a function, or says why they cannot be followed.
///
/// `marked` are the instructions that have a mark already. `check` says why an instruction takes no
/// probe, and has accepted each mark of the plan.
pub(crate) fn plan_steps<'a>(
    binary: &Binary<'a>,
    function: &Function<'a>,
    marked: &[LinkAddress],
    check: &mut dyn FnMut(LinkAddress) -> Result<(), String>,
) -> Result<StepPlan, String> {
    let parts = chart::all_parts(binary, function);
    let targets = Targets::new(binary, &parts);
    let chart = Chart::of(binary, &parts, &targets)?;
    let placement = Placement::new(&chart, binary.mechanism, marked, check)?;

    let mut describer = Describer::new(binary, &parts, &chart, &targets);
    let mut plan = placement.plan(&chart, |nodes, stretch| describer.describe(nodes, stretch));

    plan.map.doubt = plan.map.doubt.or(describer.doubt());
    note_frames(binary, &chart, &mut plan.map);
    plan.map.lines = describer.into_lines();
    Ok(plan)
}

/// Notes the marks at which the function may have no frame.
fn note_frames(binary: &Binary<'_>, chart: &Chart, map: &mut StepMap) {
    let after_calls = chart.after_calls();
    let is_call = |node: usize| chart.graph.instruction(node).flow == Flow::Call;

    for &mark in map.marks.keys() {
        let Some(node) = chart.graph.index_at(mark) else {
            continue;
        };

        // A function must have a frame while it calls another.
        let is_at_call = is_call(node) || node.checked_sub(1).is_some_and(is_call);
        match may_lack_frame(binary, mark) {
            Some(false) => {}
            Some(true) => _ = map.frameless.insert(mark),
            None if is_at_call => {}
            None if after_calls[node] => _ = map.unknown_frames.insert(mark),
            // An outer call cannot come here after the inner one, so its frame does not matter.
            None => _ = map.frameless.insert(mark),
        }
    }
}

/// Whether the stack pointer at an address may be as it was at the entry, if a table says. That
/// matters only where a call does not itself move the stack pointer, so that a callee starts with
/// its caller's.
fn may_lack_frame(binary: &Binary<'_>, address: LinkAddress) -> Option<bool> {
    let facts = binary.facts();
    if matches!(facts.frame.return_address, ReturnAddress::Stack) {
        return Some(true);
    }

    match binary.rule_at(address) {
        Some(rule) => Some(rule.has_no_frame(facts)),
        None => Some(binary.go_rule_at(address)?.has_no_frame(facts)),
    }
}
