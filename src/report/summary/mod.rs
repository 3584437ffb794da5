//! Answers a question about some hits: how many, how much in all, or how their values are spread.
//!
//! It needs only the hits and their times, so a live trace and a replayed one get the same answer.

use std::io::{self, Write};
use std::time::Duration;

use super::Style;
use super::events::{BadQuestion, Events, plain_name};
use super::histogram::Precision;
use super::histograms::Histograms;
use super::rows::{Page, Rows};
use super::sums::Sums;
use super::words::Unit;
use crate::trace::Stack;
use crate::tracefs::Hit;

/// What to make of the hits.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// The keys of the sums and of the histograms. Without either of those, hits are counted.
    pub by: Vec<String>,
    /// Keys by which hits are counted or summed, but which leave the histograms whole.
    pub count_by: Vec<String>,
    /// The field to add up.
    pub sum: Option<String>,
    /// The field to show histograms of.
    pub histogram: Option<String>,
    /// How many of the first rows to write.
    pub top: Option<usize>,
    /// How often to write the summary and start afresh.
    pub interval: Option<Duration>,
}

/// A way in which a summary does not show all the hits, or does not show them exactly.
#[derive(Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// So many rows were beyond [`Question::top`].
    BeyondTop(usize),
    /// An event had too many keys, and some of its hits are in no row.
    TooManyKeys {
        /// The name of the event.
        event: String,
        /// How many of its hits were left out.
        hits: u64,
    },
    /// In so many hits, the field to sum or to show could not be read.
    Unreadable(u64),
    /// So many chains have a negative sum, which a flame graph or a profile cannot show.
    NegativeChains(usize),
    /// There were so many values that percentiles may be up to 7% too low.
    CoarsePercentiles,
}

/// Cuts time into equal intervals, which are numbered from 0.
#[derive(Debug)]
struct Intervals {
    length: Duration,
    /// When interval 0 starts, by the trace clock.
    origin: Option<Duration>,
    current: u64,
}

/// The answer to a [`Question`], as far as the hits have come.
#[derive(Debug)]
pub struct Summary {
    sums: Option<Sums>,
    histograms: Option<Histograms>,
    style: Style,
    top: usize,
    intervals: Option<Intervals>,
    /// Whether a hit has come since the summary was last written.
    has_hits: bool,
    beyond_top: usize,
}

impl Question {
    /// Whether the hits are summed up at all, and not printed one by one.
    pub fn is_summary(&self) -> bool {
        self.has_table() || self.histogram.is_some()
    }

    /// Whether the hits are told apart by this key.
    pub fn has_key(&self, name: &str) -> bool {
        let mut keys = self.by.iter().chain(&self.count_by);
        keys.any(|key| plain_name(key) == name)
    }

    /// The names of all its keys and fields.
    pub fn names(&self) -> Vec<String> {
        let keys = self.by.iter().chain(&self.count_by);
        let names = keys.chain(&self.sum).chain(&self.histogram);
        names.map(|name| plain_name(name).into()).collect()
    }

    /// Whether it asks for a table of sums or counts.
    fn has_table(&self) -> bool {
        let only_has_keys = !self.by.is_empty() && self.histogram.is_none();
        self.sum.is_some() || !self.count_by.is_empty() || only_has_keys
    }
}

impl Intervals {
    /// Returns the number of the interval that a time is in. The first time is the origin.
    fn number_at(&mut self, time: Duration) -> u64 {
        let origin = *self.origin.get_or_insert(time);
        let elapsed = time.saturating_sub(origin);
        (elapsed.as_nanos() / self.length.as_nanos().max(1)) as u64
    }

    fn write_heading(&self, out: &mut impl Write) -> io::Result<()> {
        let start = self.length.as_nanos() * u128::from(self.current);
        let start = Unit::Nanoseconds.show(start as i128);
        writeln!(out, "# interval {}, from {start}", self.current)
    }
}

