//! Keeps the samples of a live trace small while they wait to be unwound.
//!
//! A sample takes over 16 KiB of perf's ring buffer. Most of its stack is the same as in the
//! thread's earlier samples: the outer frames, the environment, and space that was never written.
//! So a stack is held as the blocks in which it differs from an earlier one, its base. The
//! comparison reads the ring buffer in place. No byte is dropped, so no chain can change.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Attribute, RawSample, SampledRegisters};
use crate::arch::{Facts, Width};
use crate::base::address::RuntimeAddress;
use crate::base::bytes::word_at;

/// The size of a block. The 64 blocks that a mask has room for are a whole copy of a stack.
const BLOCK_SIZE: usize = 256;
const MAX_BLOCKS: usize = u64::BITS as usize;

/// The most threads whose bases are kept for each CPU.
const MAX_BASES: usize = 16;

/// A tracepoint's sample that has been taken out of perf's ring buffer.
#[derive(Debug)]
pub(crate) struct HeldSample {
    pub(crate) time: u64,
    /// perf's record, with an empty stack. The size in its header is still the old one.
    pub(crate) record: Arc<Vec<u8>>,
    /// Where the trace event's own record is in that.
    pub(crate) event: Range<usize>,
    pub(crate) stack: HeldStack,
    /// How much memory it has added to that of the samples before it.
    pub(crate) added_size: usize,
}

impl HeldSample {
    /// How much memory it takes once no other sample shares its base.
    pub(crate) fn size(&self) -> usize {
        self.record.len() + self.stack.base.bytes.len() + self.stack.changed.len()
    }
}

/// A whole copy of a stack.
#[derive(Clone, Debug)]
struct Base {
    start: RuntimeAddress,
    bytes: Arc<[u8]>,
}

/// The copy of a user's stack, from the stack pointer up.
#[derive(Debug)]
pub(crate) struct HeldStack {
    start: RuntimeAddress,
    length: usize,
    base: Base,
    /// Has a bit for each block that is not as in the base. The innermost block has the lowest.
    changed_mask: u64,
    /// Those blocks, in order.
    changed: Vec<u8>,
}

impl HeldStack {
    fn unchanged(start: RuntimeAddress, length: usize, base: Base) -> Self {
        Self {
            start,
            length,
            base,
            changed_mask: 0,
            changed: Vec::new(),
        }
    }

    /// Returns `None` if less than half of the stack is as in the base.
    fn sharing(start: RuntimeAddress, bytes: &[u8], base: &Base) -> Option<Self> {
        if bytes.len() > MAX_BLOCKS * BLOCK_SIZE {
            return None;
        }

        let mut stack = Self::unchanged(start, bytes.len(), base.clone());
        for (index, block) in bytes.chunks(BLOCK_SIZE).enumerate() {
            let in_base = stack.in_base(index * BLOCK_SIZE);
            if in_base.is_some_and(|rest| rest.starts_with(block)) {
                continue;
            }

            stack.changed_mask |= 1 << index;
            stack.changed.extend_from_slice(block);
            if stack.changed.len() > bytes.len() / 2 {
                return None;
            }
        }
        Some(stack)
    }

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// What the base has from an offset in this stack on, if it has that address.
    fn in_base(&self, offset: usize) -> Option<&[u8]> {
        let address = self.start.plus(offset as u64);
        let offset_in_base = usize::try_from(address.since(self.base.start)).ok()?;
        self.base.bytes.get(offset_in_base..)
    }

    /// The bytes from an offset on. They are this stack's only up to the end of that block.
    fn bytes_from(&self, offset: usize) -> Option<&[u8]> {
        let block = offset / BLOCK_SIZE;
        if block >= MAX_BLOCKS || self.changed_mask & (1 << block) == 0 {
            return self.in_base(offset);
        }

        let blocks_before = (self.changed_mask & ((1 << block) - 1)).count_ones() as usize;
        self.changed
            .get(blocks_before * BLOCK_SIZE + offset % BLOCK_SIZE..)
    }

    /// The word at an offset from the stack pointer, unless it lies beyond the copy.
    pub(crate) fn word_at(&self, offset: usize, width: Width) -> Option<u64> {
        let size = usize::from(width.bytes());
        if offset.checked_add(size)? > self.length {
            return None;
        }
        if offset % BLOCK_SIZE + size <= BLOCK_SIZE {
            return word_at(self.bytes_from(offset)?, 0, width);
        }

        // An unaligned word may lie in two blocks.
        let mut word = [0; size_of::<u64>()];
        for (index, byte) in word[..size].iter_mut().enumerate() {
            *byte = *self.bytes_from(offset + index)?.first()?;
        }
        Some(u64::from_le_bytes(word))
    }
}

