//! The reader's steps for an event that has waypoints: each record goes through `pairing`, and each
//! call that comes out of that is a hit.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::calls::Call;
use super::column::Firing;
use super::pairing::Ended;
use super::{Item, Reader};
use crate::base::address::RuntimeAddress;
use crate::formats::perfdata::HeldSample;

impl Reader {
    /// Notes that from this time on, every probe of the trace is enabled.
    pub(in crate::tracefs) fn note_complete(&mut self, time: Duration) {
        self.pairing.complete_since = time.as_nanos() as u64;
    }

    /// Takes in the record of a waypoint, from the event at the entry or from the user's own.
    pub(super) fn pass(
        &mut self,
        index: usize,
        is_entry_event: bool,
        firing: Firing<'_>,
        thread: u32,
        sample: Option<&Arc<HeldSample>>,
    ) -> Ended {
        if self.is_unwanted(index, thread) {
            return Ended::Nothing;
        }

        let Some(waypoints) = &self.layouts[index].waypoints else {
            return Ended::Nothing;
        };
        let slots = if is_entry_event {
            waypoints.entry_slots()
        } else {
            &waypoints.own
        };
        let Some(passage) = waypoints.passage(slots, index, firing, thread, &mut self.threads)
        else {
            return Ended::Nothing;
        };

        // After a tail call from a function that has a return probe, the caller is a trampoline.
        let caller = || {
            let address = RuntimeAddress(slots.caller.word(firing.bytes)?);
            let stack_pointer = RuntimeAddress(slots.stack_pointer.word(firing.bytes)?);
            self.trampolines
                .real_caller(address, thread, stack_pointer, &self.calls)
        };
        self.pairing.pass(passage, || Call {
            time: firing.time,
            cpu: firing.cpu,
            bytes: firing.bytes.into(),
            sample: sample.cloned(),
            caller: caller(),
        })
    }

    /// Passes on a hit for each call that the record `own` has ended, the innermost first.
    pub(super) fn show_returns(
        &mut self,
        index: usize,
        own: Firing<'_>,
        thread: u32,
        ended: Ended,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match ended {
            Ended::Nothing => ControlFlow::Continue(()),
            Ended::Unpaired => self.show_hit(index, own, thread, None, None, each),
            Ended::Calls(calls) => {
                for call in calls.into_iter().rev() {
                    self.show_hit(index, own, thread, None, Some(call), each)?;
                }
                ControlFlow::Continue(())
            }
        }
    }
}
