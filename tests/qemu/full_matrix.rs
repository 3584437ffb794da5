//! The rows of the matrix that CI has no time for. main.rs has the others.
//!
//! This is a program of its own so that CI has no tests to skip.
#![allow(dead_code, reason = "some tests have all their rows in main.rs")]

#[macro_use]
mod matrix;

macro_rules! pick_rows {
    ($test:ident, $in_ci:tt, $in_a_full_run:tt) => {
        tests_of_rows!($test, $in_a_full_run);
    };
}

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod bpftrace;
mod callees;
mod console;
mod cpus;
mod current;
mod embed;
mod errors;
mod firing;
mod forms;
mod guest;
mod initramfs;
mod kernel_profile;
mod labels;
mod landings;
mod life_cycle;
mod logs;
mod profiles;
mod questions;
mod recipes;
mod redis;
mod replay;
mod returns;
mod safety;
mod scopes;
mod shadow_stacks;
mod sharing;
mod stacks;
mod strings;
mod sums;
mod timelines;
mod trees;
mod truth;
mod unwinding;
mod values;
