//! Plans of the samples. The expected places are from the `.objdump` files beside them.

use std::collections::BTreeSet;

use super::TreeOptions;
use crate::event::{Closed, MarkPlan, TreeFunction};
use crate::{Code, Destination, Options, Outcome, Remedy, Store, Target, TargetOptions, plan};

fn planned(machine: &str, spec: &str, depth: usize, max_probes: Option<usize>) -> Outcome {
    let store = Store::new();
    let file = format!("fixtures/built/sample-{machine}");
    let target = Target::open(&store, &file, &TargetOptions::default()).unwrap();
    let options = Options {
        destination: Destination::Trace,
        tree: Some(TreeOptions {
            depth,
            steps: false,
            max_probes,
        }),
        ..Options::default()
    };

    plan(&target, &[spec], &options).remove(0)
}

/// The address of each call instruction in a function, by objdump, and that of the next one.
fn calls_by_objdump(machine: &str, function: &str) -> (BTreeSet<u64>, BTreeSet<u64>) {
    let file = format!("fixtures/built/sample-{machine}.objdump");
    let listing = std::fs::read_to_string(file).unwrap();
    let is_heading =
        |line: &&str| line.ends_with("):") && line.contains(&format!(" <{function}> "));

    let mut instructions = Vec::new();
    for line in listing.lines().skip_while(|line| !is_heading(line)).skip(1) {
        let Some((address, text)) = line.trim().split_once(":\t") else {
            break;
        };
        let mnemonic = text.split_whitespace().next().unwrap_or_default();
        let is_call = matches!(mnemonic, "call" | "bl" | "bctrl");
        instructions.push((u64::from_str_radix(address, 16).unwrap(), is_call));
    }

    let calls = instructions.windows(2).filter(|pair| pair[0].1);
    calls.map(|pair| (pair[0].0, pair[1].0)).unzip()
}

fn function<'p>(plan: &'p MarkPlan, name: &str) -> &'p TreeFunction {
    let mut functions = plan.functions.iter();
    functions.find(|function| function.name == name).unwrap()
}

#[test]
fn each_call_has_a_mark_on_it_and_one_after_it() {
    for machine in ["x86_64", "ppc64le"] {
        let plan = planned(machine, "main", 1, None).marks.unwrap();
        let (calls, mut returns) = calls_by_objdump(machine, "main");
        if machine == "ppc64le" {
            // `addic. r30,r30,-4` and `mr r31,r3` take no uprobe, so the next instructions stand in.
            for refused in [0x5a0, 0x62c] {
                assert!(returns.remove(&refused));
                returns.insert(refused + 4);
            }
        }
        assert!(calls.len() >= 6);

        let at_calls = plan.marks.iter().filter(|mark| mark.calls.is_some());
        let at_returns = plan.marks.iter().filter(|mark| mark.returns.is_some());
        assert_eq!(calls, at_calls.map(|mark| mark.address.0).collect());
        assert_eq!(returns, at_returns.map(|mark| mark.address.0).collect());

        assert_eq!(function(&plan, "work").closed, Some(Closed::Depth));
        assert!(function(&plan, "leaf").is_leaf);
    }
}

#[test]
fn the_tree_of_optimised_code_is_inexact() {
    let outcome = planned("x86_64", "main", 1, None);
    let findings = &outcome.probes[0].findings;

    assert!(findings.iter().any(|each| each.code == Code::Inexact));
}

#[test]
fn a_root_is_seen_at_its_local_entry() {
    let outcome = planned("ppc64le", "work", 1, None);
    assert_eq!(outcome.probes[0].offset, Some(8));

    let entry = outcome
        .marks
        .as_ref()
        .unwrap()
        .marks
        .iter()
        .find(|mark| mark.is_entry);
    assert_eq!(entry.unwrap().label, "work+0x8");

    let (_, fields) = outcome.events().next().unwrap();
    let names: Vec<_> = fields.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["latency", "retval"]);
}

#[test]
fn the_limit_closes_callees_and_refuses_a_root() {
    let (calls, returns) = calls_by_objdump("x86_64", "main");
    let needed = calls.union(&returns).count() + 1;

    let whole = planned("x86_64", "main", 3, None).marks.unwrap();
    assert_eq!(function(&whole, "work").closed, None);

    let tight = planned("x86_64", "main", 3, Some(needed)).marks.unwrap();
    assert_eq!(tight.marks.len(), needed);
    assert_eq!(function(&tight, "work").closed, Some(Closed::ProbeLimit));

    let refused = planned("x86_64", "main", 3, Some(needed - 1));
    let refusal = refused.probes[0].findings.last().unwrap();
    assert!(!refused.is_ok());
    assert_eq!(refusal.remedy, Some(Remedy::RaiseMaxProbes(needed)));
}

#[test]
fn only_a_whole_function_is_a_root() {
    for spec in ["work+4", "work:2", "work%exit", "sample.c:16"] {
        let failure = planned("x86_64", spec, 3, None).failure.unwrap();
        assert_eq!(failure.code, Code::BadSpec, "{spec}");
    }
    assert!(planned("x86_64", "complain", 3, None).is_ok());
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_root_that_is_too_wide_with_its_steps_leaves_no_marks() {
    let scratch = tempfile::tempdir().unwrap();
    let program = scratch.path().join("jumps");
    let mut build = std::process::Command::new("x86_64-linux-gnu-gcc");
    build.args(["-g", "-nostdlib", "-static", "fixtures/jumps.s", "-o"]);
    assert!(build.arg(&program).status().unwrap().success());

    let store = Store::new();
    let target = Target::open(&store, &program, &TargetOptions::default()).unwrap();
    let options = Options {
        destination: Destination::Trace,
        tree: Some(TreeOptions {
            depth: 1,
            steps: true,
            max_probes: Some(3),
        }),
        ..Options::default()
    };

    let outcomes = plan(&target, &["branches", "leaf"], &options);
    assert!(!outcomes[0].is_ok() && outcomes[1].is_ok());

    let marks = &outcomes[1].marks.as_ref().unwrap().marks;
    assert!(marks.iter().all(|mark| mark.label.starts_with("leaf")));
}
