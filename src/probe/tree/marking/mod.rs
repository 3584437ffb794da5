//! Fills in a [`MarkPlan`]. Each mark is checked as any probe is, and an address gets only one.

mod body;
mod calls;
mod checkpoint;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use body::{Body, Spot};
use rustc_hash::FxHashMap;

use super::callees::{CallSite, Callee, Callees};
use super::worth;
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function, Role};
use crate::event::{
    AttachPoint, Closed, EventName, FunctionId, Mark, MarkId, MarkPlan, MarkedCallee, TreeFunction,
};
use crate::lang::display_name;
use crate::probe::attach::attach;
use crate::probe::check::{Checker, check_build, check_live_patch};
use crate::probe::resolve::Resolver;
use crate::probe::spec::Trigger;
use crate::probe::steps::{StepPlan, plan_steps};

/// A larger kernel function that is not opened is not searched to see if it calls nothing.
const LARGEST_LIKELY_LEAF: u64 = 512;

/// What is known of a function beyond what the plan has.
#[derive(Clone, Default)]
struct Known<'a> {
    body: Option<Body<'a>>,
    /// Its calls, once they have been looked for.
    sites: Option<Result<Rc<[CallSite<'a>]>, String>>,
    /// What its marked calls may lead to.
    reached: Vec<Reached>,
    /// Whether a program's loader picks it by its name, and so may pick another.
    is_imported: bool,
}

/// A function that an open one may call.
#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub(super) function: FunctionId,
    pub(super) may_fail: bool,
    /// It is 1 for a direct call, and divided among the likely targets of a pointer.
    pub(super) share: f64,
}

/// The entry of a root, where a mark may go.
pub(super) struct CheckedEntry {
    address: LinkAddress,
    is_in_loop: bool,
}

pub(super) struct Marking<'t, 'a> {
    resolver: Resolver<'t, 'a>,
    checker: Checker<'t, 'a>,
    pub(super) callees: Callees<'t, 'a>,
    plan: MarkPlan,
    /// One for each of the plan's functions.
    known: Vec<Known<'a>>,
    function_ids: FxHashMap<Spot<'a>, FunctionId>,
    mark_ids: FxHashMap<Spot<'a>, MarkId>,
    /// For each place that has been checked, how to attach to it or why it is refused.
    verdicts: FxHashMap<Spot<'a>, Result<AttachPoint, Finding>>,
    /// The shared code that the roots are in. The user wants that opened.
    shared_roots: Vec<&'static str>,
}

impl<'t, 'a> Marking<'t, 'a> {
    pub(super) fn new(resolver: Resolver<'t, 'a>, depth: usize, wants_steps: bool) -> Self {
        let target = resolver.target;
        Self {
            resolver,
            checker: Checker::new(target),
            callees: Callees::new(target),
            plan: MarkPlan {
                arch: target.architecture(),
                mechanism: target.main.mechanism,
                depth,
                wants_steps,
                marks: Vec::new(),
                functions: Vec::new(),
                calls: Vec::new(),
            },
            known: Vec::new(),
            function_ids: FxHashMap::default(),
            mark_ids: FxHashMap::default(),
            verdicts: FxHashMap::default(),
            shared_roots: Vec::new(),
        }
    }

    pub(super) fn mark_count(&self) -> usize {
        self.plan.marks.len()
    }

    pub(super) fn reached_from(&self, function: FunctionId) -> &[Reached] {
        &self.known[function].reached
    }

    /// Finishes the plan. A closed function that calls nothing is whole all the same.
    pub(super) fn into_plan(mut self) -> MarkPlan {
        let mut called = BTreeSet::new();
        for call in &self.plan.calls {
            if let MarkedCallee::Function(callee) = call.callee {
                called.insert(callee);
            }
        }

        for id in called {
            let is_worth_search = self.known[id].body.as_ref().is_some_and(|body| {
                body.binary.role == Role::Program || body.function.size() <= LARGEST_LIKELY_LEAF
            });
            if is_worth_search {
                _ = self.sites_of(id);
            }

            let is_imported = self.known[id].is_imported;
            let is_in_doubt = is_imported && !self.is_hot(id);
            let function = &mut self.plan.functions[id];

            // A root may have been opened before another was found to import it.
            function.has_witness |= is_imported && !function.root_of.is_empty();

            // Without a witness, nothing shows that the leaf which was read is the one that runs.
            if is_in_doubt && function.closed.is_some() && !function.has_witness {
                function.is_leaf = false;
            }
        }
        self.plan
    }

