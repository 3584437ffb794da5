//! x86, in both widths.

mod alternatives;
mod facts;
mod hazards;
mod orc;
mod scan;

use capstone::prelude::*;

use crate::{
    Arch, Disassembler, EntryWindow, Facts, Feature, Instruction, Operand, Reference, Relocation, Width,
    parse_integer,
};

#[derive(Debug)]
pub(crate) struct X86(Width);

pub(crate) static X86_64: X86 = X86(Width::Bits64);
pub(crate) static I386: X86 = X86(Width::Bits32);

impl Arch for X86 {
    fn facts(&self) -> &'static Facts {
        match self.0 {
            Width::Bits64 => &facts::X86_64,
            Width::Bits32 => &facts::I386,
        }
    }

    fn scan(&self, code: &[u8]) -> Vec<Instruction> {
        scan::scan(code, self.0)
    }

    /// Mirrors arch_adjust_kprobe_addr(). An endbr that IBT seals or FineIBT poisons still counts.
    fn entry_window(
        &self,
        code: &[u8],
        _ftrace_site: Option<u32>,
        _has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow {
        let landing = self.landing_pad(code);
        EntryWindow { last: landing, last_possible: landing, landing, moves_any_spelling: true }
    }

    fn landing_pad(&self, code: &[u8]) -> u32 {
        let starts_with_endbr = matches!(code, [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, ..]);
        if starts_with_endbr { 4 } else { 0 }
    }

    fn references(&self, code: &[u8]) -> Vec<Reference> {
        scan::references(code, self.0)
    }

    /// A stub is `jmp *slot`, `push index`, `jmp first`. The first is `push table`, `jmp *loader`.
    fn pushed_in_stub(&self, is_first: bool, offset: u64) -> u8 {
        if is_first { 1 + u8::from(offset >= 6) } else { u8::from(offset >= 11) }
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        Some(match (self.0, r_type) {
            (width, 1) => Relocation::Absolute(width),
            (_, 2 | 4) => Relocation::Relative(Width::Bits32),
            (_, 6) => Relocation::GlobalData,
            (_, 7) => Relocation::JumpSlot,
            (_, 8) => Relocation::Rebase,
            (Width::Bits64, 10 | 11) => Relocation::Absolute(Width::Bits32),
            (Width::Bits64, 24) => Relocation::Relative(Width::Bits64),
            _ => return None,
        })
    }

    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>> {
        let register = |name: &str| Some(self.facts().assembly_register(name.strip_prefix('%')?)?.register);
        if let Some(constant) = text.strip_prefix('$') {
            return parse_integer(constant).map(Operand::Constant);
        }
        match text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            Some((displacement, "%rip")) => symbol_operand(displacement),
            Some(("", base)) => Some(Operand::Memory(register(base)?, 0)),
            Some((offset, base)) => Some(Operand::Memory(register(base)?, parse_integer(offset)?)),
            None if text.starts_with('%') => register(text).map(Operand::Register),
            None => symbol_operand(text),
        }
    }

    fn disassembler(&self) -> Disassembler {
        let mode = match self.0 {
            Width::Bits64 => arch::x86::ArchMode::Mode64,
            Width::Bits32 => arch::x86::ArchMode::Mode32,
        };
        Disassembler::new(Capstone::new().x86().mode(mode).syntax(arch::x86::ArchSyntax::Att).build(), false)
    }
}

/// Parses `symbol`, `symbol+8` or `8+symbol`.
fn symbol_operand(text: &str) -> Option<Operand<'_>> {
    let (left, right) = text.split_once('+').unwrap_or((text, "0"));
    match (parse_integer(left), parse_integer(right)) {
        (None, Some(offset)) => Some(Operand::Symbol(left, offset)),
        (Some(offset), None) => Some(Operand::Symbol(right, offset)),
        _ => None,
    }
}
