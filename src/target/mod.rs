//! What is to be probed: one binary, and for a kernel, its modules and what the running system knows.

mod architecture;
mod binary;
mod function;
mod graph;
mod linkage;
mod modules;
mod open;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use architecture::Architecture;
pub(crate) use binary::{Binary, Role};
use elsa::sync::FrozenMap;
pub(crate) use function::Function;
pub(crate) use graph::loops_to;
pub(crate) use open::Content;

use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::kernel::{Btf, Config, Running};
use crate::locate::{self, Locator, Search};
use crate::store::Store;
use crate::symbols::{SymbolList, SymbolTable};

/// How to open a [`Target`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TargetOptions {
    /// Where its files are.
    pub search: Search,
    /// The architecture of a symbol list that does not show it.
    pub architecture: Option<Architecture>,
    /// Whether the probes are for this machine. Then the file must be the build that is running.
    pub for_this_machine: bool,
    /// Where tracefs is, if not in its usual place.
    pub tracefs: Option<PathBuf>,
}

/// A kernel, a module, a program, a library or a symbol list, opened for probing.
pub struct Target<'a> {
    store: &'a Store,
    pub(crate) main: Arc<Binary<'a>>,
    pub(crate) running: Option<Running<'a>>,
    /// Whether the target is whatever runs, as against a file that the user named.
    pub(crate) is_live: bool,
    /// The modules' symbols, if the target is a symbol list.
    listed_modules: Option<SymbolTable<'a>>,
    modules: FrozenMap<String, Box<Result<Arc<Binary<'a>>, Finding>>>,
    config: OnceLock<Option<Config>>,
    /// By module; the kernel's own is under the empty name.
    btf: FrozenMap<String, Box<Option<Btf<'a>>>>,
}

