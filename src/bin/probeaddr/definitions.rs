//! The default mode, which prints the definition of each probe.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};

use probeaddr::{Destination, Detail, Probe, printable};

use crate::args::Format;
use crate::job::Job;
use crate::status::{RunResult, Status};
use crate::{json, messages, outcomes, script};

const FORMATS: [Format; 6] = [
    Format::Tracefs,
    Format::Address,
    Format::Json,
    Format::Bpftrace,
    Format::Bootconfig,
    Format::Sh,
];

pub fn run(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let format = job.args.format_among(&FORMATS)?;
    if format == Format::Json {
        return print_json(job, out);
    }
    if format == Format::Sh {
        return script::run(job, out);
    }

    // On a terminal, a comment after each line says why the probe goes there.
    let detail = if io::stdout().is_terminal() {
        Detail::Source
    } else {
        Detail::Plain
    };
    let outcomes = job.plan_shared(destination_of(format), detail);
    outcomes::explain_problems(outcomes.iter().copied());

    let accepted: Vec<&Probe> = outcomes::accepted(outcomes.iter().copied()).collect();
    if format == Format::Address && accepted.iter().any(|probe| probe.address.is_none()) {
        messages::error(
            "the symbol list hides its addresses; \
             read it as root, or use the tracefs format [unaddressable]",
        );
        return Ok(Status::Refused);
    }

    let status = Status::done_if(outcomes.iter().all(|outcome| outcome.is_ok()));
    if accepted.is_empty() || (status != Status::Done && !job.args.placing.keep_going) {
        return Ok(status);
    }

    print_lines(out, &accepted, format, detail)?;
    Ok(status)
}

fn destination_of(format: Format) -> Destination {
    match format {
        Format::Bpftrace => Destination::Bpftrace,
        Format::Bootconfig => Destination::Bootconfig,
        // An address is good even if the file's path cannot be written in a tracefs line.
        Format::Address => Destination::Install,
        _ => Destination::Tracefs,
    }
}

fn print_json(job: &Job<'_>, out: &mut impl Write) -> RunResult {
    let outcomes = job.plan(Destination::Filtered, Detail::Source);
    json::write_records(out, outcomes, job.target.architecture(), |_, _| {})?;

    // The records hold the findings, but not the notes.
    for outcome in outcomes {
        outcomes::print_notes(outcome);
    }
    Ok(Status::of(outcomes))
}

fn print_lines(
    out: &mut impl Write,
    probes: &[&Probe],
    format: Format,
    detail: Detail,
) -> io::Result<()> {
    let mut printed = HashSet::new();

    for probe in probes {
        let Some(line) = line_of(probe, format) else {
            continue;
        };

        // The kernel refuses a definition that it has already.
        if format != Format::Address && !printed.insert(line.clone()) {
            continue;
        }

        write!(out, "{line}")?;
        if detail == Detail::Source {
            write_comment(out, probe, format)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Returns a probe's line. Planning has refused any probe that the format cannot carry.
fn line_of(probe: &Probe, format: Format) -> Option<String> {
    if format == Format::Address {
        return Some(probe.address?.to_string());
    }

    let definition = probe.definition.as_ref()?;
    definition.text(destination_of(format)).ok()
}

fn write_comment(out: &mut impl Write, probe: &Probe, format: Format) -> io::Result<()> {
    let Some(reason) = &probe.reason else {
        return Ok(());
    };

    let opener = match format {
        Format::Bpftrace => "//",
        _ => "#",
    };
    write!(out, "  {opener} ")?;

    if let Some(address) = probe.address {
        write!(out, "{address}: ")?;
    }
    write!(out, "{}", printable(reason))
}
