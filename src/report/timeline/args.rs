//! What a viewer shows of an event that is selected.
//!
//! A hit's fields keep their names. All else starts with `$`, as no field can.

use serde_json::{Value as Json, json};

use crate::report::frames::label;
use crate::report::saved::{arguments_in_json, value_in_json};
use crate::report::tree::in_words;
use crate::trace::Stack;
use crate::tracefs::{Call, Hit};
use crate::unwind::End;

pub(super) fn of_hit(hit: &Hit, stack: Option<&Stack>) -> Json {
    let mut args = arguments_in_json(&hit.arguments);

    for ((field, _), name) in hit.arguments.iter().zip(&hit.names) {
        if !name.is_empty() {
            args["$names"][field] = name.as_str().into();
        }
    }
    if !hit.cut.is_empty() {
        args["$cut"] = json!(hit.cut);
    }
    if hit.is_undecided {
        args["$undecided"] = true.into();
    }

    if let Some(stack) = stack {
        args["$stack"] = stack.frames.iter().map(label).collect();
        if stack.end != End::Complete {
            args["$stack_end"] = stack.end.name().into();
        }
    }
    args
}

pub(super) fn add_call(args: &mut Json, call: &Call) {
    if let Some(retval) = &call.retval {
        args["$retval"] = value_in_json(retval);
    }
    if !call.retval_name.is_empty() {
        args["$retval_name"] = call.retval_name.as_str().into();
    }
    if let Some(errno) = call.possible_errno {
        args["$possible_errno"] = errno.into();
    }
    if let Some(file) = &call.file {
        args["$file"] = file.as_str().into();
    }
    if let Some(site) = &call.called_at {
        args["$called_at"] = site.as_str().into();
    }

    if let Some(steps) = &call.steps {
        args["$steps"] = steps.iter().map(|step| step.source.as_str()).collect();
        if let Some(branch) = steps.iter().find(|step| step.is_last_branch) {
            args["$last_branch"] = branch.source.as_str().into();
        }
    }

    if let Some(cost) = call.probe_cost {
        args["$probe_hits"] = call.probe_hits.into();
        args["$probe_cost"] = (cost.as_nanos() as u64).into();
    }
    if !call.unseen.is_empty() {
        args["$unseen"] = call.unseen.iter().map(in_words).collect();
    }
}
