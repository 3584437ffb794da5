//! Chooses the blocks that need a mark.
//!
//! With a mark in every block, the marks spell out the path. From there, marks are taken away one
//! by one. An edge here joins two marks that can be consecutive. Taking a mark away joins each mark
//! before it to each mark after it, and is allowed only if none of those pairs is joined already,
//! and if the mark does not follow itself. So each edge always stands for exactly one path.
//!
//! ```text
//!     A --> B --> C --> D       A, C and D go, and B stays: it alone tells
//!     `-----------^             the two ways from A to C apart.
//! ```
//!
//! The least set is NP-hard to find. This one is greedy: forks and joins go first, which leaves the
//! marks in the arms of branches, and of two arms the later stays, which compilers make the rarer.

use rustc_hash::FxHashMap;

use super::chart::TOO_TANGLED;

/// The most pairs that taking one mark away may join. That keeps the work linear.
const MAX_PAIRS: usize = 1024;
/// The most pairs that all the blocks which take no probe may join.
const MAX_FORCED_PAIRS: usize = 1 << 20;

/// Whether a block has a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Marking {
    /// It has one in any case.
    Fixed,
    /// It can have one.
    Optional,
    /// It takes no probe.
    Impossible,
}

/// How many paths an edge stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Paths {
    One,
    Several,
}

struct MarkGraph {
    before: Vec<FxHashMap<usize, Paths>>,
    after: Vec<FxHashMap<usize, Paths>>,
}

/// The optional blocks that keep their marks. `edges` lead from one block to another.
pub(super) fn needed(markings: &[Marking], edges: &[(usize, usize)]) -> Result<Vec<usize>, String> {
    let mut graph = MarkGraph {
        before: vec![FxHashMap::default(); markings.len()],
        after: vec![FxHashMap::default(); markings.len()],
    };
    for &(from, to) in edges {
        graph.join(from, to, Paths::One);
    }

    let blocks_that_are =
        |wanted| (0..markings.len()).filter(move |&each| markings[each] == wanted);
    let mut optional = Vec::from_iter(blocks_that_are(Marking::Optional));
    optional.sort_by_key(|&block| graph.pairs(block) <= 1);

    let mut forced_pairs = 0;
    for block in blocks_that_are(Marking::Impossible) {
        forced_pairs += graph.pairs(block);
        if forced_pairs > MAX_FORCED_PAIRS {
            return Err(TOO_TANGLED.into());
        }
        graph.remove(block);
    }

    let mut kept = Vec::new();
    for block in optional {
        if graph.can_spare(block) {
            graph.remove(block);
        } else {
            kept.push(block);
        }
    }
    Ok(kept)
}

impl MarkGraph {
    fn pairs(&self, block: usize) -> usize {
        self.before[block].len() * self.after[block].len()
    }

    fn join(&mut self, from: usize, to: usize, mut paths: Paths) {
        if self.after[from].contains_key(&to) {
            paths = Paths::Several;
        }

        self.after[from].insert(to, paths);
        self.before[to].insert(from, paths);
    }

    /// A mark beside an edge of several paths stays, to keep the unknown part short.
    fn can_spare(&self, block: usize) -> bool {
        let before = &self.before[block];
        let after = &self.after[block];
        if self.pairs(block) > MAX_PAIRS || after.contains_key(&block) {
            return false;
        }

        let mut own_edges = before.values().chain(after.values());
        let is_joined = |from: &usize| after.keys().any(|to| self.after[*from].contains_key(to));
        own_edges.all(|&paths| paths == Paths::One) && !before.keys().any(is_joined)
    }

    fn remove(&mut self, block: usize) {
        let mut before = std::mem::take(&mut self.before[block]);
        let mut after = std::mem::take(&mut self.after[block]);

        before.remove(&block);
        let through = match after.remove(&block) {
            Some(_) => Paths::Several,
            None => Paths::One,
        };

        for to in after.keys() {
            self.before[*to].remove(&block);
        }
        for (&from, &paths_in) in &before {
            self.after[from].remove(&block);
            for (&to, &paths_out) in &after {
                self.join(from, to, through.max(paths_in).max(paths_out));
            }
        }
    }
}
