//! Makes the field for a C expression, such as `file->f_path.dentry` or `((struct sock *)%di)->sk`.
//!
//! This finds the typed value that the expression starts from. `object` takes the steps from there,
//! and `read` makes a field of what they reach.

use super::naming::Candidate;
use super::object::{Object, Path, Space};
use super::read::Derivation;
use super::string_classes::{CountedString, Through};
use super::{Fetcher, Reason, unavailable};
use crate::base::finding::{Code, Finding};
use crate::debuginfo::dwarf::Location;
use crate::event::schema::is_status_name;
use crate::event::{Destination, Fetch, FetchType, Field, Form, Meaning};
use crate::formats::types::{Type, TypeId, Types};
use crate::probe::spec::{Access, Cast, Root, Step, View};

/// What an expression gives.
pub(super) enum Accessed {
    One(Box<Field>),
    /// The members of a struct.
    Members(Vec<Candidate>),
}

impl Accessed {
    fn one(field: Field) -> Self {
        Self::One(Box::new(field))
    }
}

impl<'s, 'a> Fetcher<'s, 'a> {
    /// The field for an expression, or those for its members if it is a struct. `name` is the one
    /// that the user gave.
    pub(super) fn access_fields(
        &mut self,
        access: &Access,
        cast: Option<&Cast>,
        name: Option<&str>,
    ) -> Result<Accessed, Finding> {
        let refuse = |why: Reason| unavailable(format!("{access} cannot be fetched here: {why}"));

        let path = match &access.root {
            Root::Variable(name) => {
                if let Some(field) = self.marker_argument(name, access, cast) {
                    return field.map(Accessed::one).map_err(refuse);
                }
                self.path_from_variable(name, &access.steps)?
            }
            Root::Raw(fetch) => Path {
                root: self.untyped_word(self.register_of(fetch)?)?,
                steps: access.steps.clone(),
            },
            Root::ReturnValue => match self.path_from_return_value(&access.steps, cast)? {
                Some(path) => path,
                None => return Ok(Accessed::one(self.untyped_return_value(cast))),
            },
        };

        let space = if access.user {
            Space::User
        } else {
            Space::AsDeclared
        };
        let own_name = default_name(access);

        if cast.is_none()
            && let Some(object) = self.whole_struct(&path, space)
        {
            let name = name.or(own_name.as_deref()).unwrap_or("arg");
            let members = self.members_of(object, name).map_err(refuse)?;
            return Ok(Accessed::Members(members));
        }

        let mut field = self
            .follow(path, space, cast, &access.to_string())
            .map_err(refuse)?;
        field.name = own_name;
        field.is_result = access.root == Root::ReturnValue
            && access
                .steps
                .iter()
                .all(|step| matches!(step, Step::Cast(_)));

        // `$retval` has no name. It, and a variable such as `err`, may hold a negative errno. Go
        // has no such custom.
        let may_be_status = field.name.as_deref().is_none_or(is_status_name)
            && !matches!(access.root, Root::Raw(_))
            && !self.binary.is_go_code(self.site.address);
        if field.meaning == Meaning::Plain && may_be_status {
            field.meaning = Meaning::Status;
        }
        Ok(Accessed::one(field))
    }

    /// The struct that a path leads to, unless it is a string. A tracer that attaches by itself
    /// gets one value for each argument, and so no structs.
    fn whole_struct(&self, path: &Path<'s, 'a>, space: Space) -> Option<Object<'s, 'a>> {
        let object = path.root.clone().walk(&path.steps, space).ok()?;
        let object = match self.slice_to_show(&object) {
            Some(slice) => slice.header,
            None => object,
        };

        let is_struct = matches!(object.underlying(), Type::Record { .. })
            && !object.is_undefined_string()
            && self.destination != Destination::Attach
            && self.counted_string(path, None).is_none();
        is_struct.then_some(object)
    }

    /// The path from `$retval`, or `None` if the bare register is to be fetched without a type.
    fn path_from_return_value(
        &mut self,
        steps: &[Step],
        cast: Option<&Cast>,
    ) -> Result<Option<Path<'s, 'a>>, Finding> {
        // A cast on the bare value needs no debug info.
        let needs_type = !steps.is_empty() || !matches!(cast, Some(Cast::Type(_)));
        if self.ends_call() {
            self.findings.extend(self.doubt_about_result(needs_type));
        }

        if self.is_go_exit() && (self.binary.dwarf().is_ok() || !self.has_go_registers()) {
            return self.path_from_variable("$retval1", steps).map(Some);
        }
        let location = self.result_location()?;

        // A check refuses any uretprobe in Go, and says what to do. A second refusal is no help.
        let is_refused = self.binary.is_go_code(self.site.address) && !self.is_go_exit();
        if is_refused || !needs_type {
            return Ok(None);
        }

        let root = if matches!(steps.first(), Some(Step::Cast(_))) {
            self.untyped_word(location)?
        } else {
            match self.return_type() {
                Ok((types, ty)) => Object::new(types, ty, location),
                // Without debug info, the register itself can still be shown.
                Err(why) if steps.is_empty() && why.code != Code::Variable => return Ok(None),
                Err(why) => return Err(why),
            }
        };
        Ok(Some(Path {
            root,
            steps: steps.to_vec(),
        }))
    }

