//! Completion in real, interactive shells: keys are typed on a pty, and TAB is among them.

use std::process::Command;

use crate::support::toolchain::{Arch, Compiler};
use crate::support::{PROBEADDR, Scratch, probeaddr, run, run_with_input};

const START_OF_LINE: &str = "\x01";
const LEFT: &str = "\x02";

/// A shell that is left with an open quote would wait for ever.
const TIME_LIMIT: &str = "180";

const FORMAT: &str = "ID: 1\n\tfield:pid_t next_pid;\toffset:8;\tsize:4;\tsigned:1;\n";

/// The keys after `probeaddr `, and the arguments that the line then has. The cursor goes back to
/// a `^`, and TAB is pressed there. What follows a second `^` is typed after that.
const IN_EVERY_SHELL: &[(&str, &str)] = &[
    ("-x app comp^", "-x|app|complain"),
    ("-F app comp^", "-F|app|complain"),
    ("-x app 'work jo^", "-x|app|work job"),
    ("-x app \"work n jo^", "-x|app|work n job"),
    ("-x app work\\ jo^", "-x|app|work job"),
    ("-x app 'work%return $ret^", "-x|app|work%return $retval"),
    ("-x app work%r^", "-x|app|work%return"),
    ("-k symbols vfs_^", "-k|symbols|vfs_read"),
    ("-k symbols ext4:ext4_s^", "-k|symbols|ext4:ext4_sync"),
    ("-x cpp shop::un^", "-x|cpp|shop::unpack"),
    ("-x cpp 'shop::unpack b^", "-x|cpp|shop::unpack box"),
    (
        "--trace -x cpp main -x app comp^",
        "--trace|-x|cpp|main|-x|app|complain",
    ),
    ("--tracefs t -V demo:sw^", "--tracefs|t|-V|demo:switch"),
    (
        "--tracefs t --trace 'demo:switch ne^",
        "--tracefs|t|--trace|demo:switch next_pid",
    ),
    (
        "--tracefs t --trace f --until demo:^",
        "--tracefs|t|--trace|f|--until|demo:switch",
    ),
    ("-x app odd^", "-x|app|odd$(>ran)`>ran`'\"!x"),
    ("-k symbols 'sub^", "-k|symbols|sub$(>ran)`>ran`;x"),
    ("-k symbols \"sub^", "-k|symbols|sub$(>ran)`>ran`;x"),
    ("-x missing zzz^", "-x|missing|zzz"),
    ("--keep-g^", "--keep-going"),
    ("vfs_read symb^", "vfs_read|symbols"),
];

/// fish shows a completer nothing that follows the cursor.
const WITH_LATER_FILE: &[(&str, &str)] = &[
    ("comp^ app", "complain|app"),
    ("comp^ -x app", "complain|-x|app"),
    ("'work jo^' app", "work job|app"),
];

/// bash is offered no name that would leave the open quote.
const WITH_QUOTES_IN_QUOTES: &[(&str, &str)] = &[
    ("-x app 'odd^", "-x|app|odd$(>ran)`>ran`'\"!x"),
    ("-x app \"odd^", "-x|app|odd$(>ran)`>ran`'\"!x"),
];

/// Makes the files that the cases name.
fn directory() -> Scratch {
    let scratch = Scratch::new();
    let app = scratch.path("app");
    let renaming = "leaf=odd$(>ran)`>ran`'\"!x";
    run(
        "objcopy",
        &[
            "--redefine-sym",
            renaming,
            "fixtures/built/sample-x86_64",
            &app,
        ],
    )
    .ok();
    Arch::X86_64.compile(Compiler::Gcc, &scratch, "layouts.cpp", "cpp", &[]);

    let symbols = "ffffffff81000000 T _text\nffffffff81000100 T vfs_read\n\
                   ffffffff81000200 t vfs_read.cold\nffffffff82000000 D vfs_data\n\
                   ffffffff81000300 T sub$(>ran)`>ran`;x\n\
                   ffffffffc0000000 t ext4_sync\t[ext4]\n";
    scratch.write("symbols", symbols);
    scratch.write("t/kprobe_events", "");
    scratch.write("t/events/demo/switch/format", FORMAT);
    scratch
}

/// Types each case, and then runs its line with `show` before it, which records the arguments.
fn check(shell: &str, start: &str, setup: &str, cases: &[(&str, &str)]) {
    let scratch = directory();
    let script = probeaddr(&["--completions", shell]).ok().stdout;
    scratch.write(
        if shell == "zsh" {
            "functions/_probeaddr"
        } else {
            "script"
        },
        script,
    );
    scratch.write("show", "shift; IFS='|'; printf '%s\\n' \"$*\" >>shown\n");
    std::os::unix::fs::symlink(PROBEADDR, scratch.path("bin/probeaddr")).unwrap();

    let mut keys = format!("{setup}\n");
    for (typed, _) in cases {
        let (before, after) = typed.split_once('^').unwrap();
        let (after, then) = after.split_once('^').unwrap_or((after, ""));
        let back = LEFT.repeat(after.len());
        keys += &format!("probeaddr {before}{after}{back}\t{then}{START_OF_LINE}sh show \n");
    }
    keys += "exit\n";

    let mut terminal = Command::new("timeout");
    terminal
        .args([TIME_LIMIT, "script", "-qc", start, "/dev/null"])
        .current_dir(scratch.root())
        .env_clear()
        .env("HOME", scratch.root())
        .env("TERM", "xterm")
        .env("PATH", format!("{}/bin:/usr/bin:/bin", scratch.root()));
    let screen = run_with_input(&mut terminal, keys.as_bytes()).stdout;

    let read = |name| std::fs::read_to_string(scratch.path(name));
    let shown = read("shown").expect(&screen);
    let expected: Vec<_> = cases.iter().map(|(_, arguments)| *arguments).collect();
    assert_eq!(shown.lines().collect::<Vec<_>>(), expected);

    assert!(read("ran").is_err(), "a symbol's name was run");
    assert!(!screen.contains("error:"), "{screen}");
    assert_eq!(read("t/kprobe_events").unwrap(), "");
}

#[test]
#[ignore = "needs g++ and script"]
fn bash_completes_specs() {
    let with_open_quote = [("'work jo^ app^'", "work job|app")];
    let cases = [IN_EVERY_SHELL, WITH_LATER_FILE, &with_open_quote].concat();

    check("bash", "bash --norc -i", ". ./script", &cases);
}

#[test]
#[ignore = "needs g++, script and zsh"]
fn zsh_completes_specs() {
    let setup = "bindkey -e; fpath=(~/functions $fpath); autoload compinit; compinit -u -D";
    let cases = [IN_EVERY_SHELL, WITH_LATER_FILE, WITH_QUOTES_IN_QUOTES].concat();

    check("zsh", "zsh -f -i", setup, &cases);
}

#[test]
#[ignore = "needs g++, script and fish"]
fn fish_completes_specs() {
    let cases = [IN_EVERY_SHELL, WITH_QUOTES_IN_QUOTES].concat();

    check("fish", "fish --no-config -i", "source script", &cases);
}
