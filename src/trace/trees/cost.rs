//! What the marks cost: one hit of them, and all their hits together.
//!
//! Some two marks of a trace have next to nothing between them, such as the return of one call and
//! the start of the next. So the least times between marks are what a probe itself takes.

use std::time::{Duration, Instant};

use crate::Remedy;
use crate::base::error::Error;
use crate::tracefs::Strand;

/// The estimate is the greatest of this many least times, so that one fluke does not set it.
const LEAST_TIMES: usize = 8;
/// What a hit is taken to cost until that has been measured.
const ASSUMED_COST: Duration = Duration::from_micros(1);

/// How long the rate of the marks is watched before it is judged.
const PERIOD: Duration = Duration::from_millis(500);
/// A trace is stopped once it has been too hot for this long without a break.
const MAX_HOT_TIME: Duration = Duration::from_millis(1500);
/// How much of the CPUs' time may go to marks that fire outside the traced calls.
const MAX_WASTED_SHARE: f64 = 0.15;
/// How much may go to all marks, in a trace of the whole system.
const MAX_SHARE: f64 = 0.4;
/// More CPUs than this allow no more, since one thread must read the records of them all.
const MAX_CPUS: usize = 8;

/// Estimates the cost of one hit.
#[derive(Debug, Default)]
pub(super) struct Estimate {
    /// The least times between two marks of a thread, in nanoseconds and in order.
    least: Vec<u64>,
    seen: usize,
    /// Whose the latest mark was, and its time.
    latest: Option<(Strand, u64)>,
}

impl Estimate {
    /// Takes in the next mark, whether or not it is under a root.
    pub(super) fn see(&mut self, strand: Strand, time: u64) {
        if let Some((before, then)) = self.latest.replace((strand, time))
            && before == strand
        {
            self.add(time.saturating_sub(then));
        }
    }

    fn add(&mut self, between_marks: u64) {
        self.seen += 1;

        let rank = self.least.partition_point(|&time| time <= between_marks);
        if rank < LEAST_TIMES {
            self.least.insert(rank, between_marks);
            self.least.truncate(LEAST_TIMES);
        }
    }

    /// Of few times, only the lowest quarter are taken to have nothing between their marks.
    pub(super) fn cost(&self) -> Option<Duration> {
        let time = self.least.get(self.seen / 4).or(self.least.last())?;
        Some(Duration::from_nanos(*time))
    }
}

/// The counts of a trace at one time.
pub(super) struct Reading {
    pub(super) time: Instant,
    /// How often each mark has fired, in any process.
    pub(super) hits: Vec<u64>,
    /// How many of all those were under a root.
    pub(super) used: u64,
}

/// A trace whose marks take too much of the machine.
#[derive(Debug, PartialEq)]
pub(super) struct TooHot {
    /// The index of the mark that fires most.
    pub(super) hottest: usize,
    pub(super) hits_a_second: u64,
    /// Whether most of those are outside the traced calls.
    pub(super) is_wasted: bool,
}

/// Watches the rate of the marks.
pub(super) struct Watch {
    last: Option<Reading>,
    /// How long the trace has been too hot.
    hot_time: Duration,
    cpus: usize,
    /// Whether the user has chosen the processes, which alone are slowed by their own calls.
    pub(super) is_scoped: bool,
}

impl Watch {
    pub(super) fn new(cpus: usize) -> Self {
        Self {
            last: None,
            hot_time: Duration::ZERO,
            cpus: cpus.min(MAX_CPUS),
            is_scoped: false,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        let last = self.last.as_ref();
        last.is_none_or(|last| last.time.elapsed() >= PERIOD)
    }

    pub(super) fn judge(&mut self, now: Reading, cost: Option<Duration>) -> Option<TooHot> {
        let before = self.last.replace(now)?;
        let now = self.last.as_ref()?;

        let pairs = now.hits.iter().zip(&before.hits);
        let fired: Vec<_> = pairs.map(|(now, then)| now.saturating_sub(*then)).collect();
        let total: u64 = fired.iter().sum();
        let wasted = total.saturating_sub(now.used - before.used);

        let seconds = (now.time - before.time).as_secs_f64();
        let share_of_one = cost.unwrap_or(ASSUMED_COST).as_secs_f64() / seconds / self.cpus as f64;
        let is_wasted = wasted as f64 * share_of_one > MAX_WASTED_SHARE;
        let is_heavy = !self.is_scoped && total as f64 * share_of_one > MAX_SHARE;

        self.hot_time = if is_wasted || is_heavy {
            self.hot_time + (now.time - before.time)
        } else {
            Duration::ZERO
        };
        if self.hot_time < MAX_HOT_TIME {
            return None;
        }

        Some(TooHot {
            hottest: (0..fired.len()).max_by_key(|&mark| fired[mark])?,
            hits_a_second: (total as f64 / seconds) as u64,
            is_wasted,
        })
    }
}

impl TooHot {
    /// `place` names the hottest mark. Once records are lost, so are the trees that they were in,
    /// and the marks of those cannot be told from the marks outside any.
    pub(super) fn error(&self, place: &str, has_lost_records: bool) -> Error {
        let (whose, advice) = if self.is_wasted && has_lost_records {
            (
                ", many of them outside the traced calls or in calls whose records were lost",
                "start from a function that makes fewer calls, or that runs less often",
            )
        } else if self.is_wasted {
            (
                ", many of them outside the traced calls",
                "start from a function that runs less often",
            )
        } else {
            ("", "trace one process, or a function that runs less often")
        };

        Error::tracefs(format!(
            "the trace was stopped, since it slowed the machine: the probes inside the calls \
             fired {} times a second{whose}, and most often at {place}; {advice}",
            self.hits_a_second
        ))
        .with(Remedy::LowerDepth)
    }
}
