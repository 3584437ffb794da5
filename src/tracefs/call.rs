//! What one call did: the calls that it made, and the lines that it ran.

use std::time::Duration;

use super::Value;

/// One call of a function, with the calls that it made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The function's name. For a call through a pointer, that is its real target.
    pub function: String,
    /// The module or the library that has the function, if that is not the root's file.
    pub file: Option<String>,
    /// Where it was called from, written as [`Step::source`] is. The root has none.
    pub called_at: Option<String>,
    /// The index, among its caller's steps, of the step that made it, if those were followed.
    pub caller_step: Option<usize>,
    /// When it began, by the trace clock.
    pub start: Duration,
    /// How long it took, with its callees and with the probes' own cost.
    pub latency: Duration,
    /// Its result, unless that is `void` or unknown.
    pub retval: Option<Value>,
    /// What the result stands for, such as an enumerator or an errno. It is empty if nothing.
    pub retval_name: String,
    /// The errno that the result is, as a negative number or as an `ERR_PTR`. It is positive here.
    pub errno: Option<u16>,
    /// The errno that the result register seems to hold, if the result is unknown. That of a clone
    /// such as `f.isra.0` is, since the compiler may have dropped it.
    pub possible_errno: Option<u16>,
    /// Whether it may have returned an error that neither `errno` nor `possible_errno` can show.
    pub may_hide_error: bool,
    /// Where its errno comes from, if its steps show that.
    pub error_source: Option<ErrorSource>,
    /// The calls that it made, in order.
    pub calls: Vec<Call>,
    /// The lines that it ran, in order, if they were followed.
    pub steps: Option<Vec<Step>>,
    /// Whether it is a root whose steps alone were followed, so that `calls` says nothing.
    pub is_steps_only: bool,
    /// Whether it is a root whose steps were asked for. If it has none, `unseen` says why.
    pub wants_steps: bool,
    /// How many probes fired during the call, those in its callees included.
    pub probe_hits: u64,
    /// What one of those hits costs, by an estimate. Only the root has it.
    pub probe_cost: Option<Duration>,
    /// Why `calls` or `steps` may lack something. It is empty only if both are whole.
    pub unseen: Vec<Unseen>,
}

/// Where the errno that a [`Call`] has returned comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorSource {
    /// It is a constant in the call's own code.
    Own,
    /// It is the result of the callee that has this index.
    Callee(usize),
}

/// A line of source that a call ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// `file:line`, or without debug info `function+offset`.
    pub source: String,
    /// The inlined function that the line is in, if it is in one.
    pub inlined: Option<String>,
    /// The text of the line, if the source is at hand.
    pub text: Option<String>,
    /// Whether the call failed, and this line has the last branch that led to the failure.
    pub is_last_branch: bool,
}

/// A reason why a [`Call`] may have done more than it shows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unseen {
    /// It is at the last level of the tree, so its own calls were not followed.
    Depth,
    /// The limit on probes left none for its calls.
    ProbeLimit,
    /// The limit on probes left none for its steps.
    StepLimit,
    /// It was called through a pointer, and was not among the targets that had probes.
    Pointer,
    /// So much code calls it that probes inside it would slow the whole system.
    Hot,
    /// Some place in it takes no probe, for this reason.
    Refused(String),
    /// Some or all of its steps cannot be followed, for this reason. Its calls are not affected.
    StepsRefused(String),
    /// Records were lost while it ran.
    Lost,
    /// It made more calls, or ran more lines, than one hit may hold.
    TooLong,
    /// It ended with no return, as by an exception or `longjmp`. Its time is an upper bound.
    NoReturn,
    /// The compiler has so changed its code that the steps may differ from the source's, for this
    /// reason.
    Inexact(String),
}

impl Call {
    /// The most levels that a tree may have below its root. A level takes two of the 128 that
    /// serde_json lets JSON nest, so a deeper tree could not be replayed.
    pub const MAX_DEPTH: usize = 60;

    /// Whether a root was traced with its steps, even if none could be followed.
    pub(crate) fn had_steps_traced(&self) -> bool {
        self.wants_steps
            || self.is_steps_only
            || self.steps.is_some()
            || self.unseen.contains(&Unseen::StepLimit)
    }

    /// The time that it spent outside the calls that are shown.
    pub fn own_time(&self) -> Duration {
        let in_callees = self.calls.iter().map(|call| call.latency).sum();
        self.latency.saturating_sub(in_callees)
    }
}
