//! Parses the POINT of a spec, with its `%return` or `%exit`.
//!
//! The usual form is `[MODULE:]NAME` and then suffixes in any order, each of which starts with one
//! of `@ + : ; %`. Names in C++, Rust and Go can hold those characters too. So the exact name of a
//! symbol wins over any syntax, and otherwise only the characters outside brackets count.

use super::brackets::{Outline, outline};
use super::point::{Named, Point, Position, Qualifier};
use super::{Malformed, Parsed, Trigger, first_word, malformed};
use crate::base::address::LinkAddress;
use crate::base::limits::NESTING;
use crate::base::text::{is_identifier_char, parse_number};

/// The triggers that are written as a suffix.
const WRITTEN_TRIGGERS: [Trigger; 2] = [Trigger::Return, Trigger::Exit];

const HOW_TO_WRITE_MARKER: &str = "write a marker as %sdt_PROVIDER:NAME, or all as %sdt*";

/// Parses the point at the start of `text`, and the `[module]` that follows it in an oops.
pub(super) fn parse<'a>(
    text: &'a str,
    is_exact_name: &dyn Fn(&str) -> bool,
) -> Parsed<'a, (Point, Trigger)> {
    let ((mut point, trigger), mut rest) = parse_place(text, is_exact_name)?;

    rest = rest.trim_start();
    if let Point::Named(named) = &mut point
        && rest.starts_with('[')
    {
        rest = take_oops_module(named, rest)?;
    }

    Ok(((point, trigger), rest))
}

fn parse_place<'a>(
    text: &'a str,
    is_exact_name: &dyn Fn(&str) -> bool,
) -> Parsed<'a, (Point, Trigger)> {
    let exactly = |name| Point::Named(Named::entry(name));

    if let Some(name) = go_name_with_spaces(text, is_exact_name) {
        let (trigger, rest) = take_trigger(&text[name.len()..]);
        return Ok(((exactly(name), trigger), rest));
    }

    // A bracket that does not match is no error yet, since the word may be a symbol's exact name.
    let text = without_code_segment(text);
    let outline = outline(text);
    let word = match &outline {
        Ok(outline) => outline.text,
        Err(_) => first_word(text),
    };
    let rest = &text[word.len()..];

    let (name, trigger) = split_trigger(word);
    if !name.chars().all(is_identifier_char) && is_exact_name(name) {
        return Ok(((exactly(name), trigger), rest));
    }

    if let Some(marker) = word.strip_prefix("%sdt_") {
        return Ok(((parse_marker(word, marker)?, Trigger::Reach), rest));
    }
    if matches!(word, "%sdt*" | "%*") {
        return Ok(((parse_marker(word, "*")?, Trigger::Reach), rest));
    }
    if word.starts_with("%sdt") || (word.starts_with('%') && word.contains(':')) {
        return malformed(word, HOW_TO_WRITE_MARKER);
    }

    Ok((parse_outline(&outline?)?, rest))
}

/// The longest start of `text` that is the name of a Go function with spaces in it. Go names some
/// functions after a whole type, as in `type:.eq.struct { a int; b string }`.
fn go_name_with_spaces<'a>(text: &'a str, is_exact_name: &dyn Fn(&str) -> bool) -> Option<&'a str> {
    const START_OF_FIELDS: &str = " {";

    if !text.contains(START_OF_FIELDS) {
        return None;
    }

    // The name ends with the text, or before an argument or a trigger.
    let earlier_ends = text.rmatch_indices([' ', '%']).take(NESTING);
    std::iter::once(text)
        .chain(earlier_ends.map(|(end, _)| &text[..end]))
        .find(|name| name.contains(START_OF_FIELDS) && is_exact_name(name))
}

/// Takes a trigger off the start of a text.
fn take_trigger(text: &str) -> (Trigger, &str) {
    for trigger in WRITTEN_TRIGGERS {
        if let Some(rest) = text.strip_prefix(trigger.suffix()) {
            return (trigger, rest);
        }
    }

    (Trigger::Reach, text)
}

/// Takes a trigger off the end of a word.
fn split_trigger(word: &str) -> (&str, Trigger) {
    for trigger in WRITTEN_TRIGGERS {
        if let Some(name) = word.strip_suffix(trigger.suffix()) {
            return (name, trigger);
        }
    }

    (word, Trigger::Reach)
}

/// Drops the code segment that an x86 oops prints before the place, as in `0010:vfs_read+0x10`.
fn without_code_segment(text: &str) -> &str {
    crate::arch::ALL
        .iter()
        .find_map(|arch| text.strip_prefix(arch.facts().kernel.oops_code_segment?))
        .unwrap_or(text)
}

