//! The [`Store`], which owns the bytes that everything else borrows.
//!
//! Parsers keep plain slices of mapped files and of decompressed data. The store only ever grows
//! and never moves what it holds, so it can hand out such slices through a shared reference, on any
//! thread, and they live as long as it does.
//!
//! The store is also the way to the cache on disk. An entry's key is a hash of this program's own
//! file, of the kind of entry, and of the bytes from which it was derived.

use std::borrow::Cow;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elsa::sync::FrozenMap;
use memmap2::Mmap;
use twox_hash::XxHash3_128;

use super::cache::{self, Cache, Key};
use super::files::map;
pub(crate) use super::files::{open_regular, open_stream, read_limited, read_regular};
use crate::base::error::{Error, Result};
use crate::base::limits::{self, GIB, KIB, MIB};

/// Up to this size, all of a source is hashed for a key. A larger one is sampled, since hashing a
/// whole vmlinux takes longer than the look-up that the cache is meant to speed up.
const MAX_FULLY_HASHED: usize = 32 * MIB as usize;
const SAMPLE_COUNT: usize = 64;
const SAMPLE_SIZE: usize = 4 * KIB as usize;

/// Compressed data that is smaller than this is expanded each time, and not cached.
const MIN_CACHED_PACKED_SIZE: usize = 32 * KIB as usize;

/// Keeps mapped files and decompressed data alive for as long as anything refers to them.
///
/// Make one, and pass it to each function that opens a file. It holds no file descriptor.
#[derive(Default)]
pub struct Store {
    mappings: boxcar::Vec<Mmap>,
    buffers: boxcar::Vec<Vec<u8>>,
    /// Where each mapped file and each cached expansion is in memory.
    regions: boxcar::Vec<Region>,
    /// The hashes that have been computed of parts of those regions, by address and length.
    digests: FrozenMap<(usize, usize), Box<u128>>,
    /// The cache, and the stamp of the program that is running.
    cache: Option<(Cache, Stamp)>,
}

/// Bytes that the store holds, and whose origin it knows.
struct Region {
    addresses: Range<usize>,
    stamp: Stamp,
}

/// A few words that change whenever some content does, and are much cheaper to get than its hash.
#[derive(Clone, Copy)]
struct Stamp([u64; 5]);

impl Stamp {
    /// It uses the ctime, since unlike the mtime, no program can set that.
    fn of_file(metadata: &Metadata) -> Self {
        Self([
            metadata.dev(),
            metadata.ino(),
            metadata.len(),
            metadata.ctime() as u64,
            metadata.ctime_nsec() as u64,
        ])
    }

    /// Decompressed data is identified by the key of its cache entry.
    fn of_expansion(key: Key) -> Self {
        Self([key.0 as u64, (key.0 >> u64::BITS) as u64, 0, 0, 0])
    }
}

/// The kinds of entry in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Derived {
    /// Decompressed data.
    Expansion,
    /// An index from the name of every function to the DWARF units that have it.
    NameIndex,
    /// The DWARF units in which a search found one name.
    UnitsOfName,
    /// The DWARF units that have code of one function.
    UnitsOfFunction,
    /// The DWARF units that have the definition of one symbol.
    UnitsOfDefinition,
    /// The DWARF units that use one source file.
    UnitsOfFile,
    /// A symbol table, sorted and with its index.
    Symbols,
}

impl Store {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store that keeps what is slow to derive in a directory, for later runs. The cache
    /// never changes an answer.
    pub fn with_cache(directory: impl Into<PathBuf>) -> Self {
        // Another build of this code may derive other things, so each build has its own entries.
        // If we cannot tell which build this is, we do without the cache.
        let Ok(program) = std::fs::metadata("/proc/self/exe") else {
            return Self::default();
        };

        Self {
            cache: Some((Cache::new(directory.into()), Stamp::of_file(&program))),
            ..Self::default()
        }
    }

    /// The content of a regular file. It is mapped if that is possible, and otherwise read.
    pub(crate) fn load(&self, path: &Path) -> Result<&[u8]> {
        let (file, size) = open_regular(path)?;
        if size > limits::FILE_SIZE {
            let limit = limits::FILE_SIZE / GIB;
            let problem = format!("is larger than the limit of {limit} GiB");
            return Err(Error::file(path, problem));
        }

        if size > 0
            && let Ok(mapping) = map(&file)
            && let Ok(metadata) = file.metadata()
        {
            let bytes = self.keep_mapping(mapping);
            self.add_region(bytes, Stamp::of_file(&metadata));
            return Ok(bytes);
        }

        // Files in /proc and /sys cannot be mapped, and many claim to be empty.
        Ok(self.keep(read_limited(file, path)?))
    }

    /// Takes ownership of some bytes, and lends them for as long as the store lives.
    pub(crate) fn keep(&self, bytes: Vec<u8>) -> &[u8] {
        let index = self.buffers.push(bytes);
        &self.buffers[index]
    }

