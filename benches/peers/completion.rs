//! How soon a press of TAB is answered, in a vmlinux and with a warm cache.

use crate::measure::warm_time;
use crate::support::toolchain::X86_64_6_12;
use crate::support::{self, PROBEADDR};

const TARGET_MILLISECONDS: f64 = 50.0;

/// What is typed, and one of the candidates.
const CASES: [(&str, &str); 5] = [
    ("vfs_re", "vfs_read"),
    ("tcp_", "tcp_close"),
    ("v", "vfs_read"),
    ("__", "__ClearPageMovable"),
    ("'vfs_read co", "vfs_read count"),
];

pub fn run() {
    println!("| completion of | candidates | time | under 50 ms |\n|---|---|---|---|");
    let after = format!(" {}", X86_64_6_12.vmlinux());

    for (typed, expected) in CASES {
        let request = ["--complete", "zsh", &format!("probeaddr {typed}"), &after];
        let answer = support::run(PROBEADDR, &request).ok();
        let candidates = answer.lines();
        assert!(candidates.contains(&expected), "{typed}");

        let time = warm_time(&request);
        let verdict = if time < TARGET_MILLISECONDS {
            "yes"
        } else {
            "NO"
        };
        println!(
            "| `{typed}` | {} | {time:.1} ms | {verdict} |",
            candidates.len()
        );
    }
}
