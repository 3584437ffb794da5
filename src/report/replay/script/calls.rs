//! The calls that have begun and not yet returned.
//!
//! As in a live trace, a call is known by its thread and its stack pointer. So recursion needs no
//! counting, and a call that `longjmp` abandons is replaced by the next one at the same depth.

use std::time::Duration;

use crate::tracefs::{Beginning, Pending, Value};

/// About how many bytes a call takes, beside its text.
const CALL_SIZE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallId {
    /// The index of the event.
    pub(super) event: usize,
    pub(super) thread: u32,
    /// The stack pointer as it will be once the call has returned.
    pub(super) stack_pointer: i128,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) time: Duration,
    /// The values that were fetched at the entry.
    pub(super) values: Vec<Value>,
    /// The length of the entry's text.
    pub(super) length: usize,
}

impl Beginning for Call {
    type Time = Duration;

    fn time(&self) -> Duration {
        self.time
    }

    fn size(&self) -> usize {
        CALL_SIZE + self.length + self.values.len() * size_of::<Value>()
    }
}

pub(super) type Calls = Pending<CallId, Call>;