    pub(crate) fn keep_text(&self, text: String) -> &str {
        // The bytes come from a String, so the conversion cannot fail.
        str::from_utf8(self.keep(text.into_bytes())).unwrap_or_default()
    }

    pub(crate) fn keep_cow<'a>(&'a self, text: Cow<'a, str>) -> &'a str {
        match text {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.keep_text(text),
        }
    }

    /// The bytes as text. They are only copied if they are not UTF-8, to replace the bad ones.
    pub(crate) fn text<'a>(&'a self, bytes: &'a [u8]) -> &'a str {
        match str::from_utf8(bytes) {
            Ok(text) => text,
            Err(_) => self.keep_cow(String::from_utf8_lossy(bytes)),
        }
    }

    fn keep_mapping(&self, mapping: Mmap) -> &[u8] {
        let index = self.mappings.push(mapping);
        &self.mappings[index]
    }

    fn add_region(&self, bytes: &[u8], stamp: Stamp) {
        let start = bytes.as_ptr().addr();
        self.regions.push(Region {
            addresses: start..start + bytes.len(),
            stamp,
        });
    }
}

/// The cache on disk.
impl Store {
    /// What an earlier run has derived from the same sources, if the cache still has it.
    pub(crate) fn recall(&self, kind: Derived, sources: &[&[u8]]) -> Option<&[u8]> {
        let (cache, key) = self.key(kind, sources)?;
        self.read_entry(cache, key)
    }

    /// Saves what has been derived from some sources. Without a cache, `content` is not called.
    pub(crate) fn remember(
        &self,
        kind: Derived,
        sources: &[&[u8]],
        content: impl FnOnce() -> Vec<u8>,
    ) {
        if let Some((cache, key)) = self.key(kind, sources) {
            // If the write fails, the next run only has to derive it again.
            _ = cache.write(key, &content());
        }
    }

    /// The expansion of some compressed bytes: from the cache, or else by calling `expand`.
    pub(crate) fn expanded(
        &self,
        packed: &[u8],
        expand: impl FnOnce() -> Result<Vec<u8>, String>,
    ) -> Result<&[u8], String> {
        if packed.len() < MIN_CACHED_PACKED_SIZE {
            return Ok(self.keep(expand()?));
        }
        let Some((cache, key)) = self.key(Derived::Expansion, &[packed]) else {
            return Ok(self.keep(expand()?));
        };

        let expanded = match self.read_entry(cache, key) {
            Some(cached) => cached,
            None => {
                let expanded = self.keep(expand()?);
                // If the write fails, the next run only has to expand it again.
                _ = cache.write(key, expanded);
                expanded
            }
        };

        self.add_region(expanded, Stamp::of_expansion(key));
        Ok(expanded)
    }

    /// The content of an entry. One that is missing, unreadable or damaged is a miss.
    fn read_entry(&self, cache: &Cache, key: Key) -> Option<&[u8]> {
        let mapping = map(&cache.open(key)?).ok()?;
        if !cache::is_sound(key, &mapping) {
            return None;
        }

        Some(&self.keep_mapping(mapping)[cache::HEADER_SIZE..])
    }

    /// The cache, and the key in it for what is derived from the sources. `None` means no cache.
    fn key(&self, kind: Derived, sources: &[&[u8]]) -> Option<(&Cache, Key)> {
        let (cache, program) = self.cache.as_ref()?;

        let mut material = Vec::new();
        for word in program.0 {
            material.extend(word.to_le_bytes());
        }
        material.push(kind as u8);
        for source in sources {
            material.extend(self.digest(source).to_le_bytes());
        }

        Some((cache, Key(XxHash3_128::oneshot(&material))))
    }

    /// A hash that identifies some bytes.
    fn digest(&self, source: &[u8]) -> u128 {
        let address = source.as_ptr().addr();
        let mut regions = self.regions.iter().map(|(_, region)| region);

        // Bytes outside our regions may be freed, so their address does not identify them.
        let Some(region) = regions.find(|region| region.addresses.contains(&address)) else {
            return XxHash3_128::oneshot(source);
        };

        let span = (address, source.len());
        if let Some(known) = self.digests.get(&span) {
            return *known;
        }

        let digest = if source.len() <= MAX_FULLY_HASHED {
            cache::hash(source)
        } else {
            region.sampled_digest(source)
        };
        *self.digests.insert(span, Box::new(digest))
    }
}

impl Region {
    /// Hashes evenly spaced samples of a large part of this region. The stamp, and the part's
    /// position, stand for the bytes between the samples.
    fn sampled_digest(&self, part: &[u8]) -> u128 {
        let mut hasher = XxHash3_128::new();
        for word in self.stamp.0 {
            hasher.write(&word.to_le_bytes());
        }

        let offset = part.as_ptr().addr() - self.addresses.start;
        hasher.write(&offset.to_le_bytes());
        hasher.write(&part.len().to_le_bytes());

        for chunk in part.chunks(part.len() / SAMPLE_COUNT) {
            hasher.write(&chunk[..chunk.len().min(SAMPLE_SIZE)]);
        }
        hasher.finish_128()
    }
}
