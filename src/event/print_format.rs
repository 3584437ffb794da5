//! Takes a tracepoint's `print fmt` apart, and gives each conversion its argument.
//!
//! ```text
//! print fmt: "comm=%s pid=%d", __get_str(comm), REC->pid
//! ```

/// A stretch of the text that an event prints.
#[derive(Debug)]
pub(crate) enum Part<'t> {
    /// It is never empty.
    Literal(String),
    Conversion {
        /// What follows the `%`, without flags, width and size: `d`, `s` or `pS`.
        letters: String,
        /// An expression in C.
        argument: &'t str,
    },
}

/// Parses what follows `print fmt:`.
pub(crate) fn parts(text: &str) -> Option<Vec<Part<'_>>> {
    let mut arguments = split_at_commas(text).into_iter();
    let template = unquote(arguments.next()?)?;

    let mut parts = Vec::new();
    let mut rest = template.as_str();

    while let Some((literal, after)) = rest.split_once('%') {
        parts.push(Part::Literal(literal.into()));
        if let Some(after) = after.strip_prefix('%') {
            parts.push(Part::Literal("%".into()));
            rest = after;
            continue;
        }

        let (modifiers, letters, after) = split_conversion(after)?;
        parts.push(Part::Conversion {
            letters: letters.into(),
            // Each `*` takes an argument of its own.
            argument: arguments.nth(modifiers.matches('*').count())?,
        });
        rest = after;
    }

    parts.push(Part::Literal(rest.trim_end_matches('\n').into()));
    parts.retain(|part| !matches!(part, Part::Literal(text) if text.is_empty()));
    Some(parts)
}

/// Splits what follows a `%` into its flags, width and size, its conversion, and the rest.
fn split_conversion(text: &str) -> Option<(&str, &str, &str)> {
    let start = text.find(|c| !"#0123456789-+ .*hlLzZtj".contains(c))?;
    let (modifiers, rest) = text.split_at(start);

    // As in format_decode(), all letters and digits after `%p` are part of it.
    let length = match rest.starts_with('p') {
        true => rest.bytes().take_while(u8::is_ascii_alphanumeric).count(),
        false => 1,
    };
    let (conversion, rest) = rest.split_at_checked(length)?;
    Some((modifiers, conversion, rest))
}

/// Splits at the commas that are outside all brackets and strings.
fn split_at_commas(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut open_quote = None;

    let mut characters = text.char_indices();
    while let Some((at, c)) = characters.next() {
        match (open_quote, c) {
            (Some(_), '\\') => _ = characters.next(),
            (Some(quote), _) if c == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => open_quote = Some(c),
            (None, '(' | '{' | '[') => depth += 1,
            (None, ')' | '}' | ']') => depth = depth.saturating_sub(1),
            (None, ',') if depth == 0 => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            (None, _) => {}
        }
    }

    parts.push(text[start..].trim());
    parts
}

fn unquote(literal: &str) -> Option<String> {
    let inside = literal.strip_prefix('"')?.strip_suffix('"')?;
    let unescaped = inside.replace("\\\"", "\"").replace("\\t", "\t");
    Some(unescaped.replace("\\n", "\n"))
}
