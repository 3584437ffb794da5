//! One event of a script, and how its values become a hit.

use super::context::Context;
use crate::event::notes::{self, Entry};
use crate::event::{
    EventName, FetchType, Field, Meaning, Mechanism, Moment, Notation, enumeration, errno,
};
use crate::report::replay::filter::Filter;
use crate::tracefs::{Hit, Value};

/// The size of an `int`, which is the narrowest type that holds an errno.
const INT_BITS: u8 = 32;

#[derive(Debug)]
pub(super) struct Event {
    pub(super) name: EventName,
    /// A tracepoint counts as a kprobe here, since it fires in the kernel.
    pub(super) mechanism: Mechanism,
    pub(super) closes_spans: bool,
    /// All its fields, including the hidden ones. Each has a name and a type.
    pub(super) fields: Vec<Field>,
    pub(super) entry: Option<Entry>,
    /// Its condition, if the kernel's filter has not tested all of it.
    pub(super) filter: Option<Filter>,
}

impl Event {
    pub(super) fn fields_at(&self, moment: Moment) -> impl DoubleEndedIterator<Item = &Field> {
        self.fields.iter().filter(move |it| it.moment == moment)
    }

    /// Finds a hidden field's value among the values of one moment.
    pub(super) fn find<'v>(
        &self,
        name: &str,
        moment: Moment,
        values: &'v [Value],
    ) -> Option<&'v Value> {
        let mut fields = self.fields_at(moment);
        values.get(fields.position(|field| field.name.as_deref() == Some(name))?)
    }

    /// Makes a hit from a value for each field. Returns `None` if it fails the condition.
    pub(super) fn hit(&self, context: &Context<'_>, values: Vec<Value>) -> Option<Hit> {
        let mut hit = Hit::blank(self.name.clone(), std::iter::empty());
        hit.comm = context.comm.into();
        hit.pid = context.pid;
        hit.cpu = context.cpu;
        hit.time = context.time;

        for (field, value) in self.fields.iter().zip(values) {
            let name = field.name_at(0);
            if let (notes::COMM, Value::Text(comm)) = (name.as_str(), &value) {
                hit.comm.clone_from(comm);
            }

            let meaning = value.number().map(|it| self.meaning(field, it));
            hit.names.push(meaning.unwrap_or_default());
            hit.arguments.push((name, value));
        }

        if let Some(filter) = &self.filter
            && filter.keeps(&hit) == Some(false)
        {
            return None;
        }

        self.drop_hidden(&mut hit.arguments);
        self.drop_hidden(&mut hit.names);
        Some(hit)
    }

    fn drop_hidden<T>(&self, for_each_field: &mut Vec<T>) {
        let mut fields = self.fields.iter();
        for_each_field.retain(|_| fields.next().is_some_and(|field| field.is_shown));
    }

    /// What a number stands for. It is empty if the number has no name.
    fn meaning(&self, field: &Field, number: i128) -> String {
        let mut name = String::new();
        if let Meaning::Enumeration(enumerators) = &field.meaning {
            enumeration::write_name(enumerators, number, &mut name);
        } else if let Some(labels) = &field.labels {
            labels.write_name(number, &mut name);
        }

        if name.is_empty() {
            name.extend(self.errno_name(field, number));
        }
        name
    }

    fn errno_name(&self, field: &Field, number: i128) -> Option<&'static str> {
        let status = match (&field.meaning, field.ty.as_ref()?) {
            (Meaning::Status, FetchType::Integer(Notation::Signed, INT_BITS..)) => number,
            // An error pointer is a word near the top of the address space. See IS_ERR_VALUE().
            (
                Meaning::Status | Meaning::Pointer { .. },
                FetchType::Integer(_, bits @ INT_BITS..),
            ) => number - (1 << bits),
            _ => return None,
        };

        // A program's -1 is not EPERM. It means that the reason is in `errno`.
        if status == -1 && self.mechanism == Mechanism::Uprobe {
            return None;
        }
        errno::name(-status)
    }
}
