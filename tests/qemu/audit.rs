//! The audit: hits plus lost is the true count, whatever the cause of a loss, and never more.

use std::ops::Range;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, PPC64LE_6_1};
use crate::support::{Random, Run, Scratch, is_full_run};

/// A program's direct calls pass only its local entries.
const TRACE: &str = "probeaddr --trace --entry local";

/// In a traced shell, the directory of the trace's main buffer.
const BUFFER: &str = "$T/instances/probeaddr-$PPID";

const STATE: &str = "cat $T/kprobe_events $T/uprobe_events; ls $T/instances";

/// The flags that have a summary audited by hist triggers, where there are any, and by witnesses.
const EACH_AUDIT: [&str; 2] = ["", "--no-kernel-sums"];

/// The kernel's limits on a string lie among these sizes.
const STRING_SIZES: [usize; 8] = [0, 7, 1000, 2030, 4030, 4090, 4096, 5000];

matrix!(every_hit_is_accounted_for, on the newest and in a full run the oldest);
fn every_hit_is_accounted_for(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-pthread"];
    let workload = kernel.arch.gcc(&scratch, "workload.cpp", "w", &flags);

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&workload, "/w");

    // Each guest has a CPU 1, which the workloads bring online and take offline.
    let guest = &mut Guest::boot_with_spare_cpus(kernel, files, 2 - kernel.cpus);
    let before = guest.sh(STATE).stdout;

    // A pSeries guest warns of its empty NVRAM as it boots.
    guest.sh("dmesg -c >/dev/null").ok();

    losses_without_a_known_cause_are_reported(guest);
    no_loss_is_invented(guest);
    for seed in seeds() {
        a_random_workload_adds_up(guest, kernel, seed);
    }

    assert_eq!(guest.sh(STATE).stdout, before);
    assert_eq!(guest.sh("dmesg | grep -A 20 WARNING:").stdout, "");
}

fn seeds() -> Range<u64> {
    if let Ok(range) = std::env::var("PROBEADDR_SEEDS") {
        let (first, end) = range.split_once("..").unwrap();
        return first.parse().unwrap()..end.parse().unwrap();
    }
    if is_full_run() { 0..40 } else { 0..4 }
}

/// The hits and the lost, from the closing line of a trace that was audited beyond doubt.
#[track_caller]
fn audited_totals(run: &Run) -> (usize, usize) {
    assert!(!run.stderr.contains("may be missing"), "{}", run.stderr);

    let pattern = regex::Regex::new(r"(\d+) hits?, (\d+) lost").unwrap();
    let found = pattern.captures(&run.stderr).expect(&run.stderr);
    (found[1].parse().unwrap(), found[2].parse().unwrap())
}

