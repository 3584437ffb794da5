//! `file.c:N`, `func:N` and `func;pattern`: the sites of source lines.
//!
//! `line_scopes.rs` finds the rows of the line table that a name covers. This file picks the lines
//! that the spec wants, and groups their rows by real function. `exact/` then picks the rows that
//! start an execution of each line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::exact::{Body, LineInstance, Starts, Statement, folded_with};
use super::line_scopes::LineScope;
use super::source::source_text;
use super::{Resolver, Route, Site};
use crate::Remedy;
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::base::glob::Glob;
use crate::base::text;
use crate::binary::Binary;
use crate::debuginfo::dwarf::{LineSite, SourceFile};
use crate::lang::display_name;
use crate::probe::spec::{Named, Position};

/// What is known of one real function. It is worked out once, and serves all of its lines.
struct Analysis {
    body: Body,
    /// The warning that the function is folded with another.
    folding: Option<Finding>,
}

impl Analysis {
    fn of(binary: &Binary<'_>, start: LinkAddress, file: &SourceFile) -> Option<Self> {
        let function = binary.function_at(start)?;

        Some(Self {
            body: Body::new(binary, &function, file)?,
            folding: folded_with(binary, &function),
        })
    }
}

impl<'a> Resolver<'_, 'a> {
    /// The sites of a spec that gives a line number or a pattern.
    pub(super) fn lines(
        &self,
        binary: &Arc<Binary<'a>>,
        named: &Named,
    ) -> Result<Vec<Site<'a>>, Finding> {
        let may_be_wanted = |line| match named.position {
            Position::Line(wanted) => line == wanted,
            _ => true,
        };

        let mut sites = Vec::new();
        let mut first_refusal = None;
        for scope in &self.line_scopes(binary, named, may_be_wanted)? {
            match wanted_lines(binary, scope, named) {
                Ok(lines) => {
                    let is_wanted = |line| lines.contains(&line);
                    sites.extend(self.line_sites(binary, scope, &named.name, is_wanted));
                }
                Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
            }
        }

        if sites.is_empty() {
            return Err(first_refusal.unwrap_or_else(|| {
                Finding::error(Code::NotFound, "that line has code only in inlined copies")
                    .with(Remedy::AllowInlines)
            }));
        }

        // To the user, the function's start is line 0, on whichever line its code begins.
        if named.position == Position::Line(0) {
            for site in &mut sites {
                site.event = format!("{}:L0", named.name);
            }
        }
        Ok(sites)
    }

    /// The sites of some of a scope's lines. `name` is the function's or the file's, as given.
    pub(crate) fn line_sites(
        &self,
        binary: &Arc<Binary<'a>>,
        scope: &LineScope<'a>,
        name: &str,
        wanted: impl Fn(u32) -> bool,
    ) -> Vec<Site<'a>> {
        let mut rows: Vec<_> = scope
            .sites
            .iter()
            .filter(|row| wanted(row.line.number) && (self.inlines || !row.is_inlined))
            .collect();
        rows.sort_by_key(|row| (row.line.number, row.address, row.function.is_none()));

        let mut analyses = FxHashMap::default();
        let mut sites = Vec::new();
        for rows_of_line in rows.chunk_by(|a, b| a.line.number == b.line.number) {
            let event = event_name(binary, scope, name, rows_of_line);

            let mut of_line = Vec::new();
            for (start, rows) in by_real_function(binary, rows_of_line) {
                let analysis = analyses
                    .entry(start)
                    .or_insert_with(|| Analysis::of(binary, start, &scope.file));
                of_line.extend(self.sites_in_function(binary, analysis.as_ref(), &rows, &event));
            }

            of_line.sort_by_key(|site| site.address);
            of_line.dedup_by_key(|site| site.address);
            sites.append(&mut of_line);
        }

        sites
    }

    /// The sites of one line in one real function, from its `is_stmt` rows there.
    fn sites_in_function(
        &self,
        binary: &Arc<Binary<'a>>,
        analysis: Option<&Analysis>,
        rows: &[&LineSite<'a>],
        event: &str,
    ) -> Vec<Site<'a>> {
        // Where no function is known, there is no flow graph. The first row is the best guess.
        let Some(Analysis { body, folding }) = analysis else {
            return Vec::from_iter(self.line_site(binary, rows, statement_of(rows[0]), event));
        };

        let line = rows[0].line.number;
        let first_line = rows
            .iter()
            .filter_map(|row| row.function_line)
            .max()
            .unwrap_or(line);
        let Starts { places, doubt } =
            body.line_starts(line, first_line, &by_instance(binary, rows));

        let mut sites: Vec<_> = places
            .into_iter()
            .filter_map(|start| self.line_site(binary, rows, start, event))
            .collect();

        // The first site carries the warnings for all of them.
        if let Some(first) = sites.first_mut() {
            if let Some(cause) = doubt {
                first
                    .findings
                    .push(cause.warning("the line's executions", &first.place()));
            }
            first.findings.extend(folding.clone());
        }
        sites
    }

    /// The site at one start of a line. Returns `None` if it is in an instance of the function that
    /// none of `rows` belongs to, such as an inlined copy that the user has excluded.
    fn line_site(
        &self,
        binary: &Arc<Binary<'a>>,
        rows: &[&LineSite<'a>],
        start: Statement,
        event: &str,
    ) -> Option<Site<'a>> {
        let row = match rows.iter().find(|row| statement_of(row) == start) {
            Some(row) => row,
            // In LLVM's code, a line need not start at one of its `is_stmt` rows.
            None => {
                let holders = binary.dwarf().ok()?.functions_at(start.address);
                rows.iter()
                    .find(|row| row.function.is_some_and(|die| holders.contains(&die)))?
            }
        };

        // The route depends on whether the entry rule moves the site, so it is filled in after.
        let mut site = self.source_site(binary, start.address, Route::Offset, event.into());
        site.route = Route::Line {
            line: row.line.clone(),
            view: if site.address == start.address {
                Some(start.view)
            } else {
                None
            },
            function: row.function,
            is_inlined: row.is_inlined,
        };
        Some(site)
    }
}

