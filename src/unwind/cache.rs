//! Caches what is known about addresses, since a profile has the same few in most of its chains.
//!
//! There are three levels. All threads share one map, which is behind a lock. Each thread has a
//! private map in front of that, and in front of both a direct-mapped table by run-time address,
//! which also saves the search of the process's mappings.

use std::ops::Deref;

use elsa::sync::FrozenMap;
use rustc_hash::FxHashMap;

use super::file::FileId;
use super::located::{Certainty, FileAddress, Located};
use super::process::Version;
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;

/// The size of the direct-mapped table. It is prime, since ppc64le's addresses are all multiples
/// of four.
const RECENT_SLOTS: usize = 8191;

/// A call chain, with the innermost address first.
pub(super) type Chain<'u> = Vec<Link<'u>>;

/// One address of a chain.
pub(super) enum Link<'u> {
    Cached(&'u Located<'u>),
    /// An address in no mapping, of which a bad frame pointer can yield any number. Or one in the
    /// code of a running JIT compiler, whose name may yet change.
    Uncached(Box<Located<'u>>),
}

impl Link<'_> {
    pub(super) fn unmapped(address: RuntimeAddress, certainty: Certainty) -> Self {
        Self::Uncached(Box::new(Located::unmapped(address, certainty)))
    }
}

impl<'u> Deref for Link<'u> {
    type Target = Located<'u>;

    fn deref(&self) -> &Located<'u> {
        match self {
            Self::Cached(located) => located,
            Self::Uncached(located) => located,
        }
    }
}

/// The key of an address in the two maps.
pub(super) type FileKey = (FileId, FileAddress);

/// The map that all threads share.
pub(super) type SharedCache<'a> = FrozenMap<FileKey, Box<Located<'a>>>;

/// The key of an address in the direct-mapped table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct RuntimeKey {
    pub(super) mappings: Version,
    pub(super) pc: FrameAddress,
    pub(super) certainty: Certainty,
}

impl RuntimeKey {
    fn slot(&self) -> usize {
        self.pc.address().0 as usize % RECENT_SLOTS
    }
}

/// The two levels that are private to a thread.
pub(super) struct Cache<'u> {
    pub(super) by_file: FxHashMap<FileKey, &'u Located<'u>>,
    /// The latest address that fell in each slot.
    recent: Vec<Option<(RuntimeKey, &'u Located<'u>)>>,
    /// Whether an address was in the code of a running JIT compiler, whose names may yet change.
    pub(super) has_met_running_jit: bool,
}

impl Default for Cache<'_> {
    fn default() -> Self {
        Self {
            by_file: FxHashMap::default(),
            recent: vec![None; RECENT_SLOTS],
            has_met_running_jit: false,
        }
    }
}

impl<'u> Cache<'u> {
    /// A cache without the direct-mapped table, which costs nothing to make.
    pub(super) fn for_one_chain() -> Self {
        Self {
            by_file: FxHashMap::default(),
            recent: Vec::new(),
            has_met_running_jit: false,
        }
    }

    pub(super) fn recall(&self, key: RuntimeKey) -> Option<&'u Located<'u>> {
        match self.recent.get(key.slot()) {
            Some(&Some((known, located))) if known == key => Some(located),
            _ => None,
        }
    }

    pub(super) fn remember(&mut self, key: RuntimeKey, located: &'u Located<'u>) {
        if let Some(slot) = self.recent.get_mut(key.slot()) {
            *slot = Some((key, located));
        }
    }
}
