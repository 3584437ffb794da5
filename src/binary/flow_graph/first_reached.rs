//! Finds which of a source line's statements control reaches first.
//!
//! A line such as `for (i = 0; i < n; i++)` has several statements, and only the first starts an
//! execution of the line. But the compiler may also have copied the line, and then each copy has a
//! first statement of its own. Addresses cannot tell these cases apart, but paths can.
//!
//! A listing asks this of every line, so the walks keep to the line's [`Approach`].

use rustc_hash::FxHashSet;

use super::arrivals::{Approach, Arrivals};
use super::{Direction, ENTRY_NODE, FlowGraph, Step};
use crate::arch::Flow;
use crate::base::address::LinkAddress;

/// The most copies of one line that are compared. Each costs a walk.
const MAX_COPIES: usize = 64;

/// Which case belongs to which `switch` is unknown, so tables are dealt with separately.
const DIRECT: Direction = Direction::ForwardWithoutTables;

/// How control gets into the function's code. It is the same for every line.
pub(super) struct Entrances {
    from_entry: Arrivals,
    switches: Vec<usize>,
    /// From the entry and from every case, if the function has a `switch`.
    with_cases: Option<Arrivals>,
}

impl FlowGraph {
    /// Picks the statements at which an execution of their line starts, one for each copy of the
    /// line. If the flow that can be seen does not settle it, that is the first of `statements`.
    pub(crate) fn first_reached(&self, statements: &[LinkAddress]) -> Vec<LinkAddress> {
        let nodes: Option<Vec<_>> = statements.iter().map(|&at| self.index_at(at)).collect();
        let starts = nodes.and_then(|nodes| self.settled_starts(&nodes));

        match starts {
            Some(starts) if !starts.is_empty() => starts.iter().map(|&at| statements[at]).collect(),
            _ => statements.iter().copied().take(1).collect(),
        }
    }

    /// The starts, as positions in `statements`. Returns `None` if jump tables leave them unknown,
    /// or if no visible path leads to the first statement at all.
    fn settled_starts(&self, statements: &[usize]) -> Option<Vec<usize>> {
        let first = *statements.first()?;
        let entrances = self.entrances.get_or_init(|| self.find_entrances());

        let widest = entrances.with_cases.as_ref();
        if !widest.unwrap_or(&entrances.from_entry).reaches(first) {
            return None;
        }

        let from_entry = self.starts_among(statements, &entrances.from_entry);
        let Some(arrivals) = &entrances.with_cases else {
            return Some(from_entry);
        };
        let with_cases = self.starts_among(statements, arrivals);

        // For most lines every outcome below is the first statement, which spares a whole walk.
        if from_entry.iter().chain(&with_cases).all(|&at| at == 0) {
            return Some(with_cases);
        }

        let is_statement: FxHashSet<_> = statements.iter().copied().collect();
        let is_early = self.reachable(&[ENTRY_NODE], DIRECT, |node| is_statement.contains(&node));
        let early_switches = entrances
            .switches
            .iter()
            .filter(|&&node| is_early[node] && !is_statement.contains(&node))
            .count();

        // A case could belong to any `switch`, so all of them must be on one side of the line.
        if early_switches == 0 {
            Some(from_entry)
        } else if early_switches == entrances.switches.len() {
            Some(with_cases)
        } else {
            None
        }
    }

    fn find_entrances(&self) -> Entrances {
        let switches: Vec<_> = (0..self.len())
            .filter(|&node| self.instruction(node).flow == Flow::Switch)
            .collect();

        let mut with_cases = None;
        if !switches.is_empty() {
            let roots = [vec![ENTRY_NODE], self.indirect_targets()].concat();
            with_cases = Some(Arrivals::new(self, &roots));
        }

        Entrances {
            from_entry: Arrivals::new(self, &[ENTRY_NODE]),
            switches,
            with_cases,
        }
    }

    /// The positions of the statements that start the line, for control from one set of roots.
    fn starts_among(&self, statements: &[usize], arrivals: &Arrivals) -> Vec<usize> {
        let approach = arrivals.approach_to(self, statements);
        let line: FxHashSet<_> = statements.iter().copied().collect();

        // The candidates are the statements that can be reached without passing another.
        let early = self.reachable_in(&approach, &approach.gates, |node| line.contains(&node));
        let candidates: Vec<_> = (0..statements.len())
            .filter(|&at| early.contains(&statements[at]))
            .take(MAX_COPIES)
            .collect();

        // A path that comes round through the code before the line starts a new execution of it.
        let is_before_line = |node: usize| early.contains(&node) && !line.contains(&node);
        let reached_from: Vec<_> = candidates
            .iter()
            .map(|&at| self.reachable_in(&approach, &[statements[at]], is_before_line))
            .collect();
        let leads = |from: usize, to: usize| {
            from != to && reached_from[from].contains(&statements[candidates[to]])
        };

        // Drop each candidate that follows another. If two lead to each other, the earlier stays.
        let mut starts = Vec::new();
        for (own, &candidate) in candidates.iter().enumerate() {
            let precedes_it = |other| leads(other, own) && (other < own || !leads(own, other));
            if !(0..candidates.len()).any(precedes_it) {
                starts.push(candidate);
            }
        }

        starts
    }

