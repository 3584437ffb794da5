//! A bounded table of what has begun and not yet ended, such as calls that await their returns.

use std::collections::BTreeMap;

/// Past this many bytes, the older half of the table is forgotten.
const MAX_SIZE: usize = 16 << 20;

/// What was recorded at a beginning.
pub(crate) trait Beginning {
    type Time: Copy + Ord;

    fn time(&self) -> Self::Time;

    /// Roughly how much memory it takes.
    fn size(&self) -> usize;
}

#[derive(Debug)]
pub(crate) struct Pending<Id, B> {
    beginnings: BTreeMap<Id, B>,
    /// The sum of their sizes.
    size: usize,
}

impl<Id, B> Default for Pending<Id, B> {
    fn default() -> Self {
        Self {
            beginnings: BTreeMap::new(),
            size: 0,
        }
    }
}

impl<Id: Copy + Ord, B: Beginning> Pending<Id, B> {
    /// Keeps a beginning, in place of any earlier one with the same id.
    pub(crate) fn begin(&mut self, id: Id, beginning: B) {
        self.end(id);
        self.size += beginning.size();
        self.beginnings.insert(id, beginning);

        if self.size > MAX_SIZE {
            self.forget_older_half();
        }
    }

    pub(crate) fn end(&mut self, id: Id) -> Option<B> {
        let beginning = self.beginnings.remove(&id)?;
        self.size -= beginning.size();
        Some(beginning)
    }

    pub(super) fn by_id(&self) -> &BTreeMap<Id, B> {
        &self.beginnings
    }

    /// If those calls do return, their returns are counted as unpaired.
    fn forget_older_half(&mut self) {
        let mut times: Vec<_> = self.beginnings.values().map(B::time).collect();
        let (_, &mut median, _) = times.select_nth_unstable(self.beginnings.len() / 2);

        self.beginnings.retain(|_, each| each.time() > median);
        self.size = self.beginnings.values().map(B::size).sum();
    }
}
