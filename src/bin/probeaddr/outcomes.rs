//! Tells the user what became of their specs: what was refused, and what to beware of.
//!
//! A glob can have thousands of sites, so only the first few findings of a kind are shown, and
//! the rest are counted.

use std::collections::{BTreeMap, HashSet};
use std::io;

use probeaddr::report::count;
use probeaddr::{Code, Definition, ExcerptLine, Finding, Outcome, Probe, printable};

use crate::messages::{self, Colour, Palette};

/// How many findings or sites of one kind a spec shows.
const SHOWN: usize = 3;

/// A warning that has been printed.
#[derive(PartialEq, Eq, Hash)]
struct Said<'o> {
    message: &'o str,
    /// `None` for a warning about the whole file, which is printed once for all specs.
    spec: Option<&'o str>,
}

pub fn accepted<'o>(
    outcomes: impl IntoIterator<Item = &'o Outcome>,
) -> impl Iterator<Item = &'o Probe> {
    let probes = outcomes.into_iter().flat_map(|outcome| &outcome.probes);
    probes.filter(|probe| probe.definition.is_some())
}

pub fn definitions(outcomes: &[Outcome]) -> Vec<&Definition> {
    outcomes.iter().flat_map(Outcome::definitions).collect()
}

/// Prints the errors, the warnings and the notes of each spec.
pub fn explain_problems<'o>(outcomes: impl IntoIterator<Item = &'o Outcome>) {
    let mut said = HashSet::new();

    for outcome in outcomes {
        if let Some(failure) = &outcome.failure {
            messages::finding(&outcome.spec, failure);
        }
        print_refusals(outcome);
        print_warnings(outcome, &mut said);
        print_notes(outcome);
    }
}

pub fn print_notes(outcome: &Outcome) {
    for note in &outcome.notes {
        messages::note(&format!("{}: {note}", outcome.spec));
    }
}

/// Prints the warnings of a spec's accepted sites.
fn print_warnings<'o>(outcome: &'o Outcome, said: &mut HashSet<Said<'o>>) {
    let mut by_code = BTreeMap::<Code, Vec<&Finding>>::new();

    for warning in accepted([outcome]).flat_map(|probe| &probe.findings) {
        let is_about_spec = warning.code != Code::Unverified;
        let is_new = said.insert(Said {
            message: &warning.message,
            spec: Some(outcome.spec.as_str()).filter(|_| is_about_spec),
        });

        if is_new {
            by_code.entry(warning.code).or_default().push(warning);
        }
    }

    for (code, warnings) in by_code {
        let shown = if outcome.probes.len() == 1 {
            warnings.len()
        } else {
            SHOWN
        };

        for warning in warnings.iter().take(shown) {
            messages::finding(&outcome.spec, warning);
        }
        if warnings.len() > shown {
            messages::warning(&format!(
                "{}: and {} more; --format json has them all [{code}]",
                outcome.spec,
                warnings.len() - shown
            ));
        }
    }
}

/// Prints why sites were refused: in full if the spec has no other site, and else in one line.
fn print_refusals(outcome: &Outcome) {
    let refused: Vec<_> = outcome
        .probes
        .iter()
        .filter(|probe| probe.definition.is_none())
        .collect();
    if refused.is_empty() {
        return;
    }

    let spec = &outcome.spec;
    let sites = count(outcome.probes.len(), "site");

    if outcome.is_ok() {
        messages::warning(&format!(
            "{spec}: left out {} of {sites}: {}; --explain says why",
            refused.len(),
            counted_by_code(&refused)
        ));
        return;
    }

    let mut said = HashSet::new();
    for probe in refused.iter().take(SHOWN) {
        for error in errors(probe) {
            if said.insert(&error.message) {
                messages::finding(spec, error);
            }
        }
        messages::print(&excerpt(&probe.excerpt, Palette::of(&io::stderr())));
    }

    if refused.len() > SHOWN {
        messages::error(&format!(
            "{spec}: none of its {sites} can be probed: {}",
            counted_by_code(&refused)
        ));
    }
}

fn errors(probe: &Probe) -> impl Iterator<Item = &Finding> {
    probe.findings.iter().filter(|finding| finding.is_error())
}

/// Returns a text such as `2 blacklisted (do_int3, notify_die), 1 notrace (f)`.
fn counted_by_code(refused: &[&Probe]) -> String {
    let mut by_code = BTreeMap::<Code, Vec<&Probe>>::new();
    for probe in refused {
        let first_error = errors(probe).next();
        let code = first_error.map_or(Code::Unaddressable, |error| error.code);
        by_code.entry(code).or_default().push(probe);
    }

    let mut parts = Vec::new();
    for (code, probes) in by_code {
        let first_probes = probes.iter().take(SHOWN);
        let mut examples: Vec<_> = first_probes.map(|probe| location(probe)).collect();
        if probes.len() > SHOWN {
            examples.push("...".into());
        }
        parts.push(format!("{} {code} ({})", probes.len(), examples.join(", ")));
    }
    parts.join(", ")
}

/// Returns a site as `symbol+0xOFFSET`, or else as its address.
pub fn location(probe: &Probe) -> String {
    match (&probe.symbol, probe.offset, probe.address) {
        (Some(symbol), Some(0), _) => symbol.clone(),
        (Some(symbol), Some(offset), _) => format!("{symbol}+{offset:#x}"),
        (_, _, Some(address)) => address.to_string(),
        (_, _, None) => "?".into(),
    }
}

/// Returns the disassembly around a site, with arrows to the instructions that matter.
pub fn excerpt(lines: &[ExcerptLine], palette: Palette) -> String {
    let width = lines.iter().map(|line| line.text.len()).max().unwrap_or(0);
    let mut text = String::new();

    for line in lines {
        let offset = format!("+{:#x}", line.offset);
        let instruction = printable(&line.text);
        let mut row = format!("    {} {offset:>7}  {instruction:width$}  ", line.address);

        if !line.marks.is_empty() {
            let marks: Vec<_> = line.marks.iter().map(ToString::to_string).collect();
            row.push_str(&palette.paint(Colour::Cyan, &format!("<- {}", marks.join(", "))));
        }

        text.push_str(row.trim_end());
        text.push('\n');
    }
    text
}
