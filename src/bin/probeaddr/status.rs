//! How the command ends: its exit statuses, and the failures that stop it early.

use std::io;
use std::process::ExitCode;

use probeaddr::ErrorKind;
use probeaddr::report::BadQuestion;

use crate::remedy;

/// The exit statuses. Scripts depend on their numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    /// A spec was malformed, not found or refused.
    Refused,
    /// The command line is wrong, or a file cannot be read.
    Usage,
    /// Tracefs or the kernel refused.
    Kernel,
    /// The traced command failed with this status.
    OfCommand(u8),
}

/// What stops the command early.
pub enum Failure {
    Message(Status, String),
    /// Standard output cannot be written.
    Output(io::Error),
}

/// What running a mode comes to.
pub type RunResult = Result<Status, Failure>;

impl Status {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Refused => 1,
            Self::Usage => 2,
            Self::Kernel => 3,
            Self::OfCommand(code) => code,
        }
    }

    pub fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::Refused }
    }

    /// Returns the first of the two that is a failure, if either is.
    pub fn or(self, next: Self) -> Self {
        if self == Self::Done { next } else { self }
    }

    /// Returns [`Status::Done`] if every spec has a probe.
    pub fn of(outcomes: &[probeaddr::Outcome]) -> Self {
        Self::done_if(outcomes.iter().all(probeaddr::Outcome::is_ok))
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status.code())
    }
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::Message(Status::Usage, message.into())
    }
}

impl From<probeaddr::Error> for Failure {
    fn from(error: probeaddr::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Tracefs => Status::Kernel,
            ErrorKind::NoSuchEvent => Status::Refused,
            _ => Status::Usage,
        };
        Self::Message(status, remedy::of_error(&error))
    }
}

impl From<BadQuestion> for Failure {
    fn from(problem: BadQuestion) -> Self {
        Self::usage(remedy::of_question(&problem))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
