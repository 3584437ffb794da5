//! What is special to kernels: boot images, their own tables, their configuration and BTF.

mod btf;
mod config;
mod image;
mod kallsyms;
mod running;
mod tables;

pub(crate) use btf::Btf;
pub(crate) use config::Config;
pub(crate) use image::{is_boot_image, module_info, release, unpack_boot_image};
#[cfg(any(test, fuzzing))]
pub(crate) use kallsyms::decode_kallsyms;
pub(crate) use kallsyms::embedded_symbols;
pub(crate) use running::Running;
pub(crate) use tables::{KernelTables, Patch};
