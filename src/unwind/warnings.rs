//! Says which of a recording's files were not found, and which may not be the recorded ones.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::End;
use super::files::{File, Files, Kind};
use crate::target::Binary;
use crate::text;

pub(super) fn about_files(files: &Files<'_>, recording: &Path) -> Vec<String> {
    let ended = recording.metadata().ok().filter(|metadata| metadata.is_file());
    let ended = ended.and_then(|metadata| metadata.modified().ok());
    // An inode's number is soon used again, so the file must be older than the recording too.
    let is_untouched = |file: &File<'_>, binary: &Binary<'_>| {
        binary.path.metadata().is_ok_and(|now| {
            Some(now.ino()) == file.inode
                && ended.is_none_or(|ended| now.modified().is_ok_and(|at| at <= ended))
        })
    };
    let (mut missing, mut different, mut unchecked) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut about_kernel = None;
    for (file, found) in files.needed() {
        match (&file.kind, found) {
            (Kind::Kernel { .. }, found) => about_kernel = about_kernel.or_else(|| kernel(files, found)),
            (_, Err(End::MissingFile)) => _ = missing.insert(&file.name),
            (_, Err(End::WrongBuild)) => _ = different.insert(&file.name),
            (Kind::Program(_), Ok(binary)) if file.build_id.is_none() && !is_untouched(file, binary) => {
                unchecked.insert(&file.name);
            }
            _ => {}
        }
    }
    let lists = [
        ("not found", missing),
        ("not used, since the build id is not the recorded one", different),
        (
            "used though they may have changed, since the recording lacks their build ids \
             (perf record --buildid-mmap keeps them)",
            unchecked,
        ),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    lists.map(|(what, names)| format!("{what}: {}", text::list(names, "and"))).chain(about_kernel).collect()
}

fn kernel(files: &Files<'_>, found: Result<&Binary<'_>, End>) -> Option<String> {
    Some(match (found, files.kernel.given.as_deref()) {
        (Ok(used), Some(given)) if used.path != given => format!(
            "{} is not the recorded kernel, so kernel frames are named from {}",
            given.display(),
            used.path.display()
        ),
        (Ok(used), Some(given)) if used.elf.is_none() => format!(
            "kernel frames are named from {}, which has no build id to check; they are wrong if it is another build's",
            given.display()
        ),
        (Ok(_), _) => return None,
        (Err(_), Some(given)) => {
            format!("kernel frames have no names, since {} is another build; give the recorded kernel with -k", given.display())
        }
        (Err(End::WrongBuild), None) => {
            "kernel frames have no names, since the kernel that was found is another build; give the right one with -k".into()
        }
        (Err(_), None) => "kernel frames have no names; give the recorded kernel's vmlinux or kallsyms with -k".into(),
    })
}
