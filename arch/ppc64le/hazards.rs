//! The ppc64le instructions that kprobes and uprobes cannot step.
//!
//! The kernel itself refuses a few instructions, for both kinds of probe. Uprobes have a second
//! problem. emulate_step() runs most of the instructions that a uprobe displaces. Without
//! `CONFIG_INTERRUPT_SANITIZE_REGISTERS`, which came with Linux 6.2, the kernel then returns to the
//! program without reloading r14 to r31. A result in one of those registers is lost. An optimized
//! kprobe loses a result in r1 in much the same way, and may not know the instruction's address.

use super::insn::Insn;
use super::opcodes::{op, suffix, x, xl};
use crate::arch::Hazard;

/// r14 to r31 are the non-volatile registers.
const FIRST_NON_VOLATILE: u32 = 14;
const STACK_POINTER: u32 = 1;
/// The bit of a prefix that makes an instruction's displacement relative to its own address.
const PC_RELATIVE: u32 = 1 << 20;
/// The bits of a DS-form instruction's low half that are no part of its displacement.
const DS_FORM_OPCODE_BITS: i64 = 3;

/// The reason why the kernel refuses to probe an instruction. Mirrors can_single_step() in
/// asm/probes.h, which kprobes and uprobes share.
pub(super) fn hazard(insn: Insn) -> Option<Hazard> {
    Some(match (insn.primary(), insn.extended()) {
        (op::TDI | op::TWI, _) | (op::X_FORM, x::TW | x::TD) => Hazard::Trap,
        (op::SC, _) => Hazard::SystemCall,
        (op::XL_FORM, xl::RFID | xl::HRFID | xl::URFID | xl::RFSCV)
        | (op::XL_FORM, xl::RFI | xl::RFCI | xl::RFDI | xl::RFMCI)
        | (op::XL_FORM, xl::STOP | xl::DOZE | xl::NAP | xl::SLEEP | xl::RVWINKLE)
        | (op::X_FORM, x::MTMSR | x::MTMSRD) => Hazard::Privileged,
        _ => return None,
    })
}

/// Whether an instruction sets r1 other than by a load or a store, as `addi r1,r1,32` does.
///
/// can_optimize() takes such an instruction, since analyse_instr() can emulate it. But the detour
/// in optprobes_head.S ends by restoring the old r1, so the function returns on the wrong frame.
pub(super) fn computes_stack_pointer(insn: Insn) -> bool {
    let target = match (insn.primary(), insn.extended()) {
        (op::LD | op::STD | op::LWZ | op::STWU, _) => return false,
        (op::X_FORM, x::LDX | x::STDUX | x::STWUX) => return false,
        // `or r1,r1,r1` only lowers the thread's priority.
        (op::X_FORM, x::OR) if insn.rs() == insn.ra() && insn.rb() == insn.ra() => return false,
        _ => match written_registers(insn) {
            Written::Rt => insn.rt(),
            Written::Ra => insn.ra(),
            Written::Neither | Written::Both => return false,
        },
    };
    target == STACK_POINTER
}

/// The size of the frame that a `stdu r1,-N(r1)` makes.
pub(super) fn size_of_frame(insn: Insn) -> Option<i64> {
    let is_stdu = insn.primary() == op::STD && insn.is_ds_form_update();
    let makes_frame = is_stdu && insn.ra() == STACK_POINTER;

    makes_frame.then(|| -(insn.d() & !DS_FORM_OPCODE_BITS))
}

/// Whether an instruction that can_optimize() takes computes a register from its own address. Those
/// are `bl` and `addpcis`. A branch through CTR or LR counts as conditional, and is not optimized.
///
/// optimized_callback() sets `regs->nip` only if it runs the handler. It does not for a missed hit,
/// or between the disabling of a kprobe and its unoptimizing. emulate_step() then takes whatever
/// was on the stack for the address, so a `bl` returns to there.
pub(super) fn uses_own_address(insn: Insn) -> bool {
    (insn.primary() == op::B && insn.links()) || insn.is_addpcis()
}

/// The same for a prefixed instruction, of which it is true only of `pla`.
pub(super) fn prefixed_uses_own_address(prefix: Insn, second_word: Insn) -> bool {
    second_word.primary() == suffix::PADDI && prefix.0 & PC_RELATIVE != 0
}

