//! Symbol tables, wherever they come from: ELF, a symbol list, a kernel image or a Go program.

mod from_elf;
mod go;
mod language;
mod list;
mod markers;
mod pieces;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use go::GoTable;
pub(crate) use language::{NameQuery, demangle, is_mangled, last_component, without_parameters};
pub(crate) use list::SymbolList;
pub(crate) use markers::{Marker, markers};
pub(crate) use pieces::{Piece, source_name};
use rustc_hash::FxHashMap;

use crate::address::LinkAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a str,
    pub(crate) address: LinkAddress,
    /// Zero where it is not known.
    pub(crate) size: u32,
    pub(crate) kind: SymbolKind,
    pub(crate) is_global: bool,
    /// ELF's `st_other`, where the table has it.
    pub(crate) other: Option<u8>,
    pub(crate) origin: Origin<'a>,
}

/// In the order in which they are preferred as the name of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SymbolKind {
    Function,
    /// `STT_GNU_IFUNC`: its address is that of a resolver, which picks the real function.
    Indirect,
    /// A call stub that the linker made.
    Stub,
    /// A place in assembly that has no type.
    Label,
    Data,
    ThreadLocal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin<'a> {
    Unknown,
    /// The source file of a local symbol.
    File(&'a str),
    Version {
        name: &'a str,
        is_default: bool,
    },
    /// The module of a symbol in a list.
    Module(&'a str),
}

impl<'a> Symbol<'a> {
    pub(crate) fn new(name: &'a str, address: LinkAddress, kind: SymbolKind) -> Self {
        Self { name, address, size: 0, kind, is_global: false, other: None, origin: Origin::Unknown }
    }

    /// A symbol as `nm` and kallsyms describe it, by a letter.
    pub(crate) fn from_letter(name: &'a str, address: LinkAddress, letter: u8) -> Self {
        let kind = if b"tTwW".contains(&letter) { SymbolKind::Function } else { SymbolKind::Data };
        Self { is_global: letter.is_ascii_uppercase(), ..Self::new(name, address, kind) }
    }

    pub(crate) fn is_code(&self) -> bool {
        self.kind < SymbolKind::Data
    }

    pub(crate) fn module(&self) -> Option<&'a str> {
        if let Origin::Module(name) = self.origin { Some(name) } else { None }
    }

    pub(crate) fn piece(&self) -> Piece {
        Piece::of(self.name)
    }

    /// Whether a linker script made it, to mark where some kind of code starts or ends.
    pub(crate) fn is_boundary(&self) -> bool {
        const NAMES: &[&str] =
            &["_text", "_stext", "_etext", "etext", "_sinittext", "_einittext", "__head_end", "__init_begin"];
        let marks_range = || {
            ["_text_start", "_text_end", "_thunk_start", "_thunk_end"]
                .iter()
                .any(|end| self.name.ends_with(end))
        };
        self.size == 0 && (NAMES.contains(&self.name) || (self.name.starts_with("__") && marks_range()))
    }

    /// Among the names of one address, the least is the one that people know.
    fn obscurity(&self) -> impl Ord + use<'a> {
        let underscores = self.name.bytes().take_while(|&byte| byte == b'_').count();
        let is_old = matches!(self.origin, Origin::Version { is_default: false, .. });
        (
            self.is_boundary(),
            self.kind,
            self.size == 0,
            !self.is_global,
            is_old,
            underscores,
            self.name.len(),
            self.name,
        )
    }
}

#[derive(Default)]
pub(crate) struct SymbolTable<'a> {
    /// In order of address.
    code: Vec<Symbol<'a>>,
    data: Vec<Symbol<'a>>,
    lookups: AtomicUsize,
    by_last_component: OnceLock<FxHashMap<String, Vec<u32>>>,
    by_source_name: OnceLock<FxHashMap<&'a str, Vec<u32>>>,
}

impl<'a> SymbolTable<'a> {
    pub(crate) fn new(symbols: impl IntoIterator<Item = Symbol<'a>>) -> Self {
        let (mut code, data): (Vec<_>, _) = symbols.into_iter().partition(Symbol::is_code);
        // A linker leaves long runs in order, which the stable sort makes use of.
        code.sort_by_key(|symbol| symbol.address);
        Self { code, data, ..Self::default() }
    }

    pub(crate) fn code(&self) -> &[Symbol<'a>] {
        &self.code
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Symbol<'a>> {
        self.code.iter().chain(&self.data)
    }

