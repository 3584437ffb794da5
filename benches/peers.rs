//! Measures probeaddr beside `perf probe` and samply. `benches/run` gets the inputs and runs this.

#[path = "../tests/support/mod.rs"]
mod support;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::toolchain::{PPC64LE_6_12, X86_64_6_12};
use support::{PROBEADDR, Random, Scratch, hex, oracle, run};

const ROUNDS: usize = 5;

fn start(line: &[&str]) -> std::process::Child {
    Command::new(line[0])
        .args(&line[1..])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("a peer is missing; use benches/run")
}

fn wall_time(line: &[&str]) -> Duration {
    let began = Instant::now();
    assert!(start(line).wait().unwrap().success(), "{line:?} failed");
    began.elapsed()
}

/// The peaks of anonymous and of all resident memory, in megabytes. It is a run of its own, since
/// to watch takes a core.
fn peak_memory(line: &[&str]) -> [u64; 2] {
    let (mut child, mut peaks) = (start(line), [0; 2]);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes = |name| status.split(name).nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
        peaks = [
            peaks[0].max(kilobytes("RssAnon:").unwrap_or(0)),
            peaks[1].max(kilobytes("VmHWM:").unwrap_or(0)),
        ];
        std::thread::sleep(Duration::from_micros(200));
    }
    peaks.map(|kilobytes| kilobytes / 1000)
}

/// Runs the two in turn, and prints their medians. `check` gets what probeaddr printed.
fn compare(title: &str, ours: &[&str], peer: &[&str], check: impl FnOnce(&str)) {
    if std::env::args().nth(1).is_some_and(|word| !word.starts_with('-') && !title.contains(&word)) {
        return;
    }
    check(&run(PROBEADDR, ours).ok().stdout);
    let ours = [&[PROBEADDR], ours].concat();
    let ([heap, resident], [_, peer_resident]) = (peak_memory(&ours), peak_memory(peer));
    let (mut our_times, mut peer_times): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (wall_time(&ours), wall_time(peer))).unzip();
    let [own, other] = [&mut our_times, &mut peer_times]
        .map(|times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1000.0);
    println!(
        "| {title} | {own:.0} ms | {other:.0} ms | {:.1} | {heap} MB | {resident} MB | {peer_resident} MB |",
        other / own
    );
}

/// The addresses at which some definitions put probes, whichever symbol they count from.
fn addresses(definitions: &str, symbols: &[oracle::Symbol]) -> std::collections::BTreeSet<u64> {
    let address = |line: &str| {
        let place = line.split(' ').nth(1).unwrap();
        let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
        symbols.iter().find(|symbol| symbol.name == name).unwrap().address + offset.parse::<u64>().unwrap()
    };
    // perf also probes the tail that GCC splits off a function, and so counts those calls twice.
    let is_tail =
        |at: &u64| symbols.iter().any(|symbol| symbol.address == *at && symbol.name.contains(".part."));
    definitions.lines().map(address).filter(|at| !is_tail(at)).collect()
}

fn lookups() {
    let (x86, ppc, scratch) = (X86_64_6_12.vmlinux(), PPC64LE_6_12.vmlinux(), Scratch::new());
    let symbols = oracle::symbols(&x86);
    let perf = |spec| ["perf", "probe", "-k", &x86, "-D", spec];
    for (title, spec) in [
        ("`func+off`", "vfs_read+9"),
        ("`func`", "vfs_read"),
        ("`func`, arguments", "vfs_read count file->f_flags"),
        ("`func`, with inlined copies", "vfs_statfs"),
        ("`file.c:line`", "fs/read_write.c:570"),
        ("only inlined", "new_sync_read"),
    ] {
        let same_as_perf = |ours: &str| {
            assert_eq!(
                addresses(ours, &symbols),
                addresses(&run("perf", &perf(spec)[1..]).stdout, &symbols),
                "{spec}"
            )
        };
        compare(title, &[spec, &x86], &perf(spec), same_as_perf);
    }
    let entry = oracle::symbol(&ppc, "vfs_read");
    for (title, spec, offset) in
        [("ppc64le `func+off`", "vfs_read+16", 16), ("ppc64le `func`", "vfs_read", entry.local_entry)]
    {
        compare(title, &["--format=address", spec, &ppc], &perf("vfs_read"), |ours| {
            assert_eq!(hex(ours), entry.address + offset)
        });
    }

    let listed = run(PROBEADDR, &["-F", &x86]).stdout;
    let (probeable, mut random): (Vec<_>, _) =
        (listed.lines().filter(|line| line.ends_with(" ok")).collect(), Random(4));
    for count in [100, 1000] {
        let list = scratch
            .write("specs", (0..count).map(|_| format!("{}\n", random.pick(&probeable))).collect::<String>());
        let title = format!("{count} specs, against one");
        compare(&title, &["--max-probes=100000", "--from", &list, &x86], &perf("vfs_read"), |ours| {
            assert!(ours.lines().count() > count * 9 / 10)
        });
    }
    let functions = oracle::unique_functions(&x86).len();
    let is_most = |ours: &str| assert!(ours.lines().count() > functions * 3 / 4);
    compare(
        "every function, against one",
        &["--no-inlines", "--max-probes=100000", "*", &x86],
        &perf("vfs_read"),
        is_most,
    );
}

fn recordings() {
    let (cache, scratch) = (std::env::var("PROBEADDR_CACHE").expect("use benches/run"), Scratch::new());
    for (size, formats) in [(1500, &["folded", "script", "json"][..]), (150, &["folded"])] {
        let (data, profile) = (format!("{cache}/python-{size}.data"), scratch.path("profile.json"));
        let samply = ["samply", "import", "--save-only", "-o", &profile, &data];
        let has_every_sample = |format: &str, ours: &str| {
            let stats = run("perf", &["report", "--stats", "-i", &data]).stdout;
            let expected: usize = stats
                .split("SAMPLE events:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse()
                .unwrap();
            let samples: Vec<(usize, &str)> = match format {
                "folded" => ours
                    .lines()
                    .map(|line| (line.rsplit(' ').next().unwrap().parse().unwrap(), line))
                    .collect(),
                "script" => ours.split_terminator("\n\n").map(|block| (1, block)).collect(),
                _ => ours.lines().map(|line| (1, line)).collect(),
            };
            let count = |word: &str| {
                samples.iter().filter(|(_, text)| text.contains(word)).map(|(count, _)| count).sum::<usize>()
            };
            assert!(
                count("") == expected
                    && count("Py_BytesMain") > expected * 9 / 10
                    && count("_PyEval_EvalFrame") > expected * 9 / 10
            );
        };
        for format in formats {
            compare(
                &format!("{size} MB recording, {format}"),
                &["--unwind", &data, "--format", format],
                &samply,
                |ours| has_every_sample(format, ours),
            );
        }
    }
}

fn main() {
    println!(
        "| work | probeaddr | peer | ratio | heap | resident | peer resident |\n|---|---|---|---|---|---|---|"
    );
    lookups();
    recordings();
}