impl<'a> Target<'a> {
    /// Opens a file, and tells by its content what it is. A bare name that is no file, such as
    /// `bash` or `libc`, is looked for as the shell or the loader would.
    pub fn open(store: &'a Store, file: impl AsRef<Path>, options: &TargetOptions) -> Result<Self> {
        let locator = Arc::new(Locator::new(&options.search)?);
        let file = file.as_ref();
        let mut path = locator.root.host_path(&locator.root.inner_path(file));
        if let Some(name) =
            file.to_str().filter(|name| !name.contains('/') && !name.is_empty() && !path.exists())
        {
            let host = || Running::new(store, None).arch().filter(|_| options.search.sysroot.is_none());
            let found =
                locate::find_program(&locator, name, options.architecture.map(|arch| arch.0).or_else(host));
            path = found.map_or(path, |inner| locator.root.host_path(&inner));
        }
        if let Some(advice) = locate::replaced_under_process(&locator, &path) {
            return Err(Error::file(file, advice));
        }
        // Such a link means another file to the process that writes the definition.
        if ["/dev/stdin", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own)) {
            path = path.canonicalize().unwrap_or(path);
        }
        // A message names the file as the user did, unless it was looked for.
        let shown = if locator.root.is_host() && (file.exists() || !path.exists()) { file } else { &path };
        let target = match Content::read(store, shown)? {
            Content::Elf(elf, was_packed) => {
                let binary = Binary::from_elf(&locator, &path, elf, was_packed)
                    .map_err(|why| Error::file(shown, why))?;
                Self::new(store, binary, options)?
            }
            Content::List(list) => Self::from_list(store, &locator, shown, list, options)?,
        };
        match options.architecture.filter(|&wanted| wanted != target.architecture()) {
            Some(wanted) => Err(Error::file(
                shown,
                format!("is for {}, not {wanted}; drop --arch", target.architecture()),
            )),
            None if target.main.role == Role::Kernel && target.main.symbols().code().len() == 0 => {
                Err(Error::file(
                    shown,
                    "is a kernel with no symbols and no kallsyms table; name its debug vmlinux or System.map",
                ))
            }
            None => Ok(target),
        }
    }

    /// The running kernel: its vmlinux or boot image if one with its build id is in the usual
    /// places, and otherwise `/proc/kallsyms`.
    pub fn running_kernel(store: &'a Store, options: &TargetOptions) -> Result<Self> {
        let locator = Arc::new(Locator::new(&options.search)?);
        let running = Running::new(store, None);
        let Some(arch) = running.arch() else {
            return Err(Error::input(format!(
                "this machine is {}; {}",
                running.machine,
                crate::text::supported()
            )));
        };
        let mut options = TargetOptions {
            for_this_machine: true,
            architecture: Some(Architecture(arch)),
            ..options.clone()
        };
        let id = running.build_id(None);
        let is_running = |binary: &Binary<'a>| {
            id.is_some()
                && binary.elf.as_ref().and_then(|elf| elf.build_id()) == id.as_deref()
                && binary.symbols().code().len() > 0
        };
        let image = match options.search.debug_file.take() {
            Some(given) => Some(Binary::open(store, &locator, &given)?),
            None => locate::image_paths(&locator, &running.release)
                .iter()
                .filter_map(|path| Binary::open(store, &locator, path).ok())
                .find(is_running),
        };
        let target = match image {
            Some(binary) => Self::new(store, binary, &options)?,
            None => Self::from_list(
                store,
                &locator,
                Running::KALLSYMS.as_ref(),
                running.read_symbols()?,
                &options,
            )?,
        };
        Ok(Self { is_live: true, ..target })
    }

    fn new(store: &'a Store, binary: Binary<'a>, options: &TargetOptions) -> Result<Self> {
        let binary = match &options.search.debug_file {
            Some(path) => binary.with_debug_file(store, path)?,
            None => binary,
        };
        Ok(Self {
            store,
            main: Arc::new(binary),
            running: options.for_this_machine.then(|| Running::new(store, options.tracefs.as_deref())),
            is_live: false,
            listed_modules: None,
            modules: FrozenMap::new(),
            config: OnceLock::new(),
            btf: FrozenMap::new(),
        })
    }

    fn from_list(
        store: &'a Store,
        locator: &Arc<Locator>,
        path: &Path,
        list: SymbolList<'a>,
        options: &TargetOptions,
    ) -> Result<Self> {
        let host = || Running::new(store, None).arch().filter(|_| path == Path::new(Running::KALLSYMS));
        // Addresses only suggest an architecture, so the user's word counts for more.
        let arch = list.architecture().map_err(|why| Error::file(path, why))?;
        let arch = arch.or(options.architecture.map(|given| given.0)).or_else(|| list.likely_architecture());
        let arch = arch.or_else(host).ok_or_else(|| {
            Error::file(
                path,
                format!("does not show its architecture; give --arch ({})", crate::text::supported()),
            )
        })?;
        let binary = Binary::from_symbols(
            locator,
            path.into(),
            arch,
            Role::Kernel,
            list.table,
            list.addresses_are_hidden,
        );
        let mut target = Self::new(store, binary, options)?;
        target.listed_modules = Some(list.modules);
        Ok(target)
    }

    /// The architecture, which comes from the file and never from this machine.
    pub fn architecture(&self) -> Architecture {
        Architecture(self.main.arch)
    }

    /// The file that is read.
    pub fn path(&self) -> &Path {
        &self.main.path
    }

    fn release(&self) -> Option<&str> {
        let runs_here = self.is_live || self.main.role == Role::Program;
        self.main.release().or_else(|| Some(self.running.as_ref().filter(|_| runs_here)?.release.as_str()))
    }

    /// The first two numbers of the kernel's version, if it is known.
    pub(crate) fn kernel_version(&self) -> Option<(u32, u32)> {
        let mut numbers = self.release()?.split(['.', '-']).map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    /// Whether the probes go to a kernel that is known to reload every register after an interrupt.
    pub(crate) fn reloads_all_registers(&self) -> bool {
        self.main.facts().kernel.reloads_registers_with.is_none_or(|(option, version)| {
            let by_version = || self.kernel_version() >= Some(version);
            self.running.is_some() && self.config().map_or_else(by_version, |config| config.has(option))
        })
    }

    /// The kernel's configuration, if it can be found.
    pub(crate) fn config(&self) -> Option<&Config> {
        let find = || {
            let mut paths = self.release().map_or_else(Vec::new, |release| {
                locate::config_paths(&self.main.locator, &self.main.path, release)
            });
            paths.extend(self.is_live.then(|| "/proc/config.gz".into()));
            Config::read_first(paths)
                .or_else(|| Config::embedded(self.main.elf.as_ref()?.section_data(".rodata").ok()?))
        };
        self.config.get_or_init(find).as_ref()
    }

    /// The BTF of the kernel or of one of its modules.
    pub(crate) fn btf(&self, binary: &Binary<'a>) -> Option<&Btf<'a>> {
        let read = || {
            let exported = |name: &str| {
                self.store
                    .load(&Path::new("/sys/kernel/btf").join(name))
                    .ok()
                    .filter(|_| self.running.is_some())
            };
            let own = binary
                .elf
                .as_ref()
                .and_then(|elf| elf.section_data(".BTF").ok())
                .filter(|bytes| !bytes.is_empty());
            let width = binary.facts().width;
            match binary.role {
                Role::Program => None,
                Role::Kernel => Btf::parse(own.or_else(|| exported("vmlinux"))?, None, width),
                Role::Module(name) if self.main.role == Role::Kernel => {
                    Btf::parse(own.or_else(|| exported(name))?, Some(self.btf(&self.main)?), width)
                }
                Role::Module(name) => {
                    Btf::parse(exported(name)?, Some(&Btf::parse(exported("vmlinux")?, None, width)?), width)
                }
            }
        };
        let key = binary.module().unwrap_or_default();
        self.btf.get(key).unwrap_or_else(|| self.btf.insert(key.into(), Box::new(read()))).as_ref()
    }
}
