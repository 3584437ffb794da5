//! Definitions that are made on the host fire as often as they should.

use crate::guest::{Guest, definitions};
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Build, Kernel};
use crate::support::{Scratch, codes, hex, oracle, probeaddr, record};

matrix!(kernel_probes_fire, on every kernel in CI too);
fn kernel_probes_fire(kernel: Kernel) {
    let (scratch, vmlinux) = (Scratch::new(), kernel.vmlinux());
    let (library, client) = kernel.arch.library_and_client(&scratch);
    let shipped = kernel.module("drivers/net/dummy");
    let mut files = Initramfs::new(kernel.arch);
    [&library, &client, &shipped]
        .into_iter()
        .for_each(|file| files.mirror(file));
    let mut guest = Guest::boot(kernel, files);

    // The client reads 4321 bytes 100 times.
    let specs = [
        "vfs_read count",
        "vfs_read%return size=$retval",
        "vfs_read%exit",
        "first=vfs_read+0",
    ];
    let trace = guest.traced(&definitions(&vmlinux, &[], &specs), &client);
    let by_client = |event: &str| {
        trace
            .hits
            .iter()
            .filter(|hit| hit.comm == "client" && hit.event == event)
            .count()
    };
    assert_eq!(
        (
            trace.count("vfs_read", "count=4321"),
            trace.count("vfs_read__return", "size=4321")
        ),
        (100, 100)
    );
    assert_eq!(
        (by_client("vfs_read__return"), by_client("vfs_read__exit")),
        (by_client("vfs_read"), by_client("vfs_read"))
    );
    let has_local_entry = kernel.arch == Arch::Ppc64le && kernel.build != Build::PcRelative;
    assert_eq!(
        by_client("first"),
        if has_local_entry {
            0
        } else {
            by_client("vfs_read")
        }
    );

    // Each copy of a shared name, each kind of entry, and an offset, land where --explain says.
    let slide_of = |guest: &mut Guest| {
        hex(guest
            .sh("grep ' _stext$' /proc/kallsyms")
            .stdout
            .split(' ')
            .next()
            .unwrap())
        .wrapping_sub(oracle::symbol(&vmlinux, "_stext").address)
    };
    let slide = slide_of(&mut guest);
    // One boot in some hundreds draws a slide of zero, but not two in a row.
    let slides_next_time = || slide_of(&mut Guest::boot(kernel, Initramfs::new(kernel.arch))) != 0;
    assert!(
        kernel.arch == Arch::Ppc64le || slide != 0 || slides_next_time(),
        "KASLR is off"
    );
    let specs = [
        "type_show",
        "vfs_write",
        "vfs_write%return",
        "ksys_read+0",
        "vfs_write:1",
    ];
    let explained =
        probeaddr(&[&["--explain", "--no-inlines"], &specs[..], &[&vmlinux]].concat()).ok();
    let predicted = explained
        .stdout
        .split("\n\n")
        .filter(|site| site.contains(", accepted\n"))
        .flat_map(str::lines)
        .filter(|line| line.contains("the kernel puts the probe here"));
    let mut predicted: Vec<_> = predicted
        .map(|line| hex(line.split_whitespace().next().unwrap()).wrapping_add(slide))
        .collect();
    let read_types = "cat /sys/class/net/lo/type /sys/bus/event_source/devices/software/type";
    let trace = guest.traced(&accepted(&vmlinux, &specs), read_types);
    let mut actual: Vec<_> = trace
        .kprobes
        .lines()
        .filter(|line| !line.contains("trampoline"))
        .map(|line| hex(line.split(' ').next().unwrap()))
        .collect();
    predicted.sort();
    actual.sort();
    assert_eq!(actual, predicted, "{}", trace.kprobes);
    // In 5.10, that of kernel/events/core.c is notrace.
    let copies = if kernel.series == "5.10" { 1 } else { 2 };
    // The built kernels have few drivers, and so few copies.
    let fewest = if kernel.build == Build::Debian { 11 } else { 6 };
    assert!(
        actual.len() >= fewest && trace.count("type_show", "") == copies,
        "{:?}",
        trace.counts()
    );

    // A module, by its file and by its name. Each new device is set up once.
    guest.sh(&format!("insmod {shipped} numdummies=0")).ok();
    let mut lines = definitions(
        &shipped,
        &["--entry=local"],
        &["dummy_setup", "dummy_setup%return"],
    );
    lines.extend(definitions(
        &vmlinux,
        &[],
        &[
            "named=dummy:dummy_dev_init dev->name",
            "global=dummy:dummy_dev_init max=@panic_timeout:s32",
        ],
    ));
    let trace = guest.traced(
        &lines,
        "for n in 1 2 3; do ip link add fake$n type dummy; done",
    );
    assert_eq!(
        (
            trace.count("dummy_setup", ""),
            trace.count("dummy_setup__return", "")
        ),
        (3, 3),
        "{:?}",
        trace.run
    );
    assert_eq!(trace.count("global", "max=-1"), 3);
    assert_eq!(
        trace.of("named"),
        [r#"name="fake1""#, r#"name="fake2""#, r#"name="fake3""#]
    );
}

matrix!(user_probes_fire);
fn user_probes_fire(kernel: Kernel) {
    let (scratch, arch) = (Scratch::new(), kernel.arch);
    let samples = [("pie", "-pie"), ("fixed", "-no-pie"), ("static", "-static")]
        .map(|(name, flag)| arch.gcc(&scratch, "sample.c", name, &[flag]));
    let (library, client) = arch.library_and_client(&scratch);
    let gopher = arch.go(&scratch, "gopher", &["-ldflags=-s -w"]);
    let mut files = Initramfs::new(arch);
    samples
        .iter()
        .chain([&library, &client, &gopher])
        .for_each(|file| files.mirror(file));
    let mut guest = Guest::boot(kernel, files);

    // `work` is called 100 times directly and 7 times through a pointer.
    let at_global_entry = if arch == Arch::Ppc64le { 7 } else { 107 };
    for sample in &samples {
        let mut lines = definitions(
            sample,
            &[],
            &["work", "work+0", "work%return", "leaf", "twice", "weigh"],
        );
        lines.extend(definitions(
            sample,
            &["--entry=local"],
            &["moved=work%return"],
        ));
        let expected = [
            ("work", 107),
            ("work_0x0", at_global_entry),
            ("work__return", at_global_entry),
            ("moved", 107),
            ("leaf", 108),
            ("twice", 1),
            ("weigh", 1),
        ];
        assert_eq!(
            guest.traced(&lines, sample).counts(),
            expected.into(),
            "{sample}"
        );
        assert_eq!(
            codes(&record(sample, &[], "work%return")).contains(&"misses-local-calls"),
            arch == Arch::Ppc64le
        );
    }

    let specs = [
        "library_work",
        "library_work%return",
        "chosen",
        "versioned",
        "old=versioned@V1",
        "library_loop library_total",
    ];
    let mut lines = definitions(&library, &["--entry=local", "--no-inlines"], &specs);
    lines.extend(definitions(
        &library,
        &[],
        &["%sdt_demo:tick arg1 arg2:string arg3"],
    ));
    let trace = guest.traced(&lines, &client);
    let expected = [
        ("library_work", 108),
        ("library_work__return", 108),
        ("chosen", 11),
        ("versioned", 11),
        ("library_loop", 1),
        ("tick", 2),
    ];
    assert_eq!(trace.counts(), expected.into());
    assert_eq!(trace.of("library_loop"), ["library_total=1000"]);
    assert_eq!(
        trace.of("tick"),
        [
            r#"arg1=42 arg2="tock" arg3=7"#,
            r#"arg1=-42 arg2="tock" arg3=8"#
        ]
    );

    // Debian's C library, with its debug package. The guest has it without the host's prefix.
    let root = arch.userland();
    let in_guest = |lines: Vec<String>| {
        lines
            .iter()
            .map(|line| line.replace(&root, ""))
            .collect::<Vec<_>>()
    };
    let lines = in_guest(definitions(
        "libc",
        &["--sysroot", &root, "--no-inlines"],
        &["malloc bytes", "strlen"],
    ));
    let trace = guest.traced(&lines, &client);
    assert_eq!(trace.count("malloc", "bytes=12345"), 13);
    assert!(trace.count("strlen", "") >= 13, "{:?}", trace.counts());

    let trace = guest.traced(
        &definitions(&gopher, &[], &["main.work", "add=main.(*Counter).Add%exit"]),
        &gopher,
    );
    assert_eq!(
        (trace.counts(), trace.run.stdout.as_str()),
        ([("main_work", 12), ("add", 12)].into(), "132\n")
    );
    // This one starts with a check of the stack, and runs that again whenever the scheduler steps in.
    let trace = guest.traced(
        &definitions(&gopher, &[], &["checked=main.(*Counter).Add"]),
        &gopher,
    );
    assert!(
        trace.of("checked").len() >= 12 && trace.run.stdout == "132\n",
        "{:?}",
        trace.run
    );
}

matrix!(cpp_and_rust_probes_fire: ppc64le_6_12 PPC64LE_6_12, x86_64_6_12 X86_64_6_12);
fn cpp_and_rust_probes_fire(kernel: Kernel) {
    let (scratch, arch) = (Scratch::new(), kernel.arch);
    let program = arch.gcc(&scratch, "names.cpp", "names", &["-fno-allocation-dce"]);
    let mut files = Initramfs::new(arch);
    files.mirror(&program);
    files.add_probeaddr();
    let mut guest = Guest::boot(kernel, files);

    let specs = [
        "add=shop::Cart::add",
        "one=shop::Cart::add(int) count this->id",
        "twice=shop::twice",
        "hidden",
        "peek=shop::Cart::peek",
        "text=shop::Cart::add(const char *) items",
        "label=shop::label(const std::string &) text._M_string_length",
    ];
    let trace = guest.traced(&definitions(&program, &[], &specs), &program);
    assert_eq!(
        trace.counts(),
        [
            ("add", 2),
            ("one", 1),
            ("twice", 2),
            ("hidden", 1),
            ("peek", 1),
            ("text", 1),
            ("label", 1)
        ]
        .into()
    );
    assert_eq!(trace.of("label"), ["_M_string_length=40"]);
    assert!(matches!(trace.of("text")[..], ["items=2" | "items=0"]));
    assert_eq!(trace.of("one"), ["count=2 id=7"]);

    let size = if arch == Arch::Ppc64le {
        "%gpr3"
    } else {
        "%di"
    };
    let hits = guest
        .sh(&format!(
            "probeaddr --trace 'operator new(unsigned long) size={size}:u64' libstdc++ -- {program}"
        ))
        .ok();
    assert_eq!(hits.stdout.matches("size=54321").count(), 9, "{hits:?}");
    let hits = guest.sh("probeaddr --trace --no-inlines probeaddr::probe::plan::functions::list_functions /bin/probeaddr -- probeaddr -F main /bin/probeaddr").ok();
    assert_eq!(
        hits.stdout
            .matches("probeaddr_probe_plan_functions_list_functions:")
            .count(),
        1,
        "{hits:?}"
    );
}

matrix!(a_symbol_list_gives_lines_that_fire);
fn a_symbol_list_gives_lines_that_fire(kernel: Kernel) {
    let scratch = Scratch::new();
    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    let kallsyms = scratch.write("kallsyms", guest.sh("grep -E ' (_s?text|_etext|vfs_.*|type_show|system_call_common|entry_SYSCALL_..|entry_INT80_32)$' /proc/kallsyms").ok().stdout);
    let map = kernel.file("usr/lib/debug/boot", "System.map-");
    for list in [&kallsyms, &map] {
        let mut lines = definitions(list, &[], &["vfs_read", "vfs_read%return", "type_show"]);
        // A list does not show that one copy is notrace in 5.10, and says so.
        if kernel.series == "5.10" {
            let traceable = accepted(&kernel.vmlinux(), &["type_show"]);
            lines.retain(|line| !line.contains("type_show") || traceable.contains(line));
        }
        let trace = guest.traced(
            &lines,
            "dd if=/dev/zero of=/dev/null count=50; cat /sys/class/net/lo/type",
        );
        let by_dd = |event: &str| {
            trace
                .hits
                .iter()
                .filter(|hit| hit.comm == "dd" && hit.event == event)
                .count()
        };
        assert_eq!(
            (
                by_dd("vfs_read"),
                by_dd("vfs_read__return"),
                trace.count("type_show", "")
            ),
            (50, 50, 1),
            "{list}"
        );
    }
}

fn accepted(vmlinux: &str, specs: &[&str]) -> Vec<String> {
    let found = crate::support::records(vmlinux, &["--no-inlines"], specs);
    found
        .iter()
        .filter_map(|site| site["definition"].as_str().map(String::from))
        .collect()
}
