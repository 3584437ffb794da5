//! The moves and comparisons by which x86 code passes a number on.

use iced_x86::{FlowControl, Instruction as Decoded, Mnemonic, OpKind, Register};

use super::decoder;
use crate::arch::{Holder, Transfer, Width};

const RAX: u32 = 0;

pub(super) fn transfer(code: &[u8], width: Width) -> Option<Transfer> {
    let decoded = decoder(code, width).decode();
    if decoded.op_count() == 0 || decoded.flow_control() != FlowControl::Next {
        return None;
    }

    let first = holder(&decoded, 0)?;
    match decoded.mnemonic() {
        Mnemonic::Nop | Mnemonic::Push | Mnemonic::Bt => None,
        Mnemonic::Cmp | Mnemonic::Test => Some(Transfer::Compare(first)),
        Mnemonic::Mov | Mnemonic::Movsxd => Some(moved(&decoded, first)),
        _ => Some(Transfer::Compute(first)),
    }
}

fn moved(decoded: &Decoded, to: Holder) -> Transfer {
    if let Ok(constant) = decoded.try_immediate(1) {
        return Transfer::Constant(to, constant as i32);
    }

    match holder(decoded, 1) {
        Some(from) => Transfer::Copy { from, to },
        None => Transfer::Compute(to),
    }
}

fn holder(decoded: &Decoded, operand: u32) -> Option<Holder> {
    match decoded.op_kind(operand) {
        OpKind::Register => Some(Holder::register(number(decoded.op_register(operand))?, RAX)),
        OpKind::Memory if decoded.memory_index() == Register::None => Some(Holder::Memory {
            base: number(decoded.memory_base())? as u8,
            offset: decoded.memory_displacement32() as i32,
        }),
        _ => None,
    }
}

fn number(register: Register) -> Option<u32> {
    register
        .is_gpr()
        .then(|| register.full_register().number() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_followed_through_registers_and_the_stack() {
        const MOV_EINVAL_EBX: &[u8] = &[0xbb, 0xea, 0xff, 0xff, 0xff];
        const MOV_SLOT_EAX: &[u8] = &[0x8b, 0x45, 0xfc];
        const CMOVNE_EDX_EAX: &[u8] = &[0x0f, 0x45, 0xc2];
        const TEST_EAX_EAX: &[u8] = &[0x85, 0xc0];
        let slot = Holder::Memory {
            base: 5,
            offset: -4,
        };

        assert_eq!(
            [MOV_EINVAL_EBX, MOV_SLOT_EAX, CMOVNE_EDX_EAX, TEST_EAX_EAX].map(|code| transfer(
                code,
                Width::Bits64
            )
            .unwrap()),
            [
                Transfer::Constant(Holder::Register(3), -22),
                Transfer::Copy {
                    from: slot,
                    to: Holder::Result
                },
                Transfer::Compute(Holder::Result),
                Transfer::Compare(Holder::Result),
            ]
        );
    }
}
