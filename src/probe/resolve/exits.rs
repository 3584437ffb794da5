//! `func%exit`: every instruction that leaves a function.
//!
//! A return probe replaces the return address, which Go and C++ exceptions cannot bear. `%exit`
//! uses ordinary probes instead, one on each return and each tail call. The hard part is to tell a
//! tail call from a jump that stays inside: to a cold part, through a jump table, or by a computed
//! `goto`.

use std::cell::OnceCell;

use super::static_calls::sites_for_exit;
use super::{Resolver, Route, Site};
use crate::arch::{Content, Flow, Instruction};
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::base::limits::NESTING;
use crate::binary::{Binary, Function, Role};
use crate::lang::{Piece, display_name};

/// The most parts of one function that are searched.
const MAX_PARTS: usize = NESTING;

/// What an instruction does to the function that it is in.
enum Effect<'a> {
    Stays,
    Leaves(Exit),
    /// It goes on in this cold part, which was not known yet.
    Enters(Function<'a>),
}

/// How an instruction leaves its function.
#[derive(Clone, Copy)]
struct Exit {
    /// Whether it leaves only if a condition holds, as ppc64's `beqlr` does.
    conditional: bool,
    /// This is false for a jump that is taken for a tail call, but may stay inside.
    is_certain: bool,
}

impl<'a> Resolver<'_, 'a> {
    /// `0xADDRESS%exit`. In a stripped file, a function can only be named by its entry's address.
    pub(super) fn exits_of_address(
        &self,
        mut site: Site<'a>,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Site<'a>>, Finding> {
        let Some(function) = site.function.clone() else {
            return Err(Finding::error(
                Code::NotFound,
                "no symbol or unwind entry shows a function there; install the debug file",
            ));
        };

        if site.address > site.binary.common_entry(&function) {
            // A binary that hides its addresses has already refused the spec.
            let start = site
                .binary
                .shown_address(function.range.start)
                .unwrap_or_default();
            let message = format!("%exit applies to a whole function; write {start}%exit");
            return Err(Finding::error(Code::BadSpec, message));
        }

        if let Some(symbol) = function.symbol {
            site.event = display_name(symbol.name).into();
        }

        let sites = self.exits(site, notes);
        if sites.is_empty() {
            return Err(never_returns(&function.name()));
        }
        Ok(sites)
    }

    /// The exits of the function whose entry is `entry`. If they cannot be searched for, the result
    /// is the entry itself, with the refusal among its findings.
    pub(super) fn exits(&self, mut entry: Site<'a>, notes: &mut Vec<String>) -> Vec<Site<'a>> {
        let Some(function) = entry.function.clone() else {
            return vec![entry];
        };
        if entry.findings.iter().any(Finding::is_error) {
            return vec![entry];
        }
        if entry.binary.code_of(&function).is_none() {
            entry.findings = vec![Finding::error(
                Code::NoDebugInfo,
                "%exit needs the function's code, which a symbol list lacks; name the vmlinux",
            )];
            return vec![entry];
        }

        let mut search = ExitSearch::new(&entry.binary, function);
        let mut sites = Vec::new();

        // The list of parts grows as jumps to further ones are found.
        for index in 0.. {
            let Some(part) = search.parts.get(index).cloned() else {
                break;
            };
            if index == MAX_PARTS {
                let name = search.parts[0].name();
                notes.push(format!(
                    "only the exits in the first {MAX_PARTS} parts of {name} are probed"
                ));
                break;
            }

            for (address, exit) in search.exits_in(&part, notes) {
                for address in sites_for_exit(&entry.binary, &search.parts[0], address) {
                    // What stands in for an exit may be in another part.
                    let holder = search.part_at(address).unwrap_or(&part);
                    sites.push(exit_site(&entry, holder, address, exit));
                }
            }
        }

        sites
    }
}

/// How control can leave a function.
#[derive(Default)]
pub(crate) struct WaysOut<'a> {
    /// Its main body, and then its cold parts.
    pub(crate) parts: Vec<Function<'a>>,
    /// The instructions that leave it.
    pub(crate) exits: Vec<LinkAddress>,
    /// Those of them that are taken for tail calls, but may stay inside.
    pub(crate) uncertain: Vec<LinkAddress>,
    /// Whether a part runs on into the code after it.
    pub(crate) runs_on: bool,
}

