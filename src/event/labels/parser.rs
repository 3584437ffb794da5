//! Parses one argument of a print format, which is C after the preprocessor.
//!
//! It takes constants, one field, operators, casts, `?:` and the kernel's tables of names. Anything
//! else, such as a call or a second field, fails the whole argument.

use super::expression::{Number, Table, Text};
use super::integer::{Integer, IntegerType};
use crate::base::text::{is_identifier, is_identifier_char};

/// The binary operators, from those that bind least.
const BINARY: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", "<=", ">", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];
const UNARY: [&str; 3] = ["-", "~", "!"];
const LONG_TOKENS: [&str; 9] = ["->", "||", "&&", "==", "!=", "<=", ">=", "<<", ">>"];

/// How deep an expression may be. This bounds the recursion of the parser and of its result.
const MAX_DEPTH: usize = 96;

/// What the C of one kernel's print formats depends on.
pub(crate) struct Dialect<'d> {
    pub(crate) long_bits: u8,
    /// The value of an enumerator that the kernel has left as a name.
    pub(crate) enumerator: &'d dyn Fn(&str) -> Option<i128>,
}

impl Dialect<'_> {
    /// That of a kernel of which only the `format` files are at hand.
    pub(crate) const UNKNOWN: Dialect<'static> = Dialect {
        long_bits: 64,
        enumerator: &|_| None,
    };
}

enum Parsed {
    Number(Number),
    Text(Text),
}

impl Parsed {
    fn number(self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    /// Constants are worked out once, and not for each hit.
    fn folded(number: Number) -> Self {
        Self::Number(number.value(None).map_or(number, Number::Constant))
    }
}

/// Parses the argument of a `%s`. Returns the one field that it depends on too.
pub(super) fn parse<'t>(argument: &'t str, dialect: &Dialect<'_>) -> Option<(&'t str, Text)> {
    let tokens = tokens(argument)?;
    let mut parser = Parser {
        rest: &tokens,
        dialect,
        field: None,
        depth: 0,
    };

    match parser.choice()? {
        Parsed::Text(text) if parser.rest.is_empty() => Some((parser.field?, text)),
        _ => None,
    }
}

fn tokens(text: &str) -> Option<Vec<&str>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();

    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => rest[1..].find('"')? + 2,
            _ if is_identifier_char(first) => {
                rest.find(|c| !is_identifier_char(c)).unwrap_or(rest.len())
            }
            _ if LONG_TOKENS.iter().any(|token| rest.starts_with(token)) => 2,
            _ => first.len_utf8(),
        };

        // No name needs an escape, so none is decoded.
        let (token, after) = rest.split_at(length);
        if token.contains('\\') {
            return None;
        }
        tokens.push(token);
        rest = after.trim_start();
    }
    Some(tokens)
}

struct Parser<'p, 't> {
    rest: &'p [&'t str],
    dialect: &'p Dialect<'p>,
    /// The field that has been seen.
    field: Option<&'t str>,
    depth: usize,
}

