//! Spans of made-up hits.

use super::*;
use crate::base::address::LinkAddress;
use crate::event::{Fetch, FetchType, Moment, Runner};
use crate::tracefs::Value;
use crate::unwind::{self, Frame};

fn name(event: &str) -> EventName {
    EventName {
        group: "probe".into(),
        name: event.into(),
    }
}

/// An event in the kernel. Each field is given as `NAME:TYPE`.
fn end(event: &str, fields: &[&str]) -> End {
    let field = |text: &&str| {
        let (name, ty) = text.split_once(':').unwrap();
        let ty = FetchType::parse(ty).unwrap();
        Field::new(name.into(), Fetch::StackPointer, ty)
    };
    let fields: Vec<_> = fields.iter().map(field).collect();
    End::new(&name(event), &fields, Mechanism::Kprobe)
}

/// A hit of thread 7 in process 7.
fn hit(end: &End, nanoseconds: u64, values: &[i128]) -> Hit {
    let fields = end.fields.iter().map(|field| field.name_at(0));
    let mut hit = Hit::blank(end.event.clone(), fields);
    hit.pid = 7;
    hit.process = Some(7);
    hit.time = Duration::from_nanos(nanoseconds);

    for ((_, value), number) in hit.arguments.iter_mut().zip(values) {
        *value = Value::Number(*number);
    }
    hit
}

fn in_thread(pid: u32, hit: Hit) -> Hit {
    Hit { pid, ..hit }
}

fn spans_of(opening: &End, closing: &End, is_unmatched: bool) -> Spans {
    let only = std::slice::from_ref;
    Spans::new(only(opening), only(closing), is_unmatched).unwrap()
}

fn fields_of(span: &Hit) -> String {
    let text = span.to_string();
    text.rsplit_once(": ").unwrap().1.into()
}

/// The fields of each span that some hits close.
fn feed(spans: &mut Spans, hits: &[Hit]) -> Vec<String> {
    let mut shown = Vec::new();
    for hit in hits {
        _ = spans.take(hit, None, &mut |span, _| {
            shown.push(fields_of(span));
            ControlFlow::Continue(())
        });
    }
    shown
}

fn unmatched(spans: &mut Spans, nanoseconds: u64) -> Vec<(String, Option<Stack>)> {
    let mut shown = Vec::new();
    _ = spans.finish(Duration::from_nanos(nanoseconds), &mut |span, stack| {
        shown.push((fields_of(span), stack.cloned()));
        ControlFlow::Continue(())
    });
    shown
}

#[test]
fn keys_pair_across_threads_and_a_second_start_replaces_the_first() {
    let start = end("start", &["key:s32", "key2:u8", "size:u32"]);
    let stop = end("stop", &["size:u32", "key2:u64", "key:u32"]);
    let mut spans = spans_of(&start, &stop, false);

    let hits = [
        hit(&start, 10, &[-1, 1, 100]),
        hit(&start, 20, &[-1, 2, 200]),
        hit(&start, 30, &[-1, 1, 300]),
        in_thread(8, hit(&stop, 45, &[5, 1, 0xffff_ffff])),
        hit(&stop, 50, &[6, 1, 0xffff_ffff]),
    ];
    assert_eq!(
        feed(&mut spans, &hits),
        ["key=-1 key2=1 size=300 end_size=5 end_key2=1 end_key=4294967295 latency=15"]
    );

    let totals = spans.totals();
    assert_eq!((totals.closed, totals.replaced, totals.open), (1, 1, 1));
}

#[test]
fn without_a_key_spans_nest_by_thread_and_idle_tasks_by_cpu() {
    let enter = end("enter", &["n:u32"]);
    let leave = end("leave", &[]);
    let idle = |cpu, hit| in_thread(0, Hit { cpu, ..hit });

    let hits = [
        hit(&enter, 1, &[1]),
        hit(&enter, 2, &[2]),
        idle(0, hit(&enter, 3, &[3])),
        idle(1, hit(&enter, 4, &[4])),
        hit(&leave, 10, &[]),
        idle(0, hit(&leave, 20, &[])),
        hit(&leave, 30, &[]),
        hit(&leave, 40, &[]),
    ];
    assert_eq!(
        feed(&mut spans_of(&enter, &leave, false), &hits),
        ["n=2 latency=8", "n=3 latency=17", "n=1 latency=29"]
    );
}

#[test]
fn in_go_spans_nest_by_goroutine_or_are_refused() {
    let in_go = |end| End {
        runner: Runner::Goroutine(Some("r14")),
        ..end
    };
    let enter = in_go(end("enter", &["n:u32"]));
    let leave = in_go(end("leave", &[]));
    let of = |goroutine, mut hit: Hit| {
        hit.arguments.push(("g".into(), Value::Number(goroutine)));
        hit.names.push(String::new());
        hit
    };

    let hits = [
        of(100, hit(&enter, 1, &[1])),
        of(200, hit(&enter, 2, &[2])),
        of(100, in_thread(8, hit(&leave, 5, &[]))),
    ];
    assert_eq!(
        feed(&mut spans_of(&enter, &leave, false), &hits),
        ["n=1 latency=4"]
    );

    let error = Spans::new(&[enter], &[end("in_c", &[])], false).unwrap_err();
    assert!(error.cause().contains("that of in_c cannot be"), "{error}");
}

