//! Questions about made-up hits, whose answers can be worked out by hand.

use serde_json::json;

use super::*;
use crate::report::testing::{events_of, hit, stack, text_of};
use crate::tracefs::Value;

/// A hit with a key and a latency, which has the name `t`.
fn call(event: &str, fd: i128, nanoseconds: i128) -> Hit {
    let fields = [("fd", Value::Number(fd)), ("t", Value::Number(nanoseconds))];
    hit(event, &fields)
}

fn by(keys: &str) -> Question {
    Question {
        by: keys.split_terminator(',').map(String::from).collect(),
        ..Question::default()
    }
}

fn sum_by(field: &str, keys: &str) -> Question {
    Question {
        sum: Some(field.into()),
        ..by(keys)
    }
}

/// Each hit gets a stack of its event's name, called from `a;b`.
fn answer(question: &Question, hits: &[Hit], style: Style) -> (String, Vec<Shortfall>) {
    let events = events_of(&hits.iter().collect::<Vec<_>>());
    let mut summary = Summary::new(question, &events, style).unwrap();

    let text = text_of(|out| {
        for hit in hits {
            summary.add(out, hit, Some(&stack(&[&hit.event.name, "a;b"])))?;
        }
        summary.finish(out)
    });
    (text, summary.shortfalls())
}

fn records(question: &Question, hits: &[Hit]) -> Vec<serde_json::Value> {
    let (text, _) = answer(question, hits, Style::Json);
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

fn refusal(question: &Question, hits: &[&Hit]) -> String {
    let summary = Summary::new(question, &events_of(hits), Style::Text);
    summary.unwrap_err().to_string()
}

#[test]
fn keys_alone_count_and_the_largest_count_comes_first() {
    let hits = [3, 4, 4].map(|fd| call("read", fd, 0));
    assert_eq!(
        answer(&by("fd,comm"), &hits, Style::Text).0,
        "2  read: fd=4 comm=\"app\"\n1  read: fd=3 comm=\"app\"\n"
    );
}

/// Counts hits by a field that has these labels, given each one's number and name.
fn count_named(labels: Vec<(i128, String)>, values: &[(i128, &str)], style: Style) -> String {
    let named = |&(number, name): &(i128, &str)| Hit {
        names: vec![name.into()],
        ..hit("e", &[("id", Value::Number(number))])
    };
    let hits: Vec<_> = values.iter().map(named).collect();

    let mut events = events_of(&[&hits[0]]);
    events.fields.get_mut(&hits[0].event).unwrap()[0].labels = Some(labels);
    let mut summary = Summary::new(&by("id"), &events, style).unwrap();

    text_of(|out| {
        for hit in &hits {
            summary.add(out, hit, None)?;
        }
        summary.finish(out)
    })
}

#[test]
fn a_system_call_has_one_row_which_is_named_only_if_every_hit_is() {
    let table = vec![(3, "read".into()), (45, "brk".into())];
    let calls = [(45, "brk"), (45, ""), (45, "brk"), (3, "read"), (3, "read")];

    assert_eq!(
        count_named(table, &calls, Style::Text),
        "3  e: id=45\n2  e: id=3 (read)\n"
    );
}

#[test]
fn a_files_name_is_one_word_of_a_folded_line() {
    let files = [(1, "#notes#"), (1, "a 99")];
    let text = count_named(Vec::new(), &files, Style::Folded);

    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, ["_notes_ 1", "a_99 1"]);
}

#[test]
fn one_long_call_outranks_many_short_ones_of_any_event() {
    let mut hits = vec![call("nap", 1, 1_000_000); 20];
    hits.push(call("sleep", 1, 280_000_000));

    let (text, _) = answer(&sum_by("$latency", ""), &hits, Style::Text);
    assert_eq!(
        text.lines().collect::<Vec<_>>(),
        [
            "sum(latency)  count    mean     min     max  event",
            "       280ms      1   280ms   280ms   280ms  sleep",
            "      20.0ms     20  1.00ms  1.00ms  1.00ms  nap",
        ]
    );
}

#[test]
fn a_sum_in_json_is_exact_and_may_be_negative() {
    let hits = [-9, 2, -1].map(|fd| call("read", fd, 0));
    assert_eq!(
        records(&sum_by("fd", "event"), &hits),
        [json!({
            "group": "probe", "event": "read", "key": { "event": "read" },
            "count": 3, "sum": -8, "min": -9, "max": 2,
        })]
    );
}

#[test]
fn a_sum_past_64_bits_does_not_wrap() {
    let hits = vec![call("read", u64::MAX.into(), 0); 2];
    let sum = &records(&sum_by("fd", ""), &hits)[0]["sum"];
    assert_eq!(sum.as_f64(), Some(2f64.powi(65)));
}

#[test]
fn the_top_says_how_many_rows_it_leaves_out() {
    let question = Question {
        top: Some(1),
        ..sum_by("t", "fd")
    };
    let hits = [call("f", 1, 5), call("f", 2, 7), call("f", 3, 6)];

    assert_eq!(records(&question, &hits).len(), 1);
    assert_eq!(records(&question, &hits)[0]["key"], json!({ "fd": 2 }));
    assert_eq!(
        answer(&question, &hits, Style::Text).1,
        [Shortfall::BeyondTop(2)]
    );
}

