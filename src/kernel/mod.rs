//! Reads what only a kernel has: its boot image, its built-in symbol table, its configuration, and
//! the tables by which it decides where a kprobe may go.
//!
//! Most of these have no header and no version, so they are found and checked by their shape.

mod alternatives;
mod config;
mod elf_wrapper;
mod features;
mod finder;
mod image;
mod jump_labels;
mod kallsyms;
mod raw_image;
mod raw_table;
mod running;
mod side_jumps;
mod tables;

pub(crate) use config::Config;
pub(crate) use features::{NEWEST_TESTED, OLDEST_TESTED, README_START, feature_rules};
pub(crate) use finder::ONLY_SYMBOLS;
pub(crate) use image::{
    banners, constants, is_boot_image, is_built_by_gcc, module_info, release, unpack_boot_image,
    without_unified_image,
};
pub(crate) use jump_labels::only_jump_label_to;
#[cfg(any(test, fuzzing))]
pub(crate) use kallsyms::{Surroundings, decode_kallsyms};
pub(crate) use kallsyms::{embedded_symbols, find_kallsyms};
pub(crate) use running::Running;
pub(crate) use side_jumps::SideJumps;
pub(crate) use tables::{KernelTables, Patch};
