//! Finds symbols by address and by name.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use elsa::sync::FrozenMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Symbol;
use super::from_elf::{Key, LazySymtab, exported, with_version};
use crate::base::address::LinkAddress;
use crate::formats::elf::Elf;
use crate::lang::{demangle, is_mangled, last_component, source_name};

/// How many symbols are made at a time.
const CHUNK: usize = 64;

/// A kernel has 200,000 symbols and one spec needs a handful, so they are made only when touched.
#[derive(Default)]
pub(crate) struct SymbolTable<'a> {
    /// Those of code, in order of address.
    code: Vec<Key>,
    data: Vec<Key>,
    /// The symbols of both lists of keys, one after the other.
    chunks: Vec<OnceLock<Vec<Symbol<'a>>>>,
    /// Without it, every chunk is there from the start.
    source: Option<LazySymtab<'a>>,
    lookups: AtomicUsize,
    /// The results of the searches that are made until there is an index. One spec repeats its name.
    searched: FrozenMap<String, Box<[u32]>>,
    by_last_component: OnceLock<FxHashMap<String, Vec<u32>>>,
    by_source_name: OnceLock<FxHashMap<&'a str, Vec<u32>>>,
}

impl<'a> SymbolTable<'a> {
    /// Joins the `.symtab` of `full` with the loader's symbols of `loaded`, which have the versions.
    pub(crate) fn from_elf(full: Option<&Elf<'a>>, loaded: Option<&Elf<'a>>) -> Self {
        let exported: Vec<_> = loaded.into_iter().flat_map(exported).collect();
        let Some((listed, code, data)) = full.map(LazySymtab::read) else { return Self::new(exported) };
        if exported.is_empty() && listed.has_plain_names() {
            return Self::deferred(listed, code, data);
        }
        let known: FxHashSet<_> = exported.iter().map(|symbol| (symbol.address, symbol.name)).collect();
        let all = code.iter().chain(&data).map(|key| with_version(listed.symbol(key.index)));
        Self::new(
            all.filter(|symbol| !known.contains(&(symbol.address, symbol.name)))
                .chain(exported.iter().copied()),
        )
    }

    pub(crate) fn new(symbols: impl IntoIterator<Item = Symbol<'a>>) -> Self {
        let (mut code, data): (Vec<_>, Vec<_>) = symbols.into_iter().partition(Symbol::is_code);
        code.sort_by_key(|symbol| symbol.address);
        let keys = |symbols: &[Symbol<'a>]| {
            symbols.iter().map(|symbol| Key { address: symbol.address, index: 0, name: 0 }).collect()
        };
        let table = Self { code: keys(&code), data: keys(&data), ..Self::default() };
        code.extend(data);
        Self { chunks: code.chunks(CHUNK).map(|chunk| chunk.to_vec().into()).collect(), ..table }
    }

