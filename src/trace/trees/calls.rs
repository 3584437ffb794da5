//! Turns the nodes of a finished tree into [`Call`]s, and says of each what it may lack.

use std::cell::Cell;
use std::time::Duration;

use super::growing::{Callee, Node};
use crate::event::{Closed, MarkPlan, MarkedCall, MarkedCallee, ResultType, TreeFunction};
use crate::trace::steps::{MAX_STEPS, add_steps};
use crate::tracefs::{Call, Unseen, Value};

pub(super) struct Finished<'t> {
    pub(super) plan: &'t MarkPlan,
    pub(super) nodes: &'t [Node],
    /// The root's module or library.
    pub(super) root_file: Option<&'t str>,
    /// How many steps the calls below the root have been given so far.
    pub(super) step_count: Cell<usize>,
}

impl Finished<'_> {
    pub(super) fn call(&self, index: usize, level: usize) -> Call {
        let node = &self.nodes[index];
        let made_by = node.call.map(|call| &self.plan.calls[call]);
        let function = node.callee.planned().map(|id| &self.plan.functions[id]);

        let (name, file) = match &node.callee {
            Callee::Planned(id) => {
                let function = &self.plan.functions[*id];
                (&function.name, &function.file)
            }
            Callee::Other(other) => (&other.0, &other.1),
        };
        let children = node.children.iter();

        let mut call = Call {
            function: name.clone(),
            file: self.file_unless_the_roots(file.as_deref()),
            called_at: made_by.map(|call| call.called_at.clone()),
            start: Duration::from_nanos(node.start),
            latency: Duration::from_nanos(node.end.saturating_sub(node.start)),
            calls: children.map(|&child| self.call(child, level + 1)).collect(),
            probe_hits: node.probe_hits,
            unseen: self.unseen_calls(function, level),
            ..Call::default()
        };

        match node.result {
            Some(register) => write_result(&mut call, result_type(function, made_by), register),
            None => call.unseen.push(self.without_return(made_by)),
        }
        if let (None, Some(register)) = (&call.retval, node.result) {
            call.possible_errno = self.possible_errno(function, register);
        }
        call.may_hide_error = match node.result {
            Some(_) => call.retval.is_none() && !self.would_show_error(function),
            None => !call.unseen.contains(&Unseen::NoReturn),
        };
        if node.is_cut {
            call.unseen.push(Unseen::TooLong);
        }
        if let Some(function) = function.filter(|function| function.has_witness && !node.has_run) {
            call.unseen.push(another_copy(function));
        } else if self.plan.wants_steps {
            // The root comes last, and must not go without because of its callees.
            let used = if level == 0 { 0 } else { self.step_count.get() };
            write_steps(&mut call, function, node, MAX_STEPS.saturating_sub(used));
            self.step_count
                .set(used + call.steps.as_ref().map_or(0, Vec::len));
        }
        call
    }

    /// The errno that the result register seems to hold, after a call whose result is unknown.
    fn possible_errno(&self, function: Option<&TreeFunction>, register: u64) -> Option<u16> {
        match function.filter(|function| function.start.is_some()) {
            Some(function) => function.possible_result.as_ref()?.read(register).errno,
            None if self.plan.is_kernel() => ResultType::KERNEL_INT.read(register).errno,
            None => None,
        }
    }

    /// Whether a call that has no result would have a `possible_errno` if it had failed.
    fn would_show_error(&self, function: Option<&TreeFunction>) -> bool {
        self.plan.is_kernel() || function.is_some_and(|function| function.is_described)
    }

    /// A plan has no name for the kernel proper, which needs one under a root in a module.
    fn file_unless_the_roots(&self, file: Option<&str>) -> Option<String> {
        match file {
            _ if file == self.root_file => None,
            None if self.plan.is_kernel() => Some("vmlinux".into()),
            _ => file.map(String::from),
        }
    }

    /// Why a call may have made calls that it does not show.
    fn unseen_calls(&self, function: Option<&TreeFunction>, level: usize) -> Vec<Unseen> {
        if self.plan.depth == 0 || function.is_some_and(|function| function.is_leaf) {
            return Vec::new();
        }

        // More depth would not open a hot function.
        let is_hot = function.is_some_and(|function| function.closed == Some(Closed::Hot));
        if level >= self.plan.depth && !is_hot {
            return vec![Unseen::Depth];
        }
        let Some(function) = function else {
            return vec![Unseen::Pointer];
        };

        let reason = match &function.closed {
            None => {
                let refusals = function.refusals.iter().cloned();
                return refusals.map(Unseen::Refused).collect();
            }
            // Only a pointer can have led here above the last level.
            Some(Closed::Depth) => Unseen::Pointer,
            Some(Closed::ProbeLimit) => Unseen::ProbeLimit,
            Some(Closed::Hot) => Unseen::Hot,
            Some(Closed::Refused(why)) => Unseen::Refused(why.clone()),
        };
        vec![reason]
    }

    fn without_return(&self, made_by: Option<&MarkedCall>) -> Unseen {
        match made_by.and_then(|call| call.unseen_return.as_ref()) {
            Some(why) => Unseen::Refused(format!(
                "its return is not seen, so its time is an upper bound: {why}"
            )),
            // The kernel has no exceptions, so a kprobe has missed its hit.
            None if self.plan.is_kernel() => Unseen::Lost,
            None => Unseen::NoReturn,
        }
    }
}

/// Why an imported function has not passed the mark on its entry.
fn another_copy(function: &TreeFunction) -> Unseen {
    let file = match &function.library {
        Some(path) => path.display().to_string(),
        None => "the traced file".into(),
    };

    Unseen::Refused(format!(
        "the function that ran is not the one in {file}, which has the probes; \
         trace it in the file that the process has loaded"
    ))
}

/// Fills in [`Call::steps`] from the marks that the call has passed, or says why it has none.
fn write_steps(call: &mut Call, function: Option<&TreeFunction>, node: &Node, room: usize) {
    let reason = match function.map(|function| (&function.steps, &function.closed)) {
        Some((Some(Ok(_)), _)) if room == 0 => Unseen::TooLong,
        Some((Some(Ok(map)), _)) => {
            let is_whole = node.result.is_some() && !node.is_cut;
            return add_steps(call, map, &node.passed, is_whole, room);
        }
        Some((Some(Err(why)), _) | (None, Some(Closed::Refused(why)))) => {
            if call.unseen.contains(&Unseen::Refused(why.clone())) {
                return;
            }
            Unseen::StepsRefused(why.clone())
        }
        Some((None, Some(Closed::Hot))) => Unseen::Hot,
        Some((None, _)) => Unseen::StepLimit,
        None => Unseen::Pointer,
    };

    if !call.unseen.contains(&reason) {
        call.unseen.push(reason);
    }
}

/// The callee's own type of result, or else that of the pointer through which it was called.
fn result_type<'p>(
    function: Option<&'p TreeFunction>,
    made_by: Option<&'p MarkedCall>,
) -> Option<&'p ResultType> {
    let own = function.and_then(|function| function.result.as_ref());

    own.or_else(|| match &made_by?.callee {
        MarkedCallee::Pointer { result, .. } => result.as_ref(),
        MarkedCallee::Function(_) => None,
    })
}

fn write_result(call: &mut Call, ty: Option<&ResultType>, register: u64) {
    let Some(returned) = ty.map(|ty| ty.read(register)) else {
        return;
    };

    call.retval = Some(if returned.is_pointer {
        Value::Other(format!("{:#x}", returned.number))
    } else {
        Value::Number(returned.number)
    });
    call.retval_name = returned.name.into();
    call.errno = returned.errno;
}
