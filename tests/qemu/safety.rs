//! What the tool accepts, the kernel accepts; and it harms no program.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::guest::{Guest, definitions};
use crate::initramfs::Initramfs;
use crate::landings;
use crate::support::toolchain::{Arch, Compiler, Kernel, PPC64LE_6_1};
use crate::support::{Random, Scratch, codes, hex, oracle, record, records};

/// CI samples fewer points than a full run, which sets `PROBEADDR_FULL`.
fn point_count() -> usize {
    if crate::support::is_full_run() {
        2000
    } else {
        600
    }
}

/// Entries, returns, arbitrary bytes, and instructions as objdump finds them. Half are in short functions.
fn random_points(kernel: Kernel) -> Vec<String> {
    let (vmlinux, mut random) = (kernel.vmlinux(), Random(1));
    let functions = oracle::unique_functions(&vmlinux);
    let mut instructions = Vec::new();
    for _ in 0..12 {
        let start = random.pick(&functions).address;
        instructions.extend(oracle::disassemble(
            &kernel.arch.tool("objdump"),
            &vmlinux,
            start,
            start + 0x8000,
        ));
    }
    let short = landings::short_functions(&functions);
    let point = |index: usize| {
        let is_short = index % 2 == 1;
        let function = random.pick(if is_short { &short } else { &functions });
        let place = match index / 2 % 10 {
            0 | 1 => function.name.clone(),
            2 => format!("{}+{}%return", function.name, 4 * random.below(6)),
            3 => format!("{}%return", function.name),
            4 | 5 => format!("{}+{}", function.name, random.below(function.size as usize)),
            6 | 7 if is_short => function.name.clone(),
            8 if is_short => format!("{}%return", function.name),
            9 if is_short => format!("{:#x}", function.address),
            _ => format!("{:#x}", random.pick(&instructions).address),
        };
        format!("point{index}={place}")
    };
    (0..point_count()).map(point).collect()
}

matrix!(verdicts_agree_with_the_kernel);
fn verdicts_agree_with_the_kernel(kernel: Kernel) {
    let (specs, scratch) = (random_points(kernel), Scratch::new());
    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    // Away from its package, the boot image has no configuration or debug file to lean on.
    for (group, file) in [
        ("debug", kernel.vmlinux()),
        ("boot", scratch.copy(&kernel.boot_image(), "boot-image")),
    ] {
        let specs: Vec<_> = specs.iter().map(|spec| format!("{group}:{spec}")).collect();
        let checked = records(&file, &["--no-inlines"], &specs);
        let forced = records(&file, &["--no-inlines", "--unchecked"], &specs);
        let points: Vec<(&Value, &str)> = checked
            .iter()
            .zip(&forced)
            .filter_map(|(checked, forced)| Some((checked, forced["definition"].as_str()?)))
            .collect();
        assert!(
            points.len() > specs.len() * 97 / 100,
            "{file}: {}",
            points.len()
        );
        let listed_before = landings::listed(&mut guest, kernel);
        let answers = kernel_accepts(
            &mut guest,
            &points.iter().map(|point| point.1).collect::<Vec<_>>(),
        );

        let planted = points
            .iter()
            .zip(&answers)
            .filter(|(_, is_accepted)| **is_accepted);
        let planted: Vec<_> = planted.map(|((record, _), _)| *record).collect();
        landings::assert_as_foretold(
            &planted,
            listed_before,
            landings::listed(&mut guest, kernel),
        );

        let (mut accepted, mut unverified, mut harmful) =
            (0, Vec::new(), BTreeMap::<_, usize>::new());
        let (mut wrongly_accepted, mut wrongly_refused) = (Vec::new(), Vec::new());
        for ((record, _), is_accepted) in points.iter().zip(answers) {
            match (record["ok"] == true, is_accepted, harm(record)) {
                (true, true, _) => accepted += 1,
                (true, false, _) => wrongly_accepted.push(record.to_string()),
                (false, true, Some(harm)) => *harmful.entry(harm).or_default() += 1,
                (false, true, None) => wrongly_refused.push(record.to_string()),
                (false, false, _) => {}
            }
            if record["ok"] == true && codes(record).contains(&"unverified") {
                unverified.push(record.to_string());
            }
        }
        println!(
            "{kernel:?} {file}: {} points, {accepted} accepted, {} unverified, {} wrongly refused, harmful: {harmful:?}",
            points.len(),
            unverified.len(),
            wrongly_refused.len()
        );
        assert!(
            wrongly_accepted.is_empty() && accepted > specs.len() / 4,
            "{wrongly_accepted:#?}"
        );
        assert!(
            wrongly_refused.len() < specs.len() / 100,
            "{wrongly_refused:#?}"
        );
        assert!(unverified.len() < specs.len() / 20, "{unverified:#?}");
    }
}

