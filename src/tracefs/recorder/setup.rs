//! Makes a [`Recorder`]: its buffer, its probes and filters, and the reader of their records.

use std::path::PathBuf;

use super::Recorder;
use super::audit::{Audit, is_weighted};
use super::closing::{Closing, ClosingEvents};
use super::tables::Tables;
use crate::base::address::RuntimeAddress;
use crate::base::architecture::Architecture;
use crate::base::error::{Error, Result};
use crate::event::schema::Schema;
use crate::event::{Definition, EventName, ExistingEvent, MarkPlan, Meaning};
use crate::tracefs::Tracefs;
use crate::tracefs::add::{Added, by_event};
use crate::tracefs::cgroup::{Cgroup, Mount};
use crate::tracefs::cpus::{self, Cpus, Online};
use crate::tracefs::files::{self, event_directory, failure, set_filter};
use crate::tracefs::instance::{configure, enlarge_sub_buffers, resize};
use crate::tracefs::planting::{self, Context, Limits, Planted, Sharers};
use crate::tracefs::procfs;
use crate::tracefs::reader::{Kallsyms, Layout, Reader};
use crate::tracefs::stream::{BufferKind, Stream, Wanted};

/// The size of the trace buffer, for all the CPUs that are online together.
const BUFFER_KILOBYTES: usize = 128 << 10;
/// The bounds on each CPU's share of it.
const MIN_CPU_KILOBYTES: usize = 1 << 10;
const MAX_CPU_KILOBYTES: usize = 4 << 10;
/// How many times as large it is if records have windows, since each of those takes a page.
const GROWTH_FOR_WINDOWS: usize = 4;
/// The size, for each CPU, of the buffer that follows threads.
const THREAD_BUFFER_KILOBYTES: usize = 256;

/// What to trace, and what each hit needs.
#[derive(Default)]
pub(crate) struct Request<'r> {
    /// The probes to install.
    pub(crate) definitions: Vec<&'r Definition>,
    /// The tracepoints, and other people's probes, to trace as they are.
    pub(crate) existing: Vec<&'r ExistingEvent>,
    /// The marks inside the calls that the definitions trace, if trees or steps are wanted.
    pub(crate) marks: Vec<&'r MarkPlan>,
    /// Those of all these that close spans.
    pub(crate) closing: ClosingEvents<'r>,
    /// Whether each hit needs a sample of its stack.
    pub(crate) has_stacks: bool,
    /// Whether the process of each hit must be known, to show it or to keep to one process.
    pub(crate) has_processes: bool,
    /// Whether each hit gets its cgroup, where those can be followed.
    pub(crate) has_cgroups: bool,
    /// The only cgroup whose hits are wanted.
    pub(crate) cgroup: Option<&'r Cgroup>,
    /// Whether the caller names the addresses of programs, and so needs their mappings.
    pub(crate) names_user_code: bool,
    /// Whether the hits' locations are left empty, which saves reading kallsyms.
    pub(crate) skips_locations: bool,
    /// All that the caller reads of a hit, if hits that agree in that may come as one.
    pub(crate) summed_by: Option<&'r [String]>,
    /// Whether the trace is of a command, and is stopped only after that has ended.
    pub(crate) outlasts_command: bool,
}

impl Request<'_> {
    /// Whether stacks or `$caller` need the return addresses that return probes replace.
    pub(super) fn keeps_callers(&self) -> bool {
        let mut fields = self.definitions.iter().flat_map(|each| &each.fields);
        self.has_stacks || fields.any(|field| field.meaning == Meaning::ReturnAddress)
    }
}

impl Recorder {
    /// Installs the probes in a private group, and gives them a buffer of their own. They stay
    /// disabled until a scope is chosen.
    pub(crate) fn open(
        tracefs: &Tracefs,
        request: &Request<'_>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Self> {
        let arch = running_architecture()?;
        let owner = tracefs.claim()?;

        // From here on, an early return drops the recorder, which removes what has been made.
        let mut recorder = Self::new(tracefs, arch, owner.buffer(tracefs), request);
        recorder.prepare_threads(request)?;
        recorder.find_cpus()?;
        configure(&recorder.buffer, recorder.buffer_share())?;

        let mut planted = recorder.plant(&owner.group, request)?;
        recorder.sharers = Sharers::of(&planted);
        recorder.tables = Tables::plan(&recorder.buffer, &planted, request);
        if recorder.tables.is_empty() {
            recorder.plant_witnesses(&planted, request, &is_cancelled);
        } else if !request.reads_comm() {
            planted.iter_mut().for_each(Planted::leave_out_comm);
        }
        recorder.make_room_for_strings(&planted);
        for batch in request.closing.batches(&planted) {
            let added = tracefs.add(batch, &is_cancelled)?;
            recorder.added.new.extend(added.new);
        }

        for event in planted.iter().filter(|event| !request.closing.has(event)) {
            recorder.subscribe(event, request)?;
        }
        recorder.subscribe_closing_events(&planted, request)?;
        recorder.plant_marks(&owner.group, request, &is_cancelled)?;
        recorder.prepare_names(request)?;
        recorder.open_stream()?;
        recorder.closing.start(&recorder.sharers)?;

        Ok(recorder)
    }

