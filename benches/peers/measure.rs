//! Times commands in turn.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, elf};

use crate::support::{PROBEADDR, Scratch, run};

const ROUNDS: usize = 5;

fn start(line: &[&str], cache: &Scratch) -> Child {
    let mut command = Command::new(line[0]);
    command
        .args(&line[1..])
        .env("XDG_CACHE_HOME", cache.root())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().expect("a peer is missing; use benches/run")
}

/// In milliseconds. Status 1 is that of a refusal, which some rows are about.
fn wall_time(line: &[&str], cache: &Scratch) -> f64 {
    let began = Instant::now();
    assert!(
        matches!(start(line, cache).wait().unwrap().code(), Some(0 | 1)),
        "{line:?} failed"
    );
    began.elapsed().as_secs_f64() * 1000.0
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// The time that probeaddr takes with no cache.
pub fn first_time(arguments: &[&str]) -> f64 {
    let (line, cache) = (
        [&[PROBEADDR, "--no-cache"], arguments].concat(),
        Scratch::new(),
    );
    median((0..3).map(|_| wall_time(&line, &cache)).collect())
}

/// The time that probeaddr takes with a cache that is still empty.
pub fn cold_time(arguments: &[&str]) -> f64 {
    let line = [&[PROBEADDR], arguments].concat();
    median(
        (0..3)
            .map(|_| wall_time(&line, &Scratch::private()))
            .collect(),
    )
}

/// The time that probeaddr takes once an earlier run has filled its cache.
pub fn warm_time(arguments: &[&str]) -> f64 {
    let line = [&[PROBEADDR], arguments].concat();
    let cache = Scratch::private();

    wall_time(&line, &cache);
    median((0..ROUNDS).map(|_| wall_time(&line, &cache)).collect())
}

/// The peak of anonymous memory, in megabytes. It is a run of its own, since to watch takes a core.
pub fn peak_heap(line: &[&str], cache: &Scratch) -> u64 {
    let (mut child, mut peak) = (start(line, cache), 0);
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes = status
            .split("RssAnon:")
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        peak = peak.max(kilobytes.unwrap_or(0));
        std::thread::sleep(Duration::from_micros(200));
    }
    peak / 1000
}

/// The time that one core takes to read some sections of a file from the page cache, or with none, all of it.
pub fn floor(path: &str, sections: &[&str]) -> f64 {
    let file = File::open(path).unwrap();
    let mut ranges = vec![(0, file.metadata().unwrap().len())];
    if !sections.is_empty() {
        let bytes = &std::fs::read(path).unwrap()[..];
        let table = elf::FileHeader64::<LE>::parse(bytes)
            .unwrap()
            .sections(LE, bytes)
            .unwrap();
        ranges = sections
            .iter()
            .filter_map(|name| table.section_by_name(LE, name.as_bytes())?.1.file_range(LE))
            .collect();
    }
    let mut buffer = vec![0; 128 << 10];
    let read = |_| {
        let began = Instant::now();
        let offsets = ranges
            .iter()
            .flat_map(|&(start, size)| (start..start + size).step_by(128 << 10));
        offsets.for_each(|offset| _ = file.read_at(&mut buffer, offset).unwrap());
        began.elapsed().as_secs_f64() * 1000.0
    };
    median((0..ROUNDS).map(read).collect())
}

/// The ratios to its peer that a row should reach.
#[derive(Clone, Copy)]
pub struct Goal {
    first: f64,
    again: f64,
}

pub fn goal(first: f64, again: f64) -> Option<Goal> {
    Some(Goal { first, again })
}

/// Two cells of a table: a ratio, and its goal if it has one.
fn beside_goal(ratio: f64, goal: Option<f64>) -> String {
    match goal {
        Some(goal) if ratio < goal => format!("{ratio:.1} | {goal}, missed"),
        Some(goal) => format!("{ratio:.1} | {goal}"),
        None => format!("{ratio:.1} |"),
    }
}

pub fn heading() {
    println!("| work | peer | floor | first | ratio | goal | again | ratio | goal | heap |");
    println!("|---|---|---|---|---|---|---|---|---|---|");
}

/// Runs probeaddr with no cache, with a warm one, and its peer, in turn. `check` gets what probeaddr printed.
pub fn compare(
    title: &str,
    ours: &[&str],
    peer: &[&str],
    floor: f64,
    goal: Option<Goal>,
    check: impl FnOnce(&str),
) {
    let (first, again) = (
        [&[PROBEADDR, "--no-cache"], ours].concat(),
        [&[PROBEADDR], ours].concat(),
    );
    check(&run(PROBEADDR, &first[1..]).stdout);
    let cache = Scratch::private();
    let heap = peak_heap(&first, &cache).max(peak_heap(&again, &cache));
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [&first[..], &again, peer].map(|line| wall_time(line, &cache)))
        .collect();
    let [first, again, peer] =
        [0, 1, 2].map(|column| median(rounds.iter().map(|round| round[column]).collect()));
    println!(
        "| {title} | {peer:.0} ms | {floor:.1} ms | {first:.1} ms | {} | {again:.1} ms | {} | {heap} MB |",
        beside_goal(peer / first, goal.map(|goal| goal.first)),
        beside_goal(peer / again, goal.map(|goal| goal.again))
    );
}
