//! Hits that were saved in a guest give the answers that a live trace gives.

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Kernel, PPC64LE_6_1};
use crate::support::{Run, Scratch, probeaddr};

/// A program's direct calls pass only its local entries.
const TRACE: &str = "probeaddr --trace --entry local";

const STATE: &str = "cat $T/kprobe_events $T/uprobe_events; ls $T/instances";

/// The only trace buffer, as a glob.
const BUFFER: &str = "/sys/kernel/tracing/instances/probeaddr-*";

/// How many hits it takes to overfill a buffer of the smallest size, even with 64 KiB pages.
const FLOOD: u64 = 8000;

/// Each script's name and arguments. Those for `/q` have it among their arguments.
const SCRIPTS: [(&str, &[&str]); 6] = [
    ("plain", &["say text:string n", "tick n", "/q"]),
    (
        "pairs",
        &[
            "nest%return n r=$retval $latency",
            "leap%return n r=$retval if n != 104",
            "paint%return colour n=job->id r=$retval",
            "/q",
        ],
    ),
    (
        "spans",
        &["paint key=job->id", "say key=n", "--until=tick key=n", "/q"],
    ),
    (
        "calls",
        &[
            "syscalls:sys_enter_openat dfd flags:x if dfd < 0",
            "syscalls:sys_exit_openat ret if ret < 0",
            "sched:sched_process_exec filename",
            "do_sys_openat2%return dfd r=$retval:s32 $latency",
        ],
    ),
    (
        "sleeps",
        &[
            "sched:sched_switch key=prev_pid prev_comm if prev_state == 1",
            "--until=sched:sched_switch key=next_pid",
        ],
    ),
    ("typo", &["sched:sched_switch prev_pit"]),
];

matrix!(a_replay_gives_the_live_answers, on ppc64le and in a full run the oldest and newest);
fn a_replay_gives_the_live_answers(kernel: Kernel) {
    let scratch = Scratch::new();
    let workload = kernel.arch.gcc(&scratch, "questions.c", "q", &["-static"]);

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&workload, "/q");

    // Debian's 6.1 for ppc64le has no BTF.
    let image = if kernel == PPC64LE_6_1 {
        kernel.vmlinux()
    } else {
        kernel.boot_image()
    };

    for (name, arguments) in SCRIPTS {
        let target = match arguments.contains(&"/q") {
            true => format!("--sysroot={}", scratch.root()),
            false => format!("--vmlinux={image}"),
        };
        let flags = ["--format=sh", "--entry=local", &target];
        let script = probeaddr(&[&flags, arguments].concat()).ok().stdout;
        files.write(&format!("/{name}.sh"), script);
    }

    let guest = &mut Guest::boot(kernel, files);
    let before = guest.sh(STATE).stdout;

    plain_script(guest);
    paired_returns(guest);
    tracepoints(guest);
    spans(guest);
    saved_json(guest);
    saved_losses(guest);
    assert_eq!(guest.sh(STATE).stdout, before);
}

/// What a script has printed, brought back from the guest.
struct Output(Scratch);

impl Output {
    fn of(guest: &mut Guest, command: &str) -> Self {
        let printed = guest.sh(command).ok().stdout;

        let scratch = Scratch::new();
        scratch.write("output", printed);
        Self(scratch)
    }

    fn replay(&self, flags: &[&str]) -> Run {
        let replay = ["--replay", &self.0.path("output"), "--format=json"];
        probeaddr(&[&replay, flags].concat()).ok()
    }
}

/// One value from each hit that has it.
fn each(run: &Run, pointer: &str) -> Value {
    let hits = run.json().into_iter();
    hits.filter_map(|hit| hit.pointer(pointer).cloned())
        .collect()
}

/// The numbers of hits and of losses in the closing note.
fn totals(run: &Run) -> [u64; 2] {
    let note = regex::Regex::new(r"(\d+) hits?, (\d+) lost").unwrap();
    let (_, numbers) = note.captures(&run.stderr).expect(&run.stderr).extract();
    numbers.map(|number| number.parse().unwrap())
}

fn plain_script(guest: &mut Guest) {
    let texts = json!([
        "a\nCPU: 3 PID: 1\nb",
        "x\nCPU:0 [LOST 99 EVENTS]\n",
        "q\" n=7",
        "7'$(reboot)"
    ]);

    for (redirection, closing) in [("2>&1", "6 hits, 0 lost\n"), ("", "losses are unknown")] {
        let output = Output::of(guest, &format!("sh /plain.sh /q values {redirection}"));
        let hits = output.replay(&[]).says(&[closing]);

        assert_eq!(each(&hits, "/args/text"), texts);
        assert_eq!(each(&hits, "/args/n"), json!([1, 2, 3, 4, 7, 8]));
    }

    // The script's reader is stopped while the command overfills a small buffer.
    let flood = format!(
        "cd {BUFFER}; echo 8 >buffer_size_kb; reader=$(cat set_event_notrace_pid); \
         kill -STOP $reader; /q ticks {FLOOD}; kill -CONT $reader"
    );
    let output = Output::of(guest, &format!("sh /plain.sh sh -c '{flood}' 2>&1"));
    let [hits, lost] = totals(&output.replay(&["--by=n"]));
    assert!(lost > 0 && hits + lost == FLOOD, "{hits} hits, {lost} lost");
}

