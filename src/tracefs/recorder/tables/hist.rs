//! The text of a hist trigger, and of the `hist` file that shows its table.
//!
//! ```text
//! { fd: 3, common_pid: 1a2 } hitcount:         17
//!
//! Totals:
//!     Hits: 17
//!     Entries: 1
//!     Dropped: 0
//! ```

/// What the `hist` file of an event with one trigger shows.
#[derive(Debug, PartialEq)]
pub(super) struct Contents {
    /// The keys of each row, and its count.
    pub(super) rows: Vec<(Vec<u64>, u64)>,
    /// All the hits that ran the trigger, including those for which the table had no room.
    pub(super) total: u64,
}

/// The line that adds a trigger, or changes it if it exists. `state` is `pause` or `cont`.
pub(super) fn trigger(keys: &[&str], rows: usize, state: &str, filter: Option<&str>) -> String {
    // Only some kernels print a decimal key with its sign, but all agree on hexadecimal.
    let keys: Vec<_> = keys.iter().map(|key| format!("{key}.hex")).collect();
    let trigger = format!("hist:keys={}:size={rows}:{state}", keys.join(","));

    match filter {
        Some(filter) => format!("{trigger} if {filter}"),
        None => trigger,
    }
}

impl Contents {
    /// Returns `None` unless the text is that of one whole table.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (body, totals) = text.split_once("\nTotals:\n")?;
        if totals.contains("Totals:") {
            return None;
        }

        let figure = |label: &str| -> Option<u64> {
            let mut lines = totals.lines().map(str::trim);
            lines
                .find_map(|line| line.strip_prefix(label))?
                .parse()
                .ok()
        };

        let rows = body.lines().filter_map(|line| line.strip_prefix("{ "));
        Some(Self {
            rows: rows.map(parse_row).collect::<Option<_>>()?,
            total: figure("Hits: ")?.checked_add(figure("Dropped: ")?)?,
        })
    }
}

fn parse_row(line: &str) -> Option<(Vec<u64>, u64)> {
    let (keys, count) = line.split_once(" } hitcount:")?;

    let mut words = Vec::new();
    for key in keys.split(", ") {
        let (_, digits) = key.split_once(':')?;
        words.push(u64::from_str_radix(digits.trim(), 16).ok()?);
    }
    Some((words, count.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "# event histogram\n#\n\n\
        { fd: ffffffffffffffff, common_pid: 1a2 } hitcount:         17\n\n\
        Totals:\n    Hits: 17\n    Entries: 1\n    Dropped: 4\n";

    #[test]
    fn only_one_whole_table_is_read() {
        let expected = Contents {
            rows: vec![(vec![u64::MAX, 0x1a2], 17)],
            total: 21,
        };
        assert_eq!(Contents::parse(TEXT), Some(expected));

        for bad in ["", &TEXT.repeat(2), &TEXT.replace("1a2", "?")] {
            assert_eq!(Contents::parse(bad), None);
        }
    }
}
