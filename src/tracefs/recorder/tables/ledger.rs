//! Sets the records of an event against the rows of its table, so that each hit counts once.
//!
//! A row has every hit of its key, since a key gets its row at its first hit or never.

use rustc_hash::FxHashMap;

use super::keys::Values;

/// A count for each key.
pub(super) type Counts = FxHashMap<Values, u64>;

#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// How many hits have been passed on, for each key that may have a row.
    passed: Counts,
    /// Whether those are exactly the keys of a full table.
    is_closed: bool,
    /// How many hits have been passed on whose keys are known to have no row.
    without_row: u64,
}

impl Ledger {
    pub(super) fn add(&mut self, key: Values) {
        match self.passed.get_mut(&key) {
            Some(count) => *count += 1,
            None if self.is_closed => self.without_row += 1,
            None => _ = self.passed.insert(key, 1),
        }
    }

    /// How many keys it keeps apart.
    pub(super) fn key_count(&self) -> usize {
        self.passed.len()
    }

    /// Forgets the keys that a full table lacks, so that its memory is bounded.
    pub(super) fn close(&mut self, rows: &Counts) {
        let mut earlier = std::mem::take(&mut self.passed);
        for key in rows.keys() {
            self.passed.insert(*key, earlier.remove(key).unwrap_or(0));
        }

        self.without_row += earlier.values().sum::<u64>();
        self.is_closed = true;
    }

    /// What each row has beyond the hits that were passed on.
    fn surplus(&self, rows: &Counts) -> Vec<(Values, u64)> {
        let mut surplus = Vec::new();
        for (key, &count) in rows {
            let passed = self.passed.get(key).copied().unwrap_or(0);
            if count > passed {
                surplus.push((*key, count - passed));
            }
        }
        surplus
    }

    /// Returns that surplus, which from now on counts as passed on.
    pub(super) fn settle(&mut self, rows: &Counts) -> Vec<(Values, u64)> {
        let surplus = self.surplus(rows);
        for (key, count) in &surplus {
            *self.passed.entry(*key).or_default() += count;
        }
        surplus
    }

    /// How many hits are in a record or in a row.
    pub(super) fn known(&self, rows: &Counts) -> u64 {
        let surplus: u64 = self.surplus(rows).iter().map(|(_, count)| count).sum();
        self.passed.values().sum::<u64>() + self.without_row + surplus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hit_counts_once_whether_it_has_a_row_or_a_record_or_both() {
        let rows = Counts::from_iter([([1, 0, 0], 10), ([2, 0, 0], 1)]);

        for closes in [false, true] {
            let mut ledger = Ledger::default();
            for key in [1, 1, 3] {
                ledger.add([key, 0, 0]);
            }
            if closes {
                ledger.close(&rows);
            }
            for key in [2, 3, 4] {
                ledger.add([key, 0, 0]);
            }

            assert_eq!(ledger.key_count(), if closes { 2 } else { 4 });
            assert_eq!(ledger.known(&rows), 14);
            assert_eq!(ledger.settle(&rows), [([1, 0, 0], 8)]);
            assert_eq!(ledger.settle(&rows), []);
            assert_eq!(ledger.known(&rows), 14);
        }
    }
}