    fn new(tracefs: &Tracefs, arch: Architecture, buffer: PathBuf, request: &Request<'_>) -> Self {
        Self {
            tracefs: tracefs.clone(),
            arch,
            possible_cpus: Cpus::new(),
            added: Added::default(),
            buffer,
            thread_buffer: None,
            audit: Audit::default(),
            tables: Tables::default(),
            is_removed: false,
            recorded: Vec::new(),
            sharers: Sharers::default(),
            mark_events: Vec::new(),
            closing: Closing::default(),
            sampled: Vec::new(),
            samples_weighted_event: false,
            follows_mappings: request.has_stacks,
            follows_threads: request.has_processes,
            misses_at_start: 0,
            stream: Stream::new(arch.0.facts().width),
            reader: Reader::default(),
        }
    }

    /// Tells the reader how it can know whose each hit is.
    fn prepare_threads(&mut self, request: &Request<'_>) -> Result<()> {
        let mounts = match request.cgroup {
            Some(_) => Mount::all()?,
            None if request.has_cgroups => Mount::all().unwrap_or_default(),
            None => Vec::new(),
        };
        self.follows_threads |= !mounts.is_empty();

        self.reader.wanted.cgroup = request.cgroup.cloned();
        self.reader.threads.cgroups = mounts.into_iter().next();
        self.reader.threads.is_proc_foreign = !procfs::in_initial_pid_namespace();
        Ok(())
    }

    fn find_cpus(&mut self) -> Result<()> {
        self.possible_cpus =
            cpus::possible(&self.buffer).map_err(|error| failure(&self.buffer, error))?;
        Ok(())
    }

    /// How many kilobytes of a buffer each CPU gets. The size is shared among those that are online.
    fn buffer_share(&self) -> usize {
        let online = match Online::watch().arrivals().len() {
            0 => self.possible_cpus.len().max(1),
            listed => listed,
        };
        (BUFFER_KILOBYTES / online).clamp(MIN_CPU_KILOBYTES, MAX_CPU_KILOBYTES)
    }

    /// Makes the buffer fit for large records. If the kernel will not, the trace goes on with the
    /// buffer that it has.
    fn make_room_for_strings(&self, planted: &[Planted]) {
        if planted.iter().any(Planted::may_exceed_page) {
            enlarge_sub_buffers(&self.buffer);
        }
        if planted.iter().any(Planted::has_windows) {
            resize(&self.buffer, self.buffer_share() * GROWTH_FOR_WINDOWS);
        }
    }

    /// Works out what to install for each event. It changes nothing yet.
    fn plant(&self, group: &str, request: &Request<'_>) -> Result<Vec<Planted>> {
        let mut limits = Limits::of_running_kernel();
        if !request.has_stacks {
            limits.max_sample = None;
        }

        let context = Context {
            group,
            keeps_callers: request.keeps_callers(),
            has_marks: !request.marks.is_empty(),
            cpus: self.possible_cpus.last().map_or(1, |last| last + 1),
            limits,
        };
        let mut planted = planting::plant_probes(&context, by_event(request.definitions.clone()))?;
        planting::share_events(&context, &mut planted, |event| request.closing.has(event));

        if !request.existing.is_empty() {
            let installed = self.tracefs.read_probes()?;
            let existing = planting::adopt_events(&context, &request.existing, &installed)?;
            planted.extend(existing);
        }
        Ok(planted)
    }

    /// Gives each event to the audit of the buffer that will have its hits.
    fn plant_witnesses(
        &mut self,
        planted: &[Planted],
        request: &Request<'_>,
        is_cancelled: impl Fn() -> bool,
    ) {
        let (closing, mut scoped): (Vec<_>, Vec<_>) =
            planted.iter().partition(|event| request.closing.has(event));
        let is_sampled =
            |event: &Planted| event.is_sampled(request.has_stacks && !request.closing.has(event));

        if request.closing.are_unscoped(planted) {
            self.closing.audit = Audit::of_unscoped_buffer();
            let audit = &mut self.closing.audit;
            audit.plant(&self.tracefs, &closing, is_sampled, &is_cancelled);
        } else {
            // A tracepoint that also opens spans is read as the opening event is, so that is first.
            scoped.extend(closing);
        }

        self.audit
            .plant(&self.tracefs, &scoped, is_sampled, is_cancelled);
    }

