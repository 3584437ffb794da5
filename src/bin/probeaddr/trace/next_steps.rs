//! What is said after a trace's trees: what their tags mean, and the commands that go on from them.
//!
//! Such a command has the user's file, scope and command, so that it runs as it is printed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use probeaddr::report::{Advice, Lead};
use probeaddr::{EventName, Outcome, printable};

use crate::args::{Args, Named};
use crate::job::Job;
use crate::messages;

/// What a callee's `file` is if it lies in the kernel proper, and the root in a module.
const KERNEL: &str = "vmlinux";

/// Some words of a command line, not yet quoted.
type Words = Vec<OsString>;

/// The file that a root is in.
#[derive(Clone)]
struct Home {
    /// The words that name it. There are none for the running kernel.
    words: Words,
    is_in_kernel: bool,
}

/// Makes the commands that go on from the trees of one trace.
pub struct NextSteps<'a> {
    args: &'a Args,
    /// These two are empty in a replay, which does not know how its hits were recorded.
    outcomes: &'a [Outcome],
    homes: BTreeMap<EventName, Home>,
}

impl<'a> NextSteps<'a> {
    pub fn of_replay(args: &'a Args) -> Self {
        Self {
            args,
            outcomes: &[],
            homes: BTreeMap::new(),
        }
    }

    pub fn of_trace(job: &Job<'a>, outcomes: &'a [Outcome]) -> Self {
        let mut homes = BTreeMap::new();

        for (index, outcome) in outcomes.iter().enumerate() {
            let words = file_of_spec(job, index);
            for definition in outcome.definitions() {
                let home = Home {
                    words: words.clone(),
                    is_in_kernel: definition.kind().is_kernel(),
                };
                homes.insert(definition.event().clone(), home);
            }
        }

        Self {
            args: job.args,
            outcomes,
            homes,
        }
    }

    pub fn print(&self, advice: &Advice) {
        for explanation in advice.explanations() {
            messages::note(&explanation);
        }

        for lead in advice.leads() {
            let function = &lead.function;
            let purpose = match &lead.error {
                Some(error) => format!("to see why {function} returns {error}"),
                None => format!("to see inside {function}, which was called through a pointer"),
            };
            let how = match self.homes.is_empty() {
                true => "add the recording's file and command to",
                false => "run",
            };
            messages::note(&format!("{purpose}, {how}: {}", self.command(lead)));
        }

        if advice.has_more_leads() {
            messages::note("the trees end in more functions; trace any of them in the same way");
        }
    }

    fn command(&self, lead: &Lead) -> String {
        let program = std::env::args_os().next();

        let mut words = vec![program.unwrap_or_else(|| "probeaddr".into())];
        words.extend(["--trace", &lead.spec].map(Into::into));
        words.extend(self.file_of(lead));
        words.extend(["--tree", "--steps"].map(Into::into));
        if !self.homes.is_empty() {
            words.extend(kept_words(self.args));
        }

        let quoted: Vec<_> = words.iter().map(|word| quoted(word)).collect();
        quoted.join(" ")
    }

    /// The words that name the file which has a lead's function.
    fn file_of(&self, lead: &Lead) -> Words {
        let home = self.homes.get(&lead.event);

        let Some(file) = &lead.file else {
            let mut words = home.map_or_else(Words::new, |home| home.words.clone());
            if let Some(debug_file) = &self.args.files.debug_file {
                words.extend(["--debug-file".into(), debug_file.into()]);
            }
            return words;
        };

        // The name of a module has neither a directory nor a suffix.
        let is_module = home.map_or(!file.contains(['/', '.']), |home| home.is_in_kernel);
        match is_module {
            true if file == KERNEL => Words::new(),
            true => vec!["-m".into(), file.into()],
            false => {
                let library = lead.library(self.outcomes).unwrap_or(Path::new(file));
                vec!["-x".into(), library.into()]
            }
        }
    }
}

