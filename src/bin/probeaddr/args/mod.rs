//! The command line. The doc comment of each flag is its text in `--help` and in the manual.

mod format;
pub mod help;
mod mode;
mod sections;
mod trace;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgGroup, CommandFactory, FromArgMatches, Parser, ValueEnum, ValueHint};
use probeaddr::{Architecture, Search};

pub use format::Format;
pub use mode::Mode;
pub use sections::{Named, Sections};
use trace::{SummaryFlags, TraceFlags};

/// Work out where a kprobe or uprobe belongs, and check that it is safe there
#[derive(Debug, Parser)]
#[command(
    name = "probeaddr",
    version,
    override_usage = "probeaddr [OPTIONS] SPEC... [FILE] [-- COMMAND...]",
    args_override_self = true,
    disable_help_flag = true,
    disable_version_flag = true
)]
#[command(group(ArgGroup::new("mode")), group(ArgGroup::new("file")))]
#[command(group(ArgGroup::new("hits")))]
pub struct Args {
    /// What to probe, and then the file to look in. Without a file, look in the running kernel
    #[arg(value_name = "SPEC", value_hint = ValueHint::AnyPath)]
    pub positionals: Vec<OsString>,

    /// With --trace, run this command and trace only it and its children
    #[arg(last = true, value_name = "COMMAND", value_hint = ValueHint::Other)]
    pub command: Vec<OsString>,

    /// Choose the form of the output
    #[arg(long)]
    pub format: Option<Format>,

    /// Print a summary of the commonest uses
    #[arg(short = 'h')]
    summary: bool,

    /// Print every option
    #[arg(long)]
    help: bool,

    /// Print the version
    #[arg(long, action = clap::ArgAction::Version)]
    version: Option<bool>,

    #[command(flatten, next_help_heading = "Modes")]
    modes: mode::ModeFlags,

    #[command(flatten, next_help_heading = "Choosing the target")]
    pub target: TargetFlags,

    #[command(flatten, next_help_heading = "Placing probes")]
    pub placing: PlacingFlags,

    #[command(flatten, next_help_heading = "Tracing")]
    pub tracing: TraceFlags,

    #[command(flatten, next_help_heading = "Summing up hits")]
    pub summing: SummaryFlags,

    #[command(flatten, next_help_heading = "Reading a recording")]
    pub recording: RecordingFlags,

    #[command(flatten, next_help_heading = "Finding files")]
    pub files: FileFlags,

    /// Which file each spec is in, if a trace names several.
    #[arg(skip)]
    pub sections: Option<Sections>,
}

#[derive(Debug, clap::Args)]
pub struct TargetFlags {
    /// Look in this kernel or symbol list. Every positional is then a SPEC
    #[arg(short = 'k', long, group = "file", value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,

    /// Look in this module. Give its file, or its name if the running kernel has loaded it
    #[arg(short, long, group = "file", value_name = "FILE")]
    pub module: Option<PathBuf>,

    /// Look in this program or library. With --trace, -k, -m, -x and --live may be repeated, each
    /// before the specs that it is for
    #[arg(short = 'x', long, group = "file", value_name = "FILE")]
    pub exec: Option<PathBuf>,

    /// Look in the running kernel. Every positional is then a SPEC
    #[arg(long, group = "file")]
    pub live: bool,

    /// Name the architecture of a symbol list that does not show it: ppc64le, x86_64, i386 or
    /// aarch64
    #[arg(long)]
    pub arch: Option<Architecture>,

    /// Name the kernel that will run the probes, if the target is a program, a module or a symbol
    /// list
    #[arg(long, value_name = "RELEASE|FILE", value_hint = ValueHint::AnyPath)]
    pub for_kernel: Option<OsString>,
}

#[derive(Debug, clap::Args)]
pub struct PlacingFlags {
    /// Read more specs from this file, one a line. Give - for standard input
    #[arg(long, value_name = "LIST")]
    pub from: Option<PathBuf>,

    /// Choose which probes move to the local entry on ppc64le. An explicit offset never moves
    #[arg(long, default_value = "auto")]
    pub entry: EntryFlag,

    /// Do not probe the inlined copies of a function, and leave inlined frames out of call chains
    #[arg(long)]
    pub no_inlines: bool,

    /// Refuse a spec that has more sites than this. The default is 128, or 1024 with --sum or --by.
    /// With --tree or --steps it limits the probes inside the calls: by default, to 1000 in the
    /// kernel and 2000 in a program
    #[arg(long, value_name = "N")]
    pub max_probes: Option<usize>,