/// Returns `None` if some of the function's code is not at hand.
pub(crate) fn ways_out<'a>(binary: &Binary<'a>, function: &Function<'a>) -> Option<WaysOut<'a>> {
    let mut search = ExitSearch::new(binary, function.clone());
    let mut ways = WaysOut::default();

    for index in 0..MAX_PARTS {
        let Some(part) = search.parts.get(index).cloned() else {
            ways.parts = search.parts;
            ways.runs_on = search.runs_on;
            return Some(ways);
        };
        binary.code_of(&part)?;

        for (address, exit) in search.exits_in(&part, &mut Vec::new()) {
            ways.exits.push(address);
            if !exit.is_certain {
                ways.uncertain.push(address);
            }
        }
    }

    None
}

pub(super) fn never_returns(name: &str) -> Finding {
    let message = format!("{name} never returns, so it has no exit; probe its entry");
    Finding::error(Code::NotFound, message)
}

fn exit_site<'a>(
    entry: &Site<'a>,
    part: &Function<'a>,
    address: LinkAddress,
    exit: Exit,
) -> Site<'a> {
    let event = entry.event.clone();
    let mut site = Site::in_function(
        &entry.binary,
        Some(part.clone()),
        address,
        Route::Exit,
        event,
    );
    site.leaves = entry.function.clone();

    if exit.conditional {
        let message = format!(
            "{} leaves only if its condition holds, but the probe fires either way",
            site.place()
        );
        site.findings
            .push(Finding::warning(Code::ConditionalExit, message));
    }

    if !exit.is_certain {
        let message = format!(
            "the jump at {} is taken for a tail call, but may stay inside",
            site.place()
        );
        site.findings.push(Finding::unverified(message));
    }

    site
}

/// Whether control falls off the end of some code, as it may in assembly.
///
/// The last two instructions are looked at, because a call that never returns may be followed by
/// the one instruction that would tidy up after it, such as ppc64's reload of the TOC pointer.
fn falls_off_end(scanned: &[Instruction]) -> bool {
    let code = scanned
        .iter()
        .filter(|instruction| instruction.content == Content::Code);
    code.rev()
        .take(2)
        .all(|last| last.flow == Flow::Next && last.kprobe_hazard.is_none())
}

/// The search for the exits of one function.
struct ExitSearch<'b, 'a> {
    binary: &'b Binary<'a>,
    /// The function's main body, and then the cold parts that are known so far.
    parts: Vec<Function<'a>>,
    /// Whether those parts have code that no direct jump reaches. Few functions need the answer.
    has_indirect_targets: OnceCell<bool>,
    /// Whether a part that has been searched runs on into the code after it.
    runs_on: bool,
}

impl<'b, 'a> ExitSearch<'b, 'a> {
    fn new(binary: &'b Binary<'a>, function: Function<'a>) -> Self {
        // A jump table or an exception may be the only way into a cold part, so the parts are also
        // found by name. But if the user has named a cold part, only that part is meant.
        let is_cold = function
            .symbol
            .is_some_and(|symbol| binary.piece_of(&symbol) == Piece::Cold);
        let parts = if is_cold {
            vec![function]
        } else {
            binary.parts_of(&function)
        };

        Self {
            binary,
            parts,
            has_indirect_targets: OnceCell::new(),
            runs_on: false,
        }
    }

    /// The exits in one part. Any further cold parts that it jumps to are added to the search.
    fn exits_in(
        &mut self,
        part: &Function<'a>,
        notes: &mut Vec<String>,
    ) -> Vec<(LinkAddress, Exit)> {
        let Some(scanned) = self.binary.instructions_of(part) else {
            notes.push(format!(
                "{} cannot be read, so its exits are not probed",
                part.name()
            ));
            return Vec::new();
        };

        let mut exits = Vec::new();
        for (index, instruction) in scanned.iter().enumerate() {
            match self.effect(part, &scanned, index) {
                Effect::Stays => {}
                Effect::Leaves(exit) => exits.push((address_of(part, instruction), exit)),
                Effect::Enters(cold) => {
                    self.parts.push(cold);
                    self.has_indirect_targets = OnceCell::new();
                }
            }
        }

        if falls_off_end(&scanned) {
            self.runs_on = true;
            notes.push(format!(
                "{} runs on into the code after it, where its exits are not probed",
                part.name()
            ));
        }
        exits
    }