fn statement_of(row: &LineSite<'_>) -> Statement {
    Statement {
        address: row.address,
        view: row.view,
    }
}

/// The default event name for a line, from its rows.
///
/// A line may be counted from its function or from the top of its file. Both kinds end up as
/// `name_L12`, but they must not share an event, so until then they have different separators.
fn event_name(
    binary: &Binary<'_>,
    scope: &LineScope<'_>,
    name: &str,
    rows: &[&LineSite<'_>],
) -> String {
    let line = rows[0].line.number;
    if let Some(declared) = scope.declared {
        return format!("{name}:L{}", line.saturating_sub(declared));
    }

    // The spec names a file, but the event is named after the function that has the line.
    if let Some(function) = rows.iter().find_map(|row| row.function_name) {
        let without_template_arguments = function.split('<').next().unwrap_or(function);
        return format!("{without_template_arguments}@L{line}");
    }
    match binary.symbols().containing(rows[0].address) {
        Some(symbol) => format!("{}@L{line}", display_name(symbol.name)),
        None => format!("{name}@L{line}"),
    }
}

/// Groups rows by the start of their real function. A row in no function makes a group of its own.
fn by_real_function<'r, 'a>(
    binary: &Binary<'a>,
    rows: &[&'r LineSite<'a>],
) -> BTreeMap<LinkAddress, Vec<&'r LineSite<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &row in rows {
        let start = binary.main_part_at(row.address).unwrap_or(row.address);
        groups.entry(start).or_default().push(row);
    }

    groups
}

/// Groups the rows of one line by the instance of the function that they are in.
fn by_instance(binary: &Binary<'_>, rows: &[&LineSite<'_>]) -> Vec<LineInstance> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        groups
            .entry(row.function)
            .or_default()
            .push(statement_of(row));
    }

    let mut instances = Vec::new();
    for (function, statements) in groups {
        let ranges = match (binary.dwarf(), function) {
            (Ok(dwarf), Some(function)) => dwarf.ranges(function),
            _ => Vec::new(),
        };
        instances.push(LineInstance { statements, ranges });
    }

    instances
}

/// The lines with code that a spec's number or pattern picks.
fn wanted_lines(
    binary: &Binary<'_>,
    scope: &LineScope<'_>,
    named: &Named,
) -> Result<BTreeSet<u32>, Finding> {
    match &named.position {
        Position::Pattern(pattern) => matching_lines(binary, scope, &named.name, pattern),
        // The line of the declaration may have no code, and stands for the function's start.
        Position::Line(0) if scope.declared.is_some() => {
            Ok(scope.with_code.first().copied().into_iter().collect())
        }
        Position::Line(number) => Ok([numbered_line(scope, &named.name, *number)?].into()),
        Position::Entry | Position::Offset { .. } => Ok(BTreeSet::new()),
    }
}

/// The lines whose source matches a glob. White space is ignored, as it is by `perf probe`.
fn matching_lines(
    binary: &Binary<'_>,
    scope: &LineScope<'_>,
    name: &str,
    pattern: &str,
) -> Result<BTreeSet<u32>, Finding> {
    // This matches any text, so it needs no source.
    if pattern.chars().all(|c| c == '*') {
        return Ok(scope.with_code.clone());
    }

    let Some(source) = source_text(binary, &scope.file) else {
        let cause = format!(
            "a pattern needs the source, and {} is missing",
            scope.file.path.display()
        );
        return Err(Finding::error(Code::NotFound, cause).with(Remedy::NameSourceTree));
    };

    let without_spaces = |text: &str| text.split_whitespace().collect::<String>();
    let glob = Glob::plain(&without_spaces(pattern));

    let mut found = BTreeSet::new();
    for &number in &scope.with_code {
        if let Some(index) = number.checked_sub(1)
            && let Some(line) = source.get(index as usize)
            && glob.matches(&without_spaces(line))
        {
            found.insert(number);
        }
    }

    if found.is_empty() {
        let message = format!(
            "no line of {name} with code matches `{pattern}`; a pattern must match a whole line, \
             so try `*` around it"
        );
        return Err(Finding::error(Code::NotFound, message));
    }
    Ok(found)
}

/// The line in the file that `name:number` means. If it has no code, the error suggests the nearest
/// lines that have.
fn numbered_line(scope: &LineScope<'_>, name: &str, number: u32) -> Result<u32, Finding> {
    let base = scope.declared.unwrap_or(0);
    let line = base.saturating_add(number);
    if scope.with_code.contains(&line) {
        return Ok(line);
    }

    let above = scope.with_code.range(..line).next_back();
    let below = scope.with_code.range(line..).next();
    let as_spec = |near: &u32| format!("{name}:{}", near.saturating_sub(base));
    let nearest = text::list(above.into_iter().chain(below).map(as_spec), "or");

    // The user may have given the line's number in the file.
    let hint = if scope.declared.is_some() && scope.with_code.contains(&number) {
        " (after a function, lines count from its declaration)"
    } else {
        ""
    };

    let owner = if base == 0 { "its own" } else { name };
    let message = format!(
        "line {line} of {} has no code of {owner}{hint}; try {nearest}",
        scope.file.shown
    );
    Err(Finding::error(Code::NotFound, message))
}