    /// The plan's number for a function whose code is at hand.
    pub(super) fn function(
        &mut self,
        binary: &Arc<Binary<'a>>,
        function: &Function<'a>,
    ) -> FunctionId {
        self.callee(&Callee {
            name: display_name(&function.name()).into(),
            result: self.callees.result_of(binary, function),
            body: Some((binary.clone(), function.clone())),
            is_imported: false,
        })
    }

    fn callee(&mut self, callee: &Callee<'a>) -> FunctionId {
        let next = self.plan.functions.len();
        let body = callee.body.clone();
        let body = body.map(|(binary, function)| Body { binary, function });

        let mut function = TreeFunction {
            name: callee.name.clone(),
            result: callee.result.clone(),
            closed: Some(Closed::Refused("its code is not at hand".into())),
            ..TreeFunction::default()
        };
        if let Some(body) = &body {
            let start = body.function.range.start;
            let id = *self.function_ids.entry(body.spot(start)).or_insert(next);
            if id != next {
                self.known[id].is_imported |= callee.is_imported;
                return id;
            }

            function.file = self.file_of(&body.binary);
            if function.file.is_some() && body.binary.role == Role::Program {
                function.library = Some(body.binary.path.clone());
            }
            if function.result.is_none() {
                function.possible_result =
                    self.callees.possible_result(&body.binary, &body.function);
                function.is_described = self.callees.is_described(&body.binary, &body.function);
            }
            if let (Some(symbol), false) = (body.function.symbol, body.binary.role == Role::Program)
            {
                let mut named = body.binary.symbols().named(symbol.name).into_iter();
                function.has_namesake = named.any(|other| other.address != symbol.address);
            }
            function.start = Some(start);
            function.closed = Some(Closed::Depth);
        }

        self.plan.functions.push(function);
        self.known.push(Known {
            body,
            is_imported: callee.is_imported,
            ..Known::default()
        });
        next
    }

    fn file_of(&self, binary: &Arc<Binary<'a>>) -> Option<String> {
        match binary.module() {
            Some(module) => Some(module.into()),
            None if binary.role == Role::Kernel => None,
            None if Arc::ptr_eq(binary, &self.resolver.target.main) => None,
            None => Some(binary.file_name()),
        }
    }

    fn may_fail(&self, id: FunctionId) -> bool {
        let target = self.resolver.target;
        let has_types = target.is_kernel()
            && (target.btf(&target.main).get().is_some() || target.main.dwarf().is_ok());

        // The result of a clone is not shown, but its caller may well pass it on.
        let body = self.known[id].body.as_ref();
        let declared =
            body.and_then(|body| self.callees.declared_type(&body.binary, &body.function));
        worth::may_fail(declared.as_ref(), has_types)
    }

    /// Whether so much code runs a function that it is to have no marks.
    pub(super) fn is_hot(&self, id: FunctionId) -> bool {
        let Some(Body { binary, function }) = &self.known[id].body else {
            return false;
        };

        match worth::shared_code(binary, function) {
            Some(shared) => !self.shared_roots.contains(&shared),
            None => worth::is_helper(&self.callees, binary, function, self.may_fail(id)),
        }
    }

    /// Says why a function is not opened, unless it has been.
    pub(super) fn close(&mut self, id: FunctionId, reason: Closed) {
        if let Some(closed) = &mut self.plan.functions[id].closed {
            *closed = reason;
        }
    }

    /// Checks that a function can be a root.
    pub(super) fn check_entry(&mut self, id: FunctionId) -> Result<CheckedEntry, Finding> {
        let unreadable = |why| {
            let advice = "name a file that has it, such as the kernel's boot image or vmlinux";
            Finding::error(Code::NoDebugInfo, format!("{why}; {advice}"))
        };
        let body = self.body(id).map_err(unreadable)?;
        body.goroutine()?;
        self.sites_of(id).map_err(unreadable)?;

        let near = body.site_at(body.function.range.start);
        let entry = self.resolver.start_of_calls(&near, &body.function);
        self.check(&body, entry.address)?;

        // Go starts again once it has grown the stack, but has done nothing by then.
        let findings = self.checker.findings(&entry, Trigger::Reach);
        let loops = findings.iter().any(|each| each.code == Code::LoopEntry);
        Ok(CheckedEntry {
            address: entry.address,
            is_in_loop: loops && !body.binary.is_go_code(entry.address),
        })
    }

