//! Works out what the spec at the cursor may go on with, and in which file.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

use probeaddr::look::{self, EventPattern, Tracepoints};
use probeaddr::{Store, Target, printable};

use super::line::{CURSOR, Line, Quoting};
use crate::args::{Args, Format, Mode, Named};
use crate::job;

/// Nobody reads more candidates than this, and a shell is slow to take in a whole kernel's.
const MAX_CANDIDATES: usize = 1000;

/// What any function's spec may fetch, and what a return probe's may besides.
const SPECIAL_ARGUMENTS: [&str; 4] = ["$params", "$vars", "$comm", "$caller"];
const RETURN_ARGUMENTS: [&str; 2] = ["$retval", "$latency"];

/// The text that each candidate adds to what has been typed.
pub fn endings(line: &Line) -> Vec<String> {
    if line.typed.starts_with(['-', '.', '/', '~']) {
        return Vec::new();
    }
    let Some(mut args) = Args::read_unfinished(&line.words) else {
        return Vec::new();
    };
    let Some(file) = file_of_spec(&args, line) else {
        return Vec::new();
    };

    // A key press must not start a download.
    args.files.debuginfod = false;

    // Neither is freed, since the end of the process is faster.
    let args: &Args = Box::leak(Box::new(args));
    let store: &Store = Box::leak(Box::new(crate::open_store(args)));
    let Ok(target) = job::open_named(args, store, &file) else {
        return Vec::new();
    };
    let target = &*Box::leak(Box::new(target));

    let completer = Completer { args, target };
    match line.typed.trim_start().split_once(' ') {
        Some((point, rest)) => completer.argument_endings(without_event_name(point), rest),
        None => completer.point_endings(without_event_name(line.typed.trim_start())),
    }
}

/// Which file the word at the cursor is a spec for. Returns `None` if it is no spec.
fn file_of_spec(args: &Args, line: &Line) -> Option<Named> {
    let takes_specs = matches!(
        args.mode(),
        Mode::Definitions
            | Mode::Explain
            | Mode::ListFunctions
            | Mode::ListLines
            | Mode::ListVariables
            | Mode::Add
            | Mode::Trace
    );
    if !takes_specs {
        return None;
    }

    let (argument, index) = match args.positionals.iter().position(|word| word == CURSOR) {
        Some(index) => ("positionals", index),
        None => (
            "until",
            args.tracing.until.iter().position(|word| word == CURSOR)?,
        ),
    };

    let named = if let Some(sections) = &args.sections {
        sections
            .files
            .get(*sections.files_of(argument).get(index)?)?
            .clone()
    } else if let Some(module) = &args.target.module {
        Named::Module(module.clone())
    } else if let Some(file) = args.target.file() {
        Named::File(file.clone())
    } else if args.target.live {
        Named::RunningKernel
    } else {
        file_among_positionals(args, line)?
    };

    // To open a pipe would block the prompt, or take what was meant for the command.
    match &named {
        Named::File(path) | Named::Module(path) if path.exists() && !path.is_file() => None,
        _ => Some(named),
    }
}

fn file_among_positionals(args: &Args, line: &Line) -> Option<Named> {
    let Some((last, earlier @ [_, ..])) = args.positionals.split_last() else {
        return Some(Named::RunningKernel);
    };
    if last != CURSOR && !job::is_plainly_spec(last) {
        return Some(Named::File(last.into()));
    }

    if let Some(file) = earlier.iter().find(|word| Path::new(word).is_file()) {
        return Some(Named::File(file.into()));
    }

    // The last of several positionals is FILE, which the shell completes, unless it shows that it
    // is a spec.
    let is_spec = last != CURSOR
        || line.quoting != Quoting::None
        || job::is_plainly_spec(OsStr::new(&line.typed));
    is_spec.then_some(Named::RunningKernel)
}

/// Drops the `[GROUP:]EVENT=` that may come before a POINT.
fn without_event_name(word: &str) -> &str {
    match word.split_once('=') {
        Some((name, point)) if !name.contains("operator") => point,
        _ => word,
    }
}

struct Completer<'a> {
    args: &'a Args,
    target: &'a Target<'a>,
}

