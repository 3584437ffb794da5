//! What a trace costs the traced program, beside bpftrace in the same boot of a guest with one CPU.
//!
//! A run lasts from the start of a loop of close() to the last byte of the tool's answer, so it
//! includes what a reader has left to do when the loop ends. A short run is taken from a long one,
//! which removes what a tool does only once, such as to read symbols.

use regex::Regex;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::measure::median;
use crate::support::toolchain::Kernel;
use crate::support::{Run, Scratch, in_checkout, run};

/// Names a static probeaddr to measure, in place of a release build of this checkout.
const BINARY_VARIABLE: &str = "PROBEADDR_UNDER_TEST";

const SHORT_RUN: u64 = 1_000;
const LONG_RUN: u64 = 201_000;
/// bpftrace's child closes a few descriptors before its exec.
const STRAY_CALLS: u64 = 20;

/// The functions of fixtures/many.c, each of which is called twice.
const UPROBES: u64 = 2_000;
/// Those that match `fn_10*`. bpftrace would take minutes to remove them all.
const PEER_UPROBES: u64 = 100;

const MICROSECONDS: f64 = 1e6;
const MILLISECONDS: f64 = 1e3;

/// One question, as each tool is asked it.
struct Question {
    title: &'static str,
    ours: &'static str,
    peer: &'static str,
    /// What the answers of both must have.
    evidence: &'static str,
}

const QUESTIONS: [Question; 3] = [
    Question {
        title: "`--count-by fd`",
        ours: "'file_close_fd fd' --count-by fd",
        peer: "kprobe:file_close_fd /pid == cpid/ { @[arg0] = count(); }",
        evidence: "777",
    },
    Question {
        title: "`$latency` with `--histogram`",
        ours: "'file_close_fd%return $latency' --histogram latency",
        peer: "kprobe:file_close_fd /pid == cpid/ { @began[tid] = nsecs; } \
               kretprobe:file_close_fd /@began[tid]/ \
               { @ = hist(nsecs - @began[tid]); delete(@began[tid]); }",
        evidence: "",
    },
    Question {
        title: "`--count-by stack`",
        ours: "file_close_fd --count-by stack",
        peer: "kprobe:file_close_fd /pid == cpid/ { @[kstack, ustack] = count(); }",
        evidence: "sys_close",
    },
];

/// The times of one run, in seconds by the guest's monotonic clock.
struct Times {
    workload_began: f64,
    answered: f64,
}

/// What a tool adds to each call, in seconds, and how many hits of the long run it lost.
struct Cost {
    per_hit: f64,
    lost: u64,
}

pub fn run_on(kernel: Kernel) {
    let guest = &mut boot(kernel);
    let bare = bare_call(guest);

    println!("A bare close() takes {:.2} µs.\n", bare * MICROSECONDS);
    println!("| question | bpftrace adds | lost | probeaddr adds | lost | ratio |");
    println!("|---|---|---|---|---|---|");

    for question in &QUESTIONS {
        let peer = cost(bare, |calls| ask_peer(guest, question, calls));
        let ours = cost(bare, |calls| ask_probeaddr(guest, question, calls));

        println!(
            "| {} | {:.2} µs | {} | {:.2} µs | {} | {:.2} |",
            question.title,
            peer.per_hit * MICROSECONDS,
            peer.lost,
            ours.per_hit * MICROSECONDS,
            ours.lost,
            ours.per_hit / peer.per_hit
        );
    }

    compare_removal(guest);
}

fn boot(kernel: Kernel) -> Guest {
    let arch = kernel.arch;
    let scratch = Scratch::new();
    let binary = std::env::var(BINARY_VARIABLE).unwrap_or_else(|_| {
        let built = run(in_checkout("dist/static"), &[arch.name()]).ok();
        built.stdout.trim().into()
    });

    let closes = arch.gcc(&scratch, "closes.c", "closes", &["-static"]);
    let many = arch.gcc(&scratch, "many.c", "many", &["-DLARGE"]);
    let image = format!("/boot/vmlinuz-{}", kernel.release());

    let mut files = Initramfs::new(arch);
    files.copy(&binary, "/bin/probeaddr");
    files.copy(&closes, "/closes");
    files.copy(&many, "/many");
    files.copy(&kernel.boot_image(), &image);
    files.add_bpftrace();

    Guest::boot_with_spare_cpus(kernel, files, 0)
}

/// The seconds that a call takes with no probe.
fn bare_call(guest: &mut Guest) -> f64 {
    let once = |_| {
        guest.sh(&format!("rm -f /times; /closes {LONG_RUN}")).ok();
        let [began, ended] = read_times(guest);
        (ended - began) / LONG_RUN as f64
    };
    median((0..3).map(once).collect())
}

