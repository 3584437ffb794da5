//! C++, Rust and Go names: demangling, and comparison with what people write.

use std::borrow::Cow;

use cpp_demangle::DemangleOptions;

use super::source_name;
use crate::glob::Glob;
use crate::text::is_identifier_char;

pub(crate) fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// The name as in the source, with the compiler's suffix, such as `.cold`, still after it.
pub(crate) fn demangle(name: &str) -> Cow<'_, str> {
    let stem = source_name(name);
    match demangle_stem(stem) {
        Some(text) => Cow::Owned(text + &name[stem.len()..]),
        None => Cow::Borrowed(name),
    }
}

fn demangle_stem(name: &str) -> Option<String> {
    // A name's substitutions can make it expand exponentially.
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > crate::limits::SPEC_LENGTH { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    if !is_mangled(name) {
        return None;
    }
    let mut text = Bounded(String::new());
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => std::fmt::write(&mut text, format_args!("{rust:#}")).ok()?,
        Err(_) => {
            let symbol = cpp_demangle::Symbol::new(name).ok()?;
            symbol.structured_demangle(&mut text, &DemangleOptions::new().no_return_type()).ok()?;
        }
    }
    Some(text.0)
}

/// Splits `ns::f(int) const` before its parameters.
fn split_parameters(name: &str) -> (&str, &str) {
    let closed = name.trim_end_matches(|c: char| c.is_ascii_lowercase() || c == ' ' || c == '&');
    let mut depth = 0;
    for (at, c) in closed.char_indices().rev() {
        depth += i32::from(c == ')') - i32::from(c == '(');
        if depth <= 0 {
            let is_list = c == '(' && at > 0 && (!name[..at].ends_with("operator") || &name[at..] != "()");
            return if is_list { name.split_at(at) } else { (name, "") };
        }
    }
    (name, "")
}

pub(crate) fn without_parameters(name: &str) -> &str {
    split_parameters(name).0
}

/// `main.Map` for Go's `main.Map[go.shape.int]`.
pub(crate) fn without_type_arguments(name: &str) -> String {
    match name.find('[').zip(name.rfind(']')).filter(|(open, close)| open < close) {
        Some((open, close)) => [&name[..open], &name[close + 1..]].concat(),
        None => name.into(),
    }
}

/// Spells types as the demangler does: `char const*` for `const char*`, and `unsigned int` in full.
fn as_demangled(text: &str) -> String {
    let (mut spelt, mut rest) = (String::new(), text);
    // For each open bracket, whether its current type still owes a `const`.
    let mut owed = vec![false];
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|c| !is_identifier_char(c)).unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(length);
        let before = spelt.trim_end();
        let goes_on =
            after.trim_start().starts_with(is_identifier_char) && !after.trim_start().starts_with("const");
        match word {
            "const" if before.ends_with(['(', ',', '<']) => {
                owed.iter_mut().last().into_iter().for_each(|owed| *owed = true)
            }
            "unsigned" if !goes_on => spelt += "unsigned int",
            "int" if before.ends_with("long") || before.ends_with("short") => {}
            _ => {
                if "*&,)>".contains(first) && owed.last_mut().is_some_and(std::mem::take) {
                    spelt += " const";
                }
                match first {
                    '(' | '<' => owed.push(false),
                    ')' | '>' => drop(owed.pop()),
                    _ => {}
                }
                spelt += word;
            }
        }
        rest = after;
    }
    spelt
}

/// Drops what people leave out: spaces, ABI tags, and anonymous and inline namespaces.
fn normalise(name: &str) -> String {
    let mut text = name.to_owned();
    for noise in ["(anonymous namespace)::", "__cxx11::", "[abi:cxx11]", "std::__1::", " "] {
        if text.contains(noise) {
            text = text.replace(noise, if noise.starts_with("std") { "std::" } else { "" });
        }
    }
    for (name, full) in [
        ("std::string", "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"),
        ("std::string_view", "std::basic_string_view<char,std::char_traits<char>>"),
        ("std::istream", "std::basic_istream<char,std::char_traits<char>>"),
        ("std::ostream", "std::basic_ostream<char,std::char_traits<char>>"),
    ] {
        if text.contains("std::basic_") {
            text = text.replace(full, name);
        }
    }
    text
}

/// `a::B::f` for `a::B<int>::f<char>`, and for Rust's `<a::B as c::D>::f`.
fn without_generics(path: &str) -> String {
    let (path, operator) = path.find("operator").map_or((path, ""), |at| path.split_at(at));
    let is_impl = path.starts_with('<');
    let mut depth = -i32::from(is_impl);
    let mut plain = String::new();
    let mut in_trait = false;
    for (at, c) in path.char_indices() {
        in_trait |= is_impl && depth == 0 && path[at..].starts_with(" as ");
        match c {
            '<' => depth += 1,
            '>' if path[..at].ends_with('-') => {}
            '>' if depth == 0 => in_trait = false,
            '>' => depth -= 1,
            _ if depth == 0 && !in_trait => plain.push(c),
            _ => {}
        }
    }
    // An instance of an operator has its arguments last: `operator<< <int>`.
    let has_arguments = operator.ends_with('>') && !operator.trim_end_matches('>').ends_with(['r', '-', '=']);
    let bare = operator.split_once(" <").or_else(|| operator.split_once('<').filter(|_| has_arguments));
    plain.replace("::::", "::").trim_end_matches("::").to_owned()
        + if plain.ends_with("::") && !operator.is_empty() { "::" } else { "" }
        + bare.map_or(operator, |(name, _)| name)
}

