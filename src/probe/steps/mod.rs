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
pub(crate) use place::sketch_plan;

use chart::Chart;
use lines::Describer;
use place::Placement;
use targets::Targets;

use crate::arch::ReturnAddress;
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

    plan.map.doubt = chart.doubt.or(describer.doubt());
    let marks = plan.map.marks.keys().copied();
    plan.map.frameless = marks.filter(|&mark| may_lack_frame(binary, mark)).collect();
    plan.map.lines = describer.into_lines();
    Ok(plan)
}

/// Whether the stack pointer at an address may be as it was at the entry. That matters only where a
/// call does not itself move the stack pointer, so that a callee starts with its caller's.
fn may_lack_frame(binary: &Binary<'_>, address: LinkAddress) -> bool {
    let facts = binary.facts();
    if matches!(facts.frame.return_address, ReturnAddress::Stack) {
        return true;
    }

    binary
        .rule_at(address)
        .is_some_and(|rule| rule.has_no_frame(facts))
}
