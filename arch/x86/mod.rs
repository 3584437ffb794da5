//! x86-64 and i386. They share their code, which takes a [`Width`] wherever they differ.

mod alternatives;
mod branch;
mod calls;
mod convention;
mod entry;
mod facts;
mod hazards;
mod kernel;
mod linkage;
mod opcodes;
mod orc;
mod registers;
mod scan;
mod sdt;
mod transfer;

use capstone::prelude::*;
use iced_x86::{Decoder, DecoderOptions};

use crate::arch::disassemble::DataUnit;
use crate::arch::{
    Arch, BranchCondition, DataFlow, Disassembler, EntryWindow, Facts, Feature, Instruction,
    Operand, PointerOperand, Reference, Register, Relocation, Transfer, Width,
};

#[derive(Debug)]
pub(crate) struct X86 {
    width: Width,
}

pub(crate) static X86_64: X86 = X86 {
    width: Width::Bits64,
};
pub(crate) static I386: X86 = X86 {
    width: Width::Bits32,
};

/// An instruction decoder for `code`. Its addresses count from the first byte.
fn decoder(code: &[u8], width: Width) -> Decoder<'_> {
    let bitness = u32::from(width.bytes()) * u8::BITS;
    Decoder::new(bitness, code, DecoderOptions::NONE)
}

impl Arch for X86 {
    fn facts(&self) -> &'static Facts {
        match self.width {
            Width::Bits64 => &facts::X86_64,
            Width::Bits32 => &facts::I386,
        }
    }

    fn scan(&self, code: &[u8]) -> Vec<Instruction> {
        scan::scan(code, self.width)
    }

    fn entry_window(
        &self,
        code: &[u8],
        _ftrace_site: Option<u32>,
        _has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow {
        entry::entry_window(code)
    }

    fn landing_pad(&self, code: &[u8]) -> u32 {
        entry::landing_pad(code)
    }

    fn branch_condition(&self, code: &[u8]) -> Option<BranchCondition> {
        branch::condition(code, self.width)
    }

    fn is_system_call(&self, code: &[u8]) -> bool {
        calls::is_system_call(code, self.width)
    }

    fn pointer_operand(&self, code: &[u8]) -> Option<PointerOperand> {
        calls::pointer_operand(self.facts(), code)
    }

    fn thunk_operand(&self, symbol: &str) -> Option<PointerOperand> {
        calls::thunk_operand(self.facts(), symbol)
    }

    fn is_linkage_helper(&self, symbol: &str) -> bool {
        calls::is_linkage_helper(symbol)
    }

    fn data_flow(&self, code: &[u8]) -> DataFlow {
        calls::data_flow(code, self.width)
    }

    fn reads_before_writing(&self, code: &[u8], register: Register) -> bool {
        convention::reads_before_writing(code, register, self.width)
    }

    fn possible_branches(&self, code: &[u8], visit: &mut dyn FnMut(usize, i64)) {
        scan::possible_branches(code, visit);
    }

    fn references(&self, code: &[u8]) -> Vec<Reference> {
        linkage::references(code, self.width)
    }

    fn may_refer_to(&self, code: &[u8], start: u64, target: u64) -> bool {
        linkage::may_refer_to(code, start, target)
    }

    fn pushed_in_stub(&self, is_first: bool, offset: u64) -> u8 {
        linkage::pushed_in_stub(is_first, offset)
    }

    fn transfer(&self, code: &[u8]) -> Option<Transfer> {
        transfer::transfer(code, self.width)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        linkage::relocation(self.width, r_type)
    }

    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>> {
        sdt::sdt_operand(self.facts(), text)
    }

    fn disassembler(&self) -> Disassembler {
        let mode = match self.width {
            Width::Bits64 => arch::x86::ArchMode::Mode64,
            Width::Bits32 => arch::x86::ArchMode::Mode32,
        };
        let builder = Capstone::new()
            .x86()
            .mode(mode)
            .syntax(arch::x86::ArchSyntax::Att);

        Disassembler::new(builder.build(), DataUnit::Byte)
    }
}
