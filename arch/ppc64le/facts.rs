//! The registers, the frame layout and the address space of ppc64le.

use object::elf;

use super::convention::CONVENTION;
use crate::arch::facts::{GotBase, RegisterPrefixes, register, registers};
use crate::arch::{BackChain, Facts, FrameLayout, Register, RegisterInfo, ReturnAddress, Width};

const LINK: Register = Register(65);
/// The program counter has no DWARF number of its own. This is the column in which the CFI of the
/// vDSO's signal trampoline keeps the interrupted address.
const NIP: Register = Register(67);

/// Each row has the DWARF number, the name in tracefs, perf's bit and the names in assembly.
const REGISTERS: &[RegisterInfo] = &[
    register(0, "gpr0", 0, &["r0"]),
    register(1, "gpr1", 1, &["r1"]),
    register(2, "gpr2", 2, &["r2"]),
    register(3, "gpr3", 3, &["r3"]),
    register(4, "gpr4", 4, &["r4"]),
    register(5, "gpr5", 5, &["r5"]),
    register(6, "gpr6", 6, &["r6"]),
    register(7, "gpr7", 7, &["r7"]),
    register(8, "gpr8", 8, &["r8"]),
    register(9, "gpr9", 9, &["r9"]),
    register(10, "gpr10", 10, &["r10"]),
    register(11, "gpr11", 11, &["r11"]),
    register(12, "gpr12", 12, &["r12"]),
    register(13, "gpr13", 13, &["r13"]),
    register(14, "gpr14", 14, &["r14"]),
    register(15, "gpr15", 15, &["r15"]),
    register(16, "gpr16", 16, &["r16"]),
    register(17, "gpr17", 17, &["r17"]),
    register(18, "gpr18", 18, &["r18"]),
    register(19, "gpr19", 19, &["r19"]),
    register(20, "gpr20", 20, &["r20"]),
    register(21, "gpr21", 21, &["r21"]),
    register(22, "gpr22", 22, &["r22"]),
    register(23, "gpr23", 23, &["r23"]),
    register(24, "gpr24", 24, &["r24"]),
    register(25, "gpr25", 25, &["r25"]),
    register(26, "gpr26", 26, &["r26"]),
    register(27, "gpr27", 27, &["r27"]),
    register(28, "gpr28", 28, &["r28"]),
    register(29, "gpr29", 29, &["r29"]),
    register(30, "gpr30", 30, &["r30"]),
    register(31, "gpr31", 31, &["r31"]),
    register(LINK.0, "link", 36, &["lr"]),
    register(66, "ctr", 35, &["ctr"]),
    register(NIP.0, "nip", 32, &["pc"]),
];

#[rustfmt::skip]
const OTHER_TRACEFS_REGISTERS: &[&str] = &[
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15", "r16", "r17", "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27",
    "r28", "r29", "r30", "r31", "msr", "xer", "ccr", "softe", "trap", "dar", "dsisr",
];

pub(super) static FACTS: Facts = Facts {
    name: "ppc64le",
    aliases: &["ppc64el", "powerpc64le"],
    system_call: syscall_numbers::powerpc64::sys_call_name,
    exec_of_64_bits: None,
    multiarch: "powerpc64le-linux-gnu",
    elf_machine: elf::EM_PPC64.0,
    width: Width::Bits64,
    instruction_alignment: 4,
    longest_instruction: 8,
    atomic_sequence: Some("larx...stcx."),
    return_address_readers: &[],
    register_prefixes: RegisterPrefixes {
        tracefs: "gpr",
        bpftrace: "r",
    },
    lazy_binding_section: Some(".glink"),
    lazy_binding_tag: Some(elf::DT_PPC64_GLINK.0 as u64),
    compat: None,
    has_late_precise_registers: false,
    registers: REGISTERS,
    other_tracefs_registers: OTHER_TRACEFS_REGISTERS,
    program_counter: NIP,
    stack_pointer: Register(1),
    frame_pointer: Register(31),
    frame: FrameLayout {
        return_address: ReturnAddress::Link(LINK),
        back_chain: Some(BackChain { link_save_slot: 16 }),
        has_kernel_red_zone: true,
        unsigned_bits: 64,
    },
    convention: CONVENTION,
    foreign_convention: &[],
    result_register: Register(3),
    may_negate_retval: true,
    goroutine_register: Some(Register(30)),
    go_result_registers: &registers([3, 4, 5, 6, 7, 8, 9, 10, 14, 15, 16, 17]),
    page_size: 64 << 10,
    copies_up_to_fault: true,
    first_kernel_address: 0xc000_0000_0000_0000,
    // The last page of an address space of 47, 52 or 46 bits, with pages of 64 or 4 KiB.
    uretprobe_trampolines: &[
        0x7fff_ffff_0000,
        0x7fff_ffff_f000,
        0xf_ffff_ffff_0000,
        0x3fff_ffff_f000,
    ],
    plt_entry_size: None,
    // The TOC pointer is 32 KiB into the table, so that signed 16-bit offsets reach 64 KiB of it.
    got_base: GotBase {
        section: ".got",
        offset: 0x8000,
    },
    kernel: super::kernel::TRAITS,
};
