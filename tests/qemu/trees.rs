//! `--tree`. The expected trees follow from the programs `fixtures/trees.*`.

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel};
use crate::support::{Run, Scratch, in_checkout, run};

matrix!(trees_show_the_calls_that_were_made, on the newest and in a full run the oldest);
fn trees_show_the_calls_that_were_made(kernel: Kernel) {
    let scratch = Scratch::new();
    let arch = kernel.arch;
    let flags = ["-static", "-pthread"];

    let mut files = Initramfs::new(arch);
    files.copy(&arch.gcc(&scratch, "trees.c", "c", &flags), "/c");
    files.copy(&arch.gcc(&scratch, "trees.cpp", "cpp", &flags), "/cpp");
    files.copy(&arch.go_from("trees.go", &scratch, "g", &[]), "/g");
    if arch == Arch::X86_64 {
        files.copy(&rust_program(&scratch), "/rust");
    }
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);

    calls_in_c(guest);
    threads(guest);
    attached(guest);
    exceptions(guest);
    goroutines(guest);
    if arch == Arch::X86_64 {
        calls_in_rust(guest);
    }
}

fn calls_in_rust(guest: &mut Guest) {
    let run = trace(guest, "--steps trees::handle /rust -- /rust");
    let tree = "trees::handle=14(trees::middle=6(trees::leaf=3) trees::leaf=8)";
    assert_eq!(outlines(&run, "trees::"), [tree]);

    let handle = &run.json()[0]["call"];
    let middle = calls_of(handle).next().unwrap();
    assert_eq!(lines_among(handle, "trees.rs", &[7, 12, 17]), [17]);
    assert_eq!(lines_among(middle, "trees.rs", &[7, 12, 17]), [12]);
}

/// The steps of a call that are among some lines of a file, without repeats in a row.
fn lines_among(call: &Value, file: &str, wanted: &[u32]) -> Vec<u32> {
    let mut lines = Vec::new();
    for step in call["steps"].as_array().unwrap() {
        let (path, line) = step.as_str().unwrap().rsplit_once(':').unwrap();
        let line = line.parse().unwrap();
        if path.ends_with(file) && wanted.contains(&line) {
            lines.push(line);
        }
    }

    lines.dedup();
    lines
}

/// The host's rustc has a standard library for x86-64 only.
fn rust_program(scratch: &Scratch) -> String {
    let source = in_checkout("fixtures/trees.rs");
    let output = scratch.path("rust");
    let is_static = "-Ctarget-feature=+crt-static";

    run("rustc", &["-g", "-O", is_static, "-o", &output, &source]).ok();
    output
}

fn trace(guest: &mut Guest, rest: &str) -> Run {
    let command = format!("probeaddr --trace --tree --format json {rest}");
    guest.sh(&command).ok()
}

fn calls_of(call: &Value) -> impl Iterator<Item = &Value> {
    call["calls"].as_array().into_iter().flatten()
}

fn name_of(call: &Value) -> &str {
    call["function"].as_str().unwrap()
}

/// Writes a call as `name=result(callees)`, with only the callees whose names have the prefix.
fn outline(call: &Value, prefix: &str) -> String {
    let mut text = name_of(call).to_string();
    if !call["retval"].is_null() {
        text += &format!("={}", call["retval"]);
    }

    let wanted = calls_of(call).filter(|call| name_of(call).starts_with(prefix));
    let callees: Vec<_> = wanted.map(|call| outline(call, prefix)).collect();
    if !callees.is_empty() {
        text += &format!("({})", callees.join(" "));
    }
    text
}

fn outlines(run: &Run, prefix: &str) -> Vec<String> {
    let hits = run.json();
    let calls = hits.iter().map(|hit| outline(&hit["call"], prefix));
    calls.collect()
}