    pub(super) fn make_root(&mut self, id: FunctionId, entry: CheckedEntry, event: &EventName) {
        if let Some(mark) = self.mark(id, entry.address) {
            self.plan.marks[mark].is_entry = true;
        }
        if let Some(Body { binary, function }) = &self.known[id].body {
            self.shared_roots
                .extend(worth::shared_code(binary, function));
        }

        let root = &mut self.plan.functions[id];
        root.loops_to_entry = entry.is_in_loop;
        if !root.root_of.contains(event) {
            root.root_of.push(event.clone());
        }
    }

    /// Puts marks on a function's calls, unless the plan would then have more than `limit`. In that
    /// case it changes nothing, and returns how many marks that would be.
    pub(super) fn open(&mut self, id: FunctionId, limit: usize) -> Result<(), usize> {
        if self.plan.functions[id].closed.is_none() {
            return Ok(());
        }
        let (body, sites) = match self.openable(id) {
            Ok(found) => found,
            Err(why) => {
                self.close(id, Closed::Refused(why));
                return Ok(());
            }
        };

        let witness = self.witness(id);
        let mut addresses = BTreeSet::from_iter(witness);
        for site in sites.iter() {
            let returns = self.return_places(&body, site).unwrap_or_default();
            addresses.extend(site.seen_at.iter().map(|start| start.address));
            addresses.extend(returns.iter().map(|place| place.address));
        }
        self.check_room(&body, addresses, limit)?;

        if self.known[id].is_imported {
            self.mark_witness(id, witness);
        }

        self.plan.functions[id].closed = None;
        for site in sites.iter() {
            if let Err(why) = self.mark_call(id, &body, site) {
                let refusal = format!(
                    "the call at {} is not seen: {why}",
                    body.label(site.address)
                );
                self.plan.functions[id].refusals.push(refusal);
            }
        }
        Ok(())
    }

    /// Where a mark can show that an imported function is the one that runs.
    fn witness(&mut self, id: FunctionId) -> Option<LinkAddress> {
        if !self.known[id].is_imported {
            return None;
        }
        Some(self.check_entry(id).ok()?.address)
    }

    /// Marks the entry of an imported function, or else notes that another copy may be the one that
    /// runs.
    fn mark_witness(&mut self, id: FunctionId, entry: Option<LinkAddress>) {
        let has_witness = entry.is_some_and(|address| self.mark(id, address).is_some());
        let function = &mut self.plan.functions[id];

        function.has_witness = has_witness;
        if !has_witness {
            let doubt = "its entry takes no probe, so another file's copy may be the one that runs";
            function.refusals.push(doubt.into());
            function.is_leaf = false;
        }
    }

    /// Gives a function the marks that its steps need. It treats `limit` as [`Self::open`] does.
    pub(super) fn add_steps(
        &mut self,
        id: FunctionId,
        is_root: bool,
        limit: usize,
    ) -> Result<(), usize> {
        if self.plan.functions[id].steps.is_some() {
            return Ok(());
        }
        let (body, steps) = match self.plan_steps(id, is_root) {
            Ok(planned) => planned,
            Err(why) => {
                self.plan.functions[id].steps = Some(Err(why));
                return Ok(());
            }
        };

        let addresses = BTreeSet::from_iter(steps.marks.into_iter().chain(steps.map.entry_mark));
        self.check_room(&body, addresses.clone(), limit)?;

        for address in addresses {
            self.mark(id, address);
        }
        if self.known[id].is_imported {
            self.mark_witness(id, steps.map.entry_mark);
        }

        self.plan.functions[id].steps = Some(Ok(steps.map));
        Ok(())
    }