#[test]
fn a_programs_keys_pair_only_within_its_process() {
    let mut malloc = end("malloc", &["key:x64"]);
    malloc.mechanism = Mechanism::Uprobe;
    let free = end("free", &["key:x64"]);
    let mut spans = spans_of(&malloc, &free, true);
    let of = |process, hit| Hit { process, ..hit };

    let hits = [
        hit(&malloc, 1, &[16]),
        hit(&malloc, 2, &[32]),
        of(Some(9), hit(&free, 3, &[16])),
        of(None, hit(&free, 4, &[16])),
        in_thread(8, hit(&free, 5, &[32])),
    ];
    assert!(feed(&mut spans, &hits).is_empty());
    assert_eq!(
        unmatched(&mut spans, 11),
        [("key=16 latency=10".into(), None)]
    );

    let totals = spans.totals();
    assert_eq!((totals.closed, totals.open, totals.unidentified), (1, 1, 1));
}

#[test]
fn several_closing_events_give_spans_of_one_shape() {
    let mut start = end("start", &["latency:u64"]);
    start.fields[0].moment = Moment::Span;
    let commit = end("commit", &["rows:u32", "code:s32"]);
    let abort = end("abort", &["code:s32", "latency:u64"]);
    let mut spans = Spans::new(&[start.clone()], &[commit.clone(), abort.clone()], false).unwrap();

    let hits = [
        hit(&start, 1, &[70]),
        hit(&commit, 3, &[12, 0]),
        hit(&start, 4, &[80]),
        hit(&abort, 9, &[-5, 90]),
    ];
    assert_eq!(
        feed(&mut spans, &hits),
        [
            "start_latency=70 rows=12 code=0 end_latency=(none) latency=2",
            "start_latency=80 rows=(none) code=-5 end_latency=90 latency=5"
        ]
    );
}

#[test]
fn no_span_and_no_leak_reaches_across_a_loss() {
    let start = end("start", &["key:u32"]);
    let stop = end("stop", &["key:u32"]);
    let mut spans = spans_of(&start, &stop, true);

    feed(&mut spans, &[hit(&start, 1, &[1]), hit(&start, 2, &[2])]);
    spans.lose_until(Duration::from_nanos(10));
    let hits = [
        hit(&start, 5, &[3]),
        hit(&start, 10, &[4]),
        hit(&stop, 11, &[1]),
    ];
    feed(&mut spans, &hits);

    assert_eq!(unmatched(&mut spans, 0), [("key=4 latency=1".into(), None)]);
    assert_eq!(
        (spans.totals().closed, spans.totals().across_losses),
        (0, 3)
    );
}

#[test]
fn a_key_that_was_cut_or_unreadable_pairs_with_nothing() {
    let start = end("start", &["key:string"]);
    let stop = end("stop", &["key:string"]);
    let mut spans = spans_of(&start, &stop, false);

    let mut hits = Vec::new();
    for (value, is_cut) in [
        (Value::Text("a".into()), true),
        (Value::Other("(fault)".into()), false),
        (Value::Text("(fault)".into()), false),
    ] {
        for end in [&start, &stop] {
            let mut hit = hit(end, 1, &[]);
            hit.arguments[0].1 = value.clone();
            hit.cut.extend(is_cut.then(|| "key".into()));
            hits.push(hit);
        }
    }

    assert_eq!(
        feed(&mut spans, &hits),
        [r#"key="(fault)" end_key="(fault)" latency=0"#]
    );
    assert_eq!(spans.totals().unidentified, 4);
}

#[test]
fn keys_that_could_never_be_equal_are_refused() {
    for (closing, problem) in [
        ("key:string", "is a number in start, but a string in stop"),
        ("key:u8[4]", "but of the type u8[4] in stop"),
        ("key2:u32", "start has `key`, but stop has `key2`"),
        ("keyboard:u32", "start has `key`, but stop has no key"),
    ] {
        let opening = [end("start", &["key:u32"])];
        let error = Spans::new(&opening, &[end("stop", &[closing])], false).unwrap_err();
        assert!(error.cause().contains(problem), "{error}");
    }
}

#[test]
fn past_the_bound_the_oldest_spans_are_counted_and_the_rest_keep_their_stacks() {
    const OPENED: u64 = 1000;

    let stack_of = |serial: u64| Stack {
        serial: None,
        frames: vec![Frame {
            address: LinkAddress(serial % 3),
            dso: None,
            symbol: None,
            offset: None,
            is_inlined: false,
            is_guess: false,
            source: None,
        }],
        end: unwind::End::Complete,
    };
    let enter = end("enter", &["n:u32"]);
    let leave = end("leave", &[]);
    let mut spans = spans_of(&enter, &leave, true);
    spans.open = OpenSpans::new(64 << 10);

    for serial in 0..OPENED {
        let hit = hit(&enter, 0, &[serial.into()]);
        let stack = stack_of(serial);
        _ = spans.take(&hit, Some(&stack), &mut |_, _| ControlFlow::Continue(()));
    }
    feed(&mut spans, &[hit(&leave, 0, &[])]);

    let forgotten = spans.totals().over_limit;
    assert!(forgotten > OPENED / 2 && forgotten < OPENED - 10);

    let expected = |serial| (format!("n={serial} latency=0"), Some(stack_of(serial)));
    let expected: Vec<_> = (forgotten..OPENED - 1).map(expected).collect();
    assert_eq!(unmatched(&mut spans, 0), expected);
}
