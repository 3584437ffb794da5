//! Pairs entries with returns, for calls that are followed by their waypoints.
//!
//! This is a state machine on plain data. It takes each [`Passage`] of a waypoint, in order of
//! time, and gives back the calls that have returned. Calls are kept by their [`Frame`]:
//!
//! - An entry opens a call there. After a tail call it joins those that are open, and after a jump
//!   back to the entry it is the same call again.
//! - A return ends all the calls of its frame.
//! - An arrival that no jump has announced is a new call. So whatever was open in that frame has
//!   been abandoned, as by an exception or `longjmp`.

use rustc_hash::FxHashMap;

use super::calls::Call;
use crate::event::{Arrival, Departure};
use crate::tracefs::pending::Beginning;

/// Past this many bytes, the older half of the calls is forgotten.
const MAX_SIZE: usize = 64 << 20;

/// A stack, which stays the same while a call is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stack {
    /// Any stack of the kernel.
    InKernel,
    OfThread(u32),
    /// Any stack of a process. No two of them have an address in common.
    InProcess(u32),
    /// By the process, and the address of the goroutine's `g`.
    OfGoroutine(u32, u64),
}

/// What all the waypoints of one call have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    pub(super) stack: Stack,
    /// The stack pointer. In Go it counts from the top of the stack.
    pub(super) position: u64,
    /// The index of the event's layout.
    pub(super) event: usize,
}

/// What happened at one waypoint.
#[derive(Clone, Copy, Debug)]
pub(super) struct Passage {
    pub(super) frame: Frame,
    pub(super) time: u64,
    pub(super) arrival: Option<Arrival>,
    /// It is `None` for a branch that was not taken, too.
    pub(super) departure: Option<Departure>,
}

/// The calls that a passage has ended.
#[derive(Debug)]
pub(super) enum Ended {
    Nothing,
    /// These calls have returned. They are several after a cycle of tail calls, the latest last.
    Calls(Vec<Call>),
    /// The traced function has returned from a call whose entry was not seen.
    Unpaired,
}

/// The calls that are under way in one frame.
#[derive(Debug, Default)]
struct Open {
    calls: Vec<Call>,
    /// The jump that has been made, and has not arrived yet.
    jump: Option<Departure>,
}

#[derive(Debug, Default)]
pub(super) struct Pairing {
    frames: FxHashMap<Frame, Open>,
    /// The sum of the sizes of their calls.
    size: usize,
    /// The end of the latest gap in the records. Entries before it are not kept.
    lost_until: u64,
    /// When the last probe was enabled. An earlier call may have returned unseen, so it never
    /// counts as unreturned.
    pub(super) complete_since: u64,
    /// How many calls are known to have ended without a return.
    abandoned: u64,
    /// How many calls were dropped for lack of room, and have not been seen to return since.
    forgotten: u64,
}

impl Pairing {
    /// Takes in the next passage. `entry` is asked for its record, if it starts a call.
    pub(super) fn pass(&mut self, passage: Passage, entry: impl FnOnce() -> Call) -> Ended {
        if let Some(arrival) = passage.arrival {
            self.arrive(passage, arrival, entry);
        }

        match passage.departure {
            None => Ended::Nothing,
            Some(jump @ (Departure::Repeat | Departure::TailCall)) => {
                if let Some(open) = self.frames.get_mut(&passage.frame) {
                    open.jump = Some(jump);
                }
                Ended::Nothing
            }
            Some(Departure::Unshown) => {
                self.close(passage.frame);
                Ended::Nothing
            }
            Some(exit @ (Departure::CalleeReturn | Departure::Return)) => {
                self.end(passage.frame, exit)
            }
        }
    }

    fn arrive(&mut self, passage: Passage, arrival: Arrival, entry: impl FnOnce() -> Call) {
        let open = self.frames.get_mut(&passage.frame);
        let jump = open.and_then(|open| open.jump.take());
        if jump.is_none() {
            let abandoned = self.close(passage.frame);
            self.abandoned += self.count(abandoned.iter());
        }

        let is_new_call = arrival == Arrival::Entry && jump != Some(Departure::Repeat);
        if !is_new_call || passage.time < self.lost_until {
            return;
        }

        let call = entry();
        self.size += call.size();
        self.frames
            .entry(passage.frame)
            .or_default()
            .calls
            .push(call);
        if self.size > MAX_SIZE {
            self.forget_older_half();
        }
    }

    fn end(&mut self, frame: Frame, exit: Departure) -> Ended {
        let calls = self.close(frame);
        if !calls.is_empty() {
            return Ended::Calls(calls);
        }

        // Someone else has called the tail callee.
        if exit == Departure::CalleeReturn {
            return Ended::Nothing;
        }

        self.forgotten = self.forgotten.saturating_sub(1);
        Ended::Unpaired
    }

    fn close(&mut self, frame: Frame) -> Vec<Call> {
        let open = self.frames.remove(&frame).unwrap_or_default();
        self.size -= open.calls.iter().map(Call::size).sum::<usize>();
        open.calls
    }

