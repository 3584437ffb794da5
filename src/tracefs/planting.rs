//! What a trace plants for its events: private copies of their definitions, with the fields that a reader needs,
//! and an entry probe beside each return probe that must be paired.

use super::hit::Hit;
use super::reader::{Column, EntryLayout, Layout};
use crate::arch::ReturnAddress;
use crate::base::error::{Error, Result};
use crate::base::glob::Glob;
use crate::event::schema::{Schema, Slot};
use crate::event::{
    Definition, EventName, ExistingEvent, Fetch, FetchType, Field, Kind, Literal, Meaning, Moment, Operator,
    Selection, Test,
};

/// `MAX_TRACE_ARGS`.
const MAX_FIELDS: usize = 128;
/// The kernel's default is two calls for each CPU, which threads that sleep soon use up.
const MAX_ACTIVE: u16 = 1024;

const COMM: &str = "probeaddr_comm";
const STACK_POINTER: &str = "probeaddr_sp";
const CALLER: &str = "probeaddr_caller";

/// What the events of one trace have in common.
pub(super) struct Bed<'b> {
    pub(super) group: &'b str,
    /// Whether the return addresses that return probes replace are wanted.
    pub(super) keeps_callers: bool,
    /// One more than the highest number of a CPU.
    pub(super) cpus: u32,
}

/// One event of a trace.
pub(super) struct Planted {
    /// The names in tracefs of the event, and of the one at its entry.
    pub(super) event: EventName,
    pub(super) entry: Option<EventName>,
    pub(super) definitions: Vec<Definition>,
    pub(super) selection: Selection,
    shown_as: EventName,
    fields: Vec<Field>,
    is_kernel: bool,
    popped: u8,
    cpus: u32,
}

impl Planted {
    pub(super) fn existing(existing: &ExistingEvent) -> Self {
        let ExistingEvent { event, shown_as, fields, selection } = existing.clone();
        Self {
            event,
            entry: None,
            definitions: Vec::new(),
            selection,
            shown_as,
            fields,
            is_kernel: true,
            popped: 0,
            cpus: 0,
        }
    }

    /// `sites` are the definitions of one event, which gets `name` in the private group.
    pub(super) fn new(bed: &Bed<'_>, index: usize, name: String, sites: &[&Definition]) -> Result<Self> {
        let (first, private) = (sites[0], |name| EventName { group: bed.group.into(), name });
        let has_entry_values = first.fields.iter().any(|field| field.moment != Moment::Hit);
        let is_paired = first.kind.is_return() && (has_entry_values || bed.keeps_callers);
        let facts = first.arch.0.facts();
        let mut planted = Self {
            event: private(name),
            entry: is_paired.then(|| private(format!("probeaddr_entry{index}"))),
            definitions: Vec::new(),
            selection: first.selection.clone(),
            shown_as: first.event.clone(),
            fields: first.fields.clone(),
            is_kernel: first.kind.is_kernel(),
            popped: if facts.frame.return_address == ReturnAddress::Stack { facts.width.bytes() } else { 0 },
            cpus: bed.cpus,
        };
        // A return that a filter hides would leave its entry among the callers.
        if is_paired && bed.keeps_callers {
            planted.leave_condition_to_reader();
        }
        let has_callers = bed.keeps_callers && sites.iter().all(|site| site.caller_at_entry.is_some());
        sites.iter().for_each(|site| planted.add_site(site, has_callers));
        if planted.definitions.iter().any(|each| each.fields.len() > MAX_FIELDS) {
            return Err(Error::input(format!(
                "{} needs more than the kernel's {MAX_FIELDS} fields, counting one for each CPU for a path from `current`; fetch fewer",
                first.event
            )));
        }
        Ok(planted)
    }

    pub(super) fn leave_condition_to_reader(&mut self) {
        (self.selection.filter, self.selection.is_partial) = (None, true);
    }

