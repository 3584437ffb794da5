//! What is shown of a call's tree and of its steps.

use crate::tracefs::{Call, Unseen};

/// Whether a call, or any under it, may have done other things than it shows.
///
/// The last level of a tree does not count, since that is where the user asked it to end.
pub(super) fn is_inexact(call: &Call) -> bool {
    call.unseen.iter().any(|unseen| *unseen != Unseen::Depth) || call.calls.iter().any(is_inexact)
}
