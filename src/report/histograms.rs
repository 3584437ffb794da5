//! A histogram of one field for each event and each value of some keys.

use std::io::{self, Write};

use super::Style;
use super::events::{BadQuestion, Events, plain_name};
use super::frames::write_stack;
use super::histogram::{Histogram, Precision};
use super::rows::{Page, Ranked, Rows};
use crate::base::json;
use crate::trace::Stack;
use crate::tracefs::Hit;

/// Past this many distinct values in all histograms together, they are no longer kept exactly.
const MAX_EXACT_VALUES: usize = 1 << 18;

/// Past this many values of [`Precision::Fine`], they become [`Precision::Coarse`].
const MAX_FINE_VALUES: usize = 1 << 20;

/// About how many bytes a coarse histogram takes, which limits the number of keys.
const HISTOGRAM_SIZE: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct Histograms {
    field: String,
    has_keys: bool,
    pub(super) rows: Rows<Histogram>,
    precision: Precision,
    /// The lowest precision that any interval has had.
    pub(super) worst_precision: Precision,
    /// The number of distinct values in all histograms.
    values: usize,
}

impl Histograms {
    pub(super) fn new(keys: &[String], field: &str, events: &Events) -> Result<Self, BadQuestion> {
        let mut histograms = Self {
            field: plain_name(field).into(),
            has_keys: !keys.is_empty(),
            rows: Rows::new(keys, Some(field), events, HISTOGRAM_SIZE)?,
            precision: Precision::Exact,
            worst_precision: Precision::Exact,
            values: 0,
        };

        histograms.start_afresh();
        Ok(histograms)
    }

    pub(super) fn add_events(&mut self, events: &Events) -> Result<(), BadQuestion> {
        self.rows.add_events(events)?;
        if !self.has_keys {
            self.rows.add_empty_rows();
        }
        Ok(())
    }

    fn start_afresh(&mut self) {
        self.rows.clear();
        self.precision = Precision::Exact;
        self.values = 0;

        // Without keys, an event that had no hit still gets its histogram, which says so.
        if !self.has_keys {
            self.rows.add_empty_rows();
        }
    }

    pub(super) fn add(&mut self, hit: &Hit, stack: Option<&Stack>) {
        let Some((histogram, value)) = self.rows.cell_of(hit, stack) else {
            return;
        };

        if histogram.count() == 0 {
            histogram.reduce_to(self.precision);
        }

        self.values -= histogram.distinct_values();
        histogram.add(value, hit.count);
        self.values += histogram.distinct_values();

        match self.precision {
            Precision::Exact if self.values > MAX_EXACT_VALUES => self.reduce_to(Precision::Fine),
            Precision::Fine if self.values > MAX_FINE_VALUES => self.reduce_to(Precision::Coarse),
            _ => {}
        }
    }

    fn reduce_to(&mut self, precision: Precision) {
        self.precision = precision;
        self.worst_precision = self.worst_precision.max(precision);

        self.values = 0;
        for histogram in self.rows.cells_mut() {
            histogram.reduce_to(precision);
            self.values += histogram.distinct_values();
        }
    }

    /// Writes the histograms, and starts afresh. It returns how many were beyond the top.
    pub(super) fn write(&mut self, out: &mut impl Write, page: Page) -> io::Result<usize> {
        // Where there are keys or a top, the busiest come first. Otherwise events go by name.
        let is_ranked = self.has_keys || page.top < usize::MAX;
        let weight = |histogram: &Histogram| match is_ranked {
            true => histogram.count().into(),
            false => 0,
        };

        let mut rows = self.rows.ranked(weight);
        let beyond_top = page.keep_top(&mut rows);

        for ranked in &rows {
            if page.style == Style::Json {
                json::write_line(out, &self.record_of(ranked, page))?;
            } else {
                self.write_text(out, ranked)?;
            }
        }

        self.start_afresh();
        Ok(beyond_top)
    }

    fn record_of(&self, ranked: &Ranked<'_, Histogram>, page: Page) -> serde_json::Value {
        let mut record = page.start_record(ranked.event);
        record["field"] = self.field.as_str().into();
        if self.has_keys {
            ranked.row.group.add_to_json(&mut record);
        }

        ranked.row.cell.add_to_json(&mut record);
        record
    }

    fn write_text(&self, out: &mut impl Write, ranked: &Ranked<'_, Histogram>) -> io::Result<()> {
        let group = &ranked.row.group;

        write!(out, "{}", ranked.event.name)?;
        group.write_values(out)?;
        write!(out, ": {}: ", self.field)?;
        ranked.row.cell.write_text(out, ranked.unit)?;

        match &group.stack {
            Some(stack) => write_stack(out, stack),
            None => Ok(()),
        }
    }
}
