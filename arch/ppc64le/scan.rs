//! Splits a ppc64le function into instructions and data.
//!
//! Instructions have 4 bytes, or 8 with a prefix, so their boundaries are easy to find. The work is
//! in telling code from the two kinds of data that a function can contain: the jump table that GCC
//! puts after a `bctr`, and the traceback table that follows the last instruction.

use std::ops::Range;

use super::hazards::{
    changes_non_volatile, computes_stack_pointer, hazard, prefixed_changes_non_volatile,
    prefixed_uses_own_address, uses_own_address,
};
use super::insn::{BCTR, Insn, MTCTR, insns};
use super::opcodes::{op, x};
use crate::arch::marking::{AtomicRole, mark_atomic_sequences, mark_padding};
use crate::arch::word::{WORD_SIZE, words};
use crate::arch::{Content, Flow, Hazard, Instruction, Work};

/// `nop`, and the two forms that end a dispatch group: `ori r1,r1,0` and `ori r2,r2,0`.
const NOPS: [u32; 3] = [0x6000_0000, 0x6021_0000, 0x6042_0000];

/// How many words after a zero word must be free of `blr` for it to start a traceback table.
const TRACEBACK_LOOKAHEAD: usize = 64;
/// How many instructions, up to and including a `bctr`, are searched for the source of its target.
const SWITCH_LOOKBACK: usize = 12;

pub(super) fn scan(code: &[u8]) -> Vec<Instruction> {
    let words: Vec<u32> = words(code).collect();
    let mut scanned = Vec::with_capacity(words.len() + 1);
    let mut table_targets = Vec::new();

    // Code goes on at least as far as the furthest branch target, so no traceback table can start
    // before that.
    let mut furthest_target = 0;
    let mut index = 0;

    while let Some(&word) = words.get(index) {
        let offset = index * WORD_SIZE;
        if furthest_target <= offset && starts_traceback_table(&words[index..]) {
            push_words(&mut scanned, index..words.len(), Content::Traceback);
            break;
        }

        let mut instruction = decode(Insn(word), words.get(index + 1).copied(), offset);
        index += usize::from(instruction.length) / WORD_SIZE;

        if let Flow::Jump { target, .. } = instruction.flow
            && let Ok(target) = usize::try_from(target)
            && target < code.len()
        {
            furthest_target = furthest_target.max(target);
        }

        if Insn(word) != BCTR {
            scanned.push(instruction);
            continue;
        }

        let table = jump_table(&words, index);
        if table.is_some() || branches_to_sum(&words[..index]) {
            instruction.flow = Flow::Switch;
        }
        scanned.push(instruction);

        if let Some(table) = table {
            let end = table.start + table.targets.len();
            push_words(&mut scanned, index..table.start, Content::Padding);
            push_words(&mut scanned, table.start..end, Content::JumpTable);
            table_targets.extend(table.targets);
            index = end;
        }
    }

    let odd_bytes = code.len() % WORD_SIZE;
    if odd_bytes != 0 {
        let offset = code.len() - odd_bytes;
        scanned.push(Instruction::new(offset, odd_bytes, Content::Data));
    }

    mark_padding(&mut scanned, table_targets, WORD_SIZE as u32);
    mark_atomic_sequences(&mut scanned, &words, |word| atomic_role(Insn(word)));
    scanned
}

/// Calls `visit` with the offset and the target of each word that reads as a direct call or jump.
pub(super) fn possible_branches(code: &[u8], visit: &mut dyn FnMut(usize, i64)) {
    for (index, insn) in insns(code).enumerate() {
        if let Some(distance) = insn.branch_distance() {
            let offset = index * WORD_SIZE;
            visit(offset, offset as i64 + i64::from(distance));
        }
    }
}

/// Adds the words with the given indexes, which are not code.
fn push_words(scanned: &mut Vec<Instruction>, indexes: Range<usize>, content: Content) {
    scanned.extend(indexes.map(|index| Instruction::new(index * WORD_SIZE, WORD_SIZE, content)));
}

/// Decodes one instruction. `next_word` is its second half if `insn` is a prefix.
fn decode(insn: Insn, next_word: Option<u32>, offset: usize) -> Instruction {
    let one_word = |content| Instruction::new(offset, WORD_SIZE, content);

    match (insn.primary(), next_word) {
        (op::ILLEGAL, _) | (op::PREFIX, None) => return one_word(Content::Data),
        (op::PREFIX, Some(suffix)) => return decode_prefixed(insn, Insn(suffix), offset),
        _ if NOPS.contains(&insn.0) => return one_word(Content::Nop),
        _ => {}
    }

    let mut instruction = one_word(Content::Code);
    instruction.flow = insn.flow(offset as i32);
    instruction.work = work(insn);

    instruction.kprobe_hazard = match hazard(insn) {
        None if computes_stack_pointer(insn) => Some(Hazard::StackPointerIsLost),
        None if uses_own_address(insn) => Some(Hazard::OwnAddressIsLost),
        shared => shared,
    };
    instruction.uprobe_hazard = match hazard(insn) {
        None if changes_non_volatile(insn) => Some(Hazard::ResultIsLost),
        shared => shared,
    };

    if insn.links()
        && let Some(distance) = insn.branch_distance()
    {
        instruction.refers_to = Some((offset as i32).wrapping_add(distance));
    }

    instruction
}

