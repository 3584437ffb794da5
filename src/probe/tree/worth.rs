//! Which functions of a tree are worth their probes.
//!
//! There are seldom enough probes for all that a call may reach, and the commonest question is why
//! it failed. So a function is worth as much as it is likely to have chosen the root's error.

use std::cmp::Ordering;

use super::callees::Callees;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function, Role};
use crate::event::{FunctionId, ResultKind, ResultType};

/// A kernel function with this many callers is a helper, such as a lock or an allocator.
const HELPER_CALLERS: usize = 32;
/// The same for a function that may return an error, which is more often wanted.
const FAILING_HELPER_CALLERS: usize = 100;
/// A root with this many callers is refused.
const HOT_ROOT_CALLERS: usize = 2000;

/// What a function that cannot fail is worth, beside one that can.
const SHARE_WITHOUT_ERROR: f64 = 0.02;
/// What a function is worth beside its caller, if that calls nothing else.
const SHARE_OF_LEVEL: f64 = 0.9;

/// The libraries that every process runs. A uprobe in one traps for them all.
const COMMON_LIBRARIES: [&str; 7] = [
    "libc.so",
    "libc-2.",
    "ld-",
    "libm.so",
    "libpthread",
    "libgcc_s.so",
    "libstdc++.so",
];
/// The starts of the names in Go's runtime, which every goroutine runs.
const GO_RUNTIME: [&str; 3] = ["runtime.", "runtime/internal/", "internal/runtime/"];

#[derive(Clone, Copy, Debug)]
pub(super) struct Worth {
    /// A root has 1.
    weight: f64,
    /// Whether it, and each function between it and the root, may return an error.
    pub(super) may_fail: bool,
}

/// A function that has been reached at some level.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiting {
    pub(super) function: FunctionId,
    pub(super) level: usize,
    pub(super) worth: Worth,
}

impl Worth {
    /// `share` is less than 1 for one of several targets of a pointer. `rivals` is how many of the
    /// caller's callees may fail.
    pub(super) fn of_callee(caller: Self, may_fail: bool, share: f64, rivals: usize) -> Self {
        // The square root keeps a wide function from starving all that is below it.
        let mut weight = caller.weight * SHARE_OF_LEVEL * (share / rivals.max(1) as f64).sqrt();
        if !may_fail {
            weight *= SHARE_WITHOUT_ERROR;
        }

        Self {
            weight,
            may_fail: caller.may_fail && may_fail,
        }
    }
}

impl Waiting {
    pub(super) fn root(function: FunctionId) -> Self {
        Self {
            function,
            level: 0,
            worth: Worth {
                weight: 1.0,
                may_fail: true,
            },
        }
    }
}

/// The worthier is the greater. Of equals, that is the one that was found first.
impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_weight = self.worth.weight.total_cmp(&other.worth.weight);
        by_weight.then((other.level, other.function).cmp(&(self.level, self.function)))
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Waiting {}

/// Whether a function with this result may report a failure. A program has no one way to do that,
/// and without types nothing is known. So there, any function may.
pub(super) fn may_fail(result: Option<&ResultType>, has_kernel_types: bool) -> bool {
    match result {
        _ if !has_kernel_types => true,
        Some(result) => match result.kind {
            ResultKind::Signed | ResultKind::Pointer => true,
            ResultKind::Unsigned => usize::from(result.size) > size_of::<u32>(),
            _ => false,
        },
        None => false,
    }
}

/// The shared code that a program's function belongs to, if any: a common library or Go's runtime.
pub(super) fn shared_code(binary: &Binary<'_>, function: &Function<'_>) -> Option<&'static str> {
    if binary.role != Role::Program {
        return None;
    }

    if binary.is_go_code(function.range.start) {
        let name = function.name();
        let is_runtime = GO_RUNTIME.iter().any(|start| name.starts_with(start));
        return is_runtime.then_some(GO_RUNTIME[0]);
    }

    let file = binary.file_name();
    COMMON_LIBRARIES
        .into_iter()
        .find(|start| file.starts_with(start))
}

/// Whether so much of the kernel calls a function that probes inside it would slow all of that.
pub(super) fn is_helper<'a>(
    callees: &Callees<'_, 'a>,
    binary: &Binary<'a>,
    function: &Function<'a>,
    may_fail: bool,
) -> bool {
    let many = if may_fail {
        FAILING_HELPER_CALLERS
    } else {
        HELPER_CALLERS
    };
    callees.caller_count(binary, function, many) == Some(many)
}

/// Refuses a root that nearly everything in the kernel calls.
pub(super) fn check_root<'a>(
    callees: &Callees<'_, 'a>,
    binary: &Binary<'a>,
    function: &Function<'a>,
) -> Result<(), Finding> {
    if callees.caller_count(binary, function, HOT_ROOT_CALLERS) != Some(HOT_ROOT_CALLERS) {
        return Ok(());
    }

    let message = format!(
        "{} is called from {HOT_ROOT_CALLERS} places or more, so probes inside it would slow the \
         whole system; start from one of its callers, or trace only its %return",
        function.name()
    );
    Err(Finding::error(Code::TooManySites, message))
}
