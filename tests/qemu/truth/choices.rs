//! The line that chose an error, against the comments of `fixtures/steps.c`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::guest::Guest;
use crate::support::in_checkout;

pub fn source() -> String {
    std::fs::read_to_string(in_checkout("fixtures/steps.c")).unwrap()
}

/// The number of the line in a step such as `/tmp/program.c:12`.
fn line_number(step: &Value) -> usize {
    let (_, number) = step.as_str().unwrap().rsplit_once(':').unwrap();
    number.parse().unwrap()
}

/// Traces a build of the fixture with steps alone.
pub fn check(guest: &mut Guest, path: &str) {
    let specs = "'preloaded n' 'optioned n' 'nested n'";
    let command = format!("probeaddr --trace --steps --format json {specs} {path} -- {path}");
    let hits = guest.sh(&command).ok().says(&[" 0 lost"]).json();
    let source = source();

    let mut chosen = BTreeMap::new();
    let mut nested = Vec::new();
    for hit in &hits {
        let call = &hit["stepped"];
        let steps = hit["steps"].as_array().unwrap();
        let mut unseen = call["unseen"].as_array().into_iter().flatten();
        assert!(unseen.all(|unseen| unseen["kind"] == "inexact"), "{hit}");

        let mut details = call["step_details"].as_array().into_iter().flatten();
        if let Some(index) = details.position(|step| step["last_branch"] == true) {
            let name = format!(
                "{} {}",
                call["function"].as_str().unwrap(),
                hit["args"]["n"]
            );
            chosen.insert(name, line_number(&steps[index]));
        }
        if call["function"] == "nested" {
            let text = |step| source.lines().nth(line_number(step) - 1).unwrap().trim();
            nested.push(
                steps
                    .iter()
                    .map(text)
                    .filter(|text| *text == "put();")
                    .count(),
            );
        }
    }

    let mut expected = BTreeMap::new();
    for (number, line) in (1..).zip(source.lines()) {
        if let Some((_, comment)) = line.split_once(" /* ") {
            let names = comment.trim_end_matches(" */").split(", ");
            expected.extend(names.map(|name| (name.to_owned(), number)));
        }
    }

    assert_eq!(chosen, expected, "{path}");

    // Only the innermost call runs that line, and it returns first.
    assert_eq!(nested, [1, 0, 0], "{path}");
}