/// Decodes a prefixed instruction. None of them branches.
fn decode_prefixed(prefix: Insn, suffix: Insn, offset: usize) -> Instruction {
    let mut instruction = Instruction::new(offset, 2 * WORD_SIZE, Content::Code);

    if prefixed_uses_own_address(prefix, suffix) {
        instruction.kprobe_hazard = Some(Hazard::OwnAddressIsLost);
    }
    if prefixed_changes_non_volatile(suffix) {
        instruction.uprobe_hazard = Some(Hazard::ResultIsLost);
    }

    instruction
}

fn work(insn: Insn) -> Work {
    match insn.primary() {
        op::VMX if insn.is_multiply_add() => Work::Other,
        op::VMX | op::VSX | op::VSX_LOAD_STORE => Work::Vector,
        op::STB | op::STH | op::STW | op::STD | op::STFS | op::STFD => Work::Store,
        op::STBU | op::STHU | op::STWU | op::STFSU | op::STFDU => Work::Store,
        op::X_FORM if insn.is_isel() => Work::Select,
        op::X_FORM => match insn.extended() {
            x::LVX | x::LXVX | x::LXVW4X | x::LXVD2X => Work::Vector,
            x::STVX | x::STXVX | x::STXVW4X | x::STXVD2X => Work::Vector,
            // Compilers use the carry to turn a comparison into a value without a branch.
            x::SUBFE | x::ADDE | x::SUBFZE | x::ADDZE => Work::Select,
            x::STBX | x::STHX | x::STWX | x::STDX => Work::Store,
            x::STBUX | x::STHUX | x::STWUX | x::STDUX => Work::Store,
            _ => Work::Other,
        },
        _ => Work::Other,
    }
}

fn atomic_role(insn: Insn) -> AtomicRole {
    if insn.primary() != op::X_FORM {
        return AtomicRole::Other;
    }

    match insn.extended() {
        x::LBARX | x::LHARX | x::LWARX | x::LDARX | x::LQARX => AtomicRole::LoadAndReserve,
        x::STBCX | x::STHCX | x::STWCX | x::STDCX | x::STQCX => AtomicRole::StoreConditional,
        _ => AtomicRole::Other,
    }
}

/// Whether `words` start with a traceback table.
///
/// A table is a zero word, then two words whose first byte is the version number 0, and then
/// optional fields. Assembly code may go on after a zero word, so no `blr` may follow.
fn starts_traceback_table(words: &[u32]) -> bool {
    let has_header = match words {
        [0] => true,
        [0, second, ..] => second.to_le_bytes()[0] == 0,
        _ => false,
    };
    let is_return = |&word: &u32| Insn(word).flow(0) == Flow::Return { conditional: false };

    has_header && !words.iter().take(TRACEBACK_LOOKAHEAD).any(is_return)
}

/// The table of a `switch` statement, inside the function's code.
struct JumpTable {
    /// The index of the word that holds the first entry.
    start: usize,
    /// The offset that each entry leads to.
    targets: Vec<i32>,
}

/// Reads the table that GCC puts after a `bctr`, if there is one.
///
/// Each entry is the distance from the start of the table to a case. The table's length is not
/// recorded, so it ends at the first word that cannot be such a distance.
fn jump_table(words: &[u32], after_bctr: usize) -> Option<JumpTable> {
    let padding = words[after_bctr..]
        .iter()
        .take_while(|word| NOPS.contains(word));
    let start = after_bctr + padding.count();
    let table_offset = (start * WORD_SIZE) as i64;
    let code_size = (words.len() * WORD_SIZE) as i64;

    let mut targets = Vec::new();
    for &word in &words[start..] {
        let target = table_offset + i64::from(word as i32);

        // A word that is not a valid instruction may also lead out of the function.
        let is_plausible = Insn(word).primary() == op::ILLEGAL || (0..=code_size).contains(&target);
        if word == 0 || !word.is_multiple_of(WORD_SIZE as u32) || !is_plausible {
            break;
        }
        targets.push(target as i32);
    }

    if targets.is_empty() {
        return None;
    }
    Some(JumpTable { start, targets })
}

/// Whether the `bctr` that ends `words` goes to an address that an `add` has computed.
///
/// That is how a `switch` uses a table that is kept with the read-only data. A tail call goes
/// through r12 and adds nothing.
fn branches_to_sum(words: &[u32]) -> bool {
    let mut earlier = words.iter().rev().take(SWITCH_LOOKBACK).copied().map(Insn);

    let Some(mtctr) = earlier.find(|insn| insn.is(MTCTR)) else {
        return false;
    };
    let Some(writer) = earlier.find(|insn| insn.rt() == mtctr.rs()) else {
        return false;
    };

    writer.primary() == op::X_FORM && writer.extended() == x::ADD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_atomic_sequence_and_a_traceback_table_are_marked() {
        // ldarx; addi; stdcx.; bne to the ldarx; blr; and the table.
        let words: [u32; 8] = [
            0x7c60_48a8,
            0x3863_0001,
            0x7c60_49ad,
            0x4082_fff4,
            0x4e80_0020,
            0,
            0,
            0,
        ];
        let scanned = scan(&words.map(u32::to_le_bytes).concat());
        let atomic: Vec<_> = scanned
            .iter()
            .filter(|each| each.in_atomic_sequence)
            .map(|each| each.offset)
            .collect();
        assert_eq!(atomic, [0, 4, 8]);
        assert_eq!(
            scanned[3].flow,
            Flow::Jump {
                target: 0,
                conditional: true
            }
        );
        assert!(
            scanned[5..]
                .iter()
                .all(|each| each.content == Content::Traceback)
        );
    }
}
