//! Answers questions about a running system: hits with named values, and with their call chains.
//!
//! Plan the specs for [`Destination::Trace`](crate::Destination), and give the outcomes to
//! [`Tracer::open`]. Then [`start`](Tracer::start) or [`spawn`](Tracer::spawn),
//! [`read`](Tracer::read) in a loop, [`drain`](Tracer::drain), and [`finish`](Tracer::finish).

mod frames;
mod replaced;
pub(crate) mod spans;
mod steps;
mod trees;

use std::ops::ControlFlow;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::time::Duration;

use frames::Frames;
use replaced::ProbedFiles;
pub use spans::SpanTotals;
use spans::{End, Spans};
pub use trees::TreeTotals;
use trees::{Trees, shadow_stacks};

use crate::base::error::{Error, Result};
use crate::binary::Target;
use crate::probe::plan::Outcome;
use crate::tracefs::{
    Cgroup, ClosingEvents, Hit, Item, Recorder, Request, Totals, Tracefs, processes, trace_clock,
};
pub use crate::unwind::hit_stack::Stack;

/// How to trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Whether each hit gets its call chain. A return probe shows the stack as it was at the
    /// function's entry.
    pub stacks: bool,
    /// Whether inlined functions get frames.
    pub inlines: bool,
    /// Whether [`Hit::location`] is filled in.
    pub locations: bool,
    /// Whether [`Hit::process`] is filled in. That takes a second buffer, and a look at /proc.
    pub processes: bool,
    /// The only process that [`Tracer::start`] traces.
    pub process: Option<u32>,
    /// Whether the descendants of that process are traced too, present and future.
    pub children: bool,
    /// The only cgroup whose hits are passed on. It narrows a process or a command too.
    pub cgroup: Option<Cgroup>,
    /// Whether [`Hit::cgroup`] is filled in, where [`Cgroup::check_visible`] allows it.
    pub cgroups: bool,
    /// The planned specs whose hits close spans. If there are any, each hit of the other specs
    /// opens a span, and the trace gives one hit for each span in place of both.
    pub until: Vec<Outcome>,
    /// Whether to give only the spans that are still open when the trace is drained.
    pub unmatched: bool,
    /// All that the caller reads of a hit beside its event: names of fields, `pid`, `cpu` or
    /// `comm`. With this the kernel may sum up hits that agree in those. [`Tracer::drain`] then
    /// gives them as one hit with a [`count`](Hit::count), whose other values mean nothing.
    /// It does not if [`processes`](Self::processes) or [`cgroups`](Self::cgroups) are wanted.
    pub summed_by: Option<Vec<String>>,
    /// Whether the trace is of a command, and will be stopped only after that has ended. The kernel
    /// sums up the hits of several events only then, since it cannot stop their sums at one time.
    pub outlasts_command: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            stacks: false,
            inlines: true,
            locations: true,
            processes: true,
            process: None,
            children: false,
            cgroup: None,
            cgroups: false,
            until: Vec::new(),
            unmatched: false,
            summed_by: None,
            outlasts_command: false,
        }
    }
}

/// Events that are being traced. Dropping it removes what it installed.
pub struct Tracer<'a> {
    /// Installs the probes, and turns their records into hits.
    recorder: Recorder,
    /// Completes those hits. Only a trace with stacks or with addresses in programs has it.
    frames: Option<Frames<'a>>,
    /// Pairs the completed hits, if the trace is of spans.
    spans: Option<Spans>,
    /// Gives each hit its call, if the specs were planned for trees or steps.
    trees: Option<Trees>,
    probed_files: ProbedFiles,
    settings: Settings,
    /// When recording stopped, by the clock that hits have. Unmatched spans last until then.
    stopped_at: OnceLock<Duration>,
}

