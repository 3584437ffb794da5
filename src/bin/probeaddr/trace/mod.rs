//! `--trace`, which installs probes, prints their hits or sums them up, and removes them again.

mod misplaced;
mod next_steps;
mod progress;
pub mod replay;
mod saved_file;
mod sink;
mod spans;
mod subject;
mod totals;
mod trees;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use probeaddr::report::Events;
use probeaddr::trace::{Settings, Tracer};
use probeaddr::tracefs::{Cgroup, Totals, trace_clock};
use probeaddr::{Destination, Detail, Outcome};
use rustix::event::PollFlags;

use crate::args::{Args, Format};
use crate::install::open_tracefs;
use crate::job::Job;
use crate::signals::Signals;
use crate::status::{Failure, RunResult, Status};
use crate::{messages, outcomes};
use next_steps::NextSteps;
use progress::Progress;
use sink::Sink;
use subject::{Subject, is_ready};
use totals::note_totals;

/// How long to wait for hits before looking at the signals and at the command again.
const TICK: Duration = Duration::from_millis(50);

/// How long a hit may take to reach us. An interval is printed that long after its end.
const HIT_DELAY: Duration = Duration::from_millis(250);

/// How often the count of losses in saved hits is brought up to date.
const LOSS_CHECK_PERIOD: Duration = Duration::from_millis(100);

/// A trace whose probes are installed and firing.
struct Trace<'a, 'o, W> {
    tracer: Tracer<'a>,
    sink: Sink<'o, W>,
    next_steps: NextSteps<'a>,
    subject: Subject,
    signals: Signals,
    /// When --duration is over.
    deadline: Option<Instant>,
    next_loss_check: Instant,
}

pub fn run(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let args = job.args;
    let style = sink::style_of(args)?;

    let outcomes = job.plan(Destination::Trace, Detail::Plain);
    outcomes::explain_problems(outcomes);
    misplaced::note_specs_of_program(job, outcomes);
    let status = Status::of(outcomes);

    // Without one of its ends a span would seem to stay open, so --keep-going does not apply.
    let until = job.plan_until(Destination::Trace);
    outcomes::explain_problems(&until);
    misplaced::note_specs_of_program(job, &until);
    if Status::of(&until) != Status::Done {
        return Ok(Status::Refused);
    }

    let may_go_on = status == Status::Done || args.placing.keep_going;
    if !may_go_on || !outcomes.iter().any(Outcome::is_ok) {
        return Ok(Status::Refused);
    }

    // Whatever can be refused is refused before anything is installed.
    let events = if until.is_empty() {
        Events::planned(outcomes)
    } else {
        Events::of_spans(outcomes, &until, args.tracing.unmatched)?
    };
    let mut sink = Sink::new(out, style, args, &events)?;
    let mut subject = Subject::find(args)?;
    let mut settings = settings_of(args, &sink)?;
    let tracefs = open_tracefs(args)?;
    let signals = Signals::catch()?;
    crate::truncation::note_trace();

    settings.until = until;
    settings.unmatched = args.tracing.unmatched;

    // The tracer asks after each probe whether to go on, so the progress needs no thread.
    let target = job.target_for_stacks();
    let progress = Progress::begin("installing");
    let is_cancelled = || {
        progress.tick();
        signals.received().is_some()
    };
    let mut tracer = Tracer::open(&tracefs, target, outcomes, &settings, is_cancelled)?;
    drop(progress);

    let probes = outcomes
        .iter()
        .chain(&settings.until)
        .flat_map(Outcome::events)
        .count();
    sink.start_at(trace_clock())?;
    sink.set_losses(Some(0));
    subject.start(args, &mut tracer, probes, style)?;

    let duration = args.tracing.duration;
    let trace = Trace {
        tracer,
        sink,
        next_steps: NextSteps::of_trace(job, outcomes),
        subject,
        signals,
        deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
        next_loss_check: Instant::now(),
    };

    match trace.run_to_end()? {
        Some(0) | None => Ok(status),
        Some(code) => Ok(Status::OfCommand(code)),
    }
}

fn settings_of(args: &Args, sink: &Sink<'_, impl Write>) -> Result<Settings, Failure> {
    let mut settings = Settings::default();
    settings.inlines = !args.placing.no_inlines;
    settings.process = args.tracing.attach;
    settings.children = args.tracing.children;
    settings.stacks = args.tracing.stack || sink.needs_stacks();
    settings.locations = !sink.is_summary();

    // Saved hits have all that a later question may ask for.
    let is_saved = !sink.is_summary() && args.format == Some(Format::Json);
    let question = args.summing.question();
    let has_tracks = args.format == Some(Format::Chrome);
    settings.processes = is_saved || has_tracks || question.has_key("process");
    settings.cgroups = is_saved || question.has_key("cgroup");

    // The kernel's sums do not say when each hit came.
    let needs_order = question.interval.is_some() || args.tracing.max_hits.is_some();
    if sink.is_summary() && !needs_order && !args.tracing.no_kernel_sums {
        settings.summed_by = Some(question.names());

        // A signal ends the command before it stops the trace, but --duration does not.
        settings.outlasts_command = !args.command.is_empty() && args.tracing.duration.is_none();
    }

    if question.has_key("cgroup") {
        Cgroup::check_visible()?;
    }
    if let Some(path) = &args.tracing.cgroup {
        settings.cgroup = Some(Cgroup::find(path)?);
    }
    Ok(settings)
}

