//! A damaged file never panics or hangs. `tests/system` runs many more seeds, on more kinds of file.

use crate::support::damage::{ON_RECORDING, ON_SAMPLE, survives};
use crate::{I386, PPC, X86};

#[test]
fn damaged_files_are_survived() {
    survives(
        &[
            (PPC, ON_SAMPLE),
            (X86, ON_SAMPLE),
            (I386, ON_SAMPLE),
            ("fixtures/built/chain-ppc64le.data", ON_RECORDING),
        ],
        0..400,
    );
}
