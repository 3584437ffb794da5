//! The tables for x86-64 and i386.

use crate::arch::{CallingConvention, Facts, FrameLayout, Register, RegisterInfo, ReturnAddress, Width};

const fn register(
    dwarf: u16,
    tracefs: &'static str,
    perf_bit: u8,
    assembly: &'static [&'static str],
) -> RegisterInfo {
    RegisterInfo { register: Register(dwarf), tracefs, perf_bit, assembly }
}

const FRAME: FrameLayout = FrameLayout {
    return_address: ReturnAddress::Stack,
    back_chain: None,
    has_kernel_red_zone: false,
    unsigned_bits: 64,
};

pub(super) const CONVENTION_64: CallingConvention = CallingConvention {
    registers: &[Register(5), Register(4), Register(1), Register(2), Register(8), Register(9)],
    first_stack_slot: 0,
};

pub(super) static X86_64: Facts = Facts {
    name: "x86_64",
    aliases: &["x86-64", "amd64"],
    multiarch: "x86_64-linux-gnu",
    elf_machine: 62,
    width: Width::Bits64,
    instruction_alignment: 1,
    longest_instruction: 15,
    atomic_sequence: None,
    return_address_readers: &[".get_pc_thunk."],
    bpftrace_renames: ("", ""),
    lazy_binding_section: None,
    lazy_binding_tag: None,
    also_runs: &["i386"],
    registers: &[
        register(0, "ax", 0, &["rax", "eax", "ax", "al"]),
        register(1, "dx", 3, &["rdx", "edx", "dx", "dl"]),
        register(2, "cx", 2, &["rcx", "ecx", "cx", "cl"]),
        register(3, "bx", 1, &["rbx", "ebx", "bx", "bl"]),
        register(4, "si", 4, &["rsi", "esi", "si", "sil"]),
        register(5, "di", 5, &["rdi", "edi", "di", "dil"]),
        register(6, "bp", 6, &["rbp", "ebp", "bp", "bpl"]),
        register(7, "sp", 7, &["rsp", "esp", "sp", "spl"]),
        register(8, "r8", 16, &["r8", "r8d", "r8w", "r8b"]),
        register(9, "r9", 17, &["r9", "r9d", "r9w", "r9b"]),
        register(10, "r10", 18, &["r10", "r10d", "r10w", "r10b"]),
        register(11, "r11", 19, &["r11", "r11d", "r11w", "r11b"]),
        register(12, "r12", 20, &["r12", "r12d", "r12w", "r12b"]),
        register(13, "r13", 21, &["r13", "r13d", "r13w", "r13b"]),
        register(14, "r14", 22, &["r14", "r14d", "r14w", "r14b"]),
        register(15, "r15", 23, &["r15", "r15d", "r15w", "r15b"]),
        register(16, "ip", 8, &["rip", "eip"]),
    ],
    other_tracefs_registers: &["flags", "cs", "ss", "orig_ax"],
    program_counter: Register(16),
    stack_pointer: Register(7),
    frame_pointer: Register(6),
    frame: FRAME,
    convention: CONVENTION_64,
    // Microsoft's.
    foreign_convention: &[Register(2), Register(1), Register(8), Register(9)],
    go_result_registers: &[
        Register(0),
        Register(3),
        Register(2),
        Register(5),
        Register(4),
        Register(8),
        Register(9),
        Register(10),
        Register(11),
    ],
    page_size: 4096,
    first_kernel_address: 0xff00_0000_0000_0000,
    uretprobe_trampolines: &[0x7fff_ffff_e000, 0xff_ffff_ffff_e000],
    plt_entry_size: Some(16),
    got_base: (".got.plt", 0),
    kernel: super::kernel::TRAITS_64,
};

pub(super) static I386: Facts = Facts {
    name: "i386",
    aliases: &["i486", "i586", "i686", "x86"],
    multiarch: "i386-linux-gnu",
    elf_machine: 3,
    width: Width::Bits32,
    instruction_alignment: 1,
    longest_instruction: 15,
    atomic_sequence: None,
    return_address_readers: &[".get_pc_thunk."],
    bpftrace_renames: ("", ""),
    lazy_binding_section: None,
    lazy_binding_tag: None,
    also_runs: &[],
    registers: &[
        register(0, "ax", 0, &["eax", "ax", "al"]),
        register(1, "cx", 2, &["ecx", "cx", "cl"]),
        register(2, "dx", 3, &["edx", "dx", "dl"]),
        register(3, "bx", 1, &["ebx", "bx", "bl"]),
        register(4, "sp", 7, &["esp", "sp"]),
        register(5, "bp", 6, &["ebp", "bp"]),
        register(6, "si", 4, &["esi", "si"]),
        register(7, "di", 5, &["edi", "di"]),
        register(8, "ip", 8, &["eip"]),
    ],
    other_tracefs_registers: &["flags", "cs", "ss", "orig_ax", "ds", "es", "fs", "gs"],
    program_counter: Register(8),
    stack_pointer: Register(4),
    frame_pointer: Register(5),
    frame: FRAME,
    convention: CallingConvention { registers: &[], first_stack_slot: 0 },
    // That of `regparm`.
    foreign_convention: &[Register(0), Register(2), Register(1)],
    go_result_registers: &[],
    page_size: 4096,
    first_kernel_address: 0xc000_0000,
    uretprobe_trampolines: &[0xbfff_f000, 0xffff_d000],
    plt_entry_size: Some(16),
    got_base: (".got.plt", 0),
    kernel: super::kernel::TRAITS_32,
};
