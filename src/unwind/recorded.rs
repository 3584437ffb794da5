//! Turns the chain that the kernel recorded (`PERF_SAMPLE_CALLCHAIN`) into frames, and repairs it.
//!
//! Such a chain is a list of runs. Each run opens with a `PERF_CONTEXT_*` marker, followed by the
//! interrupted address and then by return addresses. It can mislead in these ways:
//!
//! - On a machine with a link register, the kernel cannot tell whether that register holds the
//!   caller or a stale value. The CFI of the interrupted function tells.
//! - On x86, a kprobe's sample has the address after the breakpoint, and not that of the probe.
//! - Where an interrupt was taken, an exact address may stand among the return addresses.
//! - A return probe replaces a return address with its trampoline. A live trace knows the real
//!   address; otherwise the chain is reported as cut.

use super::End;
use super::cache::{Cache, Chain, Link};
use super::located::Certainty;
use super::pending::Pending;
use super::process::Mappings;
use super::unwinder::Unwinder;
use crate::arch::{ChainHead, ChainRepair, Facts, FrameState, ReturnAddress};
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::formats::cfi::Saved;
use crate::formats::perfdata::{Context, RawSample, SampledRegisters};
use crate::lang::c_runtime;

/// What to do with the user's part of a recorded chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UserEntries {
    Append,
    /// The user's frames come from a better source.
    Skip,
}

/// What was learnt from a recorded chain, besides its frames.
pub(super) struct Recorded {
    /// Why the chain ends, if nothing is added to it.
    pub(super) end: End,
    /// The interrupted address in user space.
    pub(super) user_address: Option<RuntimeAddress>,
    /// Whether a kretprobe hides some of the kernel's frames.
    pub(super) is_cut_by_kretprobe: bool,
}

/// One address of a run.
struct Entry {
    pc: FrameAddress,
    certainty: Certainty,
    is_kretprobe_trampoline: bool,
}

