//! Lists a function's or a file's source, with the lines that can be probed.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::Options;
use crate::base::finding::{Code, Finding};
use crate::binary::Target;
use crate::probe::check::Checker;
use crate::probe::resolve::{Route, Site, source_text};
use crate::probe::spec::{Named, Point, Position, Trigger};

/// The lines of one function, or of one file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The function or the file, as a spec names it.
    pub name: String,
    /// The source file.
    pub file: String,
    /// Whether the source was found. If not, only the lines with code are listed.
    pub has_source: bool,
    /// The lines, in order.
    pub lines: Vec<ListedLine>,
}

/// One line of a [`Listing`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedLine {
    /// Its number in a spec. In a function, it counts from the declaration.
    pub number: u32,
    /// Its number in the file.
    pub number_in_file: u32,
    /// Its text.
    pub text: Option<String>,
    /// Whether a probe on it would be accepted.
    pub is_probeable: bool,
}

/// Lists `FUNCTION` or `FILE`. A suffix of `:FIRST`, `:FIRST-LAST` or `:FIRST+COUNT` picks a part.
pub fn list_lines(
    target: &Target<'_>,
    spec: &str,
    options: &Options,
) -> Result<Vec<Listing>, Finding> {
    let resolver = options.resolver(target);
    let (name, range) = split_range(spec.trim());
    let mut named = function_or_file(resolver.parse(name)?.point)?;

    // The lines of a system call are not in its entry function.
    let first_line = Named {
        position: Position::Line(0),
        ..named.clone()
    };
    if let Some(call) = resolver.system_call(&first_line) {
        named.name = call.named.name;
    }

    let binary = target
        .binaries(named.module.as_deref(), None)?
        .swap_remove(0);
    let scopes = resolver.line_scopes(&binary, &named, |line| range.contains(&line));

    // A listing has no place for a warning, and would show lost lines as having no code.
    if let Some(damage) = binary.dwarf_damage() {
        return Err(Finding::error(Code::NoDebugInfo, damage.message));
    }

    let mut checker = Checker::new(target);
    let mut listings = Vec::new();
    for scope in scopes? {
        // In a function, the user's line numbers count from its declaration.
        let base = scope.declared.unwrap_or(0);
        let is_wanted = |number_in_file: u32| range.contains(&(number_in_file - base));

        let sites = resolver.line_sites(&binary, &scope, name, is_wanted);
        let probeable = probeable_lines(&mut checker, sites);

        let source = source_text(&binary, &scope.file);
        let numbers = match &source {
            Some(source) => {
                let last_with_code = scope.with_code.last().copied();
                lines_of_scope(scope.declared, last_with_code, source.len() as u32).collect()
            }
            None => Vec::from_iter(scope.with_code.iter().copied()),
        };

        let line = |number: u32| ListedLine {
            number: number - base,
            number_in_file: number,
            text: source.as_ref().and_then(|source| line_text(source, number)),
            is_probeable: probeable.contains(&number),
        };
        let wanted = numbers.into_iter().filter(|&number| is_wanted(number));

        listings.push(Listing {
            name: name.into(),
            file: scope.file.shown.clone(),
            has_source: source.is_some(),
            lines: wanted.map(line).collect(),
        });
    }

    if listings.iter().all(|listing| listing.lines.is_empty()) {
        let message = format!(
            "{name} has no lines in that range; after a function, lines count from its declaration"
        );
        return Err(Finding::error(Code::NotFound, message));
    }
    Ok(listings)
}

/// Splits a spec into a name and a range of lines. Without a range, all lines are wanted.
fn split_range(spec: &str) -> (&str, RangeInclusive<u32>) {
    if let Some((name, suffix)) = spec.rsplit_once(':')
        && let Some(range) = parse_range(suffix)
    {
        return (name, range);
    }
    (spec, 0..=u32::MAX)
}

/// Parses `FIRST`, `FIRST-LAST` or `FIRST+COUNT`.
fn parse_range(text: &str) -> Option<RangeInclusive<u32>> {
    let number = |text: &str| text.parse::<u32>().ok();

    if let Some((first, last)) = text.split_once('-') {
        return Some(number(first)?..=number(last)?);
    }
    if let Some((first, count)) = text.split_once('+') {
        let first = number(first)?;
        let last = first.saturating_add(number(count)?.saturating_sub(1));
        return Some(first..=last);
    }
    Some(number(text)?..=u32::MAX)
}

fn function_or_file(point: Point) -> Result<Named, Finding> {
    match point {
        Point::Named(named) if named.position == Position::Entry => Ok(named),
        _ => Err(Finding::error(
            Code::BadSpec,
            "lines are listed for a function or a file, and perhaps a range, as in vfs_read:3-9",
        )),
    }
}

/// Returns the numbers of the lines that have at least one site that passes the checks.
fn probeable_lines<'a>(
    checker: &mut Checker<'_, 'a>,
    sites: impl IntoIterator<Item = Site<'a>>,
) -> BTreeSet<u32> {
    let mut probeable = BTreeSet::new();

    for site in sites {
        if let Route::Line { line, .. } = &site.route
            && !probeable.contains(&line.number)
        {
            let findings = checker.findings(&site, Trigger::Reach);
            if !findings.iter().any(Finding::is_error) {
                probeable.insert(line.number);
            }
        }
    }
    probeable
}

/// Returns the lines of a whole file, or of a function from its declaration to its last code.
fn lines_of_scope(
    declared: Option<u32>,
    last_with_code: Option<u32>,
    file_length: u32,
) -> RangeInclusive<u32> {
    match (declared, last_with_code) {
        (None, _) => 1..=file_length,
        (Some(first), None) => first..=first,
        (Some(first), Some(last)) => first..=last.min(file_length),
    }
}

fn line_text(source: &[String], number: u32) -> Option<String> {
    source.get(number.checked_sub(1)? as usize).cloned()
}
