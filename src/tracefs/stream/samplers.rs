//! The perf events of one trace, with a thread that keeps their buffers empty while frames are looked up.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::perf::{Buffer, Event, Scope};
use crate::arch::Facts;
use crate::formats::perfdata::{Attribute, AttributeBytes, RawSample, Sampled};

/// The most bytes that wait in memory, for all CPUs together.
const MAX_BACKLOG: usize = 12 << 20;

/// An event of tracefs, to be sampled with its stack.
pub(crate) struct Wanted {
    pub(crate) id: u16,
    pub(crate) filter: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Samplers {
    /// How the samples are laid out.
    pub(crate) attribute: Arc<Attribute>,
    buffers: Arc<Vec<(u32, Mutex<Buffer>)>>,
    samplers: Vec<Event>,
    /// They own the buffers, and record the mappings.
    trackers: Vec<Event>,
    /// Never enabled. uprobe_perf_filter() plants a uprobe only in the process that an event was made for, but
    /// the scheduler swaps the events of a parent and its child. One event of no process has it planted in all.
    _holders: Vec<Event>,
}

impl Samplers {
    /// With `waits_for_exec`, they count only in a process that has run a program since.
    pub(crate) fn open(
        facts: &Facts,
        wanted: &[Wanted],
        scopes: &[Scope],
        cpus: &[u32],
        waits_for_exec: bool,
        skips_own_threads: bool,
    ) -> io::Result<Self> {
        let bytes =
            |what| AttributeBytes::new(facts, what, matches!(scopes, [Scope::Thread(_), ..]), waits_for_exec);
        let attribute = Arc::new(bytes(Sampled::Tracepoint(0)).parse().ok_or(io::ErrorKind::InvalidInput)?);
        let size = if wanted.is_empty() {
            512 << 10
        } else {
            ((32 << 20) / cpus.len().max(1).next_power_of_two()).clamp(1 << 20, 16 << 20)
        };
        if scopes.len() * cpus.len() * (wanted.len() + 1) > 512 {
            let most = getrlimit(Resource::Nofile).maximum;
            setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        }
        let (mut buffers, mut samplers, mut trackers) =
            (Vec::<(u32, _)>::new(), Vec::new(), Vec::<Event>::new());
        let (helper, to_helper) = start_helper()?;
        let own = format!("common_pid != {} && common_pid != {helper}", std::process::id());
        for &cpu in cpus {
            let owner = trackers.len();
            for &scope in scopes {
                // A CPU may be offline, and a thread may have ended.
                let open = |what| match Event::open(&bytes(what), scope, cpu) {
                    Err(error)
                        if matches!(Errno::from_io_error(&error), Some(Errno::NODEV | Errno::SRCH)) =>
                    {
                        Ok(None)
                    }
                    opened => opened.map(Some),
                };
                let Some(tracker) = open(Sampled::Mappings)? else { continue };
                match trackers.get(owner) {
                    Some(owner) => tracker.set_output(owner)?,
                    None => buffers.push((cpu, Mutex::new(Buffer::map(&tracker, size)?))),
                }
                trackers.push(tracker);
                for Wanted { id, filter } in wanted {
                    let Some(sampler) = open(Sampled::Tracepoint(*id))? else { continue };
                    sampler.set_output(&trackers[owner])?;
                    match (filter, skips_own_threads) {
                        (Some(filter), true) => sampler.set_filter(&format!("{own} && ({filter})"))?,
                        (Some(filter), false) => sampler.set_filter(filter)?,
                        (None, true) => sampler.set_filter(&own)?,
                        (None, false) => {}
                    }
                    samplers.push(sampler);
                }
            }
        }
        let first_cpu =
            buffers.first().map(|(cpu, _)| *cpu).filter(|_| matches!(scopes, [Scope::Thread(_), ..]));
        let hold = |(cpu, Wanted { id, .. }): (u32, &Wanted)| {
            Event::open(
                &AttributeBytes::new(facts, Sampled::Tracepoint(*id), false, false),
                Scope::Everything,
                cpu,
            )
        };
        let _holders = first_cpu.into_iter().cycle().zip(wanted).map(hold).collect::<io::Result<_>>()?;
        let opened = Self { attribute, buffers: Arc::new(buffers), samplers, trackers, _holders };
        _ = to_helper.send((Arc::downgrade(&opened.buffers), opened.attribute.clone()));
        Ok(opened)
    }

    pub(crate) fn track_mappings(&self) -> io::Result<()> {
        self.trackers.iter().try_for_each(|event| event.switch(true))
    }

    pub(crate) fn switch(&self, is_on: bool) -> io::Result<()> {
        self.samplers.iter().try_for_each(|event| event.switch(is_on))
    }

    pub(crate) fn stop(&self) -> io::Result<()> {
        self.samplers.iter().chain(&self.trackers).try_for_each(|event| event.switch(false))
    }

    /// How many samples the kernel has tried to write.
    pub(crate) fn fired(&self) -> u64 {
        self.samplers.iter().map(Event::count).sum()
    }

    pub(super) fn cpus(&self) -> impl Iterator<Item = u32> {
        self.buffers.iter().map(|(cpu, _)| *cpu)
    }

    /// The records that a buffer has, and whether those are all.
    pub(super) fn take(&self, index: usize) -> (Vec<Vec<u8>>, bool) {
        let mut buffer = self.buffers[index].1.lock().unwrap_or_else(PoisonError::into_inner);
        let is_all = fill_backlog(&mut buffer, self.buffers.len(), &self.attribute);
        buffer.backlog_size = 0;
        (buffer.backlog.drain(..).collect(), is_all)
    }
}

fn fill_backlog(buffer: &mut Buffer, buffers: usize, attribute: &Attribute) -> bool {
    buffer.empty_into_backlog(MAX_BACKLOG / buffers, |record| {
        RawSample::without_unused_stack(record, attribute)
    })
}

type Buffers = Weak<Vec<(u32, Mutex<Buffer>)>>;
type HelperJob = (Buffers, Arc<Attribute>);

/// Starts the thread that keeps the buffers empty, before there are any, so that the filters can name it.
fn start_helper() -> io::Result<(i32, mpsc::Sender<HelperJob>)> {
    let ((to_helper, job), (to_starter, id)) = (mpsc::channel::<HelperJob>(), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        _ = to_starter.send(rustix::thread::gettid().as_raw_nonzero().get());
        job.recv().inspect(|(buffers, attribute)| keep_empty(buffers, attribute)).ok()
    })?;
    Ok((id.recv().map_err(io::Error::other)?, to_helper))
}

fn keep_empty(buffers: &Buffers, attribute: &Attribute) {
    while let Some(buffers) = buffers.upgrade() {
        for (_, buffer) in buffers.iter() {
            fill_backlog(
                &mut buffer.lock().unwrap_or_else(PoisonError::into_inner),
                buffers.len(),
                attribute,
            );
        }
        drop(buffers);
        std::thread::sleep(Duration::from_millis(1));
    }
}