/// Whether an instruction without a prefix writes a non-volatile register.
pub(super) fn changes_non_volatile(insn: Insn) -> bool {
    let rt_is_non_volatile = insn.rt() >= FIRST_NON_VOLATILE;
    let ra_is_non_volatile = insn.ra() >= FIRST_NON_VOLATILE;

    match written_registers(insn) {
        Written::Neither => false,
        Written::Rt => rt_is_non_volatile,
        Written::Ra => ra_is_non_volatile,
        Written::Both => rt_is_non_volatile || ra_is_non_volatile,
    }
}

/// Whether an instruction writes a non-volatile register, and no volatile one.
pub(super) fn changes_only_non_volatile(insn: Insn) -> bool {
    match written_registers(insn) {
        Written::Both => insn.rt().min(insn.ra()) >= FIRST_NON_VOLATILE,
        _ => changes_non_volatile(insn),
    }
}

/// Whether the prefixed instruction with this second word writes a non-volatile register.
pub(super) fn prefixed_changes_non_volatile(second_word: Insn) -> bool {
    match second_word.primary() {
        suffix::PADDI
        | suffix::PLBZ
        | suffix::PLHZ
        | suffix::PLHA
        | suffix::PLWZ
        | suffix::PLWA
        | suffix::PLD
        | suffix::PLQ => second_word.rt() >= FIRST_NON_VOLATILE,
        _ => false,
    }
}

/// Which of an instruction's RT and RA fields name a general register that it writes.
pub(super) enum Written {
    Neither,
    Rt,
    Ra,
    Both,
}

pub(super) fn written_registers(insn: Insn) -> Written {
    match insn.primary() {
        // Arithmetic and loads write RT.
        op::MULLI | op::SUBFIC | op::ADDIC | op::ADDIC_RECORD | op::ADDI | op::ADDIS => Written::Rt,
        op::VMX if insn.is_multiply_add() => Written::Rt,
        op::XL_FORM if insn.is_addpcis() => Written::Rt,
        op::LD if insn.is_ds_form_update() => Written::Both,
        op::LBZ | op::LHZ | op::LHA | op::LWZ | op::LD | op::LQ | op::LMW => Written::Rt,

        // Rotations and logic write RA.
        op::RLWIMI | op::RLWINM | op::RLWNM | op::ROTATE_DOUBLEWORD => Written::Ra,
        op::ORI | op::ORIS | op::XORI | op::XORIS | op::ANDI | op::ANDIS => Written::Ra,

        // An update form writes the address back to RA.
        op::LBZU | op::LHZU | op::LHAU | op::LWZU => Written::Both,
        op::STBU | op::STHU | op::STWU => Written::Ra,
        op::STD if insn.is_ds_form_update() => Written::Ra,
        op::LFSU | op::LFDU | op::STFSU | op::STFDU => Written::Ra,

        op::X_FORM => written_by_x_form(insn),
        _ => Written::Neither,
    }
}

fn written_by_x_form(insn: Insn) -> Written {
    if insn.is_isel() || is_xo_form_arithmetic(insn) {
        return Written::Rt;
    }

    match insn.extended() {
        // Remainders, reads of special registers, and loads write RT.
        x::MODUD | x::MODUW | x::MODSD | x::MODSW => Written::Rt,
        x::MFCR | x::SETB | x::MFSPR | x::DARN => Written::Rt,
        x::LBZX | x::LHZX | x::LHAX | x::LWZX | x::LWAX | x::LDX => Written::Rt,
        x::LHBRX | x::LWBRX | x::LDBRX | x::LSWX | x::LSWI => Written::Rt,

        // Logic, bit counts, shifts and sign extensions write RA.
        x::AND | x::ANDC | x::NAND | x::OR | x::ORC | x::NOR | x::XOR | x::EQV => Written::Ra,
        x::CNTLZW | x::CNTLZD | x::CNTTZW | x::CNTTZD | x::PRTYW | x::PRTYD => Written::Ra,
        x::POPCNTB | x::POPCNTW | x::POPCNTD | x::BPERMD | x::CMPB => Written::Ra,
        x::SLW | x::SLD | x::SRW | x::SRD => Written::Ra,
        x::SRAW | x::SRAD | x::SRAWI | x::SRADI | x::SRADI_32 => Written::Ra,
        x::EXTSB | x::EXTSH | x::EXTSW | x::EXTSWSLI | x::EXTSWSLI_32 => Written::Ra,

        // An update form writes the address back to RA.
        x::LBZUX | x::LHZUX | x::LHAUX | x::LWZUX | x::LWAUX | x::LDUX => Written::Both,
        x::STBUX | x::STHUX | x::STWUX | x::STDUX => Written::Ra,
        x::LFSUX | x::LFDUX | x::STFSUX | x::STFDUX => Written::Ra,

        _ => Written::Neither,
    }
}

