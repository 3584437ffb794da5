//! Counts and values in optimised code, against what the source says they are.
//!
//! `PROBEADDR_SEEDS=FIRST..END` picks other seeds, and `PROBEADDR_FULL` takes twenty. `PROBEADDR_PERF` judges
//! `perf probe` too, on x86-64.

mod choices;
mod generate;
mod paths;

use std::collections::{BTreeMap, BTreeSet};

use generate::{Language, Program, generate};
use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, newest_compiler};
use crate::support::{Scratch, codes, is_full_run, records, run};

/// One way to build a program: the compiler, and its flags.
struct Build(Language, Vec<String>);

/// Each compiler once, at a level that turns with the seed.
fn builds(arch: Arch, seed: u64) -> Vec<Build> {
    let target = format!("--target={}", arch.triple());
    let new_clang = [
        newest_compiler("clang"),
        "--no-default-config".into(),
        target.clone(),
        "--gcc-toolchain=/usr".into(),
        "-fuse-ld=lld".into(),
    ];
    let mut compilers = vec![
        (Language::C, vec![arch.tool("gcc")]),
        (
            Language::C,
            vec!["clang".into(), target, "-fuse-ld=lld".into()],
        ),
        (Language::C, new_clang.into()),
    ];
    if arch == Arch::X86_64 {
        compilers.push((Language::C, vec![newest_compiler("gcc")]));
        compilers.push((
            Language::Cpp,
            vec![
                if seed.is_multiple_of(2) {
                    "g++"
                } else {
                    "clang++"
                }
                .into(),
                "-fuse-ld=gold".into(),
            ],
        ));
    }
    let with_level = |(turn, (language, mut command)): (u64, (Language, Vec<String>))| {
        let level = ["-O2", "-O3", "-O2 -flto"]
            [(turn % if language == Language::C { 3 } else { 2 }) as usize];
        command.extend(format!("-w -g {level}").split(' ').map(String::from));
        Build(language, command)
    };
    let mut builds: Vec<_> = (seed..).zip(compilers).map(with_level).collect();
    if arch == Arch::X86_64 {
        builds.push(Build(
            Language::Rust,
            ["rustc", "-g", "-O"].map(String::from).into(),
        ));
        builds.push(Build(Language::Go, go_build()));
    }
    builds
}

fn go_build() -> Vec<String> {
    [
        "env",
        &format!("GOCACHE={}/go", env!("CARGO_TARGET_TMPDIR")),
        "GO111MODULE=off",
        "go",
        "build",
    ]
    .map(String::from)
    .into()
}

fn compile(
    scratch: &Scratch,
    directory: &str,
    language: Language,
    source: &str,
    command: &[String],
) -> String {
    let (source, output) = (
        scratch.write(&format!("{directory}/{}", language.file_name()), source),
        scratch.path(&format!("{directory}/p")),
    );
    let flags: Vec<_> = command[1..]
        .iter()
        .map(String::as_str)
        .chain(["-o", &output, &source])
        .collect();
    run(&command[0], &flags).ok();
    output
}

/// For each point, the values of each time that the source reaches it.
type Truth = BTreeMap<usize, Vec<BTreeMap<String, String>>>;

