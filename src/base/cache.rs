//! The cache on disk, which keeps what is slow to derive from a file, such as an expanded kernel.
//!
//! Each entry is one file, named after its key. It holds the key, a hash of the content, and the
//! content. `store.rs` makes the keys.
//!
//! Entries are in classes by size, and one only ever evicts others of its class. So the results of
//! a thousand searches, which are quick to repeat, cannot push out a kernel, which is not.
//!
//! The cache must never change an answer or fail a command, so every error here is only a miss. We
//! often run as root, so nothing is read that another user could have written.

use std::fs::{DirBuilder, DirEntry, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, geteuid, getrlimit};
use twox_hash::XxHash3_128;

use super::limits::{CACHE_SIZE, KIB, MIB};
use super::threads::side_by_side;

/// The size of the key and the hash that come before an entry's content.
pub(super) const HEADER_SIZE: usize = 2 * size_of::<u128>();

/// The length of an entry's file name, which is its key in hexadecimal.
const NAME_LENGTH: usize = 32;

/// The largest entry that is written, so that no single one pushes out all the others.
const MAX_ENTRY_SIZE: u64 = CACHE_SIZE / 2;

/// The largest entries of [`Class::Tiny`] and of [`Class::Small`].
const MAX_TINY_SIZE: u64 = 32 * KIB;
const MAX_SMALL_SIZE: u64 = 512 * KIB;

/// How many entries each of those two classes holds.
const ENTRIES_PER_CLASS: u64 = 256;

/// How many entries one run writes in each of them. A glob can make thousands, which would only
/// evict each other.
const WRITES_PER_RUN: u64 = 64;

/// The bytes that are left for [`Class::Large`].
const LARGE_ROOM: u64 = CACHE_SIZE - ENTRIES_PER_CLASS * (MAX_TINY_SIZE + MAX_SMALL_SIZE);

/// From this size on, hashing takes much longer than starting a thread.
const MIN_HASHED_IN_HALVES: usize = 4 * MIB as usize;

/// An entry's mtime says when it was last used. To spare writes, it is updated only this often.
const TOUCH_INTERVAL: Duration = Duration::from_secs(60 * 60);

const PRIVATE_DIRECTORY_MODE: u32 = 0o700;
const PRIVATE_FILE_MODE: u32 = 0o600;

/// The hash of everything that an entry was derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(pub(super) u128);

/// The entries that compete for the same room. What is larger took longer to derive.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Such as the result of a search for one name.
    Tiny,
    /// Such as an expanded module, or the name index of a library.
    Small,
    /// Such as an expanded kernel, or its symbols.
    Large,
}

impl Class {
    fn of(size: u64) -> Self {
        if size <= MAX_TINY_SIZE {
            Self::Tiny
        } else if size <= MAX_SMALL_SIZE {
            Self::Small
        } else {
            Self::Large
        }
    }

    /// How much of its class's room an entry takes. Large ones count in bytes, others in entries.
    fn weight(self, size: u64) -> u64 {
        match self {
            Self::Tiny | Self::Small => 1,
            Self::Large => size,
        }
    }
}

#[derive(Debug)]
pub(super) struct Cache {
    directory: PathBuf,
    /// How many entries of each class this run has been asked to write.
    tiny_writes: AtomicU64,
    small_writes: AtomicU64,
}

