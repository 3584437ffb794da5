//! The moves and comparisons by which ppc64le code passes a number on.

use super::hazards::{Written, written_registers};
use super::insn::{Insn, insn_at};
use super::opcodes::{op, x, xl};
use crate::arch::{ConditionUse, Holder, Transfer};

const R3: u32 = 3;
/// The extended opcodes of `cmp` and `cmpl`.
const COMPARISONS: [u32; 2] = [0, 32];
/// The bits of a DS-form displacement that belong to the opcode.
const DS_OPCODE: i32 = 0b11;
/// The Rc bit, with which an instruction also compares its result with zero, in cr0.
const RECORD: u32 = 1;
/// How many bits a field of the condition register has.
const FIELD_BITS: u32 = 4;
/// `addic.`, `andi.` and `andis.`, which always set cr0.
const ALWAYS_RECORDING: [u32; 3] = [op::ADDIC_RECORD, op::ANDI, op::ANDIS];
/// The rotations, which have an Rc bit as the X form has.
const ROTATIONS: [u32; 4] = [op::RLWIMI, op::RLWINM, op::RLWNM, op::ROTATE_DOUBLEWORD];

pub(super) fn transfer(code: &[u8]) -> Option<Transfer> {
    let insn = insn_at(code, 0)?;
    let rt = Holder::register(insn.rt(), R3);
    let ra = Holder::register(insn.ra(), R3);
    let memory = Holder::Memory {
        base: insn.ra() as u8,
        offset: insn.d() as i32 & !DS_OPCODE,
    };
    let copy = |from, to| Some(Transfer::Copy { from, to });

    match insn.primary() {
        // This is `li`.
        op::ADDI if insn.ra() == 0 => Some(Transfer::Constant(rt, insn.d() as i32)),
        _ if is_comparison(insn) => None,
        op::X_FORM if is_move(insn) => copy(rt, ra),
        op::LWZ | op::LD => copy(memory, rt),
        op::STW | op::STD => copy(rt, memory),
        _ => match written_registers(insn) {
            Written::Neither => None,
            Written::Rt | Written::Both => Some(Transfer::Compute(rt)),
            Written::Ra => Some(Transfer::Compute(ra)),
        },
    }
}

/// Without optimisation, clang loads even a small negative number with `lis` and `ori`.
pub(super) fn constant_in_halves(first: &[u8], second: &[u8]) -> Option<Transfer> {
    let high = insn_at(first, 0)?;
    let low = insn_at(second, 0)?;

    let is_lis = high.primary() == op::ADDIS && high.ra() == 0;
    let completes_it = low.primary() == op::ORI && low.rs() == high.rt();
    if !is_lis || !completes_it {
        return None;
    }

    let value = (high.d() as i32) << u16::BITS | i32::from(low.d() as u16);
    Some(Transfer::Constant(Holder::register(low.ra(), R3), value))
}

pub(super) fn condition_use(code: &[u8]) -> Option<ConditionUse> {
    let insn = insn_at(code, 0)?;
    let ra = Holder::register(insn.ra(), R3);
    let is_recording = insn.0 & RECORD != 0;

    // BF is the top of RT's place, and BI is in that of RA.
    let field_in = |bits: u32| (bits / FIELD_BITS) as u8;
    let write = |field, compared| Some(ConditionUse::Write { field, compared });
    let read = Some(ConditionUse::Read {
        field: field_in(insn.ra()),
    });

    match insn.primary() {
        _ if is_comparison(insn) => write(field_in(insn.rt()), Some(ra)),
        op::X_FORM if is_recording => write(0, is_move(insn).then_some(ra)),
        primary if is_recording && ROTATIONS.contains(&primary) => write(0, None),
        primary if ALWAYS_RECORDING.contains(&primary) => write(0, None),
        op::BC => read,
        op::XL_FORM if insn.extended() == xl::BCLR => read,
        _ => None,
    }
}

fn is_comparison(insn: Insn) -> bool {
    match insn.primary() {
        op::CMPI | op::CMPLI => true,
        op::X_FORM => COMPARISONS.contains(&insn.extended()),
        _ => false,
    }
}

/// Whether an X-form instruction is `mr` or `extsw`.
fn is_move(insn: Insn) -> bool {
    insn.extended() == x::EXTSW || (insn.extended() == x::OR && insn.rs() == insn.rb())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_and_a_branch_name_their_field() {
        const MR_DOT_R29_R3: u32 = 0x7c7d_1b79;
        const CMPWI_CR4_R31_0: u32 = 0x2e1f_0000;
        const BEQ_CR4: u32 = 0x4192_0008;
        let write = |field, register| ConditionUse::Write {
            field,
            compared: Some(Holder::Register(register)),
        };

        assert_eq!(
            [MR_DOT_R29_R3, CMPWI_CR4_R31_0, BEQ_CR4]
                .map(|word| condition_use(&word.to_le_bytes()).unwrap()),
            [write(0, 29), write(4, 31), ConditionUse::Read { field: 4 }]
        );
    }

    #[test]
    fn an_error_may_be_loaded_in_halves() {
        const LIS_R3_MINUS_1: u32 = 0x3c60_ffff;
        const ORI_R3_R3_65522: u32 = 0x6063_fff2;
        const ORI_R3_R4_65522: u32 = 0x6083_fff2;
        let high = LIS_R3_MINUS_1.to_le_bytes();

        assert_eq!(
            [ORI_R3_R3_65522, ORI_R3_R4_65522]
                .map(|low| constant_in_halves(&high, &low.to_le_bytes())),
            [Some(Transfer::Constant(Holder::Result, -14)), None]
        );
    }

    #[test]
    fn an_error_is_followed_through_registers() {
        const LI_R30_EINVAL: u32 = 0x3bc0_ffea;
        const MR_R3_R30: u32 = 0x7fc3_f378;
        let r30 = Holder::Register(30);

        assert_eq!(
            [LI_R30_EINVAL, MR_R3_R30].map(|word| transfer(&word.to_le_bytes()).unwrap()),
            [
                Transfer::Constant(r30, -22),
                Transfer::Copy {
                    from: r30,
                    to: Holder::Result
                },
            ]
        );
    }
}