impl Unwinder<'_, '_> {
    /// Appends the frames of a sample's recorded chain.
    pub(super) fn append_recorded<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        user_entries: UserEntries,
        chain: &mut Chain<'u>,
    ) -> Recorded {
        let mut entries = entries_of(sample, pending);
        if let Some(first) = entries.iter_mut().find(|entry| is_address(**entry)) {
            *first = self.before_kprobe_trap(sample, RuntimeAddress(*first)).0;
        }

        let mut recorded = Recorded {
            end: End::Complete,
            user_address: sample.address.filter(|_| sample.context == Context::User),
            is_cut_by_kretprobe: false,
        };

        let lacks_deferred_part = sample.deferred_cookie().is_some() && pending.deferred.is_none();
        if entries.is_empty() || lacks_deferred_part {
            recorded.end = End::NotRecorded;
        }

        let mut context = sample.context;
        for mut run in entries.chunk_by(|_, &next| is_address(next)) {
            if let Some(announced) = Context::announced_by(run[0]) {
                context = announced;
                run = &run[1..];
            }
            let with_link = self.with_link_register(cache, sample, pending, context, run);
            let run = with_link.as_deref().unwrap_or(run);

            match context {
                Context::User if user_entries == UserEntries::Skip => {
                    if let Some(&first) = run.first() {
                        recorded.user_address = Some(RuntimeAddress(first));
                    }
                }
                Context::User => {
                    recorded.end = self.append_run(cache, &pending.user, run, &[], chain);
                }
                Context::Kernel => {
                    let replaced = self.replaced_in_kernel(pending);
                    let end = self.append_run(cache, &pending.kernel, run, &replaced, chain);
                    recorded.is_cut_by_kretprobe |= end == End::Uretprobe;
                }
                Context::Foreign => {
                    for &address in run {
                        chain.push(Link::unmapped(RuntimeAddress(address), Certainty::Known));
                    }
                }
            }
        }

        if recorded.end == End::Complete {
            recorded.end = self.how_it_ends(&entries, pending.attribute.max_chain, context, chain);
        }
        recorded
    }

    /// The address of the kprobe that took a sample, if `address` is the one at which its handler
    /// saw the program counter. Any other address is returned as it is.
    pub(super) fn before_kprobe_trap(
        &self,
        sample: &RawSample<'_>,
        address: RuntimeAddress,
    ) -> RuntimeAddress {
        let facts = self.facts();
        let probe = address.shifted(-i64::from(facts.kernel.kprobe_trap_advance));

        if sample.is_of_kprobe_at(probe, facts.width) {
            probe
        } else {
            address
        }
    }

    /// Judges a chain that has no unmapped end and no trampoline. `context` is its last run's.
    fn how_it_ends(
        &self,
        entries: &[u64],
        max_chain: usize,
        context: Context,
        chain: &Chain<'_>,
    ) -> End {
        let length = entries.iter().filter(|&&entry| is_address(entry)).count();
        if length >= max_chain {
            // A frame pointer that leads nowhere can fill the chain with zeros.
            return if entries.last() == Some(&0) {
                End::Unmapped
            } else {
                End::Truncated
            };
        }

        // An ABI with a back chain requires it of all code, whereas a frame pointer is optional.
        let facts = self.facts();
        let uses_frame_pointers = context == Context::User && facts.frame.back_chain.is_none();
        if uses_frame_pointers && stops_short(chain, facts) {
            End::NoFramePointer
        } else {
            End::Complete
        }
    }

    /// The return addresses that kretprobes are known to have replaced, innermost first.
    fn replaced_in_kernel(&self, pending: &Pending<'_>) -> Vec<RuntimeAddress> {
        let addresses = pending.replaced.iter().map(|replaced| replaced.address);
        addresses
            .filter(|address| address.0 >= self.facts().first_kernel_address)
            .collect()
    }

    /// The run with the link register inserted as its second entry, on a machine whose kernel
    /// leaves it out. The entry is zero if the sample lacks the register, if the register points
    /// to no mapping, or if a kretprobe has replaced it.
    fn with_link_register<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        context: Context,
        run: &[u64],
    ) -> Option<Vec<u64>> {
        let facts = self.facts();
        let bit = facts.perf_bit(facts.frame.unrecorded_link()?)?;
        let (&first, rest) = run.split_first()?;

        let registers = match context {
            Context::User => SampledRegisters {
                mask: pending.attribute.register_mask,
                words: sample.user_registers,
            },
            Context::Kernel => SampledRegisters {
                mask: pending.attribute.interrupt_mask,
                words: sample.interrupt_registers,
            },
            Context::Foreign => return None,
        };

        let mut link = 0;
        if let Some(signed) = registers.get(bit) {
            let mappings = pending.mappings(context);
            let address = RuntimeAddress(facts.frame.without_signature(signed));
            let call = FrameAddress::Returning(address).instruction();

            if !self.is_kretprobe_trampoline(cache, mappings, address)
                && mappings.find(call).is_some()
            {
                link = address.0;
            }
        }
        Some([&[first, link], rest].concat())
    }

    /// The run with a kretprobe trampoline put back that the kernel has blanked.
    ///
    /// On ppc64le, perf_callchain_kernel() blanks a saved return address that equals LR, taking it
    /// for a duplicate. At a function's entry LR is not saved yet, so if both are the trampoline,
    /// they stand for two different calls.
    fn with_blanked_trampoline<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        run: &[u64],
    ) -> Option<Vec<u64>> {
        /// How far into a function a probe on its entry may be: past the TOC set-up and ftrace's
        /// call.
        const MAX_ENTRY_OFFSET: u64 = 16;

        self.facts().frame.back_chain?;
        let &[first, link, 0, ref rest @ ..] = run else {
            return None;
        };

        let innermost = self.locate(cache, mappings, pc_of_entry(0, first));
        let is_at_entry = innermost
            .offset()
            .is_some_and(|offset| offset <= MAX_ENTRY_OFFSET);
        if !is_at_entry || !self.is_kretprobe_trampoline(cache, mappings, RuntimeAddress(link)) {
            return None;
        }
        Some([&[first, link, link], rest].concat())
    }

    /// Asks the architecture whether the link register, a run's second entry, is a real frame.
    fn repair_of<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        run: &[u64],
    ) -> ChainRepair {
        let facts = self.facts();
        let has_link_register = matches!(facts.frame.return_address, ReturnAddress::Link(_));
        if !has_link_register || run.len() < 2 {
            return ChainRepair::default();
        }

        let innermost = self.locate(cache, mappings, pc_of_entry(0, run[0]));
        let link = self.locate(cache, mappings, pc_of_entry(1, run[1]));

        let frame = match &innermost.rule {
            Ok(rule) => Some(FrameState {
                has_frame: !rule.has_no_frame(facts),
                link: rule.link_state(),
            }),
            // Even without CFI, a function has no frame yet at its first instruction.
            Err(_) if innermost.offset() == Some(0) => Some(FrameState::AT_ENTRY),
            Err(_) => None,
        };
        self.machine.arch.repair_call_chain(&ChainHead {
            addresses: run,
            frame,
            link_points_back: link.function.is_some() && link.function == innermost.function,
        })
    }

    /// The entries of a run that are frames, or that stand for one.
    fn repaired_entries<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        run: &[u64],
    ) -> Vec<Entry> {
        let restored = self.with_blanked_trampoline(cache, mappings, run);
        let (run, repair) = match &restored {
            Some(restored) => (&restored[..], ChainRepair::default()),
            None => (run, self.repair_of(cache, mappings, run)),
        };

        let mut entries = Vec::with_capacity(run.len());
        for (index, &address) in run.iter().enumerate() {
            if address == 0 || repair.stale == Some(index) {
                continue;
            }

            let pc = pc_of_entry(index, address);
            entries.push(Entry {
                pc,
                certainty: Certainty::guessed_if(repair.guessed == Some(index)),
                is_kretprobe_trampoline: self.is_kretprobe_trampoline(
                    cache,
                    mappings,
                    pc.address(),
                ),
            });
        }
        entries
    }

    /// Appends the frames of one run. `replaced` has the return addresses that kretprobes are
    /// known to have replaced, innermost first.
    fn append_run<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        run: &[u64],
        replaced: &[RuntimeAddress],
        chain: &mut Chain<'u>,
    ) -> End {
        let entries = self.repaired_entries(cache, mappings, run);
        let trampolines = entries.iter().filter(|entry| entry.is_kretprobe_trampoline);
        let mut real_callers = callers_behind(trampolines.count(), replaced).iter();
        let mut has_hole = false;
        let mut follows_interrupt = false;

        for entry in entries {
            let mut pc = entry.pc;
            if follows_interrupt {
                pc = FrameAddress::Interrupted(pc.address());
            }

            if entry.is_kretprobe_trampoline {
                // If the ORC unwinder shows the trampoline, it has lost its way there. A back
                // chain goes on past it.
                if self.facts().frame.back_chain.is_none() {
                    return End::Uretprobe;
                }
                let Some(&caller) = real_callers.next() else {
                    chain.push(Link::unmapped(RuntimeAddress(0), Certainty::Known));
                    has_hole = true;
                    continue;
                };
                pc = FrameAddress::Returning(caller);
            }

            if self.is_uretprobe_trampoline(mappings, pc) {
                return End::Uretprobe;
            }

            let located = self.locate_as(cache, mappings, pc, entry.certainty);
            follows_interrupt = located.is_interrupt_entry;
            chain.push(located);
        }

        if has_hole {
            End::Uretprobe
        } else if chain
            .last()
            .is_some_and(|last| last.rule == Err(End::Unmapped))
        {
            End::Unmapped
        } else {
            End::Complete
        }
    }
}

