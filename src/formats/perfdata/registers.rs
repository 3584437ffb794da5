//! Finds one register among those of a sample.

use super::Words;

/// The registers that a sample holds.
#[derive(Clone, Copy)]
pub(crate) struct SampledRegisters<'r> {
    /// Which registers are present, as in `sample_regs_user`.
    pub(crate) mask: u64,
    pub(crate) words: Words<'r>,
}

impl SampledRegisters<'_> {
    /// The register that has the number `bit` in perf's ABI.
    pub(crate) fn get(self, bit: u8) -> Option<u64> {
        let flag = 1 << bit;
        if self.mask & flag == 0 {
            return None;
        }

        // The values are packed in order, so a register's slot is the number of bits below its own.
        let slot = (self.mask & (flag - 1)).count_ones();
        self.words.get(slot as usize)
    }
}
