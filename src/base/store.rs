//! Owns the bytes that everything else borrows.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::Mmap;
use rustix::fs::OFlags;

use crate::base::error::{Error, Result};
use crate::base::limits;

/// Keeps mapped files and decompressed data alive for as long as anything refers to them.
///
/// Make one, and pass it to each function that opens a file. It holds no file descriptor.
#[derive(Default)]
pub struct Store {
    mappings: boxcar::Vec<Mmap>,
    buffers: boxcar::Vec<Vec<u8>>,
}

impl Store {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn keep(&self, bytes: Vec<u8>) -> &[u8] {
        &self.buffers[self.buffers.push(bytes)]
    }

    pub(crate) fn keep_text(&self, text: String) -> &str {
        str::from_utf8(self.keep(text.into_bytes())).unwrap_or_default()
    }

    pub(crate) fn keep_cow<'a>(&'a self, text: Cow<'a, str>) -> &'a str {
        match text {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.keep_text(text),
        }
    }

    /// The bytes as text, copied only if they are not UTF-8.
    pub(crate) fn text<'a>(&'a self, bytes: &'a [u8]) -> &'a str {
        str::from_utf8(bytes).unwrap_or_else(|_| self.keep_text(String::from_utf8_lossy(bytes).into_owned()))
    }

    /// The content of a regular file.
    pub(crate) fn load(&self, path: &Path) -> Result<&[u8]> {
        let (file, size) = open_regular(path)?;
        if size > limits::FILE_SIZE {
            return Err(Error::file(
                path,
                format!("is larger than the limit of {} GiB", limits::FILE_SIZE >> 30),
            ));
        }
        // Files in /proc and /sys cannot be mapped, and many claim to be empty.
        match map(&file) {
            Ok(mapping) if size > 0 => Ok(&self.mappings[self.mappings.push(mapping)]),
            _ => Ok(self.keep(read_limited(file, path)?)),
        }
    }
}

#[allow(unsafe_code)]
pub(crate) fn map(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and every parser checks bounds against its fixed length.
    // Like any tool that maps its input, we trust that nobody rewrites the file while we read it.
    unsafe { Mmap::map(file) }
}

/// Unmaps the pages that lie far behind `position`, so that a long recording does not stay
/// resident. `released` is how far that has been done.
#[allow(unsafe_code)]
pub(crate) fn release_behind(mapping: &Mmap, released: &mut usize, position: usize) {
    const STEP: usize = 32 << 20;
    if position.min(mapping.len()) > *released + 3 * STEP {
        // SAFETY: the mapping is a read-only view of a file, so a page that is touched again is
        // read back with the same content.
        _ = unsafe { mapping.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, *released, STEP) };
        *released += STEP;
    }
}

/// Opens a file without waiting for a writer, should it be a FIFO.
fn open(path: &Path) -> Result<File> {
    let opened = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path);
    opened.map_err(|error| Error::unreadable(path, error))
}

/// Opens a regular file, and returns its size too.
pub(crate) fn open_regular(path: &Path) -> Result<(File, u64)> {
    // Look first: merely to open a device can have effects.
    let metadata = std::fs::metadata(path).map_err(|error| Error::unreadable(path, error))?;
    if metadata.is_dir() {
        return Err(Error::file(path, "is a directory; name a file in it"));
    }
    if !metadata.is_file() {
        return Err(Error::file(
            path,
            "is a FIFO, socket or device, not a regular file; save its content to a file",
        ));
    }
    Ok((open(path)?, metadata.len()))
}

/// Reads a small regular file.
pub(crate) fn read_regular(path: &Path) -> Result<Vec<u8>> {
    read_limited(open_regular(path)?.0, path)
}

/// Opens a file, or a pipe that has a writer.
pub(crate) fn open_stream(path: &Path) -> Result<File> {
    let file = open(path)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty()).map_err(|error| Error::unreadable(path, error.into()))?;
    Ok(file)
}

pub(crate) fn read_limited(reader: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader
        .take(limits::TEXT_SIZE + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::unreadable(path, error))?;
    if bytes.len() as u64 > limits::TEXT_SIZE {
        return Err(Error::file(
            path,
            format!("is longer than the limit of {} MiB", limits::TEXT_SIZE >> 20),
        ));
    }
    Ok(bytes)
}
