//! What ten times the input costs, and what the cache costs where it cannot help.

use crate::input;
use crate::long_functions::{QUESTIONS, SHAPES};
use crate::measure::{cold_time, first_time, warm_time};
use crate::support::toolchain::X86_64_6_12;
use crate::support::{self, PROBEADDR, Scratch, oracle};

/// `arguments` makes a command line for a size. `check` gets the size, and what that line printed.
fn row(
    title: &str,
    small: usize,
    arguments: impl Fn(usize) -> Vec<String>,
    check: impl Fn(usize, &support::Run),
) {
    let [first, second] = [small, 10 * small].map(|size| {
        let arguments = arguments(size);
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();

        check(size, &without_cache(&arguments));
        first_time(&arguments)
    });

    let ratio = second / first;
    println!("| {title} | {small} | {first:.0} ms | {second:.0} ms | {ratio:.1} |");
}

fn without_cache(arguments: &[&str]) -> support::Run {
    support::run(PROBEADDR, &[&["--no-cache"], arguments].concat())
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().copied().map(String::from).collect()
}

fn of_long_functions() {
    const LINES: usize = 200;

    let scratch = Scratch::new();
    for shape in &SHAPES {
        for level in ["-O0", "-O2"] {
            let programs = [LINES, 10 * LINES].map(|lines| shape.compile(&scratch, level, lines));
            let program = |size: usize| &programs[usize::from(size > LINES)];

            for question in &QUESTIONS {
                let asked = question.arguments;
                row(
                    &format!("{} at `{level}`, for `{}`", shape.title, asked.join(" ")),
                    LINES,
                    |size| words(&[asked, &["--max-probes=99999", &program(size).path]].concat()),
                    |size, ours| (question.check)(program(size), &ours.stdout),
                );
            }
        }
    }
}

fn of_spec_lists() {
    let vmlinux = X86_64_6_12.vmlinux();
    let scratch = Scratch::new();
    let list = |size: usize, spec: &dyn Fn(usize) -> String| {
        let text: String = (0..size).map(|number| spec(number) + "\n").collect();
        words(&[
            "--keep-going",
            "--from",
            &scratch.write("list", text),
            &vmlinux,
        ])
    };

    // Some are refused, such as those in init text.
    let functions = oracle::unique_functions(&vmlinux);
    row(
        "functions of a vmlinux",
        1000,
        |size| list(size, &|number| functions[number].name.clone()),
        |size, ours| assert!(ours.lines().len() > size / 2),
    );
    row(
        "names that it lacks",
        100,
        |size| list(size, &|number| format!("no_such_function_{number}")),
        |size, ours| assert_eq!(ours.stderr.matches("[not-found]").count(), size),
    );

    for spec in ["vfs_read+9", "vfs_read"] {
        let once = without_cache(&[spec, &vmlinux]).ok();
        row(
            &format!("repeats of `{spec}`"),
            20_000,
            |size| list(size, &|_| spec.into()),
            |_, ours| assert_eq!(ours.stdout, once.stdout),
        );
    }
}

fn of_logs_and_recordings() {
    const FRAMES: usize = 40;

    let vmlinux = X86_64_6_12.vmlinux();
    let scratch = Scratch::new();
    let trace = crate::logs::call_trace(FRAMES);
    row(
        "oopses",
        100,
        |size| {
            words(&[
                "--decode",
                &scratch.write("log", trace.repeat(size)),
                &vmlinux,
            ])
        },
        |size, ours| assert!(ours.stdout.matches(" in ").count() >= size * FRAMES),
    );

    let recording = |size| input(&format!("python-{size}.data"));
    row(
        "megabytes of a recording",
        150,
        |size| words(&["--format=folded", "--unwind", &recording(size)]),
        |_, ours| assert!(ours.stdout.contains("Py_BytesMain")),
    );
}

/// A glob makes thousands of searches, whose results are too many to keep.
fn of_the_cache() {
    const SPEC: &str = "*e* $params";
    const LIBC: &str = "/lib/x86_64-linux-gnu/libc.so.6";

    let arguments = ["--keep-going", "--max-probes=99999", SPEC, LIBC];
    assert!(without_cache(&arguments).stdout.contains("/free "));

    let none = first_time(&arguments);
    let empty = cold_time(&arguments);
    let warm = warm_time(&arguments);

    println!("\n| input | no cache | an empty one | a warm one |\n|---|---|---|---|");
    println!("| `{SPEC}` in libc | {none:.0} ms | {empty:.0} ms | {warm:.0} ms |");
}

pub fn run() {
    println!("| input | N | time | for 10 N | ratio |\n|---|---|---|---|---|");
    of_long_functions();
    of_spec_lists();
    of_logs_and_recordings();
    of_the_cache();
}
