//! The calling convention of the ELFv2 ABI, which programs and the kernel share.

use crate::arch::{CallingConvention, Register};

pub(super) const CONVENTION: CallingConvention = CallingConvention {
    registers: &[
        Register(3),
        Register(4),
        Register(5),
        Register(6),
        Register(7),
        Register(8),
        Register(9),
        Register(10),
    ],
    // A 32-byte frame header, then a home for each of the eight registers.
    first_stack_slot: 96,
};
