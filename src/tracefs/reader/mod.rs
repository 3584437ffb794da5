//! Turns records into hits. Records must come in order of time, and nothing here reads tracefs.
//!
//! Each record of an event takes these steps:
//!
//! 1. An entry is kept in `calls`. A return takes its entry out again. Where `waypoints` stand
//!    in for a return probe, `pairing` does that.
//! 2. The hit gets its thread's name, from the record or from `threads`.
//! 3. `layout` tests what the kernel's filter has left of the condition.
//! 4. `values` writes each `column` into the [`Hit`], with the name of its number.

mod calls;
mod column;
mod following;
mod forms;
mod kallsyms;
mod layout;
mod marks;
mod nesting;
mod pairing;
mod roles;
mod scope;
mod stored;
mod system_calls;
#[cfg(test)]
mod tests;
mod threads;
mod values;
mod waypoints;
mod window;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use calls::{Call, CallId, Calls, Trampolines};
pub(super) use column::{Column, Header};
use column::{Firing, Firings};
pub(crate) use kallsyms::Kallsyms;
pub(super) use layout::{EntryLayout, Layout, ReaderTest};
pub(super) use marks::MarkSlots;
pub(crate) use marks::{Interrupts, KernelNames, MarkRecord, RootCall, Strand};
use nesting::Nesting;
use pairing::Pairing;
pub(super) use roles::Origin;
use roles::{Role, Roles};
pub(super) use scope::Processes;
use scope::Wanted;
pub(super) use system_calls::RawSystemCall;
use threads::Threads;
use values::Namer;
pub(super) use waypoints::{WaypointLayout, WaypointSlots};
pub(super) use window::{ELEMENT_SIZE, Window};

use super::hit::Hit;
use super::stream::{Content, Record};
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::event::EventName;
use crate::formats::perfdata::HeldSample;

/// The name of the thread that starts a command. The command has it too, until its exec.
pub(super) const STARTER_NAME: &str = "probeaddr:start";

/// What a reader passes on.
pub(crate) enum Item<'i> {
    Hit(Sighting<'i>),
    /// A record of perf's about a process or its mappings.
    Change(&'i [u8]),
    /// Records were lost, from now until this time.
    Gap(Duration),
    /// A mark has fired. The names are for the target of a call through a pointer.
    Mark(&'i MarkRecord, KernelNames<'i>),
    /// A root of this event has returned, and gives no hit.
    Unshown(&'i EventName, RootCall),
}

/// A hit, with what an unwinder needs to complete it.
pub(crate) struct Sighting<'i> {
    pub(crate) hit: &'i mut Hit,
    /// perf's sample of the stack. For a return, it was taken at the entry.
    pub(crate) sample: Option<&'i HeldSample>,
    /// The fields that point to a program's code, by their index in the hit.
    pub(crate) user_code: &'i [(usize, FrameAddress)],
    /// In a trace with marks, the call that it ends.
    pub(crate) root_call: Option<RootCall>,
    calls: &'i Calls,
}

impl Sighting<'_> {
    /// The return addresses on the thread's stack that this trace's return probes have replaced.
    /// Each comes after the stack pointer that its caller has, and the innermost is first.
    pub(crate) fn replaced_return_addresses(&self) -> Vec<(RuntimeAddress, RuntimeAddress)> {
        let mut callers: Vec<_> = self
            .calls
            .callers(self.hit.pid, RuntimeAddress(0))
            .collect();

        // Several events may probe the return of one call.
        callers.dedup_by_key(|(stack_pointer, _)| *stack_pointer);
        callers
    }
}

#[derive(Debug, Default)]
pub(super) struct Reader {
    roles: Roles,
    layouts: Vec<Layout>,
    /// The fields of each plan's marks.
    mark_slots: Vec<MarkSlots>,
    calls: Calls,
    pairing: Pairing,
    pub(super) threads: Threads,
    pub(super) kallsyms: Kallsyms,
    pub(super) trampolines: Trampolines,
    pub(super) nesting: Nesting,

    pub(super) wanted: Wanted,
    /// Whether the trace is of a command, whose hits before its exec are dropped.
    pub(super) has_command: bool,
    pub(super) skips_locations: bool,

    /// How many hits have been passed on.
    pub(super) hits: u64,
    /// How many returns were left out because their entry was not seen.
    pub(super) unpaired: u64,

    /// [`Sighting::user_code`] of the latest hit. It is kept here to save allocations.
    user_code: Vec<(usize, FrameAddress)>,
}

