//! The hist trigger of one event, from its start to its last rows.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::busy;
use super::hist::{self, Contents};
use super::keys::{EVENT_ID, Keys, Row};
use super::ledger::{Counts, Ledger};
use crate::base::error::{Error, Result};
use crate::event::{EventName, MAX_FILTER};
use crate::tracefs::files::{append, event_directory, failure, set_filter};
use crate::tracefs::planting::Planted;
use crate::tracefs::reader::STARTER_NAME;
use crate::tracefs::trace_clock;

/// The kernel allocates every row at the start, at about 200 bytes each.
const ROWS: usize = 2048;
/// The smallest size that the kernel takes, for a table that only counts.
const FEWEST_ROWS: usize = 128;

/// After how many records the filter is reviewed. The number doubles each time, since the kernel
/// waits for a grace period when a filter is replaced.
const FIRST_REVIEW: u64 = 128;
const RAREST_REVIEW: u64 = 1 << 18;

/// Room in a filter for the test of a command's exec, and for brackets.
const SPARE_FILTER: usize = 64;

#[derive(Debug)]
pub(super) struct Table {
    buffer: PathBuf,
    pub(super) event: EventName,
    pub(super) id: u16,
    /// Whether several specs name the event.
    pub(super) is_shared: bool,
    /// The filter that passes the hits which count.
    condition: Option<String>,
    /// The thread that starts the command, whose own hits are not counted.
    starter: Option<u32>,
    /// It has none if it only counts the hits for the audit.
    sums: Option<Sums>,

    /// When the count started, in nanoseconds by the monotonic clock.
    start: Option<u64>,
    end: OnceLock<End>,
    /// How many records between the start and the end are not in a ledger.
    other_records: u64,
    /// How many records after the end the reader did not get.
    late_records: u64,
}

/// How a count ended.
#[derive(Debug)]
struct End {
    time: u64,
    /// The count just before that time, if the table only counts. Such a table is never paused.
    total: Option<u64>,
}

/// The hits that a table counted, and that have neither a row nor a record.
#[derive(Debug, PartialEq)]
pub(super) struct Shortfall {
    pub(super) missing: u64,
    /// How many of them may have come after the end, before the pause took effect.
    pub(super) doubtful: u64,
}

/// What is known of a table that sums hits up.
#[derive(Debug)]
struct Sums {
    keys: Keys,
    ledger: Ledger,
    /// The part of the event's filter that keeps the busiest keys out of the buffer.
    busy: Option<String>,
    /// The rows and the total at the last review.
    reviewed: (Counts, u64),
    records_since_review: u64,
    records_per_review: u64,
}

impl Table {
    pub(super) fn new(buffer: &Path, traced: &Planted) -> Self {
        Self {
            buffer: buffer.into(),
            event: traced.event.clone(),
            id: 0,
            is_shared: false,
            condition: traced.selection.filter.clone(),
            starter: None,
            sums: None,
            start: None,
            end: OnceLock::new(),
            other_records: 0,
            late_records: 0,
        }
    }

    pub(super) fn describe(&mut self, id: u16, keys: Option<Keys>) {
        let has_room = self.condition.as_ref().map_or(0, String::len) + SPARE_FILTER <= MAX_FILTER;

        self.id = id;
        self.sums = keys.filter(|_| has_room).map(|keys| Sums {
            keys,
            ledger: Ledger::default(),
            busy: None,
            reviewed: Default::default(),
            records_since_review: 0,
            records_per_review: FIRST_REVIEW,
        });
    }

    pub(super) fn is_summing(&self) -> bool {
        self.sums.is_some()
    }

    pub(super) fn select_command(&mut self, starter: u32) -> Result<()> {
        self.starter = Some(starter);

        // The starter has hits while it starts the count, which would hide as many losses.
        if !self.is_summing() {
            self.condition = Some(self.narrowed(&format!("common_pid != {starter}")));
            return Ok(());
        }

        // Until its exec, a command has the name of its starter.
        let condition = self.narrowed(&format!("COMM != \"{STARTER_NAME}\""));
        set_filter(&self.buffer, &self.event, &condition)?;
        self.condition = Some(condition);
        Ok(())
    }

    /// The condition, after one more test.
    fn narrowed(&self, test: &str) -> String {
        match &self.condition {
            Some(condition) => format!("{test} && ({condition})"),
            None => test.into(),
        }
    }

    /// If the kernel refuses the trigger, every hit is recorded, and there is no audit.
    pub(super) fn start(&mut self) {
        // It is made paused, since to allocate its rows takes a while.
        if self.switch("pause").is_ok() {
            let start = now();
            self.start = self.switch("cont").ok().map(|()| start);
        }
    }

    pub(super) fn stop(&self) -> Result<()> {
        if self.start.is_none() || self.end.get().is_some() {
            return Ok(());
        }

        // The write of a pause takes effect at an unknown time, and then waits for a grace period.
        // So a table that only counts is read instead.
        let total = match self.sums {
            Some(_) => None,
            None => Some(self.read()?.1),
        };
        self.end.get_or_init(|| End { time: now(), total });

        if self.is_summing() {
            self.switch("pause")?;
        }
        Ok(())
    }

    fn switch(&self, state: &str) -> Result<()> {
        let condition = self.condition.as_deref();
        let line = match &self.sums {
            Some(sums) => hist::trigger(&sums.keys.in_trigger(), ROWS, state, condition),
            None => hist::trigger(&[EVENT_ID], FEWEST_ROWS, state, condition),
        };

        let file = self.file("trigger");
        append(&file, &line).map_err(|error| failure(&file, error))
    }