    /// Has ftrace or perf deliver an event's records, and tells the reader what they hold.
    fn subscribe(&mut self, planted: &Planted, request: &Request<'_>) -> Result<()> {
        let schema = self.schema(&planted.event)?;
        let entry_schema = match &planted.entry {
            Some(entry) => Some(self.schema(entry)?),
            None => None,
        };
        let mut layout = planted
            .layout(&schema, entry_schema.as_ref())
            .ok_or_else(|| unknown_format(&planted.event))?;

        layout.is_sampled = planted.is_sampled(request.has_stacks);
        layout.is_summed = self.tables.describe(planted, &schema, &layout, request);
        self.audit.identify(&planted.event, schema.id);

        if let (Some(entry), Some(entry_schema)) = (&planted.entry, &entry_schema) {
            let filter = &planted.entry_filter;
            if request.has_stacks {
                self.sample(entry, entry_schema, filter);
            } else if planted.owns_event() {
                self.set_filter(entry, filter)?;
                // Entries are enabled first, so that no return lacks its entry.
                self.recorded.insert(0, entry.clone());
            }
        }

        let filter = &planted.selection.filter;
        if layout.is_sampled {
            self.sample(&planted.event, &schema, filter);
        } else if planted.owns_event() {
            self.set_filter(&planted.event, filter)?;
            self.recorded.push(planted.event.clone());
        }

        self.follows_mappings |= request.names_user_code && layout.points_to_user_code();
        self.follows_threads |= layout.comm.is_none() && !layout.is_summed;
        self.follows_threads |= planted.needs_processes();
        self.reader.threads.wants_widths |= layout.raw_system_call.is_some();

        self.add_to_reader(planted, layout, &schema, entry_schema.as_ref())
    }

    fn add_to_reader(
        &mut self,
        planted: &Planted,
        layout: Layout,
        own: &Schema,
        entry: Option<&Schema>,
    ) -> Result<()> {
        let origin = |schema| {
            let origin = planted.origin(schema);
            origin.ok_or_else(|| unknown_format(&planted.event))
        };

        let entry = entry.map(origin).transpose()?;
        self.reader.add_event(layout, origin(own)?, entry);
        Ok(())
    }

    /// Subscribes to the events that close spans. The opening events must have come before.
    fn subscribe_closing_events(
        &mut self,
        planted: &[Planted],
        request: &Request<'_>,
    ) -> Result<()> {
        if request.closing.events.is_empty() {
            return Ok(());
        }

        if request.closing.are_unscoped(planted) {
            let buffer = self.tracefs.claim()?.buffer(&self.tracefs);
            self.closing.buffer = Some(buffer.clone());
            configure(&buffer, self.buffer_share())?;
        } else {
            let layouts = self.reader.layouts();
            self.closing.shares_buffer = true;
            self.closing.outlasts_samplers = layouts.iter().any(|layout| layout.is_sampled);

            // A program's keys pair only within its process.
            self.follows_threads |= request.closing.is_keyed;
        }

        for event in planted.iter().filter(|event| request.closing.has(event)) {
            self.subscribe_closing(event, request)?;
        }
        Ok(())
    }

    fn subscribe_closing(&mut self, planted: &Planted, request: &Request<'_>) -> Result<()> {
        let schema = self.schema(&planted.event)?;
        let entry_schema = match &planted.entry {
            Some(entry) => Some(self.schema(entry)?),
            None => None,
        };
        let mut layout = planted
            .layout(&schema, entry_schema.as_ref())
            .ok_or_else(|| unknown_format(&planted.event))?;

        // A tracepoint that also opens spans gives both of its hits from one sample.
        let is_sampled = self.sampled.iter().any(|each| each.id == schema.id);
        layout.is_unscoped = self.closing.buffer.is_some();
        layout.is_sampled = is_sampled && !layout.is_unscoped;

        self.audit.identify(&planted.event, schema.id);
        self.closing.audit.identify(&planted.event, schema.id);

        let (buffer, recorded) = match &self.closing.buffer {
            Some(buffer) => (buffer, &mut self.closing.recorded),
            None => (&self.buffer, &mut self.recorded),
        };
        if let Some(entry) = &planted.entry
            && planted.owns_event()
        {
            if let Some(filter) = &planted.entry_filter {
                set_filter(buffer, entry, filter)?;
            }
            recorded.insert(0, entry.clone());
        }
        if !layout.is_sampled && planted.owns_event() {
            if let Some(filter) = &planted.selection.filter {
                set_filter(buffer, &planted.event, filter)?;
            }
            recorded.push(planted.event.clone());
        }

        self.follows_mappings |= request.names_user_code && layout.points_to_user_code();
        self.follows_threads |= layout.comm.is_none() || planted.needs_processes();
        self.reader.threads.wants_widths |= layout.raw_system_call.is_some();

        self.add_to_reader(planted, layout, &schema, entry_schema.as_ref())?;
        self.reader.put_latest_first(schema.id);
        Ok(())
    }

