//! Sorts the positionals into specs and a file, and opens the target.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use probeaddr::{Destination, Detail, EntryChoice, Options, Outcome, Store, Target, TargetOptions};

use crate::args::{Args, EntryFlag, Mode, Named, Sections};
use crate::status::Failure;
use crate::{messages, remedy};

/// The specs of a command line, and the file that they are looked up in.
pub struct Job<'a> {
    pub args: &'a Args,
    /// The only file, or the first of a trace's.
    pub target: Target<'a>,
    /// The other files of a trace that names several.
    further_targets: Vec<Target<'a>>,
    pub specs: Vec<String>,
    /// The positional that names the file, if one does.
    pub positional_file: Option<&'a OsString>,
}

/// Opens the target that a command line means.
struct Opener<'a> {
    args: &'a Args,
    store: &'a Store,
    options: TargetOptions,
}

impl<'a> Job<'a> {
    pub fn new(args: &'a Args, store: &'a Store) -> Result<Self, Failure> {
        if args.files.sysroot.is_some() && args.files.pid.is_some() {
            return Err(Failure::usage(
                "--sysroot and --pid both name a root; give one",
            ));
        }

        let mut words = positionals(args);
        let opener = Opener::new(args, store);
        let mut targets = match &args.sections {
            Some(sections) => opener.open_each(sections)?,
            None => vec![opener.open(&mut words)?],
        };
        let positional_file = positionals(args).get(words.len()).copied();
        let specs = with_listed(args, &words)?;

        match args.mode() {
            Mode::KernelInfo if !specs.is_empty() => {
                return Err(Failure::usage(
                    "--kernel-info takes one kernel's file, and no spec",
                ));
            }
            Mode::KernelInfo | Mode::ListFunctions => {}
            _ if specs.is_empty() => {
                return Err(Failure::usage(
                    "give a spec, as in `probeaddr vfs_read vmlinux`; -h shows more",
                ));
            }
            _ => {}
        }

        // What is wrong with the kernel is the same for every file.
        let warnings: BTreeSet<_> = targets.iter().flat_map(Target::warnings).collect();
        for warning in &warnings {
            messages::warning(warning);
        }

        Ok(Self {
            args,
            target: targets.remove(0),
            further_targets: targets,
            specs,
            positional_file,
        })
    }

    pub fn options(&self, destination: Destination, detail: Detail) -> Options {
        let flags = &self.args.placing;

        let mut options = Options::default();
        options.entry = match flags.entry {
            EntryFlag::Auto => EntryChoice::Auto,
            EntryFlag::Local => EntryChoice::Local,
            EntryFlag::Global => EntryChoice::Global,
        };
        options.inlines = !flags.no_inlines;
        options.max_probes = self.args.max_probes();
        options.unchecked = flags.unchecked;
        options.destination = destination;
        options.detail = detail;
        options.tree = self.args.tree_options();
        options
    }

    /// Plans every spec. The outcomes are never freed, since the end of the process is faster.
    pub fn plan(&self, destination: Destination, detail: Detail) -> &'static [Outcome] {
        let options = self.options(destination, detail);
        let Some(sections) = &self.args.sections else {
            return probeaddr::plan(&self.target, &self.specs, &options).leak();
        };

