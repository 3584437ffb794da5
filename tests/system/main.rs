//! Real kernels, libraries and compilers, against independent oracles. `tests/run` gets them.

#[path = "../support/mod.rs"]
mod support;

mod cache;
mod clang_kernels;
mod completion;
mod damaged_notes;
mod debug_files;
mod exactness;
mod go_stacks;
mod hardening;
mod kernel_dwarf;
mod kernel_tables;
mod kernels;
mod layouts;
mod made_up_logs;
mod messages;
mod module_layout;
mod other_options;
mod packages;
mod pitfalls;
mod programs;
mod sites;
mod system_calls;
mod timelines;
mod unified_images;
