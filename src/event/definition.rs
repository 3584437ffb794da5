//! Definitions: checked sites, written as tracefs and other tools read them.

use std::fmt;

use super::{AttachPoint, EventName, Field, bootconfig, bpftrace};
use crate::Remedy;
use crate::base::architecture::Architecture;
use crate::base::finding::{Code, Finding};
use crate::event::Kind;

/// The most bytes that tracefs takes before a newline.
const MAX_LINE: usize = 4094;

/// What definitions are made for. Each has places and values that it cannot express.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// A line for `kprobe_events` or `uprobe_events`.
    #[default]
    Tracefs,
    /// [`Tracefs::add`](crate::tracefs::Tracefs::add), which can reach any path.
    Install,
    /// [`Tracefs::trace`](crate::tracefs::Tracefs::trace), which can also finish what the kernel cannot do.
    Trace,
    /// A probe of a bpftrace program.
    Bpftrace,
    /// A line of a boot configuration.
    Bootconfig,
}

/// A probe at a site that has passed its checks. It displays as its line for tracefs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub(crate) arch: Architecture,
    pub(crate) kind: Kind,
    pub(crate) event: EventName,
    pub(crate) place: AttachPoint,
    pub(crate) fields: Vec<Field>,
}

impl Definition {
    /// The event that it belongs to.
    pub fn event(&self) -> &EventName {
        &self.event
    }

    /// What kind of probe it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its text for a destination, or why it has none.
    pub fn text(&self, destination: Destination) -> Result<String, Finding> {
        match destination {
            Destination::Bpftrace => bpftrace::probe(self),
            Destination::Bootconfig => bootconfig::line(self),
            Destination::Tracefs if !self.place.is_spellable() => {
                let message = "tracefs cannot spell a path with a space, a # or a control character";
                Err(Finding::error(Code::Unaddressable, message).with(Remedy::Install))
            }
            Destination::Tracefs | Destination::Install | Destination::Trace => match self.to_string() {
                line if line.len() <= MAX_LINE => Ok(line),
                _ => Err(Finding::error(
                    Code::BadSpec,
                    format!(
                        "the definition is longer than the kernel's limit of {MAX_LINE} bytes; fetch fewer arguments"
                    ),
                )),
            },
        }
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = if self.kind.is_return() { 'r' } else { 'p' };
        write!(f, "{letter}:{}/{} {}", self.event.group, self.event.name, self.place)?;
        self.fields.iter().try_for_each(|field| write!(f, " {field}"))
    }
}
