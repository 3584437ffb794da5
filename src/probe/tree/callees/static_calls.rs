//! Static calls, whose target the kernel patches into each site.
//!
//! In the image, the static call `NAME` is a call of the trampoline `__SCT__NAME`. Its target of
//! the moment is `func`, the first member of its `struct static_call_key`, which is `__SCK__NAME`.

use std::sync::Arc;

use super::Callees;
use crate::arch::Flow;
use crate::base::address::LinkAddress;
use crate::binary::{Binary, FlowGraph, Role};
use crate::event::Fetch;
use crate::kernel::{Patch, only_jump_label_to};

const TRAMPOLINE_PREFIX: &str = "__SCT__";
const KEY_PREFIX: &str = "__SCK__";
/// A security module's hook is the static call `lsm_static_call_HOOK_SLOT`.
const HOOK_PREFIX: &str = "lsm_static_call_";

/// How the functions start that `preempt_enable()` calls, directly or by a static call.
pub(super) const PREEMPTION: &str = "preempt_schedule";

/// The starts of the names of tracepoints, of preemption points and of the trap of a WARN. They are
/// in most functions, and are no part of those functions' work.
const LEFT_OUT: [&str; 5] = [
    "tp_func_",
    PREEMPTION,
    "might_resched",
    "cond_resched",
    "WARN_trap",
];

/// The name of the static call whose trampoline has this symbol.
pub(super) fn name_of_trampoline(symbol: &str) -> Option<&str> {
    symbol.strip_prefix(TRAMPOLINE_PREFIX)
}

pub(super) fn is_left_out(name: &str) -> bool {
    LEFT_OUT.iter().any(|prefix| name.starts_with(prefix))
}

/// The hook of security modules that a static call is for.
pub(super) fn hook_of(name: &str) -> Option<&str> {
    let (hook, _slot) = name.strip_prefix(HOOK_PREFIX)?.rsplit_once('_')?;
    Some(hook)
}

/// The instruction that stands in for a hook's call to which a jump label leads directly.
///
/// That is the one before the label, so it also runs if no call follows. But
/// lsm_static_call_init() flips the label just when it sets the target, which is NULL until then.
pub(super) fn before_hook(
    binary: &Binary<'_>,
    graph: &FlowGraph,
    name: &str,
    call: LinkAddress,
) -> Option<Vec<LinkAddress>> {
    hook_of(name)?;
    let label = only_jump_label_to(binary.elf.as_ref()?, binary.symbols(), call)?;
    let patch_at = |address| binary.kernel_tables().patches_at(address).next();
    if patch_at(label) != Some((Patch::JumpLabel, label)) {
        return None;
    }

    // Nothing but the label may lead to the call, and only one instruction to the label.
    let mut others = graph.predecessors(graph.index_at(call)?).into_iter();
    if others.any(|node| graph.address(node) != label) {
        return None;
    }
    let [before] = graph.predecessors(graph.index_at(label)?)[..] else {
        return None;
    };

    let address = graph.address(before);
    let is_fentry = (binary.kernel_tables())
        .ftrace_site_in(&(address..address.plus(1)))
        .is_some();
    let goes_straight_on = graph.instruction(before).flow == Flow::Next || is_fentry;
    (goes_straight_on && patch_at(address).is_none()).then(|| vec![address])
}

impl<'a> Callees<'_, 'a> {
    /// The kernel, and the address in it of a static call's key.
    pub(super) fn static_call_key(&self, name: &str) -> Option<(&Arc<Binary<'a>>, LinkAddress)> {
        let kernel = self.kernel()?;
        let key = kernel
            .symbols()
            .address_of(&format!("{KEY_PREFIX}{name}"))?;
        Some((kernel, key))
    }

    /// The fetch of the target of a static call in `binary`, if the kernel can find its key.
    pub(super) fn static_call_fetch(&self, binary: &Arc<Binary<'a>>, name: &str) -> Option<Fetch> {
        if let Some((kernel, key)) = self.static_call_key(name) {
            return self.kernel_word(kernel, key);
        }

        // A module's data can be found only by name, and only with CONFIG_KALLSYMS_ALL.
        let key = format!("{KEY_PREFIX}{name}");
        let is_listed = self.target.profile.config()?.has("KALLSYMS_ALL");
        let is_own = binary.symbols().address_of(&key).is_some();
        (is_listed && is_own).then_some(Fetch::AtSymbol(key, 0))
    }

    /// The fetch of a word of the kernel's own data. KASLR moves it together with the text.
    pub(super) fn kernel_word(&self, kernel: &Binary<'a>, address: LinkAddress) -> Option<Fetch> {
        self.target.text_anchors(kernel).iter().find_map(|&anchor| {
            let start = kernel.symbols().address_of(anchor)?;
            Some(Fetch::AtSymbol(anchor.into(), address.since(start) as i64))
        })
    }

    /// The kernel proper, if it is at hand.
    pub(super) fn kernel(&self) -> Option<&Arc<Binary<'a>>> {
        match self.target.main.role {
            Role::Kernel => Some(&self.target.main),
            Role::Module(_) => self.target.profile.kernel.as_ref(),
            Role::Program => None,
        }
    }
}
