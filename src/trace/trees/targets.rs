//! Finds the function to which a marked call has gone.

use rustc_hash::FxHashMap;

use super::growing::Callee;
use crate::arch::Width;
use crate::base::address::{LinkAddress, RuntimeAddress};
use crate::event::{FunctionId, MarkPlan};
use crate::tracefs::MarkRecord;

/// The function that a pointer has led to.
pub(in crate::trace) struct Named {
    pub(in crate::trace) name: String,
    /// Its module or library.
    pub(in crate::trace) file: Option<String>,
    /// In a program, the pointer's link-time address in that file.
    pub(in crate::trace) address: Option<LinkAddress>,
}

/// The functions of a plan, as a pointer may lead to them.
pub(super) struct Targets {
    /// Those that start at each address. They are several if they are in different files.
    by_start: FxHashMap<LinkAddress, Vec<FunctionId>>,
    /// By name and file. It has `None` for a name that several functions of one file have.
    by_name: FxHashMap<(String, Option<String>), Option<FunctionId>>,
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
                .or_insert((!function.has_namesake).then_some(id));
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
        let call = &plan.calls[mark.call_made(record.tested)?];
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

        let caller = &plan.functions[mark.function];
        let linked = LinkAddress(mark.address.0.wrapping_add(target.since(record.address)));

        // Without a frame, a `switch` or a computed `goto` looks like a tail call until it is made.
        let is_inside = caller.parts.iter().any(|part| part.contains(&linked));
        if call.is_tail && is_inside && caller.start != Some(linked) {
            return None;
        }

        // A file is loaded as a whole. Only a module's sections are not, so that goes by name.
        let is_loaded_whole = !plan.is_kernel() || caller.file.is_none();
        if is_loaded_whole && let Some(id) = self.starting_at(plan, linked, &caller.file) {
            return Some(Callee::Planned(id));
        }

        let Some(named) = name(target) else {
            return Some(Callee::other(target.to_string(), None));
        };
        let planned = match named.address {
            // Overloads have one name, so only the address tells them apart.
            Some(address) => self.starting_at(plan, address, &named.file),
            // In the mark's own file, a function of that name at another address is a namesake.
            None if is_loaded_whole && named.file == caller.file => None,
            None => {
                let key = (named.name.clone(), named.file.clone());
                self.by_name.get(&key).copied().flatten()
            }
        };
        Some(planned.map_or_else(|| Callee::other(named.name, named.file), Callee::Planned))
    }

    fn starting_at(
        &self,
        plan: &MarkPlan,
        start: LinkAddress,
        file: &Option<String>,
    ) -> Option<FunctionId> {
        let mut there = self.by_start.get(&start)?.iter().copied();
        there.find(|&id| plan.functions[id].file == *file)
    }
}
