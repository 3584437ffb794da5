//! Probe definitions: sites that have passed their checks, and their text for each destination.

use std::borrow::Cow;
use std::fmt;

use super::record::{MAX_LINE, overrunning_field};
use super::{
    AttachPoint, EventName, Fetch, Field, Fingerprint, Moment, Selection, Subject, bootconfig,
    bpftrace,
};
use crate::Remedy;
use crate::base::architecture::Architecture;
use crate::base::finding::{Code, Finding};
use crate::event::{Kind, Waypoints};

/// What a definition will be used for. Each destination has probes and values that it cannot
/// express, and those are refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// A line for `kprobe_events` or `uprobe_events`.
    #[default]
    Tracefs,
    /// [`Tracefs::add`](crate::tracefs::Tracefs::add), which can reach any path.
    Install,
    /// [`Tracer`](crate::trace::Tracer), which can also do in user space what the
    /// kernel cannot, such as pairing a return with its entry.
    Trace,
    /// A probe of a bpftrace program.
    Bpftrace,
    /// A line of a boot configuration.
    Bootconfig,
    /// A line for tracefs, and beside it [`Definition::filter`].
    Filtered,
    /// A [`script`](crate::script) for another machine.
    Script,
    /// A tracer that attaches by itself; see [`embed`](crate::embed).
    Attach,
}

impl Destination {
    /// Whether it takes an event's filter as well as its definition.
    fn carries_filter(self) -> bool {
        match self {
            Self::Install | Self::Trace | Self::Filtered | Self::Script => true,
            Self::Tracefs | Self::Bpftrace | Self::Bootconfig | Self::Attach => false,
        }
    }

    /// Whether the reader of the hits gets the length of a Go or Rust string, and cuts it there.
    pub(crate) fn cuts_strings_to_length(self) -> bool {
        match self {
            Self::Trace | Self::Attach => true,
            Self::Tracefs
            | Self::Install
            | Self::Bpftrace
            | Self::Bootconfig
            | Self::Filtered
            | Self::Script => false,
        }
    }
}

/// An event that the kernel has already, such as a tracepoint, with the fields and the condition
/// that a spec asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExistingEvent {
    /// The kernel's name for the event.
    pub(crate) event: EventName,
    /// The name under which its hits are shown.
    pub(crate) shown_as: EventName,
    pub(crate) fields: Vec<Field>,
    pub(crate) selection: Selection,
}

/// What runs the code at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Thread,
    /// A goroutine, with the name of the register that has its `g` there, if it can be fetched.
    Goroutine(Option<&'static str>),
}

/// A probe at a site that has passed its checks. It displays as its line for tracefs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    pub(crate) arch: Architecture,
    pub(crate) kind: Kind,
    pub(crate) event: EventName,
    /// Where the probe is attached.
    pub(crate) place: AttachPoint,
    pub(crate) fields: Vec<Field>,
    pub(crate) selection: Selection,
    /// For a return probe that is to be traced, how a probe at the function's entry can fetch the
    /// return address.
    pub(crate) caller_at_entry: Option<Fetch>,
    /// Where a trace puts ordinary probes, in place of a return probe or to pair an exit with its
    /// entry. The definition's text does not show them.
    pub(crate) waypoints: Option<Waypoints>,
    /// Whether it is a site of `%exit`.
    pub(crate) is_exit: bool,
    /// For a probe that is to be traced, what spans nest by.
    pub(crate) runner: Runner,
    /// A kretprobe's `maxactive`: how many calls it can follow at once. `None` is the default.
    pub(crate) max_active: Option<u16>,
    /// How a script can check that it runs against the right build.
    pub(crate) fingerprint: Option<Fingerprint>,
}

impl Definition {
    pub(crate) fn new(
        arch: Architecture,
        kind: Kind,
        event: EventName,
        place: AttachPoint,
        fields: Vec<Field>,
    ) -> Self {
        Self {
            arch,
            kind,
            event,
            place,
            fields,
            selection: Selection::default(),
            caller_at_entry: None,
            waypoints: None,
            is_exit: false,
            runner: Runner::Thread,
            max_active: None,
            fingerprint: None,
        }
    }

    /// The event that it belongs to.
    pub fn event(&self) -> &EventName {
        &self.event
    }

    /// What kind of probe it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The text for its event's `filter` file.
    pub fn filter(&self) -> Option<&str> {
        self.selection.filter.as_deref()
    }

