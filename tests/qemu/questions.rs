//! `--trace` on workloads whose answers are known.

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, PPC64LE_6_1};
use crate::support::{Scratch, in_checkout, probeaddr};

const STATE: &str = "cat $T/kprobe_events $T/uprobe_events $T/trace_clock; ls $T/instances";

/// A guest with the tool, and with `fixtures/questions.c` as `/q`.
fn guest_with_workload(kernel: Kernel, scratch: &Scratch, mut files: Initramfs) -> Guest {
    files.copy(
        &kernel.arch.gcc(
            scratch,
            "questions.c",
            "q",
            &["-static", "-fomit-frame-pointer"],
        ),
        "/q",
    );
    files.add_probeaddr();
    Guest::boot(kernel, files)
}

/// The JSON of a trace that loses nothing. A program's direct calls pass only its local entries.
fn trace(guest: &mut Guest, rest: &str) -> Vec<Value> {
    guest
        .sh(&format!(
            "probeaddr --trace --entry local --format json {rest}"
        ))
        .ok()
        .says(&[" 0 lost"])
        .json()
}

fn each(hits: &[Value], pointer: &str) -> Value {
    hits.iter()
        .map(|hit| hit.pointer(pointer).cloned())
        .collect()
}

fn symbols(stack: &Value) -> Vec<&str> {
    stack
        .as_array()
        .unwrap()
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or("?"))
        .collect()
}

/// Each hit's and lost count, from the last lines of a trace.
fn totals(stderr: &str) -> (u64, u64) {
    let found = regex::Regex::new(r"(\d+) hits?, (\d+) lost")
        .unwrap()
        .captures(stderr)
        .expect(stderr);
    (found[1].parse().unwrap(), found[2].parse().unwrap())
}

matrix!(programs_give_their_known_answers, where the tool is oldest or newest);
fn programs_give_their_known_answers(kernel: Kernel) {
    let guest = &mut guest_with_workload(kernel, &Scratch::new(), Initramfs::new(kernel.arch));
    let before = guest.sh(STATE).stdout;
    latencies_and_pairs(guest);
    values_and_conditions(guest);
    summaries(guest);
    user_stacks(guest);
    one_process(guest);
    assert_eq!(guest.sh(STATE).stdout, before);
}

fn latencies_and_pairs(guest: &mut Guest) {
    let run = guest.sh("probeaddr --trace --entry local --format json 'nap%return ms $latency if $latency > 10ms' /q -- /q naps").ok();
    let took = run
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("took ")?.parse::<u64>().ok());
    assert_eq!(each(&run.json(), "/args/ms"), json!([10, 60, 360]));
    for (hit, took) in run.json().iter().zip(took) {
        let [slept, latency] = ["ms", "latency"].map(|name| hit["args"][name].as_u64().unwrap());
        assert!(
            (slept * 1_000_000..took).contains(&latency),
            "{hit} took {took}"
        );
    }
    // Of the calls of leap(), 1 ends in a longjmp and 3 ends its thread.
    let hits = trace(
        guest,
        "'nest%return n r=$retval' 'leap%return n r=$retval' /q -- /q pairs",
    );
    assert_eq!(
        each(&hits, "/args/n"),
        json!([0, 1, 2, 3, 0, 100, 104, 2, 108])
    );
    assert!(
        hits.iter()
            .all(|hit| hit["args"]["r"] == 10 * hit["args"]["n"].as_u64().unwrap()),
        "{hits:?}"
    );
}

