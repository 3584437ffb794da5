//! Turns the marks that one call has passed into the lines that it ran.
//!
//! `path.rs` fills in the code between the marks, and `choice.rs` finds the line at which a failed
//! call chose its error. Whatever the marks do not prove is left out, and the call says so.

mod choice;
mod path;
#[cfg(test)]
mod tests;

use choice::Origin;
use path::{Path, Visit};

use crate::base::address::LinkAddress;
use crate::event::{Act, LineId, StepMap};
use crate::tracefs::{Call, ErrorSource, Step, Unseen};

const UNKNOWN_FRAME: &str =
    "it is recursive and has no unwind table, so lines of an inner call may be taken for its own";

/// The most steps of a root, and the most of all the calls below it together.
pub(super) const MAX_STEPS: usize = 100_000;
/// How many steps back the start of the current line is looked for.
const MAX_INLINED_STEPS: usize = 256;

/// A mark that a call has passed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sighting {
    pub(super) mark: LinkAddress,
    /// The stack pointer there.
    pub(super) position: i64,
    /// The index of the call that was made there, among those that are shown.
    pub(super) callee: Option<usize>,
}

/// Gives a call its steps, and tells its callees which step made them. `is_whole` says whether the
/// sightings go on until its return, and `room` how many steps it may have.
///
/// The call must already have its `errno`, and whatever else is known to be `unseen`.
pub(super) fn add_steps(
    call: &mut Call,
    map: &StepMap,
    sightings: &[Sighting],
    is_whole: bool,
    room: usize,
) {
    // After a lost record, two marks that seem consecutive could be joined by a path never taken.
    if call.unseen.contains(&Unseen::Lost) {
        return;
    }

    let (own, recursion_doubt) = without_recursion(map, sightings);
    let path = Path::through(map, &own, is_whole);
    let errno = call.errno.or(call.possible_errno);
    let choice = errno.and_then(|errno| choice::find(map, &path, errno));
    let origin = errno.and_then(|errno| choice::origin(map, &path, errno));
    if origin == Some(Origin::Constant) {
        call.error_source = Some(ErrorSource::Own);
    }

    let mut lines = Lines {
        room,
        ..Lines::default()
    };
    let mut next_callee = None;
    for (index, visit) in path.visits.iter().enumerate() {
        // The mark of a call may be on an instruction before it.
        next_callee = visit.callee.or(next_callee);

        for (position, act) in acts_of(map, visit).iter().enumerate() {
            match *act {
                Act::Line(line) => lines.push(line),
                Act::Resume(line) if lines.current(map, line).is_some() => lines.push(line),
                _ => {}
            }
            if let Some(choice) = choice.filter(|choice| choice.at == (index, position)) {
                lines.choose(map, choice.line);
            }

            if matches!(act, Act::Call { .. } | Act::TailCall(_))
                && let Some(number) = next_callee.take()
                && let Some(callee) = call.calls.get_mut(number)
            {
                callee.caller_step = lines.last_index();

                // A callee with another result shows that the error has been followed wrongly.
                let fits = callee.may_hide_error || callee.errno.or(callee.possible_errno) == errno;
                if fits && origin == Some(Origin::Call((index, position))) {
                    call.error_source = Some(ErrorSource::Callee(number));
                }
            }
        }

        // A call that is in the gap must not be taken for the next one.
        if visit.precedes_gap {
            next_callee = None;
        }
    }

    let doubts = path
        .visits
        .iter()
        .map(|visit| map.stretches[visit.stretch].doubt);
    let doubts = doubts.chain([recursion_doubt, map.doubt]).flatten();
    let too_long = lines.is_cut.then_some(Unseen::TooLong);
    let inexact = doubts.map(|doubt| Unseen::Inexact(doubt.into()));
    for unseen in path.unseen.iter().cloned().chain(too_long).chain(inexact) {
        if !call.unseen.contains(&unseen) {
            call.unseen.push(unseen);
        }
    }

    call.steps = Some(lines.into_steps(map));
}

/// Leaves out the marks of recursive calls, which a call is given if its own calls have no marks.
/// Such a call starts at the entry, further down the stack, and lasts until a mark is above that.
///
/// It also returns the reason why the marks may have been told apart wrongly, if there is one.
fn without_recursion(
    map: &StepMap,
    sightings: &[Sighting],
) -> (Vec<Sighting>, Option<&'static str>) {
    let mut doubt = None;
    let mut own_entry = None;
    let mut inner_entry = None;
    let mut own = Vec::new();

    for &sighting in sightings {
        let is_entry = map.entry_mark == Some(sighting.mark);
        let may_be_frameless = is_entry || map.frameless.contains(&sighting.mark);
        let is_inside = |entry: &i64| {
            sighting.position < *entry || (sighting.position == *entry && may_be_frameless)
        };

        if inner_entry == Some(sighting.position) && map.unknown_frames.contains(&sighting.mark) {
            doubt = Some(UNKNOWN_FRAME);
        }

        inner_entry = inner_entry.filter(is_inside);
        if is_entry && sighting.position < *own_entry.get_or_insert(sighting.position) {
            inner_entry.get_or_insert(sighting.position);
        }
        if inner_entry.is_none() {
            own.push(sighting);
        }
    }

    (own, doubt)
}

/// What a visit is known to have done. One that was left midway got no further than its first call.
fn acts_of<'m>(map: &'m StepMap, visit: &Visit) -> &'m [Act] {
    let acts = &map.stretches[visit.stretch].acts;
    let first_call = || acts.iter().position(|act| matches!(act, Act::Call { .. }));

    match visit.is_whole {
        true => acts,
        false => &acts[..first_call().map_or(acts.len(), |call| call + 1)],
    }
}

/// The lines of a call so far, with no line twice in a row.
#[derive(Default)]
struct Lines {
    ids: Vec<LineId>,
    /// How many there may be.
    room: usize,
    /// The index of the one that chose the error.
    chosen: Option<usize>,
    is_cut: bool,
}

impl Lines {
    fn push(&mut self, line: LineId) {
        if self.ids.last() == Some(&line) {
            return;
        }

        if self.ids.len() < self.room {
            self.ids.push(line);
        } else {
            self.is_cut = true;
        }
    }

    fn last_index(&self) -> Option<usize> {
        self.ids.len().checked_sub(1).filter(|_| !self.is_cut)
    }

    /// The index of a line, if it is the latest of its function. The lines of the functions that
    /// are inlined in it may have come since.
    fn current(&self, map: &StepMap, line: LineId) -> Option<usize> {
        let function = &map.lines[line.0].inlined;
        let is_in_function = |id: &LineId| map.lines[id.0].inlined == *function;

        let mut recent = self.ids.iter().enumerate().rev().take(MAX_INLINED_STEPS);
        let (index, &latest) = recent.find(|(_, id)| is_in_function(id))?;
        (latest == line && !self.is_cut).then_some(index)
    }

    /// Marks a line that is running now. If it has no step, as when GCC has dropped its marker, it
    /// gets one.
    fn choose(&mut self, map: &StepMap, line: LineId) {
        self.chosen = self.current(map, line).or_else(|| {
            self.push(line);
            self.last_index()
        });
    }

    fn into_steps(self, map: &StepMap) -> Vec<Step> {
        let step = |(index, id): (usize, &LineId)| {
            let line = map.lines[id.0].clone();
            Step {
                source: line.source,
                inlined: line.inlined,
                text: line.text,
                is_last_branch: self.chosen == Some(index),
            }
        };

        self.ids.iter().enumerate().map(step).collect()
    }
}
