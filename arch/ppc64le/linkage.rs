//! How ppc64le code reaches other code and data: the TOC, PLT call stubs and relocations.

use std::ops::Range;

use object::elf;

use super::insn::{ANY_D, BCTR, BD, Insn, LI, insn_at, insns};
use super::opcodes::op;
use crate::arch::word::{Pattern, WORD_SIZE};
use crate::arch::{Reference, Relocation, Width};

/// The register that points into the TOC.
const TOC_POINTER: u32 = 2;
/// How much of a function is searched for references. The search takes quadratic time.
const MAX_SEARCHED_INSNS: usize = 1024;

// The instructions of a PLT call stub.
const STD_R2_24_R1: Insn = Insn(0xf841_0018);
const ADDIS_R12_R2: Pattern = Pattern::new(ANY_D, 0x3d82_0000);
const LD_R12_R12: Pattern = Pattern::new(ANY_D, 0xe98c_0000);
const LD_R12_R2: Pattern = Pattern::new(ANY_D, 0xe982_0000);
const PC_RELATIVE_PREFIX: Pattern = Pattern::new(0xfffc_0000, 0x0410_0000);
const PLD_R12_SUFFIX: Pattern = Pattern::new(ANY_D, 0xe580_0000);
const MTCTR_R12: Insn = Insn(0x7d89_03a6);
const MAX_STUB_WORDS: usize = 5;

/// A register that holds the TOC pointer plus the high half of an offset.
struct HighHalf {
    register: u32,
    offset: i64,
}

/// Finds the addresses that `code` builds from the TOC pointer.
///
/// An `addis` adds the high half of an offset to r2, and an `addi` or `ld` supplies the low half.
/// A branch may lie between the two. So each low half is paired with every high half that its base
/// register gets anywhere in the code.
pub(super) fn through_toc(code: &[u8]) -> Vec<Reference> {
    let searched = insns(code).take(MAX_SEARCHED_INSNS);

    let mut high_halves = Vec::new();
    for insn in searched.clone() {
        if insn.primary() == op::ADDIS && insn.ra() == TOC_POINTER {
            high_halves.push(HighHalf {
                register: insn.rt(),
                offset: insn.d() << u16::BITS,
            });
        }
    }

    // A small offset needs no `addis`, and is added to r2 itself.
    high_halves.push(HighHalf {
        register: TOC_POINTER,
        offset: 0,
    });

    let mut references = Vec::new();
    for insn in searched {
        if !matches!(insn.primary(), op::ADDI | op::LD) || insn.rt() == TOC_POINTER {
            continue;
        }

        for high in high_halves.iter().filter(|high| high.register == insn.ra()) {
            references.push(Reference::FromGot(high.offset + insn.d()));
        }
    }

    references
}

/// The offset from the TOC pointer that an `ld` or an `addi` uses, by itself or after an `addis`.
pub(super) fn toc_distance(code: &[u8], base_setter: Option<&[u8]>) -> Option<i64> {
    let low = insn_at(code, 0)?;
    if !matches!(low.primary(), op::ADDI | op::LD) {
        return None;
    }
    if low.ra() == TOC_POINTER {
        return Some(low.d());
    }

    let high = insn_at(base_setter?, 0)?;
    let is_high_half = high.primary() == op::ADDIS && high.ra() == TOC_POINTER;
    is_high_half.then(|| (high.d() << u16::BITS) + low.d())
}

