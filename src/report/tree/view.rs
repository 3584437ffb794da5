//! Cuts a saved call down to what a replay asks for.

use crate::tracefs::{Call, Hit, Unseen};

/// The parts of a call that are asked for. If neither is, a call keeps all that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// Whether its calls are.
    pub tree: bool,
    /// Whether its steps are.
    pub steps: bool,
    /// How many levels to keep below the root.
    pub depth: Option<usize>,
}

/// What a hit was saved without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The calls that it made.
    Tree,
    /// The lines that it ran.
    Steps,
}

impl View {
    /// Whether a hit stays as it is.
    pub fn is_whole(self) -> bool {
        self == Self::default()
    }

    /// Cuts a hit down, and returns how many calls were too deep.
    pub fn apply(self, hit: &mut Hit) -> Result<u64, Lack> {
        let needs_tree = self.tree || self.depth.is_some();
        let Some(root) = hit.call.as_deref_mut() else {
            return Err(if needs_tree { Lack::Tree } else { Lack::Steps });
        };

        if needs_tree && root.is_steps_only {
            return Err(Lack::Tree);
        }
        if self.steps && !root.had_steps_traced() {
            return Err(Lack::Steps);
        }

        if self.tree && !self.steps {
            drop_steps(root);
        }
        if self.steps && !needs_tree {
            root.calls.clear();
            root.is_steps_only = true;
        }
        Ok(self.depth.map_or(0, |depth| prune(root, depth)))
    }
}

fn drop_steps(call: &mut Call) {
    let had_steps = call.steps.take().is_some();
    let is_at_last_level = call.unseen.contains(&Unseen::Depth);
    let is_about_steps = |unseen: &Unseen| match unseen {
        Unseen::StepLimit | Unseen::StepsRefused(_) => true,
        Unseen::Inexact(_) => had_steps,
        Unseen::Hot | Unseen::Pointer => is_at_last_level,
        _ => false,
    };
    call.unseen.retain(|unseen| !is_about_steps(unseen));

    call.wants_steps = false;
    call.caller_step = None;
    call.error_source = None;
    call.calls.iter_mut().for_each(drop_steps);
}

/// Keeps so many levels below a call, and returns how many calls that leaves out.
fn prune(call: &mut Call, levels: usize) -> u64 {
    if levels > 0 {
        return call.calls.iter_mut().map(|it| prune(it, levels - 1)).sum();
    }

    let left_out = count_callees(call);
    if left_out > 0 && !call.unseen.contains(&Unseen::Depth) {
        call.unseen.push(Unseen::Depth);
    }
    call.calls.clear();
    left_out
}

fn count_callees(call: &Call) -> u64 {
    call.calls.iter().map(|it| 1 + count_callees(it)).sum()
}
