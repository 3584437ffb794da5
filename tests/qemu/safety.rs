//! What the tool accepts, the kernel accepts; and it harms no program.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::guest::{Guest, definitions};
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Compiler, Kernel, PPC64LE_6_1};
use crate::support::{Random, Scratch, codes, hex, oracle, record, records};

const POINTS: usize = 2000;

/// Entries, returns, arbitrary bytes, and instructions as objdump finds them.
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
    let point = |index: usize| {
        let function = random.pick(&functions);
        let place = match index % 10 {
            0..=2 => function.name.clone(),
            3 => format!("{}%return", function.name),
            4 | 5 => format!("{}+{}", function.name, random.below(function.size as usize)),
            _ => format!("{:#x}", random.pick(&instructions).address),
        };
        format!("point{index}={place}")
    };
    (0..POINTS).map(point).collect()
}

matrix!(verdicts_agree_with_the_kernel);
fn verdicts_agree_with_the_kernel(kernel: Kernel) {
    let (specs, vmlinux) = (random_points(kernel), kernel.vmlinux());
    let checked = records(&vmlinux, &["--no-inlines"], &specs);
    let forced = records(&vmlinux, &["--no-inlines", "--unchecked"], &specs);
    let points: Vec<(&Value, &str)> = checked
        .iter()
        .zip(&forced)
        .filter_map(|(checked, forced)| Some((checked, forced["definition"].as_str()?)))
        .collect();
    assert!(points.len() > POINTS * 99 / 100);

    let mut files = Initramfs::new(kernel.arch);
    files.write("/lines", points.iter().map(|(_, line)| format!("{line}\n")).collect::<String>());
    let answers = Guest::boot(kernel, files)
        .sh(r#"while read -r line; do echo "$line" >>$T/kprobe_events 2>/dev/null; echo $?; done </lines"#);
    assert_eq!(answers.lines().len(), points.len());

    let (mut accepted, mut needless) = (0, BTreeMap::<_, usize>::new());
    let mut wrongly_accepted = Vec::new();
    for ((record, _), answer) in points.iter().zip(answers.lines()) {
        let is_harmful =
            codes(record).iter().any(|code| ["not-code", "atomic-sequence", "not-entry"].contains(code));
        match (record["ok"] == true, answer == "0") {
            (true, true) => accepted += 1,
            (true, false) => wrongly_accepted.push(record.to_string()),
            (false, true) if !is_harmful => *needless.entry(codes(record)[0]).or_default() += 1,
            (false, _) => {}
        }
    }
    println!(
        "{kernel:?}: {} points, {accepted} accepted, refused by the tool alone: {needless:?}",
        points.len()
    );
    assert!(wrongly_accepted.is_empty(), "{wrongly_accepted:#?}");
    assert!(accepted > POINTS / 4 && needless.values().sum::<usize>() <= POINTS / 100, "{needless:?}");
}

matrix!(a_probe_on_every_instruction_harms_nothing);
fn a_probe_on_every_instruction_harms_nothing(kernel: Kernel) {
    let (scratch, arch) = (Scratch::new(), kernel.arch);
    let builds = [(Compiler::Gcc, "-O2"), (Compiler::Gcc, "-O0"), (Compiler::Clang, "-O2")];
    let programs = builds.map(|(compiler, level)| {
        arch.compile(
            compiler,
            &scratch,
            "shapes.c",
            &format!("shapes{compiler:?}{level}"),
            &[level, "-fno-inline"],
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
            .traced(&definitions(program, &["--no-inlines"], &["exit=shape_*%exit"]), program)
            .hits
            .len();
        let is_exact = exits.iter().all(|record| codes(record).is_empty());
        assert!(
            if is_exact { hits == calls } else { hits >= calls && arch == Arch::Ppc64le },
            "{program}: {hits} exits for {calls} calls"
        );
        let certain = |name: &&str| {
            exits.iter().filter(|record| record["symbol"] == *name).all(|record| codes(record).is_empty())
        };
        let names: Vec<_> = functions
            .iter()
            .map(|function| function.name.as_str())
            .filter(|name| name.starts_with("shape_") && !name.contains('.'))
            .filter(certain)
            .collect();
        let specs: Vec<_> =
            names.iter().flat_map(|name| [name.to_string(), format!("{name}%exit")]).collect();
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
        let mut specs: Vec<_> =
            listing[..=last].iter().map(|each| format!("at={:#x} $caller", each.address)).collect();
        // Only this kernel loses the results for which some instructions are refused.
        specs.retain(|spec| kernel != PPC64LE_6_1 || codes(&record(program, &[], spec)) != ["instruction"]);
        let trace = guest.traced(&definitions(program, &["--unchecked"], &specs), program);
        let callers: Vec<_> = trace.of("at").iter().map(|fields| hex(&fields["caller=".len()..])).collect();
        assert_eq!(callers, vec![hex(&trace.run.stderr); specs.len()], "{program}");
    }
}
