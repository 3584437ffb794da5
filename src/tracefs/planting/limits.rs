//! The running kernel's limits on a probe and on its record.
//!
//! The planner has checked the user's fields against most of these. But a trace adds fields, and
//! rewrites some as longer ones, so its own probes are checked again.

use std::fmt;

use crate::arch::{KernelVersion, UPROBE_BUFFER_FIX, Width};
use crate::event::record::{MAX_FIELDS, MAX_FIXED_SIZE, MAX_LINE};
use crate::event::{Definition, Field, MAX_DEREFERENCES, MAX_FILTER};

/// `PERF_MAX_TRACE_SIZE`, before and from Linux 5.16. The kernel WARNs and drops the hit if perf
/// is to sample a larger record.
const OLD_MAX_SAMPLE: usize = 2048;
const MAX_SAMPLE: usize = 8192;
const LARGER_SAMPLES: KernelVersion = KernelVersion(5, 16);

/// `MAX_ARGSTR_LEN`, before and from Linux 7.3.
const OLD_MAX_EXPRESSION: usize = 63;
const MAX_EXPRESSION: usize = 255;
/// `TRACEPROBE_MAX_NESTED_LEVEL`, from Linux 7.3.
const MAX_NESTING: usize = 8;
const NEW_FETCH_PARSER: KernelVersion = KernelVersion(7, 3);

/// The first kernel in which an event can have several probes, and a field can be a constant.
const MULTI_PROBE_EVENTS: KernelVersion = KernelVersion(5, 4);

/// What a sample has beside its fields: the common header, the probe's address, the text of
/// `$comm`, and padding.
const SAMPLE_OVERHEAD: usize = 48;

/// The limits that differ between kernels.
#[derive(Clone, Copy, Debug)]
pub(in crate::tracefs) struct Limits {
    /// A uprobe's record is put together in one page.
    pub(super) page_size: usize,
    /// Whether the kernel is known to have `MAX_UCB_BUFFER_SIZE`, and so stays within that page.
    pub(super) has_uprobe_fix: bool,
    /// Whether an event is known to take several probes.
    pub(super) has_multi_probe_events: bool,
    /// Whether a WARNING may bring the machine down.
    pub(super) panics_on_warn: bool,
    /// The largest record that perf can sample. It is `None` for a trace without stacks.
    pub(in crate::tracefs) max_sample: Option<usize>,
    /// The most characters in one fetch argument, with its type.
    pub(super) max_expression: usize,
    /// The most pointers that one fetch argument may follow.
    pub(super) max_dereferences: usize,
}

impl Limits {
    pub(in crate::tracefs) fn of_running_kernel() -> Self {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let build = system.version().to_string_lossy();

        // If the setting cannot be read, the worse case is assumed.
        let panic_on_warn = std::fs::read_to_string("/proc/sys/kernel/panic_on_warn");
        let survives_warning = panic_on_warn.is_ok_and(|value| value.trim() == "0");

        Self {
            panics_on_warn: !survives_warning,
            ..Self::of_release(&release, &build, rustix::param::page_size())
        }
    }

    /// `release` and `build` are as `uname -r` and `uname -v` print them.
    pub(super) fn of_release(release: &str, build: &str, page_size: usize) -> Self {
        let version = KernelVersion::of_release(release);
        let mut limits = Self {
            page_size,
            has_uprobe_fix: UPROBE_BUFFER_FIX.is_in(release, build),
            has_multi_probe_events: version >= Some(MULTI_PROBE_EVENTS),
            panics_on_warn: false,
            max_sample: Some(OLD_MAX_SAMPLE),
            max_expression: OLD_MAX_EXPRESSION,
            max_dereferences: MAX_DEREFERENCES,
        };

        if version >= Some(LARGER_SAMPLES) {
            limits.max_sample = Some(MAX_SAMPLE);
        }
        if version >= Some(NEW_FETCH_PARSER) {
            limits.max_expression = MAX_EXPRESSION;
            limits.max_dereferences = MAX_NESTING;
        }
        limits
    }

    /// The largest record of a uprobe that neither overruns its page nor makes the kernel WARN.
    pub(super) fn max_uprobe_record(&self) -> usize {
        self.page_size.min(self.max_sample.unwrap_or(usize::MAX))
    }

    /// These limits, widened to let the user's own fields through.
    ///
    /// The planner has accepted those by the kernel's features, which show backports that a
    /// version number does not.
    pub(super) fn allowing(mut self, sites: &[&Definition]) -> Self {
        for field in sites.iter().flat_map(|site| &site.fields) {
            if field.needs_reader().is_none() {
                self.max_expression = self.max_expression.max(field.expression().len());
                self.max_dereferences = self.max_dereferences.max(dereferences(field));
            }
        }
        self
    }

    /// The limit for which the kernel would refuse a probe's line, if there is one.
    pub(super) fn broken_by(&self, probe: &Definition) -> Option<Limit> {
        for field in &probe.fields {
            if dereferences(field) > self.max_dereferences {
                return Some(Limit::Dereferences(self.max_dereferences));
            }
            if field.expression().len() > self.max_expression {
                return Some(Limit::Expression(self.max_expression));
            }
        }

        if probe.fields.len() > MAX_FIELDS {
            return Some(Limit::Fields);
        }
        if fixed_size(probe, probe.arch.0.facts().width) > MAX_FIXED_SIZE {
            return Some(Limit::Record);
        }
        if probe.to_string().len() > MAX_LINE {
            return Some(Limit::Line);
        }
        None
    }

    /// The limit that every sample of a probe would break, however short its strings are.
    pub(super) fn broken_by_sample_of(&self, probe: &Definition) -> Option<Limit> {
        let max_sample = self.max_sample?;

        // The kernel's words may be wider than the program's.
        if SAMPLE_OVERHEAD + fixed_size(probe, Width::Bits64) > max_sample {
            return Some(Limit::Sample(max_sample));
        }
        None
    }
}

fn dereferences(field: &Field) -> usize {
    field.fetch.root().1
}

/// The size of a probe's fields, without the text of its strings.
fn fixed_size(probe: &Definition, width: Width) -> usize {
    let fields = probe.fields.iter();
    fields.map(|field| field.fixed_size(width)).sum()
}

/// A limit that a probe breaks. It displays as the amount that the kernel allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Limit {
    Fields,
    Record,
    Line,
    Filter,
    Sample(usize),
    Expression(usize),
    Dereferences(usize),
}

impl Limit {
    /// Whether a single field breaks it, so that a probe with fewer fields would break it too.
    pub(super) fn is_on_one_field(self) -> bool {
        matches!(self, Self::Expression(_) | Self::Dereferences(_))
    }

    pub(super) fn remedy(self) -> &'static str {
        match self {
            Self::Expression(_) | Self::Dereferences(_) => {
                "fetch the value through fewer pointers, or probe where it is nearer"
            }
            Self::Sample(_) => "fetch fewer values, or trace without stacks",
            Self::Fields | Self::Record | Self::Line | Self::Filter => "fetch fewer values",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fields => write!(f, "{MAX_FIELDS} fields"),
            Self::Record => write!(f, "{MAX_FIXED_SIZE} bytes in a record"),
            Self::Line => write!(f, "{MAX_LINE} bytes in a line"),
            Self::Filter => write!(f, "{MAX_FILTER} bytes in a filter"),
            Self::Sample(size) => write!(f, "{size} bytes in a record that has a stack"),
            Self::Expression(length) => write!(f, "{length} characters in one argument"),
            Self::Dereferences(count) => write!(f, "{count} pointers in one argument"),
        }
    }
}
