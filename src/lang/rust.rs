//! Rust. rustc's DWARF calls its producer clang, and the rules in `clang.rs` hold for it.

/// Demangles a legacy or a v0 name. Printed with `{:#}`, the result leaves out the hash.
pub(super) fn demangle(name: &str) -> Option<rustc_demangle::Demangle<'_>> {
    rustc_demangle::try_demangle(name).ok()
}

/// The members that lead from a `RawVec` to its pointer. Which of them it has depends on the
/// version of Rust.
pub(crate) const POINTER_HOLDERS: [&str; 4] = ["inner", "ptr", "pointer", "__0"];

/// The layout of a pointer to `str`, or of a `String`.
pub(super) fn string_classes(type_name: &str) -> &'static [super::StringClass] {
    use super::StringClass;

    const SLICE: StringClass = StringClass::new(&["data_ptr"], &["length"]);
    const STRING: StringClass = StringClass {
        is_lent_by_pointer: true,
        ..StringClass::new(&["vec", "buf"], &["vec", "len"])
    };

    match type_name {
        "&str" | "&mut str" | "alloc::boxed::Box<str, alloc::alloc::Global>" => &[SLICE],
        "String" => &[STRING],
        _ => &[],
    }
}

/// The layout of a pointer to `[T]`, or of a `Vec<T>`.
pub(super) fn slice_class(type_name: &str) -> Option<super::StringClass> {
    use super::StringClass;

    const SLICE_PREFIXES: [&str; 5] = ["&[", "&mut [", "*const [", "*mut [", "alloc::boxed::Box<["];

    // C++ may have a `Vec` too, but not with this allocator.
    if type_name.starts_with("Vec<") && type_name.ends_with("alloc::alloc::Global>") {
        return Some(StringClass {
            is_lent_by_pointer: true,
            ..StringClass::new(&["buf"], &["len"])
        });
    }

    let mut prefixes = SLICE_PREFIXES.iter();
    let is_slice = prefixes.any(|prefix| type_name.starts_with(prefix));
    is_slice.then_some(StringClass::new(&["data_ptr"], &["length"]))
}

pub(crate) fn is_rustc(producer: &str) -> bool {
    producer.contains("rustc version")
}
