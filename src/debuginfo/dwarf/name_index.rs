//! What earlier runs have learnt of which units hold a function or a source file.

use super::units::{UnitId, UnitSection};
use super::{Dwarf, bytes_of};
use crate::base::store::Derived;

/// Below this size of `.debug_info`, a search is as quick as the cache.
const LEAST_WORTH_KEEPING: usize = 1 << 20;

/// A name's hash and a unit's offset, big-endian so that the bytes sort as the numbers do.
pub(super) type IndexEntry = [u8; 8];

fn unit_at(offset: [u8; 4]) -> UnitId {
    UnitId { section: UnitSection::Main, offset: u32::from_be_bytes(offset) }
}

impl<'a> Dwarf<'a> {
    fn is_worth_caching(&self) -> bool {
        bytes_of(&self.sections.debug_info).len() >= LEAST_WORTH_KEEPING
    }

    /// The index that the first scan of all units has left.
    pub(super) fn name_index(&self) -> Option<&'a [IndexEntry]> {
        let recall = || Some(self.store.recall(Derived::NameIndex, &self.files)?.as_chunks().0);
        *self.name_index.get_or_init(|| self.is_worth_caching().then(recall)?)
    }

    /// The units that have a function whose name has this hash.
    pub(super) fn indexed_units(&self, hash: u32) -> Option<Vec<UnitId>> {
        let (index, hash) = (self.name_index()?, hash.to_be_bytes());
        let same = index[index.partition_point(|entry| entry[..4] < hash[..])..]
            .iter()
            .take_while(|entry| entry.starts_with(&hash));
        Some(same.filter_map(|entry| Some(unit_at(*entry.last_chunk()?))).collect())
    }

    pub(super) fn save_name_index(&self, names: impl Iterator<Item = (u32, UnitId)>) {
        if self.is_worth_caching() && self.name_index().is_none() {
            self.store.remember(Derived::NameIndex, &self.files, || {
                let mut entries: Vec<_> =
                    names.map(|(hash, unit)| u64::from(hash) << 32 | u64::from(unit.offset)).collect();
                entries.sort_unstable();
                entries.dedup();
                entries.into_iter().flat_map(u64::to_be_bytes).collect()
            });
        }
    }

    /// The units that `search` finds for a name, or has found for it before.
    pub(super) fn searched_once(
        &self,
        kind: Derived,
        name: &str,
        search: impl FnOnce() -> Option<Vec<UnitId>>,
    ) -> Option<Vec<UnitId>> {
        if !self.is_worth_caching() {
            return search();
        }
        let sources = [&self.files[..], &[name.as_bytes()]].concat();
        if let Some(known) = self.store.recall(kind, &sources) {
            return Some(known.as_chunks().0.iter().copied().map(unit_at).collect());
        }
        let offsets = |units: &[UnitId]| units.iter().flat_map(|unit| unit.offset.to_be_bytes()).collect();
        search().inspect(|units| self.store.remember(kind, &sources, || offsets(units)))
    }
}
