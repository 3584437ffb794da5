//! How one event's records become hits.

use super::column::{Column, Firings};
use super::kallsyms::Kallsyms;
use crate::base::address::RuntimeAddress;
use crate::base::glob::Glob;
use crate::event::schema::Slot;
use crate::event::{Condition, Literal, Operator, Subject, Test};
use crate::tracefs::digits::push_hex;
use crate::tracefs::hit::Hit;

#[derive(Debug)]
pub(crate) struct Layout {
    /// The latest hit. The next is written over it.
    pub(crate) hit: Hit,
    pub(crate) columns: Vec<Column>,
    /// What the kernel's filter has not tested, each test with its glob.
    pub(crate) condition: Option<Condition<(Test, Option<Glob>)>>,
    pub(crate) is_kernel: bool,
    /// Whether its records come from perf.
    pub(crate) is_sampled: bool,
    pub(crate) comm: Option<Slot>,
    pub(crate) stack_pointer: Option<Slot>,
    /// `__probe_ip`, or `__probe_ret_ip` and `__probe_func`.
    pub(crate) place: Vec<Slot>,
    pub(crate) entry: Option<EntryLayout>,
}

/// The event that is planted beside a return probe, at its entry.
#[derive(Debug)]
pub(crate) struct EntryLayout {
    pub(crate) stack_pointer: Slot,
    pub(crate) caller: Option<Slot>,
    /// What the return pops off the stack.
    pub(crate) popped: u8,
    /// Whether a hit has values from it.
    pub(crate) is_needed: bool,
}

impl Layout {
    pub(super) fn keeps(&self, firings: Firings<'_>) -> bool {
        let passes = |(Test { subject, operator, constant }, glob): &(Test, Option<Glob>)| {
            let column = if let Subject::Field(index) = subject { self.columns.get(*index) } else { None };
            match constant {
                Literal::Number(constant) => {
                    let own = if *subject == Subject::Cpu { self.hit.cpu } else { self.hit.pid };
                    let value = column.map_or(Some(own.into()), |column| column.number(firings));
                    value.is_some_and(|value| operator.holds(value, *constant))
                }
                Literal::Text(constant) => {
                    let text = column.map_or(Some(self.hit.comm.as_bytes()), |column| column.text(firings));
                    match glob {
                        Some(glob) => text.is_some_and(|text| glob.matches(&String::from_utf8_lossy(text))),
                        None => (text == Some(constant.as_bytes())) == (*operator == Operator::Equal),
                    }
                }
            }
        };
        self.condition.as_ref().is_none_or(|condition| condition.holds(&passes))
    }

    /// As print_kprobe_event() and its kin show it.
    pub(super) fn write_location(&mut self, record: &[u8], kallsyms: &Kallsyms) {
        let out = &mut self.hit.location;
        out.clear();
        for (index, address) in
            self.place.iter().filter_map(|slot| slot.word(record)).map(RuntimeAddress).enumerate()
        {
            out.push_str(if index == 0 { "" } else { " <- " });
            match (self.is_kernel, index) {
                (true, 0) => kallsyms.write_place(address, out),
                (true, _) => kallsyms.write_function(address, out),
                (false, _) => push_hex(out, address.0),
            }
        }
    }
}
