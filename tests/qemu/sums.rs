//! A summary is the same whether the kernel's hist triggers or the reader sum up its hits.

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, X86_64_5_10};
use crate::support::{Run, Scratch};

/// A program's direct calls pass only its local entries.
const TRACE: &str = "probeaddr --trace --entry local";

/// In a traced shell, the directory of the trace's main buffer.
const BUFFER: &str = "$T/instances/probeaddr-$PPID";

const STATE: &str = "cat $T/kprobe_events $T/uprobe_events; ls $T/instances";

/// The rows of a trigger's table.
const ROWS: usize = 2048;

/// What the kernel does for a question.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    /// It sums up the hits, and comes to keep the busiest keys out of the buffer.
    Sums,
    /// It counts the hits for the audit.
    Count,
}

matrix!(the_kernel_and_the_reader_agree, on the newest and in a full run the oldest);
fn the_kernel_and_the_reader_agree(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-pthread"];
    let workload = kernel.arch.gcc(&scratch, "workload.cpp", "w", &flags);

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&workload, "/w");

    let guest = &mut Guest::boot(kernel, files);
    let before = guest.sh(STATE).stdout;
    guest.sh("dmesg -c >/dev/null").ok();

    // Debian builds this kernel without hist triggers.
    if kernel == X86_64_5_10 {
        let run = guest.sh(&format!(
            "{TRACE} 'tick n' /w --count-by n -- /w c1 c1; true"
        ));
        assert!(run.stdout.ends_with("2  tick: n=0\n"), "{}", run.stdout);
        run.says(&["2 hits, 0 lost"]);
        return;
    }

    answers_are_the_same(guest, kernel);
    a_full_table_and_a_full_buffer_are_not_silent(guest);
    events_that_may_be_cut_short_are_only_counted(guest);
    a_kprobe_of_someone_else_gets_no_trigger(guest);
    a_killed_trace_leaves_no_trigger(guest);

    assert_eq!(guest.sh(STATE).stdout, before);
    assert_eq!(guest.sh("dmesg | grep -A 20 WARNING:").stdout, "");
}

fn answers_are_the_same(guest: &mut Guest, kernel: Kernel) {
    // Its keys overflow the table more than twice over.
    let many_keys = "'tick n' /w --sum n --by n --histogram n --top 300 --format json";
    let run = compare(guest, many_keys, "c5000 c100", Share::Sums);
    run.says(&["5400 hits, 0 lost"]);

    let negative = "'tick low=n:s8 if low != 5' /w --count-by low --histogram low";
    let run = compare(guest, negative, "t2 c300", Share::Sums);
    assert!(run.stdout.contains("2  tick: low=-128\n"), "{}", run.stdout);

    let kprobe = match kernel.arch {
        Arch::X86_64 => "__x64_sys_getpgid",
        _ => "sys_getpgid",
    };
    let in_kernel = format!(
        "{kprobe} syscalls:sys_enter_getpgid syscalls:sys_enter_chroot --live --count-by event"
    );
    let run = compare(guest, &in_kernel, "f2 c50 w1", Share::Sums);
    run.says(&["801 hits, 0 lost"]);

    let paired = "'tick%return n $latency' /w --count-by n";
    let run = compare(guest, paired, "c7", Share::Count);
    run.says(&["307 hits, 0 lost"]);

    let by_name = "syscalls:sys_enter_getpgid --count-by comm";
    let run = compare(guest, by_name, "c7", Share::Count);
    assert!(run.stdout.starts_with("307 "), "{}", run.stdout);

    // Neither the exec itself nor what comes before it is the command's.
    let run = guest.sh(&format!(
        "{TRACE} syscalls:sys_enter_execve syscalls:sys_exit_execve --by cpu -- /w c0"
    ));
    assert!(
        run.stdout.contains("1  sys_exit_execve: cpu="),
        "{}",
        run.stdout
    );
    run.ok().says(&["1 hit, 0 lost"]);
}

