//! How the values of one field are spread, in buckets whose bounds are powers of two.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;

use super::words::{Unit, count};

/// How exactly a histogram keeps its values. It gives up precision so that its memory is bounded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precision {
    #[default]
    Exact,
    /// Each value keeps its first 11 bits, so a percentile is right to within 0.1%.
    Fine,
    /// Each value keeps its first 5 bits, so a percentile is right to within 7%.
    Coarse,
}

/// The length of the longest bar, in characters.
const BAR_WIDTH: usize = 40;

/// The values that have one sign and one number of bits. The number is negative for negative
/// values, and zero has a bucket of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket(i32);

/// The least and the greatest of some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Bounds {
    low: i128,
    high: i128,
}

impl Bucket {
    fn of(value: i128) -> Self {
        let bits = i128::BITS - value.unsigned_abs().leading_zeros();
        Self(bits as i32 * value.signum() as i32)
    }

    fn bounds(self) -> Bounds {
        let beyond = 1i128 << self.0.abs();
        let nearest_zero = beyond >> 1;
        let farthest = beyond - 1;

        if self.0 < 0 {
            Bounds {
                low: -farthest,
                high: -nearest_zero,
            }
        } else {
            Bounds {
                low: nearest_zero,
                high: farthest,
            }
        }
    }

    /// Returns the bucket as an interval, such as `[4K, 8K)`.
    fn label(self, unit: Unit) -> String {
        let Bounds { low, high } = self.bounds();
        let show = |bound| match unit {
            Unit::Plain => abbreviated(bound),
            Unit::Nanoseconds => unit.show(bound),
        };

        if low == high {
            format!("[{}]", show(low))
        } else if low < 0 {
            format!("({}, {}]", show(low - 1), show(high))
        } else {
            format!("[{}, {})", show(low), show(high + 1))
        }
    }
}

impl Precision {
    /// Returns a value with all but its leading bits cleared. It stays in its bucket.
    fn round(self, value: i128) -> i128 {
        let kept_bits = match self {
            Self::Exact => return value,
            Self::Fine => 11,
            Self::Coarse => 5,
        };

        let bits = Bucket::of(value).0.unsigned_abs();
        let dropped = bits.saturating_sub(kept_bits);
        (value.abs() >> dropped << dropped) * value.signum()
    }
}

/// Returns a power of two with a binary prefix, as in `4K` for 4096.
fn abbreviated(power_of_two: i128) -> String {
    const PREFIXES: [&str; 7] = ["", "K", "M", "G", "T", "P", "E"];
    const BITS_PER_PREFIX: usize = 10;

    if power_of_two == 0 {
        return "0".into();
    }

    let prefix = power_of_two.trailing_zeros() as usize / BITS_PER_PREFIX;
    let prefix = prefix.min(PREFIXES.len() - 1);
    let multiple = power_of_two >> (BITS_PER_PREFIX * prefix);
    format!("{multiple}{}", PREFIXES[prefix])
}

/// The values of one field.
#[derive(Debug, Default)]
pub(super) struct Histogram {
    /// How often each value came.
    values: BTreeMap<i128, u64>,
    precision: Precision,
    count: u64,
    /// These stay exact when the values are rounded.
    bounds: Option<Bounds>,
}

impl Histogram {
    pub(super) fn add(&mut self, value: i128, count: u64) {
        self.count += count;

        let bounds = self.bounds.get_or_insert(Bounds {
            low: value,
            high: value,
        });
        bounds.low = bounds.low.min(value);
        bounds.high = bounds.high.max(value);

        *self.values.entry(self.precision.round(value)).or_default() += count;
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }

    /// Returns how many distinct values it holds, which is what takes its memory.
    pub(super) fn distinct_values(&self) -> usize {
        self.values.len()
    }

    /// Rounds the values that it holds, and those that come later.
    pub(super) fn reduce_to(&mut self, precision: Precision) {
        self.precision = precision;
        for (value, count) in std::mem::take(&mut self.values) {
            *self.values.entry(precision.round(value)).or_default() += count;
        }
    }

    /// Returns a percentile by the nearest-rank method.
    fn percentile(&self, percent: u64) -> Option<i128> {
        let bounds = self.bounds?;
        let rank = (self.count * percent).div_ceil(100);

        let mut seen = 0;
        for (&value, count) in &self.values {
            seen += count;
            if seen >= rank {
                return Some(value.clamp(bounds.low, bounds.high));
            }
        }
        None
    }