/// The words with which the user named the file of one spec.
fn file_of_spec(job: &Job<'_>, index: usize) -> Words {
    let args = job.args;
    let flagged = |flag: &str, file: &Path| vec![flag.into(), file.into()];

    if let Some(sections) = &args.sections {
        // The lines of --from come after the positionals.
        let of_positional = sections.files_of("positionals").get(index).copied();
        let file = of_positional.or_else(|| sections.files_of("from").pop());

        return match &sections.files[file.unwrap_or(0)] {
            Named::File(file) => flagged("-x", file),
            Named::Module(module) => flagged("-m", module),
            Named::RunningKernel => Words::new(),
        };
    }

    let target = &args.target;
    let flags = [
        ("-k", &target.vmlinux),
        ("-m", &target.module),
        ("-x", &target.exec),
    ];
    let with_flag = flags
        .into_iter()
        .find_map(|(flag, file)| Some(flagged(flag, file.as_ref()?)));

    with_flag.unwrap_or_else(|| job.positional_file.into_iter().cloned().collect())
}

/// The user's words on whose hits count, what may be probed, where files are found, and what is run.
fn kept_words(args: &Args) -> Words {
    let Args { tracing, files, .. } = args;
    let number = |number: &dyn ToString| OsString::from(number.to_string());

    let mut options = vec![
        ("--attach", tracing.attach.map(|pid| number(&pid))),
        ("--cgroup", tracing.cgroup.clone().map(Into::into)),
        (
            "--duration",
            tracing.duration.map(|time| number(&time.as_secs_f64())),
        ),
        ("--max-hits", tracing.max_hits.map(|hits| number(&hits))),
        (
            "--max-probes",
            args.placing.max_probes.map(|limit| number(&limit)),
        ),
        ("--for-kernel", args.target.for_kernel.clone()),
        ("--sysroot", files.sysroot.clone().map(Into::into)),
        ("--pid", files.pid.map(|pid| number(&pid))),
        ("--tracefs", files.tracefs.clone().map(Into::into)),
    ];
    options.extend(files.source.iter().map(|it| ("--source", Some(it.into()))));

    let switches = [
        ("--children", tracing.children),
        ("--unchecked", args.placing.unchecked),
        ("--debuginfod", files.debuginfod),
        ("--no-cache", files.no_cache),
    ];

    let mut words = Words::new();
    for (flag, value) in options {
        words.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
    }
    for (flag, is_given) in switches {
        words.extend(is_given.then(|| flag.into()));
    }

    if !args.command.is_empty() {
        words.push("--".into());
        words.extend(args.command.iter().cloned());
    }
    words
}

/// Quotes a word for a shell, unless it needs no quotes.
fn quoted(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,+@".contains(c);

    match word.to_str().filter(|text| printable(text) == *text) {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        // Only this form of quotes can hold what a terminal must not get.
        None => format!("$'{}'", word.as_encoded_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use clap::Parser;

    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_word_as_it_was() {
        let words: [&[u8]; 5] = [b"./app", b"", b"f if $retval < 0", b"it's", b"a\n\x1b'\xff"];

        for word in words {
            let script = format!("printf %s {}", quoted(OsStr::from_bytes(word)));
            let output = Command::new("bash").args(["-c", &script]).output().unwrap();

            assert_eq!(output.stdout, word, "{script}");
            assert_eq!(printable(&script), script);
        }
    }

    #[test]
    fn what_let_the_root_be_traced_is_kept() {
        let line = "probeaddr --trace f --tree --unchecked --max-probes 5000";
        let words = kept_words(&Args::parse_from(line.split(' ')));

        assert_eq!(words, ["--max-probes", "5000", "--unchecked"]);
    }

    #[test]
    fn the_scope_and_the_command_are_kept() {
        let line = "probeaddr --trace f --format json --duration 2.5s -s /src -- ./app -v";
        let words = kept_words(&Args::parse_from(line.split(' ')));

        assert_eq!(
            words.join(OsStr::new(" ")),
            "--duration 2.5 --source /src -- ./app -v"
        );
    }
}