    /// Takes note of a record, and returns whether the reader is to have it.
    pub(super) fn see(&mut self, thread: u32, cpu: u32, time: u64, record: &[u8]) -> bool {
        if self.start.is_none_or(|start| time < start) || self.starter == Some(thread) {
            return true;
        }

        // A late record must not be set against the count, or it would hide a loss.
        let is_late = self.end.get().is_some_and(|end| time > end.time);
        let Some(sums) = &mut self.sums else {
            self.other_records += u64::from(!is_late);
            return true;
        };

        // The buffer stops later than the table, and would favour the keys that are recorded.
        if is_late {
            self.late_records += 1;
            return false;
        }

        sums.ledger.add(sums.keys.of_record(record, cpu));
        sums.records_since_review += 1;
        true
    }

    pub(super) fn review(&mut self) -> Result<()> {
        if self.end.get().is_some() || !self.sums.as_ref().is_some_and(Sums::is_due) {
            return Ok(());
        }

        let (rows, total) = self.read()?;
        let Some(busy) = self.sums.as_mut().and_then(|sums| sums.review(rows, total)) else {
            return Ok(());
        };

        let filter = self.narrowed(&busy);
        if filter.len() > MAX_FILTER {
            return Ok(());
        }
        set_filter(&self.buffer, &self.event, &filter)
    }

    /// The hits that have a row and no record. The table must have been stopped.
    pub(super) fn take_unrecorded(&mut self) -> Result<Vec<Row>> {
        if self.start.is_none() {
            return Ok(Vec::new());
        }

        let (rows, _) = self.read()?;
        let Some(sums) = &mut self.sums else {
            return Ok(Vec::new());
        };

        let surplus = sums.ledger.settle(&rows).into_iter();
        Ok(surplus
            .map(|(key, count)| sums.keys.row(key, count))
            .collect())
    }

    /// Returns `None` if the hits were not counted.
    pub(super) fn shortfall(&self) -> Result<Option<Shortfall>> {
        if self.start.is_none() {
            return Ok(None);
        }

        let (rows, total) = match self.end.get().and_then(|end| end.total) {
            Some(total) => (Counts::default(), total),
            None => self.read()?,
        };
        let sums = self.sums.as_ref();
        let summed = sums.map_or(0, |sums| sums.ledger.known(&rows));

        let missing = total.saturating_sub(summed + self.other_records);
        Ok(Some(Shortfall {
            missing,
            doubtful: missing.min(self.late_records),
        }))
    }

    /// The rows, if it sums hits up, and the count of all its hits.
    fn read(&self) -> Result<(Counts, u64)> {
        let file = self.file("hist");
        let text = std::fs::read(&file).map_err(|error| failure(&file, error))?;
        let contents = Contents::parse(&String::from_utf8_lossy(&text)).ok_or_else(|| {
            Error::tracefs(format!(
                "{} does not have the table that this trace made; \
                 leave the triggers of its buffer alone",
                file.display()
            ))
        })?;

        let mut rows = Counts::default();
        if let Some(sums) = &self.sums {
            for (words, count) in &contents.rows {
                *rows.entry(sums.keys.of_words(words)).or_default() += count;
            }
        }
        Ok((rows, contents.total))
    }

    fn file(&self, name: &str) -> PathBuf {
        event_directory(&self.buffer, &self.event).join(name)
    }
}

impl Sums {
    fn is_due(&self) -> bool {
        self.records_since_review >= self.records_per_review || self.ledger.key_count() > 2 * ROWS
    }

    /// Takes in the table as it is now, and returns a new filter for the busiest keys if any.
    fn review(&mut self, rows: Counts, total: u64) -> Option<String> {
        self.records_since_review = 0;
        self.records_per_review = RAREST_REVIEW.min(2 * self.records_per_review);
        if rows.len() >= ROWS {
            self.ledger.close(&rows);
        }

        let (earlier_rows, earlier_total) = &self.reviewed;
        let mut recent = rows.clone();
        for (key, count) in &mut recent {
            *count = count.saturating_sub(earlier_rows.get(key).copied().unwrap_or(0));
        }
        let recent_total = total.saturating_sub(*earlier_total);
        self.reviewed = (rows, total);

        let busy = busy::filter(&self.keys.in_filter(), &recent, recent_total)?;
        let earlier = self.busy.replace(busy.clone());
        (earlier != self.busy).then_some(busy)
    }
}

fn now() -> u64 {
    trace_clock().as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_after_the_end_hide_no_loss() {
        let mut table = Table {
            buffer: PathBuf::new(),
            event: EventName {
                group: "g".into(),
                name: "e".into(),
            },
            id: 0,
            is_shared: false,
            condition: None,
            starter: None,
            sums: None,
            start: Some(10),
            end: OnceLock::from(End {
                time: 19,
                total: Some(17),
            }),
            other_records: 0,
            late_records: 0,
        };

        // Ten of these are within the count, and the reader gets them all.
        for time in 0..100 {
            assert!(table.see(1, 0, time, &[]));
        }

        let expected = Shortfall {
            missing: 7,
            doubtful: 0,
        };
        assert_eq!(table.shortfall().unwrap(), Some(expected));
    }
}