        // The lines of --from come after the positionals, and are all in one file.
        let mut files = sections.files_of("positionals");
        if let Some(&of_list) = sections.files_of("from").last() {
            files.resize(self.specs.len(), of_list);
        }
        self.plan_across(&self.specs, files, &options).leak()
    }

    /// Like [`Self::plan`] for a job with one file, but the repeats of a spec share one outcome.
    pub fn plan_shared(&self, destination: Destination, detail: Detail) -> Vec<&'static Outcome> {
        let mut distinct = Vec::new();
        let mut positions = HashMap::new();
        for spec in &self.specs {
            positions.entry(spec).or_insert_with(|| {
                distinct.push(spec);
                distinct.len() - 1
            });
        }

        let options = self.options(destination, detail);
        let outcomes: &[_] = probeaddr::plan(&self.target, &distinct, &options).leak();

        let outcome_of = |spec| &outcomes[positions[spec]];
        self.specs.iter().map(outcome_of).collect()
    }

    /// `files` has the index of each spec's target.
    fn plan_across(&self, specs: &[String], files: Vec<usize>, options: &Options) -> Vec<Outcome> {
        let targets: Vec<_> = self.targets().collect();
        let specs: Vec<_> = std::iter::zip(files, specs)
            .map(|(file, spec)| (targets[file], spec.as_str()))
            .collect();

        probeaddr::plan_across(&specs, options)
    }

    /// The file from which a trace names the kernel's frames, or any if it has no such file.
    pub fn target_for_stacks(&self) -> &Target<'a> {
        self.targets()
            .find(|target| target.is_kernel_proper())
            .unwrap_or(&self.target)
    }

    fn targets(&self) -> impl Iterator<Item = &Target<'a>> {
        std::iter::once(&self.target).chain(&self.further_targets)
    }

    /// Plans the specs of --until. They are a batch of their own, so they may repeat the others.
    pub fn plan_until(&self, destination: Destination) -> Vec<Outcome> {
        let options = self.options(destination, Detail::Plain);
        let specs = &self.args.tracing.until;

        match &self.args.sections {
            Some(sections) => self.plan_across(specs, sections.files_of("until"), &options),
            None => probeaddr::plan(&self.target, specs, &options),
        }
    }
}

impl<'a> Opener<'a> {
    fn new(args: &'a Args, store: &'a Store) -> Self {
        let mut options = TargetOptions::default();
        options.search = args.search();
        options.architecture = args.target.arch;
        options.for_this_machine = matches!(args.mode(), Mode::Add | Mode::Trace);
        options.probes_what_runs = args.tracing.attach.is_some();
        options.tracefs = args.files.tracefs.clone();
        options.for_kernel = args.target.for_kernel.as_deref().map(Into::into);

        Self {
            args,
            store,
            options,
        }
    }

    /// Opens the target. If a positional names it, that one is taken out of `words`.
    fn open(&self, words: &mut Vec<&OsString>) -> Result<Target<'a>, Failure> {
        if let Some(file) = self.args.target.file() {
            return match self.args.target.module {
                Some(_) => self.open_module(file),
                None => Ok(self.open_file(file)?),
            };
        }

        let Some((last, before)) = words.split_last() else {
            return self.running_kernel();
        };
        let is_alone = before.is_empty();

        let file = if self.args.target.live {
            None
        } else if is_alone && self.args.mode() == Mode::KernelInfo {
            Some(self.open_file(Path::new(last))?)
        } else if is_alone && self.args.placing.from.is_none() {
            self.open_lone(Path::new(last))?
        } else if is_plainly_spec(last) {
            None
        } else {
            Some(self.open_last(Path::new(last), before)?)
        };

