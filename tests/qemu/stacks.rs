//! The stacks of a live trace, where files, generated code or probes hide the right names.

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::{Arch, Kernel};

const TRACE_GETPPID: &str = "probeaddr --trace syscalls:sys_enter_getppid --stack --format json";

matrix!(hidden_frames_get_their_names, on the newest and in a full run the oldest);
fn hidden_frames_get_their_names(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-static", "-fno-omit-frame-pointer"];
    let program = kernel.arch.gcc(&scratch, "stacks.c", "stacks", &flags);

    let repeats = kernel
        .arch
        .gcc(&scratch, "repeats.c", "repeats", &["-static"]);

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&program, "/stacks");
    files.copy(&repeats, "/repeats");
    let guest = &mut Guest::boot(kernel, files);

    a_jit_in_a_pid_namespace(guest);
    a_program_on_a_private_mount(guest);
    a_kprobes_own_frame(guest);
    two_kretprobes_on_one_return(guest, kernel.arch);
    stacks_that_differ_only_deep_down(guest);
}

/// The functions of each hit that came through `called_back`, from there outwards.
fn chains(hits: &[Value]) -> Vec<String> {
    let chain = |hit: &Value| {
        let frames = hit["stack"].as_array()?.iter();
        let names: Vec<_> = frames
            .map(|frame| frame["symbol"].as_str().unwrap_or("?"))
            .collect();

        let start = names.iter().position(|&name| name == "called_back")?;
        let end = names
            .iter()
            .position(|&name| name == "main")
            .unwrap_or(names.len());
        Some(names[start..end].join(" "))
    };
    hits.iter().filter_map(chain).collect()
}

fn a_jit_in_a_pid_namespace(guest: &mut Guest) {
    let script =
        format!("{TRACE_GETPPID} -- unshare -pf /stacks /tmp/hits >/tmp/hits; cat /tmp/hits");
    let hits = guest.sh(&script).ok().json();

    let expected = ["early", "late"].map(|name| format!("called_back {name} generate_and_run"));
    assert_eq!(chains(&hits), expected, "{hits:?}");
}

/// The shell keeps the mount until the hit has been shown, but the program ends at once.
fn a_program_on_a_private_mount(guest: &mut Guest) {
    let command = "mount -t tmpfs none /private && cp /stacks /private && /private/stacks && \
                   until grep -q comm...stacks /tmp/hits; do sleep 0.1; done";
    let script = format!(
        "mkdir /private; {TRACE_GETPPID} -- unshare -m sh -c '{command}' >/tmp/hits; cat /tmp/hits"
    );

    let hits = guest.sh(&script).ok().json();
    assert_eq!(chains(&hits), ["called_back"], "{hits:?}");
}

/// The first frame is at the place that the kernel gives for the probe.
fn a_kprobes_own_frame(guest: &mut Guest) {
    let shown = guest
        .sh("probeaddr --trace vfs_write --stack -- sh -c 'echo >/dev/null'")
        .ok();
    let lines = shown.lines();

    let (_, location) = lines[0].split_once('(').unwrap();
    let (place, _) = location.split_once('/').unwrap();
    assert_eq!(lines[1].split_whitespace().next(), Some(place), "{shown:?}");
}

/// On x86-64 the system call's wrapper ends in a tail call. Elsewhere two probes of one function
/// share its return in the same way.
fn two_kretprobes_on_one_return(guest: &mut Guest, arch: Arch) {
    let outer = if arch == Arch::X86_64 {
        "__x64_sys_write"
    } else {
        "ksys_write"
    };

    for flags in ["", "--stack"] {
        let script = format!(
            "probeaddr --trace outer={outer}%return inner=ksys_write%return {flags} \
             -- sh -c 'echo >/dev/null'"
        );
        let shown = guest.sh(&script).ok();

        let caller = |line: &'_ str| Some(line.split_once('(')?.1.split_once(" <- ")?.0.to_owned());
        let callers: Vec<_> = shown.stdout.lines().filter_map(caller).collect();
        assert!(callers.len() == 2 && callers[0] == callers[1], "{shown:?}");
        assert!(!shown.stdout.contains("trampoline"), "{shown:?}");
    }
}

/// The expected counts and depths are those of the program's source.
fn stacks_that_differ_only_deep_down(guest: &mut Guest) {
    let script = "probeaddr --trace syscalls:sys_enter_getppid --count-by stack --format json \
                  -- /repeats";
    let rows = guest.sh(script).ok().json();

    let describe = |row: &Value| {
        let frames = row["key"]["stack"].as_array().unwrap().iter();
        let names: Vec<_> = frames
            .filter_map(|frame| frame["symbol"].as_str())
            .collect();
        let depth = names.iter().filter(|&&name| name == "descend").count();
        let outer = names.iter().find(|name| name.starts_with("from_")).unwrap();

        assert_eq!(row["end"], "complete", "{row}");
        format!("{} {outer} {depth}", row["count"])
    };
    let found: Vec<_> = rows.iter().map(describe).collect();

    let expected = ["200 from_left 20", "100 from_right 20", "1 from_left 100"];
    assert_eq!(found, expected, "{rows:?}");
}
