//! What /proc says about processes and threads.
//!
//! A process can end at any moment, so a file that cannot be read here means that it has gone.

use rustc_hash::FxHashMap;

use crate::base::error::{Error, Result};

/// What `/proc/self/ns/pid` links to outside any container. The number is `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: &str = "pid:[4026531836]";

/// The same for `/proc/self/ns/cgroup`. The number is `PROC_CGROUP_INIT_INO`.
const INITIAL_CGROUP_NAMESPACE: &str = "cgroup:[4026531835]";

/// The id that every CPU's idle task has. /proc does not have it.
pub(super) const IDLE_TASK: u32 = 0;

/// What ftrace calls a thread whose name it does not know.
pub(super) const UNKNOWN_NAME: &str = "<...>";

/// Whether the ids that we see are the ones that tracefs uses.
pub(crate) fn in_initial_pid_namespace() -> bool {
    match std::fs::read_link("/proc/self/ns/pid") {
        Ok(namespace) => namespace.as_os_str() == INITIAL_PID_NAMESPACE,
        // A kernel without CONFIG_PID_NS has no such link, and only one namespace.
        Err(_) => true,
    }
}

/// ftrace takes and gives only the ids of the initial namespace.
pub(super) fn require_initial_pid_namespace(what: &str) -> Result<()> {
    if in_initial_pid_namespace() {
        return Ok(());
    }

    Err(Error::tracefs(format!(
        "tracefs cannot follow {what} from inside a PID namespace, since it knows only the host's \
         ids; run on the host, or in a container that has --pid=host"
    )))
}

/// Whether the paths of cgroups that we see are the ones that tracepoints give.
pub(super) fn in_initial_cgroup_namespace() -> bool {
    match std::fs::read_link("/proc/self/ns/cgroup") {
        Ok(namespace) => namespace.as_os_str() == INITIAL_CGROUP_NAMESPACE,
        Err(_) => true,
    }
}

/// A process and its present descendants, but for this process and what it has started.
pub(super) fn family_of(ancestor: u32) -> Vec<u32> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for process in processes() {
        if process != std::process::id()
            && let Some(parent) = id_in_status(process, "PPid:")
        {
            children.entry(parent).or_default().push(process);
        }
    }

    let mut family = vec![ancestor];
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family
}

/// The id of every process.
pub(crate) fn processes() -> Vec<u32> {
    ids_in("/proc")
}

/// The ids of a process's threads. There are none if it does not exist.
pub(crate) fn threads_of(process: u32) -> Vec<u32> {
    ids_in(&format!("/proc/{process}/task"))
}

/// The ids of this process's threads.
pub(super) fn own_threads() -> Vec<u32> {
    ids_in("/proc/self/task")
}

/// The entries of a directory whose names are numbers.
fn ids_in(directory: &str) -> Vec<u32> {
    let Ok(entries) = std::fs::read_dir(directory) else {
        return Vec::new();
    };

    entries
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Whether a thread exists, even as a zombie.
pub(super) fn exists(thread: u32) -> bool {
    std::path::Path::new(&format!("/proc/{thread}")).exists()
}

/// Whether a process exists, and is not a zombie.
pub(super) fn is_alive(process: u32) -> bool {
    let Ok(stat) = std::fs::read(format!("/proc/{process}/stat")) else {
        return false;
    };

    // The state follows the name, which is in brackets and may itself contain some.
    let after_name = stat.rsplit(|&byte| byte == b')').next();
    !after_name.is_some_and(|rest| rest.starts_with(b" Z"))
}

/// How many threads are running or could run, including this one.
pub(super) fn runnable_threads() -> Option<u64> {
    // The line is like `0.20 0.18 0.12 RUNNABLE/TOTAL 11206`.
    let line = std::fs::read_to_string("/proc/loadavg").ok()?;
    let (before_slash, _) = line.split_once('/')?;
    before_slash.rsplit(' ').next()?.parse().ok()
}

/// The process that a thread belongs to.
pub(super) fn process_of(thread: u32) -> Option<u32> {
    if thread == IDLE_TASK {
        return Some(IDLE_TASK);
    }
    id_in_status(thread, "Tgid:")
}

fn id_in_status(thread: u32, label: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;

    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
}

/// The path of a thread's cgroup in the v2 hierarchy.
pub(super) fn cgroup_of(thread: u32) -> Option<String> {
    if thread == IDLE_TASK {
        return Some("/".into());
    }

    let lines = std::fs::read(format!("/proc/{thread}/cgroup")).ok()?;
    let lines = String::from_utf8_lossy(&lines);
    let path = lines.lines().find_map(|line| line.strip_prefix("0::"))?;

    // A zombie may outlast its cgroup.
    Some(path.strip_suffix(" (deleted)").unwrap_or(path).into())
}

/// Whether a thread's program can be read, and is a 64-bit ELF file.
pub(super) fn runs_elf64(thread: u32) -> bool {
    /// `ELFMAG`, and then `ELFCLASS64`.
    const START: [u8; 5] = *b"\x7fELF\x02";

    let mut start = [0; START.len()];
    let read = std::fs::File::open(format!("/proc/{thread}/exe"))
        .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && start == START
}

/// A thread's comm. The idle task and an unknown thread are named as ftrace names them.
pub(super) fn name_of(thread: u32) -> String {
    match std::fs::read(format!("/proc/{thread}/comm")) {
        Ok(line) => {
            let name = line.strip_suffix(b"\n").unwrap_or(&line);
            String::from_utf8_lossy(name).into()
        }
        Err(_) if thread == IDLE_TASK => "<idle>".into(),
        Err(_) => UNKNOWN_NAME.into(),
    }
}
