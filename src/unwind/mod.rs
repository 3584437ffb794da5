//! Turns a `perf.data` file into call chains, on any host.
//!
//! ```
//! use std::ops::ControlFlow;
//!
//! use probeaddr::Store;
//! use probeaddr::unwind::{Options, Sample, read_recording};
//!
//! let mut options = Options::default();
//! options.search.sysroot = Some("fixtures/built".into());
//!
//! let describe = |batch: &mut Vec<String>, sample: &Sample<'_>| {
//!     let names: Vec<_> = sample.frames().filter_map(|frame| frame.symbol.as_deref()).collect();
//!     batch.push(names.join(" < "));
//! };
//!
//! let mut chains = Vec::new();
//! let path = "fixtures/built/chain-ppc64le.data";
//! read_recording(&Store::new(), path, &options, describe, |batch, _| {
//!     chains.extend(batch);
//!     ControlFlow::Continue(())
//! })?;
//!
//! assert!(chains[0].starts_with("leaf < middle_inlined < middle < outer < main"));
//! # Ok::<(), probeaddr::Error>(())
//! ```

// A sample's way: `timeline` pairs it with its thread's mappings, which `process` tracks. `chain`
// builds its call chain, and looks each address up through `unwinder` in the binaries that `files`
// finds. `format` prints it. `live` takes the place of `timeline` for a running trace,
// where `repeats` spares it the stacks that it has seen before.
mod cache;
mod chain;
mod file;
mod files;
mod format;
pub(crate) mod hit_stack;
mod jit;
mod kernel;
mod live;
mod live_paths;
mod located;
mod pending;
mod precise;
mod process;
mod recorded;
mod repeats;
mod stack;
mod thread;
mod timeline;
mod unwinder;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use cache::{Cache, Link, SharedCache};
use files::Files;
pub(crate) use live::Live;
use located::Located;
use pending::Pending;
use rayon::prelude::*;
use thread::SampledThread;
use timeline::Timeline;
use unwinder::Unwinder;

use crate::Finding;
use crate::base::error::{Error, Result};
use crate::base::store::Store;
pub use crate::binary::symbolize::Frame;
use crate::debuginfo::locate::Search;
pub use crate::formats::cfi::End;
use crate::formats::perfdata::{RawSample, Reader, Source};

/// How many samples a core takes at a time.
const CHUNK_SAMPLES: usize = 128;

/// How to read a recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where the recorded files are.
    pub search: Search,
    /// The recorded kernel's vmlinux, boot image or symbol list.
    pub kernel: Option<PathBuf>,
    /// Whether inlined functions get frames.
    pub inlines: bool,
    /// Whether frames get their source lines.
    pub lines: bool,
    /// Whether the outermost frame comes first.
    pub caller_first: bool,
    /// Whether a recording without call chains is refused. If not, each of its samples has only
    /// the frames of its own address, and ends as [`End::NotRecorded`].
    pub needs_chains: bool,
    /// Keeps only the samples of this process.
    pub pid: Option<u32>,
    /// Keeps only the samples of threads whose name matches this glob.
    pub comm: Option<String>,
    /// Keeps only the samples of events whose name matches this glob.
    pub event: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            search: Search::default(),
            kernel: None,
            inlines: true,
            lines: true,
            caller_first: false,
            needs_chains: true,
            pid: None,
            comm: None,
            event: None,
        }
    }
}

/// One sample, with its call chain.
#[non_exhaustive]
pub struct Sample<'s> {
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
    /// The CPU, if the recording has it.
    pub cpu: Option<u32>,
    /// The time, in nanoseconds.
    pub time: u64,
    /// The thread's name.
    pub comm: &'s str,
    /// The event's name.
    pub event: &'s str,
    /// Why the chain ends where it does.
    pub end: End,
    /// How many events the sample stands for.
    pub period: u64,
    /// `perf script` shows no period for a tracepoint.
    is_tracepoint: bool,
    /// Whether its event records anything from which callers can be found.
    #[cfg_attr(not(feature = "report"), expect(dead_code))]
    pub(crate) has_callers: bool,
    /// The addresses, innermost first.
    chain: &'s [Link<'s>],
    /// Whether frames are to be given outermost first.
    caller_first: bool,
}

