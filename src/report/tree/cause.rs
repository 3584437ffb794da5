//! Finds the call that an error comes from.

use super::unseen::may_hide_calls;
use crate::event::errno;
use crate::tracefs::{Call, ErrorSource};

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
pub(super) fn chain_of_error(root: &Call) -> Vec<&Call> {
    let first = errno_of(root).map(|_| root);
    std::iter::successors(first, |caller| Some(link_below(caller)?.callee)).collect()
}

/// The callee from which a call has its error.
struct Link<'c> {
    callee: &'c Call,
    /// Whether the caller may instead have handled that error, and then failed in the same way.
    is_guess: bool,
}

/// The caller's steps say where its error is from. Without them, it is taken to be from the last
/// callee with that errno: an earlier one was handled, since the caller went on.
fn link_below(caller: &Call) -> Option<Link<'_>> {
    let has_same_error = |callee: &Call| errno_of(callee) == errno_of(caller);

    let (index, is_guess) = match caller.error_source {
        Some(ErrorSource::Own) => return None,
        Some(ErrorSource::Callee(index)) => (index, false),
        None => {
            let index = caller.calls.iter().rposition(has_same_error)?;
            (
                index,
                index + 1 < caller.calls.len() || may_hide_calls(caller),
            )
        }
    };

    let callee = caller.calls.get(index).filter(|it| has_same_error(it))?;
    Some(Link { callee, is_guess })
}

/// Whether the error of the last call of a chain may be that of a callee all the same.
fn may_be_from_below(call: &Call) -> bool {
    match call.error_source {
        Some(ErrorSource::Own) => false,
        Some(ErrorSource::Callee(_)) => true,
        None => may_hide_calls(call) || call.calls.iter().any(|callee| callee.may_hide_error),
    }
}

/// The words that mark the last call of a chain. They claim no more than the tree shows.
pub(super) fn mark_of(chain: &[&Call]) -> &'static str {
    let has_guess = |call| link_below(call).is_some_and(|link| link.is_guess);
    let is_sure = chain
        .iter()
        .all(|call| call.errno.is_some() && !has_guess(call));
    let may_be_below = chain.last().is_some_and(|call| may_be_from_below(call));

    match (is_sure, may_be_below) {
        (true, false) => "the error starts here",
        (true, true) => "the error starts here, or below",
        (false, false) => "the error starts here, it seems",
        (false, true) => "the error starts here, or below, it seems",
    }
}