fn paired_returns(guest: &mut Guest) {
    let output = Output::of(guest, "sh /pairs.sh sh -c '/q pairs; /q values'");
    let hits = output.replay(&[]).says(&["10 hits, 0 lost\n"]);

    // Of the calls of leap(), 1 ends in a longjmp and 3 ends its thread.
    let numbers = json!([0, 1, 2, 3, 0, 100, 2, 108, 7, 8]);
    let results = json!([0, 10, 20, 30, 0, 1000, 20, 1080, 1, -2]);
    assert_eq!(each(&hits, "/args/n"), numbers);
    assert_eq!(each(&hits, "/args/r"), results);
    assert_eq!(each(&hits, "/names/colour"), json!(["GREEN", "BLUE"]));
    assert_eq!(each(&hits, "/names/r"), json!(["ENOENT"]));

    // Each call of nest() holds the one before it.
    let latencies: Vec<u64> = serde_json::from_value(each(&hits, "/args/latency")).unwrap();
    assert!(
        latencies.len() == 4 && latencies.is_sorted(),
        "{latencies:?}"
    );
}

fn tracepoints(guest: &mut Guest) {
    const AT_FDCWD: i32 = -100;

    let output = Output::of(guest, "sh /calls.sh /q stack");
    let hits = output.replay(&[]);

    assert_eq!(each(&hits, "/args/filename"), json!(["/q"]));
    assert_eq!(each(&hits, "/args/dfd"), json!([AT_FDCWD, AT_FDCWD]));
    assert_eq!(each(&hits, "/args/flags"), json!(["0x0"]));
    assert_eq!(each(&hits, "/args/r"), json!([-2]));
    assert_eq!(each(&hits, "/names/ret"), json!(["ENOENT"]));

    guest
        .sh("sh /typo.sh true")
        .fails(3, &["has no field prev_pit"]);
}

fn spans(guest: &mut Guest) {
    // The two processes use the same keys.
    let output = Output::of(guest, "sh /spans.sh sh -c '/q values; /q ticks 5'");
    let closed = output.replay(&[]).says(&["2 spans closed, 4 still open"]);
    assert_eq!(each(&closed, "/args/end_key"), json!([7, 8]));

    let open = output.replay(&["--unmatched"]);
    assert_eq!(each(&open, "/args/key"), json!([1, 2, 3, 4]));

    // It is another task that switches to ours.
    let output = Output::of(guest, "sh /sleeps.sh /q naps");
    let sleepers = output.replay(&["--by=prev_comm", "--if", "prev_comm == 'q'"]);
    assert_eq!(each(&sleepers, "/key/prev_comm"), json!(["q"]));

    // If the reader's own naps were recorded, each would wake it again.
    let text = std::fs::read_to_string(output.0.path("output")).unwrap();
    let is_idle_reader = |line: &str| line.contains("_comm=dd ") && line.contains("_pid=0 ");
    assert!(!text.lines().any(is_idle_reader), "{text}");

    // Without a command, the script runs until a signal comes.
    let until_signal = "sh /spans.sh 2>/tmp/said & \
                        until grep -qs tracing /tmp/said; do usleep 50000; done; \
                        /q values; kill $!; wait $!";
    Output::of(guest, until_signal)
        .replay(&[])
        .says(&["2 spans closed, 4 still open", " 0 lost\n"]);
}

fn saved_json(guest: &mut Guest) {
    let specs = "'say text:string n' 'paint%return n=job->id colour job r=$retval t=$latency' \
                 'nap n=ms' /q";
    let command = "-- /q values";
    guest
        .sh(&format!(
            "{TRACE} {specs} --stack --format json {command} >/tmp/hits"
        ))
        .ok();

    for question in ["--histogram n", "--sum n --by comm,stack"] {
        let live = guest.sh(&format!("{TRACE} {specs} {question} {command}"));
        let replayed = guest.sh(&format!("probeaddr --replay /tmp/hits {question}"));

        let replayed = replayed.ok().says(&["6 hits, 0 lost\n"]);
        assert_eq!(replayed.stdout, live.ok().stdout, "{question}");
    }
}

/// The tracer is stopped while its command overfills a small buffer. It writes to a pipe, so only
/// the hits themselves can tell of the losses.
fn saved_losses(guest: &mut Guest) {
    let flood = format!(
        "cd {BUFFER}$PPID; echo 8 >buffer_size_kb; \
         kill -STOP $PPID; /q ticks {FLOOD}; kill -CONT $PPID"
    );
    let live = guest.sh(&format!(
        "{TRACE} 'tick n' /q --format json -- sh -c '{flood}' | cat >/tmp/hits"
    ));
    let replayed = guest.sh("probeaddr --replay /tmp/hits --by n").ok();

    let [hits, lost] = totals(&live);
    assert!(lost > 0 && hits + lost == FLOOD, "{live:?}");

    let is_told = totals(&replayed) == [hits, lost] || live.stderr.contains("no printed hit tells");
    assert!(is_told, "{live:?} {replayed:?}");
    replayed.says(&["later losses are unknown"]);
}
