//! Little-endian 64-bit PowerPC, with the ELFv2 ABI.

mod facts;
mod references;
mod scan;
mod writes;

use capstone::prelude::*;

use crate::{
    Arch, Disassembler, EntryWindow, Facts, Feature, Flow, Instruction, LocalEntry, Operand, PrologueAhead,
    Reference, Register, Relocation, Width, parse_integer,
};

#[derive(Debug)]
pub(crate) struct Ppc64le;

fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_chunks::<4>().0.iter().map(|word| u32::from_le_bytes(*word))
}

impl Arch for Ppc64le {
    fn facts(&self) -> &'static Facts {
        &facts::FACTS
    }

    /// The low two bits are the ABI's version. Zero means that the file uses no feature of either.
    fn accepts_elf_flags(&self, flags: u32) -> bool {
        flags & 3 != 1
    }

    fn local_entry(&self, st_other: u8) -> LocalEntry {
        match st_other >> 5 {
            // Code 1 only says that the function does not preserve r2.
            0 | 1 => LocalEntry::None,
            7 => LocalEntry::Reserved,
            power => LocalEntry::At(1 << power),
        }
    }

    fn local_entry_in_code(&self, code: &[u8]) -> LocalEntry {
        const ADDIS_R2_R12: u32 = 0x3c4c;
        const LIS_R2: u32 = 0x3c40;
        const ADDI_R2_R2: u32 = 0x3842;
        let mut halves = words(code).map(|word| word >> 16);
        match (halves.next(), halves.next()) {
            (Some(ADDIS_R2_R12 | LIS_R2), Some(ADDI_R2_R2)) => LocalEntry::At(8),
            _ => LocalEntry::None,
        }
    }

    fn scan(&self, code: &[u8]) -> Vec<Instruction> {
        scan::scan(code)
    }

    /// Mirrors arch_kprobe_on_func_entry() for the window, and kprobe_lookup_name() for the landing.
    fn entry_window(
        &self,
        code: &[u8],
        ftrace_site: Option<u32>,
        has: &dyn Fn(Feature) -> Option<bool>,
    ) -> EntryWindow {
        // Each pair is the least and the most that the last offset can be.
        let depending_on = |feature, with: (u32, u32), without: (u32, u32)| match has(feature) {
            Some(true) => with,
            Some(false) => without,
            None => (with.0.min(without.0), with.1.max(without.1)),
        };
        let by_site = match ftrace_site {
            Some(site) => (site, site),
            None => depending_on(Feature::PcRelative, (0, 0), (8, 8)),
        };
        let fixed = depending_on(Feature::KprobesOnFtrace, (16, 16), (8, 8));
        let (last, last_possible) = depending_on(Feature::EntryEndsAtFtraceSite, by_site, fixed);
        let after_toc_setup = if self.local_entry_in_code(code) == LocalEntry::None { 0 } else { 8 };
        let landing = match ftrace_site {
            Some(site @ ..=16) if has(Feature::KprobesOnFtrace) != Some(false) => site,
            _ => after_toc_setup,
        };
        EntryWindow { last, last_possible, landing, moves_any_spelling: false }
    }

    fn frame_was_popped(&self, before: &[u8]) -> bool {
        const ADDI_R1_R1: u32 = 0x3821;
        const LD_R1_0_R1: u32 = 0xe821_0000;
        words(before)
            .rev()
            .take_while(|&word| scan::flow(word, 0) == Flow::Next)
            .any(|word| word == LD_R1_0_R1 || (word >> 16 == ADDI_R1_R1 && word as i16 > 0))
    }

    fn prologue_ahead(&self, after: &[u8]) -> PrologueAhead {
        const LONGEST_PROLOGUE: usize = 64;
        const WITHOUT_OFFSET: u32 = 0xffff_0003;
        const STDU_R1_R1: u32 = 0xf821_0001;
        const STD_R0_R1: u32 = 0xf801_0000;
        const MR_R31_R1: u32 = 0x7c3f_0b78;
        let straight =
            || words(after).take(LONGEST_PROLOGUE).take_while(|&word| scan::flow(word, 0) == Flow::Next);
        PrologueAhead {
            makes_frame: straight().any(|word| word & WITHOUT_OFFSET == STDU_R1_R1),
            sets_frame_pointer: straight().any(|word| word == MR_R31_R1),
            saves_return_address_at: straight()
                .find(|word| word & WITHOUT_OFFSET == STD_R0_R1)
                .map(|word| (word as i16).into()),
        }
    }

    fn return_address_was_copied(&self, code: &[u8], offset: u32) -> bool {
        const MFLR_R0: u32 = 0x7c08_02a6;
        const STD_R0_16_R1: u32 = 0xf801_0010;
        let (before, after) = code.split_at_checked(offset as usize).unwrap_or((code, &[]));
        let next_use = words(after).find(|word| [MFLR_R0, STD_R0_16_R1].contains(word));
        words(before).any(|word| word == STD_R0_16_R1 || (word == MFLR_R0 && next_use == Some(STD_R0_16_R1)))
    }

    fn references(&self, code: &[u8]) -> Vec<Reference> {
        references::through_toc(code)
    }

    fn stub_target<'a>(&self, symbol: &'a str) -> Option<&'a str> {
        let by_lld =
            ["__plt_pcrel_", "__plt_", "__long_branch_"].iter().find_map(|start| symbol.strip_prefix(start));
        // GNU ld puts eight hexadecimal digits first.
        let by_gnu = || {
            [".plt_call.", ".plt_branch.", ".long_branch."]
                .iter()
                .find_map(|kind| symbol.get(8..)?.strip_prefix(kind))
        };
        by_lld.or_else(by_gnu).or(symbol.starts_with("__glink").then_some(""))?.split('@').next()
    }

    fn call_stub_around(&self, code: &[u8], offset: usize) -> Option<std::ops::Range<usize>> {
        references::call_stub_around(code, offset)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        Some(match r_type {
            1 => Relocation::Absolute(Width::Bits32),
            38 => Relocation::Absolute(Width::Bits64),
            26 => Relocation::Relative(Width::Bits32),
            44 => Relocation::Relative(Width::Bits64),
            10 | 116 => Relocation::Branch { mask: 0x03ff_fffc },
            11 => Relocation::Branch { mask: 0xfffc },
            20 => Relocation::GlobalData,
            21 => Relocation::JumpSlot,
            22 => Relocation::Rebase,
            _ => return None,
        })
    }

    /// A bare number is a register; `<sys/sdt.h>` puts an `i` before a constant.
    fn sdt_operand<'a>(&self, text: &'a str) -> Option<Operand<'a>> {
        let register = |name: &str| {
            name.trim_start_matches(['%', 'r']).parse().ok().filter(|&number| number < 32).map(Register)
        };
        if let Some(constant) = text.strip_prefix('i') {
            return parse_integer(constant).map(Operand::Constant);
        }
        match text.strip_suffix(')').and_then(|rest| rest.split_once('(')) {
            Some((offset, base)) => Some(Operand::Memory(register(base)?, parse_integer(offset)?)),
            None => register(text).map(Operand::Register),
        }
    }

    fn disassembler(&self) -> Disassembler {
        let builder =
            Capstone::new().ppc().mode(arch::ppc::ArchMode::Mode64).endian(capstone::Endian::Little);
        Disassembler::new(builder.build(), true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_window_follows_the_kernels_features() {
        let window = |site, ends_at_site, pc_relative| {
            let has = |feature| match feature {
                Feature::EntryEndsAtFtraceSite => ends_at_site,
                Feature::PcRelative => pc_relative,
                _ => Some(true),
            };
            let window = Ppc64le.entry_window(&[], site, &has);
            (window.last, window.last_possible)
        };
        assert_eq!(window(Some(12), Some(false), None), (16, 16));
        assert_eq!(window(Some(8), Some(true), None), (8, 8));
        assert_eq!(window(Some(8), None, None), (8, 16));
        assert_eq!(window(None, Some(true), Some(false)), (8, 8));
        assert_eq!(window(None, Some(true), Some(true)), (0, 0));
    }

    #[test]
    fn all_eight_st_other_codes_decode_as_the_abi_says() {
        use LocalEntry::{At, None, Reserved};
        let expected = [None, None, At(4), At(8), At(16), At(32), At(64), Reserved];
        for (code, expected) in (0u8..).zip(expected) {
            const HIDDEN_VISIBILITY: u8 = 2;
            assert_eq!(Ppc64le.local_entry(code << 5 | HIDDEN_VISIBILITY), expected);
        }
    }
}