/// Parses `marker`, which is what follows `%sdt_` in `word`.
fn parse_marker<'a>(word: &'a str, marker: &'a str) -> Result<Point, Malformed<'a>> {
    let (provider, name) = match marker.split_once(':') {
        Some((provider, name)) if !provider.is_empty() && !name.is_empty() => (provider, name),
        // A glob for the provider may stand alone, and then means all of its markers.
        None if marker.ends_with('*') => (marker, "*"),
        _ => return malformed(word, HOW_TO_WRITE_MARKER),
    };

    if let Some(at) = name.find(['%', '+']) {
        return malformed(
            &name[at..],
            "a marker is one instruction, so it takes no offset, %return or %exit",
        );
    }

    Ok(Point::Marker {
        provider: provider.into(),
        name: name.into(),
    })
}

/// Parses `[MODULE:]NAME[SUFFIX...]`, where NAME may also be an address.
fn parse_outline<'a>(outline: &Outline<'a>) -> Result<(Point, Trigger), Malformed<'a>> {
    let (mut name, mut suffixes) = split_suffixes(outline);

    let mut module = None;
    if let Some(function) = suffixes.first().and_then(|first| first.strip_prefix(':'))
        && is_module_name(name)
        && !is_line_number(function)
    {
        module = Some(kernel_module_name(name));
        name = function;
        suffixes.remove(0);
    }
    check_name(name)?;

    let mut named = Named {
        module,
        ..Named::entry(name)
    };
    let mut trigger = Trigger::Reach;
    for suffix in suffixes {
        if suffix.starts_with('%') {
            trigger = parse_trigger(suffix, trigger)?;
        } else if suffix.starts_with('@') {
            named.qualifier = Some(parse_qualifier(suffix, &named)?);
        } else {
            named.position = parse_position(suffix, &named)?;
        }
    }
    check_trigger(outline.text, &named.position, trigger)?;

    if name.starts_with("0x") || name.starts_with("0X") {
        return Ok((parse_address(name, named)?, trigger));
    }
    if named.position == Position::Entry && parse_number(name).is_some() {
        return malformed(name, "write an address in hexadecimal, with 0x before it");
    }

    Ok((Point::Named(named), trigger))
}

/// Cuts a point into its first word and its suffixes. Each suffix keeps its leading sign.
fn split_suffixes<'a>(outline: &Outline<'a>) -> (&'a str, Vec<&'a str>) {
    let text = outline.text;
    let mut suffixes = Vec::new();

    let mut end = text.len();
    for &at in outline.outside.iter().rev() {
        let (before, rest) = text.split_at(at);
        if starts_suffix(before, rest) {
            suffixes.push(&text[at..end]);
            end = at;
        }
    }

    suffixes.reverse();
    (&text[..end], suffixes)
}

/// Whether a suffix starts between `before` and `rest`.
fn starts_suffix(before: &str, rest: &str) -> bool {
    match rest.as_bytes() {
        // A plus can be part of a path, as in `c++/vector`. It is a path if a line or a pattern
        // follows, or if it comes after an `@`.
        [b'+', next, ..] if !next.is_ascii_digit() => {
            !rest.contains([':', ';']) && !before.contains('@')
        }
        // Neither colon of a `::` starts a suffix, and only the first `@` of an `@@` does.
        [b':', b':', ..] => false,
        [b':', ..] => !before.ends_with(':'),
        [b'@', ..] => !before.ends_with('@'),
        [b'+' | b'%' | b';', ..] => true,
        _ => false,
    }
}

fn is_module_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| is_identifier_char(c) || c == '-')
}

/// Whether the text after a colon is meant as a line number, even a bad or missing one, and not as
/// a function or an address.
fn is_line_number(text: &str) -> bool {
    match text.chars().next() {
        Some(first) => (first.is_ascii_digit() || first == '-') && !text.starts_with("0x"),
        None => true,
    }
}

/// The kernel names modules with underscores, and would read a `-` as the sign of an offset.
fn kernel_module_name(name: &str) -> String {
    name.replace('-', "_")
}

fn check_name(name: &str) -> Result<(), Malformed<'_>> {
    if name.is_empty() {
        return malformed(
            name,
            "expected a function, a file or an address, as in `vfs_read+0x10`",
        );
    }

    if let Some(minus) = name.rfind('-')
        && parse_number(&name[minus + 1..]).is_some()
    {
        return malformed(
            &name[minus..],
            "an offset cannot be negative; count from the function before",
        );
    }

    Ok(())
}

