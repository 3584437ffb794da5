//! Many uprobes share a few events in the kernel, and each hit still has its own name and values.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::Kernel;

/// The numbers of the functions in fixtures/many.c.
const FUNCTIONS: Range<i64> = 10..30;

const STATE: &str = "cat $T/uprobe_events; ls $T/instances";

matrix!(uprobes_that_are_alike_share_events, on the newest and in a full run the oldest);
fn uprobes_that_are_alike_share_events(kernel: Kernel) {
    let scratch = Scratch::new();
    let program = kernel.arch.gcc(&scratch, "many.c", "many", &[]);

    let mut files = Initramfs::new(kernel.arch);
    files.copy(&program, "/many");
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);
    let before = guest.sh(STATE).stdout;

    entries_keep_their_names(guest);
    a_filter_holds_for_each_member(guest);
    returns_find_their_entries(guest);
    stacks_are_of_the_right_function(guest);
    spans_open_and_close(guest);

    assert_eq!(guest.sh(STATE).stdout, before);
}

/// The hits of a trace that the audit finds whole. It must have had `events` events in the kernel,
/// with its witnesses.
fn trace(guest: &mut Guest, specs: &str, events: usize) -> Vec<Value> {
    let run = guest.sh(&format!(
        "probeaddr --trace --entry local --format json {specs} -x /many \
         -- sh -c 'cat $T/uprobe_events >/tmp/listed; /many'"
    ));
    let run = run.ok().says(&[" 0 lost"]);
    assert!(!run.stderr.contains("may be missing"), "{}", run.stderr);

    let listed = guest.sh("cut -d ' ' -f 1 /tmp/listed").ok();
    let names = BTreeSet::from_iter(listed.lines());
    assert_eq!(names.len(), events, "{specs}: {names:?}");

    let mut hits = run.json();
    hits.retain(|hit| hit.get("args").is_some());
    hits
}

/// Each call that the program makes, in order: the function's name, and its argument.
fn calls() -> impl Iterator<Item = (String, i64)> {
    FUNCTIONS.flat_map(|number| [number, -number].map(|n| (format!("fn_{number}"), n)))
}

/// The hits must be of exactly the calls of the program, and `check` gets each with its argument.
fn check_each_call(hits: &[Value], check: impl Fn(&Value, &str, i64)) {
    assert_eq!(hits.len(), calls().count(), "{hits:?}");

    for (hit, (function, n)) in hits.iter().zip(calls()) {
        let event = hit["event"].as_str().unwrap();
        assert!(event.starts_with(&function), "{function}: {hit}");
        check(hit, &function, n);
    }
}

fn entries_keep_their_names(guest: &mut Guest) {
    let hits = trace(guest, "'fn_* n'", 2);
    check_each_call(&hits, |hit, _, n| {
        assert_eq!(hit["args"], json!({ "n": n }))
    });
}

/// `again` is at the same place as `fn_12`, and `other` has another filter.
fn a_filter_holds_for_each_member(guest: &mut Guest) {
    let specs = "'fn_* n if n > 0' 'again=fn_12 n if n > 0' 'other=fn_13 n if n < 0'";
    let hits = trace(guest, specs, 4);

    let describe = |hit: &Value| format!("{} {}", hit["event"].as_str().unwrap(), hit["args"]["n"]);
    let mut found: Vec<_> = hits.iter().map(describe).collect();
    found.sort();

    let mut expected = vec!["again 12".to_owned()];
    expected.extend(FUNCTIONS.map(|number| format!("fn_{number} {number}")));
    expected.push("other -13".into());
    assert_eq!(found, expected);
}

/// The first has uretprobes, and the second has waypoints.
fn returns_find_their_entries(guest: &mut Guest) {
    for point in ["%return", "%exit"] {
        let specs = format!("'fn_*{point} n result=$retval:s64 $latency'");

        check_each_call(&trace(guest, &specs, 3), |hit, _, n| {
            assert_eq!(hit["args"]["n"], n, "{hit}");
            assert_eq!(hit["args"]["result"], 2 * n, "{hit}");
        });
    }
}

fn stacks_are_of_the_right_function(guest: &mut Guest) {
    for (specs, events) in [("'fn_*' --stack", 2), ("'fn_*%return n' --stack", 3)] {
        check_each_call(&trace(guest, specs, events), |hit, function, _| {
            assert_eq!(hit["stack"][0]["symbol"], function, "{hit}");
            assert_eq!(hit["stack"][1]["symbol"], "main", "{hit}");
        });
    }
}

fn spans_open_and_close(guest: &mut Guest) {
    let hits = trace(
        guest,
        "'fn_* n' --until 'fn_*%return result=$retval:s64'",
        5,
    );

    check_each_call(&hits, |hit, _, n| {
        assert_eq!(hit["args"]["n"], n, "{hit}");
        assert_eq!(hit["args"]["result"], 2 * n, "{hit}");
    });
}
