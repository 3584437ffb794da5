//! What the profile says of a kernel, the booted kernel bears out.

use crate::guest::{Guest, definitions};
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Build, Kernel};
use crate::support::{Scratch, hex, oracle, probeaddr, records};

/// Whether the kernel takes a line, which is then removed.
fn takes(guest: &mut Guest, line: &str) -> bool {
    guest
        .sh(&format!(
            "echo '{line}' >>$T/kprobe_events && : >$T/kprobe_events"
        ))
        .status
        == 0
}

fn nested(depth: usize) -> String {
    format!("{}$stack{}", "+0(".repeat(depth), ")".repeat(depth))
}

matrix!(features_and_limits_are_those_of_the_booted_kernel, on every kernel in CI too);
fn features_and_limits_are_those_of_the_booted_kernel(kernel: Kernel) {
    let scratch = Scratch::new();
    let image = scratch.copy(&kernel.boot_image(), "boot-image");
    let info = probeaddr(&["--kernel-info", "--format=json", &image])
        .ok()
        .json()
        .remove(0);
    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    assert_eq!(info["release"], guest.sh("uname -r").stdout.trim());
    assert_eq!(info["build_id"], oracle::build_id(&kernel.vmlinux()));
    assert_eq!(
        info["tables"]["btf"] == "read",
        guest.sh("test -e /sys/kernel/btf/vmlinux").status == 0
    );
    assert!(!info["tables"].to_string().contains("unreadable"), "{info}");

    let long = format!("a=\\\"{}\":string", "x".repeat(70));
    for (feature, line, is_taken_with_it) in [
        ("arg-n", "p vfs_read a=$arg1", true),
        ("entry-args-at-return", "r vfs_read a=$arg1", true),
        ("btf-args", "p vfs_read a=count", true),
        ("symstr-type", "p vfs_read a=$stack0:symstr", true),
        ("char-type", "p vfs_read a=$stack0:char", true),
        ("dentry-types", "p vfs_read a=$stack0:%pd", true),
        (
            "nesting-limit",
            &format!("p vfs_read a={}", nested(9)),
            false,
        ),
        ("long-fetch-args", &format!("p vfs_read {long}"), true),
        ("notrace-check", "p ftrace_ops_test", false),
    ] {
        let expected = if takes(&mut guest, line) == is_taken_with_it {
            "yes"
        } else {
            "no"
        };
        assert_eq!(info["features"][feature], expected, "{feature}");
    }

    // On either side of each limit, a line is printed exactly if the kernel takes it.
    let arrays = |count| {
        (0..count)
            .map(|index| format!("a{index}=+0($stack):u64[64] "))
            .collect::<String>()
    };
    let dentries = |count| {
        (0..count)
            .map(|index| format!("a{index}=$stack0:%pD "))
            .collect::<String>()
    };
    for arguments in [
        nested(8),
        nested(9),
        long,
        arrays(6),
        "$stack0:char".into(),
        "$stack0:symstr".into(),
        dentries(6),
        dentries(8),
    ] {
        let record = records(&image, &[], &[format!("vfs_read {arguments}")]).remove(0);
        assert_eq!(
            record["ok"],
            takes(&mut guest, &format!("p vfs_read {arguments}")),
            "{record}"
        );
    }
    assert_eq!(
        records(&image, &[], &[format!("vfs_read {}", arrays(7))])[0]["ok"],
        false
    );
    // A kernel with BTF refuses an unnamed `$argN` past the last parameter.
    let line = definitions(&image, &[], &["vfs_statfs $arg1 $arg3"]).remove(0);
    assert!(takes(&mut guest, &line), "{line}");
}