/// The outline of `handle(n)` in trees.c, two levels deep.
fn handle_in_c(n: i64) -> String {
    let error = if n < 0 { -22 } else { 0 };
    format!(
        "handle={error}(check=0(leaf=2) jump={jumped}(leaf={jumped}) twice={doubled} \
         middle={error}(check={error}))",
        jumped = n + 11,
        doubled = 2 * n
    )
}

fn calls_in_c(guest: &mut Guest) {
    let specs = "'handle if $retval < 0' descend recover split";
    let run = trace(guest, &format!("--depth 2 --stack {specs} /c -- /c calls"));
    let run = run.says(&["the probes' own cost"]);
    let trees = outlines(&run, "");
    let hits = run.json();

    assert_eq!(trees[0], handle_in_c(-3));
    assert_eq!(
        trees[1..5],
        [
            "descend=0",
            "descend=1(descend=0)",
            "descend=2(descend=1(descend=0))",
            "descend=3(descend=2(descend=1))"
        ]
    );

    let recover = &hits[5]["call"];
    let doomed = calls_of(recover).find(|call| name_of(call) == "doomed");
    assert_eq!(outline(doomed.unwrap(), ""), "doomed(escape)");
    assert!(doomed.unwrap()["unseen"].to_string().contains("return"));
    assert_eq!(outline(recover, "leaf"), "recover=0(leaf=7)");

    // The child's call is no part of its parent's tree.
    assert_eq!(outline(&hits[6]["call"], "leaf"), "split=0(leaf=2)");
    assert_eq!(hits.len(), 7);
}

fn threads(guest: &mut Guest) {
    let run = trace(guest, "--depth 2 handle /c -- /c threads").says(&["80 hits, 0 lost"]);

    let trees = outlines(&run, "");
    for n in 0..4 {
        let of_thread = trees.iter().filter(|&tree| *tree == handle_in_c(n));
        assert_eq!(of_thread.count(), 20);
    }
}

/// Another process passes the marks first, and gives no hit.
fn attached(guest: &mut Guest) {
    let script = "
        mkfifo /go
        (read line </go; exec /c calls) &
        probeaddr --trace --tree --steps --depth 2 --max-hits 1 --format json handle /c \
            --attach $! 2>/said &
        tracer=$!
        until grep -qs tracing /said || ! kill -0 $tracer; do usleep 20000; done
        /c threads
        echo >/go
        wait $tracer";
    let run = guest.sh(script).ok();

    assert_eq!(outlines(&run, ""), [handle_in_c(5)]);
    let statements = [25, 26, 27, 28, 29];
    let lines = lines_among(&run.json()[0]["call"], "trees.c", &statements);
    assert_eq!(lines, statements);
}

fn exceptions(guest: &mut Guest) {
    let run = trace(guest, "--steps --depth 2 shop::serve /cpp -- /cpp");

    // Only the second call runs the handler.
    let hits = run.json();
    let lines = |hit: &Value| lines_among(&hit["call"], "trees.cpp", &[14, 16, 18]);
    assert_eq!(lines(&hits[0]), [14, 18]);
    assert_eq!(lines(&hits[1]), [14, 16, 18], "{}", hits[1]);

    assert_eq!(
        outlines(&run, "shop::"),
        [
            "shop::serve=1(shop::order=1(shop::refuse=0) shop::price=0)",
            "shop::serve=7(shop::order(shop::refuse) shop::price=6)"
        ]
    );
}

fn goroutines(guest: &mut Guest) {
    let run = trace(guest, "--steps main.handle /g -- /g").says(&["8 hits, 0 lost"]);
    assert!(!run.stdout.contains("morestack"));

    for hit in run.json() {
        assert_eq!(lines_among(&hit["call"], "trees.go", &[21, 23]), [21, 23]);
    }

    let mut trees = outlines(&run, "main.");
    let mut expected: Vec<_> = (1..=8)
        .map(|n| {
            let leaf = format!("main.leaf={n}");
            format!("main.handle={}({leaf} main.large={n}({leaf}))", 2 * n)
        })
        .collect();
    trees.sort();
    expected.sort();
    assert_eq!(trees, expected);
}
