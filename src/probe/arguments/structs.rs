//! Shows a whole struct as its members, each as if the spec had named it.
//!
//! Nested structs, and arrays that no one field can show, are opened in turn. A struct may have
//! more members than an event has room for, so the walk stops at a budget.

use super::naming::Candidate;
use super::object::{Object, Path, Space};
use super::{Fetcher, Reason, bad_spec, left_out};
use crate::arch::Width;
use crate::base::finding::{Code, Finding};
use crate::base::limits::NESTING;
use crate::event::schema::is_status_name;
use crate::event::{Field, Meaning};
use crate::formats::types::Type;
use crate::probe::spec::Step;

/// The share of the kernel's limits that one struct may take. The rest is for the spec's other
/// arguments, and for what a trace adds.
const FULL_BUDGET: Budget = Budget {
    fields: 100,
    line_bytes: 3000,
    record_bytes: 1536,
};
/// How many fields a trace may need for one string, which it fetches as a window.
const FIELDS_FOR_STRING: usize = 5;
/// The most members that are tried, with those that are left out.
const MAX_VISITS: usize = 1024;

#[derive(Clone, Copy)]
struct Budget {
    fields: usize,
    line_bytes: usize,
    record_bytes: usize,
}

impl Budget {
    /// What is left after a field, if it fits.
    fn after(self, field: &Field) -> Option<Self> {
        let fields = if field.is_text() {
            FIELDS_FOR_STRING
        } else {
            1
        };
        let line_bytes = fields * (field.to_string().len() + " ".len());

        Some(Self {
            fields: self.fields.checked_sub(fields)?,
            line_bytes: self.line_bytes.checked_sub(line_bytes)?,
            record_bytes: self
                .record_bytes
                .checked_sub(field.fixed_size(Width::Bits64))?,
        })
    }
}

/// A struct, or something inside it.
struct Part<'s, 'a> {
    object: Object<'s, 'a>,
    /// The way to it, as in `how.inner.flags`.
    path: String,
    /// The name of the innermost member on that way.
    name: String,
    depth: usize,
}

impl<'s, 'a> Part<'s, 'a> {
    /// Its members or elements, in order. Anything but a struct or an array has none.
    fn inner(&self) -> Vec<Self> {
        let steps: Vec<_> = match self.object.types.complete(self.object.ty) {
            _ if self.depth == NESTING => Vec::new(),
            (Some(record), Type::Record { .. }) => {
                let mut members = self.object.types.flat_members(record);
                members.sort_by_key(|member| member.bit_offset);

                let names = members.iter().map(|member| member.name);
                names.map(|name| Step::Member(name.into())).collect()
            }
            (_, Type::Array { length, .. }) => {
                let length = length.unwrap_or(0).min(MAX_VISITS as u64);
                (0..length as i64).map(Step::Index).collect()
            }
            _ => Vec::new(),
        };

        let steps = steps.into_iter().take(MAX_VISITS);
        steps.filter_map(|step| self.after(step)).collect()
    }

    fn after(&self, step: Step) -> Option<Self> {
        let (path, name) = match &step {
            Step::Member(name) => (format!("{}.{name}", self.path), name.clone()),
            Step::Index(index) => (format!("{}[{index}]", self.path), self.name.clone()),
            _ => return None,
        };

        Some(Self {
            object: self.object.clone().walk(&[step], Space::AsDeclared).ok()?,
            path,
            name,
            depth: self.depth + 1,
        })
    }
}

impl<'s, 'a> Fetcher<'s, 'a> {
    /// The fields for the members of a struct that is to be called `name`. If it has none that can
    /// be fetched, the error is the reason for the first.
    pub(super) fn members_of(
        &mut self,
        object: Object<'s, 'a>,
        name: &str,
    ) -> Result<Vec<Candidate>, Reason> {
        let whole = Part {
            object,
            path: name.into(),
            name: name.into(),
            depth: 0,
        };
        let mut pending: Vec<_> = self.parts_of(&whole).into_iter().rev().collect();

        let mut budget = FULL_BUDGET;
        let mut members = Vec::new();
        let mut failures = Vec::new();
        for _ in 0..MAX_VISITS {
            let Some(part) = pending.pop() else { break };

            match self.member_field(&part) {
                Ok(field) => {
                    let Some(rest) = budget.after(&field) else {
                        pending.push(part);
                        break;
                    };
                    budget = rest;
                    members.push(Candidate::optional(field));
                }
                // An empty struct, such as a lock without debugging, has nothing to show.
                Err(_) if part.object.types.size(part.object.ty) == Some(0) => {}
                Err(why) => match self.parts_of(&part) {
                    inner if inner.is_empty() => failures.push((part.path, why)),
                    inner => pending.extend(inner.into_iter().rev()),
                },
            }
        }

        if members.is_empty() {
            return Err(match failures.into_iter().next() {
                Some((path, why)) => format!("for {path}, {why}"),
                None => format!(
                    "the debug info has no members of `{}`",
                    whole.object.type_name()
                ),
            });
        }

        let warnings = failures.iter().map(|(path, why)| left_out(path, why));
        self.findings.extend(warnings);
        if let Some(first) = pending.last() {
            let warning = rest_is_left_out(first).with(whole.object.listing_members());
            self.findings.push(warning);
        }
        Ok(members)
    }

    /// What is shown of a part. Of a `Vec`, that is only its length.
    fn parts_of(&self, part: &Part<'s, 'a>) -> Vec<Part<'s, 'a>> {
        match self.as_slice(&part.object) {
            Some(slice) if slice.is_vec => {
                Vec::from_iter(part.after(Step::Member(slice.length_name.into())))
            }
            _ => part.inner(),
        }
    }

    fn member_field(&mut self, part: &Part<'s, 'a>) -> Result<Field, Reason> {
        let path = Path {
            root: part.object.clone(),
            steps: Vec::new(),
        };
        let mut field = self.follow(path, Space::AsDeclared, None, &part.path)?;

        if field.meaning == Meaning::Plain && is_status_name(&part.name) {
            field.meaning = Meaning::Status;
        }
        Ok(Field {
            name: Some(part.name.clone()),
            member_path: Some(part.path.clone()),
            ..field
        })
    }
}

fn rest_is_left_out(first: &Part<'_, '_>) -> Finding {
    let message = format!(
        "{} and the members after it are left out: an event has no room for more; \
         name those that you need",
        first.path
    );
    Finding::warning(Code::Variable, message)
}

/// Refuses two structs that would be shown under one name.
pub(super) fn check_paths_differ(fields: &[Field]) -> Option<Finding> {
    let paths: Vec<_> = fields.iter().flat_map(|field| &field.member_path).collect();
    let (_, twice) = (0..)
        .zip(&paths)
        .find(|(index, path)| paths[..*index].contains(path))?;

    Some(bad_spec(format!(
        "the name {twice} is used twice; give one of the structs a NAME="
    )))
}