fn is_xo_form_arithmetic(insn: Insn) -> bool {
    #[rustfmt::skip]
    const ARITHMETIC: &[u32] = &[
        x::ADD, x::ADDC, x::ADDE, x::ADDME, x::ADDZE,
        x::SUBF, x::SUBFC, x::SUBFE, x::SUBFME, x::SUBFZE, x::NEG,
        x::MULLW, x::MULLD, x::MULHW, x::MULHWU, x::MULHD, x::MULHDU,
        x::DIVW, x::DIVWU, x::DIVWE, x::DIVWEU, x::DIVD, x::DIVDU, x::DIVDE, x::DIVDEU,
    ];

    ARITHMETIC.contains(&insn.extended_without_oe())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_computed_stack_pointer_is_lost() {
        const ADDI_R1_R1_32: u32 = 0x3821_0020;
        const MR_R1_R11: u32 = 0x7d61_5b78;
        const ADDI_R3_R1_32: u32 = 0x3861_0020;
        const STDU_R1: u32 = 0xf821_ffe1;
        const LD_R1: u32 = 0xe821_0000;
        const HMT_LOW: u32 = 0x7c21_0b78;

        let words = [
            ADDI_R1_R1_32,
            MR_R1_R11,
            ADDI_R3_R1_32,
            STDU_R1,
            LD_R1,
            HMT_LOW,
        ];
        assert_eq!(
            words.map(|word| computes_stack_pointer(Insn(word))),
            [true, true, false, false, false, false]
        );
    }

    #[test]
    fn only_an_emulated_use_of_the_address_is_lost() {
        const BL: u32 = 0x4800_0101;
        const LNIA_R3: u32 = 0x4c60_0004;
        const B: u32 = 0x4800_0100;
        const BCTRL: u32 = 0x4e80_0421;
        const BCL_20_31: u32 = 0x429f_0005;
        assert_eq!(
            [BL, LNIA_R3, B, BCTRL, BCL_20_31].map(|word| uses_own_address(Insn(word))),
            [true, true, false, false, false]
        );

        const PLA_R3: [u32; 2] = [0x0610_0000, 0x3860_0010];
        const PLI_R3: [u32; 2] = [0x0600_0000, 0x3860_0010];
        const PLD_R3: [u32; 2] = [0x0410_0000, 0xe460_0010];
        assert_eq!(
            [PLA_R3, PLI_R3, PLD_R3]
                .map(|[prefix, second]| prefixed_uses_own_address(Insn(prefix), Insn(second))),
            [true, false, false]
        );
    }

    #[test]
    fn stdu_gives_the_size_of_a_frame() {
        const STDU_R1_MINUS_32: u32 = 0xf821_ffe1;
        const STD_R0_16_R1: u32 = 0xf801_0010;

        assert_eq!(size_of_frame(Insn(STDU_R1_MINUS_32)), Some(32));
        assert_eq!(size_of_frame(Insn(STD_R0_16_R1)), None);
    }

    #[test]
    fn traps_system_calls_and_lost_results_are_known() {
        const TRAP: u32 = 0x7fe0_0008;
        const SC: u32 = 0x4400_0002;
        const MTMSRD_R9_1: u32 = 0x7d21_0164;
        const LD_R31: u32 = 0xebe1_fff8;
        const STD_R31: u32 = 0xfbe1_fff8;
        const MR_R30_R3: u32 = 0x7c7e_1b78;
        const MR_R3_R30: u32 = 0x7fc3_f378;
        assert_eq!(
            [TRAP, SC, MTMSRD_R9_1, LD_R31].map(Insn).map(hazard),
            [
                Some(Hazard::Trap),
                Some(Hazard::SystemCall),
                Some(Hazard::Privileged),
                None
            ]
        );
        assert_eq!(
            [LD_R31, STD_R31, MR_R30_R3, MR_R3_R30].map(|word| changes_non_volatile(Insn(word))),
            [true, false, true, false]
        );
    }
}
