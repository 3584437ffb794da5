//! Finds the BTF of a kernel or a module, in its file or else in `/sys/kernel/btf`.

use super::{Binary, Role, Target};
use crate::arch::Facts;
use crate::base::table::Table;
use crate::formats::btf::Btf;

/// Why a module's BTF cannot be read without the kernel's.
pub(crate) const NEEDS_KERNEL_BTF: &str = "it extends the kernel's, which is not at hand";

/// The key of the kernel's own BTF in the cache. No module has this name.
const KERNEL_KEY: &str = "";

impl<'a> Target<'a> {
    /// The BTF of the kernel or of one of its modules.
    pub(crate) fn btf(&self, binary: &Binary<'a>) -> &Table<Btf<'a>> {
        match binary.role {
            Role::Program => &Table::Absent,
            Role::Kernel => self.kernel_btf(),
            Role::Module(name) => self.cached_btf(name, || self.read_module_btf(binary, name)),
        }
    }

    /// The BTF for the kernel's own events, which a trace of a program may have too.
    pub(crate) fn btf_of_events(&self) -> &Table<Btf<'a>> {
        match self.main.role {
            Role::Program => self.kernel_btf(),
            Role::Kernel | Role::Module(_) => self.btf(&self.main),
        }
    }

    /// The kernel's architecture. A 32-bit program does not have that of the kernel that runs it.
    pub(crate) fn kernel_facts(&self) -> &'static Facts {
        let arch = match (self.main.role, &self.running) {
            (Role::Program, Some(running)) => running.arch(),
            _ => None,
        };
        arch.unwrap_or(self.main.arch).facts()
    }

    fn cached_btf(&self, key: &str, read: impl FnOnce() -> Table<Btf<'a>>) -> &Table<Btf<'a>> {
        match self.btf.get(key) {
            Some(btf) => btf,
            None => self.btf.insert(key.into(), Box::new(read())),
        }
    }

    fn kernel_btf(&self) -> &Table<Btf<'a>> {
        self.cached_btf(KERNEL_KEY, || {
            let image = self.profile.kernel.as_ref();
            let in_image = image.and_then(|image| image.section_bytes(".BTF"));

            match in_image.or_else(|| self.running.as_ref()?.btf("vmlinux")) {
                Some(bytes) => Btf::parse(bytes, None, self.kernel_facts().width).into(),
                None => Table::Absent,
            }
        })
    }

    /// A module has split BTF, whose type ids continue those of a base.
    fn read_module_btf(&self, module: &Binary<'a>, name: &str) -> Table<Btf<'a>> {
        let width = module.facts().width;
        let in_file = module.section_bytes(".BTF");

        // A module may carry a distilled base of its own, and then it can be read alone.
        if let Some(bytes) = in_file
            && let Some(distilled_base) = module.section_bytes(".BTF.base")
        {
            return Btf::parse_distilled(bytes, distilled_base, self.kernel_btf().get(), width)
                .into();
        }

        let Some(bytes) = in_file.or_else(|| self.running.as_ref()?.btf(name)) else {
            return Table::Absent;
        };
        match self.kernel_btf() {
            Table::Read(base) => Btf::parse(bytes, Some(base), width).into(),
            Table::Absent => Table::Unreadable(NEEDS_KERNEL_BTF),
            Table::Unreadable(_) => {
                Table::Unreadable("it extends the kernel's, which is unreadable")
            }
        }
    }
}
