//! From a spec to the places that it means. Nothing here judges whether a probe is safe.
//!
//! A [`Resolver`] turns a spec into [`Site`]s. Each kind of spec has a file:
//!
//! | Spec | File |
//! |---|---|
//! | `func`, `func%return` | `functions.rs`, with `symbols.rs`, `ifunc.rs` and `entry.rs` |
//! | `func+OFFSET`, `0xADDRESS` | `offsets.rs` |
//! | `file.c:N`, `func:N`, `func;pattern` | `lines.rs`, with `line_scopes.rs` |
//! | `func%exit` | `exits.rs`, with `static_calls.rs` |
//! | `sys_NAME`, in any of those | `system_calls.rs` |
//! | `%sdt_PROVIDER:NAME` | `sdt.rs` |
//!
//! `exact/` picks among the addresses of optimised code, and `missing.rs` explains a failure.
//! `waypoints.rs` finds the further places at which a trace follows a call.

mod entry;
mod exact;
mod exits;
mod functions;
mod ifunc;
mod line_scopes;
mod lines;
mod missing;
mod offsets;
mod sdt;
mod source;
mod static_calls;
mod symbols;
mod system_calls;
mod waypoints;

use std::sync::Arc;

pub use entry::{Entry, EntryChoice};
pub(crate) use exits::ways_out;
pub(crate) use missing::{needed_libraries, undescribed};
pub(crate) use source::source_text;
pub(crate) use static_calls::stand_ins;
pub(crate) use symbols::{matching_symbols, narrow};
pub(crate) use waypoints::{Course, Obstacle};

use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function, Target};
use crate::debuginfo::dwarf::{DieRef, SourceLine, View};
use crate::formats::symbols::SdtMarker;
use crate::lang::source_name;
use crate::probe::spec::{BpftraceProbe, Named, Point, Position, ProbeSpec, Trigger};

/// One place for a probe.
#[derive(Clone)]
pub(crate) struct Site<'a> {
    pub(crate) binary: Arc<Binary<'a>>,
    pub(crate) address: LinkAddress,
    /// The function that the spec named, or else the one that holds the site. An explicit offset
    /// may run past the named function; [`Site::holder`] allows for that.
    pub(crate) function: Option<Function<'a>>,
    pub(crate) route: Route<'a>,
    /// Which entry of its function it is at, if the spec named a function or an address.
    pub(crate) entry: Option<Entry>,
    /// For an exit, the function that it leaves. The site itself may be in a cold part of that.
    pub(crate) leaves: Option<Function<'a>>,
    /// The default event name, before it is made legal for tracefs. Until then, `f+0x8` can still
    /// be told from a function that is named `f_0x8`.
    pub(crate) event: String,
    pub(crate) findings: Vec<Finding>,
}

/// How a spec led to a site.
#[derive(Clone, Debug)]
pub(crate) enum Route<'a> {
    /// It is the entry of a function that was named.
    Function,
    /// It is the entry of one of the functions that an IFUNC's resolver picks from.
    IfuncImplementation,
    /// The spec gave an offset or an address.
    Offset,
    /// It is an entry of this inlined copy.
    Inlined(DieRef),
    /// It is the start of a source line.
    Line {
        line: SourceLine,
        /// Which of the statements at the address it is. This is `None` if the site has been moved.
        view: Option<View>,
        /// The instance of the function that the line is in.
        function: Option<DieRef>,
        is_inlined: bool,
    },
    /// It is a return or a tail call.
    Exit,
    SdtMarker(SdtMarker<'a>),
}

impl<'a> Site<'a> {
    /// A site in whichever function holds the address.
    fn new(
        binary: &Arc<Binary<'a>>,
        address: LinkAddress,
        route: Route<'a>,
        event: String,
    ) -> Self {
        Self::in_function(binary, binary.function_at(address), address, route, event)
    }

    pub(crate) fn in_function(
        binary: &Arc<Binary<'a>>,
        function: Option<Function<'a>>,
        address: LinkAddress,
        route: Route<'a>,
        event: String,
    ) -> Self {
        Self {
            binary: binary.clone(),
            address,
            function,
            route,
            entry: None,
            leaves: None,
            event,
            findings: Vec::new(),
        }
    }

    /// Whether it is the entry of a real function that the spec named.
    pub(crate) fn is_function_entry(&self) -> bool {
        matches!(self.route, Route::Function | Route::IfuncImplementation)
    }

    /// How a spec would name it.
    fn place(&self) -> String {
        match &self.function {
            Some(function) => function.place(self.address),
            None => self.address.to_string(),
        }
    }

    /// Whether its function was folded into another, and the debug info at this address describes
    /// only the variables of that other function.
    pub(crate) fn has_others_variables(&self) -> bool {
        if !matches!(self.route, Route::Function | Route::Offset | Route::Exit) {
            return false;
        }
        let (Some(function), Ok(dwarf)) = (&self.function, self.binary.dwarf()) else {
            return false;
        };
        let Some(&described) = dwarf.functions_at(self.address).first() else {
            return false;
        };

        !dwarf.is_function_of(described, source_name(&function.name()))
            && exact::folded_with(&self.binary, function).is_some()
    }

