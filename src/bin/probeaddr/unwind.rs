//! `--unwind`: the call chains of a recording.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use probeaddr::Store;
use probeaddr::unwind::{End, Options, Progress, Sample, Summary, read_recording};
use rustc_hash::FxHashMap;

use crate::args::{Args, Format, Order};
use crate::{Outcome, Status, job, report};

/// A bar that appears only once a run has turned out to be long.
struct Bar {
    bar: ProgressBar,
    due: Option<Instant>,
}

impl Bar {
    fn new(streams_output: bool) -> Self {
        let is_wanted = io::stderr().is_terminal() && !(streams_output && io::stdout().is_terminal());
        let style = ProgressStyle::with_template("unwinding {wide_bar} {bytes} of {total_bytes}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self {
            bar: ProgressBar::hidden().with_style(style),
            due: is_wanted.then(|| Instant::now() + Duration::from_millis(500)),
        }
    }

    fn advance(&mut self, progress: Progress) {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_length(progress.total.unwrap_or(progress.done));
        self.bar.set_position(progress.done);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn run(args: &Args, store: &Store, recording: &Path, out: &mut impl Write) -> Outcome {
    let format = args.format_among(&[Format::Script, Format::Folded, Format::Svg, Format::Json])?;
    let mut options = Options::default();
    options.search = job::search(args);
    options.search.pid = None;
    options.kernel = match (&args.vmlinux, &args.positionals[..]) {
        (None, [file]) => Some(file.into()),
        (given, []) => given.clone(),
        _ => return Err("--unwind takes no spec; name the recorded kernel with -k".to_owned().into()),
    };
    (options.inlines, options.caller_first) = (!args.no_inlines, args.order == Some(Order::Caller));
    (options.pid, options.comm, options.event) = (args.pid, args.comm.clone(), args.event.clone());

    let is_counted = matches!(format, Format::Folded | Format::Svg);
    let mut bar = Bar::new(!is_counted);
    let mut counts = FxHashMap::<Box<str>, u64>::default();
    let mut written = Ok(());
    let write = |text: &mut String, sample: &Sample<'_>| match format {
        Format::Json => sample.write_json(text),
        Format::Script => sample.write_script(text),
        _ => {
            sample.write_folded(text);
            text.push('\n');
        }
    };
    let summary = read_recording(store, recording, &options, write, |text, progress| {
        bar.advance(progress);
        if is_counted {
            for chain in text.lines() {
                match counts.get_mut(chain) {
                    Some(count) => *count += 1,
                    None => _ = counts.insert(chain.into(), 1),
                }
            }
        } else {
            written = out.write_all(text.as_bytes());
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    drop(bar);
    written?;

    write_folded(counts.into_iter().map(|(chain, count)| (chain.into(), count)).collect(), format, out)?;
    out.flush()?;
    summarise(&summary, is_counted);
    Ok(Status::Done)
}

/// Chains with their weights, as lines or as a flame graph.
pub fn write_folded(mut counts: Vec<(String, u64)>, format: Format, out: &mut impl Write) -> io::Result<()> {
    counts.sort_unstable();
    let lines: Vec<_> = counts.into_iter().map(|(chain, count)| format!("{chain} {count}")).collect();
    if format != Format::Svg || lines.is_empty() {
        return lines.iter().try_for_each(|line| writeln!(out, "{line}"));
    }
    let mut options = inferno::flamegraph::Options::default();
    options.deterministic = true;
    inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

fn summarise(summary: &Summary, is_counted: bool) {
    summary.findings.iter().for_each(|finding| report::warning(&crate::remedy::of_finding(finding)));
    if is_counted && summary.events.len() > 1 {
        report::warning(&format!("the counts mix {} events; pick one with --event", summary.events.len()));
    }
    let complete = summary.ends.get(&End::Complete).copied().unwrap_or(0);
    report::note(&format!(
        "{}, {complete} complete",
        report::count(summary.ends.values().sum::<u64>(), "sample")
    ));
    for (end, count) in summary.ends.iter().filter(|(end, _)| **end != End::Complete) {
        report::note(&format!("{count} {end}: {}", crate::remedy::of_end(*end)));
    }
    if summary.guessed > 0 {
        report::note(&format!(
            "{} with a guessed frame, where no unwind table could be followed",
            summary.guessed
        ));
    }
}
