//! Spans, and each command of docs/recipes.md, on the workloads of fixtures/recipes.c.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, PPC64LE_6_1};
use crate::support::{Scratch, in_checkout, oracle};

const STATE: &str = "cat $T/kprobe_events $T/uprobe_events; ls $T/instances";

/// The workload `waits` blocks 20 times for at least 1 ms, and once for at least 280 ms.
const SHORT_WAITS: u64 = 20;
const SHORT_WAIT_NANOSECONDS: u64 = 1_000_000;
const LONG_WAIT_NANOSECONDS: u64 = 280_000_000;

matrix!(spans_and_recipes_give_known_answers, on ppc64le and in a full run the oldest and newest);

fn spans_and_recipes_give_known_answers(kernel: Kernel) {
    let mut guest = boot(kernel);
    let before = guest.sh(STATE).ok().stdout;

    let mut recipes = Recipes::read(&mut guest);
    recipes.offcputime();
    recipes.runqlat();
    recipes.memleak();
    recipes.counts(kernel);
    recipes.biolatency(kernel);
    recipes.snoops(kernel);
    assert!(recipes.unused.is_empty(), "{:?}", recipes.unused);

    each_wakeup_is_one_span(&mut guest);
    spans_nest_by_thread(&mut guest);
    spans_nest_by_goroutine(&mut guest);
    one_firing_closes_a_span_and_opens_the_next(&mut guest);
    a_lost_end_is_no_leak(&mut guest);
    bad_ends_are_refused(&mut guest);

    assert_eq!(guest.sh(STATE).ok().stdout, before);
}

/// A guest with the tool, the workloads as `/app`, and the C library's debug info.
fn boot(kernel: Kernel) -> Guest {
    let scratch = Scratch::new();
    let arch = kernel.arch;
    let mut files = Initramfs::new(arch);
    files.add_probeaddr();
    files.copy(&arch.gcc(&scratch, "recipes.c", "app", &[]), "/app");
    files.copy(
        &arch.go_from("spans.go", &scratch, "gopher", &[]),
        "/gopher",
    );

    let id = oracle::build_id(&arch.libc());
    let debug_file = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    files.copy(&format!("{}{debug_file}", arch.userland()), &debug_file);

    if has_disk_driver(kernel) {
        Guest::boot_with_disk(kernel, files)
    } else {
        Guest::boot(kernel, files)
    }
}

/// Debian's kernels for ppc64le have every disk driver as a module, and the guests lack those.
fn has_disk_driver(kernel: Kernel) -> bool {
    kernel.arch == Arch::X86_64
}

/// The JSON of a trace that loses nothing.
fn trace(guest: &mut Guest, rest: &str) -> Vec<Value> {
    let command = format!("probeaddr --trace --format json {rest}");
    guest.sh(&command).ok().says(&[" 0 lost"]).json()
}

/// What each record has at some JSON pointers.
fn columns(records: &[Value], pointers: &[&str]) -> Value {
    let row = |record: &Value| -> Value {
        let cell = |pointer: &&str| record.pointer(pointer).cloned();
        pointers.iter().map(cell).collect()
    };
    records.iter().map(row).collect()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn has_frame(row: &Value, function: &str) -> bool {
    let frames = row["key"]["stack"].as_array().unwrap();
    frames.iter().any(|frame| frame["symbol"] == function)
}

/// The commands of docs/recipes.md.
struct Recipes<'g> {
    guest: &'g mut Guest,
    /// What follows `probeaddr --trace` under each heading whose recipe has not been run yet.
    unused: BTreeMap<String, String>,
}

impl<'g> Recipes<'g> {
    fn read(guest: &'g mut Guest) -> Self {
        let page = std::fs::read_to_string(in_checkout("docs/recipes.md")).unwrap();
        let mut unused = BTreeMap::new();

        for section in page.split("\n## ").skip(1) {
            let (heading, text) = section.split_once('\n').unwrap();
            let (_, block) = text.split_once("```sh\nprobeaddr --trace ").unwrap();
            let (command, _) = block.split_once("\n```").unwrap();
            unused.insert(heading.into(), command.into());
        }
        Self { guest, unused }
    }

