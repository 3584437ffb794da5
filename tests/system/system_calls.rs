//! `sys_NAME` means the system call on every machine. readelf says where its function is.

use crate::support::toolchain::{AARCH64_6_12, I386_6_1, PPC64LE_7_2, X86_64_7_3};
use crate::support::{address, oracle, probeaddr, record};

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_short_name_means_the_wrapper_of_each_machine() {
    for (kernel, wrapper) in [
        (X86_64_7_3, "__x64_sys_execve"),
        (I386_6_1, "__ia32_sys_execve"),
        (AARCH64_6_12, "__arm64_sys_execve"),
    ] {
        let image = kernel.boot_image();
        let expected = oracle::symbol(&kernel.vmlinux(), wrapper).address;

        for spec in ["sys_execve", "sys_execve+0", "sys_execve%return"] {
            assert_eq!(address(&record(&image, &[], spec)), expected, "{spec}");
        }

        let note = format!("sys_execve is {wrapper} in this kernel");
        let run = probeaddr(&["sys_execve", &image]).ok().says(&[&note]);
        assert!(
            run.stdout.starts_with("p:probe/sys_execve "),
            "{}",
            run.stdout
        );

        let listed = probeaddr(&["-F", "sys_execve", &image]).ok().stdout;
        assert!(listed.contains(wrapper), "{listed}");
    }
}

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_short_name_takes_parameters_lines_and_globs() {
    let vmlinux = X86_64_7_3.vmlinux();
    let printed = |spec: &str| probeaddr(&[spec, &vmlinux]).ok().stdout;

    for (short, long) in [
        ("e=sys_listen backlog", "e=__x64_sys_listen backlog"),
        ("e=sys_listen%exit", "e=__x64_sys_listen%exit"),
        ("e=sys_listen:2", "e=__do_sys_listen:2"),
        ("sys_execv*", "__x64_sys_execv*"),
    ] {
        assert_eq!(printed(short), printed(long));
    }

    let listing = probeaddr(&["-L", "sys_listen", &vmlinux]).ok().stdout;
    assert!(listing.contains("net/socket.c"), "{listing}");

    probeaddr(&["sys_fstat", &vmlinux]).says(&["programs may call sys_newfstat instead"]);
    probeaddr(&["sys_absent", &vmlinux]).fails(1, &["no function named sys_absent"]);
}

#[test]
#[ignore = "needs the kernels; tests/run gets them"]
fn a_function_that_has_the_short_name_is_left_alone() {
    for (kernel, name) in [(PPC64LE_7_2, "sys_execve"), (X86_64_7_3, "sys_fillrect")] {
        let image = kernel.boot_image();
        let spec = format!("{name}+0");

        let expected = oracle::symbol(&kernel.vmlinux(), name).address;
        assert_eq!(address(&record(&image, &[], &spec)), expected);

        let said = probeaddr(&[&spec, &image]).stderr;
        assert!(!said.contains("in this kernel"), "{said}");
    }
}
