//! What a conditional branch tests: a bit of the condition register, or the count register.

use super::insn::insn_at;
use super::opcodes::op;
use crate::arch::BranchCondition;

// The bits of a branch's BO field.
const IGNORES_CONDITION: u32 = 0b10000;
const IF_BIT_IS_SET: u32 = 0b01000;
const IGNORES_COUNT: u32 = 0b00100;
const IF_COUNT_REACHES_ZERO: u32 = 0b00010;

/// Bit 0 of the condition register, whose bits are numbered from the highest.
const FIRST_CONDITION_BIT: u64 = 1 << 31;

/// The condition of the branch or call that starts `code`, unless it tests both registers.
pub(super) fn condition(code: &[u8]) -> Option<BranchCondition> {
    // BO and BI are where other instructions have RT and RA.
    let branch = insn_at(code, 0).filter(|insn| insn.primary() != op::B)?;
    let options = branch.rt();
    let bit = branch.ra();

    match options & (IGNORES_CONDITION | IGNORES_COUNT) {
        IGNORES_COUNT => Some(BranchCondition {
            register: "ccr",
            mask: FIRST_CONDITION_BIT >> bit,
            values: &[0],
            is_negated: options & IF_BIT_IS_SET != 0,
        }),
        // The count is decremented before it is tested.
        IGNORES_CONDITION => Some(BranchCondition {
            register: "ctr",
            mask: u64::MAX,
            values: &[1],
            is_negated: options & IF_COUNT_REACHES_ZERO == 0,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conditional_return_tests_its_own_bit_or_the_count() {
        // Each row has an instruction, a value for which it returns, and one for which it does not.
        for (name, word, returns, stays) in [
            ("beqlr", 0x4d82_0020_u32, 0x2000_0000, 0xdfff_ffff),
            ("blelr cr7", 0x4c9d_0020, 0xffff_fffb, 0x0000_0004),
            ("beql", 0x4182_0009, 0x2000_0000, 0xdfff_ffff),
            ("bdzlr", 0x4e40_0020, 1, 2),
            ("bdnzlr", 0x4e00_0020, 2, 1),
        ] {
            let branch = condition(&word.to_le_bytes()).unwrap();
            assert!(
                branch.is_taken(returns) && !branch.is_taken(stays),
                "{name}"
            );
        }

        for (name, word) in [("bl", 0x4880_0001_u32), ("bctrl", 0x4e80_0421)] {
            assert_eq!(condition(&word.to_le_bytes()), None, "{name}");
        }
    }
}
