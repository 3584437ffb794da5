//! One kernel, module, program or library.
//!
//! Opening a file reads only its headers. Each index (symbols, DWARF, unwind tables and so on) is
//! built when it is first needed, and then kept.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::callers::BranchIndex;
use super::module_layout::LoadedSection;
use crate::arch::{Arch, Facts};
use crate::base::address::LinkAddress;
use crate::base::finding::Finding;
use crate::base::table::Table;
use crate::debuginfo::dwarf::Dwarf;
use crate::debuginfo::locate::{DebugSearch, Locator};
use crate::event::Mechanism;
use crate::formats::cfi::UnwindTables;
use crate::formats::elf::Elf;
use crate::formats::symbols::{Pclntab, SymbolTable};
use crate::kernel::{self, KernelTables, SideJumps};
use crate::lang::cpp::EXCEPTION_SYMBOLS;
use crate::lang::go;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role<'a> {
    /// A program or a library.
    Program,
    Kernel,
    /// The kernel module of this name.
    Module(&'a str),
}

pub(crate) struct Binary<'a> {
    pub(crate) arch: &'static dyn Arch,
    pub(crate) role: Role<'a>,
    /// Whether it takes kprobes or uprobes.
    pub(crate) mechanism: Mechanism,
    /// The absolute path by which the host opens it.
    pub(crate) path: PathBuf,
    /// If another file has taken that path, a link in /proc that still leads to this one.
    pub(super) old_file: Option<PathBuf>,
    /// This is `None` for a symbol list.
    pub(crate) elf: Option<Elf<'a>>,
    /// Whether its addresses are made up, because its symbol list showed them all as zero.
    pub(crate) addresses_are_hidden: bool,
    /// Finds the files that go with it: debug info, sources and modules.
    pub(crate) locator: Arc<Locator>,

    // The lazy indexes.
    pub(super) debug: OnceLock<DebugSearch<'a>>,
    pub(super) symbols: OnceLock<SymbolTable<'a>>,
    pub(super) branches: OnceLock<Option<BranchIndex>>,
    pub(super) module_layout: OnceLock<Vec<LoadedSection>>,
    pub(super) unwind: OnceLock<Option<UnwindTables<'a>>>,
    pub(super) dwarf: OnceLock<Result<Dwarf<'a>, Finding>>,
    pclntab: OnceLock<Option<Pclntab<'a>>>,
    tables: OnceLock<KernelTables>,
    side_jumps: OnceLock<SideJumps>,
    release: OnceLock<Option<&'a str>>,
    uses_exceptions: OnceLock<bool>,
}

impl<'a> Binary<'a> {
    pub(super) fn new(
        locator: Arc<Locator>,
        path: PathBuf,
        arch: &'static dyn Arch,
        role: Role<'a>,
        elf: Option<Elf<'a>>,
    ) -> Self {
        let mechanism = match role {
            Role::Program => Mechanism::Uprobe,
            Role::Kernel | Role::Module(_) => Mechanism::Kprobe,
        };

        Self {
            arch,
            role,
            mechanism,
            path,
            old_file: None,
            elf,
            addresses_are_hidden: false,
            locator,
            debug: OnceLock::new(),
            symbols: OnceLock::new(),
            branches: OnceLock::new(),
            module_layout: OnceLock::new(),
            unwind: OnceLock::new(),
            dwarf: OnceLock::new(),
            pclntab: OnceLock::new(),
            tables: OnceLock::new(),
            side_jumps: OnceLock::new(),
            release: OnceLock::new(),
            uses_exceptions: OnceLock::new(),
        }
    }

