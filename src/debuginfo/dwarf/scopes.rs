//! Tells which functions, real and inlined, cover an address.

use std::borrow::Cow;

use super::die::Die;
use super::function_entries::function_entries;
use super::scope_tree::{Scope, ScopeRange, ScopeTree};
use super::unit::Unit;
use super::{DieRef, Dwarf, SourceLine};
use crate::base::address::LinkAddress;
use crate::lang::{demangle, is_mangled};

/// One function of an inline stack.
#[derive(Clone, Debug)]
pub(crate) struct SourceFrame<'a> {
    /// Its demangled name. Assembly has none.
    pub(crate) function: Option<Cow<'a, str>>,
    /// The line that is running in it. In an outer frame, that is the line of the inlined call.
    pub(crate) line: Option<SourceLine>,
    pub(crate) is_inlined: bool,
}

/// Where the source of a function is.
struct FunctionSource<'a> {
    /// The name of the unit in which it was compiled.
    unit_name: &'a str,
    /// The line that declares it, which may be in a header.
    declaration: SourceLine,
}

impl<'a> Dwarf<'a> {
    /// The functions that cover an address: the real one, then each inlined copy, inwards.
    pub(crate) fn functions_at(&self, address: LinkAddress) -> Vec<DieRef> {
        let Some(unit) = self.unit_at(address) else {
            return Vec::new();
        };

        let functions = self.functions_in(unit, address);
        functions.iter().map(Die::id).collect()
    }

    /// Like [`Self::functions_at`], in a unit that the caller has found already.
    pub(super) fn functions_in<'d>(
        &'d self,
        unit: &'d Unit<'a>,
        address: LinkAddress,
    ) -> Vec<Die<'d, 'a>> {
        let tree = unit.scopes.get_or_init(|| self.build_scope_tree(unit));

        tree.covering(address)
            .into_iter()
            .filter_map(|offset| self.die_in(unit, offset))
            .collect()
    }

    fn build_scope_tree(&self, unit: &Unit<'a>) -> ScopeTree {
        let entries = function_entries(unit);
        let mut tree = ScopeTree::default();

        for (index, entry) in (0..).zip(&entries) {
            let first_range = tree.ranges.len() as u32;
            for range in entry.ranges(unit) {
                if !entry.is_inlined && self.is_code(range.start) {
                    tree.real.push(ScopeRange {
                        range: range.clone(),
                        scope: index,
                    });
                }
                tree.ranges.push(range);
            }

            tree.scopes.push(Scope {
                offset: entry.offset,
                ranges: first_range..tree.ranges.len() as u32,
                end: index + 1,
                is_inlined: entry.is_inlined,
            });
        }

        // Children follow their parent, so going backwards extends each before its parent.
        for (index, entry) in entries.iter().enumerate().rev() {
            if let Some(parent) = entry.parent {
                tree.scopes[parent].end = tree.scopes[parent].end.max(tree.scopes[index].end);
            }
        }

        tree.real.sort_by_key(|each| each.range.start);
        tree
    }

    /// Whether some function of the inline stack at `code` may come from the same source file as
    /// the real function at `other`. A function whose source is unknown may.
    pub(crate) fn may_share_file(&self, code: LinkAddress, other: LinkAddress) -> bool {
        let Some(&real) = self.functions_at(other).first() else {
            return true;
        };
        let Some(theirs) = self.source_of(real) else {
            return true;
        };

        // ThinLTO makes a copy of a unit for what it inlines from it, so units compare by name.
        let may_share = |function| match self.source_of(function) {
            Some(own) => {
                own.unit_name == theirs.unit_name
                    || own.declaration.file() == theirs.declaration.file()
            }
            None => true,
        };
        self.functions_at(code).into_iter().any(may_share)
    }

    fn source_of(&self, function: DieRef) -> Option<FunctionSource<'a>> {
        let origin = self.die(function)?.origins().last()?;

        Some(FunctionSource {
            unit_name: self.unit_name(origin.id())?,
            declaration: self.declaration(function)?,
        })
    }

    /// The inline stack at an address, the innermost function first.
    pub(crate) fn source_frames(&self, address: LinkAddress) -> Vec<SourceFrame<'a>> {
        self.inline_stack(address, true)
    }

    /// Like [`Self::source_frames`], but lines can be left out. Running a unit's line program takes
    /// longer than finding its functions.
    pub(crate) fn inline_stack(
        &self,
        address: LinkAddress,
        with_lines: bool,
    ) -> Vec<SourceFrame<'a>> {
        let Some(unit) = self.unit_at(address) else {
            return Vec::new();
        };

        let mut line = None;
        if with_lines {
            line = self.line_in(unit, address);
        }

        let mut frames = Vec::new();
        for function in self.functions_in(unit, address).iter().rev() {
            frames.push(SourceFrame {
                function: demangled_name(function),
                line: line.take(),
                is_inlined: function.is_inlined_copy(),
            });

            // The next frame out is at the line that calls this function.
            if with_lines {
                line = function.call_line();
            }
        }

        // Assembly has lines but no functions.
        if frames.last().is_none_or(|last| last.is_inlined) {
            frames.push(SourceFrame {
                function: None,
                line,
                is_inlined: false,
            });
        }

        frames
    }

    /// The line from which an inlined copy was called.
    pub(crate) fn call_line(&self, copy: DieRef) -> Option<SourceLine> {
        self.die(copy)?.call_line()
    }
}

/// A mangled name is preferred, since it has the namespaces and the parameters.
pub(super) fn demangled_name<'a>(function: &Die<'_, 'a>) -> Option<Cow<'a, str>> {
    let name = match function.linkage_name() {
        Some(name) if is_mangled(name) => name,
        _ => return Some(demangle(function.name()?)),
    };

    match (demangle(name), function.owner_of(gimli::DW_AT_name)) {
        (Cow::Borrowed(_), Some(named)) => Some(named.qualified_name().into()),
        (demangled, _) => Some(demangled),
    }
}