fn truth(scratch: &Scratch, language: Language, program: &Program) -> Truth {
    let command = match language {
        Language::C | Language::Cpp => ["gcc", "-w", "-DTWIN"].map(String::from).into(),
        Language::Rust => vec!["rustc".into()],
        Language::Go => go_build(),
    };
    let log = run(
        compile(scratch, "twin", language, &program.twin, &command),
        &[],
    )
    .ok();
    let mut truth = Truth::new();
    for mut words in log
        .stdout
        .lines()
        .chain(log.stderr.lines())
        .filter(|line| !line.is_empty())
        .map(|line| line.split(' '))
    {
        let hits = truth
            .entry(words.next().unwrap().parse().unwrap())
            .or_default();
        hits.push(
            words
                .map(|word| word.split_once('=').unwrap())
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
    }
    truth
}

#[derive(Debug, Default)]
struct Tally {
    right: usize,
    right_but_warned: usize,
    wrong_and_warned: usize,
    refused: usize,
    wrong_in_silence: Vec<String>,
}

impl Tally {
    fn add(&mut self, is_right: bool, is_warned: bool, case: impl Fn() -> String) {
        match (is_right, is_warned) {
            (true, false) => self.right += 1,
            (true, true) => self.right_but_warned += 1,
            (false, true) => self.wrong_and_warned += 1,
            (false, false) => self.wrong_in_silence.push(case()),
        }
        if is_right && is_warned {
            println!("needless warning: {}", case());
        }
    }

    /// The cells of a row of the table in docs/exactness.md.
    fn cells(&self) -> String {
        let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
        let silent = self.wrong_in_silence.len();

        format!(
            "{} | {} | {} | {silent} ({:.1}%) | {} ({:.0}%)",
            self.right,
            self.right_but_warned,
            self.wrong_and_warned,
            percent(silent, self.probed()),
            self.refused,
            percent(self.refused, self.probed() + self.refused),
        )
    }

    fn probed(&self) -> usize {
        self.right + self.right_but_warned + self.wrong_and_warned + self.wrong_in_silence.len()
    }
}

#[derive(Debug, Default)]
struct Tallies {
    functions: Tally,
    lines: Tally,
    values: Tally,
}

/// What `perf probe` makes of some specs, as records like ours. It gives no warnings.
fn by_perf(guest: &mut Guest, path: &str, specs: &[String]) -> Vec<Value> {
    let of_spec = |spec: &String| {
        let printed = run("perf", &["probe", "-x", path, "-D", spec]).stdout;
        let record =
            |line: &str| json!({ "spec": spec, "ok": true, "definition": line, "findings": [] });
        printed.lines().map(record).collect::<Vec<_>>()
    };
    let mut found: Vec<_> = specs.iter().flat_map(of_spec).collect();
    // A line that the kernel rejects counts as refused.
    let attempt = |site: &Value| {
        format!(
            "echo '{}' >>$T/uprobe_events; echo $?\n",
            site["definition"].as_str().unwrap()
        )
    };
    let statuses: String = found
        .chunks(100)
        .map(|some| {
            guest
                .sh(&some.iter().map(attempt).collect::<String>())
                .stdout
        })
        .collect();
    found
        .iter_mut()
        .zip(statuses.lines())
        .for_each(|(site, status)| site["ok"] = (status == "0").into());
    found
}

/// Probes one program, with an event for each point's count and one for each of its values.
fn compare(
    guest: &mut Guest,
    path: &str,
    name: &str,
    program: &Program,
    truth: &Truth,
    tallies: &mut [Tallies],
) {
    let mut cases = Vec::new();
    for (index, point) in program.points.iter().enumerate() {
        cases.push((index, None, point.spec.clone()));
        cases.extend(
            point
                .values
                .iter()
                .map(|value| (index, Some(value), format!("{} v={value}", point.spec))),
        );
    }
    let group = path.rsplit('/').nth(1).unwrap();
    // Our events start with `c`, and perf's with `q`.
    let specs = ["c", "q"].map(|letter| {
        cases
            .iter()
            .enumerate()
            .map(|(number, case)| format!("{group}:{letter}{number}x={}", case.2))
            .collect::<Vec<_>>()
    });
    let mut found = records(path, &[], &specs[0]);
    let lines: Vec<_> = found
        .iter()
        .filter_map(|site| site["definition"].as_str().map(String::from))
        .collect();
    if tallies.len() > 1 {
        found.extend(by_perf(guest, path, &specs[1]));
    }
    let hits = guest.traced_for_good(&lines, path);
    for (tool, (number, (index, value, spec))) in
        (0..tallies.len()).flat_map(|tool| std::iter::repeat(tool).zip(cases.iter().enumerate()))
    {
        let (asked, tallies) = (&specs[tool][number], &mut tallies[tool]);
        let event = asked.split([':', '=']).nth(1).unwrap();
        let sites: Vec<&Value> = found.iter().filter(|site| site["spec"] == *asked).collect();
        let has = |wanted: &[&str]| {
            let mut probed = sites.iter().filter(|site| site["ok"] == true);
            probed.any(|site| codes(site).iter().any(|code| wanted.contains(code)))
        };
        // A site that is left out is reported too.
        let is_inexact =
            has(&["inexact", "loop-entry"]) || sites.iter().any(|site| site["ok"] == false);
        let mut seen: Vec<_> = hits
            .iter()
            .filter(|hit| hit.event.starts_with(event))
            .map(|hit| hit.fields.replace("v=", ""))
            .collect();
        let truth = truth.get(index).map_or(&[][..], Vec::as_slice);
        let mut expected: Vec<_> = truth
            .iter()
            .map(|hit| value.map_or_else(String::new, |name| hit[name].clone()))
            .collect();
        seen.sort();
        expected.sort();
        let tally = match value {
            Some(_) => &mut tallies.values,
            None if program.points[*index].is_function => &mut tallies.functions,
            None => &mut tallies.lines,
        };
        let findings: BTreeSet<_> = sites
            .iter()
            .flat_map(|site| site["findings"].as_array().unwrap())
            .map(|finding| finding["message"].as_str())
            .collect();
        if sites.iter().all(|site| site["ok"] == false) {
            println!("refused: {name} {path} {spec} {findings:?}");
            tally.refused += 1;
            continue;
        }

        // Whether the user was warned never depends on whether the answer was right.
        let is_warned = is_inexact || (value.is_some() && has(&["variable", "unverified"]));

        let has_right_count = seen.len() == expected.len();
        let is_right = match value {
            None => has_right_count,
            Some(_) if has_right_count => seen == expected,
            // Where the count is off, each value must at least be one that the source has there.
            Some(_) => seen.iter().all(|value| expected.contains(value)),
        };

        let shown = match value {
            None => format!("{} for {}", seen.len(), expected.len()),
            Some(_) => format!("{seen:?} for {expected:?}"),
        };
        tally.add(is_right, is_warned, || {
            format!("{name} {path} {spec}: {shown} {findings:?}")
        });
    }
}

/// The seeds to run. An ordinary run takes the first `usual` of them.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    match std::env::var("PROBEADDR_SEEDS") {
        Ok(range) => range
            .split_once("..")
            .map(|(first, end)| first.parse().unwrap()..end.parse().unwrap())
            .unwrap(),
        Err(_) if is_full_run() => 3000..3020,
        Err(_) => 0..usual,
    }
}

