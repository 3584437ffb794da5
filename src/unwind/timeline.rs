//! Follows a recording's records in order, and pairs each sample with its thread's state.

use std::path::Path;
use std::sync::Arc;

use super::Options;
use super::files::Files;
use super::process::{Mappings, Processes};
use crate::Finding;
use crate::base::address::RuntimeAddress;
use crate::base::glob::Glob;
use crate::formats::perfdata::{Attribute, Change, Context, Reader, Record, RecordBytes};

/// The most samples, and the most bytes, that are unwound at a time.
const BATCH: usize = 2048;
const BATCH_BYTES: usize = 16 << 20;

/// A sample, with what was true of its thread at the time.
pub(super) struct Pending<'m> {
    pub(super) bytes: RecordBytes<'m>,
    pub(super) attribute: Arc<Attribute>,
    pub(super) comm: Arc<str>,
    pub(super) user: Arc<Mappings>,
    pub(super) kernel: Arc<Mappings>,
    /// Inside an exec, the user's registers are still those of the program that had these.
    pub(super) before_exec: Option<Arc<Mappings>>,
    /// The stack pointers of the callers whose return addresses probes have replaced, each with that address.
    /// Only a trace knows them.
    pub(super) replaced: Vec<(RuntimeAddress, RuntimeAddress)>,
}

/// Follows the records in order, and hands out the samples that pass the filters.
pub(super) struct Timeline<'m, 'f, 'a> {
    pub(super) reader: Reader<'m>,
    files: &'f Files<'a>,
    processes: Processes,
    pid: Option<u32>,
    comm: Option<Glob>,
    event: Option<Glob>,
    lost: u64,
    left_out: u64,
}

impl<'m, 'f, 'a> Timeline<'m, 'f, 'a> {
    pub(super) fn new(reader: Reader<'m>, files: &'f Files<'a>, options: &Options) -> Self {
        let [comm, event] = [&options.comm, &options.event].map(|text| text.as_deref().map(Glob::plain));
        Self {
            reader,
            files,
            processes: Processes::default(),
            pid: options.pid,
            comm,
            event,
            lost: 0,
            left_out: 0,
        }
    }

    pub(super) fn next_batch(&mut self) -> Vec<Pending<'m>> {
        let (mut batch, mut size) = (Vec::new(), 0);
        while batch.len() < BATCH
            && size < BATCH_BYTES
            && let Some(record) = self.reader.next()
        {
            match record {
                Record::Other(bytes) => match Change::parse(&bytes) {
                    Some(Change::Lost(count)) => self.lost = self.lost.saturating_add(count),
                    Some(change) => self
                        .processes
                        .apply(change, |mapped| self.files.register(mapped, &self.reader.header)),
                    None => self.reader.damaged += 1,
                },
                Record::Sample(bytes, index) => {
                    batch.extend(self.pending(bytes, index).inspect(|pending| size += pending.bytes.len()));
                }
            }
        }
        batch
    }

    fn pending(&mut self, bytes: RecordBytes<'m>, index: usize) -> Option<Pending<'m>> {
        let attribute = self.reader.header.attributes[index].clone();
        let Some((pid, tid)) = attribute.thread_of_sample(&bytes) else {
            self.reader.damaged += 1;
            return None;
        };
        let comm = self.processes.name_of(pid, tid);
        let before_exec = self.processes.before_exec(pid, Context::of_sample(&bytes)?);
        // Modifiers, as in `cycles:u`, need not be given.
        let is_event = |glob: &Glob| {
            glob.matches(&attribute.name)
                || attribute.name.rsplit_once(':').is_some_and(|(plain, _)| glob.matches(plain))
        };
        let is_wanted = self.pid.is_none_or(|wanted| wanted as i32 == pid)
            && self.comm.as_ref().is_none_or(|glob| glob.matches(&comm))
            && self.event.as_ref().is_none_or(is_event);
        self.left_out += u64::from(!is_wanted);
        is_wanted.then(|| Pending {
            bytes,
            attribute,
            comm,
            user: self.processes.mappings_of(pid),
            kernel: self.processes.mappings_of(super::file::KERNEL_PID),
            before_exec,
            replaced: Vec::new(),
        })
    }

    pub(super) fn warnings(&self, path: &Path, is_empty: bool) -> Vec<Finding> {
        let count =
            |number: u64, singular, plural| crate::base::text::count(number as usize, singular, plural);
        let about_file = [
            self.reader.problem().map(String::from),
            (self.reader.damaged > 0).then(|| {
                format!(
                    "has {}, left out here",
                    count(self.reader.damaged, "damaged record", "damaged records")
                )
            }),
            (self.lost > 0).then(|| {
                format!(
                    "lacks {} that perf lost; record with a lower -F or a larger -m",
                    count(self.lost, "record", "records")
                )
            }),
            (is_empty && self.left_out > 0).then(|| {
                let events = crate::base::text::list(
                    self.reader.header.attributes.iter().map(|each| &each.name),
                    "and",
                );
                format!(
                    "has {} of {events}, but none passes the filters",
                    count(self.left_out, "sample", "samples")
                )
            }),
            (is_empty && self.left_out == 0)
                .then(|| "holds no samples; record for longer, or with a higher -F".into()),
        ];
        about_file
            .into_iter()
            .flatten()
            .map(|problem| Finding::unverified(format!("{} {problem}", path.display())))
            .chain(super::warnings::about_files(self.files, path))
            .collect()
    }
}