        match file {
            Some(target) => {
                words.pop();
                Ok(target)
            }
            None => self.running_kernel(),
        }
    }

    fn running_kernel(&self) -> Result<Target<'a>, Failure> {
        Ok(Target::running_kernel(self.store, &self.options)?)
    }

    fn open_file(&self, file: &Path) -> probeaddr::Result<Target<'a>> {
        Target::open(self.store, file, &self.options)
    }

    /// Opens the files of a trace that names several.
    fn open_each(&self, sections: &Sections) -> Result<Vec<Target<'a>>, Failure> {
        if sections.files.len() > 1 && self.args.files.debug_file.is_some() {
            return Err(Failure::usage(
                "--debug-file is for one file, and this trace has several; \
                 put it where its build id or debug link leads, or name a debug vmlinux with -k",
            ));
        }

        sections
            .files
            .iter()
            .map(|named| self.open_named(named))
            .collect()
    }

    fn open_named(&self, named: &Named) -> Result<Target<'a>, Failure> {
        match named {
            Named::File(file) => Ok(self.open_file(file)?),
            Named::Module(module) => self.open_module(module),
            Named::RunningKernel => self.running_kernel(),
        }
    }

    /// Opens what -m names.
    fn open_module(&self, file: &Path) -> Result<Target<'a>, Failure> {
        let is_loaded_module = is_bare_name(file) && file.extension().is_none() && !file.exists();

        if is_loaded_module {
            let name = file.to_string_lossy();
            Ok(self.running_kernel()?.into_module(&name)?)
        } else {
            Ok(self.open_file(file)?)
        }
    }

    /// Opens the only positional, or returns `None` if that is a spec for the running kernel.
    fn open_lone(&self, word: &Path) -> Result<Option<Target<'a>>, Failure> {
        // Only -F has a use for a file without a spec.
        if self.args.mode() == Mode::ListFunctions {
            return match self.open_file(word) {
                Ok(target) => Ok(Some(target)),
                Err(error) if word.exists() || !is_bare_name(word) => Err(error.into()),
                Err(_) => Ok(None),
            };
        }

        // A file that is no binary may just happen to have the name of a kernel function.
        if word.is_file() && self.open_file(word).is_ok() {
            return Err(Failure::usage(format!(
                "{} is a file; give a spec before it, or list its functions with -F",
                word.display()
            )));
        }
        Ok(None)
    }

    /// Opens the last of several positionals. If it is missing, it may be a misplaced spec.
    fn open_last(&self, file: &Path, before: &[&OsString]) -> Result<Target<'a>, Failure> {
        let problem = match self.open_file(file) {
            Err(error) if !file.exists() && is_bare_name(file) => remedy::of_error(&error),
            opened => return Ok(opened?),
        };

        let hint = match before.iter().find(|word| Path::new(word).is_file()) {
            Some(real_file) => format!(
                "FILE comes last, so perhaps you meant `probeaddr {} {}`",
                file.display(),
                real_file.display()
            ),
            None => "The last of several positionals is FILE; \
                     quote a spec that has arguments, or give --live"
                .into(),
        };
        Err(Failure::usage(format!("{problem}. {hint}")))
    }
}

/// Opens one file as the flags say, and prints nothing.
pub fn open_named<'a>(
    args: &'a Args,
    store: &'a Store,
    named: &Named,
) -> Result<Target<'a>, Failure> {
    Opener::new(args, store).open_named(named)
}

/// Returns the `[GROUP:]EVENT` globs of --del and --list.
pub fn patterns(args: &Args) -> Result<Vec<String>, Failure> {
    with_listed(args, &positionals(args))
}

/// Returns the positionals. Only --trace runs a command, so elsewhere `--` just ends the options.
fn positionals(args: &Args) -> Vec<&OsString> {
    let mut words: Vec<_> = args.positionals.iter().collect();
    if args.mode() != Mode::Trace {
        words.extend(&args.command);
    }
    words
}

/// Returns some positionals as text, followed by the lines of --from.
fn with_listed(args: &Args, words: &[&OsString]) -> Result<Vec<String>, Failure> {
    let mut texts: Vec<String> = words
        .iter()
        .map(|word| word.to_string_lossy().into())
        .collect();

    if let Some(list) = &args.placing.from {
        texts.extend(probeaddr::read_spec_list(list.as_path())?);
    }
    Ok(texts)
}

fn is_bare_name(path: &Path) -> bool {
    !path.as_os_str().as_encoded_bytes().contains(&b'/')
}

/// Whether a word has punctuation that a spec may have, and the name of a program does not.
pub fn is_plainly_spec(word: &OsStr) -> bool {
    let text = word.to_string_lossy();
    let point = text.split_whitespace().next().unwrap_or_default();

    // bpftrace's `uprobe:/bin/sh:main` has a path in it, and is refused as a spec, with advice.
    let may_be_path = point
        .split_once('/')
        .is_some_and(|(before, after)| !(before.contains(':') && after.contains(':')));

    text.contains([' ', '%', ':', '=', '*']) && !may_be_path && !Path::new(word).exists()
}
