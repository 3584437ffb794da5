//! How aarch64 code calls through a pointer.

use super::insn::insn_at;
use super::opcodes as op;
use crate::arch::{Facts, PointerOperand, Register};

pub(super) fn pointer_operand(facts: &Facts, code: &[u8]) -> Option<PointerOperand> {
    // The forms that authenticate their target have a signature in its upper bits.
    let branch = insn_at(code, 0).filter(|insn| insn.is_any([op::BR, op::BLR]))?;

    let name = facts.tracefs_name(Register(branch.rn() as u16))?;
    Some(PointerOperand::Register(name))
}
