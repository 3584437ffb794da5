//! The moves and comparisons by which aarch64 code passes a number on.

use super::insn::insn_at;
use crate::arch::word::{Field, Pattern};
use crate::arch::{Holder, Transfer};

const X0: u32 = 0;
/// The zero register, to which a comparison writes its difference.
const ZR: u32 = 31;

// Each pattern takes either width.
const MOVN: Pattern = Pattern::new(0x7fe0_0000, 0x1280_0000);
const MOV_REGISTER: Pattern = Pattern::new(0x7fe0_ffe0, 0x2a00_03e0);
const SXTW: Pattern = Pattern::new(0xffff_fc00, 0x9340_7c00);
/// `cbz`, `cbnz`, `tbz` and `tbnz`.
const TEST_AND_BRANCH: Pattern = Pattern::new(0x7c00_0000, 0x3400_0000);
const LDR: Pattern = Pattern::new(0xbfc0_0000, 0xb940_0000);
const STR: Pattern = Pattern::new(0xbfc0_0000, 0xb900_0000);
const WITH_IMMEDIATE: Pattern = Pattern::new(0x1c00_0000, 0x1000_0000);
const WITH_REGISTERS: Pattern = Pattern::new(0x0e00_0000, 0x0a00_0000);
/// `ccmp` and `ccmn`, which have flags where others have their destination.
const CONDITIONAL_COMPARE: Pattern = Pattern::new(0x3fe0_0000, 0x3a40_0000);

const IMM16: Field = Field::bits(20, 5);
const IMM12: Field = Field::bits(21, 10);
/// The logarithm of the size of a load or a store, by which its offset is scaled.
const SIZE: Field = Field::bits(31, 30);

pub(super) fn transfer(code: &[u8]) -> Option<Transfer> {
    let insn = insn_at(code, 0)?;
    let rd = Holder::register(insn.rd(), X0);
    let rn = Holder::register(insn.rn(), X0);
    let memory = Holder::Memory {
        base: insn.rn() as u8,
        offset: (IMM12.unsigned(insn.0) << SIZE.unsigned(insn.0)) as i32,
    };
    let copy = |from, to| Some(Transfer::Copy { from, to });
    let is_arithmetic = insn.is_any([WITH_IMMEDIATE, WITH_REGISTERS]);

    if insn.is(MOVN) {
        Some(Transfer::Constant(rd, !IMM16.unsigned(insn.0) as i32))
    } else if insn.is(MOV_REGISTER) {
        copy(Holder::register(insn.rm(), X0), rd)
    } else if insn.is(SXTW) {
        copy(rn, rd)
    } else if insn.is(LDR) {
        copy(memory, rd)
    } else if insn.is(STR) {
        copy(rd, memory)
    } else if insn.is(TEST_AND_BRANCH) {
        Some(Transfer::Compare(rd))
    } else if insn.is(CONDITIONAL_COMPARE) || (is_arithmetic && insn.rd() == ZR) {
        Some(Transfer::Compare(rn))
    } else {
        is_arithmetic.then_some(Transfer::Compute(rd))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_followed_through_registers() {
        const MOV_W19_EINVAL: u32 = 0x1280_02b3;
        const MOV_W0_W19: u32 = 0x2a13_03e0;
        const CBNZ_W0: u32 = 0x3500_0040;
        let w19 = Holder::Register(19);

        assert_eq!(
            [MOV_W19_EINVAL, MOV_W0_W19, CBNZ_W0]
                .map(|word| transfer(&word.to_le_bytes()).unwrap()),
            [
                Transfer::Constant(w19, -22),
                Transfer::Copy {
                    from: w19,
                    to: Holder::Result
                },
                Transfer::Compare(Holder::Result),
            ]
        );
    }
}
