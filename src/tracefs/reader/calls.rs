//! The calls that have begun and not yet returned.
//!
//! A call is known by its thread and its stack pointer. So recursion needs no counting, and a call
//! that `longjmp` abandons is replaced by the next one at the same depth.

use std::sync::Arc;

use super::column::Firing;
use crate::base::address::RuntimeAddress;
use crate::formats::perfdata::HeldSample;
use crate::tracefs::pending::{Beginning, Pending};

/// The nodes of a B-tree may be only half full, so an entry can take this many times its size.
const TREE_OVERHEAD: usize = 2;

/// What an entry and its return have in common. The order of the fields sorts each thread's calls
/// from the innermost outwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId {
    pub(super) thread: u32,
    /// The stack pointer as it will be once the call has returned.
    pub(super) stack_pointer: RuntimeAddress,
    /// The index of the event's layout.
    pub(super) event: usize,
}

/// What was recorded at a function's entry.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) time: u64,
    pub(super) cpu: u32,
    /// The entry's record.
    pub(super) bytes: Box<[u8]>,
    /// perf's sample of the stack, if stacks are wanted.
    pub(super) sample: Option<Arc<HeldSample>>,
    /// The return address that the return probe replaces.
    pub(super) caller: Option<RuntimeAddress>,
}

impl Call {
    pub(super) fn firing(&self) -> Firing<'_> {
        Firing {
            bytes: &self.bytes,
            cpu: self.cpu,
            time: self.time,
        }
    }
}

impl Beginning for Call {
    type Time = u64;

    fn time(&self) -> u64 {
        self.time
    }

    fn size(&self) -> usize {
        let sample = self.sample.as_ref().map_or(0, |sample| sample.size());
        TREE_OVERHEAD * size_of::<(CallId, Self)>() + self.bytes.len() + sample
    }
}

#[derive(Debug, Default)]
pub(super) struct Calls {
    pending: Pending<CallId, Call>,
    /// The end of the latest gap in the records. Entries before it are not kept.
    lost_until: u64,
}

impl Calls {
    pub(super) fn begin(&mut self, id: CallId, call: Call) {
        // An earlier call at this depth has been abandoned.
        self.end(id);
        if call.time >= self.lost_until {
            self.pending.begin(id, call);
        }
    }

    pub(super) fn end(&mut self, id: CallId) -> Option<Call> {
        self.pending.end(id)
    }

    /// Ends a call in the kernel whose thread has had its id changed.
    ///
    /// In execve(), de_thread() gives a thread the id of its process. It keeps its kernel stack,
    /// which no other live thread shares.
    pub(super) fn end_renumbered(&mut self, id: CallId) -> Option<Call> {
        let on_same_stack = self.pending.by_id().iter().filter(|(other, _)| {
            other.stack_pointer == id.stack_pointer && other.event == id.event
        });

        let (&latest, _) = on_same_stack.max_by_key(|(_, call)| call.time)?;
        self.end(latest)
    }

    /// Forgets every call, since records have been lost from now until `time`.
    ///
    /// A lost return and a lost entry would make two calls look like one, so no pair spans a gap.
    pub(super) fn lose_until(&mut self, time: u64) {
        self.pending = Pending::default();
        self.lost_until = self.lost_until.max(time);
    }

    /// A thread's pending calls from a stack pointer outwards, each as the stack pointer of its
    /// caller and the return address that was replaced.
    pub(super) fn callers(
        &self,
        thread: u32,
        from: RuntimeAddress,
    ) -> impl Iterator<Item = (RuntimeAddress, RuntimeAddress)> {
        let innermost = CallId {
            thread,
            stack_pointer: from,
            event: 0,
        };

        self.pending
            .by_id()
            .range(innermost..)
            .take_while(move |(id, _)| id.thread == thread)
            .filter_map(|(id, call)| Some((id.stack_pointer, call.caller?)))
    }
}

/// The addresses that kretprobes and uretprobes put in place of return addresses.
#[derive(Debug, Default)]
pub(crate) struct Trampolines {
    pub(crate) addresses: Vec<RuntimeAddress>,
    /// Programs lie below this address, and the kernel from it on.
    pub(crate) first_kernel_address: RuntimeAddress,
}

impl Trampolines {
    /// The return address that `address` stands for.
    ///
    /// That is `address` itself, unless it is a trampoline. Then it is the one that our innermost
    /// return probe has replaced, or `None` if we know of no such probe.
    pub(super) fn real_caller(
        &self,
        address: RuntimeAddress,
        thread: u32,
        stack_pointer: RuntimeAddress,
        calls: &Calls,
    ) -> Option<RuntimeAddress> {
        if !self.addresses.contains(&address) {
            return Some(address);
        }

        // A thread has pending calls on both its user stack and its kernel stack.
        let (_, replaced) = calls.callers(thread, stack_pointer).next()?;
        if self.is_in_kernel(replaced) != self.is_in_kernel(address) {
            return None;
        }
        Some(replaced)
    }

    fn is_in_kernel(&self, address: RuntimeAddress) -> bool {
        address >= self.first_kernel_address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(thread: u32, stack_pointer: u64) -> CallId {
        CallId {
            thread,
            stack_pointer: RuntimeAddress(stack_pointer),
            event: 0,
        }
    }

    fn call(time: u64) -> Call {
        Call {
            time,
            cpu: 0,
            bytes: Box::default(),
            sample: None,
            caller: None,
        }
    }

    #[test]
    fn a_return_finds_its_own_entry_or_none() {
        let mut calls = Calls::default();
        calls.begin(at(1, 64), call(1));
        calls.begin(at(1, 32), call(2));
        calls.begin(at(2, 64), call(3));
        calls.begin(at(1, 32), call(4));

        let returns = [at(1, 32), at(1, 32), at(1, 64)];
        let entry_times = returns.map(|id| calls.end(id).map(|call| call.time));
        assert_eq!(entry_times, [Some(4), None, Some(1)]);

        calls.lose_until(9);
        calls.begin(at(3, 8), call(8));
        calls.begin(at(4, 8), call(9));

        let are_paired = [at(2, 64), at(3, 8), at(4, 8)].map(|id| calls.end(id).is_some());
        assert_eq!(are_paired, [false, false, true]);
    }

    #[test]
    fn calls_that_never_return_take_bounded_memory() {
        let mut calls = Calls::default();
        for time in 0..40 {
            let large = Call {
                bytes: vec![0; 1 << 20].into(),
                ..call(time)
            };
            calls.begin(at(0, time), large);
        }

        assert!(calls.pending.by_id().len() < 16);
        assert!(calls.end(at(0, 39)).is_some());
    }
}
