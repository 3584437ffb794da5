//! The calling convention of the System V ABI for x86-64, which programs and the kernel share.

use crate::arch::{CallingConvention, Register};

pub(super) const CONVENTION_64: CallingConvention = CallingConvention {
    registers: &[Register(5), Register(4), Register(1), Register(2), Register(8), Register(9)],
    first_stack_slot: 0,
};
