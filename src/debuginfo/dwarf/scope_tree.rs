//! The functions of a unit, real and inlined, as a tree of address ranges.

use std::ops::Range;

use crate::LinkAddress;
use crate::base::limits::NESTING;

/// The functions of one unit that have code.
#[derive(Default)]
pub(super) struct ScopeTree {
    pub(super) scopes: Vec<Scope>,
    pub(super) ranges: Vec<Range<LinkAddress>>,
    /// The ranges of the real functions, in order, each with the index of its scope.
    pub(super) real: Vec<(Range<LinkAddress>, u32)>,
}

pub(super) struct Scope {
    pub(super) offset: u32,
    pub(super) ranges: Range<u32>,
    /// The index after the last scope inside this one.
    pub(super) end: u32,
    pub(super) is_inlined: bool,
}

impl ScopeTree {
    /// The offsets of the entries that cover an address, the real function first.
    pub(super) fn covering(&self, address: LinkAddress) -> Vec<u32> {
        let started = &self.real[..self.real.partition_point(|(range, _)| range.start <= address)];
        let Some(&(_, real)) = started.iter().rev().take(NESTING).find(|(range, _)| range.contains(&address))
        else {
            return Vec::new();
        };
        let mut stack = vec![self.scopes[real as usize].offset];
        let (mut next, mut end) = (real + 1, self.scopes[real as usize].end);
        while next < end {
            let scope = &self.scopes[next as usize];
            let ranges = &self.ranges[scope.ranges.start as usize..scope.ranges.end as usize];
            if scope.is_inlined && ranges.iter().any(|range| range.contains(&address)) {
                stack.push(scope.offset);
                (next, end) = (next + 1, scope.end);
            } else {
                next = scope.end;
            }
        }
        stack
    }
}
