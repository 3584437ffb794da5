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
const LDUR: Pattern = Pattern::new(0xbfe0_0c00, 0xb840_0000);
const STUR: Pattern = Pattern::new(0xbfe0_0c00, 0xb800_0000);
const LDRSW: Pattern = Pattern::new(0xffc0_0000, 0xb980_0000);
const LDURSW: Pattern = Pattern::new(0xffe0_0c00, 0xb880_0000);
/// `ldp` and `ldpsw`, into general registers.
const LOAD_PAIR: Pattern = Pattern::new(0x3e40_0000, 0x2840_0000);
/// The loads of one general register: zero-extending, sign-extending, from a literal, exclusive or
/// acquiring, and atomic.
const LOADS: [Pattern; 5] = [
    Pattern::new(0x3e40_0000, 0x3840_0000),
    Pattern::new(0x3e80_0000, 0x3880_0000),
    Pattern::new(0x3f00_0000, 0x1800_0000),
    Pattern::new(0x3f40_0000, 0x0840_0000),
    Pattern::new(0x3f20_0c00, 0x3820_0000),
];
/// These are among the loads, but have a hint where those have their register.
const PREFETCHES: [Pattern; 4] = [
    Pattern::new(0xffc0_0000, 0xf980_0000),
    Pattern::new(0xffe0_0c00, 0xf880_0000),
    Pattern::new(0xffe0_0c00, 0xf8a0_0800),
    Pattern::new(0xff00_0000, 0xd800_0000),
];
const WITH_IMMEDIATE: Pattern = Pattern::new(0x1c00_0000, 0x1000_0000);
const WITH_REGISTERS: Pattern = Pattern::new(0x0e00_0000, 0x0a00_0000);
/// `ccmp` and `ccmn`, which have flags where others have their destination.
const CONDITIONAL_COMPARE: Pattern = Pattern::new(0x3fe0_0000, 0x3a40_0000);

const IMM16: Field = Field::bits(20, 5);
const IMM9: Field = Field::bits(20, 12);
const RT2: Field = Field::bits(14, 10);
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
    let unscaled = Holder::Memory {
        base: insn.rn() as u8,
        offset: IMM9.signed(insn.0),
    };
    let copy = |from, to| Some(Transfer::Copy { from, to });
    let is_arithmetic = insn.is_any([WITH_IMMEDIATE, WITH_REGISTERS]);

    if insn.is(MOVN) {
        Some(Transfer::Constant(rd, !IMM16.unsigned(insn.0) as i32))
    } else if insn.is(MOV_REGISTER) {
        copy(Holder::register(insn.rm(), X0), rd)
    } else if insn.is(SXTW) {
        copy(rn, rd)
    } else if insn.is_any([LDR, LDRSW]) {
        copy(memory, rd)
    } else if insn.is(STR) {
        copy(rd, memory)
    } else if insn.is_any([LDUR, LDURSW]) {
        copy(unscaled, rd)
    } else if insn.is(STUR) {
        copy(rd, unscaled)
    } else if insn.is(LOAD_PAIR) && RT2.unsigned(insn.0) == X0 {
        // Only one of the two can be named, and the result matters most.
        Some(Transfer::Compute(Holder::Result))
    } else if insn.is(LOAD_PAIR) || (insn.is_any(LOADS) && !insn.is_any(PREFETCHES)) {
        Some(Transfer::Compute(rd))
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
    fn every_load_writes_its_register() {
        const STUR_W8: u32 = 0xb81f_c3a8;
        const LDUR_W0: u32 = 0xb85f_c3a0;
        const LDRB_W0: u32 = 0x3940_0020;
        const LDRSH_W0: u32 = 0x79c0_0020;
        const LDR_W0_INDEXED: u32 = 0xb862_7820;
        const LDP_X1_X0: u32 = 0xa940_0041;
        const LDAR_W0: u32 = 0x88df_fc20;
        const STRB_W0: u32 = 0x3900_0020;
        const PRFM: u32 = 0xf980_0020;
        let of = |word: u32| transfer(&word.to_le_bytes());
        let copy = |from, to| Some(Transfer::Copy { from, to });
        let slot = Holder::Memory {
            base: 29,
            offset: -4,
        };

        assert_eq!(of(STUR_W8), copy(Holder::Register(8), slot));
        assert_eq!(of(LDUR_W0), copy(slot, Holder::Result));
        for load in [LDRB_W0, LDRSH_W0, LDR_W0_INDEXED, LDP_X1_X0, LDAR_W0] {
            assert_eq!(
                of(load),
                Some(Transfer::Compute(Holder::Result)),
                "{load:#x}"
            );
        }
        assert_eq!([STRB_W0, PRFM].map(of), [None, None]);
    }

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