impl<W: Write> Trace<'_, '_, W> {
    /// Follows the trace, removes its probes, and returns the status of the command if that counts.
    ///
    /// Errors are held back until the end. Whatever fails, the command is ended, the probes are
    /// removed and the user gets the hits that were read.
    fn run_to_end(mut self) -> Result<Option<u8>, Failure> {
        let streamed = self.stream();
        self.warn_of_changed_files();

        // Past a limit, what the command does as it ends is no part of the answer.
        let is_at_limit = self.sink.is_full() || self.time_left().is_zero();
        let stopped = if is_at_limit {
            self.tracer.stop()
        } else {
            Ok(())
        };

        // Nor is it a failure of the command that we kill it at a limit.
        let is_killed_at_limit = is_at_limit && !self.subject.has_ended(&self.tracer);
        let command_status = self.subject.end(self.signals.received());

        let drained = if self.sink.wants_more() {
            drain(&mut self.tracer, &mut self.sink)
        } else {
            Ok(())
        };

        let span_totals = self.tracer.span_totals();
        let doubts = self.tracer.doubts_about_threads();
        let tree_totals = self.tracer.tree_totals();

        // The answer comes first, since the kernel takes a while to remove each of many kprobes.
        let mut written = self.sink.finish();
        let totals = finish(self.tracer);
        if let (Ok(totals), Ok(())) = (&totals, &written) {
            let mut caveats = totals::doubts(totals);
            caveats.extend(doubts.iter().flatten().cloned());
            if let Some(span_totals) = &span_totals {
                caveats.extend(spans::warnings(span_totals, totals.lost));
            }
            caveats.extend(tree_totals.iter().flatten().filter_map(trees::warning));
            written = self.sink.save_total_losses(totals.lost, &caveats);
        }

        self.sink.abandon();

        self.sink.print_warnings();
        let totals = totals?;
        if let Some(span_totals) = &span_totals {
            spans::print_warnings(span_totals, totals.lost);
            spans::note_totals(span_totals);
        }
        for warning in doubts? {
            messages::warning(&warning);
        }
        if let Some(tree_totals) = tree_totals? {
            trees::note_totals(&tree_totals);
        }
        note_totals(&totals);
        self.sink.note_early_ends();
        self.next_steps.print(&self.sink.advice);

        streamed?;
        stopped?;
        drained?;
        written?;
        Ok(command_status.filter(|_| !is_killed_at_limit))
    }

    /// Passes hits to the sink until the trace is over.
    fn stream(&mut self) -> Result<(), Failure> {
        while !self.is_over() {
            if Instant::now() >= self.next_loss_check {
                check_losses(&self.tracer, &mut self.sink)?;
                self.next_loss_check = Instant::now() + LOSS_CHECK_PERIOD;
            }

            let patience = self.time_left().min(TICK);
            let sink = &mut self.sink;
            _ = self
                .tracer
                .read(patience, |hit, stack| sink.take(hit, stack))?;
            sink.advance_to(trace_clock().saturating_sub(HIT_DELAY))?;

            self.warn_of_changed_files();

            // Without hits there is no write that would show that our reader has gone.
            if is_ready(&io::stdout(), PollFlags::empty()) {
                return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
            }
        }
        Ok(())
    }

    fn warn_of_changed_files(&mut self) {
        for warning in self.tracer.changed_files() {
            messages::warning(&warning);
        }
    }

    fn is_over(&mut self) -> bool {
        self.time_left().is_zero()
            || !self.sink.wants_more()
            || self.signals.received().is_some()
            || self.subject.has_ended(&self.tracer)
    }

    fn time_left(&self) -> Duration {
        match self.deadline {
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        }
    }
}

/// Stops the trace, and passes on the hits that are still in its buffers.
fn drain(tracer: &mut Tracer<'_>, sink: &mut Sink<'_, impl Write>) -> probeaddr::Result<()> {
    let checked = tracer.stop().and_then(|()| check_losses(tracer, sink));
    tracer.drain(|hit, stack| sink.take(hit, stack))?;
    checked
}

/// Removes the probes, and says so if that is slow.
fn finish(tracer: Tracer<'_>) -> probeaddr::Result<Totals> {
    // If the trace cannot be stopped, finishing it reports that.
    _ = tracer.stop();
    Progress::begin("removing").during(|| tracer.finish())
}

/// Tells the sink of the losses so far, if it saves them with the hits.
fn check_losses(tracer: &Tracer<'_>, sink: &mut Sink<'_, impl Write>) -> probeaddr::Result<()> {
    if sink.records_losses() {
        sink.set_losses(Some(tracer.lost_so_far()?));
    }
    Ok(())
}
