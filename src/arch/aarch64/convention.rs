//! The calling convention of AAPCS64, which programs and the kernel share.

use crate::arch::{CallingConvention, Register};

pub(super) const CONVENTION: CallingConvention = CallingConvention {
    registers: &[
        Register(0),
        Register(1),
        Register(2),
        Register(3),
        Register(4),
        Register(5),
        Register(6),
        Register(7),
    ],
    first_stack_slot: 0,
};
