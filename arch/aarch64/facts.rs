//! The registers, the frame layout and the address space of aarch64.

use object::elf;

use super::convention::CONVENTION;
use crate::arch::facts::{GotBase, RegisterPrefixes, registers};
use crate::arch::{Facts, FrameLayout, Register, RegisterInfo, ReturnAddress, Width};

const FP: Register = Register(29);
const LR: Register = Register(30);
const SP: Register = Register(31);
const PC: Register = Register(32);

/// One row of the table of registers. DWARF and perf give a register the same number.
const fn register(
    number: u8,
    tracefs: &'static str,
    assembly: &'static [&'static str],
) -> RegisterInfo {
    RegisterInfo {
        register: Register(number as u16),
        tracefs,
        perf_bit: number,
        assembly,
    }
}

const REGISTERS: &[RegisterInfo] = &[
    register(0, "x0", &["x0", "w0"]),
    register(1, "x1", &["x1", "w1"]),
    register(2, "x2", &["x2", "w2"]),
    register(3, "x3", &["x3", "w3"]),
    register(4, "x4", &["x4", "w4"]),
    register(5, "x5", &["x5", "w5"]),
    register(6, "x6", &["x6", "w6"]),
    register(7, "x7", &["x7", "w7"]),
    register(8, "x8", &["x8", "w8"]),
    register(9, "x9", &["x9", "w9"]),
    register(10, "x10", &["x10", "w10"]),
    register(11, "x11", &["x11", "w11"]),
    register(12, "x12", &["x12", "w12"]),
    register(13, "x13", &["x13", "w13"]),
    register(14, "x14", &["x14", "w14"]),
    register(15, "x15", &["x15", "w15"]),
    register(16, "x16", &["x16", "w16"]),
    register(17, "x17", &["x17", "w17"]),
    register(18, "x18", &["x18", "w18"]),
    register(19, "x19", &["x19", "w19"]),
    register(20, "x20", &["x20", "w20"]),
    register(21, "x21", &["x21", "w21"]),
    register(22, "x22", &["x22", "w22"]),
    register(23, "x23", &["x23", "w23"]),
    register(24, "x24", &["x24", "w24"]),
    register(25, "x25", &["x25", "w25"]),
    register(26, "x26", &["x26", "w26"]),
    register(27, "x27", &["x27", "w27"]),
    register(28, "x28", &["x28", "w28"]),
    register(29, "x29", &["x29", "w29", "fp"]),
    register(30, "x30", &["x30", "w30", "lr"]),
    register(31, "sp", &["sp"]),
    register(32, "pc", &["pc"]),
];

pub(super) static FACTS: Facts = Facts {
    name: "aarch64",
    aliases: &["arm64"],
    system_call: syscall_numbers::aarch64::sys_call_name,
    exec_of_64_bits: None,
    multiarch: "aarch64-linux-gnu",
    elf_machine: elf::EM_AARCH64.0,
    width: Width::Bits64,
    instruction_alignment: 4,
    longest_instruction: 4,
    atomic_sequence: Some("ldxr...stxr"),
    return_address_readers: &[],
    register_prefixes: RegisterPrefixes {
        tracefs: "x",
        bpftrace: "r",
    },
    lazy_binding_section: None,
    lazy_binding_tag: None,
    // Its kernel runs 32-bit Arm programs too, but refuses uprobes in them.
    compat: None,
    has_late_precise_registers: false,
    registers: REGISTERS,
    other_tracefs_registers: &["lr", "pstate"],
    program_counter: PC,
    stack_pointer: SP,
    frame_pointer: FP,
    frame: FrameLayout {
        return_address: ReturnAddress::Link(LR),
        back_chain: None,
        has_kernel_red_zone: false,
        // Addresses can have 52 bits, but only in a program that asks for such mappings.
        unsigned_bits: 48,
    },
    convention: CONVENTION,
    foreign_convention: &[],
    result_register: Register(0),
    may_negate_retval: false,
    goroutine_register: Some(Register(28)),
    go_result_registers: &registers([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]),
    page_size: 64 << 10,
    copies_up_to_fault: false,
    first_kernel_address: 0xffff_0000_0000_0000,
    // The last page of an address space of 48 or 39 bits, with pages of 4 or 64 KiB.
    uretprobe_trampolines: &[0xffff_ffff_f000, 0xffff_ffff_0000, 0x7f_ffff_f000],
    plt_entry_size: Some(16),
    got_base: GotBase {
        section: ".got",
        offset: 0,
    },
    kernel: super::kernel::TRAITS,
};

#[cfg(test)]
mod tests {
    use super::*;

    /// The names are those of asm/unistd.h, as aarch64-linux-gnu-gcc expands it.
    #[test]
    fn system_calls_have_the_kernels_names() {
        assert_eq!(
            [79, 80, 403, 423, 424].map(FACTS.system_call),
            [
                Some("newfstatat"),
                Some("fstat"),
                None,
                None,
                Some("pidfd_send_signal")
            ]
        );
    }
}
