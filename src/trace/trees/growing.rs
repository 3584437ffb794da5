//! The tree of one call of a root, while that call is under way.
//!
//! This is a state machine on plain data. It keeps a stack of the calls that have not returned, and
//! gives each mark to the innermost, if the mark is in that call's function. All other marks are
//! passed over: they are from below a function that is not followed, or from an interrupt.
//!
//! A call ends at its return mark. If a mark comes from further up the stack instead, then an
//! exception or `longjmp` has ended it.

use std::sync::Arc;

use crate::arch::ReturnAddress;
use crate::event::{CallId, FunctionId, Mark, MarkPlan, MarkedCallee};
use crate::trace::steps::Sighting;
use crate::tracefs::{Interrupts, MarkRecord};

/// The most calls and passed marks that one tree holds.
pub(super) const MAX_SIZE: usize = 100_000;

/// No frame of the kernel's is larger. A mark that is further down is on an interrupt's stack.
const LARGEST_KERNEL_FRAME: i64 = 8 << 10;

/// The kernel's functions that enter or leave an interrupt's context between two of their own
/// marks. No interrupt runs one of them on the stack of a call of the same function.
const CHANGE_CONTEXT: [&str; 7] = [
    "handle_softirqs",
    "__do_softirq",
    "irq_enter",
    "irq_enter_rcu",
    "irq_exit",
    "irq_exit_rcu",
    "__irq_exit_rcu",
];

/// The function that a call has gone to.
#[derive(Clone, Debug)]
pub(super) enum Callee {
    Planned(FunctionId),
    /// The target of a pointer that the plan does not have, with its module or library.
    Other(Arc<(String, Option<String>)>),
}

/// One call in a tree.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) callee: Callee,
    /// The call that made it. The root has none.
    pub(super) call: Option<CallId>,
    pub(super) children: Vec<usize>,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The result register, if it was seen to return.
    pub(super) result: Option<u64>,
    /// The marks of its own function that it passed, in order, if that has steps.
    pub(super) passed: Vec<Sighting>,
    /// How many marks fired during it.
    pub(super) probe_hits: u64,
    /// Whether some of its calls or marks were left out for lack of room.
    pub(super) is_cut: bool,
    /// Whether a mark of its own function has fired where the call went, and not under a wrapper.
    pub(super) has_run: bool,
}

/// A call that has not returned.
#[derive(Debug)]
struct Frame {
    /// Its index among the nodes. It has none if it is below the last level, or found no room.
    node: Option<usize>,
    /// The function whose marks are its own.
    function: Option<FunctionId>,
    /// The call that made it, unless it is the root or a tail call. Those end with their callers.
    call: Option<CallId>,
    /// The stack pointer at that call, or else the `base` of the frame before.
    base: i64,
    hits_at_start: u64,
}

#[derive(Debug)]
pub(super) struct Growing {
    /// The calls in the order in which they began. The first is the root.
    pub(super) nodes: Vec<Node>,
    frames: Vec<Frame>,
    /// The stack pointer at the root's entry.
    pub(super) position: i64,
    /// The context that the call is in. That is the root's, until the call changes it itself.
    interrupts: Interrupts,
    /// The function and the stack pointer of the latest mark that was an innermost call's own.
    latest: (FunctionId, i64),
    /// How many marks have fired on its stack.
    pub(super) hits: u64,
    /// How many calls and passed marks it holds.
    pub(super) size: usize,
}

impl Growing {
    /// Starts at the mark on a root's entry, which must then be given to [`Self::take`] too.
    pub(super) fn new(root: FunctionId, entry: &MarkRecord) -> Self {
        let frame = Frame {
            node: Some(0),
            function: Some(root),
            call: None,
            base: entry.position,
            hits_at_start: 0,
        };

        Self {
            nodes: vec![Node::new(Callee::Planned(root), None, entry.time)],
            frames: vec![frame],
            position: entry.position,
            interrupts: entry.interrupts,
            latest: (root, entry.position),
            hits: 0,
            size: 1,
        }
    }

    /// Whether the root has jumped to another function, which will return in its place.
    pub(super) fn is_in_tail_call(&self) -> bool {
        self.frames.get(1).is_some_and(|frame| frame.call.is_none())
    }