    fn plan_steps(
        &mut self,
        id: FunctionId,
        is_root: bool,
    ) -> Result<(Body<'a>, StepPlan), String> {
        let (body, _) = self.openable(id)?;

        // A call that has no marks may come back into the function. Only its entry shows that, or
        // that the loader has chosen this copy of an import.
        let function = &self.plan.functions[id];
        let hides_calls = function.closed.is_some() || !function.refusals.is_empty();
        let mut entry = None;
        if is_root || self.known[id].is_imported || (hides_calls && !function.is_leaf) {
            let checked = self.check_entry(id);
            entry = Some(
                checked
                    .map_err(|refusal| refusal.cause().to_string())?
                    .address,
            );
        }

        let own = self.plan.marks.iter().filter(|mark| mark.function == id);
        let marked = Vec::from_iter(own.map(|mark| mark.address).chain(entry));
        let mut check = |address| match self.check(&body, address) {
            Ok(_) => Ok(()),
            Err(refusal) => Err(refusal.cause().into()),
        };

        let mut steps = plan_steps(&body.binary, &body.function, &marked, &mut check)?;
        steps.map.entry_mark = entry;
        Ok((body, steps))
    }

    /// Fails with the number of marks that the plan would have, if that is more than `limit`.
    fn check_room(
        &self,
        body: &Body<'a>,
        addresses: BTreeSet<LinkAddress>,
        limit: usize,
    ) -> Result<(), usize> {
        let is_new = |&address: &LinkAddress| !self.mark_ids.contains_key(&body.spot(address));
        let added = addresses.into_iter().filter(is_new).count();
        let total = self.mark_count() + added;

        if added > 0 && total > limit {
            Err(total)
        } else {
            Ok(())
        }
    }

    fn body(&self, id: FunctionId) -> Result<Body<'a>, String> {
        let body = self.known[id].body.clone();
        body.ok_or_else(|| "its code is not at hand".into())
    }

    /// A function's code and its calls, if that code is what runs and marks can follow it.
    fn openable(&mut self, id: FunctionId) -> Result<(Body<'a>, Rc<[CallSite<'a>]>), String> {
        let body = self.body(id)?;
        let target = self.resolver.target;
        let start = body.site_at(body.function.range.start);

        let mut obstacles = check_live_patch(target, &start).into_iter();
        let obstacle = obstacles
            .find(|finding| finding.code != Code::Unverified)
            .or_else(|| check_build(target, &start).filter(Finding::is_error))
            .or_else(|| body.goroutine().err());
        if let Some(obstacle) = obstacle {
            return Err(obstacle.cause().into());
        }

        Ok((body, self.sites_of(id)?))
    }

    fn sites_of(&mut self, id: FunctionId) -> Result<Rc<[CallSite<'a>]>, String> {
        if let Some(sites) = &self.known[id].sites {
            return sites.clone();
        }

        let body = self.body(id)?;
        let found = self.callees.call_sites(&body.binary, &body.function);
        if let Some(found) = &found {
            let function = &mut self.plan.functions[id];
            function.is_leaf = found.is_leaf;
            function.parts = found.parts.clone();
            if found.runs_on {
                let refusal = "it runs on into the code after it, whose calls are not seen";
                function.refusals.push(refusal.into());
            }
        }

        let unreadable = || format!("the code of {} cannot be read", body.function.name());
        let sites = found.map(|found| found.sites.into()).ok_or_else(unreadable);
        self.known[id].sites.insert(sites).clone()
    }

    /// How to attach a mark to an address, or why it is refused.
    fn check(&mut self, body: &Body<'a>, address: LinkAddress) -> Result<AttachPoint, Finding> {
        let verdict = self.verdicts.entry(body.spot(address)).or_insert_with(|| {
            let site = body.site_at(address);
            let findings = self.checker.findings(&site, Trigger::Reach);

            match findings.into_iter().find(Finding::is_error) {
                Some(refusal) => Err(refusal),
                None => Ok(attach(self.resolver.target, &site, Trigger::Reach)?.point),
            }
        });
        verdict.clone()
    }

    /// The mark at an address of a function. It is made if need be, unless the place is refused.
    fn mark(&mut self, function: FunctionId, address: LinkAddress) -> Option<MarkId> {
        let body = self.body(function).ok()?;
        if let Some(&mark) = self.mark_ids.get(&body.spot(address)) {
            return Some(mark);
        }

        let mark = Mark {
            place: self.check(&body, address).ok()?,
            address,
            label: body.label(address),
            function,
            is_entry: false,
            returns: None,
            is_past_frame: false,
            calls: None,
            condition: None,
            calls_otherwise: None,
            frame_size: 0,
            goroutine: body.goroutine().ok()?,
        };

        let id = self.plan.marks.len();
        self.plan.marks.push(mark);
        self.mark_ids.insert(body.spot(address), id);
        Some(id)
    }
}
