//! Builds each hit's [`Call`] from the marks that fired during it.
//!
//! A mark on a root's entry starts a tree, which takes the marks of its thread or goroutine until
//! the root returns. Every call of a root has a tree of its own. So an inner call of a recursive
//! root is a hit, and is also in the trees of the calls around it, as far as their depth goes.
//!
//! - `growing` follows the marks of one call, and `targets` finds where each call goes.
//! - `calls` makes the result.
//! - `cost` estimates what a mark costs, and notices a trace that is too hot.
//! - `shadow_stacks` refuses a trace whose marks would kill a process.

mod calls;
mod cost;
mod growing;
pub(super) mod shadow_stacks;
mod targets;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use calls::Finished;
use cost::{Estimate, Reading, Watch};
use growing::Growing;
use rustc_hash::FxHashMap;
pub(super) use targets::Named;
use targets::Targets;

use crate::base::address::RuntimeAddress;
use crate::base::error::Result;
use crate::event::{EventName, FunctionId, MarkPlan};
use crate::probe::plan::Outcome;
use crate::tracefs::{Call, Hit, MarkCounts, MarkRecord, RootCall, Strand, Unseen};

/// The most calls and marks that all growing trees hold together. A tree counts for some more.
const MAX_TOTAL_SIZE: usize = 1 << 20;
const SIZE_OF_EMPTY_TREE: usize = 4;
/// That total is checked each time that this many marks have been given to trees.
const MARKS_BETWEEN_CHECKS: u64 = 1 << 16;

/// What the probes inside the calls of a trace have done.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TreeTotals {
    /// How many there are.
    pub probes: usize,
    /// What one hit of them costs at least, if enough have fired to tell.
    pub probe_cost: Option<Duration>,
    /// How often they fired during the calls that were shown.
    pub probe_hits: u64,
    /// The sum of the times of those calls.
    pub latency: Duration,
    /// How often a kprobe among them could not fire, in any process.
    pub missed: u64,
}

/// A root: the number of its plan, its function there, and which of that function's events it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Root {
    plan: usize,
    function: FunctionId,
    event: usize,
}

/// The trees that are growing on one thread or goroutine.
#[derive(Default)]
struct Grove {
    /// The latest is last.
    trees: Vec<(Root, Growing)>,
}

pub(super) struct Trees {
    plans: Vec<Arc<MarkPlan>>,
    /// One for each plan.
    targets: Vec<Targets>,
    groves: FxHashMap<Strand, Grove>,
    /// The end of the latest gap in the records.
    lost_until: u64,
    /// How many marks have fired under a root.
    used: u64,
    /// How many times a tree has been given a mark since the total size was checked.
    since_check: u64,
    estimate: Estimate,
    watch: Watch,
    totals: TreeTotals,
}

impl Trees {
    /// Returns `None` if the outcomes have no marks.
    pub(super) fn planned(outcomes: &[Outcome]) -> Option<Self> {
        let mut plans = Vec::new();
        for plan in outcomes.iter().filter_map(|each| each.marks.as_ref()) {
            if !plans.iter().any(|known| Arc::ptr_eq(known, plan)) {
                plans.push(plan.clone());
            }
        }

        (!plans.is_empty()).then(|| Self::new(plans))
    }

