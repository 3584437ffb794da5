//! Takes back the marks of a root that turns out not to fit.

use rustc_hash::FxHashMap;

use super::body::Spot;
use super::{Known, Marking};
use crate::event::{FunctionId, MarkId, MarkPlan};

/// What a [`Marking`] has planned at one time.
pub(in crate::probe::tree) struct Checkpoint<'a> {
    plan: MarkPlan,
    known: Vec<Known<'a>>,
    function_ids: FxHashMap<Spot<'a>, FunctionId>,
    mark_ids: FxHashMap<Spot<'a>, MarkId>,
}

impl<'a> Marking<'_, 'a> {
    pub(in crate::probe::tree) fn checkpoint(&self) -> Checkpoint<'a> {
        Checkpoint {
            plan: self.plan.clone(),
            known: self.known.clone(),
            function_ids: self.function_ids.clone(),
            mark_ids: self.mark_ids.clone(),
        }
    }

    /// Takes back all that has been planned since a checkpoint.
    pub(in crate::probe::tree) fn go_back_to(&mut self, checkpoint: Checkpoint<'a>) {
        self.plan = checkpoint.plan;
        self.known = checkpoint.known;
        self.function_ids = checkpoint.function_ids;
        self.mark_ids = checkpoint.mark_ids;
    }
}
