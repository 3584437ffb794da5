//! The rules of languages and of their compilers, a file each. Nothing here reads a binary.

pub(crate) mod c_runtime;
pub(crate) mod clang;
pub(crate) mod cpp;
pub(crate) mod gcc;
pub(crate) mod go;
mod names;
mod query;
mod rust;
mod suffixes;

pub(crate) use names::{
    MANGLED_PREFIXES, demangle, display_name, is_mangled, last_component, without_parameters,
};
pub(crate) use query::NameQuery;
pub(crate) use suffixes::{Piece, names_a_piece, source_name};
