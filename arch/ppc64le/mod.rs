//! Little-endian 64-bit PowerPC, with the ELFv2 ABI.

mod arithmetic;
mod branch;
mod call_chain;
mod calls;
mod convention;
mod entry;
mod facts;
mod frame;
mod hazards;
mod insn;
mod kernel;
mod linkage;
mod opcodes;
mod scan;
mod sdt;
mod transfer;

use std::ops::Range;

use capstone::prelude::*;
use object::elf::EF_PPC64_ABI;

use crate::arch::disassemble::DataUnit;
use crate::arch::{
    Addition, Arch, BranchCondition, ChainHead, ChainRepair, ConditionUse, DataFlow, Disassembler,
    EntryWindow, Facts, Feature, Instruction, KernelVersion, LoaderSection, LocalEntry, Operand,
    PointerOperand, PrologueAhead, Reference, Register, Relocation, Transfer,
};

/// The ABI version in `e_flags` that means ELFv1, which has function descriptors.
const ABI_ELF_V1: u32 = 1;

#[derive(Debug)]
pub(crate) struct Ppc64le;

impl Arch for Ppc64le {
    fn facts(&self) -> &'static Facts {
        &facts::FACTS
    }

    /// Version 0 is accepted too. It means that the file uses no feature of either ABI.
    fn accepts_elf_flags(&self, flags: u32) -> bool {
        flags & EF_PPC64_ABI != ABI_ELF_V1
    }

    fn local_entry(&self, st_other: u8) -> LocalEntry {
        entry::local_entry(st_other)
    }

    fn local_entry_in_code(&self, code: &[u8]) -> LocalEntry {
        entry::local_entry_in_code(code)
    }

    fn scan(&self, code: &[u8]) -> Vec<Instruction> {
        scan::scan(code)
    }

    fn entry_window(
        &self,
        code: &[u8],
        ftrace_site: Option<u32>,
        has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow {
        entry::entry_window(code, ftrace_site, has)
    }

    fn additions(&self, code: &[u8]) -> Vec<Addition> {
        arithmetic::additions(code)
    }

    fn frame_was_popped(&self, before: &[u8]) -> bool {
        frame::frame_was_popped(before)
    }

    fn prologue_ahead(&self, after: &[u8]) -> PrologueAhead {
        frame::prologue_ahead(after)
    }

    fn return_address_was_copied(&self, code: &[u8], offset: u32) -> bool {
        frame::return_address_was_copied(code, offset)
    }

    fn repair_call_chain(&self, head: &ChainHead<'_>) -> ChainRepair {
        call_chain::repair(head)
    }

    fn branch_condition(&self, code: &[u8]) -> Option<BranchCondition> {
        branch::condition(code)
    }

    fn pointer_operand(&self, code: &[u8]) -> Option<PointerOperand> {
        calls::pointer_operand(code)
    }

    fn is_linkage_helper(&self, symbol: &str) -> bool {
        calls::is_linkage_helper(symbol)
    }

    fn register_of_operand(&self, name: &str) -> Option<Register> {
        calls::register_of_operand(name)
    }

    fn data_flow(&self, code: &[u8]) -> DataFlow {
        calls::data_flow(code)
    }

    fn keeps_result(&self, code: &[u8]) -> bool {
        insn::insn_at(code, 0).is_some_and(|insn| {
            hazards::changes_only_non_volatile(insn) || hazards::computes_stack_pointer(insn)
        })
    }

    fn size_of_frame_made_by(&self, code: &[u8]) -> Option<i64> {
        hazards::size_of_frame(insn::insn_at(code, 0)?)
    }

    fn reads_before_writing(&self, code: &[u8], register: Register) -> bool {
        convention::reads_before_writing(code, register)
    }

    fn possible_branches(&self, code: &[u8], visit: &mut dyn FnMut(usize, i64)) {
        scan::possible_branches(code, visit);
    }

    fn references(&self, code: &[u8]) -> Vec<Reference> {
        linkage::through_toc(code)
    }

    fn stub_target<'a>(&self, symbol: &'a str) -> Option<&'a str> {
        linkage::stub_target(symbol)
    }

    fn call_stub_around(&self, code: &[u8], offset: usize) -> Option<Range<usize>> {
        linkage::call_stub_around(code, offset)
    }

    /// The number of stubs that get_stubs_size() adds for ftrace depends on the kernel's
    /// configuration, which a module's file does not show.
    fn loader_section(
        &self,
        name: &str,
        _version: Option<KernelVersion>,
        _far_branches: &dyn Fn(&[u32]) -> u64,
    ) -> Option<LoaderSection> {
        match name {
            ".stubs" => Some(LoaderSection::OfUnknownSize),
            _ => None,
        }
    }

    fn condition_use(&self, code: &[u8]) -> Option<ConditionUse> {
        transfer::condition_use(code)
    }

    fn transfer(&self, code: &[u8]) -> Option<Transfer> {
        transfer::transfer(code)
    }

    fn constant_in_halves(&self, first: &[u8], second: &[u8]) -> Option<Transfer> {
        transfer::constant_in_halves(first, second)
    }

    fn toc_distance(&self, code: &[u8], base_setter: Option<&[u8]>) -> Option<i64> {
        linkage::toc_distance(code, base_setter)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        linkage::relocation(r_type)
    }

    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>> {
        sdt::sdt_operand(text)
    }

    fn disassembler(&self) -> Disassembler {
        let builder = Capstone::new()
            .ppc()
            .mode(arch::ppc::ArchMode::Mode64)
            .endian(capstone::Endian::Little);

        Disassembler::new(builder.build(), DataUnit::Word)
    }
}
