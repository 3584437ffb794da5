//! The C library, and the runtimes that come with C compilers.

/// Whether a function reads or keeps its own return address, and so breaks when a uretprobe replaces that.
pub(crate) fn uses_return_address(name: &str) -> bool {
    const READERS: &[&str] = &[
        "setjmp",
        "sigsetjmp",
        "getcontext",
        "swapcontext",
        "mcount",
        "dlopen",
        "dlmopen",
        "dlsym",
        "dlvsym",
        "backtrace",
        "cxa_throw",
        "cxa_rethrow",
        "Unwind_Backtrace",
        "Unwind_ForcedUnwind",
    ];
    READERS.contains(&name.trim_start_matches('_')) || name.starts_with("_Unwind_R")
}