/// Asks a question in both ways, of 300 calls of tick() and then some more steps.
fn compare(guest: &mut Guest, question: &str, steps: &str, share: Share) -> Run {
    let mut ask = |flags: &str, pause: &str| {
        let run = guest.sh(&format!(
            "{TRACE} {question} {flags} -- sh -c '
            /w c100 c100 c100 >/dev/null; {pause}
            /w {steps} >/dev/null
            for group in {BUFFER}/events/probeaddr_* {BUFFER}/events/syscalls/*_getpgid; do
                cat $group/hist $group/*/hist 2>/dev/null
            done | grep Hits: >/tmp/tables; true'"
        ));
        (run.ok(), guest.sh("cat /tmp/tables").stdout)
    };

    // From then on the busiest keys have no records, so only the table can give the right answer.
    let wait_for_filter = format!(
        "tries=0; until grep -qF \"!((\" {BUFFER}/events/probeaddr_*/*/filter; do
            tries=$((tries + 1)); [ $tries -lt 5000 ] || exit 1; usleep 20000
        done"
    );
    let pause = match share {
        Share::Sums => wait_for_filter.as_str(),
        Share::Count => "",
    };

    let (by_kernel, tables) = ask("", pause);
    let (by_reader, no_tables) = ask("--no-kernel-sums", "");

    assert_eq!(by_kernel.stdout, by_reader.stdout, "{question}");
    assert_eq!(by_kernel.stderr, by_reader.stderr, "{question}");
    assert_eq!(no_tables, "");

    let has_hits = |line: &str| !line.ends_with(" 0");
    assert!(tables.lines().any(has_hits), "{question}: {tables}");
    by_kernel
}

fn a_full_table_and_a_full_buffer_are_not_silent(guest: &mut Guest) {
    // With pages of 64 KiB, the smallest buffer still holds thousands of hits.
    let run = guest.sh(&format!(
        "{TRACE} 'tick n' /w --count-by n --top 1 -- sh -c '
        kill -STOP $PPID; echo 8 >{BUFFER}/buffer_size_kb
        /w c3 c12000 >/dev/null; kill -CONT $PPID'"
    ));
    assert_eq!(run.stdout, "2  tick: n=0\n", "{}", run.stderr);

    let pattern = regex::Regex::new(r"(\d+) hits, (\d+) lost").unwrap();
    let found = pattern.captures(&run.stderr).expect(&run.stderr);
    let [hits, lost] = [1, 2].map(|index| found[index].parse::<usize>().unwrap());

    assert!(hits > ROWS && hits + lost == 12_003, "{}", run.stderr);
    run.says(&[&format!("{lost} hits for which the buffer had no room")]);
}

fn events_that_may_be_cut_short_are_only_counted(guest: &mut Guest) {
    let one = "syscalls:sys_enter_getpgid";
    let two = "syscalls:sys_enter_getpgid syscalls:sys_exit_getpgid";

    for (events, limit, sums) in [
        (one, "--duration 200", true),
        (two, "--duration 200", false),
        (two, "", true),
    ] {
        let run = guest.sh(&format!(
            "{TRACE} {events} --count-by cpu {limit} -- sh -c '
            cat {BUFFER}/events/syscalls/sys_enter_getpgid/trigger >/tmp/trigger'"
        ));
        run.ok();

        let trigger = guest.sh("cat /tmp/trigger").stdout;
        assert!(trigger.starts_with("hist:"), "{trigger}");
        assert_eq!(trigger.contains(&format!("size={ROWS}")), sums, "{trigger}");
    }
}

fn a_kprobe_of_someone_else_gets_no_trigger(guest: &mut Guest) {
    guest
        .sh("echo 'p:my/read vfs_read' >>$T/kprobe_events")
        .ok();
    let run = guest.sh(&format!(
        "{TRACE} my:read --count-by pid -- sh -c 'cat {BUFFER}/events/my/read/trigger'"
    ));
    guest.sh("echo '-:my/read' >>$T/kprobe_events").ok();

    let shown = run.ok().stdout;
    assert!(shown.starts_with("# Available triggers"), "{shown}");
}

fn a_killed_trace_leaves_no_trigger(guest: &mut Guest) {
    let run = guest.sh(&format!(
        "{TRACE} 'tick n' /w --by n -- sh -c 'kill -KILL $PPID'
        cat $T/instances/probeaddr-*/events/probeaddr_*/*/trigger"
    ));
    assert!(run.stdout.starts_with("hist:keys=n"), "{}", run.stdout);

    guest
        .sh("probeaddr --del \"$(ls $T/events | grep probeaddr_)*:*\"")
        .ok();
}
