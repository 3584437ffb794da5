//! Hits as a timeline, in the Trace Event format that Perfetto and speedscope open.
//!
//! Each hit is written when it comes. Whatever took time is a slice: a call with its callees, a
//! span, or a return that has `$latency`. Any other hit is an instant.

mod args;
mod stream;
mod tracks;

use std::io::{self, Write};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use stream::{Phase, Stream, Track};
use tracks::{Slice, Tracks};

use super::events::{Events, Role};
use crate::trace::Stack;
use crate::tracefs::{Call, Hit};

/// The ids of a thread's further tracks count from here, far above the kernel's `PID_MAX_LIMIT`.
const FIRST_MADE_UP_ID: u32 = 1 << 30;

/// What a callee is drawn short by, if it ends just as its caller does or as the next one starts.
/// speedscope adds times as floats, and loses the nesting if rounding then swaps the two.
const GAP: Duration = Duration::from_nanos(1);

/// Writes the timeline of one trace.
#[derive(Debug, Default)]
pub struct Timeline {
    /// The trace's events, as far as they are known.
    pub events: Events,
    /// How many hits have been lost so far, if that is known.
    pub lost: Option<u64>,
    /// How many of those have been marked.
    marked_losses: u64,
    /// The time and the track of the latest hit, which is where losses are marked.
    latest: Option<(Duration, Track)>,
    stream: Stream,
    threads: FxHashMap<Track, Thread>,
    named_processes: FxHashSet<u32>,
    made_up_ids: u32,
    async_slices: u64,
}

#[derive(Debug, Default)]
struct Thread {
    name: Option<String>,
    tracks: Tracks,
    /// The ids of its tracks after the first.
    further_ids: Vec<u32>,
}

/// Where the slices of one hit go.
#[derive(Clone, Copy)]
struct Place {
    thread: Track,
    /// It is `None` if all the thread's tracks are taken, and the viewer must find room.
    track: Option<Track>,
}

impl Timeline {
    /// Writes one hit, with its stack if it has one.
    pub fn write(
        &mut self,
        out: &mut impl Write,
        hit: &Hit,
        stack: Option<&Stack>,
    ) -> io::Result<()> {
        let thread = Track {
            pid: hit.process.unwrap_or(hit.pid),
            tid: hit.pid,
        };
        self.write_names(out, thread, &hit.comm)?;

        self.latest = Some((hit.time, thread));
        self.mark_losses(out)?;

        let args = args::of_hit(hit, stack);
        let Some(slice) = self.slice_of(hit) else {
            let instant = Phase::Instant(hit.time);
            return self
                .stream
                .write(out, &hit.event.name, instant, thread, &args);
        };

        let track = self.find_track(out, thread, slice, hit.call.is_none())?;
        let place = Place { thread, track };
        match &hit.call {
            Some(root) => self.write_call(out, root, slice, place, args),
            None => self.write_slice(out, &hit.event.name, slice, place, &args),
        }
    }

    /// Whether anything has been written, and so needs an end.
    pub fn has_begun(&self) -> bool {
        self.stream.has_events()
    }

    /// Ends the timeline, given all the losses if they are known, and the other ways in which the
    /// trace falls short. Only the first call has an effect.
    pub fn close(
        &mut self,
        out: &mut impl Write,
        lost: Option<u64>,
        caveats: &[String],
    ) -> io::Result<()> {
        self.lost = lost.or(self.lost);
        self.mark_losses(out)?;
        self.latest = None;

        let other_data = json!({ "lost": lost, "caveats": caveats });
        self.stream.close(out, &other_data)
    }

    fn slice_of(&self, hit: &Hit) -> Option<Slice> {
        if let Some(root) = &hit.call {
            return Some(Slice {
                start: root.start,
                end: root.start + root.latency,
            });
        }

        // A span that a return opened has two latencies, and its own is the last.
        let fields = self.events.fields.get(&hit.event)?;
        let index = fields.iter().rposition(|it| it.role == Role::Latency)?;
        let (_, latency) = hit.arguments.get(index)?;
        let latency = Duration::from_nanos(latency.number()?.try_into().ok()?);

        let start = match hit.is_span {
            true => hit.time,
            false => hit.time.saturating_sub(latency),
        };
        let end = start + latency;
        Some(Slice { start, end })
    }

