//! Sorts the positionals into specs and a file, and opens the target.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use probeaddr::{Destination, Detail, EntryChoice, Options, Outcome, Search, Store, Target, TargetOptions};

use crate::Failure;
use crate::args::{Args, EntryFlag};

pub struct Job<'a> {
    pub args: &'a Args,
    pub target: Target<'a>,
    pub specs: Vec<String>,
}

pub fn search(args: &Args) -> Search {
    let mut search = Search::default();
    (search.sysroot, search.pid, search.debug_file) =
        (args.sysroot.clone(), args.pid, args.debug_file.clone());
    (search.source_directories, search.debuginfod) = (args.source.clone(), args.debuginfod);
    search
}

/// The positionals. Without --trace, a `--` only ends the options.
fn words(args: &Args) -> Vec<&OsString> {
    args.positionals.iter().chain(args.command.iter().filter(|_| !args.trace)).collect()
}

/// The positionals as text, and the lines of --from.
fn texts(args: &Args, words: &[&OsString]) -> Result<Vec<String>, Failure> {
    let mut texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into()).collect();
    texts.extend(args.from.as_deref().map(probeaddr::read_spec_list).transpose()?.into_iter().flatten());
    Ok(texts)
}

/// The `[GROUP:]EVENT` globs of --del and --list.
pub fn patterns(args: &Args) -> Result<Vec<String>, Failure> {
    texts(args, &words(args))
}

impl<'a> Job<'a> {
    pub fn new(args: &'a Args, store: &'a Store) -> Result<Self, Failure> {
        let mut words = words(args);
        let mut options = TargetOptions::default();
        (options.search, options.architecture) = (search(args), args.arch);
        (options.for_this_machine, options.tracefs) = (args.add || args.trace, args.tracefs.clone());
        if args.sysroot.is_some() && args.pid.is_some() {
            return Err("--sysroot and --pid both name a root; give one".to_owned().into());
        }

        let named = args.vmlinux.as_ref().or(args.module.as_ref()).or(args.exec.as_ref()).cloned();
        let is_path =
            |word: &OsString| Path::new(word).is_file() || word.as_encoded_bytes().starts_with(b"/");
        let last_is_file = match words[..] {
            _ if named.is_some() || args.live => false,
            [only] if args.funcs && args.from.is_none() => {
                is_path(only)
                    || only.as_encoded_bytes().contains(&b'/')
                    || only.as_encoded_bytes().starts_with(b"lib")
            }
            [_] => args.from.is_some(),
            _ => true,
        };
        let mut file = named.or_else(|| words.pop_if(|_| last_is_file).map(PathBuf::from));
        let specs = texts(args, &words)?;
        if specs.is_empty() && !args.funcs {
            return Err("give a spec, as in `probeaddr vfs_read vmlinux`; -h shows more".to_owned().into());
        }
        if let (None, [only]) = (&file, &words[..])
            && is_path(only)
            && !args.live
            && (only.as_encoded_bytes().contains(&b'/') || !args.line)
            && Target::open(store, only, &options).is_ok()
        {
            return Err(format!(
                "{} is a file; give a spec before it, or list its functions with -F",
                only.display()
            )
            .into());
        }
        // `-F libata_init` is about the running kernel, though it starts like a library's name.
        if args.funcs
            && specs.is_empty()
            && last_is_file
            && file.as_ref().is_some_and(|name| {
                name.components().count() == 1
                    && !name.exists()
                    && Target::open(store, name, &options).is_err()
            })
        {
            let specs = file.take().map(|name| name.to_string_lossy().into()).into_iter().collect();
            return Ok(Self { args, target: Target::running_kernel(store, &options)?, specs });
        }

        let target = match file {
            None => Target::running_kernel(store, &options)?,
            Some(name) if args.module.is_some() && name.components().count() == 1 && name.extension().is_none() && !name.exists() => {
                Target::running_kernel(store, &options)?.into_module(&name.to_string_lossy())?
            }
            Some(file) => Target::open(store, &file, &options).map_err(|error| match words.iter().find(|word| Path::new(word).is_file()) {
                _ if !last_is_file || file.exists() => Failure::from(error),
                Some(other) => format!("{error}. FILE comes last, so perhaps you meant `probeaddr {} {}`", file.display(), other.display()).into(),
                None if file.components().count() == 1 => format!("{error}. The last of several positionals is FILE; quote a spec that has arguments, or give --live").into(),
                None => error.into(),
            })?,
        };
        Ok(Self { args, target, specs })
    }

    pub fn options(&self, destination: Destination, detail: Detail) -> Options {
        let mut options = Options::default();
        options.entry = match self.args.entry {
            EntryFlag::Auto => EntryChoice::Auto,
            EntryFlag::Local => EntryChoice::Local,
            EntryFlag::Global => EntryChoice::Global,
        };
        (options.inlines, options.max_probes, options.unchecked) =
            (!self.args.no_inlines, self.args.max_probes, self.args.unchecked);
        (options.destination, options.detail) = (destination, detail);
        options
    }

    /// The outcomes live until the process ends, which frees them faster than we could.
    pub fn plan(&self, destination: Destination, detail: Detail) -> &'static [Outcome] {
        probeaddr::plan(&self.target, &self.specs, &self.options(destination, detail)).leak()
    }
}
