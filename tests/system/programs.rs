//! Real libraries, and programs in several languages.

use std::collections::BTreeSet;

use crate::support::toolchain::{Arch, Compiler};
use crate::support::{
    PROBEADDR, Scratch, address, codes, hex, oracle, probeaddr, record, records, run,
};

#[test]
#[ignore = "needs what tests/run installs"]
fn file_offsets_come_from_the_segment_that_holds_the_address() {
    let scratch = Scratch::new();
    for arch in Arch::ALL {
        for (compiler, flag) in [
            (Compiler::Gcc, "-no-pie"),
            (Compiler::Gcc, "-static"),
            (Compiler::Clang, "-fuse-ld=lld"),
        ] {
            let program = arch.compile(compiler, &scratch, "sample.c", "sample", &[flag]);
            let work = oracle::symbol(&program, "work");
            let offset = hex(record(&program, &["--no-inlines"], "work")["file_offset"]
                .as_str()
                .unwrap());
            assert!(
                offset == oracle::file_offset(&program, work.address + work.local_entry)
                    && offset != work.address,
                "{arch:?} {flag}"
            );
        }
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn power10_has_one_entry_and_prefixed_instructions() {
    let scratch = Scratch::new();
    let program = Arch::Ppc64le.gcc(&scratch, "sample.c", "sample", &["-mcpu=power10"]);
    let work = oracle::symbol(&program, "work");
    let site = record(&program, &[], "work");
    assert_eq!(
        (address(&site), site["entry"].as_str()),
        (work.address, Some("global"))
    );
    let listing = oracle::disassemble(
        &Arch::Ppc64le.tool("objdump"),
        &program,
        work.address,
        work.address + work.size,
    );
    let prefixed = listing
        .iter()
        .find(|each| each.text.starts_with("pld"))
        .unwrap()
        .offset;
    assert_eq!(
        record(&program, &[], &format!("work+{prefixed}"))["ok"],
        true
    );
    assert_eq!(
        codes(&record(&program, &[], &format!("work+{}", prefixed + 4))),
        ["mid-instruction"]
    );
}

#[test]
#[ignore = "needs what tests/run installs"]
fn unoptimised_arguments_move_the_site_past_the_prologue() {
    let scratch = Scratch::new();
    for arch in [Arch::Ppc64le, Arch::X86_64] {
        let program = arch.gcc(&scratch, "sample.c", "sample", &["-O0"]);
        let second_line = address(&record(&program, &[], "work:2"));
        let site = record(&program, &[], "work n");
        assert_eq!(
            (address(&site), site["entry"].as_str()),
            (second_line, Some("prologue"))
        );
        assert!(
            ["work", "work total", "work+0 n"]
                .iter()
                .all(|spec| address(&record(&program, &[], spec)) < second_line)
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn the_c_library_has_versions_ifuncs_and_aliases() {
    for arch in Arch::ALL {
        let (libc, root) = (arch.libc(), arch.userland());
        let flags = ["--sysroot", &root, "--no-inlines"];
        let exported = oracle::symbols(&libc);
        let versions: Vec<_> = exported
            .iter()
            .filter(|symbol| symbol.name.starts_with("pthread_cond_signal@"))
            .collect();
        for symbol in &versions {
            assert_eq!(
                address(&record("libc", &flags, &symbol.name)),
                symbol.address + symbol.local_entry,
                "{}",
                symbol.name
            );
        }
        let default = versions
            .iter()
            .find(|symbol| symbol.name.contains("@@"))
            .unwrap();
        assert_eq!(
            address(&record("libc", &flags, "pthread_cond_signal")),
            default.address + default.local_entry
        );
        probeaddr(&["pthread_cond_signal@GLIBC_9", &libc])
            .fails(1, &["no such version", "@@GLIBC_"]);
        assert!(
            record("libc.so.6", &flags, "malloc bytes")["definition"]
                .as_str()
                .unwrap()
                .contains(" bytes=")
        );
        probeaddr(&["_setjmp%return", &libc]).fails(1, &["[not-entry]"]);

        // The implementations are found in the resolver's code, so stripping does not hide them.
        let implementations = records("libc", &flags, &["strlen"]);
        assert!(
            implementations.len() >= 2
                && implementations
                    .iter()
                    .all(|site| site["symbol"].as_str().unwrap().contains("strlen")),
            "{implementations:#?}"
        );
        let scratch = Scratch::new();
        scratch.copy(&libc, "libc.so.6");
        let bare = records("/libc.so.6", &["--sysroot", &scratch.root()], &["strlen"]);
        assert_eq!(
            bare.iter().map(address).collect::<Vec<_>>(),
            implementations.iter().map(address).collect::<Vec<_>>(),
            "{arch:?}"
        );
        if matches!(arch, Arch::Ppc64le | Arch::X86_64) {
            assert_eq!(
                codes(&record("libc", &flags, "time")),
                ["ifunc"],
                "{arch:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn an_imported_name_leads_to_its_library() {
    let scratch = Scratch::new();
    let (library, client) = Arch::X86_64.library_and_client(&scratch);
    probeaddr(&["library_work", &client]).fails(
        1,
        &[&format!("imports that one from {library}"), "[not-found]"],
    );
    probeaddr(&["malloc", &client]).fails(1, &["libc.so.6"]);
    assert!(
        probeaddr(&["main", "bash"])
            .ok()
            .stdout
            .contains("/bin/bash:0x")
    );
}

#[test]
#[ignore = "needs what tests/run installs"]
fn markers_have_every_site_and_their_semaphore() {
    for arch in Arch::ALL {
        let scratch = Scratch::new();
        let (library, _) = arch.library_and_client(&scratch);
        let notes = run("readelf", &["-n", &library]).stdout;
        let field = |name: &str| {
            notes
                .split(name)
                .skip(1)
                .map(|rest| hex(rest.split([',', '\n']).next().unwrap()))
                .collect::<Vec<_>>()
        };
        let sites = records(&library, &[], &["%sdt_demo:tick"]);
        assert_eq!(
            sites.iter().map(address).collect::<Vec<_>>(),
            field("Location:")
        );
        let semaphore = format!(
            "({:#x}) arg1=",
            oracle::file_offset(&library, field("Semaphore:")[0])
        );
        assert!(
            sites.len() == 2
                && sites
                    .iter()
                    .all(|site| site["definition"]
                        .as_str()
                        .is_some_and(|line| line.starts_with("p:sdt_demo/tick ")
                            && line.contains(&semaphore)))
        );
        assert!(
            probeaddr(&["-F", &library])
                .ok()
                .stdout
                .contains("%sdt_demo:tick ")
        );
    }
}

/// Checks that each line of `-F` is a spec that finds the function which it lists.
fn listed_names_are_specs(file: &str, pattern: &str) {
    let listed: Vec<_> = probeaddr(&["-F", "--format=json", pattern, file])
        .ok()
        .json()
        .into_iter()
        .filter(|each| each["ok"] == true)
        .collect();
    let specs: BTreeSet<_> = listed
        .iter()
        .map(|function| function["spec"].as_str().unwrap())
        .collect();
    let sites = records(
        file,
        &["--no-inlines", "--entry=global"],
        &specs.into_iter().collect::<Vec<_>>(),
    );
    let found: BTreeSet<_> = sites
        .iter()
        .filter(|site| site["ok"] == true)
        .map(|site| (site["spec"].as_str().unwrap(), address(site)))
        .collect();
    let lost: Vec<_> = listed
        .iter()
        .filter(|each| !found.contains(&(each["spec"].as_str().unwrap(), address(each))))
        .take(5)
        .collect();
    assert!(listed.len() > 100 && lost.is_empty(), "{file}: {lost:#?}");
}

#[test]
#[ignore = "needs what tests/run installs"]
fn cpp_names_are_written_as_in_the_source() {
    let scratch = Scratch::new();
    let program = Arch::Ppc64le.gcc(&scratch, "names.cpp", "names", &[]);
    for (spec, expected) in [
        (
            "shop::Cart::add",
            &["_ZN4shop4Cart3addEPKc", "_ZN4shop4Cart3addEi"][..],
        ),
        ("shop::Cart::add(char const*)", &["_ZN4shop4Cart3addEPKc"]),
        ("shop::Cart::size() const", &["_ZNK4shop4Cart4sizeEv"]),
        ("shop::Cart::operator+", &["_ZN4shop4CartplEi"]),
        ("shop::Cart::operator()%return", &["_ZN4shop4CartclEi"]),
        (
            "shop::twice",
            &["_ZN4shop5twiceIiEET_S1_", "_ZN4shop5twiceIlEET_S1_"],
        ),
        ("shop::twice<long>", &["_ZN4shop5twiceIlEET_S1_"]),
        ("shop::Cart::s*", &["_ZNK4shop4Cart4sizeEv"]),
        ("hidden", &["_ZN12_GLOBAL__N_16hiddenEi"]),
        ("shop::Cart::peek", &["main"]),
        ("_ZN4shop4Cart3addEi", &["_ZN4shop4Cart3addEi"]),
    ] {
        let sites = records(&program, &[], &[spec]);
        assert_eq!(
            sites
                .iter()
                .filter_map(|site| site["symbol"].as_str())
                .collect::<BTreeSet<_>>(),
            expected.iter().copied().collect(),
            "{spec}"
        );
    }
    assert_eq!(record(&program, &[], "shop::label")["ok"], true);
    probeaddr(&["add", &program]).fails(1, &["shop::Cart::add"]);
    listed_names_are_specs(
        &format!(
            "{}/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
            Arch::X86_64.userland()
        ),
        "*",
    );
}

#[test]
#[ignore = "needs what tests/run installs"]
fn rust_has_names_and_variables() {
    listed_names_are_specs(PROBEADDR, "*probeaddr*");
    let scratch = Scratch::new();
    let source = scratch.write("demo.rs", "#[inline(never)]\nfn scale<T: Into<i64>>(value: T, by: i32) -> i64 {\n    value.into() * i64::from(by)\n}\nfn main() {\n    let n = std::env::args().len();\n    println!(\"{}\", scale(n as u8, n as i32) + scale(n as i16, -(n as i32)));\n}\n");
    for flag in ["-Copt-level=2", "-Csymbol-mangling-version=v0"] {
        run("rustc", &[flag, "-g", "-o", &scratch.path("demo"), &source]).ok();
        let sites = records(&scratch.path("demo"), &[], &["demo::scale by", "demo.rs:3"]);
        assert!(
            sites.len() >= 4
                && sites.iter().all(|site| site["ok"] == true)
                && sites[0]["definition"].as_str().unwrap().ends_with(":s32"),
            "{sites:#?}"
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_stripped_go_program_is_read_through_its_own_table() {
    let scratch = Scratch::new();
    for arch in Arch::ALL {
        let (whole, stripped) = (
            arch.go(&scratch, "whole", &[]),
            arch.go(&scratch, "stripped", &["-ldflags=-s -w"]),
        );
        for name in ["main.work", "main.(*Counter).Add", "fmt.Fprintln"] {
            assert_eq!(
                address(&record(&stripped, &["--entry=global"], name)),
                oracle::symbol(&whole, name).address,
                "{arch:?} {name}"
            );
        }
        for program in [&whole, &stripped] {
            probeaddr(&["main.work%return", program]).fails(1, &["main.work%exit", "[go-return]"]);
        }

        // Outside a trace, %exit has no $latency, so it is no advice for this spec. But on i386 no
        // register has the goroutine, so a trace cannot pair its calls either.
        let (advice, dead_end) = match arch {
            Arch::I386 => ("use main.work%exit", "--trace"),
            _ => ("use --trace", "%exit"),
        };
        for format in ["--format=tracefs", "--format=sh"] {
            let refused = probeaddr(&[format, "main.work%return $latency", &whole])
                .fails(1, &[advice, "[go-return]"]);
            assert!(!refused.stderr.contains(dead_end), "{}", refused.stderr);
        }
    }
    listed_names_are_specs(&scratch.path("stripped"), "*");
}

/// The rule in the words of `--explain`, from readelf's columns for the CFA and the return address.
fn in_words(arch: Arch, cfa: &str, return_address: &str) -> [String; 2] {
    let register = |name: &str| match (arch, name.strip_prefix('r').unwrap()) {
        (Arch::Ppc64le, number) => format!("%gpr{number}"),
        (_, number) if number.starts_with(char::is_numeric) => format!("%r{number}"),
        (_, letters) => format!("%{letters}"),
    };
    let cfa = cfa.find(['+', '-']).map_or("(CFA) ".into(), |sign| {
        format!("(CFA) is {}{};", register(&cfa[..sign]), &cfa[sign..])
    });
    let return_address = match return_address {
        "u" | "s" if arch == Arch::Ppc64le => "is in %link".into(),
        "u" => "there is no return address".into(),
        "exp" | "vexp" => "the return address".into(),
        saved if saved.starts_with('c') => format!("at CFA{} ", &saved[1..]),
        // A register is shown as its number and, in brackets, its name.
        other => format!(
            "is in {} ",
            register(
                other
                    .split_once('(')
                    .map_or(other, |(_, name)| name.trim_end_matches(')'))
            )
        ),
    };
    [cfa, return_address]
}

#[test]
#[ignore = "needs what tests/run installs"]
fn unwind_rules_agree_with_readelf_on_all_of_libc() {
    for arch in [Arch::Ppc64le, Arch::X86_64] {
        let table = run(
            "readelf",
            &["--debug-dump=frames-interp,no-follow-links", &arch.libc()],
        )
        .stdout
        .replace(" (", "(");
        let mut rows = std::collections::BTreeMap::new();
        for entry in table.split("\n\n").filter(|entry| entry.contains(" FDE ")) {
            let mut lines = entry
                .lines()
                .map(|line| line.split_whitespace().collect::<Vec<_>>());
            let end = hex(lines
                .next()
                .unwrap()
                .last()
                .unwrap()
                .split("..")
                .nth(1)
                .unwrap());
            let column = lines
                .next()
                .and_then(|names| names.iter().position(|name| *name == "ra"));
            rows.extend(lines.filter(|row| hex(row[0]) < end).map(|row| {
                (
                    hex(row[0]),
                    in_words(arch, row[1], column.map_or("u", |column| row[column])),
                )
            }));
        }
        let specs: String = rows.keys().map(|at| format!("{at:#x}\n")).collect();
        let sites = crate::support::run_with_input(
            crate::support::command().args([
                "--explain",
                "--format=json",
                "--from=-",
                &arch.libc(),
            ]),
            specs.as_bytes(),
        )
        .json();
        let disagrees = |(site, words): &(&serde_json::Value, &[String; 2])| {
            !site["unwind"]
                .as_str()
                .is_some_and(|rule| words.iter().all(|word| rule.contains(word.as_str())))
        };
        let wrong: Vec<_> = sites
            .iter()
            .zip(rows.values())
            .filter(disagrees)
            .map(|(site, words)| format!("{} {} {words:?}", site["address"], site["unwind"]))
            .collect();
        println!("{arch:?}: {} rows", rows.len());
        assert!(
            sites.len() == rows.len() && rows.len() > 15_000 && wrong.is_empty(),
            "{} wrong: {:#?}",
            wrong.len(),
            &wrong[..wrong.len().min(10)]
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_search_finds_the_inlined_copy_of_a_template_operator() {
    let scratch = Scratch::new();
    let source = "volatile int sink; template <class T> struct Box { T v; };
        template <class T> inline bool operator<(Box<T> a, Box<T> b) { sink = a.v; return a.v < b.v; }
        int main(int n, char **) { return Box<int>{n} < Box<int>{sink}; }";
    let program = scratch.path("box");
    run(
        "g++",
        &[
            "-O2",
            "-g",
            "-o",
            &program,
            &scratch.write("box.cpp", source),
        ],
    )
    .ok();
    let searched = records(&program, &[], &["operator<"]);
    assert_eq!(
        (searched.len(), &searched[0]["inlined"]),
        (1, &true.into()),
        "{searched:?}"
    );
}
