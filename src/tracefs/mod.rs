//! Installs, lists, removes and streams probes. This is the only module that changes the system.
//!
//! To trace, use `probeaddr::trace::Tracer`.

// Probes that stay are the job of `add`, `list` and `remove`.
//
// A trace is run by `recorder`, and each hit goes one way through three stages:
//
// 1. `planting` turns the user's definitions into the probes that the trace installs.
// 2. `stream` reads ftrace's and perf's buffers, and merges their records by time.
// 3. `reader` pairs returns with entries, tests conditions, and makes each record a `Hit`.

mod add;
mod call;
mod catalog;
mod cgroup;
mod cpus;
mod descriptors;
mod digits;
mod files;
mod hit;
mod instance;
mod landings;
mod list;
mod pending;
mod planting;
mod procfs;
mod quoting;
mod reader;
mod recorder;
mod remove;
mod session;
mod stream;

use std::io;
use std::path::{Path, PathBuf};

pub use add::Added;
pub use call::{Call, ErrorSource, Step, Unseen};
pub use cgroup::Cgroup;
use files::{event_directory, failure};
pub use hit::{Hit, Value, trace_clock};
pub use list::InstalledProbe;
#[cfg(feature = "report")]
pub(crate) use pending::{Beginning, Pending};
pub(crate) use procfs::{in_initial_pid_namespace, processes, threads_of};
#[cfg(feature = "report")]
pub(crate) use quoting::push_lossless;
pub(crate) use reader::{Interrupts, Item, MarkRecord, RootCall, Sighting, Strand};
pub(crate) use recorder::{ClosingEvents, MarkCounts, Recorder, Request};
pub use recorder::{Totals, Unaudited};
use remove::EventPattern;
#[expect(deprecated, reason = "released programs name it")]
pub use session::Session;

use crate::Remedy;
use crate::base::error::{Error, Result};
use crate::event::{EventName, Mechanism};
use crate::kernel::Running;

/// A directory that has any of these files is taken for a tracefs.
const TELLTALE_FILES: [&str; 3] = ["kprobe_events", "uprobe_events", "trace"];

/// A mounted tracefs.
#[derive(Clone, Debug)]
pub struct Tracefs {
    directory: PathBuf,
}

impl Tracefs {
    /// Opens the given directory, or else finds where tracefs is mounted.
    pub fn open(given: Option<&Path>) -> Result<Self> {
        let candidates = match given {
            Some(directory) => vec![directory.into()],
            None => Running::tracefs_candidates(),
        };

        // A directory that we may not search is reported only if no other one will do.
        let mut first_denial = None;
        for directory in candidates {
            for name in TELLTALE_FILES {
                match directory.join(name).metadata() {
                    Ok(_) => return Ok(Self { directory }),
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        first_denial.get_or_insert_with(|| failure(&directory, error));
                    }
                    Err(_) => {}
                }
            }
        }

        Err(first_denial.unwrap_or_else(|| not_mounted(given)))
    }

    /// The directory where it is mounted.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The path of `kprobe_events` or `uprobe_events`.
    fn events_file(&self, mechanism: Mechanism) -> PathBuf {
        self.directory.join(mechanism.events_file())
    }

    /// The directory of each trace buffer: the top level, then each instance.
    fn buffers(&self) -> Vec<PathBuf> {
        let mut buffers = vec![self.directory.clone()];

        // A stand-in directory has no `instances`. If a real instance is overlooked here, the
        // kernel still refuses to delete an event that is enabled in it.
        if let Ok(instances) = std::fs::read_dir(self.directory.join("instances")) {
            buffers.extend(instances.flatten().map(|entry| entry.path()));
        }
        buffers
    }

    /// The event's `enable` file in each buffer where the event is switched on.
    fn enabling_files(&self, event: &EventName) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for buffer in self.buffers() {
            let file = event_directory(&buffer, event).join("enable");

            // Another tracer's instance may have gone since it was listed.
            if std::fs::read(&file).is_ok_and(|state| state.starts_with(b"1")) {
                files.push(file);
            }
        }
        files
    }
}

fn not_mounted(given: Option<&Path>) -> Error {
    let remedy = format!(
        "as root, run `mount -t tracefs nodev {}`",
        Running::TRACEFS_MOUNTS[0]
    );

    match given {
        Some(directory) => Error::tracefs(format!(
            "{} is not a tracefs, since it has no kprobe_events or uprobe_events; {remedy}",
            directory.display()
        )),
        None => {
            Error::tracefs(format!("tracefs is not mounted; {remedy}")).with(Remedy::NameTracefs)
        }
    }
}