    /// Go on with the good specs when others fail. The exit status is still 1
    #[arg(long)]
    pub keep_going: bool,

    /// Warn about an unsafe probe instead of refusing it
    #[arg(long)]
    pub unchecked: bool,
}

#[derive(Debug, clap::Args)]
pub struct RecordingFlags {
    /// Choose which frame of a call chain is printed first
    #[arg(long, requires = "unwind")]
    pub order: Option<Order>,

    /// Choose what a sample counts for in a flame graph, a report or a profile
    #[arg(long, requires = "unwind")]
    pub weight: Option<Weight>,

    /// Keep only the samples of threads whose name matches this glob
    #[arg(long, requires = "unwind", value_name = "GLOB")]
    pub comm: Option<String>,

    /// Keep only the samples of events whose name matches this glob
    #[arg(long, requires = "unwind", value_name = "GLOB")]
    pub event: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct FileFlags {
    /// Look for programs, libraries and debug files under this directory, as if it were the root
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,

    /// Look for programs and libraries in this process's root and mappings. With --unwind, keep
    /// only this process's samples
    #[arg(long)]
    pub pid: Option<u32>,

    /// Read the target's debug info from this file
    #[arg(long, value_name = "FILE")]
    pub debug_file: Option<PathBuf>,

    /// Let debuginfod-find download the debug files that are missing
    #[arg(long)]
    pub debuginfod: bool,

    /// Look for source files under this directory. May be repeated
    #[arg(short, long, value_name = "DIR")]
    pub source: Vec<PathBuf>,

    /// Neither read nor write the cache of unpacked kernels and indexes
    #[arg(long)]
    pub no_cache: bool,

    /// Use the tracefs that is mounted at this directory
    #[arg(long, value_name = "DIR")]
    pub tracefs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Weight {
    /// A sample counts for its period, if the periods differ (the default)
    Period,
    /// Every sample counts for one
    Samples,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum EntryFlag {
    /// A bare function moves, and a return probe does not
    Auto,
    /// Bare functions and return probes both move
    Local,
    /// No probe moves
    Global,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// The innermost frame comes first (the default)
    Callee,
    /// The outermost frame comes first
    Caller,
}

impl Args {
    /// Reads the command line, or says what is wrong with it and exits.
    pub fn read(words: &[OsString]) -> Self {
        Self::with_sections(words).unwrap_or_else(|| Self::parse_from(words))
    }

    /// Reads as much as it can of a command line that is still being typed.
    pub fn read_unfinished(words: &[String]) -> Option<Self> {
        let words: Vec<_> = words.iter().map(OsString::from).collect();

        Self::with_sections(&words).or_else(|| {
            let lenient = Self::command().ignore_errors(true);
            Self::from_arg_matches(&lenient.try_get_matches_from(words).ok()?).ok()
        })
    }

    fn with_sections(words: &[OsString]) -> Option<Self> {
        // A look-up takes so little time that a second parse would show.
        if !words.iter().any(|word| word == "--trace") {
            return None;
        }

        let sections = Sections::parse(Self::command(), words)?;
        let mut args = Self::from_arg_matches(sections.matches()).ok()?;
        args.sections = Some(sections);
        Some(args)
    }

    /// Returns the most sites that one spec may have.
    pub fn max_probes(&self) -> usize {
        const DEFAULT: usize = 128;

        /// Ranking is how people look at many functions at once, such as all of a server's commands.
        const FOR_RANKING: usize = 1024;

        let question = self.summing.question();
        let default = if question.sum.is_some() || !question.by.is_empty() {
            FOR_RANKING
        } else {
            DEFAULT
        };
        self.placing.max_probes.unwrap_or(default)
    }

    /// Returns where the flags say that files are to be looked for.
    pub fn search(&self) -> Search {
        let mut search = Search::default();
        search.sysroot = self.files.sysroot.clone();
        search.pid = self.files.pid.or(self.tracing.attach);
        search.debug_file = self.files.debug_file.clone();
        search.source_directories = self.files.source.clone();
        search.debuginfod = self.files.debuginfod;
        search
    }
}

impl TargetFlags {
    /// Returns the file that -k, -m or -x names.
    pub fn file(&self) -> Option<&PathBuf> {
        [&self.vmlinux, &self.module, &self.exec]
            .into_iter()
            .find_map(Option::as_ref)
    }
}
