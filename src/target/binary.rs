//! One kernel, module, program or library, with indexes that are built when first needed.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use probeaddr_arch::{Arch, Facts, LocalEntry};

use crate::address::LinkAddress;
use crate::cfi::{OrcTable, UnwindRule, UnwindTables};
use crate::dwarf::Dwarf;
use crate::elf::Elf;
use crate::finding::{Code, Finding};
use crate::kernel::{self, KernelTables};
use crate::locate::{self, DebugSearch, Locator};
use crate::symbols::{GoTable, Symbol, SymbolKind, SymbolTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role<'a> {
    /// A program or a library.
    Program,
    Kernel,
    Module(&'a str),
}

pub(crate) struct Binary<'a> {
    pub(crate) arch: &'static dyn Arch,
    pub(crate) role: Role<'a>,
    /// The absolute path by which the host opens it.
    pub(crate) path: PathBuf,
    /// A symbol list has none.
    pub(crate) elf: Option<Elf<'a>>,
    /// Whether its addresses are made up, since its symbol list hid them.
    pub(crate) addresses_are_hidden: bool,
    pub(crate) locator: Arc<Locator>,
    pub(super) debug: OnceLock<DebugSearch<'a>>,
    pub(super) symbols: OnceLock<SymbolTable<'a>>,
    go: OnceLock<Option<GoTable<'a>>>,
    unwind: OnceLock<Option<UnwindTables<'a>>>,
    dwarf: OnceLock<Result<Dwarf<'a>, Finding>>,
    tables: OnceLock<KernelTables>,
    release: OnceLock<Option<&'a str>>,
}

/// A stretch of code that is decoded from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Function<'a> {
    /// In a stripped file, only the unwind table may know of it.
    pub(crate) symbol: Option<Symbol<'a>>,
    pub(crate) range: Range<LinkAddress>,
}

impl Function<'_> {
    pub(crate) fn size(&self) -> u64 {
        self.range.end.since(self.range.start)
    }

    /// How a spec names an address in it.
    pub(crate) fn place(&self, address: LinkAddress) -> String {
        match self.symbol {
            Some(symbol) => format!("{}+{:#x}", symbol.name, address.since(symbol.address)),
            None => address.to_string(),
        }
    }

    pub(crate) fn name(&self) -> String {
        self.symbol
            .map_or_else(|| format!("the function at {}", self.range.start), |symbol| symbol.name.into())
    }
}

impl<'a> Binary<'a> {
    pub(super) fn new(
        locator: Arc<Locator>,
        path: PathBuf,
        arch: &'static dyn Arch,
        role: Role<'a>,
        elf: Option<Elf<'a>>,
    ) -> Self {
        Self {
            arch,
            role,
            path,
            elf,
            addresses_are_hidden: false,
            locator,
            debug: OnceLock::new(),
            symbols: OnceLock::new(),
            go: OnceLock::new(),
            unwind: OnceLock::new(),
            dwarf: OnceLock::new(),
            tables: OnceLock::new(),
            release: OnceLock::new(),
        }
    }

