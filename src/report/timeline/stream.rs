//! The syntax of the Trace Event format: one object, whose `traceEvents` are written as they come.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value as Json;

use crate::base::json;

const OPENING: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[";

/// The process and the thread under which a viewer shows an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Track {
    pub(super) pid: u32,
    pub(super) tid: u32,
}

/// The kind of an event, which the format calls its phase.
#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    /// A slice, with its start and its length.
    Complete(Duration, Duration),
    /// A moment on one track.
    Instant(Duration),
    /// A moment across all tracks.
    GlobalInstant(Duration),
    /// The ends of a slice for which the viewer finds room, with the number that pairs them.
    AsyncBegin(Duration, u64),
    AsyncEnd(Duration, u64),
    Metadata,
}

#[derive(Debug, Default)]
pub(super) struct Stream {
    has_events: bool,
    is_closed: bool,
}

/// Displays in the format's unit. A float would lose the nanoseconds after some days of uptime.
struct Microseconds(Duration);

impl fmt::Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanoseconds = self.0 - Duration::from_micros(self.0.as_micros() as u64);
        write!(f, "{}.{:03}", self.0.as_micros(), nanoseconds.as_nanos())
    }
}

impl Stream {
    pub(super) fn has_events(&self) -> bool {
        self.has_events
    }

    pub(super) fn write(
        &mut self,
        out: &mut impl Write,
        name: &str,
        phase: Phase,
        track: Track,
        args: &Json,
    ) -> io::Result<()> {
        let before = if self.has_events { "," } else { OPENING };
        self.has_events = true;

        write!(out, "{before}\n{{\"name\":")?;
        json::write(out, &name)?;
        write_phase(out, phase)?;
        write!(out, r#","pid":{},"tid":{},"args":"#, track.pid, track.tid)?;
        json::write(out, args)?;
        write!(out, "}}")
    }

    /// Ends the object, unless that has been done.
    pub(super) fn close(&mut self, out: &mut impl Write, other_data: &Json) -> io::Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }

        let before = if self.has_events { "" } else { OPENING };
        write!(out, "{before}\n],\"otherData\":")?;
        json::write(out, other_data)?;
        writeln!(out, "}}")
    }
}

fn write_phase(out: &mut impl Write, phase: Phase) -> io::Result<()> {
    let (letter, time) = match phase {
        Phase::Complete(start, _) => ('X', start),
        Phase::Instant(time) | Phase::GlobalInstant(time) => ('i', time),
        Phase::AsyncBegin(time, _) => ('b', time),
        Phase::AsyncEnd(time, _) => ('e', time),
        Phase::Metadata => return write!(out, r#","ph":"M""#),
    };
    write!(out, r#","ph":"{letter}","ts":{}"#, Microseconds(time))?;

    match phase {
        Phase::Complete(_, length) => write!(out, r#","dur":{}"#, Microseconds(length)),
        Phase::Instant(_) => write!(out, r#","s":"t""#),
        Phase::GlobalInstant(_) => write!(out, r#","s":"g""#),
        Phase::AsyncBegin(_, id) | Phase::AsyncEnd(_, id) => {
            write!(out, r#","cat":"overlap","id":{id}"#)
        }
        Phase::Metadata => Ok(()),
    }
}
