//! Keeps a tree's uprobes out of x86 processes that have CET shadow stacks on.
//!
//! A uprobe on a `call` is emulated. Before the fix, branch_emulate_op() pushes the return address
//! only on the ordinary stack, so the callee's `ret` faults and the process is killed. A tree has a
//! mark on every call, and a uprobe fires in every process that maps its file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::arch::EMULATED_CALL_FIX;
use crate::base::error::{Error, Result};
use crate::event::{AttachPoint, MarkPlan};
use crate::tracefs::processes;

/// The line of `/proc/PID/status` that arch_proc_pid_thread_features() writes. Only a kernel that
/// offers shadow stacks to programs has it.
const THREAD_FEATURES: &str = "x86_Thread_features:";

/// The variable with which glibc's loader is told to turn shadow stacks on.
const TUNABLES: &str = "GLIBC_TUNABLES";

/// The column of the inode in `/proc/PID/maps`, from 0.
const INODE_COLUMN: usize = 4;

/// Fails if a running process has shadow stacks on, and maps a file that has marks.
pub(in crate::trace) fn check_processes(plans: &[&MarkPlan]) -> Result<()> {
    let inodes = marked_inodes(plans);
    if inodes.is_empty() || !is_kernel_faulty() {
        return Ok(());
    }

    let is_at_risk = |process: &u32| would_be_killed(format!("/proc/{process}").as_ref(), &inodes);
    match processes().into_iter().find(is_at_risk) {
        Some(process) => Err(refusal(&format!("process {process} has"))),
        None => Ok(()),
    }
}

/// Fails if a command's environment, or an argument of `env`, would turn shadow stacks on.
pub(in crate::trace) fn check_command(plans: &[&MarkPlan], command: &Command) -> Result<()> {
    let tunables = match command.get_envs().find(|(name, _)| *name == TUNABLES) {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => std::env::var_os(TUNABLES),
    };

    let mut assigned = command.get_args().filter_map(|argument| {
        let assignment = argument.to_str()?.strip_prefix(TUNABLES)?;
        assignment.strip_prefix('=').map(OsStr::new)
    });

    let is_asked_for = tunables.is_some_and(|value| asks_for_shadow_stacks(&value))
        || assigned.any(asks_for_shadow_stacks);
    if is_asked_for && !marked_inodes(plans).is_empty() && is_kernel_faulty() {
        return Err(refusal(&format!("{TUNABLES} would give the command")));
    }
    Ok(())
}

fn refusal(subject: &str) -> Error {
    Error::tracefs(format!(
        "{subject} CET shadow stacks, and before Linux 7.2 a uprobe on a call kills such a \
         process; run it without SHSTK in {TUNABLES}, or trace its functions without a tree or steps"
    ))
}

/// The files that have marks. Inodes are compared without their devices, since `maps`
/// and stat() disagree about the device on btrfs and overlayfs.
fn marked_inodes(plans: &[&MarkPlan]) -> BTreeSet<u64> {
    let mut paths = BTreeSet::new();
    for mark in plans.iter().flat_map(|plan| &plan.marks) {
        if let AttachPoint::File { path, .. } = &mark.place {
            paths.insert(path);
        }
    }

    let inode = |path: &PathBuf| Some(path.metadata().ok()?.ino());
    paths.into_iter().filter_map(inode).collect()
}

fn is_kernel_faulty() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let build = system.version().to_string_lossy();

    let has_shadow_stacks = read(Path::new("/proc/self/status")).contains(THREAD_FEATURES);
    has_shadow_stacks && !EMULATED_CALL_FIX.is_in(&release, &build)
}

/// `process` is a directory in `/proc`.
fn would_be_killed(process: &Path, inodes: &BTreeSet<u64>) -> bool {
    let status = read(&process.join("status"));
    let features = status
        .lines()
        .find_map(|line| line.strip_prefix(THREAD_FEATURES));
    if !features.is_some_and(|names| names.split_whitespace().any(|name| name == "shstk")) {
        return false;
    }

    let maps = read(&process.join("maps"));
    maps.lines()
        .filter_map(|line| line.split_whitespace().nth(INODE_COLUMN)?.parse().ok())
        .any(|inode: u64| inodes.contains(&inode))
}

/// The value is like `glibc.cpu.hwcaps=IBT,SHSTK:glibc.malloc.check=0`. `-SHSTK` turns them off.
fn asks_for_shadow_stacks(tunables: &OsStr) -> bool {
    tunables
        .to_string_lossy()
        .split(':')
        .filter_map(|tunable| tunable.strip_prefix("glibc.cpu.hwcaps="))
        .flat_map(|features| features.split(','))
        .any(|feature| feature == "SHSTK")
}

/// A process that has ended has no files, and nothing to lose.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_process_with_shadow_stacks_and_a_marked_file_is_at_risk() {
        const MARKED: u64 = 4711;
        let process = tempfile::tempdir().unwrap();

        for (features, inode, expected) in [
            ("shstk wrss ", MARKED, true),
            ("shstk ", MARKED + 1, false),
            ("", MARKED, false),
        ] {
            let status = format!(
                "Name:\tshstk\nx86_Thread_features:\t{features}\n\
                 x86_Thread_features_locked:\tshstk \n"
            );
            let maps = format!("00400000-00401000 r-xp 00000000 fe:00 {inode}    /bin/my app\n");
            std::fs::write(process.path().join("status"), status).unwrap();
            std::fs::write(process.path().join("maps"), maps).unwrap();

            let is_at_risk = would_be_killed(process.path(), &[MARKED].into());
            assert_eq!(is_at_risk, expected, "{features} {inode}");
        }
    }

    #[test]
    fn only_the_tunable_that_turns_them_on_counts() {
        for (tunables, expected) in [
            ("glibc.cpu.hwcaps=SHSTK", true),
            ("glibc.malloc.check=0:glibc.cpu.hwcaps=IBT,SHSTK", true),
            ("glibc.cpu.hwcaps=-SHSTK", false),
            ("glibc.cpu.hwcaps=-AVX2", false),
            ("", false),
        ] {
            assert_eq!(asks_for_shadow_stacks(tunables.as_ref()), expected);
        }
    }
}
