//! What a tree shows of calls through pointers and of static calls. The kernel's source is the
//! oracle.

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel};

matrix!(pointers_show_their_real_targets, on the newest and in a full run the oldest);
fn pointers_show_their_real_targets(kernel: Kernel) {
    let mut files = Initramfs::new(kernel.arch);
    files.copy(&kernel.boot_image(), "/vmlinuz");
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);
    guest.sh("mkdir /mounted").ok();

    // This is `fc->ops->get_tree(fc)`.
    let mount = tree(guest, "vfs_get_tree", "mount -t proc none /mounted");
    let get_tree = call_named(&mount, "proc_get_tree");

    // Types come from BTF, which the oldest ppc64le kernel lacks.
    if kernel.arch == Arch::X86_64 {
        assert_eq!(get_tree["retval"], 0);
        call_named(get_tree, "get_tree_nodev");
    }

    // Since Linux 6.12 a hook is a static call. The capability module has the first of them.
    let check = tree(guest, "security_capable", "mount -t proc none /mounted");
    let hook = call_named(&check, "cap_capable");
    if kernel.arch == Arch::X86_64 {
        assert_eq!(hook["retval"], 0);
    }
}

/// The first call of a function while a command runs.
fn tree(guest: &mut Guest, function: &str, command: &str) -> Value {
    let flags = "--tree --depth 2 --format json --max-hits 1 -k /vmlinuz";
    let run = guest.sh(&format!(
        "probeaddr --trace {flags} {function} -- {command}"
    ));

    let call = run.ok().json()[0]["call"].clone();
    eprintln!("{call}");
    call
}

fn call_named<'v>(caller: &'v Value, name: &str) -> &'v Value {
    let mut calls = caller["calls"].as_array().unwrap().iter();
    let found = calls.find(|call| call["function"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {caller}"))
}
