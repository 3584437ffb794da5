//! The marks by which a trace sees inside a call, and what each of them means.
//!
//! A mark is an ordinary probe. All the marks of a plan share one event, and each records its own
//! number. A call is seen in its caller, by a mark on the call instruction and another on the
//! instruction after it, or on those that stand in for them. So a callee needs no probe unless its
//! own calls are wanted.

use std::ops::Range;
use std::path::PathBuf;

use super::{AttachPoint, EventName, Fetch, Mechanism, ResultType, StepMap};
use crate::arch::{BranchCondition, Register};
use crate::base::address::LinkAddress;
use crate::base::architecture::Architecture;

/// An index into [`MarkPlan::marks`]. It is also the number that the mark records.
pub(crate) type MarkId = usize;
/// An index into [`MarkPlan::functions`].
pub(crate) type FunctionId = usize;
/// An index into [`MarkPlan::calls`].
pub(crate) type CallId = usize;

/// The marks for all the roots of one target.
#[derive(Clone, Debug)]
pub(crate) struct MarkPlan {
    pub(crate) arch: Architecture,
    pub(crate) mechanism: Mechanism,
    /// How many levels of calls are shown below a root. It is 0 for steps alone.
    pub(crate) depth: usize,
    /// Whether the lines that each call ran are wanted.
    pub(crate) wants_steps: bool,
    pub(crate) marks: Vec<Mark>,
    pub(crate) functions: Vec<TreeFunction>,
    pub(crate) calls: Vec<MarkedCall>,
}

/// One probe. An address has one mark, whatever it serves, since the order of two is not defined.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    pub(crate) place: AttachPoint,
    pub(crate) address: LinkAddress,
    /// How a spec would name it, as in `vfs_read+0x10`.
    pub(crate) label: String,
    /// The function that it is in.
    pub(crate) function: FunctionId,
    /// Whether it is the entry of a root.
    pub(crate) is_entry: bool,
    /// The call that returns here.
    pub(crate) returns: Option<CallId>,
    /// Whether that return is seen only after the epilogue has popped the function's frame.
    pub(crate) is_past_frame: bool,
    /// The call that is made here.
    pub(crate) calls: Option<CallId>,
    /// The test of a conditional branch here, if that call is made only when it holds.
    pub(crate) condition: Option<BranchCondition>,
    /// The direct call that the branch leads to when that test fails.
    pub(crate) calls_otherwise: Option<CallId>,
    /// How far the instruction here lowers the stack pointer before that call.
    pub(crate) frame_size: i64,
    /// In Go, the register that has the goroutine's `g`.
    pub(crate) goroutine: Option<Register>,
}

impl Mark {
    /// The call that is made, given the value of the register that `condition` tests.
    pub(crate) fn call_made(&self, tested: u64) -> Option<CallId> {
        match &self.condition {
            Some(condition) if !condition.is_taken(tested) => self.calls_otherwise,
            _ => self.calls,
        }
    }
}

/// A function that a tree may show.
#[derive(Clone, Debug, Default)]
pub(crate) struct TreeFunction {
    /// Its name as it is shown.
    pub(crate) name: String,
    /// Its module or library, unless that is the kernel proper or the target's own program.
    pub(crate) file: Option<String>,
    /// The path of that file, if it is a library whose code was found.
    pub(crate) library: Option<PathBuf>,
    /// Where it starts, if its code was found.
    pub(crate) start: Option<LinkAddress>,
    /// Its main body and its cold parts, once its calls have been looked for.
    pub(crate) parts: Vec<Range<LinkAddress>>,
    /// Whether its file has another function of its name, so that the name does not identify it.
    pub(crate) has_namesake: bool,
    /// Whether it has a mark that each call must pass. An imported function gets one, since the
    /// loader may have chosen another file's.
    pub(crate) has_witness: bool,
    pub(crate) result: Option<ResultType>,
    /// Without a `result`, the type that the result register may have all the same.
    pub(crate) possible_result: Option<ResultType>,
    /// Without a `result`, whether debug info describes it, as it does a `void` function.
    pub(crate) is_described: bool,
    /// The events of the specs whose root it is.
    pub(crate) root_of: Vec<EventName>,
    /// Whether one call of this root may pass its entry again, in a loop.
    pub(crate) loops_to_entry: bool,
    /// Whether it is known to call nothing, so that it is whole without any marks.
    pub(crate) is_leaf: bool,
    /// Why its calls have no marks. It is `None` if they have.
    pub(crate) closed: Option<Closed>,
    /// Why some of its calls have no marks, although it is open.
    pub(crate) refusals: Vec<String>,
    /// How its marks tell its steps, or why they cannot. It is `None` if it has no marks for them.
    pub(crate) steps: Option<Result<StepMap, String>>,
}

/// Why a function was not opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Closed {
    /// No direct call reaches it above the last level.
    Depth,
    ProbeLimit,
    Hot,
    Refused(String),
}

/// A call instruction, or a tail call, that has a mark.
#[derive(Clone, Debug)]
pub(crate) struct MarkedCall {
    pub(crate) callee: MarkedCallee,
    /// Whether the callee returns in its caller's place.
    pub(crate) is_tail: bool,
    /// Its line of source, or else its offset.
    pub(crate) called_at: String,
    /// Why the place to which it returns has no mark, if that is refused.
    pub(crate) unseen_return: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum MarkedCallee {
    Function(FunctionId),
    Pointer {
        /// How the mark reads the target's address, if it can.
        target: Option<Fetch>,
        /// The result of any function that fits the pointer.
        result: Option<ResultType>,
    },
}

impl MarkPlan {
    pub(crate) fn is_kernel(&self) -> bool {
        self.mechanism == Mechanism::Kprobe
    }

    /// The call that is made at a mark.
    pub(crate) fn call_at(&self, mark: &Mark) -> Option<&MarkedCall> {
        self.calls.get(mark.calls?)
    }

    /// How a mark reads the target of its call through a pointer.
    pub(crate) fn target_at(&self, mark: &Mark) -> Option<&Fetch> {
        match &self.call_at(mark)?.callee {
            MarkedCallee::Pointer { target, .. } => target.as_ref(),
            MarkedCallee::Function(_) => None,
        }
    }

    /// Whether the target of some call is known only as it is made.
    pub(crate) fn has_pointers(&self) -> bool {
        self.marks.iter().any(|mark| self.target_at(mark).is_some())
    }
}
