//! One ppc64le instruction word, with its fields under the names that the Power ISA gives them.

use super::opcodes::{op, va, x, xl};
use crate::arch::Flow;
use crate::arch::word::{Field, Pattern, WORD_SIZE, word_at, words};

const PRIMARY_OPCODE: Field = Field::bits(31, 26);
const RT: Field = Field::bits(25, 21);
const RA: Field = Field::bits(20, 16);
const RB: Field = Field::bits(15, 11);
const D: Field = Field::bits(15, 0);

// The extended opcode (XO) has a different place in each instruction format.
const XO_OF_X_FORM: Field = Field::bits(10, 1);
const XO_OF_XO_FORM: Field = Field::bits(9, 1);
const XO_OF_A_FORM: Field = Field::bits(5, 1);
const XO_OF_VA_FORM: Field = Field::bits(5, 0);
const XO_OF_DS_FORM: Field = Field::bits(1, 0);
/// The extended opcode that turns `ld` into `ldu`, and `std` into `stdu`.
const DS_FORM_UPDATE: u32 = 1;

/// The displacement of `b`, in words.
pub(super) const LI: Field = Field::bits(25, 2);
/// The displacement of `bc`, in words.
pub(super) const BD: Field = Field::bits(15, 2);
/// The options of a conditional branch.
const BO: Field = Field::bits(25, 21);
/// The two bits of BO that say to ignore the condition and to ignore the count register.
const BO_ALWAYS: u32 = 0b10100;
/// The bit that makes a branch's displacement an absolute address.
const AA: u32 = 1 << 1;
/// The bit that makes a branch set the link register.
const LK: u32 = 1;

/// The mask for a [`Pattern`] of a D-form instruction with any displacement or immediate.
pub(super) const ANY_D: u32 = !D.mask();
/// The same for a DS-form instruction, whose lowest two bits are part of its opcode.
pub(super) const ANY_DS: u32 = ANY_D | XO_OF_DS_FORM.mask();
/// The mask for a [`Pattern`] of an instruction with any source register.
pub(super) const ANY_RS: u32 = !RT.mask();

/// `mtctr`, from any register.
pub(super) const MTCTR: Pattern = Pattern::new(ANY_RS, 0x7c09_03a6);
/// `bctr`
pub(super) const BCTR: Insn = Insn(0x4e80_0420);

/// An instruction word. A prefixed instruction consists of two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Insn(pub(super) u32);

/// Every word of `code`.
pub(super) fn insns(code: &[u8]) -> impl DoubleEndedIterator<Item = Insn> + Clone {
    words(code).map(Insn)
}

/// The word of `code` that has the given index.
pub(super) fn insn_at(code: &[u8], index: usize) -> Option<Insn> {
    word_at(code, index).map(Insn)
}

impl Insn {
    pub(super) fn is(self, pattern: Pattern) -> bool {
        pattern.matches(self.0)
    }

    /// The primary opcode, which is one of [`op`].
    pub(super) fn primary(self) -> u32 {
        PRIMARY_OPCODE.unsigned(self.0)
    }

    /// The 10-bit extended opcode of the X and XL forms, which is one of [`x`] or [`xl`].
    pub(super) fn extended(self) -> u32 {
        XO_OF_X_FORM.unsigned(self.0)
    }

    /// The extended opcode of XO-form arithmetic, without the OE bit that records overflow.
    pub(super) fn extended_without_oe(self) -> u32 {
        XO_OF_XO_FORM.unsigned(self.0)
    }

    /// The target register of a load or of arithmetic.
    pub(super) fn rt(self) -> u32 {
        RT.unsigned(self.0)
    }

    /// The source register of a store, a rotation or logic. It is in the same place as RT.
    pub(super) fn rs(self) -> u32 {
        self.rt()
    }

    /// The base of an address, a source of arithmetic, or the target of a rotation or logic.
    pub(super) fn ra(self) -> u32 {
        RA.unsigned(self.0)
    }

    /// The second source of arithmetic, or the index of an address.
    pub(super) fn rb(self) -> u32 {
        RB.unsigned(self.0)
    }

    /// The signed 16-bit displacement or immediate.
    pub(super) fn d(self) -> i64 {
        D.signed(self.0).into()
    }

    /// For an instruction with the primary opcode of `ld` or `std`, whether it is `ldu` or `stdu`.
    pub(super) fn is_ds_form_update(self) -> bool {
        XO_OF_DS_FORM.unsigned(self.0) == DS_FORM_UPDATE
    }

    pub(super) fn is_isel(self) -> bool {
        self.primary() == op::X_FORM && XO_OF_A_FORM.unsigned(self.0) == x::ISEL
    }

    pub(super) fn is_addpcis(self) -> bool {
        self.primary() == op::XL_FORM && XO_OF_A_FORM.unsigned(self.0) == xl::ADDPCIS
    }

    /// Whether it is an integer multiply-add. Those share their primary opcode with VMX.
    pub(super) fn is_multiply_add(self) -> bool {
        let extended = XO_OF_VA_FORM.unsigned(self.0);
        self.primary() == op::VMX && matches!(extended, va::MADDHD | va::MADDHDU | va::MADDLD)
    }

    /// For a branch, whether it sets the link register.
    pub(super) fn links(self) -> bool {
        self.0 & LK != 0
    }

    /// For a direct call or jump that is relative to itself, the distance to its target in bytes.
    pub(super) fn branch_distance(self) -> Option<i32> {
        let displacement = match self.primary() {
            _ if self.0 & AA != 0 => return None,
            op::B => LI,
            op::BC => BD,
            _ => return None,
        };

        Some(displacement.signed(self.0) * WORD_SIZE as i32)
    }

    /// Where control goes after this instruction, given the instruction's own offset.
    pub(super) fn flow(self, offset: i32) -> Flow {
        let conditional = self.primary() != op::B && BO.unsigned(self.0) & BO_ALWAYS != BO_ALWAYS;

        match (self.primary(), self.extended()) {
            (op::B | op::BC, _) | (op::XL_FORM, xl::BCLR | xl::BCCTR | xl::BCTAR)
                if self.links() =>
            {
                Flow::Call
            }
            (op::B | op::BC, _) => match self.branch_distance() {
                Some(distance) => Flow::Jump {
                    target: offset.wrapping_add(distance),
                    conditional,
                },
                // The target is an absolute address, which cannot be given as an offset.
                None => Flow::IndirectJump { conditional },
            },
            (op::XL_FORM, xl::BCLR) => Flow::Return { conditional },
            (op::XL_FORM, xl::BCCTR | xl::BCTAR) => Flow::IndirectJump { conditional },
            (op::XL_FORM, xl::RFID | xl::RFSCV | xl::HRFID | xl::URFID) => Flow::Stop,
            _ => Flow::Next,
        }
    }

    /// Whether it is neither a branch, a call nor a return.
    pub(super) fn is_straight_line(self) -> bool {
        self.flow(0) == Flow::Next
    }
}
