//! Little-endian 64-bit Arm, which the kernel calls arm64.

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
mod modules;
mod opcodes;
mod scan;
mod sdt;
mod transfer;

use std::ops::Range;

use capstone::prelude::*;

use crate::arch::disassemble::DataUnit;
use crate::arch::{
    Arch, BranchCondition, ChainHead, ChainRepair, DataFlow, Disassembler, EntryWindow, Facts,
    Feature, Instruction, KernelVersion, LoaderSection, Operand, PartialFrame, PointerOperand,
    Reference, Register, Relocation, Transfer,
};

#[derive(Debug)]
pub(crate) struct Aarch64;

impl Arch for Aarch64 {
    fn facts(&self) -> &'static Facts {
        &facts::FACTS
    }

    fn scan(&self, code: &[u8]) -> Vec<Instruction> {
        scan::scan(code)
    }

    fn entry_window(
        &self,
        _code: &[u8],
        _ftrace_site: Option<u32>,
        _has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow {
        entry::WINDOW
    }

    fn landing_pad(&self, code: &[u8]) -> u32 {
        entry::landing_pad(code)
    }

    fn partial_frame(
        &self,
        before: &[u8],
        after: &[u8],
        has_no_frame: bool,
    ) -> Option<PartialFrame> {
        frame::partial_frame(before, after, has_no_frame)
    }

    fn signal_registers(&self, around: &[u8]) -> Option<i64> {
        frame::signal_registers(around)
    }

    fn repair_call_chain(&self, head: &ChainHead<'_>) -> ChainRepair {
        call_chain::repair(head)
    }

    fn branch_condition(&self, code: &[u8]) -> Option<BranchCondition> {
        branch::condition(self.facts(), code)
    }

    fn pointer_operand(&self, code: &[u8]) -> Option<PointerOperand> {
        calls::pointer_operand(self.facts(), code)
    }

    fn data_flow(&self, code: &[u8]) -> DataFlow {
        calls::data_flow(code)
    }

    fn reads_before_writing(&self, code: &[u8], register: Register) -> bool {
        convention::reads_before_writing(code, register)
    }

    fn possible_branches(&self, code: &[u8], visit: &mut dyn FnMut(usize, i64)) {
        scan::possible_branches(code, visit);
    }

    fn references(&self, code: &[u8]) -> Vec<Reference> {
        linkage::references(code)
    }

    fn call_stub_around(&self, code: &[u8], offset: usize) -> Option<Range<usize>> {
        linkage::call_stub_around(code, offset)
    }

    fn stub_target<'a>(&self, symbol: &'a str) -> Option<&'a str> {
        linkage::stub_target(symbol)
    }

    fn loader_section(
        &self,
        name: &str,
        version: Option<KernelVersion>,
        far_branches: &dyn Fn(&[u32]) -> u64,
    ) -> Option<LoaderSection> {
        modules::loader_section(name, version, far_branches)
    }

    fn transfer(&self, code: &[u8]) -> Option<Transfer> {
        transfer::transfer(code)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        linkage::relocation(r_type)
    }

    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>> {
        sdt::sdt_operand(text)
    }

    fn disassembler(&self) -> Disassembler {
        let builder = Capstone::new().arm64().mode(arch::arm64::ArchMode::Arm);

        Disassembler::new(builder.build(), DataUnit::Word)
    }
}
