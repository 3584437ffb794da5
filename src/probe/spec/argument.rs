//! The ARGs of a spec: `[NAME=]VALUE[:TYPE][@user]`.

use std::fmt;

use super::{Malformed, malformed};
use crate::base::text::{is_identifier, is_identifier_char, parse_signed};
use crate::event::{Fetch, FetchType, Notation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Argument {
    pub(crate) name: Option<String>,
    pub(crate) operand: Operand,
    pub(crate) cast: Option<Cast>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    /// One of the kernel's own fetch arguments, and how it was spelt.
    Raw(Fetch, String),
    Access(Access),
    Caller,
    /// `$params`
    Parameters,
    /// `$vars`
    Variables,
}

/// A C expression, such as `*file->f_path.dentry`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) root: Root,
    /// In the order of evaluation, so the leading stars come last.
    pub(crate) steps: Vec<Step>,
    /// Whether the last step reads user space.
    pub(crate) user: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Variable(String),
    ReturnValue,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Member(String),
    Arrow(String),
    Index(i64),
    Deref,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cast {
    Type(FetchType),
    /// `:s`, `:u` or `:x`, which keep the variable's size.
    Notation(Notation),
}

pub(super) fn parse(word: &str) -> Result<Argument, Malformed<'_>> {
    let (name, value) = match word.split_once('=') {
        Some((name, _)) if !is_identifier(name) => {
            return malformed(
                name,
                "an argument's name is made of letters, digits and _, and starts with no digit",
            );
        }
        Some((name, value)) => (Some(name.to_owned()), value),
        None => (None, word),
    };
    let (value, user) = value
        .strip_suffix("@user")
        .filter(|rest| !rest.is_empty())
        .map_or((value, false), |rest| (rest, true));
    let (value, cast) = match value.replace("::", "..").find(':') {
        Some(colon) => (&value[..colon], Some(parse_cast(&value[colon + 1..])?)),
        None => (value, None),
    };
    let operand = parse_operand(value, user)?;
    if matches!(operand, Operand::Parameters | Operand::Variables) && (name.is_some() || cast.is_some()) {
        return malformed(word, format!("{value} stands for several arguments, so it takes no name or type"));
    }
    if user && !matches!(operand, Operand::Access(_)) {
        return malformed(word, "@user applies to variables; in a fetch, write +uOFFSET(...)");
    }
    Ok(Argument { name, operand, cast })
}

fn parse_cast(text: &str) -> Result<Cast, Malformed<'_>> {
    match Notation::parse(text) {
        Some(notation) => Ok(Cast::Notation(notation)),
        None => FetchType::parse(text).map(Cast::Type).or_else(|problem| malformed(text, problem)),
    }
}

fn parse_operand(text: &str, user: bool) -> Result<Operand, Malformed<'_>> {
    match text {
        "$caller" => Ok(Operand::Caller),
        "$params" => Ok(Operand::Parameters),
        "$vars" => Ok(Operand::Variables),
        _ if text.starts_with(['%', '$', '@', '+', '-', '\\']) && !text.starts_with("$retval") => {
            Fetch::parse(text)
                .map(|fetch| Operand::Raw(fetch, text.into()))
                .or_else(|problem| malformed(text, problem))
        }
        _ => parse_access(text, user).map(Operand::Access),
    }
}

fn parse_access(text: &str, user: bool) -> Result<Access, Malformed<'_>> {
    let body = text.trim_start_matches('*');
    let (root, mut rest) = match body.strip_prefix("$retval") {
        Some(rest) if rest.starts_with(|c: char| c.is_ascii_digit()) => {
            let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            (Root::Variable(body[..body.len() - rest.len()].into()), rest)
        }
        Some(rest) => (Root::ReturnValue, rest),
        None if body.starts_with(|c: char| c.is_ascii_digit()) => {
            return malformed(
                body,
                "expected a variable; write a constant as \\123, and a fetch as +8(%REG)",
            );
        }
        None => {
            let rest = take_path(body.strip_prefix("::").unwrap_or(body))?.1;
            (Root::Variable(body[..body.len() - rest.len()].into()), rest)
        }
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(member) = rest.strip_prefix("->") {
            take_path(member).map(|(name, after)| (Step::Arrow(name), after))?
        } else if let Some(member) = rest.strip_prefix('.') {
            take_path(member).map(|(name, after)| (Step::Member(name), after))?
        } else if let Some((index, after)) = rest.strip_prefix('[').and_then(|inside| inside.split_once(']'))
        {
            let Some(index) = parse_signed(index) else {
                return malformed(index, "an index must be a number");
            };
            (Step::Index(index), after)
        } else {
            return malformed(rest, format!("expected ->member, .member, [N] or :TYPE, found `{rest}`"));
        };
        steps.push(step);
        rest = after;
    }
    steps.extend(std::iter::repeat_n(Step::Deref, text.len() - body.len()));
    Ok(Access { root, steps, user })
}

/// A name, perhaps after those of its namespaces or classes.
fn take_path(text: &str) -> Result<(String, &str), Malformed<'_>> {
    let mut rest = take_name(text)?.1;
    while let Some(inner) = rest.strip_prefix("::") {
        rest = take_name(inner)?.1;
    }
    Ok((text[..text.len() - rest.len()].into(), rest))
}

fn take_name(text: &str) -> Result<(String, &str), Malformed<'_>> {
    match text.split_at(text.find(|c| !is_identifier_char(c)).unwrap_or(text.len())) {
        ("", _) => malformed(text, "expected the name of a variable or a member"),
        (name, rest) => Ok((name.into(), rest)),
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().filter(|step| **step == Step::Deref).try_for_each(|_| f.write_str("*"))?;
        f.write_str(match &self.root {
            Root::Variable(name) => name,
            Root::ReturnValue => "$retval",
        })?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Member(name) => write!(f, ".{name}"),
            Step::Arrow(name) => write!(f, "->{name}"),
            Step::Index(index) => write!(f, "[{index}]"),
            Step::Deref => Ok(()),
        })
    }
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = &self.name {
            write!(f, "{name}=")?;
        }
        match &self.operand {
            Operand::Raw(_, spelling) => f.write_str(spelling),
            Operand::Access(access) => write!(f, "{access}"),
            Operand::Caller => f.write_str("$caller"),
            Operand::Parameters => f.write_str("$params"),
            Operand::Variables => f.write_str("$vars"),
        }?;
        match &self.cast {
            Some(Cast::Type(ty)) => write!(f, ":{ty}")?,
            Some(Cast::Notation(notation)) => write!(f, ":{}", notation.letter())?,
            None => {}
        }
        if matches!(self.operand, Operand::Access(Access { user: true, .. })) {
            f.write_str("@user")
        } else {
            Ok(())
        }
    }
}
