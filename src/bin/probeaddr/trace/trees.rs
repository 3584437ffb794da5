//! Tells the user what the probes of `--tree` and `--steps` have cost.

use probeaddr::report::count;
use probeaddr::trace::TreeTotals;

use crate::messages;

pub fn note_totals(totals: &TreeTotals) {
    if totals.missed > 0 {
        messages::warning(&format!(
            "the kprobes inside the calls missed {}, which is harmless if those were in \
             interrupts or in other probes' handlers; otherwise calls or steps are missing",
            count(totals.missed, "hit")
        ));
    }

    let Some(cost) = totals.probe_cost.filter(|_| !totals.latency.is_zero()) else {
        return;
    };
    let share = cost.as_secs_f64() * totals.probe_hits as f64 / totals.latency.as_secs_f64();

    messages::note(&format!(
        "{} inside the calls fired {} in them; at about {cost:.1?} each, at least {:.0}% of the \
         times is the probes' own cost",
        count(totals.probes as u64, "probe"),
        count(totals.probe_hits, "time"),
        100.0 * share.min(1.0)
    ));
}
