//! How aarch64 code calls through a pointer.

use super::insn::insn_at;
use super::opcodes as op;
use crate::arch::word::{Field, Pattern};
use crate::arch::{DataFlow, Facts, Move, PointerOperand, Register};

const STR_X_UNSIGNED_OFFSET: Pattern = Pattern::new(0xffc0_0000, 0xf900_0000);
/// `mov Xd,Xm`, which is an `orr` with the zero register.
const MOV_X: Pattern = Pattern::new(0xffe0_ffe0, 0xaa00_03e0);

/// The offset of such a load or store, in doublewords.
const SCALED_OFFSET: Field = Field::bits(21, 10);
const DOUBLEWORD: i64 = 8;

pub(super) fn pointer_operand(facts: &Facts, code: &[u8]) -> Option<PointerOperand> {
    // The forms that authenticate their target have a signature in its upper bits.
    let branch = insn_at(code, 0).filter(|insn| insn.is_any([op::BR, op::BLR]))?;

    let name = facts.tracefs_name(Register(branch.rn() as u16))?;
    Some(PointerOperand::Register(name))
}

/// Of the instructions that write no register, only stores, branches and hints are recognised.
/// A comparison names the zero register, which has the number of the stack pointer.
pub(super) fn data_flow(code: &[u8]) -> DataFlow {
    let Some(insn) = insn_at(code, 0) else {
        return DataFlow::default();
    };
    let register = |number: u32| Register(number as u16);
    let base = register(insn.rn());
    let displacement = i64::from(SCALED_OFFSET.unsigned(insn.0)) * DOUBLEWORD;

    if insn.is(STR_X_UNSIGNED_OFFSET) {
        let from = register(insn.rt());
        let store = Move::Store {
            from,
            base,
            displacement,
        };
        return DataFlow::new([], Some(store));
    }
    if insn.is_any([op::STORE_REGISTER, op::STORE_PAIR, op::BRANCH_OR_SYSTEM]) {
        return DataFlow::default();
    }
    if insn.is(op::LDP_X) {
        return DataFlow::new([register(insn.rt()), register(insn.rt2())], None);
    }

    let moved = if insn.is(op::LDR_X_UNSIGNED_OFFSET) {
        Some(Move::Load { base, displacement })
    } else if insn.is(MOV_X) {
        let from = register(insn.rm());
        Some(Move::Copy { from })
    } else {
        None
    };
    DataFlow::new([register(insn.rd())], moved)
}