    fn new(plans: Vec<Arc<MarkPlan>>) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);

        Self {
            targets: plans.iter().map(|plan| Targets::new(plan)).collect(),
            groves: FxHashMap::default(),
            lost_until: 0,
            used: 0,
            since_check: 0,
            estimate: Estimate::default(),
            watch: Watch::new(cpus),
            totals: TreeTotals {
                probes: plans.iter().map(|plan| plan.marks.len()).sum(),
                ..TreeTotals::default()
            },
            plans,
        }
    }

    pub(super) fn plans(&self) -> Vec<&MarkPlan> {
        self.plans.iter().map(Arc::as_ref).collect()
    }

    /// Takes in the next mark. `name` gives the function at an address of the kernel, if its first
    /// argument is true, and otherwise of the mark's process.
    pub(super) fn take_mark(
        &mut self,
        record: &MarkRecord,
        name: impl FnOnce(bool, RuntimeAddress) -> Option<Named>,
    ) {
        let plan = &self.plans[record.plan];
        let Some(mark) = plan.marks.get(record.mark) else {
            return;
        };

        self.estimate.see(record.strand, record.time);
        if mark.is_entry && record.time >= self.lost_until {
            let grove = self.groves.entry(record.strand).or_default();
            grove.enter(plan, mark.function, record);
        }
        let Some(grove) = self.groves.get_mut(&record.strand) else {
            return;
        };

        let name = |address| name(plan.is_kernel(), address);
        let callee = self.targets[record.plan].callee(plan, record, name);
        let mut is_used = false;
        for (root, tree) in &mut grove.trees {
            if root.plan == record.plan {
                is_used |= tree.take(plan, record, callee.as_ref());
                self.since_check += 1;
            }
        }

        self.used += u64::from(is_used);
        if self.since_check >= MARKS_BETWEEN_CHECKS {
            self.bound_memory();
        }
    }

    /// Gives a root's hit its call.
    pub(super) fn complete(&mut self, hit: &mut Hit, ended: Option<RootCall>) {
        let Some(ended) = ended else {
            return hit.call = None;
        };

        let end = hit.time.as_nanos() as u64;
        let mut call = match self.remove(&hit.event, ended) {
            Some((root, tree)) => self.finish(root, tree, ended, end),
            None => self.without_marks(&hit.event),
        };

        call.start = Duration::from_nanos(ended.began);
        call.latency = hit.time.saturating_sub(call.start);
        call.probe_cost = self.estimate.cost();

        self.totals.probe_hits += call.probe_hits;
        self.totals.latency += call.latency;
        hit.call = Some(Box::new(call));
    }

    /// Drops the tree of a call that gives no hit.
    pub(super) fn leave_out(&mut self, event: &EventName, ended: RootCall) {
        self.remove(event, ended);
    }

    /// Drops every tree, since records have been lost from now until `time`.
    pub(super) fn lose_until(&mut self, time: Duration) {
        self.groves.clear();
        self.lost_until = self.lost_until.max(time.as_nanos() as u64);
    }

    fn remove(&mut self, event: &EventName, ended: RootCall) -> Option<(Root, Growing)> {
        let grove = self.groves.get_mut(&ended.strand)?;
        let index = grove.trees.iter().rposition(|(root, tree)| {
            let events = &self.plans[root.plan].functions[root.function].root_of;
            tree.position == ended.position && events[root.event] == *event
        })?;
        let (root, tree) = grove.trees.remove(index);

        // Later calls further down the stack were inside this one, and will never return.
        let is_abandoned =
            |(other, inner): &mut (Root, Growing)| *other == root && inner.position < tree.position;
        grove.trees.extract_if(index.., is_abandoned).for_each(drop);

        if grove.trees.is_empty() {
            self.groves.remove(&ended.strand);
        }
        Some((root, tree))
    }

    fn finish(&self, root: Root, mut tree: Growing, ended: RootCall, end: u64) -> Call {
        let plan = &self.plans[root.plan];
        let function = &plan.functions[root.function];
        tree.finish(end, ended.result);

        // An abandoned call at the same place looks like an earlier round of the loop.
        if function.loops_to_entry {
            let mut children = std::mem::take(&mut tree.nodes[0].children);
            children.retain(|&child| tree.nodes[child].start >= ended.began);
            tree.nodes[0].children = children;
        }

        let finished = Finished {
            plan,
            nodes: &tree.nodes,
            root_file: function.file.as_deref(),
            step_count: 0.into(),
        };
        let mut call = finished.call(0, 0);
        call.is_steps_only = plan.depth == 0;
        call.wants_steps = plan.wants_steps;

        if ended.has_moved {
            call.steps = None;
            call.error_source = None;
            let why = "it returned on another thread, whose part of the call was not followed";
            call.unseen.push(Unseen::Refused(why.into()));
        }
        call
    }

    /// The call of a root whose tree was lost, or dropped for lack of room.
    fn without_marks(&self, event: &EventName) -> Call {
        let mut functions = self.plans.iter().flat_map(|plan| &plan.functions);
        let root = functions.find(|function| function.root_of.contains(event));

        Call {
            function: root.map_or(&event.name, |root| &root.name).clone(),
            is_steps_only: self.plans.iter().all(|plan| plan.depth == 0),
            wants_steps: self.plans.iter().any(|plan| plan.wants_steps),
            unseen: vec![Unseen::Lost],
            ..Call::default()
        }
    }

    /// Drops the oldest trees while all of them hold too much. Most of those have been abandoned.
    fn bound_memory(&mut self) {
        self.since_check = 0;

        let trees = self.groves.values().flat_map(|grove| &grove.trees);
        let mut sizes: Vec<_> = trees
            .map(|(_, tree)| (tree.nodes[0].start, tree.size + SIZE_OF_EMPTY_TREE))
            .collect();
        sizes.sort_unstable();

        let mut total = 0;
        let newest_to_drop = sizes.iter().rfind(|(_, size)| {
            total += size;
            total > MAX_TOTAL_SIZE
        });
        if let Some(&(time, _)) = newest_to_drop {
            self.groves.retain(|_, grove| {
                grove.trees.retain(|(_, tree)| tree.nodes[0].start > time);
                !grove.trees.is_empty()
            });
        }
    }

    /// Notes that only chosen processes are traced.
    pub(super) fn set_scoped(&mut self) {
        self.watch.is_scoped = true;
    }

    /// Fails if the marks have been slowing the machine. It asks for the counts only now and then.
    pub(super) fn check_rate(&mut self, counts: impl FnOnce() -> Result<MarkCounts>) -> Result<()> {
        if !self.watch.is_due() {
            return Ok(());
        }

        let reading = Reading {
            hits: counts()?.hits.concat(),
            time: Instant::now(),
            used: self.used,
        };
        let Some(too_hot) = self.watch.judge(reading, self.estimate.cost()) else {
            return Ok(());
        };

        let mut marks = self.plans.iter().flat_map(|plan| &plan.marks);
        let hottest = marks.nth(too_hot.hottest);
        let place = hottest.map_or("an unknown place", |mark| &mark.label);
        Err(too_hot.error(place, self.lost_until > 0))
    }

    pub(super) fn totals(&self, counts: &MarkCounts) -> TreeTotals {
        TreeTotals {
            probe_cost: self.estimate.cost(),
            missed: counts.misses,
            ..self.totals
        }
    }
}

impl Grove {
    /// Starts a tree for each event whose root has been entered.
    fn enter(&mut self, plan: &MarkPlan, function: FunctionId, record: &MarkRecord) {
        let entered = &plan.functions[function];

        for event in 0..entered.root_of.len() {
            let root = Root {
                plan: record.plan,
                function,
                event,
            };
            let in_same_place = self
                .trees
                .iter()
                .rposition(|(other, tree)| *other == root && tree.position == record.position);

            match in_same_place {
                // A cycle of tail calls has come round, and both calls will end together.
                Some(index) if self.trees[index].1.is_in_tail_call() => {}
                Some(_) if entered.loops_to_entry => continue,
                // That call was abandoned, or Go has grown its stack and starts it again.
                Some(index) => _ = self.trees.remove(index),
                None => {}
            }
            self.trees.push((root, Growing::new(function, record)));
        }
    }
}
