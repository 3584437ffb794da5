//! The flags that choose what the command does. At most one may be given.

use std::path::{Path, PathBuf};

use clap_complete::Shell;

use super::Args;

/// What the command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode<'a> {
    Definitions,
    Explain,
    ListFunctions,
    ListLines,
    ListVariables,
    Add,
    Remove,
    ListInstalled,
    Trace,
    Replay(&'a Path),
    Unwind(&'a Path),
    Decode(&'a Path),
    KernelInfo,
    Completions(Shell),
    Manual,
    Summary,
    Help,
}

#[derive(Debug, clap::Args)]
pub(super) struct ModeFlags {
    /// Print the definition of each probe, and change nothing (the default)
    #[arg(short = 'D', long, group = "mode")]
    definition: bool,

    /// Show the code, the source line, the unwind rule and the checks of each site
    #[arg(long, group = "mode")]
    explain: bool,

    /// List functions and SDT markers, or the tracepoints that a GROUP:GLOB such as 'sched:*'
    /// matches
    #[arg(short = 'F', long, group = "mode")]
    funcs: bool,

    /// List the source lines that can be probed
    #[arg(short = 'L', long, group = "mode")]
    line: bool,

    /// List the variables at each site, and where they are held. Given a tracepoint, list its
    /// fields. Given a type such as 'struct sock', list its members
    #[arg(short = 'V', long, group = "mode")]
    vars: bool,

    /// Install the probes. If one fails, none is installed
    #[arg(short, long, group = "mode")]
    add: bool,

    /// Remove the installed events that match the [GROUP:]EVENT globs
    #[arg(short, long, group = "mode")]
    del: bool,

    /// List the installed probes
    #[arg(short, long, group = "mode")]
    list: bool,

    /// Install the probes, print their hits until interrupted, and remove them again
    #[arg(long, groups = ["mode", "hits"])]
    trace: bool,

    /// Print or sum up the hits that `--trace --format json` or a script has saved. Give - for
    /// standard input
    #[arg(long, groups = ["mode", "hits"], value_name = "FILE")]
    #[arg(conflicts_with_all = ["attach", "duration", "command", "from", "pid", "live"])]
    #[arg(conflicts_with_all = ["cgroup", "children", "order", "weight", "comm", "event"])]
    #[arg(conflicts_with_all = ["vmlinux", "module", "exec", "arch", "for_kernel"])]
    #[arg(conflicts_with_all = ["entry", "no_inlines", "max_probes", "keep_going", "unchecked"])]
    #[arg(conflicts_with_all = ["sysroot", "debug_file", "debuginfod", "source", "tracefs"])]
    replay: Option<PathBuf>,

    /// Print the call chains of a recording that perf made. Give - for standard input
    #[arg(long, group = "mode", value_name = "PERF_DATA")]
    #[arg(conflicts_with_all = ["module", "exec", "live", "from", "arch"])]
    #[arg(conflicts_with_all = ["debug_file", "for_kernel"])]
    unwind: Option<PathBuf>,

    /// Copy a kernel log, and add the source line of each code location. Give - for standard input
    #[arg(long, group = "mode", value_name = "LOG")]
    #[arg(conflicts_with_all = ["exec", "from", "for_kernel"])]
    decode: Option<PathBuf>,

    /// Show a kernel's tables and features, and the evidence for each
    #[arg(long, group = "mode")]
    kernel_info: bool,

    /// Print the completion script for a shell. It completes functions, tracepoints and parameters
    #[arg(long, group = "mode", value_name = "SHELL")]
    completions: Option<Shell>,

    /// Print the manual page, in roff
    #[arg(long, group = "mode")]
    manual: bool,
}

impl Args {
    pub fn mode(&self) -> Mode<'_> {
        let flags = &self.modes;

        // Help wins over any other mode, so that it can be added to a half-typed command.
        let choices = [
            (self.help, Mode::Help),
            (self.summary, Mode::Summary),
            (flags.explain, Mode::Explain),
            (flags.funcs, Mode::ListFunctions),
            (flags.line, Mode::ListLines),
            (flags.vars, Mode::ListVariables),
            (flags.add, Mode::Add),
            (flags.del, Mode::Remove),
            (flags.list, Mode::ListInstalled),
            (flags.trace, Mode::Trace),
            (flags.kernel_info, Mode::KernelInfo),
            (flags.manual, Mode::Manual),
        ];
        if let Some((_, mode)) = choices.into_iter().find(|(is_given, _)| *is_given) {
            return mode;
        }

        if let Some(recording) = &flags.unwind {
            Mode::Unwind(recording)
        } else if let Some(file) = &flags.replay {
            Mode::Replay(file)
        } else if let Some(log) = &flags.decode {
            Mode::Decode(log)
        } else if let Some(shell) = flags.completions {
            Mode::Completions(shell)
        } else {
            Mode::Definitions
        }
    }
}
