//! The moves and comparisons by which ppc64le code passes a number on.

use super::hazards::{Written, written_registers};
use super::insn::{Insn, insn_at};
use super::opcodes::{op, x};
use crate::arch::{Holder, Transfer};

const R3: u32 = 3;
/// The extended opcodes of `cmp` and `cmpl`.
const COMPARISONS: [u32; 2] = [0, 32];
/// The bits of a DS-form displacement that belong to the opcode.
const DS_OPCODE: i32 = 0b11;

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
        op::CMPI | op::CMPLI => Some(Transfer::Compare(ra)),
        op::X_FORM if COMPARISONS.contains(&insn.extended()) => Some(Transfer::Compare(ra)),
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

/// Whether an X-form instruction is `mr` or `extsw`.
fn is_move(insn: Insn) -> bool {
    insn.extended() == x::EXTSW || (insn.extended() == x::OR && insn.rs() == insn.rb())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_followed_through_registers() {
        const LI_R30_EINVAL: u32 = 0x3bc0_ffea;
        const MR_R3_R30: u32 = 0x7fc3_f378;
        const CMPWI_R3_0: u32 = 0x2c03_0000;
        let r30 = Holder::Register(30);

        assert_eq!(
            [LI_R30_EINVAL, MR_R3_R30, CMPWI_R3_0]
                .map(|word| transfer(&word.to_le_bytes()).unwrap()),
            [
                Transfer::Constant(r30, -22),
                Transfer::Copy {
                    from: r30,
                    to: Holder::Result
                },
                Transfer::Compare(Holder::Result),
            ]
        );
    }
}
