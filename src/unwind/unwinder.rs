//! The state that all threads share while they unwind, and the look-up of a run-time address.
//!
//! `chain.rs` builds a sample's chain on top of this. It uses `recorded.rs` for the addresses that
//! the kernel recorded, and `stack.rs` for a copy of the user's stack.

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::Options;
use super::cache::{Cache, Link, RuntimeKey, SharedCache};
use super::file::{FileId, Kind, MIN_PAGE_SIZE, Machine};
use super::files::Files;
use super::jit::Writer;
use super::located::{Certainty, FileAddress, Located};
use super::pending::Pending;
use super::process::Mappings;
use crate::arch::Facts;
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::formats::perfdata::RawSample;

pub(super) struct Unwinder<'f, 'a> {
    pub(super) files: &'f Files<'a>,
    pub(super) machine: &'f Machine,
    pub(super) options: &'f Options,
    pub(super) shared: &'f SharedCache<'a>,
}

impl Unwinder<'_, '_> {
    /// The facts of the machine on which the samples were taken.
    pub(super) fn facts(&self) -> &'static Facts {
        self.machine.arch.facts()
    }

    /// Looks up an address that is known to be in the chain.
    pub(super) fn locate<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        pc: FrameAddress,
    ) -> Link<'u> {
        self.locate_as(cache, mappings, pc, Certainty::Known)
    }

    /// Looks up an address in each level of the cache, and failing that, in its file.
    pub(super) fn locate_as<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        pc: FrameAddress,
        certainty: Certainty,
    ) -> Link<'u> {
        let runtime_key = RuntimeKey {
            mappings: mappings.version,
            pc,
            certainty,
        };
        if let Some(located) = cache.recall(runtime_key) {
            return Link::Cached(located);
        }

        let Some((file, offset)) = mappings.find(pc.instruction()) else {
            return Link::unmapped(pc.address(), certainty);
        };
        let address = FileAddress {
            pc: pc.translated(offset),
            certainty,
        };

        if self.files.jit_writer == Writer::Running
            && let file = self.files.get(file)
            && let Some(map) = &file.perf_map
        {
            cache.has_met_running_jit = true;
            return Link::Uncached(Box::new(Located::generated(file, map, address)));
        }

        let located = *cache
            .by_file
            .entry((file, address))
            .or_insert_with(|| self.locate_in_file(file, address, pc.address()));
        cache.remember(runtime_key, located);
        Link::Cached(located)
    }

    fn locate_in_file(
        &self,
        id: FileId,
        address: FileAddress,
        runtime: RuntimeAddress,
    ) -> &Located<'_> {
        if let Some(located) = self.shared.get(&(id, address)) {
            return located;
        }

        let file = self.files.get(id);
        let located = Located::new(
            self.files,
            self.machine,
            self.options,
            file,
            address,
            runtime,
        );
        self.shared.insert((id, address), Box::new(located))
    }

    /// Opens the files that a batch was sampled in, in parallel. If that were left to the walk,
    /// every core would wait for the same file.
    pub(super) fn open_files(&self, batch: &[Pending<'_>]) {
        let ids: FxHashSet<_> = batch.iter().filter_map(sampled_file).collect();

        ids.into_iter().par_bridge().for_each(|id| {
            // This only fills caches. A failure is cached too, and is reported with the frames.
            if let Ok(binary) = self.files.open(self.files.get(id), self.machine) {
                binary.symbols();
                _ = binary.dwarf();
            }
        });
    }

    /// Whether a return address is the one that a uretprobe puts in place of the real one.
    pub(super) fn is_uretprobe_trampoline(&self, mappings: &Mappings, pc: FrameAddress) -> bool {
        let FrameAddress::Returning(address) = pc else {
            return false;
        };

        // The trampoline is the first slot of the `[uprobes]` page.
        if address.0 % MIN_PAGE_SIZE != 0 {
            return false;
        }

        match mappings.find(address) {
            Some((file, _)) => self.files.get(file).kind == Kind::UretprobeTrampoline,
            // Not every recording has that page's mapping, but its usual addresses are known.
            None => self.facts().uretprobe_trampolines.contains(&address.0),
        }
    }

    /// Whether an address is the one that a kretprobe puts in place of a return address.
    pub(super) fn is_kretprobe_trampoline<'u>(
        &'u self,
        cache: &mut Cache<'u>,
        mappings: &Mappings,
        address: RuntimeAddress,
    ) -> bool {
        let facts = self.facts();
        if address.0 < facts.first_kernel_address {
            return false;
        }

        // No call precedes the trampoline, so its address is looked up as an exact one.
        let located = self.locate(cache, mappings, FrameAddress::Interrupted(address));
        let trampolines = facts.kernel.return_trampolines;
        located.offset() == Some(0) && located.symbols().any(|name| trampolines.contains(&name))
    }
}

/// The file that holds a sample's own address.
fn sampled_file(pending: &Pending<'_>) -> Option<FileId> {
    let sample = RawSample::parse(&pending.bytes, &pending.attribute)?;
    let (file, _) = pending.mappings(sample.context).find(sample.address?)?;
    Some(file)
}
