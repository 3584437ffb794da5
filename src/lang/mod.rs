//! The rules of languages and of their compilers, one file for each. Nothing here reads a binary.

mod assignments;
pub(crate) mod c_runtime;
pub(crate) mod clang;
pub(crate) mod cpp;
pub(crate) mod gcc;
pub(crate) mod go;
mod hooks;
mod names;
mod query;
pub(crate) mod rust;
mod suffixes;

pub(crate) use assignments::may_assign;
pub(crate) use hooks::{is_runtime_hook, never_returns};
pub(crate) use names::{
    MANGLED_PREFIXES, demangle, display_name, is_mangled, last_component, without_generics,
    without_parameters,
};
pub(crate) use query::NameQuery;
pub(crate) use suffixes::{Piece, names_a_piece, source_name, without_lto_suffix};

/// Which compiler made some code. It decides what the rows of a line table mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compiler {
    Gcc,
    Llvm,
    Other,
}

impl Compiler {
    /// The compiler that a `DW_AT_producer` names.
    pub(crate) fn of(producer: &str) -> Self {
        if gcc::is_gcc(producer) {
            Self::Gcc
        } else if clang::is_llvm(producer) {
            Self::Llvm
        } else {
            Self::Other
        }
    }
}

/// A string or a slice that is a struct with a pointer and a length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StringClass {
    /// The members that lead to the pointer, or to a wrapper around it.
    pub(crate) bytes: &'static [&'static str],
    /// The members that lead to the length.
    pub(crate) length: &'static [&'static str],
    /// Whether a NUL follows the bytes all the same.
    pub(crate) has_nul: bool,
    /// Whether DWARF describes a reference to it as a plain pointer.
    pub(crate) is_lent_by_pointer: bool,
}

impl StringClass {
    const fn new(bytes: &'static [&'static str], length: &'static [&'static str]) -> Self {
        Self {
            bytes,
            length,
            has_nul: false,
            is_lent_by_pointer: false,
        }
    }
}

/// The layouts that a struct of this name may have, if it is a string. C may have a `struct string`
/// too, so Go's counts only in Go.
pub(crate) fn string_classes(type_name: &str, is_go: bool) -> &'static [StringClass] {
    if is_go {
        return go::string_classes(type_name);
    }

    match rust::string_classes(type_name) {
        [] => cpp::string_classes(type_name),
        classes => classes,
    }
}

/// The layout that a struct of this name has, if it is a slice or a `Vec`.
pub(crate) fn slice_class(type_name: &str, is_go: bool) -> Option<StringClass> {
    if is_go {
        go::slice_class(type_name)
    } else {
        rust::slice_class(type_name)
    }
}
