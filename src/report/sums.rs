//! Counts the hits of each event for each value of some keys, and adds up one of their fields.

use std::io::{self, Write};

use super::Style;
use super::events::{BadQuestion, Events, plain_name};
use super::flame_graph::FlameGraph;
use super::frames::write_stack;
use super::profile::pprof::{self, PeriodType};
use super::profile::{Profile, Tally, Weights};
use super::rows::{Page, Ranked, Rows};
use super::words::Unit;
use crate::base::json;
use crate::trace::Stack;
use crate::tracefs::Hit;

/// The figures of one row. Where hits are only counted, each has the value 1.
#[derive(Debug, Default)]
pub(super) struct Figures {
    count: u64,
    /// This cannot overflow, since values have at most 64 bits and so does the count.
    sum: i128,
    min: i128,
    max: i128,
}

#[derive(Debug)]
pub(super) struct Sums {
    /// The field that is added up. Without one, hits are only counted.
    field: Option<String>,
    unit: Unit,
    pub(super) rows: Rows<Figures>,
    /// How many rows a flame graph or a profile could not show, since their sums are negative.
    pub(super) negative_rows: usize,
}

type RankedRow<'r> = Ranked<'r, Figures>;

impl Figures {
    fn add(&mut self, value: i128, count: u64) {
        if self.count == 0 {
            self.min = value;
            self.max = value;
        }

        self.count += count;
        self.sum = self.sum.saturating_add(value.saturating_mul(count.into()));
        self.min = self.min.min(value);
        self.max = self.max.max(value);
    }

    /// Returns the sum as the width of a chain in a graph.
    fn weight(&self) -> u64 {
        self.sum.clamp(0, u64::MAX.into()) as u64
    }
}

impl Sums {
    pub(super) fn new(
        keys: &[String],
        field: Option<&str>,
        events: &Events,
    ) -> Result<Self, BadQuestion> {
        let mut sums = Self {
            field: field.map(|name| plain_name(name).to_owned()),
            unit: Unit::Plain,
            rows: Rows::new(keys, field, &Events::default(), size_of::<Figures>())?,
            negative_rows: 0,
        };

        sums.add_events(events)?;
        Ok(sums)
    }

    pub(super) fn add_events(&mut self, events: &Events) -> Result<(), BadQuestion> {
        self.rows.add_events(events)?;

        self.unit = self.rows.units().next().unwrap_or(Unit::Plain);
        if self.rows.units().any(|other| other != self.unit) {
            let field = self.field.clone().unwrap_or_default();
            return Err(BadQuestion::MixedUnits(field));
        }
        Ok(())
    }

    pub(super) fn add(&mut self, hit: &Hit, stack: Option<&Stack>) {
        if let Some((figures, value)) = self.rows.cell_of(hit, stack) {
            figures.add(value, hit.count);
        }
    }

    /// Writes the rows of all events, the largest sum first, and removes them. It returns how many
    /// rows were beyond the top.
    pub(super) fn write(&mut self, out: &mut impl Write, page: Page) -> io::Result<usize> {
        let mut rows = self.rows.ranked(|figures| figures.sum);
        let beyond_top = page.keep_top(&mut rows);

        if !matches!(page.style, Style::Text | Style::Json) {
            let all = rows.len();
            rows.retain(|each| each.row.cell.sum >= 0);
            self.negative_rows += all - rows.len();
        }

        match (page.style, &self.field) {
            (Style::Json, _) => self.write_json(out, &rows, page)?,
            (Style::Folded | Style::Svg, _) => self.flame_graph(&rows).write(out, page.style)?,
            (Style::Pprof, _) => self.write_pprof(out, &rows)?,
            (_, Some(field)) => write_sums(out, &rows, field)?,
            (_, None) => write_counts(out, &rows)?,
        }

        self.rows.clear();
        Ok(beyond_top)
    }

