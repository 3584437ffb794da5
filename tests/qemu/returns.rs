//! `%return` where a uretprobe would harm the program or lose hits. The expected values follow from
//! the programs `fixtures/returns.*`.

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel};
use crate::support::{Run, Scratch, in_checkout, run};

matrix!(calls_are_followed_to_their_exits, on the newest and in a full run the oldest);
fn calls_are_followed_to_their_exits(kernel: Kernel) {
    let scratch = Scratch::new();
    let arch = kernel.arch;

    let mut files = Initramfs::new(arch);
    files.copy(
        &arch.gcc(&scratch, "returns.cpp", "r", &["-static", "-pthread"]),
        "/r",
    );
    files.copy(&arch.go_from("returns.go", &scratch, "g", &[]), "/g");
    if arch == Arch::X86_64 {
        files.copy(&rust_program(&scratch), "/returns");
    }
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);

    recursion_and_tail_calls(guest);
    exceptions(guest, arch);
    stack_switches(guest);
    goroutines(guest);
    exec_in_a_second_thread(guest);
    if arch == Arch::X86_64 {
        rust_panics(guest);
        registers_follow_the_return(guest);
        spans_of_calls(guest);
        the_exec_of_a_command_is_no_lost_hit(guest);
    }
}

/// The host's rustc has a standard library for x86-64 only.
fn rust_program(scratch: &Scratch) -> String {
    let source = in_checkout("fixtures/returns.rs");
    let output = scratch.path("returns");

    run(
        "rustc",
        &[
            "-g",
            "-O",
            "-Ctarget-feature=+crt-static",
            "-o",
            &output,
            &source,
        ],
    )
    .ok();
    output
}

fn trace(guest: &mut Guest, rest: &str) -> Run {
    let command = format!("probeaddr --trace --format json {rest}");
    guest.sh(&command).ok().says(&[" 0 lost"])
}

fn hits_of(run: &Run, event: &str) -> Vec<Value> {
    let mut hits = run.json();
    hits.retain(|hit| hit["event"].as_str().unwrap().ends_with(event));
    hits
}

/// A row for each hit of an event, with some of its fields.
fn rows(run: &Run, event: &str, fields: &[&str]) -> Value {
    let row = |hit: &Value| -> Value {
        fields
            .iter()
            .map(|&name| hit["args"][name].clone())
            .collect()
    };
    hits_of(run, event).iter().map(row).collect()
}

fn recursion_and_tail_calls(guest: &mut Guest) {
    let specs = [
        "'deep%return n r=$retval $latency'",
        "'ping%return n r=$retval $latency'",
        "'pong%return n r=$retval scenes_played'",
        "'both=p?ng%return first=$arg1:s32'",
        "'nothing%return first=$arg1:s32 $latency'",
        "'early%exit n r=$retval $latency'",
        "'ping%exit n r=$retval'",
        "'leap%return r=$retval if $retval > 2'",
        "'failed%return r=$retval if $retval < 0'",
    ];
    let run = trace(guest, &format!("{} /r -- /r calls", specs.join(" ")));
    let run = run.says(&["2 calls did not return"]);

    let levels: Value = (0..100).map(|n| json!([n, n])).collect();
    assert_eq!(rows(&run, "deep__return", &["n", "r"]), levels);

    // Each call lasts longer than the one inside it.
    let deep = hits_of(&run, "deep__return");
    assert!(deep.is_sorted_by_key(|hit| hit["args"]["latency"].as_u64().unwrap()));

    assert_eq!(
        rows(&run, "ping__return", &["n", "r"]),
        json!([[0, 77], [2, 77], [4, 77]])
    );
    assert_eq!(
        rows(&run, "pong__return", &["n", "r", "scenes_played"]),
        json!([[1, 77, 41], [3, 77, 41]])
    );
    assert_eq!(
        rows(&run, "both", &["first"]),
        json!([[0], [1], [2], [3], [4]])
    );
    assert_eq!(rows(&run, "nothing__return", &["first"]), json!([[5]]));
    assert_eq!(rows(&run, "ping__exit", &["n", "r"]), json!([[0, 77]]));
    assert_eq!(rows(&run, "leap__return", &["r"]), json!([[4]]));
    assert_eq!(rows(&run, "failed__return", &["r"]), json!([[-1]]));

    let mut early = rows(&run, "early__exit", &["n", "r"]);
    early
        .as_array_mut()
        .unwrap()
        .sort_by_key(|row| row[0].as_u64());
    assert_eq!(early, json!([[1, 1], [3, 3]]));
}

