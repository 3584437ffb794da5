//! The recorded processes: their threads' names and their mappings, as they change over time.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::file::{FileId, KERNEL_PID};
use crate::base::address::{FileOffset, RuntimeAddress};
use crate::formats::perfdata::{Change, Context, MappedFile};

/// A thread is still sampled for a moment after its exit record, so this many are remembered.
const MAX_EXITED_THREADS: usize = 4096;

#[derive(Clone, Copy)]
struct Mapping {
    start: RuntimeAddress,
    end: RuntimeAddress,
    /// The offset in the file that is mapped at `start`.
    offset: FileOffset,
    file: FileId,
}

impl Mapping {
    fn offset_of(&self, address: RuntimeAddress) -> FileOffset {
        self.offset.plus(address.since(self.start))
    }
}

/// The address space of a process, or of the kernel.
#[derive(Clone, Default)]
pub(super) struct Mappings {
    /// In order of address, and without overlaps.
    list: Vec<Mapping>,
    pub(super) version: Version,
}

/// Identifies the content of an address space, so that look-ups in it can be cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Version(pub(super) u64);

impl Mappings {
    /// The file that is mapped at an address, and the address's offset in it.
    pub(super) fn find(&self, address: RuntimeAddress) -> Option<(FileId, FileOffset)> {
        let index = self.list.partition_point(|mapping| mapping.end <= address);
        let mapping = self.list.get(index)?;
        if address < mapping.start {
            return None;
        }
        Some((mapping.file, mapping.offset_of(address)))
    }

    /// Adds a mapping, which replaces the parts of older ones that it covers.
    fn insert(&mut self, new: Mapping, version: Version) {
        let first = self.list.partition_point(|old| old.end <= new.start);
        let end = self.list.partition_point(|old| old.start < new.end);
        let overlapped = &self.list[first..end];

        let head = match overlapped.first() {
            Some(&old) if old.start < new.start => Some(Mapping {
                end: new.start,
                ..old
            }),
            _ => None,
        };
        let tail = match overlapped.last() {
            Some(&old) if old.end > new.end => Some(Mapping {
                start: new.end,
                offset: old.offset_of(new.end),
                ..old
            }),
            _ => None,
        };

        self.list
            .splice(first..end, head.into_iter().chain([new]).chain(tail));
        self.version = version;
    }
}

struct Thread {
    pid: i32,
    name: Arc<str>,
}

struct ExitedThread {
    pid: i32,
    tid: i32,
}

#[derive(Default)]
pub(super) struct Processes {
    /// By pid. A sample holds on to the mappings of its own time, so they are copied on write.
    mappings: FxHashMap<i32, Arc<Mappings>>,
    /// By tid.
    threads: FxHashMap<i32, Thread>,
    /// The threads that have exited but are not yet forgotten, oldest first.
    exited: VecDeque<ExitedThread>,
    latest_version: Version,
    /// By pid, what a process had mapped before an exec, until it is seen to run the new program.
    before_exec: FxHashMap<i32, Arc<Mappings>>,
}

