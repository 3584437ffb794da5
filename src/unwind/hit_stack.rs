//! The call chain of a hit in a live trace.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{End, Frame};

/// The call chain of a hit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stack {
    /// Its frames, the innermost first.
    pub frames: Vec<Frame>,
    /// Why it ends where it does.
    pub end: End,
    /// Stacks with the same serial are equal, so a summary need not look at their frames. Equal
    /// stacks may have different serials, or none.
    #[cfg_attr(not(feature = "report"), expect(dead_code))]
    pub(crate) serial: Option<usize>,
}

impl Stack {
    pub(crate) fn new(frames: Vec<Frame>, end: End) -> Self {
        Self {
            frames,
            end,
            serial: None,
        }
    }

    /// Gives it a serial that no other stack of any trace has had.
    pub(crate) fn with_serial(self) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);

        let advance = |serial: usize| serial.checked_add(1);
        let serial = NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance);
        Self {
            serial: serial.ok(),
            ..self
        }
    }

    /// An estimate of the bytes that it takes.
    pub(super) fn size(&self) -> usize {
        let frame_size = |frame: &Frame| {
            let symbol = frame.symbol.as_deref().unwrap_or_default();
            size_of::<Frame>() + symbol.len()
        };
        size_of::<Self>() + self.frames.iter().map(frame_size).sum::<usize>()
    }
}

impl Clone for Stack {
    /// The copy's frames can be changed, so it does not keep the serial.
    fn clone(&self) -> Self {
        Self::new(self.frames.clone(), self.end)
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.frames == other.frames && self.end == other.end
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.frames.hash(state);
        self.end.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_equal_and_has_no_serial() {
        let stack = Stack::new(Vec::new(), End::Complete).with_serial();
        let copy = stack.clone();

        assert_eq!(copy, stack);
        assert!(stack.serial.is_some() && copy.serial.is_none());
    }
}
