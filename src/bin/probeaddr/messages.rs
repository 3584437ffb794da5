//! Errors, warnings and notes, which go to standard error.

use std::io::{self, IsTerminal, Write};

use probeaddr::{Finding, printable};

use crate::remedy;

/// Colours text for one output stream, if that is a terminal which wants colour.
#[derive(Clone, Copy)]
pub struct Palette {
    is_on: bool,
}

/// The values are the parameters of the terminal's SGR escape sequence.
#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Palette {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());

        Self {
            is_on: stream.is_terminal() && !is_declined && !is_terminal_dumb(),
        }
    }

    /// Returns the text in colour, with any control characters of its own escaped.
    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.is_on {
            format!("\x1b[{}m{}\x1b[0m", colour as u8, printable(text))
        } else {
            printable(text).into()
        }
    }
}

/// Whether a terminal, if there is one, takes no escape sequences.
pub fn is_terminal_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

pub fn error(message: &str) {
    say(Colour::Red, "error", message);
}

pub fn warning(message: &str) {
    say(Colour::Yellow, "warning", message);
}

pub fn note(message: &str) {
    say(Colour::Cyan, "note", message);
}

fn say(colour: Colour, label: &str, message: &str) {
    let label = Palette::of(&io::stderr()).paint(colour, label);
    print(&format!("probeaddr: {label}: {}\n", printable(message)));
}

/// Prints in one write, so that the output of a traced command cannot come in between.
pub fn print(text: &str) {
    // If standard error fails, there is nowhere left to say so.
    _ = io::stderr().write_all(text.as_bytes());
}

/// Prints a finding about a spec, as an error or a warning.
pub fn finding(spec: &str, finding: &Finding) {
    const MAX_SPEC_CHARACTERS: usize = 200;

    let mut shown: String = spec.chars().take(MAX_SPEC_CHARACTERS).collect();
    if shown.len() < spec.len() {
        shown.push_str("...");
    }

    let message = format!("{shown}: {}", with_code(finding));
    if finding.is_error() {
        error(&message);
    } else {
        warning(&message);
    }
}

/// Returns a finding's message, followed by its code in brackets.
pub fn with_code(finding: &Finding) -> String {
    format!("{} [{}]", remedy::of_finding(finding), finding.code)
}
