//! The matrix's tests, on the kernels that `tests/build-kernel` makes with other distributions' options.
//!
//! This is a program of its own so that CI, which does not build those kernels, has no tests to skip.
#![allow(
    dead_code,
    reason = "the tests that name Debian's kernels run from main.rs"
)]

/// Makes one test of a function for each built kernel, or for those that follow `on`.
macro_rules! matrix {
    ($test:ident) => {
        matrix!($test on
            x86_64_clang X86_64_CLANG, x86_64_clang_fineibt X86_64_CLANG_FINEIBT, x86_64_fp X86_64_FP,
            ppc64le_pcrel PPC64LE_PCREL, aarch64_nokallsymsall AARCH64_NOKALLSYMSALL);
    };
    ($test:ident, on every kernel in CI too) => {
        matrix!($test);
    };
    ($test:ident on $($name:ident $kernel:ident),*) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs QEMU and a built kernel; tests/run ROW makes it"]
                fn $name() {
                    super::$test(crate::support::toolchain::$kernel);
                }
            )*
        }
    };
    ($test:ident $($debian_kernels:tt)*) => {};
}

#[path = "../support/mod.rs"]
mod support;

mod firing;
mod guest;
mod initramfs;
mod kernel_profile;
mod landings;
mod other_options;
mod parameters;
mod safety;
mod values;
