//! Mends a chain that the kernel recorded on a machine with a link register.
//!
//! The kernel records the interrupted address, the link register, and then the saved return
//! address of each frame. It cannot know whether the function has made its frame or saved the
//! register yet, so one of the second and third entries may be stale. The unwind rule knows.

use probeaddr_arch::Facts;

use super::symbolize::Located;
use crate::cfi::Saved;

const LINK: usize = 1;
const FIRST_SAVED: usize = 2;

/// Indexes into the recorded addresses.
#[derive(Default)]
pub(super) struct Choice {
    pub(super) stale: Option<usize>,
    pub(super) guessed: Option<usize>,
}

pub(super) fn choose(
    facts: &Facts,
    interrupted: &Located<'_>,
    link: &Located<'_>,
    addresses: &[u64],
) -> Choice {
    let stale = |index| Choice { stale: Some(index), guessed: None };
    // After a call has returned, the register points back into the function that made it.
    let points_back = link.function.is_some() && link.function == interrupted.function;
    let saved = addresses.get(FIRST_SAVED).copied();
    let Ok(rule) = &interrupted.rule else {
        return if points_back || saved == Some(addresses[LINK]) {
            stale(LINK)
        } else {
            Choice { stale: None, guessed: Some(LINK) }
        };
    };
    match (rule.has_no_frame(facts), rule.return_address) {
        // In an epilogue the caller is in neither entry until the register is reloaded.
        (true, Saved::AtCfa(_)) if points_back => Choice { stale: Some(LINK), guessed: Some(FIRST_SAVED) },
        (true, _) => Choice::default(),
        (false, Saved::In(_)) => stale(FIRST_SAVED),
        // In its own chains, the kernel blanks a saved address that equals the register.
        (false, _) if saved == Some(0) && !points_back => Choice::default(),
        (false, _) => stale(LINK),
    }
}