fn values_and_conditions(guest: &mut Guest) {
    let spec = "'paint%return colour then job->id was=&job->level job r=$retval $caller'";
    let hits = trace(
        guest,
        &format!(
            "'say text:string n' 'paint ((struct job *)opaque)->tag:string' {spec} /q -- /q values"
        ),
    );
    assert_eq!(
        each(&hits[..3], "/args/text"),
        json!([
            "a\nCPU: 3 PID: 1\nb",
            "x\nCPU:0 [LOST 99 EVENTS]\n",
            "q\" n=7"
        ])
    );
    assert_eq!(
        (
            each(&hits[..4], "/args/n"),
            &hits[4]["args"]["tag"],
            hits.len()
        ),
        (json!([1, 2, 3, 4]), &json!("demo"), 8)
    );
    let (last, number) = (&hits[7], |value: &Value| {
        crate::support::hex(value.as_str().unwrap())
    });
    assert_eq!(
        [
            &last["args"]["colour"],
            &last["args"]["id"],
            &last["args"]["r"]
        ],
        [-3, 8, -2]
    );
    assert_eq!(
        [
            &last["names"]["colour"],
            &last["names"]["then"],
            &last["names"]["r"]
        ],
        ["BLUE", "tick", "ENOENT"]
    );
    assert_eq!(
        number(&last["args"]["was"]),
        number(&last["args"]["job"]) + 8
    );
    assert!(
        last["names"]["caller"]
            .as_str()
            .unwrap()
            .starts_with("main+0x"),
        "{last}"
    );

    let specs = [
        r#"'a=say n if text ~ "7*" || (n & 2 && !(text == "a")) && $comm ~ "*q"'"#,
        "'b=paint%return job->id if colour == BLUE && $retval == -ENOENT'",
        "'c=paint colour if colour != BLUE && $cpu < 2'",
    ];
    let shown = guest
        .sh(&format!(
            "probeaddr --trace --entry local {} /q -- /q values",
            specs.join(" ")
        ))
        .ok();
    let fields: Vec<_> = shown
        .lines()
        .iter()
        .map(|line| line.split_once(") ").unwrap().1)
        .collect();
    assert_eq!(fields, ["n=2", "n=3", "n=4", "colour=5 (GREEN)", "id=8"]);
}

fn summaries(guest: &mut Guest) {
    let rows = trace(
        guest,
        "'tick n' /q --count-by comm,n --histogram n -- /q ticks 1003",
    );
    assert_eq!(
        each(&rows[..10], "/count"),
        json!([101, 101, 101, 100, 100, 100, 100, 100, 100, 100])
    );
    assert_eq!(
        (&rows[0]["event"], &rows[0]["key"]),
        (&json!("tick"), &json!({ "comm": "q", "n": 0 }))
    );
    assert_eq!(
        ["count", "min", "p50", "p99", "max"].map(|name| &rows[10][name]),
        [1003, 0, 4, 9, 9]
    );
    let buckets = [
        (0, 0, 101),
        (1, 1, 101),
        (2, 3, 201),
        (4, 7, 400),
        (8, 15, 200),
    ];
    assert_eq!(
        rows[10]["buckets"],
        json!(
            buckets.map(|(low, high, count)| json!({ "low": low, "high": high, "count": count }))
        )
    );
    assert_eq!(
        each(
            &trace(
                guest,
                "'tick n' /q --max-hits 3 -- sh -c '/q ticks 50; exec sleep 1000'"
            ),
            "/args/n"
        ),
        json!([0, 1, 2])
    );
    assert!(trace(guest, "tick /q --duration 0.2").is_empty());
}

fn user_stacks(guest: &mut Guest) {
    let source = std::fs::read_to_string(in_checkout("fixtures/questions.c")).unwrap();
    let line = |mark: &str| {
        source
            .lines()
            .position(|line| line.ends_with(&format!("/* in {mark} */")))
            .unwrap()
            + 1
    };
    // leaf() gets a uretprobe, and outer(), which is recursive, gets probes on its exits.
    let hits = trace(
        guest,
        "'leaf $caller' leaf%return outer%return /q --stack -- /q stack",
    );
    let chain = ["leaf", "middle", "outer", "outer", "main"];
    assert_eq!(each(&hits, "/end"), json!(vec!["complete"; 4]), "{hits:?}");
    for (hit, expected) in hits
        .iter()
        .zip([&chain[..], &chain, &chain[2..], &chain[3..]])
    {
        assert!(symbols(&hit["stack"]).starts_with(expected), "{hit}");
    }
    for (frame, mark) in hits[0]["stack"].as_array().unwrap()[1..].iter().zip([
        "middle",
        "outer",
        "outer, again",
        "main",
    ]) {
        assert!(
            frame["source"]
                .as_str()
                .unwrap()
                .ends_with(&format!("questions.c:{}", line(mark))),
            "{frame}"
        );
    }
    assert!(
        hits[0]["names"]["caller"]
            .as_str()
            .unwrap()
            .starts_with("outer+0x"),
        "{}",
        hits[0]
    );
    let folded = guest
        .sh("probeaddr --trace nest /q --count-by stack --format folded -- /q nests 300")
        .ok();
    let ends: Vec<_> = folded
        .lines()
        .iter()
        .map(|line| line.split_once(";main;").unwrap().1)
        .collect();
    assert_eq!(ends, ["nest 300", "nest;nest 200", "nest;nest;nest 100"]);
}