    fn deferred(source: LazySymtab<'a>, mut code: Vec<Key>, data: Vec<Key>) -> Self {
        code.sort_unstable_by_key(|key| key.address);
        let chunks = vec![OnceLock::new(); (code.len() + data.len()).div_ceil(CHUNK)];
        Self { code, data, chunks, source: Some(source), ..Self::default() }
    }

    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.code.iter().chain(&self.data)
    }

    fn get(&self, position: usize) -> &Symbol<'a> {
        let make = || {
            let keys = self.keys().skip(position - position % CHUNK).take(CHUNK);
            keys.filter_map(|key| Some(self.source.as_ref()?.symbol(key.index))).collect()
        };
        &self.chunks[position / CHUNK].get_or_init(make)[position % CHUNK]
    }

    /// The code symbols, in order of address.
    pub(crate) fn code(&self) -> impl ExactSizeIterator<Item = &Symbol<'a>> {
        (0..self.code.len()).map(|position| self.get(position))
    }

    /// About `count` code symbols that pass a test, from all over the table.
    pub(crate) fn sample(
        &self,
        count: usize,
        passes: impl Fn(&Symbol<'a>) -> bool,
    ) -> impl Iterator<Item = &Symbol<'a>> {
        let (total, step) = (self.code.len(), self.code.len() / count + 1);
        (0..total).step_by(step).filter_map(move |first| {
            (first..total.min(first + step)).map(|position| self.get(position)).find(|symbol| passes(symbol))
        })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Symbol<'a>> {
        (0..self.code.len() + self.data.len()).map(|position| self.get(position))
    }

    /// The symbols that a linker script may have made, and others that have no size.
    pub(crate) fn linker_symbols(&self) -> Vec<Symbol<'a>> {
        match &self.source {
            Some(source) => source.linker_symbols.iter().map(|&index| source.symbol(index)).collect(),
            None => self
                .all()
                .filter(|symbol| symbol.size == 0 && symbol.name.starts_with('_'))
                .copied()
                .collect(),
        }
    }

    /// The positions of the symbols whose name starts so, and goes on in a way that `may_follow` accepts.
    fn starting_with(&self, start: &str, may_follow: impl Fn(Option<&u8>) -> bool) -> Vec<u32> {
        let Some(strings) = self.source.as_ref().map(LazySymtab::strings) else {
            let fits = |name: &str| may_follow(name.as_bytes().get(start.len())) && name.starts_with(start);
            return (0..)
                .zip(self.all())
                .filter(|(_, symbol)| fits(symbol.name))
                .map(|(position, _)| position)
                .collect();
        };
        // A name may be the tail of another, so any occurrence counts, and two may overlap.
        let finder = memchr::memmem::Finder::new(start);
        let next = |from: usize| Some(from + finder.find(strings.get(from..)?)?);
        let hits = std::iter::successors(next(0), |&at| next(at + 1))
            .filter(|at| may_follow(strings.get(at + start.len()).filter(|&&byte| byte != 0)));
        let hits: Vec<_> = hits.map(|at| at as u32).collect();
        let mut found = Vec::new();
        if !hits.is_empty() {
            let matching = self.keys().enumerate().filter(|(_, key)| hits.binary_search(&key.name).is_ok());
            matching.for_each(|(position, _)| found.push(position as u32));
        }
        found
    }

    /// Whether enough names have been looked up to pay for an index. A single spec never builds one.
    fn deserves_index(&self) -> bool {
        const SCANS_BEFORE_INDEX: usize = 32;
        self.lookups.load(Ordering::Relaxed) > SCANS_BEFORE_INDEX
            || self.lookups.fetch_add(1, Ordering::Relaxed) == SCANS_BEFORE_INDEX
    }

    /// The code symbols of C++ and Rust that a name may mean.
    pub(crate) fn mangled_like(&self, name: &str) -> Vec<&Symbol<'a>> {
        if !self.deserves_index() {
            let mut mangled = self.at_positions(Some(
                &crate::lang::MANGLED_PREFIXES.map(|prefix| self.starting_with(prefix, |_| true)).concat(),
            ));
            mangled.retain(|symbol| symbol.is_code());
            return mangled;
        }
        let key = |name: &str| last_component(name).replace(' ', "");
        let index = self.by_last_component.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<_>>::default();
            for (position, symbol) in (0..).zip(self.code()).filter(|(_, symbol)| is_mangled(symbol.name)) {
                index.entry(key(&demangle(source_name(symbol.name)))).or_default().push(position);
            }
            index
        });
        self.at_positions(index.get(&key(name)).map(Vec::as_slice))
    }

    fn at_positions(&self, positions: Option<&[u32]>) -> Vec<&Symbol<'a>> {
        positions.into_iter().flatten().map(|&position| self.get(position as usize)).collect()
    }

    /// The symbols that have the same name in the source: a function, its clones and its pieces.
    pub(crate) fn family(&self, name: &str) -> Vec<&Symbol<'a>> {
        let name = source_name(name);
        let searched = self.by_source_name.get().is_none().then(|| self.searched.get(name)).flatten();
        if searched.is_some() || !self.deserves_index() {
            let search = || self.starting_with(name, |next| matches!(next, None | Some(b'.'))).into();
            let mut family = self
                .at_positions(Some(searched.unwrap_or_else(|| self.searched.insert(name.into(), search()))));
            family.retain(|symbol| source_name(symbol.name) == name);
            return family;
        }
        let index = self.by_source_name.get_or_init(|| {
            let mut index = FxHashMap::<_, Vec<_>>::with_capacity_and_hasher(
                self.code.len() + self.data.len(),
                Default::default(),
            );
            for (position, symbol) in (0..).zip(self.all()) {
                index.entry(source_name(symbol.name)).or_default().push(position);
            }
            index
        });
        self.at_positions(index.get(name).map(Vec::as_slice))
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
        (0..self.code.partition_point(|key| key.address <= address)).rev().map(|position| self.get(position))
    }

    pub(crate) fn at(&self, address: LinkAddress) -> impl Iterator<Item = &Symbol<'a>> {
        self.up_to(address).take_while(move |symbol| symbol.address == address)
    }

    /// The best name among the code symbols at exactly this address.
    pub(crate) fn best_at(&self, address: LinkAddress) -> Option<&Symbol<'a>> {
        Self::best_of(self.at(address))
    }

    pub(crate) fn best_of<'s>(symbols: impl Iterator<Item = &'s Symbol<'a>>) -> Option<&'s Symbol<'a>> {
        symbols.reduce(|best, other| if other.alias_rank() < best.alias_rank() { other } else { best })
    }

    /// The address of the first code symbol after an address.
    pub(crate) fn next_after(&self, address: LinkAddress) -> Option<LinkAddress> {
        self.code.get(self.code.partition_point(|key| key.address <= address)).map(|key| key.address)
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