fn kernel_accepts(guest: &mut Guest, lines: &[&str]) -> Vec<bool> {
    let mut answers = Vec::new();
    for some in lines.chunks(100) {
        let script: String = some
            .iter()
            .map(|line| format!("echo '{line}' >>$T/kprobe_events 2>/dev/null; echo $?\n"))
            .collect();
        answers.extend(
            guest
                .sh(&script)
                .lines()
                .iter()
                .map(|&status| status == "0"),
        );
    }
    assert_eq!(answers.len(), lines.len());
    answers
}

/// Why a probe that the kernel takes is rightly refused: it would never fire, or would do harm.
fn harm(record: &Value) -> Option<&'static str> {
    let findings = record["findings"].to_string();
    let harms = [
        "\"not-code\"",
        "\"atomic-sequence\"",
        "\"outside-function\"",
        "computes the stack pointer",
        "reads its own address",
        "is in a cold part",
        "has saved its return address",
        "is not entered by a call",
    ];
    harms.into_iter().find(|harm| findings.contains(harm))
}

matrix!(optimized_kprobes_harm_nothing_as_they_are_disabled: ppc64le_7_2 PPC64LE_7_2;
    in a full run: ppc64le_6_1 PPC64LE_6_1, ppc64le_6_12 PPC64LE_6_12);
fn optimized_kprobes_harm_nothing_as_they_are_disabled(kernel: Kernel) {
    // The shell calls it at once after each write, before the kernel has unoptimized the probes.
    const FUNCTION: &str = "do_sys_openat2";
    // To disable a probe on the ftrace site waits so long that the others are unoptimized by then.
    const PAST_FTRACE_SITE: u64 = 0x20;
    const SWITCHING: &str = "
        for round in 1 2 3; do
            echo 0 >$T/events/probe/enable
            for open in 1 2 3; do : </dev/null; done
            echo 1 >$T/events/probe/enable
            usleep 300000
        done
        echo alive";

    let vmlinux = kernel.vmlinux();
    let size = oracle::symbol(&vmlinux, FUNCTION).size;
    let specs = Vec::from_iter((PAST_FTRACE_SITE..size).map(|at| format!("all={FUNCTION}+{at}")));
    let lines: Vec<String> = records(&vmlinux, &[], &specs)
        .iter()
        .filter_map(|record| record["definition"].as_str().map(String::from))
        .collect();

    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    let trace = guest.traced(&lines, SWITCHING);
    assert_eq!(trace.run.stdout, "alive\n", "{:?}", trace.run);
    assert!(trace.kprobes.contains("[OPTIMIZED]"), "{}", trace.kprobes);
    assert!(trace.hits.len() > lines.len());
}

