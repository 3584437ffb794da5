//! Gives hits their call chains, and names the values that point to a program's code.
//!
//! Both need to know what each process has mapped, so both go through the live unwinder.

use std::sync::Arc;

use super::trees::Named;
use crate::base::address::RuntimeAddress;
use crate::base::error::Result;
use crate::base::frame_address::FrameAddress;
use crate::binary::{Role, Target};
use crate::formats::perfdata::Attribute;
use crate::kernel::Running;
use crate::lang::without_parameters;
use crate::tracefs::{Recorder, Sighting, in_initial_pid_namespace, threads_of};
use crate::unwind::hit_stack::Stack;
use crate::unwind::{End, Live, Options};

/// The symbols that tell where KASLR has put the kernel, the best first. Without
/// CONFIG_KALLSYMS_ALL, arm64 lists nothing before `_stext`.
const KERNEL_ANCHORS: [&str; 2] = ["_text", "_stext"];

/// The unwinder of one trace.
pub(super) struct Frames<'a> {
    live: Live<'a>,
    /// How perf's samples are laid out. It is set only if stacks are wanted.
    pub(super) attribute: Option<Arc<Attribute>>,
    /// The stack of a hit that has no sample.
    not_recorded: Stack,
    /// Whether hits and perf have the same id for a thread. In a PID namespace they do not.
    has_same_ids: bool,
    /// The name of the target's own file.
    main_file: String,
}

impl<'a> Frames<'a> {
    pub(super) fn open(
        target: &Target<'a>,
        mut options: Options,
        recorder: &Recorder,
    ) -> Result<Self> {
        let main = &target.main;
        let search = &main.locator.search;

        // Each process's files are found through its own mappings, whatever the target is.
        options.search = crate::Search {
            pid: None,
            sysroot: None,
            debug_file: None,
            ..search.clone()
        };
        if main.role == Role::Kernel && main.elf.is_some() {
            let vmlinux = search.debug_file.as_ref().unwrap_or(&main.path);
            options.kernel = Some(vmlinux.clone());
        }

        let arch = Running::new(target.store, None).arch().unwrap_or(main.arch);
        let mut live = Live::new(target.store, arch, options)?;

        live.add_path(&main.path);

        for anchor in KERNEL_ANCHORS {
            if let Some(address) = recorder.kallsyms().address_of(anchor) {
                live.add_kernel(anchor, address);
                if recorder.samples_in_kernel() {
                    live.prepare_kernel(address);
                }
                break;
            }
        }

        Ok(Self {
            live,
            attribute: None,
            main_file: main.file_name(),
            has_same_ids: in_initial_pid_namespace(),
            not_recorded: Stack::new(Vec::new(), End::NotRecorded),
        })
    }

    /// Reads what some running processes have mapped so far.
    pub(super) fn add_processes(&mut self, processes: &[u32]) {
        for &process in processes {
            self.live.add_process(process, &threads_of(process));
        }
    }

    /// Takes in one of perf's records about a fork, an exec, an exit or a new mapping.
    pub(super) fn follow(&mut self, record: &[u8]) {
        self.live.follow(record);
    }

    /// Names the fields of a hit that point to a program's code.
    pub(super) fn name_addresses(&mut self, sighting: &mut Sighting<'_>) {
        if !self.has_same_ids {
            return;
        }

        let hit = &mut *sighting.hit;
        for &(index, address) in sighting.user_code {
            // An address that no symbol covers is shown as a bare number.
            hit.names[index] = self.live.name(hit.pid, address).unwrap_or_default();
        }
    }

    /// The function at an address of a thread's process. Its file is left out if it is the target.
    pub(super) fn function_at(&self, thread: u32, address: RuntimeAddress) -> Option<Named> {
        if !self.has_same_ids {
            return None;
        }

        let pc = FrameAddress::Interrupted(address);
        let frame = self.live.function(thread, pc)?;
        let file = frame
            .dso
            .as_deref()
            .and_then(|path| path.rsplit('/').next());

        let library = file.filter(|&file| file != self.main_file);
        Some(Named {
            name: without_parameters(frame.symbol.as_ref()?).into(),
            file: library.map(String::from),
            address: Some(frame.address),
        })
    }

    /// The call chain of a hit, if stacks are wanted.
    pub(super) fn unwind(&mut self, sighting: &Sighting<'_>) -> Option<&Stack> {
        let attribute = self.attribute.as_ref()?;

        let stack = match sighting.sample {
            Some(sample) => {
                let replaced = sighting.replaced_return_addresses();
                self.live.unwind(sample, attribute, replaced)
            }
            None => None,
        };
        stack.or(Some(&self.not_recorded))
    }
}
