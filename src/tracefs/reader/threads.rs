//! Each thread's name, process and cgroup, which a record does not hold.
//!
//! They come from /proc at the start, and then from tracepoints, whose records are merged with the
//! hits by time. So a hit gets what was true when it fired, even if its thread has long ended.
//!
//! | Tracepoint | Tells of |
//! |---|---|
//! | `task_newtask` | a new thread or process, which takes after the thread that made it |
//! | `task_rename` | a new name, as at an exec |
//! | `cgroup_attach_task` | a move to another cgroup |
//! | `cgroup_notify_populated` | the cgroup of a `CLONE_INTO_CGROUP`, if that was empty |
//! | `sys_exit`, with a filter | the start of a 64-bit program, if system calls are named |

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::column::{Header, string_in};
use crate::event::EventName;
use crate::event::schema::Schema;
use crate::tracefs::cgroup::Mount;
use crate::tracefs::procfs;
use crate::tracefs::trace_clock;

/// We do not see threads end. So once this many more are known, those that /proc lacks are dropped.
const MAX_THREADS: usize = 1 << 16;

/// The flags of clone3() that matter here.
const CLONE_THREAD: u64 = libc::CLONE_THREAD as u64;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// The `hierarchy_id` of cgroup v2.
const DEFAULT_HIERARCHY: u64 = 0;

/// What is known of a thread. Little is, if it had ended before we looked.
#[derive(Clone, Debug, Default)]
pub(super) struct Thread {
    pub(super) name: String,
    pub(super) process: Option<u32>,
    pub(super) cgroup: Option<Arc<str>>,
    /// Whether it was given to [`Threads::add_process`], or descends from one that was.
    pub(super) is_of_added: bool,
    /// Whether it is known to run a 64-bit program. It is `None` until that is looked into.
    is_64_bit: Option<bool>,
    /// Whether it has been renamed, as in an exec, and has not been seen to make a call since.
    may_be_in_exec: bool,
    /// When [`Threads::add_process`] read it, by the trace clock.
    added_at: Duration,
    /// The cgroup that it has just put the first thread in, by a move or by a clone.
    populated: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Threads {
    known: FxHashMap<u32, Thread>,
    /// How many were left by the last pruning.
    after_pruning: usize,
    /// The formats of [`Self::events`].
    pub(crate) schemas: Vec<Schema>,
    /// It is set if cgroups are followed.
    pub(in crate::tracefs) cgroups: Option<Mount>,
    /// Whether we are in a PID namespace, where /proc has other threads under the records' ids.
    pub(crate) is_proc_foreign: bool,
    /// Whether some event needs to know which threads run 64-bit programs.
    pub(crate) wants_widths: bool,
}

/// A record of one of [`Threads::events`].
struct Report<'r> {
    schema: &'r Schema,
    bytes: &'r [u8],
}

/// What such a record says that its thread has done.
enum Deed {
    Clone { id: u32, flags: u64, name: String },
    Rename { id: u32, name: String },
    Move { id: u32, to: Arc<str> },
    Populate(Arc<str>),
    Exec64,
}

impl Report<'_> {
    fn word(&self, field: &str) -> Option<u64> {
        self.schema.slot(field)?.word(self.bytes)
    }

    fn text(&self, field: &str) -> Option<String> {
        let content = self.schema.slot(field)?.content(self.bytes)?;
        Some(String::from_utf8_lossy(string_in(content)?).into())
    }

    /// The events are told apart by their fields. Those of cgroup v1 give `None`.
    fn deed(&self, doer: u32) -> Option<Deed> {
        // Some kernels give `task_rename` no `pid`.
        let id = self.word("pid").map_or(doer, |pid| pid as u32);

        if let Some(flags) = self.word("clone_flags") {
            let name = self.text("comm").unwrap_or_default();
            Some(Deed::Clone { id, flags, name })
        } else if let Some(name) = self.text("newcomm") {
            Some(Deed::Rename { id, name })
        } else if self.word("dst_root") == Some(DEFAULT_HIERARCHY) {
            let to = self.text("dst_path")?.into();
            Some(Deed::Move { id, to })
        } else if self.word("root") == Some(DEFAULT_HIERARCHY) && self.word("val") == Some(1) {
            Some(Deed::Populate(self.text("path")?.into()))
        } else if self.word("ret") == Some(0) {
            Some(Deed::Exec64)
        } else {
            None
        }
    }
}

impl Threads {
    /// The tracepoints whose records [`follow`](Self::follow) needs.
    pub(crate) fn events(&self) -> Vec<EventName> {
        let mut events = vec![("task", "task_newtask"), ("task", "task_rename")];
        if self.cgroups.is_some() {
            events.push(("cgroup", "cgroup_attach_task"));
            events.push(("cgroup", "cgroup_notify_populated"));
        }

        let event_name = |(group, name): (&str, &str)| EventName {
            group: group.into(),
            name: name.into(),
        };
        events.into_iter().map(event_name).collect()
    }

