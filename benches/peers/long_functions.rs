//! Programs with one long function, in several shapes, and the questions that are asked of them.

use crate::support::{self, Scratch, oracle};

/// The function `big` has one line of some kind over and over, each with a copy of `put`.
pub struct Shape {
    pub title: &'static str,
    line: fn(usize) -> String,
    /// What comes before and after those lines.
    around: [&'static str; 2],
}

pub const SHAPES: [Shape; 5] = [
    Shape {
        title: "straight code",
        line: |n| format!("put(c + {n}); c = g;"),
        around: ["", ""],
    },
    Shape {
        title: "branches",
        line: |n| format!("if (g == {n}) put(c + {n});"),
        around: ["", ""],
    },
    Shape {
        title: "loops",
        line: |n| format!("do {{ long i = g; put(c + i); }} while (g == {n});"),
        around: ["", ""],
    },
    Shape {
        title: "cases",
        line: |n| format!("case {n}: put(c + {n}); break;"),
        around: ["switch (g) {", "}"],
    },
    Shape {
        title: "returns",
        line: |n| format!("if (g == {n}) {{ put(c + {n}); return {n}; }}"),
        around: ["", ""],
    },
];

const HEAD: &str = "\
volatile long sink, g;
static inline __attribute__((always_inline)) void put(long v)
{
\tsink = v;
}
long big(long c)
{";

const TAIL: &str = "\
\treturn c;
}
int main(void) {}
";

/// A compiled program of some shape.
pub struct Program {
    pub path: String,
    lines: usize,
}

impl Shape {
    pub fn compile(&self, scratch: &Scratch, level: &str, lines: usize) -> Program {
        let body: String = (0..lines)
            .map(|number| format!("\t{}\n", (self.line)(number)))
            .collect();
        let [before, after] = self.around;
        let text = format!("{HEAD}\n{before}\n{body}{after}\n{TAIL}");

        let source = scratch.write(&format!("long{lines}.c"), text);
        let path = scratch.path(&format!("long{lines}"));
        support::run("gcc", &[level, "-g", "-o", &path, &source]).ok();

        Program { path, lines }
    }
}

pub struct Question {
    pub arguments: &'static [&'static str],
    /// Panics unless the output is right for the program.
    pub check: fn(&Program, &str),
}

pub const QUESTIONS: [Question; 4] = [
    Question {
        arguments: &["-L", "big"],
        check: numbers_every_line,
    },
    Question {
        arguments: &["big;* c"],
        check: probes_every_line,
    },
    Question {
        arguments: &["put v"],
        check: probes_every_copy,
    },
    Question {
        arguments: &["big%exit $retval"],
        check: probes_every_return,
    },
];

fn numbers_every_line(program: &Program, listing: &str) {
    let is_numbered = |line: &&str| line.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let numbered = listing.lines().filter(is_numbered);

    let count = numbered.filter(|line| line.contains("put(")).count();
    assert_eq!(count, program.lines);
}

fn probes_every_line(program: &Program, definitions: &str) {
    /// Events are named after the distance of their line from the function's first.
    const FIRST_REPEATED_LINE: usize = 3;

    let events: std::collections::HashSet<_> = definitions
        .lines()
        .filter(|line| line.contains(" c="))
        .filter_map(|line| line.split(['/', ' ']).nth(1))
        .collect();

    for line in FIRST_REPEATED_LINE..FIRST_REPEATED_LINE + program.lines {
        assert!(events.contains(&*format!("big_L{line}")), "line {line}");
    }
}

/// The optimiser may make several copies of one call.
fn probes_every_copy(program: &Program, definitions: &str) {
    let with_value = definitions.lines().filter(|line| line.contains(" v="));
    assert!(with_value.count() >= program.lines);
}

fn probes_every_return(program: &Program, definitions: &str) {
    let big = oracle::symbol(&program.path, "big");
    let code = oracle::disassemble(
        "objdump",
        &program.path,
        big.address,
        big.address + big.size,
    );

    let returns = code.iter().filter(|each| each.text.starts_with("ret"));
    assert_eq!(definitions.lines().count(), returns.count());
}
