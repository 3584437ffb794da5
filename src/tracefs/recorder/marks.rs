//! Records the marks of trees, and asks the kernel how often they fire.
//!
//! They share the buffer of the roots' records, so that a gap in either is a gap in both. They have
//! no witnesses, and neither their records nor their misses count as hits.

use super::Recorder;
use super::setup::{Request, unknown_format};
use crate::base::error::Result;
use crate::tracefs::files::{event_directory, set};
use crate::tracefs::planting::{mark_event, mark_probes, mark_slots};

/// What the kernel's profile says of the marks. It counts every process, traced or not.
#[derive(Clone, Debug, Default)]
pub(crate) struct MarkCounts {
    /// How often each mark has fired, by its plan and its number.
    pub(crate) hits: Vec<Vec<u64>>,
    pub(crate) misses: u64,
}

impl Recorder {
    /// Installs the marks. They come after the roots' probes, since of two probes at one address
    /// the newer runs first: a mark on a root's exit must be read before the root's return.
    pub(super) fn plant_marks(
        &mut self,
        group: &str,
        request: &Request<'_>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<()> {
        for (index, plan) in request.marks.iter().enumerate() {
            let event = mark_event(group, index);
            let added = self
                .tracefs
                .add(&mark_probes(plan, &event), &is_cancelled)?;
            self.added.new.extend(added.new);

            let schema = self.schema(&event)?;
            let slots = mark_slots(&schema).ok_or_else(|| unknown_format(&event))?;
            self.reader.add_marks(slots, schema.id);

            self.follows_mappings |= plan.has_pointers() && !plan.is_kernel();
            self.recorded.push(event.clone());
            self.mark_events.push(event);
        }
        Ok(())
    }

    /// Keeps the marks from firing at all. To stop the trace only keeps them from being recorded.
    pub(crate) fn disable_marks(&self) -> Result<()> {
        for event in &self.mark_events {
            set(&event_directory(&self.buffer, event).join("enable"), "0")?;
        }
        Ok(())
    }

    pub(crate) fn mark_counts(&self) -> Result<MarkCounts> {
        let probes = self.tracefs.read_probes()?;
        let mut counts = MarkCounts::default();

        // The kernel lists an event's probes in the order in which they were defined.
        for event in &self.mark_events {
            let marks = probes.iter().filter(|probe| probe.event == *event);
            counts.misses += marks.clone().map(|mark| mark.misses).sum::<u64>();
            counts
                .hits
                .push(marks.map(|mark| mark.hits.unwrap_or(0)).collect());
        }
        Ok(counts)
    }
}
