//! `sys_NAME`, on a kernel that has the system call under another name.
//!
//! ppc64le has `sys_execve`, where x86-64 has only `__x64_sys_execve` and aarch64 only
//! `__arm64_sys_execve`. The short name works on all of them, and gives its event the same name. A
//! function that really has the short name, such as `sys_fillrect`, always comes first.

use super::Resolver;
use super::symbols::matching_symbols;
use crate::binary::Role;
use crate::lang::NameQuery;
use crate::probe::spec::{Named, Position};

/// What the kernel's source and its tables of system calls put before a call's name.
const SHORT_PREFIX: &str = "sys_";
/// The same for the function to which SYSCALL_DEFINE() gives the call's body.
const BODY_PREFIX: &str = "__do_sys_";

/// The function that a spec's `sys_NAME` stands for.
pub(crate) struct SystemCall {
    /// The spec's point, with the kernel's name in place of the short one.
    pub(crate) named: Named,
    /// Tells the user of the change.
    pub(crate) note: String,
}

impl Resolver<'_, '_> {
    /// What a point means, if it names a system call by a short name that the kernel lacks.
    pub(crate) fn system_call(&self, named: &Named) -> Option<SystemCall> {
        let call = named.name.strip_prefix(SHORT_PREFIX)?;
        if self.target.main.role != Role::Kernel || named.module.is_some() {
            return None;
        }

        let wrapper = self.wrapper_of(call)?;
        if self.has_function(&named.name) {
            return None;
        }

        // All of a wrapper's code is on the line of SYSCALL_DEFINE().
        let name = match named.position {
            Position::Entry | Position::Offset { .. } => wrapper.clone(),
            Position::Line(_) | Position::Pattern(_) => format!("{BODY_PREFIX}{call}"),
        };

        let mut note = format!("{} is {name} in this kernel", named.name);
        if let Some(successor) = self.successor_of(call, &wrapper) {
            note += &format!("; programs may call {SHORT_PREFIX}{successor} instead");
        }

        let named = Named {
            name,
            ..named.clone()
        };
        Some(SystemCall { named, note })
    }

    /// The entry function of a call, whose name may be a glob.
    fn wrapper_of(&self, call: &str) -> Option<String> {
        let kernel = &self.target.main;
        let prefixes = kernel.facts().kernel.syscall_prefixes.iter();

        prefixes
            .map(|prefix| format!("{prefix}{call}"))
            .find(|wrapper| !matching_symbols(kernel, wrapper).is_empty())
    }

    /// The call that has replaced an old one. What strace shows as `fstat` is `sys_newfstat`, and a
    /// probe on `sys_fstat` would never fire for it.
    fn successor_of(&self, call: &str, wrapper: &str) -> Option<String> {
        let symbols = self.target.main.symbols();
        let prefix = wrapper.strip_suffix(call)?;

        [format!("new{call}"), format!("{call}64")]
            .into_iter()
            .find(|successor| !symbols.named(&format!("{prefix}{successor}")).is_empty())
    }

    /// Whether the kernel or a loaded module has a function of this name, if only an inlined one.
    fn has_function(&self, name: &str) -> bool {
        let kernel = &self.target.main;
        let binaries = self.target.binaries(None, Some(name));

        // A module is listed, or fails to open, only if it has the name.
        let is_in_module = !binaries.is_ok_and(|binaries| binaries.len() == 1);

        // A search for a name that is absent would go on to the mangled names, which is slow.
        let has_symbol = if NameQuery::new(name).is_glob() {
            !matching_symbols(kernel, name).is_empty()
        } else {
            !kernel.symbols().family(name).is_empty()
        };

        is_in_module
            || has_symbol
            || kernel
                .dwarf()
                .is_ok_and(|dwarf| !dwarf.instances(name).is_empty())
    }
}
