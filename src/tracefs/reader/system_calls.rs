//! Tells whether a record of `raw_syscalls` is from a 64-bit program.
//!
//! A 32-bit program has other numbers for its system calls, and the record does not say whose it
//! is. So a number is named only on evidence: a register that uses more than 32 bits, the way in
//! which the thread's exec returned, or else the program's file in /proc.

use super::threads::Threads;
use crate::event::Field;
use crate::event::schema::{Schema, Slot, little_endian};

/// Where the records of such an event have their evidence.
#[derive(Debug)]
pub(crate) struct RawSystemCall {
    /// The six argument registers. `sys_exit` has none, and its result is extended to 64 bits.
    arguments: Option<Slot>,
}

impl RawSystemCall {
    /// Returns `None` unless one of the fields shows the number of a call that may be a 32-bit one.
    pub(crate) fn of(fields: &[Field], schema: &Schema) -> Option<Self> {
        let is_shown_call = |field: &Field| field.is_shown && field.is_raw_system_call();

        fields.iter().any(is_shown_call).then(|| Self {
            arguments: schema.slot("args").cloned(),
        })
    }

    pub(super) fn is_native(&self, record: &[u8], thread: u32, threads: &mut Threads) -> bool {
        if self.arguments.is_some() {
            threads.note_call(thread);
        }

        let arguments = self.arguments.as_ref().and_then(|it| it.content(record));
        let registers = arguments.unwrap_or_default().chunks(size_of::<u64>());

        // A negative number of 32 bits may have been extended.
        let is_wide =
            |word: u64| u32::try_from(word).is_err() && i32::try_from(word as i64).is_err();
        threads.is_64_bit(thread, registers.filter_map(little_endian).any(is_wide))
    }
}
