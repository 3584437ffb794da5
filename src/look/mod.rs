//! Looking around: what there is to probe and to fetch, before a spec has been written.
//!
//! Nothing here changes the system. It serves the command, and is no part of the stable API.

mod events;
mod layout;
mod names;
mod types;

pub use events::{EventPattern, Tracepoints};
pub use layout::{Layout, Origin, Part, PartKind};
pub use names::{function_names, is_running_kernel, names_module, variable_names};
pub use types::TypeQuery;
