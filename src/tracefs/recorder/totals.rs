//! Draws up a trace's totals, from the losses that have a known cause and from the audit.
//!
//! The audit says how many hits are missing, and the known causes explain as many as they can. The
//! rest is still lost. So a kind of loss that nobody has thought of shows too.

use super::audit::Verdict;
use super::unaudited::Unaudited;

/// What a trace saw.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// The hits that were read.
    pub hits: u64,
    /// The hits that were not. It is the sum of the fields from `overflowed` to `unexplained`.
    pub lost: u64,

    /// The hits for whose records a buffer had no room.
    pub overflowed: u64,
    /// The hits that a kprobe or a kretprobe missed.
    pub missed: u64,
    /// The returns that were left out because their entry was not seen.
    pub unpaired: u64,
    /// The returns that a uretprobe missed, since they were nested more than 64 deep.
    pub too_deep: u64,
    /// The hits on a CPU that had come online too recently for its stacks to be sampled.
    pub on_new_cpus: u64,
    /// The hits that left no record, in a trace whose strings can be too large for one.
    pub too_large: u64,
    /// The hits that the kernel counted, and that left no record for no known reason.
    pub unexplained: u64,

    /// The calls in programs that began and were not seen to return: an exception, a panic or
    /// `longjmp` ended them, or they were still under way. They are not among the lost.
    pub unreturned: u64,
    /// The hits that the kernel counted and that left no record, but that need not be the trace's.
    /// They may have been under way as it began or ended, or have failed its condition.
    pub doubtful: u64,
    /// The pages of ftrace's ring buffer that had a damaged record, which hides any after it. Only
    /// the audit can count those hits, and they are among the `unexplained`.
    pub damaged_pages: u64,
    /// Why the hits of some events were not set against a count of the kernel's. More of those
    /// may be missing than `lost` says.
    pub unaudited: Option<Unaudited>,
}

/// What a trace knows of its losses without the audit.
#[derive(Debug, Default)]
pub(super) struct KnownLosses {
    /// The records for which ftrace or perf had no room.
    pub(super) dropped_records: u64,
    /// Whether some records are those of entries, which are no hits.
    pub(super) has_entries: bool,
    /// Whether the hits of some records are in the rows of a table too, and so are not lost.
    pub(super) has_sums: bool,
    pub(super) missed: u64,
    /// Whether some misses may be a kretprobe's. Its witness has instances of its own, and so may
    /// have counted those calls. Any other miss is also one of the witness.
    pub(super) has_kretprobes: bool,
    pub(super) unpaired: u64,
    pub(super) too_deep: u64,
    pub(super) damaged_pages: u64,
    pub(super) unreturned: u64,
}

impl KnownLosses {
    /// The hits that are lost, whatever the audit will find.
    pub(super) fn so_far(&self) -> u64 {
        // The hit of a dropped record may be in a row.
        let overflowed = if self.has_sums {
            0
        } else {
            self.dropped_records
        };
        overflowed + self.missed + self.unpaired + self.too_deep
    }
}

impl Totals {
    pub(super) fn new(hits: u64, known: &KnownLosses, verdict: &Verdict) -> Self {
        // Only the audit can tell how many of the dropped records were hits.
        let has_spare_records = known.has_entries || known.has_sums;
        let overflowed = if has_spare_records && verdict.unaudited.is_none() {
            known.dropped_records.min(verdict.missing)
        } else {
            known.dropped_records
        };

        let mut rest = verdict.missing;
        let mut explain = |count: u64| {
            let explained = count.min(rest);
            rest -= explained;
            explained
        };

        explain(overflowed);
        if known.has_kretprobes {
            explain(known.missed);
        }
        let on_new_cpus = explain(verdict.on_new_cpus);
        let doubtful = explain(verdict.margin);
        let too_large = if verdict.has_large_strings { rest } else { 0 };
        let unexplained = rest - too_large;

        // The kernel's count has none of these among the missing.
        let uncounted = known.missed + known.unpaired + known.too_deep;

        Self {
            hits,
            lost: overflowed + uncounted + on_new_cpus + too_large + unexplained,
            overflowed,
            missed: known.missed,
            unpaired: known.unpaired,
            too_deep: known.too_deep,
            on_new_cpus,
            too_large,
            unexplained,
            unreturned: known.unreturned,
            doubtful,
            unaudited: verdict.unaudited.or(verdict.blind_spot),
            damaged_pages: known.damaged_pages,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing(missing: u64) -> Verdict {
        Verdict {
            missing,
            ..Verdict::default()
        }
    }

    fn dropped(dropped_records: u64) -> KnownLosses {
        KnownLosses {
            dropped_records,
            ..KnownLosses::default()
        }
    }

    #[test]
    fn missing_hits_are_lost_with_or_without_a_cause() {
        let on_new_cpus = Verdict {
            on_new_cpus: 20,
            ..missing(50)
        };
        let known = Totals::new(7, &dropped(30), &on_new_cpus);
        assert_eq!(
            [known.overflowed, known.on_new_cpus, known.unexplained],
            [30, 20, 0]
        );

        let unknown = Totals::new(7, &KnownLosses::default(), &missing(50));
        assert_eq!([known.lost, unknown.lost, unknown.unexplained], [50; 3]);
    }

    #[test]
    fn what_may_be_the_audits_own_error_is_not_lost() {
        for (count, lost, doubtful) in [(0, 0, 0), (1, 0, 1), (5, 3, 2)] {
            let verdict = Verdict {
                margin: 2,
                ..missing(count)
            };
            let totals = Totals::new(0, &KnownLosses::default(), &verdict);
            assert_eq!([totals.lost, totals.doubtful], [lost, doubtful]);
        }
    }

    #[test]
    fn a_dropped_entry_is_no_lost_hit() {
        let known = KnownLosses {
            has_entries: true,
            ..dropped(200)
        };
        assert_eq!(Totals::new(0, &known, &missing(100)).lost, 100);

        let unaudited = Verdict {
            unaudited: Some(Unaudited::NoCount),
            ..Verdict::default()
        };
        assert_eq!(Totals::new(0, &known, &unaudited).lost, 200);
    }

    #[test]
    fn a_dropped_record_that_may_have_a_row_is_not_yet_lost() {
        for (has_sums, lost) in [(true, 4), (false, 204)] {
            let known = KnownLosses {
                has_sums,
                missed: 4,
                ..dropped(200)
            };
            assert_eq!(known.so_far(), lost);
        }
    }

    #[test]
    fn a_miss_that_the_witness_saw_counts_once() {
        for (has_kretprobes, lost) in [(true, 4), (false, 8)] {
            let known = KnownLosses {
                missed: 4,
                has_kretprobes,
                ..KnownLosses::default()
            };
            assert_eq!(Totals::new(0, &known, &missing(4)).lost, lost);
        }
    }
}
