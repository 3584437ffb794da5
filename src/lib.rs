//! x
#![allow(dead_code, unused_imports)]
mod address; mod bytes; mod cfi; mod compress; mod elf; mod error; mod fetch; mod finding; mod glob; mod kernel; mod limits; mod locate; mod spec; mod store; mod symbols; mod text; mod types;
mod dwarf; mod target;
mod resolve; mod check; mod arguments;
