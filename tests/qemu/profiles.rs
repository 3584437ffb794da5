//! The newest perf's recordings and the oldest's, against what that perf itself makes of them.

use std::collections::BTreeMap;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::Kernel;
use crate::support::{Scratch, hex, probeaddr, run};

/// Each function's own share, from lines such as `12.50%  ...  name`.
fn shares(report: &str, column: usize) -> BTreeMap<String, String> {
    let rows = report
        .lines()
        .filter(|line| !line.starts_with(['#']) && !line.starts_with("         "));
    let rows = rows
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row.len() > column && row[0] != "0.00%");
    rows.map(|row| (row[column].into(), row[0].into()))
        .collect()
}

matrix!(each_mode_agrees_with_its_perf: x86_64_6_1 X86_64_6_1; in a full run: x86_64_7_3 X86_64_7_3);
fn each_mode_agrees_with_its_perf(kernel: Kernel) {
    let (root, mut files, is_newest) = (
        Scratch::new(),
        Initramfs::new(kernel.arch),
        kernel.series == "7.3",
    );
    files.copy(
        &kernel.arch.gcc(
            &root,
            "workload.c",
            "workload",
            &["-static", "-fno-omit-frame-pointer"],
        ),
        "/workload",
    );
    if is_newest {
        files.add_newest_perf()
    } else {
        files.add_perf()
    }
    let mut guest = Guest::boot(kernel, files);
    let mut modes = vec![
        "-e cpu-clock -g --threads",
        "-e cpu-clock --call-graph dwarf,4096 -z",
        "-e page-faults -g",
    ];
    modes.push(if is_newest {
        "-e cpu-clock --call-graph fp,defer"
    } else {
        "-e cpu-clock -g --kcore"
    });
    for (number, mode) in modes.into_iter().enumerate() {
        let record = format!(
            "cd /tmp; rm -rf p; perf record --no-bpf-event -q -F 499 -o p {mode} /workload pk 30000 && tar cf p.tar $(find p -type f ! -name kcore)"
        );
        guest.sh(&record).ok();
        let archive = root.write(&format!("{number}/p.tar"), guest.read("/tmp/p.tar"));
        run(
            "tar",
            &["xf", &archive, "-C", &root.path(&number.to_string())],
        )
        .ok();
        let (recording, image) = (root.path(&format!("{number}/p")), kernel.boot_image());
        let unwind = |format| {
            let flags = [
                "--unwind",
                &recording,
                "--sysroot",
                &root.root(),
                "--no-inlines",
                "--format",
                format,
            ];
            // That mode saves the kernel's symbols with the recording.
            let named: &[&str] = if mode.ends_with("--kcore") {
                &[]
            } else {
                &["-k", &image]
            };
            probeaddr(&[&flags, named].concat()).ok()
        };

        // Each sample's time and period, and its addresses in the program. perf gives a file's offsets.
        let native = guest
            .sh("cd /tmp; perf script -i p --no-inline --ns -F time,period,ip,dso")
            .ok()
            .stdout;
        let chain = |block: &str| {
            let mut head = block.split_whitespace();
            let key = (
                head.next()
                    .unwrap()
                    .replace(['.', ':'], "")
                    .parse::<u64>()
                    .unwrap(),
                head.next().unwrap().parse::<u64>().unwrap(),
            );
            let own = block.lines().filter(|line| line.ends_with("(/workload)"));
            (
                key,
                own.map(|line| hex(line.split_whitespace().next().unwrap()) & 0xf_ffff)
                    .collect::<Vec<_>>(),
            )
        };
        let theirs: BTreeMap<_, _> = native.split_terminator("\n\n").map(chain).collect();
        let samples = unwind("json").json();
        let is_same = |sample: &&serde_json::Value| {
            let frames = sample["frames"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|frame| frame["dso"] == "/workload");
            let ours: Vec<_> = frames
                .map(|frame| hex(frame["address"].as_str().unwrap()) & 0xf_ffff)
                .collect();
            let theirs = &theirs[&(
                sample["time"].as_u64().unwrap(),
                sample["period"].as_u64().unwrap(),
            )];
            ours.len() >= theirs.len()
                && ours
                    .iter()
                    .zip(theirs)
                    .all(|(ours, theirs)| ours.wrapping_sub(*theirs) <= 1)
        };
        let same = samples.iter().filter(is_same).count();
        println!(
            "{kernel:?} {mode}: {same} of {} chains equal perf's, or go on from them",
            samples.len()
        );
        assert!(
            samples.len() == theirs.len() && same > 3 && same * 100 >= samples.len() * 95,
            "{mode}: {native}"
        );
        assert!(
            !mode.ends_with("--kcore")
                || samples
                    .iter()
                    .any(|each| each["frames"][0]["dso"] != "/workload"
                        && each["frames"][0]["symbol"].is_string())
        );
        assert!(
            !mode.contains("defer")
                || samples.iter().any(
                    |each| each["frames"][0]["dso"] != "/workload" && each["end"] == "complete"
                )
        );

        let native = guest
            .sh("cd /tmp; perf report -i p --stdio --no-children --no-inline -g none --sort sym -q")
            .ok()
            .stdout;
        let (theirs, report) = (shares(&native, 2), unwind("report").stdout);
        let ours = shares(&report, 2);
        // Where a function has several names, perf may pick another.
        let common: Vec<_> = theirs
            .iter()
            .filter_map(|(name, share)| Some((ours.get(name)?, share)))
            .collect();
        assert!(
            common.len() * 2 > theirs.len() && common.iter().all(|(ours, theirs)| ours == theirs),
            "{mode}: {report}{native}"
        );

        let script = "\"$0\" --unwind \"$1\" --sysroot \"$2\" --format pprof >\"$2/pb\" && go tool pprof -top -nodefraction=0 -sample_index=events \"$2/pb\"";
        let top = run(
            "sh",
            &[
                "-c",
                script,
                crate::support::PROBEADDR,
                &recording,
                &root.root(),
            ],
        )
        .ok()
        .stdout;
        let events = report.lines().next().unwrap().rsplit(' ').nth(1).unwrap();
        assert!(
            top.contains(&format!(" of {events} total"))
                && ours.keys().any(|name| top.contains(&format!(" {name}\n"))),
            "{top}"
        );
    }
    check_group(&mut guest, &root);
}

/// Only a group's leader has samples, and each of them reads the counters of all its members.
fn check_group(guest: &mut Guest, root: &Scratch) {
    let record = "perf record --no-bpf-event -q -F 499 -o g -g -e '{cpu-clock,page-faults}:S' /workload pk 30000";
    guest.sh(&format!("cd /tmp; {record}")).ok();
    let native = guest
        .sh("cd /tmp; perf script -i g -G -F period,event")
        .ok()
        .stdout;
    let recording = root.write("group", guest.read("/tmp/g"));
    let sorted = |mut samples: Vec<String>| {
        samples.sort();
        samples
    };
    let theirs = native
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let samples = probeaddr(&[
        "--unwind",
        &recording,
        "--sysroot",
        &root.root(),
        "--format=json",
    ])
    .ok()
    .json();
    let ours = samples
        .iter()
        .map(|each| format!("{} {}:", each["period"], each["event"].as_str().unwrap()));
    assert!(native.contains("page-faults"), "{native}");
    assert_eq!(sorted(ours.collect()), sorted(theirs.collect()));
}