    /// Whether the trace has those events. Without them, /proc could tell of a reused id.
    pub(super) fn are_followed(&self) -> bool {
        !self.schemas.is_empty()
    }

    /// Reads the threads of a running process from /proc.
    pub(crate) fn add_process(&mut self, process: u32) {
        if self.is_proc_foreign {
            return;
        }

        for id in procfs::threads_of(process) {
            let thread = Thread {
                name: procfs::name_of(id),
                process: Some(process),
                cgroup: self.present_cgroup_of(id),
                is_of_added: true,
                is_64_bit: None,
                may_be_in_exec: false,
                added_at: trace_clock(),
                populated: None,
            };
            self.known.insert(id, thread);
        }
    }

    /// Whether a thread is known to run a 64-bit program. `is_proven` says that its present record
    /// shows as much, which then holds until its next exec.
    pub(super) fn is_64_bit(&mut self, id: u32, is_proven: bool) -> bool {
        if !self.are_followed() {
            return is_proven;
        }

        let has_proc = !self.is_proc_foreign;
        let thread = self.get(id);
        if is_proven {
            thread.is_64_bit = Some(true);
        }

        // If its name has changed since the record, /proc tells of a later program.
        *thread.is_64_bit.get_or_insert_with(|| {
            has_proc && procfs::runs_elf64(id) && procfs::name_of(id) == thread.name
        })
    }

    /// Notes that a thread has entered a system call, and so has returned from any exec.
    pub(super) fn note_call(&mut self, id: u32) {
        if let Some(thread) = self.known.get_mut(&id) {
            thread.may_be_in_exec = false;
        }
    }

    /// Takes in a record of one of [`Self::events`].
    pub(super) fn follow(&mut self, bytes: &[u8], time: Duration) {
        let Some(header) = Header::of(bytes) else {
            return;
        };
        let Some(schema) = self.schemas.iter().find(|schema| schema.id == header.id) else {
            return;
        };

        if let Some(deed) = (Report { schema, bytes }).deed(header.thread) {
            self.apply(header.thread, deed, time);
        }
    }

    fn apply(&mut self, doer: u32, deed: Deed, time: Duration) {
        match deed {
            Deed::Clone { id, flags, name } => {
                let child = self.child_of(doer, id, flags);
                self.add_new(id, Thread { name, ..child }, time);
            }
            Deed::Rename { id, name } => {
                let thread = self.get(id);
                thread.name = name;
                // It may have begun to run another program.
                thread.is_64_bit = None;
                thread.may_be_in_exec = true;
            }
            Deed::Exec64 => {
                // At any other time it is a 32-bit program's oldolduname(), which has that number.
                let thread = self.get(doer);
                if std::mem::take(&mut thread.may_be_in_exec) {
                    thread.is_64_bit = Some(true);
                }
            }
            Deed::Move { id, to } => {
                self.get(doer).populated = None;
                self.move_to(id, to);
            }
            // cgroup_update_populated() goes on to the ancestors, so the first is the one.
            Deed::Populate(path) => _ = self.get(doer).populated.get_or_insert(path),
        }
    }

    /// What a new thread or process has from the thread that made it.
    fn child_of(&mut self, parent: u32, id: u32, flags: u64) -> Thread {
        let parent = self.get(parent);
        let populated = parent.populated.take();
        let mut child = Thread {
            added_at: Duration::ZERO,
            ..parent.clone()
        };

        if flags & CLONE_THREAD == 0 {
            child.process = Some(id);
        }
        if flags & CLONE_INTO_CGROUP != 0 {
            // No tracepoint names the cgroup, unless it was empty.
            child.cgroup = populated.or_else(|| self.present_cgroup_of(id));
        }
        child
    }

    fn add_new(&mut self, id: u32, thread: Thread, time: Duration) {
        // The parent may have moved or ended by the time that /proc was read, so /proc knows best.
        if self.known.get(&id).is_some_and(|old| old.added_at > time) {
            return;
        }

        if self.known.len() > MAX_THREADS + self.after_pruning {
            self.known.retain(|&id, _| procfs::exists(id));
            self.after_pruning = self.known.len();
        }
        self.known.insert(id, thread);
    }

    /// The record of a process's move names its first thread, as does that of this thread alone.
    /// Only in a threaded subtree can it be the second, and there /proc tells which it was.
    fn move_to(&mut self, id: u32, to: Arc<str>) {
        let thread = self.get(id);
        thread.cgroup = Some(to.clone());
        if thread.process != Some(id) {
            return;
        }

        let is_threaded = self.cgroups.iter().any(|mount| mount.is_threaded(&to));
        let has_stayed = |other| procfs::cgroup_of(other).is_some_and(|path| path != *to);

        for (&other, thread) in &mut self.known {
            if thread.process == Some(id) && !(is_threaded && has_stayed(other)) {
                thread.cgroup = Some(to.clone());
            }
        }
    }

