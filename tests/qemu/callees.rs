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
    let mount = tree(guest, "vfs_get_tree --depth 2 --max-probes 400");
    let get_tree = call_named(&mount, "proc_get_tree");

    // Types come from BTF, which the oldest ppc64le kernel lacks.
    if kernel.arch == Arch::X86_64 {
        assert_eq!(get_tree["retval"], 0);
        call_named(get_tree, "get_tree_nodev");
    }

    // Since Linux 6.12 a hook is a static call. The capability module has the first of them.
    let check = tree(guest, "security_capable --depth 1");
    call_named(&check, "cap_capable");
    if kernel.arch == Arch::X86_64 {
        let hooks = check["calls"].as_array().unwrap();
        assert!(hooks.iter().all(|hook| hook["retval"] == 0), "{check}");
    }

    let release = tree(guest, "put_fs_context --depth 1");
    assert_eq!(release["retval"], Value::Null, "it is void");
    call_named(&release, "put_filesystem");

    let hot = guest.sh("probeaddr --trace --tree -k /vmlinuz kfree -- true");
    hot.fails(1, &["kfree is called from 2000 places or more"]);

    calls_in_an_interrupt_are_left_out(guest);
}

/// On loopback, the reply to a ping is sent by a softirq, before the request's call has returned.
fn calls_in_an_interrupt_are_left_out(guest: &mut Guest) {
    let flags = "--trace --tree --depth 1 --format json -k /vmlinuz";
    let ping = "sh -c 'ping -c 1 127.0.0.1 >/dev/null'";
    let command = format!("ifconfig lo up && probeaddr {flags} __dev_queue_xmit -- {ping}");

    let hits = guest.sh(&command).ok().json();
    assert_eq!(hits.len(), 2);

    for hit in hits {
        let calls = hit["call"]["calls"].as_array().unwrap().iter();
        let sends = calls.filter(|call| call["function"] == "dev_hard_start_xmit");
        assert_eq!(sends.count(), 1, "{hit}");
    }
}

/// The first call of a function while procfs is mounted.
fn tree(guest: &mut Guest, root: &str) -> Value {
    let flags = "--trace --tree --format json --max-hits 1 -k /vmlinuz";
    let command = format!("probeaddr {flags} {root} -- mount -t proc none /mounted");

    guest.sh(&command).ok().json()[0]["call"].clone()
}

fn call_named<'v>(caller: &'v Value, name: &str) -> &'v Value {
    let mut calls = caller["calls"].as_array().unwrap().iter();
    let found = calls.find(|call| call["function"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {caller}"))
}
