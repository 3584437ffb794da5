//! C++: its exceptions, its operators, and the different spellings of one name.

use cpp_demangle::{DemangleOptions, DemangleWrite};

use super::{StringClass, source_name};
use crate::base::text::is_identifier_char;

/// How the mangled name of a vtable starts.
pub(crate) const VTABLE_PREFIX: &str = "_ZTV";

/// The offset to the top and the pointer to the type's info come before a vtable's first method.
pub(crate) const VTABLE_HEADER_WORDS: u64 = 2;

/// The members of libc++'s `std::string`, which is a union of a long form and a short one.
pub(crate) mod libcxx {
    /// The member that is the union, from libc++ 20.
    pub(crate) const UNION: &str = "__rep_";
    /// Before that, the union is a member of this `__compressed_pair`.
    pub(crate) const PAIR: &str = "__r_";
    pub(crate) const LONG_FORM: &str = "__l";
    pub(crate) const SHORT_FORM: &str = "__s";
    /// Each form has these.
    pub(crate) const DATA: &str = "__data_";
    pub(crate) const SIZE: &str = "__size_";
    /// The bit that tells the forms apart, which has a name from libc++ 15.
    pub(crate) const IS_LONG: &str = "__is_long_";
}

/// Whether a class is `std::string`, with any allocator and of any library.
pub(crate) fn is_string(type_name: &str) -> bool {
    type_name.starts_with("basic_string<char,")
}

/// The layouts of `std::string` and `std::string_view`. The `std::string` of libc++ is not among
/// them, since it has no pointer to a short string; see [`libcxx`].
pub(super) fn string_classes(type_name: &str) -> &'static [StringClass] {
    const STRING: StringClass = StringClass {
        has_nul: true,
        ..StringClass::new(&["_M_dataplus", "_M_p"], &["_M_string_length"])
    };
    const VIEWS: [StringClass; 3] = [
        StringClass::new(&["_M_str"], &["_M_len"]),
        StringClass::new(&["__data_"], &["__size_"]),
        StringClass::new(&["__data"], &["__size"]),
    ];

    match type_name.split_once(',') {
        Some(("basic_string<char", _)) => &[STRING],
        Some(("basic_string_view<char", _)) => &VIEWS,
        _ => &[],
    }
}

/// A file that imports one of these throws or catches exceptions. The unwinder cannot get past a
/// uretprobe's trampoline, so an exception that meets one ends in `std::terminate`.
pub(crate) const EXCEPTION_SYMBOLS: [&str; 2] = ["__gxx_personality_v0", "__cxa_throw"];

/// The operators that contain a character which has a meaning in a spec. Longest first, so that
/// `<=` is tried before `<`.
pub(crate) const OPERATORS: &[&str] = &[
    "<<=", ">>=", "<=>", "->*", "()", "[]", "<<", ">>", "<=", ">=", "->", "++", "--", "+=", "-=",
    "%=", "<", ">", "+", "%",
];

/// The characters with which an operator's symbol can start.
const OPERATOR_STARTS: &str = "+-*/%^&|!=<>[(,";

/// What the demangler prints and people leave out, each with its replacement.
const OMITTED: [(&str, &str); 5] = [
    ("(anonymous namespace)::", ""),
    ("__cxx11::", ""),
    ("[abi:cxx11]", ""),
    ("std::__1::", "std::"),
    (" ", ""),
];

/// Templates of the standard library, each with the typedef by which people know it.
const TYPEDEFS: [(&str, &str); 4] = [
    (
        "std::basic_string<char,std::char_traits<char>,std::allocator<char>>",
        "std::string",
    ),
    (
        "std::basic_string_view<char,std::char_traits<char>>",
        "std::string_view",
    ),
    (
        "std::basic_istream<char,std::char_traits<char>>",
        "std::istream",
    ),
    (
        "std::basic_ostream<char,std::char_traits<char>>",
        "std::ostream",
    ),
];

/// How the symbols of a coroutine's pieces end. GCC's `.actor` is clang's `.resume`.
const COROUTINE_SUFFIXES: [&str; 4] = [".actor", ".resume", ".destroy", ".cleanup"];

/// The one parameter of each piece that GCC makes of a coroutine.
pub(crate) const COROUTINE_FRAME_PARAMETER: &str = "frame_ptr";

/// Whether a C++ function's symbol is a piece that resumes or destroys a coroutine. A call of the
/// coroutine enters only the function that sets up its frame, which has no such suffix.
pub(crate) fn is_coroutine_piece(symbol: &str) -> bool {
    let stem = source_name(symbol);
    COROUTINE_SUFFIXES
        .iter()
        .any(|suffix| stem.ends_with(suffix))
}

/// Writes a demangled name, without its return type.
pub(super) fn demangle(name: &str, out: &mut impl DemangleWrite) -> Option<()> {
    let symbol = cpp_demangle::Symbol::new(name).ok()?;
    let options = DemangleOptions::new().no_return_type();
    symbol.structured_demangle(out, &options).ok()
}

/// Whether a name differs from its siblings only in punctuation, as operators and destructors do.
pub(crate) fn is_operator_or_destructor(name: &str) -> bool {
    if name.contains('~') {
        return true;
    }

    let mut after_keyword = name.split("operator").skip(1);
    after_keyword.any(|rest| rest.starts_with(|c| OPERATOR_STARTS.contains(c)))
}

/// Respells a parameter list as the demangler would print it: `char const*` for `const char*`,
/// `unsigned int` for `unsigned`, and `long` for `long int`.
pub(super) fn as_demangled(text: &str) -> String {
    let mut spelt = String::new();
    let mut rest = text;

    // For each open bracket, whether a leading `const` has yet to be written after its type.
    let mut pending_const = vec![false];

    while let Some(first) = rest.chars().next() {
        // A token is a whole identifier, or else one character.
        let identifier_length = rest.find(|c| !is_identifier_char(c)).unwrap_or(rest.len());
        let (token, after) = rest.split_at(identifier_length.max(first.len_utf8()));
        rest = after;

        let before = spelt.trim_end();
        let next = after.trim_start();
        let type_continues = next.starts_with(is_identifier_char) && !next.starts_with("const");

        match token {
            "const" if before.ends_with(['(', ',', '<']) => {
                if let Some(pending) = pending_const.last_mut() {
                    *pending = true;
                }
            }
            "unsigned" if !type_continues => spelt += "unsigned int",
            "int" if before.ends_with("long") || before.ends_with("short") => {}
            _ => {
                let ends_type = "*&,)>".contains(first);
                if ends_type && let Some(pending @ true) = pending_const.last_mut() {
                    *pending = false;
                    spelt += " const";
                }

                match first {
                    '(' | '<' => pending_const.push(false),
                    ')' | '>' => _ = pending_const.pop(),
                    _ => {}
                }
                spelt += token;
            }
        }
    }
    spelt
}

/// The form in which names are compared. It has no spaces, no ABI tags and no anonymous or inline
/// namespaces, and it uses the standard typedefs.
pub(super) fn normalise(name: &str) -> String {
    let mut text = name.to_owned();

    // `replace` always allocates, and this runs for many symbols, so each is tested for first.
    for (omitted, replacement) in OMITTED {
        if text.contains(omitted) {
            text = text.replace(omitted, replacement);
        }
    }

    if text.contains("std::basic_") {
        for (template, typedef) in TYPEDEFS {
            text = text.replace(template, typedef);
        }
    }
    text
}