    fn open_calls(&self) -> impl Iterator<Item = &Call> {
        self.frames.values().flat_map(|open| &open.calls)
    }

    fn forget_older_half(&mut self) {
        let mut times: Vec<_> = self.open_calls().map(|call| call.time).collect();
        let before = times.len();
        let (_, &mut median, _) = times.select_nth_unstable(before / 2);

        self.frames.retain(|_, open| {
            open.calls.retain(|call| call.time > median);
            !open.calls.is_empty()
        });
        self.size = self.open_calls().map(Call::size).sum();
        self.forgotten += (before - self.open_calls().count()) as u64;
    }

    /// Forgets every call, since records have been lost from now until `time`.
    pub(super) fn lose_until(&mut self, time: u64) {
        self.frames.clear();
        self.size = 0;
        self.lost_until = self.lost_until.max(time);
    }

    /// How many calls have begun and not returned. An abandoned call is noticed only when its frame
    /// is used again, so those cannot be told from calls that are still under way.
    pub(super) fn unreturned(&self) -> u64 {
        self.abandoned + self.forgotten + self.count(self.open_calls())
    }

    /// How many of some calls would have been seen to return.
    fn count<'c>(&self, calls: impl Iterator<Item = &'c Call>) -> u64 {
        let watched = calls.filter(|call| call.time >= self.complete_since);
        watched.count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Step = (Option<Arrival>, Option<Departure>);

    const ENTER: Step = (Some(Arrival::Entry), None);
    const ENTER_CALLEE: Step = (Some(Arrival::TailCallee), None);
    const JUMP: Step = (None, Some(Departure::TailCall));
    const REPEAT: Step = (None, Some(Departure::Repeat));
    const RETURN: Step = (None, Some(Departure::Return));
    const CALLEE_RETURN: Step = (None, Some(Departure::CalleeReturn));

    /// Runs steps, each at a position on one stack. Returns when each call that returned was
    /// entered, how many returns were unpaired, and how many calls did not return.
    fn run(steps: impl IntoIterator<Item = (u64, Step)>) -> (Vec<u64>, u64, u64) {
        let mut pairing = Pairing::default();
        let mut entered = Vec::new();
        let mut unpaired = 0;

        for (time, (position, (arrival, departure))) in (0..).zip(steps) {
            let frame = Frame {
                stack: Stack::OfThread(1),
                position,
                event: 0,
            };
            let passage = Passage {
                frame,
                time,
                arrival,
                departure,
            };
            let call = || Call {
                time,
                cpu: 0,
                bytes: Box::default(),
                sample: None,
                caller: None,
            };

            match pairing.pass(passage, call) {
                Ended::Calls(calls) => entered.extend(calls.iter().rev().map(|call| call.time)),
                Ended::Unpaired => unpaired += 1,
                Ended::Nothing => {}
            }
        }
        (entered, unpaired, pairing.unreturned())
    }

    fn in_one_frame(steps: &[Step]) -> (Vec<u64>, u64, u64) {
        run(steps.iter().map(|&step| (0, step)))
    }

    #[test]
    fn recursion_is_paired_from_the_inside_out() {
        let down = (0..100).map(|depth| (depth, ENTER));
        let up = (0..100).rev().map(|depth| (depth, RETURN));

        assert_eq!(run(down.chain(up)), ((0..100).rev().collect(), 0, 0));
    }

    #[test]
    fn one_return_ends_every_call_of_a_tail_call_cycle() {
        let steps = [
            ENTER,
            JUMP,
            ENTER_CALLEE,
            JUMP,
            ENTER,
            JUMP,
            ENTER_CALLEE,
            CALLEE_RETURN,
        ];
        assert_eq!(in_one_frame(&steps), (vec![4, 0], 0, 0));
    }

    #[test]
    fn a_jump_back_to_the_entry_is_no_new_call() {
        assert_eq!(
            in_one_frame(&[ENTER, REPEAT, ENTER, RETURN]),
            (vec![0], 0, 0)
        );
    }

    #[test]
    fn an_abandoned_call_is_counted_and_never_gets_a_later_return() {
        assert_eq!(
            in_one_frame(&[ENTER, ENTER, RETURN, ENTER]),
            (vec![1], 0, 2)
        );

        let thrown_in_callee = [ENTER, JUMP, ENTER_CALLEE, ENTER_CALLEE, CALLEE_RETURN];
        assert_eq!(in_one_frame(&thrown_in_callee), (vec![], 0, 1));
    }

    #[test]
    fn an_exit_that_is_left_out_ends_its_call_in_silence() {
        let steps = [ENTER, (None, Some(Departure::Unshown)), ENTER, RETURN];
        assert_eq!(in_one_frame(&steps), (vec![2], 0, 0));
    }

    #[test]
    fn only_the_traced_function_has_unpaired_returns() {
        assert_eq!(
            in_one_frame(&[ENTER_CALLEE, CALLEE_RETURN, RETURN]),
            (vec![], 1, 0)
        );
    }
}
