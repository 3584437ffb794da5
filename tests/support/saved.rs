//! Made-up saved hits, with trees and spans, for tests that need no guest.

use serde_json::{Value, json};

use super::{Run, command, run_with_input};

/// When the made-up traces begin, in nanoseconds: after 200 days, when a float has lost those.
pub const UPTIME: u64 = 200 * 86_400 * 1_000_000_000;

/// A call that returns 0. It starts so many nanoseconds into the trace.
pub fn call(function: &str, start: u64, latency: u64, calls: &[Value]) -> Value {
    json!({
        "function": function,
        "start": UPTIME + start,
        "latency": latency,
        "retval": 0,
        "calls": calls,
    })
}

/// An object with some more members, or with other values for those that it has.
pub fn with(mut object: Value, more: Value) -> Value {
    for (name, value) in more.as_object().unwrap() {
        object[name] = value.clone();
    }
    object
}

/// The same call, returning `-EINVAL`.
pub fn failing(call: Value) -> Value {
    let result = json!({ "retval": -22, "retval_name": "EINVAL", "errno": 22 });
    with(call, result)
}

/// A hit of thread 7 in process 5.
pub fn hit(event: &str, time: u64) -> Value {
    json!({
        "comm": "app", "pid": 7, "process": 5, "cpu": 0, "time": UPTIME + time,
        "group": "probe", "event": event, "args": {}, "version": 1, "lost": 0,
    })
}

pub fn tree(root: Value) -> Value {
    with(hit("root", 0), json!({ "call": root }))
}

pub fn span(event: &str, start: u64, latency: u64) -> Value {
    let fields = json!({
        "args": { "latency": latency },
        "roles": { "latency": "latency" },
        "span": true,
    });
    with(hit(event, start), fields)
}

pub fn replay(hits: &[Value], flags: &[&str]) -> Run {
    let text: String = hits.iter().map(|hit| format!("{hit}\n")).collect();
    run_with_input(command().args(["--replay", "-"]).args(flags), text.as_ref())
}