    fn present_cgroup_of(&self, id: u32) -> Option<Arc<str>> {
        self.cgroups.as_ref()?;
        procfs::cgroup_of(id).map(Arc::from)
    }

    /// A thread that no event has told of is looked up in /proc, once.
    pub(super) fn get(&mut self, id: u32) -> &mut Thread {
        let has_cgroups = self.cgroups.is_some();
        let is_in_proc = !self.is_proc_foreign || id == procfs::IDLE_TASK;

        self.known.entry(id).or_insert_with(|| {
            if !is_in_proc {
                return Thread {
                    name: procfs::UNKNOWN_NAME.into(),
                    ..Thread::default()
                };
            }

            let cgroup = has_cgroups.then(|| procfs::cgroup_of(id)).flatten();
            Thread {
                name: procfs::name_of(id),
                process: procfs::process_of(id),
                cgroup: cgroup.map(Arc::from),
                ..Thread::default()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No kernel gives out ids above `PID_MAX_LIMIT`, so /proc knows nothing of these.
    const PARENT: u32 = 5_000_000;
    const CHILD: u32 = PARENT + 1;
    const WORKER: u32 = PARENT + 2;
    const MANAGER: u32 = PARENT + 3;

    const LATER: Duration = Duration::from_secs(1);

    fn with_parent() -> Threads {
        let mut threads = Threads::default();
        *threads.get(PARENT) = Thread {
            process: Some(PARENT),
            cgroup: Some("/a".into()),
            is_of_added: true,
            ..Thread::default()
        };
        threads
    }

    fn clone(threads: &mut Threads, parent: u32, id: u32, flags: u64) {
        let name = "new".into();
        threads.apply(parent, Deed::Clone { id, flags, name }, LATER);
    }

    fn move_to(threads: &mut Threads, doer: u32, id: u32, to: &str) {
        threads.apply(doer, Deed::Move { id, to: to.into() }, LATER);
    }

    #[test]
    fn a_process_moves_with_its_threads_and_without_its_children() {
        let threads = &mut with_parent();
        clone(threads, PARENT, WORKER, CLONE_THREAD);
        clone(threads, WORKER, CHILD, 0);
        move_to(threads, MANAGER, PARENT, "/b");

        assert_eq!(threads.get(WORKER).process, Some(PARENT));
        assert_eq!(threads.get(WORKER).cgroup.as_deref(), Some("/b"));
        assert_eq!(threads.get(CHILD).process, Some(CHILD));
        assert_eq!(threads.get(CHILD).cgroup.as_deref(), Some("/a"));
        assert!(threads.get(CHILD).is_of_added && !threads.get(MANAGER).is_of_added);
    }

    #[test]
    fn a_clone_into_a_cgroup_is_never_taken_to_be_in_its_parents() {
        let threads = &mut with_parent();
        for path in ["/b/c", "/b"] {
            threads.apply(PARENT, Deed::Populate(path.into()), LATER);
        }
        clone(threads, PARENT, CHILD, CLONE_INTO_CGROUP);
        assert_eq!(threads.get(CHILD).cgroup.as_deref(), Some("/b/c"));

        // This one was populated by the move, which says nothing of the next clone.
        threads.apply(PARENT, Deed::Populate("/d".into()), LATER);
        move_to(threads, PARENT, CHILD, "/d");
        clone(threads, PARENT, WORKER, CLONE_INTO_CGROUP);
        assert_eq!(threads.get(WORKER).cgroup, None);
    }

    #[test]
    fn only_the_return_that_ends_an_exec_shows_a_64_bit_program() {
        let threads = &mut with_parent();
        let rename = || Deed::Rename {
            id: PARENT,
            name: "new".into(),
        };

        threads.apply(PARENT, Deed::Exec64, LATER);
        assert_eq!(threads.get(PARENT).is_64_bit, None);

        threads.apply(PARENT, rename(), LATER);
        threads.note_call(PARENT);
        threads.apply(PARENT, Deed::Exec64, LATER);
        assert_eq!(threads.get(PARENT).is_64_bit, None);

        threads.apply(PARENT, rename(), LATER);
        threads.apply(PARENT, Deed::Exec64, LATER);
        assert_eq!(threads.get(PARENT).is_64_bit, Some(true));
    }

    #[test]
    fn a_reused_id_keeps_nothing() {
        let threads = &mut with_parent();
        clone(threads, PARENT, CHILD, 0);
        clone(threads, MANAGER, CHILD, 0);

        assert!(!threads.get(CHILD).is_of_added);
        assert_eq!(threads.get(CHILD).cgroup, None);
    }
}
