//! Plans the marks that show what one call does: see [`MarkPlan`].
//!
//! To *open* a function is to put marks on its calls. The roots are opened first, and then what
//! they call, for as long as the depth and the limit on probes allow.
//!
//! - `callees` finds the calls of one function.
//! - `worth` says which functions are opened first, and which never.
//! - `marking` checks each place, and fills in the plan.
//! - This file spends the limit.

mod callees;
mod marking;
#[cfg(test)]
mod tests;
mod worth;

use std::collections::BinaryHeap;

use marking::{Marking, Reached};
use rustc_hash::FxHashMap;
use worth::{Waiting, Worth};

use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::event::{Closed, EventName, FunctionId, MarkPlan};
use crate::probe::resolve::{Resolver, Site};

/// The default limit in the kernel, where removal waits for an RCU grace period for each kprobe.
const KERNEL_PROBES: usize = 1000;
/// The default limit in a program.
const PROGRAM_PROBES: usize = 2000;

/// With steps, the calls get this many of each hundred probes before any callee gets steps.
const PERCENT_FOR_CALLS: usize = 60;

/// What to show of each call of a traced function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TreeOptions {
    /// How many levels of calls to show below it. With 0, it lists no calls.
    pub depth: usize,
    /// Whether to show the lines that each call ran.
    pub steps: bool,
    /// The most probes inside the calls of one target. `None` is the default for its kind.
    pub max_probes: Option<usize>,
}

impl Default for TreeOptions {
    fn default() -> Self {
        Self {
            depth: 3,
            steps: false,
            max_probes: None,
        }
    }
}

/// Plans the marks for all the roots of one target, which may share functions.
pub(super) struct TreePlanner<'t, 'a> {
    marking: Marking<'t, 'a>,
    options: &'t TreeOptions,
    limit: usize,
    /// The functions that have been reached, and not yet considered at that level.
    waiting: BinaryHeap<Waiting>,
    /// The least level at which each function has been considered.
    levels: FxHashMap<FunctionId, usize>,
    /// The functions that may get steps, the worthiest first.
    without_steps: Vec<Waiting>,
}

impl<'t, 'a> TreePlanner<'t, 'a> {
    pub(super) fn new(resolver: Resolver<'t, 'a>, options: &'t TreeOptions) -> Self {
        let default_limit = if resolver.target.is_kernel() {
            KERNEL_PROBES
        } else {
            PROGRAM_PROBES
        };

        Self {
            marking: Marking::new(resolver, options.depth, options.steps),
            options,
            limit: options.max_probes.unwrap_or(default_limit),
            waiting: BinaryHeap::new(),
            levels: FxHashMap::default(),
            without_steps: Vec::new(),
        }
    }

    /// Marks a root's entry and its own calls. `site` is that of its return probe, and `event` is
    /// what its hits are shown as.
    pub(super) fn add_root(
        &mut self,
        site: &Site<'a>,
        event: &EventName,
        is_unchecked: bool,
    ) -> Result<(), Finding> {
        let Some(function) = site.holder() else {
            let message = "no function is known there, so its calls cannot be found";
            return Err(Finding::error(Code::NoDebugInfo, message));
        };
        if !is_unchecked {
            worth::check_root(&self.marking.callees, &site.binary, &function)?;
        }

        let root = self.marking.function(&site.binary, &function);
        let entry = self.marking.check_entry(root)?;

        // A root that is too wide only with its steps must not use up the others' probes.
        let checkpoint = self.options.steps.then(|| self.marking.checkpoint());

        // The entry takes one probe.
        let room = self.limit.saturating_sub(1);
        if self.options.depth > 0 {
            self.marking
                .open(root, room)
                .map_err(|needed| self.too_wide(&function.name(), needed + 1))?;
        }
        if let Some(checkpoint) = checkpoint
            && let Err(needed) = self.marking.add_steps(root, true, self.limit)
        {
            self.marking.go_back_to(checkpoint);
            return Err(self.too_wide(&function.name(), needed));
        }

        self.marking.make_root(root, entry, event);
        self.waiting.push(Waiting::root(root));
        Ok(())
    }

    fn too_wide(&self, name: &str, needed: usize) -> Finding {
        let message = format!(
            "to see inside {name} takes {needed} probes, more than the limit of {}",
            self.limit
        );
        Finding::error(Code::TooManySites, message).with(Remedy::RaiseMaxProbes(needed))
    }

    /// Spends the rest of the limit below the roots.
    ///
    /// The function that chose an error is found by its call, and the line by its steps. So with
    /// steps, what can fail gets both before anything else gets either.
    pub(super) fn finish(mut self) -> MarkPlan {
        if self.options.steps {
            self.open_waiting(self.limit.saturating_mul(PERCENT_FOR_CALLS) / 100);
            self.give_steps(|function| function.worth.may_fail);
        }

        self.open_waiting(usize::MAX);
        if self.options.steps {
            self.give_steps(|_| true);
        }
        self.marking.into_plan()
    }

    /// Opens the worthiest functions, until the plan has `enough` marks.
    fn open_waiting(&mut self, enough: usize) {
        while self.marking.mark_count() <= enough
            && let Some(next) = self.waiting.pop()
        {
            let known = self.levels.get(&next.function).copied();
            if known.is_some_and(|level| level <= next.level) {
                continue;
            }
            self.levels.insert(next.function, next.level);

            if next.level > 0 && self.marking.is_hot(next.function) {
                self.marking.close(next.function, Closed::Hot);
                continue;
            }
            if known.is_none() {
                self.without_steps.push(next);
            }
            if next.level < self.options.depth {
                self.open(next);
            }
        }
    }

    fn open(&mut self, caller: Waiting) {
        if self.marking.open(caller.function, self.limit).is_err() {
            return self.marking.close(caller.function, Closed::ProbeLimit);
        }

        let reached = self.marking.reached_from(caller.function);
        let may_fail = |each: &&Reached| each.may_fail;
        let rivals = reached.iter().filter(may_fail).count();

        for callee in reached {
            self.waiting.push(Waiting {
                function: callee.function,
                level: caller.level + 1,
                worth: Worth::of_callee(caller.worth, callee.may_fail, callee.share, rivals),
            });
        }
    }

    fn give_steps(&mut self, is_wanted: impl Fn(&Waiting) -> bool) {
        for waiting in self.without_steps.extract_if(.., |each| is_wanted(each)) {
            // A function for which there is no room shows that it lacks its steps.
            _ = self.marking.add_steps(waiting.function, false, self.limit);
        }
    }
}
