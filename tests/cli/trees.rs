//! What is printed of trees and steps, on made-up saved hits.

use serde_json::{Value, json};

use crate::replay::replay as replay_text;
use crate::support::saved::{call, failing, hit, replay, tree, with};

/// The lines of a tree's text, without the hit's own and the headings.
fn text_of(root: Value, flags: &[&str]) -> Vec<String> {
    let run = replay(&[tree(root)], flags).ok();
    run.lines()[2..].iter().map(ToString::to_string).collect()
}

fn unseen(call: Value, kind: &str) -> Value {
    with(call, json!({ "unseen": [{ "kind": kind }] }))
}

/// A call that fails twice in the same way, of which only the second time counts.
fn configure() -> Value {
    let check = json!({
        "called_at": "a.c:12",
        "caller_step": 1,
        "steps": ["a.c:4", "a.c:5"],
        "step_details": [
            { "text": "\tif (n > 9) \u{1b}[2J", "last_branch": true },
            { "inlined": "refuse" },
        ],
    });
    let first_try = json!({ "called_at": "a.c:11", "caller_step": 0 });
    let calls = [
        with(failing(call("try", 10, 300, &[])), first_try),
        with(failing(call("check", 400, 400, &[])), check),
    ];

    let details = json!({
        "steps": ["a.c:11", "a.c:12"],
        "step_details": [{}, { "last_branch": true }],
        "probe_hits": 5,
        "probe_cost": 50,
    });
    with(failing(call("configure", 0, 1000, &calls)), details)
}

#[test]
fn the_last_failure_is_marked_and_steps_hold_their_calls() {
    assert_eq!(
        text_of(configure(), &[]),
        [
            "  1.00us   300ns  configure() = -22 (EINVAL)",
            "                    a.c:11",
            "   300ns   300ns      try() = -22 (EINVAL)",
            "                    a.c:12",
            "   400ns   400ns      check() = -22 (EINVAL)  <== the error starts here",
            r"                        a.c:4  if (n > 9) \x1b[2J  <== last branch",
            "                        a.c:5  (in refuse)",
            "  at least 250ns (25%) of the time is the probes' own: 5 probe hits of about 50ns each",
        ]
    );
}

#[test]
fn loops_fold_and_their_times_add_up() {
    let turn = ["lock", "put", "put", "put"];
    let functions = turn.iter().cycle().take(2 * turn.len());
    let mut calls: Vec<_> = functions.map(|name| call(name, 0, 10, &[])).collect();
    calls.push(with(call("put", 0, 10, &[]), json!({ "retval": 1 })));

    assert_eq!(
        text_of(call("fill", 0, 100, &calls), &[]),
        [
            "   100ns    10ns  fill() = 0",
            "                    2 times:",
            "    20ns    20ns      lock() = 0",
            "    60ns    60ns      3 x put() = 0",
            "    10ns    10ns    put() = 1",
        ]
    );
}

#[test]
fn hits_that_are_saved_again_give_the_same_output() {
    let stepped = with(call("f", 0, 5, &[]), json!({ "steps": ["f.c:1"] }));
    let hits = [
        tree(unseen(configure(), "lost")),
        with(tree(Value::Null), json!({ "stepped": stepped })),
    ];

    let saved = replay(&hits, &["--format=json"]).ok().json();
    assert_eq!(saved[0]["call"]["self"], 300);
    assert_eq!(saved[0]["steps"], json!(["a.c:11", "a.c:12"]));
    assert_eq!(saved[0]["inexact"], true);
    assert_eq!(saved[1]["steps"], json!(["f.c:1"]));
    assert_eq!(saved[1].get("call"), None);
    assert_eq!(saved[1].get("inexact"), None);

    for format in ["--format=text", "--format=json", "--format=chrome"] {
        let again = replay(&saved, &[format]).ok();
        assert_eq!(again.stdout, replay(&hits, &[format]).stdout);
    }
}

#[test]
fn a_command_goes_on_from_each_leaf_once() {
    let error_pointer = json!({ "retval": "0xffffffffffffffea", "file": "xfs" });
    let lookup = with(failing(call("xfs_lookup", 0, 1, &[])), error_pointer);
    let calls = [
        unseen(call("T::run(int)", 0, 1, &[]), "pointer"),
        unseen(lookup, "pointer"),
    ];
    let hit = tree(failing(call("walk", 0, 9, &calls)));

    let run = replay(&[hit.clone(), hit], &["--format=json"]).ok();
    for once in [
        "--trace 'xfs_lookup if $retval:s32 == -EINVAL' -m xfs --tree --steps\n",
        "--trace 'T::run(int)' --tree --steps\n",
        "[pointer] on a call",
    ] {
        assert_eq!(run.stderr.matches(once).count(), 1, "{once}: {run:?}");
    }
    assert_eq!(run.stderr.matches("--trace").count(), 2);
}

#[test]
fn an_error_is_followed_through_a_clone_whose_result_is_unknown() {
    let unknown = json!({ "retval": null, "possible_errno": 22 });
    let root = call("walk", 0, 9, &[with(call("parse", 0, 5, &[]), unknown)]);

    let run = replay(&[tree(failing(root))], &[]).ok();
    let run = run.says(&["'parse if $retval:s32 == -EINVAL'"]);
    assert!(run.lines()[3].ends_with("parse() = -EINVAL?  <== the error starts here, it seems"));
}

