//! speedscope opens our timelines, and comes to the totals that we do.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::saved::{UPTIME, call, replay, span, tree, with};
use crate::support::toolchain::cached;
use crate::support::{Random, Scratch, in_checkout, run, text};

/// The total and the self time of each name, in nanoseconds.
type Totals = BTreeMap<String, [u64; 2]>;

/// The viewer's totals over all tracks, and the names of those tracks.
fn open(hits: &[Value]) -> (Totals, Vec<String>) {
    let scratch = Scratch::new();
    let timeline = replay(hits, &["--format=chrome"]).ok().stdout;
    let timeline = scratch.write("timeline.json", timeline);

    let bundle = text(cached("speedscope-1.25.0/speedscope-Y2522XSH.js"));
    let driver = in_checkout("tests/support/speedscope.js");
    let opened = &run("node", &[&driver, &bundle, &timeline]).ok().json()[0];
    assert_eq!(opened["warnings"], json!([]));

    let tracks = opened["tracks"].as_object().unwrap();
    let mut totals = Totals::new();
    for (name, times) in tracks.values().flat_map(|it| it.as_object().unwrap()) {
        add(&mut totals, name, [&times["total"], &times["self"]]);
    }
    (totals, tracks.keys().cloned().collect())
}

fn add(totals: &mut Totals, name: &str, times: [&Value; 2]) {
    let sums = totals.entry(name.into()).or_default();
    for (sum, time) in sums.iter_mut().zip(times) {
        *sum += time.as_u64().unwrap();
    }
}

fn add_tree(totals: &mut Totals, call: &Value) {
    let function = call["function"].as_str().unwrap();
    add(totals, function, [&call["latency"], &call["self"]]);

    for callee in call["calls"].as_array().unwrap() {
        add_tree(totals, callee);
    }
}

/// The same hit, soon after boot. speedscope's floats have no nanoseconds after 200 days.
fn soon_after_boot(mut value: Value) -> Value {
    for time in ["time", "start"] {
        if let Some(time) = value.get_mut(time) {
            *time = (time.as_u64().unwrap() - UPTIME).into();
        }
    }

    if let Some(root) = value.get_mut("call") {
        *root = soon_after_boot(root.take());
    }
    if let Some(Value::Array(calls)) = value.get_mut("calls") {
        *calls = calls.drain(..).map(soon_after_boot).collect();
    }
    value
}

/// A call with callees that leave gaps between them.
fn random_call(random: &mut Random, start: u64, levels: usize) -> Value {
    let mut now = start + 1 + random.below(900) as u64;
    let mut calls = Vec::new();

    for _ in 0..random.below(2 * levels + 1) {
        let callee = random_call(random, now, levels - 1);
        now += callee["latency"].as_u64().unwrap() + 1 + random.below(900) as u64;
        calls.push(callee);
    }

    let function = format!("f{levels}_{}", random.below(3));
    call(&function, start, now - start, &calls)
}

#[test]
#[ignore = "needs node and speedscope"]
fn the_totals_of_trees_are_ours() {
    const APART: u64 = 1_000_000;

    let mut random = Random(25);
    let on_some_thread = |index: u64| {
        let root = random_call(&mut random, index * APART, 3);
        soon_after_boot(with(tree(root), json!({ "pid": 7 + index % 2 })))
    };
    let hits: Vec<_> = (0..20).map(on_some_thread).collect();

    let mut ours = Totals::new();
    for hit in replay(&hits, &["--format=json"]).ok().json() {
        add_tree(&mut ours, &hit["call"]);
    }

    let (theirs, tracks) = open(&hits);
    assert_eq!(theirs, ours);
    assert_eq!(
        tracks,
        ["app (pid 5), app (tid 7)", "app (pid 5), app (tid 8)"]
    );
}

#[test]
#[ignore = "needs node and speedscope"]
fn calls_that_touch_keep_their_nesting() {
    const HITS: u64 = 100;

    // `first` ends as `tail` starts, and `tail` ends as its caller does.
    let touching = |index: u64| {
        let start = index * 10_007;
        let calls = [
            call("first", start + 101, 202, &[]),
            call("tail", start + 303, 704, &[]),
        ];
        soon_after_boot(tree(call("root", start, 1007, &calls)))
    };
    let (totals, _) = open(&(0..HITS).map(touching).collect::<Vec<_>>());

    assert_eq!(totals["root"][0], HITS * 1007);
    assert_eq!(totals["first"], [HITS * 201; 2]);
    assert_eq!(totals["tail"], [HITS * 703; 2]);
}

#[test]
#[ignore = "needs node and speedscope"]
fn spans_that_cross_are_all_kept() {
    let crossing = |index: u64| soon_after_boot(span("request", index * 1000, 2500));
    let hits: Vec<_> = (0..10).map(crossing).collect();

    let ours = replay(&hits, &["--sum=latency", "--format=json"])
        .ok()
        .json();
    let (theirs, tracks) = open(&hits);

    assert_eq!(theirs["request"][0], ours[0]["sum"]);
    assert_eq!(tracks.len(), 3);
}
