//! What a unit remembers of the children of a function or a block. `declarations.rs` fills it in.

use std::ops::Range;

use crate::base::address::LinkAddress;

/// The children of one scope, by their offsets in its unit and in their order there.
#[derive(Default)]
pub(super) struct ScopeContents {
    pub(super) declarations: Vec<u32>,
    /// A block with several ranges is listed once for each.
    pub(super) blocks: Vec<BlockRange>,
}

pub(super) struct BlockRange {
    pub(super) range: Range<LinkAddress>,
    pub(super) offset: u32,
}
