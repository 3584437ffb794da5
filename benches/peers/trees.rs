//! How soon a tree under a system call is ready to trace, beside bpftrace with a kprobe and a
//! kretprobe on each of the same functions. Both run in one boot of an emulated guest.
//!
//! Each tool starts its command once its probes are in place, and the command reads the clock.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::measure::median;
use crate::support::toolchain::X86_64_6_12;
use crate::support::{Run, Scratch, oracle};

const ROOT: &str = "__x64_sys_mount";
const DEPTH: usize = 3;
const ROUNDS: usize = 3;

/// Notes the time, and then mounts a type of file system that does not exist.
const WORKLOAD: &str = "cat /proc/uptime >>/times; /errors mount";
const ENODEV: i64 = 19;

/// bpftrace refuses a kretprobe on the functions of spinlocks.
const PEER_REFUSES: &str = "spin_";

pub fn run() {
    let kernel = X86_64_6_12;
    let scratch = Scratch::new();

    let mut files = Initramfs::new(kernel.arch);
    let program = kernel.arch.gcc(&scratch, "errors.c", "errors", &[]);
    files.copy(&program, "/errors");
    files.write("/workload", WORKLOAD);
    let image = format!("/boot/vmlinuz-{}", kernel.release());
    files.copy(&kernel.boot_image(), &image);
    files.add_probeaddr();
    files.add_bpftrace();
    let guest = &mut Guest::boot(kernel, files);

    let (first, _) = time_to_tree(guest, "--no-cache");
    let (again, tree) = time_to_tree(guest, "");

    let reachable = direct_callees(&kernel.vmlinux());
    check(&tree, &reachable);

    let mut called = BTreeSet::new();
    add_functions(&tree, &mut called);

    println!("| bpftrace attaches to | functions | peer | first | ratio | again | ratio |");
    println!("|---|---|---|---|---|---|---|");
    for (title, functions) in [
        ("All that direct calls reach", reachable),
        ("Only those that this call ran", called),
    ] {
        let functions = traceable(guest, functions);
        let peer = time_to_attach(guest, &functions);

        println!(
            "| {title} | {} | {peer:.2} s | {first:.2} s | {:.1} | {again:.2} s | {:.1} |",
            functions.len(),
            peer / first,
            peer / again
        );
    }
}

/// The median of the seconds from a tool's start to that of the workload, and its last output.
fn time_to_start(guest: &mut Guest, command: &str) -> (f64, Run) {
    let mut times = Vec::new();
    let mut last = None;

    for _ in 0..ROUNDS {
        let script = format!("cat /proc/uptime >/times; {command}");
        last = Some(guest.sh(&script).ok());

        let clock = guest.sh("cut -d ' ' -f 1 /times").ok();
        let [began, ready] = [0, 1].map(|line| clock.lines()[line].parse::<f64>().unwrap());
        times.push(ready - began);
    }
    (median(times), last.unwrap())
}

fn time_to_tree(guest: &mut Guest, flags: &str) -> (f64, Value) {
    let command = format!(
        "probeaddr {flags} --trace {ROOT} --tree --depth {DEPTH} --format json -- sh /workload"
    );
    let (time, run) = time_to_start(guest, &command);

    (time, run.json()[0]["call"].take())
}

fn time_to_attach(guest: &mut Guest, functions: &[String]) -> f64 {
    let probes = |kind: &str| {
        let each = functions.iter().map(|name| format!("{kind}:{name}"));
        each.collect::<Vec<_>>().join(",")
    };
    let program = format!(
        "{} {{ @entries = count(); }} {} {{ @result = retval; }}",
        probes("kprobe"),
        probes("kretprobe")
    );

    // Its own limits are 512 probes, and the shell's is 1,024 files.
    let limits = "ulimit -n 65536; BPFTRACE_MAX_PROBES=65536 BPFTRACE_MAX_BPF_PROGS=65536";
    let command = format!("{limits} bpftrace -e '{program}' -c '/bin/sh /workload'");
    let (time, run) = time_to_start(guest, &command);

    let attached = format!("Attaching {} probes", 2 * functions.len());
    assert!(run.stdout.contains(&attached), "{run:?}");
    time
}

/// The functions that bpftrace can probe, which are among those that ftrace lists.
fn traceable(guest: &mut Guest, mut functions: BTreeSet<String>) -> Vec<String> {
    functions.retain(|name| !name.contains(PEER_REFUSES));

    let names = Vec::from_iter(functions).join("\n");
    let script = format!("grep -xF '{names}' $T/available_filter_functions | sort | uniq -u");

    let listed = guest.sh(&script).ok();
    listed.lines().into_iter().map(String::from).collect()
}

/// The root, and what objdump shows it to reach by direct calls and tail calls.
fn direct_callees(vmlinux: &str) -> BTreeSet<String> {
    let symbols: BTreeMap<_, _> = oracle::unique_functions(vmlinux)
        .into_iter()
        .map(|symbol| (symbol.name.clone(), symbol))
        .collect();

    let mut found = BTreeSet::from([ROOT.to_owned()]);
    let mut level = vec![ROOT.to_owned()];

    for _ in 0..DEPTH {
        let mut next = Vec::new();
        for caller in level.iter().filter_map(|name| symbols.get(name)) {
            let end = caller.address + caller.size;
            let code = oracle::disassemble("objdump", vmlinux, caller.address, end);
            next.extend(code.iter().filter_map(|it| direct_target(&it.text)));
        }

        next.retain(|callee| found.insert(callee.clone()));
        level = next;
    }
    found
}

/// The function of an instruction such as `call ffffffff8142e6f0 <path_mount>`.
fn direct_target(instruction: &str) -> Option<String> {
    let target = instruction.split_once('<')?.1.strip_suffix('>')?;
    let is_branch = instruction.starts_with("call") || instruction.starts_with('j');
    let is_direct = !instruction.contains('*');

    (is_branch && is_direct && !target.contains('+')).then(|| target.into())
}

fn add_functions(call: &Value, functions: &mut BTreeSet<String>) {
    functions.insert(call["function"].as_str().unwrap().into());

    for callee in call["calls"].as_array().unwrap() {
        add_functions(callee, functions);
    }
}

/// The tree must have the error, and the look-up of the file system's type that led to it.
fn check(tree: &Value, reachable: &BTreeSet<String>) {
    assert_eq!(tree["retval"], -ENODEV, "{tree}");

    let mut called = BTreeSet::new();
    add_functions(tree, &mut called);
    for function in ["path_mount", "get_fs_type"] {
        assert!(called.contains(function), "no {function} in {tree}");
        assert!(reachable.contains(function), "objdump shows no {function}");
    }
}