matrix!(arguments_results_and_callers_are_right);
fn arguments_results_and_callers_are_right(kernel: Kernel) {
    let (scratch, vmlinux) = (Scratch::new(), kernel.vmlinux());
    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    let text = guest.sh("grep ' _stext$' /proc/kallsyms").stdout;
    let symbols = oracle::symbols(&vmlinux);
    let symbol = |name| symbols.iter().find(|symbol| symbol.name == name).unwrap();
    let slide = hex(text.split(' ').next().unwrap()).wrapping_sub(symbol("_stext").address);
    let listing = |name| {
        let function = symbol(name);
        let start = function.address + function.local_entry;
        oracle::disassemble(
            &kernel.arch.tool("objdump"),
            &vmlinux,
            start,
            function.address + function.size,
        )
    };
    let caller = listing("ksys_read");
    let call = caller
        .iter()
        .position(|each| each.text.contains("<vfs_read"))
        .unwrap();
    let return_address = format!("caller={:#x}", caller[call + 1].address.wrapping_add(slide));

    let count = if kernel.arch == Arch::I386 {
        "count=$arg3:u32"
    } else {
        "count=$arg3:u64"
    };
    for file in [
        vmlinux.clone(),
        scratch.copy(&kernel.boot_image(), "boot-image"),
    ] {
        let mut specs = vec![
            format!("entry=vfs_read {count} $caller"),
            "back=vfs_read%return size=$retval:s32".into(),
        ];
        // The only unwind table in a boot image is ORC.
        let has_orc = kernel.arch == Arch::X86_64 && kernel.build != Build::FramePointers;
        if file == vmlinux || has_orc {
            specs.extend(
                listing("vfs_read")[2..14]
                    .iter()
                    .map(|each| format!("inside={:#x} $caller", each.address)),
            );
        }
        let lines: Vec<_> = records(&file, &["--no-inlines"], &specs)
            .iter()
            .filter_map(|record| record["definition"].as_str().map(String::from))
            .collect();
        let (with_return, without): (Vec<_>, Vec<_>) =
            lines.into_iter().partition(|line| line.starts_with('r'));
        let read = "dd if=/dev/zero of=/dev/null bs=4321 count=5";
        assert_eq!(
            guest.traced(&with_return, read).count("back", "size=4321"),
            5
        );
        let trace = guest.traced(&without, read);
        assert_eq!(
            trace.count("entry", &format!("count=4321 {return_address}")),
            5,
            "{:?}",
            trace.of("entry")
        );
        let inside: Vec<_> = trace
            .hits
            .iter()
            .filter(|hit| hit.comm == "dd" && hit.event == "inside")
            .collect();
        assert!(
            inside.iter().all(|hit| hit.fields == return_address),
            "{without:#?} {inside:?}"
        );
        // aarch64 signs the return address at its third instruction.
        assert!(
            specs.len() == 2 || inside.len() >= if kernel.arch == Arch::Aarch64 { 5 } else { 25 },
            "{without:#?}"
        );
    }
}

matrix!(the_main_job_runs_on_a_stock_kernel: x86_64_7_3 X86_64_7_3, ppc64le_7_2 PPC64LE_7_2);
fn the_main_job_runs_on_a_stock_kernel(kernel: Kernel) {
    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(
        &kernel.boot_image(),
        &format!("/boot/vmlinuz-{}", kernel.release()),
    );
    let mut guest = Guest::boot(kernel, files);
    let run = guest.sh(
        "probeaddr --trace 'vfs_read count $caller:symbol' -- dd if=/dev/zero of=/dev/null bs=4321 count=5",
    );
    assert_eq!(
        run.stdout.matches("count=4321 caller=ksys_read+0x").count(),
        5,
        "{run:?}"
    );
    assert!(!run.stderr.contains("warning"), "{run:?}");
    let info = guest
        .sh("probeaddr --kernel-info --format json")
        .ok()
        .json()
        .remove(0);
    assert_eq!(
        (&info["tables"]["btf"], &info["features"]["btf-args"]),
        (&"read".into(), &"yes".into())
    );
    guest
        .sh("probeaddr --for-kernel 6.12 --add vfs_read")
        .fails(2, &["not 6.12"]);
}

matrix!(the_long_nop_is_probed_only_where_it_fires: x86_64_6_12 X86_64_6_12, x86_64_7_3 X86_64_7_3);
fn the_long_nop_is_probed_only_where_it_fires(kernel: Kernel) {
    let (scratch, mut files) = (Scratch::new(), Initramfs::new(kernel.arch));
    let program = kernel.arch.gcc(&scratch, "long_nop.c", "long_nop", &[]);
    files.mirror(&program);
    let mut guest = Guest::boot(kernel, files);
    for label in ["nop5", "nop10"] {
        let forced = definitions(&program, &["--unchecked"], &[format!("nop={label}+0")]);
        let trace = guest.traced(&forced, &program);
        let is_right = trace.count("nop", "") == 3 && trace.run.status == 0;
        let record = records(
            &program,
            &["--for-kernel", &kernel.boot_image()],
            &[format!("{label}+0")],
        )
        .remove(0);
        assert_eq!(
            (&record["ok"], record["findings"] == serde_json::json!([])),
            (&is_right.into(), is_right),
            "{record}"
        );
        assert_ne!(
            records(&program, &[], &[format!("{label}+0")])[0]["findings"],
            serde_json::json!([])
        );
    }
}
