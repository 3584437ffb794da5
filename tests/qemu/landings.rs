//! Kprobes are where we say, by the kernel's own `kprobes/list`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::oracle::{self, Symbol};
use crate::support::toolchain::{Arch, Kernel};
use crate::support::{Random, codes, hex, records};

/// On ppc64le, the name of a function this short can lead the kernel into the next one.
const SHORT: u64 = 24;

pub fn short_functions(functions: &[Symbol]) -> Vec<Symbol> {
    let is_short =
        |function: &&Symbol| function.size <= SHORT && !function.name.starts_with("__cfi_");

    functions.iter().filter(is_short).cloned().collect()
}

/// A planted kprobe: its link-time address, and whether it is a return probe.
type Planted = (u64, bool);

/// Every kprobe that the guest's kernel has, with the KASLR offset taken off.
pub fn listed(guest: &mut Guest, kernel: Kernel) -> Vec<Planted> {
    let running = hex(&guest
        .sh("grep -m1 ' _stext$' /proc/kallsyms | cut -d' ' -f1")
        .ok()
        .stdout);
    let map = std::fs::read_to_string(system_map(kernel)).unwrap();
    let linked = hex(map
        .lines()
        .find_map(|line| line.strip_suffix(" T _stext"))
        .unwrap());

    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        (
            hex(words[0]).wrapping_sub(running).wrapping_add(linked),
            words[1] == "r",
        )
    };
    guest
        .sh("cat /sys/kernel/debug/kprobes/list")
        .ok()
        .stdout
        .lines()
        .map(parse)
        .collect()
}

fn system_map(kernel: Kernel) -> String {
    kernel.file("usr/lib/debug/boot", "System.map-")
}

fn take(list: &mut Vec<Planted>, is_wanted: impl Fn(&Planted) -> bool) -> bool {
    list.iter()
        .position(is_wanted)
        .map(|index| list.swap_remove(index))
        .is_some()
}

/// Checks that the list has gained a probe at the `landing` of each record, and that each is in its function.
pub fn assert_as_foretold(records: &[&Value], before: Vec<Planted>, mut after: Vec<Planted>) {
    for old in before {
        assert!(take(&mut after, |each| *each == old));
    }

    let mut elsewhere = Vec::new();
    for record in records {
        let landing = hex(record["landing"]
            .as_str()
            .unwrap_or_else(|| panic!("no landing in {record}")));
        if !take(&mut after, |each| {
            *each == (landing, record["kind"] == "kretprobe")
        }) {
            elsewhere.push(record.to_string());
        }
    }

    assert!(
        elsewhere.is_empty() && after.is_empty(),
        "{elsewhere:#?} are at {after:x?}"
    );
}

/// Entry and return probes on some short functions that take them.
fn short_specs(kernel: Kernel, count: usize) -> Vec<(String, Symbol)> {
    let vmlinux = kernel.vmlinux();
    let short = short_functions(&oracle::unique_functions(&vmlinux));
    let mut random = Random(2);
    let mut picked: Vec<_> = (0..count).map(|_| random.pick(&short).clone()).collect();
    picked.sort_by_key(|function| function.address);
    picked.dedup_by_key(|function| function.address);

    let suffixes = ["", "%return"].into_iter().cycle();
    let specs: Vec<_> = picked
        .iter()
        .zip(suffixes)
        .map(|(function, suffix)| format!("{}{suffix}", function.name))
        .collect();
    let verdicts = records(&vmlinux, &["--no-inlines"], &specs);
    let is_accepted = |spec: &String| {
        let own: Vec<_> = verdicts
            .iter()
            .filter(|record| record["spec"] == **spec)
            .collect();
        own.len() == 1 && own[0]["ok"] == true
    };

    specs
        .into_iter()
        .zip(picked)
        .filter(|(spec, _)| is_accepted(spec))
        .collect()
}

/// Checks that each probe is on its function's first instructions, and no earlier than `earliest` says.
fn assert_at_entries(
    specs: &[(String, Symbol)],
    mut planted: Vec<Planted>,
    earliest: impl Fn(&str, &Symbol) -> u64,
) {
    for (spec, function) in specs {
        let first = function.address + earliest(spec, function);
        let last = function.address + function.local_entry + 4;
        let is_it = |(address, is_return): &Planted| {
            (first..=last).contains(address) && *is_return == spec.ends_with("%return")
        };

        assert!(
            take(&mut planted, is_it),
            "{spec} is not at the entry of {function:x?}; there are {planted:x?}"
        );
    }
}

