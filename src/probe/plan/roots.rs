//! Makes specs into the roots of trees.
//!
//! A root is an ordinary `%return` with `$retval` and `$latency`, so conditions, stacks and
//! summaries work on it as on any other. `probe/tree` plans the marks inside it.

use std::sync::Arc;

use super::Options;
use super::draft::Draft;
use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::binary::Target;
use crate::event::{Destination, MarkPlan};
use crate::probe::resolve::Site;
use crate::probe::spec::{Access, Argument, Operand, Point, Position, ProbeSpec, Root, Trigger};
use crate::probe::tree::{TreeOptions, TreePlanner};

/// The `%return` that a spec stands for, with `$latency`.
pub(super) fn as_root(spec: &ProbeSpec, destination: Destination) -> Result<ProbeSpec, Finding> {
    if destination != Destination::Trace {
        let message = "only a trace can follow what a call does";
        return Err(Finding::error(Code::BadSpec, message).with(Remedy::Trace));
    }

    let is_function = match &spec.point {
        Point::Named(named) => named.position == Position::Entry,
        Point::Address { .. } => true,
        Point::Marker { .. } => false,
    };
    if !is_function || spec.trigger == Trigger::Exit {
        return Err(not_a_function());
    }

    let mut root = spec.clone();
    root.trigger = Trigger::Return;

    let mut operands = root.arguments.iter().map(|argument| &argument.operand);
    if !operands.any(|operand| *operand == Operand::Latency) {
        root.arguments.push(Argument {
            name: None,
            operand: Operand::Latency,
            cast: None,
        });
    }
    Ok(root)
}

pub(super) fn not_a_function() -> Finding {
    Finding::error(
        Code::BadSpec,
        "a tree and steps are of a whole call, and this is no function; name the function alone, \
         with no line, offset or %exit",
    )
}

/// The same root with `retval=$retval`, unless the user has asked for the result already.
pub(super) fn with_result(root: &ProbeSpec) -> Option<ProbeSpec> {
    let operand = Operand::Access(Access {
        root: Root::ReturnValue,
        steps: Vec::new(),
        user: false,
    });
    if root.arguments.iter().any(|each| each.operand == operand) {
        return None;
    }

    let mut root = root.clone();
    root.arguments.push(Argument {
        name: Some("retval".into()),
        operand,
        cast: None,
    });
    Some(root)
}

/// Plans the marks inside the accepted drafts. A draft is refused after all if it cannot have them.
pub(super) fn plan_marks<'d, 'a: 'd>(
    target: &Target<'a>,
    drafts: impl Iterator<Item = &'d mut Draft<'a>>,
    options: &Options,
    tree: &TreeOptions,
) -> Arc<MarkPlan> {
    let mut planner = TreePlanner::new(options.resolver(target), tree);

    for draft in drafts {
        let Some(definition) = &draft.definition else {
            continue;
        };

        let site = &draft.site;
        let added = if site.binary.is_go_code(site.address) && definition.waypoints.is_none() {
            let message = "its exits cannot all be probed, so its goroutine cannot be followed";
            Err(Finding::error(Code::BadSpec, message))
        } else {
            planner.add_root(site, &definition.event, options.unchecked)
        };

        match added {
            // Steps say for themselves that they are inexact.
            Ok(()) if tree.steps => {}
            Ok(()) => draft.site.findings.extend(optimised_root(&draft.site)),
            Err(refusal) => {
                draft.definition = None;
                draft.site.findings.push(refusal);
            }
        }
    }
    Arc::new(planner.finish())
}

/// Warns that a tree shows the calls of the machine code, if those may not be the source's.
fn optimised_root(site: &Site<'_>) -> Option<Finding> {
    let function = site.holder()?;
    let entry = function.range.start;
    if site.binary.optimiser_at(entry).is_none() && !site.binary.is_go_code(entry) {
        return None;
    }

    let message = format!(
        "{} is optimised, so its tree lacks the calls that were inlined, and a function that was \
         folded into another has that one's name",
        function.name()
    );
    Some(Finding::warning(Code::Inexact, message))
}