impl Cache {
    /// The directory need not exist. It is made when the first entry is written.
    pub(super) fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            tiny_writes: AtomicU64::new(0),
            small_writes: AtomicU64::new(0),
        }
    }

    fn path(&self, key: Key) -> PathBuf {
        self.directory.join(format!("{:0NAME_LENGTH$x}", key.0))
    }

    /// Opens the entry for a key, if there is one that we can trust. The caller must still check
    /// its bytes with [`is_sound`].
    pub(super) fn open(&self, key: Key) -> Option<File> {
        if !is_ours(&self.directory.metadata().ok()?) {
            return None;
        }

        // Neither wait on a FIFO nor follow a link that has taken the entry's place.
        let file = File::options()
            .read(true)
            .custom_flags((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits() as i32)
            .open(self.path(key))
            .ok()?;
        let metadata = file.metadata().ok()?;
        if !metadata.is_file() || !is_ours(&metadata) {
            return None;
        }

        let last_used = metadata.modified().ok()?;
        if last_used.elapsed().is_ok_and(|age| age > TOUCH_INTERVAL) {
            // If this fails, the entry is only evicted sooner.
            _ = file.set_modified(SystemTime::now());
        }
        Some(file)
    }

    /// Writes an entry, unless it is too large or one too many, or the directory is not ours.
    ///
    /// Other processes see either the whole entry or none, since it is renamed into place.
    pub(super) fn write(&self, key: Key, content: &[u8]) -> io::Result<()> {
        let size = (HEADER_SIZE + content.len()) as u64;
        if !self.may_write(size) {
            return Ok(());
        }

        DirBuilder::new()
            .recursive(true)
            .mode(PRIVATE_DIRECTORY_MODE)
            .create(&self.directory)?;
        if !self.make_room(size)? {
            return Ok(());
        }

        let path = self.path(key);
        let thread_id = rustix::thread::gettid().as_raw_nonzero();
        let temporary = path.with_extension(thread_id.to_string());
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(PRIVATE_FILE_MODE)
            .open(&temporary)?;

        let mut finish = || {
            file.write_all(&header(key, content))?;
            file.write_all(content)?;
            std::fs::rename(&temporary, &path)
        };
        let result = finish();
        if result.is_err() {
            // If this fails too, a later eviction removes the file.
            _ = std::fs::remove_file(&temporary);
        }
        result
    }

    /// Evicts what a new entry needs. Returns false if this run has written enough of its class.
    fn make_room(&self, size: u64) -> io::Result<bool> {
        let class = Class::of(size);
        let writes = match class {
            Class::Tiny => &self.tiny_writes,
            Class::Small => &self.small_writes,
            Class::Large => {
                evict(&self.directory, class, LARGE_ROOM - size)?;
                return Ok(true);
            }
        };

        // To list the directory takes longer than a search, so it is done once for all writes.
        let earlier_writes = writes.fetch_add(1, Ordering::Relaxed);
        if earlier_writes == 0 {
            evict(&self.directory, class, ENTRIES_PER_CLASS - WRITES_PER_RUN)?;
        }
        Ok(earlier_writes < WRITES_PER_RUN)
    }

    fn may_write(&self, size: u64) -> bool {
        // A write past RLIMIT_FSIZE would kill the process with SIGXFSZ.
        let file_size_limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        if size > MAX_ENTRY_SIZE || size > file_size_limit {
            return false;
        }

        // Under sudo, HOME may be another user's, and root must leave no directories there.
        let mut ancestors = self.directory.ancestors();
        let nearest_existing = ancestors.find_map(|path| path.metadata().ok());
        nearest_existing.is_some_and(|metadata| is_ours(&metadata))
    }
}

/// Whether we own a file or directory, and nobody else can write to it.
fn is_ours(metadata: &Metadata) -> bool {
    let others_write = (Mode::WGRP | Mode::WOTH).bits();
    metadata.uid() == geteuid().as_raw() && metadata.mode() & others_write == 0
}

/// The hash for keys and checksums. It is half of a warm look-up in a boot image, so a large input
/// is shared between two threads.
pub(super) fn hash(bytes: &[u8]) -> u128 {
    if bytes.len() < MIN_HASHED_IN_HALVES {
        return XxHash3_128::oneshot(bytes);
    }

    let (front, back) = bytes.split_at(bytes.len() / 2);
    let halves = side_by_side(
        || XxHash3_128::oneshot(front),
        || XxHash3_128::oneshot(back),
    );
    XxHash3_128::oneshot(&[halves.0.to_le_bytes(), halves.1.to_le_bytes()].concat())
}

fn header(key: Key, content: &[u8]) -> Vec<u8> {
    let checksum = hash(content);
    [key.0.to_le_bytes(), checksum.to_le_bytes()].concat()
}

/// Whether the bytes of a file are the whole and undamaged entry for this key.
pub(super) fn is_sound(key: Key, entry: &[u8]) -> bool {
    match entry.split_at_checked(HEADER_SIZE) {
        Some((stored_header, content)) => stored_header == header(key, content),
        None => false,
    }
}