    fn take(&mut self, name: &str) -> String {
        self.unused.remove(name).unwrap()
    }

    fn run(&mut self, name: &str) -> Vec<Value> {
        let command = self.take(name);
        trace(self.guest, &command)
    }

    /// The workload's other waits, as for a thread to end, may be longer on a slow machine.
    fn offcputime(&mut self) {
        let command = self.take("offcputime").replace("--top 2", "");
        let rows = trace(self.guest, &command);

        for (function, waits, least) in [
            ("wait_long", 1, LONG_WAIT_NANOSECONDS),
            ("wait_briefly", SHORT_WAITS, SHORT_WAIT_NANOSECONDS),
        ] {
            let row = rows.iter().find(|row| has_frame(row, function));
            let row = row.unwrap_or_else(|| panic!("no {function} in {rows:?}"));
            assert_eq!(row["count"], waits, "{row}");
            assert!(number(&row["min"]) >= least, "{row}");
        }
    }

    /// The start and the end of the workload add wakeups of their own.
    fn runqlat(&mut self) {
        let rows = self.run("runqlat");
        assert_eq!(columns(&rows, &["/field"]), json!([["latency"]]));
        assert!(number(&rows[0]["count"]) > SHORT_WAITS, "{rows:?}");
    }

    fn memleak(&mut self) {
        let rows = self.run("memleak");
        assert_eq!(
            columns(&rows, &["/count", "/sum"]),
            json!([[3, 3 * 4096], [10, 10 * 24]])
        );
        assert!(has_frame(&rows[0], "leak_page"), "{rows:?}");
        assert!(has_frame(&rows[1], "leak_name"), "{rows:?}");
    }

    fn counts(&mut self, kernel: Kernel) {
        let rows = self.run("funclatency");
        assert_eq!(columns(&rows, &["/count"]), json!([[50]]));

        let rows = self.run("funccount");
        assert_eq!(
            columns(&rows, &["/event", "/count"]),
            json!([["vfs_unlink", 8], ["vfs_symlink", 5], ["vfs_link", 3]])
        );

        let write = if kernel.arch == Arch::X86_64 { 1 } else { 4 };
        let mut rows = self.run("syscount");
        rows.retain(|row| row["key"]["id"] == write);
        assert_eq!(columns(&rows, &["/count"]), json!([[50]]));

        let rows = self.run("argdist");
        assert_eq!(
            columns(&rows, &["/key/size", "/count"]),
            json!([[16, 30], [100, 15], [4096, 5]])
        );
    }

    fn biolatency(&mut self, kernel: Kernel) {
        let command = self.take("biolatency");
        if !has_disk_driver(kernel) {
            return;
        }

        // The driver finds its disks in the background, and reads their partition tables.
        let wait = "until head -c 1 /dev/nvme0n1 >/dev/null; do sleep 1; done";
        self.guest.sh(wait).ok();

        let script = format!(
            "probeaddr --trace --format json {command} 2>/tmp/log &
            until grep -qs tracing /tmp/log; do kill -0 $! || exit; sleep 1; done
            ./app disk /dev/nvme0n1; kill $!; wait; cat /tmp/log >&2"
        );
        let rows = self.guest.sh(&script).ok().says(&[" 0 lost"]).json();
        assert_eq!(columns(&rows, &["/count"]), json!([[40]]));
    }

    fn snoops(&mut self, kernel: Kernel) {
        let hits = self.run("execsnoop");
        assert_eq!(
            columns(&hits, &["/args/filename"]),
            json!([["/bin/sh"], ["./app"], ["/bin/true"]])
        );

        let mut command = self.take("opensnoop");
        if kernel == PPC64LE_6_1 {
            // That kernel has no BTF.
            let untyped = "filename=+0($arg2):ustring retval=$retval:s64";
            command = command.replace("filename:ustring $retval", untyped);
        }

        // The dynamic linker's files come first.
        let hits = trace(self.guest, &command);
        let own = &hits[hits.len() - 2..];
        let values = |hit: &Value| -> Value {
            let arguments = hit["args"].as_object().unwrap();
            arguments.values().cloned().collect()
        };
        assert_eq!(
            own.iter().map(values).collect::<Value>(),
            json!([["/etc/passwd", 3], ["/etc/app.conf", -2]])
        );
    }
}

