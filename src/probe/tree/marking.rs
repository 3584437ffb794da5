//! Fills in a [`MarkPlan`]. Each mark is checked as any probe is, and an address gets only one.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::callees::{After, CallSite, CallTarget, Callee, Callees};
use super::worth;
use crate::arch::Register;
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function, Role};
use crate::event::{
    AttachPoint, Closed, EventName, FunctionId, Mark, MarkId, MarkPlan, MarkedCall, MarkedCallee,
    TreeFunction,
};
use crate::lang::display_name;
use crate::probe::attach::attach;
use crate::probe::check::{Checker, check_build, check_live_patch};
use crate::probe::resolve::{Resolver, Route, Site};
use crate::probe::spec::Trigger;
use crate::probe::steps::{StepPlan, plan_steps};

/// A larger kernel function that is not opened is not searched to see if it calls nothing.
const LARGEST_LIKELY_LEAF: u64 = 512;

/// An address in one of the target's binaries.
type Spot<'a> = (*const Binary<'a>, LinkAddress);

/// The code of a function of the plan.
#[derive(Clone)]
struct Body<'a> {
    binary: Arc<Binary<'a>>,
    function: Function<'a>,
}

/// What is known of a function beyond what the plan has.
#[derive(Default)]
struct Known<'a> {
    body: Option<Body<'a>>,
    /// Its calls, once they have been looked for.
    sites: Option<Result<Rc<[CallSite<'a>]>, String>>,
    /// What its marked calls may lead to.
    reached: Vec<Reached>,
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

impl<'a> Body<'a> {
    fn spot(&self, address: LinkAddress) -> Spot<'a> {
        (Arc::as_ptr(&self.binary), address)
    }

    /// How a spec would name an address in it, or in one of its cold parts.
    fn label(&self, address: LinkAddress) -> String {
        let holder = self.binary.function_at(address);
        holder.as_ref().unwrap_or(&self.function).place(address)
    }

    fn source_of(&self, address: LinkAddress) -> String {
        let line = self.binary.dwarf().ok().and_then(|dwarf| {
            let innermost = dwarf.source_frames(address).into_iter().next()?;
            innermost.line
        });
        line.map_or_else(|| self.label(address), |line| line.to_string())
    }

    /// The register that has the goroutine, if this is Go code.
    fn goroutine(&self) -> Result<Option<Register>, Finding> {
        if !self.binary.is_go_code(self.function.range.start) {
            return Ok(None);
        }

        match self.binary.facts().goroutine_register {
            Some(register) if self.binary.has_go_register_abi(&self.function) => Ok(Some(register)),
            _ => Err(Finding::error(
                Code::BadSpec,
                "this Go code does not keep its goroutine in a register, so its calls cannot be \
                 told from those of other goroutines",
            )),
        }
    }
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
                return id;
            }

            function.file = self.file_of(&body.binary);
            if function.file.is_some() && body.binary.role == Role::Program {
                function.library = Some(body.binary.path.clone());
            }
            if function.result.is_none() {
                function.possible_result =
                    self.callees.possible_result(&body.binary, &body.function);
            }
            function.start = Some(start);
            function.closed = Some(Closed::Depth);
        }

        self.plan.functions.push(function);
        self.known.push(Known {
            body,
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
        let unreadable = |why| Finding::error(Code::NoDebugInfo, format!("{why}; name its binary"));
        let body = self.body(id).map_err(unreadable)?;
        body.goroutine()?;
        self.sites_of(id).map_err(unreadable)?;

        let near = site_at(&body, body.function.range.start);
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

        let mut addresses = BTreeSet::new();
        for site in sites.iter() {
            addresses.extend(&site.seen_at);
            if let After::Returns(address) = site.after {
                addresses.insert(address);
            }
        }
        self.check_room(&body, addresses, limit)?;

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
        self.plan.functions[id].steps = Some(Ok(steps.map));
        Ok(())
    }

    fn plan_steps(
        &mut self,
        id: FunctionId,
        is_root: bool,
    ) -> Result<(Body<'a>, StepPlan), String> {
        let (body, _) = self.openable(id)?;

        // A call that has no marks may come back into the function. Only its entry shows that.
        let function = &self.plan.functions[id];
        let hides_calls = function.closed.is_some() || !function.refusals.is_empty();
        let mut entry = None;
        if is_root || (hides_calls && !function.is_leaf) {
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
        let start = site_at(&body, body.function.range.start);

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
        self.plan.functions[id].is_leaf = found.as_ref().is_some_and(Vec::is_empty);

        let unreadable = || format!("the code of {} cannot be read", body.function.name());
        let sites = found.map(Rc::from).ok_or_else(unreadable);
        self.known[id].sites.insert(sites).clone()
    }

    fn mark_call(
        &mut self,
        caller: FunctionId,
        body: &Body<'a>,
        site: &CallSite<'a>,
    ) -> Result<(), String> {
        if site.seen_at.is_empty() {
            return Err("it takes no probe, and nothing can stand in for it".into());
        }
        for &address in &site.seen_at {
            let checked = self.check(body, address);
            checked.map_err(|refusal| refusal.cause().to_string())?;

            let existing = self.mark_ids.get(&body.spot(address));
            if existing.is_some_and(|&mark| self.plan.marks[mark].calls.is_some()) {
                return Err("one probe cannot tell it from the call before it".into());
            }
        }

        let call = self.plan.calls.len();
        for &address in &site.seen_at {
            if let Some(mark) = self.mark(caller, address) {
                let mark = &mut self.plan.marks[mark];
                mark.calls = Some(call);
                mark.condition = site.condition.clone().or(mark.condition.take());
            }
        }

        let mut unseen_return = None;
        if let After::Returns(address) = site.after {
            unseen_return = self.check(body, address).err();
            if let Some(mark) = self.mark(caller, address) {
                self.plan.marks[mark].returns = Some(call);
            }
        }

        let callee = self.marked_callee(caller, body, site);
        self.plan.calls.push(MarkedCall {
            callee,
            is_tail: site.after == After::Tail,
            is_conditional: site.condition.is_some(),
            called_at: body.source_of(site.address),
            unseen_return: unseen_return.map(|refusal| refusal.cause().into()),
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

    /// How to attach a mark to an address, or why it is refused.
    fn check(&mut self, body: &Body<'a>, address: LinkAddress) -> Result<AttachPoint, Finding> {
        let verdict = self.verdicts.entry(body.spot(address)).or_insert_with(|| {
            let site = site_at(body, address);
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
            calls: None,
            condition: None,
            goroutine: body.goroutine().ok()?,
        };

        let id = self.plan.marks.len();
        self.plan.marks.push(mark);
        self.mark_ids.insert(body.spot(address), id);
        Some(id)
    }
}

fn site_at<'a>(body: &Body<'a>, address: LinkAddress) -> Site<'a> {
    let holder = if body.function.range.contains(&address) {
        Some(body.function.clone())
    } else {
        body.binary.function_at(address)
    };
    Site::in_function(&body.binary, holder, address, Route::Offset, String::new())
}