impl Summary {
    /// Returns an empty summary, if every event has what the question needs.
    pub fn new(question: &Question, events: &Events, style: Style) -> Result<Self, BadQuestion> {
        let sums = if question.has_table() {
            let keys = [&question.by[..], &question.count_by].concat();
            Some(Sums::new(&keys, question.sum.as_deref(), events)?)
        } else {
            None
        };

        let histograms = match &question.histogram {
            Some(field) => Some(Histograms::new(&question.by, field, events)?),
            None => None,
        };

        let intervals = question.interval.map(|length| Intervals {
            length,
            origin: None,
            current: 0,
        });

        Ok(Self {
            sums,
            histograms,
            style,
            top: question.top.unwrap_or(usize::MAX),
            intervals,
            has_hits: false,
            beyond_top: 0,
        })
    }

    /// Takes on some more events, as a replay comes upon them.
    pub fn add_events(&mut self, events: &Events) -> Result<(), BadQuestion> {
        if let Some(sums) = &mut self.sums {
            sums.add_events(events)?;
        }
        if let Some(histograms) = &mut self.histograms {
            histograms.add_events(events)?;
        }
        Ok(())
    }

    /// Whether hits must come with their stacks.
    pub fn needs_stacks(&self) -> bool {
        let in_sums = self.sums.iter().any(|sums| sums.rows.needs_stacks());
        in_sums || self.histograms.iter().any(|all| all.rows.needs_stacks())
    }

    /// Adds one hit. If it is the first of an interval, the interval before it is written.
    pub fn add(
        &mut self,
        out: &mut impl Write,
        hit: &Hit,
        stack: Option<&Stack>,
    ) -> io::Result<()> {
        self.advance_to(out, hit.time)?;

        self.has_hits = true;
        if let Some(sums) = &mut self.sums {
            sums.add(hit, stack);
        }
        if let Some(histograms) = &mut self.histograms {
            histograms.add(hit, stack);
        }
        Ok(())
    }

    /// Says that the trace clock has come this far, and writes the current interval if that is
    /// over. An interval without hits is not written. A hit that comes after its interval has been
    /// written counts in the current one.
    pub fn advance_to(&mut self, out: &mut impl Write, time: Duration) -> io::Result<()> {
        let Some(intervals) = &mut self.intervals else {
            return Ok(());
        };

        let number = intervals.number_at(time);
        if number <= intervals.current {
            return Ok(());
        }

        if self.has_hits {
            self.write(out)?;
        }
        if let Some(intervals) = &mut self.intervals {
            intervals.current = number;
        }
        Ok(())
    }

    /// Writes what has not been written yet.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.has_hits || self.intervals.is_none() {
            self.write(out)?;
        }
        Ok(())
    }

    fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        if let Some(intervals) = &self.intervals
            && self.style == Style::Text
        {
            intervals.write_heading(out)?;
        }

        let page = Page {
            style: self.style,
            top: self.top,
            interval: self.intervals.as_ref().map(|intervals| intervals.current),
        };
        if let Some(sums) = &mut self.sums {
            self.beyond_top += sums.write(out, page)?;
        }
        if let Some(histograms) = &mut self.histograms {
            self.beyond_top += histograms.write(out, page)?;
        }

        self.has_hits = false;
        Ok(())
    }

    /// Returns all that the written summaries left out or rounded.
    pub fn shortfalls(&self) -> Vec<Shortfall> {
        let mut shortfalls = Vec::new();

        if self.beyond_top > 0 {
            shortfalls.push(Shortfall::BeyondTop(self.beyond_top));
        }

        if let Some(sums) = &self.sums {
            add_left_out(&sums.rows, &mut shortfalls);
            if sums.negative_rows > 0 {
                shortfalls.push(Shortfall::NegativeChains(sums.negative_rows));
            }
        }

        if let Some(histograms) = &self.histograms {
            add_left_out(&histograms.rows, &mut shortfalls);
            if histograms.worst_precision == Precision::Coarse {
                shortfalls.push(Shortfall::CoarsePercentiles);
            }
        }

        // The sums and the histograms of one field leave out the same hits.
        shortfalls.dedup();
        shortfalls
    }
}

fn add_left_out<Cell: Default>(rows: &Rows<Cell>, shortfalls: &mut Vec<Shortfall>) {
    for (event, hits) in rows.without_row() {
        let event = event.name.clone();
        shortfalls.push(Shortfall::TooManyKeys { event, hits });
    }

    if rows.unreadable() > 0 {
        shortfalls.push(Shortfall::Unreadable(rows.unreadable()));
    }
}

#[cfg(test)]
mod tests;
