//! Unwinds and names addresses on the running system, for a trace.
//!
//! It keeps the same state as the reader of a recording does. What was mapped before the trace
//! began is read from /proc, and later changes come as perf's records.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

use super::cache::{Cache, SharedCache};
use super::file::{KERNEL_NAME, KERNEL_PID, Machine};
use super::files::Files;
use super::hit_stack::Stack;
use super::jit::Writer;
use super::live_paths::LivePaths;
use super::pending::{Pending, ReplacedReturn};
use super::process::Processes;
use super::repeats::{Repeats, Value};
use super::thread::SampledThread;
use super::unwinder::Unwinder;
use super::{Frame, Options};
use crate::arch::Arch;
use crate::base::address::{FileOffset, RuntimeAddress};
use crate::base::error::Result;
use crate::base::frame_address::FrameAddress;
use crate::base::process::proc_directory;
use crate::base::store::Store;
use crate::base::text::parse_number;
use crate::binary::symbolize::name_with_offset;
use crate::formats::perfdata::{Attribute, BuildId, Change, HeldSample, MappedFile, RawSample};
use crate::kernel::Running;

/// More than the text of any kernel. A module that starts within this cuts the mapping short.
const MAX_KERNEL_TEXT_SIZE: u64 = 256 << 20;

pub(crate) struct Live<'a> {
    files: Files<'a>,
    paths: LivePaths,
    machine: Machine,
    options: Options,
    shared: SharedCache<'a>,
    processes: Processes,
    running: Running<'a>,

    repeats: Repeats,
    /// The setting of the latest sample. It is kept here to save allocations.
    setting: Vec<Value>,
    /// The latest stack that could not be kept among the repeats.
    passing: Option<Stack>,
}

/// The kernel proper or a module, as perf would record its mapping.
struct KernelMapping {
    name: String,
    start: RuntimeAddress,
    length: u64,
    offset: FileOffset,
    build_id: Option<Vec<u8>>,
}

impl<'a> Live<'a> {
    pub(crate) fn new(store: &'a Store, arch: &'static dyn Arch, options: Options) -> Result<Self> {
        let running = Running::new(store, None);
        let release = Some(running.release.clone());

        Ok(Self {
            files: Files::new(store, &options, Writer::Running)?,
            paths: LivePaths::default(),
            machine: Machine { arch, release },
            options,
            shared: SharedCache::default(),
            processes: Processes::default(),
            running,
            repeats: Repeats::default(),
            setting: Vec::new(),
            passing: None,
        })
    }

    /// Maps the kernel and its modules. `anchor` is a symbol at the start of the kernel's text,
    /// and `text` is its address.
    pub(crate) fn add_kernel(&mut self, anchor: &str, text: RuntimeAddress) {
        // A kernel without CONFIG_MODULES lacks this file. If it is unreadable for another reason,
        // the frames in modules are shown as bare addresses, and never under a wrong name.
        let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();

        let mut mappings: Vec<_> = modules
            .lines()
            .filter_map(|line| self.module_mapping(line))
            .collect();
        mappings.push(KernelMapping {
            name: format!("{KERNEL_NAME}{anchor}"),
            start: text,
            length: MAX_KERNEL_TEXT_SIZE,
            offset: FileOffset(text.0),
            build_id: self.running.build_id(None),
        });

        // A module's size includes its data, which lies elsewhere, so the mappings overlap. In
        // order of address, each one cuts short the one before it.
        mappings.sort_by_key(|mapping| mapping.start);

        for mapping in mappings {
            self.apply(Change::Mapped(MappedFile {
                pid: KERNEL_PID,
                start: mapping.start,
                length: mapping.length,
                offset: mapping.offset,
                name: mapping.name.as_bytes(),
                build_id: mapping.build_id.map(BuildId),
                inode: None,
                device: None,
            }));
        }
    }

    /// Reads the symbols of the kernel, whose text starts at `text`. Left to the first hit, that
    /// would take so long that a busy probe fills the buffers meanwhile.
    pub(crate) fn prepare_kernel(&self, text: RuntimeAddress) {
        let mappings = self.processes.mappings_of(KERNEL_PID);
        let pc = FrameAddress::Interrupted(text);

        // This only fills caches. A failure is cached too, and is reported with the frames.
        self.unwinder()
            .locate(&mut Cache::for_one_chain(), &mappings, pc);
    }

    /// Parses a line of /proc/modules.
    fn module_mapping(&self, line: &str) -> Option<KernelMapping> {
        let words: Vec<_> = line.split(' ').collect();
        let [name, size, _references, _users, _state, address, ..] = words[..] else {
            return None;
        };

        Some(KernelMapping {
            name: format!("[{name}]"),
            start: RuntimeAddress(parse_number(address)?),
            length: size.parse().ok()?,
            offset: FileOffset(0),
            build_id: self.running.build_id(Some(name)),
        })
    }

