//! Asks the kernel and the reader for the losses whose cause is known, and has them audited.

use std::collections::BTreeMap;

use super::Recorder;
use super::totals::{KnownLosses, Totals};
use super::unaudited::Unaudited;
use crate::arch::KernelVersion;
use crate::base::error::Result;
use crate::event::{EventName, Kind};
use crate::tracefs::instance::Statistics;
use crate::tracefs::list::InstalledProbe;
use crate::tracefs::reader::Layout;
use crate::tracefs::stream::perf_failure;

/// The first kernel in which kprobe_fault_handler() does not count a fault as a miss.
const FAULTS_ARE_NOT_MISSES: KernelVersion = KernelVersion(5, 14);

impl Recorder {
    /// The trace must have been stopped.
    pub(super) fn totals(&mut self) -> Result<Totals> {
        // A record that the caller has not waited for is not lost.
        self.stream.discard_rest(|cpu, record| {
            self.tables.see(cpu, record);
            self.audit.see(record);
            self.closing.audit.see(record);
        })?;

        let layouts = self.reader.layouts();
        let mut kinds = self.added.new.iter().map(|(_, kind)| *kind);
        let known = KnownLosses {
            dropped_records: self.lost_by_ftrace()? + self.lost_by_perf()?,
            has_entries: layouts.iter().any(|layout| layout.entry.is_some()),
            has_sums: self.tables.has_sums(),
            missed: self.misses()?.saturating_sub(self.misses_at_start),
            has_kretprobes: self.tables.is_empty() && kinds.any(|kind| kind == Kind::Kretprobe),
            unpaired: self.reader.unpaired,
            damaged_pages: self.stream.damaged_pages(),
            too_deep: self.reader.nesting.too_deep,
            unreturned: self.reader.unreturned(),
        };

        let mut verdict = if self.tables.is_empty() {
            self.audit.verdict(&self.possible_cpus, self.samplers())
        } else {
            self.tables.verdict(self.stream.cpus().len())?
        };
        if self.closing.buffer.is_some() {
            verdict.include(&self.closing.audit.verdict(&self.possible_cpus, None));
        }

        // Only their entries show the depth of a uretprobe's calls, and which returns of a tail
        // callee end traced calls.
        let may_lack_entries = known.dropped_records > 0 || verdict.on_new_cpus > 0;
        let has_tail_callees = layouts.iter().any(Layout::has_tail_callees);
        if may_lack_entries && (self.reader.nesting.has_returns() || has_tail_callees) {
            verdict.blind_spot = Some(Unaudited::LostEntries);
        }

        Ok(Totals::new(self.reader.hits, &known, &verdict))
    }

    /// The losses that can be counted while the trace runs. What perf could not sample is known
    /// only at the end.
    pub(crate) fn lost_so_far(&self) -> Result<u64> {
        let known = KnownLosses {
            dropped_records: self.lost_by_ftrace()?,
            has_sums: self.tables.has_sums(),
            missed: self.misses()?.saturating_sub(self.misses_at_start),
            unpaired: self.reader.unpaired,
            too_deep: self.reader.nesting.too_deep,
            ..KnownLosses::default()
        };
        Ok(known.so_far())
    }

    /// How many hits the traced probes have missed since they were defined, by `kprobe_profile`.
    pub(super) fn misses(&self) -> Result<u64> {
        let mut probes = self.tracefs.read_probes()?;
        probes.retain(|probe| self.is_traced(&probe.event));
        probes.retain(|probe| !self.mark_events.contains(&probe.event));

        let system = rustix::system::uname();
        let version = KernelVersion::of_release(&system.release().to_string_lossy());
        Ok(count_misses(&probes, version))
    }

    fn is_traced(&self, event: &EventName) -> bool {
        self.recorded.contains(event)
            || self.closing.recorded.contains(event)
            || self.added.new.iter().any(|(ours, _)| ours == event)
    }

    /// The records for which the trace buffer had no room.
    fn lost_by_ftrace(&self) -> Result<u64> {
        let mut lost = 0;
        for buffer in std::iter::once(&self.buffer).chain(&self.closing.buffer) {
            for &cpu in &self.possible_cpus {
                lost += Statistics::read(buffer, cpu)?.lost;
            }
        }
        Ok(lost)
    }

    /// The samples for which perf's buffers had no room.
    fn lost_by_perf(&self) -> Result<u64> {
        let Some(samplers) = self.samplers() else {
            return Ok(0);
        };

        // perf reports a loss only with the next record that fits, so its count is the better one.
        if self.samples_weighted_event {
            return Ok(self.stream.reported_losses());
        }

        let fired = samplers.fired().map_err(perf_failure)?;
        Ok(fired.saturating_sub(self.stream.samples()))
    }
}

/// Adds up the misses of some probes, so that each missed hit counts once.
fn count_misses(probes: &[InstalledProbe], version: Option<KernelVersion>) -> u64 {
    let counts_faults = version < Some(FAULTS_ARE_NOT_MISSES);

    // An event may have several probes at one site, one for each bank of CPUs. Each of them counts
    // the same miss.
    let mut by_site = BTreeMap::new();
    for probe in probes.iter().filter(|probe| probe.misses > 0) {
        let mut misses = probe.misses;
        if counts_faults {
            misses = misses.saturating_sub(faults_at(&probe.location, probes));
        }

        let most = by_site.entry((&probe.event, &probe.location)).or_insert(0);
        *most = misses.max(*most);
    }

    by_site.values().sum()
}

/// How many of the misses at a location are taken to be faults, on a kernel that counts those.
///
/// There, a fault in a fetch or in the copy of a stack is a miss for every probe at the location,
/// although the hit is recorded. So only what a kretprobe has beyond the entry probes is a loss.
fn faults_at(location: &str, probes: &[InstalledProbe]) -> u64 {
    let entry_probes = probes
        .iter()
        .filter(|probe| !probe.kind.is_return() && probe.location == location);

    entry_probes.map(|probe| probe.misses).max().unwrap_or(0)
}