    /// Takes in the next mark of its thread. `callee` is where the mark's call goes, if it makes
    /// one. Returns whether the mark fired under the root.
    pub(super) fn take(
        &mut self,
        plan: &MarkPlan,
        record: &MarkRecord,
        callee: Option<&Callee>,
    ) -> bool {
        if record.position > self.position {
            return false;
        }

        // Only the kernel's records have flags that can be trusted.
        if plan.is_kernel() && record.interrupts.differ_from(self.interrupts) {
            if !self.has_changed_context(plan, record) {
                return false;
            }
            self.interrupts = record.interrupts;
        }

        let mark = &plan.marks[record.mark];
        self.end_calls(plan, mark, record);
        self.hits += 1;

        let Some(frame) = self.frames.last() else {
            return true;
        };
        let is_on_other_stack =
            plan.is_kernel() && frame.base.saturating_sub(record.position) > LARGEST_KERNEL_FRAME;
        if let Some(node) = frame.node
            && frame.function == Some(mark.function)
            && !is_on_other_stack
        {
            self.latest = (mark.function, record.position);
            self.nodes[node].has_run |= frame.is_just_entered(plan, record);
            self.pass(plan, node, record);
            if let (Some(call), Some(callee)) = (mark.call_made(record.tested), callee) {
                self.begin_call(plan, node, call, callee, record);
            }
        }
        true
    }

    /// Whether a mark with other flags is the call's own all the same, and not an interrupt's.
    ///
    /// An interrupt runs further down the stack than what it interrupts, or on another stack. So it
    /// never has the stack pointer of the latest mark, or of the call that is under way.
    fn has_changed_context(&self, plan: &MarkPlan, record: &MarkRecord) -> bool {
        let mark = &plan.marks[record.mark];
        let call = self.frames.iter().rfind(|frame| frame.call.is_some());
        let is_return =
            call.is_some_and(|frame| frame.call == mark.returns && frame.base == record.position);
        if is_return || self.latest == (mark.function, record.position) {
            return true;
        }

        self.frames.last().is_some_and(|frame| {
            let below = frame.base.saturating_sub(record.position);
            frame.function == Some(mark.function)
                && (0..=LARGEST_KERNEL_FRAME).contains(&below)
                && CHANGE_CONTEXT.contains(&plan.functions[mark.function].name.as_str())
        })
    }

    /// Ends the root, and whatever is still under way in it.
    pub(super) fn finish(&mut self, time: u64, result: u64) {
        if let Some(first_call) = self.frames.iter().position(|frame| frame.call.is_some()) {
            self.end_from(first_call, time, None);
        }
        self.end_from(0, time, Some(result));
    }

    /// Ends the calls that a mark shows to be over.
    fn end_calls(&mut self, plan: &MarkPlan, mark: &Mark, record: &MarkRecord) {
        while let Some(index) = self.frames.iter().rposition(|frame| frame.call.is_some()) {
            let frame = &self.frames[index];
            let is_in_caller = self.frames[index - 1].function == Some(mark.function);

            let is_over = record.position > frame.base
                || (record.position == frame.base && is_in_caller && has_own_frame(plan, mark));
            if !is_over {
                return;
            }

            // After an exception, the same call may return in a caller that is further up. The
            // kernel has no exceptions, and on ppc64le its mark may come after the frame is popped.
            let outer = self.frames[..index]
                .iter()
                .rfind(|each| each.call.is_some());
            let has_returned = mark.returns == frame.call
                && outer.is_none_or(|outer| {
                    record.position < outer.base
                        || (plan.is_kernel() && record.position == outer.base)
                });

            self.end_from(index, record.time, has_returned.then_some(record.result));
            if has_returned {
                return;
            }
        }
    }

    /// Ends a frame, and the tail calls that it has made.
    fn end_from(&mut self, index: usize, time: u64, result: Option<u64>) {
        for frame in self.frames.drain(index..) {
            if let Some(node) = frame.node {
                let node = &mut self.nodes[node];
                node.end = time;
                node.result = result;
                node.probe_hits = self.hits - frame.hits_at_start;
            }
        }
    }

