//! The bytes that a function has written by its return, as in `buf:bytes[$retval]`.
//!
//! The pointer is known only at the entry, and the bytes exist only at the return. A reader cannot
//! join those two, since the memory has moved on by the time it sees the hit. So the kernel must
//! keep the pointer, which only a kretprobe does: from Linux 6.9 it saves `$argN` at the entry, and
//! follows it at the return. The same serves `$retval:bytes[size]`, where it keeps the length.

use super::naming::Candidate;
use super::views::form_of;
use super::{Fetcher, bad_spec, unavailable};
use crate::base::finding::{Code, Finding};
use crate::base::remedy::Remedy;
use crate::event::{Destination, Fetch, Field, Mechanism, Moment};
use crate::probe::spec::{Argument, Cast, Length, View};

impl Fetcher<'_, '_> {
    /// The field for `:bytes[LEN]` if only one of its two values is from the entry. For any other
    /// argument it is `None`.
    pub(super) fn bytes_at_return(
        &mut self,
        argument: &Argument,
    ) -> Result<Option<Candidate>, Finding> {
        let Some(Cast::View(view @ View::Bytes(length))) = &argument.cast else {
            return Ok(None);
        };

        let is_from_entry = self.is_entry_value(&argument.operand);
        match length {
            Length::Value(length) if self.is_entry_value(&length.operand) != is_from_entry => {}
            _ => {
                if is_from_entry && self.destination == Destination::Trace {
                    self.findings.push(bytes_are_from_entry(argument));
                }
                return Ok(None);
            }
        }
        self.check_entry_is_kept(argument)?;

        // The data is placed with any constant length, which the real one then replaces.
        let data = Argument {
            cast: Some(Cast::View(View::Bytes(Length::Constant(1)))),
            ..argument.clone()
        };
        let candidates = if is_from_entry {
            self.entry_values(&data)?
        } else {
            self.fields_of(&data)?
        };
        let Some(mut candidate) = candidates.into_iter().next() else {
            return Err(bad_spec(format!("{argument} has no value")));
        };

        self.move_to_return(&mut candidate.field, 1, argument)?;
        candidate.field.form = form_of(view, |length| {
            let mut field = self.first_field_of(length)?;
            self.move_to_return(&mut field, 0, argument)?;
            Ok(field)
        })?;
        Ok(Some(candidate))
    }

    /// Refuses a probe for which the kernel keeps nothing from the entry.
    fn check_entry_is_kept(&self, argument: &Argument) -> Result<(), Finding> {
        if self.destination != Destination::Trace {
            return Err(bad_spec(format!(
                "a definition cannot give {argument}: the kernel cannot cut bytes to a length"
            ))
            .with(Remedy::Trace));
        }

        let cause = if self.mechanism == Mechanism::Uprobe {
            "a uprobe keeps no parameter until the return"
        } else if self.call_entry.is_some() {
            "only the kretprobe of %return keeps a parameter until the return"
        } else if !self.kernel_saves_arguments() {
            "a kretprobe keeps a parameter until the return only from Linux 6.9"
        } else {
            return Ok(());
        };
        Err(cannot_read_at_return(argument, cause))
    }

    /// Has the kretprobe fetch an entry value from the `$argN` that it has saved. The fetch may
    /// read memory `reads` times. A further read would get what the function has left there, and
    /// not the value of the entry.
    fn move_to_return(
        &self,
        field: &mut Field,
        reads: usize,
        argument: &Argument,
    ) -> Result<(), Finding> {
        if field.moment != Moment::Entry {
            return Ok(());
        }

        let (root, depth) = field.fetch.root();
        let Some(number) = self.argument_number(root).filter(|_| depth <= reads) else {
            let cause = "a kretprobe keeps only the parameters that are in registers, \
                         and nothing that they point to";
            return Err(cannot_read_at_return(argument, cause));
        };

        field.fetch = field.fetch.with_root(Fetch::Parameter(number));
        field.spelling = None;
        field.moment = Moment::Hit;
        Ok(())
    }
}

fn cannot_read_at_return(argument: &Argument, cause: &str) -> Finding {
    unavailable(format!(
        "{argument} cannot be read at the return: {cause}; probe a line after the bytes are \
         written, in this function or its caller, and name the variables there"
    ))
}

/// Without this, the old content of a buffer could be taken for the function's result.
fn bytes_are_from_entry(argument: &Argument) -> Finding {
    let message = format!(
        "{argument} shows the bytes as they were at the entry; \
         only :bytes[$retval] reads a parameter's bytes at the return"
    );
    Finding::warning(Code::Variable, message)
}