    /// Names a thread and its process when they are first seen, and again after a change.
    fn write_names(&mut self, out: &mut impl Write, thread: Track, comm: &str) -> io::Result<()> {
        let known = &mut self.threads.entry(thread).or_default().name;
        if known.as_deref() == Some(comm) {
            return Ok(());
        }
        *known = Some(comm.into());

        // Until its main thread has a hit, a process goes by the name of another.
        let args = json!({ "name": comm });
        if self.named_processes.insert(thread.pid) || thread.tid == thread.pid {
            self.stream
                .write(out, "process_name", Phase::Metadata, thread, &args)?;
        }
        self.stream
            .write(out, "thread_name", Phase::Metadata, thread, &args)
    }

    fn mark_losses(&mut self, out: &mut impl Write) -> io::Result<()> {
        let new = self.lost.unwrap_or(0).saturating_sub(self.marked_losses);
        let Some((time, track)) = self.latest.filter(|_| new > 0) else {
            return Ok(());
        };
        self.marked_losses += new;

        let instant = Phase::GlobalInstant(time);
        self.stream
            .write(out, "hits lost", instant, track, &json!({ "lost": new }))
    }

    /// Returns a track of the thread's that has room for a slice, and names it if it is new.
    fn find_track(
        &mut self,
        out: &mut impl Write,
        first: Track,
        slice: Slice,
        may_enclose: bool,
    ) -> io::Result<Option<Track>> {
        let thread = self.threads.entry(first).or_default();
        let index = match thread.tracks.place(slice, may_enclose) {
            None => return Ok(None),
            Some(0) => return Ok(Some(first)),
            Some(index) => index,
        };

        if let Some(&tid) = thread.further_ids.get(index - 1) {
            return Ok(Some(Track { tid, ..first }));
        }

        let tid = FIRST_MADE_UP_ID.saturating_add(self.made_up_ids);
        self.made_up_ids = self.made_up_ids.saturating_add(1);
        thread.further_ids.push(tid);

        let comm = thread.name.as_deref().unwrap_or_default();
        let args = json!({ "name": format!("{comm}-{}, overlap {index}", first.tid) });
        let track = Track { tid, ..first };
        self.stream
            .write(out, "thread_name", Phase::Metadata, track, &args)?;
        Ok(Some(track))
    }

    fn write_call(
        &mut self,
        out: &mut impl Write,
        call: &Call,
        slice: Slice,
        place: Place,
        mut args: Json,
    ) -> io::Result<()> {
        args::add_call(&mut args, call);
        if slice.end - slice.start != call.latency {
            args["$latency"] = (call.latency.as_nanos() as u64).into();
        }
        self.write_slice(out, &call.function, slice, place, &args)?;

        let mut earliest = slice.start;
        for (index, callee) in call.calls.iter().enumerate() {
            let next_start = call.calls.get(index + 1).map(|next| next.start);
            let limit = next_start.unwrap_or(slice.end).min(slice.end);

            let start = callee.start.clamp(earliest, slice.end);
            let end = (callee.start + callee.latency).min(limit.saturating_sub(GAP));
            earliest = end.max(start);

            let inner = Slice {
                start,
                end: earliest,
            };
            self.write_call(out, callee, inner, place, json!({}))?;
        }
        Ok(())
    }

    fn write_slice(
        &mut self,
        out: &mut impl Write,
        name: &str,
        Slice { start, end }: Slice,
        place: Place,
        args: &Json,
    ) -> io::Result<()> {
        if let Some(track) = place.track {
            let complete = Phase::Complete(start, end - start);
            return self.stream.write(out, name, complete, track, args);
        }

        self.async_slices += 1;
        let id = self.async_slices;
        self.stream
            .write(out, name, Phase::AsyncBegin(start, id), place.thread, args)?;
        self.stream.write(
            out,
            name,
            Phase::AsyncEnd(end, id),
            place.thread,
            &json!({}),
        )
    }
}
