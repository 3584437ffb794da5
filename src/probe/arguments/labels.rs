//! Gives the fields of an existing event the names that the kernel has for their numbers.

use std::cell::LazyCell;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::binary::Target;
use crate::event::labels::{Dialect, Labels};
use crate::event::schema::Schema;
use crate::event::syscall_types::NUMBER_FIELD;
use crate::event::{EventName, FetchType, Field};

/// The fields of an event whose `format` file is `schema`.
pub(super) fn labelled_fields(
    target: &Target<'_>,
    event: &EventName,
    schema: &Schema,
) -> Vec<Field> {
    let facts = target.kernel_facts();

    // BTF is read only if the kernel has left some enumerator unresolved.
    let enumerators = LazyCell::new(|| {
        let words: FxHashSet<_> = schema.print_format_words().collect();
        let btf = target.btf_of_events().get()?;
        Some(btf.enumerators_where(|name| words.contains(name)))
    });
    let mut fields = schema.labelled_fields(&Dialect {
        long_bits: 8 * facts.width.bytes(),
        enumerator: &|name| *enumerators.as_ref()?.get(name)?,
    });

    for field in &mut fields {
        let Some(FetchType::Integer(_, bits)) = field.ty else {
            continue;
        };

        // The events of `syscalls` are each for one call. See trace_get_syscall_nr().
        let need_native_caller = match (event.group.as_str(), field.name.as_deref()) {
            ("raw_syscalls", Some("id")) => bits == 64,
            ("syscalls", Some(NUMBER_FIELD)) => false,
            _ => continue,
        };
        let labels = Labels::of_system_calls(facts, bits, need_native_caller);
        field.labels = Some(Arc::new(labels));
    }
    fields
}
