//! How ppc64le code calls through a pointer, and the helpers that its compilers call.

use super::insn::insn_at;
use super::opcodes::{op, xl};
use crate::arch::PointerOperand;

/// With `-Os`, prologues and epilogues call routines with these prefixes to save and restore
/// registers.
const SAVE_AND_RESTORE: [&str; 6] = [
    "_savegpr", "_restgpr", "_savefpr", "_restfpr", "_savevr", "_restvr",
];

pub(super) fn pointer_operand(code: &[u8]) -> Option<PointerOperand> {
    let branch = insn_at(code, 0)?;

    match (branch.primary(), branch.extended()) {
        (op::XL_FORM, xl::BCCTR) => Some(PointerOperand::Register("ctr")),
        (op::XL_FORM, xl::BCLR) => Some(PointerOperand::Register("link")),
        _ => None,
    }
}

pub(super) fn is_linkage_helper(symbol: &str) -> bool {
    SAVE_AND_RESTORE
        .iter()
        .any(|prefix| symbol.starts_with(prefix))
}
