//! The fields of an event: what is fetched, when, and what the value stands for.
//!
//! Most fields are one fetch argument of the kernel's, such as `count=%dx:u64`. Some need more than
//! the kernel can do. The reader, which is the code in `tracefs/` that decodes the ring buffer
//! during a trace, then finishes the job.

use std::fmt;
use std::sync::Arc;

use super::labels::Labels;
use super::{Fetch, FetchType, Form};

/// When a field gets its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    /// When the probe fires.
    Hit,
    /// At the function's entry, although the field is shown with the hit of a return probe.
    Entry,
    /// The field is `$latency`, the time from the entry to the return. Nothing is fetched.
    Span,
}

/// What a number stands for. The reader uses this to show a value by its name, and a condition uses
/// it to turn a name such as `-ENOENT` into a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    Plain,
    /// An enum, with the value and the name of each enumerator.
    Enumeration(Arc<[(i128, String)]>),
    /// A result, which may be a negative errno.
    Status,
    /// A pointer to data, which may be an `ERR_PTR()`.
    Pointer {
        to_characters: bool,
    },
    /// A `__be16`, such as a port, whose name is the number in the host's order.
    BigEndian16,
    FunctionPointer,
    ReturnAddress,
}

/// How a filter can test a field. An existing event may record a value as another type than the
/// one that it is shown as, and the filter goes by the recorded type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filtering {
    ByType,
    /// The record has more bits or another sign, so only `&` means the same to the filter.
    ByBits,
    /// The filter takes no number for it, as for a `char *`, which it reads as a string.
    Never,
}

/// The offsets on the way from a `struct file *` to its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileNamePath {
    /// That of `f_path.dentry` in `struct file`.
    pub(crate) dentry: i64,
    /// That of `d_name.name` in `struct dentry`.
    pub(crate) name: i64,
}

/// One field of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    /// Without a name, the kernel calls the field `argN`.
    pub(crate) name: Option<String>,
    /// For a member of a whole struct, the name that a trace shows, such as `how.flags`.
    pub(crate) member_path: Option<String>,
    pub(crate) fetch: Fetch,
    /// If the user wrote the fetch, their text for it, which is printed unchanged.
    pub(crate) spelling: Option<String>,
    /// Without a type, the kernel stores a machine word, or for `$comm` and constant text a string.
    pub(crate) ty: Option<FetchType>,
    /// The value's type in the source code, for a tracer that attaches by itself.
    pub(crate) type_name: Option<String>,
    /// How to fetch the length of a string that does not end with a NUL, as in Go and Rust.
    pub(crate) length: Option<Fetch>,
    /// For a string that the source declares as `char[N]`, the number N.
    pub(crate) array_size: Option<usize>,
    /// How an event's filter can test the field.
    pub(crate) filtering: Filtering,
    /// Which of an SDT marker's arguments this is, counted from 0.
    pub(crate) sdt_index: Option<usize>,
    /// What the reader adds to the fetched number, since a fetch argument cannot do arithmetic.
    pub(crate) addend: i64,
    pub(crate) moment: Moment,
    pub(crate) meaning: Meaning,
    /// The names that the kernel has for the numbers of an existing event's field.
    pub(crate) labels: Option<Arc<Labels>>,
    /// For a `struct file *`, where the file's name is.
    pub(crate) file_name: Option<FileNamePath>,
    pub(crate) form: Form,
    /// Whether it is `$retval`, although its fetch may name the register.
    pub(crate) is_result: bool,
    /// False if the field is only fetched because a condition tests it.
    pub(crate) is_shown: bool,
}

impl Field {
    pub(crate) fn new(name: String, fetch: Fetch, ty: FetchType) -> Self {
        Self {
            name: Some(name),
            ..Self::unnamed(fetch, Some(ty))
        }
    }

