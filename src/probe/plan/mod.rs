//! The main job: from specs to checked probes.
//!
//! A batch goes through three stages. Each spec is resolved to sites, and each site is checked,
//! which gives a [`Draft`]. The accepted drafts are then named together, so that their events do
//! not clash. Last, each draft becomes the [`Probe`] that the caller sees. The first and last
//! stages run in parallel.

mod across;
mod describe;
mod draft;
mod existing;
mod follow;
mod functions;
mod lines;
mod options;
mod probe;
mod repeats;
mod roots;

pub use across::plan_across;
use draft::Draft;
use existing::as_existing_event;
pub use functions::{ListedFunction, list_functions};
pub use lines::{ListedLine, Listing, list_lines};
pub use options::{Detail, Options};
pub use probe::{Explanation, InlineFrame, Outcome, Probe};
use rayon::prelude::*;
use repeats::Repeats;

use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::base::text::count;
use crate::binary::Target;
use crate::event::{Destination, EventNamer};
use crate::lang::NameQuery;
use crate::probe::check::Checker;
use crate::probe::spec::{Point, Position, ProbeSpec};

/// A spec whose sites have been found and checked.
struct DraftedSpec<'s, 'a> {
    spec: &'s ProbeSpec,
    drafts: Vec<Draft<'a>>,
    /// Becomes [`Outcome::notes`].
    notes: Vec<String>,
}

/// Resolves and checks each spec. They are one batch, whose event names do not clash.
pub fn plan(target: &Target<'_>, specs: &[impl AsRef<str>], options: &Options) -> Vec<Outcome> {
    let resolver = options.resolver(target);
    let parsed: Vec<_> = specs
        .iter()
        .map(|text| resolver.parse(text.as_ref()))
        .collect();

    plan_parsed(target, specs, &parsed, options)
}

/// Like [`plan`], for specs that are parsed already. `parsed` has one entry for each of `texts`.
pub(crate) fn plan_parsed(
    target: &Target<'_>,
    texts: &[impl AsRef<str>],
    parsed: &[Result<ProbeSpec, Finding>],
    options: &Options,
) -> Vec<Outcome> {
    let mut namer = EventNamer::default();
    let mut outcomes = plan_named(target, texts, parsed, options, &mut namer);

    claim_existing_events(&mut outcomes, &mut namer);
    outcomes
}

/// Plans the specs of one target, and has `namer` name their probes.
fn plan_named(
    target: &Target<'_>,
    texts: &[impl AsRef<str>],
    parsed: &[Result<ProbeSpec, Finding>],
    options: &Options,
    namer: &mut EventNamer,
) -> Vec<Outcome> {
    // A tree's planner is given every root, and judges a repeated one itself.
    let repeats = Repeats::among(texts, |first, second| {
        options.tree.is_none() && parsed[first] == parsed[second]
    });
    let originals = repeats.originals.iter();
    let (texts, parsed): (Vec<_>, Vec<_>) = originals
        .map(|&position| (texts[position].as_ref(), &parsed[position]))
        .unzip();

    prepare_debug_info(target, &parsed, options);

    let mut batch = check_all(target, parsed, |checker, spec| match spec {
        Ok(spec) if options.tree.is_some() => draft_root(target, checker, spec, options),
        Ok(spec) => draft_spec(target, checker, spec, options),
        Err(finding) => Err(finding.clone()),
    });

    define_events(&mut batch, namer, options.destination);

    let marks = options.tree.as_ref().map(|tree| {
        let drafts = batch.iter_mut().flatten().flat_map(|each| &mut each.drafts);
        roots::plan_marks(target, drafts, options, tree)
    });

    let with_texts = texts.into_iter().zip(batch).collect();
    let mut outcomes = map_all(
        with_texts,
        || (),
        |(), (text, drafted)| outcome(target, text, drafted, options),
    );

    for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_ok()) {
        outcome.marks = marks.clone();
    }
    repeats.spread(outcomes)
}

