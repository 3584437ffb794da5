//! Records the pointers that lead to a number, so that the reader can tell a NULL on the way.
//!
//! The kernel reports no fault for a number. The field is zero, or keeps the bytes of an earlier
//! record. Fields that are reached through the same pointer share one guard.

use super::banks::is_per_cpu;
use crate::event::record::SMALLEST_PAGE;
use crate::event::{Definition, Fetch, Field, Form, Moment};

/// With a larger offset than this, a base of zero may be an index into an array at that address.
const MAX_MEMBER_OFFSET: i64 = 1 << 20;

/// Stands in for a pointer that a site does not have. The reader takes it for a valid one.
pub(super) static GOOD_POINTER: Fetch = Fetch::Immediate(SMALLEST_PAGE as i64);

/// The pointers that one field follows and that may be NULL, from the last to the first.
pub(super) fn pointers_of(field: &Field) -> Vec<&Fetch> {
    // A path from `current` is fetched for every CPU.
    if is_per_cpu(field) {
        return Vec::new();
    }

    // A string shows its own faults. But a length that could not be read makes it look empty.
    let mut fetches = if field.is_text() {
        Vec::from_iter(&field.length)
    } else {
        vec![&field.fetch]
    };
    if let Form::Bytes(length) = &field.form {
        fetches.push(&length.fetch);
    }

    let mut pointers = Vec::new();
    for mut fetch in fetches {
        while let Fetch::Deref { base, offset, .. } = fetch {
            let is_never_null = matches!(**base, Fetch::StackPointer | Fetch::Current);
            if !is_never_null && *offset < MAX_MEMBER_OFFSET {
                pointers.push(&**base);
            }
            fetch = base;
        }
    }
    pointers
}

/// One recorded pointer: the one at some position among those of a field.
#[derive(Clone, Copy)]
struct Guard {
    field: usize,
    position: usize,
}

impl Guard {
    /// When and how it is fetched at a site. Another site of the event may have more pointers.
    fn at(self, site: &Definition) -> Option<(Moment, &Fetch)> {
        let field = site.fields.get(self.field)?;
        let pointer = pointers_of(field).get(self.position).copied();

        Some((field.moment, pointer.unwrap_or(&GOOD_POINTER)))
    }
}

/// The guards of one event.
#[derive(Default)]
pub(super) struct Guards {
    recorded: Vec<Guard>,
    /// For each of the user's fields, the numbers of its guards.
    of_fields: Vec<Vec<usize>>,
}

fn name(number: usize) -> String {
    format!("_g{number}")
}

impl Guards {
    pub(super) fn of(sites: &[&Definition]) -> Self {
        let mut guards = Self::default();

        for field in 0..sites[0].fields.len() {
            let at_sites = sites.iter().filter_map(|site| site.fields.get(field));
            let count = at_sites.map(|each| pointers_of(each).len()).max();

            let numbers = (0..count.unwrap_or(0))
                .map(|position| guards.number_of(Guard { field, position }, sites))
                .collect();
            guards.of_fields.push(numbers);
        }
        guards
    }

    /// Adds a guard, unless there is one that is the same at every site.
    fn number_of(&mut self, guard: Guard, sites: &[&Definition]) -> usize {
        let is_same = |other: &Guard| sites.iter().all(|site| other.at(site) == guard.at(site));

        self.recorded.iter().position(is_same).unwrap_or_else(|| {
            self.recorded.push(guard);
            self.recorded.len() - 1
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.recorded.is_empty()
    }

    /// The fields for the guards that a site fetches at one moment.
    pub(super) fn recorded(&self, site: &Definition, moment: Moment) -> Vec<Field> {
        let mut fields = Vec::new();

        for (number, guard) in self.recorded.iter().enumerate() {
            if let Some((own_moment, pointer)) = guard.at(site)
                && own_moment == moment
            {
                fields.push(Field {
                    name: Some(name(number)),
                    ..Field::unnamed(pointer.clone(), None)
                });
            }
        }
        fields
    }

    /// The names of the guards of the user's field with this index.
    pub(super) fn names(&self, index: usize) -> impl Iterator<Item = String> {
        let numbers = self.of_fields.get(index).into_iter().flatten();
        numbers.copied().map(name)
    }
}
