//! Reads the records of a tree's marks, and says which call of a root a return has ended.
//!
//! The reader makes nothing of them. It passes them on as plain data, to `trace/trees`.

use std::ops::ControlFlow;

use super::calls::Call;
use super::column::{Firing, Header};
use super::kallsyms::Kallsyms;
use super::pairing::Stack;
use super::{Item, Origin, Reader, Role};
use crate::base::address::RuntimeAddress;
use crate::binary::symbolize::Symbolizer;
use crate::event::schema::Slot;

/// The offset of `common_flags` in `struct trace_entry`.
const COMMON_FLAGS: usize = 2;

/// The bits of `enum trace_flag_type` that say what kind of interrupt is being served.
const HARDIRQ: u8 = 0x08;
const SOFTIRQ: u8 = 0x10;
const NMI: u8 = 0x40;

/// The id that the idle task has on every CPU.
const IDLE_TASK: u32 = 0;

/// Where the records of marks have each value.
#[derive(Debug)]
pub(crate) struct MarkSlots {
    pub(crate) number: Slot,
    pub(crate) address: Slot,
    pub(crate) stack_pointer: Slot,
    pub(crate) result: Slot,
    pub(crate) target: Slot,
    pub(crate) tested: Slot,
    /// The address of Go's `g`, and the top of its stack. Both are 0 outside Go code.
    pub(crate) goroutine: Option<(Slot, Slot)>,
}

/// What runs a call from its entry to its return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Strand {
    Thread(u32),
    /// The idle task of a CPU.
    Idle(u32),
    /// By the process, and the address of the goroutine's `g`.
    Goroutine(u32, u64),
}

/// Which interrupts a record's CPU was serving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interrupts {
    pub(crate) is_soft: bool,
    /// On x86, exc_int3() enters as an NMI does, which hides whether it is in a hard interrupt.
    pub(crate) is_hard: Option<bool>,
}

/// One firing of a mark.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MarkRecord {
    /// The number of its plan in the trace, and its own number in that plan.
    pub(crate) plan: usize,
    pub(crate) mark: usize,
    pub(crate) time: u64,
    pub(crate) thread: u32,
    pub(crate) strand: Strand,
    pub(crate) interrupts: Interrupts,
    /// The stack pointer. In Go it counts from the top of the stack, since stacks move.
    pub(crate) position: i64,
    pub(crate) address: RuntimeAddress,
    pub(crate) result: u64,
    pub(crate) target: RuntimeAddress,
    pub(crate) tested: u64,
}

/// A call of a root that has returned, by what was recorded at its entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RootCall {
    pub(crate) strand: Strand,
    /// As [`MarkRecord::position`].
    pub(crate) position: i64,
    pub(crate) began: u64,
    /// The result register at its return.
    pub(crate) result: u64,
    /// Whether a program has switched stacks, so that another thread has returned from it.
    pub(crate) has_moved: bool,
}

impl Strand {
    fn of_thread(thread: u32, cpu: u32) -> Self {
        match thread {
            IDLE_TASK => Self::Idle(cpu),
            _ => Self::Thread(thread),
        }
    }
}

impl Interrupts {
    fn of(flags: u8) -> Self {
        Self {
            is_soft: flags & SOFTIRQ != 0,
            is_hard: (flags & NMI == 0).then_some(flags & HARDIRQ != 0),
        }
    }

    /// Whether one of two records of a thread is known to be from an interrupt of the other.
    pub(crate) fn differ_from(self, other: Self) -> bool {
        let hard = self.is_hard.zip(other.is_hard);
        self.is_soft != other.is_soft || hard.is_some_and(|(one, another)| one != another)
    }
}

impl Reader {
    /// Takes on the marks of the next plan, given the id of their event.
    pub(in crate::tracefs) fn add_marks(&mut self, slots: MarkSlots, id: u16) {
        let role = Role::Marks(self.mark_slots.len());
        self.roles.add(Origin::whole(id), role);
        self.mark_slots.push(slots);
    }

    pub(super) fn read_mark(
        &mut self,
        plan: usize,
        firing: Firing<'_>,
        thread: u32,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if self.wanted.is_narrow() && self.wanted.has(self.threads.get(thread)) == Some(false) {
            return ControlFlow::Continue(());
        }

        match self.mark_record(plan, firing, thread) {
            Some(record) => each(Item::Mark(&record, KernelNames(&self.kallsyms))),
            None => ControlFlow::Continue(()),
        }
    }

    fn mark_record(&mut self, plan: usize, firing: Firing<'_>, thread: u32) -> Option<MarkRecord> {
        let slots = &self.mark_slots[plan];
        let bytes = firing.bytes;

        let mut strand = Strand::of_thread(thread, firing.cpu);
        let mut position = slots.stack_pointer.word(bytes)?;
        if let Some((g, top)) = &slots.goroutine
            && let g @ 1.. = g.word(bytes)?
        {
            let process = self.threads.get(thread).process.unwrap_or(thread);
            strand = Strand::Goroutine(process, g);
            position = position.wrapping_sub(top.word(bytes)?);
        }

        Some(MarkRecord {
            plan,
            mark: usize::try_from(slots.number.word(bytes)?).ok()?,
            time: firing.time,
            thread,
            strand,
            interrupts: Interrupts::of(*bytes.get(COMMON_FLAGS)?),
            position: position as i64,
            address: RuntimeAddress(slots.address.word(bytes)?),
            result: slots.result.word(bytes)?,
            target: RuntimeAddress(slots.target.word(bytes)?),
            tested: slots.tested.word(bytes)?,
        })
    }

    /// In a trace with marks, the call that the record `own` of a layout ends.
    pub(super) fn root_call(
        &mut self,
        index: usize,
        own: Firing<'_>,
        call: Option<&Call>,
    ) -> Option<RootCall> {
        if self.mark_slots.is_empty() {
            return None;
        }

        // A function whose first instruction is its exit has only one record.
        let layout = &self.layouts[index];
        let entry = match layout.entry {
            Some(_) => call?.firing(),
            None => own,
        };
        let thread = Header::of(entry.bytes)?.thread;

        let mut strand = Strand::of_thread(thread, entry.cpu);
        let position = match &layout.waypoints {
            Some(waypoints) => {
                let slots = waypoints.entry_slots();
                let passage = waypoints.passage(slots, index, entry, thread, &mut self.threads)?;
                if let Stack::OfGoroutine(process, g) = passage.frame.stack {
                    strand = Strand::Goroutine(process, g);
                }
                passage.frame.position
            }
            None => layout.entry.as_ref()?.stack_pointer.word(entry.bytes)?,
        };

        let has_moved = !layout.is_kernel
            && matches!(strand, Strand::Thread(_))
            && Header::of(own.bytes)?.thread != thread;

        Some(RootCall {
            strand,
            position: position as i64,
            began: entry.time,
            result: layout.result.as_ref()?.word(own.bytes)?,
            has_moved,
        })
    }
}

/// Names the running kernel's functions.
#[derive(Clone, Copy)]
pub(crate) struct KernelNames<'k>(&'k Kallsyms);

impl KernelNames<'_> {
    /// The function at an address, with its module.
    pub(crate) fn function_at(self, address: RuntimeAddress) -> Option<(String, Option<String>)> {
        let function = self.0.extent_at(address)?;
        Some((function.symbol?.into(), function.module.map(String::from)))
    }
}
