//! `--trace` on machines whose CPUs are offline, or come and go.

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel};
use crate::support::{Scratch, is_full_run, probeaddr};

/// The calls of `tick` in each run of the workload.
const TICKS: usize = 5;

/// Runs the workload on CPU 1 while that comes and goes. It is the command of one trace, and `$TRACERS` are
/// the others. Each run has a name, which its hits show as their `comm`.
const HOTPLUG: &str = r#"#!/bin/sh
TRACERS="$TRACERS $PPID"
cpu() { echo "$1" >/sys/devices/system/cpu/cpu1/online || exit 1; }
work() { ln -sf /q "/run/$1"; taskset 2 "/run/$1" ticks "$TICKS"; echo "$1" >>/tmp/runs; }

# Runs until each trace with stacks has shown a hit, and then once more as $1.
work_once_sampled() {
  for trace in all command tracepoint; do
    tries=0
    until grep -q "\"to-$1\"" "/tmp/$trace.out"; do
      [ $((tries += 1)) -le 200 ] || exit 1
      work "to-$1"
      sleep 0.5
    done
  done
  work "$1"
}

kill -STOP $TRACERS; cpu 1; work unseen; cpu 0; kill -CONT $TRACERS
cpu 1; work_once_sampled new
cpu 0; cpu 1; work_once_sampled back
kill -STOP $TRACERS; cpu 0; cpu 1; work missed; kill -CONT $TRACERS; work_once_sampled resumed
"#;

matrix!(every_hit_is_shown_or_lost: ppc64le_7_2 PPC64LE_7_2; in a full run: x86_64_5_10 X86_64_5_10);
fn every_hit_is_shown_or_lost(kernel: Kernel) {
    let scratch = Scratch::new();
    let workload = kernel.arch.gcc(&scratch, "questions.c", "q", &["-static"]);
    let script = probeaddr(&["--format", "sh", "--entry", "local", "tick n", &workload])
        .ok()
        .stdout;

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&workload, "/q");
    files.mirror(&workload);
    files.copy(
        &kernel
            .arch
            .gcc(&scratch, "no_ipc_lock.c", "no_ipc_lock", &[]),
        "/no_ipc_lock",
    );
    files.write("/hotplug", HOTPLUG);
    files.write("/probes.sh", script);

    // More CPUs than a process may have open files.
    let spare_cpus = if kernel.arch == Arch::X86_64 { 159 } else { 1 };
    let guest = &mut Guest::boot_with_spare_cpus(kernel, files, spare_cpus);
    assert_eq!(guest.sh("cat /sys/devices/system/cpu/online").stdout, "0\n");
    assert_eq!(
        guest.sh("cat /sys/devices/system/cpu/possible").stdout,
        format!("0-{spare_cpus}\n")
    );

    // All that follows must also find tracefs in an unusual place.
    guest
        .sh("umount $T /sys/kernel/debug && mkdir /run /tracefs && mount -t tracefs nodev /tracefs")
        .ok();

    writes_to_null_are_counted(guest);
    the_script_runs(guest, &workload);
    if kernel.arch == Arch::X86_64 || is_full_run() {
        cpus_come_and_go(guest);
    }
    limits_are_enough(guest);

    let left = guest.sh("cat /tracefs/kprobe_events /tracefs/uprobe_events; ls /tracefs/instances");
    assert_eq!(left.ok().stdout, "");
}

fn writes_to_null_are_counted(guest: &mut Guest) {
    let specs = "'write_null count' 'write_null%return $retval'";
    let command = "dd if=/dev/zero of=/dev/null bs=77 count=9";
    let run = guest.sh(&format!(
        "ulimit -Sn 128; probeaddr --trace {specs} -- {command}"
    ));

    let run = run.ok().says(&["18 hits, 0 lost"]);
    let ending_with = |end| {
        run.lines()
            .iter()
            .filter(|line| line.ends_with(end))
            .count()
    };
    assert_eq!(
        [ending_with(" count=77"), ending_with("=77")],
        [9, 18],
        "{}",
        run.stdout
    );
}

fn the_script_runs(guest: &mut Guest, workload: &str) {
    let run = guest
        .sh(&format!(
            "ulimit -Sn 128; sh /probes.sh {workload} ticks {TICKS}"
        ))
        .ok();
    assert_eq!(run.lines().len(), TICKS, "{}", run.stdout);
}

fn cpus_come_and_go(guest: &mut Guest) {
    let script = format!(
        r#"ulimit -Sn 128
        export TICKS={TICKS} TRACERS=
        trace="probeaddr --trace --entry local --format json"
        start() {{
          name=$1; shift
          $trace "$@" >/tmp/$name.out 2>/tmp/$name.err &
          TRACERS="$TRACERS $!"
          until grep -q Ctrl-C /tmp/$name.err; do kill -0 $! || {{ cat /tmp/$name.err >&2; exit 1; }}; sleep 0.1; done
        }}
        start plain tick /q
        start all tick /q --stack
        start tracepoint 'sched:sched_process_exec if filename ~ "/run/*"' --stack
        $trace tick /q --stack -- /hotplug >/tmp/command.out 2>/tmp/command.err
        status=$?
        kill $TRACERS; wait; tail /tmp/*.err >&2; exit $status"#
    );
    guest.sh(&script).ok();
    let runs = guest.sh("cat /tmp/runs").lines().len();

    for (trace, hits_per_run) in [
        ("plain", TICKS),
        ("all", TICKS),
        ("command", TICKS),
        ("tracepoint", 1),
    ] {
        let run = guest.sh(&format!("cat /tmp/{trace}.out; cat /tmp/{trace}.err >&2"));
        let hits = run.json();
        let lost = runs * hits_per_run - hits.len();
        let run = run.says(&[&format!(" {} hits, {lost} lost", hits.len())]);

        let whole_runs: &[&str] = match trace {
            "plain" => &["unseen", "new", "back", "missed", "resumed"],
            "command" => &["new", "back", "missed", "resumed"],
            _ => &["new", "back", "resumed"],
        };
        for name in whole_runs {
            let is_of_run = |hit: &&Value| hit["comm"] == *name && hit["cpu"] == 1;
            assert_eq!(
                hits.iter().filter(is_of_run).count(),
                hits_per_run,
                "{trace}, {name}: {}",
                run.stderr
            );
        }
    }
}

fn limits_are_enough(guest: &mut Guest) {
    guest.sh("echo 1 >/sys/devices/system/cpu/cpu1/online").ok();

    // The trace needs more open files than even the hard limit allows, and its command still gets that limit.
    let trace = "probeaddr --trace --entry local tick nap leaf outer /q --count-by stack";
    let command = format!("sh -c 'ulimit -Sn; ulimit -Hn; taskset 2 /q ticks {TICKS}'");
    let totals = format!("{TICKS} hits, 0 lost");
    let run = guest
        .sh(&format!("ulimit -n 16; {trace} -- {command}"))
        .ok()
        .says(&[&totals]);
    assert_eq!(run.lines()[..2], ["16", "16"]);

    guest
        .sh(&format!("ulimit -l 64; /no_ipc_lock {trace} -- {command}"))
        .ok()
        .says(&[&totals]);
}
