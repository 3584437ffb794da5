//! Trace events as plain data, and their text for tracefs and other tools.
//!
//! A [`Definition`] is one line of `kprobe_events` or `uprobe_events`:
//!
//! ```text
//! p:probe/vfs_read vfs_read+8 count=%gpr5:u64
//! ```
//!
//! Its parts are a [`Kind`] (`p`), an [`EventName`] (`probe/vfs_read`), an `AttachPoint`
//! (`vfs_read+8`) and some `Field`s. Each field has a `Fetch` (`%gpr5`) and a `FetchType` (`u64`).
//! A `Selection` says which hits are kept, and has the text for the event's `filter` file.
//!
//! Nothing here reads a binary or writes to tracefs.

mod attach_point;
mod bootconfig;
mod bpftrace;
mod condition;
mod definition;
pub(crate) mod enumeration;
pub(crate) mod errno;
mod fetch;
mod fetch_type;
mod field;
mod filter;
pub(crate) mod form;
pub(crate) mod labels;
mod marks;
mod mechanism;
mod names;
pub(crate) mod print_format;
pub(crate) mod record;
mod result_type;
pub(crate) mod schema;
mod script;
mod short_string;
mod step_map;
pub(crate) mod syscall_types;
mod waypoints;

pub(crate) use attach_point::{AttachPoint, Landing};
pub(crate) use bootconfig::GROUP as BOOT_GROUP;
pub(crate) use condition::{Condition, Literal, Operator, Subject, Test};
pub(crate) use definition::Runner;
pub use definition::{Definition, Destination, ExistingEvent};
pub(crate) use fetch::{Fetch, MAX_DEREFERENCES};
pub(crate) use fetch_type::{FetchType, MAX_ELEMENTS, Notation};
pub(crate) use field::{Field, FileNamePath, Filtering, Meaning, Moment, is_span_key};
pub(crate) use filter::{MAX_FILTER, Selection};
pub(crate) use form::Form;
pub(crate) use marks::{
    CallId, Closed, FunctionId, Mark, MarkId, MarkPlan, MarkedCall, MarkedCallee, TreeFunction,
};
pub use mechanism::Kind;
pub(crate) use mechanism::Mechanism;
pub use names::EventName;
pub(crate) use names::{EventNamer, MAX_EVENT_NAME, legal_group};
pub(crate) use result_type::{ResultKind, ResultType};
pub(crate) use script::{Fingerprint, notes};
pub use script::{Script, ScriptEvents, script};
pub(crate) use short_string::ShortLayout;
pub(crate) use step_map::{Act, LineId, StepLine, StepMap, Stretch};
pub(crate) use waypoints::{Arrival, Departure, StackOwner, Step, Waypoint, Waypoints};
