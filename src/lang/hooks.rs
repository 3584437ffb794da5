//! The functions that compilers call on their own, for profiling and for checks.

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