    fn effect(&self, part: &Function<'a>, scanned: &[Instruction], index: usize) -> Effect<'a> {
        let instruction = &scanned[index];

        match instruction.flow {
            Flow::Next | Flow::Call | Flow::Stop => Effect::Stays,
            Flow::Return { conditional } => Effect::Leaves(Exit {
                conditional,
                is_certain: true,
            }),
            Flow::Jump {
                target,
                conditional,
            } => {
                let target = part.range.start.shifted(target.into());
                self.direct_jump(part, instruction, target, conditional)
            }
            Flow::IndirectJump { conditional } => {
                self.indirect_jump(address_of(part, instruction), scanned, conditional)
            }
            Flow::Switch => self.table_jump(part, &scanned[index.saturating_sub(1)], instruction),
        }
    }

    fn direct_jump(
        &self,
        part: &Function<'a>,
        jump: &Instruction,
        target: LinkAddress,
        conditional: bool,
    ) -> Effect<'a> {
        if self.contains(target) || self.binary.is_detour(part.range.start, jump) {
            return Effect::Stays;
        }

        match self.binary.function_at(target) {
            Some(other) if self.is_cold_part(&other, address_of(part, jump), target) => {
                Effect::Enters(other)
            }
            _ => Effect::Leaves(Exit {
                conditional,
                is_certain: true,
            }),
        }
    }

    /// Whether `other`, which the jump at `from` enters at `target`, is a cold part.
    fn is_cold_part(&self, other: &Function<'a>, from: LinkAddress, target: LinkAddress) -> bool {
        if let Some(symbol) = other.symbol {
            return self.binary.piece_of(&symbol) == Piece::Cold;
        }
        if self.binary.stub_at(target).is_some() {
            return false;
        }

        // There is no name to go by. But a tail call pops its frame, and goes to an entry.
        self.has_frame_at(from) == Some(true) || target > self.binary.common_entry(other)
    }

    /// A jump through a register is a tail call, unless the frame is still there.
    fn indirect_jump(
        &self,
        address: LinkAddress,
        scanned: &[Instruction],
        conditional: bool,
    ) -> Effect<'a> {
        let has_frame = self.has_frame_at(address);
        if has_frame == Some(true) {
            return Effect::Stays;
        }

        // In a function with no frame, a computed `goto` looks the same. Its sign is code that
        // nothing else reaches, unless a `switch` accounts for that code.
        let may_be_goto = self.binary.role == Role::Program
            && scanned
                .iter()
                .all(|instruction| instruction.flow != Flow::Switch)
            && self.has_indirect_targets();

        Effect::Leaves(Exit {
            conditional,
            is_certain: has_frame.is_some() && !may_be_goto,
        })
    }

    /// A jump through a table is a `switch`, or else a tail call through an array of functions.
    /// The table's address is in the jump, or in the instruction before it.
    fn table_jump(
        &self,
        part: &Function<'a>,
        before: &Instruction,
        jump: &Instruction,
    ) -> Effect<'a> {
        if self.has_frame_at(address_of(part, jump)) == Some(true) {
            return Effect::Stays;
        }

        let leaves = |is_certain| {
            Effect::Leaves(Exit {
                conditional: false,
                is_certain,
            })
        };
        let both = address_of(part, before)..part.range.start.plus(jump.end().into());

        match self.binary.first_in_indexed_table(&both) {
            // A pointer to the function's own start is a recursive call, not a case.
            Some(first) if first != self.parts[0].range.start && self.contains(first) => {
                Effect::Stays
            }
            Some(first) => {
                leaves(self.binary.function_at(first).is_some() || !self.has_indirect_targets())
            }
            // The table cannot be read. If there is code that only it could reach, it has cases.
            None if self.has_indirect_targets() => Effect::Stays,
            None => leaves(true),
        }
    }

    fn contains(&self, address: LinkAddress) -> bool {
        self.part_at(address).is_some()
    }

    fn part_at(&self, address: LinkAddress) -> Option<&Function<'a>> {
        self.parts.iter().find(|part| part.range.contains(&address))
    }

    /// Whether the function has a stack frame at an address, if the unwind tables show it.
    fn has_frame_at(&self, address: LinkAddress) -> Option<bool> {
        Some(
            !self
                .binary
                .rule_at(address)?
                .has_no_frame(self.binary.facts()),
        )
    }

    fn has_indirect_targets(&self) -> bool {
        *self
            .has_indirect_targets
            .get_or_init(|| self.binary.graph(&self.parts).has_indirect_targets())
    }
}

fn address_of(part: &Function<'_>, instruction: &Instruction) -> LinkAddress {
    part.range.start.plus(instruction.offset.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::sketch::{NEXT, RETURN, instructions};

    #[test]
    fn code_that_ends_with_a_return_or_a_call_does_not_fall_off_its_end() {
        assert!(falls_off_end(&instructions(&[Flow::Call, NEXT, NEXT])));

        assert!(!falls_off_end(&instructions(&[NEXT, RETURN])));
        assert!(!falls_off_end(&instructions(&[NEXT, Flow::Call])));
        assert!(!falls_off_end(&instructions(&[NEXT, Flow::Call, NEXT])));
    }
}
