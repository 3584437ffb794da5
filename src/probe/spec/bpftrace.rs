//! Recognises a probe as bpftrace spells it, such as `kretprobe:vfs_read`, and words the advice.
//!
//! Such a probe is not accepted, because `kprobe:f` is also how a spec names a function of a
//! module, and because a uprobe's file is no part of a spec.

use super::{first_word, split_event_name};

/// The kinds of bpftrace's providers, by what stands for them here.
#[derive(Clone, Copy)]
enum Provider {
    /// A function of the kernel, and the suffix that it needs.
    Kernel(&'static str),
    /// A function of a program, and the suffix that it needs.
    Program(&'static str),
    Tracepoint,
    RawTracepoint,
    Usdt,
    Profile,
    Interval,
    Counter,
    /// Watchpoints and iterators.
    Unsupported,
}

/// The units that follow `profile:` and `interval:`.
const TIMER_UNITS: [&str; 4] = ["hz:", "s:", "ms:", "us:"];

/// A spec whose point has the form of one of bpftrace's probes.
pub(crate) struct BpftraceProbe<'t> {
    /// The provider's name, as it was written.
    pub(crate) prefix: &'t str,
    /// What follows the provider and its colon.
    pub(crate) rest: &'t str,
    provider: Provider,
}

impl Provider {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "kprobe" | "k" | "fentry" | "f" | "kfunc" => Self::Kernel(""),
            "kretprobe" | "kr" | "fexit" | "fr" | "kretfunc" => Self::Kernel("%return"),
            "uprobe" | "u" => Self::Program(""),
            "uretprobe" | "ur" => Self::Program("%return"),
            "tracepoint" | "t" => Self::Tracepoint,
            "rawtracepoint" | "rt" => Self::RawTracepoint,
            "usdt" | "U" => Self::Usdt,
            "profile" | "p" => Self::Profile,
            "interval" | "i" => Self::Interval,
            "hardware" | "h" | "software" | "s" => Self::Counter,
            "watchpoint" | "w" | "asyncwatchpoint" | "aw" | "iter" | "it" => Self::Unsupported,
            _ => return None,
        })
    }

    /// Whether the text after the colon is of this provider's form. That of `f:12`, `f::g` and
    /// tracefs's `p:name` is not.
    fn may_precede(self, rest: &str) -> bool {
        match self {
            Self::Profile | Self::Interval => TIMER_UNITS.iter().any(|unit| rest.starts_with(unit)),
            Self::Unsupported if rest.starts_with("0x") => true,
            // A marker's file may be left out.
            Self::Usdt if rest.starts_with(':') => true,
            _ => rest.starts_with(|c: char| !c.is_ascii_digit() && c != ':' && c != '-'),
        }
    }
}

impl<'t> BpftraceProbe<'t> {
    pub(crate) fn in_spec(spec: &'t str) -> Option<Self> {
        let spec = spec.trim();
        let text = split_event_name(spec).map_or(spec, |(_, rest)| rest);

        // An action, or another probe, may follow without a space.
        let point = first_word(text).split('{').next()?.trim_end_matches(',');
        let (prefix, rest) = point.split_once(':')?;
        let provider = Provider::named(prefix)?;

        provider.may_precede(rest).then_some(Self {
            prefix,
            rest,
            provider,
        })
    }

    /// Says what is wrong with it, and what to write instead.
    pub(crate) fn explanation(&self) -> String {
        format!("`{}:` is bpftrace's syntax; {}", self.prefix, self.advice())
    }

    fn advice(&self) -> String {
        let rest = self.rest;

        match self.provider {
            Provider::Kernel(suffix) => format!("write `{rest}{suffix}`"),
            Provider::Program(suffix) => advice_on_uprobe(rest, suffix),
            Provider::Tracepoint if rest.contains('*') => format!("write `{rest}`"),
            Provider::Tracepoint if rest.contains(':') => format!("write `{rest}`, and trace it"),
            Provider::Tracepoint | Provider::RawTracepoint => {
                let name = rest.rsplit(':').next().unwrap_or(rest);
                format!("write `GROUP:{name}` with the tracepoint's group, and trace it")
            }
            Provider::Usdt => advice_on_marker(rest),
            Provider::Profile | Provider::Counter => {
                "probeaddr takes no samples, so record them with `perf record -g`, and have it \
                 unwind the recording"
                    .into()
            }
            Provider::Interval => {
                "probeaddr has no timers, but can print a trace's summary at an interval".into()
            }
            Provider::Unsupported => {
                "probeaddr has only kprobes, uprobes, SDT markers and tracepoints".into()
            }
        }
    }
}

/// `rest` is `FILE:[cpp:]FUNCTION`, and the function may be in quotes.
fn advice_on_uprobe(rest: &str, suffix: &str) -> String {
    let (file, function) = match rest.split_once(':') {
        Some((file, function)) if !function.starts_with(':') => (file, function),
        _ => ("", rest),
    };
    let function = match function.strip_prefix("cpp:") {
        Some(name) if !name.starts_with(':') => name,
        _ => function,
    };

    with_file(&format!("{}{suffix}", function.replace('"', "")), file)
}

/// `rest` is `FILE:[PROVIDER:]NAME`.
fn advice_on_marker(rest: &str) -> String {
    let (file, marker) = rest.split_once(':').unwrap_or(("", rest));
    let (provider, name) = match marker.split_once(':') {
        Some(("", name)) => ("*", name),
        Some(both) => both,
        None => ("*", marker),
    };

    with_file(&format!("%sdt_{provider}:{name}"), file)
}

fn with_file(spec: &str, file: &str) -> String {
    let file = match file {
        "" | "*" => "the program",
        named => named,
    };
    format!("write `{spec}`, and name {file} as the file")
}