/// This comes last, since an existing event gives way to every probe of the batch.
fn claim_existing_events(outcomes: &mut [Outcome], namer: &mut EventNamer) {
    for outcome in outcomes {
        if let Some(existing) = &outcome.existing
            && let Err(clash) = namer.claim(&existing.shown_as, &outcome.spec)
        {
            outcome.existing = None;
            outcome.failure = Some(clash);
        }
    }
}

/// Applies `work` to each item, and keeps their order. Each thread gets its own state from `init`.
/// A large batch uses all cores, while a few items start no threads.
fn map_all<T: Send, State, R: Send>(
    items: Vec<T>,
    init: impl Fn() -> State + Sync + Send,
    work: impl Fn(&mut State, T) -> R + Sync + Send,
) -> Vec<R> {
    const FEW: usize = 8;

    if items.len() > FEW {
        return items.into_par_iter().map_init(init, work).collect();
    }

    let mut state = init();
    items
        .into_iter()
        .map(|item| work(&mut state, item))
        .collect()
}

/// [`map_all`], with a [`Checker`] for each thread.
fn check_all<'t, 'a, T: Send, R: Send>(
    target: &'t Target<'a>,
    items: Vec<T>,
    work: impl Fn(&mut Checker<'t, 'a>, T) -> R + Sync + Send,
) -> Vec<R> {
    map_all(items, || Checker::new(target), work)
}

/// Tells the DWARF reader how many names to expect, so that it can index the debug info once
/// instead of searching it for each.
fn prepare_debug_info(
    target: &Target<'_>,
    specs: &[&Result<ProbeSpec, Finding>],
    options: &Options,
) {
    let lookups = specs
        .iter()
        .copied()
        .flatten()
        .filter(|spec| searches_dwarf_by_name(spec, options))
        .count();

    // If there is no debug info, each spec that needs it will say so.
    if lookups > 1
        && let Ok(dwarf) = target.main.dwarf()
    {
        dwarf.expect_lookups(lookups);
    }
}

/// Whether a spec will look for a function by name in the main binary's DWARF.
fn searches_dwarf_by_name(spec: &ProbeSpec, options: &Options) -> bool {
    let Point::Named(named) = &spec.point else {
        return false;
    };
    if named.module.is_some() {
        return false;
    }

    match named.position {
        Position::Entry => options.inlines,
        // A name with a dot is a source file.
        Position::Line(_) | Position::Pattern(_) => !named.name.contains('.'),
        Position::Offset { .. } => false,
    }
}

/// Finds a spec's sites, and checks each.
fn draft_spec<'s, 'a>(
    target: &Target<'a>,
    checker: &mut Checker<'_, 'a>,
    spec: &'s ProbeSpec,
    options: &Options,
) -> Result<DraftedSpec<'s, 'a>, Finding> {
    /// A spec with more sites than this has its refusals counted, and not shown in full.
    const MAX_SITES_SHOWN_IN_FULL: usize = 3;

    let resolution = options.resolver(target).resolve(spec)?;
    let mut notes = resolution.notes;

    // A single site uses the caller's checker, which may have decoded its function already.
    let mut drafts = match <[_; 1]>::try_from(resolution.sites) {
        Ok([only]) => vec![Draft::new(target, checker, only, spec, options)],
        Err(sites) => check_all(target, sites, |checker, site| {
            Draft::new(target, checker, site, spec, options)
        }),
    };

    let accepted = drafts.iter().filter(|draft| draft.is_accepted()).count();
    if accepted > options.max_probes {
        return Err(too_many_sites(accepted, options.max_probes));
    }

    if accepted > 0 && accepted < drafts.len() && !is_glob(spec) {
        for draft in &drafts {
            notes.extend(draft.note_on_refused_implementation(checker));
        }
    }

    keep_inexact_warnings(&mut drafts);

    if drafts.len() <= MAX_SITES_SHOWN_IN_FULL {
        for draft in &mut drafts {
            draft.suggest_other_offset(checker);
        }
    }

    Ok(DraftedSpec {
        spec,
        drafts,
        notes,
    })
}

