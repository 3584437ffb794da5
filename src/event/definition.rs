//! Definitions: checked sites, written as tracefs and other tools read them.

mod bootconfig;
mod bpftrace;
mod names;
mod place;

use std::fmt;

pub(crate) use bootconfig::GROUP as BOOT_GROUP;
pub use names::EventName;
pub(crate) use names::{EventNamer, default_group};
pub(crate) use place::Place;

use crate::fetch::Field;
use crate::finding::{Code, Finding};
use crate::target::Architecture;

/// The most bytes that tracefs takes before a newline.
const MAX_LINE: usize = 4094;

/// The four kinds of probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// On an instruction of the kernel.
    Kprobe,
    /// On the return of a kernel function.
    Kretprobe,
    /// On an instruction of a program or library.
    Uprobe,
    /// On the return of a function of a program or library.
    Uretprobe,
}

impl Kind {
    pub(crate) fn new(is_kernel: bool, is_return: bool) -> Self {
        match (is_kernel, is_return) {
            (true, false) => Self::Kprobe,
            (true, true) => Self::Kretprobe,
            (false, false) => Self::Uprobe,
            (false, true) => Self::Uretprobe,
        }
    }

    /// Whether it goes in `kprobe_events`, and not in `uprobe_events`.
    pub fn is_kernel(self) -> bool {
        matches!(self, Self::Kprobe | Self::Kretprobe)
    }

    pub(crate) fn is_return(self) -> bool {
        matches!(self, Self::Kretprobe | Self::Uretprobe)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kprobe => "kprobe",
            Self::Kretprobe => "kretprobe",
            Self::Uprobe => "uprobe",
            Self::Uretprobe => "uretprobe",
        })
    }
}

/// What definitions are made for. Each has places and values that it cannot express.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// A line for `kprobe_events` or `uprobe_events`.
    #[default]
    Tracefs,
    /// [`Tracefs::add`](crate::tracefs::Tracefs::add), which can reach any path.
    Install,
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
    pub(crate) place: Place,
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
                let message = "tracefs cannot spell a path with a space, a # or a control character; --add can, through /proc/self/fd, or name a link to the file";
                Err(Finding::error(Code::Unaddressable, message))
            }
            Destination::Tracefs | Destination::Install => Some(self.to_string()).filter(|line| line.len() <= MAX_LINE).ok_or_else(|| {
                Finding::error(Code::BadSpec, format!("the definition is longer than the kernel's limit of {MAX_LINE} bytes; fetch fewer arguments"))
            }),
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
