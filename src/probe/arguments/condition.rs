//! Finds the field that each comparison of a condition is about.
//!
//! A filter can test only fields of the event. So a comparison uses a field that the spec fetches
//! anyway, or else gets a hidden field of its own. `constant` then checks the other side.

use super::constant::{self, ComparedField};
use super::naming::{Candidate, Origin};
use super::{Fetcher, bad_spec};
use crate::Remedy;
use crate::base::finding::Finding;
use crate::event::{Condition, FetchType, Field, Meaning, Subject, Test};
use crate::probe::spec::{Argument, Cast, Compared, Comparison, Constant, Operand, Root};

/// A field of the event, with the argument that asked for it.
pub(super) struct Requested<'p> {
    pub(super) candidate: Candidate,
    /// `None` for a hidden field, and for an SDT marker's default fields.
    pub(super) argument: Option<&'p Argument>,
}

impl Requested<'_> {
    /// Whether `wanted` is simply this field's name.
    fn is_named_by(&self, wanted: &Argument) -> bool {
        // A struct's member must not hide a variable of the same name.
        let field = &self.candidate.field;
        let own_name = field
            .name
            .as_deref()
            .filter(|_| field.member_path.is_none());

        own_name.is_some() && own_name == bare_name(wanted)
    }

    /// Whether this field's argument is the same expression as `wanted`, with a type that suits it.
    fn has_value_of(&self, wanted: &Argument) -> bool {
        let Some(asked) = self.argument else {
            return false;
        };

        // In `low=n:u8 if n == 1`, the condition means all of n, and not its low byte.
        let is_partial_view = asked.name.is_some()
            && matches!(
                asked.cast,
                Some(Cast::Type(
                    FetchType::Integer(..) | FetchType::Bitfield { .. }
                ))
            );
        let type_suits = asked.cast == wanted.cast || (wanted.cast.is_none() && !is_partial_view);

        let is_member = self.candidate.field.member_path.is_some();

        asked.operand == wanted.operand && type_suits && !is_member
    }
}

/// The name that an argument consists of, if it has no steps, no cast and no `@user`.
pub(super) fn bare_name(argument: &Argument) -> Option<&str> {
    let Operand::Access(access) = &argument.operand else {
        return None;
    };
    let Root::Variable(name) = &access.root else {
        return None;
    };

    if access.steps.is_empty() && !access.user && argument.cast.is_none() {
        Some(name)
    } else {
        None
    }
}

impl Fetcher<'_, '_> {
    /// Turns each comparison into a test of a field, and adds to `fields` those that only the
    /// condition needs.
    pub(super) fn resolve_condition(
        &mut self,
        condition: &Condition<Comparison>,
        fields: &mut Vec<Requested<'_>>,
    ) -> Result<Condition<Test>, Finding> {
        let word_bytes = self.binary.facts().width.bytes();

        condition.try_map(&mut |comparison| {
            let mut compared = None;
            if let Compared::Argument(argument) = &comparison.left {
                let index = self.compared_field(argument, &comparison.right, fields)?;
                compared = Some(ComparedField {
                    index,
                    field: &fields[index].candidate.field,
                });
            }

            constant::test_for(comparison, compared, word_bytes, |name| {
                self.enumerator(name)
            })
        })
    }

    /// The index of the field that holds `wanted`, in the form that suits `constant`.
    fn compared_field(
        &mut self,
        wanted: &Argument,
        constant: &Constant,
        fields: &mut Vec<Requested<'_>>,
    ) -> Result<usize, Finding> {
        let count_before = fields.len();
        let index = match find_field(fields, wanted) {
            Some(index) => index,
            None => self.add_hidden_field(wanted, fields)?,
        };

        // The condition needs it, so it may no longer be left out.
        let found = &mut fields[index];
        found.candidate.is_optional = false;

        let field = &found.candidate.field;
        let is_char_pointer = field.is_number()
            && field.meaning
                == Meaning::Pointer {
                    to_characters: true,
                };
        if !is_char_pointer || !matches!(constant, Constant::Text(_)) || wanted.cast.is_some() {
            return Ok(index);
        }

        // A `char *` that is compared with a string means the characters, which need their own
        // field. A hidden field that was just added for the pointer is dropped again.
        let operand = match found.argument {
            Some(asked) if asked.name.is_some() => &asked.operand,
            _ => &wanted.operand,
        };
        let characters = Argument {
            name: None,
            operand: operand.clone(),
            cast: Some(Cast::Type(FetchType::String)),
        };
        fields.truncate(count_before);
        self.add_hidden_field(&characters, fields)
    }

    /// Adds a field that is fetched but not shown, and returns its index.
    fn add_hidden_field(
        &mut self,
        argument: &Argument,
        fields: &mut Vec<Requested<'_>>,
    ) -> Result<usize, Finding> {
        self.is_in_condition = true;
        let candidates = self.fields_of(argument);
        self.is_in_condition = false;

        for mut candidate in candidates? {
            if candidate.field.member_path.is_some() {
                let message = format!("{argument} is a whole struct; compare one of its members");
                return Err(bad_spec(message).with(Remedy::ListMembers(None)));
            }

            candidate.field.is_shown = false;
            fields.push(Requested {
                candidate,
                argument: None,
            });
        }

        Ok(fields.len().saturating_sub(1))
    }

    /// The value of an enumerator, from DWARF or else from BTF.
    fn enumerator(&self, name: &str) -> Option<i128> {
        if let Ok(dwarf) = self.binary.dwarf()
            && let Some(value) = dwarf.enumerator(name, self.site.address)
        {
            return Some(value);
        }

        self.target.btf(self.binary).get()?.enumerator(name)
    }
}

/// The field that the left side of a comparison means. A name that the user gave comes first, then
/// the same expression, and then a name that we derived.
fn find_field(fields: &[Requested<'_>], wanted: &Argument) -> Option<usize> {
    let has_users_name = |each: &Requested<'_>| {
        each.candidate.origin == Origin::NamedByUser && each.is_named_by(wanted)
    };

    fields
        .iter()
        .position(has_users_name)
        .or_else(|| fields.iter().position(|each| each.has_value_of(wanted)))
        .or_else(|| fields.iter().position(|each| each.is_named_by(wanted)))
}

/// The same tests, with the indexes that their fields have once the rejected ones are removed.
/// It is `None` if a tested field was itself rejected, which has refused the probe already.
pub(super) fn renumbered(
    condition: &Condition<Test>,
    admitted: &[Option<Field>],
) -> Option<Condition<Test>> {
    let mut renumber = |test: &Test| {
        let Subject::Field(index) = test.subject else {
            return Ok(test.clone());
        };
        if admitted[index].is_none() {
            return Err(());
        }

        let new_index = admitted[..index].iter().flatten().count();
        Ok(Test {
            subject: Subject::Field(new_index),
            ..test.clone()
        })
    };

    condition.try_map(&mut renumber).ok()
}