    /// The function that holds the site.
    pub(crate) fn holder(&self) -> Option<Function<'a>> {
        let named = match &self.function {
            Some(function) if function.range.contains(&self.address) => function,
            _ => return self.binary.function_at(self.address),
        };

        // A label inside a function is not a function of its own.
        if let Some(label) = named.symbol
            && label.size == 0
            && let Some(outer) = self.binary.symbols().containing(self.address)
            && outer.size > 0
            && outer.address < label.address
        {
            return Some(self.binary.function_of(outer));
        }

        Some(named.clone())
    }
}

/// What one spec means.
#[derive(Default)]
pub(crate) struct Resolution<'a> {
    pub(crate) sites: Vec<Site<'a>>,
    /// What the user should know about the spec as a whole.
    pub(crate) notes: Vec<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct Resolver<'t, 'a> {
    pub(crate) target: &'t Target<'a>,
    pub(crate) entry: EntryChoice,
    /// Whether inlined copies get sites too.
    pub(crate) inlines: bool,
}

impl<'a> Resolver<'_, 'a> {
    /// Parses a spec. That needs the target, since a symbol's name may look like spec syntax.
    pub(crate) fn parse(&self, text: &str) -> Result<ProbeSpec, Finding> {
        if let Some(probe) = BpftraceProbe::in_spec(text)
            && !self.has_own_meaning(&probe)
        {
            return Err(Finding::error(Code::BadSpec, probe.explanation()));
        }

        ProbeSpec::parse(text, |name| {
            !self.target.main.symbols().named(name).is_empty()
        })
    }

    /// Whether what looks like bpftrace's provider is a function, a module, a group of events or
    /// the start of a symbol's name.
    fn has_own_meaning(&self, probe: &BpftraceProbe<'_>) -> bool {
        let BpftraceProbe { prefix, rest, .. } = *probe;
        let target = self.target;
        let is_function = |name: &str| {
            let symbols = target.main.symbols().named(name);
            symbols.iter().any(|symbol| symbol.is_code())
        };
        let running = target.running.as_ref();

        is_function(prefix)
            || is_function(&format!("{prefix}:{rest}"))
            || target.binaries(Some(prefix), None).is_ok()
            || running.is_some_and(|running| running.schema(prefix, rest).is_some())
    }

    /// Finds at least one site, or says why there is none.
    pub(crate) fn resolve(&self, spec: &ProbeSpec) -> Result<Resolution<'a>, Finding> {
        // A wrong debug file that the user named is an error, even if this spec does not need it.
        let main = &self.target.main;
        if main.locator.search.debug_file.is_some()
            && let Some(wrong) = main.wrong_debug_file()
        {
            return Err(wrong);
        }

        let mut notes = Vec::new();
        let mut sites = match &spec.point {
            Point::Marker { provider, name } => self.markers(provider, name)?,
            Point::Address { module, address } => {
                let site = self.address(module.as_deref(), *address)?;
                if spec.trigger == Trigger::Exit {
                    self.exits_of_address(site, &mut notes)?
                } else {
                    vec![site]
                }
            }
            Point::Named(named) => self.named_or_system_call(named, spec.trigger, &mut notes)?,
        };

        // The `%` becomes `_` when the name is made legal, which gives perf's `f__return`.
        let suffix = match spec.trigger {
            Trigger::Reach => "",
            Trigger::Return => "%_return",
            Trigger::Exit => "%_exit",
        };
        for site in &mut sites {
            site.event.push_str(suffix);
        }

        Ok(Resolution { sites, notes })
    }

    /// The events of a system call keep the name that the spec gave, so that a condition or a
    /// script that names them works on every machine.
    fn named_or_system_call(
        &self,
        named: &Named,
        trigger: Trigger,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Site<'a>>, Finding> {
        let Some(call) = self.system_call(named) else {
            return self.named(named, trigger, notes);
        };

        notes.push(call.note);
        let mut sites = self.named(&call.named, trigger, notes)?;
        for site in &mut sites {
            site.event = site.event.replacen(&call.named.name, &named.name, 1);
        }
        Ok(sites)
    }

    /// Looks a name up in each binary that may have it. A refusal in one counts only if no other
    /// has a site.
    fn named(
        &self,
        named: &Named,
        trigger: Trigger,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Site<'a>>, Finding> {
        let binaries = self
            .target
            .binaries(named.module.as_deref(), Some(&named.name))?;
        let mut sites = Vec::new();
        let mut first_refusal = None;

        for binary in &binaries {
            let found = match &named.position {
                Position::Entry => self.functions(binary, named, trigger, notes),
                Position::Offset { bytes, size } => self.offsets(binary, named, *bytes, *size),
                Position::Line(_) | Position::Pattern(_) => self.lines(binary, named),
            };
            match found {
                Ok(found) => sites.extend(found),
                Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
            }
        }

        if !sites.is_empty() {
            return Ok(sites);
        }

        let refusal =
            first_refusal.unwrap_or_else(|| missing::explain(&binaries[0], named, self.inlines));

        // What was asked for may be in the part of the DWARF that cannot be read.
        Err(match binaries.iter().find_map(|each| each.dwarf_damage()) {
            Some(damage) => refusal.reworded(format!("{}; {}", refusal.cause(), damage.message)),
            None => refusal,
        })
    }
}
