//! A spec that is repeated is planned once, which must not show in the output.

use crate::X86;
use crate::support::{Run, probeaddr};

/// Each has other fields than the one before it, or is refused.
const SPECS: [&str; 5] = [
    "same=main",
    "same=main %di",
    "no_such_function",
    "same=main%return",
    "main+0x100000",
];

/// Which spec comes where.
const ORDER: [usize; 12] = [0, 1, 0, 2, 3, 1, 4, 2, 3, 0, 4, 1];

fn run(format: &str, specs: &[String]) -> Run {
    let mut arguments = vec!["--keep-going", format];
    arguments.extend(specs.iter().map(String::as_str));
    arguments.push(X86);

    probeaddr(&arguments)
}

fn repeated() -> Vec<String> {
    ORDER.iter().map(|&spec| SPECS[spec].into()).collect()
}

#[test]
fn a_repeat_gives_what_the_same_spec_in_other_spelling_gives() {
    // Trailing spaces make each text differ, so that each is planned by itself.
    let respelt: Vec<_> = (0..)
        .zip(repeated())
        .map(|(spaces, spec)| spec + &" ".repeat(spaces))
        .collect();

    for format in ["--format=tracefs", "--format=address", "--format=json"] {
        let shared = run(format, &repeated());
        let apart = run(format, &respelt);

        assert_eq!(shared.status, 1, "{shared:#?}");
        assert_eq!(shared.stdout, apart.stdout);
        assert_eq!(shared.stderr, apart.stderr);
    }
}

#[test]
fn a_repeat_keeps_its_event_and_is_defined_once() {
    let definitions = run("--format=tracefs", &repeated());
    let events: Vec<_> = definitions
        .lines()
        .iter()
        .map(|line| line.split(['/', ' ']).nth(1).unwrap())
        .collect();
    assert_eq!(events, ["same", "same_1", "same_2"]);

    assert_eq!(run("--format=json", &repeated()).json().len(), ORDER.len());
}