impl Processes {
    /// Follows one record. For an mmap, `register` gives the id of the file, and the offset in it
    /// at which the mapping starts.
    pub(super) fn apply(
        &mut self,
        change: Change<'_>,
        register: impl FnOnce(&MappedFile<'_>) -> (FileId, FileOffset),
    ) {
        match change {
            Change::Mapped(mapped) => self.map(&mapped, register),
            Change::Named {
                pid,
                tid,
                name,
                is_exec,
            } => {
                let name = String::from_utf8_lossy(name).into();
                self.threads.insert(tid, Thread { pid, name });

                if is_exec {
                    let old = self.mappings.remove(&pid).unwrap_or_default();
                    self.before_exec.insert(pid, old);
                }
            }
            Change::Forked {
                pid,
                parent_pid,
                tid,
                parent_tid,
                is_real,
            } => {
                // The tid is in use again, so its earlier exit must not make us forget it.
                self.exited.retain(|exited| exited.tid != tid);

                // perf makes up a fork for each thread that was there before it. Such a thread
                // gets records of its own for its name and mappings, and inherits nothing.
                if !is_real {
                    return;
                }
                if let Some(parent) = self.threads.get(&parent_tid) {
                    let name = parent.name.clone();
                    self.threads.insert(tid, Thread { pid, name });
                }
                if pid != parent_pid {
                    self.mappings.insert(pid, self.mappings_of(parent_pid));
                }
            }
            Change::Exited { pid, tid } => self.exit(ExitedThread { pid, tid }),
            Change::Lost(_) | Change::UserChain { .. } | Change::Unknown(_) | Change::Nothing => {}
        }
    }

    fn map(
        &mut self,
        mapped: &MappedFile<'_>,
        register: impl FnOnce(&MappedFile<'_>) -> (FileId, FileOffset),
    ) {
        let start = mapped.start;
        let end = RuntimeAddress(start.0.saturating_add(mapped.length));
        if start == end {
            return;
        }

        let (file, offset) = register(mapped);
        let mapping = Mapping {
            start,
            end,
            offset,
            file,
        };

        self.latest_version.0 += 1;
        let mappings = self.mappings.entry(mapped.pid).or_default();
        Arc::make_mut(mappings).insert(mapping, self.latest_version);
    }

    /// Notes an exit, and forgets the thread that exited longest ago if there are too many.
    fn exit(&mut self, thread: ExitedThread) {
        self.before_exec.remove(&thread.tid);
        self.exited.push_back(thread);

        if self.exited.len() > MAX_EXITED_THREADS
            && let Some(oldest) = self.exited.pop_front()
        {
            self.threads.remove(&oldest.tid);

            if oldest.pid != KERNEL_PID && !self.has_threads(oldest.pid) {
                self.mappings.remove(&oldest.pid);
            }
        }
    }

    /// A process outlives its first thread for as long as it has another.
    fn has_threads(&self, pid: i32) -> bool {
        self.threads.contains_key(&pid) || self.threads.values().any(|thread| thread.pid == pid)
    }

    /// The present mappings of a process. An unknown process has none.
    pub(super) fn mappings_of(&self, pid: i32) -> Arc<Mappings> {
        self.mappings.get(&pid).cloned().unwrap_or_default()
    }

    /// The old program's mappings, if a sample in this context may be from inside an exec.
    pub(super) fn before_exec(&mut self, pid: i32, context: Context) -> Option<Arc<Mappings>> {
        // A sample in user space shows that the exec is over.
        if context == Context::User {
            self.before_exec.remove(&pid);
        }
        self.before_exec.get(&pid).cloned()
    }

    /// The process of a thread. An unknown thread is taken to be the first of its process.
    pub(super) fn process_of(&self, tid: i32) -> i32 {
        self.threads.get(&tid).map_or(tid, |thread| thread.pid)
    }

    /// A thread's name, or else its process's, or else the one that perf makes up.
    pub(super) fn name_of(&self, pid: i32, tid: i32) -> Arc<str> {
        match self.threads.get(&tid).or_else(|| self.threads.get(&pid)) {
            Some(thread) => thread.name.clone(),
            None if tid == 0 => "swapper".into(),
            None => format!(":{tid}").into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn map(processes: &mut Processes, pid: i32, range: Range<u64>, file: u32) {
        let mapped = MappedFile {
            pid,
            start: RuntimeAddress(range.start),
            length: range.end - range.start,
            offset: FileOffset(0),
            name: b"",
            build_id: None,
            inode: None,
            device: None,
        };
        processes.apply(Change::Mapped(mapped), |_| (FileId(file), FileOffset(0)));
    }

    fn apply(processes: &mut Processes, change: Change<'_>) {
        processes.apply(change, |_| unreachable!("only an mmap registers a file"));
    }

    fn named(pid: i32, tid: i32, name: &str) -> Change<'_> {
        Change::Named {
            pid,
            tid,
            name: name.as_bytes(),
            is_exec: false,
        }
    }

    fn forked(parent: i32, child: i32) -> Change<'static> {
        Change::Forked {
            pid: child,
            parent_pid: parent,
            tid: child,
            parent_tid: parent,
            is_real: true,
        }
    }

    /// The file and the offset at an address.
    fn find(mappings: &Mappings, address: u64) -> Option<(u32, u64)> {
        let (file, offset) = mappings.find(RuntimeAddress(address))?;
        Some((file.0, offset.0))
    }

    #[test]
    fn a_mapping_splits_the_one_that_it_lands_in() {
        let mut processes = Processes::default();
        map(&mut processes, 1, 0x1000..0x4000, 1);
        map(&mut processes, 1, 0x2000..0x3000, 2);

        let mappings = processes.mappings_of(1);
        assert_eq!(find(&mappings, 0xfff), None);
        assert_eq!(find(&mappings, 0x1fff), Some((1, 0xfff)));
        assert_eq!(find(&mappings, 0x2000), Some((2, 0)));
        assert_eq!(find(&mappings, 0x3000), Some((1, 0x2000)));
        assert_eq!(find(&mappings, 0x4000), None);
    }

    #[test]
    fn a_sample_keeps_the_mappings_of_its_own_time() {
        let mut processes = Processes::default();
        map(&mut processes, 1, 0x1000..0x2000, 1);
        let earlier = processes.mappings_of(1);
        map(&mut processes, 1, 0x1000..0x2000, 2);
        let later = processes.mappings_of(1);

        assert_eq!(find(&earlier, 0x1000), Some((1, 0)));
        assert_eq!(find(&later, 0x1000), Some((2, 0)));
        assert_ne!(earlier.version, later.version);
    }

    #[test]
    fn a_child_inherits_until_it_execs() {
        let mut processes = Processes::default();
        apply(&mut processes, named(1, 1, "sh"));
        map(&mut processes, 1, 0x1000..0x2000, 1);

        apply(&mut processes, forked(1, 2));
        assert_eq!(&*processes.name_of(2, 2), "sh");
        assert_eq!(find(&processes.mappings_of(2), 0x1000), Some((1, 0)));

        apply(
            &mut processes,
            Change::Named {
                pid: 2,
                tid: 2,
                name: b"ls",
                is_exec: true,
            },
        );
        assert_eq!(find(&processes.mappings_of(2), 0x1000), None);
        assert_eq!(find(&processes.mappings_of(1), 0x1000), Some((1, 0)));

        let old = processes.before_exec(2, Context::Kernel).unwrap();
        assert_eq!(find(&old, 0x1000), Some((1, 0)));
        assert!(processes.before_exec(2, Context::User).is_none());
        assert!(processes.before_exec(2, Context::Kernel).is_none());
    }

    #[test]
    fn a_process_is_forgotten_long_after_its_last_thread() {
        let mut processes = Processes::default();
        for pid in [1, 2] {
            apply(&mut processes, named(pid, pid, "main"));
            map(&mut processes, pid, 0x1000..0x2000, 1);
            apply(&mut processes, Change::Exited { pid, tid: pid });
        }
        apply(&mut processes, named(2, 3, "worker"));
        assert!(find(&processes.mappings_of(1), 0x1000).is_some());

        for pid in (100..).take(MAX_EXITED_THREADS) {
            apply(&mut processes, Change::Exited { pid, tid: pid });
        }
        assert!(find(&processes.mappings_of(1), 0x1000).is_none());
        assert!(find(&processes.mappings_of(2), 0x1000).is_some());
    }

    #[test]
    fn an_unknown_thread_is_named_as_perf_names_it() {
        let processes = Processes::default();
        assert_eq!(&*processes.name_of(0, 0), "swapper");
        assert_eq!(&*processes.name_of(5, 6), ":6");
    }
}
