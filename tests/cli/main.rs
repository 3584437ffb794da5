//! The command, on the committed fixtures. These tests need only `readelf`.

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod damage;
mod damaged_dwarf;
mod documents;
mod embed;
mod entry_rule;
mod for_kernel;
mod formats;
mod grammar;
mod layers;
mod lists;
mod live_patches;
mod looking;
mod messages;
mod recordings;
#[expect(deprecated, reason = "it uses the first release's API")]
mod released;
mod remedies;
mod repeats;
mod replay;
mod scripts;
mod sections;
mod sites;
mod stacks;
mod stand_in;
mod timelines;
mod trees;
mod truncation;

use support::oracle::{Instruction, instructions};

const PPC: &str = "fixtures/built/sample-ppc64le";
const X86: &str = "fixtures/built/sample-x86_64";
const I386: &str = "fixtures/built/sample-i386";

/// What objdump made of a fixture when it was built.
fn listing(fixture: &str) -> Vec<Instruction> {
    instructions(&std::fs::read_to_string(format!("{fixture}.objdump")).unwrap())
}

/// A copy of a fixture in which one name is replaced by another of the same length.
fn renamed(fixture: &str, from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut bytes = std::fs::read(fixture).unwrap();
    for at in memchr::memmem::find_iter(&bytes.clone(), from) {
        bytes[at..at + from.len()].copy_from_slice(to);
    }
    bytes
}