    fn set_filter(&self, event: &EventName, filter: &Option<String>) -> Result<()> {
        match filter {
            Some(filter) => set_filter(&self.buffer, event, filter),
            None => Ok(()),
        }
    }

    /// Notes that perf is to sample an event.
    fn sample(&mut self, event: &EventName, schema: &Schema, filter: &Option<String>) {
        // Several specs may name one tracepoint.
        if self.sampled.iter().any(|each| each.id == schema.id) {
            return;
        }

        self.samples_weighted_event |= is_weighted(event);
        self.sampled.push(Wanted {
            id: schema.id,
            filter: filter.clone(),
        });
    }

    /// Gives the reader what it needs to name the kernel's addresses, and to know trampolines.
    ///
    /// Reading kallsyms takes a while, so it is done only if needed, and before the first hit.
    fn prepare_names(&mut self, request: &Request<'_>) -> Result<()> {
        let facts = self.arch.0.facts();
        let reader = &mut self.reader;

        let keeps_callers = request.keeps_callers();
        let needs_kallsyms = |layout: &Layout| {
            let shows_location = !request.skips_locations && !layout.location.is_empty();
            layout.is_kernel && (keeps_callers || shows_location || layout.has_symbols())
        };
        let names_targets = |plan: &&MarkPlan| plan.is_kernel() && plan.has_pointers();
        if reader.layouts().iter().any(needs_kallsyms) || request.marks.iter().any(names_targets) {
            reader.kallsyms = Kallsyms::read();
            if keeps_callers {
                reader.kallsyms.require()?;
            }
        }

        for name in facts.kernel.return_trampolines {
            reader
                .trampolines
                .addresses
                .extend(reader.kallsyms.address_of(name));
        }
        for &address in facts.uretprobe_trampolines {
            reader.trampolines.addresses.push(RuntimeAddress(address));
        }

        reader.trampolines.first_kernel_address = RuntimeAddress(facts.first_kernel_address);
        reader.skips_locations = request.skips_locations;
        Ok(())
    }

    fn open_stream(&mut self) -> Result<()> {
        // Of two records with the same time, the stream hands out that of the earlier buffer first.
        if let Some(buffer) = &self.closing.buffer {
            self.stream
                .add_buffer(buffer, &self.possible_cpus, BufferKind::UnscopedHits)?;
        }

        self.stream
            .add_buffer(&self.buffer, &self.possible_cpus, BufferKind::Hits)?;

        if self.follows_threads {
            let buffer = self.make_thread_buffer()?;
            self.stream
                .add_buffer(&buffer, &self.possible_cpus, BufferKind::Threads)?;
        }
        Ok(())
    }

    /// Enables the events that tell of new and renamed threads.
    ///
    /// They get a buffer of their own, where a flood of hits cannot overwrite them, and where they
    /// do not count among the lost.
    fn make_thread_buffer(&mut self) -> Result<PathBuf> {
        let buffer = self.tracefs.claim()?.buffer(&self.tracefs);
        self.thread_buffer = Some(buffer.clone());
        configure(&buffer, THREAD_BUFFER_KILOBYTES)?;

        for event in self.reader.threads.events() {
            let schema = self.schema(&event)?;
            self.reader.threads.schemas.push(schema);
            files::enable(&buffer, &event)?;
        }

        if self.reader.threads.wants_widths
            && let Some(exec) = self.arch.0.facts().exec_of_64_bits
        {
            let event = EventName {
                group: "raw_syscalls".into(),
                name: "sys_exit".into(),
            };
            let schema = self.schema(&event)?;
            self.reader.threads.schemas.push(schema);

            set_filter(&buffer, &event, &format!("id == {exec} && ret == 0"))?;
            files::enable(&buffer, &event)?;
        }
        Ok(buffer)
    }

    /// Reads an event's `format` file.
    pub(super) fn schema(&self, event: &EventName) -> Result<Schema> {
        let file = event_directory(self.tracefs.directory(), event).join("format");
        let text = std::fs::read(&file).map_err(|error| failure(&file, error))?;

        Schema::parse(&String::from_utf8_lossy(&text)).ok_or_else(|| unknown_format(event))
    }
}

fn running_architecture() -> Result<Architecture> {
    let system = rustix::system::uname();
    let machine = system.machine().to_string_lossy();

    match crate::arch::by_name(&machine) {
        Some(arch) => Ok(Architecture(arch)),
        None => Err(Error::input(format!(
            "this machine is {machine}; {}",
            crate::base::text::supported()
        ))),
    }
}

pub(super) fn unknown_format(event: &EventName) -> Error {
    Error::tracefs(format!(
        "the format of {event} is not one that this version knows"
    ))
}
