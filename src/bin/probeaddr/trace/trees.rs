//! Tells the user what the probes of `--tree` and `--steps` have cost.

use probeaddr::report::{count, share_in_words};
use probeaddr::trace::TreeTotals;

use crate::messages;

/// Returns the way in which the trees may fall short, if there is one.
pub fn warning(totals: &TreeTotals) -> Option<String> {
    (totals.missed > 0).then(|| {
        format!(
            "the kprobes inside the calls missed {}, which is harmless if those were in \
             interrupts or in other probes' handlers; otherwise calls may be missing, and steps \
             may be wrong",
            count(totals.missed, "hit")
        )
    })
}

pub fn note_totals(totals: &TreeTotals) {
    if let Some(warning) = warning(totals) {
        messages::warning(&warning);
    }

    let Some(cost) = totals.probe_cost.filter(|_| !totals.latency.is_zero()) else {
        return;
    };
    let share = cost.as_secs_f64() * totals.probe_hits as f64 / totals.latency.as_secs_f64();

    messages::note(&format!(
        "{} inside the calls fired {} in them; at about {cost:.1?} each, {} of the times is the \
         probes' own cost",
        count(totals.probes as u64, "probe"),
        count(totals.probe_hits, "time"),
        share_in_words(share)
    ));
}