fn exceptions(guest: &mut Guest, arch: Arch) {
    let second = if arch == Arch::X86_64 { "%si" } else { "%gpr4" };
    let specs =
        format!("'risky%return n r=$retval $latency $caller' 'relay%return n r=$retval {second}'");
    let run = trace(guest, &format!("{specs} /r --stack -- /r throw"));
    let run = run.says(&[
        "caught 3",
        "caught 6",
        "3 calls did not return",
        "write $arg2",
    ]);

    assert_eq!(
        rows(&run, "risky__return", &["n", "r"]),
        json!([[1, 10], [2, 20], [4, 40], [5, 50]])
    );
    assert_eq!(
        rows(&run, "relay__return", &["n", "r"]),
        json!([[1, 10], [5, 50]])
    );

    let hit = &hits_of(&run, "risky__return")[0];
    let caller = hit["args"]["caller"].as_str().unwrap();
    assert!(
        hit["location"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{caller} <- 0x")),
        "{hit}"
    );
    assert_eq!(hit["stack"][0]["symbol"], "risky", "{hit}");
}

fn rust_panics(guest: &mut Guest) {
    let run = trace(
        guest,
        "'returns::relay%return n r=$retval' /returns -- /returns",
    );
    let run = run.says(&["survived", "1 call did not return"]);

    assert_eq!(
        rows(&run, "relay__return", &["n", "r"]),
        json!([[1, 10], [2, 20], [4, 40]])
    );
}

fn stack_switches(guest: &mut Guest) {
    let run = trace(
        guest,
        "'pause_in%return n r=$retval' 'resume%return n r=$retval' /r -- /r switch",
    );
    let run = run.says(&["1 call did not return"]);

    assert_eq!(
        rows(&run, "pause_in__return", &["n", "r"]),
        json!([[10, 11], [20, 21]])
    );
    assert_eq!(
        rows(&run, "resume__return", &["n", "r"]),
        json!([[1, 3], [2, 4], [3, 5]])
    );
}

fn goroutines(guest: &mut Guest) {
    let specs = [
        "'main.climb%return id n height ok $latency'",
        "'main.climb%exit id=$arg1:s64 n height=$retval $latency'",
        "'main.fragile%return n r=$retval'",
        "'main.same%return n r=$retval $latency'",
    ];
    let run = trace(guest, &format!("{} /g -- /g", specs.join(" ")));
    let run = run.says(&["survived", "1 call did not return"]);

    let expected: Vec<_> = (1..=4)
        .flat_map(|id| (0..50).map(move |n| json!([id, n, 1000 * id + n])))
        .collect();
    for event in ["climb__return", "climb__exit"] {
        let mut found = rows(&run, event, &["id", "n", "height"]);
        found
            .as_array_mut()
            .unwrap()
            .sort_by_key(|row| row[2].as_u64());
        assert_eq!(found, json!(expected), "{event}");
    }
    assert_eq!(
        rows(&run, "fragile__return", &["n", "r"]),
        json!([[1, -1], [3, -3]])
    );

    assert_eq!(
        rows(&run, "same__return", &["n", "r", "latency"]),
        json!([[1, 1, 0], [2, 2, 0], [3, 3, 0]])
    );

    let sums = trace(guest, "'main.fragile%return $retval' /g --sum retval -- /g");
    assert_eq!(sums.json()[0]["sum"], -4);
}

fn exec_in_a_second_thread(guest: &mut Guest) {
    trace(guest, "'sys_execve%return $latency' --live -- /r exec").says(&["2 hits"]);
}

/// On x86 a call pushes its return address, and the return pops that into the program counter.
fn registers_follow_the_return(guest: &mut Guest) {
    let at_entry = "'deep sp=%sp:u64 pc=$stack0:u64 top=$stack1:u64 next=+16(%sp):u64 if n == 9'";
    let at_return = "'deep%return sp=%sp pc=%ip:u64 top=$stack0:u64 next=+8(%sp):u64 if n == 9'";
    let run = trace(guest, &format!("{at_entry} {at_return} /r -- /r calls"));

    let kept = ["pc", "top", "next"];
    assert_eq!(rows(&run, "deep__return", &kept), rows(&run, "deep", &kept));

    let before = rows(&run, "deep", &["sp"])[0][0].as_u64().unwrap();
    assert_eq!(
        rows(&run, "deep__return", &["sp"]),
        json!([[format!("{:#x}", before + 8)]])
    );
}

fn spans_of_calls(guest: &mut Guest) {
    guest
        .sh("probeaddr --trace relay --until relay%exit /r -- /r throw")
        .fails(2, &["the span has no length"]);

    trace(guest, "relay --until relay%return /r -- /r throw").says(&["2 spans closed"]);
    trace(guest, "main.climb --until main.climb%return /g -- /g").says(&["200 spans closed"]);
}

/// The call is made before perf starts to sample the command.
fn the_exec_of_a_command_is_no_lost_hit(guest: &mut Guest) {
    let run = trace(guest, "execve libc --stack -- /r calls").says(&["0 hits"]);
    assert!(!run.stderr.contains("may be missing"), "{}", run.stderr);
}
