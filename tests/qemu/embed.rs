//! What the typed API gives, `perf_event_open()` takes.

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::{Arch, Kernel};

matrix!(the_example_counts_the_right_hits: ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3;
    in a full run: aarch64_6_12 AARCH64_6_12);
fn the_example_counts_the_right_hits(kernel: Kernel) {
    let (scratch, mut files) = (Scratch::new(), Initramfs::new(kernel.arch));
    let (sample, (library, client)) = (
        kernel.arch.gcc(&scratch, "sample.c", "sample", &[]),
        kernel.arch.library_and_client(&scratch),
    );
    let module = kernel.module("drivers/net/dummy");
    [&sample, &library, &client, &module]
        .into_iter()
        .for_each(|file| files.mirror(file));
    files.add_example("count");
    let mut guest = Guest::boot(kernel, files);
    guest.sh(&format!("insmod {module} numdummies=0")).ok();

    // `work` is called 100 times directly and 7 times through a pointer. The marker is behind a semaphore.
    let at_global_entry = if kernel.arch == Arch::Ppc64le { 7 } else { 107 };
    for (arguments, expected) in [
        (format!("{sample} work {sample}"), 107),
        (format!("{sample} work%return {sample}"), at_global_entry),
        (format!("{library} chosen {client}"), 11),
        (format!("{library} %sdt_demo:tick {client}"), 2),
        ("kernel ksys_sync sh -c 'sync; sync; sync'".into(), 3),
        (
            "kernel dummy:dummy_setup sh -c 'ip link add fake1 type dummy; ip link add fake2 type dummy'"
                .into(),
            2,
        ),
    ] {
        let counted = guest.sh(&format!("count {arguments}; cat $T/kprobe_events $T/uprobe_events")).ok();
        assert_eq!(
            counted.lines().last(),
            Some(&&format!("{expected} hits")[..]),
            "{arguments}: {counted:?}"
        );
    }
}
