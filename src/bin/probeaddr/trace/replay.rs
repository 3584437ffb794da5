//! `--replay`, which gives saved hits to the same sink that `--trace` has.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;

use probeaddr::report::replay::{self, Account, Item, Skipped, Wanted};
use probeaddr::report::{Events, Lack, View, count};
use probeaddr::tracefs::Hit;

use super::next_steps::NextSteps;
use super::sink::{self, Sink};
use super::spans;
use crate::args::Args;
use crate::messages;
use crate::status::{Failure, RunResult, Status};

const BUFFER_SIZE: usize = 256 << 10;

/// The keys that every live trace can give, but that a file may lack.
const OPTIONAL_KEYS: [&str; 2] = ["process", "cgroup"];

pub fn run(args: &Args, path: &Path, out: &mut impl Write) -> RunResult {
    let style = sink::style_of(args)?;
    let mut sink = Sink::new(out, style, args, &Events::default())?;

    let result = replay_into(&mut sink, args, path);
    sink.abandon();
    result
}

fn replay_into(sink: &mut Sink<'_, impl Write>, args: &Args, path: &Path) -> RunResult {
    check_binaries(args)?;
    let input = BufReader::with_capacity(BUFFER_SIZE, open(path)?);
    let wanted = Wanted {
        conditions: &args.tracing.conditions,
        unmatched: args.tracing.unmatched,
    };

    let question = args.summing.question();
    let mut unseen_keys = OPTIONAL_KEYS.to_vec();
    unseen_keys.retain(|key| question.has_key(key));

    let mut pruned = 0;
    let mut failure = None;
    let account = replay::replay(input, path, wanted, |item| {
        if let Item::Hit { hit, .. } = item {
            unseen_keys.retain(|key| !has_key(hit, key));
        }

        take(item, args, sink, &mut pruned).unwrap_or_else(|problem| {
            failure = Some(problem);
            ControlFlow::Break(())
        })
    })?;
    if let Some(failure) = failure {
        return Err(failure);
    }
    if let Some(key) = unseen_keys.first().filter(|_| account.hits > 0) {
        return Err(Failure::usage(format!(
            "the hits were saved without their {key}; choose another key, such as comm or pid"
        )));
    }

    sink.finish()?;

    let warnings = warnings(&account);
    let caveats = [&account.caveats[..], &warnings].concat();
    match account.losses.total() {
        Some(lost) => sink.save_total_losses(lost, &caveats)?,
        None => sink.save_caveats(&caveats)?,
    }

    sink.print_warnings();
    if question.interval.is_some() && account.losses.has_several_traces() {
        messages::warning(
            "the file has several traces, and the intervals are wrong unless those are from one \
             boot and follow each other in time; replay each by itself",
        );
    }
    if pruned > 0 {
        messages::note(&format!("--depth left out {}", count(pruned, "call")));
    }
    print_account(&account, &warnings);
    sink.note_early_ends();
    NextSteps::of_replay(args).print(&sink.advice);
    Ok(Status::Done)
}

/// Whether a hit has a value for one of the [`OPTIONAL_KEYS`].
fn has_key(hit: &Hit, key: &str) -> bool {
    let is_saved = match key {
        "process" => hit.process.is_some(),
        _ => hit.cgroup.is_some(),
    };
    is_saved || hit.arguments.iter().any(|(field, _)| field == key)
}