matrix!(short_functions_are_probed_from_symbols_alone:
    ppc64le_7_2 PPC64LE_7_2; in a full run: ppc64le_6_12 PPC64LE_6_12, x86_64_7_3 X86_64_7_3);
fn short_functions_are_probed_from_symbols_alone(kernel: Kernel) {
    let specs = short_specs(kernel, 120);
    let texts: Vec<_> = specs.iter().map(|(spec, _)| spec.as_str()).collect();
    assert!(specs.len() > 30, "{specs:?}");

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.write("/specs", texts.join("\n"));
    files.write(
        "/other.map",
        with_twin(&system_map(kernel), "vfs_read", "vfs_write"),
    );
    let mut guest = Guest::boot(kernel, files);

    // ppc64le has a kprobe of its own, on the kretprobe trampoline.
    let kernels_own = listed(&mut guest, kernel);

    // The guest has only /proc/kallsyms.
    guest.sh("probeaddr --add --live --from /specs").ok();
    assert_at_entries(&specs, listed(&mut guest, kernel), |_, function| {
        function.local_entry
    });
    guest.sh(": >$T/kprobe_events").ok();

    // A System.map cannot show every local entry, and then there is a warning. Nor does it show the
    // overridden weak functions after `sys_ni_syscall` and a few others, which docs/entry-points.md says.
    let starts = symbol_addresses(&system_map(kernel));
    let has_named_successor = |function: &Symbol| {
        let end = function.address + function.size;
        starts
            .range(function.address + 1..=end.next_multiple_of(16))
            .next()
            .is_some()
    };
    let specs: Vec<_> = specs
        .iter()
        .filter(|(_, function)| has_named_successor(function))
        .cloned()
        .collect();
    let texts: Vec<_> = specs.iter().map(|(spec, _)| spec.as_str()).collect();
    assert!(specs.len() > 25, "{specs:?}");

    let from_map = records(&system_map(kernel), &[], &texts);
    let lines: Vec<_> = from_map
        .iter()
        .map(|record| record["definition"].as_str().unwrap())
        .collect();
    guest
        .sh(&format!(
            "cat >>$T/kprobe_events <<'END'\n{}\nEND",
            lines.join("\n")
        ))
        .ok();
    assert_at_entries(&specs, listed(&mut guest, kernel), |spec, function| {
        let record = from_map
            .iter()
            .find(|record| record["spec"] == spec)
            .unwrap();
        if codes(record).contains(&"assumed-entry") {
            0
        } else {
            function.local_entry
        }
    });
    guest.sh(": >$T/kprobe_events").ok();

    // By this list, `vfs_read` has a twin, so it is spelt `_text+N`, and that is in vfs_write().
    for mode in ["--add", "--trace"] {
        guest
            .sh(&format!(
                "timeout 60 probeaddr {mode} --unchecked vfs_read+4 /other.map"
            ))
            .fails(
                3,
                &[
                    "did not put",
                    "vfs_read+0x4",
                    "vfs_write+0x4",
                    "nothing was added",
                ],
            );
        assert_eq!(guest.sh("cat $T/kprobe_events").ok().stdout, "");
        assert_eq!(listed(&mut guest, kernel), kernels_own);
    }

    if kernel.arch == Arch::Ppc64le {
        count_writes_to_null(&mut guest);
    }
}

fn symbol_addresses(map: &str) -> BTreeSet<u64> {
    let text = std::fs::read_to_string(map).unwrap();

    text.lines()
        .map(|line| hex(line.split(' ').next().unwrap()))
        .collect()
}

/// A symbol list in which `second` is called `first` too.
fn with_twin(map: &str, first: &str, second: &str) -> String {
    std::fs::read_to_string(map)
        .unwrap()
        .replace(&format!(" {second}\n"), &format!(" {first}\n"))
}

/// `write_null` is 12 bytes long, or 16 with an instruction before its ftrace site.
fn count_writes_to_null(guest: &mut Guest) {
    let writes = "dd if=/dev/zero of=/dev/null bs=321 count=7 status=none";

    for spec in ["write_null count", "write_null%return count=$retval:s64"] {
        let run = guest
            .sh(&format!("probeaddr --trace '{spec}' -- {writes}"))
            .ok()
            .says(&["7 hits, 0 lost"]);
        assert_eq!(run.stdout.matches(" count=321\n").count(), 7, "{run:?}");
    }
}