#[test]
fn the_deepest_tree_replays_and_one_past_the_limits_is_refused() {
    let nested = |levels| {
        let leaf = unseen(call("f", 0, 1, &[]), "depth");
        tree((0..levels).fold(leaf, |inner, _| call("f", 0, 1, &[inner])))
    };

    assert_eq!(replay(&[nested(60)], &[]).ok().lines().len(), 63);
    replay(&[nested(70)], &[]).fails(2, &["line 1", "deeper than the limit of 60"]);

    let line = nested(0).to_string();
    let padded = |size| line.replacen("[]", &format!("[{}]", " ".repeat(size)), 1);

    assert_eq!(replay_text(padded(9 << 20), &[]).ok().lines().len(), 3);
    replay_text(padded(128 << 20), &[]).fails(2, &["line 1", "more than the limit of 128 MiB"]);
}

#[test]
fn a_replay_shows_what_the_flags_name_and_refuses_what_the_file_lacks() {
    assert_eq!(
        text_of(configure(), &["--tree"])[1],
        "   300ns   300ns    try() = -22 (EINVAL)  at a.c:11"
    );
    assert_eq!(
        text_of(configure(), &["--steps"])[..3],
        [
            "  1.00us       -  configure() = -22 (EINVAL)",
            "                    a.c:11",
            "                    a.c:12  <== last branch",
        ]
    );

    replay(&[hit("say", 0)], &["--tree"]).fails(2, &["without their trees"]);
    replay(&[tree(call("f", 0, 1, &[]))], &["--steps"]).fails(2, &["without their steps"]);
}

#[test]
fn depth_prunes_a_saved_tree_and_says_so() {
    let middle = call("middle", 1, 5, &[call("leaf", 2, 2, &[])]);
    let hits = [tree(call("root", 0, 9, &[middle]))];

    let run = replay(&hits, &["--tree", "--depth=1"]).ok();
    let run = run.says(&["--depth left out 1 call"]);
    assert_eq!(
        run.lines()[3..],
        ["     5ns     5ns    middle() = 0  [depth]"]
    );
}

/// The line that has the mark of the error's start.
fn cause_of(root: Value) -> String {
    let lines = text_of(failing(root), &[]);
    let line = lines.iter().find(|line| line.contains("starts here"));
    line.unwrap()[16..]
        .trim()
        .replace(" = -22 (EINVAL)  <==", "")
}

#[test]
fn a_failure_that_may_have_been_handled_is_not_blamed_outright() {
    let calls = [
        failing(call("lookup", 0, 1, &[])),
        call("create", 2, 1, &[]),
    ];
    let cause = |source| cause_of(with(call("f", 0, 9, &calls), source));

    assert_eq!(cause(json!({})), "lookup() the error starts here, it seems");
    assert_eq!(
        cause(json!({ "own_error": true })),
        "f() the error starts here"
    );
    assert_eq!(
        cause(json!({ "error_from": 0 })),
        "lookup() the error starts here"
    );
}

#[test]
fn an_unseen_call_may_have_come_after_the_one_that_failed() {
    let root = call("f", 0, 9, &[failing(call("lookup", 0, 1, &[]))]);
    let cut = unseen(root, "too-long");

    assert_eq!(cause_of(cut), "lookup() the error starts here, it seems");
}

#[test]
fn the_error_may_be_that_of_a_callee_whose_result_is_unknown() {
    let cause = |callee| cause_of(call("f", 0, 9, &[with(call("op", 0, 1, &[]), callee)]));

    assert_eq!(
        cause(json!({ "retval": null })),
        "f() the error starts here"
    );
    assert_eq!(
        cause(json!({ "retval": null, "may_hide_error": true })),
        "f() the error starts here, or below"
    );
}

#[test]
fn a_root_whose_steps_were_lost_replays_and_is_not_advised_again() {
    let root = unseen(failing(call("f", 0, 9, &[call("g", 0, 1, &[])])), "lost");
    let hits = [tree(with(root, json!({ "wants_steps": true })))];

    let run = replay(&hits, &["--tree", "--steps"]).ok();
    assert!(run.lines()[2].contains("[lost]"));
    assert!(!run.stderr.contains("--trace"), "{run:?}");
}

#[test]
fn a_replay_without_steps_has_none_of_their_doubts() {
    let steps = json!({
        "steps": ["f.c:1"],
        "wants_steps": true,
        "own_error": true,
        "unseen": [{ "kind": "inexact" }, { "kind": "steps-refused" }],
    });
    let plain = failing(call("f", 0, 9, &[]));
    let stepped = with(plain.clone(), steps);
    let saved = |root| replay(&[tree(root)], &["--tree", "--format=json"]).ok();

    assert_eq!(saved(stepped).stdout, saved(plain).stdout);
}

#[test]
fn a_command_goes_on_into_an_anonymous_namespace() {
    let check = failing(call("(anonymous namespace)::check", 0, 1, &[]));
    let run = replay(&[tree(failing(call("f", 0, 9, &[check])))], &[]).ok();

    run.says(&["--trace '(anonymous namespace)::check if"]);
}

#[test]
fn a_call_under_another_line_keeps_its_own() {
    let place = json!({ "called_at": "a.c:9", "caller_step": 0 });
    let root = call("f", 0, 9, &[with(call("g", 0, 1, &[]), place)]);
    let lines = text_of(with(root, json!({ "steps": ["a.c:2"] })), &[]);

    assert!(lines[2].ends_with("g() = 0  at a.c:9"), "{lines:?}");
}

#[test]
fn a_timeline_has_the_errno_that_a_call_seems_to_return() {
    let unknown = json!({ "retval": null, "possible_errno": 22 });
    let root = call("f", 0, 9, &[with(call("g", 0, 1, &[]), unknown)]);
    let run = replay(&[tree(root)], &["--format=chrome"]).ok();

    assert!(run.stdout.contains(r#""$possible_errno":22"#), "{run:?}");
}