impl<'t> Parser<'_, 't> {
    fn next(&mut self) -> Option<&'t str> {
        self.rest.split_off_first().copied()
    }

    /// Takes some tokens, if they come next.
    fn take(&mut self, tokens: &[&str]) -> Option<()> {
        if !self.rest.starts_with(tokens) {
            return None;
        }
        self.rest = &self.rest[tokens.len()..];
        Some(())
    }

    fn descend(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    /// A whole expression, with any `?:`.
    fn choice(&mut self) -> Option<Parsed> {
        let test = self.binary(0)?;
        if self.take(&["?"]).is_none() {
            return Some(test);
        }

        self.descend()?;
        let test = test.number()?;
        let yes = self.choice()?;
        self.take(&[":"])?;
        let no = self.choice()?;
        self.depth -= 1;

        match (yes, no) {
            (Parsed::Number(yes), Parsed::Number(no)) => {
                Some(Parsed::folded(Number::Choice([test, yes, no].into())))
            }
            (Parsed::Text(yes), Parsed::Text(no)) => {
                Some(Parsed::Text(Text::Choice(test, [yes, no].into())))
            }
            _ => None,
        }
    }

    /// Operands that are joined by the operators from one row of [`BINARY`] on.
    fn binary(&mut self, first_row: usize) -> Option<Parsed> {
        let depth = self.depth;
        let mut left = self.operand()?;

        while let Some((row, operator)) = self.binary_operator()
            && row >= first_row
        {
            self.next();
            self.descend()?;
            let sides = [left.number()?, self.binary(row + 1)?.number()?];
            left = Parsed::folded(Number::Binary(operator, sides.into()));
        }

        self.depth = depth;
        Some(left)
    }

    /// The next token and its row, if it is a binary operator.
    fn binary_operator(&self) -> Option<(usize, &'static str)> {
        let token = self.rest.first()?;

        BINARY.iter().enumerate().find_map(|(row, operators)| {
            Some((row, *operators.iter().find(|operator| *operator == token)?))
        })
    }

    /// The depth that this adds is taken back by [`Self::binary`].
    fn operand(&mut self) -> Option<Parsed> {
        self.descend()?;
        if let Some(text) = self.string() {
            return Some(Parsed::Text(Text::Literal(text)));
        }

        let token = self.next()?;
        if let Some(operator) = UNARY.into_iter().find(|operator| *operator == token) {
            let inner = self.operand()?.number()?;
            return Some(Parsed::folded(Number::Unary(operator, inner.into())));
        }

        let number = match token {
            "(" => return self.cast_or_group(),
            "__print_symbolic" | "__print_symbolic_u64" | "__print_flags" | "__print_flags_u64" => {
                return Some(Parsed::Text(Text::Table(self.table(token)?)));
            }
            "REC" => self.field()?,
            _ if is_identifier(token) => Number::Constant(self.enumerator(token)?),
            _ => Number::Constant(Integer::parse(token, self.dialect.long_bits)?),
        };
        Some(Parsed::Number(number))
    }

    /// Adjacent strings are one.
    fn string(&mut self) -> Option<String> {
        let count = self
            .rest
            .iter()
            .take_while(|it| it.starts_with('"'))
            .count();
        let (strings, rest) = self.rest.split_at(count);
        self.rest = rest;

        (count > 0).then(|| strings.concat().replace('"', ""))
    }

    /// What follows `REC`.
    fn field(&mut self) -> Option<Number> {
        self.take(&["->"])?;
        let name = self.next()?;

        (*self.field.get_or_insert(name) == name).then_some(Number::Field)
    }

    fn enumerator(&self, name: &str) -> Option<Integer> {
        let value = (self.dialect.enumerator)(name)?;

        [
            IntegerType::INT,
            IntegerType::unsigned(32),
            IntegerType::unsigned(64),
        ]
        .into_iter()
        .find_map(|ty| ty.holding(value))
    }

    /// What follows an opening bracket.
    fn cast_or_group(&mut self) -> Option<Parsed> {
        if self.take(&["REC", ")"]).is_some() {
            return self.field().map(Parsed::Number);
        }

        let count = self.rest.iter().take_while(|it| is_identifier(it)).count();
        if let (words @ [_, ..], [")", after @ ..]) = self.rest.split_at(count)
            && let Some(ty) = IntegerType::named(words, self.dialect.long_bits)
        {
            self.rest = after;
            let inner = self.operand()?.number()?;
            return Some(Parsed::folded(Number::Cast(ty, inner.into())));
        }

        let inner = self.choice()?;
        self.take(&[")"])?;
        Some(inner)
    }

    /// The arguments of the macro `name`, with their brackets.
    fn table(&mut self, name: &str) -> Option<Table> {
        let ty = IntegerType::unsigned(match name.ends_with("_u64") {
            true => 64,
            false => self.dialect.long_bits,
        });

        self.take(&["("])?;
        let subject = self.choice()?.number()?;
        let mut delimiter = None;
        if name.starts_with("__print_flags") {
            self.take(&[","])?;
            delimiter = Some(self.string()?);
        }

        let mut entries = Vec::new();
        while self.take(&[",", "{"]).is_some() {
            entries.push(self.entry(ty)?);
        }
        _ = self.take(&[","]);
        self.take(&[")"])?;

        Some(Table {
            subject,
            ty,
            delimiter,
            entries: entries.into_iter().map_while(|entry| entry).collect(),
        })
    }

    /// What follows the `{` of an entry. The inner `None` is an entry that ends the table.
    fn entry(&mut self, ty: IntegerType) -> Option<Option<(i128, String)>> {
        if self.take(&["}"]).is_some() {
            return Some(None);
        }

        let value = self.choice()?.number()?.value(None)?.value;
        self.take(&[","])?;

        let name = self.string();
        if name.is_none() {
            let null = ["(", "(", "void", "*", ")", "0", ")"];
            self.take(&null).or_else(|| self.take(&["0"]))?;
        }
        self.take(&["}"])?;
        Some(name.map(|name| (ty.of(value).value, name)))
    }
}
