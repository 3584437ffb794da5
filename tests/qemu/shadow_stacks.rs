//! A tree must not kill a process that has shadow stacks on. QEMU has no CET, so files that are
//! mounted over those in `/proc` stand in for such a process.

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::Kernel;

const TREE: &str = "probeaddr --trace --tree handle /c -- /c calls";

const GIVE_INIT_SHADOW_STACKS: &str = r"
    printf 'x86_Thread_features:\tshstk \n' >/status
    echo 400000-401000 r-xp 0 00:02 $(stat -c %i /c) /c >/maps
    mount -o bind /status /proc/1/status
    mount -o bind /maps /proc/1/maps";

matrix!(a_tree_that_would_kill_is_refused: x86_64_6_12 X86_64_6_12);
fn a_tree_that_would_kill_is_refused(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-static", "-pthread"];

    let mut files = Initramfs::new(kernel.arch);
    files.copy(&kernel.arch.gcc(&scratch, "trees.c", "c", &flags), "/c");
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);

    guest.sh(TREE).ok().says(&[" 0 lost"]);

    let tunables = "GLIBC_TUNABLES=glibc.cpu.hwcaps=SHSTK";
    let through_env = TREE.replace("-- ", &format!("-- env {tunables} "));
    for command in [format!("{tunables} {TREE}"), through_env] {
        let asked_for = guest.sh(&command);
        asked_for.fails(
            3,
            &["GLIBC_TUNABLES would give the command CET shadow stacks"],
        );
    }

    guest.sh(GIVE_INIT_SHADOW_STACKS).ok();
    guest
        .sh(TREE)
        .fails(3, &["process 1 has CET shadow stacks"]);
}