impl std::fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = String::new();
        self.write_json(&mut text);
        f.write_str(text.trim_end())
    }
}

impl Sample<'_> {
    /// The addresses, in the order that the options ask for.
    fn links(&self) -> impl Iterator<Item = &Located<'_>> {
        let length = self.chain.len();
        (0..length).map(move |position| {
            let index = if self.caller_first {
                length - 1 - position
            } else {
                position
            };
            &*self.chain[index]
        })
    }

    /// The frames, in the order that the options ask for.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.links().flat_map(|link| &link.frames)
    }
}

/// How far the reading has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes that have been read.
    pub done: u64,
    /// The size of the recording, unless it comes from a pipe.
    pub total: Option<u64>,
}

/// The totals and the warnings for a whole recording.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// How many chains ended for each reason.
    pub ends: BTreeMap<End, u64>,
    /// How many chains have a guessed frame.
    pub guessed: u64,
    /// The events that have samples.
    pub events: BTreeSet<String>,
    /// What is wrong with the recording, and which of its files were not found.
    pub warnings: Vec<String>,
    /// The same warnings, with their codes and remedies.
    pub findings: Vec<Finding>,
}

impl Summary {
    fn count(&mut self, sample: &Sample<'_>) {
        *self.ends.entry(sample.end).or_default() += 1;

        if sample.chain.iter().any(|link| link.is_guess) {
            self.guessed += 1;
        }

        // Looking first saves an allocation for each sample.
        if !self.events.contains(sample.event) {
            self.events.insert(sample.event.into());
        }
    }

    fn add(&mut self, other: Self) {
        for (end, count) in other.ends {
            *self.ends.entry(end).or_default() += count;
        }
        self.guessed += other.guessed;
        self.events.extend(other.events);
    }
}

