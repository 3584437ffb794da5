//! Finds symbols by name.
//!
//! An index costs as much as dozens of searches of the string table. So the first look-ups search
//! the strings, and an index is built only once there have been enough of them to pay for it.

use std::borrow::Cow;
use std::iter::successors;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use elsa::sync::FrozenMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Source, Symbol, SymbolTable};
use crate::base::address::LinkAddress;
use crate::base::name_index::{NameIndex, hash};
use crate::formats::symbols::SymbolKind;
use crate::lang::{
    MANGLED_PREFIXES, Piece, demangle, display_name, is_mangled, last_component, source_name,
};

/// The key of the symbols that cannot be demangled, which may have any name. No other key has a
/// space.
const NOT_DEMANGLED: &str = " ";

/// A table's indexes by name, each built on first use. They hold the positions of symbols.
#[derive(Default)]
pub(super) struct NameIndexes<'a> {
    /// How many look-ups have been made without an index.
    lookups: AtomicUsize,
    /// The results of those look-ups, since one spec asks for its name several times.
    searched: FrozenMap<String, Box<[u32]>>,
    /// By the name without suffixes such as `.isra.0` and `.cold`.
    pub(super) by_source_name: OnceLock<NameIndex<'a>>,
    /// The mangled symbols, by the last component of the demangled name.
    by_last_component: OnceLock<FxHashMap<String, Vec<u32>>>,
    /// The symbols that have a dot in their name, by what comes before it.
    by_stem: OnceLock<FxHashMap<&'a str, Vec<u32>>>,
    function_names: OnceLock<Vec<Cow<'a, str>>>,
}

impl<'a> SymbolTable<'a> {
    /// Returns the symbols that share a name in the source: a function, its clones and its pieces.
    pub(crate) fn family(&self, name: &str) -> Vec<&Symbol<'a>> {
        let name = source_name(name);

        let mut family = if let Some(positions) = self.names.searched.get(name) {
            self.at_positions(positions)
        } else if self.names.by_source_name.get().is_some() || self.deserves_index() {
            let positions = self.name_index().get(name);
            positions.map(|at| self.get(at as usize)).collect()
        } else {
            let found = self.starting_with(name, |next| matches!(next, None | Some(b'.')));
            self.at_positions(self.names.searched.insert(name.into(), found.into()))
        };

