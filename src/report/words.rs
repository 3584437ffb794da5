//! Numbers as people read them.

/// What a number measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Plain,
    Nanoseconds,
}

impl Unit {
    /// Returns a value as text. A duration is written as in a condition, such as `1.64ms`.
    pub(super) fn show(self, value: i128) -> String {
        match self {
            Self::Plain => value.to_string(),
            Self::Nanoseconds => duration(value),
        }
    }
}

/// Returns a duration with three significant digits, in the largest unit that leaves it at least 1.
fn duration(nanoseconds: i128) -> String {
    const UNITS: [(&str, f64); 3] = [("s", 1e9), ("ms", 1e6), ("us", 1e3)];

    for (name, size) in UNITS {
        let amount = nanoseconds as f64 / size;

        // The bounds allow for rounding, so that 9.999 gives `10.0` and not `10.00`.
        let decimals = match amount.abs() {
            99.95.. => 0,
            9.995.. => 1,
            0.9995.. => 2,
            _ => continue,
        };
        return format!("{amount:.decimals$}{name}");
    }

    format!("{nanoseconds}ns")
}

/// Returns a number with its noun, as in `1 hit` and `2 hits`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The share of a time that probes have cost, from an estimate that may exceed the whole.
pub fn share_in_words(share: f64) -> String {
    match is_nearly_all(share) {
        true => "nearly all".into(),
        false => format!("at least {:.0}%", 100.0 * share),
    }
}

/// Whether a share would be rounded to 100% or more.
pub(super) fn is_nearly_all(share: f64) -> bool {
    const ROUNDS_TO_ALL: f64 = 0.995;

    share >= ROUNDS_TO_ALL || share.is_nan()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_three_digits_and_a_unit() {
        for (nanoseconds, expected) in [
            (0, "0ns"),
            (999, "999ns"),
            (1_000, "1.00us"),
            (9_999, "10.0us"),
            (999_999, "1.00ms"),
            (1_639_816, "1.64ms"),
            (-250_000, "-250us"),
            (3_600_000_000_000, "3600s"),
        ] {
            assert_eq!(duration(nanoseconds), expected);
        }
    }

    #[test]
    fn a_share_is_never_at_least_all() {
        assert_eq!(
            [0.25, 0.996, 1.7].map(share_in_words),
            ["at least 25%", "nearly all", "nearly all"]
        );
    }
}
