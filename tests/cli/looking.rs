//! Lists of tracepoints, fields and members. A plain directory stands in for tracefs.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::X86;
use crate::support::{PROBEADDR, Run, Scratch, probeaddr, run_with_input};

const NOBODY: u32 = 65534;

const FORMAT: &str = "name: switch\nID: 7\nformat:\n\
    \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
    \tfield:char comm[16];\toffset:8;\tsize:16;\tsigned:0;\n\
    \tfield:__data_loc char[] path;\toffset:24;\tsize:4;\tsigned:0;\n\n\
    print fmt: \"\"\n";

fn stand_in() -> Scratch {
    let tracefs = Scratch::new();
    tracefs.write("kprobe_events", "");
    tracefs.write("events/demo/enable", "0\n");

    for event in ["demo/wake", "demo/switch", "other/wake", "ftrace/print"] {
        tracefs.write(&format!("events/{event}/format"), FORMAT);
    }
    tracefs
}

fn with(tracefs: &Scratch, arguments: &[&str]) -> Run {
    probeaddr(&[&["--tracefs", &tracefs.root()], arguments].concat())
}

#[test]
fn tracepoints_are_listed_by_globs() {
    let tracefs = stand_in();
    let listed = |glob| {
        let records = with(&tracefs, &["-F", "--format=json", glob]).ok().json();
        Vec::from_iter(records.iter().map(|record| record["spec"].clone()))
    };

    assert_eq!(listed("demo:*"), ["demo:switch", "demo:wake"]);
    assert_eq!(listed("tracepoint:*:w*"), ["demo:wake", "other:wake"]);
    assert_eq!(listed("*:*").len(), 3);

    let text = with(&tracefs, &["-F", "other:*"]).ok().stdout;
    assert!(text.starts_with("other:wake ") && text.ends_with("# tracepoint\n"));

    with(&tracefs, &["-F", "demo:x*"]).fails(1, &["no tracepoint matches"]);
    with(&tracefs, &["-F", "tracepoint:demo:*", X86]).fails(1, &["only the running kernel"]);
}

#[test]
fn an_event_shows_its_own_fields() {
    let tracefs = stand_in();
    let fields = json!([
        {"name": "comm", "type": "char[16]", "offset": 8, "size": 16},
        {"name": "path", "type": "__data_loc char[]", "offset": 24, "size": 4},
    ]);

    let records = with(&tracefs, &["-V", "--format=json", "demo:switch"])
        .ok()
        .json();
    assert_eq!(
        records,
        [json!({"event": "demo:switch", "ok": true, "fields": fields})]
    );

    tracefs.write("events/demo/wake/format", "damaged");
    with(&tracefs, &["-V", "demo:wake"]).fails(3, &["demo/wake/format"]);
}

/// `vmlinux` is the one module that every kernel has.
#[test]
fn a_refused_function_is_not_taken_for_a_tracepoint() {
    let tracefs = stand_in();
    tracefs.write("events/vmlinux/vfs_read/format", FORMAT);

    let refused = with(&tracefs, &["-V", "--max-probes=1", "vmlinux:vfs_*"]);
    refused.fails(1, &["vmlinux:vfs_*"]);

    for mode in ["-F", "-V"] {
        let misspelt = with(&tracefs, &[mode, "vmlinux:vfs_raed"]);
        assert!(!misspelt.stderr.contains("no tracepoint matches"));
        misspelt.fails(1, &["[not-found]"]);
    }
}

#[test]
fn a_tracefs_that_may_not_be_read_is_no_empty_list() {
    let tracefs = stand_in();
    let set_mode = |path: &str, mode| {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    };

    // Root may read anything, so it runs a copy of the command as another user.
    let is_root = std::fs::metadata(tracefs.root()).unwrap().uid() == 0;
    let program = tracefs.path("probeaddr");
    crate::support::run("cp", &[PROBEADDR, &program]).ok();
    let ask = |arguments: [&str; 2]| {
        let mut command = Command::new(&program);
        if is_root {
            command.uid(NOBODY);
        }
        command.args(["--no-cache", "--tracefs", &tracefs.root()]);
        run_with_input(command.args(arguments), b"")
    };

    set_mode(&tracefs.root(), 0o755);
    set_mode(&tracefs.path("events"), 0);
    let advice = ["permission denied", "sudo"];
    ask(["-F", "demo:*"]).fails(1, &advice);
    ask(["-V", "demo:switch"]).fails(1, &advice);
    ask(["-F", "tracepoint:demo:*"]).fails(3, &advice);
    set_mode(&tracefs.path("events"), 0o755);
}

#[test]
fn refusals_about_members_name_the_command_that_lists_them() {
    for spec in ["work job->nothing", "work job:string"] {
        probeaddr(&[spec, X86]).fails(1, &["-V 'struct job' lists its members"]);
    }

    probeaddr(&["-V", "struct jobs", X86]).fails(1, &["defines no `struct jobs`"]);
    probeaddr(&["-V", "wrok", X86]).fails(1, &["did you mean work"]);
}

#[test]
fn completion_is_silent_whatever_the_line() {
    let lines = [
        "",
        "'",
        "p \\",
        "p -x",
        "p -x / a",
        "p --help a",
        "p --nothing a",
        "p --trace -- a",
    ];

    for before in lines {
        let answer = probeaddr(&["--complete", "bash", before, " Cargo.toml", ""]).ok();
        assert_eq!(
            (answer.stdout.as_str(), answer.stderr.as_str()),
            ("", ""),
            "{before}"
        );
    }
}
