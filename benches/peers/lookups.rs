//! Look-ups, beside `perf probe`, gdb and a decompressor.

use crate::input;
use crate::measure::{compare, floor, goal, heading};
use crate::support::toolchain::X86_64_6_12;
use crate::support::{self, PROBEADDR, Random, Scratch, hex, oracle};

const SYMBOLS: &[&str] = &[".symtab", ".strtab"];
const NAMES: &[&str] = &[".symtab", ".strtab", ".debug_str", ".debug_info"];

/// The addresses at which some definitions put probes, whichever symbol they count from.
fn addresses(definitions: &str, symbols: &[oracle::Symbol]) -> std::collections::BTreeSet<u64> {
    let address = |line: &str| {
        let place = line.split(' ').nth(1).unwrap();
        let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
        symbols
            .iter()
            .find(|symbol| symbol.name == name)
            .unwrap()
            .address
            + offset.parse::<u64>().unwrap()
    };
    // perf also probes the tail that GCC splits off a function, and so counts those calls twice.
    let is_tail = |at: &u64| {
        symbols
            .iter()
            .any(|symbol| symbol.address == *at && symbol.name.contains(".part."))
    };
    definitions
        .lines()
        .map(address)
        .filter(|at| !is_tail(at))
        .collect()
}

fn in_vmlinux() {
    let (vmlinux, scratch) = (X86_64_6_12.vmlinux(), Scratch::new());
    let symbols = oracle::symbols(&vmlinux);
    let perf = |spec| ["perf", "probe", "-k", &vmlinux, "-D", spec];
    for (title, spec, sections, goal) in [
        ("`func+offset`", "vfs_read+9", SYMBOLS, goal(100.0, 200.0)),
        (
            "a function with inlined copies and arguments",
            "vfs_statfs buf",
            NAMES,
            goal(35.0, 200.0),
        ),
        (
            "`file:line`",
            "fs/read_write.c:570",
            &[".symtab", ".strtab", ".debug_line", ".debug_line_str"],
            goal(50.0, 150.0),
        ),
    ] {
        compare(
            title,
            &[spec, &vmlinux],
            &perf(spec),
            floor(&vmlinux, sections),
            goal,
            |ours| {
                assert_eq!(
                    addresses(ours, &symbols),
                    addresses(&support::run("perf", &perf(spec)[1..]).stdout, &symbols),
                    "{spec}"
                )
            },
        );
    }
    let listed = support::run(PROBEADDR, &["--no-cache", "-F", &vmlinux]).stdout;
    let (probeable, mut random): (Vec<_>, _) = (
        listed
            .lines()
            .filter_map(|line| line.strip_suffix(" ok"))
            .collect(),
        Random(4),
    );
    let list = scratch.write(
        "specs",
        (0..100)
            .map(|_| format!("{} $params\n", random.pick(&probeable)))
            .collect::<String>(),
    );
    let ours = [
        "--keep-going",
        "--max-probes=100000",
        "--from",
        &list,
        &vmlinux,
    ];
    compare(
        "100 specs with arguments",
        &ours,
        &perf("vfs_read count"),
        floor(&vmlinux, NAMES),
        goal(4.0, 15.0),
        |ours| assert!(ours.lines().count() > 90),
    );
}

fn in_boot_image() {
    let (image, scratch) = (X86_64_6_12.boot_image(), Scratch::new());
    let bytes = std::fs::read(&image).unwrap();
    let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    // The payload ends with its expanded size, which is no part of the stream.
    let payload = &bytes[(usize::from(bytes[0x1f1]) + 1) * 512 + word(0x248)..][..word(0x24c) - 4];
    let program = match payload[0] {
        0x02 => "lz4",
        0x28 => "zstd",
        _ => "xz",
    };
    let (copy, payload) = (
        scratch.copy(&image, "image"),
        scratch.write("payload", payload),
    );
    let title = format!("a function in a boot image, against `{program} -d`");
    compare(
        &title,
        &["vfs_read", &copy],
        &[program, "-dc", &payload],
        floor(&image, &[]),
        goal(1.5, 20.0),
        |ours| assert_eq!(ours, "p:probe/vfs_read vfs_read\n"),
    );
}

fn in_programs() {
    let libc = "/lib/x86_64-linux-gnu/libc.so.6";
    let id = oracle::build_id(libc);
    let debug = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    // perf finds the parameter only by the name that the function has in the DWARF.
    let perf = ["perf", "probe", "-x", libc, "-D", "__libc_malloc bytes"];
    compare(
        "`malloc bytes` in libc",
        &["malloc bytes", libc],
        &perf,
        floor(&debug, &[]),
        goal(3.0, 20.0),
        |ours| {
            let theirs = support::run("perf", &perf[1..]).stdout;
            assert_eq!(
                ours.split_whitespace().nth(1).unwrap().split(':').nth(1),
                theirs.split_whitespace().nth(1).unwrap().split(':').nth(1)
            );
        },
    );

    let program = input("large-c++");
    let (size, symbols) = (
        std::fs::metadata(&program).unwrap().len() / 1_000_000,
        oracle::symbols(&program),
    );
    for (title, last) in [
        (
            format!("a function in {size} MB of C++"),
            "only_in_unit0042",
        ),
        (
            "the same, where every unit has its last name".into(),
            "summarise",
        ),
    ] {
        let (name, mangled) = (
            format!("unit0042::{last}"),
            format!("_ZN8unit0042{}{last}", last.len()),
        );
        let gdb = ["gdb", "-batch", "-ex", &format!("break {name}"), &program];
        compare(
            &title,
            &["--format=address", &name, &program],
            &gdb,
            floor(&program, &[".symtab", ".strtab", ".debug_str"]),
            None,
            |ours| {
                assert_eq!(
                    hex(ours),
                    symbols
                        .iter()
                        .find(|symbol| symbol.name.starts_with(&mangled))
                        .unwrap()
                        .address
                );
            },
        );
    }
}

pub fn run() {
    heading();
    in_vmlinux();
    in_boot_image();
    in_programs();
}
