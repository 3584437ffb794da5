//! How x86 code calls through a pointer, and the helpers that its compilers call.

use iced_x86::{
    FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Decoded,
};

use super::decoder;
use crate::arch::{DataFlow, Facts, Move, PointerOperand, Register, Width};

/// A thunk's name is one of these, and then the register that it branches through. They are
/// retpolines, or the kernel's thunks for call depth tracking and against ITS.
const THUNK_PREFIXES: &[&str] = &[
    "__x86_indirect_thunk_",
    "__x86_indirect_call_thunk_",
    "__x86_indirect_jump_thunk_",
    "__x86_indirect_its_thunk_",
    "__x86_retpoline_",
    "__llvm_retpoline_",
    "__llvm_external_retpoline_",
];

/// The general registers, in the order of their DWARF numbers.
fn general_registers(width: Width) -> &'static [Decoded] {
    use Decoded::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};

    match width {
        Width::Bits64 => &[
            RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
        ],
        Width::Bits32 => &[RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI],
    }
}

/// The general register that `part` is, or is a part of.
fn whole_register(part: Decoded, width: Width) -> Option<Register> {
    let whole = part.full_register();
    let number = general_registers(width)
        .iter()
        .position(|&each| each == whole)?;

    Some(Register(number as u16))
}

/// The displacement of a memory operand, with its sign.
fn displacement(decoded: &iced_x86::Instruction) -> i64 {
    i64::from(decoded.memory_displacement32() as i32)
}

/// Whether a memory operand is just a register and a displacement.
fn is_plain_memory(decoded: &iced_x86::Instruction) -> bool {
    decoded.memory_index() == Decoded::None
        && !matches!(decoded.segment_prefix(), Decoded::FS | Decoded::GS)
}

pub(super) fn is_system_call(code: &[u8], width: Width) -> bool {
    let decoded = decoder(code, width).decode();
    decoded.flow_control() == FlowControl::Call && decoded.mnemonic() != Mnemonic::Call
}

pub(super) fn pointer_operand(facts: &Facts, code: &[u8]) -> Option<PointerOperand> {
    let name = |register| facts.tracefs_name(whole_register(register, facts.width)?);
    let branch = decoder(code, facts.width).decode();

    match branch.op0_kind() {
        OpKind::Register => Some(PointerOperand::Register(name(branch.op0_register())?)),
        OpKind::Memory if branch.is_ip_rel_memory_operand() => Some(PointerOperand::Variable),
        OpKind::Memory if is_plain_memory(&branch) => Some(PointerOperand::Memory {
            base: name(branch.memory_base())?,
            displacement: displacement(&branch),
        }),
        _ => None,
    }
}

pub(super) fn thunk_operand(facts: &Facts, symbol: &str) -> Option<PointerOperand> {
    let register = THUNK_PREFIXES
        .iter()
        .find_map(|prefix| symbol.strip_prefix(prefix))?;

    // In kallsyms, the first thunk may go by the name of the array that holds them all.
    let register = if register == "array" { "ax" } else { register };
    Some(PointerOperand::Register(
        facts.assembly_register(register)?.tracefs,
    ))
}

pub(super) fn is_linkage_helper(symbol: &str) -> bool {
    symbol.ends_with("_return_thunk") || symbol.contains(".get_pc_thunk.")
}

pub(super) fn data_flow(code: &[u8], width: Width) -> DataFlow {
    let decoded = decoder(code, width).decode();

    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&decoded).used_registers().iter();
    let written = used
        .filter(|each| !matches!(each.access(), OpAccess::Read | OpAccess::CondRead))
        .filter_map(|each| whole_register(each.register(), width));

    DataFlow::new(written, word_move(&decoded, width))
}

fn word_move(decoded: &iced_x86::Instruction, width: Width) -> Option<Move> {
    let word = |register: Decoded| {
        whole_register(register, width).filter(|_| register.size() == usize::from(width.bytes()))
    };
    let base = || word(decoded.memory_base()).filter(|_| is_plain_memory(decoded));
    let displacement = displacement(decoded);

    Some(
        match (decoded.mnemonic(), decoded.op0_kind(), decoded.op1_kind()) {
            (Mnemonic::Mov, OpKind::Register, OpKind::Register) => Move::Copy {
                from: word(decoded.op1_register())?,
            },
            (Mnemonic::Mov, OpKind::Register, OpKind::Memory) => Move::Load {
                base: word(decoded.op0_register()).and(base())?,
                displacement,
            },
            (Mnemonic::Mov, OpKind::Memory, OpKind::Register) => Move::Store {
                from: word(decoded.op1_register())?,
                base: base()?,
                displacement,
            },
            (Mnemonic::Lea, ..) => Move::Add {
                to: base()?,
                addend: displacement,
            },
            (Mnemonic::Add, OpKind::Register, _) => Move::Add {
                to: word(decoded.op0_register())?,
                addend: i64::from(decoded.try_immediate(1).ok()? as i32),
            },
            _ => return None,
        },
    )
}
