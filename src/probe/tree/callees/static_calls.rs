//! Static calls, whose target the kernel patches into each site.
//!
//! In the image, the static call `NAME` is a call of the trampoline `__SCT__NAME`. Its target of
//! the moment is `func`, the first member of its `struct static_call_key`, which is `__SCK__NAME`.

use std::sync::Arc;

use super::Callees;
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Role};
use crate::event::Fetch;

const TRAMPOLINE_PREFIX: &str = "__SCT__";
const KEY_PREFIX: &str = "__SCK__";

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

impl<'a> Callees<'_, 'a> {
    /// The fetch of the target of a static call in `binary`, if the kernel can find its key.
    pub(super) fn static_call_fetch(&self, binary: &Arc<Binary<'a>>, name: &str) -> Option<Fetch> {
        let key = format!("{KEY_PREFIX}{name}");

        if let Some(kernel) = self.kernel()
            && let Some(address) = kernel.symbols().address_of(&key)
        {
            return self.kernel_word(kernel, address);
        }

        // A module's data can be found only by name, and only with CONFIG_KALLSYMS_ALL.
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