    pub(crate) fn facts(&self) -> &'static Facts {
        self.arch.facts()
    }

    pub(crate) fn is_kernel_code(&self) -> bool {
        self.role != Role::Program
    }

    pub(crate) fn module(&self) -> Option<&'a str> {
        if let Role::Module(name) = self.role { Some(name) } else { None }
    }

    pub(crate) fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub(crate) fn release(&self) -> Option<&'a str> {
        *self.release.get_or_init(|| kernel::release(self.elf.as_ref().filter(|_| self.is_kernel_code())?))
    }

    pub(crate) fn debug_search(&self) -> &DebugSearch<'a> {
        self.debug.get_or_init(|| {
            let Some(elf) = self.elf.as_ref().filter(|elf| !elf.has_dwarf() || !elf.has_symtab()) else {
                return DebugSearch::default();
            };
            let extra = match (self.role, self.release()) {
                (Role::Kernel, Some(release)) => locate::image_paths(&self.locator, release),
                (Role::Module(name), Some(release)) => {
                    locate::module_debug_paths(&self.locator, &self.path, release, name)
                }
                _ => Vec::new(),
            };
            DebugSearch::run(&self.locator, elf, &self.locator.root.inner_path(&self.path), extra)
        })
    }

    /// The file itself if it has what is wanted, or else its debug file if that has.
    fn file_with(&self, has: impl Fn(&Elf<'a>) -> bool) -> Option<&Elf<'a>> {
        let debug = || self.debug_search().found.as_ref().map(|debug| &debug.elf).filter(|elf| has(elf));
        self.elf.as_ref().filter(|elf| has(elf)).or_else(debug)
    }

    pub(crate) fn symbols(&self) -> &SymbolTable<'a> {
        self.symbols.get_or_init(|| match (self.role, self.file_with(Elf::has_symtab)) {
            (Role::Program, None) if self.go().is_some() => {
                let exported = SymbolTable::from_elf(None, self.elf.as_ref());
                SymbolTable::new(exported.all().chain(self.go().iter().flat_map(|go| &go.functions)).copied())
            }
            (Role::Program, full) => SymbolTable::from_elf(full, self.elf.as_ref()),
            (Role::Kernel, None) => {
                SymbolTable::new(self.elf.as_ref().and_then(kernel::embedded_symbols).unwrap_or_default())
            }
            (_, full) => SymbolTable::from_elf(full, None),
        })
    }

    /// Whether its symbols include the local ones.
    pub(crate) fn has_all_symbols(&self) -> bool {
        self.role != Role::Program || self.file_with(Elf::has_symtab).is_some() || self.go().is_some()
    }

    fn go(&self) -> Option<&GoTable<'a>> {
        self.go
            .get_or_init(|| {
                self.elf
                    .as_ref()
                    .filter(|elf| self.role == Role::Program && GoTable::is_go(elf))
                    .map(GoTable::read)
            })
            .as_ref()
    }

    pub(crate) fn is_go_code(&self, address: LinkAddress) -> bool {
        self.go().is_some_and(|go| go.text().is_none_or(|text| text.contains(&address)))
    }

    /// An error says why there is none, and what to do.
    pub(crate) fn dwarf(&self) -> Result<&Dwarf<'a>, &Finding> {
        let load = || {
            let Some(elf) = self.file_with(Elf::has_dwarf) else { return Err(self.why_no_dwarf()) };
            let debug = self
                .debug
                .get()
                .and_then(|search| search.found.as_ref())
                .filter(|debug| debug.elf.data.as_ptr() == elf.data.as_ptr());
            let path = debug.map_or(&self.path, |debug| &debug.path);
            let unusable = |why| {
                Finding::error(
                    Code::NoDebugInfo,
                    format!("the debug info in {} cannot be used: {why}", path.display()),
                )
            };
            Dwarf::load(self.locator.clone(), elf, path, &self.path).map_err(unusable)
        };
        self.dwarf.get_or_init(load).as_ref()
    }

    fn why_no_dwarf(&self) -> Finding {
        let message = match &self.elf {
            None => "a symbol list has no debug info; name the kernel's debug vmlinux".into(),
            Some(_) => format!(
                "{} has no debug info ({}); build it with -g, install its debug package, or give --debug-file",
                self.file_name(),
                self.debug_search().places()
            ),
        };
        self.wrong_debug_file().unwrap_or_else(|| Finding::error(Code::NoDebugInfo, message))
    }

    /// The finding for a debug file that was given or found, but is of another build.
    pub(crate) fn wrong_debug_file(&self) -> Option<Finding> {
        let why = self.debug.get()?.mismatch.as_ref()?;
        Some(Finding::error(
            Code::WrongBuild,
            format!("{why}; get the debug file that was made with {}", self.file_name()),
        ))
    }

    fn unwind_tables(&self) -> Option<&UnwindTables<'a>> {
        let read = || {
            let elf = self.elf.as_ref()?;
            let has = |elf: &Elf<'_>, name| elf.section(name).is_some_and(|section| section.has_content());
            // Most programs have all in `.eh_frame`, which spares the search for a debug file.
            let is_covered = elf.section(".eh_frame").is_some_and(|section| section.size > 1024);
            let debug = if is_covered { None } else { self.file_with(|elf| has(elf, ".debug_frame")) };
            Some(UnwindTables::new(elf, debug.unwrap_or(elf), OrcTable::read(elf)))
        };
        self.unwind.get_or_init(read).as_ref()
    }

    pub(crate) fn rule_at(&self, address: LinkAddress) -> Option<&UnwindRule<'a>> {
        self.unwind_tables()?.rule_at(address, |range| self.elf.as_ref()?.bytes_in(range))
    }

    pub(crate) fn kernel_tables(&self) -> &KernelTables {
        self.tables.get_or_init(|| KernelTables::read(self.facts(), self.elf.as_ref(), self.symbols()))
    }

    /// The code of a symbol. One without a size runs to the next symbol.
    pub(crate) fn function_of(&self, symbol: &Symbol<'a>) -> Function<'a> {
        let start = symbol.address;
        let section_end = self.elf.as_ref().and_then(|elf| elf.code_range_at(start)).map(|range| range.end);
        let sized = |symbol: &Symbol<'_>| (symbol.size > 0).then(|| start.plus(symbol.size.into()));
        let end = sized(symbol).or_else(|| self.symbols().at(start).find_map(sized)).or_else(|| {
            // Between two exported symbols there may be any number of unnamed functions.
            let described =
                (!self.has_all_symbols()).then(|| self.unwind_tables()?.function_at(start)).flatten();
            [self.symbols().next_after(start), described.map(|range| range.end)].into_iter().flatten().min()
        });
        let end = [end, section_end]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(LinkAddress(start.0.saturating_add(crate::limits::FUNCTION_SIZE)));
        Function { symbol: Some(*symbol), range: start..end.max(start) }
    }

    pub(crate) fn function_at(&self, address: LinkAddress) -> Option<Function<'a>> {
        let named = self.symbols().containing(address).map(|symbol| self.function_of(symbol));
        let unnamed = || Some(Function { symbol: None, range: self.unwind_tables()?.function_at(address)? });
        named.filter(|function| function.range.contains(&address)).or_else(unnamed)
    }

    pub(crate) fn code_of(&self, function: &Function<'a>) -> Option<&'a [u8]> {
        self.elf
            .as_ref()?
            .bytes_in(&function.range)
            .filter(|_| function.size() <= crate::limits::FUNCTION_SIZE)
    }

    /// Where direct calls enter a function. `None` means that only a symbol list is at hand.
    pub(crate) fn local_entry(&self, function: &Function<'a>) -> Option<LocalEntry> {
        let stated = |symbol: &Symbol<'_>| symbol.other.map(|other| self.arch.local_entry(other));
        // A label at a function's start is the same place, but says nothing of its entries.
        let typed = |label: Symbol<'a>| {
            self.symbols().at(label.address).find(|each| each.kind == SymbolKind::Function).copied()
        };
        let symbol = function.symbol.map(|symbol| {
            if symbol.kind == SymbolKind::Label { typed(symbol).unwrap_or(symbol) } else { symbol }
        });
        match (symbol.as_ref().and_then(stated), &self.elf) {
            (Some(entry), _) => Some(entry),
            (None, Some(elf)) => {
                Some(self.arch.local_entry_in_code(elf.bytes_from(function.range.start).unwrap_or_default()))
            }
            (None, None) => self.facts().kernel.assumed_local_entry.is_none().then_some(LocalEntry::None),
        }
    }

    /// The first instruction that every call of a function runs, as far as is known.
    pub(crate) fn common_entry(&self, function: &Function<'a>) -> LinkAddress {
        let offset = if let Some(LocalEntry::At(offset)) = self.local_entry(function) { offset } else { 0 };
        function.range.start.plus(offset.into())
    }

    /// An address as readelf prints it: in a module, it counts from the start of its section.
    pub(crate) fn shown_address(&self, address: LinkAddress) -> Option<LinkAddress> {
        let base = self.elf.as_ref().filter(|elf| elf.is_relocatable).and_then(|elf| {
            elf.sections
                .iter()
                .filter(|section| section.is_loaded())
                .map(|section| section.address)
                .filter(|&start| start <= address)
                .max()
        });
        (!self.addresses_are_hidden).then(|| LinkAddress(address.since(base.unwrap_or_default())))
    }
}
