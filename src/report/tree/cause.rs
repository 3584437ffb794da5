//! Finds the call that an error comes from.

use super::unseen::may_hide_calls;
use crate::event::errno;
use crate::tracefs::Call;

/// The errno that a call has returned, or seems to have.
pub(super) fn errno_of(call: &Call) -> Option<u16> {
    call.errno.or(call.possible_errno)
}

/// An errno as C and a condition write it: `-EINVAL`.
pub(super) fn negated(number: u16) -> String {
    match errno::name(number.into()) {
        Some(name) => format!("-{name}"),
        None => format!("-{number}"),
    }
}

/// The calls that handed the root's error up, from the root to the deepest. It is empty if the
/// root did not fail.
///
/// At each level it is the last callee with that errno. An earlier one that failed in the same way
/// was handled, since the caller went on.
pub(super) fn chain_of_error(root: &Call) -> Vec<&Call> {
    let errno = errno_of(root);
    let chain = std::iter::successors(errno.map(|_| root), |caller| {
        caller.calls.iter().rfind(|call| errno_of(call) == errno)
    });
    chain.collect()
}

/// The words that mark the last call of a chain. They claim no more than the tree shows.
pub(super) fn mark_of(chain: &[&Call]) -> &'static str {
    let is_sure = chain.iter().all(|call| call.errno.is_some());
    let may_be_below = chain.last().is_some_and(|call| may_hide_calls(call));

    match (is_sure, may_be_below) {
        (true, false) => "the error starts here",
        (true, true) => "the error starts here, or below",
        (false, false) => "the error starts here, it seems",
        (false, true) => "the error starts here, or below, it seems",
    }
}