    /// Whether enough names have been looked up to pay for an index. A single spec never builds one.
    fn deserves_index(&self) -> bool {
        const SCANS_BEFORE_INDEX: usize = 32;
        self.lookups.load(Ordering::Relaxed) > SCANS_BEFORE_INDEX
            || self.lookups.fetch_add(1, Ordering::Relaxed) == SCANS_BEFORE_INDEX
    }

    /// The code symbols of C++ and Rust that a name may mean.
    pub(crate) fn mangled_like(&self, name: &str) -> Vec<&Symbol<'a>> {
        let mangled = || (0u32..).zip(&self.code).filter(|(_, symbol)| is_mangled(symbol.name));
        if !self.deserves_index() {
            return mangled().map(|(_, symbol)| symbol).collect();
        }
        let key = |name: &str| last_component(name).replace(' ', "");
        let index = self.by_last_component.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<_>>::default();
            mangled().for_each(|(at, symbol)| {
                index.entry(key(&demangle(source_name(symbol.name)))).or_default().push(at)
            });
            index
        });
        index.get(&key(name)).into_iter().flatten().map(|&at| &self.code[at as usize]).collect()
    }

    /// The symbols that have the same name in the source: a function, its clones and its pieces.
    pub(crate) fn family(&self, name: &str) -> Vec<&Symbol<'a>> {
        let name = source_name(name);
        if !self.deserves_index() {
            // The length and one byte rule out nearly every name.
            let may_be = |other: &str| {
                other.len() >= name.len() && matches!(other.as_bytes().get(name.len()), None | Some(b'.'))
            };
            return self
                .all()
                .filter(|symbol| {
                    may_be(symbol.name) && symbol.name.starts_with(name) && source_name(symbol.name) == name
                })
                .collect();
        }
        let index = self.by_source_name.get_or_init(|| {
            let mut index =
                FxHashMap::<_, Vec<_>>::with_capacity_and_hasher(self.code.len(), Default::default());
            for (position, symbol) in (0..).zip(self.all()) {
                index.entry(source_name(symbol.name)).or_default().push(position);
            }
            index
        });
        let get =
            |&at: &u32| self.code.get(at as usize).or_else(|| self.data.get(at as usize - self.code.len()));
        index.get(name).into_iter().flatten().filter_map(get).collect()
    }

    pub(crate) fn named(&self, name: &str) -> Vec<&Symbol<'a>> {
        let mut family = self.family(name);
        family.retain(|symbol| symbol.name == name);
        family
    }

    pub(crate) fn address_of(&self, name: &str) -> Option<LinkAddress> {
        self.named(name).first().map(|symbol| symbol.address)
    }

    /// The code symbols at or before an address, the nearest first.
    pub(crate) fn up_to(&self, address: LinkAddress) -> impl Iterator<Item = &Symbol<'a>> {
        self.code[..self.code.partition_point(|symbol| symbol.address <= address)].iter().rev()
    }

    pub(crate) fn at(&self, address: LinkAddress) -> impl Iterator<Item = &Symbol<'a>> {
        self.up_to(address).take_while(move |symbol| symbol.address == address)
    }

    /// The best name among the code symbols at exactly this address.
    pub(crate) fn best_at(&self, address: LinkAddress) -> Option<&Symbol<'a>> {
        Self::best_of(self.at(address))
    }

    pub(crate) fn best_of<'s>(symbols: impl Iterator<Item = &'s Symbol<'a>>) -> Option<&'s Symbol<'a>> {
        symbols.reduce(|best, other| if other.obscurity() < best.obscurity() { other } else { best })
    }

    /// The address of the first code symbol after an address.
    pub(crate) fn next_after(&self, address: LinkAddress) -> Option<LinkAddress> {
        self.code
            .get(self.code.partition_point(|symbol| symbol.address <= address))
            .map(|symbol| symbol.address)
    }

    /// From the nearest symbol at or before an address to the next one, as the kernel measures.
    pub(crate) fn span_around(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        Some(self.up_to(address).next()?.address..self.next_after(address).unwrap_or(LinkAddress(u64::MAX)))
    }

    /// The code symbol that holds an address. One with a size wins over the labels inside it, and
    /// one without runs to the next symbol.
    pub(crate) fn containing(&self, address: LinkAddress) -> Option<&Symbol<'a>> {
        const LABELS_IN_ONE_FUNCTION: usize = 64;
        let covers = |symbol: &&Symbol<'a>| address.since(symbol.address) < symbol.size.into();
        match self.up_to(address).take(LABELS_IN_ONE_FUNCTION).find(covers) {
            Some(sized) => Self::best_of(self.at(sized.address).filter(covers)),
            None => self.best_at(self.up_to(address).next()?.address).filter(|symbol| symbol.size == 0),
        }
    }
}
