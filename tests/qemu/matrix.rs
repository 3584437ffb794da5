//! Which of Debian's kernels each test runs on.
//!
//! CI has an hour, and every test on every kernel takes longer. So a test has two lists of rows.
//! main.rs makes tests of the first, and full_matrix.rs of the second. Each defines `pick_rows!`.

/// Makes one test of a function for each kernel of a named set, or for those that are listed.
macro_rules! matrix {
    ($test:ident) => {
        matrix!($test:
            ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3, i386_6_1 I386_6_1,
            aarch64_6_12 AARCH64_6_12;
            in a full run:
            ppc64le_6_1 PPC64LE_6_1, ppc64le_6_12 PPC64LE_6_12, x86_64_5_10 X86_64_5_10,
            x86_64_6_1 X86_64_6_1, x86_64_6_12 X86_64_6_12);
    };
    ($test:ident, on every kernel in CI too) => {
        matrix!($test:
            ppc64le_6_1 PPC64LE_6_1, ppc64le_6_12 PPC64LE_6_12, ppc64le_7_2 PPC64LE_7_2,
            x86_64_5_10 X86_64_5_10, x86_64_6_1 X86_64_6_1, x86_64_6_12 X86_64_6_12,
            x86_64_7_3 X86_64_7_3, i386_6_1 I386_6_1, aarch64_6_12 AARCH64_6_12);
    };
    ($test:ident, on the newest and in a full run the oldest) => {
        matrix!($test: ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3;
            in a full run: ppc64le_6_1 PPC64LE_6_1, x86_64_5_10 X86_64_5_10);
    };
    // For the longest tests. The ppc64le guest is the quickest.
    ($test:ident, on ppc64le and in a full run the oldest and newest) => {
        matrix!($test: ppc64le_7_2 PPC64LE_7_2;
            in a full run: ppc64le_6_1 PPC64LE_6_1, x86_64_5_10 X86_64_5_10, x86_64_7_3 X86_64_7_3);
    };
    // CI does not build the tool for aarch64, which would take it four minutes.
    ($test:ident, where the tool is oldest or newest) => {
        matrix!($test: ppc64le_7_2 PPC64LE_7_2, x86_64_5_10 X86_64_5_10;
            in a full run:
            ppc64le_6_1 PPC64LE_6_1, x86_64_7_3 X86_64_7_3, aarch64_6_12 AARCH64_6_12);
    };
    ($test:ident, where the tool runs) => {
        matrix!($test: ppc64le_7_2 PPC64LE_7_2, x86_64_5_10 X86_64_5_10;
            in a full run:
            ppc64le_6_1 PPC64LE_6_1, ppc64le_6_12 PPC64LE_6_12, x86_64_6_1 X86_64_6_1,
            x86_64_6_12 X86_64_6_12, x86_64_7_3 X86_64_7_3, aarch64_6_12 AARCH64_6_12);
    };
    ($test:ident: $($name:ident $kernel:ident),*
        $(; in a full run: $($other_name:ident $other_kernel:ident),*)?) => {
        pick_rows!($test, [$($name $kernel)*], [$($($other_name $other_kernel)*)?]);
    };
}

/// Makes a module that is named after a function, with one test of it for each row.
macro_rules! tests_of_rows {
    ($test:ident, [$($name:ident $kernel:ident)*]) => {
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
