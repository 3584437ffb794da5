//! Demangles C++ and Rust names, and takes demangled names apart.

use std::borrow::Cow;
use std::fmt::{self, Write};

use super::{Piece, cpp, rust, source_name};
use crate::base::limits::SPEC_LENGTH;

/// How mangled names start: `_Z` for the Itanium C++ ABI and Rust's legacy scheme, and `_R` for
/// Rust's v0 scheme.
pub(crate) const MANGLED_PREFIXES: [&str; 2] = ["_Z", "_R"];

pub(crate) fn is_mangled(name: &str) -> bool {
    MANGLED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// The demangled name, followed by any suffix that the compiler added, such as `.cold`. A name
/// that cannot be demangled is returned as it is.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    let stem = source_name(name);
    match demangle_stem(stem) {
        Some(text) => Cow::Owned(text + &name[stem.len()..]),
        None => Cow::Borrowed(name),
    }
}

/// The name that a function has in the source, without its parameters.
pub(crate) fn display_name(symbol: &str) -> Cow<'_, str> {
    // A clone stands for the whole function, so it loses its suffix. A mere piece keeps it.
    let symbol = if Piece::of(symbol) == Piece::Whole {
        source_name(symbol)
    } else {
        symbol
    };

    match demangle(symbol) {
        Cow::Owned(name) => Cow::Owned(without_parameters(&name).into()),
        plain => plain,
    }
}

/// A string that refuses to grow past a limit. The substitutions in a mangled name can make it
/// expand exponentially.
struct BoundedString(String);

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > SPEC_LENGTH {
            Err(fmt::Error)
        } else {
            Ok(())
        }
    }
}

/// Demangles a name that has no compiler suffix.
pub(super) fn demangle_stem(name: &str) -> Option<String> {
    if !is_mangled(name) {
        return None;
    }

    // Rust is tried first, since its legacy names are also valid as C++.
    let mut text = BoundedString(String::new());
    match rust::demangle(name) {
        Some(path) => write!(text, "{path:#}").ok()?,
        None => cpp::demangle(name, &mut text)?,
    }
    Some(text.0)
}

/// Splits `ns::f(int) const` into `ns::f` and `(int) const`. The second part is empty if the name
/// has no parameter list.
pub(super) fn split_parameters(name: &str) -> (&str, &str) {
    match start_of_parameters(name) {
        Some(start) => name.split_at(start),
        None => (name, ""),
    }
}

/// Finds the `(` that matches the last `)`.
fn start_of_parameters(name: &str) -> Option<usize> {
    // Qualifiers such as `const &` may follow the list.
    let unqualified =
        name.trim_end_matches(|c: char| c.is_ascii_lowercase() || c == ' ' || c == '&');
    if !unqualified.ends_with(['(', ')']) {
        return None;
    }

    let mut depth = 0;
    for (at, c) in unqualified.char_indices().rev() {
        match c {
            ')' => depth += 1,
            '(' => depth -= 1,
            _ => {}
        }
        if depth > 0 {
            continue;
        }

        // In `operator()`, the parentheses are a part of the name.
        let is_call_operator = name[..at].ends_with("operator") && &name[at..] == "()";
        return if at == 0 || is_call_operator {
            None
        } else {
            Some(at)
        };
    }
    None
}

pub(crate) fn without_parameters(name: &str) -> &str {
    split_parameters(name).0
}

/// Drops template and generic arguments. This gives `a::B::f` for `a::B<int>::f<char>`, and also
/// for Rust's `<a::B as c::D>::f`.
pub(crate) fn without_generics(path: &str) -> String {
    // An operator's `<` and `>` are not brackets, so it is set aside.
    let (scope, operator) = path.split_at(path.find("operator").unwrap_or(path.len()));
    let scope = outside_angle_brackets(scope);

    // Rust's `f::<u8>` leaves a `::` with nothing after it.
    let mut plain = scope
        .replace("::::", "::")
        .trim_end_matches("::")
        .to_owned();
    if scope.ends_with("::") && !operator.is_empty() {
        plain += "::";
    }
    plain + without_operator_arguments(operator)
}

/// The text that is in no angle brackets. Of a leading `<Type as Trait>`, the type is kept.
fn outside_angle_brackets(path: &str) -> String {
    let is_rust_impl = path.starts_with('<');
    let mut depth = if is_rust_impl { -1 } else { 0 };
    let mut is_in_trait = false;
    let mut plain = String::new();

    for (at, c) in path.char_indices() {
        if is_rust_impl && depth == 0 && path[at..].starts_with(" as ") {
            is_in_trait = true;
        }

        match c {
            '<' => depth += 1,
            // The arrow of `fn() -> T` closes nothing.
            '>' if path[..at].ends_with('-') => {}
            '>' if depth == 0 => is_in_trait = false,
            '>' => depth -= 1,
            _ if depth == 0 && !is_in_trait => plain.push(c),
            _ => {}
        }
    }
    plain
}

/// `operator<<` for `operator<< <int>`, and `operator+` for `operator+<int>`.
fn without_operator_arguments(operator: &str) -> &str {
    if let Some((name, _)) = operator.split_once(" <") {
        return name;
    }

    // In `operator>`, `operator>>`, `operator->` and `operator<=>`, the `>` is the symbol itself.
    let has_arguments =
        operator.ends_with('>') && !operator.trim_end_matches('>').ends_with(['r', '-', '=']);

    match operator.split_once('<') {
        Some((name, _)) if has_arguments => name,
        _ => operator,
    }
}

/// The name that DWARF has for a function: `f` for `ns::T<int>::f<char>(int)`.
pub(crate) fn last_component(name: &str) -> String {
    // For a Go method, such as `main.(*T).f`, DWARF has the whole name.
    let is_plain = !name.contains([':', '<', '(']);
    if is_plain || name.contains(".(") {
        return name.to_owned();
    }

    let path = without_generics(without_parameters(name));
    let last = match path.find("operator") {
        Some(at) => &path[at..],
        None => path.rsplit("::").next().unwrap_or(&path),
    };
    last.replace("[abi:cxx11]", "")
}