    /// Its text for a destination, or the reason why that destination cannot express it.
    pub fn text(&self, destination: Destination) -> Result<String, Finding> {
        self.check_nothing_is_dropped(destination)?;

        match destination {
            Destination::Attach => Ok(self.to_string()),
            Destination::Bpftrace => bpftrace::probe(self),
            Destination::Bootconfig => bootconfig::line(self),
            // These two can reach a file through /proc/self/fd, so any path will do.
            Destination::Install | Destination::Trace => self.tracefs_line(),
            Destination::Tracefs | Destination::Filtered | Destination::Script => {
                self.check_path_is_spellable()?;
                self.tracefs_line()
            }
        }
    }

    /// A sort key that puts return probes before the others.
    ///
    /// Of the kprobes at one address, the newest runs first. An entry probe that is installed later
    /// thus sees the real return address, before a kretprobe replaces it with its trampoline.
    pub(crate) fn installation_order(&self) -> bool {
        !self.kind.is_return()
    }

    /// Whether its strings can overrun the buffer of a kernel that does not bound a uprobe's data.
    pub(super) fn may_overrun(&self) -> bool {
        let width = self.arch.0.facts().width;
        !self.kind.is_kernel() && overrunning_field(&self.fields, width).is_some()
    }

    /// Refuses a destination that would silently drop a field or a part of the condition.
    fn check_nothing_is_dropped(&self, destination: Destination) -> Result<(), Finding> {
        if destination == Destination::Trace {
            return Ok(());
        }

        // A script leaves the pairing of returns and the rest of a condition to a replay.
        let is_replayed = destination == Destination::Script;

        for (index, field) in self.fields.iter().enumerate() {
            let at_its_moment = Field {
                moment: Moment::Hit,
                ..field.clone()
            };
            let is_paired = is_replayed && self.kind.is_return();
            let recorded = if is_paired { &at_its_moment } else { field };

            if let Some(why) = recorded.needs_reader() {
                let message = format!("a definition cannot give {}: {why}", field.name_at(index));
                return Err(Finding::error(Code::BadSpec, message).with(Remedy::Trace));
            }
        }

        if self.selection.is_partial && !(is_replayed && self.is_testable_as_text()) {
            let message = "a filter cannot hold this condition, because it is too long or has a \
                           test that the kernel cannot make";
            return Err(Finding::error(Code::BadSpec, message).with(Remedy::Trace));
        }

        if self.filter().is_some() && !destination.carries_filter() {
            let message = "this format has no place for the condition";
            return Err(Finding::error(Code::BadSpec, message).with(Remedy::CarryFilter));
        }
        Ok(())
    }

    /// Whether the kernel's text for a hit has all the values that the condition tests.
    fn is_testable_as_text(&self) -> bool {
        let conditions = self.selection.condition.iter();
        conditions
            .flat_map(|condition| condition.leaves())
            .all(|test| match test.subject {
                Subject::Field(index) => !self.fields[index].is_shown_as_text(),
                _ => true,
            })
    }

    fn check_path_is_spellable(&self) -> Result<(), Finding> {
        if self.place.is_spellable() {
            return Ok(());
        }

        let message = "tracefs cannot spell a path with a space, a # or a control character";
        Err(Finding::error(Code::Unaddressable, message).with(Remedy::Install))
    }

    /// A field as the line has it. Where `$retval` can be wrong, that reads the register instead.
    fn as_written<'f>(&self, field: &'f Field) -> Cow<'f, Field> {
        let facts = self.arch.0.facts();
        let may_be_wrong = facts.may_negate_retval
            && !self.kind.is_kernel()
            && *field.fetch.root().0 == Fetch::ReturnValue;

        match facts.tracefs_name(facts.result_register) {
            Some(name) if may_be_wrong => Cow::Owned(Field {
                fetch: field.fetch.with_root(Fetch::Register(name.into())),
                spelling: None,
                ..field.clone()
            }),
            _ => Cow::Borrowed(field),
        }
    }

    /// Its line for tracefs, unless that is too long for the kernel.
    fn tracefs_line(&self) -> Result<String, Finding> {
        let line = self.to_string();
        if line.len() > MAX_LINE {
            let message = format!(
                "the definition is longer than the kernel's limit of {MAX_LINE} bytes; \
                 fetch fewer arguments"
            );
            return Err(Finding::error(Code::BadSpec, message));
        }
        Ok(line)
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind.letter())?;
        if let Some(max_active) = self.max_active {
            write!(f, "{max_active}")?;
        }
        write!(f, ":{}/{}", self.event.group, self.event.name)?;
        write!(f, " {}", self.place)?;

        for field in &self.fields {
            if field.needs_reader().is_none() {
                write!(f, " {}", self.as_written(field))?;
            }
        }
        Ok(())
    }
}