impl<'a> Tracer<'a> {
    /// Installs what the outcomes ask for. Nothing fires until [`start`](Self::start) or
    /// [`spawn`](Self::spawn).
    pub fn open(
        tracefs: &Tracefs,
        target: &Target<'a>,
        outcomes: &[Outcome],
        settings: &Settings,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Self> {
        let trees = Trees::planned(outcomes);
        if trees.is_some() && !settings.until.is_empty() {
            return Err(Error::input(
                "a tree is of one whole call, so it cannot also open a span; trace them apart",
            ));
        }

        let until = spans::set_apart(&settings.until);
        let closing = End::all_of(&until);
        let mut spans = if until.is_empty() {
            None
        } else {
            Some(Spans::planned(outcomes, &until, settings.unmatched)?)
        };

        let mut outcomes: Vec<_> = outcomes.iter().cloned().chain(until).collect();
        let is_by_goroutine = spans.as_ref().is_some_and(Spans::is_by_goroutine);
        if is_by_goroutine {
            spans::fetch_goroutines(&mut outcomes);
        }

        let existing = outcomes.iter().filter_map(|each| each.existing.as_ref());
        let request = Request {
            definitions: outcomes.iter().flat_map(Outcome::definitions).collect(),
            existing: existing.collect(),
            marks: trees.as_ref().map(Trees::plans).unwrap_or_default(),
            closing: ClosingEvents {
                events: closing.iter().map(|end| &end.event).collect(),
                is_keyed: spans.as_ref().is_some_and(Spans::is_keyed),
            },
            has_stacks: settings.stacks,
            has_processes: is_by_goroutine || settings.processes || settings.process.is_some(),
            has_cgroups: settings.cgroups,
            cgroup: settings.cgroup.as_ref(),
            names_user_code: true,
            skips_locations: !settings.locations,
            summed_by: settings.summed_by.as_deref(),
            outlasts_command: settings.outlasts_command,
        };
        shadow_stacks::check_processes(&request.marks)?;

        let probed_files = ProbedFiles::of(&request.definitions);
        let recorder = Recorder::open(tracefs, &request, is_cancelled)?;

        if let Some(spans) = &mut spans
            && recorder.has_uprobes()
        {
            spans.keep_within_processes();
        }

        let frames = if recorder.follows_mappings() {
            let options = crate::unwind::Options {
                inlines: settings.inlines,
                ..Default::default()
            };
            Some(Frames::open(target, options, &recorder)?)
        } else {
            None
        };

        Ok(Self {
            recorder,
            frames,
            spans,
            trees,
            probed_files,
            settings: settings.clone(),
            stopped_at: OnceLock::new(),
        })
    }

    /// Starts to trace [`Settings::process`], or else every process but this one.
    pub fn start(&mut self) -> Result<()> {
        let chosen = match self.settings.process {
            Some(process) => Some(
                self.recorder
                    .select_process(process, self.settings.children)?,
            ),
            None => {
                self.recorder.select_all_processes()?;
                None
            }
        };

        if chosen.is_some() {
            self.note_scoped();
        }

        // perf reports new mappings by now, so none can fall between it and this look at /proc.
        if let Some(frames) = &mut self.frames {
            frames.add_processes(&chosen.unwrap_or_else(processes));
        }

        self.note_sample_layout();
        self.recorder.switch_on()
    }

    /// Runs a command, and traces only it and its children, from its exec on.
    pub fn spawn(&mut self, command: &mut Command) -> Result<Child> {
        if let Some(trees) = &self.trees {
            shadow_stacks::check_command(&trees.plans(), command)?;
        }

        let child = self.recorder.spawn(command);
        self.note_scoped();
        self.note_sample_layout();
        child
    }

    /// Passes the next hits to `each`, until that breaks. It waits for some, but no longer than
    /// `patience`. It stops recording and fails if the probes of a tree are slowing the machine.
    pub fn read(
        &mut self,
        patience: Duration,
        each: impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        if let Some(trees) = &mut self.trees
            && let Err(too_hot) = trees.check_rate(|| self.recorder.mark_counts())
        {
            self.stop()?;
            self.recorder.disable_marks()?;
            return Err(too_hot);
        }

        let mut deliver = deliver(&mut self.frames, &mut self.spans, &mut self.trees, each);
        self.recorder.read(patience, &mut deliver)
    }

    /// How many hits are known to have been lost so far. It reads files for each CPU, so it is
    /// not for every hit. [`finish`](Self::finish) may find more.
    pub fn lost_so_far(&self) -> Result<u64> {
        self.recorder.lost_so_far()
    }

    /// Whether [`Settings::process`] or any of its descendants still runs.
    pub fn has_live_processes(&self) -> Result<bool> {
        self.recorder.has_live_threads()
    }

    /// A warning for each probed program or library that has changed since the last call.
    pub fn changed_files(&mut self) -> Vec<String> {
        self.probed_files.new_warnings()
    }

    /// A warning for each way in which the trace may be wrong about whose hits it had. Call it
    /// after [`drain`](Self::drain).
    pub fn doubts_about_threads(&self) -> Result<Vec<String>> {
        self.recorder.doubts_about_threads()
    }

    /// Whether this process is in a PID namespace. Hits then have the host's ids, and not ours.
    pub fn is_in_pid_namespace(&self) -> bool {
        !crate::tracefs::in_initial_pid_namespace()
    }

    /// Stops recording. What is in the buffers can still be drained.
    pub fn stop(&self) -> Result<()> {
        self.stop_recording().map(drop)
    }

    /// Returns the time at which recording was first stopped.
    fn stop_recording(&self) -> Result<Duration> {
        self.recorder.stop()?;
        Ok(*self.stopped_at.get_or_init(trace_clock))
    }

    /// Stops recording, and passes on the hits that were still in the buffers. Unmatched spans come
    /// after those.
    pub fn drain(
        &mut self,
        mut each: impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
    ) -> Result<()> {
        let end = self.stop_recording()?;

        let mut deliver = deliver(
            &mut self.frames,
            &mut self.spans,
            &mut self.trees,
            &mut each,
        );
        self.recorder.drain(&mut deliver)?;
        drop(deliver);

        if let Some(spans) = &mut self.spans {
            _ = spans.finish(end, &mut each);
        }
        Ok(())
    }

    /// What has become of the spans so far, if the trace is of spans.
    pub fn span_totals(&self) -> Option<SpanTotals> {
        self.spans.as_ref().map(Spans::totals)
    }

    /// What the probes inside the calls have done so far, if the trace is of trees or steps.
    pub fn tree_totals(&self) -> Result<Option<TreeTotals>> {
        match &self.trees {
            Some(trees) => Ok(Some(trees.totals(&self.recorder.mark_counts()?))),
            None => Ok(None),
        }
    }

    /// Removes what it installed, and says how many hits were read and how many were lost.
    pub fn finish(self) -> Result<Totals> {
        self.recorder.finish()
    }

    fn note_scoped(&mut self) {
        if let Some(trees) = &mut self.trees {
            trees.set_scoped();
        }
    }

    /// Tells the unwinder how samples are laid out, which is known once perf's events are open.
    fn note_sample_layout(&mut self) {
        if self.settings.stacks
            && let Some(frames) = &mut self.frames
        {
            frames.attribute = self.recorder.sample_attribute().cloned();
        }
    }
}

/// The last stages of a trace: they complete each of the recorder's hits, pair the hits into spans
/// if those are wanted, and pass the result to `each`.
fn deliver(
    frames: &mut Option<Frames<'_>>,
    spans: &mut Option<Spans>,
    trees: &mut Option<Trees>,
    mut each: impl FnMut(&Hit, Option<&Stack>) -> ControlFlow<()>,
) -> impl FnMut(Item<'_>) -> ControlFlow<()> {
    move |item| match item {
        Item::Hit(mut sighting) => {
            let mut stack = None;
            if let Some(frames) = frames.as_mut() {
                frames.name_addresses(&mut sighting);
                stack = frames.unwind(&sighting);
            }

            if let Some(trees) = trees.as_mut() {
                trees.complete(sighting.hit, sighting.root_call);
            }

            match spans.as_mut() {
                Some(spans) => spans.take(sighting.hit, stack, &mut each),
                None => each(sighting.hit, stack),
            }
        }
        Item::Change(record) => {
            if let Some(frames) = frames.as_mut() {
                frames.follow(record);
            }
            ControlFlow::Continue(())
        }
        Item::Gap(until) => {
            if let Some(spans) = spans.as_mut() {
                spans.lose_until(until);
            }
            if let Some(trees) = trees.as_mut() {
                trees.lose_until(until);
            }
            ControlFlow::Continue(())
        }
        Item::Mark(record, kernel) => {
            if let Some(trees) = trees.as_mut() {
                trees.take_mark(record, |is_kernel, address| {
                    if is_kernel {
                        let (name, file) = kernel.function_at(address)?;
                        Some(trees::Named {
                            name,
                            file,
                            address: None,
                        })
                    } else {
                        frames.as_ref()?.function_at(record.thread, address)
                    }
                });
            }
            ControlFlow::Continue(())
        }
        Item::Unshown(event, call) => {
            if let Some(trees) = trees.as_mut() {
                trees.leave_out(event, call);
            }
            ControlFlow::Continue(())
        }
    }
}