fn losses_without_a_known_cause_are_reported(guest: &mut Guest) {
    // No counter of the kernel's has the hits that a buffer gets while it is switched off.
    let switch = format!("{BUFFER}/tracing_on");
    let script = format!("/w c10; echo 0 >{switch}; /w c20; echo 1 >{switch}; /w c10; true");
    let run = guest.sh(&format!(
        "{TRACE} 'tick n if n >= 5' /w -- sh -c '{script}'"
    ));
    let run = run.ok().says(&["15 unexplained hits"]);
    assert_eq!(audited_totals(&run), (10, 15));

    // The buffer is made small and overflows, while the files that count overruns are hidden.
    // With pages of 64 KiB, the smallest buffer still holds thousands of hits.
    let script = format!(
        "kill -STOP $PPID; echo 8 >{BUFFER}/buffer_size_kb; : >/tmp/empty
        for file in {BUFFER}/per_cpu/*/stats; do mount --bind /tmp/empty $file; done
        /w c8000; kill -CONT $PPID"
    );
    for flags in EACH_AUDIT {
        let run = guest.sh(&format!(
            "{TRACE} tick /w --count-by comm {flags} -- sh -c '{script}'"
        ));
        let (hits, lost) = audited_totals(&run);
        assert_eq!(hits + lost, 8000, "{}", run.stderr);
        run.ok().says(&[&format!(" {lost} unexplained hits")]);
    }
}

fn no_loss_is_invented(guest: &mut Guest) {
    // Most of these hits are never shown.
    let run = guest.sh(&format!("{TRACE} tick /w --max-hits 3 -- /w t2 c300"));
    run.says(&["3 hits, 0 lost"]);

    // perf's count of this event is in nanoseconds.
    let spec = "sched:sched_stat_runtime --count-by stack";
    let run = guest.sh(&format!("{TRACE} {spec} -- /w f2 c1"));
    run.says(&[" 0 lost", "not audited"]);

    // The trace begins and ends while hits are under way, in threads that it does not follow too.
    for flags in EACH_AUDIT {
        let run = guest.sh(&format!(
            "(while :; do /w t2 c20 >/dev/null; usleep 20000; done) &
            {TRACE} tick tick%return /w --count-by comm {flags} --duration 0.5; kill $!"
        ));
        run.ok().says(&[" 0 lost"]);
    }
}

/// The arguments of `fixtures/workload.cpp`, and how often they make it call each function.
#[derive(Debug, Default)]
struct Workload {
    steps: Vec<String>,
    ticks: usize,
    says: usize,
    nests: usize,
    relays: usize,
    risks: usize,
    throws: usize,
}

impl Workload {
    fn draw(random: &mut Random) -> Self {
        // Each kind of step is taken at least once, in an order that the seed decides.
        let mut letters = vec!['c', 's', 'w', 'w', 'w', 'd', 'v', 'x', 'e', 'p', 'p', 'o'];
        let mut workload = Self::default();

        while !letters.is_empty() {
            match letters.remove(random.below(letters.len())) {
                letter @ ('e' | 'p' | 'o') => workload.steps.push(format!("{letter}1")),
                letter => workload.draw_calls(letter, random),
            }
        }
        workload
    }

    /// Adds a step that calls a probed function, perhaps in several threads or processes.
    fn draw_calls(&mut self, letter: char, random: &mut Random) {
        let mut copies = 1;
        if let Some(spread) = random.pick(&[None, Some('t'), Some('f')]) {
            copies += random.below(3);
            self.steps.push(format!("{spread}{copies}"));
        }

        let number = match letter {
            'w' => *random.pick(&STRING_SIZES),
            'd' | 'v' => 1 + random.below(100),
            _ => random.below(20),
        };
        self.steps.push(format!("{letter}{number}"));

        match letter {
            'w' => self.says += copies,
            'd' => self.nests += copies * number,
            'v' => self.relays += copies * number,
            'x' => {
                self.risks += copies * number;
                self.throws += copies * (number / 2);
            }
            _ => self.ticks += copies * number,
        }
    }

    /// Specs in the program, and how often they fire in all.
    fn in_program(&self, has_stacks: bool) -> (String, usize) {
        // A uretprobe's depth cannot be audited where a new CPU has lost the samples of entries.
        let relay = if has_stacks { "relay" } else { "relay%return" };

        let specs = format!(
            "'tick n' 'say text:string' 'nest%return depth $latency' {relay} \
             'risky%return $retval' /w"
        );
        let count = self.ticks + self.says + self.nests + self.relays + self.risks - self.throws;
        (specs, count)
    }

    /// The same in the kernel.
    fn in_kernel(&self, kernel: Kernel, has_stacks: bool) -> (String, usize) {
        let prefix = if kernel.arch == Arch::X86_64 {
            "__x64_"
        } else {
            ""
        };

        // Debian's 6.1 for ppc64le has no BTF, and 5.10 WARNs if perf samples a long string.
        let has_string = kernel != PPC64LE_6_1 && !(has_stacks && kernel.series == "5.10");
        let string = if has_string { "filename:string" } else { "" };

        let specs = format!(
            "{prefix}sys_getpgid%return syscalls:sys_enter_getpgid \
             '{prefix}sys_chroot {string}' --live"
        );
        (specs, 2 * self.ticks + self.says)
    }
}

fn a_random_workload_adds_up(guest: &mut Guest, kernel: Kernel, seed: u64) {
    let workload = Workload::draw(&mut Random(seed));
    let command = format!("/w o1 {}", workload.steps.join(" "));
    let untraced = guest.sh(&command);

    // Any four seeds in a row have each kind of trace.
    let has_stacks = seed % 4 >= 2;
    let (specs, count) = match seed % 2 {
        0 => workload.in_program(has_stacks),
        _ => workload.in_kernel(kernel, has_stacks),
    };
    let key = if has_stacks { "stack" } else { "comm" };

    let traced = guest.sh(&format!(
        "{TRACE} {specs} --count-by {key} -- sh -c 'exec {command} >/tmp/output'"
    ));
    let context = format!("seed {seed}, {command}: {}", traced.stderr);
    println!("{context}");

    let (hits, lost) = audited_totals(&traced);
    assert_eq!(hits + lost, count, "{context}");
    assert_eq!(traced.status, untraced.status, "{context}");
    assert_eq!(guest.sh("cat /tmp/output").stdout, untraced.stdout);
}
