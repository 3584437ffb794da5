//! Says which events a hist trigger can count or sum up, and spares those the thread's name.

use super::{Planted, names};
use crate::event::{Field, Mechanism};

/// What a trigger or its filter calls, beside the tracer's own functions. A kprobe on one of these
/// would count each such call as a miss.
const CALLED_BY_TRIGGERS: [&str; 5] = ["bcmp", "memcmp", "memcpy", "memset", "strncmp"];

impl Planted {
    /// Whether a trigger would count each hit, and cause none.
    pub(in crate::tracefs) fn suits_triggers(&self) -> bool {
        // Someone else's kprobe may be given by an address, which could be in any function.
        self.has_small_records() && !self.is_foreign_kprobe && !self.is_called_by_triggers()
    }

    fn is_called_by_triggers(&self) -> bool {
        let mut places = self.definitions.iter().map(|probe| probe.place.to_string());
        let is_called = |place: String| CALLED_BY_TRIGGERS.iter().any(|name| place.contains(name));

        self.mechanism == Mechanism::Kprobe && places.any(is_called)
    }

    /// Whether every hit fits in a record. The kernel runs no trigger for one that does not.
    fn has_small_records(&self) -> bool {
        let mut fields = self.definitions.iter().flat_map(|probe| &probe.fields);
        let has_strings = fields.any(|field| field.strings_in_memory() > 0);

        !has_strings && !self.has_windows() && !self.may_exceed_page()
    }

    /// Whether each record that passes the kernel's filter is a hit, with no need of another.
    pub(in crate::tracefs) fn is_self_contained(&self) -> bool {
        self.entry.is_none() && self.course.is_none() && !self.is_tested_by_reader()
    }

    fn is_tested_by_reader(&self) -> bool {
        let tests_guarded_fields = self.selection.condition.is_some() && !self.guards.is_empty();
        tests_guarded_fields || self.selection.needs_reader(&self.fields)
    }

    /// Has its probes not fetch `$comm`, which costs more than all their numbers. Unless a table
    /// sums up the hits, the reader then follows the names of threads, to know a command's exec.
    pub(in crate::tracefs) fn leave_out_comm(&mut self) {
        // The reader finds the end of other strings by this one, and a condition may test it.
        if self.is_tested_by_reader() || !self.fields.iter().all(Field::is_number) {
            return;
        }

        for probe in &mut self.definitions {
            let is_comm = |field: &Field| field.name.as_deref() == Some(names::COMM);
            probe.fields.retain(|field| !is_comm(field));
        }
    }
}
