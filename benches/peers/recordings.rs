//! Recordings, beside samply.

use crate::input;
use crate::measure::{compare, floor, goal, heading};
use crate::support::{self, Scratch};

pub fn run() {
    heading();
    for (size, goal) in [(1500, goal(4.0, 5.0)), (150, None)] {
        let (data, scratch) = (input(&format!("python-{size}.data")), Scratch::new());
        let samply = [
            "samply",
            "import",
            "--save-only",
            "-o",
            &scratch.path("profile.json"),
            &data,
        ];
        let has_every_sample = |ours: &str| {
            let stats = support::run("perf", &["report", "--stats", "-i", &data]).stdout;
            let expected: usize = stats
                .split("SAMPLE events:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .parse()
                .unwrap();
            let count = |word: &str| -> usize {
                let through = ours.lines().filter(|line| line.contains(word));
                through
                    .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
                    .sum()
            };
            assert!(
                count("") == expected
                    && count("Py_BytesMain").min(count("_PyEval_EvalFrame")) > expected * 9 / 10
            );
        };
        let ours = ["--unwind", &data, "--format=folded", "--weight=samples"];
        compare(
            &format!("a recording of {size} MB"),
            &ours,
            &samply,
            floor(&data, &[]),
            goal,
            has_every_sample,
        );
    }
}
