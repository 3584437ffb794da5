//! One site, from its checks to its definition.

use std::mem::take;

use super::follow::{Followed, ReturnMethod, advise_trace_for_exit, follow_to_exit, return_method};
use super::{Detail, Options};
use crate::base::architecture::Architecture;
use crate::base::finding::{Code, Finding, Severity};
use crate::binary::Target;
use crate::event::{
    AttachPoint, BOOT_GROUP, Definition, Destination, EventNamer, Fetch, Field, Fingerprint, Kind,
    Meaning, Mechanism, Moment, Runner, Selection, Waypoints, legal_group,
};
use crate::probe::arguments::{Fetcher, move_past_prologue};
use crate::probe::attach::{attach, fingerprint};
use crate::probe::check::{Checker, check_build, check_live_patch};
use crate::probe::resolve::{Route, Site};
use crate::probe::spec::{Argument, Operand, ProbeSpec, Trigger};
use crate::{LinkAddress, Remedy};

/// The refusals that another offset in the same function may avoid.
const OFFSET_REFUSALS: &[Code] = &[
    Code::OutsideFunction,
    Code::NotCode,
    Code::MidInstruction,
    Code::Instruction,
    Code::AtomicSequence,
    Code::PatchedSite,
];

/// A site that has been checked, with the parts of its definition.
pub(super) struct Draft<'a> {
    /// Its `findings` hold everything that has been found so far.
    pub(super) site: Site<'a>,
    pub(super) trigger: Trigger,
    /// `None` if the kernel cannot be told about this site.
    attach_point: Option<AttachPoint>,
    /// Where the kernel will put a kprobe, if that is known exactly.
    pub(super) landing: Option<LinkAddress>,
    fields: Vec<Field>,
    selection: Selection,
    /// For a traced return probe: where the return address is at the function's entry.
    caller_at_entry: Option<Fetch>,
    waypoints: Option<Waypoints>,
    fingerprint: Option<Fingerprint>,
    pub(super) group: String,
    /// The event's name, before it is made legal and unique.
    pub(super) requested_name: String,
    /// Set by [`Self::define`], if the site is accepted.
    pub(super) definition: Option<Definition>,
    /// Whether its offset was refused, so that the code around it is worth showing.
    pub(super) shows_code: bool,
}

impl<'a> Draft<'a> {
    /// Checks a site, and works out how to attach to it and fetch its values.
    pub(super) fn new(
        target: &Target<'a>,
        checker: &mut Checker<'_, 'a>,
        mut site: Site<'a>,
        spec: &ProbeSpec,
        options: &Options,
    ) -> Self {
        move_to_values(target, &mut site, spec, options.detail);

        // The findings are kept apart until the end, since the steps below borrow the site.
        let mut findings = take(&mut site.findings);
        let resolver = options.resolver(target);
        let mut waypoints = None;
        let mut call_entry = None;

        let has_choice_of_method = options.destination == Destination::Trace
            && spec.trigger == Trigger::Return
            && site.binary.mechanism == Mechanism::Uprobe;
        let method = if has_choice_of_method {
            return_method(resolver, checker, &site)
        } else {
            ReturnMethod::Uretprobe(None)
        };
        match method {
            ReturnMethod::Exits(entry, followed) => {
                findings.extend(followed.warnings);
                waypoints = Some(followed.waypoints);
                call_entry = Some(*entry);
            }
            ReturnMethod::Uretprobe(warning) => {
                findings.extend(checker.findings(&site, spec.trigger));
                findings.extend(warning);
            }
        }
        if let Some(function) = &site.leaves {
            call_entry = Some(resolver.start_of_calls(&site, function));
        }

        findings.extend(check_build(target, &site));
        findings.extend(check_live_patch(target, &site));

        // `loop-entry` already says that the count is off, and why.
        if findings.iter().any(|each| each.code == Code::LoopEntry) {
            findings.retain(|each| each.code != Code::Inexact);
        }
        if options.unchecked {
            turn_into_warnings(&mut findings);
        }

        let mut draft = Self {
            group: group(&site, spec, options.destination),
            requested_name: spec.event.clone().unwrap_or_else(|| take(&mut site.event)),
            site,
            trigger: spec.trigger,
            attach_point: None,
            landing: None,
            fields: Vec::new(),
            selection: Selection::default(),
            caller_at_entry: None,
            waypoints,
            fingerprint: None,
            definition: None,
            shows_code: false,
        };
        draft.find_attach_point(target, &mut findings);
        draft.fetch_fields(
            target,
            spec,
            call_entry.as_ref(),
            options.destination,
            &mut findings,
        );
        if let Some(entry) = &call_entry
            && draft.is_exit_that_needs_entry()
        {
            let followed = follow_to_exit(resolver, checker, entry, &draft.site);
            draft.pair_exit(followed, &mut findings);
        }
        if !has_choice_of_method && draft.is_uretprobe_that_needs_entry(spec) {
            advise_trace_for_exit(resolver, checker, &draft.site, &mut findings);
        }
        if options.destination == Destination::Script {
            draft.take_fingerprint(target, &mut findings);
        }
        if !options.destination.cuts_strings_to_length() {
            draft.warn_of_unterminated_strings(&mut findings);
        }

        draft.site.findings = findings;
        draft
    }

