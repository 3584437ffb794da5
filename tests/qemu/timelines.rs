//! A live timeline, and the commands that go on from a tree. See `fixtures/leads.cpp`.

use serde_json::Value;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::Scratch;
use crate::support::toolchain::Kernel;

/// The command of the trace interrupts it, as Ctrl-C would.
const INTERRUPTED: &str = "probeaddr --trace handle /app --tree --format chrome \
    -- sh -c '/app; kill -INT $PPID; exec sleep 600'";

matrix!(a_tree_leads_on_and_makes_a_timeline, on the newest and in a full run the oldest);
fn a_tree_leads_on_and_makes_a_timeline(kernel: Kernel) {
    let scratch = Scratch::new();
    let arch = kernel.arch;

    let as_library = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libstore.so"];
    let library = arch.gcc(&scratch, "leads.cpp", "libstore.so", &as_library);
    let linked = ["-Wl,--no-as-needed", &library, "-Wl,-rpath,/private"];

    let mut files = Initramfs::new(arch);
    files.copy(&library, "/private/libstore.so");
    files.copy(&arch.gcc(&scratch, "leads.cpp", "app", &linked), "/app");
    files.add_probeaddr();
    let guest = &mut Guest::boot(kernel, files);

    commands_lead_to_the_clone(guest);
    another_copy_of_a_library_is_noticed(guest);
    an_interrupted_timeline_is_whole(guest);
}

fn commands_lead_to_the_clone(guest: &mut Guest) {
    let first = guest.sh("probeaddr --trace handle /app --tree --depth 1 -- /app");
    let first = first.ok();

    let (_, rest) = first.stderr.split_once(", run: ").unwrap();
    let command = rest.lines().next().unwrap();
    assert_eq!(
        command,
        "probeaddr --trace 'store::put if $retval == -EINVAL' -x /private/libstore.so \
         --tree --steps -- /app"
    );

    let second = guest.sh(command).ok().says(&["1 hit, 0 lost"]);
    println!("{}{}{}", first.stdout, second.stdout, second.stderr);
    let marked = second
        .stdout
        .lines()
        .find(|it| it.contains("<== the error"));
    assert!(marked.unwrap().contains("store::check()"), "{second:?}");

    // This is how a command names a result that is unknown.
    let of_clone = "probeaddr --trace 'store::check if $retval:s32 == -EINVAL' \
        -x /private/libstore.so --tree --steps -- /app";
    guest.sh(of_clone).ok().says(&["1 hit, 0 lost"]);
}

fn another_copy_of_a_library_is_noticed(guest: &mut Guest) {
    let trace = "probeaddr --trace handle /app --tree --format json --";
    let doubt = "not the one in /private/libstore.so";

    let usual = guest.sh(&format!("{trace} /app")).ok();
    assert!(usual.stdout.contains("store::check"), "{usual:?}");
    assert!(!usual.stdout.contains(doubt), "{usual:?}");

    guest.sh("cp /private/libstore.so /copy.so").ok();
    let preloaded = guest.sh(&format!("{trace} env LD_PRELOAD=/copy.so /app"));
    assert!(preloaded.stdout.contains(doubt), "{preloaded:?}");
}

fn an_interrupted_timeline_is_whole(guest: &mut Guest) {
    let run = guest.sh(INTERRUPTED);
    let timeline: Value = serde_json::from_str(&run.stdout).unwrap();

    let events = timeline["traceEvents"].as_array().unwrap();
    let slices = events.iter().filter(|event| event["ph"] == "X");
    let names: Vec<_> = slices.map(|it| it["name"].as_str().unwrap()).collect();

    assert_eq!(names, ["handle", "store::put", "store::check"].repeat(2));
    assert_eq!(timeline["otherData"]["lost"], 0);
}
