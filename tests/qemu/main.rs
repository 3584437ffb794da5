//! The matrix: probes in Debian's kernels, under QEMU. `tests/run` fetches what it needs.

/// Makes one test of a function for each kernel, or for those that are named.
macro_rules! matrix {
    ($test:ident) => {
        matrix!($test, where the tool runs: i386_6_1 I386_6_1);
    };
    // oldest_kernels.rs has the other two rows.
    ($test:ident, on the newest and in a full run the oldest) => {
        matrix!($test: ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3);
    };
    ($test:ident, where the tool is oldest or newest) => {
        matrix!($test: ppc64le_6_1 PPC64LE_6_1, ppc64le_7_2 PPC64LE_7_2, x86_64_5_10 X86_64_5_10, x86_64_7_3 X86_64_7_3,
            aarch64_6_12 AARCH64_6_12);
    };
    ($test:ident, where the tool runs $(: $name:ident $kernel:ident)?) => {
        matrix!($test:
            ppc64le_6_1 PPC64LE_6_1, ppc64le_6_12 PPC64LE_6_12, ppc64le_7_2 PPC64LE_7_2,
            x86_64_5_10 X86_64_5_10, x86_64_6_1 X86_64_6_1, x86_64_6_12 X86_64_6_12, x86_64_7_3 X86_64_7_3,
            aarch64_6_12 AARCH64_6_12 $(, $name $kernel)?);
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

mod audit;
mod bpftrace;
mod callees;
mod console;
mod cpus;
mod current;
mod embed;
mod errors;
mod firing;
mod forms;
mod guest;
mod initramfs;
mod kernel_profile;
mod labels;
mod landings;
mod life_cycle;
mod logs;
mod profiles;
mod questions;
mod recipes;
mod redis;
mod replay;
mod returns;
mod safety;
mod scopes;
mod shadow_stacks;
mod sharing;
mod stacks;
mod strings;
mod sums;
mod timelines;
mod trees;
mod truth;
mod unwinding;
mod values;