    fn pass(&mut self, plan: &MarkPlan, node: usize, record: &MarkRecord) {
        let mark = &plan.marks[record.mark];
        let has_steps = matches!(plan.functions[mark.function].steps, Some(Ok(_)));
        if !has_steps || !self.make_room(node) {
            return;
        }

        self.nodes[node].passed.push(Sighting {
            mark: mark.address,
            position: record.position,
            callee: None,
        });
    }

    fn begin_call(
        &mut self,
        plan: &MarkPlan,
        caller: usize,
        call: CallId,
        callee: &Callee,
        record: &MarkRecord,
    ) {
        // A call that is not shown still gets a frame, which hides the marks below it.
        let is_shown = self.frames.len() <= plan.depth && self.make_room(caller);
        let node = is_shown.then_some(self.nodes.len());
        if let Some(node) = node {
            self.nodes
                .push(Node::new(callee.clone(), Some(call), record.time));

            let caller = &mut self.nodes[caller];
            if let Some(sighting) = caller.passed.last_mut() {
                sighting.callee = Some(caller.children.len());
            }
            caller.children.push(node);
        }

        let mut frame = Frame {
            node,
            function: callee.planned(),
            call: Some(call),
            base: record
                .position
                .saturating_sub(plan.marks[record.mark].frame_size),
            hits_at_start: self.hits - 1,
        };
        if plan.calls[call].is_tail {
            frame.call = None;
            frame.base = self.frames.last().map_or(self.position, |last| last.base);
        }
        self.frames.push(frame);
    }

    /// Counts one more call or mark of a node, or else notes that the node is cut.
    fn make_room(&mut self, node: usize) -> bool {
        if self.size == MAX_SIZE {
            self.nodes[node].is_cut = true;
            return false;
        }
        self.size += 1;
        true
    }
}

/// Whether a mark's stack pointer is surely below that of the call that led to its function.
///
/// Where the return address is in a register, a function starts and ends with its caller's stack
/// pointer. But it must have made a frame before it calls anything, and it still has that frame when
/// an exception brings it to a landing pad.
fn has_own_frame(plan: &MarkPlan, mark: &Mark) -> bool {
    let return_address = plan.arch.0.facts().frame.return_address;
    let steps = &plan.functions[mark.function].steps;

    matches!(return_address, ReturnAddress::Stack)
        || (mark.returns.is_some() && !mark.is_past_frame)
        || (mark.frame_size == 0 && plan.call_at(mark).is_some_and(|call| !call.is_tail))
        || matches!(steps, Some(Ok(map)) if map.is_landing_pad(mark.address))
}

impl Frame {
    /// Whether the stack holds no more than the return address of this call. A preloaded wrapper
    /// that calls on to the real function has a frame of its own in between.
    fn is_just_entered(&self, plan: &MarkPlan, record: &MarkRecord) -> bool {
        // The stack pointer at a tail call is not kept, so a wrapper behind one is not seen.
        let is_tail_call = self.call.is_none();
        let word = plan.arch.0.facts().width.bytes() as i64;

        is_tail_call || self.base.saturating_sub(record.position) <= word
    }
}

impl Callee {
    pub(super) fn planned(&self) -> Option<FunctionId> {
        match self {
            Self::Planned(function) => Some(*function),
            Self::Other(_) => None,
        }
    }

    pub(super) fn known_in_advance(callee: &MarkedCallee) -> Option<Self> {
        match callee {
            MarkedCallee::Function(function) => Some(Self::Planned(*function)),
            MarkedCallee::Pointer { target: None, .. } => Some(Self::other("(unknown)", None)),
            MarkedCallee::Pointer { .. } => None,
        }
    }

    pub(super) fn other(name: impl Into<String>, file: Option<String>) -> Self {
        Self::Other(Arc::new((name.into(), file)))
    }
}

impl Node {
    fn new(callee: Callee, call: Option<CallId>, start: u64) -> Self {
        Self {
            callee,
            call,
            children: Vec::new(),
            start,
            end: start,
            result: None,
            passed: Vec::new(),
            probe_hits: 0,
            is_cut: false,
            has_run: false,
        }
    }
}
