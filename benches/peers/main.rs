//! Measures probeaddr beside the tools that people use today. `benches/run` gets the inputs and runs this.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/qemu/guest.rs"]
mod guest;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/qemu/initramfs.rs"]
mod initramfs;
#[path = "../../tests/support/mod.rs"]
mod support;

mod completion;
mod growth;
mod logs;
mod long_functions;
mod lookups;
mod measure;
mod overhead;
mod recordings;
mod replay;
mod tracing;
mod trees;

use support::toolchain::{PPC64LE_6_12, X86_64_6_12};

/// Where `benches/run` has put an input.
fn input(name: &str) -> String {
    format!(
        "{}/{name}",
        std::env::var("PROBEADDR_CACHE").expect("use benches/run")
    )
}

fn main() {
    let groups: [(&str, fn()); 10] = [
        ("lookups", lookups::run),
        ("completion", completion::run),
        ("recordings", recordings::run),
        ("logs", logs::run),
        ("growth", growth::run),
        ("replay", replay::run),
        ("tracing", tracing::run),
        ("trees", trees::run),
        ("overhead-x86_64", || overhead::run_on(X86_64_6_12)),
        ("overhead-ppc64le", || overhead::run_on(PPC64LE_6_12)),
    ];
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for (name, run) in groups {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}\n");
            run();
        }
    }
}