/// `ask` traces some number of calls, and returns its times and its losses.
fn cost(bare: f64, mut ask: impl FnMut(u64) -> (Times, u64)) -> Cost {
    let (short, _) = ask(SHORT_RUN);
    let (long, lost) = ask(LONG_RUN);

    let length = |times: Times| times.answered - times.workload_began;
    let per_call = (length(long) - length(short)) / (LONG_RUN - SHORT_RUN) as f64;
    Cost {
        per_hit: per_call - bare,
        lost,
    }
}

fn ask_probeaddr(guest: &mut Guest, question: &Question, calls: u64) -> (Times, u64) {
    let flags = question.ours;
    let command = format!("probeaddr --trace {flags} --format json -- /closes {calls}");
    let (times, answer) = time_answer(guest, &command);

    let counted = our_count(&answer);
    let lost = sum_of(r"hits?, (\d+) lost", &answer.stderr);
    assert!(answer.stdout.contains(question.evidence), "{answer:?}");
    assert!(counted > 0 && counted <= calls, "{answer:?}");
    assert!(counted + lost >= calls, "{answer:?}");

    (times, calls - counted)
}

fn ask_peer(guest: &mut Guest, question: &Question, calls: u64) -> (Times, u64) {
    let command = format!("bpftrace -e '{}' -c '/closes {calls}'", question.peer);
    let (times, answer) = time_answer(guest, &command);

    let counted = peer_count(&answer);
    assert!(answer.stdout.contains(question.evidence), "{answer:?}");
    assert!(counted > 0 && counted <= calls + STRAY_CALLS, "{answer:?}");

    (times, calls.saturating_sub(counted))
}

fn time_answer(guest: &mut Guest, command: &str) -> (Times, Run) {
    let answer = through_clock(guest, command);
    let [workload_began, _, answered, _] = read_times(guest);

    let times = Times {
        workload_began,
        answered,
    };
    (times, answer)
}

/// Prints how long each tool runs on after a program with many uprobes has ended.
fn compare_removal(guest: &mut Guest) {
    let program = "uprobe:/many:fn_10* { @[probe] = count(); }";
    let command = format!("bpftrace -e '{program}' -c '/many /times'");
    let (peer, answer) = time_exit(guest, &command);
    assert_eq!(peer_count(&answer), 2 * PEER_UPROBES, "{answer:?}");

    let command = format!(
        "probeaddr --trace 'fn_*' /many --entry local --max-probes {UPROBES} \
         --count-by comm --top {UPROBES} --format json -- /many /times"
    );
    let (ours, answer) = time_exit(guest, &command);
    let rows = answer.json();
    assert_eq!(rows.len() as u64, UPROBES, "{}", answer.stderr);
    assert!(rows.iter().all(|row| row["count"] == 2), "{answer:?}");

    let peer_each = peer / PEER_UPROBES as f64;
    let ours_each = ours / UPROBES as f64;

    println!("\n| removal by | uprobes | takes | for each | ratio |\n|---|---|---|---|---|");
    for (tool, probes, time, each) in [
        ("bpftrace", PEER_UPROBES, peer, peer_each),
        ("probeaddr", UPROBES, ours, ours_each),
    ] {
        println!(
            "| {tool} | {probes} | {time:.2} s | {:.2} ms | {:.3} |",
            each * MILLISECONDS,
            each / peer_each
        );
    }
}

/// The seconds from the end of `/many` to that of the tool.
fn time_exit(guest: &mut Guest, command: &str) -> (f64, Run) {
    let answer = through_clock(guest, command);
    let [workload_ended, _, tool_ended] = read_times(guest);

    (tool_ended - workload_ended, answer)
}

/// Runs a tool, and has `/closes` note when its output came and when that ended.
fn through_clock(guest: &mut Guest, command: &str) -> Run {
    let script = format!("set -o pipefail; rm -f /times; {command} | /closes");
    guest.sh(&script).ok()
}

fn read_times<const N: usize>(guest: &mut Guest) -> [f64; N] {
    let text = guest.sh("cat /times").ok().stdout;
    let times = text.split_whitespace().map(|word| word.parse().unwrap());

    times.collect::<Vec<_>>().try_into().expect(&text)
}

fn our_count(answer: &Run) -> u64 {
    let rows = answer.json();
    rows.iter().filter_map(|row| row["count"].as_u64()).sum()
}

/// Adds up the values of a map, as in `@[777]: 12`, and the bars of a histogram, as in `12 |@@`.
fn peer_count(answer: &Run) -> u64 {
    sum_of(r"(?m)\]: (\d+)$", &answer.stdout) + sum_of(r" (\d+) \|", &answer.stdout)
}

/// Adds up the numbers that the one group of a pattern finds.
fn sum_of(pattern: &str, text: &str) -> u64 {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    found.map(|each| each[1].parse::<u64>().unwrap()).sum()
}
