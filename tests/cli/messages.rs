//! A refusal gives the true cause, and what to type instead.

use std::collections::BTreeSet;

use crate::X86;
use crate::support::{Scratch, probeaddr, records};

/// A kernel's symbols, in which `.data` has the letters of code.
const SYMBOL_LIST: &str = "\
ffffffff81000000 T _stext
ffffffff81000100 T vfs_read
ffffffff81000200 T __traceiter_sched_switch
ffffffff81000300 T __traceiter_ext4_sync_fs
ffffffff81000400 t ext4_sync_fs
ffffffff81000500 T _etext
ffffffff83000000 T _sdata
ffffffff83000100 t event_exit__read
ffffffff83000200 T _edata
ffffffffc0000100 t own_function\t[k]
";

#[test]
fn a_probe_of_bpftrace_is_refused_with_the_spec_to_write() {
    for (probe, advice) in [
        ("kprobe:vfs_read", "write `vfs_read`"),
        ("k:vfs_read+8", "write `vfs_read+8`"),
        ("e=kprobe:xfs:xfs_iget", "write `xfs:xfs_iget`"),
        ("kretprobe:vfs_read", "write `vfs_read%return`"),
        ("kr:vfs_read{ @[comm] = count() }", "`vfs_read%return`"),
        ("fentry:vfs_*", "write `vfs_*`"),
        ("kretfunc:vfs_read", "write `vfs_read%return`"),
        ("uprobe:/bin/sh:main", "`main`, and name /bin/sh as the"),
        ("ur:libc:malloc", "`malloc%return`, and name libc as the"),
        ("u:./app:cpp:\"ns::f\"", "`ns::f`, and name ./app as the"),
        ("tracepoint:sched:sched_switch", "`sched:sched_switch`"),
        ("t:sched:*", "write `sched:*`"),
        ("rawtracepoint:sched_switch", "`GROUP:sched_switch`"),
        ("usdt:./app:demo:tick", "`%sdt_demo:tick`, and name ./app"),
        ("U:./app:tick", "`%sdt_*:tick`, and name ./app"),
        ("profile:hz:99", "perf record -g"),
        ("i:s:1", "no timers"),
        ("watchpoint:0x1000:8:w", "has only kprobes"),
    ] {
        probeaddr(&[probe, X86]).fails(1, &["is bpftrace's syntax", advice, "[bad-spec]"]);
    }

    for mode in ["-F", "-L", "-V"] {
        probeaddr(&[mode, "u:app:work", X86]).fails(1, &["write `work`"]);
    }
}

#[test]
fn what_only_looks_like_a_provider_keeps_its_meaning() {
    for spec in ["f:12", "t::run", "p:name"] {
        let run = probeaddr(&[spec, X86]).fails(1, &["[not-found]"]);
        assert!(!run.stderr.contains("bpftrace"), "{}", run.stderr);
    }

    let scratch = Scratch::new();
    let list = scratch.write("kallsyms", SYMBOL_LIST);
    let printed = probeaddr(&["k:own_function", &list]).ok().stdout;
    assert!(printed.contains("own_function"), "{printed}");
}

#[test]
fn a_tracepoint_is_not_taken_for_a_function_of_a_missing_module() {
    let scratch = Scratch::new();
    let list = scratch.write("kallsyms", SYMBOL_LIST);

    for (spec, phrases) in [
        ("sched:sched_switch", ["is a tracepoint", "use --trace"]),
        ("ext4:ext4_sync_fs", ["is a tracepoint", "drop `ext4:`"]),
        (
            "sched:sched_swich",
            ["no event", "mean sched:sched_switch?"],
        ),
        ("vfs:vfs_read", ["there is no module vfs", "drop `vfs:`"]),
    ] {
        probeaddr(&[spec, &list]).fails(1, &phrases);
    }
}

#[test]
fn the_variables_in_a_symbol_list_are_data_whatever_their_letter() {
    let scratch = Scratch::new();
    let list = scratch.write("kallsyms", SYMBOL_LIST);

    let listed = probeaddr(&["-F", "*read", &list]).ok();
    assert_eq!(listed.lines().len(), 1, "{}", listed.stdout);
    assert!(listed.stdout.starts_with("vfs_read "));

    probeaddr(&["event_exit__read", &list]).fails(1, &["is data in kallsyms", "[not-code]"]);
}

#[test]
fn every_line_is_probed_without_the_source() {
    let lines = |flags: &[&str]| -> BTreeSet<_> {
        let sites = records(X86, flags, &["work;*"]);
        let line = |site: &serde_json::Value| format!("{} {}", site["source"], site["address"]);
        sites.iter().map(line).collect()
    };

    let without_source = lines(&[]);
    assert!(without_source.len() > 3, "{without_source:?}");
    assert_eq!(without_source, lines(&["--source", "fixtures"]));
}
