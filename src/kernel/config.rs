//! A kernel's build configuration.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::compress::Compression;
use crate::store::read_regular;

pub(crate) struct Config {
    /// The options that are `y`, without `CONFIG_`.
    enabled: HashSet<String>,
}

impl Config {
    /// The first of the files that is a kernel's configuration.
    pub(crate) fn read_first(paths: impl IntoIterator<Item = PathBuf>) -> Option<Self> {
        paths.into_iter().find_map(|path| Self::parse(&read_regular(&path).ok()?))
    }

    /// The copy that `CONFIG_IKCONFIG` puts among a kernel's constants.
    pub(crate) fn embedded(constants: &[u8]) -> Option<Self> {
        const MARK: &[u8] = b"IKCFG_ST";
        Self::parse(&constants[memchr::memmem::find(constants, MARK)? + MARK.len()..])
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let expanded =
            Compression::detect(bytes).map(|compression| compression.expand(bytes, None)).transpose().ok()?;
        let text = String::from_utf8(expanded.unwrap_or_else(|| bytes.into())).ok()?;
        let enabled: HashSet<_> = text
            .lines()
            .filter_map(|line| Some(line.strip_prefix("CONFIG_")?.strip_suffix("=y")?.into()))
            .collect();
        (!enabled.is_empty()).then_some(Self { enabled })
    }

    /// Whether `CONFIG_<option>` is `y`.
    pub(crate) fn has(&self, option: &str) -> bool {
        self.enabled.contains(option)
    }
}