/// An entry that might be evicted. These sort by their last use.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StoredEntry {
    last_used: SystemTime,
    size: u64,
    path: PathBuf,
}

impl StoredEntry {
    /// Returns `None` for a file that is not named like an entry or its temporary file.
    fn describe(file: &DirEntry) -> Option<Self> {
        let path = file.path();
        let name = path.file_stem()?.to_str()?;
        if name.len() != NAME_LENGTH || u128::from_str_radix(name, 16).is_err() {
            return None;
        }

        let metadata = file.metadata().ok()?;
        Some(Self {
            last_used: metadata.modified().ok()?,
            size: metadata.len(),
            path,
        })
    }
}

/// Removes the least recently used entries of a class, until the rest weigh at most `room`.
fn evict(directory: &Path, class: Class, mut room: u64) -> io::Result<()> {
    // Another process may be evicting too, so a file that has gone is no error here or below.
    let files = std::fs::read_dir(directory)?.flatten();
    let mut entries: Vec<_> = files
        .filter_map(|file| StoredEntry::describe(&file))
        .filter(|entry| Class::of(entry.size) == class)
        .collect();
    entries.sort_unstable();

    for entry in entries.iter().rev() {
        let weight = class.weight(entry.size);
        if weight <= room {
            room -= weight;
        } else {
            _ = std::fs::remove_file(&entry.path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn private_directory() -> tempfile::TempDir {
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(PRIVATE_DIRECTORY_MODE))
            .tempdir()
            .unwrap()
    }

    #[test]
    fn many_cheap_entries_evict_only_each_other() {
        let home = private_directory();
        let new_run = || Cache::new(home.path().into());
        let entry_count = || std::fs::read_dir(home.path()).unwrap().count() as u64;

        let dear = [(Key(1), MAX_TINY_SIZE), (Key(2), MAX_SMALL_SIZE)];
        for (key, size) in dear {
            new_run().write(key, &vec![0; size as usize]).unwrap();
            let oldest = SystemTime::UNIX_EPOCH;
            new_run().open(key).unwrap().set_modified(oldest).unwrap();
        }

        for run in 1..=6 {
            let cache = new_run();
            for search in 0..1100 {
                cache
                    .write(Key((run << 32 | search).into()), b"unit")
                    .unwrap();
            }
            assert_eq!(
                entry_count(),
                2 + ENTRIES_PER_CLASS.min(run * WRITES_PER_RUN)
            );
        }

        assert!(dear.iter().all(|&(key, _)| new_run().open(key).is_some()));
    }

    #[test]
    fn damage_shows_in_either_half_of_a_large_entry() {
        let content = vec![7; MIN_HASHED_IN_HALVES + 1];
        let entry = [header(Key(1), &content), content].concat();
        assert!(is_sound(Key(1), &entry));

        for position in [HEADER_SIZE, entry.len() - 1] {
            let mut damaged = entry.clone();
            damaged[position] = 0;
            assert!(!is_sound(Key(1), &damaged));
        }
    }

    #[test]
    fn an_entry_is_read_only_while_it_is_whole_and_ours_alone() {
        let home = private_directory();
        let cache = Cache::new(home.path().join("a/b"));
        cache.write(Key(1), b"content").unwrap();

        let entry = std::fs::read(cache.path(Key(1))).unwrap();
        assert!(is_sound(Key(1), &entry));
        assert!(!is_sound(Key(2), &entry));
        assert!(!is_sound(Key(1), &entry[..entry.len() - 1]));

        for path in [cache.path(Key(1)), cache.directory.clone()] {
            for (mode, is_read) in [(0o720, false), (0o700, true)] {
                std::fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
                assert_eq!(cache.open(Key(1)).is_some(), is_read);
            }
        }
    }

    #[test]
    fn the_oldest_entries_go_first_and_other_files_never() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::new(home.path().into());
        let paths = [
            cache.path(Key(1)),
            cache.path(Key(2)),
            home.path().join("notes"),
        ];
        for (path, age) in paths.iter().zip([20, 10, 30]) {
            let last_used = SystemTime::now() - Duration::from_secs(age);
            File::create(path).unwrap().set_modified(last_used).unwrap();
        }

        evict(home.path(), Class::Tiny, 1).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
    }
}
