//! The registers, the frame layout and the address space of x86-64 and of i386.
//!
//! A row of a table of registers has the DWARF number, the name in tracefs, perf's bit and the
//! names in assembly.

use object::elf;

use super::convention::{MS_ABI_REGISTERS, REGPARM_3, SYSTEM_V_32, SYSTEM_V_64};
use super::registers::{ia32, x64};
use crate::arch::facts::{GotBase, RegisterPrefixes, register};
use crate::arch::{Facts, FrameLayout, ReturnAddress, Width};

const FRAME: FrameLayout = FrameLayout {
    return_address: ReturnAddress::Stack,
    back_chain: None,
    has_kernel_red_zone: false,
    unsigned_bits: 64,
};

pub(super) static X86_64: Facts = Facts {
    name: "x86_64",
    aliases: &["x86-64", "amd64"],
    system_call: syscall_numbers::x86_64::sys_call_name,
    exec_of_64_bits: Some(syscall_numbers::x86_64::SYS_execve as u16),
    multiarch: "x86_64-linux-gnu",
    elf_machine: elf::EM_X86_64.0,
    width: Width::Bits64,
    instruction_alignment: 1,
    longest_instruction: 15,
    atomic_sequence: None,
    return_address_readers: &[".get_pc_thunk."],
    register_prefixes: RegisterPrefixes {
        tracefs: "",
        bpftrace: "",
    },
    lazy_binding_section: None,
    lazy_binding_tag: None,
    compat: Some(&I386),
    has_late_precise_registers: true,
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
    program_counter: x64::RIP,
    stack_pointer: x64::RSP,
    frame_pointer: x64::RBP,
    frame: FRAME,
    convention: SYSTEM_V_64,
    foreign_convention: MS_ABI_REGISTERS,
    result_register: x64::RAX,
    may_negate_retval: false,
    goroutine_register: Some(x64::R14),
    go_result_registers: &[
        x64::RAX,
        x64::RBX,
        x64::RCX,
        x64::RDI,
        x64::RSI,
        x64::R8,
        x64::R9,
        x64::R10,
        x64::R11,
    ],
    page_size: 4096,
    copies_up_to_fault: true,
    first_kernel_address: 0xff00_0000_0000_0000,
    // The last page that a program can have, with page tables of 4 and of 5 levels.
    uretprobe_trampolines: &[0x7fff_ffff_e000, 0xff_ffff_ffff_e000],
    plt_entry_size: Some(16),
    got_base: GotBase {
        section: ".got.plt",
        offset: 0,
    },
    kernel: super::kernel::TRAITS_64,
};

pub(super) static I386: Facts = Facts {
    name: "i386",
    aliases: &["i486", "i586", "i686", "x86"],
    system_call: syscall_numbers::x86::sys_call_name,
    exec_of_64_bits: None,
    multiarch: "i386-linux-gnu",
    elf_machine: elf::EM_386.0,
    width: Width::Bits32,
    instruction_alignment: 1,
    longest_instruction: 15,
    atomic_sequence: None,
    return_address_readers: &[".get_pc_thunk."],
    register_prefixes: RegisterPrefixes {
        tracefs: "",
        bpftrace: "",
    },
    lazy_binding_section: None,
    lazy_binding_tag: None,
    compat: None,
    has_late_precise_registers: true,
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
    program_counter: ia32::EIP,
    stack_pointer: ia32::ESP,
    frame_pointer: ia32::EBP,
    frame: FRAME,
    convention: SYSTEM_V_32,
    foreign_convention: REGPARM_3.registers,
    result_register: ia32::EAX,
    may_negate_retval: false,
    goroutine_register: None,
    go_result_registers: &[],
    page_size: 4096,
    copies_up_to_fault: true,
    first_kernel_address: 0xc000_0000,
    // The last page that a program can have, under a 32-bit kernel and under a 64-bit one.
    uretprobe_trampolines: &[0xbfff_f000, 0xffff_d000],
    plt_entry_size: Some(16),
    got_base: GotBase {
        section: ".got.plt",
        offset: 0,
    },
    kernel: super::kernel::TRAITS_32,
};
