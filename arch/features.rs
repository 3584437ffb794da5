//! The behaviour that differs between kernel versions and configurations, and how to detect it.
//!
//! Distributions backport features, so a version number alone says little. Each [`Feature`] has a
//! list of [`Sign`]s to look for in the kernel's image, its config or tracefs. The lists are in
//! `src/kernel/features.rs`, and in each architecture's `kernel.rs`.

/// The first two numbers of a kernel's release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelVersion(pub u32, pub u32);

impl KernelVersion {
    /// Reads the start of a release, such as `6.12` or `5.14.0-517.el9.x86_64`.
    pub fn of_release(release: &str) -> Option<Self> {
        let (major, rest) = release.split_once('.')?;

        Some(Self(major.parse().ok()?, leading_number(rest)?))
    }
}

impl std::fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// A fix that leaves no sign in a kernel, and the releases that are known to have it.
#[derive(Clone, Copy, Debug)]
pub struct Fix {
    /// The first version that has it.
    pub mainline: KernelVersion,
    /// The older stable series that it was backported to.
    pub stable: &'static [Backport],
}

/// The first release of a stable series that has a fix.
#[derive(Clone, Copy, Debug)]
pub struct Backport {
    /// The series, such as 6.1.
    pub series: KernelVersion,
    /// The third number of the release, such as the 118 of 6.1.118.
    pub sublevel: u32,
}

/// Commit 373b9338c972, which brought `MAX_UCB_BUFFER_SIZE`. Its CVE is CVE-2024-50067.
pub const UPROBE_BUFFER_FIX: Fix = Fix {
    mainline: KernelVersion(6, 12),
    stable: &[
        Backport {
            series: KernelVersion(6, 1),
            sublevel: 118,
        },
        Backport {
            series: KernelVersion(6, 6),
            sublevel: 59,
        },
        Backport {
            series: KernelVersion(6, 11),
            sublevel: 6,
        },
    ],
};

/// Commit abf08854d224, which makes x86's emulated `call` push on the CET shadow stack too.
pub const EMULATED_CALL_FIX: Fix = Fix {
    mainline: KernelVersion(7, 2),
    stable: &[],
};

impl Fix {
    /// Whether a kernel is known to have the fix.
    ///
    /// `release` is what `uname -r` prints. `build` is what `uname -v` prints, or the kernel's
    /// banner.
    pub fn is_in(&self, release: &str, build: &str) -> bool {
        let Some(version) = KernelVersion::of_release(release) else {
            return false;
        };

        // A release candidate may be older than the fix.
        if version == self.mainline {
            return !release.contains("-rc");
        }
        if version > self.mainline {
            return true;
        }

        let sublevel = debian_sublevel(build, version)
            .or_else(|| sublevel(release, version))
            .unwrap_or(0);
        self.stable
            .iter()
            .any(|backport| backport.series == version && sublevel >= backport.sublevel)
    }
}

/// The upstream sublevel of a Debian kernel. Debian's release 6.1.0-37 is really 6.1.140, which
/// shows only in its build string: `#1 SMP Debian 6.1.140-1 (2025-05-22)`.
fn debian_sublevel(build: &str, series: KernelVersion) -> Option<u32> {
    let (_, package_version) = build.rsplit_once(" Debian ")?;
    sublevel(package_version, series)
}

/// The third number of a release, if the release belongs to `series`.
fn sublevel(release: &str, series: KernelVersion) -> Option<u32> {
    leading_number(release.strip_prefix(&format!("{series}."))?)
}

/// The decimal number that `text` starts with.
fn leading_number(text: &str) -> Option<u32> {
    let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

/// Something that a kernel may or may not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The fetch argument `$argN`.
    ArgN,
    /// `$argN` on a kretprobe.
    EntryArgsAtReturn,
    /// Fetching parameters by their names in BTF. Such a kernel also gives an unnamed `$argN` the
    /// name and type of the parameter.
    BtfArgs,
    /// The type `symstr`.
    SymstrType,
    /// The type `char`.
    CharType,
    /// The types `%pd` and `%pD`.
    DentryTypes,
    /// The fetch argument `$current`.
    CurrentFetch,
    /// A fetch argument may nest only 8 deep.
    NestingLimit,
    /// A fetch argument may have up to 255 characters. Without this the limit is 63.
    LongFetchArgs,
    /// `@+OFFSET` reads at that offset. Before a fix of 2026, parse_probe_arg() added it twice.
    FileOffsetFetch,
    /// prepare_uprobe_buffer() cuts a uprobe's data to fit its buffer of one page. Without this,
    /// long strings overrun the buffer.
    BoundedUprobeData,
    /// `within_notrace_func()` refuses probe events in a function that has no ftrace site.
    NotraceCheck,
    /// A kprobe on an ftrace site goes through ftrace.
    KprobesOnFtrace,
    /// A function's entry ends at its ftrace site, and not at a fixed offset.
    EntryEndsAtFtraceSite,
    /// The ftrace site is one NOP, which branches to a stub when it is traced.
    FtraceOutOfLine,
    /// The kernel has no TOC, so its functions have no local entry.
    PcRelative,
    /// Every register is reloaded after an interrupt, so an emulated instruction keeps its result.
    /// See [`Hazard::ResultIsLost`](crate::arch::Hazard).
    SanitizedRegisters,
    /// Indirect calls are checked by kCFI, or by FineIBT in its place.
    Kcfi,
    /// On a processor with IBT and without FRED, FineIBT rewrites the call as well as its check.
    ParanoidFineIbt,
    /// A uprobe on a long NOP becomes a call to `[uprobes-trampoline]`.
    OptimizedUprobes,
    /// Optimised uprobes use the 10-byte NOP, and their call steps over the red zone.
    UprobeNop10,
    /// is_probed_address_atomic() takes a load-acquire for an exclusive load.
    AcquireIsExclusive,
}

