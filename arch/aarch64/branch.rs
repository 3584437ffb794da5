//! What a conditional branch tests: the flags, a whole register, or one bit of it.

use super::insn::insn_at;
use super::opcodes as op;
use crate::arch::word::Field;
use crate::arch::{BranchCondition, Facts, Register};

// The flags in PSTATE.
const N: u64 = 1 << 31;
const Z: u64 = 1 << 30;
const C: u64 = 1 << 29;
const V: u64 = 1 << 28;

/// For EQ, CS, MI, VS, HI, GE and GT, the flags that matter and the values for which each holds.
const TESTS: [(u64, &[u64]); 7] = [
    (Z, &[Z]),
    (C, &[C]),
    (N, &[N]),
    (V, &[V]),
    (C | Z, &[C]),
    (N | V, &[0, N | V]),
    (N | V | Z, &[0, N | V]),
];

/// In `b.cond`, an index into [`TESTS`], and the bit that negates that test.
const TEST: Field = Field::bits(3, 1);
const NEGATES_TEST: u32 = 1;

/// This bit makes `cbz` a `cbnz`, and `tbz` a `tbnz`.
const IF_NOT_ZERO: u32 = 1 << 24;
/// This bit makes `cbz` test all 64 bits, and `tbz` one of the upper 32.
const IS_WIDE: u32 = 1 << 31;
/// The number of the bit that `tbz` tests, within its half of the register.
const BIT_IN_HALF: Field = Field::bits(23, 19);

/// The zero register, which a probe cannot fetch.
const ZR: u32 = 31;

/// The condition of the `b.cond`, `cbz`, `cbnz`, `tbz` or `tbnz` that starts `code`.
pub(super) fn condition(facts: &Facts, code: &[u8]) -> Option<BranchCondition> {
    let branch = insn_at(code, 0)?;

    if branch.is(op::CONDITIONAL_BRANCH) {
        let &(mask, values) = TESTS.get(TEST.unsigned(branch.0) as usize)?;
        return Some(BranchCondition {
            register: "pstate",
            mask,
            values,
            is_negated: branch.0 & NEGATES_TEST != 0,
        });
    }

    let is_wide = branch.0 & IS_WIDE != 0;
    let mask = if branch.is(op::COMPARE_AND_BRANCH) {
        if is_wide { u64::MAX } else { u32::MAX.into() }
    } else if branch.is(op::TEST_AND_BRANCH) {
        let half = if is_wide { u32::BITS } else { 0 };
        1 << (half + BIT_IN_HALF.unsigned(branch.0))
    } else {
        return None;
    };

    let tested = Some(branch.rt()).filter(|&number| number != ZR)?;
    Some(BranchCondition {
        register: facts.tracefs_name(Register(tested as u16))?,
        mask,
        values: &[0],
        is_negated: branch.0 & IF_NOT_ZERO != 0,
    })
}

#[cfg(test)]
mod tests {
    use super::super::facts::FACTS;
    use super::*;

    #[test]
    fn a_branch_tests_the_flags_or_its_register() {
        // Each row has a value for which the branch is taken, and one for which it is not.
        for (name, word, register, taken, stays) in [
            ("b.eq", 0x5400_0040_u32, "pstate", Z, N | C | V),
            ("b.ls", 0x5400_0049, "pstate", C | Z, C),
            ("b.lt", 0x5400_004b, "pstate", V, N | V),
            ("b.gt", 0x5400_004c, "pstate", N | V | C, Z),
            ("cbz w1", 0x3400_0041, "x1", 1 << 32, 1),
            ("cbnz x0", 0xb500_0040, "x0", 1 << 32, 0),
            ("tbz w2,#3", 0x3618_0042, "x2", !8, 8),
            ("tbnz x0,#63", 0xb7f8_0040, "x0", 1 << 63, 1 << 31),
        ] {
            let branch = condition(&FACTS, &word.to_le_bytes()).unwrap();
            assert_eq!(branch.register, register, "{name}");
            assert!(branch.is_taken(taken) && !branch.is_taken(stays), "{name}");
        }

        for (name, word) in [("b.al", 0x5400_004e_u32), ("bl", 0x9400_0002)] {
            assert_eq!(condition(&FACTS, &word.to_le_bytes()), None, "{name}");
        }
    }
}