/// Finds the PLT call stub that contains `offset`, working back from the `bctr` that ends it.
///
/// ```text
/// std   r2,24(r1)       optional
/// addis r12,r2,HIGH     optional
/// ld    r12,LOW(r12)    for POWER10, one `pld r12` replaces this and the `addis`
/// mtctr r12
/// bctr
/// ```
pub(super) fn call_stub_around(code: &[u8], offset: usize) -> Option<Range<usize>> {
    let insn_before = |index: usize| insn_at(code, index.checked_sub(1)?);

    let here = offset / WORD_SIZE;
    let bctr = (here..here + MAX_STUB_WORDS).find(|&index| insn_at(code, index) == Some(BCTR))?;
    if insn_before(bctr)? != MTCTR_R12 {
        return None;
    }

    let mut first = bctr.checked_sub(2)?;
    let load = insn_at(code, first)?;
    let load_follows = |pattern| insn_before(first).is_some_and(|insn| insn.is(pattern));
    let is_pld = load.is(PLD_R12_SUFFIX) && load_follows(PC_RELATIVE_PREFIX);
    if !(is_pld || load.is(LD_R12_R12) || load.is(LD_R12_R2)) {
        return None;
    }

    if is_pld || load_follows(ADDIS_R12_R2) {
        first -= 1;
    }
    if insn_before(first) == Some(STD_R2_24_R1) {
        first -= 1;
    }

    let stub = first * WORD_SIZE..(bctr + 1) * WORD_SIZE;
    if stub.contains(&offset) {
        Some(stub)
    } else {
        None
    }
}

/// The function that a linker's stub leads to, from the stub's symbol.
pub(super) fn stub_target(symbol: &str) -> Option<&str> {
    if let Some(target) = lld_stub_target(symbol).or_else(|| gnu_stub_target(symbol)) {
        let without_version = target.split('@').next()?;
        Some(without_version)
    } else if symbol.starts_with("__glink") {
        // The glink code does lazy binding for every function, so it has no single target.
        Some("")
    } else {
        None
    }
}

/// lld names a stub like `__plt_malloc`.
fn lld_stub_target(symbol: &str) -> Option<&str> {
    ["__plt_pcrel_", "__plt_", "__long_branch_"]
        .iter()
        .find_map(|prefix| symbol.strip_prefix(prefix))
}

/// GNU ld names a stub like `0000001b.plt_call.malloc@@GLIBC_2.17`.
fn gnu_stub_target(symbol: &str) -> Option<&str> {
    const LEADING_HEX_DIGITS: usize = 8;

    let after_digits = symbol.get(LEADING_HEX_DIGITS..)?;
    [".plt_call.", ".plt_branch.", ".long_branch."]
        .iter()
        .find_map(|kind| after_digits.strip_prefix(kind))
}

pub(super) fn relocation(r_type: u32) -> Option<Relocation> {
    Some(match elf::RelocationType(r_type) {
        elf::R_PPC64_ADDR32 => Relocation::Absolute(Width::Bits32),
        elf::R_PPC64_ADDR64 => Relocation::Absolute(Width::Bits64),
        elf::R_PPC64_REL32 => Relocation::Relative(Width::Bits32),
        elf::R_PPC64_REL64 => Relocation::Relative(Width::Bits64),
        elf::R_PPC64_REL24 | elf::R_PPC64_REL24_NOTOC => Relocation::Branch { mask: LI.mask() },
        elf::R_PPC64_REL14 => Relocation::Branch { mask: BD.mask() },
        elf::R_PPC64_GLOB_DAT => Relocation::GlobalData,
        elf::R_PPC64_JMP_SLOT => Relocation::JumpSlot,
        elf::R_PPC64_RELATIVE => Relocation::LoadBias,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_is_known_with_a_toc_and_without() {
        let stub = |words: &[u32]| {
            call_stub_around(
                &words
                    .iter()
                    .flat_map(|word| word.to_le_bytes())
                    .collect::<Vec<_>>(),
                4,
            )
        };
        assert_eq!(
            stub(&[
                0xf841_0018,
                0x3d82_ffff,
                0xe98c_7f10,
                0x7d89_03a6,
                0x4e80_0420
            ]),
            Some(0..20)
        );
        assert_eq!(
            stub(&[0x0410_0001, 0xe580_fa48, 0x7d89_03a6, 0x4e80_0420]),
            Some(0..16)
        );
        assert_eq!(
            stub(&[0x6000_0000, 0x7c6c_1b78, 0x7d89_03a6, 0x4e80_0420]),
            None
        );
    }
}