/// Opens a file, or for `-`, standard input.
fn open(path: &Path) -> Result<Box<dyn Read>, Failure> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdin()));
    }

    match File::open(path) {
        Ok(file) => Ok(Box::new(file)),
        Err(error) => Err(Failure::usage(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

/// A saved file has its names in it. A word that is no file is most likely a stray spec.
fn check_binaries(args: &Args) -> Result<(), Failure> {
    for binary in args.positionals.iter().map(Path::new) {
        if !binary.is_file() {
            return Err(Failure::usage(format!(
                "{} is no file, and a replay takes no specs; to choose hits, give --if",
                binary.display()
            )));
        }
    }
    Ok(())
}

/// `pruned` counts the calls that --depth leaves out.
fn take(
    item: Item<'_>,
    args: &Args,
    sink: &mut Sink<'_, impl Write>,
    pruned: &mut u64,
) -> Result<ControlFlow<()>, Failure> {
    match item {
        Item::Events(events) => sink.add_events(events)?,
        Item::Start(time) => sink.start_at(time)?,
        Item::Hit { hit, stack, lost } => {
            let needs_stack = args.tracing.stack || sink.needs_stacks();
            if needs_stack && stack.is_none() {
                return Err(Failure::usage(format!(
                    "the hits of {} were saved without their stacks; \
                     record them with --trace --stack --format json",
                    hit.event.name
                )));
            }

            sink.set_losses(lost);
            let shown_stack = stack.filter(|_| needs_stack || !sink.is_summary());

            let view = View {
                tree: args.tracing.tree,
                steps: args.tracing.steps,
                depth: args.tracing.depth.map(Into::into),
            };
            if view.is_whole() {
                return Ok(sink.take(hit, shown_stack));
            }

            let mut hit = hit.clone();
            *pruned += view.apply(&mut hit).map_err(|lack| lacking(&hit, lack))?;
            return Ok(sink.take(&hit, shown_stack));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn lacking(hit: &Hit, lack: Lack) -> Failure {
    let (what, flag) = match lack {
        Lack::Tree => ("trees", "--tree"),
        Lack::Steps => ("steps", "--steps"),
    };

    Failure::usage(format!(
        "the hits of {} were saved without their {what}; \
         record them with --trace {flag} --format json",
        hit.event.name
    ))
}

/// Returns the ways in which this replay falls short. Hits that are saved again keep them.
fn warnings(account: &Account) -> Vec<String> {
    let mut warnings = account.warnings.clone();

    if account.unnamed > 0 {
        warnings.push(format!(
            "the kernel gave `<...>` as the comm of {}; the pid is right",
            count(account.unnamed, "hit")
        ));
    }

    warnings.extend(warning_of(&account.skipped, "with no whole hit"));
    warnings.extend(warning_of(
        &account.mismatched,
        "whose event has other fields earlier in the file",
    ));

    let lost = account.losses.so_far().unwrap_or(0);
    for totals in &account.spans {
        warnings.extend(spans::warnings(totals, lost));
    }
    warnings
}

fn print_account(account: &Account, warnings: &[String]) {
    for caveat in &account.caveats {
        messages::warning(&format!("when it was recorded: {caveat}"));
    }
    for warning in warnings {
        messages::warning(warning);
    }

    for totals in &account.spans {
        spans::note_totals(totals);
    }
    if account.rejected > 0 {
        messages::note(&format!("--if left out {}", count(account.rejected, "hit")));
    }

    let hits = count(account.hits, "hit");
    messages::note(&match (account.losses.total(), account.losses.so_far()) {
        (Some(lost), _) => format!("{hits}, {lost} lost"),
        (None, Some(lost)) => format!("{hits}, {lost} lost so far; later losses are unknown"),
        (None, None) => format!("{hits}; the losses are unknown, since the file has no count"),
    });

    if account.unpaired > 0 {
        messages::note(&format!(
            "the lost include {} with no entry to pair with, as after a fork or a loss",
            count(account.unpaired, "return")
        ));
    }
    if account.unreturned > 0 {
        messages::note(&format!(
            "the file has no return for {}, as after longjmp, an exit or a loss, a return that \
             fails its condition, or one nested over 64 deep in a program",
            count(account.unreturned, "call")
        ));
    }
}

fn warning_of(skipped: &Skipped, why: &str) -> Option<String> {
    if skipped.count == 0 {
        return None;
    }

    let mut numbers: Vec<_> = skipped.first.iter().map(u64::to_string).collect();
    if skipped.count > numbers.len() as u64 {
        numbers.push("...".into());
    }
    Some(format!(
        "skipped {} {why} (line {})",
        count(skipped.count, "line"),
        numbers.join(", ")
    ))
}
