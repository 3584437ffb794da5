//! Finds the function to which a marked call has gone.

use rustc_hash::FxHashMap;

use super::growing::Callee;
use crate::arch::Width;
use crate::base::address::{LinkAddress, RuntimeAddress};
use crate::event::{FunctionId, MarkPlan};
use crate::tracefs::MarkRecord;

/// A function's name, with its module or library.
pub(in crate::trace) type Named = (String, Option<String>);

/// The functions of a plan, as a pointer may lead to them.
pub(super) struct Targets {
    /// Those that start at each address. They are several if they are in different files.
    by_start: FxHashMap<LinkAddress, Vec<FunctionId>>,
    /// It has `None` for a name that several functions of one file have.
    by_name: FxHashMap<Named, Option<FunctionId>>,
}

impl Targets {
    pub(super) fn new(plan: &MarkPlan) -> Self {
        let mut by_start = FxHashMap::<_, Vec<_>>::default();
        let mut by_name = FxHashMap::default();

        for (id, function) in plan.functions.iter().enumerate() {
            let Some(start) = function.start else {
                continue;
            };

            by_start.entry(start).or_default().push(id);
            by_name
                .entry((function.name.clone(), function.file.clone()))
                .and_modify(|only| *only = None)
                .or_insert(Some(id));
        }
        Self { by_start, by_name }
    }

    /// Where the call at a mark goes, if there is one and it is made. `name` is asked for an
    /// address that the plan does not explain.
    pub(super) fn callee(
        &self,
        plan: &MarkPlan,
        record: &MarkRecord,
        name: impl FnOnce(RuntimeAddress) -> Option<Named>,
    ) -> Option<Callee> {
        let mark = &plan.marks[record.mark];
        let call = plan.call_at(mark)?;
        if call.is_conditional && !mark.condition.as_ref()?.is_taken(record.tested) {
            return None;
        }
        if let Some(callee) = Callee::known_in_advance(&call.callee) {
            return Some(callee);
        }

        // A static call with no target is not made.
        if plan.is_kernel() && record.target == RuntimeAddress(0) {
            return None;
        }

        // A 64-bit kernel fetches more than a 32-bit program's pointer.
        let target = match plan.arch.0.facts().width {
            Width::Bits32 => RuntimeAddress(record.target.0 & u64::from(u32::MAX)),
            Width::Bits64 => record.target,
        };

        // A file is loaded as a whole. Only a module's sections are not, so that goes by name.
        let file = &plan.functions[mark.function].file;
        if !plan.is_kernel() || file.is_none() {
            let start = LinkAddress(mark.address.0.wrapping_add(target.since(record.address)));
            let mut there = self.by_start.get(&start).into_iter().flatten();
            if let Some(&id) = there.find(|&&id| plan.functions[id].file == *file) {
                return Some(Callee::Planned(id));
            }
        }

        let Some(named) = name(target) else {
            return Some(Callee::other(target.to_string(), None));
        };

        // In the mark's own file, a function of that name at another address is a namesake.
        let is_namesake = named.1 == *file && (!plan.is_kernel() || file.is_none());
        Some(match self.by_name.get(&named) {
            Some(&Some(id)) if !is_namesake => Callee::Planned(id),
            _ => Callee::other(named.0, named.1),
        })
    }
}