    /// Like [`Self::reachable`], for paths that stay within an approach.
    fn reachable_in(
        &self,
        approach: &Approach,
        starts: &[usize],
        stops: impl Fn(usize) -> bool,
    ) -> FxHashSet<usize> {
        let mut reached: FxHashSet<_> = starts.iter().copied().collect();
        let open_starts = starts.iter().filter(|&&start| !stops(start));

        self.walk(open_starts.map(|&start| (start, ())), DIRECT, |edge, ()| {
            let is_new = approach.nodes.contains(&edge.to) && reached.insert(edge.to);
            if is_new && !stops(edge.to) {
                Step::Continue(())
            } else {
                Step::Stop
            }
        });

        reached
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::binary::sketch::*;

    fn first_reached(flows: &[Flow], statements: &[u64]) -> Vec<u64> {
        let statements: Vec<_> = statements.iter().copied().map(LinkAddress).collect();
        let starts = graph(flows).first_reached(&statements);
        starts.iter().map(|address| address.0).collect()
    }

    #[test]
    fn the_first_statement_need_not_have_the_lowest_address() {
        // A `while` loop that is entered by a jump to its test.
        let flows = [jump(2), NEXT, branch(1), RETURN];
        assert_eq!(first_reached(&flows, &[1, 2]), [2]);
    }

    #[test]
    fn each_copy_of_a_line_has_a_start() {
        let flows = [branch(3), NEXT, RETURN, NEXT, RETURN];
        assert_eq!(first_reached(&flows, &[1, 2, 3, 4]), [1, 3]);
    }

    #[test]
    fn switches_on_both_sides_of_a_line_leave_it_unsettled() {
        let flows = [branch(2), Flow::Switch, NEXT, Flow::Switch, NEXT, RETURN];
        assert_eq!(first_reached(&flows, &[2, 4]), [2]);
    }

    /// The same rules, with each walk going through the whole function.
    fn starts_by_whole_walks(graph: &FlowGraph, line: &[usize]) -> Option<Vec<usize>> {
        let is_statement = |node| line.contains(&node);
        let switches = graph.find_entrances().switches;

        let mut roots = vec![ENTRY_NODE];
        if !switches.is_empty() {
            roots.extend(graph.indirect_targets());
        }
        if !graph.reachable(&roots, DIRECT, |_| false)[line[0]] {
            return None;
        }

        let mut is_early = graph.reachable(&[ENTRY_NODE], DIRECT, is_statement);
        let is_early_switch = |&node: &usize| is_early[node] && !is_statement(node);
        if switches.iter().all(is_early_switch) {
            is_early = graph.reachable(&roots, DIRECT, is_statement);
        } else if switches.iter().any(is_early_switch) {
            return None;
        }

        let is_before_line = |node: usize| is_early[node] && !is_statement(node);
        let leads = |from: usize, to: usize| {
            from != to && graph.reachable(&[from], DIRECT, is_before_line)[to]
        };
        let precedes = |other, own| leads(other, own) && (other < own || !leads(own, other));

        let candidates = || line.iter().copied().filter(|&node| is_early[node]);
        let starts = candidates().filter(|&own| !candidates().any(|other| precedes(other, own)));
        Some(starts.collect()).filter(|starts: &Vec<_>| !starts.is_empty())
    }

    const LENGTH: usize = 16;

    fn any_flow() -> impl Strategy<Value = Flow> {
        prop_oneof![
            8 => Just(NEXT),
            8 => (0..LENGTH as i32).prop_map(branch),
            2 => (0..LENGTH as i32).prop_map(jump),
            1 => Just(RETURN),
            1 => Just(Flow::Switch),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn keeping_to_the_approach_changes_no_answer(
            flows in prop::collection::vec(any_flow(), LENGTH),
            line in prop::collection::btree_set(0..LENGTH, 1..5),
        ) {
            let line = Vec::from_iter(line);
            let expected = starts_by_whole_walks(&graph(&flows), &line).unwrap_or(vec![line[0]]);

            let addresses = |nodes: &[usize]| Vec::from_iter(nodes.iter().map(|&at| at as u64));
            prop_assert_eq!(first_reached(&flows, &addresses(&line)), addresses(&expected));
        }
    }
}
