//! Recognizes a stack that a live trace has unwound before, so that it is unwound only once.
//!
//! A chain follows from two things. One is the sample's setting: the versions of the mappings, the
//! kernel's own chain, and so on. The other is the registers and the stack words that the walk
//! reads. What it reads next depends only on the setting and on what it has read so far. So all the
//! walks of a trace form a decision tree, in which each value leads to the next thing to read.
//!
//! A sample that reaches a leaf has every value that the earlier walk saw, and so has its chain.
//! Nothing is guessed from a hash. Locals are never read, so they may differ.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::hit_stack::Stack;
use super::thread::Input;

/// Once the tree takes about this many bytes, it starts again.
const MAX_SIZE: usize = 8 << 20;
/// An estimate of the bytes that a node and the branch to it take.
const NODE_SIZE: usize = 96;

/// A value of the setting or of an input. `None` stands for one that the sample lacks.
pub(super) type Value = Option<u64>;

/// An index into [`Repeats::nodes`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NodeId(usize);

const ROOT: NodeId = NodeId(0);

enum Node {
    /// It branches on the next value of the setting.
    InSetting,
    /// It branches on the value of this input.
    Reads(Input),
    Leaf(Box<Stack>),
}

pub(super) struct Repeats {
    nodes: Vec<Node>,
    branches: FxHashMap<(NodeId, Value), NodeId>,
    /// An estimate of the bytes that the stacks take.
    stacks_size: usize,
}

impl Default for Repeats {
    fn default() -> Self {
        Self {
            nodes: vec![Node::InSetting],
            branches: FxHashMap::default(),
            stacks_size: 0,
        }
    }
}

impl Repeats {
    /// Finds the leaf of a sample. No setting may be the start of another.
    pub(super) fn find(&self, setting: &[Value], peek: impl Fn(Input) -> Value) -> Option<NodeId> {
        let mut setting = setting.iter();
        let mut node = ROOT;

        loop {
            let value = match self.nodes[node.0] {
                Node::InSetting => *setting.next()?,
                Node::Reads(input) => peek(input),
                Node::Leaf(_) => return Some(node),
            };
            node = *self.branches.get(&(node, value))?;
        }
    }

    /// The stack at a leaf. The id is good until the next stack is added.
    pub(super) fn stack_at(&self, leaf: NodeId) -> Option<&Stack> {
        match self.nodes.get(leaf.0)? {
            Node::Leaf(stack) => Some(stack),
            Node::InSetting | Node::Reads(_) => None,
        }
    }

    /// Adds the stack of a sample that had no leaf, given all that its walk has read.
    pub(super) fn add(
        &mut self,
        setting: &[Value],
        reads: &[(Input, Value)],
        stack: Stack,
    ) -> NodeId {
        if self.stacks_size + self.nodes.len() * NODE_SIZE > MAX_SIZE {
            *self = Self::default();
        }

        let mut node = ROOT;
        for &value in setting {
            node = self.branch(node, value);
        }
        for &(input, value) in reads {
            self.nodes[node.0] = Node::Reads(input);
            node = self.branch(node, value);
        }

        self.stacks_size += stack.size();
        self.nodes[node.0] = Node::Leaf(Box::new(stack.with_serial()));
        node
    }

    /// Follows a branch, which is made if it is new.
    fn branch(&mut self, node: NodeId, value: Value) -> NodeId {
        match self.branches.entry((node, value)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let next = NodeId(self.nodes.len());
                self.nodes.push(Node::InSetting);
                *new.insert(next)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::address::{LinkAddress, RuntimeAddress};
    use crate::unwind::{End, Frame};

    const SETTING: &[Value] = &[Some(1), None];

    fn word(memory: &[u64], input: Input) -> Value {
        match input {
            Input::Word(address) => memory.get(address.0 as usize).copied(),
            Input::Register(_) => None,
        }
    }

    /// Adds a walk in which each word is the address of the next one to read, up to a zero.
    fn add_walk(repeats: &mut Repeats, memory: &[u64], name: u64) {
        let mut reads = Vec::new();
        let mut next = Some(0);
        while let Some(address) = next {
            let input = Input::Word(RuntimeAddress(address));
            reads.push((input, word(memory, input)));
            next = word(memory, input).filter(|&value| value != 0);
        }

        let frames = vec![Frame::nameless(LinkAddress(name))];
        repeats.add(SETTING, &reads, Stack::new(frames, End::Complete));
    }

    fn name_of(repeats: &Repeats, setting: &[Value], memory: &[u64]) -> Option<u64> {
        let leaf = repeats.find(setting, |input| word(memory, input))?;
        Some(repeats.stack_at(leaf)?.frames[0].address.0)
    }

    #[test]
    fn a_repeat_has_the_same_setting_and_every_word_that_was_read() {
        let repeats = &mut Repeats::default();
        add_walk(repeats, &[2, 77, 3, 0], 1);

        assert_eq!(name_of(repeats, SETTING, &[2, 88, 3, 0]), Some(1));
        assert_eq!(name_of(repeats, &[Some(2), None], &[2, 77, 3, 0]), None);
        assert_eq!(name_of(repeats, SETTING, &[2, 77, 3, 4, 0]), None);
        assert_eq!(name_of(repeats, SETTING, &[2, 77, 3]), None);

        add_walk(repeats, &[2, 77, 3, 4, 0], 2);
        add_walk(repeats, &[2, 77, 3], 3);

        assert_eq!(name_of(repeats, SETTING, &[2, 77, 3, 0, 0]), Some(1));
        assert_eq!(name_of(repeats, SETTING, &[2, 77, 3, 4, 0]), Some(2));
        assert_eq!(name_of(repeats, SETTING, &[2, 77, 3]), Some(3));
    }

    #[test]
    fn repeats_start_again_when_they_are_full() {
        let repeats = &mut Repeats::default();
        let last = (MAX_SIZE / NODE_SIZE) as u64;
        for name in 1..=last {
            add_walk(repeats, &[name], name);
        }

        assert_eq!(name_of(repeats, SETTING, &[1]), None);
        assert_eq!(name_of(repeats, SETTING, &[last]), Some(last));
    }
}
