//! Splits a half-typed command line into words, and quotes text that is to be inserted in it.
//!
//! The shells' own words will not do: they keep their quotes, and bash breaks them at `:` and `=`.
//! Nothing is expanded but a leading `~/`, so nothing on the line is ever run.

/// Stands for the word at the cursor. No real argument can have a NUL.
pub const CURSOR: &str = "\0";

/// The quote that is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quoting {
    #[default]
    None,
    Single,
    Double,
}

#[derive(Debug)]
pub struct Line {
    /// Every word without its quotes, with [`CURSOR`] in place of the one at the cursor.
    pub words: Vec<String>,
    /// The word at the cursor, as far as the cursor.
    pub typed: String,
    /// The quote that is open at the cursor.
    pub quoting: Quoting,
}

#[derive(Default)]
struct Splitter {
    words: Vec<String>,
    /// The word that has begun, which may still be empty.
    word: Option<String>,
    quoting: Quoting,
    is_after_backslash: bool,
}

impl Line {
    /// Returns `None` where nothing can be inserted, which is straight after a backslash.
    pub fn split(before: &str, after: &str) -> Option<Self> {
        let mut splitter = Splitter::default();
        splitter.read(before);
        if splitter.is_after_backslash {
            return None;
        }

        let typed = splitter.word.replace(String::new()).unwrap_or_default();
        let quoting = splitter.quoting;
        let position = splitter.words.len();

        // In `'vfs_read co<TAB> vmlinux` the quote is yet to be closed, and must not take the file.
        if quoting
            .mark()
            .is_some_and(|mark| after.matches(mark).count().is_multiple_of(2))
        {
            splitter.quoting = Quoting::None;
        }
        splitter.read(after);
        splitter.end_word();

        let mut words = splitter.words;
        *words.get_mut(position)? = CURSOR.into();
        Some(Self {
            words,
            typed,
            quoting,
        })
    }
}

impl Splitter {
    fn read(&mut self, text: &str) {
        for character in text.chars() {
            if std::mem::take(&mut self.is_after_backslash) {
                self.push_escaped(character);
                continue;
            }

            match (self.quoting, character) {
                (Quoting::None, ' ' | '\t' | '\n') => self.end_word(),
                (Quoting::None, '\'') => self.open(Quoting::Single),
                (Quoting::None, '"') => self.open(Quoting::Double),
                (Quoting::Single, '\'') | (Quoting::Double, '"') => self.quoting = Quoting::None,
                (Quoting::None | Quoting::Double, '\\') => self.is_after_backslash = true,
                _ => self.push(character),
            }
        }
    }

    fn open(&mut self, quoting: Quoting) {
        self.word.get_or_insert_default();
        self.quoting = quoting;
    }

    fn push(&mut self, character: char) {
        self.word.get_or_insert_default().push(character);
    }

    fn push_escaped(&mut self, character: char) {
        if character == '\n' {
            return;
        }
        if self.quoting == Quoting::Double && !is_special_in_double_quotes(character) {
            self.push('\\');
        }
        self.push(character);
    }

    fn end_word(&mut self) {
        let Some(word) = self.word.take() else {
            return;
        };

        self.words
            .push(match (word.strip_prefix("~/"), std::env::var("HOME")) {
                (Some(rest), Ok(home)) => format!("{home}/{rest}"),
                _ => word,
            });
    }
}

impl Quoting {
    fn mark(self) -> Option<char> {
        match self {
            Self::None => None,
            Self::Single => Some('\''),
            Self::Double => Some('"'),
        }
    }

    /// What to insert at the cursor, so that bash reads it as this very text.
    ///
    /// Returns `None` unless the text can stay inside the open quote. To close that and open it
    /// again is not safe, since readline's insert_match() drops the typed quote before a candidate
    /// that starts with one, and its append_to_match() adds none after a candidate that ends so.
    pub fn escape(self, text: &str) -> Option<String> {
        let mut escaped = String::new();

        for character in text.chars() {
            let is_plain = character.is_alphanumeric() || "_-+.,:/@%=".contains(character);
            match (self, character) {
                // The quote may be a `$'`, in which a backslash starts an escape.
                (Self::Single, '\'' | '\\') => return None,
                // Inside double quotes, no backslash both stops history expansion and goes away.
                (Self::Double, '!' | '"') => return None,
                (Self::Double, _) if is_special_in_double_quotes(character) => {
                    escaped.extend(['\\', character]);
                }
                (Self::None, _) if !is_plain => escaped.extend(['\\', character]),
                _ => escaped.push(character),
            }
        }
        Some(escaped)
    }
}

fn is_special_in_double_quotes(character: char) -> bool {
    matches!(character, '$' | '`' | '"' | '\\')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inserted(before: &str, ending: &str) -> Option<String> {
        Line::split(before, "")?.quoting.escape(ending)
    }

    #[test]
    fn nothing_is_inserted_that_leaves_the_open_quote() {
        for (before, ending) in [
            ("p \"", "!;x;#"),
            ("p \"a", "b\""),
            ("p '", "';x;#"),
            ("p $'a", r"\';x;#"),
            ("p $'a", r"b\"),
        ] {
            assert_eq!(inserted(before, ending), None, "{before}{ending}");
        }
    }

    #[test]
    fn other_text_is_escaped_for_its_place() {
        assert_eq!(inserted("p a", "!'\"").unwrap(), r#"\!\'\""#);
        assert_eq!(inserted("p 'operator", "!=").unwrap(), "!=");
        assert_eq!(inserted("p \"a", "$b;").unwrap(), r"\$b;");
    }
}