    pub(crate) fn unnamed(fetch: Fetch, ty: Option<FetchType>) -> Self {
        Self {
            name: None,
            member_path: None,
            fetch,
            spelling: None,
            ty,
            type_name: None,
            length: None,
            array_size: None,
            filtering: Filtering::ByType,
            sdt_index: None,
            addend: 0,
            moment: Moment::Hit,
            meaning: Meaning::Plain,
            labels: None,
            file_name: None,
            is_result: false,
            form: Form::Plain,
            is_shown: true,
        }
    }

    /// The name that the kernel uses for this field, given its index among the event's fields.
    pub(crate) fn name_at(&self, index: usize) -> String {
        match &self.name {
            Some(name) => name.clone(),
            None => format!("arg{}", index + 1),
        }
    }

    /// The name that the field has in the hits of a trace.
    pub(crate) fn shown_name(&self, index: usize) -> String {
        match &self.member_path {
            Some(path) => path.clone(),
            None => self.name_at(index),
        }
    }

    /// Whether the kernel stores the value as a string.
    pub(crate) fn is_text(&self) -> bool {
        match &self.ty {
            Some(ty) => ty.is_text(),
            None => matches!(self.fetch, Fetch::Comm | Fetch::Text(_)),
        }
    }

    /// Whether the value is a single number.
    pub(crate) fn is_number(&self) -> bool {
        let is_array = matches!(self.ty, Some(FetchType::Array(..)));
        !self.is_text() && !is_array && self.form != Form::IpAddress
    }

    /// Whether the kernel stores a number, but prints it as a symbol or a character.
    pub(crate) fn is_shown_as_text(&self) -> bool {
        matches!(self.ty, Some(FetchType::Symbol | FetchType::Char))
    }

    /// Whether the value is the address of code, beside which the reader shows a function's name.
    pub(crate) fn names_code(&self) -> bool {
        let is_code_address = matches!(
            self.meaning,
            Meaning::FunctionPointer | Meaning::ReturnAddress
        );
        is_code_address && matches!(self.ty, Some(FetchType::Integer(..)))
    }

    /// Whether it is the number of a system call that a 32-bit program may have made.
    pub(crate) fn is_raw_system_call(&self) -> bool {
        self.labels
            .as_ref()
            .is_some_and(|it| it.need_native_caller())
    }

    /// Whether the field belongs to an event that exists already, such as a tracepoint.
    pub(crate) fn is_existing(&self) -> bool {
        matches!(self.fetch, Fetch::EventField(_))
    }

    /// If the kernel cannot record this field by itself, the reason, as a clause for a message.
    pub(crate) fn needs_reader(&self) -> Option<&'static str> {
        self.fetch_needs_reader().or(self.form.needs_reader())
    }

    /// The same, for the value's bits alone, whatever form they are shown in.
    pub(super) fn fetch_needs_reader(&self) -> Option<&'static str> {
        match self.moment {
            Moment::Span => Some("each return must be paired with its entry"),
            Moment::Entry => Some("it must be fetched at the entry, and kept until the return"),
            Moment::Hit if self.addend != 0 => Some("the kernel cannot add an offset to a value"),
            Moment::Hit => match self.fetch.root() {
                (Fetch::PerCpuOffset(..), _) => {
                    Some("before Linux 7.3 a probe cannot find this CPU's current task")
                }
                _ => None,
            },
        }
    }

    /// The fetch argument without its name: `FETCH` or `FETCH:TYPE`.
    pub(crate) fn expression(&self) -> String {
        let fetch = match &self.spelling {
            Some(spelling) => spelling.clone(),
            None => self.fetch.to_string(),
        };

        match &self.ty {
            Some(ty) => format!("{fetch}:{ty}"),
            None => fetch,
        }
    }
}

/// Whether a field of this name pairs the ends of a span: `key`, `key2` and so on.
pub(crate) fn is_span_key(name: &str) -> bool {
    name.strip_prefix("key")
        .is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()))
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}=")?;
        }
        f.write_str(&self.expression())
    }
}
