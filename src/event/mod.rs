//! Trace events as plain data, and their text for tracefs and other tools. Nothing here reads a binary.

mod attach_point;
mod bootconfig;
mod bpftrace;
mod definition;
mod fetch;
mod mechanism;
mod names;

pub(crate) use attach_point::AttachPoint;
pub(crate) use bootconfig::GROUP as BOOT_GROUP;
pub use definition::{Definition, Destination};
pub(crate) use fetch::{Fetch, FetchType, Field, MAX_DEREFERENCES, Notation};
pub use mechanism::Kind;
pub(crate) use mechanism::Mechanism;
pub use names::EventName;
pub(crate) use names::{EventNamer, MAX_EVENT_NAME, legal_group};
