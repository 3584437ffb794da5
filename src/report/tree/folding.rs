//! Makes a call into the lines of its text, in which what repeats stands once, with a count.
//!
//! Each node gets a number for its shape, which covers all that it shows apart from times and the
//! places of calls. So two subtrees are compared by comparing two numbers.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::unseen::tag;
use crate::tracefs::{Call, Step};

/// The most lines that one turn of a loop may have, if the loop is to be folded.
const MAX_CYCLE: usize = 32;

/// How many loops inside each other are folded in one function.
const MAX_NESTED_LOOPS: usize = 3;

/// A line of the text, with the lines under it.
pub(super) struct Node<'c> {
    pub(super) kind: Kind<'c>,
    pub(super) children: Vec<Node<'c>>,
    /// The sums over all the calls that it stands for.
    pub(super) time: Duration,
    pub(super) own_time: Duration,
    /// Whether those calls were made from more than one place.
    pub(super) has_several_sites: bool,
    shape: Shape,
}

#[derive(Clone, Copy)]
pub(super) enum Kind<'c> {
    /// The first of the calls that the node stands for.
    Call(&'c Call),
    /// A step. Its children are the calls that it made.
    Step(&'c Step),
    /// The children came this many times in a row.
    Repeat(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape(usize);

/// What must be equal in two nodes for them to fold, apart from their children.
#[derive(PartialEq, Eq, Hash)]
enum Look<'c> {
    Call {
        function: &'c str,
        file: Option<&'c str>,
        result: Option<String>,
        possible_errno: Option<u16>,
        tags: Vec<&'static str>,
        is_cause: bool,
    },
    Step {
        source: &'c str,
        inlined: Option<&'c str>,
        is_last_branch: bool,
    },
    Repeat(usize),
}

struct Folder<'c> {
    shapes: FxHashMap<(Look<'c>, Vec<Shape>), Shape>,
    cause: Option<&'c Call>,
}

/// Folds a tree. `cause` is the call that gets a mark, and so is like no other.
pub(super) fn fold<'c>(root: &'c Call, cause: Option<&'c Call>) -> Node<'c> {
    let mut folder = Folder {
        shapes: FxHashMap::default(),
        cause,
    };
    folder.call(root)
}

impl<'c> Folder<'c> {
    fn call(&mut self, call: &'c Call) -> Node<'c> {
        let mut children = Vec::new();
        let mut callees = call.calls.iter().peekable();

        for (index, step) in call.steps.iter().flatten().enumerate() {
            let is_made_by_now = |callee: &&Call| callee.caller_step.is_some_and(|it| it <= index);

            let mut made = Vec::new();
            while let Some(callee) = callees.next_if(is_made_by_now) {
                made.push(self.call(callee));
            }

            let made = self.fold_loops(made);
            children.push(self.node(Kind::Step(step), made));
        }

        // The calls that no step is known to have made come last, so that they keep their order.
        children.extend(callees.map(|callee| self.call(callee)));

        let children = self.fold_loops(children);
        Node {
            time: call.latency,
            own_time: call.own_time(),
            ..self.node(Kind::Call(call), children)
        }
    }

    fn node(&mut self, kind: Kind<'c>, children: Vec<Node<'c>>) -> Node<'c> {
        let key = (self.look(kind), children.iter().map(Node::shape).collect());
        let unused = Shape(self.shapes.len());

        Node {
            kind,
            children,
            time: Duration::ZERO,
            own_time: Duration::ZERO,
            has_several_sites: false,
            shape: *self.shapes.entry(key).or_insert(unused),
        }
    }

    fn look(&self, kind: Kind<'c>) -> Look<'c> {
        match kind {
            Kind::Call(call) => Look::Call {
                function: &call.function,
                file: call.file.as_deref(),
                result: call.retval.as_ref().map(ToString::to_string),
                possible_errno: call.possible_errno,
                tags: call.unseen.iter().map(tag).collect(),
                is_cause: self.cause.is_some_and(|cause| std::ptr::eq(cause, call)),
            },
            Kind::Step(step) => Look::Step {
                source: &step.source,
                inlined: step.inlined.as_deref(),
                is_last_branch: step.is_last_branch,
            },
            Kind::Repeat(times) => Look::Repeat(times),
        }
    }

    /// Short cycles go first, so that an inner loop is one node by the time that its outer loop is
    /// looked for.
    fn fold_loops(&mut self, mut nodes: Vec<Node<'c>>) -> Vec<Node<'c>> {
        for _ in 0..MAX_NESTED_LOOPS {
            let unfolded = nodes.len();
            for length in 1..=MAX_CYCLE.min(unfolded / 2) {
                nodes = self.fold_cycles(nodes, length);
            }

            if nodes.len() == unfolded {
                break;
            }
        }
        nodes
    }

    /// Folds each run of a cycle that has this many nodes.
    fn fold_cycles(&mut self, nodes: Vec<Node<'c>>, length: usize) -> Vec<Node<'c>> {
        let mut folded = Vec::new();
        let mut rest = nodes.into_iter();

        while !rest.as_slice().is_empty() {
            let turns = count_turns(rest.as_slice(), length);
            if turns < 2 {
                folded.extend(rest.next());
                continue;
            }

            let mut cycle: Vec<_> = rest.by_ref().take(length).collect();
            let later_turns = rest.by_ref().take((turns - 1) * length);
            for (index, node) in later_turns.enumerate() {
                cycle[index % length].absorb(node);
            }
            folded.push(self.node(Kind::Repeat(turns), cycle));
        }
        folded
    }
}

/// How many times in a row the first `length` nodes come.
fn count_turns(nodes: &[Node<'_>], length: usize) -> usize {
    let turns = nodes.chunks_exact(length);
    let is_like_first = |turn: &&[Node<'_>]| {
        std::iter::zip(*turn, nodes).all(|(node, first)| node.shape == first.shape)
    };
    turns.take_while(is_like_first).count()
}

impl Node<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    /// Takes in a node of the same shape.
    fn absorb(&mut self, other: Self) {
        self.time += other.time;
        self.own_time += other.own_time;

        self.has_several_sites |= other.has_several_sites;
        if let (Kind::Call(ours), Kind::Call(theirs)) = (self.kind, other.kind) {
            self.has_several_sites |= ours.called_at != theirs.called_at;
        }

        for (ours, theirs) in self.children.iter_mut().zip(other.children) {
            ours.absorb(theirs);
        }
    }
}
