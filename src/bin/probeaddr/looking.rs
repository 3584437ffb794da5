//! What `-F` and `-V` show besides functions and variables: tracepoints, their fields, and types.
//!
//! `GROUP:EVENT` has the form of `MODULE:FUNCTION`, and a typedef's name that of a function. The
//! function always comes first, so such a spec gets here only once it has been found to be none.

use std::io::{self, Write};

use probeaddr::look::{self, EventPattern, Tracepoints, TypeQuery};
use probeaddr::{Code, EventName, Finding, printable};
use serde_json::json;

use crate::args::Format;
use crate::job::Job;
use crate::status::Status;
use crate::{json, layouts, messages, remedy};

/// Answers the specs of one command line.
pub struct Looker<'j, 'a> {
    pub job: &'j Job<'a>,
    pub format: Format,
}

/// Whether a spec has a keyword or a prefix that shows it to be no function.
pub fn is_explicit(spec: &str) -> bool {
    is_explicit_event(spec) || TypeQuery::parse(spec).is_some_and(|query| query.is_explicit())
}

pub fn is_explicit_event(spec: &str) -> bool {
    EventPattern::parse(spec).is_some_and(|pattern| pattern.is_explicit)
}

/// Whether a refusal leaves open that the spec means something other than a function. A glob for
/// a group, or a keyword, is a bad spec.
pub fn finds_no_function(failure: &Finding) -> bool {
    matches!(failure.code, Code::NotFound | Code::BadSpec)
}

impl Looker<'_, '_> {
    /// `-F GROUP:GLOB`. Returns `None` if the spec is still to be refused as a function.
    pub fn list_events(&self, spec: &str, out: &mut impl Write) -> io::Result<Option<Status>> {
        let events = match self.events(spec) {
            Ok((_, events)) => events,
            Err(status) => return Ok(status),
        };

        for event in events {
            let spec = event.to_string();
            match self.format {
                Format::Json => json::write_line(out, &event_in_json(&spec))?,
                Format::Address => {
                    messages::error("a tracepoint has no address; give --format text or json");
                    return Ok(Some(Status::Usage));
                }
                _ => writeln!(out, "{:40} # tracepoint", printable(&spec))?,
            }
        }
        Ok(Some(Status::Done))
    }

    /// Points to the tracepoints that a module of the same name hides, as with `ext4:*`.
    pub fn mention_hidden_events(&self, spec: &str) {
        if let Some(pattern) = EventPattern::parse(spec)
            && look::is_running_kernel(&self.job.target)
            && let Ok((_, events)) = self.read_events(&pattern)
            && !events.is_empty()
        {
            messages::note(&format!(
                "these are the module's functions; -F 'tracepoint:{spec}' lists the tracepoints"
            ));
        }
    }

    /// `-V` of an event or a type. `failure` says why it is no function, if it could have been one.
    /// Returns `None` if the spec is still to be refused for that reason.
    pub fn describe(
        &self,
        spec: &str,
        failure: Option<&Finding>,
        out: &mut impl Write,
    ) -> io::Result<Option<Status>> {
        if failure.is_some_and(|failure| !finds_no_function(failure)) {
            return Ok(None);
        }
        let Some(query) = TypeQuery::parse(spec) else {
            return self.describe_events(spec, out);
        };

        let found = match query.layouts(&self.job.target) {
            Ok(found) => found,
            Err(_) if failure.is_some() => return Ok(None),
            Err(finding) => return self.refuse(spec, &finding, out).map(Some),
        };

        if found.len() > 1 {
            messages::note(&format!("{} different types are named {spec}", found.len()));
        }
        for layout in &found {
            layouts::write(out, layout, self.format)?;
        }
        Ok(Some(Status::Done))
    }

    fn refuse(&self, spec: &str, finding: &Finding, out: &mut impl Write) -> io::Result<Status> {
        if self.format == Format::Json {
            let record = json!({"spec": spec, "ok": false, "findings": [json::finding(finding)]});
            json::write_line(out, &record)?;
        } else {
            messages::finding(spec, finding);
        }
        Ok(Status::Refused)
    }

    fn describe_events(&self, spec: &str, out: &mut impl Write) -> io::Result<Option<Status>> {
        let (tracepoints, events) = match self.events(spec) {
            Ok(found) => found,
            Err(status) => return Ok(status),
        };

        let mut status = Status::Done;
        for event in &events {
            match tracepoints.layout(event) {
                Ok(layout) => layouts::write(out, &layout, self.format)?,
                Err(error) => {
                    messages::error(&remedy::of_error(&error));
                    status = Status::Kernel;
                }
            }
        }
        Ok(Some(status))
    }

    /// The events that a spec matches. If there are none, this says why. The error is then the
    /// exit status, unless the spec is still to be refused as a function.
    fn events(&self, spec: &str) -> Result<(Tracepoints, Vec<EventName>), Option<Status>> {
        let pattern = EventPattern::parse(spec).ok_or(None)?;
        let is_live = look::is_running_kernel(&self.job.target);
        if !is_live && !pattern.is_explicit {
            return Err(None);
        }

        // With a module's name, the spec is more likely a misspelt function than a tracepoint.
        let is_of_module = !pattern.is_explicit && look::names_module(&self.job.target, spec);

        let (status, problem) = match is_live.then(|| self.read_events(&pattern)) {
            Some(Ok((_, events))) if events.is_empty() && is_of_module => return Err(None),
            Some(Err(error)) if is_of_module => {
                let cause = remedy::of_error(&error);
                messages::note(&format!("{spec}: no tracepoint was looked for: {cause}"));
                return Err(None);
            }
            Some(Ok((_, events))) if events.is_empty() => (
                Status::Refused,
                "no tracepoint matches; -F '*:*' lists them all".into(),
            ),
            Some(Ok(found)) => return Ok(found),
            Some(Err(error)) => (
                Status::Kernel,
                format!(
                    "the tracepoints cannot be read: {}",
                    remedy::of_error(&error)
                ),
            ),
            None => (
                Status::Refused,
                "only the running kernel lists its tracepoints; name no file".into(),
            ),
        };

        messages::error(&format!("{spec}: {problem}"));
        Err(pattern.is_explicit.then_some(status))
    }

    fn read_events(
        &self,
        pattern: &EventPattern,
    ) -> probeaddr::Result<(Tracepoints, Vec<EventName>)> {
        let tracepoints = Tracepoints::open(self.job.args.files.tracefs.as_deref())?;
        let events = tracepoints.matching(pattern)?;
        Ok((tracepoints, events))
    }
}

/// It has the fields of a function's record, so that one reader takes both.
fn event_in_json(spec: &str) -> serde_json::Value {
    json!({
        "spec": spec,
        "address": null,
        "local_entry": null,
        "ok": true,
        "findings": [],
        "tracepoint": true,
    })
}
