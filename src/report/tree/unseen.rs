//! The words for what a tree could not see.

use crate::tracefs::{Call, Unseen};

/// Whether a call, or any under it, may have done other things than it shows.
///
/// The last level of a tree does not count, since that is where the user asked it to end.
pub(in crate::report) fn is_inexact(call: &Call) -> bool {
    call.unseen.iter().any(|unseen| *unseen != Unseen::Depth) || call.calls.iter().any(is_inexact)
}

/// Whether a call may have made calls that it does not list.
pub(super) fn may_hide_calls(call: &Call) -> bool {
    let is_about_calls = |unseen: &Unseen| {
        !matches!(
            unseen,
            Unseen::StepLimit | Unseen::StepsRefused(_) | Unseen::NoReturn | Unseen::Inexact(_)
        )
    };
    call.is_steps_only || call.unseen.iter().any(is_about_calls)
}

/// What stands in brackets on the call's line.
pub(super) fn tag(unseen: &Unseen) -> &'static str {
    match unseen {
        Unseen::Depth => "depth",
        Unseen::ProbeLimit => "probe limit",
        Unseen::StepLimit => "step limit",
        Unseen::Pointer => "pointer",
        Unseen::Hot => "hot",
        Unseen::Refused(_) => "refused",
        Unseen::StepsRefused(_) => "steps refused",
        Unseen::Lost => "lost",
        Unseen::TooLong => "too long",
        Unseen::NoReturn => "no return",
        Unseen::Inexact(_) => "inexact",
    }
}

/// What the tag says of its call.
pub(super) fn meaning(unseen: &Unseen) -> &'static str {
    match unseen {
        Unseen::Depth => "it is at the last level, so its own calls were not followed",
        Unseen::ProbeLimit => "the limit on probes left none for its calls",
        Unseen::StepLimit => "the limit on probes left none for its steps",
        Unseen::Pointer => "it was called through a pointer, and had no probes inside",
        Unseen::Hot => "so much code calls it that probes inside it would slow the whole system",
        Unseen::Refused(_) => "some place in it takes no probe, so calls or steps may be missing",
        Unseen::StepsRefused(_) => "some or all of its steps cannot be followed",
        Unseen::Lost => "records were lost while it ran, so calls or steps may be missing",
        Unseen::TooLong => "it made more calls, or ran more lines, than one hit may hold",
        Unseen::NoReturn => {
            "it ended with no return, as by an exception or longjmp, so its time is an upper bound"
        }
        Unseen::Inexact(_) => "what it shows may differ from what the source does",
    }
}

/// The reason that is particular to one function, if this kind has such.
pub(super) fn reason(unseen: &Unseen) -> Option<&str> {
    match unseen {
        Unseen::Refused(reason) | Unseen::StepsRefused(reason) | Unseen::Inexact(reason) => {
            Some(reason)
        }
        _ => None,
    }
}

/// The meaning with its reason, for a place that has no legend.
pub(in crate::report) fn in_words(unseen: &Unseen) -> String {
    match reason(unseen) {
        Some(reason) => format!("{}: {reason}", meaning(unseen)),
        None => meaning(unseen).into(),
    }
}
