//! Turns a spec's arguments into the fields of an event, at one site.
//!
//! A [`Fetcher`] takes an argument such as `file->f_flags` through these steps:
//!
//! | Step | Files |
//! |---|---|
//! | Find the variables in scope, and the one that the name means | `scope`, `lookup` |
//! | Work out where it really is | `placement`, `convention`, `single_location`, `llvm_entry` |
//! | Warn where the DWARF is known to be false | `stale`, `split_sum` |
//! | Follow the members, indexes and casts | `access`, `object`, `structs` |
//! | Know the classes of the standard libraries | `string_classes`, `short_strings`, `slices` |
//! | Choose the type that shows the value | `read`, `views`, `returned_bytes` |
//! | Write its location as a fetch argument | `lower`, `frame`, `static_data` |
//! | Name the field, and check the kernel's limits | `naming`, `limits` |
//!
//! Most other files each serve one special kind of value, such as `current` or an SDT argument.

mod access;
mod after_return;
mod condition;
mod constant;
mod convention;
mod current;
mod distant;
mod entry_values;
mod existing;
mod file_name;
mod frame;
mod go_results;
mod held;
mod labels;
mod limits;
mod llvm_entry;
mod lookup;
mod lower;
mod member_hints;
mod naming;
mod object;
mod placement;
mod prologue;
mod raw;
mod read;
mod return_value;
mod returned_bytes;
mod scope;
mod sdt;
mod short_strings;
mod single_location;
mod slices;
mod split_sum;
mod stale;
mod static_data;
mod string_classes;
mod structs;
mod syscall;
#[cfg(test)]
mod tests;
mod views;

use access::Accessed;
use condition::Requested;
pub(crate) use distant::distant_event;
pub(crate) use existing::existing_event;
pub use held::HeldVariable;
use naming::{Candidate, Origin};
pub(crate) use prologue::move_past_prologue;
use scope::VariableSet;
pub use scope::VisibleVariable;

use crate::arch::Register;
use crate::base::finding::{Code, Finding};
use crate::base::remedy::Remedy;
use crate::binary::{Binary, Target};
use crate::debuginfo::dwarf::{Base, Location, Sum};
use crate::event::{
    Destination, Fetch, FetchType, Field, Meaning, Mechanism, Moment, Notation, Selection,
};
use crate::probe::resolve::{Route, Site};
use crate::probe::spec::{Argument, Cast, Operand, ProbeSpec, Trigger};

/// Why a value cannot be fetched. It is a clause, which the caller puts after the value's name.
type Reason = String;

/// The refusal of an argument that is wrong at any site.
fn bad_spec(message: impl Into<String>) -> Finding {
    Finding::error(Code::BadSpec, message)
}

/// The refusal of a value that cannot be had at this site.
fn unavailable(message: impl Into<String>) -> Finding {
    let message = message.into();
    let (cause, remedy) = Remedy::split_off_members(&message);

    Finding::error(Code::Variable, cause).with(remedy)
}

/// The warning for one value of a set, such as `$params`, that the event goes without.
fn left_out(name: &str, why: &str) -> Finding {
    Finding::warning(Code::Variable, format!("{name} is left out: {why}"))
}

/// The location of a value that a register holds.
fn in_register(register: Register) -> Location {
    Location::Value(Sum::new(Base::Register(register), 0))
}

/// Works out how to fetch values at one site.
pub(crate) struct Fetcher<'s, 'a> {
    target: &'s Target<'a>,
    site: &'s Site<'a>,
    binary: &'s Binary<'a>,
    mechanism: Mechanism,
    /// Whether the values are fetched by a return probe, when the function's frame is gone.
    is_return: bool,
    /// Where the call began, if the values are fetched at its exits: for `%exit`, and for a
    /// `%return` that has no return probe.
    call_entry: Option<&'s Site<'a>>,
    /// Who will fetch the values. A trace or another tracer can do more than a tracefs line.
    destination: Destination,
    /// Whether the value at hand is to be compared, and not shown.
    is_in_condition: bool,
    /// The warnings and refusals so far.
    findings: Vec<Finding>,
}

impl<'s, 'a> Fetcher<'s, 'a> {
    pub(crate) fn new(target: &'s Target<'a>, site: &'s Site<'a>, trigger: Trigger) -> Self {
        Self {
            target,
            site,
            binary: &site.binary,
            mechanism: site.binary.mechanism,
            is_return: trigger == Trigger::Return,
            call_entry: None,
            destination: Destination::Tracefs,
            is_in_condition: false,
            findings: Vec::new(),
        }
    }