    fn find_attach_point(&mut self, target: &Target<'a>, findings: &mut Vec<Finding>) {
        let attachment = match attach(target, &self.site, self.trigger) {
            Ok(attachment) => attachment,
            Err(refusal) => {
                // A site that is refused for being outside the code needs no second refusal.
                let is_not_code = |each: &Finding| each.is_error() && each.code == Code::NotCode;
                if !findings.iter().any(is_not_code) {
                    findings.push(refusal);
                }
                return;
            }
        };

        let (earliest, latest) = attachment.landing.into_inner();
        findings.extend(attachment.doubt);
        if self.waypoints.is_none() {
            findings.extend(self.site.missed_calls(target, self.trigger, latest));
        }

        self.attach_point = Some(attachment.point);
        if earliest == latest && self.site.binary.mechanism == Mechanism::Kprobe {
            self.landing = Some(earliest);
        }
    }

    /// `call_entry` is where the call begins, if its end is seen by probes on the exits.
    fn fetch_fields(
        &mut self,
        target: &Target<'a>,
        spec: &ProbeSpec,
        call_entry: Option<&Site<'a>>,
        destination: Destination,
        findings: &mut Vec<Finding>,
    ) {
        let fetcher = Fetcher::new(target, &self.site, self.trigger).entered_at(call_entry);
        if destination == Destination::Trace && self.trigger == Trigger::Return {
            self.caller_at_entry = fetcher.caller_at_entry();
        }

        let (fields, selection, about_fields) = fetcher.fields(spec, destination);
        self.fields = fields;
        self.selection = selection;
        findings.extend(about_fields);
    }

    fn is_exit_that_needs_entry(&self) -> bool {
        let mut moments = self.fields.iter().map(|field| field.moment);
        self.trigger == Trigger::Exit && moments.any(|moment| moment != Moment::Hit)
    }

    /// The spec is asked too, since a refused `$latency` leaves no field.
    fn is_uretprobe_that_needs_entry(&self, spec: &ProbeSpec) -> bool {
        let is_latency = |value: &Argument| value.operand == Operand::Latency;
        let is_from_entry = |field: &Field| field.moment != Moment::Hit;

        self.trigger == Trigger::Return
            && self.site.binary.mechanism == Mechanism::Uprobe
            && (spec.values().iter().any(is_latency) || self.fields.iter().any(is_from_entry))
    }

    fn pair_exit(&mut self, followed: Result<Followed, Finding>, findings: &mut Vec<Finding>) {
        let followed = match followed {
            Ok(followed) => followed,
            Err(refusal) => return findings.push(refusal),
        };

        // The reader sees whether a conditional exit is taken.
        findings.retain(|each| each.code != Code::ConditionalExit);
        findings.extend(followed.warnings);
        self.waypoints = Some(followed.waypoints);
    }

    fn take_fingerprint(&mut self, target: &Target<'a>, findings: &mut Vec<Finding>) {
        let Some(attach_point) = &mut self.attach_point else {
            return;
        };

        match fingerprint(target, &self.site, attach_point) {
            Ok(fingerprint) => self.fingerprint = Some(fingerprint),
            Err(refusal) => findings.push(refusal),
        }
    }

    /// A string of Go or Rust has a length and no NUL, but the kernel reads up to a NUL.
    fn warn_of_unterminated_strings(&self, findings: &mut Vec<Finding>) {
        for (index, field) in self.fields.iter().enumerate() {
            if field.length.is_some() {
                findings.push(Finding::doubtful_value(format!(
                    "{} has no NUL at its end, so the kernel shows what follows it too; \
                     cut it to its length, as --trace does",
                    field.name_at(index)
                )));
            }
        }
    }

    pub(super) fn is_accepted(&self) -> bool {
        !self.site.findings.iter().any(Finding::is_error)
    }

    pub(super) fn kind(&self) -> Kind {
        Kind::new(self.site.binary.mechanism, self.trigger == Trigger::Return)
    }

    /// If the site is refused for its offset, adds the nearest good offset to the refusal.
    pub(super) fn suggest_other_offset(&mut self, checker: &mut Checker<'_, 'a>) {
        let is_about_offset =
            |each: &Finding| each.is_error() && OFFSET_REFUSALS.contains(&each.code);
        let Some(index) = self.site.findings.iter().position(is_about_offset) else {
            return;
        };

        self.shows_code = true;
        if let Some(clause) = checker.nearest_good(&self.site, self.trigger) {
            let refusal = &mut self.site.findings[index];
            *refusal = refusal.reworded(format!("{}; {clause}", refusal.cause()));
        }
    }

    /// If the site is a refused implementation of an IFUNC, returns a note that says so. It may be
    /// the very one that the program runs.
    pub(super) fn note_on_refused_implementation(
        &self,
        checker: &mut Checker<'_, 'a>,
    ) -> Option<String> {
        if self.is_accepted() || !matches!(self.site.route, Route::IfuncImplementation) {
            return None;
        }

        let name = self.site.function.as_ref()?.name();
        let note = format!("the event never fires on a processor that picks {name}");
        match checker.nearest_good(&self.site, self.trigger) {
            Some(clause) => Some(format!("{note}; {clause}")),
            None => Some(note),
        }
    }

