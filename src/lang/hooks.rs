//! The functions that compilers call on their own, for profiling and for checks, and those that
//! never return.

const PROFILERS: &[&str] = &["__fentry__", "mcount", "_mcount", "__morestack"];

/// Each is the start of the names of several.
const FAMILIES: &[&str] = &[
    "__stack_chk_fail",
    "__cyg_profile_func_",
    "__sanitizer_cov_",
    "__asan_load",
    "__asan_store",
    "__asan_report_",
    "__tsan_func_",
    "__tsan_read",
    "__tsan_write",
    "__ubsan_handle_",
    "__rust_probestack",
    "runtime.morestack",
    "runtime.gcWriteBarrier",
    "gcWriteBarrier",
    "runtime.duff",
];

/// Whether calls of a function are the compiler's work, with no call in the source.
pub(crate) fn is_runtime_hook(symbol: &str) -> bool {
    PROFILERS.contains(&symbol) || FAMILIES.iter().any(|prefix| symbol.starts_with(prefix))
}

/// The common functions of kernels and runtimes that end the program, or unwind its stack.
const NO_RETURN: &[&str] = &[
    "abort",
    "exit",
    "panic",
    "fortify_panic",
    "__assert_fail",
    "__chk_fail",
    "__cxa_rethrow",
    "__cxa_throw",
    "__fortify_panic",
    "__stack_chk_fail",
    "__stack_chk_fail_local",
    "_Unwind_Resume",
    "runtime.gopanic",
];

/// Whether a function is known by its name never to return.
pub(crate) fn never_returns(symbol: &str) -> bool {
    NO_RETURN.contains(&symbol)
}
