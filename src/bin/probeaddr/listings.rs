//! `-F`, `-L` and `-V`, which list functions, source lines and variables.

use std::io::{self, Write};

use probeaddr::{
    Destination, Detail, Finding, ListedFunction, Listing, Probe, VisibleVariable, printable,
};
use serde_json::{Value, json};

use crate::args::Format;
use crate::job::Job;
use crate::looking::{self, Looker};
use crate::status::{RunResult, Status};
use crate::{json, messages, outcomes};

pub fn functions(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let formats = [Format::Text, Format::Json, Format::Address];
    let format = job.args.format_among(&formats)?;
    let options = job.options(Destination::Tracefs, Detail::Plain);
    let looker = Looker { job, format };

    // Without a spec, every function is listed.
    let mut specs: Vec<_> = job.specs.iter().map(|spec| Some(spec.as_str())).collect();
    if specs.is_empty() {
        specs.push(None);
    }

    let mut status = Status::Done;
    for spec in specs {
        let text = spec.unwrap_or("*");
        if looking::is_explicit_event(text) {
            status = status.or(looker.list_events(text, out)?.unwrap_or(Status::Refused));
            continue;
        }

        match probeaddr::list_functions(&job.target, spec, &options) {
            Ok(functions) => {
                for function in &functions {
                    write_function(out, function, format)?;
                }
                looker.mention_hidden_events(text);
            }
            Err(finding) => {
                if looking::finds_no_function(&finding)
                    && let Some(of_events) = looker.list_events(text, out)?
                {
                    status = status.or(of_events);
                } else {
                    messages::finding(text, &finding);
                    status = Status::Refused;
                }
            }
        }
    }
    Ok(status)
}

fn write_function(
    out: &mut impl Write,
    function: &ListedFunction,
    format: Format,
) -> io::Result<()> {
    match (format, function.address) {
        (Format::Json, _) => json::write_line(out, &function_in_json(function)),
        (Format::Address, Some(address)) => writeln!(out, "{address}"),
        (Format::Address, None) => Ok(()),
        _ => write_function_as_spec(out, function),
    }
}

fn function_in_json(function: &ListedFunction) -> Value {
    let finding = function.finding.as_ref();

    json!({
        "spec": function.spec,
        "address": json::text(function.address),
        "local_entry": json::text(function.local_entry),
        "ok": !finding.is_some_and(Finding::is_error),
        "findings": finding.map(json::finding).as_slice(),
    })
}

/// Writes all but the name as a comment, so that the line can be given to --from.
fn write_function_as_spec(out: &mut impl Write, function: &ListedFunction) -> io::Result<()> {
    write!(out, "{:40} # ", printable(&function.spec))?;

    if let Some(address) = function.address {
        write!(out, "{address}  ")?;
    }
    if let Some(entry) = function.local_entry {
        write!(out, "local entry {entry}  ")?;
    }

    match &function.finding {
        Some(finding) => writeln!(out, "{}", finding.code.name()),
        None => writeln!(out, "ok"),
    }
}

pub fn lines(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let format = job.args.format_among(&[Format::Text, Format::Json])?;
    let options = job.options(Destination::Tracefs, Detail::Plain);

    let mut status = Status::Done;
    for spec in &job.specs {
        let listings = match probeaddr::list_lines(&job.target, spec, &options) {
            Ok(listings) => listings,
            Err(finding) => {
                messages::finding(spec, &finding);
                status = Status::Refused;
                continue;
            }
        };

        for listing in &listings {
            if !listing.has_source {
                messages::note(&format!(
                    "{} was not found, so its text is not shown; give its tree with --source",
                    listing.file
                ));
            }

            match format {
                Format::Json => write_lines_as_json(out, listing)?,
                _ => write_lines_as_text(out, listing)?,
            }
        }
    }
    Ok(status)
}

fn write_lines_as_json(out: &mut impl Write, listing: &Listing) -> io::Result<()> {
    for line in &listing.lines {
        let record = json!({
            "spec": format!("{}:{}", listing.name, line.number),
            "source": format!("{}:{}", listing.file, line.number_in_file),
            "ok": line.is_probeable,
            "text": line.text,
        });
        json::write_line(out, &record)?;
    }
    Ok(())
}

