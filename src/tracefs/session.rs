//! Streams hits through a private trace buffer, and leaves nothing behind.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;

use super::hit::Layout;
use super::{Added, Hit, Tracefs, event_directory, failure, set};
use crate::base::error::{Error, Result};
use crate::event::Definition;

/// A new instance inherits the top level's options, and these change the text of a hit.
const OPTIONS: &[(&str, &str)] = &[
    ("context-info", "1"),
    ("irq-info", "0"),
    ("record-tgid", "0"),
    ("latency-format", "0"),
    ("raw", "0"),
    ("hex", "0"),
    ("bin", "0"),
    ("fields", "0"),
    ("stacktrace", "0"),
    ("userstacktrace", "0"),
];

/// What `/proc/self/ns/pid` links to outside any container.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Probes that are being traced. To drop it removes them.
#[derive(Debug)]
pub struct Session {
    tracefs: Tracefs,
    added: Added,
    instance: Option<PathBuf>,
    pipe: Option<File>,
    layouts: Vec<Layout>,
    /// The thread that started the command. Its own hits are not the command's.
    starter: Option<u32>,
    totals: Totals,
}

/// What a [`Session`] saw.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Totals {
    /// The hits that were read.
    pub hits: u64,
    /// The hits that did not fit in the buffer, or that the kernel could not handle.
    pub lost: u64,
}

impl Tracefs {
    /// Installs the definitions, as [`add`](Self::add) does, and gives them a buffer of their own.
    /// An event whose name is taken is installed in a private group, so it is never shared.
    pub fn trace<'d>(
        &self,
        definitions: impl IntoIterator<Item = &'d Definition>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Session> {
        let taken: BTreeSet<_> = self.read_probes()?.into_iter().map(|probe| probe.event).collect();
        let mut definitions: Vec<_> = definitions.into_iter().cloned().collect();
        let mut layouts: Vec<Layout> = Vec::new();
        for Definition { event, fields, .. } in &mut definitions {
            let mut installed = event.clone();
            if taken.contains(event) {
                installed.group = format!("probe_trace_{}", std::process::id());
            }
            match layouts.iter().find(|layout| layout.event.name == event.name) {
                Some(other) if other.event != *event => {
                    return Err(Error::tracefs(format!(
                        "the kernel's trace would not tell {event} from {}; rename one",
                        other.event
                    )));
                }
                Some(_) => {}
                None => layouts.push(Layout {
                    event: event.clone(),
                    installed: installed.clone(),
                    fields: fields.iter().enumerate().map(|(index, field)| field.name_at(index)).collect(),
                }),
            }
            *event = installed;
        }
        let added = self.add(&definitions, is_cancelled)?;
        let mut session = Session {
            tracefs: self.clone(),
            added,
            instance: None,
            pipe: None,
            layouts,
            starter: None,
            totals: Totals::default(),
        };
        let instance = self.directory.join("instances").join(format!("probeaddr-{}", std::process::id()));
        std::fs::create_dir(&instance).map_err(|error| failure(&instance, error))?;
        session.instance = Some(instance.clone());
        // Older kernels lack some of these files, and work without them.
        OPTIONS.iter().for_each(|(name, value)| _ = set(&instance.join("options").join(name), value));
        _ = set(&instance.join("buffer_percent"), "0");
        let pipe = instance.join("trace_pipe");
        session.pipe = Some(
            File::options()
                .read(true)
                .custom_flags(OFlags::NONBLOCK.bits() as i32)
                .open(&pipe)
                .map_err(|error| failure(&pipe, error))?,
        );
        Ok(session)
    }
}

impl Session {
    fn set(&self, file: &str, value: &str) -> Result<()> {
        self.instance.iter().try_for_each(|instance| set(&instance.join(file), value))
    }

    fn enable(&self) -> Result<()> {
        let enable = |layout: &Layout| {
            let file = event_directory(self.instance.as_ref()?, &layout.installed).join("enable");
            set(&file, "1")
                .err()
                .map(|error| Error::tracefs(format!("the kernel cannot enable {}: {error}", layout.event)))
        };
        self.layouts.iter().find_map(enable).map_or(Ok(()), Err)
    }

