//! What the test programs share.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod damage;
pub mod oracle;
pub mod recording;
pub mod saved;
pub mod toolchain;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const PROBEADDR: &str = env!("CARGO_BIN_EXE_probeaddr");

/// Whether the sampled tests are to take all of their cases, which CI has no time for.
pub fn is_full_run() -> bool {
    std::env::var_os("PROBEADDR_FULL").is_some()
}

/// What a command did.
#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// Checks that it failed with this status, printed no result, and said all of these things.
    #[track_caller]
    pub fn fails(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(
            (self.status, self.stdout.as_str()),
            (status, ""),
            "{self:#?}"
        );
        self.says(phrases)
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(
                self.stderr.contains(phrase),
                "no `{phrase}` in: {}",
                self.stderr
            );
        }
        self
    }

    pub fn lines(&self) -> Vec<&str> {
        self.stdout.lines().collect()
    }

    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| {
                serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
            })
            .collect()
    }
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: &[u8]) -> Run {
    let started = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = started
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; tests/run installs it"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Run {
        status: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

#[track_caller]
pub fn run(program: impl AsRef<OsStr>, arguments: &[&str]) -> Run {
    run_with_input(Command::new(program).args(arguments), b"")
}

/// The tool, kept away from the caches and the debug servers of whoever runs the tests.
pub fn command() -> Command {
    let mut command = Command::new(PROBEADDR);
    command.env("HOME", "/nonexistent");
    for name in [
        "XDG_CACHE_HOME",
        "DEBUGINFOD_URLS",
        "DEBUGINFOD_CACHE_PATH",
        "PERF_BUILDID_DIR",
        "LD_LIBRARY_PATH",
    ] {
        command.env_remove(name);
    }
    command
}

pub fn probeaddr(arguments: &[&str]) -> Run {
    run_with_input(command().args(arguments), b"")
}

/// The JSON records of a list of specs, however many sites they have.
pub fn records(file: &str, flags: &[&str], specs: &[impl AsRef<str>]) -> Vec<Value> {
    let list: String = specs
        .iter()
        .map(|spec| format!("{}\n", spec.as_ref()))
        .collect();
    let result = run_with_input(
        command()
            .args(["--format=json", "--max-probes=1000000", "--from=-"])
            .args(flags)
            .arg(file),
        list.as_bytes(),
    );
    assert!(matches!(result.status, 0 | 1), "{result:#?}");
    result.json()
}

/// The record of a spec that has one site.
#[track_caller]
pub fn record(file: &str, flags: &[&str], spec: &str) -> Value {
    let mut all = records(file, flags, &[spec]);
    assert_eq!(all.len(), 1, "{all:#?}");
    all.remove(0)
}

pub fn codes(record: &Value) -> Vec<&str> {
    record["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}

#[track_caller]
pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16)
        .unwrap_or_else(|_| panic!("`{text}` is not hexadecimal"))
}

#[track_caller]
pub fn address(record: &Value) -> u64 {
    hex(record["address"]
        .as_str()
        .unwrap_or_else(|| panic!("no address in {record}")))
}

pub fn text(path: impl AsRef<Path>) -> String {
    path.as_ref().to_str().unwrap().into()
}

/// A file of the checkout.
pub fn in_checkout(path: &str) -> String {
    text(Path::new(env!("CARGO_MANIFEST_DIR")).join(path))
}

/// A directory that is removed when it is dropped.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("probeaddr-")
                .tempdir()
                .unwrap(),
        )
    }

    /// One that only its owner can write, as a cache's must be.
    pub fn private() -> Self {
        let scratch = Self::new();
        std::fs::set_permissions(
            scratch.root(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )
        .unwrap();
        scratch
    }

    /// Leaves the files to be looked at, if `PROBEADDR_KEEP` is set.
    pub fn keep_if_asked(mut self) {
        self.0
            .disable_cleanup(std::env::var_os("PROBEADDR_KEEP").is_some());
    }

    pub fn root(&self) -> String {
        text(self.0.path())
    }

    /// The path of a file in it, whose directory is made.
    pub fn path(&self, name: &str) -> String {
        let path: PathBuf = self.0.path().join(name.trim_start_matches('/'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        text(path)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn copy(&self, from: &str, name: &str) -> String {
        let path = self.path(name);
        std::fs::copy(from, &path).unwrap();
        path
    }
}

/// SplitMix64, so that a seed gives the same cases everywhere.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}
