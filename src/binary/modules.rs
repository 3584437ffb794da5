//! The modules that go with a kernel, and which binary a spec refers to.
//!
//! A module is read from its `.ko` file if that can be found. Otherwise it is made of the lines of
//! kallsyms that name it, and then it has symbols but no code.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Binary, Role, Target};
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::debuginfo::locate;
use crate::formats::symbols::{Symbol, SymbolTable};
use crate::lang::NameQuery;

/// The longest name that kallsyms can hold: KSYM_NAME_LEN, less the terminating NUL.
const MAX_SYMBOL_NAME: usize = 511;

/// The symbols of all loaded modules.
struct ModuleSymbols<'t, 'a> {
    table: &'t SymbolTable<'a>,
    addresses_are_hidden: bool,
}

/// Whether a symbol's name can be written in a kprobe definition, on every kernel.
fn is_spellable(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte);

    name.starts_with(|c: char| c == '_' || c.is_ascii_alphabetic())
        && name.bytes().all(is_allowed)
        && name.len() <= MAX_SYMBOL_NAME
        // Some kernels drop the suffix that link-time optimisation appends, and others keep it.
        && !name.contains(".llvm.")
}

impl<'a> Target<'a> {
    /// Narrows a kernel to one of its modules, so that a spec need not name the module.
    pub fn into_module(self, name: &str) -> crate::Result<Self> {
        let main = self
            .module(&name.replace('-', "_"))
            .map_err(|finding| crate::Error::input(finding.cause()).with(finding.remedy))?;

        Ok(Self {
            main,
            listed_modules: None,
            ..self
        })
    }

    /// The modules' symbols, from the symbol list that is the target, or from the running kernel.
    fn module_symbols(&self) -> Option<ModuleSymbols<'_, 'a>> {
        if let Some(table) = &self.listed_modules {
            let addresses_are_hidden = self.main.addresses_are_hidden;
            return Some(ModuleSymbols {
                table,
                addresses_are_hidden,
            });
        }

        // Reading `/proc/kallsyms` is slow, so it is skipped if no module is loaded.
        let running = self.running.as_ref()?;
        if !running.has_modules() {
            return None;
        }

        let list = running.symbols()?;
        Some(ModuleSymbols {
            table: &list.modules,
            addresses_are_hidden: list.addresses_are_hidden,
        })
    }

