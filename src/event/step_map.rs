//! A function's code as plain data, by which the marks that a call has passed become its steps.
//!
//! The code is cut into stretches, each of which runs from its start to its end. A mark is always
//! at the start of one. Between two consecutive marks there is one path, unless some stretch on the
//! way takes no probe.

use std::collections::{BTreeMap, BTreeSet};

use crate::arch::{ConditionUse, Transfer};
use crate::base::address::LinkAddress;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StepMap {
    pub(crate) stretches: Vec<Stretch>,
    /// The stretch at which a call begins.
    pub(crate) entry: usize,
    /// The stretch that each mark starts.
    pub(crate) marks: BTreeMap<LinkAddress, usize>,
    /// The marks at which the stack pointer may still be that of the function's caller.
    pub(crate) frameless: BTreeSet<LinkAddress>,
    /// The marks of which no unwind table says that.
    pub(crate) unknown_frames: BTreeSet<LinkAddress>,
    /// The mark at the function's entry, by which a recursive call shows, if it has one.
    pub(crate) entry_mark: Option<LinkAddress>,
    pub(crate) lines: Vec<StepLine>,
    /// Why the steps of any call may differ from the source's.
    pub(crate) doubt: Option<&'static str>,
}

/// A run of instructions that control enters only at the first, and leaves only at the last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub(crate) is_marked: bool,
    /// The stretches that can run next.
    pub(crate) next: Vec<usize>,
    /// Whether it can end the call, by a return or a tail call.
    pub(crate) may_leave: bool,
    /// Whether control comes here by no edge that is known, as to an exception's landing pad.
    pub(crate) is_side_entry: bool,
    /// Whether it has the trap of a BUG or a WARN. The code does not show if control goes on.
    pub(crate) has_trap: bool,
    /// What it does, in order.
    pub(crate) acts: Vec<Act>,
    /// Why it takes no probe, if it takes none.
    pub(crate) refusal: Option<String>,
    /// Why the steps of a call that runs it may differ from the source's.
    pub(crate) doubt: Option<&'static str>,
}

/// One thing that a stretch does. All but the first two serve to find the line that chose an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Act {
    /// A line starts to run.
    Line(LineId),
    /// A line that may have started earlier goes on, after the functions that are inlined in it.
    Resume(LineId),
    /// A number is moved or compared, in this line.
    Transfer(Transfer, Option<LineId>),
    /// One of several condition registers is written or read.
    Condition(ConditionUse),
    /// A function is called, in this line.
    Call {
        line: Option<LineId>,
        /// Whether the callee leaves the result register as it is.
        keeps_result: bool,
    },
    /// The stretch ends with a choice among several ways, in this line.
    Branch(Option<LineId>),
    /// The call ends with a jump to another function, in this line, if it ends here.
    TailCall(Option<LineId>),
}

/// An index into [`StepMap::lines`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LineId(pub(crate) usize);

/// A line of source, or without debug info an offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StepLine {
    pub(crate) source: String,
    /// The inlined function that it is in.
    pub(crate) inlined: Option<String>,
    pub(crate) text: Option<String>,
}

impl StepMap {
    /// Whether a mark is at a side entry where the function has its frame, as at a landing pad.
    pub(crate) fn is_landing_pad(&self, mark: LinkAddress) -> bool {
        let stretch = self.marks.get(&mark).map(|&index| &self.stretches[index]);
        let may_lack_frame = self.frameless.contains(&mark) || self.unknown_frames.contains(&mark);

        stretch.is_some_and(|stretch| stretch.is_side_entry) && !may_lack_frame
    }
}

impl Stretch {
    /// The lines that it runs, in order.
    pub(crate) fn lines(&self) -> impl Iterator<Item = LineId> {
        self.acts.iter().filter_map(|act| match act {
            Act::Line(line) => Some(*line),
            _ => None,
        })
    }
}
