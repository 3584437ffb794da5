//! The flags that say whose hits `--trace` gets, and what is made of them.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use probeaddr::TreeOptions;
use probeaddr::report::Question;
use probeaddr::tracefs::Call;

use super::{Args, Format, Mode};
use crate::status::Failure;

#[derive(Debug, clap::Args)]
pub struct TraceFlags {
    /// Print the call chain of each hit
    #[arg(long, requires = "hits")]
    pub stack: bool,

    /// Show the calls that each call of the function makes, with their times and results
    #[arg(long)]
    pub tree: bool,

    /// With --tree, follow this many levels of calls. The default is 3
    #[arg(long, requires = "tree", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=Call::MAX_DEPTH as i64))]
    pub depth: Option<u8>,

    /// Show the source lines that each call of the function runs
    #[arg(long)]
    pub steps: bool,

    /// Trace only this running process, and look for files in its root and mappings
    #[arg(long, requires = "trace", value_name = "PID")]
    #[arg(conflicts_with_all = ["pid", "sysroot", "command"])]
    pub attach: Option<u32>,

    /// Let each hit of the other specs open a span, and a hit of this spec close it. Fields named
    /// key, key2 and so on pair the ends. May be repeated. It is for --trace and --format sh
    #[arg(long, value_name = "SPEC")]
    pub until: Vec<String>,

    /// Show only the spans that are still open at the end
    #[arg(long, conflicts_with = "interval")]
    pub unmatched: bool,

    /// With --attach, trace the process's descendants too, present and future
    #[arg(long, requires = "attach")]
    pub children: bool,

    /// Trace only the processes of this cgroup and of those under it. PATH is absolute, or counts
    /// from the cgroup2 mount
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,

    /// Stop tracing after this long
    #[arg(long, requires = "trace", value_name = "SECONDS", value_parser = seconds)]
    pub duration: Option<Duration>,

    /// Stop tracing after this many hits
    #[arg(long, requires = "hits", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub max_hits: Option<u64>,

    /// Record and read every hit of a summary, and use no hist trigger. The answer is the same
    #[arg(long, requires = "trace")]
    pub no_kernel_sums: bool,

    /// With --replay, keep only the hits whose saved fields meet this condition. May be repeated,
    /// and then all must hold
    #[arg(long = "if", value_name = "CONDITION")]
    pub conditions: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct SummaryFlags {
    /// Give a row, or a histogram, for each value of these keys. Alone, it counts the hits. A key
    /// is a field, comm, pid, process, cgroup, cpu, event or stack
    #[arg(long, requires = "hits", value_name = "KEY", value_delimiter = ',')]
    by: Vec<String>,

    /// Count the hits for each value of these keys. Unlike --by, it leaves a histogram whole
    #[arg(long, requires = "hits", value_name = "KEY", value_delimiter = ',')]
    #[arg(conflicts_with = "by")]
    count_by: Vec<String>,

    /// Add up a field for each event and key, and print the largest sum first
    #[arg(long, requires = "hits", value_name = "FIELD")]
    sum: Option<String>,

    /// Show a histogram of a field's values
    #[arg(long, requires = "hits", value_name = "FIELD")]
    histogram: Option<String>,

    /// Print only the first rows of a summary, and say how many were left out
    #[arg(long, requires = "hits", value_name = "N")]
    top: Option<NonZeroUsize>,

    /// Print the summary this often, and start afresh each time
    #[arg(long, requires = "hits", value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
}

impl Args {
    /// Refuses the flags of spans, cgroups and conditions where they would have no effect. clap's
    /// `requires` cannot, since it is waived when the required mode conflicts with a given one.
    pub fn check_tracing(&self) -> Result<(), Failure> {
        if matches!(self.mode(), Mode::Help | Mode::Summary) {
            return Ok(());
        }
        if self.tracing.cgroup.is_some() && self.mode() != Mode::Trace {
            return Err(Failure::usage(
                "--cgroup is only for --trace; a script traces its command, or else every process",
            ));
        }

        if !self.tracing.conditions.is_empty() && !matches!(self.mode(), Mode::Replay(_)) {
            return Err(Failure::usage(
                "--if is only for --replay; put the condition in the spec, as in 'f if n > 1'",
            ));
        }

        self.check_tree()?;

        let has_until = !self.tracing.until.is_empty();
        let takes_until = match self.mode() {
            Mode::Trace => true,
            Mode::Definitions => self.format == Some(Format::Sh),
            _ => false,
        };

        if has_until && !takes_until {
            return Err(Failure::usage(
                "--until is for --trace and --format sh; a replay has the spans that were recorded",
            ));
        }
        if self.tracing.unmatched && !has_until && !matches!(self.mode(), Mode::Replay(_)) {
            return Err(Failure::usage(
                "--unmatched is about spans; give the spec that closes them with --until",
            ));
        }
        Ok(())
    }

    fn check_tree(&self) -> Result<(), Failure> {
        let flag = match (self.tracing.tree, self.tracing.steps) {
            (true, _) => "--tree",
            (false, true) => "--steps",
            (false, false) => return Ok(()),
        };

        let problem = match self.mode() {
            Mode::Trace if self.tracing.until.is_empty() => return Ok(()),
            Mode::Trace => "is of one whole call, and --until is of spans; give one of them",
            Mode::Replay(_) => return Ok(()),
            Mode::Definitions if self.format == Some(Format::Sh) => {
                "cannot be a script; run --trace on that machine, and save it with --format json"
            }
            _ => "follows calls as they happen; give --trace",
        };
        Err(Failure::usage(format!("{flag} {problem}")))
    }

    /// Returns what to show of each call, if --tree or --steps is given.
    pub fn tree_options(&self) -> Option<TreeOptions> {
        let flags = &self.tracing;
        if !flags.tree && !flags.steps {
            return None;
        }

        let mut options = TreeOptions::default();
        options.depth = match flags.depth {
            _ if !flags.tree => 0,
            Some(depth) => depth.into(),
            None => options.depth,
        };
        options.steps = flags.steps;
        options.max_probes = self.placing.max_probes;
        Some(options)
    }
}

impl SummaryFlags {
    pub fn question(&self) -> Question {
        Question {
            by: self.by.clone(),
            count_by: self.count_by.clone(),
            sum: self.sum.clone(),
            histogram: self.histogram.clone(),
            top: self.top.map(NonZeroUsize::get),
            interval: self.interval,
        }
    }
}

/// Reads a time such as `2.5` or `10s`.
fn seconds(text: &str) -> Result<Duration, &'static str> {
    const PROBLEM: &str = "give a number of seconds above 0, as in 2.5";

    let number = text.strip_suffix('s').unwrap_or(text);
    match number.parse() {
        Ok(seconds) if seconds > 0.0 => Duration::try_from_secs_f64(seconds).or(Err(PROBLEM)),
        _ => Err(PROBLEM),
    }
}