/// The stacks that later samples of one CPU are compared with, by thread.
#[derive(Debug, Default)]
pub(crate) struct Bases(FxHashMap<i32, Base>);

impl Bases {
    /// Copies a record out of the ring buffer, if it is a sample.
    pub(crate) fn hold(
        &mut self,
        record: &[u8],
        attribute: &Attribute,
        facts: &Facts,
    ) -> Option<HeldSample> {
        let sample = RawSample::parse_if_sample(record, attribute)?;
        let event = sample.event_in(record)?;
        let record = sample.without_stack(record)?;

        // The address only lines a stack up with its base. A kernel thread has neither.
        let start = stack_pointer(&sample, attribute, facts).unwrap_or_default();
        let (stack, added_by_stack) = self.hold_stack(sample.tid, start, sample.stack);

        Some(HeldSample {
            time: sample.time,
            added_size: size_of::<HeldSample>() + record.len() + added_by_stack,
            record: Arc::new(record),
            event,
            stack,
        })
    }

    /// Returns the stack, and how many of its bytes had to be copied.
    fn hold_stack(
        &mut self,
        thread: i32,
        start: RuntimeAddress,
        bytes: &[u8],
    ) -> (HeldStack, usize) {
        if let Some(base) = self.0.get(&thread)
            && let Some(stack) = HeldStack::sharing(start, bytes, base)
        {
            let copied = stack.changed.capacity();
            return (stack, copied);
        }

        if self.0.len() >= MAX_BASES {
            self.0.clear();
        }
        let base = Base {
            start,
            bytes: bytes.into(),
        };
        self.0.insert(thread, base.clone());
        (HeldStack::unchanged(start, bytes.len(), base), bytes.len())
    }
}

fn stack_pointer(
    sample: &RawSample<'_>,
    attribute: &Attribute,
    facts: &Facts,
) -> Option<RuntimeAddress> {
    let registers = SampledRegisters {
        mask: attribute.register_mask,
        words: sample.user_registers,
    };
    let bit = facts.perf_bit(facts.stack_pointer)?;
    registers.get(bit).map(RuntimeAddress)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREAD: i32 = 1;

    /// A copy of a stack whose bytes depend only on their addresses.
    fn copy_of(addresses: Range<u64>) -> Vec<u8> {
        addresses.map(|address| (address % 251) as u8).collect()
    }

    fn assert_reads_as(held: &HeldStack, bytes: &[u8]) {
        for offset in (0..bytes.len() + 2 * BLOCK_SIZE).chain([usize::MAX]) {
            for width in [Width::Bits32, Width::Bits64] {
                let expected = word_at(bytes, offset, width);
                assert_eq!(held.word_at(offset, width), expected, "at {offset}");
            }
        }
    }

    #[test]
    fn a_held_stack_reads_as_the_copy_did() {
        let mut bases = Bases::default();
        let copies = [
            1000..5000,
            900..5000,
            1997..5000,
            1000..4000,
            1500..5500,
            0..0,
            0..5,
            0..16384,
            0..20000,
        ];

        for addresses in copies {
            let start = RuntimeAddress(addresses.start);
            let mut bytes = copy_of(addresses);

            for changed in [0, 255, 1024, bytes.len().wrapping_sub(1)] {
                if let Some(byte) = bytes.get_mut(changed) {
                    *byte ^= 0xff;
                }
                let (held, _) = bases.hold_stack(THREAD, start, &bytes);
                assert_reads_as(&held, &bytes);
            }
        }
    }

    #[test]
    fn only_the_blocks_that_differ_are_copied() {
        let mut bases = Bases::default();
        let mut copied =
            |start, bytes: &[u8]| bases.hold_stack(THREAD, RuntimeAddress(start), bytes).1;
        let mut changed_deep_down = copy_of(1000..9000);
        changed_deep_down[7000] ^= 1;

        assert_eq!(copied(1000, &copy_of(1000..9000)), 8000);
        assert_eq!(copied(1000, &copy_of(1000..9000)), 0);
        assert_eq!(copied(2000, &copy_of(2000..9000)), 0);
        assert_eq!(copied(900, &copy_of(900..9000)), BLOCK_SIZE);
        assert_eq!(copied(1000, &changed_deep_down), BLOCK_SIZE);
    }
}
