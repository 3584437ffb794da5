//! Finds a type by its name, and lays out its members.
//!
//! BTF is asked first, since it answers in milliseconds. A type that it lacks may still be in the
//! DWARF. Unrelated files may use one name for different types, and then each is shown.

use super::layout::{Layout, Origin, Part, PartKind};
use crate::base::finding::{Code, Finding};
use crate::base::limits::{NESTING, SPEC_LENGTH};
use crate::base::text::{self, is_identifier_char};
use crate::binary::Target;
use crate::formats::types::{Keyword, Member, MemberKind, Type, TypeId, Types};

/// Damaged debug info can make a type hold itself, so the rows of one layout are bounded.
const MAX_PARTS: usize = 1 << 16;

/// What a name without a keyword may be. C++ needs no keyword for any of them.
const ANY_KEYWORD: [Keyword; 4] = [
    Keyword::Typedef,
    Keyword::Struct,
    Keyword::Union,
    Keyword::Enum,
];

/// A type's name as the user wrote it.
#[derive(Clone, Debug)]
pub struct TypeQuery<'q> {
    text: &'q str,
    keyword: Option<Keyword>,
    name: &'q str,
}

impl<'q> TypeQuery<'q> {
    /// Reads `[KEYWORD] NAME`. Qualifiers and stars are dropped, so that a variable's type can be
    /// pasted. Returns `None` for what cannot be a type.
    pub fn parse(text: &'q str) -> Option<Self> {
        let text = text.trim();
        let mut name = text.trim_end_matches(['*', '&', ' ']);
        let mut keyword = None;

        while keyword.is_none()
            && let Some((word, rest)) = name.split_once(' ')
        {
            keyword = match word {
                "const" | "volatile" | "__user" => None,
                "struct" | "class" => Some(Keyword::Struct),
                "union" => Some(Keyword::Union),
                "enum" => Some(Keyword::Enum),
                "typedef" => Some(Keyword::Typedef),
                _ => break,
            };
            name = rest.trim_start();
        }

        // Without a keyword, `name*` is a glob of functions.
        let is_glob = keyword.is_none() && text.ends_with('*') && !text.contains(' ');
        let before_arguments = name.split('<').next()?.replace("::", "");
        let is_name = !before_arguments.is_empty()
            && before_arguments
                .chars()
                .all(|c| is_identifier_char(c) || "./".contains(c));

        (is_name && !is_glob && text.len() <= SPEC_LENGTH).then_some(Self {
            text,
            keyword,
            name,
        })
    }

    /// Whether it has a keyword, and so cannot be a function.
    pub fn is_explicit(&self) -> bool {
        self.keyword.is_some()
    }

    /// The layout of each different type that has this name. There is at least one.
    pub fn layouts(&self, target: &Target<'_>) -> Result<Vec<Layout>, Finding> {
        let btf = target.btf(&target.main).get();
        if let Some(btf) = btf {
            let find = |keyword| {
                let definitions = btf.definitions(keyword, self.name).into_iter();
                definitions.map(|id| (self.name.into(), id)).collect()
            };

            let layouts = self.lay_out_all(btf, Origin::Btf, find)?;
            if !layouts.is_empty() {
                return Ok(layouts);
            }
        }

        let dwarf = match target.main.dwarf() {
            Ok(dwarf) => dwarf,
            Err(_) if btf.is_some() => return Err(self.not_found(target)),
            Err(no_dwarf) => return Err(no_dwarf.clone()),
        };
        let find = |keyword| dwarf.definitions(keyword, self.name);
        let layouts = self.lay_out_all(dwarf, Origin::Dwarf, find)?;

        // Members may be missing from damaged DWARF, and a part must not pass for the whole.
        if let Some(damage) = target.main.dwarf_damage() {
            return Err(Finding::error(damage.code, damage.cause()));
        }
        if layouts.is_empty() {
            return Err(self.not_found(target));
        }
        Ok(layouts)
    }