fn one_process(guest: &mut Guest) {
    for flags in ["", "--stack"] {
        let script = format!(
            "rm -f /tmp/go /tmp/said; /q waits & other=$!; /q waits &
            (until grep -qs tracing /tmp/said; do usleep 50000; done; touch /tmp/go) &>/dev/null & sleep 0.2
            probeaddr --trace --format json 'tick n' /q --attach $other {flags} 2>/tmp/said; wait"
        );
        let hits = guest.sh(&script).ok().json();
        assert_eq!(each(&hits, "/args/n"), json!([1, 2]), "{flags}");
        assert!(
            flags.is_empty() || symbols(&hits[1]["stack"]).starts_with(&["tick", "tick_in_thread"]),
            "{hits:?}"
        );
    }
}

matrix!(the_kernel_gives_its_known_answers, where the tool is oldest or newest);
fn the_kernel_gives_its_known_answers(kernel: Kernel) {
    let guest = &mut guest_with_workload(kernel, &Scratch::new(), Initramfs::new(kernel.arch));
    let before = guest.sh(STATE).stdout;
    let open = match kernel.arch {
        Arch::X86_64 => "__x64_sys_openat",
        Arch::Aarch64 => "__arm64_sys_openat",
        _ => "sys_openat",
    };
    let current = if kernel.arch == Arch::Aarch64 {
        ""
    } else {
        "current->comm id=current->pid"
    };
    // Debian's 6.1 for ppc64le has no BTF.
    let (typed, failed) = match kernel {
        PPC64LE_6_1 => (
            String::new(),
            "filename=+0($arg2):ustring r=$retval:s64".into(),
        ),
        _ => (
            format!("'{open} filename:ustring {current}' 'vfs_write%return count if count == 3'"),
            "filename:ustring r=$retval".to_owned(),
        ),
    };
    let specs = format!(
        "'do_sys_openat2%return {failed} $latency if r == -ENOENT' 'syscalls:sys_exit_close ret if ret < 0' {typed}"
    );
    let hits = trace(guest, &format!("{specs} -- sh -c 'echo ab; exec /q stack'"));
    let of = |event: &str| {
        hits.iter()
            .rfind(|hit| hit["event"] == event)
            .unwrap_or_else(|| panic!("no {event} in {hits:?}"))
    };
    let returned = of("do_sys_openat2__return");
    assert_eq!(
        [
            &returned["args"]["filename"],
            &returned["names"]["r"],
            &returned["comm"]
        ],
        ["/no/such/file", "ENOENT", "q"]
    );
    assert!(
        returned["location"]
            .as_str()
            .unwrap()
            .ends_with(" <- do_sys_openat2"),
        "{returned}"
    );
    assert_eq!(
        [
            &of("sys_exit_close")["names"]["ret"],
            &of("sys_exit_close")["comm"]
        ],
        ["EBADF", "q"]
    );
    if !typed.is_empty() {
        let mut expected = json!({ "filename": "/no/such/file" });
        if current.is_empty() {
            guest
                .sh("probeaddr --trace 'vfs_read current->pid' -- true")
                .fails(1, &["only from Linux 7.3"]);
        } else {
            (expected["comm"], expected["id"]) = ("q".into(), returned["pid"].clone());
        }
        assert_eq!(of(open)["args"], expected);
        assert_eq!(of("vfs_write__return")["args"], json!({ "count": 3 }));
    }

    let opener = if kernel.series.starts_with('7') {
        "do_file_open"
    } else {
        "do_filp_open"
    };
    // The outer return probe puts a trampoline in the kernel's part of the chain.
    let hits = trace(
        guest,
        &format!(
            "'inner={opener} $caller' {opener}%return do_sys_openat2%return --live --stack -- /q stack"
        ),
    );
    let inner = hits.iter().rfind(|hit| hit["event"] == "inner").unwrap();
    let chain = symbols(&inner["stack"]);
    let user = chain
        .iter()
        .position(|&name| name == "leaf")
        .unwrap_or_else(|| panic!("{chain:?}"));
    assert!(
        chain.starts_with(&[opener, "do_sys_openat2"])
            && chain[user..].starts_with(&["leaf", "middle", "outer", "outer", "main"]),
        "{chain:?}"
    );
    assert!(
        inner["names"]["caller"]
            .as_str()
            .unwrap()
            .starts_with("do_sys_openat2+0x"),
        "{inner}"
    );
    // The ORC unwinder of 5.10 cannot get past one.
    let is_whole = chain.iter().any(|name| name.ends_with("sys_openat"));
    assert_eq!(
        (is_whole, inner["end"] == "complete"),
        (kernel.series != "5.10", kernel.series != "5.10"),
        "{inner}"
    );
    assert!(
        !hits
            .iter()
            .any(|hit| hit.to_string().contains("trampoline")),
        "{hits:?}"
    );

    // The reader is stopped while the buffer overflows.
    for (flags, made) in [("--no-kernel-sums", 400_000), ("--count-by stack", 3000)] {
        let script = format!(
            "probeaddr --trace 'syscalls:sys_exit_close if ret == -EBADF' --count-by ret {flags} -- sh -c 'kill -STOP $PPID; /q closes {made}; kill -CONT $PPID'"
        );
        let (hits, lost) = totals(&guest.sh(&script).ok().stderr);
        assert!(
            hits > 0 && lost > 0 && hits + lost == made,
            "{flags}: {hits} + {lost}"
        );
    }
    assert_eq!(guest.sh(STATE).stdout, before);
}

