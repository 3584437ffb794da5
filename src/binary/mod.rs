//! What is to be probed: one binary and, for a kernel, its modules and the running system.
//!
//! A [`Target`] is what the user names. It holds a main [`Binary`], opens further binaries for
//! modules on demand, and has a [`KernelProfile`] of the kernel that will run the probes.
//!
//! `Binary` is defined in `file.rs`. Most other files here add the methods for one subject to it,
//! or to `Target`.

mod btf;
mod call_graph;
mod callers;
mod debug_info;
mod file;
mod flow_graph;
mod for_kernel;
mod function;
mod hidden_edges;
mod kallsyms_names;
mod kernel_info;
mod landing;
mod linkage;
mod live_patches;
mod module_layout;
mod modules;
mod oops_size;
mod open;
mod open_target;
mod parts;
mod profile;
mod stubs;
pub(crate) mod symbolize;
mod unreferenced;
mod unwind_tables;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use btf::NEEDS_KERNEL_BTF;
pub(crate) use call_graph::Reach;
use elsa::sync::FrozenMap;
pub(crate) use file::{Binary, Role};
#[cfg(test)]
pub(crate) use flow_graph::sketch;
pub(crate) use flow_graph::{Direction, ENTRY_NODE, Edge, FlowGraph, Step, loops_to};
pub use for_kernel::ForKernel;
pub(crate) use function::Function;
pub use kernel_info::{FeatureInfo, KernelInfo, TableInfo, TableState};
pub(crate) use landing::Spelling;
pub(crate) use live_patches::Replacement;
pub(crate) use open::Content;
pub(crate) use profile::KernelProfile;
pub use profile::Support;

use crate::Architecture;
use crate::base::finding::Finding;
use crate::base::store::Store;
use crate::base::table::Table;
use crate::debuginfo::locate::Search;
use crate::formats::btf::Btf;
use crate::formats::symbols::SymbolTable;
use crate::kernel::Running;

/// How to open a [`Target`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TargetOptions {
    /// Where to look for its files.
    pub search: Search,
    /// The architecture, for a symbol list that does not show it.
    pub architecture: Option<Architecture>,
    /// Whether the probes are for this machine. If so, the file must be the build that is running.
    pub for_this_machine: bool,
    /// Whether a file that has been replaced since [`Search::pid`] loaded it is read and probed as
    /// that process has it. If not, it is refused.
    pub probes_what_runs: bool,
    /// Where tracefs is, if not in its usual place.
    pub tracefs: Option<PathBuf>,
    /// The kernel that will run the probes. Without it, an answer for a program holds on every
    /// supported kernel.
    pub for_kernel: Option<ForKernel>,
}

/// A kernel, a module, a program, a library or a symbol list, opened for probing.
pub struct Target<'a> {
    pub(crate) store: &'a Store,
    /// The binary that a spec refers to unless it names a module.
    pub(crate) main: Arc<Binary<'a>>,
    /// This machine's kernel, if the probes are for this machine.
    pub(crate) running: Option<Arc<Running<'a>>>,
    pub(crate) profile: KernelProfile<'a>,
    /// Whether the target is the running kernel, and not a file that the user named.
    pub(crate) is_live: bool,
    /// The modules' symbols, if the target is a symbol list.
    listed_modules: Option<SymbolTable<'a>>,
    /// The modules that have been asked for, by name. Failures are remembered too.
    modules: FrozenMap<String, Box<Result<Arc<Binary<'a>>, Finding>>>,
    /// The functions that live patches have replaced.
    replacements: OnceLock<Result<Vec<Replacement>, String>>,
    /// The BTF that has been read, by the name of its module.
    btf: FrozenMap<String, Box<Table<Btf<'a>>>>,
}

impl<'a> Target<'a> {
    /// The architecture, which comes from the file and never from this machine.
    pub fn architecture(&self) -> Architecture {
        Architecture(self.main.arch)
    }

    /// Whether it is a kernel, a module or a symbol list, and not a program or a library.
    pub fn is_kernel(&self) -> bool {
        self.main.role != Role::Program
    }

    /// Whether it is a kernel or a symbol list, and not a module, a program or a library.
    pub fn is_kernel_proper(&self) -> bool {
        self.main.role == Role::Kernel
    }

    /// The file that is read.
    pub fn path(&self) -> &Path {
        &self.main.path
    }

    /// The running kernel, if that is the target.
    pub(crate) fn live(&self) -> Option<&Running<'a>> {
        if self.is_live {
            self.running.as_deref()
        } else {
            None
        }
    }
}