fn each_wakeup_is_one_span(guest: &mut Guest) {
    let spans = trace(
        guest,
        r#"'sched:sched_wakeup key=pid if comm == "sleeper"' \
            --until 'sched:sched_switch key=next_pid next_comm' -- ./app waits"#,
    );

    assert_eq!(spans.len() as u64, SHORT_WAITS + 1);
    for span in &spans {
        assert_eq!(span["event"], "sched_wakeup");
        assert_eq!(span["args"]["key"], span["args"]["end_key"]);
        assert_eq!(span["args"]["next_comm"], "sleeper");
    }
}

fn spans_nest_by_thread(guest: &mut Guest) {
    let spans = trace(guest, "'begin id' --until 'finish id' ./app -- ./app nest");
    assert_eq!(
        columns(&spans, &["/args/id", "/args/end_id"]),
        json!([[3, 3], [2, 2], [1, 1]])
    );

    let latencies = spans.iter().map(|span| number(&span["args"]["latency"]));
    assert!(latencies.is_sorted(), "{spans:?}");
}

fn spans_nest_by_goroutine(guest: &mut Guest) {
    let spans = trace(
        guest,
        "'main.begin id' --until 'main.finish id' /gopher -- /gopher",
    );
    assert_eq!(
        columns(&spans, &["/args/id", "/args/end_id"]),
        json!([[0, 0], [1, 1], [2, 2], [3, 3]])
    );

    let fields = spans[0]["args"].as_object().unwrap().keys();
    assert_eq!(fields.collect::<Vec<_>>(), ["id", "end_id", "latency"]);
}

/// Each kind of event runs its handlers in another order. The sizes of the workload's 50 writes
/// change twice, which shows only if a span reaches from one write to the next.
fn one_firing_closes_a_span_and_opens_the_next(guest: &mut Guest) {
    for (spec, flags) in [
        ("store n=size", "./app"),
        ("store n=size", "./app --stack"),
        ("vfs_write n=$arg3:u64", ""),
        ("vfs_write%return n=$retval:u64", ""),
        ("syscalls:sys_enter_write n=count:u64", "--stack"),
        ("syscalls:sys_enter_write n=count:u64 key=fd", "--stack"),
    ] {
        let rest = format!("'{spec}' --until '{spec}' {flags} -- ./app writes");
        let mut spans = trace(guest, &rest);
        assert_eq!(spans.len(), 49, "{rest}");

        spans.retain(|span| span["args"]["n"] != span["args"]["end_n"]);
        assert_eq!(
            columns(&spans, &["/args/n", "/args/end_n"]),
            json!([[16, 100], [100, 4096]]),
            "{rest}"
        );
    }
}

fn a_lost_end_is_no_leak(guest: &mut Guest) {
    let run = guest.sh("probeaddr --trace --format json 'begin key=id' \
         --until 'finish key=id note:string' ./app --unmatched -- ./app overflow");

    let run = run.ok().says(&["a lost hit may have opened or closed"]);
    assert_eq!(columns(&run.json(), &["/args/key"]), json!([[2]]));
}

fn bad_ends_are_refused(guest: &mut Guest) {
    for (until, status, problem) in [
        (
            "finish key=note:string",
            2,
            "a number in begin, but a string",
        ),
        ("finish id", 2, "finish has no key"),
        ("no_such_function key=id", 1, "[not-found]"),
    ] {
        let command =
            format!("probeaddr --trace 'begin key=id' --until '{until}' ./app --keep-going");
        guest.sh(&command).fails(status, &[problem]);
    }
}
