//! `--format chrome`, on made-up saved hits. A real viewer opens it in the system tests.

use serde_json::{Value, json};

use crate::X86;
use crate::support::saved::{hit, replay, span, with};
use crate::support::{Run, probeaddr};

const CHROME: [&str; 1] = ["--format=chrome"];

fn parsed(run: &Run) -> Value {
    serde_json::from_str(&run.stdout).unwrap()
}

fn events_of(run: &Run, phase: &str) -> Vec<Value> {
    let mut events = parsed(run)["traceEvents"].as_array().unwrap().clone();
    events.retain(|event| event["ph"] == phase);
    events
}

#[test]
fn a_span_starts_at_its_time_and_a_return_ends_there() {
    let returned = with(span("f", 9001, 2000), json!({ "span": false }));
    let run = replay(&[span("request", 1001, 2000), returned], &CHROME).ok();

    for times in [
        r#""name":"request","ph":"X","ts":17280000000001.001,"dur":2.000,"pid":5,"tid":7"#,
        r#""name":"f","ph":"X","ts":17280000000007.001,"dur":2.000,"pid":5,"tid":7"#,
    ] {
        assert!(run.stdout.contains(times), "{run:?}");
    }
}

#[test]
fn a_file_of_an_earlier_release_has_slices_and_instants() {
    let path = "fixtures/saved/hits-1.json";
    let run = probeaddr(&["--replay", path, "--format=chrome"]).ok();

    assert_eq!(events_of(&run, "i").len(), 4);
    assert_eq!(events_of(&run, "X").len(), 2);
    assert_eq!(events_of(&run, "X")[0]["args"]["n"], 7);
    assert_eq!(parsed(&run)["otherData"]["lost"], 0);
}

#[test]
fn losses_are_marked_where_they_were_noticed() {
    let after_losses = with(hit("say", 5), json!({ "lost": 3 }));
    let run = replay(&[hit("say", 1), after_losses], &CHROME).ok();

    let mark = &events_of(&run, "i")[1];
    assert_eq!(mark["name"], "hits lost");
    assert_eq!(mark["args"]["lost"], 3);
}

#[test]
fn it_is_whole_json_with_no_hits_and_after_an_error() {
    assert_eq!(parsed(&replay(&[], &CHROME).ok())["traceEvents"], json!([]));

    let too_new = with(hit("say", 2), json!({ "version": 99 }));
    let run = replay(&[hit("say", 1), too_new], &CHROME);
    assert_eq!(run.status, 2);
    assert_eq!(events_of(&run, "i").len(), 1);
}

#[test]
fn it_is_refused_where_there_are_no_single_hits() {
    replay(&[], &["--format=chrome", "--by=comm"]).fails(2, &["drop --format chrome"]);
    probeaddr(&["--format=chrome", "work", X86]).fails(2, &["--trace or --replay"]);
}
