//! "This system call fails. Why?" A user who knows only the call's name must get the function and
//! the line that chose the error, by following the commands that the tool prints.
//!
//! The guest has only its boot image, so steps are offsets, and LLVM turns the marked one into
//! a line. A kernel without BTF needs its debug vmlinux for the types of results, and there the tool
//! gives the line itself.

mod causes;

use causes::{CASES, Case, Cause};
use regex::Regex;

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::oracle::{self, Symbol};
use crate::support::toolchain::Kernel;
use crate::support::{Run, Scratch, hex, is_full_run, run};

/// No case may take more commands, and most must take one.
const MAX_COMMANDS: usize = 3;

/// Under emulation a command takes half a minute, most of it to install its thousand kprobes.
const CASES_IN_CI: usize = 3;

/// What `fixtures/errors.c` needs.
const SETUP: &str = "ifconfig lo up && mount -t tmpfs none /tmp && mkdir -p /tmp/full/entry";

const CAUSE_MARK: &str = "<== the error starts here";
const BRANCH_MARK: &str = "<== last branch";

matrix!(the_line_that_chose_an_error_is_found, on ppc64le and in a full run the oldest and newest);
fn the_line_that_chose_an_error_is_found(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-static"];
    let program = kernel.arch.gcc(&scratch, "errors.c", "errors", &flags);

    let mut files = Initramfs::new(kernel.arch);
    files.copy(&program, "/errors");
    add_image(&mut files, kernel);
    files.add_probeaddr();

    let guest = &mut Guest::boot(kernel, files);
    guest.sh(SETUP).ok();

    let symbols = oracle::symbols(&kernel.vmlinux());
    let mut misses = Vec::new();
    let mut at_once = 0;

    let cases = if is_full_run() {
        &CASES[..]
    } else {
        &CASES[..CASES_IN_CI]
    };

    for case in cases {
        let (commands, last) = follow_commands(guest, case);
        let cause = case.cause_in(kernel);
        let marked = marked_lines(kernel, &symbols, &last.stdout);
        println!("{}: {commands} commands, {marked:?}", case.call);

        if !marked.iter().any(|line| line.is_part_of(&cause)) {
            misses.push(format!("{}: {marked:?} is not {cause:?}", case.call));
        } else if commands == 1 {
            at_once += 1;
        }
    }

    assert!(misses.is_empty(), "{misses:#?}");
    assert!(at_once > cases.len() / 2, "only {at_once} took one command");
}

fn add_image(files: &mut Initramfs, kernel: Kernel) {
    let config = std::fs::read_to_string(kernel.file("boot", "config-")).unwrap();
    let release = kernel.release();

    if config.contains("CONFIG_DEBUG_INFO_BTF=y") {
        files.copy(&kernel.boot_image(), &format!("/boot/vmlinuz-{release}"));
    } else {
        let path = format!("/usr/lib/debug/boot/vmlinux-{release}");
        files.copy(&kernel.vmlinux(), &path);
    }
}

/// Runs the first command, and then each that the one before gives for the error. Returns how many
/// there were, and what the last printed.
fn follow_commands(guest: &mut Guest, case: &Case) -> (usize, Run) {
    let Case { call, errno, .. } = case;
    let spec = format!("sys_{call} if $retval < 0");
    let mut command =
        format!("probeaddr --trace '{spec}' --tree --steps --depth 6 -- /errors {call}");

    for count in 1..=MAX_COMMANDS {
        let run = guest.sh(&command);
        println!("$ {command}\n{}{}", run.stdout, run.stderr);
        let run = run.ok().says(&[&format!("{call}: {errno}")]);

        match next_command(&run, errno) {
            Some(next) => command = next,
            None => return (count, run),
        }
    }
    panic!("{call} needs more than {MAX_COMMANDS} commands");
}

fn next_command(run: &Run, errno: &str) -> Option<String> {
    let lead = format!(" returns -{errno}, run: ");
    let (_, command) = run.stderr.lines().find_map(|it| it.split_once(&lead))?;

    Some(command.into())
}

/// A line of source, and the function that it is in.
#[derive(Debug)]
struct Line {
    function: String,
    file: String,
    number: usize,
}

impl Line {
    fn is_part_of(&self, cause: &Cause) -> bool {
        self.function == cause.function
            && self.file.ends_with(cause.file)
            && cause.lines.contains(&self.number)
    }
}

/// The line of the last branch in the call that a tree marks, and the lines that it is inlined at.
fn marked_lines(kernel: Kernel, symbols: &[Symbol], tree: &str) -> Vec<Line> {
    let Some((called, step)) = marked_step(tree) else {
        return Vec::new();
    };

    let place = step.split_whitespace().next().unwrap();
    if let Some((function, offset)) = place.split_once('+') {
        let symbol = symbols.iter().find(|it| it.name == function).unwrap();
        return lines_at(kernel, symbol.address + hex(offset));
    }

    let (file, number) = place.split_once(':').unwrap();
    let function = match step.split_once("(in ") {
        Some((_, inlined)) => inlined.split(')').next(),
        None => called.split('.').next(),
    };

    vec![Line {
        function: function.unwrap().into(),
        file: file.into(),
        number: number.parse().unwrap(),
    }]
}

fn lines_at(kernel: Kernel, address: u64) -> Vec<Line> {
    let address = format!("{address:#x}");
    // By default the outermost name is from the symbol table, where on ppc64le it may be `_end`.
    let arguments = ["--functions=short", "-e", &kernel.vmlinux(), &address];
    let frames = run("llvm-symbolizer", &arguments).ok();

    let frame = Regex::new(r"(\S+)\n(\S+?):(\d+)").unwrap();
    let lines = frame.captures_iter(&frames.stdout).map(|it| Line {
        function: it[1].into(),
        file: it[2].into(),
        number: it[3].parse().unwrap(),
    });
    lines.collect()
}

/// The function of the marked call, and the step that is marked among its own.
fn marked_step(tree: &str) -> Option<(&str, &str)> {
    let mut lines = tree.lines().skip_while(|line| !line.contains(CAUSE_MARK));
    let called = lines.next()?.split_once("()")?.0.rsplit(' ').next()?;

    // A call's line starts with its times, so only a step's indent tells its level.
    let indent = |line: &str| line.len() - line.trim_start().len();
    let steps = lines.filter(|line| !line.contains("()"));
    let level = indent(steps.clone().next()?);

    let marked = steps
        .take_while(|line| indent(line) >= level)
        .find(|line| indent(line) == level && line.contains(BRANCH_MARK))?;
    Some((called, marked))
}