    fn add_site(&mut self, site: &Definition, has_callers: bool) {
        let named = |name: &str, fetch| Field { name: Some(name.into()), ..Field::unnamed(fetch, None) };
        let at = |moment| {
            let wanted = site.fields.iter().enumerate().filter(move |(_, field)| field.moment == moment);
            wanted.flat_map(|(index, field)| self.recorded(index, field)).collect::<Vec<_>>()
        };
        let (mut own, mut of_entry) = (at(Moment::Hit), at(Moment::Entry));
        if self.entry.is_some() || site.fields.iter().any(|field| field.meaning == Meaning::ReturnAddress) {
            own.push(named(STACK_POINTER, Fetch::StackPointer));
        }
        if own.len() < MAX_FIELDS {
            own.push(Field::new(COMM.into(), Fetch::Comm, FetchType::String));
        }
        let copy = |kind, event: &EventName, fields| {
            Definition::new(site.arch, kind, event.clone(), site.place.clone(), fields)
        };
        let max_active = (site.kind == Kind::Kretprobe).then_some(MAX_ACTIVE);
        self.definitions.push(Definition { max_active, ..copy(site.kind, &self.event, own) });
        if let Some(entry) = &self.entry {
            of_entry.push(named(STACK_POINTER, Fetch::StackPointer));
            of_entry.extend(
                site.caller_at_entry.clone().filter(|_| has_callers).map(|fetch| named(CALLER, fetch)),
            );
            self.definitions.push(copy(Kind::new(site.kind.mechanism(), false), entry, of_entry));
        }
    }

    /// What the kernel records for one field: its value or one for each CPU, and then a string's length.
    fn recorded(&self, index: usize, field: &Field) -> Vec<Field> {
        let plain = |name, fetch| Field {
            name: Some(name),
            spelling: field.spelling.clone(),
            ..Field::unnamed(fetch, field.ty.clone())
        };
        let mut recorded = match field.fetch.root().0 {
            Fetch::PerCpuOffset(symbol, start) => {
                let on =
                    |cpu| field.fetch.with_root(Fetch::AtSymbol(symbol.clone(), start + 8 * i64::from(cpu)));
                (0..self.cpus).map(|cpu| plain(format!("probeaddr_{index}_{cpu}"), on(cpu))).collect()
            }
            _ => vec![plain(field.name_at(index), field.fetch.clone())],
        };
        let length =
            |fetch| Field { name: Some(format!("probeaddr_length{index}")), ..Field::unnamed(fetch, None) };
        recorded.extend(field.length.clone().map(length));
        recorded
    }

    /// Nothing, if a format lacks a field.
    pub(super) fn layout(&self, own: &Schema, entry: Option<&Schema>, has_stacks: bool) -> Option<Layout> {
        let column = |(index, field): (usize, &Field)| {
            let names: Vec<_> = match (&field.fetch, field.moment) {
                (Fetch::EventField(name), _) => vec![name.clone()],
                (_, Moment::Span) => Vec::new(),
                _ => self.recorded(index, field).into_iter().filter_map(|each| each.name).collect(),
            };
            let schema = if field.moment == Moment::Entry { entry? } else { own };
            let mut slots =
                names.iter().map(|name| schema.slot(name).cloned()).collect::<Option<Vec<Slot>>>()?;
            Some(Column { length: slots.pop_if(|_| field.length.is_some()), slots, field: field.clone() })
        };
        let entry_layout = |schema: &Schema| {
            let is_needed = self.fields.iter().any(|field| field.moment != Moment::Hit);
            let (stack_pointer, caller) = (schema.slot(STACK_POINTER)?.clone(), schema.slot(CALLER).cloned());
            Some(EntryLayout { stack_pointer, caller, popped: self.popped, is_needed })
        };
        let mut with_glob = |test: &Test| match &test.constant {
            Literal::Text(glob) if test.operator == Operator::Matches => {
                Ok::<_, ()>((test.clone(), Some(Glob::plain(glob))))
            }
            _ => Ok((test.clone(), None)),
        };
        let shown = self.fields.iter().enumerate().filter(|(_, field)| field.is_shown);
        let place = ["__probe_ip", "__probe_ret_ip", "__probe_func"]
            .into_iter()
            .filter_map(|name| own.slot(name).cloned());
        Some(Layout {
            hit: Hit::blank(self.shown_as.clone(), shown.map(|(index, field)| field.name_at(index))),
            columns: self.fields.iter().enumerate().map(column).collect::<Option<_>>()?,
            condition: self
                .selection
                .condition
                .as_ref()
                .filter(|_| self.selection.needs_reader(&self.fields))
                .and_then(|all| all.try_map(&mut with_glob).ok()),
            is_kernel: self.is_kernel,
            is_sampled: has_stacks && entry.is_none(),
            comm: own.slot(COMM).cloned(),
            stack_pointer: own.slot(STACK_POINTER).cloned(),
            place: place.collect(),
            entry: entry.and_then(entry_layout),
        })
    }
}