    fn knows_own_pid() -> bool {
        std::fs::read_link("/proc/self/ns/pid")
            .map_or(true, |namespace| namespace.as_os_str() == FIRST_PID_NAMESPACE)
    }

    /// Starts to trace every process but this one, whose reading and writing could feed on itself.
    pub fn start(&mut self) -> Result<()> {
        if Self::knows_own_pid() {
            _ = self.set("set_event_notrace_pid", &std::process::id().to_string());
        }
        self.enable()
    }

    /// Runs a command, and traces only it and its children.
    pub fn spawn(&mut self, command: &mut Command) -> Result<Child> {
        if !Self::knows_own_pid() {
            return Err(Error::tracefs(
                "tracefs cannot follow a command from inside a PID namespace; run on the host, or trace without a command",
            ));
        }
        // The filter is inherited at the fork, so a thread that is on it loses none of the command's hits.
        let start = || {
            let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
            self.set("options/event-fork", "1")?;
            self.set("set_event_pid", &thread.to_string())?;
            self.enable()?;
            let unstarted = |error, program: &std::ffi::OsStr| {
                Error::input(format!("cannot run {}: {error}; check the command", program.display()))
            };
            Ok((thread, command.spawn().map_err(|error| unstarted(error, command.get_program()))?))
        };
        let (thread, child) = std::thread::scope(|scope| scope.spawn(start).join())
            .map_err(|_| Error::tracefs("cannot start a thread"))??;
        self.starter = Some(thread);
        Ok(child)
    }

    /// The next hits. It waits for some, but no longer than `patience`.
    pub fn read(&mut self, patience: Duration) -> Result<Vec<Hit>> {
        const MAX_READS: usize = 64;
        let Some(pipe) = &mut self.pipe else { return Ok(Vec::new()) };
        _ = rustix::event::poll(
            &mut [PollFd::new(pipe, PollFlags::IN)],
            Timespec::try_from(patience).ok().as_ref(),
        );
        let mut text = Vec::new();
        // Each read gives whole hits, and at most two pages of the largest size.
        let mut buffer = vec![0; 256 << 10];
        for _ in 0..MAX_READS {
            match pipe.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => text.extend_from_slice(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(failure("trace_pipe".as_ref(), error)),
            }
        }
        let count_lost = |line: &str| {
            self.totals.lost += line
                .split_once("[LOST ")
                .map_or(0, |(_, rest)| rest.split(' ').next().and_then(|n| n.parse().ok()).unwrap_or(1))
        };
        let mut hits = Hit::parse_all(&text, &self.layouts, count_lost);
        hits.retain(|hit| Some(hit.pid) != self.starter);
        self.totals.hits += hits.len() as u64;
        Ok(hits)
    }

    /// Stops recording, and returns the hits that were still in the buffer.
    pub fn drain(&mut self) -> Result<Vec<Hit>> {
        self.set("tracing_on", "0")?;
        let mut hits = Vec::new();
        loop {
            match self.read(Duration::ZERO)? {
                more if more.is_empty() => return Ok(hits),
                more => hits.extend(more),
            }
        }
    }

    /// Removes the buffer and the probes that this session added.
    pub fn finish(mut self) -> Result<Totals> {
        let is_ours = |event| self.added.new.iter().any(|(ours, _)| ours == event);
        let probes = self.tracefs.read_probes().unwrap_or_default();
        self.totals.lost +=
            probes.iter().filter(|probe| is_ours(&probe.event)).map(|probe| probe.misses).sum::<u64>();
        self.clean_up().map(|()| self.totals)
    }

    /// The buffer goes first: to delete an event empties every buffer in which it was ever enabled.
    fn clean_up(&mut self) -> Result<()> {
        self.pipe = None;
        _ = self.set("events/enable", "0");
        let removed = self.instance.take().map_or(Ok(()), |instance| {
            std::fs::remove_dir(&instance).map_err(|error| failure(&instance, error))
        });
        self.tracefs.take_back(&std::mem::take(&mut self.added)).and(removed)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.clean_up();
    }
}
