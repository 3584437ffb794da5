//! From a spec to a checked definition. The modules are in the order of that work, and each imports
//! only from those before it.

pub(crate) mod spec;

pub(crate) mod resolve;

pub(crate) mod check;

pub(crate) mod arguments;

mod attach;

pub(crate) mod steps;

pub(crate) mod tree;

pub(crate) mod plan;
