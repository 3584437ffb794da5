//! What the samples of a recording become.
//!
//! The unwinder works on all cores. Each core adds its samples to a small [`Batch`], and one
//! thread then either prints the batches in order or merges them into a total.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::Style;
use super::flame_graph::FlameGraph;
use super::profile::pprof::PeriodType;
use super::profile::{Profile, Tally, Weights, pprof, shares};
use crate::unwind::Sample;

/// A folded chain in the text of a batch.
#[derive(Debug)]
struct FoldedChain {
    length: usize,
    period: u64,
}

/// Finds out whether all the samples of each event have the same period.
#[derive(Debug, Default)]
struct Periods {
    /// The period of the first sample of each event. A recording has only a few events.
    first: Vec<(String, u64)>,
    differ: bool,
}

/// Some samples, in the form that one [`Style`] needs.
#[derive(Debug, Default)]
pub struct Batch {
    /// The samples as text, or their folded chains one after another.
    text: String,
    chains_in_text: Vec<FoldedChain>,
    /// The distinct folded chains of the batches that were merged into this one.
    folded: FxHashMap<Box<str>, Tally>,
    profile: Profile,
    periods: Periods,
}

impl Periods {
    fn note(&mut self, event: &str, period: u64) {
        match self.first.iter().find(|(name, _)| name == event) {
            Some((_, first)) => self.differ |= *first != period,
            None => self.first.push((event.into(), period)),
        }
    }

    fn merge(&mut self, other: &Self) {
        self.differ |= other.differ;
        for (event, period) in &other.first {
            self.note(event, *period);
        }
    }
}

impl Batch {
    /// Adds one sample.
    pub fn add(&mut self, sample: &Sample<'_>, style: Style) {
        self.periods.note(sample.event, sample.period);

        match style {
            // Samples take no time, so the command has no timeline of them.
            Style::Chrome => {}
            Style::Json => sample.write_json(&mut self.text),
            Style::Text => sample.write_script(&mut self.text),
            Style::Shares | Style::Pprof => self.profile.add_sample(sample),
            Style::Folded | Style::Svg => {
                let start = self.text.len();
                sample.write_folded(&mut self.text);
                self.chains_in_text.push(FoldedChain {
                    length: self.text.len() - start,
                    period: sample.period,
                });
            }
        }
    }

    /// Returns the samples as they are printed, for [`Style::Text`] and [`Style::Json`].
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Adds the samples of another batch to this total, for the other styles.
    pub fn merge(&mut self, other: Self) {
        self.periods.merge(&other.periods);

        let mut rest = other.text.as_str();
        for FoldedChain { length, period } in other.chains_in_text {
            let (chain, after) = rest.split_at(length);
            rest = after;

            // Most chains have been seen before, and those need no copy.
            if let Some(tally) = self.folded.get_mut(chain) {
                tally.add(Tally::one(period));
            } else {
                self.folded.insert(chain.into(), Tally::one(period));
            }
        }

        self.profile.merge(other.profile);
    }

    /// Whether two samples of one event have different periods.
    pub fn periods_differ(&self) -> bool {
        self.periods.differ
    }

    /// Writes the summary of the batches that were merged into this one.
    pub fn write_summary(
        self,
        out: &mut impl Write,
        style: Style,
        weights: Weights,
    ) -> io::Result<()> {
        match style {
            Style::Shares => shares::write(&self.profile, weights, out),
            Style::Pprof => pprof::write(&self.profile, weights, PeriodType::EVENTS, out),
            _ => {
                let mut graph = FlameGraph::new(weights.unit());
                for (chain, tally) in self.folded {
                    graph.add(chain.into(), tally.weight(weights));
                }
                graph.write(out, style)
            }
        }
    }
}