#[test]
fn each_interval_starts_afresh_and_empty_ones_are_skipped() {
    let question = Question {
        interval: Some(Duration::from_secs(1)),
        ..sum_by("fd", "")
    };
    let hits = [(50_000, 1), (50_999, 2), (51_000, 4), (53_500, 8)].map(|(time, fd)| Hit {
        time: Duration::from_millis(time),
        ..call("f", fd, 0)
    });

    let sums: Vec<_> = records(&question, &hits)
        .iter()
        .map(|row| json!([row["interval"], row["sum"]]))
        .collect();
    assert_eq!(json!(sums), json!([[0, 3], [1, 4], [3, 8]]));
}

#[test]
fn by_splits_a_histogram_and_count_by_does_not() {
    let hits = [call("f", 1, 5), call("f", 2, 7), call("f", 2, 100)];
    let split = Question {
        histogram: Some("latency".into()),
        ..by("fd")
    };
    let whole = Question {
        count_by: split.by.clone(),
        by: Vec::new(),
        ..split.clone()
    };

    let shapes = |question| {
        let rows = records(question, &hits).into_iter();
        rows.map(|row| json!([row["key"], row["count"], row["max"]]))
            .collect::<serde_json::Value>()
    };
    assert_eq!(
        shapes(&split),
        json!([[{ "fd": 2 }, 2, 100], [{ "fd": 1 }, 1, 5]])
    );
    assert_eq!(
        shapes(&whole),
        json!([[{ "fd": 2 }, 2, null], [{ "fd": 1 }, 1, null], [null, 3, 100]])
    );
}

#[test]
fn a_folded_chain_weighs_its_sum_and_starts_with_the_other_keys() {
    let hits = [call("f", 3, 5), call("f", 3, 7), call("f", 4, -1)];
    assert_eq!(
        answer(&sum_by("t", "fd,stack"), &hits, Style::Folded),
        ("3;a:b;f 12\n".into(), vec![Shortfall::NegativeChains(1)])
    );
}

#[test]
fn a_cut_string_is_not_counted_with_the_whole_one() {
    let whole = hit("open", &[("path", Value::Text("/a".into()))]);
    let mut cut = whole.clone();
    cut.cut.push("path".into());

    assert_eq!(
        answer(&by("path"), &[whole, cut], Style::Text).0,
        "1  open: path=\"/a\"\n1  open: path=\"/a\"...\n"
    );
}

#[test]
fn a_value_that_could_not_be_read_is_counted_apart() {
    let mut fault = call("f", 0, 0);
    fault.arguments[0].1 = Value::Other("(fault)".into());

    let (text, shortfalls) = answer(&sum_by("fd", ""), &[fault, call("f", 5, 0)], Style::Json);
    assert!(text.contains(r#""count":1,"sum":5"#), "{text}");
    assert_eq!(shortfalls, [Shortfall::Unreadable(1)]);
}

#[test]
fn hits_beyond_the_size_limit_are_counted_apart() {
    let hits: Vec<_> = (0..100_000).map(|fd| call("f", fd, 0)).collect();

    let (text, shortfalls) = answer(&by("fd"), &hits, Style::Text);
    let expected = Shortfall::TooManyKeys {
        event: "f".into(),
        hits: (hits.len() - text.lines().count()) as u64,
    };
    assert_eq!(shortfalls, [expected]);
}

#[test]
fn a_question_that_an_event_cannot_answer_is_refused() {
    let read = call("read", 0, 0);
    let open = hit("open", &[("path", Value::Text("/a".into()))]);

    assert!(refusal(&by("n"), &[&read]).starts_with("read has no key `n`; choose from fd, t,"));
    assert!(refusal(&sum_by("fd", ""), &[&read, &open]).starts_with("open has no field `fd`"));
    assert_eq!(refusal(&sum_by("path", ""), &[&open]), "path is no number");
}

#[test]
fn a_row_found_by_a_repeated_stack_is_named_only_if_every_hit_is() {
    let repeated = stack(&["e"]).with_serial();
    let named = |name: &str| Hit {
        names: vec![name.into()],
        ..hit("e", &[("id", Value::Number(45))])
    };

    for last in ["brk", ""] {
        // The second hit makes the shortcut, and the third takes it.
        let hits = ["brk", "brk", last].map(named);
        let mut events = events_of(&[&hits[0]]);
        events.fields.get_mut(&hits[0].event).unwrap()[0].labels = Some(vec![(45, "brk".into())]);
        let mut summary = Summary::new(&by("id,stack"), &events, Style::Text).unwrap();

        let text = text_of(|out| {
            for hit in &hits {
                summary.add(out, hit, Some(&repeated))?;
            }
            summary.finish(out)
        });
        assert!(text.contains("id=45"), "{text}");
        assert_eq!(text.contains("(brk)"), !last.is_empty(), "{text}");
    }
}
