//! Sets the records that a trace has read against a count of the kernel's own.
//!
//! Each traced event has a [`Witness`], which is counted with the trace's scope and filter. Most
//! are counted in the [`Tally`]. But where perf follows threads in the kernel, its scope is not
//! that of ftrace's pid filter: it begins at the exec, and ends in do_exit(). So perf counts those.
//!
//! The audit must never invent a loss. The count starts after the trace and stops before it, and
//! only the records since its start are set against it. A hit can still be between its two probes
//! while the switches are thrown. Its thread is then runnable, so that many missing hits are only
//! reported as doubtful.
//!
//! A failure of the audit does not end the trace, which then says that it was not audited.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use super::tally::Tally;
use super::unaudited::Unaudited;
use crate::base::error::Result;
use crate::event::record::MAX_STRING_SIZE;
use crate::event::{EventName, Mechanism};
use crate::tracefs::cpus::Cpus;
use crate::tracefs::planting::{self, Limits, Planted, Witness};
use crate::tracefs::reader::{Header, STARTER_NAME};
use crate::tracefs::stream::{Content, Record, Samplers, perf_failure, without_threads};
use crate::tracefs::trace_clock;
use crate::tracefs::{Tracefs, procfs};

/// Whose hits the kernel is to count.
#[derive(Debug)]
pub(super) enum Scope {
    /// Every thread but these.
    AllBut(Vec<u32>),
    /// These running threads, and those that they start.
    Threads(Vec<u32>),
    /// The threads that this one starts.
    StartedBy(u32),
}

/// What counts a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Counter {
    Tally,
    Perf,
    Nothing(Unaudited),
}

/// What an audit has found.
#[derive(Debug, Default)]
pub(super) struct Verdict {
    /// How many more hits the kernel has counted than there were records.
    pub(super) missing: u64,
    /// How many of them may be the audit's own error.
    pub(super) margin: u64,
    /// The hits that were counted on a CPU while perf may have had no samplers there.
    pub(super) on_new_cpus: u64,
    /// Why the hits of some events were not counted.
    pub(super) unaudited: Option<Unaudited>,
    /// A kind of loss that the count, although there is one, would not have shown.
    pub(super) blind_spot: Option<Unaudited>,
    /// Whether the strings of a hit can be too large for a record.
    pub(super) has_large_strings: bool,
}

impl Verdict {
    /// Adds what another audit of the same trace has found.
    pub(super) fn include(&mut self, other: &Self) {
        self.margin = self.margin.min(self.missing) + other.margin.min(other.missing);
        self.missing += other.missing;
        self.on_new_cpus += other.on_new_cpus;
        self.unaudited = self.unaudited.or(other.unaudited);
        self.blind_spot = self.blind_spot.or(other.blind_spot);
        self.has_large_strings |= other.has_large_strings;
    }
}

#[derive(Debug, Default)]
pub(super) struct Audit {
    /// Whether it is of the buffer that has no pid filter, for the events that close spans.
    is_unscoped: bool,
    tally: Option<Tally>,
    witnesses: Vec<Witness>,
    /// The id of each traced event.
    ids: BTreeMap<EventName, u16>,
    /// Whether a filter hides some returns of a uretprobe.
    hides_returns: bool,
    has_failed: bool,
    /// Whose hits are counted, once that has been chosen.
    scope: Option<Scope>,

    /// What is known once the count has started.
    window: Option<Window>,
    /// How many threads may have been in the middle of a hit when it stopped.
    runnable_at_stop: OnceLock<u64>,
}

/// The records that the kernel's count stands for.
#[derive(Debug)]
struct Window {
    /// When the count started, in nanoseconds by the monotonic clock.
    start: u64,
    /// The ids of the events whose hits are counted.
    ids: FxHashSet<u16>,
    /// Our own threads that both sides leave out.
    excluded: Vec<u32>,
    follows_threads: bool,
    runnable_at_start: u64,
    /// Why some events are not counted.
    unaudited: Option<Unaudited>,
    /// How many such records have been read.
    records: u64,
}

impl Audit {
    pub(super) fn of_unscoped_buffer() -> Self {
        Self {
            is_unscoped: true,
            ..Self::default()
        }
    }

    /// Defines the witnesses. This must precede the trace's own probes: the newest kprobe at an
    /// address runs first, and an entry probe must see the return address before any kretprobe.
    pub(super) fn plant(
        &mut self,
        tracefs: &Tracefs,
        planted: &[&Planted],
        is_sampled: impl Fn(&Planted) -> bool,
        is_cancelled: impl Fn() -> bool,
    ) {
        self.hides_returns = planted.iter().any(|event| event.hides_returns());

        let installed = Tally::claim(tracefs).and_then(|tally| {
            let tally = self.tally.insert(tally);
            self.witnesses = planting::witnesses(&tally.group, planted, is_sampled);
            tally.install(tracefs, &self.witnesses, is_cancelled)
        });

        if installed.is_err() {
            self.witnesses.clear();
            self.has_failed = true;
        }
    }