matrix!(a_probe_on_every_instruction_harms_nothing);
fn a_probe_on_every_instruction_harms_nothing(kernel: Kernel) {
    let (scratch, arch) = (Scratch::new(), kernel.arch);
    let builds = [
        (Compiler::Gcc, "-O2"),
        (Compiler::Gcc, "-O0"),
        (Compiler::Clang, "-O2"),
    ];
    let programs = builds.map(|(compiler, level)| {
        arch.compile(
            compiler,
            &scratch,
            "shapes.c",
            &format!("shapes{compiler:?}{level}"),
            // On aarch64, only the first has pointer authentication.
            &[
                level,
                "-fno-inline",
                if arch == Arch::Aarch64 && (compiler, level) != builds[0] {
                    "-mbranch-protection=bti"
                } else {
                    "-g"
                },
            ],
        )
    });
    let mut files = Initramfs::new(arch);
    programs.iter().for_each(|program| files.mirror(program));
    let mut guest = Guest::boot(kernel, files);

    for program in &programs {
        let expected = guest.sh(program).ok().stdout;
        let functions = oracle::unique_functions(program);
        let accepted = |specs: Vec<String>| -> Vec<String> {
            records(program, &[], &specs)
                .iter()
                .filter_map(|record| record["definition"].as_str().map(String::from))
                .collect()
        };
        let every_byte = |suffix: &str| {
            functions
                .iter()
                .flat_map(|function| {
                    (0..function.size).map(move |at| format!("all={}+{at}{suffix}", function.name))
                })
                .collect()
        };
        for (suffix, least) in [("", 200), ("%return", 14)] {
            let lines = accepted(every_byte(suffix));
            let trace = guest.traced(&lines, &format!("timeout 100 {program}"));
            assert_eq!(
                trace.run.stdout,
                expected,
                "{program} with {} probes{suffix}: {:?}",
                lines.len(),
                trace.run
            );
            assert!(lines.len() >= least && trace.hits.len() > 100);
        }

        // Where an exit is conditional the tool says so, and its hits are an upper bound.
        let exits = records(program, &["--no-inlines"], &["exit=shape_*%exit"]);
        let calls: usize = expected.trim().rsplit('=').next().unwrap().parse().unwrap();
        let hits = guest
            .traced(
                &definitions(program, &["--no-inlines"], &["exit=shape_*%exit"]),
                program,
            )
            .hits
            .len();
        let is_exact = exits.iter().all(|record| codes(record).is_empty());
        assert!(
            if is_exact {
                hits == calls
            } else {
                hits >= calls && arch == Arch::Ppc64le
            },
            "{program}: {hits} exits for {calls} calls"
        );
        let certain = |name: &&str| {
            exits
                .iter()
                .filter(|record| record["symbol"] == *name)
                .all(|record| codes(record).is_empty())
        };
        let names: Vec<_> = functions
            .iter()
            .map(|function| function.name.as_str())
            .filter(|name| name.starts_with("shape_") && !name.contains('.'))
            .filter(certain)
            .collect();
        let specs: Vec<_> = names
            .iter()
            .flat_map(|name| [name.to_string(), format!("{name}%exit")])
            .collect();
        let trace = guest.traced(&definitions(program, &["--no-inlines"], &specs), program);
        assert!(
            names.len() >= 6
                && names
                    .iter()
                    .all(|name| trace.count(name, "") == trace.count(&format!("{name}__exit"), "")),
            "{program}: {:?}",
            trace.counts()
        );

        let framed = oracle::symbol(program, "framed");
        let listing = oracle::disassemble(
            &arch.tool("objdump"),
            program,
            framed.address + framed.local_entry,
            framed.address + framed.size,
        );
        let last = listing
            .iter()
            .position(|each| each.text.starts_with("ret") || each.text.starts_with("blr"))
            .unwrap();
        let mut specs: Vec<_> = listing[..=last]
            .iter()
            .map(|each| format!("at={:#x} $caller", each.address))
            .collect();
        // Only this kernel loses the results for which some instructions are refused.
        specs.retain(|spec| {
            kernel != PPC64LE_6_1 || codes(&record(program, &[], spec)) != ["instruction"]
        });
        // A return address that is signed cannot be fetched.
        if arch == Arch::Aarch64 && *program == programs[0] {
            specs.retain(|spec| record(program, &[], spec)["ok"] == true);
            assert!((2..last).contains(&specs.len()), "{specs:?}");
        }
        let trace = guest.traced(&definitions(program, &["--unchecked"], &specs), program);
        let callers: Vec<_> = trace
            .of("at")
            .iter()
            .map(|fields| hex(&fields["caller=".len()..]))
            .collect();
        assert_eq!(
            callers,
            vec![hex(&trace.run.stderr); specs.len()],
            "{program}"
        );
    }
}
