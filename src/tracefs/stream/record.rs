//! What a stream hands out.

use std::ops::Range;
use std::sync::Arc;

use crate::formats::perfdata::HeldSample;

/// A record from one of ftrace's or perf's buffers.
#[derive(Debug)]
pub(crate) struct Record {
    /// Nanoseconds, by the monotonic clock.
    pub(crate) time: u64,
    /// The whole sub-buffer of ftrace's that has the record, or the record of perf's.
    pub(crate) bytes: Arc<Vec<u8>>,
    pub(crate) content: Content,
}

/// What a record is. A range says where in [`Record::bytes`] the event's data is.
#[derive(Debug)]
pub(crate) enum Content {
    /// A traced event that ftrace has recorded.
    Event(Range<usize>),
    /// The same, in the buffer that has no pid filter.
    UnscopedEvent(Range<usize>),
    /// A traced event that perf has sampled, with its stack.
    Sample(Arc<HeldSample>),
    /// An event that tells of a new or renamed thread.
    ThreadEvent(Range<usize>),
    /// Any other record of perf's, such as a fork or a new mapping.
    Change,
    /// Records were lost, from this record's time until a later one.
    Gap { until: u64 },
}

/// What the events in one of ftrace's buffers are for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BufferKind {
    Hits,
    UnscopedHits,
    Threads,
}

impl BufferKind {
    pub(super) fn content(self, span: Range<usize>) -> Content {
        match self {
            Self::Hits => Content::Event(span),
            Self::UnscopedHits => Content::UnscopedEvent(span),
            Self::Threads => Content::ThreadEvent(span),
        }
    }
}
