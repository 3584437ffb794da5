//! Symbols, boundaries and refusals in Debian's kernels.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::support::toolchain::{
    Arch, I386_6_1, KERNELS, PPC64LE_6_1, PPC64LE_6_12, X86_64_6_1, X86_64_6_12,
};
use crate::support::{
    Random, Scratch, address, codes, hex, oracle, probeaddr, record, records, run,
};

#[test]
#[ignore = "needs what tests/run installs"]
fn the_entry_rule_agrees_with_readelf_for_every_ppc64le_function() {
    for vmlinux in [PPC64LE_6_1.boot_image(), PPC64LE_6_12.boot_image()] {
        let symbols = oracle::symbols(&vmlinux);
        let functions: Vec<_> = symbols
            .iter()
            .filter(|symbol| symbol.kind == "FUNC")
            .collect();
        let names: BTreeSet<_> = functions
            .iter()
            .map(|symbol| symbol.name.as_str())
            .collect();
        let mut expected = HashMap::<_, BTreeSet<_>>::new();
        // A label in assembly may share a function's name, and is found with it.
        for symbol in symbols.iter().filter(|each| {
            ["FUNC", "NOTYPE"].contains(&each.kind.as_str()) && names.contains(each.name.as_str())
        }) {
            for (suffix, offset) in [
                ("", symbol.local_entry),
                ("+0", 0),
                ("+0x10", 16),
                ("%return", 0),
            ] {
                expected
                    .entry(format!("{}{suffix}", symbol.name))
                    .or_default()
                    .insert(symbol.address + offset);
            }
        }
        let mut found = HashMap::<_, BTreeSet<_>>::new();
        for site in records(
            &vmlinux,
            &["--unchecked", "--no-inlines"],
            &expected.keys().collect::<Vec<_>>(),
        ) {
            let spec = site["spec"].as_str().unwrap();
            // A function's name finds its clones too, and those are compared under their own names.
            let is_clone = site["symbol"]
                .as_str()
                .unwrap()
                .strip_prefix(spec.trim_end_matches("%return"))
                .is_some_and(|rest| rest.starts_with('.'));
            if !is_clone {
                found
                    .entry(spec.to_owned())
                    .or_default()
                    .insert(address(&site));
            }
        }
        let wrong: Vec<_> = expected
            .iter()
            .filter(|(spec, addresses)| found.get(*spec) != Some(addresses))
            .take(10)
            .collect();
        println!("{vmlinux}: {} functions", functions.len());
        assert!(names.len() > 35_000 && wrong.is_empty(), "{wrong:x?}");
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn x86_boundaries_agree_with_objdump() {
    for kernel in [X86_64_6_12, I386_6_1] {
        let (vmlinux, mut random) = (kernel.vmlinux(), Random(2));
        let all = oracle::unique_functions(&vmlinux);
        let (mut specs, mut starts, mut count) = (Vec::new(), HashSet::new(), 0);
        while count < 1000 {
            let window = random.pick(&all).address;
            starts.extend(
                oracle::disassemble(
                    &kernel.arch.tool("objdump"),
                    &vmlinux,
                    window,
                    window + 0x8000,
                )
                .iter()
                .map(|each| each.address),
            );
            for function in all.iter().filter(|function| {
                function.address >= window && function.address + function.size <= window + 0x8000
            }) {
                specs.extend((0..function.size).map(|at| format!("{}+{at}", function.name)));
                count += 1;
            }
        }
        println!("{kernel:?}: {count} functions, {} bytes", specs.len());
        for site in records(&vmlinux, &["--unchecked"], &specs) {
            assert_eq!(
                codes(&site).contains(&"mid-instruction"),
                !starts.contains(&address(&site)),
                "{site}"
            );
        }
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn the_documented_lines_come_out() {
    let (vmlinux, specs) = (
        PPC64LE_6_12.vmlinux(),
        ["vfs_read", "vfs_read+0x10", "vfs_read%return", "vfs_read+0"],
    );
    let from_text =
        oracle::symbol(&vmlinux, "vfs_read").address - oracle::symbol(&vmlinux, "_text").address;
    let expected = format!(
        "p:probe/vfs_read vfs_read+8\np:probe/vfs_read_0x10 vfs_read+16\nr:probe/vfs_read__return vfs_read\np:probe/vfs_read_0x0 _text+{from_text}\n"
    );
    assert_eq!(
        probeaddr(&[&specs[..], &[&vmlinux]].concat()).ok().stdout,
        expected
    );
    assert_eq!(
        probeaddr(&["vfs_read", "vfs_read+0", &X86_64_6_12.vmlinux()])
            .ok()
            .lines(),
        ["p:probe/vfs_read vfs_read", "p:probe/vfs_read_0x0 vfs_read"]
    );
}

#[test]
#[ignore = "needs what tests/run installs"]
fn names_that_other_tools_get_wrong() {
    for kernel in [PPC64LE_6_12, X86_64_6_12, I386_6_1] {
        let vmlinux = kernel.vmlinux();
        let symbols = oracle::symbols(&vmlinux);
        let named = |name: &'static str| symbols.iter().filter(move |symbol| symbol.name == name);
        let text = named("_text").next().unwrap().address;
        let expected: BTreeSet<_> = named("type_show")
            .map(|copy| {
                format!(
                    "p:probe/type_show _text+{}",
                    copy.address + copy.local_entry - text
                )
            })
            .collect();
        assert_eq!(
            probeaddr(&["--no-inlines", "type_show", &vmlinux])
                .ok()
                .stdout
                .lines()
                .map(String::from)
                .collect::<BTreeSet<_>>(),
            expected
        );

        let globbed: HashSet<_> = records(&vmlinux, &["--no-inlines"], &["vfs_*"])
            .iter()
            .map(address)
            .collect();
        let is_entry = |name: &str| {
            name.starts_with("vfs_") && !name.contains(".cold") && !name.contains(".part")
        };
        assert_eq!(
            globbed,
            symbols
                .iter()
                .filter(|each| each.kind == "FUNC" && is_entry(&each.name))
                .map(|each| each.address + each.local_entry)
                .collect()
        );
        probeaddr(&["--max-probes=20", "vfs_*", &vmlinux])
            .fails(1, &["sites, more than the limit of 20"]);

        let read = named("vfs_read").next().unwrap();
        let size = symbols
            .iter()
            .map(|symbol| symbol.address)
            .filter(|&at| at > read.address)
            .min()
            .unwrap()
            - read.address;
        let pasted = record(
            &vmlinux,
            &["--unchecked"],
            &format!("vfs_read+0x10/{size:#x}"),
        );
        assert!(address(&pasted) == read.address + 16 && !codes(&pasted).contains(&"wrong-build"));
        probeaddr(&["start_kernel", &vmlinux]).fails(1, &["[init-text]"]);
        probeaddr(&["vfs_raed", &vmlinux]).fails(1, &["did you mean vfs_read?"]);
        probeaddr(&["vfs_read cuont", &vmlinux]).fails(1, &["did you mean count?"]);
        probeaddr(&["vfs_read", &kernel.file("boot", "System.map")])
            .fails(2, &["stub", "/usr/lib/debug/boot"]);
    }
    let x86 = X86_64_6_12.vmlinux();
    probeaddr(&["do_int3", &x86]).fails(1, &["[blacklisted]"]);
    probeaddr(&["__arm64_sys_openat", "openat", &x86]).fails(
        1,
        &[
            "named __arm64_sys_openat; that system call is entered at __x64_sys_openat",
            "named openat; that",
        ],
    );
    probeaddr(&["__pfx_vfs_read", &x86]).fails(1, &["[not-code]"]);
    let cold = oracle::unique_functions(&X86_64_6_1.vmlinux())
        .into_iter()
        .find(|symbol| symbol.name.ends_with(".cold"))
        .unwrap();
    probeaddr(&[&format!("{}%return", cold.name), &X86_64_6_1.vmlinux()])
        .fails(1, &["[not-entry]"]);
}

#[test]
#[ignore = "needs what tests/run installs"]
fn ppc64le_assembly_and_jump_tables() {
    let vmlinux = PPC64LE_6_12.vmlinux();
    let memcpy = oracle::symbol(&vmlinux, "memcpy");
    assert_eq!(
        (
            memcpy.size,
            address(&record(&vmlinux, &["--no-inlines"], "memcpy"))
        ),
        (0, memcpy.address + memcpy.local_entry)
    );

    // A table of offsets follows the `bctr` of a switch. Its smallest entry leads to real code.
    let function = oracle::symbol(&vmlinux, "sk_setsockopt");
    let listing = oracle::disassemble(
        &Arch::Ppc64le.tool("objdump"),
        &vmlinux,
        function.address,
        function.address + function.size,
    );
    let table = listing
        .windows(2)
        .position(|pair| pair[0].text.trim() == "bctr" && pair[1].text.starts_with(".long"))
        .unwrap()
        + 1;
    let entries: Vec<_> = listing[table..]
        .iter()
        .take_while(|each| each.text.starts_with(".long"))
        .collect();
    let sites = records(
        &vmlinux,
        &[],
        &entries
            .iter()
            .map(|each| format!("{:#x}", each.address))
            .collect::<Vec<_>>(),
    );
    assert!(sites.len() > 4 && sites.iter().all(|site| codes(site).contains(&"not-code")));
    let first_case = listing[table].address
        + entries
            .iter()
            .map(|each| hex(&each.text[".long".len()..]))
            .min()
            .unwrap();
    assert!(!codes(&record(&vmlinux, &[], &format!("{first_case:#x}"))).contains(&"not-code"));
}

/// Each function's name and address, as `-F` gives them.
fn listed(file: &str) -> HashSet<(String, u64)> {
    let all = probeaddr(&["-F", "--format=json", file]).ok().json();
    all.iter()
        .map(|function| (function["spec"].as_str().unwrap().into(), address(function)))
        .collect()
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_stripped_image_has_the_address_of_every_function() {
    let scratch = Scratch::new();
    for kernel in KERNELS {
        let mut image = kernel.boot_image();
        if kernel.arch == Arch::Ppc64le {
            run(
                kernel.arch.tool("strip"),
                &["-o", &scratch.path("stripped"), &image],
            )
            .ok();
            image = scratch.path("stripped");
        }
        let (found, vmlinux) = (listed(&image), kernel.vmlinux());
        let symbols = oracle::symbols(&vmlinux);
        // Without CONFIG_KALLSYMS_ALL, the kernel itself lists no function outside its two texts.
        let bound = |name: &str| {
            symbols
                .iter()
                .find(|symbol| symbol.name == name)
                .unwrap()
                .address
        };
        let texts = [
            bound("_stext")..bound("_etext"),
            bound("_sinittext")..bound("_einittext"),
        ];
        // Nor does it list those of arm64's EFI stub.
        let is_entry = |name: &str| {
            ![".cold", ".part", "__pfx_", "__efistub_"]
                .iter()
                .any(|piece| name.contains(piece))
        };
        let functions: Vec<_> = symbols
            .iter()
            .filter(|each| {
                each.kind == "FUNC"
                    && is_entry(&each.name)
                    && texts.iter().any(|text| text.contains(&each.address))
            })
            .collect();
        let missing: Vec<_> = functions
            .iter()
            .filter(|each| !found.contains(&(each.name.clone(), each.address)))
            // A Rust function is listed by its demangled name.
            .filter(|each| {
                !(each.name.starts_with("_R") && found.iter().any(|other| other.1 == each.address))
            })
            .take(10)
            .collect();
        println!("{kernel:?}: {} functions", functions.len());
        assert!(
            functions.len() > 30_000 && missing.is_empty(),
            "{kernel:?}: {missing:x?}"
        );

        let specs = [
            "vfs_read",
            "vfs_read+9",
            "vfs_read%return",
            "type_show",
            "start_kernel",
            "ftrace_ops_test",
        ];
        let lines = |file| {
            records(file, &["--no-inlines"], &specs)
                .iter()
                .map(|site| site["definition"].to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(lines(&image), lines(&vmlinux), "{kernel:?}");
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn every_compression_of_an_image_or_a_module_is_read() {
    let (scratch, kernel) = (Scratch::new(), X86_64_6_1);
    let image = std::fs::read(kernel.boot_image()).unwrap();
    let field = |at: usize| u32::from_le_bytes(image[at..at + 4].try_into().unwrap()) as usize;
    let start = (usize::from(image[0x1f1]) + 1) * 512 + field(0x248);
    let packed = scratch.write("payload.lz4", &image[start..start + field(0x24c) - 4]);
    run("lz4", &["-dq", &packed, &scratch.path("payload")]).ok();
    scratch.copy(&kernel.module("drivers/net/dummy"), "module");
    for (command, extension) in [
        ("gzip -1k", "gz"),
        ("xz -0k --check=crc32 --x86 --lzma2=preset=0", "xz"),
        ("zstd -1q", "zst"),
    ] {
        run(
            "sh",
            &[
                "-c",
                &format!("cd {} && {command} payload module", scratch.root()),
            ],
        )
        .ok();
        let payload = std::fs::read(scratch.path(&format!("payload.{extension}"))).unwrap();
        let mut repacked = [&image[..start], &payload, &[0; 4]].concat();
        repacked[0x24c..0x250].copy_from_slice(&(payload.len() as u32 + 4).to_le_bytes());
        assert_eq!(
            address(&record(
                &scratch.write("bzImage", repacked),
                &[],
                "vfs_read"
            )),
            oracle::symbol(&kernel.vmlinux(), "vfs_read").address
        );
        assert_eq!(
            probeaddr(&["dummy_setup", &scratch.path(&format!("module.{extension}"))])
                .ok()
                .lines(),
            ["p:probe/dummy_setup dummy:dummy_setup"]
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn modules_have_names_checks_and_debug_info() {
    for (kernel, place) in [
        (PPC64LE_6_12, "xfs:xfs_file_read_iter+8 "),
        (X86_64_6_12, "xfs:xfs_file_read_iter "),
        (I386_6_1, "xfs:xfs_file_read_iter "),
    ] {
        let module = kernel.module("fs/xfs/xfs");
        let debug = kernel.file(
            &format!(
                "usr/lib/debug/lib/modules/{}/kernel/fs/xfs",
                kernel.release()
            ),
            "xfs.ko",
        );
        let symbol = oracle::symbol(&debug, "xfs_file_read_iter");
        for (file, spec) in [
            (&module, "xfs_file_read_iter iocb->ki_pos"),
            (&kernel.vmlinux(), "xfs:xfs_file_read_iter iocb->ki_pos"),
        ] {
            let site = record(file, &[], spec);
            assert!(
                site["definition"]
                    .as_str()
                    .unwrap()
                    .contains(&format!(" {place}ki_pos=+"))
                    && site["source"].as_str().unwrap().contains("xfs_file.c:"),
                "{site}"
            );
            assert_eq!(
                (address(&site), codes(&site)),
                (symbol.address + symbol.local_entry, vec![])
            );
        }
        assert_eq!(
            codes(&record(&module, &[], "xfs_file_read_iter%return")),
            [""; 0]
        );
        probeaddr(&["--no-inlines", "init_xfs_fs", &module]).fails(1, &["[init-text]"]);
        probeaddr(&["kfree", &module]).fails(1, &["in the kernel or in another module"]);
        let tracer = oracle::symbol(&debug, "xfs_file_buffered_read");
        let specs: Vec<_> = (0..tracer.size)
            .map(|at| format!("xfs_file_buffered_read+{at}"))
            .collect();
        assert!(
            records(&module, &[], &specs)
                .iter()
                .any(|site| codes(site) == ["patched-site"]),
            "{kernel:?}"
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn btf_gives_what_dwarf_gives() {
    let specs = [
        "vfs_read $params file->f_flags file->f_path.dentry->d_name.name:string",
        "do_mmap $params",
        "tcp_sendmsg sk->sk_kern_sock sk->sk_err",
        "vfs_read%return $retval",
    ];
    for kernel in [X86_64_6_1, X86_64_6_12, PPC64LE_6_12] {
        let lines = |file: &str| {
            probeaddr(&[&["--no-inlines"], &specs[..], &[file]].concat())
                .ok()
                .stdout
        };
        assert_eq!(lines(&kernel.boot_image()), lines(&kernel.vmlinux()));
        probeaddr(&["vfs_read+0x20 count", &kernel.boot_image()])
            .fails(1, &["only at a function's entry"]);
    }
}

/// BTF is itself wrong for a few static functions, whose name an inlined function has too.
#[test]
#[ignore = "needs what tests/run installs"]
fn btf_and_dwarf_agree_on_where_every_parameter_is() {
    for kernel in [X86_64_6_1, X86_64_6_12, PPC64LE_6_12] {
        let fetches = |file: &str| -> HashMap<(String, String), String> {
            let lines = probeaddr(&["--no-inlines", "--max-probes=999999", "* $params", file])
                .ok()
                .stdout;
            let fields = lines.lines().flat_map(|line| {
                let mut words = line.split(' ').skip(1);
                let place = words.next().unwrap();
                words.map(move |field| {
                    (
                        place,
                        field.split(':').next().unwrap().split_once('=').unwrap(),
                    )
                })
            });
            fields
                .map(|(place, (name, fetch))| ((place.into(), name.into()), fetch.into()))
                .collect()
        };
        let (dwarf, btf) = (fetches(&kernel.vmlinux()), fetches(&kernel.boot_image()));
        let both: Vec<_> = dwarf
            .iter()
            .filter_map(|(key, ours)| Some((key, ours, btf.get(key)?)))
            .collect();
        let different: Vec<_> = both
            .iter()
            .filter(|(_, ours, theirs)| ours != theirs)
            .collect();
        println!(
            "{kernel:?}: {} parameters, {} differ",
            both.len(),
            different.len()
        );
        assert!(
            both.len() > 50_000 && different.len() <= 5,
            "{different:#?}"
        );
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_branch_to_an_erratum_veneer_is_no_exit() {
    let kernel = crate::support::toolchain::AARCH64_6_12;
    let (vmlinux, objdump) = (kernel.vmlinux(), kernel.arch.tool("objdump"));
    let symbols = oracle::symbols(&vmlinux);
    let veneer = symbols
        .iter()
        .find(|symbol| symbol.name.starts_with("e843419@"))
        .unwrap();
    let back = oracle::disassemble(&objdump, &vmlinux, veneer.address + 4, veneer.address + 8)
        .remove(0)
        .text;
    let (after, name) = (
        hex(back.split_whitespace().nth(1).unwrap()),
        back.split(['<', '+']).nth(1).unwrap(),
    );
    let exits = records(&vmlinux, &["--no-inlines"], &[format!("{name}%exit")]);
    assert!(
        !exits.is_empty() && exits.iter().all(|exit| address(exit) != after - 4),
        "{exits:#?}"
    );
}
