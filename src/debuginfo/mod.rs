//! Debug info: where its files are, and what their DWARF says.

pub(crate) mod dwarf;
pub(crate) mod locate;
