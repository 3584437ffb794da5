//! Which of a function's instructions can lead to which.

use probeaddr_arch::{Content, Flow, Instruction};

/// Marks the instructions that direct flow reaches from `starts`. It goes on from none that `stops`.
fn reached(scanned: &[Instruction], starts: &[usize], stops: impl Fn(usize) -> bool) -> Vec<bool> {
    let (mut seen, mut pending) = (vec![false; scanned.len()], starts.to_vec());
    while let Some(index) = pending.pop() {
        if seen.get_mut(index).is_some_and(|seen| !std::mem::replace(seen, true)) && !stops(index) {
            pending.extend(Instruction::successors(scanned, index));
        }
    }
    seen
}

/// Whether it has code that only an indirect jump, an exception or another piece can lead to.
pub(crate) fn has_hidden_entries(scanned: &[Instruction]) -> bool {
    let seen = reached(scanned, &[0], |_| false);
    scanned.iter().zip(seen).any(|(each, is_seen)| each.content == Content::Code && !is_seen)
}

/// Whether a jump from an offset or later leads back to it.
pub(crate) fn loops_to(scanned: &[Instruction], offset: u64) -> bool {
    let leads_there =
        |each: &Instruction| matches!(each.flow, Flow::Jump { target, .. } if target as u64 == offset);
    scanned.iter().any(|each| u64::from(each.offset) >= offset && leads_there(each))
}

/// Of some instructions that do the same, those that run in place of the one at `first`, on paths
/// that miss it. One that runs after another, as a later statement of a macro does, is not among them.
pub(crate) fn alternatives(scanned: &[Instruction], first: usize, others: &[usize]) -> Vec<usize> {
    let is_candidate = |index| index == first || others.contains(&index);
    let mut before = reached(scanned, &[0], is_candidate);
    if scanned.iter().zip(&before).any(|(each, &is_seen)| is_seen && each.flow == Flow::Switch) {
        let direct = reached(scanned, &[0], |_| false);
        let is_case = |&index: &usize| {
            !direct[index] && scanned[index].content.is_code() && !scanned[index - 1].flow.falls_through()
        };
        let starts: Vec<_> = (1..scanned.len()).filter(is_case).chain([0]).collect();
        before = reached(scanned, &starts, is_candidate);
    }
    if before.get(first) != Some(&true) {
        return Vec::new();
    }
    let found: Vec<_> = others.iter().copied().filter(|&other| before.get(other) == Some(&true)).collect();
    // To come round again through the code before the line is a new run of the line.
    let after = |start: usize| reached(scanned, &[start], |index| index != start && before[index]);
    let after: Vec<_> = found.iter().chain([&first]).map(|&start| (start, after(start))).collect();
    let follows = |later: usize, earlier: usize| {
        after.iter().any(|(start, seen)| *start == earlier && later != earlier && seen[later])
    };
    let stands_alone =
        |&other: &usize| !follows(first, other) && !after.iter().any(|&(start, _)| follows(other, start));
    found.iter().copied().filter(stands_alone).collect()
}
