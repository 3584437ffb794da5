//! Failures that stop the work. A refused probe is not one of them: it is a [`Finding`](crate::Finding).

use std::fmt;
use std::io;
use std::path::Path;

/// The result of an operation that can fail as a whole.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, with a message that names its cause and its remedy.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or understood.
    Input,
    /// Tracefs or the kernel refused.
    Tracefs,
    /// No installed event has the name that was given.
    NoSuchEvent,
}

impl Error {
    /// What the failure is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Input, message: message.into() }
    }

    pub(crate) fn tracefs(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Tracefs, message: message.into() }
    }

    pub(crate) fn no_such_event(message: String) -> Self {
        Self { kind: ErrorKind::NoSuchEvent, message }
    }

    pub(crate) fn file(path: &Path, problem: impl fmt::Display) -> Self {
        Self::input(format!("{}: {problem}", path.display()))
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::file(path, "no such file; check the path"),
            io::ErrorKind::PermissionDenied => {
                Self::file(path, "permission denied; run as a user who may read it, such as root")
            }
            _ => Self::file(path, format_args!("cannot be read: {error}")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
