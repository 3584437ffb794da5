//! Where one event's records have each value, and which of its hits are kept.

use super::calls::{Call, Trampolines};
use super::column::{Column, Firings, string_in};
use super::kallsyms::Kallsyms;
use super::system_calls::RawSystemCall;
use super::waypoints::WaypointLayout;
use super::window::Text;
use crate::base::address::RuntimeAddress;
use crate::base::glob::Glob;
use crate::event::schema::Slot;
use crate::event::{Condition, Departure, FetchType, Literal, Operator, Subject, Test};
use crate::tracefs::digits::push_hex;
use crate::tracefs::hit::Hit;
use crate::tracefs::stream::Content;

/// How one event's records become hits.
#[derive(Debug)]
pub(crate) struct Layout {
    /// The latest hit. The next is written over it, to save allocations.
    pub(crate) hit: Hit,
    /// The user's fields, including those that only the condition needs.
    pub(crate) columns: Vec<Column>,
    /// The condition, unless the kernel's filter has tested all of it.
    pub(crate) condition: Option<Condition<ReaderTest>>,
    /// Whether the event fires in the kernel, and not in a program.
    pub(crate) is_kernel: bool,
    /// Whether its records come from perf, and not from ftrace.
    pub(crate) is_sampled: bool,
    /// Whether its records come from the buffer that has no pid filter, and all of them are wanted.
    pub(crate) is_unscoped: bool,
    /// Whether a table sums up its hits. The kernel's filter then keeps to the scope by itself.
    pub(crate) is_summed: bool,
    pub(crate) comm: Option<Slot>,
    pub(crate) stack_pointer: Option<Slot>,
    /// `__probe_ip`, or `__probe_ret_ip` and `__probe_func`. A tracepoint has none of them.
    pub(crate) location: Vec<Slot>,
    /// For a kretprobe, the caller to show if `__probe_ret_ip` is the trampoline.
    pub(crate) returns_to: Option<Slot>,
    /// It is set if the number of a system call is shown, and depends on who made the call.
    pub(crate) raw_system_call: Option<RawSystemCall>,
    /// For the root of a tree, the result register.
    pub(crate) result: Option<Slot>,
    /// For a return probe that is paired, the event at its entry.
    pub(crate) entry: Option<EntryLayout>,
    /// For calls that are followed without a return probe, their waypoints.
    pub(crate) waypoints: Option<WaypointLayout>,
}

/// One comparison of a condition.
#[derive(Debug)]
pub(crate) struct ReaderTest {
    pub(crate) test: Test,
    /// For the operator `~`, the compiled pattern.
    pub(crate) glob: Option<Glob>,
}

/// The event that is planted beside a return probe, at the function's entry.
#[derive(Debug)]
pub(crate) struct EntryLayout {
    pub(crate) stack_pointer: Slot,
    /// The return address, if stacks or `$caller` need it.
    pub(crate) caller: Option<Slot>,
    /// How many bytes the return instruction pops off the stack.
    pub(crate) popped: u8,
    /// Whether a hit has values from the entry, and so cannot be shown without it.
    pub(crate) is_needed: bool,
    /// Whether it is the entry of a uretprobe whose every return should be recorded.
    pub(crate) audits_returns: bool,
}

impl EntryLayout {
    /// The stack pointer that the return probe will see for this entry's call.
    pub(super) fn stack_pointer_at_return(&self, record: &[u8]) -> Option<RuntimeAddress> {
        let at_entry = RuntimeAddress(self.stack_pointer.word(record)?);
        Some(at_entry.plus(self.popped.into()))
    }

    pub(super) fn return_address(&self, record: &[u8]) -> Option<RuntimeAddress> {
        self.caller.as_ref()?.word(record).map(RuntimeAddress)
    }
}

impl Layout {
    /// Whether some field is an address in a program's code.
    pub(crate) fn points_to_user_code(&self) -> bool {
        !self.is_kernel && self.columns.iter().any(|column| column.field.names_code())
    }

    /// Whether a call may end in another function, whose returns are hits only for some callers.
    pub(crate) fn has_tail_callees(&self) -> bool {
        let mut points = self.waypoints.iter().flat_map(|each| &each.points);
        points.any(|point| point.step.departure == Some(Departure::CalleeReturn))
    }

    /// Whether some field is shown with the name of a symbol.
    pub(crate) fn has_symbols(&self) -> bool {
        self.columns.iter().any(|column| match &column.field.ty {
            _ if column.field.names_code() => true,
            Some(FetchType::Array(element, _)) => **element == FetchType::Symbol,
            ty => *ty == Some(FetchType::Symbol),
        })
    }

    /// Whether a record of its event is meant for it. Specs that share a tracepoint may each get
    /// their records from another buffer.
    pub(super) fn reads(&self, content: &Content) -> bool {
        match content {
            Content::Sample(_) => self.is_sampled,
            Content::UnscopedEvent(_) => self.is_unscoped,
            _ => !self.is_sampled && !self.is_unscoped,
        }
    }