    /// Notes the id that a traced event's records have.
    pub(super) fn identify(&mut self, event: &EventName, id: u16) {
        self.ids.insert(event.clone(), id);
    }

    /// The witnesses that need counters of perf's, in a trace that follows threads.
    pub(super) fn counted_by_perf(&self) -> impl Iterator<Item = &Witness> {
        let witnesses = self.witnesses.iter();
        witnesses.filter(|witness| counter_of(witness, true) == Counter::Perf)
    }

    /// Chooses whose hits are counted. The trace's own pid filter must have been set, so that this
    /// one cannot get a thread which that one lacks.
    pub(super) fn select(&mut self, scope: Scope) {
        let Some(tally) = &self.tally else {
            return;
        };

        let is_set = match &scope {
            Scope::AllBut(threads) => threads.is_empty() || tally.ignore(threads).is_ok(),
            // An empty pid filter would let everyone through.
            Scope::Threads(threads) => !threads.is_empty() && tally.follow(threads).is_ok(),
            Scope::StartedBy(starter) => tally.follow(&[*starter]).is_ok(),
        };
        self.has_failed |= !is_set;
        self.scope = Some(scope);
    }

    /// Starts the count. The trace's own events must be on already.
    pub(super) fn start(&mut self, samplers: Option<&Samplers>) {
        if !self.has_failed {
            self.has_failed = self.try_to_start(samplers).is_err();
        }
    }

    fn try_to_start(&mut self, samplers: Option<&Samplers>) -> Result<()> {
        let (Some(tally), Some(scope)) = (&self.tally, &self.scope) else {
            return Ok(());
        };

        let mut excluded = samplers.map_or_else(Vec::new, |each| each.excluded.clone());
        if let Scope::StartedBy(starter) = scope {
            excluded.push(*starter);
        }

        let follows_threads = !matches!(scope, Scope::AllBut(_));
        let mut ids = FxHashSet::default();
        let mut unaudited = None;
        for witness in &self.witnesses {
            match counter_of(witness, follows_threads) {
                Counter::Tally => {
                    let filter = tally_filter(witness, scope, &excluded);
                    tally.subscribe(&witness.event, filter.as_deref())?;
                }
                Counter::Perf => {}
                Counter::Nothing(reason) => {
                    unaudited = Some(reason);
                    continue;
                }
            }
            ids.extend(
                witness
                    .subjects
                    .iter()
                    .filter_map(|each| self.ids.get(each)),
            );
        }

        // A command does not run yet, and the kernel starts perf's counters at its exec.
        let is_running = !matches!(scope, Scope::StartedBy(_));
        let start = trace_clock().as_nanos() as u64;
        let runnable_at_start = if is_running { runnable_threads() } else { 0 };

        tally.switch_on()?;
        if is_running && let Some(samplers) = samplers {
            samplers.start_counting().map_err(perf_failure)?;
        }

        self.window = Some(Window {
            start,
            ids,
            excluded,
            follows_threads,
            runnable_at_start,
            unaudited,
            records: 0,
        });
        Ok(())
    }

    /// Takes note of a record, whatever the reader then makes of it.
    pub(super) fn see(&mut self, record: &Record) {
        let span = match &record.content {
            Content::Event(span) if !self.is_unscoped => span,
            Content::Sample(sample) if !self.is_unscoped => &sample.event,
            Content::UnscopedEvent(span) if self.is_unscoped => span,
            _ => return,
        };

        if let Some(window) = &mut self.window
            && record.time >= window.start
            && let Some(header) = Header::of(&record.bytes[span.clone()])
            && window.ids.contains(&header.id)
            && !window.excluded.contains(&header.thread)
        {
            window.records += 1;
        }
    }

    /// Stops the count. The trace's own events must still be on.
    pub(super) fn stop(&self, samplers: Option<&Samplers>) {
        let (Some(tally), Some(window)) = (&self.tally, &self.window) else {
            return;
        };

        self.runnable_at_stop.get_or_init(|| {
            let is_over = window.follows_threads && tally.has_outlived_its_threads();

            let has_stopped = tally.switch_off().is_ok()
                && samplers.is_none_or(|samplers| samplers.stop_counting().is_ok());

            match (has_stopped, is_over) {
                // A count that has run on proves nothing.
                (false, _) => u64::MAX,
                (true, true) => 0,
                (true, false) => runnable_threads(),
            }
        });
    }

    /// Compares the counts. The trace must have been stopped, and every record seen.
    pub(super) fn verdict(&self, cpus: &Cpus, samplers: Option<&Samplers>) -> Verdict {
        self.compare(cpus, samplers).unwrap_or(Verdict {
            unaudited: Some(Unaudited::NoCount),
            ..Verdict::default()
        })
    }

