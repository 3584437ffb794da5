//! Fills in the stretches that a call ran between its marks.
//!
//! The code between two consecutive marks has no mark. Usually one path is like that. If there are
//! several, only their common start and their common end are taken. If there is none, a record has
//! been lost or control has gone a way that the map lacks, and the path ends there.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sighting;
use crate::event::StepMap;
use crate::tracefs::Unseen;

/// The most stretches of one call that are followed.
const MAX_VISITS: usize = 1 << 20;

const SIDE_ENTRY: &str =
    "it went on at a landing pad or the like, and the lines just before that are not known";
const NO_MARK: &str = "a branch of it has no mark";

/// One run of a stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Visit {
    pub(super) stretch: usize,
    /// Whether it is known to have run to its end.
    pub(super) is_whole: bool,
    /// Whether code that is not known to the path may have run after it.
    pub(super) precedes_gap: bool,
    /// The call that its mark has shown, as [`Sighting::callee`] has it.
    pub(super) callee: Option<usize>,
}

#[derive(Default)]
pub(super) struct Path {
    pub(super) visits: Vec<Visit>,
    /// Whether it goes all the way to the call's return.
    pub(super) has_end: bool,
    pub(super) unseen: Vec<Unseen>,
}

/// A point at which a call is seen, or a stretch between two such points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Point {
    Start,
    Stretch(usize),
    End,
}

/// What is known to have run between two points, which are not part of it.
#[derive(Default)]
struct Leg {
    head: Vec<usize>,
    /// The stretches that may have run after `head`. This is `None` if there is only one path.
    gap: Option<Vec<usize>>,
    tail: Vec<usize>,
}

impl Visit {
    fn new(stretch: usize) -> Self {
        Self {
            stretch,
            is_whole: true,
            precedes_gap: false,
            callee: None,
        }
    }
}

impl Path {
    pub(super) fn through(map: &StepMap, sightings: &[Sighting], has_returned: bool) -> Self {
        // A mark that was set after the map was made is of no use to it.
        let points = sightings.iter().filter_map(|sighting| {
            let stretch = map.marks.get(&sighting.mark)?;
            Some((Point::Stretch(*stretch), sighting.callee))
        });

        let mut path = Self::default();
        let mut legs = FxHashMap::default();
        let mut from = Point::Start;
        for (to, callee) in points.chain(has_returned.then_some((Point::End, None))) {
            if path.visits.len() > MAX_VISITS {
                path.note(Unseen::TooLong);
                break;
            }

            match legs
                .entry((from, to))
                .or_insert_with(|| Leg::between(map, from, to))
            {
                Some(leg) => path.follow(map, leg),
                None if is_side_entry(map, to) => {
                    path.break_off();
                    path.note(Unseen::Inexact(SIDE_ENTRY.into()));
                }
                None => {
                    path.note(Unseen::Lost);
                    break;
                }
            }

            match to {
                Point::Stretch(stretch) => path.visits.push(Visit {
                    callee,
                    ..Visit::new(stretch)
                }),
                _ => path.has_end = true,
            }
            from = to;
        }

        if !path.has_end {
            path.break_off();
        }
        path
    }

    fn follow(&mut self, map: &StepMap, leg: &Leg) {
        self.visit(&leg.head);

        if let Some(gap) = &leg.gap {
            if let Some(last) = self.visits.last_mut() {
                last.precedes_gap = true;
            }
            if self.could_differ_by(map, gap) {
                let refusal = gap
                    .iter()
                    .find_map(|&each| map.stretches[each].refusal.clone());
                self.note(Unseen::StepsRefused(
                    refusal.unwrap_or_else(|| NO_MARK.into()),
                ));
            }
        }

        self.visit(&leg.tail);
    }

    /// Whether it matters which of some stretches ran. It does not if they only go on with the
    /// current line, as the trap of a `WARN_ON()` does.
    fn could_differ_by(&self, map: &StepMap, gap: &[usize]) -> bool {
        let mut visits = self.visits.iter().rev();
        let current = visits.find_map(|visit| map.stretches[visit.stretch].lines().last());

        let mut lines = gap.iter().flat_map(|&each| map.stretches[each].lines());
        lines.any(|line| Some(line) != current)
    }

    fn visit(&mut self, stretches: &[usize]) {
        self.visits
            .extend(stretches.iter().copied().map(Visit::new));
    }

