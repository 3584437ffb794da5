//! What is said once, after all the trees of a trace: what their tags mean, and which functions
//! are worth a trace of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::cause::{chain_of_error, errno_of, negated};
use super::unseen::{may_hide_calls, meaning, reason, tag};
use crate::base::text::list;
use crate::event::EventName;
use crate::probe::plan::Outcome;
use crate::tracefs::{Call, Hit, Unseen, Value};

/// The most leads of each kind, and the most reasons for each tag. More would bury the others.
const MAX_LEADS: usize = 8;
const MAX_REASONS: usize = 4;

/// The most functions that are remembered for one reason, which bounds the memory of a replay.
const MAX_FUNCTIONS: usize = 1000;

/// Collects the advice on the hits of one trace.
#[derive(Debug, Default)]
pub struct Advice {
    tags: BTreeMap<&'static str, Explanation>,
    errors: Vec<Lead>,
    pointers: Vec<Lead>,
    has_more_leads: bool,
}

#[derive(Debug, Default)]
struct Explanation {
    meaning: &'static str,
    /// The functions that each reason holds for.
    reasons: BTreeMap<String, BTreeSet<String>>,
    has_more_reasons: bool,
}

/// A function at which a tree ends, although the answer lies inside it.
#[derive(Debug, PartialEq, Eq)]
pub struct Lead {
    /// The event of the root under which it was first seen.
    pub event: EventName,
    /// The function.
    pub function: String,
    /// Its module or library, if that is not the root's file.
    pub file: Option<String>,
    /// The error that it returned, as in `-EINVAL`. Without one, it was called through a pointer.
    pub error: Option<String>,
    /// The spec that means such calls of it.
    pub spec: String,
}

impl Advice {
    /// Takes in a hit that has been shown.
    pub fn add(&mut self, hit: &Hit) {
        let Some(root) = hit.call.as_deref() else {
            return;
        };

        if let Some(call) = end_of_error(root) {
            let lead = Lead::new(&hit.event, call, errno_of(call));
            self.has_more_leads |= !keep(&mut self.errors, lead);
        }
        self.visit(&hit.event, root);
    }

    fn visit(&mut self, event: &EventName, call: &Call) {
        for unseen in &call.unseen {
            let explanation = self.tags.entry(tag(unseen)).or_default();
            explanation.add(unseen, &call.function);
        }

        if call.unseen.contains(&Unseen::Pointer) && can_be_traced(call) {
            self.has_more_leads |= !keep(&mut self.pointers, Lead::new(event, call, None));
        }

        for callee in &call.calls {
            self.visit(event, callee);
        }
    }

    /// Returns a sentence for each tag that was shown, and one for each of its reasons.
    pub fn explanations(&self) -> Vec<String> {
        let mut sentences = Vec::new();

        for (tag, explanation) in &self.tags {
            sentences.push(format!("[{tag}] on a call: {}", explanation.meaning));

            for (reason, functions) in &explanation.reasons {
                sentences.push(format!("[{tag}] on {}: {reason}", list(functions, "and")));
            }
            if explanation.has_more_reasons {
                sentences.push(format!("[{tag}] has more reasons, which JSON gives"));
            }
        }
        sentences
    }

    /// Returns each function once. Those that errors came from are first.
    pub fn leads(&self) -> impl Iterator<Item = &Lead> {
        let is_new = |lead: &&Lead| !self.errors.iter().any(|it| it.has_function_of(lead));
        let pointers = self.pointers.iter().filter(is_new);

        self.errors.iter().chain(pointers)
    }

    /// Whether there were too many leads to give them all.
    pub fn has_more_leads(&self) -> bool {
        self.has_more_leads
    }
}

/// Adds a lead unless its function has one. It returns false if there is no room for it.
fn keep(leads: &mut Vec<Lead>, lead: Lead) -> bool {
    if leads.iter().any(|known| known.has_function_of(&lead)) {
        return true;
    }

    let has_room = leads.len() < MAX_LEADS;
    if has_room {
        leads.push(lead);
    }
    has_room
}

/// The deepest call of the error's chain that can be traced, if its own trace would show more.
fn end_of_error(root: &Call) -> Option<&Call> {
    let chain = chain_of_error(root);
    let call = chain.into_iter().rfind(|call| can_be_traced(call))?;

    let would_show_more = if std::ptr::eq(call, root) {
        // The root has had the first claim on the probes already.
        root.is_steps_only || !root.had_steps_traced()
    } else {
        call.steps.is_none() || (call.calls.is_empty() && may_hide_calls(call))
    };
    would_show_more.then_some(call)
}

/// False for a target that has no name, and for a function that took no probe at all.
fn can_be_traced(call: &Call) -> bool {
    let name = &call.function;
    let is_nameless = name.starts_with("0x") || name.starts_with('?') || name == "(unknown)";
    let is_refused = call
        .unseen
        .iter()
        .any(|it| matches!(it, Unseen::Refused(_)));
    let shows_nothing = call.calls.is_empty() && call.steps.is_none();

    !(is_nameless || (is_refused && shows_nothing))
}

impl Explanation {
    fn add(&mut self, unseen: &Unseen, function: &str) {
        self.meaning = meaning(unseen);
        let Some(reason) = reason(unseen) else {
            return;
        };

        // One function's many call sites would leave no room for the others.
        let has_a_reason = || self.reasons.values().any(|all| all.contains(function));
        let is_new = !self.reasons.contains_key(reason);
        if is_new && (self.reasons.len() == MAX_REASONS || has_a_reason()) {
            self.has_more_reasons = true;
            return;
        }

        let functions = self.reasons.entry(reason.into()).or_default();
        if functions.len() < MAX_FUNCTIONS {
            functions.insert(function.into());
        }
    }
}

impl Lead {
    fn new(event: &EventName, call: &Call, errno: Option<u16>) -> Self {
        let error = errno.map(negated);

        let spec = match &error {
            Some(error) => format!("{} if {} == {error}", call.function, signed_result(call)),
            None => call.function.clone(),
        };

        Self {
            event: event.clone(),
            function: call.function.clone(),
            file: call.file.clone(),
            error,
            spec,
        }
    }

    /// Returns the path of its library, if the plan of the trace has found that. The name alone
    /// would not lead to a library that only its program knows of, by a RUNPATH.
    pub fn library<'o>(&self, outcomes: &'o [Outcome]) -> Option<&'o Path> {
        let plans = outcomes.iter().filter_map(|it| it.marks.as_deref());
        let mut functions = plans.flat_map(|plan| &plan.functions);

        functions
            .find(|it| it.file == self.file)?
            .library
            .as_deref()
    }

    fn has_function_of(&self, other: &Self) -> bool {
        self.function == other.function && self.file == other.file
    }
}

/// How a condition must name a call's result, to compare it with a negative errno.
///
/// The low 32 bits have the errno whether the result is an `int`, a `long` or an `ERR_PTR`. So a
/// cast serves where the type is another or unknown, as that of a clone such as `f.isra.0` is.
fn signed_result(call: &Call) -> &'static str {
    match call.retval {
        Some(Value::Number(..0)) => "$retval",
        _ => "$retval:s32",
    }
}