    fn compare(&self, cpus: &Cpus, samplers: Option<&Samplers>) -> Option<Verdict> {
        let window = self.window.as_ref()?;
        let tally = self.tally.as_ref()?;
        let by_cpu = tally.counts(cpus).ok()?;
        let mut counted: u64 = by_cpu.values().sum();

        let mut on_new_cpus = 0;
        if let Some(samplers) = samplers.filter(|each| each.has_stacks()) {
            let by_perf = samplers.counted().ok()?;
            counted += by_perf;

            let steady = samplers.steady_cpus();
            let elsewhere = by_cpu.iter().filter(|(cpu, _)| !steady.contains(cpu));
            on_new_cpus = elsewhere.map(|(_, count)| count).sum();

            // perf's counters do not say on which CPU a hit was.
            if samplers.has_added_cpus() {
                on_new_cpus += by_perf;
            }
        }

        // perf gives one record of a tracepoint to both its counter and its sampler.
        let may_disagree = |witness: &Witness| {
            let is_one_record = witness.definitions.is_empty()
                && counter_of(witness, window.follows_threads) == Counter::Perf;
            witness.may_disagree && !is_one_record
        };
        let margin = if self.witnesses.iter().any(may_disagree) {
            u64::MAX
        } else {
            let at_stop = self.runnable_at_stop.get()?;
            at_stop.saturating_add(window.runnable_at_start)
        };

        let mut verdict = Verdict {
            missing: counted.saturating_sub(window.records),
            margin,
            on_new_cpus,
            unaudited: window.unaudited,
            blind_spot: self.hides_returns.then_some(Unaudited::FilteredReturns),
            has_large_strings: false,
        };
        self.weigh_strings(tally, window, &mut verdict);
        Some(verdict)
    }

    /// Notes whether long strings can make the kernel drop a traced record, or even its witness.
    fn weigh_strings(&self, tally: &Tally, window: &Window, verdict: &mut Verdict) {
        let may_overflow = |strings: usize, is_for_perf: bool| {
            let limit = if is_for_perf {
                Limits::of_running_kernel().max_sample
            } else {
                Some(tally.record_limit())
            };
            limit.is_some_and(|limit| strings * MAX_STRING_SIZE >= limit)
        };

        for witness in self.witnesses.iter().filter(|each| each.traced_strings > 0) {
            verdict.has_large_strings |= may_overflow(witness.traced_strings, witness.is_sampled);

            let is_for_perf = counter_of(witness, window.follows_threads) == Counter::Perf;
            if may_overflow(witness.own_strings, is_for_perf) {
                verdict.blind_spot = Some(Unaudited::FilteredStrings);
            }
        }
    }

    /// Removes the tally and the witnesses. perf's events must have been closed.
    pub(super) fn remove(&mut self, tracefs: &Tracefs) -> Result<()> {
        match self.tally.take() {
            Some(tally) => tally.remove(tracefs),
            None => Ok(()),
        }
    }
}

/// The filter with which the tally counts only the hits that can leave a record.
fn tally_filter(witness: &Witness, scope: &Scope, excluded: &[u32]) -> Option<String> {
    let filter = without_threads(witness.filter.as_deref(), excluded);
    if !witness.is_sampled || !matches!(scope, Scope::StartedBy(_)) {
        return filter;
    }

    // perf samples a command only from its exec. Until then it has the name of its starter.
    let after_exec = format!("COMM != \"{STARTER_NAME}\"");
    Some(match filter {
        Some(filter) => format!("{after_exec} && ({filter})"),
        None => after_exec,
    })
}

fn counter_of(witness: &Witness, follows_threads: bool) -> Counter {
    let is_uprobe = witness.mechanism == Mechanism::Uprobe;
    let is_ours = !witness.definitions.is_empty();

    if !witness.is_sampled || (is_uprobe && is_ours) {
        return Counter::Tally;
    }

    if follows_threads && is_weighted(&witness.event) {
        Counter::Nothing(Unaudited::WeightedEvent)
    } else if follows_threads {
        Counter::Perf
    } else if is_uprobe {
        // probe_event_enable() gives a uprobe event to either ftrace or perf.
        Counter::Nothing(Unaudited::ForeignUprobe)
    } else {
        Counter::Tally
    }
}

/// Whether perf counts an event's nanoseconds, and not its hits. Those are the tracepoints that use
/// `__perf_count()`.
pub(super) fn is_weighted(event: &EventName) -> bool {
    event.group == "sched" && event.name.starts_with("sched_stat_")
}

/// How many threads other than this one are running or could run. If that is unknown, any may be.
fn runnable_threads() -> u64 {
    procfs::runnable_threads().map_or(u64::MAX, |count| count.saturating_sub(1))
}