matrix!(traces_keep_out_of_each_others_way: x86_64_7_3 X86_64_7_3);
fn traces_keep_out_of_each_others_way(kernel: Kernel) {
    let (scratch, mut files) = (Scratch::new(), Initramfs::new(kernel.arch));
    files.copy(
        &kernel.arch.gcc(&scratch, "questions.c", "dynamic", &[]),
        "/dynamic",
    );
    let guest = &mut guest_with_workload(kernel, &scratch, files);
    let before = guest.sh(STATE).stdout;
    for _ in 0..if crate::support::is_full_run() {
        100
    } else {
        5
    } {
        let one = "probeaddr --trace tick /q --count-by comm -- /q ticks 20";
        assert_eq!(
            guest.sh(&format!("{one} & {one} && wait $!")).ok().lines(),
            ["20  tick: comm=\"q\""; 2]
        );
    }
    guest
        .sh("probeaddr --trace 'sched:sched_switch prev_pid' 'sched:sched_switch next_pid' -- true")
        .fails(1, &["name this one"]);
    // The library is mapped after the command has started, and by a child of it.
    let callers = trace(
        guest,
        "close libc --no-inlines --count-by comm,stack -- sh -c '/dynamic closes 7; true'",
    );
    assert_eq!(each(&callers, "/count"), json!([7]), "{callers:?}");
    let sleepers = guest
        .sh("probeaddr --trace hrtimer_nanosleep --count-by comm,stack --duration 2")
        .ok()
        .stdout;
    assert!(!sleepers.contains("probeaddr"), "{sleepers}");
    assert_eq!(
        trace(
            guest,
            "'tick low=n:u8 if n > 300 || $cpu & 3 || $cpu == 0' /q -- /q ticks 5"
        )
        .len(),
        5
    );
    let start = "rm -f /tmp/said; probeaddr --trace tick /q 2>/tmp/said & until grep -qs tracing /tmp/said; do usleep 50000; done";
    let meddled = guest.sh(&format!(
        "{start}; probeaddr --add tick /q; probeaddr --del '*'; probeaddr --del \"probeaddr_$!:*\"; probeaddr --add 'tick n if n > 6' /q; /q ticks 2; kill -USR1 $!; wait $!"
    ));
    assert_eq!(
        meddled
            .ok()
            .says(&["a trace that still runs"])
            .lines()
            .iter()
            .filter(|line| line.contains(": tick: "))
            .count(),
        2
    );
    // What --add made is still there, with its filter, and can be traced.
    assert_eq!(
        guest
            .sh("echo 1 >$T/events/probe_q/enable; /q ticks 10; grep -c ' n=' $T/trace")
            .stdout,
        "3\n"
    );
    assert_eq!(
        each(
            &trace(guest, "'probe_q:tick n if n < 2' -- /q ticks 10"),
            "/args/n"
        ),
        json!([0, 1])
    );
    guest
        .sh("probeaddr --add 'tick n if n > 7' /q")
        .fails(3, &["without that filter"]);
    guest
        .sh("probeaddr --del tick; probeaddr --add tick /q >/dev/full")
        .fails(2, &["nothing was added"]);
    assert_eq!(guest.sh(STATE).stdout, before);

    let next = guest
        .sh(&format!("{start}; kill -KILL $!; wait; probeaddr --list"))
        .ok()
        .says(&["was killed"]);
    guest
        .sh(next.stderr.split('`').nth(1).unwrap())
        .ok()
        .says(&["removed instances/probeaddr-"]);
    assert!(
        trace(guest, "getenv /q -- /q none")
            .iter()
            .all(|hit| hit["comm"] == "q")
    );
    assert_eq!(guest.sh(STATE).stdout, before);
}

