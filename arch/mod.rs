//! Everything that probeaddr knows about each architecture that it supports.
//!
//! The rest of the crate sees an architecture only through the [`Arch`] trait and its table of
//! [`Facts`]. The files at this level define the types that all architectures share, and each
//! folder implements the trait for one. Nothing here does I/O or decides what to refuse.

mod aarch64;
mod branch;
mod calls;
mod disassemble;
mod entry;
mod facts;
mod features;
mod frame;
mod instruction;
mod kernel;
mod linkage;
mod marking;
mod orc;
mod ppc64le;
mod sdt;
mod transfer;
pub mod unsupported;
mod word;
mod x86;

use std::ops::Range;

pub use branch::BranchCondition;
pub use calls::{DataFlow, Move, PointerOperand};
pub use disassemble::Disassembler;
pub use entry::{EntryWindow, LocalEntry, SiteSearch};
pub use facts::{CallingConvention, Facts, Register, RegisterInfo, Width};
pub use features::{
    EMULATED_CALL_FIX, Feature, FeatureRule, Fix, KernelVersion, Sign, UPROBE_BUFFER_FIX,
};
pub use frame::{
    BackChain, ChainHead, ChainRepair, FrameLayout, FrameState, LinkState, PartialFrame,
    PrologueAhead, ReturnAddress,
};
pub use instruction::{Addition, Content, Flow, Hazard, Instruction, Work};
pub use kernel::{
    AlternativeLayout, AlternativesTable, CurrentTask, KcfiCheck, KernelTraits, Landmark,
    LoaderSection, PatchableEntry, RawImage, ReplacementFields, SymbolRange,
};
pub use linkage::{Reference, Relocation};
pub use orc::{OrcEntry, OrcLayout, OrcValue};
pub use sdt::Operand;
pub use transfer::{ConditionUse, Holder, Transfer};

/// Every supported architecture.
pub static ALL: [&dyn Arch; 4] = [
    &ppc64le::Ppc64le,
    &x86::X86_64,
    &x86::I386,
    &aarch64::Aarch64,
];

/// Finds an architecture by its name or by a usual alias, such as `amd64` or `i686`.
pub fn by_name(name: &str) -> Option<&'static dyn Arch> {
    ALL.into_iter().find(|arch| {
        let facts = arch.facts();
        facts.name == name || facts.aliases.contains(&name)
    })
}

/// Finds the architecture of a little-endian ELF file from its header.
pub fn by_elf_header(machine: u16, width: Width, flags: u32) -> Option<&'static dyn Arch> {
    ALL.into_iter().find(|arch| {
        let facts = arch.facts();
        facts.elf_machine == machine && facts.width == width && arch.accepts_elf_flags(flags)
    })
}

/// One architecture. Offsets count from the first byte of the code that is passed in.
///
/// Several methods speak of straight-line code. That is a run of instructions with no branch,
/// call or return among them.
///
/// # Porting
///
/// Make a folder with the files that the others have, in this order:
///
/// 1. `facts.rs` and `convention.rs`: the [`Facts`], with the registers, the frame layout and the
///    calling convention.
/// 2. `opcodes.rs`, and `insn.rs` unless a crate decodes the instructions: a name for each opcode
///    and for each field of an instruction.
/// 3. `scan.rs`: [`scan`](Self::scan), which finds instruction boundaries, control flow and data.
/// 4. `hazards.rs`: what kprobes and uprobes cannot step, according to the kernel's own decoder.
/// 5. `entry.rs`: [`entry_window`](Self::entry_window), and any local entry or landing pad.
/// 6. `kernel.rs`: the [`KernelTraits`], with the signs of the architecture's own features.
/// 7. `linkage.rs` and `sdt.rs`: relocations, PLT stubs, GOT references and SDT operands.
/// 8. `transfer.rs`: the moves and comparisons by which an error code is followed.
/// 9. `mod.rs`: this trait, as calls into those files. Override a method that has a default only
///    if its documentation describes the new machine or its compilers.
///
/// What only some machines have gets a file of its own: x86 has `orc.rs` and `alternatives.rs`,
/// and machines with a link register have `frame.rs` and `call_chain.rs`. Finally, add the
/// architecture to [`ALL`], and take it out of [`unsupported`].
pub trait Arch: Send + Sync + std::fmt::Debug {
    /// The facts that fit in a table.
    fn facts(&self) -> &'static Facts;

