//! Records the events that close spans. They differ from other events in three ways.
//!
//! - They need no stacks, so ftrace records them.
//! - A keyed span in the kernel may be closed by any task or interrupt. A pid filter holds for a
//!   whole buffer, so those events get a buffer of their own, which has none.
//! - They are recorded for as long as the opening events are, or a span would seem to stay open.
//!   Where one firing is both ends, its closing record must also be the earlier one.
//!
//! The kernel's order of handlers decides which record is the earlier:
//!
//! | Event | Runs first | So the closing one is |
//! |---|---|---|
//! | tracepoint | the oldest, by func_add() | enabled first, or shares the opening one's record |
//! | kprobe | the newest, by add_new_kprobe() | defined last |
//! | kretprobe | the oldest, whose entry ran last | defined first |
//! | uprobe, uretprobe | the newest, by consumer_add() | enabled last |

use std::path::PathBuf;

use super::audit::{Audit, Scope};
use crate::base::error::Result;
use crate::event::{Definition, EventName, Kind, Mechanism};
use crate::tracefs::files::{enable, set};
use crate::tracefs::planting::{Planted, Sharers};

/// Which events of a trace close spans.
#[derive(Default)]
pub(crate) struct ClosingEvents<'r> {
    /// The names that their hits have.
    pub(crate) events: Vec<&'r EventName>,
    /// Whether the spans pair by keys, and do not nest by thread.
    pub(crate) is_keyed: bool,
}

/// How a trace records its closing events.
#[derive(Debug, Default)]
pub(super) struct Closing {
    /// Their own buffer, if any task may close a span.
    pub(super) buffer: Option<PathBuf>,
    /// The events of that buffer, in the order in which to enable them.
    pub(super) recorded: Vec<EventName>,
    /// The audit of that buffer.
    pub(super) audit: Audit,
    /// Whether they are in the trace's main buffer instead.
    pub(super) shares_buffer: bool,
    /// Whether perf samples opening hits. It must then run only while the main buffer does.
    pub(super) outlasts_samplers: bool,
}

impl ClosingEvents<'_> {
    pub(super) fn has(&self, planted: &Planted) -> bool {
        self.events.contains(&&planted.shown_as)
    }

    /// Whether a span may be closed outside the scope of the trace.
    pub(super) fn are_unscoped(&self, planted: &[Planted]) -> bool {
        let is_in_kernel = |event: &Planted| event.mechanism == Mechanism::Kprobe;
        self.is_keyed && planted.iter().all(is_in_kernel)
    }

    /// Every definition of a trace, in batches that must be installed in this order.
    pub(super) fn batches<'p>(&self, planted: &'p [Planted]) -> Vec<Vec<&'p Definition>> {
        let mut first = Vec::new();
        let mut opening = Vec::new();
        let mut last = Vec::new();

        for event in planted {
            for definition in &event.definitions {
                match definition.kind {
                    _ if !self.has(event) => opening.push(definition),
                    Kind::Kretprobe => first.push(definition),
                    _ => last.push(definition),
                }
            }
        }

        let mut batches = vec![first, opening, last];
        batches.retain(|batch| !batch.is_empty());
        batches
    }
}

impl Closing {
    /// Starts to record in their own buffer. That needs no scope, so it precedes all else.
    pub(super) fn start(&mut self, sharers: &Sharers) -> Result<()> {
        let Some(buffer) = &self.buffer else {
            return Ok(());
        };
        for event in &self.recorded {
            enable(buffer, event).map_err(|error| sharers.cannot_enable(event, &error))?;
        }

        self.audit.select(Scope::AllBut(Vec::new()));
        self.audit.start(None);
        Ok(())
    }

    /// Stops their own buffer. That comes after all else.
    pub(super) fn stop(&self) -> Result<()> {
        self.audit.stop(None);

        match &self.buffer {
            Some(buffer) => set(&buffer.join("tracing_on"), "0"),
            None => Ok(()),
        }
    }
}