    /// The field for what a path leads to. `label` names the value in warnings.
    pub(super) fn follow(
        &mut self,
        path: Path<'s, 'a>,
        space: Space,
        cast: Option<&Cast>,
        label: &str,
    ) -> Result<Field, Reason> {
        let string = self.counted_string(&path, cast);
        let mut object = path.root.walk(&path.steps, space)?;

        // A string that has a length is a struct, of which the characters are to be shown.
        let mut cast = cast;
        let mut length = None;
        let mut form = Form::Plain;
        if let Some(string) = string {
            form = self.form_of_string(&string)?;
            length = self.length_of(&string);
            object = string.bytes.walk(&[], space)?;
            cast = cast.or(Some(&Cast::Type(FetchType::String)));
        } else if object.is_undefined_string() {
            self.check_can_do_without_text(&object, cast, label)?;
        } else if let Some(Cast::View(View::Bytes(_))) = cast
            && let Some(slice) = self.as_slice(&object)
        {
            object = slice.elements;
        }

        let takes_address = path
            .steps
            .iter()
            .any(|step| matches!(step, Step::AddressOf));
        let derivation = if takes_address {
            Derivation::AddressTaken
        } else {
            Derivation::Named
        };

        Ok(Field {
            length,
            form,
            array_size: object.array_size(),
            ..self.read(&object, cast, derivation, label)?
        })
    }

    /// Refuses to show the text of a `std::string` that is only declared. A reference to one is
    /// shown as a pointer, with a warning.
    fn check_can_do_without_text(
        &mut self,
        object: &Object<'s, 'a>,
        cast: Option<&Cast>,
        label: &str,
    ) -> Result<(), Reason> {
        const CAUSE: &str = "the debug info only declares `std::string`; \
                             with clang, compile with -fstandalone-debug";

        match cast {
            Some(Cast::Type(ty)) if ty.is_string() => return Err(CAUSE.into()),
            None if !object.is_scalar() => return Err(CAUSE.into()),
            None if self.destination == Destination::Trace
                && object.types.is_reference(object.ty) =>
            {
                let message = format!("{label} is shown as a pointer: {CAUSE}");
                self.findings
                    .push(Finding::warning(Code::Variable, message));
            }
            _ => {}
        }
        Ok(())
    }

    /// A word that has no type of its own. It is taken for a `void *`, which a cast can change.
    fn untyped_word(&self, location: Location) -> Result<Object<'s, 'a>, Finding> {
        let types: &dyn Types<'a> = match self.binary.dwarf() {
            Ok(dwarf) => dwarf,
            Err(no_dwarf) => self
                .target
                .btf(self.binary)
                .get()
                .ok_or_else(|| no_dwarf.clone())?,
        };

        Ok(Object::new(types, Some(TypeId::pointer_to(None)), location))
    }

    /// The string with a length that a path leads to, or to whose bytes it leads.
    fn counted_string(
        &self,
        path: &Path<'s, 'a>,
        cast: Option<&Cast>,
    ) -> Option<CountedString<'s, 'a>> {
        // Only a trace can bound a string, so a line shows a reference as the pointer that it is.
        let through = match cast {
            Some(Cast::Type(ty)) if ty.is_string() => Through::AnyPointer,
            Some(_) => return None,
            None if self.destination == Destination::Trace => Through::References,
            None => Through::Nothing,
        };

        // If the steps cannot be taken, `follow` fails on them too and reports why.
        let is_go = self.binary.is_go_code(self.site.address);
        let at = |steps| path.root.clone().walk(steps, Space::AsDeclared).ok();
        let object = at(&path.steps)?;
        if let Some(string) = object.as_string(through, is_go) {
            return Some(string);
        }

        // In `name.str:string` the last step selects the bytes, so the string is one step earlier.
        let (_, steps_to_owner) = cast.and(path.steps.split_last())?;
        let owner = at(steps_to_owner)?.as_string(Through::Nothing, is_go)?;
        owner.short_form.is_none().then_some(CountedString {
            bytes: object,
            ..owner
        })
    }

    /// How to fetch a string's length, if that is needed and possible.
    fn length_of(&mut self, string: &CountedString<'s, 'a>) -> Option<Fetch> {
        if string.has_nul && !self.destination.cuts_strings_to_length() {
            return None;
        }

        match self.read(&string.length, None, Derivation::Named, "its length") {
            Ok(field) if field.addend == 0 => Some(field.fetch),
            _ if string.has_nul => None,
            _ => {
                self.findings.push(Finding::doubtful_value(
                    "the string has no NUL at its end, and its length cannot be fetched here, \
                     so what follows it is shown too",
                ));
                None
            }
        }
    }
}

/// The name that a field gets unless the user gives one: that of the last member, or else of the
/// variable, without any C++ scope.
fn default_name(access: &Access) -> Option<String> {
    for step in access.steps.iter().rev() {
        if let Step::Member(name) | Step::Arrow(name) = step {
            return Some(without_scope(name).into());
        }
    }

    match &access.root {
        Root::Variable(name) => Some(without_scope(name).trim_start_matches('$').into()),
        Root::Raw(_) | Root::ReturnValue => None,
    }
}

fn without_scope(name: &str) -> &str {
    name.rsplit("::").next().unwrap_or(name)
}
