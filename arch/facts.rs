//! The table of plain facts that describes an architecture: its names, its registers, its calling
//! convention and its address space. Each architecture fills it in, in its own `facts.rs`.

use std::ffi::c_long;

use crate::arch::{FrameLayout, KernelTraits};

/// A register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub u16);

/// The registers with the given DWARF numbers.
pub(super) const fn registers<const N: usize>(numbers: [u16; N]) -> [Register; N] {
    let mut registers = [Register(0); N];

    let mut index = 0;
    while index < N {
        registers[index] = Register(numbers[index]);
        index += 1;
    }

    registers
}

/// The size of a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// Four bytes.
    Bits32,
    /// Eight bytes.
    Bits64,
}

impl Width {
    /// The size in bytes.
    pub const fn bytes(self) -> u8 {
        match self {
            Self::Bits32 => 4,
            Self::Bits64 => 8,
        }
    }

    /// Cuts a value down to this width.
    pub const fn truncate(self, value: u64) -> u64 {
        match self {
            Self::Bits32 => value & 0xffff_ffff,
            Self::Bits64 => value,
        }
    }
}

/// The names and numbers of one register.
#[derive(Clone, Copy, Debug)]
pub struct RegisterInfo {
    /// Its DWARF number.
    pub register: Register,
    /// Its name in a tracefs fetch argument, without the `%`.
    pub tracefs: &'static str,
    /// Its bit in perf's `sample_regs_user`.
    pub perf_bit: u8,
    /// Its names in assembly, which tracefs may not know.
    pub assembly: &'static [&'static str],
}

/// One row of an architecture's table of registers.
pub(super) const fn register(
    dwarf: u16,
    tracefs: &'static str,
    perf_bit: u8,
    assembly: &'static [&'static str],
) -> RegisterInfo {
    RegisterInfo {
        register: Register(dwarf),
        tracefs,
        perf_bit,
        assembly,
    }
}

/// How integers and pointers are passed to a function.
#[derive(Clone, Copy, Debug)]
pub struct CallingConvention {
    /// The registers of the first parameters.
    pub registers: &'static [Register],
    /// The offset of the first parameter on the stack, from the canonical frame address.
    pub first_stack_slot: u8,
    /// Whether a struct that is aligned to two words must start in an even-numbered parameter
    /// register, so that one register may be skipped.
    pub aligns_register_pairs: bool,
}

/// What comes before a general register's number in its name. Both prefixes are empty if the two
/// tools use the same names.
#[derive(Clone, Copy, Debug)]
pub struct RegisterPrefixes {
    /// The prefix in tracefs, such as the `gpr` of `gpr3`.
    pub tracefs: &'static str,
    /// The prefix in bpftrace, such as the `r` of `r3`.
    pub bpftrace: &'static str,
}

/// Where the GOT or TOC pointer points.
#[derive(Clone, Copy, Debug)]
pub struct GotBase {
    /// The name of the section that it points into.
    pub section: &'static str,
    /// Its distance from the start of that section.
    pub offset: u64,
}