    /// The event's fields, the selection of hits that its condition makes, and the findings on
    /// both. If any finding is an error, the fields and the selection are incomplete.
    pub(crate) fn fields(
        mut self,
        spec: &ProbeSpec,
        destination: Destination,
    ) -> (Vec<Field>, Selection, Vec<Finding>) {
        self.destination = destination;
        let mut requested = self.requested_fields(spec);

        // After a refused argument, the condition would only repeat the refusal.
        let mut tests = None;
        if let Some(condition) = &spec.condition
            && !self.findings.iter().any(Finding::is_error)
        {
            match self.resolve_condition(condition, &mut requested) {
                Ok(resolved) => tests = Some(resolved),
                Err(refusal) => self.findings.push(refusal),
            }
        }

        let mut candidates: Vec<_> = requested.into_iter().map(|each| each.candidate).collect();
        self.leave_entry_values_to_kernel(&mut candidates);
        let admitted = naming::admit(
            candidates,
            &self.target.profile,
            destination,
            self.binary.facts().width,
            &mut self.findings,
        );

        let tests = tests.and_then(|tests| condition::renumbered(&tests, &admitted));
        let fields: Vec<_> = admitted.into_iter().flatten().collect();
        let selection = match tests {
            Some(tests) => Selection::new(tests, &fields),
            None => Selection::default(),
        };

        self.findings.extend(structs::check_paths_differ(&fields));
        self.findings.extend(self.risk_of_overrun(&fields));
        self.findings.dedup();
        (fields, selection, self.findings)
    }

    /// The fields that a spec's arguments ask for. An SDT marker without any gets all of its own.
    fn requested_fields<'p>(&mut self, spec: &'p ProbeSpec) -> Vec<Requested<'p>> {
        let mut requested = Vec::new();

        if let Route::SdtMarker(marker) = &self.site.route
            && spec.arguments.is_empty()
        {
            for candidate in self.marker_fields(marker) {
                requested.push(Requested {
                    candidate,
                    argument: None,
                });
            }
        }

        for argument in &spec.arguments {
            match self.fields_of(argument) {
                Ok(candidates) => {
                    for candidate in candidates {
                        // One member does not have the value of its whole struct.
                        let is_whole = candidate.field.member_path.is_none();
                        requested.push(Requested {
                            candidate,
                            argument: is_whole.then_some(argument),
                        });
                    }
                }
                Err(refusal) => self.findings.push(refusal),
            }
        }
        requested
    }

    /// The fields for one argument. Only a struct, `$params` and `$vars` give more than one.
    fn fields_of(&mut self, argument: &Argument) -> Result<Vec<Candidate>, Finding> {
        if let Some(bytes) = self.bytes_at_return(argument)? {
            return Ok(vec![bytes]);
        }
        if self.is_entry_value(&argument.operand) {
            return self.entry_values(argument);
        }

        let cast = argument.cast.as_ref();
        let mut field = match &argument.operand {
            Operand::Parameters => return self.all_variables(VariableSet::Parameters),
            Operand::Variables => return self.all_variables(VariableSet::ParametersAndLocals),
            Operand::Raw(fetch, spelling) => self.raw_field(fetch, spelling, cast)?,
            Operand::Caller => self.caller_field(cast)?,
            Operand::Latency => self.latency_field(cast)?,
            Operand::Access(access) => {
                match self.access_fields(access, cast, argument.name.as_deref())? {
                    Accessed::One(field) => *field,
                    Accessed::Members(members) => return Ok(members),
                }
            }
        };
        if let Some(Cast::View(view)) = cast {
            self.apply_view(&mut field, view)?;
        }
        self.check_type(&field)?;

        let mut origin = Origin::Expression;
        if let Some(name) = &argument.name {
            field.name = Some(name.clone());
            origin = Origin::NamedByUser;
        }
        Ok(vec![Candidate::required(field, origin)])
    }

    /// `$latency`. The kernel fetches nothing for it: the reader subtracts two timestamps.
    fn latency_field(&self, cast: Option<&Cast>) -> Result<Field, Finding> {
        if !self.ends_call() {
            let refusal = bad_spec("only a return probe has $latency; add %return to the function");
            return Err(match self.destination {
                Destination::Trace | Destination::Script => refusal,
                _ => refusal.with(Remedy::Trace),
            });
        }
        self.check_exit_can_be_paired("$latency")?;
        if cast.is_some() {
            return Err(bad_spec(
                "$latency is a number of nanoseconds, and takes no type",
            ));
        }

        let ty = FetchType::Integer(Notation::Unsigned, 64);
        Ok(Field {
            moment: Moment::Span,
            ..Field::new("latency".into(), Fetch::Immediate(0), ty)
        })
    }

    /// `$caller`, the return address of the site's function.
    fn caller_field(&mut self, cast: Option<&Cast>) -> Result<Field, Finding> {
        let refuse = |why| unavailable(format!("$caller cannot be fetched here: {why}"));
        let location = self.return_address().map_err(refuse)?;
        let fetch = self.lower(&location).map_err(refuse)?;

        if let Some(problem) = self.binary.orc_problem() {
            let doubt = format!("$caller is taken from the calling convention: {problem}");
            self.findings.push(Finding::unverified(doubt));
        }

        let ty = self
            .word_cast(cast)
            .unwrap_or(self.word_type(Notation::Hex));
        Ok(Field {
            meaning: Meaning::ReturnAddress,
            ..Field::new("caller".into(), fetch, ty)
        })
    }

    /// The integer type that is as wide as a register.
    fn word_type(&self, notation: Notation) -> FetchType {
        FetchType::Integer(notation, 8 * self.binary.facts().width.bytes())
    }

    /// The type that a cast gives to a value of which only the size, one word, is known.
    fn word_cast(&self, cast: Option<&Cast>) -> Option<FetchType> {
        match cast? {
            Cast::Type(ty) => Some(ty.clone()),
            Cast::Notation(notation) => Some(self.word_type(*notation)),
            Cast::View(view) => Some(views::recorded_type(view)),
        }
    }
}
