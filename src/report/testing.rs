//! Made-up hits and stacks for the tests of the reports.

use std::io;
use std::time::Duration;

use super::events::{Events, Field, Role};
use crate::base::address::LinkAddress;
use crate::event::EventName;
use crate::trace::Stack;
use crate::tracefs::{Hit, Value};
use crate::unwind::{End, Frame};

/// Returns a hit of thread 7, which is named `app`.
pub(super) fn hit(event: &str, fields: &[(&str, Value)]) -> Hit {
    Hit {
        comm: "app".into(),
        pid: 7,
        process: Some(7),
        cgroup: None,
        cpu: 0,
        time: Duration::ZERO,
        event: EventName {
            group: "probe".into(),
            name: event.into(),
        },
        location: String::new(),
        arguments: fields
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect(),
        names: vec![String::new(); fields.len()],
        cut: Vec::new(),
        is_undecided: false,
        is_span: false,
        call: None,
        count: 1,
    }
}

/// Returns a frame whose address follows from its function's name.
pub(super) fn frame(function: &str) -> Frame {
    Frame {
        address: LinkAddress(crc32fast::hash(function.as_bytes()).into()),
        dso: Some("/bin/app".into()),
        symbol: Some(function.into()),
        offset: Some(4),
        is_inlined: false,
        is_guess: false,
        source: None,
    }
}

/// Returns a complete stack. The innermost function comes first.
pub(super) fn stack(functions: &[&str]) -> Stack {
    Stack {
        frames: functions.iter().map(|function| frame(function)).collect(),
        end: End::Complete,
        serial: None,
    }
}

/// Returns the events that have such hits.
pub(super) fn events_of(hits: &[&Hit]) -> Events {
    let mut events = Events::default();

    for hit in hits {
        let fields = hit.arguments.iter().map(|(name, value)| Field {
            name: name.clone(),
            is_number: value.number().is_some(),
            is_untyped: false,
            role: match name.as_str() {
                "t" | "latency" => Role::Latency,
                _ => Role::Plain,
            },
            enumerators: Vec::new(),
            labels: None,
        });
        events.fields.insert(hit.event.clone(), fields.collect());
    }

    events
}

/// Returns what a report writes.
pub(super) fn text_of(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}
