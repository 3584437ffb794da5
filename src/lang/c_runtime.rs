//! The C library, and the runtimes that come with C compilers.

/// Whether a function reads or saves its own return address, and so breaks when a uretprobe
/// replaces that address.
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

    // The prefix covers `_Unwind_RaiseException` and the variants of `_Unwind_Resume`.
    READERS.contains(&name.trim_start_matches('_')) || name.starts_with("_Unwind_R")
}

/// Whether a function can return once more in the same thread, as after `longjmp`.
pub(crate) fn returns_twice(name: &str) -> bool {
    let unversioned = name.split('@').next().unwrap_or(name);

    ["setjmp", "sigsetjmp", "getcontext"].contains(&unversioned.trim_start_matches('_'))
}

/// The functions of ucontext, Boost.Context and libcoro that return on another stack.
///
/// The kernel keeps one list of pending uretprobes for each thread, not for each stack. After a
/// switch, a probed function would therefore return to the caller of another context.
pub(crate) const STACK_SWITCHES: &[&str] = &[
    "swapcontext",
    "setcontext",
    "jump_fcontext",
    "ontop_fcontext",
    "coro_transfer",
];

/// Whether a function's return instruction goes somewhere other than to its caller. A retpoline
/// makes an indirect jump in that way.
pub(crate) fn returns_elsewhere(name: &str) -> bool {
    const RETPOLINES: &[&str] = &["__x86_indirect_thunk", "__llvm_retpoline"];

    STACK_SWITCHES.contains(&name) || RETPOLINES.iter().any(|prefix| name.starts_with(prefix))
}

/// The functions that end a thread by unwinding its stack. On ppc64le, libgcc then reads the code
/// at a uretprobe's trampoline, and faults because that page is execute-only.
pub(crate) const FORCED_UNWINDS: &[&str] = &["pthread_exit", "thrd_exit"];

/// The functions at or near the outer end of every complete call chain. The last two are Go's.
pub(crate) const OUTERMOST: &[&str] = &[
    "main",
    "__libc_start_call_main",
    "__libc_start_main",
    "start_thread",
    "_dl_start",
    "_dl_init",
    "runtime.goexit.abi0",
    "runtime.goexit",
];
