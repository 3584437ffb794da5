//! The values of `--format`. Each mode has only some of them.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use probeaddr::report::Style;

use super::Args;
use crate::status::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Lines for kprobe_events or uprobe_events (the default for definitions)
    Tracefs,
    /// The link-time address of each site
    Address,
    /// One JSON object a line, in any mode
    Json,
    /// A bpftrace program
    Bpftrace,
    /// Lines for the kernel's boot configuration
    Bootconfig,
    /// A shell script that traces the probes on another machine
    Sh,
    /// Text for people (the default for the modes that list, explain or trace)
    Text,
    /// Call chains as `perf script` lays them out (the default for --unwind)
    Script,
    /// One line for each distinct call chain, with its weight
    Folded,
    /// A flame graph
    Svg,
    /// Each function's share of a recording, with its hottest lines
    Report,
    /// A profile for `go tool pprof`
    Pprof,
    /// A timeline of hits, in the Trace Event format that Perfetto opens
    Chrome,
}

impl Format {
    fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }

    pub fn refuse_binary_on_terminal(self) -> Result<(), Failure> {
        if self == Self::Pprof && io::stdout().is_terminal() {
            return Err(Failure::usage(
                "a pprof profile is binary; send it to a file, as in `> profile.pb.gz`",
            ));
        }
        Ok(())
    }

    /// Returns the style of report that this format asks for.
    pub fn style(self) -> Style {
        match self {
            Self::Json => Style::Json,
            Self::Folded => Style::Folded,
            Self::Svg => Style::Svg,
            Self::Report => Style::Shares,
            Self::Pprof => Style::Pprof,
            Self::Chrome => Style::Chrome,
            _ => Style::Text,
        }
    }
}

impl Args {
    /// Returns the format that was asked for, if it is among a mode's `formats`. The first of
    /// those is the mode's default.
    pub fn format_among(&self, formats: &[Format]) -> Result<Format, Failure> {
        let default = formats[0];

        match self.format {
            None => Ok(default),
            Some(format) if formats.contains(&format) => Ok(format),
            // A script may pass `--format tracefs` to every mode, since it is the general default.
            Some(Format::Tracefs) if default == Format::Text => Ok(default),
            Some(Format::Chrome) => Err(Failure::usage(
                "--format chrome is a timeline of hits; give it with --trace or --replay",
            )),
            Some(format) => {
                let names: Vec<_> = formats.iter().map(|format| format.name()).collect();
                Err(Failure::usage(format!(
                    "this mode has no format {}; choose from {}",
                    format.name(),
                    names.join(", ")
                )))
            }
        }
    }
}
