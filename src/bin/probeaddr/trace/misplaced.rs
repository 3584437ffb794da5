//! Notices a spec that was looked for in the kernel, but is meant for the traced program.
//!
//! A command and --attach say whose hits are shown, and not where the probes go. That is easy to
//! overlook, and the refusal alone speaks only of the kernel.

use std::path::PathBuf;

use probeaddr::{Destination, Detail, Outcome, Remedy, Store, Target, TargetOptions};

use crate::args::Args;
use crate::job::Job;
use crate::messages;

/// Prints a note for each refused spec that the traced program, or one of its libraries, has.
pub fn note_specs_of_program(job: &Job<'_>, outcomes: &[Outcome]) {
    let args = job.args;
    let names_a_file = args.target.live
        || args.target.file().is_some()
        || args.sections.is_some()
        || job.positional_file.is_some();

    let refused = outcomes.iter().filter(|outcome| !outcome.is_ok());
    let specs: Vec<_> = refused.map(|outcome| outcome.spec.as_str()).collect();
    if names_a_file || specs.is_empty() {
        return;
    }

    // The specs are refused either way, so a program that cannot be read only means no note.
    let Some(program) = traced_program(args) else {
        return;
    };
    let store = Store::new();
    let mut target_options = TargetOptions::default();
    target_options.search = args.search();
    let Ok(target) = Target::open(&store, &program, &target_options) else {
        return;
    };

    let options = job.options(Destination::Trace, Detail::Plain);
    for outcome in probeaddr::plan(&target, &specs, &options) {
        let file = match outcome.failure.map(|failure| failure.remedy) {
            None if !outcome.probes.is_empty() => program.display().to_string(),
            Some(Some(Remedy::NameLibrary(library))) => library,
            _ => continue,
        };

        let advice = if specs.len() == outcomes.len() {
            format!("give `-x {file}`")
        } else {
            format!("put `-x {file}` before it, and --live before the kernel's specs")
        };
        messages::note(&format!(
            "{}: no file is named, so it was looked for in the running kernel; \
             {file} has it, so {advice}",
            outcome.spec
        ));
    }
}

/// The program that the command starts, or that the process of --attach runs.
fn traced_program(args: &Args) -> Option<PathBuf> {
    match args.command.first() {
        Some(program) => Some(program.into()),
        None => std::fs::read_link(format!("/proc/{}/exe", args.tracing.attach?)).ok(),
    }
}
