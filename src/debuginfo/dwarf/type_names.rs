//! Finds the definitions of a type by its name, which in C++ and Rust may have a path.

use gimli::DwTag;

use super::Dwarf;
use super::die::Die;
use super::types::{pack, tags_of};
use crate::base::limits::NESTING;
use crate::formats::types::{Keyword, TypeId};

/// What a nested type may be declared in, other than a namespace.
const RECORD_TAGS: [DwTag; 3] = [
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
];

impl<'a> Dwarf<'a> {
    /// The definitions that a name may mean, each with its whole path. The name may leave out the
    /// outer namespaces. Many units may repeat one type, and the search ends soon after the first.
    pub(crate) fn definitions(&self, keyword: Keyword, path: &str) -> Vec<(String, TypeId)> {
        self.entries_at_path(tags_of(keyword), path, NESTING)
            .iter()
            .filter_map(|die| Some((die.qualified_name(), pack(die.id())?)))
            .collect()
    }

    fn entries_at_path(&self, tags: &[DwTag], path: &str, depth: usize) -> Vec<Die<'_, 'a>> {
        let (outer, name) = split_path(path);
        let has_path = |die: &Die<'_, 'a>| {
            outer.is_none() || format!("::{}", die.qualified_name()).ends_with(&format!("::{path}"))
        };

        let found = self.find_top_level(tags, name, |die| is_definition(die) && has_path(die));
        let (true, Some(outer), Some(depth)) = (found.is_empty(), outer, depth.checked_sub(1))
        else {
            return found.into_iter().filter_map(|id| self.die(id)).collect();
        };

        // It is in no namespace of that name, so it may be nested in a class.
        self.entries_at_path(&RECORD_TAGS, outer, depth)
            .iter()
            .flat_map(Die::children)
            .filter(|die| tags.contains(&die.tag()) && die.name() == Some(name))
            .filter(is_definition)
            .collect()
    }
}

fn is_definition(die: &Die<'_, '_>) -> bool {
    die.has(gimli::DW_AT_byte_size) || die.tag() == gimli::DW_TAG_typedef
}

/// Splits a path at its last `::` that is not among a template's arguments.
fn split_path(path: &str) -> (Option<&str>, &str) {
    let mut depth = 0usize;

    for (at, character) in path.char_indices().rev() {
        match character {
            '>' => depth += 1,
            '<' => depth = depth.saturating_sub(1),
            ':' if depth == 0 => {
                if let Some(name) = path[at..].strip_prefix("::") {
                    return (Some(&path[..at]), name);
                }
            }
            _ => {}
        }
    }
    (None, path)
}
