//! `--trace`: install, stream hits, remove.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use probeaddr::tracefs::{Hit, Session, Tracefs, Value};
use probeaddr::{Destination, Detail};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, Signal};
use serde_json::json;

use crate::args::Format;
use crate::install::{Signals, definitions};
use crate::job::Job;
use crate::{Failure, Outcome, Status, report};

/// How long to wait for hits before looking at signals and at the command again.
const TICK: Duration = Duration::from_millis(50);
/// How long a command gets to end once it has been signalled.
const GRACE: Duration = Duration::from_secs(2);

pub fn run(job: &Job<'_>, out: &mut impl Write) -> Outcome {
    let format = job.args.format_among(&[Format::Text, Format::Json])?;
    let outcomes = job.plan(Destination::Install, Detail::Plain);
    let all_good = report::outcomes(outcomes);
    let definitions = definitions(outcomes);
    if definitions.is_empty() || !(all_good || job.args.keep_going) {
        return Ok(Status::Refused);
    }
    let tracefs = Tracefs::open(job.args.tracefs.as_deref())?;
    let signals = Signals::catch()?;
    let mut session = tracefs.trace(definitions.iter().copied(), || signals.received().is_some())?;
    let mut child = match job.args.command.split_first() {
        Some((program, arguments)) => {
            // What the command prints would break a stream of JSON.
            let output = if format == Format::Json { io::stderr().into() } else { Stdio::inherit() };
            Some(session.spawn(Command::new(program).args(arguments).stdout(output))?)
        }
        None => {
            session.start()?;
            report::note(&format!(
                "tracing {}; press Ctrl-C to stop",
                report::count(definitions.len(), "probe")
            ));
            None
        }
    };

    let mut print = |hits: Vec<Hit>| {
        hits.iter().try_for_each(|hit| write_hit(out, hit, format)).and_then(|()| out.flush())
    };
    let streamed = stream(&mut session, child.as_mut(), &signals, &mut print);
    let ended = child.map(|child| end(child, signals.received()));
    let rest = session.drain().map(&mut print);
    let totals = session.finish()?;
    report::note(&format!("{}, {} lost", report::count(totals.hits, "hit"), totals.lost));
    streamed?;
    rest??;
    Ok(match ended {
        Some(0) | None => Status::done_if(all_good),
        Some(code) => Status::Passed(code),
    })
}

fn stream(
    session: &mut Session,
    mut child: Option<&mut Child>,
    signals: &Signals,
    print: &mut impl FnMut(Vec<Hit>) -> io::Result<()>,
) -> Result<(), Failure> {
    while signals.received().is_none()
        && child.as_mut().is_none_or(|child| matches!(child.try_wait(), Ok(None)))
    {
        print(session.read(TICK)?)?;
        // Without hits there is no write to show that the reader has gone.
        let stdout = io::stdout();
        let mut output = [PollFd::new(&stdout, PollFlags::empty())];
        if rustix::event::poll(&mut output, Some(&Timespec::default())).is_ok()
            && output[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
        {
            return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
        }
    }
    Ok(())
}

/// Ends the command if it still runs, and returns its status as a shell would give it.
fn end(mut child: Child, signal: Option<i32>) -> u8 {
    let signal = signal.and_then(Signal::from_named_raw).unwrap_or(Signal::TERM);
    if matches!(child.try_wait(), Ok(None)) {
        _ = rustix::process::kill_process(Pid::from_child(&child), signal);
    }
    let deadline = Instant::now() + GRACE;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
        std::thread::sleep(TICK);
    }
    let status = child.try_wait().ok().flatten().unwrap_or_else(|| {
        report::warning(&format!(
            "the command has not ended on the signal, and still runs as process {}",
            child.id()
        ));
        ExitStatus::from_raw(signal.as_raw())
    });
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

fn write_hit(out: &mut impl Write, hit: &Hit, format: Format) -> io::Result<()> {
    if format != Format::Json {
        return writeln!(out, "{hit}");
    }
    let value = |value: &Value| match value {
        Value::Number(number) => serde_json::Number::from_i128(*number).into(),
        Value::Text(text) | Value::Other(text) => text.as_str().into(),
        _ => serde_json::Value::Null,
    };
    let arguments: serde_json::Map<_, _> =
        hit.arguments.iter().map(|(name, each)| (name.clone(), value(each))).collect();
    let record = json!({
        "comm": hit.comm, "pid": hit.pid, "cpu": hit.cpu, "time": hit.time.as_nanos() as u64,
        "group": hit.event.group, "event": hit.event.name, "location": hit.location, "args": arguments,
    });
    crate::json::line(out, &record)
}
