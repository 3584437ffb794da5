//! Numbers have the names that the kernel gives them. Its own text in `trace` is the oracle.

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::{Arch, Kernel};

/// Traces a program, and keeps its hits in `/hits`.
fn trace(guest: &mut Guest, specs: &[&str], file: &str, command: &str) -> Vec<Value> {
    let specs = specs.join("' '");
    let script = format!("probeaddr --trace --format json '{specs}' {file} -- {command}");

    guest
        .sh(&format!("{script} >/hits && cat /hits"))
        .ok()
        .json()
}

/// The name of one field in each hit of an event.
fn names(hits: &[Value], event: &str, field: &str) -> Vec<Value> {
    let of_event = hits.iter().filter(|hit| hit["event"] == event);
    of_event.map(|hit| hit["names"][field].clone()).collect()
}

matrix!(numbers_have_the_kernels_names, on the newest and in a full run the oldest);
fn numbers_have_the_kernels_names(kernel: Kernel) {
    let scratch = Scratch::new();
    let arch = kernel.arch;

    let mut files = Initramfs::new(arch);
    files.add_probeaddr();
    files.copy(
        &arch.gcc(&scratch, "labels.c", "wide", &["-static"]),
        "/wide",
    );
    if arch == Arch::X86_64 {
        let flags = ["-m32", "-static", "-nostdlib"];
        files.copy(&arch.gcc(&scratch, "labels.c", "narrow", &flags), "/narrow");
    }

    let guest = &mut Guest::boot(kernel, files);
    of_tracepoints(guest, arch);
    in_a_replay(guest);

    let hits = trace(guest, &["allow access"], "/wide", "/wide");
    assert_eq!(names(&hits, "allow", "access"), ["READ|APPEND|0x40"]);

    if arch == Arch::X86_64 {
        of_a_32_bit_program(guest);
        of_files(guest);
        of_unresolved_enumerators(guest);
    }
}

fn of_tracepoints(guest: &mut Guest, arch: Arch) {
    let printed = [
        ("sock", "inet_sock_set_state", "family"),
        ("sock", "inet_sock_set_state", "oldstate"),
        ("sched", "sched_switch", "prev_state"),
        ("kmem", "kmem_cache_alloc", "gfp_flags"),
    ];
    for (group, event, _) in printed {
        let path = format!("$T/events/{group}/{event}");
        let script = format!(r#"echo 'comm == "wide"' >{path}/filter && echo 1 >{path}/enable"#);
        guest.sh(&script).ok();
    }

    let specs = [
        "sock:inet_sock_set_state family oldstate newstate",
        "closed=sock:inet_sock_set_state oldstate if newstate == TCP_CLOSE",
        r#"sched:sched_switch prev_state if $comm == "wide""#,
        r#"kmem:kmem_cache_alloc gfp_flags if $comm == "wide""#,
        "raw_syscalls:sys_enter id if id == listen || id == write",
        "syscalls:sys_enter_listen __syscall_nr",
    ];
    let hits = trace(guest, &specs, "", "/wide");
    let script = "echo 0 >$T/events/enable && cat $T/trace";
    let text = guest.sh(script).ok().stdout.clone();

    for (_, event, field) in printed {
        let names = names(&hits, event, field);
        assert!(!names.is_empty(), "{event}");

        for name in names {
            let word = format!("{field}={}", name.as_str().unwrap_or("(none)"));
            let is_printed = text.split_whitespace().any(|each| each == word);
            assert!(is_printed, "{word} is not in {text}");
        }
    }

    assert_eq!(names(&hits, "closed", "oldstate"), ["TCP_LISTEN"]);
    assert_eq!(names(&hits, "sys_enter_listen", "__syscall_nr"), ["listen"]);

    // Elsewhere nothing may show that so short a program was a 64-bit one.
    let calls = names(&hits, "sys_enter", "id");
    assert_eq!(calls.len(), 2);
    if arch == Arch::X86_64 {
        assert_eq!(calls, ["listen", "write"]);
    }
}

fn in_a_replay(guest: &mut Guest) {
    let spec = "sock:inet_sock_set_state";
    let question = "--if 'newstate > TCP_CLOSE' --count-by oldstate";

    trace(guest, &[spec], "", "/wide");
    let counts = guest.sh(&format!("probeaddr --replay /hits {question}"));

    let stdout = &counts.ok().stdout;
    assert!(stdout.contains("oldstate=7 (TCP_CLOSE)"), "{stdout}");
    assert_eq!(stdout.lines().count(), 1, "{stdout}");
}

/// Its getpid() and exit() have the numbers of a 64-bit program's writev() and write().
fn of_a_32_bit_program(guest: &mut Guest) {
    let spec = r#"raw_syscalls:sys_enter id if $comm == "narrow""#;
    let hits = trace(guest, &[spec], "", "/narrow");

    let numbers: Vec<_> = hits.iter().map(|hit| &hit["args"]["id"]).collect();
    assert_eq!(json!(numbers), json!([20, 1]));
    assert_eq!(names(&hits, "sys_enter", "id"), [Value::Null, Value::Null]);

    // The table is the kernel's, whatever FILE is. To a 32-bit program, listen() is getegid().
    let spec = "raw_syscalls:sys_enter id if id == listen";
    let hits = trace(guest, &[spec], "/narrow", "/wide");
    assert_eq!(names(&hits, "sys_enter", "id"), ["listen"]);
}

/// The `format` file has `HRTIMER_MODE_REL`, whose value only BTF knows.
fn of_unresolved_enumerators(guest: &mut Guest) {
    let spec = r#"timer:hrtimer_start mode if mode == REL && $comm == "wide""#;

    // The kernel's BTF is to be read even though FILE is a program.
    let hits = trace(guest, &[spec], "/wide", "/wide");

    assert_eq!(hits[0]["args"]["mode"], 1);
    assert_eq!(hits[0]["names"]["mode"], "REL");
}

fn of_files(guest: &mut Guest) {
    let specs = [
        "vfs_write $params if count == 5",
        "done=vfs_write%return file count $latency if count == 5",
        "null=vfs_write file=(struct file *)count if count == 5",
    ];
    let hits = trace(guest, &specs, "", "/wide");

    assert_eq!(names(&hits, "vfs_write", "file"), ["notes.txt"]);
    assert_eq!(names(&hits, "done", "file"), ["notes.txt"]);
    assert_eq!(names(&hits, "null", "file"), [Value::Null]);
    assert!(!guest.sh("dmesg").ok().stdout.contains("WARNING"));
}
