//! `--decode`, beside the kernel's decode_stacktrace.sh.

use crate::input;
use crate::measure::{compare, floor, heading};
use crate::support::toolchain::X86_64_6_12;
use crate::support::{Random, Scratch, oracle};

/// A call trace, each frame of which follows a call in another function.
pub fn call_trace(frames: usize) -> String {
    let vmlinux = X86_64_6_12.vmlinux();
    let (functions, mut random) = (oracle::unique_functions(&vmlinux), Random(7));
    let frame = || {
        let function = random.pick(&functions);
        let listing = oracle::disassemble(
            "objdump",
            &vmlinux,
            function.address,
            function.address + function.size,
        );
        let pair = listing
            .windows(2)
            .skip(1)
            .find(|pair| pair[0].text.starts_with("call"))?;
        Some(format!(
            "[    1.000000]  {}+{:#x}/{:#x}\n",
            function.name,
            pair[1].address - function.address,
            function.size
        ))
    };
    std::iter::repeat_with(frame)
        .flatten()
        .take(frames)
        .collect()
}

pub fn run() {
    heading();
    let (vmlinux, scratch) = (X86_64_6_12.vmlinux(), Scratch::new());
    let log = scratch.write("log", call_trace(40));
    let script = [
        "sh",
        "-c",
        "bash \"$0\" \"$1\" <\"$2\"",
        &input("decode_stacktrace.sh"),
        &vmlinux,
        &log,
    ];
    compare(
        "an oops of 40 frames",
        &["--decode", &log, &vmlinux],
        &script,
        floor(&vmlinux, &[".symtab", ".strtab"]),
        None,
        |ours| {
            assert!(
                ours.lines()
                    .filter(|line| line.contains(" in ") && !line.contains("(inlined)"))
                    .count()
                    >= 40,
                "{ours}"
            );
        },
    );
}