/// Whether an entry of a chain is an address, and not a `PERF_CONTEXT_*` marker.
fn is_address(entry: u64) -> bool {
    Context::announced_by(entry).is_none()
}

/// The first address of a run is where the thread was interrupted. The rest are return addresses.
fn pc_of_entry(index: usize, address: u64) -> FrameAddress {
    if index == 0 {
        FrameAddress::Interrupted(RuntimeAddress(address))
    } else {
        FrameAddress::Returning(RuntimeAddress(address))
    }
}

/// A sample's recorded chain, with the deferred user part in place of its cookie.
fn entries_of(sample: &RawSample<'_>, pending: &Pending<'_>) -> Vec<u64> {
    /// `PERF_CONTEXT_USER_DEFERRED` and the cookie.
    const COOKIE_ENTRIES: usize = 2;

    let mut entries: Vec<_> = sample.chain.iter().collect();
    if sample.deferred_cookie().is_some() {
        entries.truncate(entries.len() - COOKIE_ENTRIES);

        if let Some(addresses) = &pending.deferred {
            entries.push(Context::USER_MARK);
            entries.extend_from_slice(addresses);
        }
    }
    entries
}

/// The real return address for each of a run's kretprobe trampolines, or none at all if the
/// numbers do not agree, since to pair them would then be a guess.
fn callers_behind(trampolines: usize, replaced: &[RuntimeAddress]) -> &[RuntimeAddress] {
    match replaced.len().checked_sub(trampolines) {
        Some(0) => replaced,
        // The innermost call may have begun at this very hit, and still have its return address.
        Some(1) => &replaced[1..],
        _ => &[],
    }
}

/// Whether a chain of frame pointers ends in user code whose CFI says that it has a caller.
///
/// The C library keeps no frame pointer where it starts a program or a thread, so a chain that
/// comes that far counts as complete.
fn stops_short(chain: &Chain<'_>, facts: &Facts) -> bool {
    /// How many of the outermost frames are searched for the C library's start-up functions.
    const START_UP_DEPTH: usize = 3;

    let Some(last) = chain.last() else {
        return false;
    };
    let has_caller = matches!(&last.rule, Ok(rule) if rule.return_address != Saved::Undefined);
    let is_user_code = last
        .frames
        .iter()
        .all(|frame| frame.address.0 < facts.first_kernel_address);
    if !has_caller || !is_user_code {
        return false;
    }

    let outermost = chain.iter().rev().take(START_UP_DEPTH);
    !outermost
        .flat_map(|link| link.symbols())
        .any(|name| c_runtime::OUTERMOST.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_addresses_are_used_only_if_their_number_fits() {
        let replaced = [1, 2, 3].map(RuntimeAddress);

        assert_eq!(callers_behind(3, &replaced), replaced);
        assert_eq!(callers_behind(2, &replaced), &replaced[1..]);
        assert!(callers_behind(1, &replaced).is_empty());
        assert!(callers_behind(4, &replaced).is_empty());
    }
}
