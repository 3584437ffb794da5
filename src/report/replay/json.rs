//! Replays hits that were saved as JSON.

use super::outlet::{Flow, Outlet};
use crate::base::error::Error;
use crate::report::saved::{Line, Problem, Reader, VERSION};
use crate::tracefs::Call;

/// How a hit starts, unless some tool has reordered its fields.
const HIT_START: &str = "{\"comm\"";

/// A trace has only a few caveats, but any number of traces may have been joined.
const MAX_CAVEATS: usize = 100;

/// Takes in the line with this number. It has several hits if newlines have been lost.
pub(super) fn read(reader: &mut Reader, text: &str, number: u64, outlet: &mut Outlet<'_>) -> Flow {
    let mut next = Some(find_hit(text).unwrap_or(text));

    while let Some(text) = next {
        let (line, rest) = match Line::parse(text) {
            Ok(parsed) => parsed,
            Err(problem) => return skip(&problem, number, outlet),
        };

        take(reader, line, number, outlet)?;
        next = find_hit(rest.trim_start());
    }
    Ok(())
}

/// Drops any prompt, timestamp or escape sequence that has got in front of a hit.
fn find_hit(text: &str) -> Option<&str> {
    match text.starts_with('{') {
        true => Some(text),
        false => text.find(HIT_START).map(|start| &text[start..]),
    }
}

fn take(reader: &mut Reader, mut line: Line<'_>, number: u64, outlet: &mut Outlet<'_>) -> Flow {
    // What follows a trace's last hit is another trace, even if that has lost its first hit.
    let beginning = line.take_beginning();
    if beginning.is_some() || outlet.account.losses.has_ended() {
        outlet.account.losses.begin_trace();
    }

    if let Some(beginning) = beginning {
        for (name, fields) in beginning.events {
            outlet.learn(name, fields)?;
        }
        if let Some(start) = beginning.start {
            outlet.start(start)?;
        }
    }

    match line.lost {
        Some(lost) if line.last => outlet.account.losses.end_trace(lost),
        lost => outlet.account.losses.update(lost),
    }

    if outlet.account.caveats.len() < MAX_CAVEATS {
        outlet.account.caveats.append(&mut line.caveats);
    }

    let event = reader.read_event(&line);
    if let Some(fields) = outlet.fields_of(event).and_then(|known| line.retype(known)) {
        outlet.set_fields(event.clone(), fields)?;
    }

    let outcome = match outlet.fields_of(event) {
        Some(fields) => reader.read_hit(line, fields),
        None => {
            let fields = line.fields();
            outlet.learn(event.clone(), fields.clone())?;
            reader.read_hit(line, &fields)
        }
    };

    match outcome {
        Ok(()) => outlet.pass(&mut reader.hit, reader.stack.as_ref()),
        Err(problem) => skip(&problem, number, outlet),
    }
}

fn skip(problem: &Problem, number: u64, outlet: &mut Outlet<'_>) -> Flow {
    match problem {
        Problem::NotAHit => outlet.account.skipped.add(number),
        Problem::OtherFields => outlet.account.mismatched.add(number),
        Problem::TooDeep => {
            let message = format!(
                "line {number} has a tree deeper than the limit of {} levels, which no trace \
                 gives; take that line out",
                Call::MAX_DEPTH
            );
            return Err(Error::input(message).into());
        }
        Problem::TooNew(version) => {
            let message = format!(
                "line {number} is a saved hit of version {version}, and this probeaddr reads \
                 versions up to {VERSION}; use a newer one"
            );
            return Err(Error::input(message).into());
        }
    }
    Ok(())
}
