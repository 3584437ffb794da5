//! Finds the line at which a failed call chose its error.
//!
//! ```c
//! err = -EINVAL;
//! if (len < 4)                    /* this line chose it */
//!         goto out;
//! ...
//! out:
//! if (file)                       /* either way, the result is the same */
//!         fput(file);
//! if (err)                        /* this only passes it on */
//!         return err;
//! ```
//!
//! The last branch of all is usually in the clean-up. So the path is read backwards, keeping track
//! of the register or the stack slot that holds the result. The branch that counts is the last one
//! whose other way could have led to another result, and that does not test the error itself. If
//! the error first comes from a call or from a conditional move, then that line chose it.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::path::{Path, Visit};
use crate::arch::{ConditionUse, Holder, Transfer};
use crate::event::{Act, LineId, StepMap};

/// The most stretches that are searched, for all the branches of one call together.
const MAX_SEARCHED: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Choice {
    /// The index of a visit in the path, and that of an act in its stretch.
    pub(super) at: (usize, usize),
    pub(super) line: LineId,
}

/// Where the number that a call has returned was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Constant,
    /// The call at this place, which is as in [`Choice::at`].
    Call((usize, usize)),
}

/// Follows the error back through every branch. Returns `None` if it was computed, or if that part
/// of the path is not known.
pub(super) fn origin(map: &StepMap, path: &Path, errno: u16) -> Option<Origin> {
    let mut holder = path.has_end.then_some(Holder::Result)?;
    let visits = path.visits.iter().enumerate().rev();

    for (index, visit) in visits.take_while(|(_, visit)| !visit.precedes_gap) {
        let is_last = index + 1 == path.visits.len();

        for (position, act) in map.stretches[visit.stretch].acts.iter().enumerate().rev() {
            let call = Some(Origin::Call((index, position)));

            match *act {
                Act::TailCall(_) if is_last => return call,
                Act::Call {
                    keeps_result: false,
                    ..
                } if holder == Holder::Result => return call,
                Act::Transfer(Transfer::Copy { from, to }, _) if to == holder => holder = from,
                Act::Transfer(Transfer::Compute(to), _) if to == holder => return None,
                Act::Transfer(Transfer::Constant(to, value), _) if to == holder => {
                    return (value == -i32::from(errno)).then_some(Origin::Constant);
                }
                _ => {}
            }
        }
    }

    None
}

/// Returns `None` if the part of the path that chose the error is not known, or has no line, or if
/// the function has nothing to choose with: neither a branch nor a conditional move.
pub(super) fn find(map: &StepMap, path: &Path, errno: u16) -> Option<Choice> {
    let choice = last_choice(map, path, errno)?;
    let (index, position) = choice.at;
    let act = map.stretches[path.visits[index].stretch].acts[position];

    let mut acts = map.stretches.iter().flat_map(|stretch| &stretch.acts);
    let could_choose = matches!(act, Act::Transfer(Transfer::Compute(_), _))
        || acts.any(|act| matches!(act, Act::Branch(_)));
    could_choose.then_some(choice)
}

fn last_choice(map: &StepMap, path: &Path, errno: u16) -> Option<Choice> {
    if !path.has_end {
        return None;
    }

    let mut search = Search {
        map,
        error: -i32::from(errno),
        budget: MAX_SEARCHED,
    };
    // This is `None` before the instruction that loaded the error as a constant.
    let mut holder = Some(Holder::Result);
    let mut load = None;

    for (index, visit) in path.visits.iter().enumerate().rev() {
        let acts = &map.stretches[visit.stretch].acts;
        let taken = path.visits.get(index + 1).map(|next| next.stretch);
        if !visit.is_whole {
            return load;
        }

        for (position, act) in acts.iter().enumerate().rev() {
            let here = |line: Option<LineId>| {
                let at = (index, position);
                line.map(|line| Choice { at, line })
            };

            match *act {
                Act::TailCall(line) if taken.is_none() => return here(line),
                Act::Call {
                    line,
                    keeps_result: false,
                } if holder == Some(Holder::Result) => return here(line),
                Act::Transfer(Transfer::Compute(to), line) if holder == Some(to) => {
                    return here(line);
                }
                Act::Transfer(Transfer::Copy { from, to }, _) if holder == Some(to) => {
                    holder = Some(from);
                }
                Act::Transfer(Transfer::Constant(to, value), line) if holder == Some(to) => {
                    // The result is not this constant, so it has been followed wrongly.
                    if value != search.error {
                        return None;
                    }
                    holder = None;
                    load = here(line);
                }
                Act::Branch(line) => {
                    // Before a gap, which way was taken is not known, so all of them are tried.
                    let taken = taken.map_or(Way::Out, Way::To);
                    let taken = (!visit.precedes_gap).then_some(taken);
                    let lead_up = lead_up(map, path, index);
                    if search.could_differ(visit.stretch, &lead_up, taken, holder)? {
                        return if visit.precedes_gap {
                            load
                        } else {
                            here(line).or(load)
                        };
                    }
                }
                _ => {}
            }
        }
    }

    load
}