    /// For a return probe, returns the start of the function whose return address it replaces.
    pub(super) fn return_probed_function(&self) -> Option<LinkAddress> {
        if self.trigger != Trigger::Return {
            return None;
        }
        Some(self.site.holder()?.range.start)
    }

    /// Warns about `$caller` in a function that has a return probe in the same batch.
    pub(super) fn warn_if_caller_is_replaced(&mut self, return_probed: &[LinkAddress]) {
        let is_caller = |field: &Field| field.meaning == Meaning::ReturnAddress;

        if self.fields.iter().any(is_caller)
            && let Some(function) = self.site.holder()
            && return_probed.contains(&function.range.start)
        {
            let warning = Finding::doubtful_value(
                "$caller may be a trampoline, since a return probe on this function replaces its \
                 return address",
            );
            self.site.findings.push(warning.with(Remedy::Trace));
        }
    }

    /// Names an accepted site's event and makes its definition. The site is refused after all if
    /// the destination cannot express that.
    pub(super) fn define(&mut self, namer: &mut EventNamer, destination: Destination) {
        if !self.is_accepted() {
            return;
        }
        let Some(attach_point) = self.attach_point.take() else {
            return;
        };

        let arch = Architecture(self.site.binary.arch);
        let kind = self.kind();
        let fields = take(&mut self.fields);
        let selection = take(&mut self.selection);
        let event = namer.name(&self.group, &self.requested_name, kind, &fields, &selection);

        let definition = Definition {
            selection,
            caller_at_entry: self.caller_at_entry.take(),
            waypoints: self.waypoints.take(),
            is_exit: self.trigger == Trigger::Exit,
            runner: self.runner(destination),
            fingerprint: self.fingerprint.take(),
            ..Definition::new(arch, kind, event, attach_point, fields)
        };
        match definition.text(destination) {
            Ok(_) => self.definition = Some(definition),
            Err(refusal) => self.site.findings.push(refusal),
        }
    }

    /// Only spans need to know, and they come from a trace or a script.
    fn runner(&self, destination: Destination) -> Runner {
        let binary = &self.site.binary;
        let may_have_spans = matches!(destination, Destination::Trace | Destination::Script);
        let is_program = binary.mechanism == Mechanism::Uprobe;
        if !may_have_spans || !is_program || !binary.is_go_code(self.site.address) {
            return Runner::Thread;
        }

        // A script does not record the goroutine.
        if destination == Destination::Script {
            return Runner::Goroutine(None);
        }

        let function = self.site.function.as_ref();
        let has_register = function.is_some_and(|function| binary.has_go_register_abi(function));

        let facts = binary.facts();
        let register = facts.goroutine_register.filter(|_| has_register);
        Runner::Goroutine(register.and_then(|register| facts.tracefs_name(register)))
    }

    /// Warns if the event did not get the name that the user chose for it.
    pub(super) fn warn_if_renamed(&mut self, chosen: &str) {
        let Some(definition) = &self.definition else {
            return;
        };

        let name = &definition.event().name;
        if name != chosen {
            let message = format!(
                "an earlier spec's {chosen} has other fields, so this is {name}; \
                 give each its own name"
            );
            let warning = Finding::warning(Code::Renamed, message);
            self.site.findings.push(warning);
        }
    }
}

/// Moves a site past its function's prologue, if the wanted values are in place only after it.
fn move_to_values<'a>(target: &Target<'a>, site: &mut Site<'a>, spec: &ProbeSpec, detail: Detail) {
    if detail == Detail::Variables {
        let all_variables = Argument {
            name: None,
            operand: Operand::Variables,
            cast: None,
        };
        move_past_prologue(target, site, spec.trigger, &[all_variables]);
    } else {
        move_past_prologue(target, site, spec.trigger, &spec.values());
    }
}

/// Implements [`Options::unchecked`].
fn turn_into_warnings(findings: &mut [Finding]) {
    for finding in findings {
        // This refusal stays. Without a function's code, there is no exit to put a probe on.
        if finding.code != Code::NoDebugInfo {
            finding.severity = Severity::Warning;
        }
    }
}

/// Picks the event's group. The defaults are those of `perf probe`.
fn group(site: &Site<'_>, spec: &ProbeSpec, destination: Destination) -> String {
    if destination == Destination::Bootconfig {
        return BOOT_GROUP.into();
    }
    if let Some(chosen) = &spec.group {
        return chosen.clone();
    }

    match (&site.route, site.binary.mechanism) {
        (Route::SdtMarker(marker), _) => legal_group(&format!("sdt_{}", marker.provider)),
        (_, Mechanism::Kprobe) => "probe".into(),
        (_, Mechanism::Uprobe) => {
            let file_name = site.binary.file_name();
            let stem = file_name.split('.').next().unwrap_or_default();
            legal_group(&format!("probe_{stem}"))
        }
    }
}
