//! How ppc64le code calls through a pointer, and the helpers that its compilers call.

use super::hazards::{Written, written_registers};
use super::insn::{MTCTR, insn_at};
use super::opcodes::{op, x, xl};
use crate::arch::word::Pattern;
use crate::arch::{DataFlow, Move, PointerOperand, Register};

/// The count register, through which a pointer is called.
const CTR: Register = Register(66);

/// `ld` and `std`, without the forms that update their base.
const LD: Pattern = Pattern::new(0xfc00_0003, 0xe800_0000);
const STD: Pattern = Pattern::new(0xfc00_0003, 0xf800_0000);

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

pub(super) fn register_of_operand(name: &str) -> Option<Register> {
    (name == "ctr").then_some(CTR)
}

pub(super) fn data_flow(code: &[u8]) -> DataFlow {
    let Some(insn) = insn_at(code, 0) else {
        return DataFlow::default();
    };
    let rt = Register(insn.rt() as u16);
    let ra = Register(insn.ra() as u16);

    if insn.is(MTCTR) {
        return DataFlow::new([CTR], Some(Move::Copy { from: rt }));
    }

    // A prefixed load or addition names its target in its second word.
    if insn.primary() == op::PREFIX {
        let target = insn_at(code, 1).map(|suffix| Register(suffix.rt() as u16));
        return DataFlow::new(target, None);
    }

    let displacement = insn.d();
    let moved = match insn.primary() {
        op::X_FORM if insn.extended() == x::OR && insn.rs() == insn.rb() => {
            Some(Move::Copy { from: rt })
        }
        // With r0 as its source, `addi` is `li`.
        op::ADDI if insn.ra() != 0 => Some(Move::Add {
            to: ra,
            addend: displacement,
        }),
        _ if insn.is(LD) => Some(Move::Load {
            base: ra,
            displacement,
        }),
        _ if insn.is(STD) => Some(Move::Store {
            from: rt,
            base: ra,
            displacement,
        }),
        _ => None,
    };

    match written_registers(insn) {
        Written::Neither => DataFlow::new([], moved),
        Written::Rt => DataFlow::new([rt], moved),
        Written::Ra => DataFlow::new([ra], moved),
        Written::Both => DataFlow::new([rt, ra], moved),
    }
}