/// The name that DWARF has for a function: `f` for `ns::T<int>::f<char>(int)`.
pub(crate) fn last_component(name: &str) -> String {
    if !name.contains([':', '<', '(']) || name.contains(".(") {
        return name.to_owned();
    }
    let path = without_generics(without_parameters(name));
    let last = match path.find("operator") {
        Some(at) => &path[at..],
        None => path.rsplit("::").next().unwrap_or(&path),
    };
    last.replace("[abi:cxx11]", "")
}

/// A name or a glob, as a user wrote it, ready to be compared with symbols.
pub(crate) struct NameQuery {
    text: String,
    path: String,
    parameters: String,
    /// As written, and normalised.
    globs: Option<(Glob, Glob)>,
    /// A word that each mangled name that matches must hold.
    telltale: String,
}

impl NameQuery {
    pub(crate) fn new(text: &str) -> Self {
        let (path, parameters) = split_parameters(text.strip_prefix("::").unwrap_or(text));
        let glob = Glob::for_names(text);
        let last = last_component(text);
        let is_operator =
            last.strip_prefix("operator").is_some_and(|symbol| ["*", "*=", "->*", "[]"].contains(&symbol));
        let is_glob = glob.has_wildcards() && !is_operator;
        // Manglers abbreviate operators, and the classes of the standard library.
        let is_spelt_out = !is_glob && !last.starts_with("operator") && !path.starts_with("std::");
        Self {
            text: text.into(),
            path: normalise(path),
            parameters: normalise(&as_demangled(parameters)).replace("(void)", "()"),
            globs: is_glob.then(|| (glob, Glob::for_names(&normalise(text)))),
            telltale: last
                .chars()
                .filter(|_| is_spelt_out)
                .skip_while(|&c| c == '~')
                .take_while(|&c| is_identifier_char(c))
                .collect(),
        }
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.globs.is_some()
    }

    /// Whether a symbol is the function, or one of its clones or pieces.
    pub(crate) fn matches_symbol(&self, symbol: &str) -> bool {
        let stem = source_name(symbol);
        let as_spelt = match &self.globs {
            Some((glob, _)) => glob.matches(symbol) || (stem != symbol && glob.matches(stem)),
            None => symbol == self.text || stem == self.text,
        };
        let demangled = || demangle_stem(stem).is_some_and(|name| self.matches_source_name(&name));
        as_spelt || (is_mangled(stem) && stem.contains(&self.telltale) && demangled())
    }

    pub(crate) fn matches_source_name(&self, name: &str) -> bool {
        let (path, parameters) = split_parameters(name);
        let paths = [normalise(path), normalise(&without_generics(path))];
        let parameters = normalise(parameters);
        let bare_parameters = parameters.trim_end_matches(|c| c != ')');
        match &self.globs {
            Some((_, glob)) => {
                paths.iter().any(|path| glob.matches(path) || glob.matches(&format!("{path}{parameters}")))
            }
            None => {
                paths.contains(&self.path)
                    && ["", &parameters, bare_parameters].contains(&self.parameters.as_str())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_people_write_them() {
        for (wanted, name, expected) in [
            ("ns::f", "ns::f(int)", true),
            ("ns::f(int)", "ns::f(long)", false),
            ("ns::f(char const *)", "ns::f(char const*)", true),
            ("ns::f(const char *, unsigned)", "ns::f(char const*, unsigned int)", true),
            ("f(unsigned long int)", "f(unsigned long)", true),
            ("f(const B<const int> &)", "f(B<int const> const&)", true),
            ("f(char *const *)", "f(char const**)", false),
            (
                "std::string::append",
                "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >::append(char const*)",
                true,
            ),
            ("f", "ns::f(int)", false),
            ("f", "(anonymous namespace)::f(int)", true),
            ("B::size()", "B::size() const", true),
            ("B::size() const", "B::size()", false),
            ("B::f", "B<int>::f<char>(char)", true),
            ("B<int>::f", "B<long>::f()", false),
            ("B::operator()", "B::operator()(int)", true),
            ("B::operator<", "B<int>::operator<(B<int> const&)", true),
            ("B::operator<", "B::operator<<(int)", false),
            ("B::operator*", "B::operator+(int)", false),
            ("B::operator->", "B<int>::operator->()", true),
            ("a::B::fmt", "<a::B<T> as core::fmt::Debug>::fmt", true),
            ("a::f", "a::f::<u8>", true),
            ("ns::*", "ns::B::f(int)", true),
            ("*::f", "ns::B::f(int)", true),
        ] {
            assert_eq!(NameQuery::new(wanted).matches_source_name(name), expected, "{wanted} on {name}");
        }
    }
}
