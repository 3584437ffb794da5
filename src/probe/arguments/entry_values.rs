//! The values that `%return` and `%exit` show as they were at the function's entry.
//!
//! By the time a function returns, its parameters are gone. So they are placed as for a probe on
//! the entry, and marked [`Moment::Entry`]. A trace then plants that second probe and pairs the
//! hits. A new enough kernel can save plain registers by itself.

use super::naming::Candidate;
use super::{Fetcher, bad_spec};
use crate::Remedy;
use crate::arch::Feature;
use crate::base::finding::Finding;
use crate::event::{Destination, Fetch, Mechanism, Moment};
use crate::probe::resolve::Site;
use crate::probe::spec::{Argument, Operand, Root};

impl<'s, 'a> Fetcher<'s, 'a> {
    /// Says where the call began, if probes on its exits will fetch the values.
    pub(crate) fn entered_at(self, call_entry: Option<&'s Site<'a>>) -> Self {
        Self { call_entry, ..self }
    }

    /// Whether the probe is for `%return` or `%exit`.
    pub(super) fn ends_call(&self) -> bool {
        self.is_return || self.call_entry.is_some()
    }

    /// Whether the probe is for a `%return` that probes on the exits carry out.
    pub(super) fn returns_by_exits(&self) -> bool {
        self.is_return && self.call_entry.is_some()
    }

    /// Only a trace can pair `%exit` with its entry. `value` is what needs that.
    pub(super) fn check_exit_can_be_paired(&self, value: &str) -> Result<(), Finding> {
        if self.is_return || self.destination == Destination::Trace {
            return Ok(());
        }

        let message = format!("for {value}, each exit must be paired with its entry");
        Err(bad_spec(message).with(Remedy::Trace))
    }

    /// The same call, as a probe on the entry sees it.
    fn at_entry(&self) -> Self {
        Self {
            site: self.call_entry.unwrap_or(self.site),
            call_entry: None,
            is_return: false,
            findings: Vec::new(),
            ..*self
        }
    }

    /// Whether the probe ends a call, and the operand is something that it takes from the entry.
    pub(super) fn is_entry_value(&self, operand: &Operand) -> bool {
        if !self.ends_call() {
            return false;
        }

        // A definition for `%exit` has a parameter as it is at the exit.
        let has_parameters = self.is_return || self.destination == Destination::Trace;
        let starts_at_argn = |fetch: &Fetch| matches!(fetch.root().0, Fetch::Parameter(_));
        match operand {
            Operand::Parameters => has_parameters,
            Operand::Caller => self.is_return && self.destination == Destination::Trace,
            Operand::Raw(fetch, _) => starts_at_argn(fetch),
            Operand::Access(access) => match &access.root {
                Root::Raw(fetch) => starts_at_argn(fetch),
                Root::Variable(name) => has_parameters && self.is_parameter(name),
                Root::ReturnValue => false,
            },
            Operand::Variables | Operand::Latency => false,
        }
    }

    /// Whether a name is that of a parameter, or of a member that is reached through `this`.
    fn is_parameter(&self, name: &str) -> bool {
        // If the scopes cannot be read, the lookup of the name fails next and reports why.
        let Ok(scopes) = self.at_entry().scopes() else {
            return false;
        };

        let mut parameters = scopes
            .iter()
            .flatten()
            .filter(|variable| variable.is_parameter);
        parameters.any(|parameter| parameter.name == name || parameter.is_this_with_member(name))
    }

    /// The fields for an argument, as they are fetched at the entry.
    pub(super) fn entry_values(&mut self, argument: &Argument) -> Result<Vec<Candidate>, Finding> {
        self.check_exit_can_be_paired("$argN")?;

        let mut entry = self.at_entry();
        let mut candidates = entry.fields_of(argument)?;

        for candidate in &mut candidates {
            candidate.field.moment = Moment::Entry;
        }
        self.findings.extend(entry.findings);
        Ok(candidates)
    }

    /// Rewrites the entry values as `$argN`, which a kretprobe saves at the entry from Linux 6.9.
    /// It would follow a pointer only on return, so this is done only if every entry value is a
    /// whole register. If one is not, a probe on the entry is needed anyway.
    pub(super) fn leave_entry_values_to_kernel(&self, candidates: &mut [Candidate]) {
        // A file's name must be read at the entry, where `$latency` needs a probe anyway.
        let fields = || candidates.iter().map(|candidate| &candidate.field);
        if fields().any(|field| field.file_name.is_some())
            && fields().any(|field| field.moment == Moment::Span)
        {
            return;
        }

        let entry_fields: Vec<_> = candidates
            .iter_mut()
            .map(|candidate| &mut candidate.field)
            .filter(|field| field.moment == Moment::Entry)
            .collect();
        if entry_fields.is_empty() || !self.kernel_saves_arguments() {
            return;
        }

        let numbers: Option<Vec<u64>> = entry_fields
            .iter()
            .map(|field| self.argument_number(&field.fetch))
            .collect();
        let Some(numbers) = numbers else {
            return;
        };

        for (field, number) in entry_fields.into_iter().zip(numbers) {
            field.fetch = Fetch::Parameter(number);
            field.spelling = None;
            field.moment = Moment::Hit;
        }
    }

    pub(super) fn kernel_saves_arguments(&self) -> bool {
        self.is_return
            && self.mechanism == Mechanism::Kprobe
            && !matches!(
                self.destination,
                Destination::Bpftrace | Destination::Attach
            )
            && self.target.profile.has(Feature::EntryArgsAtReturn) == Some(true)
    }

    /// The N of the `$argN` that gives the same value as a fetch.
    pub(super) fn argument_number(&self, fetch: &Fetch) -> Option<u64> {
        match fetch {
            Fetch::Parameter(number) => Some(*number),
            Fetch::Register(name) => {
                let facts = self.binary.facts();
                let mut registers = self.convention().registers.iter();
                let index =
                    registers.position(|&register| facts.tracefs_name(register) == Some(name))?;
                Some(index as u64 + 1)
            }
            _ => None,
        }
    }

    /// How to fetch the return address before the return probe replaces it, if that is possible.
    pub(crate) fn caller_at_entry(&self) -> Option<Fetch> {
        let field = self.at_entry().caller_field(None).ok()?;
        Some(field.fetch)
    }
}