    fn write_json(
        &self,
        out: &mut impl Write,
        rows: &[RankedRow<'_>],
        page: Page,
    ) -> io::Result<()> {
        for Ranked { event, row, .. } in rows {
            let mut record = page.start_record(event);
            row.group.add_to_json(&mut record);
            record["count"] = row.cell.count.into();

            if self.field.is_some() {
                record["sum"] = number_in_json(row.cell.sum);
                record["min"] = number_in_json(row.cell.min);
                record["max"] = number_in_json(row.cell.max);
            }
            json::write_line(out, &record)?;
        }
        Ok(())
    }

    /// Returns the name of a row's event, if there are several events to tell apart.
    fn event_as_frame<'r>(&self, ranked: &RankedRow<'r>) -> Option<&'r str> {
        Some(ranked.event.name.as_str()).filter(|_| self.rows.event_count() > 1)
    }

    fn flame_graph(&self, rows: &[RankedRow<'_>]) -> FlameGraph {
        let mut graph = FlameGraph::new(match (&self.field, self.unit) {
            (_, Unit::Nanoseconds) => "ns",
            (Some(field), Unit::Plain) => field,
            (None, Unit::Plain) => "events",
        });

        for each in rows {
            let chain = each.row.group.folded(self.event_as_frame(each));
            graph.add(chain, each.row.cell.weight());
        }
        graph
    }

    fn write_pprof(&self, out: &mut impl Write, rows: &[RankedRow<'_>]) -> io::Result<()> {
        let mut profile = Profile::default();

        for each in rows {
            let group = &each.row.group;
            let stack = group.stack.as_ref().map_or(&[][..], |stack| &stack.frames);
            let tally = Tally {
                samples: each.row.cell.count,
                periods: each.row.cell.weight(),
            };
            profile.add_row(group.outer_frames(self.event_as_frame(each)), stack, tally);
        }

        let period_type = match (&self.field, self.unit) {
            (None, _) => PeriodType::EVENTS,
            (Some(name), Unit::Plain) => PeriodType {
                name,
                unit: "count",
            },
            (Some(name), Unit::Nanoseconds) => PeriodType {
                name,
                unit: "nanoseconds",
            },
        };
        pprof::write(&profile, Weights::Periods, period_type, out)
    }
}

/// A sum can pass 64 bits. It then becomes a floating-point number, as it would in most readers.
fn number_in_json(number: i128) -> serde_json::Value {
    match serde_json::Number::from_i128(number) {
        Some(exact) => exact.into(),
        None => (number as f64).into(),
    }
}

fn write_counts(out: &mut impl Write, rows: &[RankedRow<'_>]) -> io::Result<()> {
    let largest = rows.first().map_or(0, |first| first.row.cell.count);
    let width = largest.to_string().len();

    for each in rows {
        write!(out, "{:>width$}  ", each.row.cell.count)?;
        write_label(out, each)?;
    }
    Ok(())
}

/// Writes a table with a heading, whose columns are as wide as their widest figure.
fn write_sums(out: &mut impl Write, rows: &[RankedRow<'_>], field: &str) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }

    let heading = [&format!("sum({field})"), "count", "mean", "min", "max"].map(String::from);
    let lines: Vec<_> = rows.iter().map(columns_of).collect();

    let mut widths = heading.each_ref().map(String::len);
    for line in &lines {
        for (width, text) in widths.iter_mut().zip(line) {
            *width = text.len().max(*width);
        }
    }

    write_columns(out, &heading, &widths)?;
    writeln!(out, "event")?;

    for (each, line) in rows.iter().zip(&lines) {
        write_columns(out, line, &widths)?;
        write_label(out, each)?;
    }
    Ok(())
}

fn columns_of(ranked: &RankedRow<'_>) -> [String; 5] {
    let figures = &ranked.row.cell;
    let mean = figures.sum / i128::from(figures.count.max(1));

    [
        ranked.unit.show(figures.sum),
        figures.count.to_string(),
        ranked.unit.show(mean),
        ranked.unit.show(figures.min),
        ranked.unit.show(figures.max),
    ]
}

fn write_columns(out: &mut impl Write, texts: &[String], widths: &[usize]) -> io::Result<()> {
    for (text, &width) in texts.iter().zip(widths) {
        write!(out, "{text:>width$}  ")?;
    }
    Ok(())
}

/// Ends a line with the row's event and keys, and writes its stack below.
fn write_label(out: &mut impl Write, ranked: &RankedRow<'_>) -> io::Result<()> {
    let group = &ranked.row.group;

    write!(out, "{}", ranked.event.name)?;
    if group.has_keys() {
        write!(out, ":")?;
        group.write_values(out)?;
    }
    writeln!(out)?;

    match &group.stack {
        Some(stack) => write_stack(out, stack),
        None => Ok(()),
    }
}
