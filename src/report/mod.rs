//! What hits and samples become: counts, sums, histograms and profiles.
//!
//! Each report is a stage that takes plain data and writes text or bytes, so it is tested without
//! a kernel. The module is public only so that the command can use it. It is no part of the API
//! that later releases keep.

mod events;
mod flame_graph;
mod frames;
mod histogram;
mod histograms;
mod hits;
mod keys;
mod profile;
mod recording;
pub mod replay;
mod rows;
mod saved;
mod summary;
mod sums;
#[cfg(test)]
mod testing;
mod timeline;
mod tree;
mod words;

pub use events::{BadQuestion, Events};
pub use hits::HitWriter;
pub use profile::Weights;
pub use recording::Batch;
pub use saved::{Amendment, Writer as JsonWriter};
pub use summary::{Question, Shortfall, Summary};
pub use timeline::Timeline;
pub use tree::{Advice, Lack, Lead, View};
pub use words::{count, share_in_words};

/// The form in which a report is written. Each report has only some of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Text for people. For a recording, this is the layout of `perf script`.
    Text,
    /// One JSON object a line.
    Json,
    /// One line for each distinct call chain, with its weight.
    Folded,
    /// A flame graph.
    Svg,
    /// Each function's share of a recording, as in `perf report`.
    Shares,
    /// A profile for `go tool pprof`.
    Pprof,
    /// A timeline in the Trace Event format.
    Chrome,
}
