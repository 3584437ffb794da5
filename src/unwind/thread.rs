//! What a sample has of a thread in user space: its registers, and a copy of its stack.
//!
//! A walk reads both only through this type. So it can note what was read, which `repeats` needs.

use std::cell::RefCell;

use crate::arch::{Facts, Register};
use crate::base::address::RuntimeAddress;
use crate::base::bytes::word_at;
use crate::formats::cfi::Snapshot;
use crate::formats::perfdata::{Attribute, HeldStack, RawSample, SampledRegisters};

/// Something that a walk may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Register(Register),
    Word(RuntimeAddress),
}

/// The copy of a stack, which starts at the stack pointer.
#[derive(Clone, Copy)]
enum StackCopy<'r> {
    Recorded(&'r [u8]),
    Held(&'r HeldStack),
}

pub(super) struct SampledThread<'r> {
    /// The thread's machine, which may be a 32-bit one under a 64-bit kernel.
    pub(super) facts: &'static Facts,
    pub(super) stack_pointer: RuntimeAddress,
    registers: SampledRegisters<'r>,
    stack: StackCopy<'r>,
    /// What has been read, in order. It is kept only in a live trace.
    reads: Option<RefCell<Vec<Input>>>,
}

impl<'r> SampledThread<'r> {
    /// Returns `None` for a kernel thread, and for an event that copies no stacks.
    pub(super) fn of(
        sample: &RawSample<'r>,
        attribute: &Attribute,
        kernel: &'static Facts,
    ) -> Option<Self> {
        let (words, is_32_bit) = sample.registers?;
        let facts = match kernel.compat {
            Some(compat) if is_32_bit => compat,
            _ => kernel,
        };
        let mask = attribute.register_mask;

        let mut thread = Self {
            facts,
            stack_pointer: RuntimeAddress(0),
            registers: SampledRegisters { mask, words },
            stack: StackCopy::Recorded(sample.stack),
            reads: None,
        };
        if let Some(value) = thread.value_in(facts.stack_pointer) {
            thread.stack_pointer = RuntimeAddress(value);
        }
        Some(thread)
    }

    /// The same thread in a live trace, where the stack is held apart from the sample.
    pub(super) fn in_live_trace(self, stack: &'r HeldStack) -> Self {
        Self {
            stack: StackCopy::Held(stack),
            reads: Some(RefCell::default()),
            ..self
        }
    }

    pub(super) fn stack_size(&self) -> usize {
        match self.stack {
            StackCopy::Recorded(bytes) => bytes.len(),
            StackCopy::Held(stack) => stack.len(),
        }
    }

    /// The value of an input, if the sample has it. This does not count as a read.
    pub(super) fn peek(&self, input: Input) -> Option<u64> {
        match input {
            Input::Register(register) => self.value_in(register),
            Input::Word(address) => self.value_at(address),
        }
    }

    /// What has been read so far, in order, each with its value.
    pub(super) fn take_reads(&self) -> Vec<(Input, Option<u64>)> {
        let reads = self.reads.iter().flat_map(RefCell::take);
        reads.map(|input| (input, self.peek(input))).collect()
    }

    fn value_in(&self, register: Register) -> Option<u64> {
        let value = self.registers.get(self.facts.perf_bit(register)?)?;
        Some(self.facts.width.truncate(value))
    }

    #[inline]
    fn value_at(&self, address: RuntimeAddress) -> Option<u64> {
        let offset = usize::try_from(address.since(self.stack_pointer)).ok()?;

        match self.stack {
            StackCopy::Recorded(bytes) => word_at(bytes, offset, self.facts.width),
            StackCopy::Held(stack) => stack.word_at(offset, self.facts.width),
        }
    }

    #[inline]
    fn note(&self, input: Input) {
        if let Some(reads) = &self.reads {
            reads.borrow_mut().push(input);
        }
    }
}

impl Snapshot for SampledThread<'_> {
    fn register(&self, register: Register) -> Option<u64> {
        self.note(Input::Register(register));
        self.value_in(register)
    }

    #[inline]
    fn word(&self, address: RuntimeAddress) -> Option<u64> {
        self.note(Input::Word(address));
        self.value_at(address)
    }
}