/// The acts since the branch before that of a visit. Marks cut a block into several stretches, and
/// may come between a comparison and its branch.
fn lead_up(map: &StepMap, path: &Path, index: usize) -> Vec<Act> {
    let acts_of = |visit: &Visit| &map.stretches[visit.stretch].acts;
    let has_branch = |visit: &Visit| {
        acts_of(visit)
            .iter()
            .any(|act| matches!(act, Act::Branch(_)))
    };

    let before = path.visits[..index].iter().rposition(has_branch);
    let first = before.map_or(0, |before| before + 1);
    path.visits[first..=index]
        .iter()
        .flat_map(acts_of)
        .copied()
        .collect()
}

/// A way on from the end of a stretch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    To(usize),
    Out,
}

/// What is known about the error at some point of the code.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    /// The registers and the stack slots that have it.
    holders: BTreeSet<Holder>,
    /// The condition registers that hold a comparison of it. Most machines have only number 0.
    compared_in: BTreeSet<u8>,
}

impl State {
    fn compare(&mut self, field: u8, compared: Option<Holder>) {
        if compared.is_some_and(|holder| self.holders.contains(&holder)) {
            self.compared_in.insert(field);
        } else {
            self.compared_in.remove(&field);
        }
    }
}

struct Search<'m> {
    map: &'m StepMap,
    error: i32,
    budget: usize,
}

impl Search<'_> {
    /// Whether a way out of a stretch, other than the one that was taken, can end the call with
    /// something else than the error. Returns `None` if that takes too long to tell.
    ///
    /// `acts` are those that led up to the branch, and `holder` has the error after them.
    fn could_differ(
        &mut self,
        branch: usize,
        acts: &[Act],
        taken: Option<Way>,
        holder: Option<Holder>,
    ) -> Option<bool> {
        let mut state = State::default();
        let mut since = 0;
        if let Some(holder) = holder {
            let source;
            (since, source) = source_of(acts, holder);
            state.holders.insert(source);
        }
        if self.apply(&acts[since..], &mut state) {
            return Some(false);
        }

        let mut seen = FxHashSet::default();
        let mut pending = vec![(branch, state, taken)];
        while let Some((index, state, taken)) = pending.pop() {
            let stretch = &self.map.stretches[index];
            let is_tail_call = matches!(stretch.acts.last(), Some(Act::TailCall(_)));
            let is_kept = state.holders.contains(&Holder::Result) && !is_tail_call;
            if stretch.may_leave && taken != Some(Way::Out) && !is_kept {
                return Some(true);
            }

            for &next in &stretch.next {
                if taken == Some(Way::To(next)) || !seen.insert((next, state.clone())) {
                    continue;
                }

                // What follows the trap of a BUG is unrelated code.
                if self.map.stretches[next].has_trap {
                    continue;
                }
                self.budget = self.budget.checked_sub(1)?;

                // A test of the error leads on to the code that returns it.
                let mut state = state.clone();
                if !self.apply(&self.map.stretches[next].acts, &mut state) {
                    pending.push((next, state, None));
                }
            }
        }

        Some(false)
    }

    /// Updates `state` for some acts, and returns whether those end by branching on the error.
    fn apply(&self, acts: &[Act], state: &mut State) -> bool {
        let mut tested = 0;

        for act in acts {
            let (to, has_error) = match *act {
                Act::Transfer(Transfer::Constant(to, value), _) => (to, value == self.error),
                Act::Transfer(Transfer::Copy { from, to }, _) => {
                    (to, state.holders.contains(&from))
                }
                Act::Transfer(Transfer::Compute(to), _) => (to, false),
                Act::Call {
                    keeps_result: false,
                    ..
                } => (Holder::Result, false),
                Act::Transfer(Transfer::Compare(compared), _) => {
                    state.compare(0, Some(compared));
                    continue;
                }
                Act::Condition(ConditionUse::Write { field, compared }) => {
                    state.compare(field, compared);
                    continue;
                }
                Act::Condition(ConditionUse::Read { field }) => {
                    tested = field;
                    continue;
                }
                Act::Branch(_) => return state.compared_in.contains(&tested),
                Act::Line(_) | Act::Resume(_) | Act::Call { .. } | Act::TailCall(_) => continue,
            };

            if has_error {
                state.holders.insert(to);
            } else {
                state.holders.remove(&to);
            }
        }

        false
    }
}

/// Follows a number back through some acts. Returns the index of the first act that runs after it
/// was made, and where it is by then.
fn source_of(acts: &[Act], mut holder: Holder) -> (usize, Holder) {
    for (index, act) in acts.iter().enumerate().rev() {
        match *act {
            Act::Transfer(Transfer::Copy { from, to }, _) if to == holder => holder = from,
            Act::Transfer(Transfer::Constant(to, _) | Transfer::Compute(to), _) if to == holder => {
                return (index + 1, holder);
            }
            Act::Call {
                keeps_result: false,
                ..
            } if holder == Holder::Result => return (index + 1, holder),
            _ => {}
        }
    }

    (0, holder)
}
