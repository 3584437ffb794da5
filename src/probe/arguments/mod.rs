//! Turns a spec's arguments into the fields of an event, at one site.

mod access;
mod convention;
mod frame;
mod go_results;
mod limits;
mod lookup;
mod lower;
mod naming;
mod placement;
mod raw;
mod scope;
mod sdt;
mod single_location;

use access::Object;
pub(crate) use frame::move_past_prologue;
use naming::Named;
pub use scope::VisibleVariable;

use crate::base::finding::{Code, Finding};
use crate::debuginfo::dwarf::{Base, Location, Sum};
use crate::event::{Fetch, FetchType, Field, Mechanism, Notation};
use crate::probe::resolve::{Route, Site};
use crate::probe::spec::{Access, Argument, Cast, Operand, Root, Step, Trigger};
use crate::target::{Binary, Target};

/// Why a value cannot be fetched, as a clause.
type Reason = String;

/// One site, as the place from which values are fetched.
pub(crate) struct Fetcher<'s, 'a> {
    target: &'s Target<'a>,
    site: &'s Site<'a>,
    binary: &'s Binary<'a>,
    mechanism: Mechanism,
    is_return: bool,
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
            findings: Vec::new(),
        }
    }

    /// The fields, and what there is to say about them.
    pub(crate) fn fields(mut self, arguments: &[Argument]) -> (Vec<Field>, Vec<Finding>) {
        let mut fields = Vec::new();
        if let (Route::SdtMarker(marker), []) = (&self.site.route, arguments) {
            fields = self.marker_fields(marker);
        }
        for argument in arguments {
            match self.argument(argument) {
                Ok(more) => fields.extend(more),
                Err(finding) => self.findings.push(finding),
            }
        }
        let fields =
            naming::settle(fields, &self.target.profile, self.binary.facts().width, &mut self.findings);
        self.findings.dedup();
        (fields, self.findings)
    }

    fn argument(&mut self, argument: &Argument) -> Result<Vec<Named>, Finding> {
        let cast = argument.cast.as_ref();
        let mut field = match &argument.operand {
            Operand::Parameters => return self.all_variables(true),
            Operand::Variables => return self.all_variables(false),
            Operand::Raw(fetch, spelling) => self.raw(fetch, spelling, cast)?,
            Operand::Caller => self.caller(cast)?,
            Operand::Access(access) => self.access(access, cast)?,
        };
        self.check_type(&field)?;
        field.name = argument.name.clone().or(field.name);
        Ok(vec![Named { field, is_chosen: argument.name.is_some(), is_optional: false }])
    }

    fn word(&self, notation: Notation) -> FetchType {
        FetchType::Integer(notation, 8 * self.binary.facts().width.bytes())
    }

    /// The type that a cast gives to a value of which only the size, one word, is known.
    fn word_cast(&self, cast: Option<&Cast>) -> Option<FetchType> {
        cast.map(|cast| match cast {
            Cast::Type(ty) => ty.clone(),
            Cast::Notation(notation) => self.word(*notation),
        })
    }

    fn caller(&mut self, cast: Option<&Cast>) -> Result<Field, Finding> {
        let fetch = self.return_address().and_then(|location| self.lower(&location));
        let fetch = fetch.map_err(|why| {
            Finding::error(Code::Variable, format!("$caller cannot be fetched here: {why}"))
        })?;
        if let Some(problem) = self.binary.orc_problem() {
            self.findings.push(Finding::unverified(format!(
                "$caller is taken from the calling convention: {problem}"
            )));
        }
        Ok(Field::new("caller".into(), fetch, self.word_cast(cast).unwrap_or(self.word(Notation::Hex))))
    }

    fn access(&mut self, access: &Access, cast: Option<&Cast>) -> Result<Field, Finding> {
        let refuse =
            |why: Reason| Finding::error(Code::Variable, format!("{access} cannot be fetched here: {why}"));
        let last_member = access.steps.iter().rev().find_map(|step| match step {
            Step::Member(name) | Step::Arrow(name) => name.rsplit("::").next().map(String::from),
            Step::Index(_) | Step::Deref => None,
        });
        if access.root == Root::ReturnValue && self.is_return {
            let is_typed = !access.steps.is_empty() || !matches!(cast, Some(Cast::Type(_)));
            self.findings.extend(self.doubt_about_result(is_typed));
        }
        let ((object, steps), name) = match &access.root {
            Root::Variable(name) => match self.marker_argument(name, access, cast) {
                Some(field) => return field.map_err(refuse),
                None => (
                    self.variable(name, &access.steps)?,
                    name.rsplit("::").next().map(|last| last.trim_start_matches('$').into()),
                ),
            },
            Root::ReturnValue if self.is_go_exit() => (self.variable("$retval1", &access.steps)?, None),
            Root::ReturnValue if !self.is_return => {
                return Err(Finding::error(
                    Code::BadSpec,
                    "only a return probe has $retval; add %return to the function",
                ));
            }
            // Go's return probe is refused, for a reason that says what to do.
            Root::ReturnValue if self.binary.is_go_code(self.site.address) => {
                return Ok(self.untyped_return_value(cast));
            }
            // A cast on the bare value needs no debug info.
            Root::ReturnValue if access.steps.is_empty() && matches!(cast, Some(Cast::Type(_))) => {
                return Ok(self.untyped_return_value(cast));
            }
            Root::ReturnValue => match self.return_type() {
                Err(why) if access.steps.is_empty() && why.code != Code::Variable => {
                    return Ok(self.untyped_return_value(cast));
                }
                typed => {
                    let (types, ty) = typed?;
                    let location = Location::Value(Sum::new(Base::ReturnValue, 0));
                    ((Object::new(types, ty, location), access.steps.clone()), None)
                }
            },
        };
        let length = self.length_of_string(&object, &steps, cast);
        let object = object.walk(&steps, access.user).map_err(refuse)?;
        let (fetch, ty) = self
            .read(
                &object.bytes_of_string(),
                cast.or(length.as_ref().map(|_| &Cast::Type(FetchType::String))),
                &access.to_string(),
            )
            .map_err(refuse)?;
        Ok(Field { name: last_member.or(name), length, ..Field::unnamed(fetch, Some(ty)) })
    }

    /// The length of a Go or Rust string, if the steps lead to one or to its bytes.
    fn length_of_string(
        &mut self,
        root: &Object<'s, 'a>,
        steps: &[Step],
        cast: Option<&Cast>,
    ) -> Option<Fetch> {
        let string = match (steps.split_last(), cast) {
            (Some((_, before)), Some(Cast::Type(ty))) if ty.is_string() => [steps, before],
            (_, None | Some(Cast::Type(FetchType::String))) => [steps, steps],
            _ => return None,
        };
        let length =
            string.into_iter().find_map(|steps| root.clone().walk(steps, false).ok()?.length_of_string())?;
        Some(self.read(&length, None, "its length").ok()?.0)
    }

    fn untyped_return_value(&self, cast: Option<&Cast>) -> Field {
        let ty = self.word_cast(cast);
        let is_pointed_to = ty.as_ref().is_some_and(FetchType::needs_address);
        Field::unnamed(if is_pointed_to { Fetch::ReturnValue.deref(0) } else { Fetch::ReturnValue }, ty)
    }
}
