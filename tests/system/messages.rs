//! Refusals and listings that need a real kernel, or a program for this machine.

use crate::support::toolchain::{Arch, X86_64_7_3};
use crate::support::{Scratch, probeaddr, run};

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_missing_member_is_found_in_nested_structs_and_by_a_near_name() {
    let image = X86_64_7_3.boot_image();

    let cases = [
        // The kernel's macros in net/sock.h. The first is in an anonymous union.
        ("tcp_connect sk->", "sk_daddr", "__sk_common.skc_daddr"),
        ("tcp_connect sk->", "skc_family", "__sk_common.skc_family"),
        ("vfs_read file->", "dentry", "f_path.dentry"),
        ("vfs_read file->", "inode", "f_inode"),
        ("vfs_read file->", "f_flgas", "f_flags"),
        ("vfs_read file->", "i_ino", "f_inode->i_ino"),
    ];

    // Each run unpacks the image, so the specs go in batches.
    let plan = |specs: &[String]| {
        let mut arguments: Vec<_> = specs.iter().map(String::as_str).collect();
        arguments.push(&image);
        probeaddr(&arguments)
    };

    let refused = plan(&cases.map(|(start, wrong, _)| format!("{start}{wrong}")));
    let advice = cases.map(|(_, wrong, right)| format!("member {wrong}; did you mean {right}"));
    refused.fails(1, &advice.each_ref().map(String::as_str));

    plan(&cases.map(|(start, _, right)| format!("{start}{right}"))).ok();
}

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_glob_matches_no_variable_though_the_data_is_marked_executable() {
    let (image, vmlinux) = (X86_64_7_3.boot_image(), X86_64_7_3.vmlinux());

    let table = run("readelf", &["-sW", &vmlinux]).ok().stdout;
    let mut functions: Vec<_> = table
        .lines()
        .filter(|line| line.contains(" FUNC ") && line.ends_with("_openat"))
        .filter_map(|line| line.split_whitespace().last())
        .filter(|name| !name.starts_with("__pfx_"))
        .collect();
    functions.sort_unstable();
    assert!(table.contains(" event_exit__openat\n"));

    let listing = probeaddr(&["-F", "*_openat", &image]).ok().stdout;
    let mut listed: Vec<_> = listing
        .lines()
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    listed.sort_unstable();
    assert_eq!(listed, functions);

    for file in [&image, &vmlinux] {
        probeaddr(&["jiffies", file]).fails(1, &["is data", "[not-code]"]);
    }

    // The code that is in `.data` has alternatives, so that table is read only if it stays code.
    assert_eq!(probeaddr(&["tcp_connect", &image]).ok().stderr, "");
    probeaddr(&["sched:sched_switch", &image]).fails(1, &["is a tracepoint", "use --trace"]);
}

#[test]
#[ignore = "needs the compilers; tests/run gets them"]
fn markers_are_listed_by_their_names() {
    let scratch = Scratch::new();
    let (library, _) = Arch::X86_64.library_and_client(&scratch);

    let notes = run("readelf", &["-n", &library]).ok().stdout;
    let sites = notes.matches("Name: tick").count();
    assert!(sites > 0, "{notes}");

    for pattern in ["*ick*", "tick", "%sdt*", "%*"] {
        let listed = probeaddr(&["-F", pattern, &library]).ok().stdout;
        assert_eq!(
            listed.matches("%sdt_demo:tick ").count(),
            sites,
            "{pattern}"
        );
    }

    probeaddr(&["tick", &library]).fails(1, &["write %sdt_demo:tick"]);
    probeaddr(&["%demo:tick", &library]).fails(1, &["%sdt_PROVIDER:NAME"]);
}

/// Every spec is refused, so nothing is installed and the command never runs.
#[test]
#[ignore = "needs the compilers, and /proc/kallsyms"]
fn a_spec_without_a_file_is_pointed_to_the_traced_program() {
    let scratch = Scratch::new();
    let program = Arch::X86_64.gcc(&scratch, "sample.c", "app", &[]);
    let tracefs = Scratch::new();
    let trace = |arguments: &[&str]| {
        let flags = ["--trace", "--tracefs", &tracefs.root()];
        probeaddr(&[&flags, arguments, &["--", &program]].concat())
    };

    let advice = format!("looked for in the running kernel; {program} has it, so give `-x ");
    trace(&["complain id"]).fails(1, &[&advice]);
    trace(&["fprintf"]).fails(1, &["libc.so.6 has it, so give `-x "]);

    for arguments in [&["nowhere_at_all"][..], &["--live", "complain"]] {
        let said = trace(arguments).fails(1, &["[not-found]"]).stderr;
        assert!(!said.contains("has it"), "{said}");
    }
}

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_struct_that_does_not_fit_says_what_is_left_out() {
    let run = probeaddr(&["wake_up_new_task *p", &X86_64_7_3.boot_image()]);

    run.ok().says(&["and the members after it are left out"]);
}
