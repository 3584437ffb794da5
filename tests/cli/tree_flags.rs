//! What `--tree` and `--steps` refuse before they touch tracefs.

use crate::support::probeaddr;

const SAMPLE: &str = "fixtures/built/sample-x86_64";

/// The exit statuses for a refused spec, and for a wrong command line.
const REFUSED: i32 = 1;
const USAGE: i32 = 2;

#[test]
fn a_flag_that_cannot_go_with_a_tree_is_refused_with_a_remedy() {
    for (flags, phrase) in [
        ("--tree", "give --trace"),
        ("--steps --format sh", "save it with --format json"),
        ("--trace --tree --until leaf", "give one of them"),
        ("--trace --depth 2", "--tree"),
        ("--trace --tree --depth 0", "1..=60"),
        ("--trace --tree --depth 61", "1..=60"),
    ] {
        let mut arguments = vec!["work", SAMPLE];
        arguments.extend(flags.split(' '));
        probeaddr(&arguments).fails(USAGE, &[phrase]);
    }
}

#[test]
fn a_root_must_be_a_whole_function() {
    for spec in ["work:2", "work%exit", "work+4"] {
        let run = probeaddr(&["--trace", "--tree", spec, SAMPLE]);
        run.fails(REFUSED, &["name the function alone"]);
    }
}
