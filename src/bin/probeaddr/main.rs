//! The `probeaddr` command. It reads the command line, calls the library and prints.
//!
//! [`args::Mode`] says what the user asked for, and each mode has a module of its own. Standard
//! output holds results only. All else goes through [`messages`] to standard error.

mod args;
mod complete;
mod decode;
mod definitions;
mod explain;
mod install;
mod job;
mod json;
mod kernel_info;
mod layouts;
mod listings;
mod looking;
mod manual;
mod messages;
mod outcomes;
mod remedy;
mod script;
mod signals;
mod status;
mod trace;
mod truncation;
mod unwind;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use probeaddr::Store;

use args::{Args, Mode, help};
use job::Job;
use status::{Failure, RunResult, Status};

/// mimalloc asks for huge pages. With glibc's allocator, page faults take a third of the time of
/// a look-up.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const OUTPUT_BUFFER_SIZE: usize = 64 << 10;

fn main() -> ExitCode {
    let has_arguments = std::env::args_os().len() > 1;
    if !has_arguments {
        _ = io::stderr().write_all(help::SUMMARY.as_bytes());
        return Status::Usage.into();
    }

    // Inputs are mapped, so one that shrinks raises SIGBUS. This turns that into an error message.
    truncation::catch();

    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_SIZE, io::stdout());
    let words: Vec<_> = std::env::args_os().collect();
    if words[1] == complete::FLAG {
        // A message would land in the middle of the line that the user is typing.
        _ = complete::answer(&words[2..], &mut out);
        return Status::Done.into();
    }

    let args = Args::read(&words);
    let result = run(&args, &mut out);
    let flushed = out.flush();

    conclude(result, flushed).into()
}

fn run(args: &Args, out: &mut impl Write) -> RunResult {
    args.check_tracing()?;

    // The store and the job are never freed. The process ends soon, and that unmaps their files
    // faster than we could.
    let store: &Store = Box::leak(Box::new(open_store(args)));
    let job = || Job::new(args, store).map(|job| &*Box::leak(Box::new(job)));

    match args.mode() {
        Mode::Summary => print(out, help::SUMMARY.as_bytes()),
        Mode::Help => print(out, help::full().as_bytes()),
        Mode::Completions(shell) => print(out, complete::script(shell).as_bytes()),
        Mode::Manual => manual::run(out),
        Mode::Unwind(recording) => unwind::run(args, store, recording, out),
        Mode::Decode(log) => decode::run(args, store, log, out),
        Mode::Replay(file) => trace::replay::run(args, file, out),
        Mode::Remove => install::remove(args),
        Mode::ListInstalled => install::list(args, out),
        Mode::Add => install::add(job()?, out),
        Mode::Definitions => definitions::run(job()?, out),
        Mode::Explain => explain::run(job()?, out),
        Mode::KernelInfo => kernel_info::run(job()?, out),
        Mode::ListFunctions => listings::functions(job()?, out),
        Mode::ListLines => listings::lines(job()?, out),
        Mode::ListVariables => listings::variables(job()?, out),
        Mode::Trace => trace::run(job()?, out),
    }
}

fn print(out: &mut impl Write, bytes: &[u8]) -> RunResult {
    out.write_all(bytes)?;
    Ok(Status::Done)
}

fn open_store(args: &Args) -> Store {
    match cache_directory() {
        Some(directory) if !args.files.no_cache => Store::with_cache(directory),
        _ => Store::new(),
    }
}

/// Returns our directory in the user's cache, by the XDG Base Directory Specification.
fn cache_directory() -> Option<PathBuf> {
    let absolute_path_in = |variable| {
        let path = PathBuf::from(std::env::var_os(variable)?);
        Some(path).filter(|path| path.is_absolute())
    };

    let caches = absolute_path_in("XDG_CACHE_HOME").or_else(|| {
        let home = absolute_path_in("HOME").filter(|home| home.is_dir())?;
        Some(home.join(".cache"))
    })?;
    Some(caches.join("probeaddr/derived"))
}

/// Reports what went wrong, if anything did, and returns the exit status.
fn conclude(result: RunResult, flushed: io::Result<()>) -> Status {
    let (status, written) = match result {
        Ok(status) => (status, flushed),
        // `Done` stands only if the error is a closed pipe. Any other becomes a failure below.
        Err(Failure::Output(error)) => (Status::Done, Err(error)),
        Err(Failure::Message(status, message)) => {
            messages::error(&message);
            return status;
        }
    };

    match written {
        // A reader such as `head` closes the pipe when it has seen enough, which is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            messages::error(&format!("cannot write the output: {error}"));
            Status::Usage
        }
        _ => status,
    }
}
