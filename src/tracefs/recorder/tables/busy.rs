//! Writes the filter that keeps the hits of a table's busiest keys out of the buffer.
//!
//! It must match no key that lacks a row. The kernel tries its terms in turn for every hit, so they
//! are few, the busiest is first, and consecutive values share one.

use std::cmp::Reverse;

use super::keys::Values;
use super::ledger::Counts;

/// To try more terms than this takes about as long as to write the record.
const MAX_TERMS: usize = 16;

/// Rows that differ only in their last key, which has consecutive values.
struct Run {
    first: Values,
    last: Values,
    hits: u64,
}

/// A filter that passes all but the busiest keys, unless those have too few of the hits to pay for
/// it. `recent` has each row's hits of late, and `total` also has those that got no row.
pub(super) fn filter(names: &[&str], recent: &Counts, total: u64) -> Option<String> {
    let mut runs = runs(recent, names.len().checked_sub(1)?);
    runs.sort_by_key(|run| Reverse(run.hits));
    runs.truncate(MAX_TERMS);

    let covered: u64 = runs.iter().map(|run| run.hits).sum();
    if covered <= total / 2 {
        return None;
    }

    let terms: Vec<_> = runs.iter().map(|run| run.term(names)).collect();
    Some(format!("!({})", terms.join(" || ")))
}

fn runs(recent: &Counts, last_key: usize) -> Vec<Run> {
    let mut rows: Vec<_> = recent.iter().collect();
    rows.sort();

    let mut runs: Vec<Run> = Vec::new();
    for (&values, &hits) in rows {
        let mut before = values;
        before[last_key] -= 1;

        match runs.last_mut() {
            Some(run) if run.last == before => {
                run.last = values;
                run.hits += hits;
            }
            _ => runs.push(Run {
                first: values,
                last: values,
                hits,
            }),
        }
    }
    runs
}

impl Run {
    fn term(&self, names: &[&str]) -> String {
        let mut tests = Vec::new();
        for ((name, first), last) in names.iter().zip(self.first).zip(self.last) {
            tests.push(if first == last {
                format!("{name} == {first}")
            } else {
                format!("{name} >= {first} && {name} <= {last}")
            });
        }
        format!("({})", tests.join(" && "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_has_only_keys_with_rows_and_the_busiest_is_first() {
        let rows = [
            ([7, -1, 0], 2),
            ([7, 0, 0], 2),
            ([7, 2, 0], 9),
            ([8, 3, 0], 1),
        ];
        let rows = Counts::from_iter(rows);

        assert_eq!(
            filter(&["a", "b"], &rows, 14).unwrap(),
            "!((a == 7 && b == 2) || (a == 7 && b >= -1 && b <= 0) || (a == 8 && b == 3))"
        );
        assert_eq!(filter(&["a", "b"], &rows, 100), None);
    }
}