impl Completer<'_> {
    fn point_endings(&self, start: &str) -> Vec<String> {
        let mut names = look::function_names(self.target, start);

        // Among a program's functions, tracepoints would only be in the way.
        if (self.target.is_kernel_proper() || start.contains(':'))
            && let Some(tracepoints) = self.tracepoints()
        {
            let events = tracepoints.starting_with(start).unwrap_or_default();
            names.extend(events.into_iter().map(Cow::Owned));
        }

        if let Some((function, _)) = start.rsplit_once('%')
            && !function.is_empty()
        {
            names.extend(["return", "exit"].map(|word| format!("{function}%{word}").into()));
        }
        endings_among(names, start)
    }

    /// `rest` is all that follows the POINT, so it ends in an ARG or in a CONDITION.
    fn argument_endings(&self, point: &str, rest: &str) -> Vec<String> {
        let head = rest.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '$');
        let start = &rest[head.len()..];

        // A member, a type, a register, a symbol or a string is no variable.
        let is_in_string = !head.matches('"').count().is_multiple_of(2);
        if is_in_string || head.ends_with("->") || head.ends_with(['.', ':', '%', '@']) {
            return Vec::new();
        }

        let names = if start.starts_with('$') {
            let mut names = SPECIAL_ARGUMENTS.to_vec();
            if point.ends_with("%return") || point.ends_with("%exit") {
                names.extend(RETURN_ARGUMENTS);
            }
            names.into_iter().map(String::from).collect()
        } else {
            self.variables_or_fields(point)
        };
        endings_among(names.into_iter().map(Cow::Owned).collect(), start)
    }

    fn variables_or_fields(&self, point: &str) -> Vec<String> {
        let fields_of_event = || {
            let pattern = EventPattern::parse(point)?;
            let tracepoints = self.tracepoints()?;
            let event = tracepoints.matching(&pattern).ok()?.pop()?;

            let fields = tracepoints.layout(&event).ok()?.parts;
            Some(fields.into_iter().filter_map(|field| field.name).collect())
        };

        // A glob could mean reading all of the DWARF.
        if point.contains(['*', '?']) {
            return Vec::new();
        }
        fields_of_event().unwrap_or_else(|| look::variable_names(self.target, point))
    }

    /// The running kernel's tracepoints, if this command line can name one and they can be read.
    fn tracepoints(&self) -> Option<Tracepoints> {
        let is_live = look::is_running_kernel(self.target);
        let takes_events = match self.args.mode() {
            Mode::Trace => true,
            Mode::ListFunctions | Mode::ListVariables => is_live,
            _ => is_live && self.args.format == Some(Format::Sh),
        };

        if !takes_events {
            return None;
        }
        Tracepoints::open(self.args.files.tracefs.as_deref()).ok()
    }
}

/// What each name that begins with `start` adds to it, in order and within the limit.
fn endings_among(mut names: Vec<Cow<'_, str>>, start: &str) -> Vec<String> {
    // A name comes from a file, so it could hold a line break or an escape sequence.
    let is_one_word = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_graphic())
            || (!name.contains(char::is_whitespace) && printable(name) == name)
    };
    names.retain(|name| !name.is_empty() && name.starts_with(start) && is_one_word(name));

    // A shell inserts what all candidates have in common. The last name is kept with the first
    // ones, so that this is no more than all names have in common.
    if names.len() > MAX_CANDIDATES {
        let last = names.iter().max().cloned();
        names.select_nth_unstable(MAX_CANDIDATES - 1);
        names.truncate(MAX_CANDIDATES - 1);
        names.extend(last);
    }

    names.sort_unstable();
    names.dedup();
    names
        .iter()
        .map(|name| name[start.len()..].into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_list_has_no_more_in_common_than_the_whole() {
        let many = (0..2 * MAX_CANDIDATES).map(|number| format!("f_a{number}").into());
        let endings = endings_among(many.chain(["f_b".into()]).collect(), "f");

        assert_eq!(endings.len(), MAX_CANDIDATES);
        assert_eq!(endings[0], "_a0");
        assert_eq!(endings[MAX_CANDIDATES - 1], "_b");
    }
}