matrix!(a_script_needs_only_busybox, where the tool is oldest or newest);
fn a_script_needs_only_busybox(kernel: Kernel) {
    let (scratch, mut files) = (Scratch::new(), Initramfs::new(kernel.arch));
    files.copy(
        &kernel.arch.gcc(&scratch, "questions.c", "q", &["-static"]),
        "/q",
    );
    scratch.write("other/q", "");
    kernel
        .arch
        .gcc(&scratch, "questions.c", "other/q", &["-static", "-O1"]);
    let script = |arguments: &[&str]| {
        probeaddr(&[&["--format", "sh"], arguments].concat())
            .ok()
            .stdout
    };
    let spec = "say n if text == \"7'$(reboot)\" || n == 1";
    files.write(
        "/right",
        script(&[spec, "/q", "--sysroot", &scratch.root()]),
    );
    files.write(
        "/wrong",
        script(&[spec, "/q", "--sysroot", &scratch.path("other")]),
    );
    let image = kernel.boot_image();
    files.write(
        "/kernel",
        script(&[
            "do_sys_openat2%return r=$retval:s32 if r == -ENOENT && $comm == \"q\"",
            &image,
        ]),
    );
    files.write(
        "/refused",
        script(&["--unchecked", "a=vfs_read", "z=start_kernel", &image]),
    );
    let mut guest = Guest::boot(kernel, files);
    let before = guest.sh(STATE).stdout;
    let mut fields = |script: &str| {
        let run = guest.sh(script).ok();
        run.lines()
            .iter()
            .map(|line| line.rsplit_once(") ").unwrap().1.to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(fields("sh /right /q values"), ["n=1", "n=4"]);
    assert_eq!(fields("sh /kernel /q stack"), ["r=-2"]);
    let until_signal = "sh /right 2>/tmp/said & until grep -qs tracing /tmp/said; do usleep 50000; done; /q values; kill $!; wait $!";
    assert_eq!(fields(until_signal), ["n=1", "n=4"]);
    guest
        .sh("sh /wrong /q values")
        .fails(1, &["is not the build"]);
    guest
        .sh("sh /refused true")
        .fails(3, &["the kernel refused"]);
    assert_eq!(guest.sh("sh /right sh -c 'exit 7'").status, 7);
    assert_eq!(guest.sh(STATE).stdout, before);
}