/// Writes the layout of `perf probe -L`, in which only the lines that can be probed have numbers.
fn write_lines_as_text(out: &mut impl Write, listing: &Listing) -> io::Result<()> {
    let function = listing.name.split('@').next().unwrap_or(&listing.name);
    let first_line = listing.lines.first().map_or(0, |line| line.number_in_file);
    writeln!(
        out,
        "<{}@{}:{first_line}>",
        printable(function),
        printable(&listing.file)
    )?;

    for line in &listing.lines {
        let number = if line.is_probeable {
            line.number.to_string()
        } else {
            String::new()
        };

        if let Some(text) = &line.text {
            let row = format!("{number:>7}  {}", printable(&expand_tabs(text)));
            writeln!(out, "{}", row.trim_end())?;
        } else if line.is_probeable {
            let file = printable(&listing.file);
            writeln!(out, "{number:>7}  {file}:{}", line.number_in_file)?;
        }
    }
    Ok(())
}

fn expand_tabs(line: &str) -> String {
    const TAB_STOP: usize = 8;

    let mut expanded = String::new();
    for character in line.chars() {
        if character == '\t' {
            let column = expanded.chars().count();
            expanded.push_str(&" ".repeat(TAB_STOP - column % TAB_STOP));
        } else {
            expanded.push(character);
        }
    }
    expanded
}

pub fn variables(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let format = job.args.format_among(&[Format::Text, Format::Json])?;
    let options = job.options(Destination::Install, Detail::Variables);
    let looker = Looker { job, format };
    let mut status = Status::Done;

    let (explicit, others): (Vec<_>, Vec<_>) = job
        .specs
        .iter()
        .partition(|spec| looking::is_explicit(spec));
    for spec in explicit {
        status = status.or(looker.describe(spec, None, out)?.unwrap_or(Status::Refused));
    }

    // What is no function may be an event or a type.
    let mut outcomes = Vec::new();
    for outcome in probeaddr::plan(&job.target, &others, &options) {
        let described = match &outcome.failure {
            Some(failure) => looker.describe(&outcome.spec, Some(failure), out)?,
            None => None,
        };
        match described {
            Some(of_spec) => status = status.or(of_spec),
            None => outcomes.push(outcome),
        }
    }

    let outcomes = &*outcomes.leak();
    let status = status.or(Status::of(outcomes));

    if format == Format::Json {
        json::write_records(out, outcomes, job.target.architecture(), add_variables)?;
        return Ok(status);
    }

    outcomes::explain_problems(outcomes);
    for probe in outcomes.iter().flat_map(|outcome| &outcome.probes) {
        if probe.definition.is_some() || !probe.variables.is_empty() {
            write_variables(out, probe)?;
        }
    }
    Ok(status)
}

fn write_variables(out: &mut impl Write, probe: &Probe) -> io::Result<()> {
    /// One long C++ type must not push every row off the screen.
    const MAX_COLUMN_WIDTH: usize = 60;

    let reason = probe.reason.as_deref().unwrap_or_default();
    let location = outcomes::location(probe);
    writeln!(out, "{}: {}", printable(&location), printable(reason))?;

    if probe.variables.is_empty() {
        return writeln!(out, "    (no variables)");
    }

    let column_width = |length: fn(&VisibleVariable) -> usize| {
        let longest = probe.variables.iter().map(length).max().unwrap_or(0);
        longest.min(MAX_COLUMN_WIDTH)
    };
    let type_width = column_width(|variable| variable.type_name.len());
    let name_width = column_width(|variable| variable.name.len());

    for variable in &probe.variables {
        let location = match &variable.location {
            Ok(location) => location.clone(),
            Err(problem) => format!("({problem})"),
        };
        writeln!(
            out,
            "    {:type_width$}  {:name_width$}  {}",
            printable(&variable.type_name),
            printable(&variable.name),
            printable(&location)
        )?;
    }
    Ok(())
}

fn add_variables(record: &mut Value, probe: &Probe) {
    let variables = probe.variables.iter().map(|variable| {
        json!({
            "name": variable.name,
            "type": variable.type_name,
            "parameter": variable.is_parameter,
            "location": variable.location.as_ref().ok(),
            "problem": variable.location.as_ref().err(),
        })
    });
    record["variables"] = variables.collect();
}
