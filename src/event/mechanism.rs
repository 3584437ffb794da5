//! Kprobes and uprobes, and what follows from being one or the other.

use std::fmt;

use crate::arch::{CallingConvention, Facts, Hazard, Instruction};

/// How the kernel plants a probe. It is chosen once, when a binary is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mechanism {
    Kprobe,
    Uprobe,
}

impl Mechanism {
    pub(crate) const ALL: [Self; 2] = [Self::Kprobe, Self::Uprobe];

    /// The file of tracefs that takes its definitions.
    pub(crate) fn events_file(self) -> &'static str {
        match self {
            Self::Kprobe => "kprobe_events",
            Self::Uprobe => "uprobe_events",
        }
    }

    /// The file that counts its hits, and the column in which that has the event's name.
    pub(crate) fn profile_file(self) -> (&'static str, usize) {
        match self {
            Self::Kprobe => ("kprobe_profile", 0),
            Self::Uprobe => ("uprobe_profile", 1),
        }
    }

    /// The calling convention of the code that it probes.
    pub(crate) fn convention(self, facts: &Facts) -> CallingConvention {
        match self {
            Self::Kprobe => facts.kernel.convention,
            Self::Uprobe => facts.convention,
        }
    }

    /// Why it cannot single-step or emulate an instruction.
    pub(crate) fn hazard(self, instruction: &Instruction) -> Option<Hazard> {
        match self {
            Self::Kprobe => instruction.kprobe_hazard,
            Self::Uprobe => instruction.uprobe_hazard,
        }
    }

    /// Whether a fetch must say that it reads user space, as `+u0(...)`. All of a uprobe's do.
    pub(crate) fn marks_user_reads(self) -> bool {
        self == Self::Kprobe
    }
}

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
    pub(crate) fn new(mechanism: Mechanism, is_return: bool) -> Self {
        match (mechanism, is_return) {
            (Mechanism::Kprobe, false) => Self::Kprobe,
            (Mechanism::Kprobe, true) => Self::Kretprobe,
            (Mechanism::Uprobe, false) => Self::Uprobe,
            (Mechanism::Uprobe, true) => Self::Uretprobe,
        }
    }

    /// Whether it goes in `kprobe_events`, and not in `uprobe_events`.
    pub fn is_kernel(self) -> bool {
        self.mechanism() == Mechanism::Kprobe
    }

    pub(crate) fn mechanism(self) -> Mechanism {
        match self {
            Self::Kprobe | Self::Kretprobe => Mechanism::Kprobe,
            Self::Uprobe | Self::Uretprobe => Mechanism::Uprobe,
        }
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
