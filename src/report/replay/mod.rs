//! Reads the hits of an earlier trace, so that it can be asked new questions.
//!
//! A file is read once, line by line, so it may be a pipe and of any size. `json` or `script`
//! makes its lines into hits, and `outlet` passes on those that meet the condition. A line that is
//! no hit is counted and skipped, since a file may be cut off, or have been copied from a console.

mod account;
mod filter;
mod json;
mod lines;
mod outlet;
mod script;

use std::io::BufRead;
use std::ops::ControlFlow;
use std::path::Path;

use account::no_spans;
pub use account::{Account, Item, Losses, Skipped};
use lines::{Lines, MAX_LINE_WITH_TREE};
use outlet::{Flow, Outlet, Stop};

use super::saved;
use crate::base::error::{Error, Result};
use crate::event::Condition;
use crate::probe::spec;

/// Which of a file's hits are wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'w> {
    /// Conditions on the saved fields, written as in a spec. A hit must meet all of them.
    pub conditions: &'w [String],
    /// Whether to give only the spans that stay open. The file must have both ends of its spans.
    pub unmatched: bool,
}

/// Passes the events and the hits of a file to `each`, until that breaks. `path` is only for
/// messages.
pub fn replay(
    input: impl BufRead,
    path: &Path,
    wanted: Wanted<'_>,
    mut each: impl FnMut(Item<'_>) -> ControlFlow<()>,
) -> Result<Account> {
    let conditions = wanted
        .conditions
        .iter()
        .map(|text| spec::parse_condition(text))
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(|problem| Error::input(format!("in the condition, {}", problem.cause())))?;
    let condition = (!conditions.is_empty()).then_some(Condition::All(conditions));

    let mut outlet = Outlet::new(condition, &mut each);
    if let Err(Stop::Failed(error)) = read(Lines::new(input), path, wanted, &mut outlet) {
        return Err(error);
    }

    // An empty file is what a trace without hits leaves.
    if !outlet.has_events() && outlet.account.skipped.count > 0 {
        return Err(Error::file(
            path,
            "it has no hits to replay; give the hits of a trace in JSON, or all that a script \
             printed",
        ));
    }
    Ok(outlet.finish())
}

/// The first line that is a hit or a script's note tells which kind of file this is.
fn read(
    mut lines: Lines<impl BufRead>,
    path: &Path,
    wanted: Wanted<'_>,
    outlet: &mut Outlet<'_>,
) -> Flow {
    let unreadable = |error| Error::unreadable(path, error);
    let mut json = saved::Reader::new();
    let mut script = None;
    let mut number = 0;
    let mut flow = Ok(());

    while flow.is_ok()
        && let Some(line) = lines.next().map_err(unreadable)?
    {
        number += 1;
        if script.is_none() && !outlet.has_events() && script::is_of_script(&line.text) {
            script = Some(script::Reader::new(wanted.unmatched));
        }

        flow = match &mut script {
            Some(script) => script.read(&line, number, outlet),
            None if line.text.trim_start().is_empty() => Ok(()),
            None if wanted.unmatched && line.text.starts_with('{') => Err(no_spans().into()),
            None if line.has_huge_tree => Err(tree_too_large(number).into()),
            None => json::read(&mut json, &line.text, number, outlet),
        };
    }

    match script {
        Some(script) => script.finish(flow, outlet),
        None => flow,
    }
}

fn tree_too_large(line: u64) -> Error {
    const MIB: usize = 1 << 20;

    Error::input(format!(
        "line {line} has a tree or steps of more than the limit of {} MiB; take that line out, or \
         record fewer levels",
        MAX_LINE_WITH_TREE / MIB
    ))
}