    pub(super) fn needs_entry(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.is_needed)
    }

    pub(super) fn stack_pointer_in(&self, record: &[u8]) -> Option<RuntimeAddress> {
        self.stack_pointer
            .as_ref()?
            .word(record)
            .map(RuntimeAddress)
    }

    pub(super) fn comm_in<'r>(&self, record: &'r [u8]) -> Option<&'r [u8]> {
        string_in(self.comm.as_ref()?.content(record)?)
    }

    /// Whether a hit passes the condition. Returns `None` if that depends on the rest of a string
    /// that was cut. The hit's thread and CPU must have been written already.
    pub(super) fn keeps(&self, firings: Firings<'_>) -> Option<bool> {
        match &self.condition {
            Some(condition) => condition.holds(&|test| self.passes(test, firings)),
            None => Some(true),
        }
    }

    fn passes(&self, reader_test: &ReaderTest, firings: Firings<'_>) -> Option<bool> {
        let test = &reader_test.test;
        let column = match test.subject {
            Subject::Field(index) => self.columns.get(index),
            _ => None,
        };

        match &test.constant {
            Literal::Number(constant) => {
                let value = match column {
                    Some(column) => column.number(firings),
                    None if test.subject == Subject::Cpu => Some(self.hit.cpu.into()),
                    None => Some(self.hit.pid.into()),
                };
                Some(value.is_some_and(|value| test.operator.holds(value, *constant)))
            }
            Literal::Subnet(subnet) => {
                let address = column.and_then(|column| column.ip_address(firings));
                let wants_match = test.operator == Operator::Equal;
                Some(address.is_some_and(|address| subnet.contains(address) == wants_match))
            }
            Literal::Text(constant) => {
                let mut buffer = Vec::new();
                let text = match column {
                    Some(column) => column.compared_text(firings, &mut buffer),
                    None => Some(Text::whole(self.hit.comm.as_bytes())),
                };

                // A string that could not be read matches nothing.
                let is_match = match text {
                    Some(text) => matches(text, constant, reader_test.glob.as_ref())?,
                    None => false,
                };
                let wants_match = test.operator != Operator::NotEqual;
                Some(is_match == wants_match)
            }
        }
    }

    /// Writes where the probe fired, as print_kprobe_event() and its kin show it. For a return
    /// probe that is `CALLER <- FUNCTION`.
    pub(super) fn write_location(
        &mut self,
        record: &[u8],
        call: Option<&Call>,
        kallsyms: &Kallsyms,
        trampolines: &Trampolines,
    ) {
        let out = &mut self.hit.location;
        if let Some(waypoints) = &self.waypoints
            && waypoints.shows_caller
        {
            return waypoints.write_location(record, call, out);
        }
        out.clear();

        let words = self.location.iter().filter_map(|slot| slot.word(record));
        for (index, address) in words.map(RuntimeAddress).enumerate() {
            let is_function = index > 0;
            if is_function {
                out.push_str(" <- ");
            }

            if !self.is_kernel {
                push_hex(out, address.0);
            } else if is_function {
                kallsyms.write_function(address, out);
            } else if trampolines.addresses.contains(&address)
                && let Some(caller) = self.returns_to.as_ref().and_then(|slot| slot.word(record))
            {
                kallsyms.write_place(RuntimeAddress(caller), out);
            } else {
                kallsyms.write_place(address, out);
            }
        }
    }
}

/// Whether a string matches the glob, or if there is none, equals the constant. Returns `None` if
/// too little of a cut string is known to tell.
fn matches(text: Text<'_>, constant: &str, glob: Option<&Glob>) -> Option<bool> {
    match glob {
        Some(glob) if text.is_cut => glob.matches_start(&String::from_utf8_lossy(text.bytes)),
        Some(glob) => Some(glob.matches(&String::from_utf8_lossy(text.bytes))),
        None if text.is_cut && constant.as_bytes().starts_with(text.bytes) => None,
        None => Some(text.bytes == constant.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stump_decides_only_what_no_rest_can_change() {
        let stump = Text {
            bytes: b"abc",
            is_cut: true,
        };
        for (constant, expected) in [
            ("ab", Some(false)),
            ("abx", Some(false)),
            ("abc", None),
            ("abcd", None),
        ] {
            assert_eq!(matches(stump, constant, None), expected, "== {constant}");
        }

        for (glob, expected) in [
            ("a*", Some(true)),
            ("*b*", Some(true)),
            ("x*", Some(false)),
            ("a?", Some(false)),
            ("a?c", None),
            ("*c", None),
            ("*z*", None),
            ("abcd*", None),
        ] {
            assert_eq!(
                matches(stump, glob, Some(&Glob::plain(glob))),
                expected,
                "~ {glob}"
            );
        }
    }
}
