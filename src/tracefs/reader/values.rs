//! Writes a hit's values, and names its numbers: constants, files and the kernel's functions.

use super::calls::{Call, Calls, Trampolines};
use super::column::{Column, Firings};
use super::kallsyms::Kallsyms;
use super::layout::Layout;
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;
use crate::event::Meaning;
use crate::tracefs::digits::push_decimal;
use crate::tracefs::hit::Value;
use crate::tracefs::quoting::push_lossless;

/// What `$caller` shows if a trampoline hides the return address, and we never saw the real one.
const UNKNOWN: &str = "(unknown)";

/// What it takes, beside the records, to show the values of one hit.
pub(super) struct Namer<'n> {
    pub(super) kallsyms: &'n Kallsyms,
    pub(super) trampolines: &'n Trampolines,
    /// The calls that are still under way.
    pub(super) calls: &'n Calls,
    /// The call that this hit ends, if it is a paired return.
    pub(super) call: Option<&'n Call>,
    pub(super) thread: u32,
    /// Whether the thread is known to number its system calls as the kernel does.
    pub(super) is_native: bool,
    pub(super) stack_pointer: RuntimeAddress,
}

impl Namer<'_> {
    /// Writes the shown fields into the layout's hit.
    ///
    /// Only an unwinder can name a program's addresses, so those are listed in `user_code`.
    pub(super) fn write_values(
        &self,
        layout: &mut Layout,
        firings: Firings<'_>,
        user_code: &mut Vec<(usize, FrameAddress)>,
    ) {
        let hit = &mut layout.hit;
        hit.cut.clear();
        user_code.clear();

        let shown = layout.columns.iter().filter(|column| column.field.is_shown);
        for (position, column) in shown.enumerate() {
            let (field_name, value) = &mut hit.arguments[position];
            if column.is_cut(firings) {
                hit.cut.push(field_name.clone());
            }

            let is_caller = column.field.meaning == Meaning::ReturnAddress;
            let number = self.number(column, firings);
            *value = if is_caller && number.is_none() {
                Value::Other(UNKNOWN.into())
            } else {
                column.value(firings, number, self.kallsyms, value.take_buffer())
            };

            let name = &mut hit.names[position];
            name.clear();
            let Some(number) = number else { continue };
            let address = RuntimeAddress(number as u64);
            let pc = if is_caller {
                FrameAddress::Returning(address)
            } else {
                FrameAddress::Interrupted(address)
            };

            if column.field.meaning == Meaning::BigEndian16 {
                push_decimal(name, (number as u16).swap_bytes(), 0);
            } else if let Some(file) = column.name_of_file(firings, number) {
                push_lossless(name, file);
            } else if column.field.is_raw_system_call() && !self.is_native {
                // A 32-bit program has other numbers for its system calls.
            } else if !column.field.names_code() {
                column.write_constant_name(number, layout.is_kernel, name);
            } else if layout.is_kernel {
                self.kallsyms.write_name(pc, name);
            } else {
                user_code.push((position, pc));
            }
        }
    }

    /// A column's number, if it has one. For `$caller` it is the real return address, even where
    /// a return probe has put its trampoline there.
    fn number(&self, column: &Column, firings: Firings<'_>) -> Option<i128> {
        if !column.field.is_number() {
            return None;
        }

        let number = column.number(firings)?;
        if column.field.meaning != Meaning::ReturnAddress {
            return Some(number);
        }

        let fetched = RuntimeAddress(number as u64);
        let caller = match self.call {
            Some(call) => call.caller,
            None => {
                self.trampolines
                    .real_caller(fetched, self.thread, self.stack_pointer, self.calls)
            }
        };
        Some(caller?.0.into())
    }
}