    /// The symbols of the modules in which a bare name is looked for too.
    pub(crate) fn symbols_of_loaded_modules(&self) -> Option<&SymbolTable<'a>> {
        if !self.is_live && self.listed_modules.is_none() {
            return None;
        }
        Some(self.module_symbols()?.table)
    }

    /// Whether the kernel finds exactly one symbol of this name, and accepts it in a definition.
    pub(crate) fn is_unique(&self, binary: &Binary<'a>, symbol: &Symbol<'a>) -> bool {
        let name = symbol.name;
        if !is_spellable(name) {
            return false;
        }

        // `MODULE:NAME` is looked up in that module alone.
        if binary.role != Role::Kernel {
            return binary.symbols().named(name).len() == 1;
        }
        if self.known_to_kernel_as(binary, name).len() != 1 {
            return false;
        }

        // If the modules' symbols are unknown, a namesake among them cannot divert the probe, since
        // kallsyms_lookup_name() searches the kernel first. At worst the kernel refuses it.
        match self.module_symbols() {
            Some(modules) => modules.table.named(name).is_empty(),
            None => true,
        }
    }

    /// The symbols at the start of the kernel's text that its kallsyms is sure to have, best first.
    pub(crate) fn text_anchors(&self, kernel: &Binary<'a>) -> &'static [&'static str] {
        let symbols = kernel.symbols();
        let has_kallsyms_all = || {
            self.profile
                .config()
                .is_some_and(|config| config.has("KALLSYMS_ALL"))
        };

        // Without CONFIG_KALLSYMS_ALL, symbol_valid() in scripts/kallsyms.c drops every symbol that
        // lies before `_stext`. On arm64, `_text` is one of them.
        match (symbols.address_of("_text"), symbols.address_of("_stext")) {
            (Some(text), Some(stext)) if text < stext && !has_kallsyms_all() => &["_stext"],
            _ => &["_text", "_stext"],
        }
    }

    /// The binaries in which to look for a function. That is the module that the spec names, if it
    /// names one. Otherwise it is the target, and any of its loaded modules that have the name.
    pub(crate) fn binaries(
        &self,
        module: Option<&str>,
        name: Option<&str>,
    ) -> Result<Vec<Arc<Binary<'a>>>, Finding> {
        if let Some(module) = module {
            return Ok(vec![self.module(module)?]);
        }

        let mut binaries = vec![self.main.clone()];
        let knows_loaded_modules =
            self.main.role == Role::Kernel && (self.is_live || self.listed_modules.is_some());
        if knows_loaded_modules && let Some(name) = name {
            for module in self.modules_with_function(name) {
                binaries.push(self.module(module)?);
            }
        }

        Ok(binaries)
    }

    /// The loaded modules that have a function of this name, which may be a glob.
    fn modules_with_function(&self, name: &str) -> BTreeSet<&'a str> {
        let Some(ModuleSymbols { table, .. }) = self.module_symbols() else {
            return BTreeSet::new();
        };

        let query = NameQuery::new(name);
        let matching = if query.is_glob() {
            table
                .code()
                .filter(|symbol| query.matches_symbol(symbol.name))
                .collect()
        } else {
            table.family(name)
        };

        let functions = matching.iter().filter(|symbol| symbol.is_code());
        functions.filter_map(|symbol| symbol.module()).collect()
    }

    /// The binary that an address is in: the module that the spec names, or else the listed module
    /// that holds the address, or else the target.
    pub(crate) fn binary_holding(
        &self,
        module: Option<&str>,
        address: LinkAddress,
    ) -> Result<Arc<Binary<'a>>, Finding> {
        match module.or_else(|| self.listed_module_at(address)) {
            Some(name) => self.module(name),
            None => Ok(self.main.clone()),
        }
    }

    /// The module of the nearest symbol at or below an address, unless that symbol is the kernel's.
    fn listed_module_at(&self, address: LinkAddress) -> Option<&'a str> {
        let in_module = self.listed_modules.as_ref()?.up_to(address).next()?;

        match self.main.symbols().up_to(address).next() {
            Some(in_kernel) if in_kernel.address >= in_module.address => None,
            _ => in_module.module(),
        }
    }

    /// The binary that `NAME:` means at the start of a spec.
    fn module(&self, name: &str) -> Result<Arc<Binary<'a>>, Finding> {
        let problem = match self.main.role {
            Role::Module(own) if own == name => return Ok(self.main.clone()),
            Role::Kernel if name == "vmlinux" => return Ok(self.main.clone()),
            Role::Kernel => return self.cached_module(name).clone(),
            Role::Module(own) => format!(
                "{} is the module {own}, not {name}; name that module's file",
                self.main.file_name()
            ),
            Role::Program if name.starts_with("sdt_") => {
                format!("write a marker with a percent sign, as %{name}:NAME")
            }
            Role::Program => format!(
                "{} is no kernel, so it has no module {name}; for a line, write FUNCTION:NUMBER",
                self.main.file_name()
            ),
        };

        Err(Finding::error(Code::NotFound, problem))
    }

    fn cached_module(&self, name: &str) -> &Result<Arc<Binary<'a>>, Finding> {
        match self.modules.get(name) {
            Some(module) => module,
            None => self
                .modules
                .insert(name.into(), Box::new(self.open_module(name))),
        }
    }

    fn open_module(&self, name: &str) -> Result<Arc<Binary<'a>>, Finding> {
        if let Some(module) = self
            .module_from_file(name)
            .or_else(|| self.module_from_list(name))
        {
            return Ok(Arc::new(module));
        }

        let searched = match &self.profile.release {
            Some(release) => format!("/lib/modules/{release}"),
            None => self.main.file_name(),
        };
        let message = format!(
            "there is no module {name} in {searched}; name its .ko file, or drop `{name}:` if it \
             is built in"
        );
        Err(Finding::error(Code::NotFound, message))
    }

    /// Finds a module's `.ko` file. If the module is loaded, the file must be of the same build.
    fn module_from_file(&self, name: &str) -> Option<Binary<'a>> {
        let main = &self.main;
        let release = self.profile.release.as_deref()?;
        let loaded_id = self.live().and_then(|running| running.build_id(Some(name)));

        let fits = |file: &Binary<'a>| {
            file.module() == Some(name)
                && file.runs_on(main.facts())
                && (loaded_id.is_none() || file.build_id() == loaded_id.as_deref())
        };

        // The paths are only candidates, so one that cannot be opened is passed over.
        locate::module_paths(&main.locator, &main.path, release, name)
            .filter_map(|path| Binary::open(self.store, &main.locator, &path).ok())
            .find(fits)
    }

    /// Makes a module of the symbols that kallsyms lists for it.
    fn module_from_list(&self, name: &str) -> Option<Binary<'a>> {
        let ModuleSymbols {
            table,
            addresses_are_hidden,
        } = self.module_symbols()?;
        let own = table.all().filter(|symbol| symbol.module() == Some(name));
        let mut symbols: Vec<_> = own.copied().collect();

        // Its last function ends before the next module's first, at the latest.
        if let Some(last) = symbols.iter_mut().rfind(|symbol| symbol.is_code())
            && last.size == 0
            && let Some(next) = table.next_after(last.address)
            && let Ok(size) = next.since(last.address).try_into()
        {
            last.size = size;
        }

        let role = Role::Module(symbols.first()?.module()?);
        Some(Binary::from_symbols(
            &self.main.locator,
            self.main.path.clone(),
            self.main.arch,
            role,
            SymbolTable::new(symbols),
            addresses_are_hidden,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_are_written_into_a_definition() {
        for name in ["vfs_read", "_text", "f.isra.0", &"a".repeat(511)] {
            assert!(is_spellable(name), "{name}");
        }
        for name in ["", ".Ltmp", "0day", "a+b", "f.llvm.123", &"a".repeat(512)] {
            assert!(!is_spellable(name), "{name}");
        }
    }
}
