//! Builds one sample's call chain, from whichever of three sources the sample has.
//!
//! - The chain that the kernel recorded (`perf record -g`) has the kernel's frames, and the user's
//!   as far as frame pointers lead.
//! - A copy of the user's registers and stack (`--call-graph dwarf`) is walked with CFI.
//! - The hardware's call stack (`--call-graph lbr`) lists the user's calls.
//!
//! If a sample has either of the last two, that replaces the user's part of the recorded chain.

use super::End;
use super::cache::{Cache, Chain, Link};
use super::pending::Pending;
use super::recorded::UserEntries;
use super::thread::SampledThread;
use super::unwinder::Unwinder;
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::formats::cfi::Snapshot;
use crate::formats::perfdata::{Context, RawSample};

/// The words of a `perf_branch_entry`: the branch's own address, its target and its flags.
const BRANCH_ENTRY_WORDS: usize = 3;

impl Unwinder<'_, '_> {
    /// Fills `chain`, innermost frame first, and says why it ends.
    ///
    /// Whatever this reads, other than through `thread`, must be in `Unwinder::describe_setting`.
    pub(super) fn unwind<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        thread: Option<&SampledThread<'_>>,
        chain: &mut Chain<'u>,
    ) -> End {
        chain.clear();

        let exec_call = self.exec_call(cache, sample, pending, thread);
        let has_user_stack = thread.is_some() || sample.lbr_stack.is_some();
        let user_entries = if exec_call.is_some() || has_user_stack {
            UserEntries::Skip
        } else {
            UserEntries::Append
        };
        let recorded = self.append_recorded(cache, sample, pending, user_entries, chain);

        // Even without a recorded chain a sample has its own address. A walk of the user's stack
        // starts with that address, so it is not added twice.
        let is_added_by_walk = sample.context == Context::User && has_user_stack;
        if chain.is_empty()
            && !is_added_by_walk
            && let Some(address) = sample.address
        {
            let address = self.before_kprobe_trap(sample, address);
            let mappings = pending.mappings(sample.context);
            chain.push(self.locate(cache, mappings, FrameAddress::Interrupted(address)));
        }

        if let Some(call) = exec_call {
            chain.push(call);
            return End::Exec;
        }

        let end = if let Some(thread) = thread {
            self.walk_stack(cache, pending, thread, sample, chain)
        } else if let Some(branches) = sample.lbr_stack {
            // The hardware records the address of each call itself, not a return address.
            let calls = branches
                .iter()
                .step_by(BRANCH_ENTRY_WORDS)
                .map(RuntimeAddress);
            for address in recorded.user_address.into_iter().chain(calls) {
                chain.push(self.locate(cache, &pending.user, FrameAddress::Interrupted(address)));
            }
            End::Complete
        } else {
            recorded.end
        };

        if recorded.is_cut_by_kretprobe {
            End::Uretprobe
        } else {
            end
        }
    }

    /// The old program's call of exec, if the sample is from inside that system call. The old
    /// stack is gone by then, so this is the only user frame that can be shown.
    fn exec_call<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        thread: Option<&SampledThread<'_>>,
    ) -> Option<Link<'u>> {
        let old_mappings = pending.before_exec.as_ref()?;
        let address = user_program_counter(sample, thread)?;
        let call = self.locate(cache, old_mappings, FrameAddress::Interrupted(address));

        // Late in the exec, the program counter is already the new program's entry point.
        let is_in_execve = call.symbols().any(|name| name.contains("execve"));
        if is_in_execve || pending.user.find(address).is_none() {
            Some(call)
        } else {
            None
        }
    }

    /// Replaces `setting` by all that the chain of a live sample depends on, other than what is
    /// read through `thread`. Each list has an end mark, so no setting is the start of another.
    pub(super) fn describe_setting(
        &self,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        thread: Option<&SampledThread<'_>>,
        setting: &mut Vec<Option<u64>>,
    ) {
        let before_exec = pending.before_exec.as_ref();
        let probe = |address| self.before_kprobe_trap(sample, address).0;

        setting.clear();
        setting.extend([
            Some(pending.kernel.version.0),
            Some(pending.user.version.0),
            before_exec.map(|mappings| mappings.version.0),
            Some(sample.context as u64),
            Some(sample.is_precise.into()),
            sample.address.map(|address| address.0),
            sample.address.map(probe),
            first_recorded_address(sample).map(probe),
            thread.map(|thread| thread.facts.width.bytes().into()),
            thread.map(|thread| thread.stack_pointer.0),
            thread.map(|thread| thread.stack_size() as u64),
        ]);

        for list in [sample.chain, sample.interrupt_registers] {
            setting.extend(list.iter().map(Some));
            setting.push(None);
        }
        for call in &pending.replaced {
            setting.extend([Some(call.stack_pointer.0), Some(call.address.0)]);
        }
        setting.push(None);
    }
}

/// The first entry of the recorded chain that is not a marker.
fn first_recorded_address(sample: &RawSample<'_>) -> Option<RuntimeAddress> {
    let mut entries = sample.chain.iter();
    let first = entries.find(|&entry| Context::announced_by(entry).is_none());
    first.map(RuntimeAddress)
}

/// Where the thread was in user space: from its registers, or else from the recorded chain.
fn user_program_counter(
    sample: &RawSample<'_>,
    thread: Option<&SampledThread<'_>>,
) -> Option<RuntimeAddress> {
    if let Some(thread) = thread
        && let Some(value) = thread.register(thread.facts.program_counter)
    {
        return Some(RuntimeAddress(value));
    }

    let mut entries = sample.chain.iter();
    entries.find(|&entry| Context::announced_by(entry) == Some(Context::User))?;
    entries.next().map(RuntimeAddress)
}