impl Feature {
    /// Its name in `--kernel-info`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ArgN => "arg-n",
            Self::EntryArgsAtReturn => "entry-args-at-return",
            Self::BtfArgs => "btf-args",
            Self::SymstrType => "symstr-type",
            Self::CharType => "char-type",
            Self::DentryTypes => "dentry-types",
            Self::CurrentFetch => "current-fetch",
            Self::NestingLimit => "nesting-limit",
            Self::LongFetchArgs => "long-fetch-args",
            Self::FileOffsetFetch => "file-offset-fetch",
            Self::BoundedUprobeData => "bounded-uprobe-data",
            Self::NotraceCheck => "notrace-check",
            Self::KprobesOnFtrace => "kprobes-on-ftrace",
            Self::EntryEndsAtFtraceSite => "entry-ends-at-ftrace-site",
            Self::FtraceOutOfLine => "ftrace-out-of-line",
            Self::PcRelative => "pc-relative",
            Self::SanitizedRegisters => "sanitized-registers",
            Self::Kcfi => "kcfi",
            Self::ParanoidFineIbt => "paranoid-fineibt",
            Self::OptimizedUprobes => "optimized-uprobes",
            Self::UprobeNop10 => "uprobe-nop10",
            Self::AcquireIsExclusive => "acquire-is-exclusive",
        }
    }
}

/// One way to tell whether a kernel has a feature.
///
/// A sign answers yes, no, or nothing. It answers nothing if its evidence is not available, and
/// the feature's next sign is then tried.
#[derive(Clone, Copy, Debug)]
pub enum Sign {
    /// Yes if the kernel has this function, and no if its image lacks it.
    Function(&'static str),
    /// Yes if the first function calls the second in the image, and no if it does not.
    Calls(&'static str, &'static str),
    /// Yes if this function has no local entry in the image, and no if it has one.
    NoLocalEntry(&'static str),
    /// Yes if the image holds this message. Its absence shows nothing, as messages get reworded.
    Message(&'static str),
    /// Yes if tracefs's `README` has this text, and no if it lacks it. The image holds a copy of
    /// that file, in `readme_msg`.
    Readme(&'static str),
    /// Yes if any of these options is set, and no if none is.
    Config(&'static [&'static str]),
    /// Yes if the first option is set and the second is not, and no otherwise.
    ConfigWithout(&'static str, &'static str),
    /// Yes from this version on. It says nothing about older ones.
    Since(KernelVersion),
    /// Yes in the releases that are known to have this fix. It says nothing about others, since a
    /// distribution may have backported the fix.
    Fixed(Fix),
    /// No before this version. It says nothing about newer ones.
    NotBefore(KernelVersion),
    /// Yes before this version, and no from it on.
    Before(KernelVersion),
}

/// A feature and its signs, the most reliable first. Signs that go by the version come last,
/// because distributions backport features.
pub type FeatureRule = (Feature, &'static [Sign]);

#[cfg(test)]
mod tests {
    use super::{KernelVersion, UPROBE_BUFFER_FIX};

    #[test]
    fn a_fix_is_known_only_in_the_releases_that_got_it() {
        for (release, build, expected) in [
            ("6.12", "", true),
            ("7.3.8+deb13-amd64", "", true),
            ("6.12.0-rc4", "", false),
            ("6.1.118", "", true),
            ("6.1.117-generic", "", false),
            ("6.1", "", false),
            ("6.8.200", "", false),
            (
                "6.1.0-37-amd64",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)",
                true,
            ),
            (
                "6.1.0-27-amd64",
                "#1 SMP PREEMPT_DYNAMIC Debian 6.1.115-1 (2024-11-01)",
                false,
            ),
            ("6.1.0", "(gcc, GNU ld for Debian 2.40.200) #1 SMP", false),
            (
                "5.10.0-32-cloud-amd64",
                "#1 SMP Debian 5.10.223-1 (2024-08-10)",
                false,
            ),
            ("", "", false),
        ] {
            assert_eq!(
                UPROBE_BUFFER_FIX.is_in(release, build),
                expected,
                "{release} {build}"
            );
        }
    }

    #[test]
    fn a_release_starts_with_its_version() {
        for (release, expected) in [
            ("6.12", Some(KernelVersion(6, 12))),
            ("5.14.0-517.el9.x86_64", Some(KernelVersion(5, 14))),
            ("7.3+deb13-amd64", Some(KernelVersion(7, 3))),
            ("6.9-rc1", Some(KernelVersion(6, 9))),
            ("6", None),
            ("v6.1", None),
            ("6.x", None),
        ] {
            assert_eq!(KernelVersion::of_release(release), expected, "{release}");
        }
    }
}