    pub(crate) fn facts(&self) -> &'static Facts {
        self.arch.facts()
    }

    /// Whether a machine can run it. x86-64 runs the programs of i386, but not its modules.
    pub(crate) fn runs_on(&self, machine: &Facts) -> bool {
        match self.role {
            Role::Program => machine.runs_programs_of(self.facts()),
            _ => machine == self.facts(),
        }
    }

    /// Its name, if it is a module.
    pub(crate) fn module(&self) -> Option<&'a str> {
        match self.role {
            Role::Module(name) => Some(name),
            Role::Program | Role::Kernel => None,
        }
    }

    /// The path that a uprobe must name.
    pub(crate) fn probed_path(&self) -> &PathBuf {
        self.old_file.as_ref().unwrap_or(&self.path)
    }

    /// The last component of its path, for messages.
    pub(crate) fn file_name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub(super) fn build_id(&self) -> Option<&[u8]> {
        self.elf.as_ref()?.build_id()
    }

    /// The release of the kernel that it is, or that it was built for, as `uname -r` prints it.
    pub(crate) fn release(&self) -> Option<&'a str> {
        if self.role == Role::Program {
            return None;
        }

        let elf = self.elf.as_ref()?;
        *self.release.get_or_init(|| kernel::release(elf))
    }

    /// The content of a section, unless that is missing, empty or unreadable.
    pub(super) fn section_bytes(&self, name: &str) -> Option<&'a [u8]> {
        let bytes = self.elf.as_ref()?.section_data(name).ok()?;
        if bytes.is_empty() { None } else { Some(bytes) }
    }

    /// The bytes at some addresses, if the file has them.
    pub(crate) fn bytes_in(&self, range: &Range<LinkAddress>) -> Option<&'a [u8]> {
        self.elf.as_ref()?.bytes_in(range)
    }

    /// The bounds of the executable section that holds an address.
    pub(crate) fn code_range_at(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        self.elf.as_ref()?.code_range_at(address)
    }

    pub(crate) fn symbols(&self) -> &SymbolTable<'a> {
        self.symbols.get_or_init(|| self.read_symbols())
    }

    /// Reads `.symtab`, here or in the debug file, or else the best substitute for it.
    fn read_symbols(&self) -> SymbolTable<'a> {
        let elf = self.elf.as_ref();
        let with_symtab = self.file_with(Elf::has_symtab);

        // A stripped Go program still has the table that its runtime uses for tracebacks.
        if with_symtab.is_none()
            && let Some(pclntab) = self.pclntab()
        {
            let exported = SymbolTable::from_elf(None, elf);
            return SymbolTable::new(exported.all().chain(&pclntab.functions).copied());
        }

        match (self.role, with_symtab) {
            (Role::Program, _) => SymbolTable::from_elf(with_symtab, elf),
            // If kallsyms cannot be read either, `Target::open` refuses the empty table.
            (Role::Kernel, None) => elf.and_then(kernel::embedded_symbols).unwrap_or_default(),
            _ => SymbolTable::from_elf(with_symtab, None),
        }
    }

    /// How many symbols the kernel's kallsyms table has. A symbol list stands for that table.
    pub(crate) fn kallsyms(&self) -> Table<usize> {
        let Some(elf) = &self.elf else {
            return Table::Read(self.symbols().len());
        };
        if self.role != Role::Kernel {
            return Table::Absent;
        }

        match kernel::find_kallsyms(elf) {
            Some((_, addresses)) => Table::Read(addresses.len()),
            // Only a kernel with CONFIG_KALLSYMS has this function.
            None if self.symbols().address_of("kallsyms_lookup").is_none() => Table::Absent,
            None => {
                Table::Unreadable("it is damaged, or has a layout that this version does not know")
            }
        }
    }

    /// Whether its symbols include the local ones. A stripped program has only those it exports.
    pub(crate) fn has_all_symbols(&self) -> bool {
        self.role != Role::Program
            || self.file_with(Elf::has_symtab).is_some()
            || self.has_go_code()
    }

    /// Whether it throws or catches C++ exceptions. If so, one may pass through any function.
    pub(crate) fn uses_exceptions(&self) -> bool {
        let Some(elf) = &self.elf else {
            return false;
        };

        *self.uses_exceptions.get_or_init(|| {
            let mut symbols = elf.dynamic().symbols.iter();
            symbols.any(|each| {
                EXCEPTION_SYMBOLS
                    .iter()
                    .any(|name| each.symbol.is_named(name))
            })
        })
    }

    /// The Go runtime's table of functions.
    pub(super) fn pclntab(&self) -> Option<&Pclntab<'a>> {
        let read = || match &self.elf {
            Some(elf) if self.role == Role::Program && Pclntab::is_go(elf) => {
                Some(Pclntab::read(elf))
            }
            _ => None,
        };

        self.pclntab.get_or_init(read).as_ref()
    }

    pub(crate) fn has_go_code(&self) -> bool {
        self.pclntab().is_some()
    }

    /// Whether a Go function has its arguments, its results and its goroutine in registers.
    pub(crate) fn has_go_register_abi(&self, function: &super::Function<'a>) -> bool {
        let Some(pclntab) = self.pclntab() else {
            return false;
        };

        if go::is_abi0(&function.name()) {
            return false;
        }

        // The linker drops the sign from a small program. But it marks the functions of the older
        // convention in `.symtab` only if the newer one is in use.
        let mut names = pclntab.functions.iter().map(|each| each.name);
        names.any(|name| name == go::REGISTER_ABI_SIGN)
            || self.symbols().code().any(|symbol| go::is_abi0(symbol.name))
    }

    /// Whether an address is in Go code. A cgo program has C code too. If the bounds of the Go code
    /// are unknown, all of it counts as Go, whose rules are the stricter ones.
    pub(crate) fn is_go_code(&self, address: LinkAddress) -> bool {
        let Some(pclntab) = self.pclntab() else {
            return false;
        };

        pclntab.text().is_none_or(|text| text.contains(&address))
    }

    /// The kprobe blacklist, the ftrace sites and the tables of code that the kernel patches.
    pub(crate) fn kernel_tables(&self) -> &KernelTables {
        self.tables
            .get_or_init(|| KernelTables::read(self.facts(), self.elf.as_ref(), self.symbols()))
    }

    /// Where the kernel's jump labels, alternatives and exception fixups lead.
    pub(crate) fn side_jumps(&self) -> &SideJumps {
        self.side_jumps
            .get_or_init(|| SideJumps::read(self.facts(), self.elf.as_ref(), self.symbols()))
    }

    /// An address as readelf prints it. In a module, it counts from the start of its section.
    pub(crate) fn shown_address(&self, address: LinkAddress) -> Option<LinkAddress> {
        if self.addresses_are_hidden {
            return None;
        }
        let Some(module) = self.elf.as_ref().filter(|elf| elf.is_relocatable) else {
            return Some(address);
        };

        let section_start = module
            .sections
            .iter()
            .filter(|section| section.is_loaded() && section.address <= address)
            .map(|section| section.address)
            .max();
        Some(LinkAddress(
            address.since(section_start.unwrap_or_default()),
        ))
    }
}