    /// Records that nothing is known of the way on from the last mark.
    fn break_off(&mut self) {
        if let Some(last) = self.visits.last_mut() {
            last.is_whole = false;
            last.precedes_gap = true;
        }
    }

    fn note(&mut self, unseen: Unseen) {
        if !self.unseen.contains(&unseen) {
            self.unseen.push(unseen);
        }
    }
}

fn is_side_entry(map: &StepMap, point: Point) -> bool {
    matches!(point, Point::Stretch(stretch) if map.stretches[stretch].is_side_entry)
}

fn successors(map: &StepMap, point: Point) -> Vec<Point> {
    match point {
        Point::Start => vec![Point::Stretch(map.entry)],
        Point::Stretch(index) => {
            let stretch = &map.stretches[index];
            let next = stretch.next.iter().map(|&next| Point::Stretch(next));
            next.chain(stretch.may_leave.then_some(Point::End))
                .collect()
        }
        Point::End => Vec::new(),
    }
}

/// The index of a stretch that a call can run without being seen.
fn unmarked(map: &StepMap, point: Point) -> Option<usize> {
    match point {
        Point::Stretch(index) if !map.stretches[index].is_marked => Some(index),
        _ => None,
    }
}

/// For each point, the points that are one edge away from it in some direction.
type Neighbours = FxHashMap<Point, Vec<Point>>;

impl Leg {
    /// Returns `None` if no path joins the two points without passing a mark.
    fn between(map: &StepMap, from: Point, to: Point) -> Option<Self> {
        let before = edges_from(map, from);
        before.get(&to)?;

        // Going back from `to` keeps only the edges that lie on a path between the two.
        let mut after = Neighbours::default();
        let mut inside = FxHashSet::default();
        let mut pending = vec![to];
        while let Some(point) = pending.pop() {
            for &earlier in before.get(&point).into_iter().flatten() {
                after.entry(earlier).or_default().push(point);
                if unmarked(map, earlier).is_some_and(|stretch| inside.insert(stretch)) {
                    pending.push(earlier);
                }
            }
        }

        let (head, is_whole) = only_way(map, &after, from, &mut inside);
        if is_whole {
            return Some(Self {
                head,
                ..Self::default()
            });
        }

        let mut gap = Vec::from_iter(inside.iter().copied());
        let (mut tail, _) = only_way(map, &before, to, &mut inside);
        tail.reverse();

        // What surely ran may also have run more often, if it is in a loop that has no mark.
        let is_in_loop = |&stretch: &usize| has_unmarked_loop(map, &after, stretch);
        gap.retain(|stretch| inside.contains(stretch));
        gap.extend(head.iter().chain(&tail).copied().filter(is_in_loop));
        gap.sort_unstable();

        Some(Self {
            head,
            gap: Some(gap),
            tail,
        })
    }
}

/// The edges that a call can take from a point until it is seen again, by the points they enter.
fn edges_from(map: &StepMap, from: Point) -> Neighbours {
    let mut before = Neighbours::default();
    let mut pending = vec![from];

    while let Some(point) = pending.pop() {
        for next in successors(map, point) {
            let earlier = before.entry(next).or_default();
            if earlier.is_empty() && unmarked(map, next).is_some() {
                pending.push(next);
            }
            earlier.push(point);
        }
    }

    before
}

/// Follows edges for as long as there is no choice, and takes the stretches that it passes out of
/// `left`. Returns those, and whether it got to a point at which the call was seen.
fn only_way(
    map: &StepMap,
    edges: &Neighbours,
    mut point: Point,
    left: &mut FxHashSet<usize>,
) -> (Vec<usize>, bool) {
    let mut passed = Vec::new();

    while let Some(&[next]) = edges.get(&point).map(Vec::as_slice) {
        match unmarked(map, next) {
            None => return (passed, true),
            Some(stretch) if left.remove(&stretch) => passed.push(stretch),
            Some(_) => break,
        }
        point = next;
    }

    (passed, false)
}

fn has_unmarked_loop(map: &StepMap, after: &Neighbours, stretch: usize) -> bool {
    let mut seen = FxHashSet::default();
    let mut pending = vec![stretch];

    while let Some(current) = pending.pop() {
        let next = after.get(&Point::Stretch(current)).into_iter().flatten();
        let next = next.filter_map(|&point| unmarked(map, point));
        pending.extend(next.filter(|&next| seen.insert(next)));
    }

    seen.contains(&stretch)
}
