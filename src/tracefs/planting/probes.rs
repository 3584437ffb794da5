//! Writes the definitions that a trace installs for one event.

use super::banks::{Banks, is_per_cpu};
use super::{Context, Planted, file_names, forms, names};
use crate::arch::Facts;
use crate::event::record::MAX_FIELDS;
use crate::event::{
    Definition, EventName, Fetch, FetchType, Field, Kind, Meaning, Moment, Notation,
};

/// register_kretprobe() by default follows this many calls at once for each possible CPU.
const DEFAULT_ACTIVE_PER_CPU: u32 = 2;
/// The least that we ask for, since threads that sleep soon use up that default.
const LEAST_MAX_ACTIVE: u32 = 1024;
/// `KRETPROBE_MAXACTIVE_MAX`.
const GREATEST_MAX_ACTIVE: u32 = 4096;

impl Planted {
    /// The probes of every site, and those at their entries. Each has one copy for each bank.
    pub(super) fn probes(&self, context: &Context<'_>, sites: &[&Definition]) -> Vec<Definition> {
        if let Some(course) = &self.course {
            return self.probes_on(course, context, sites);
        }

        // All the sites of an event must have the same fields.
        let records_caller =
            context.keeps_callers && sites.iter().all(|site| site.caller_at_entry.is_some());

        let mut probes = Vec::new();
        for site in sites {
            for bank in 0..self.bank_count(Moment::Hit) {
                probes.push(self.probe_at_hit(context, site, bank));
            }

            let Some(entry) = &self.entry else { continue };
            for bank in 0..self.bank_count(Moment::Entry) {
                let mut probe = self.probe_at_entry(entry, site, bank);
                if records_caller && let Some(caller) = &site.caller_at_entry {
                    let facts = site.arch.0.facts();
                    probe.fields.push(caller_field(caller.clone(), facts));
                }
                probes.push(probe);
            }
        }
        probes
    }

    /// The private copy of the user's probe.
    pub(super) fn probe_at_hit(
        &self,
        context: &Context<'_>,
        site: &Definition,
        bank: u32,
    ) -> Definition {
        let mut fields = self.recorded_fields(site, Moment::Hit, bank);

        let is_caller = |field: &Field| field.meaning == Meaning::ReturnAddress;
        if self.entry.is_some() || self.course.is_some() || site.fields.iter().any(is_caller) {
            fields.push(word(names::STACK_POINTER, Fetch::StackPointer));
        }

        // A tree shows its root's result, whatever the user has asked for. It names the register,
        // since parse_probe_var_retval() refuses `$retval` where BTF says that there is none.
        let facts = site.arch.0.facts();
        if context.has_marks
            && let Some(name) = facts.tracefs_name(facts.result_register)
        {
            fields.push(word(names::RESULT, Fetch::Register(name.into())));
        }

        // Where there is no room for it, the reader follows the names of threads instead.
        if fields.len() < MAX_FIELDS {
            let comm = Field::new(names::COMM.into(), Fetch::Comm, FetchType::String);
            fields.push(comm);
        }

        // If two kretprobes end with one return, as after a tail call, the inner one has the
        // trampoline as its `__probe_ret_ip`. But rethook_trampoline_handler() has put the real
        // address in the program counter.
        if site.kind == Kind::Kretprobe
            && fields.len() < MAX_FIELDS
            && let Some(name) = facts.tracefs_name(facts.program_counter)
        {
            fields.push(word(names::RETURNS_TO, Fetch::Register(name.into())));
        }

        let event = self.event.clone();
        let mut probe = Definition::new(site.arch, site.kind, event, site.place.clone(), fields);
        if site.kind == Kind::Kretprobe {
            probe.max_active = max_active(context.cpus);
        }
        probe
    }

    /// The entry probe that goes with a return probe.
    pub(super) fn probe_at_entry(
        &self,
        entry: &EventName,
        site: &Definition,
        bank: u32,
    ) -> Definition {
        let mut fields = self.recorded_fields(site, Moment::Entry, bank);
        fields.push(word(names::STACK_POINTER, Fetch::StackPointer));

        let kind = Kind::new(site.kind.mechanism(), false);
        Definition::new(site.arch, kind, entry.clone(), site.place.clone(), fields)
    }

    /// What the kernel records for those of the user's fields that are fetched at one moment.
    fn recorded_fields(&self, site: &Definition, moment: Moment, bank: u32) -> Vec<Field> {
        let width = site.arch.0.facts().width;
        let mut recorded = Vec::new();

        for (index, (field, shape)) in site.fields.iter().zip(&self.shapes).enumerate() {
            if field.moment != moment {
                continue;
            }

            if let Some(shape) = shape {
                recorded.extend(shape.recorded(field, width));
            } else if let Some(parts) = forms::data_fields(field, index, width) {
                recorded.extend(parts);
            } else if is_per_cpu(field) {
                recorded.extend(self.banks.recorded(bank, index, field));
            } else {
                recorded.push(Field {
                    name: Some(field.name_at(index)),
                    spelling: field.spelling.clone(),
                    ..Field::unnamed(field.fetch.clone(), field.ty.clone())
                });
            }

            if let Some(length) = &field.length {
                recorded.push(word(&names::length(index), length.clone()));
            }
            recorded.extend(forms::extent_field(field, index, width));
            if self.named_files.contains(&index) {
                recorded.extend(file_names::recorded(field, index));
            }
            recorded.extend(forms::object_field(field, index));
        }
        recorded.extend(self.guards.recorded(site, moment));

        if self.bank_count(moment) > 1 {
            recorded.push(Banks::label(bank));
        }
        recorded
    }
}

/// A field of the kernel's default type, which is one machine word.
pub(super) fn word(name: &str, fetch: Fetch) -> Field {
    Field {
        name: Some(name.into()),
        ..Field::unnamed(fetch, None)
    }
}

/// The field for a return address. A 32-bit program's is narrower than a 64-bit kernel's word.
pub(super) fn caller_field(fetch: Fetch, facts: &Facts) -> Field {
    let ty = FetchType::Integer(Notation::Hex, 8 * facts.width.bytes());
    Field::new(names::CALLER.into(), fetch, ty)
}

/// How many calls a kretprobe is to follow at once. Where the kernel's default is more than a line
/// may ask for, it is left at that default.
fn max_active(cpus: u32) -> Option<u16> {
    let default = cpus.saturating_mul(DEFAULT_ACTIVE_PER_CPU);
    if default > GREATEST_MAX_ACTIVE {
        return None;
    }

    u16::try_from(default.max(LEAST_MAX_ACTIVE)).ok()
}