impl Reader {
    /// Takes on an event, given which records are its own and which are its entries.
    pub(super) fn add_event(&mut self, layout: Layout, origin: Origin, entry: Option<Origin>) {
        let index = self.layouts.len();
        let (own, entries) = match layout.waypoints {
            Some(_) => (Role::Waypoints(index), Role::FirstWaypoints(index)),
            None => (Role::Hits(index), Role::Entries(index)),
        };
        self.layouts.push(layout);

        self.roles.add(origin, own);
        if let Some(entry) = entry {
            self.roles.add(entry, entries);
        }
    }

    /// Has the latest event's hits come before those of other specs that share its records.
    pub(super) fn put_latest_first(&mut self, id: u16) {
        self.roles.put_latest_first(id);
    }

    pub(super) fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    /// How many calls in programs have begun, and have not returned.
    pub(super) fn unreturned(&self) -> u64 {
        self.pairing.unreturned() + self.nesting.unreturned()
    }

    /// Takes in the next record, and passes on any items that it gives.
    pub(super) fn read(
        &mut self,
        cpu: u32,
        record: &Record,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (span, sample) = match &record.content {
            Content::Event(span) | Content::UnscopedEvent(span) => (span, None),
            Content::Sample(sample) => (&sample.event, Some(sample)),
            Content::Change => return each(Item::Change(&record.bytes)),
            Content::ThreadEvent(span) => {
                let time = Duration::from_nanos(record.time);
                self.threads.follow(&record.bytes[span.clone()], time);
                return ControlFlow::Continue(());
            }
            Content::Gap { until } => {
                self.nesting.forget();
                self.calls.lose_until(*until);
                self.pairing.lose_until(*until);
                return each(Item::Gap(Duration::from_nanos(*until)));
            }
        };

        let bytes = &record.bytes[span.clone()];
        let Some(header) = Header::of(bytes) else {
            return ControlFlow::Continue(());
        };
        let firing = Firing {
            bytes,
            cpu,
            time: record.time,
        };

        // This goes by position, since each step needs the whole reader.
        let mut position = 0;
        while let Some(role) = self.roles.get(header.id, bytes, position) {
            position += 1;

            match role {
                Role::Entries(index) => self.read_entry(index, firing, header.thread, sample),
                Role::Hits(index) if self.layouts[index].reads(&record.content) => {
                    self.read_hit(index, firing, header.thread, sample, each)?;
                }
                Role::Hits(_) => {}
                Role::Marks(plan) => self.read_mark(plan, firing, header.thread, each)?,
                Role::Waypoints(index) => {
                    let ended = self.pass(index, false, firing, header.thread, sample);
                    self.show_returns(index, firing, header.thread, ended, each)?;
                }
                // An entry ends no call.
                Role::FirstWaypoints(index) => {
                    self.pass(index, true, firing, header.thread, sample);
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Passes on one hit for `count` hits that the kernel has summed up. `bytes` has their keys.
    pub(super) fn read_row(
        &mut self,
        bytes: &[u8],
        cpu: u32,
        count: u64,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(header) = Header::of(bytes) else {
            return ControlFlow::Continue(());
        };
        let Some(Role::Hits(index)) = self.roles.get(header.id, bytes, 0) else {
            return ControlFlow::Continue(());
        };

        let firing = Firing {
            bytes,
            cpu,
            time: 0,
        };
        self.layouts[index].hit.count = count;
        let flow = self.show_hit(index, firing, header.thread, None, None, each);
        self.layouts[index].hit.count = 1;
        flow
    }

    /// Keeps an entry until its return comes. If it cannot be read, that return is unpaired.
    fn read_entry(
        &mut self,
        index: usize,
        firing: Firing<'_>,
        thread: u32,
        sample: Option<&Arc<HeldSample>>,
    ) {
        let is_counted = !self.is_unwanted(index, thread);
        let Some(entry) = &self.layouts[index].entry else {
            return;
        };
        let Some(stack_pointer) = entry.stack_pointer_at_return(firing.bytes) else {
            return;
        };

        if entry.audits_returns && is_counted {
            self.nesting.enter(thread, stack_pointer);
        }

        // After a tail call from a probed function, the return address is a trampoline already.
        let caller = match entry.return_address(firing.bytes) {
            Some(address) => {
                self.trampolines
                    .real_caller(address, thread, stack_pointer, &self.calls)
            }
            None => None,
        };

        let id = CallId {
            thread,
            stack_pointer,
            event: index,
        };
        let call = Call {
            time: firing.time,
            cpu: firing.cpu,
            bytes: firing.bytes.into(),
            sample: sample.cloned(),
            caller,
        };
        self.calls.begin(id, call);
    }

    /// Takes in the record of a probe that is no waypoint.
    fn read_hit(
        &mut self,
        index: usize,
        own: Firing<'_>,
        thread: u32,
        sample: Option<&Arc<HeldSample>>,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        // A return ends its call even if the hit is then dropped.
        let stack_pointer = self.layouts[index].stack_pointer_in(own.bytes);
        if let (Some(entry), Some(frame)) = (&self.layouts[index].entry, stack_pointer)
            && entry.audits_returns
            && !self.is_unwanted(index, thread)
        {
            self.nesting.leave(thread, frame);
        }
        let call = self.end_call(index, thread, stack_pointer);

        self.show_hit(index, own, thread, sample, call, each)
    }

    /// Makes a record into a hit and passes it on, unless it is out of scope, unpaired, or fails
    /// the condition. `call` is the one that it ends.
    fn show_hit(
        &mut self,
        index: usize,
        own: Firing<'_>,
        thread: u32,
        sample: Option<&Arc<HeldSample>>,
        call: Option<Call>,
        each: &mut impl FnMut(Item<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.write_header(index, own, thread);
        let root_call = self.root_call(index, own, call.as_ref());
        let mut leave_out = |layout: &Layout| match root_call {
            Some(call) => each(Item::Unshown(&layout.hit.event, call)),
            None => ControlFlow::Continue(()),
        };
        if !self.is_in_scope(index, thread) {
            return leave_out(&self.layouts[index]);
        }

        let layout = &mut self.layouts[index];
        if call.is_none() && layout.needs_entry() {
            self.unpaired += 1;
            return ControlFlow::Continue(());
        }

        let firings = Firings {
            own,
            entry: call.as_ref().map(Call::firing),
        };
        match layout.keeps(firings) {
            Some(false) => return leave_out(layout),
            verdict => layout.hit.is_undecided = verdict.is_none(),
        }

        if !self.skips_locations {
            layout.write_location(own.bytes, call.as_ref(), &self.kallsyms, &self.trampolines);
        }
        let is_native = layout
            .raw_system_call
            .as_ref()
            .is_some_and(|call| call.is_native(own.bytes, thread, &mut self.threads));
        let namer = Namer {
            kallsyms: &self.kallsyms,
            trampolines: &self.trampolines,
            calls: &self.calls,
            call: call.as_ref(),
            thread,
            is_native,
            stack_pointer: layout.stack_pointer_in(own.bytes).unwrap_or_default(),
        };
        namer.write_values(layout, firings, &mut self.user_code);

        self.hits += layout.hit.count;
        let sample = sample.or_else(|| call.as_ref()?.sample.as_ref());
        each(Item::Hit(Sighting {
            hit: &mut layout.hit,
            sample: sample.map(Arc::as_ref),
            user_code: &self.user_code,
            root_call,
            calls: &self.calls,
        }))
    }

    /// The call that a return ends, if its event is paired and its entry was seen.
    fn end_call(
        &mut self,
        index: usize,
        thread: u32,
        stack_pointer: Option<RuntimeAddress>,
    ) -> Option<Call> {
        let layout = &self.layouts[index];
        layout.entry.as_ref()?;

        let id = CallId {
            thread,
            stack_pointer: stack_pointer?,
            event: index,
        };
        match self.calls.end(id) {
            None if layout.is_kernel => self.calls.end_renumbered(id),
            call => call,
        }
    }

    /// Writes who had the hit, where and when. A condition may test those.
    fn write_header(&mut self, index: usize, firing: Firing<'_>, thread: u32) {
        let layout = &mut self.layouts[index];
        let recorded_comm = layout.comm_in(firing.bytes);
        let hit = &mut layout.hit;

        hit.comm.clear();
        match recorded_comm {
            Some(comm) => hit.comm.push_str(&String::from_utf8_lossy(comm)),
            None if layout.is_summed => {}
            None => hit.comm.push_str(&self.threads.get(thread).name),
        }

        hit.pid = thread;
        if self.threads.are_followed() {
            let known = self.threads.get(thread);
            hit.process = known.process;
            hit.cgroup.clone_from(&known.cgroup);
        }
        hit.cpu = firing.cpu;
        hit.time = Duration::from_nanos(firing.time);
    }

    /// Whether a thread is known to be outside the scope. Its calls must then count neither as
    /// unreturned nor as too deep.
    fn is_unwanted(&mut self, index: usize, thread: u32) -> bool {
        self.wanted.is_narrow()
            && !self.layouts[index].is_unscoped
            && self.wanted.has(self.threads.get(thread)) == Some(false)
    }

    /// Whether the latest hit of a layout is wanted. The kernel's pid filter lets more through.
    fn is_in_scope(&mut self, index: usize, thread: u32) -> bool {
        if self.layouts[index].is_unscoped || self.layouts[index].is_summed {
            return true;
        }

        if self.wanted.is_narrow() && !self.wanted.admits(self.threads.get(thread)) {
            return false;
        }

        let is_before_exec = self.has_command && self.layouts[index].hit.comm == STARTER_NAME;
        !is_before_exec
    }
}