    /// Lays out the definitions of the first keyword that has any.
    fn lay_out_all<'a>(
        &self,
        types: &dyn Types<'a>,
        origin: Origin,
        find: impl Fn(Keyword) -> Vec<(String, TypeId)>,
    ) -> Result<Vec<Layout>, Finding> {
        let mut layouts = Vec::new();

        for keyword in ANY_KEYWORD {
            if !layouts.is_empty() || self.keyword.is_some_and(|wanted| wanted != keyword) {
                continue;
            }

            for (path, id) in find(keyword) {
                let layout = lay_out(types, origin, keyword, &path, id)?;
                if !layouts.contains(&layout) {
                    layouts.push(layout);
                }
            }
        }
        Ok(layouts)
    }

    fn not_found(&self, target: &Target<'_>) -> Finding {
        let similar = match target.btf(&target.main).get() {
            Some(btf) => text::near_misses(self.name, btf.type_names(self.keyword)),
            None => Vec::new(),
        };

        let advice = if !similar.is_empty() {
            format!("did you mean {}?", text::list(similar, "or"))
        } else if target.is_kernel_proper() {
            "check its keyword, and if it is a module's, name that module".into()
        } else {
            "check its keyword, and give a nested class as Outer::Inner and a template with all \
             its arguments"
                .into()
        };

        let file = target.main.file_name();
        let message = format!(
            "the debug info of {file} defines no `{}`; {advice}",
            self.text
        );
        Finding::error(Code::NotFound, message)
    }
}

fn lay_out(
    types: &dyn Types<'_>,
    origin: Origin,
    keyword: Keyword,
    path: &str,
    id: TypeId,
) -> Result<Layout, Finding> {
    let (complete, link) = types.complete(Some(id));
    let enumerators = types.enumerators(Some(id));

    let word = match (keyword, &link) {
        (Keyword::Typedef, _) => "typedef",
        (_, Type::Record { keyword, .. }) => keyword,
        _ => "enum",
    };
    let name = format!("{word} {path}");

    let mut walk = Walk {
        types,
        parts_left: MAX_PARTS,
    };
    let Some(parts) = walk.parts_of(Some(id), 0, 0) else {
        let message = format!(
            "`{name}` has more than {MAX_PARTS} members or {NESTING} levels, so its debug info \
             may be damaged; reinstall or rebuild it"
        );
        return Err(Finding::error(Code::NoDebugInfo, message));
    };

    let alias_of = match keyword {
        Keyword::Typedef if enumerators.is_empty() => Some(types.name(complete)),
        Keyword::Typedef => Some("enum".into()),
        _ => None,
    };
    let owned = |(value, name): (i128, &str)| (value, name.to_owned());

    Ok(Layout {
        name,
        origin,
        alias_of,
        size: types.size(Some(id)),
        parts,
        enumerators: enumerators.into_iter().map(owned).collect(),
    })
}

/// A descent into the members of one type. Its methods return `None` once it is past a limit.
struct Walk<'t, 'a> {
    types: &'t dyn Types<'a>,
    parts_left: usize,
}

impl<'a> Walk<'_, 'a> {
    /// The members of a record that is `start` bits into the outermost one.
    fn parts_of(&mut self, ty: Option<TypeId>, start: u64, depth: usize) -> Option<Vec<Part>> {
        let (Some(record), Type::Record { .. }) = self.types.complete(ty) else {
            return Some(Vec::new());
        };
        if depth > NESTING {
            return None;
        }

        let members = self.types.members(record).into_iter();
        members
            .map(|member| self.part(member, start, depth))
            .collect()
    }

    fn part(&mut self, member: Member<'a>, start: u64, depth: usize) -> Option<Part> {
        self.parts_left = self.parts_left.checked_sub(1)?;

        let offset = start.wrapping_add(member.bit_offset);
        let (kind, bit_offset) = match member.kind {
            MemberKind::Field => (PartKind::Member, Some(offset)),
            MemberKind::Base => (PartKind::Base, Some(offset)),
            MemberKind::VirtualBase => (PartKind::VirtualBase, None),
            MemberKind::Elsewhere => (PartKind::Static, None),
        };

        let link = member.ty.and_then(|id| self.types.link(id));
        let type_name = match link {
            Some(Type::Integer { name: "", .. }) => "enum {...}".into(),
            _ => self.types.name(member.ty),
        };

        let is_opened = member.name.is_empty() || type_name.ends_with("{...}");
        let parts = match bit_offset {
            Some(offset) if is_opened => self.parts_of(member.ty, offset, depth + 1)?,
            _ => Vec::new(),
        };

        Some(Part {
            name: (!member.name.is_empty()).then(|| member.name.into()),
            type_name,
            kind,
            bit_offset,
            size: self.types.size(member.ty),
            bits: member.bits,
            parts,
        })
    }
}