/// Drafts a spec as the root of a tree. It gets `$retval` too, if all its sites have one.
fn draft_root<'s, 'a>(
    target: &Target<'a>,
    checker: &mut Checker<'_, 'a>,
    spec: &'s ProbeSpec,
    options: &Options,
) -> Result<DraftedSpec<'s, 'a>, Finding> {
    let root = roots::as_root(spec, options.destination)?;
    let with_result = roots::with_result(&root);

    let preferred = with_result.as_ref().unwrap_or(&root);
    let mut drafted = draft_spec(target, checker, preferred, options)?;
    if with_result.is_some() && !drafted.drafts.iter().all(Draft::is_accepted) {
        drafted = draft_spec(target, checker, &root, options)?;
    }

    Ok(DraftedSpec {
        spec,
        drafts: drafted.drafts,
        notes: drafted.notes,
    })
}

fn too_many_sites(accepted: usize, limit: usize) -> Finding {
    let sites = count(accepted, "site", "sites");
    let message = format!("it has {sites}, more than the limit of {limit}");

    Finding::error(Code::TooManySites, message).with(Remedy::RaiseMaxProbes(accepted))
}

fn is_glob(spec: &ProbeSpec) -> bool {
    matches!(&spec.point, Point::Named(named) if NameQuery::new(&named.name).is_glob())
}

/// Moves the `inexact` warnings of refused sites to the first accepted one. They are about the
/// event's count of hits, so they must not disappear with a site that is left out.
fn keep_inexact_warnings(drafts: &mut [Draft<'_>]) {
    let mut warnings = Vec::new();
    for draft in drafts.iter_mut().filter(|draft| !draft.is_accepted()) {
        let findings = &mut draft.site.findings;
        warnings.extend(findings.extract_if(.., |finding| finding.code == Code::Inexact));
    }

    if let Some(first) = drafts.iter_mut().find(|draft| draft.is_accepted()) {
        first.site.findings.extend(warnings);
    }
}

/// Gives each accepted site its event name and its definition.
fn define_events(
    batch: &mut [Result<DraftedSpec<'_, '_>, Finding>],
    namer: &mut EventNamer,
    destination: Destination,
) {
    let accepted = || {
        let drafts = batch.iter().flatten().flat_map(|drafted| &drafted.drafts);
        drafts.filter(|draft| draft.is_accepted())
    };

    // The namer sees every name first, so that none depends on the order of the specs.
    for draft in accepted() {
        namer.announce(&draft.group, &draft.requested_name);
    }
    for draft in accepted() {
        namer.reserve(&draft.group, &draft.requested_name);
    }
    let return_probed: Vec<_> = accepted()
        .filter_map(Draft::return_probed_function)
        .collect();

    for DraftedSpec { spec, drafts, .. } in batch.iter_mut().flatten() {
        for draft in drafts.iter_mut() {
            // Only a trace keeps the return addresses that return probes replace.
            if destination != Destination::Trace {
                draft.warn_if_caller_is_replaced(&return_probed);
            }
            draft.define(namer, destination);
        }

        if let Some(chosen) = &spec.event
            && let Some(first) = drafts.iter_mut().find(|draft| draft.is_accepted())
        {
            first.warn_if_renamed(chosen);
        }
    }
}

/// Makes what the caller sees of one spec.
fn outcome<'a>(
    target: &Target<'a>,
    text: &str,
    drafted: Result<DraftedSpec<'_, 'a>, Finding>,
    options: &Options,
) -> Outcome {
    let mut outcome = Outcome {
        spec: text.trim().into(),
        probes: Vec::new(),
        existing: None,
        failure: None,
        notes: Vec::new(),
        marks: None,
    };

    match drafted {
        Ok(DraftedSpec { drafts, notes, .. }) => {
            outcome.notes = notes;
            outcome.probes = check_all(target, drafts, |checker, draft| {
                draft.into_probe(target, checker, options.detail)
            });
        }
        Err(failure) => match as_existing_event(target, text, failure, options) {
            Ok(_) if options.tree.is_some() => outcome.failure = Some(roots::not_a_function()),
            Ok(event) => outcome.existing = Some(event),
            Err(failure) => outcome.failure = Some(failure),
        },
    }
    outcome
}
