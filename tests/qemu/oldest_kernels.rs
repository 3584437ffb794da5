//! The longer tests of `--trace`, on the oldest kernels. main.rs runs them on the newest.
//!
//! CI has no time for both. This is a program of its own so that CI has no tests to skip.
#![allow(dead_code, reason = "the other tests of these files run from main.rs")]

/// Makes one test of a function for each of the oldest kernels.
macro_rules! matrix {
    ($test:ident, on the newest and in a full run the oldest) => {
        matrix!($test: ppc64le_6_1 PPC64LE_6_1, x86_64_5_10 X86_64_5_10);
    };
    ($test:ident: $($name:ident $kernel:ident),*) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs QEMU and the kernels; tests/run gets them"]
                fn $name() {
                    super::$test(crate::support::toolchain::$kernel);
                }
            )*
        }
    };
}

#[path = "../support/mod.rs"]
mod support;

mod callees;
mod errors;
mod guest;
mod initramfs;
mod labels;
mod recipes;
mod replay;
mod returns;
mod scopes;
mod sharing;
mod stacks;
mod sums;
mod timelines;
mod trees;