/// Unwinds every sample of a recording; `-` is standard input.
///
/// `each` runs on all cores, and adds a sample to the batch that it belongs to. `deliver` gets the
/// batches in order of time, and may stop the reading. The result does not depend on the number of
/// cores.
pub fn read_recording<Batch: Default + Send>(
    store: &Store,
    path: impl AsRef<Path>,
    options: &Options,
    each: impl Fn(&mut Batch, &Sample<'_>) + Sync,
    deliver: impl FnMut(Batch, Progress) -> ControlFlow<()>,
) -> Result<Summary> {
    let path = path.as_ref();
    let source = Source::open(path)?;
    let options = Options {
        kernel: options.kernel.clone().or_else(|| source.saved_kallsyms()),
        ..options.clone()
    };
    let files = Files::new(store, &options, jit::Writer::Finished)?;
    let mut timeline = Timeline::new(Reader::new(&source, path)?, &files, &options);

    // In pipe mode the header comes as records, so it is complete only after the first batch.
    let first_batch = timeline.next_batch();
    check_events(&timeline.reader, &options).map_err(|error| error.about(path))?;
    let machine = files
        .identify_machine(&timeline.reader.header)
        .map_err(|error| error.about(path))?;

    let unwinder = Unwinder {
        files: &files,
        machine: &machine,
        options: &options,
        shared: &SharedCache::default(),
    };
    unwinder.open_files(&first_batch);

    let mut summary = Summary::default();
    let flow = unwind_batches(
        &mut timeline,
        &unwinder,
        first_batch,
        each,
        deliver,
        &mut summary,
    );
    if flow.is_break() {
        return Ok(summary);
    }

    summary.findings = timeline.warnings(path, summary.ends.values().sum());
    for finding in &summary.findings {
        summary.warnings.push(finding.message.clone());
    }
    Ok(summary)
}

/// Refuses a recording whose samples cannot be read, or lack the call chains that are needed.
fn check_events(reader: &Reader<'_>, options: &Options) -> Result<()> {
    let attributes = &reader.header.attributes;

    if attributes.iter().any(|event| event.has_unknown_layout()) {
        return Err(Error::input(
            "has samples with a field that this version does not know, and cannot skip; \
             record without counts and branches",
        ));
    }
    if attributes
        .iter()
        .any(|event| event.has_chains() || !options.needs_chains)
    {
        return Ok(());
    }

    match reader.problem() {
        Some(problem) if attributes.is_empty() => Err(Error::input(problem)),
        _ => Err(Error::input(
            "holds no call chains; record with `perf record --call-graph dwarf`, or with -g",
        )),
    }
}

/// Runs the pipeline until the recording ends, or until `deliver` breaks.
///
/// Three batches are under way at once: one is read, one is unwound on all cores, and one is
/// delivered on this thread.
fn unwind_batches<'m, Batch: Default + Send>(
    timeline: &mut Timeline<'m, '_, '_>,
    unwinder: &Unwinder<'_, '_>,
    mut next_batch: Vec<Pending<'m>>,
    each: impl Fn(&mut Batch, &Sample<'_>) + Sync,
    mut deliver: impl FnMut(Batch, Progress) -> ControlFlow<()>,
    summary: &mut Summary,
) -> ControlFlow<()> {
    let caches = CachePool::default();
    let mut unwound: Vec<UnwoundChunk<Batch>> = Vec::new();
    let mut damaged = 0;

    while !next_batch.is_empty() || !unwound.is_empty() {
        let (done, total) = timeline.reader.progress();
        let to_unwind = std::mem::take(&mut next_batch);
        let to_deliver = std::mem::take(&mut unwound);

        rayon::in_place_scope(|scope| {
            if !to_unwind.is_empty() {
                scope.spawn(|_| next_batch = timeline.next_batch());
                scope.spawn(|_| {
                    unwound = to_unwind
                        .par_chunks(CHUNK_SAMPLES)
                        .map(|chunk| unwind_chunk(unwinder, &caches, chunk, &each))
                        .collect();
                });
            }

            for chunk in to_deliver {
                damaged += chunk.damaged;
                summary.add(chunk.summary);
                deliver(chunk.output, Progress { done, total })?;
            }
            ControlFlow::Continue(())
        })?;
    }

    timeline.reader.damaged += damaged;
    ControlFlow::Continue(())
}

/// The caches that no core is using. They outlive the chunks, so that they stay warm.
#[derive(Default)]
struct CachePool<'u>(Mutex<Vec<Cache<'u>>>);

impl<'u> CachePool<'u> {
    fn take(&self) -> Cache<'u> {
        let idle = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.unwrap_or_default()
    }

    fn put_back(&self, cache: Cache<'u>) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(cache);
    }
}

/// What one core has made of its share of a batch.
#[derive(Default)]
struct UnwoundChunk<Batch> {
    output: Batch,
    summary: Summary,
    /// How many samples could not be parsed.
    damaged: u64,
}

fn unwind_chunk<'u, Batch: Default>(
    unwinder: &'u Unwinder<'_, '_>,
    caches: &CachePool<'u>,
    chunk: &[Pending<'_>],
    each: impl Fn(&mut Batch, &Sample<'_>),
) -> UnwoundChunk<Batch> {
    let mut cache = caches.take();
    let mut unwound = UnwoundChunk::<Batch>::default();
    let mut chain = Vec::new();

    for pending in chunk {
        let Some(raw) = RawSample::parse(&pending.bytes, &pending.attribute) else {
            unwound.damaged += 1;
            continue;
        };

        let thread = SampledThread::of(&raw, &pending.attribute, unwinder.facts());
        let end = unwinder.unwind(&mut cache, &raw, pending, thread.as_ref(), &mut chain);
        let sample = Sample {
            pid: raw.pid,
            tid: raw.tid,
            cpu: raw.cpu,
            time: raw.time,
            comm: &pending.comm,
            event: &pending.attribute.name,
            end,
            period: pending.period.unwrap_or(raw.period),
            is_tracepoint: pending.attribute.is_tracepoint,
            has_callers: pending.attribute.has_chains(),
            chain: &chain,
            caller_first: unwinder.options.caller_first,
        };

        each(&mut unwound.output, &sample);
        unwound.summary.count(&sample);
    }

    caches.put_back(cache);
    unwound
}

#[cfg(test)]
mod tests;
