//! Marks one call: where it is made, and where it returns.

use super::body::Body;
use super::{Marking, Reached};
use crate::arch::{BranchCondition, Flow, Hazard};
use crate::base::address::LinkAddress;
use crate::event::{FunctionId, Mark, MarkedCall, MarkedCallee};
use crate::probe::tree::callees::{After, CallSite, CallStart, CallTarget, Callee};

/// The most instructions that are tried for one call's return.
const MAX_RETURN_TRIES: usize = 8;

/// A place at which a call is seen to return.
#[derive(Clone, Copy)]
pub(super) struct ReturnPlace {
    pub(super) address: LinkAddress,
    /// Whether the way there from the call pops the caller's frame.
    is_past_frame: bool,
}

impl<'a> Marking<'_, 'a> {
    /// The places at which a call is seen to return, with its result.
    ///
    /// That is the instruction after it, unless that takes no probe. A jump label does not, nor on
    /// some kernels does ppc64le's `mr r31,r3`. The instructions that follow can then stand in.
    pub(super) fn return_places(
        &mut self,
        body: &Body<'a>,
        site: &CallSite<'a>,
    ) -> Result<Vec<ReturnPlace>, String> {
        let After::Returns(address) = site.after else {
            return Ok(Vec::new());
        };
        let first = ReturnPlace {
            address,
            is_past_frame: false,
        };
        let Err(refusal) = self.check(body, address) else {
            return Ok(vec![first]);
        };

        let mut places = Vec::new();
        let mut waiting = vec![first];
        for _ in 0..MAX_RETURN_TRIES {
            let Some(place) = waiting.pop() else {
                return Ok(places);
            };

            if self.check(body, place.address).is_ok() {
                places.push(place);
            } else if let Some(next) = body.past_harmless(place.address) {
                let is_past_frame = place.is_past_frame || pops_frame(body, place.address);
                waiting.extend(next.into_iter().map(|address| ReturnPlace {
                    address,
                    is_past_frame,
                }));
            } else {
                break;
            }
        }
        Err(refusal.cause().into())
    }

    /// Puts marks where the plan's next call returns.
    fn mark_return(
        &mut self,
        caller: FunctionId,
        body: &Body<'a>,
        site: &CallSite<'a>,
    ) -> Result<(), String> {
        let places = self.return_places(body, site)?;

        let mut existing = places
            .iter()
            .filter_map(|place| self.mark_ids.get(&body.spot(place.address)));
        if existing.any(|&mark| self.plan.marks[mark].returns.is_some()) {
            return Err("one probe cannot tell it from the return of another call".into());
        }

        for place in places {
            if let Some(mark) = self.mark(caller, place.address) {
                let mark = &mut self.plan.marks[mark];
                mark.returns = Some(self.plan.calls.len());
                mark.is_past_frame |= place.is_past_frame;
            }
        }
        Ok(())
    }

    /// Puts marks on a call and after it, or says why it cannot be seen.
    pub(super) fn mark_call(
        &mut self,
        caller: FunctionId,
        body: &Body<'a>,
        site: &CallSite<'a>,
    ) -> Result<(), String> {
        if site.seen_at.is_empty() {
            return Err("it takes no probe, and nothing can stand in for it".into());
        }
        if site.may_stay_inside {
            return Err("a probe cannot tell it from a jump within the function".into());
        }
        if site.seen_at.iter().any(|start| start.condition.is_none()) && is_conditional(body, site)
        {
            return Err("a probe cannot tell whether it branches".into());
        }

        for start in &site.seen_at {
            let checked = self.check(body, start.address);
            checked.map_err(|refusal| refusal.cause().to_string())?;

            let existing = self.mark_ids.get(&body.spot(start.address));
            if existing.is_some_and(|&mark| !has_room_for(&self.plan.marks[mark], start)) {
                return Err("one probe cannot tell it from the call before it".into());
            }
        }

        let call = self.plan.calls.len();
        for start in &site.seen_at {
            let Some(mark) = self.mark(caller, start.address) else {
                continue;
            };

            let mark = &mut self.plan.marks[mark];
            if mark.calls.is_some() {
                mark.calls_otherwise = Some(call);
            } else {
                mark.calls = Some(call);
                mark.condition = start.condition.clone();
                mark.frame_size = start.frame_size;
            }
        }

        let unseen_return = self.mark_return(caller, body, site).err();
        let callee = self.marked_callee(caller, body, site);
        self.plan.calls.push(MarkedCall {
            callee,
            is_tail: site.after == After::Tail,
            called_at: body.source_of(site.address),
            unseen_return,
        });
        Ok(())
    }

    fn marked_callee(
        &mut self,
        caller: FunctionId,
        body: &Body<'a>,
        site: &CallSite<'a>,
    ) -> MarkedCallee {
        let fetch = match &site.target {
            CallTarget::Known(callee) => {
                return MarkedCallee::Function(self.reach(caller, callee, 1.0));
            }
            CallTarget::Pointer { fetch } => fetch,
        };

        let candidates = self.callees.candidates(&body.binary, &body.function, site);
        if fetch.is_some() {
            let share = 1.0 / candidates.functions.len() as f64;
            for candidate in &candidates.functions {
                self.reach(caller, candidate, share);
            }
        }

        MarkedCallee::Pointer {
            target: fetch.clone(),
            result: candidates.result,
        }
    }

    fn reach(&mut self, caller: FunctionId, callee: &Callee<'a>, share: f64) -> FunctionId {
        let function = self.callee(callee);
        let is_known = |each: &Reached| each.function == function && each.share >= share;

        if !self.known[caller].reached.iter().any(is_known) {
            let may_fail = self.may_fail(function);
            self.known[caller].reached.push(Reached {
                function,
                may_fail,
                share,
            });
        }
        function
    }
}

/// Whether a mark can show one more call. One on a branch can show a call for each of its ways.
fn has_room_for(mark: &Mark, start: &CallStart) -> bool {
    let other_way = mark.condition.clone().map(BranchCondition::negated);
    let is_other_way = other_way.is_some() && other_way == start.condition;

    mark.calls.is_none() || (is_other_way && mark.calls_otherwise.is_none())
}

/// Whether a refused instruction is the `addi r1,r1,N` of a ppc64le epilogue, or its like.
fn pops_frame(body: &Body<'_>, address: LinkAddress) -> bool {
    body.instruction_at(address)
        .is_some_and(|(each, _)| each.kprobe_hazard == Some(Hazard::StackPointerIsLost))
}

fn is_conditional<'a>(body: &Body<'a>, site: &CallSite<'a>) -> bool {
    let flow = body.instruction_at(site.address).map(|(each, _)| each.flow);

    matches!(
        flow,
        Some(
            Flow::Jump {
                conditional: true,
                ..
            } | Flow::IndirectJump { conditional: true }
        )
    )
}
