//! Finds the call that an error comes from.

use super::unseen::may_hide_calls;
use crate::tracefs::Call;

/// The calls that handed the root's error up, from the root to the deepest. It is empty if the
/// root did not fail.
pub(super) fn chain_of_error(root: &Call) -> Vec<&Call> {
    let Some(errno) = root.errno else {
        return Vec::new();
    };
    std::iter::successors(Some(root), |caller| failed_callee(caller, errno)).collect()
}

/// The last callee with this errno. An earlier one was handled, since the caller went on.
///
/// If there is none, the error may have passed through a callee whose result is unknown.
fn failed_callee(caller: &Call, errno: u16) -> Option<&Call> {
    let mut callees = caller.calls.iter();
    let has_failed = |call: &&Call| call.errno == Some(errno);
    let may_have_failed = |call: &&Call| lacks_result(call) && failed_callee(call, errno).is_some();

    let failed = callees.clone().rfind(has_failed);
    failed.or_else(|| callees.rfind(may_have_failed))
}

fn lacks_result(call: &Call) -> bool {
    call.retval.is_none() && call.errno.is_none()
}

/// The words that mark the last call of a chain. They claim no more than the tree shows.
pub(super) fn mark_of(chain: &[&Call]) -> &'static str {
    // A clone such as `f.isra.0` may well return the error, although we cannot trust its result.
    let is_silent_clone = |call: &Call| lacks_result(call) && call.function.contains('.');
    let may_be_below =
        |call: &&Call| may_hide_calls(call) || call.calls.iter().any(is_silent_clone);

    let is_sure = !chain.iter().any(|call| lacks_result(call));
    match (is_sure, chain.last().is_some_and(may_be_below)) {
        (true, false) => "the error starts here",
        (true, true) => "the error starts here, or below",
        (false, false) => "the error may start here",
        (false, true) => "the error may start here, or below",
    }
}
