//! Trees and steps of the generated programs, against what their twins log.
//!
//! A twin logs the entry of each marked function, and each marked statement. `main` calls each
//! shape in turn, so the whole log is what one tree with steps should show.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::generate::{Language, Program, generate};
use super::{choices, compile, seeds};
use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel};
use crate::support::{Scratch, run};

/// Deeper than any recursion in the shapes.
const DEPTH: usize = 50;

/// Each call of a shape is preceded by this line in the twin's log.
const NEXT_SHAPE: &str = "shape";

/// How many calls of a shape agree with the twin.
#[derive(Debug, Default)]
struct Tally {
    equal: usize,
    equal_but_inexact: usize,
    different_and_inexact: usize,
    wrong_in_silence: Vec<String>,
}

impl Tally {
    fn add(&mut self, seen: &[String], logged: &[String], is_inexact: bool, case: &str) {
        match (seen == logged, is_inexact) {
            (true, false) => self.equal += 1,
            (true, true) => self.equal_but_inexact += 1,
            (false, true) => {
                println!("different: {case}: {seen:?} for {logged:?}");
                self.different_and_inexact += 1;
            }
            (false, false) => {
                let failure = format!("{case}: {seen:?} for {logged:?}");
                self.wrong_in_silence.push(failure);
            }
        }
    }
}

/// The marked functions and lines of one call of a shape, in order.
#[derive(Debug, Default)]
struct Course {
    functions: Vec<String>,
    lines: Vec<String>,
}

impl Course {
    fn add(&mut self, spec: &str, is_function: bool) {
        if is_function {
            self.functions.push(spec.into());
        } else if self.lines.last().is_none_or(|last| last != spec) {
            // Steps merge the repeats of a line, and a line is still running when its call returns.
            self.lines.push(spec.into());
        }
    }
}

/// The calls of the shapes by `main`: the line of each, and what the twin logs for it.
fn logged(scratch: &Scratch, program: &Program) -> Vec<(usize, Course)> {
    let is_shape = |line: &str| line.starts_with("\ttotal += ");
    let with_separators = |source: &str| {
        let (shapes, main) = source.split_once("int main").unwrap();
        let separated = main.replace("total +=", &format!("START(\"\\n{NEXT_SHAPE}\"); total +="));
        format!("{shapes}int main{separated}")
    };

    let command = ["gcc", "-w", "-DTWIN"].map(String::from);
    let source = with_separators(&program.twin);
    let log = run(
        compile(scratch, "twin", Language::C, &source, &command),
        &[],
    )
    .ok();

    let mut courses = Vec::new();
    for first_word in log
        .stdout
        .lines()
        .filter_map(|line| line.split_whitespace().next())
    {
        if first_word == NEXT_SHAPE {
            courses.push(Course::default());
        } else {
            let point = &program.points[first_word.parse::<usize>().unwrap()];
            courses
                .last_mut()
                .unwrap()
                .add(&point.spec, point.is_function);
        }
    }

    let lines = (1..).zip(program.plain.lines());
    let in_main = lines.skip_while(|(_, line)| !line.starts_with("int main"));
    let numbers = in_main
        .filter(|(_, line)| is_shape(line))
        .map(|(number, _)| number);
    numbers.zip(courses).collect()
}

/// What a tree shows of the marked functions and lines.
struct Reading<'p> {
    marked: BTreeSet<&'p str>,
    course: Course,
    is_inexact: bool,
}

impl Reading<'_> {
    fn read(&mut self, call: &Value) {
        // The compiler has turned a loop into this call, which has no marked lines.
        if call["function"] == "memset" {
            return;
        }

        // A clone has its function's name, and a suffix. A `.part` is no new call of it.
        let name = call["function"].as_str().unwrap();
        let plain_name = name.split('.').next().unwrap();
        if self.marked.contains(plain_name) && !name.contains(".part") {
            self.course.add(plain_name, true);
        }

        for unseen in list(&call["unseen"]) {
            assert_eq!(unseen["kind"], "inexact", "{name}: {unseen}");
            self.is_inexact = true;
        }
        for callee in list(&call["calls"]) {
            assert!(
                callee["caller_step"].is_u64(),
                "{name} has no step for {callee}"
            );
        }

        // A marked statement is logged before it runs, and so before the calls that it makes.
        for (index, step) in list(&call["steps"]).iter().enumerate() {
            let line = step.as_str().unwrap().rsplit('/').next().unwrap();
            if self.marked.contains(line) {
                self.course.add(line, false);
            }

            let callees = list(&call["calls"]).iter();
            for callee in callees.filter(|callee| callee["caller_step"] == index) {
                self.read(callee);
            }
        }
    }
}