matrix!(nothing_is_wrong_in_silence: ppc64le_6_12 PPC64LE_6_12, x86_64_6_12 X86_64_6_12);
fn nothing_is_wrong_in_silence(kernel: Kernel) {
    let mut tallies = vec![Tallies::default()];
    tallies.extend(
        (kernel.arch == Arch::X86_64 && std::env::var_os("PROBEADDR_PERF").is_some())
            .then(Tallies::default),
    );
    for seed in seeds(2) {
        let (scratch, mut files, mut built) =
            (Scratch::new(), Initramfs::new(kernel.arch), Vec::new());
        for (number, Build(language, command)) in builds(kernel.arch, seed).into_iter().enumerate()
        {
            let program = generate(language, 8 * seed + number as u64);
            let path = compile(
                &scratch,
                &format!("s{seed}b{number}"),
                language,
                &program.plain,
                &command,
            );
            files.mirror(&path);
            built.push((
                path,
                command
                    .iter()
                    .filter(|word| !word.contains('='))
                    .filter_map(|word| word.rsplit('/').next())
                    .collect::<String>(),
                truth(&scratch, language, &program),
                program,
            ));
        }
        let mut guest = Guest::boot(kernel, files);
        for (path, name, truth, program) in &built {
            compare(&mut guest, path, name, program, truth, &mut tallies);
        }
        scratch.keep_if_asked();
    }
    println!("{kernel:?}: {:#?}", tallies[0]);
    for (
        Tallies {
            functions,
            lines,
            values,
        },
        tool,
    ) in tallies.iter().zip(["probeaddr", "perf probe"])
    {
        for (what, tally) in [
            ("functions", functions),
            ("lines", lines),
            ("values", values),
        ] {
            println!(
                "| {} | {tool} | {what} | {} |",
                kernel.arch.name(),
                tally.cells()
            );
        }
    }
    let Tallies {
        functions,
        lines,
        values,
    } = &tallies[0];
    assert!(functions.wrong_in_silence.is_empty() && functions.probed() > 50);
    assert!(lines.wrong_in_silence.len() * 100 < lines.probed());

    // On ppc64le, clang's DWARF is false in ways that we cannot see yet; docs/exactness.md has them.
    let most_percent = if kernel.arch == Arch::Ppc64le { 2 } else { 1 };
    assert!(values.wrong_in_silence.len() * 100 < most_percent * values.probed());

    let sum = |count: fn(&Tally) -> usize| count(functions) + count(lines) + count(values);
    // At most one right answer in five has a warning. A doubt about a count, or a site that is left
    // out, counts against each value that is fetched there too.
    assert!(sum(|tally| tally.right) >= 4 * sum(|tally| tally.right_but_warned));
}