/// Everything about an architecture that fits in a table.
#[derive(Debug)]
pub struct Facts {
    /// The name in `--arch` and in output.
    pub name: &'static str,
    /// Other names: Debian's, and those of `uname -m`.
    pub aliases: &'static [&'static str],
    /// The name of the system call that has a number.
    pub system_call: fn(c_long) -> Option<&'static str>,
    /// The number with which a system call returns if it has started a 64-bit program, where a
    /// 32-bit program gets another. See set_personality_64bit().
    pub exec_of_64_bits: Option<u16>,
    /// The directory under `/usr/lib` that Debian keeps its libraries in.
    pub multiarch: &'static str,
    /// ELF's `e_machine`.
    pub elf_machine: u16,
    /// The size of a pointer.
    pub width: Width,
    /// Every instruction starts at a multiple of this.
    pub instruction_alignment: u8,
    /// The most bytes that an instruction has.
    pub longest_instruction: u8,
    /// What messages call its load-and-reserve sequences, if it has any. A trap inside such a
    /// sequence clears the reservation, so a probe there makes the store fail every time.
    pub atomic_sequence: Option<&'static str>,
    /// Substrings that identify the compiler's helper functions that read their own return
    /// address. A return probe would change what they read.
    pub return_address_readers: &'static [&'static str],
    /// How the names of the general registers differ between tracefs and bpftrace.
    pub register_prefixes: RegisterPrefixes,
    /// The section that holds the stubs for lazy binding, if they are not in the PLT.
    pub lazy_binding_section: Option<&'static str>,
    /// The dynamic tag that points into those stubs. It locates them in a stripped file.
    pub lazy_binding_tag: Option<u64>,
    /// The 32-bit architecture whose programs its kernel runs too, with `CONFIG_COMPAT`.
    pub compat: Option<&'static Facts>,
    /// Whether a precise sample has the address of an instruction, but the registers that this
    /// instruction left behind. Intel's PEBS records them so.
    pub has_late_precise_registers: bool,
    /// The registers that unwinding and fetch arguments use.
    pub registers: &'static [RegisterInfo],
    /// Further names that tracefs accepts after `%`.
    pub other_tracefs_registers: &'static [&'static str],
    /// The program counter.
    pub program_counter: Register,
    /// The stack pointer.
    pub stack_pointer: Register,
    /// The frame pointer, in code that has one.
    pub frame_pointer: Register,
    /// How its stack frames are laid out.
    pub frame: FrameLayout,
    /// The calling convention of programs.
    pub convention: CallingConvention,
    /// The parameter registers of the other calling convention that a function can ask for with an
    /// attribute, such as `ms_abi` or `regparm`.
    pub foreign_convention: &'static [Register],
    /// The register in which a function returns an integer or a pointer, which `$retval` reads.
    pub result_register: Register,
    /// Whether `$retval` may be the negative of that register in a program. On ppc64le,
    /// regs_return_value() negates it while CR0.SO is set, as it stays after a failed `sc`.
    pub may_negate_retval: bool,
    /// The register in which Go's ABIInternal keeps the running goroutine's `g`.
    pub goroutine_register: Option<Register>,
    /// The registers in which Go's ABIInternal returns integers and pointers. The list is empty if
    /// Go returns them on the stack.
    pub go_result_registers: &'static [Register],
    /// The largest page that its kernels usually have.
    pub page_size: u64,
    /// Whether raw_copy_from_user() copies every byte up to a fault. If not, it may stop up to a
    /// word short of the fault.
    pub copies_up_to_fault: bool,
    /// The lowest address that belongs to the kernel.
    pub first_kernel_address: u64,
    /// The addresses at which the kernel may map the page that holds the uretprobe trampoline.
    pub uretprobe_trampolines: &'static [u64],
    /// The size of a PLT entry. It is `None` if the PLT holds addresses instead of code.
    pub plt_entry_size: Option<u8>,
    /// The address from which position-independent code finds its data.
    pub got_base: GotBase,
    /// Facts about its kernel.
    pub kernel: KernelTraits,
}

/// Two tables are equal if they describe the same architecture, as an ELF header tells them apart.
impl PartialEq for Facts {
    fn eq(&self, other: &Self) -> bool {
        self.elf_machine == other.elf_machine && self.width == other.width
    }
}

impl Facts {
    /// Whether its kernel runs the programs of an architecture. Modules must be of its own.
    pub fn runs_programs_of(&self, other: &Self) -> bool {
        self == other || self.compat == Some(other)
    }

    fn register_info(&self, register: Register) -> Option<&'static RegisterInfo> {
        self.registers.iter().find(|info| info.register == register)
    }

    /// The name that tracefs has for a register.
    pub fn tracefs_name(&self, register: Register) -> Option<&'static str> {
        Some(self.register_info(register)?.tracefs)
    }

    /// A register's bit in perf's register masks.
    pub fn perf_bit(&self, register: Register) -> Option<u8> {
        Some(self.register_info(register)?.perf_bit)
    }

    /// Whether tracefs accepts `%name`.
    pub fn is_tracefs_register(&self, name: &str) -> bool {
        self.registers.iter().any(|info| info.tracefs == name)
            || self.other_tracefs_registers.contains(&name)
    }

    /// Finds a register by one of its names in assembly.
    pub fn assembly_register(&self, name: &str) -> Option<&'static RegisterInfo> {
        self.registers
            .iter()
            .find(|info| info.assembly.contains(&name))
    }
}