    /// Whether an ELF header's `e_flags` name an ABI that we support.
    fn accepts_elf_flags(&self, _flags: u32) -> bool {
        true
    }

    /// Reads the local entry of a function from its symbol's `st_other`.
    fn local_entry(&self, _st_other: u8) -> LocalEntry {
        LocalEntry::None
    }

    /// Finds the local entry of a function from its first instructions, for when it has no symbol.
    fn local_entry_in_code(&self, _code: &[u8]) -> LocalEntry {
        LocalEntry::None
    }

    /// Splits one function into instructions and embedded data. The result covers every byte.
    fn scan(&self, code: &[u8]) -> Vec<Instruction>;

    /// Works out which offsets of a kernel function the kernel counts as its entry.
    ///
    /// `ftrace_site` is the offset of the function's ftrace call. `has` says whether the kernel
    /// has a feature, or returns `None` if that is unknown.
    fn entry_window(
        &self,
        code: &[u8],
        ftrace_site: Option<u32>,
        has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow;

    /// The size of the landing pad (`endbr` or `bti`) that starts a function, or 0 if it has none.
    /// A landing pad changes no state, so the function is still at its entry after it.
    fn landing_pad(&self, _code: &[u8]) -> u32 {
        0
    }

    /// When the conditional branch that starts `code` is taken, if one register shows that.
    fn branch_condition(&self, _code: &[u8]) -> Option<BranchCondition> {
        None
    }

    /// Whether the instruction that starts `code` has [`Flow::Call`], but calls the kernel or a
    /// hypervisor and not a function.
    fn is_system_call(&self, _code: &[u8]) -> bool {
        false
    }

    /// Where the indirect call or jump that starts `code` finds its target, if that is plain.
    fn pointer_operand(&self, code: &[u8]) -> Option<PointerOperand>;

    /// The register that a [`PointerOperand`] names.
    fn register_of_operand(&self, name: &str) -> Option<Register> {
        let mut registers = self.facts().registers.iter();
        Some(registers.find(|info| info.tracefs == name)?.register)
    }

    /// What the instruction that starts `code` does to the general registers.
    fn data_flow(&self, code: &[u8]) -> DataFlow;

    /// If a load or an addition forms an address from the TOC pointer, its distance from that.
    /// `base_setter` is the instruction that set its base register.
    fn toc_distance(&self, _code: &[u8], _base_setter: Option<&[u8]>) -> Option<i64> {
        None
    }

    /// If `symbol` names a thunk that stands for an indirect branch, as a retpoline does, where the
    /// thunk finds its target.
    fn thunk_operand(&self, _symbol: &str) -> Option<PointerOperand> {
        None
    }

    /// Whether `symbol` names a routine that does a part of its caller's prologue or epilogue.
    fn is_linkage_helper(&self, _symbol: &str) -> bool {
        false
    }

    /// Whether the instruction at the start of `code` surely leaves the result register as it is.
    /// It need only be known of those that a probe may be refused for.
    fn keeps_result(&self, _code: &[u8]) -> bool {
        false
    }

    /// How far the instruction at the start of `code` lowers the stack pointer, if it makes a frame.
    /// It need only be known where a call takes no probe.
    fn size_of_frame_made_by(&self, _code: &[u8]) -> Option<i64> {
        None
    }

    /// Whether `code` certainly uses the value that `register` has at its start.
    ///
    /// The search takes conditional branches as not taken, and ends at any other branch.
    fn reads_before_writing(&self, code: &[u8], register: Register) -> bool;

    /// Calls `visit` with the offset and the target of each direct call and jump in `code`.
    ///
    /// It is quick enough for a whole section because it does not look for instruction boundaries
    /// or data. So it may also report bytes that only look like a branch.
    fn possible_branches(&self, code: &[u8], visit: &mut dyn FnMut(usize, i64));

    /// The additions of two registers in `code`. Only a machine on which GCC splits the sums of
    /// unrolled loops by default (`-fvariable-expansion-in-unroller`) needs to list them.
    fn additions(&self, _code: &[u8]) -> Vec<Addition> {
        Vec::new()
    }

    /// What the instruction that starts `code` does with a number, if it is not a call.
    fn transfer(&self, code: &[u8]) -> Option<Transfer>;

    /// The constant that two instructions load together, half by half, as `lis` and `ori` do.
    fn constant_in_halves(&self, _first: &[u8], _second: &[u8]) -> Option<Transfer> {
        None
    }

    /// Which condition register the first instruction of some code uses. A machine that has only
    /// one gives [`Transfer::Compare`] instead.
    fn condition_use(&self, _code: &[u8]) -> Option<ConditionUse> {
        None
    }

    /// Whether the straight-line code at the end of `before` has popped the stack frame.
    /// Some compilers leave epilogues out of their unwind tables.
    fn frame_was_popped(&self, _before: &[u8]) -> bool {
        false
    }

    /// Which steps of a prologue the straight-line code at the start of `after` has yet to take.
    /// Some compilers' unwind tables describe a whole prologue before it has run.
    fn prologue_ahead(&self, _after: &[u8]) -> PrologueAhead {
        PrologueAhead::default()
    }

    /// Reads the state of the frame from the code around an address, inside a prologue or an
    /// epilogue that the unwind table may not describe.
    ///
    /// `before` is the code since the table's current rule took effect, and `after` starts at the
    /// address. `has_no_frame` is true if that rule is the one for a function's entry.
    fn partial_frame(
        &self,
        _before: &[u8],
        _after: &[u8],
        _has_no_frame: bool,
    ) -> Option<PartialFrame> {
        None
    }

    /// Recognises a signal trampoline that has no unwind table, in the code around an address.
    ///
    /// Returns how far above the stack pointer the interrupted registers are saved. They are in
    /// the order of perf's register numbers.
    fn signal_registers(&self, _around: &[u8]) -> Option<i64> {
        None
    }

    /// Whether the function will return through a copy of its return address that it made before
    /// `offset`. Unwind tables omit the copy that is made for the call to `_mcount`.
    fn return_address_was_copied(&self, _code: &[u8], _offset: u32) -> bool {
        false
    }

    /// Finds the stale or doubtful entries at the start of a call chain that the kernel recorded.
    /// Only machines with a link register have such entries.
    fn repair_call_chain(&self, _head: &ChainHead<'_>) -> ChainRepair {
        ChainRepair::default()
    }

    /// The addresses that a short function may refer to. The list can include false ones.
    fn references(&self, code: &[u8]) -> Vec<Reference>;

    /// A quick test of whether the code at address `start` may call `target` or take its address.
    /// It decodes no instructions, so only the answer `false` is certain.
    fn may_refer_to(&self, _code: &[u8], _start: u64, _target: u64) -> bool {
        true
    }

    /// The bounds of the linker's call stub that contains `offset`, if there is one.
    /// This is for linkers that put their stubs among the functions.
    fn call_stub_around(&self, _code: &[u8], _offset: usize) -> Option<Range<usize>> {
        None
    }

    /// If `symbol` names one of the linker's call stubs, the function that the stub leads to.
    /// The name is empty for a stub that serves many functions.
    fn stub_target<'a>(&self, _symbol: &'a str) -> Option<&'a str> {
        None
    }

    /// How many words a PLT stub has pushed on the stack when it has run up to `offset`.
    /// `is_first` is true for the PLT's first stub, to which the others jump to call the loader.
    fn pushed_in_stub(&self, _is_first: bool, _offset: u64) -> u8 {
        0
    }

    /// The size that the module loader gives to a section, if it keeps its stubs in that section.
    ///
    /// `far_branches` takes relocation types. It counts the targets of the module's relocations of
    /// those types that lie outside the section of the branch itself.
    fn loader_section(
        &self,
        _name: &str,
        _version: Option<KernelVersion>,
        _far_branches: &dyn Fn(&[u32]) -> u64,
    ) -> Option<LoaderSection> {
        None
    }

    /// What an ELF relocation type does. Only the types that probeaddr needs are known.
    fn relocation(&self, r_type: u32) -> Option<Relocation>;

    /// Parses the assembler operand of an SDT marker's argument.
    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>>;

    /// A disassembler for text that people read. No decision may depend on its output.
    fn disassembler(&self) -> Disassembler;
}
