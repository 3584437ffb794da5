//! Advice that names another option or operation.
//!
//! The library does not know the flags of the command, or of any other front end. So it gives such
//! advice as a value, and each front end words that in its own terms.

use std::fmt;

/// How [`Remedy::ListMembers`] starts.
const LIST_MEMBERS: &str = "list the members of ";

/// What to ask for differently. It displays in the library's own terms.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Set [`Search::debug_file`](crate::Search).
    NameDebugFile,
    /// Set [`Search::source_directories`](crate::Search).
    NameSourceTree,
    /// Set [`Search::sysroot`](crate::Search).
    NameSysroot,
    /// Unset [`Search::pid`](crate::Search), and open this path.
    DropPidAndName(String),
    /// Set [`TargetOptions::architecture`](crate::TargetOptions).
    NameArchitecture,
    /// Unset [`TargetOptions::architecture`](crate::TargetOptions).
    DropArchitecture,
    /// Set [`TargetOptions::for_kernel`](crate::TargetOptions).
    NameKernel,
    /// Set [`TargetOptions::for_kernel`](crate::TargetOptions) to the kernel's image.
    NameKernelFile,
    /// Unset [`TargetOptions::for_kernel`](crate::TargetOptions).
    DropKernel,
    /// Open this library, which has the function, in place of the program.
    NameLibrary(String),
    /// Set [`unwind::Options::kernel`](crate::unwind::Options).
    NameRecordedKernel,
    /// Say where tracefs is.
    NameTracefs,
    /// Set [`Options::inlines`](crate::Options).
    AllowInlines,
    /// Use [`EntryChoice::Local`](crate::EntryChoice).
    UseLocalEntry,
    /// Use [`EntryChoice::Auto`](crate::EntryChoice).
    UseDefaultEntry,
    /// Raise [`Options::max_probes`](crate::Options) to this.
    RaiseMaxProbes(usize),
    /// Call [`list_functions`](crate::list_functions), perhaps with this spec.
    ListFunctions(Option<String>),
    /// Call [`list_lines`](crate::list_lines).
    ListLines,
    /// Use [`Detail::Explanation`](crate::Detail).
    Explain,
    /// Use [`Destination::Install`](crate::Destination).
    Install,
    /// List the installed probes.
    ListEvents,
    /// Remove this event.
    RemoveEvent(String),
    /// Call [`read_recording`](crate::unwind::read_recording).
    ReadAsRecording,
    /// Use [`Destination::Trace`](crate::Destination).
    Trace,
    /// Use a [`Destination`](crate::Destination) that has a filter.
    CarryFilter,
    /// Set [`trace::Settings::stacks`](crate::trace::Settings) to false.
    DropStacks,
    /// Lower [`TreeOptions::depth`](crate::TreeOptions).
    LowerDepth,
    /// Look at the members of a type, which is named if it is known.
    ListMembers(Option<String>),
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NameDebugFile => "name the debug file",
            Self::NameSourceTree => "name its source tree",
            Self::NameSysroot => "name a sysroot",
            Self::DropPidAndName(path) => return write!(f, "or name {path}, and no process"),
            Self::NameArchitecture => "name the architecture",
            Self::DropArchitecture => "name no architecture",
            Self::NameKernel => "name the kernel that will run it",
            Self::NameKernelFile => "name the kernel's image",
            Self::DropKernel => "name that kernel, or none",
            Self::NameRecordedKernel => "name the recorded kernel's vmlinux or kallsyms",
            Self::NameLibrary(_) => "name that file",
            Self::NameTracefs => "or name its directory",
            Self::AllowInlines => "allow inlined copies",
            Self::UseLocalEntry => "move return probes to the local entry to catch them all",
            Self::UseDefaultEntry => "use the default entry to catch them all",
            Self::RaiseMaxProbes(needed) => {
                return write!(f, "narrow it, or raise the limit to {needed}");
            }
            Self::ListFunctions(None) => "list the functions",
            Self::ListFunctions(Some(spec)) => {
                return write!(f, "list the functions that {spec} matches");
            }
            Self::ListLines => "list their lines",
            Self::Explain => "for a place, ask for an explanation",
            Self::Install => "install it through /proc/self/fd, or name a link to the file",
            Self::ListEvents => "list the events",
            Self::RemoveEvent(event) => return write!(f, "remove {event}"),
            Self::ReadAsRecording => "read it as one",
            Self::Trace => "trace it",
            Self::CarryFilter => "install or trace it, or take its filter too",
            Self::DropStacks => "or trace without stacks",
            Self::ListMembers(None) => "list the members of its type",
            Self::ListMembers(Some(ty)) => return write!(f, "{LIST_MEMBERS}`{ty}`"),
            Self::LowerDepth => "or follow fewer levels",
        })
    }
}

impl Remedy {
    /// Splits a [`Self::ListMembers`] off the end of a message. The reasons why a value cannot be
    /// fetched are passed around as text, and get their remedy back here.
    pub(crate) fn split_off_members(message: &str) -> (&str, Option<Self>) {
        let split = message
            .strip_suffix('`')
            .and_then(|rest| rest.rsplit_once(&format!("; {LIST_MEMBERS}`")));

        match split {
            Some((cause, ty)) => (cause, Some(Self::ListMembers(Some(ty.into())))),
            None => (message, None),
        }
    }

    /// Removes this remedy's text from the end of a message, which leaves the cause.
    pub(super) fn strip_from<'m>(&self, message: &'m str) -> &'m str {
        message
            .strip_suffix(&format!("; {self}"))
            .unwrap_or(message)
    }
}
