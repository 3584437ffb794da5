//! Records the name of the file beside a `struct file *`.
//!
//! The user has not asked for these strings, so they are few, and an event that would break one of
//! the kernel's limits goes without them.

use super::banks::is_per_cpu;
use super::names;
use crate::event::{Definition, Fetch, FetchType, Field, Form};

/// The most files that are named in one hit. Each costs up to `NAME_MAX` bytes.
const MAX_NAMED_FILES: usize = 2;

/// The indexes of the fields that get names. All the sites of an event must have the same fields.
pub(super) fn named_fields(sites: &[&Definition]) -> Vec<usize> {
    let is_named_at = |site: &Definition, index: usize| {
        site.fields.get(index).is_some_and(|field| {
            // The kernel keeps only the pointer from the entry. The file may be freed by now.
            let is_stale =
                site.kind.is_return() && matches!(field.fetch.root().0, Fetch::Parameter(_));
            can_be_named(field) && !is_stale
        })
    };

    (0..sites[0].fields.len())
        .filter(|&index| sites.iter().all(|site| is_named_at(site, index)))
        .take(MAX_NAMED_FILES)
        .collect()
}

fn can_be_named(field: &Field) -> bool {
    field.file_name.is_some()
        && field.is_shown
        && field.form == Form::Plain
        && field.addend == 0
        && !matches!(field.fetch, Fetch::Immediate(_))
        && !is_per_cpu(field)
}

/// The string `file->f_path.dentry->d_name.name`, for the user's field with this index.
pub(super) fn recorded(field: &Field, index: usize) -> Option<Field> {
    let path = field.file_name?;
    let name = field.fetch.clone().deref(path.dentry).deref(path.name);

    Some(Field::new(
        names::file_name(index),
        name.deref(0),
        FetchType::String,
    ))
}
