//! Walks a copy of the user's stack with CFI, as `perf record --call-graph dwarf` needs.

use super::End;
use super::cache::{Cache, Chain};
use super::located::{Certainty, Located};
use super::pending::Pending;
use super::precise::Lateness;
use super::thread::SampledThread;
use super::unwinder::Unwinder;
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::formats::cfi::{Snapshot, Walker};
use crate::formats::perfdata::RawSample;

/// The least that a frame takes of the stack, if it takes any: a 32-bit return address.
const MIN_FRAME_SIZE: usize = 4;

/// An allowance for frames that take none of the copy, such as leaves and signal trampolines.
const SPARE_FRAMES: usize = 16;

impl Unwinder<'_, '_> {
    /// Appends the user's frames, and says why they end.
    pub(super) fn walk_stack<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        pending: &Pending<'_>,
        thread: &SampledThread<'_>,
        sample: &RawSample<'_>,
        chain: &mut Chain<'u>,
    ) -> End {
        let facts = thread.facts;
        let start = thread.stack_pointer;

        let mut lateness = Lateness::None;
        if sample.is_precise
            && facts.has_late_precise_registers
            && let Some(address) = sample.address
            && thread.register(facts.program_counter) == Some(address.0)
        {
            let top = thread.word(start).map(RuntimeAddress);
            lateness = self.lateness(&pending.user, address, top);
        }

        let mut stack_pointer = thread.register(facts.stack_pointer).map(RuntimeAddress);
        if lateness == Lateness::Called {
            stack_pointer = Some(start.plus(facts.width.bytes().into()));
        }

        let Some(mut walker) = Walker::new(facts, thread, stack_pointer) else {
            return End::NotRecorded;
        };

        let mut certainty = Certainty::Known;
        // A guess that leads nowhere only shows that the unwind table was needed.
        let mut if_unmapped = End::Unmapped;

        for _ in 0..thread.stack_size() / MIN_FRAME_SIZE + SPARE_FRAMES {
            if self.is_uretprobe_trampoline(&pending.user, walker.place) {
                let Some(caller) = replaced_address(pending, walker.stack_pointer()) else {
                    return End::Uretprobe;
                };
                walker.place = FrameAddress::Returning(caller);
            }

            // A return address in no mapping comes from a wrong step, so it is not a frame.
            let located = self.locate_as(cache, &pending.user, walker.place, certainty);
            if walker.place.is_return() && matches!(located.rule, Err(End::Unmapped)) {
                return if_unmapped;
            }
            if_unmapped = match located.rule {
                Err(End::NoUnwindInfo) => End::NoUnwindInfo,
                _ => End::Unmapped,
            };

            // Only the innermost frame can be late.
            let step = match std::mem::replace(&mut lateness, Lateness::None) {
                Lateness::Advanced(next) => {
                    let next = self.locate(cache, &pending.user, FrameAddress::Interrupted(next));
                    step_to_caller(&mut walker, &next)
                }
                Lateness::Returned => Err(End::Returned),
                Lateness::Called | Lateness::None => step_to_caller(&mut walker, &located),
            };
            chain.push(located);

            match step {
                Ok(next) => certainty = next,
                Err(End::StackExhausted) if walker.has_left_stack(start) => {
                    return End::OtherStack;
                }
                Err(end) => return end,
            }
        }

        // There are more frames than the copy could hold, so a damaged table leads in a circle.
        End::BadUnwindInfo
    }
}

/// The return address that a uretprobe replaced, in the call whose caller has this stack pointer.
fn replaced_address(
    pending: &Pending<'_>,
    stack_pointer: Option<RuntimeAddress>,
) -> Option<RuntimeAddress> {
    let stack_pointer = stack_pointer?;
    let mut calls = pending.replaced.iter();
    Some(
        calls
            .find(|call| call.stack_pointer == stack_pointer)?
            .address,
    )
}

/// Steps by the CFI rule. If there is none, or it is wrong, this falls back on conventions.
fn step_to_caller(
    walker: &mut Walker<'_, SampledThread<'_>>,
    located: &Located<'_>,
) -> Result<Certainty, End> {
    let step = match &located.rule {
        Ok(rule) => match walker.step(rule) {
            Err(End::BadUnwindInfo) => walker.step_by_back_chain().or(Err(End::BadUnwindInfo)),
            step => step,
        },
        Err(End::NoUnwindInfo) => walker.step_by_convention(located.offset() == Some(0)),
        Err(end) => Err(*end),
    };
    Ok(Certainty::guessed_if(step?.is_guess))
}