/// Parses `%return` or `%exit`. `earlier` is the trigger so far.
fn parse_trigger(suffix: &str, earlier: Trigger) -> Result<Trigger, Malformed<'_>> {
    if earlier != Trigger::Reach {
        return malformed(suffix, "give only one of %return and %exit");
    }

    match take_trigger(suffix) {
        (trigger, "") => Ok(trigger),
        _ => malformed(
            suffix,
            format!("expected %return or %exit, found `{suffix}`"),
        ),
    }
}

/// Parses `@FILE`, `@VERSION` or `@@VERSION`.
fn parse_qualifier<'a>(suffix: &'a str, so_far: &Named) -> Result<Qualifier, Malformed<'a>> {
    if suffix == "@" || suffix == "@@" {
        return malformed(suffix, "expected a file or a version after the @");
    }
    if so_far.qualifier.is_some() {
        return malformed(suffix, "give only one file or version");
    }

    match suffix.strip_prefix("@@") {
        Some(version) => Ok(Qualifier::DefaultVersion(version.into())),
        None => Ok(Qualifier::VersionOrFile(suffix["@".len()..].into())),
    }
}

/// Parses `+OFFSET[/SIZE]`, `:LINE` or `;PATTERN`.
fn parse_position<'a>(suffix: &'a str, so_far: &Named) -> Result<Position, Malformed<'a>> {
    if so_far.position != Position::Entry {
        return malformed(suffix, "give only one offset, line or pattern");
    }

    match suffix.split_at(1) {
        ("+", offset) => parse_offset(offset),
        (":", line) => match line.parse() {
            Ok(number) => Ok(Position::Line(number)),
            Err(_) => malformed(line, format!("expected a line number, found `{line}`")),
        },
        (_, "") => malformed(suffix, "expected a pattern of source text after the ;"),
        (_, pattern) => Ok(Position::Pattern(pattern.into())),
    }
}

fn parse_offset(text: &str) -> Result<Position, Malformed<'_>> {
    match text.split_once('/') {
        Some((bytes, size)) => Ok(Position::Offset {
            bytes: parse_byte_count(bytes)?,
            size: Some(parse_byte_count(size)?),
        }),
        None => Ok(Position::Offset {
            bytes: parse_byte_count(text)?,
            size: None,
        }),
    }
}

fn parse_byte_count(digits: &str) -> Result<u64, Malformed<'_>> {
    match parse_number(digits) {
        Some(number) => Ok(number),
        None => malformed(
            digits,
            format!("expected a number such as 16 or 0x10, found `{digits}`"),
        ),
    }
}

/// Refuses a trigger that makes no sense at a position. `point` is the point's whole text.
fn check_trigger<'a>(
    point: &'a str,
    position: &Position,
    trigger: Trigger,
) -> Result<(), Malformed<'a>> {
    match (position, trigger) {
        (Position::Line(_) | Position::Pattern(_), Trigger::Return | Trigger::Exit) => malformed(
            point,
            format!("{} applies to a function, not to a line", trigger.suffix()),
        ),
        (Position::Offset { .. }, Trigger::Exit) => {
            malformed(point, "%exit applies to a whole function; drop the offset")
        }
        _ => Ok(()),
    }
}

/// Turns a point whose name, `digits`, starts with `0x` into an address.
fn parse_address(digits: &str, named: Named) -> Result<Point, Malformed<'_>> {
    let Some(address) = parse_number(digits) else {
        return malformed(
            digits,
            format!("`{digits}` is not a hexadecimal address of at most 64 bits"),
        );
    };
    if named.position != Position::Entry || named.qualifier.is_some() {
        return malformed(digits, "an address takes no offset, line or file");
    }

    Ok(Point::Address {
        module: named.module,
        address: LinkAddress(address),
    })
}

/// Takes the `[module]` or `[module BUILD_ID]` that an oops prints after a place, and returns the
/// text that follows it.
fn take_oops_module<'a>(named: &mut Named, text: &'a str) -> Result<&'a str, Malformed<'a>> {
    let Some((inside, rest)) = text["[".len()..].split_once(']') else {
        return malformed(text, "this bracket is never closed");
    };

    let name = first_word(inside);
    if !is_module_name(name) {
        return malformed(inside, "expected a module's name");
    }

    let module = kernel_module_name(name);
    if named.module.as_ref().is_some_and(|own| *own != module) {
        return malformed(inside, "the spec names two modules");
    }

    named.module = Some(module);
    Ok(rest)
}