    /// Returns the count of each bucket, from the first that has a value to the last.
    fn buckets(&self) -> BTreeMap<Bucket, u64> {
        let mut buckets = BTreeMap::new();

        if let Some(Bounds { low, high }) = self.bounds {
            for bits in Bucket::of(low).0..=Bucket::of(high).0 {
                buckets.insert(Bucket(bits), 0);
            }
        }
        for (&value, count) in &self.values {
            *buckets.entry(Bucket::of(value)).or_default() += count;
        }

        buckets
    }

    /// Returns the figures that head a histogram, by name. An empty histogram has none.
    fn figures(&self) -> [(&'static str, Option<i128>); 4] {
        [
            ("min", self.bounds.map(|bounds| bounds.low)),
            ("p50", self.percentile(50)),
            ("p99", self.percentile(99)),
            ("max", self.bounds.map(|bounds| bounds.high)),
        ]
    }

    pub(super) fn write_text(&self, out: &mut impl Write, unit: Unit) -> io::Result<()> {
        write!(out, "{}", count(self.count, "hit"))?;
        for (name, figure) in self.figures() {
            if let Some(figure) = figure {
                write!(out, ", {name} {}", unit.show(figure))?;
            }
        }
        writeln!(out)?;

        self.write_bars(out, unit)
    }

    fn write_bars(&self, out: &mut impl Write, unit: Unit) -> io::Result<()> {
        let buckets = self.buckets();
        let tallest = buckets.values().copied().max().unwrap_or(1);
        let count_width = tallest.to_string().len();
        let label_lengths = buckets.keys().map(|bucket| bucket.label(unit).len());
        let label_width = label_lengths.max().unwrap_or(0);

        for (bucket, count) in buckets {
            let label = bucket.label(unit);
            let bar = "#".repeat((count * BAR_WIDTH as u64).div_ceil(tallest) as usize);
            writeln!(
                out,
                "  {label:label_width$}  {count:>count_width$} |{bar:BAR_WIDTH$}|"
            )?;
        }
        Ok(())
    }

    pub(super) fn add_to_json(&self, record: &mut serde_json::Value) {
        let number = serde_json::Number::from_i128;

        record["count"] = self.count.into();
        for (name, figure) in self.figures() {
            record[name] = figure.and_then(number).into();
        }

        let mut buckets = Vec::new();
        for (bucket, count) in self.buckets() {
            let Bounds { low, high } = bucket.bounds();
            buckets.push(json!({
                // The bucket of `i64::MIN` reaches below what a JSON number of ours can hold.
                "low": number(low.max(i64::MIN.into())),
                "high": number(high),
                "count": count,
            }));
        }
        record["buckets"] = buckets.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::testing::text_of;

    fn histogram_of(values: impl IntoIterator<Item = i128>) -> Histogram {
        let mut histogram = Histogram::default();
        for value in values {
            histogram.add(value, 1);
        }
        histogram
    }

    #[test]
    fn buckets_are_powers_of_two_on_both_sides_of_zero() {
        let histogram = histogram_of([-3, 0, 2, 3, 3]);

        let text = text_of(|out| histogram.write_bars(out, Unit::Plain));
        let rows: Vec<_> = text
            .lines()
            .map(|line| (&line[2..13], line.matches('#').count()))
            .collect();

        assert_eq!(
            rows,
            [
                ("(-4, -2]  1", 14),
                ("[-1]      0", 0),
                ("[0]       1", 14),
                ("[1]       0", 0),
                ("[2, 4)    3", 40)
            ]
        );
        assert_eq!(
            histogram.figures().map(|(_, figure)| figure.unwrap()),
            [-3, 2, 3, 3]
        );
        assert_eq!(abbreviated(4096), "4K");
    }

    #[test]
    fn many_values_take_bounded_memory_and_keep_their_percentiles() {
        let mut histogram = histogram_of(1..=1_000_000);
        histogram.reduce_to(Precision::Fine);

        assert!(histogram.values.len() < 12_000);
        assert!((499_500..=500_000).contains(&histogram.percentile(50).unwrap()));
        assert_eq!(histogram.buckets()[&Bucket(20)], 1_000_000 - (1 << 19) + 1);
        assert_eq!(histogram.bounds.unwrap().high, 1_000_000);
    }
}