        // Both the index, which holds only hashes, and the search can give too many.
        family.retain(|symbol| source_name(symbol.name) == name);
        family
    }

    /// Returns the symbols that have exactly this name.
    pub(crate) fn named(&self, name: &str) -> Vec<&Symbol<'a>> {
        let mut family = self.family(name);
        family.retain(|symbol| symbol.name == name);
        family
    }

    pub(crate) fn address_of(&self, name: &str) -> Option<LinkAddress> {
        self.named(name).first().map(|symbol| symbol.address)
    }

    /// Returns the symbols whose name is this one, a dot, and anything after that.
    pub(crate) fn with_any_suffix(&self, name: &str) -> Vec<&Symbol<'a>> {
        let index = self.names.by_stem.get_or_init(|| self.index_stems());

        match index.get(name) {
            Some(positions) => self.at_positions(positions),
            None => Vec::new(),
        }
    }

    /// Returns the code symbols of C++ and Rust that a name may mean, and perhaps many more.
    pub(crate) fn mangled_like(&self, name: &str) -> Vec<&Symbol<'a>> {
        if !self.deserves_index() {
            let positions = MANGLED_PREFIXES.map(|prefix| self.starting_with(prefix, |_| true));
            let mut mangled = self.at_positions(&positions.concat());
            mangled.retain(|symbol| symbol.is_code());
            return mangled;
        }

        let index = &self.names.by_last_component;
        let index = index.get_or_init(|| self.index_last_components());
        [last_component_key(name).as_str(), NOT_DEMANGLED]
            .into_iter()
            .filter_map(|key| index.get(key))
            .flat_map(|positions| self.at_positions(positions))
            .collect()
    }

    /// Returns the code symbols whose name starts with some text.
    pub(crate) fn code_starting_with(&self, start: &str) -> Vec<&Symbol<'a>> {
        let Some(source) = &self.source else {
            return self
                .code()
                .filter(|symbol| symbol.name.starts_with(start))
                .collect();
        };

        // A short text is all over the string table, so a search of that would be slower than a
        // look at the first bytes of each name.
        let strings = source.strings();
        let mut symbols = Vec::new();
        for (position, key) in self.keys.all().take(self.keys.code.len()).enumerate() {
            let name = strings.get(key.name as usize..).unwrap_or_default();
            if name.starts_with(start.as_bytes()) {
                symbols.push(self.get(position));
            }
        }
        symbols
    }

    /// Returns the names by which people know the functions.
    pub(crate) fn function_names(&self) -> &[Cow<'a, str>] {
        self.names.function_names.get_or_init(|| {
            self.code()
                .filter(|symbol| symbol.kind != SymbolKind::Stub && symbol.piece() == Piece::Whole)
                .map(|symbol| display_name(symbol.name))
                .collect()
        })
    }

    fn at_positions(&self, positions: &[u32]) -> Vec<&Symbol<'a>> {
        positions
            .iter()
            .map(|&position| self.get(position as usize))
            .collect()
    }

    /// Counts a look-up, and says whether there have been enough to pay for an index. A single spec
    /// never builds one.
    fn deserves_index(&self) -> bool {
        const SEARCHES_BEFORE_INDEX: usize = 32;

        // Past the limit the counter is only read, so that threads do not contend for it.
        let lookups = &self.names.lookups;
        lookups.load(Ordering::Relaxed) > SEARCHES_BEFORE_INDEX
            || lookups.fetch_add(1, Ordering::Relaxed) == SEARCHES_BEFORE_INDEX
    }

    pub(super) fn name_index(&self) -> &NameIndex<'a> {
        let hash_of = |name| hash(source_name(name));

        self.names
            .by_source_name
            .get_or_init(|| match &self.source {
                // This reads the names alone, so that no symbols are made.
                Some(source) => {
                    let hashes = self.keys.all().map(|key| hash_of(source.name(key)));
                    NameIndex::new(hashes.zip(0..))
                }
                None => {
                    let hashes = self.all().map(|symbol| hash_of(symbol.name));
                    NameIndex::new(hashes.zip(0..))
                }
            })
    }

    fn index_stems(&self) -> FxHashMap<&'a str, Vec<u32>> {
        let mut index = FxHashMap::<_, Vec<_>>::default();

        for (position, symbol) in (0..).zip(self.all()) {
            if let Some((stem, _)) = symbol.name.split_once('.') {
                index.entry(stem).or_default().push(position);
            }
        }
        index
    }

    fn index_last_components(&self) -> FxHashMap<String, Vec<u32>> {
        let mut index = FxHashMap::<_, Vec<_>>::default();

        for (position, symbol) in (0..).zip(self.code()) {
            if is_mangled(symbol.name) {
                let key = match demangle(source_name(symbol.name)) {
                    Cow::Owned(name) => last_component_key(&name),
                    Cow::Borrowed(_) => NOT_DEMANGLED.into(),
                };
                index.entry(key).or_default().push(position);
            }
        }
        index
    }

    /// Finds the positions of the symbols whose name starts with `prefix`. `may_follow` tests the
    /// next byte of the name, which is `None` at its end.
    fn starting_with(&self, prefix: &str, may_follow: impl Fn(Option<&u8>) -> bool) -> Vec<u32> {
        if let Some(source) = &self.source {
            return self.named_at(&occurrences(source, prefix, may_follow));
        }

        let mut positions = Vec::new();
        for (position, symbol) in (0..).zip(self.all()) {
            let next = symbol.name.as_bytes().get(prefix.len());
            if may_follow(next) && symbol.name.starts_with(prefix) {
                positions.push(position);
            }
        }
        positions
    }

    /// Finds the positions of the symbols whose name is at one of some offsets in the string table.
    fn named_at(&self, offsets: &FxHashSet<u32>) -> Vec<u32> {
        let (Some(&lowest), Some(&highest)) = (offsets.iter().min(), offsets.iter().max()) else {
            return Vec::new();
        };

        // The range is tested first, since that is cheaper than hashing. `for_each` is quicker than
        // a loop over the two chained lists of keys.
        let mut positions = Vec::new();
        self.keys.all().enumerate().for_each(|(position, key)| {
            if (lowest..=highest).contains(&key.name) && offsets.contains(&key.name) {
                positions.push(position as u32);
            }
        });
        positions
    }
}

/// Finds each offset in the string table at which a name that starts with `prefix` could begin.
///
/// The linker stores one name as the tail of another, so every occurrence counts, even one that
/// overlaps another.
fn occurrences(
    source: &Source<'_>,
    prefix: &str,
    may_follow: impl Fn(Option<&u8>) -> bool,
) -> FxHashSet<u32> {
    let strings = source.strings();
    let terminator = source.terminator();
    let finder = memchr::memmem::Finder::new(prefix);
    let find_from = |start: usize| Some(start + finder.find(strings.get(start..)?)?);

    let mut offsets = FxHashSet::default();
    for offset in successors(find_from(0), |&previous| find_from(previous + 1)) {
        let next = strings.get(offset + prefix.len());
        if may_follow(next.filter(|&&byte| byte != terminator)) {
            offsets.insert(offset as u32);
        }
    }
    offsets
}

/// Spaces are dropped, so that `operator ()` and `operator()` are the same.
fn last_component_key(name: &str) -> String {
    last_component(name).replace(' ', "")
}
