//! Completion of specs in bash, zsh and fish.
//!
//! clap writes a script that completes flags and files. Ours wraps it, and first runs
//!
//! ```text
//! probeaddr --complete SHELL BEFORE AFTER [TAIL]
//! ```
//!
//! with the command line on each side of the cursor, as it was typed. That prints a candidate on
//! each line, or nothing if the cursor is not in a spec. It never prints an error, and only reads.
//!
//! clap's own dynamic completion does not serve. It shows a completer only the current word and
//! not the file, and in bash it takes words as they are broken at each `:`.

mod line;
mod specs;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::Args;
use line::Line;

/// The first argument of a request. clap never sees it.
pub const FLAG: &str = "--complete";

/// How clap's function starts, in bash and in zsh.
const CLAP_FUNCTION: &str = "_probeaddr() {";

/// Returns the script for `--completions`.
pub fn script(shell: Shell) -> String {
    // clap_complete panics if it cannot write, so it is given memory.
    let mut bytes = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "probeaddr", &mut bytes);
    let of_flags = String::from_utf8_lossy(&bytes);

    // Our function takes the name of clap's, which the rest of the script registers.
    let wrapped_in = |ours: &str| {
        let both = format!("{ours}\n_probeaddr_flags() {{");
        of_flags.replacen(CLAP_FUNCTION, &both, 1)
    };

    match shell {
        Shell::Bash => wrapped_in(include_str!("specs.bash")),
        Shell::Zsh => wrapped_in(include_str!("specs.zsh")),
        Shell::Fish => format!("{of_flags}\n{}", include_str!("specs.fish")),
        _ => of_flags.into(),
    }
}

/// Answers a request, given the arguments that follow [`FLAG`].
pub fn answer(arguments: &[OsString], out: &mut impl Write) -> io::Result<()> {
    let arguments: Vec<_> = arguments
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let [shell, before, after, tail @ ..] = &arguments[..] else {
        return Ok(());
    };
    let Some(line) = Line::split(before, after) else {
        return Ok(());
    };

    for ending in specs::endings(&line) {
        match tail {
            // bash replaces only the TAIL of the word, and inserts our text as it is.
            [tail] if shell == "bash" => {
                if let Some(escaped) = line.quoting.escape(&ending) {
                    writeln!(out, "{tail}{escaped}")?;
                }
            }
            // zsh and fish take whole words, and quote them.
            _ => writeln!(out, "{}{ending}", line.typed)?,
        }
    }
    out.flush()
}
