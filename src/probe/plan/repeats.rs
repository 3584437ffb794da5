//! Lets a batch plan each of its specs once, however often it is repeated.
//!
//! A repeat has the same sites and fields as the first, and so the same event names too.

use rustc_hash::FxHashMap;

/// Which items of a list are repeats of which.
pub(super) struct Repeats {
    /// The positions of the items that repeat no earlier one.
    pub(super) originals: Vec<usize>,
    /// For each item, the index of its original in `originals`.
    original_of: Vec<usize>,
}

impl Repeats {
    /// Finds the repeats among some texts. Of two positions that have the same text, `is_repeat`
    /// says whether the second does repeat the first.
    pub(super) fn among(
        texts: &[impl AsRef<str>],
        is_repeat: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let mut originals = Vec::new();
        let mut original_of = Vec::new();
        let mut by_text = FxHashMap::default();

        for (position, text) in texts.iter().enumerate() {
            let earliest = *by_text.entry(text.as_ref()).or_insert(originals.len());

            match originals.get(earliest) {
                Some(&original) if is_repeat(original, position) => original_of.push(earliest),
                _ => {
                    original_of.push(originals.len());
                    originals.push(position);
                }
            }
        }

        Self {
            originals,
            original_of,
        }
    }

    /// Turns a result for each original into a result for each item.
    pub(super) fn spread<T: Clone>(&self, results: Vec<T>) -> Vec<T> {
        if self.originals.len() == self.original_of.len() {
            return results;
        }

        let copy = |&original: &usize| results[original].clone();
        self.original_of.iter().map(copy).collect()
    }
}
