//! Tells a kernel's variables from its code, where their type letters do not.
//!
//! x86 keeps kexec's relocate_kernel() in `.data`, since it only ever runs as a copy. That marks
//! the whole section as executable, so kallsyms and `nm` give every variable the letter of code.

use std::ops::{Range, RangeInclusive};

use crate::base::address::LinkAddress;

/// Where a kernel's variables are.
pub(super) struct KernelData {
    section: RangeInclusive<LinkAddress>,
    kexec_code: Option<Range<LinkAddress>>,
}

impl KernelData {
    /// Returns `None` if the table has no symbols of data, as without CONFIG_KALLSYMS_ALL.
    pub(super) fn find(address_of: impl Fn(&str) -> Option<LinkAddress>) -> Option<Self> {
        let section = address_of("_sdata")?..=address_of("_edata")?;
        let kexec_code = address_of("__relocate_kernel_start")
            .and_then(|start| Some(start..address_of("__relocate_kernel_end")?));

        Some(Self {
            section,
            kexec_code,
        })
    }

    pub(super) fn contains(&self, address: LinkAddress) -> bool {
        let kexec_code = self.kexec_code.as_ref();
        self.section.contains(&address) && !kexec_code.is_some_and(|code| code.contains(&address))
    }
}