fn list(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// Compares each shape that `main` really calls. One that is inlined there has no call of its own.
fn compare(tree: &Value, program: &Program, logged: &[(usize, Course)], tallies: &mut [Tally; 2]) {
    for (line, expected) in logged {
        let site = format!("program.c:{line}");
        let is_from_site = |call: &&Value| call["called_at"].as_str().unwrap().ends_with(&site);

        let Some(call) = list(&tree["calls"]).iter().find(is_from_site) else {
            continue;
        };
        let mut reading = Reading {
            marked: program.points.iter().map(|point| &*point.spec).collect(),
            course: Course::default(),
            is_inexact: false,
        };
        reading.read(call);

        let case = format!("{} at {site}", call["function"]);
        let [trees, steps] = tallies;
        let seen = &reading.course;
        trees.add(
            &seen.functions,
            &expected.functions,
            reading.is_inexact,
            &case,
        );
        steps.add(&seen.lines, &expected.lines, reading.is_inexact, &case);
    }
}

/// Compiles a program in four ways, and gives the name and the path of each build.
fn builds(arch: Arch, scratch: &Scratch, name: &str, source: &str) -> Vec<(String, String)> {
    let target = format!("--target={}", arch.triple());
    let compilers = [
        ("gcc", vec![arch.tool("gcc")]),
        ("clang", vec!["clang".into(), target, "-fuse-ld=lld".into()]),
    ];

    let mut builds = Vec::new();
    for (compiler, command) in &compilers {
        for level in ["-O0", "-O2"] {
            let command = [&command[..], &["-w", "-g", level].map(String::from)].concat();
            let directory = format!("{name}{compiler}{level}");
            let path = compile(scratch, &directory, Language::C, source, &command);
            builds.push((format!("{compiler} {level}"), path));
        }
    }
    builds
}

matrix!(trees_and_steps_equal_the_twins: ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3);
fn trees_and_steps_equal_the_twins(kernel: Kernel) {
    let scratch = Scratch::new();
    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();

    let mut build_all = |name: &str, source: &str| {
        let builds = builds(kernel.arch, &scratch, name, source);
        builds.iter().for_each(|(_, path)| files.mirror(path));
        builds
    };

    let failing = build_all("failing", &choices::source());
    let mut programs = Vec::new();
    for seed in seeds(1) {
        let program = generate(Language::C, seed);
        let builds = build_all(&format!("s{seed}"), &program.plain);
        programs.push((logged(&scratch, &program), program, builds));
    }

    let mut guest = Guest::boot(kernel, files);
    for (_, path) in &failing {
        choices::check(&mut guest, path);
    }

    // Without steps, it is the root that says whether a tree may differ from the source.
    for (build, path) in &failing {
        let traced = guest.sh(&format!("probeaddr --trace --tree main {path} -- true"));
        let is_inexact = traced.ok().stderr.contains("inexact");
        assert_eq!(is_inexact, build.ends_with("-O2"), "{build}");
    }

    let mut tallies = BTreeMap::<&str, [Tally; 2]>::new();
    for (logged, program, builds) in &programs {
        for (build, path) in builds {
            let flags = format!("--tree --steps --depth {DEPTH} --format json");
            let traced = guest.sh(&format!("probeaddr --trace {flags} main {path} -- {path}"));
            let hits = traced.ok().says(&[" 0 lost"]).json();

            println!("{path}");
            compare(
                &hits[0]["call"],
                program,
                logged,
                tallies.entry(build).or_default(),
            );
        }
    }

    for (build, both) in &tallies {
        for (what, tally) in ["trees", "steps"].into_iter().zip(both) {
            println!("{build}, {what}: {tally:?}");
        }
    }
    for (build, [trees, steps]) in &tallies {
        assert!(trees.wrong_in_silence.is_empty() && steps.wrong_in_silence.is_empty());

        if build.ends_with("-O0") {
            assert!(trees.equal > 40 && steps.equal > 40, "{build}");
            assert_eq!(steps.equal_but_inexact + steps.different_and_inexact, 0);
        } else {
            assert!(
                steps.equal_but_inexact > steps.different_and_inexact,
                "{build}"
            );
        }
    }
}