    /// Adds a process that was there before the trace began.
    pub(crate) fn add_process(&mut self, pid: u32, threads: &[u32]) {
        let directory = proc_directory(pid);
        let pid = pid as i32;

        // Hits carry their own thread names, so this only records which process a thread is in.
        for &tid in threads {
            self.apply(Change::Named {
                pid,
                tid: tid as i32,
                name: b"",
                is_exec: false,
            });
        }

        // The process may have exited by now. Should it have hits, their chains end as unmapped.
        let Ok(maps) = MemoryMaps::from_file(directory.join("maps")) else {
            return;
        };

        for map in maps
            .iter()
            .filter(|map| map.perms.contains(MMPermissions::EXECUTE))
        {
            let (start, end) = map.address;
            let name = match &map.pathname {
                MMapPath::Path(path) => path.as_os_str().as_bytes(),
                MMapPath::Vdso => b"[vdso]",
                MMapPath::Other(name) if name == "uprobes" => b"[uprobes]",
                _ => b"//anon",
            };

            self.apply(Change::Mapped(MappedFile {
                pid,
                start: RuntimeAddress(start),
                length: end - start,
                offset: FileOffset(map.offset),
                name,
                build_id: None,
                inode: Some(map.inode),
                device: Some((map.dev.0 as u32, map.dev.1 as u32)),
            }));
        }
    }

    /// Takes in one of perf's records of an mmap, a fork, an exec or an exit.
    pub(crate) fn follow(&mut self, record: &[u8]) {
        if let Some(change) = Change::parse(record) {
            self.apply(change);
        }
    }

    fn apply(&mut self, change: Change<'_>) {
        self.processes
            .apply(change, |mapped| self.paths.register(&self.files, mapped));
    }

    /// Notes a file that processes may map under another name, such as the one that is probed.
    pub(crate) fn add_path(&mut self, path: &Path) {
        self.paths.note(path);
    }

    fn unwinder(&self) -> Unwinder<'_, 'a> {
        Unwinder {
            files: &self.files,
            machine: &self.machine,
            options: &self.options,
            shared: &self.shared,
        }
    }

    /// `name` or `name+0x10` for an address in a thread's process.
    pub(crate) fn name(&self, tid: u32, pc: FrameAddress) -> Option<String> {
        let pid = self.processes.process_of(tid as i32);
        let mappings = self.processes.mappings_of(pid);

        let unwinder = self.unwinder();
        let located = unwinder.locate(&mut Cache::for_one_chain(), &mappings, pc);
        let real = located.frames.last()?;

        Some(name_with_offset(
            real.symbol.as_deref()?,
            real.offset.unwrap_or(0),
        ))
    }

    /// The frame of the function at an address of a thread's process, whatever is inlined there.
    pub(crate) fn function(&self, tid: u32, pc: FrameAddress) -> Option<Frame> {
        let pid = self.processes.process_of(tid as i32);
        let mappings = self.processes.mappings_of(pid);

        let unwinder = self.unwinder();
        let located = unwinder.locate(&mut Cache::for_one_chain(), &mappings, pc);
        located.frames.last().cloned()
    }

    /// The call chain of a sample, unless the sample is damaged.
    ///
    /// `replaced` has the thread's calls whose return addresses probes have replaced, innermost
    /// first. Each is the caller's stack pointer and the real return address.
    pub(crate) fn unwind(
        &mut self,
        sample: &HeldSample,
        attribute: &Arc<Attribute>,
        replaced: Vec<(RuntimeAddress, RuntimeAddress)>,
    ) -> Option<&Stack> {
        let raw = RawSample::parse(&sample.record, attribute)?;

        let replaced = replaced
            .into_iter()
            .map(|(stack_pointer, address)| ReplacedReturn {
                stack_pointer,
                address,
            });
        let pending = Pending {
            bytes: sample.record.as_slice().into(),
            attribute: attribute.clone(),
            comm: Arc::default(),
            period: None,
            before_exec: self.processes.before_exec(raw.pid, raw.context),
            user: self.processes.mappings_of(raw.pid),
            kernel: self.processes.mappings_of(KERNEL_PID),
            deferred: None,
            replaced: replaced.collect(),
        };

        let thread = SampledThread::of(&raw, attribute, self.machine.arch.facts());
        let thread = thread.map(|thread| thread.in_live_trace(&sample.stack));
        let thread = thread.as_ref();

        let mut setting = std::mem::take(&mut self.setting);
        self.unwinder()
            .describe_setting(&raw, &pending, thread, &mut setting);
        self.setting = setting;

        if let Some(leaf) = self
            .repeats
            .find(&self.setting, |input| thread?.peek(input))
        {
            return self.repeats.stack_at(leaf);
        }

        let (stack, is_lasting) = self.unwind_anew(&raw, &pending, thread);
        if !is_lasting {
            return Some(self.passing.insert(stack));
        }

        let reads = thread.map(SampledThread::take_reads).unwrap_or_default();
        let leaf = self.repeats.add(&self.setting, &reads, stack);
        self.repeats.stack_at(leaf)
    }

    /// Returns a sample's chain, and whether the same sample would get the same one later.
    fn unwind_anew(
        &self,
        sample: &RawSample<'_>,
        pending: &Pending<'_>,
        thread: Option<&SampledThread<'_>>,
    ) -> (Stack, bool) {
        let unwinder = self.unwinder();
        let mut cache = Cache::for_one_chain();
        let mut chain = Vec::new();
        let end = unwinder.unwind(&mut cache, sample, pending, thread, &mut chain);

        let frames = chain.iter().flat_map(|link| &link.frames).cloned();
        (
            Stack::new(frames.collect(), end),
            !cache.has_met_running_jit,
        )
    }
}
