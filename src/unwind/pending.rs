//! A sample that is ready to be unwound, on any thread and at any later time.

use std::sync::Arc;

use super::process::Mappings;
use crate::base::address::RuntimeAddress;
use crate::formats::perfdata::{Attribute, Context, RecordBytes};

/// A sample, with the state of its thread at the time when it was taken.
#[derive(Clone)]
pub(super) struct Pending<'m> {
    pub(super) bytes: RecordBytes<'m>,
    pub(super) attribute: Arc<Attribute>,
    pub(super) comm: Arc<str>,
    /// Overrides the sample's own period, if the sample stands for a counter that it has read.
    pub(super) period: Option<u64>,
    pub(super) user: Arc<Mappings>,
    pub(super) kernel: Arc<Mappings>,
    /// The old program's mappings, if the sample may be from inside an exec. The user's registers
    /// still point into the old program then.
    pub(super) before_exec: Option<Arc<Mappings>>,
    /// The user's part of the chain, if the kernel deferred it to a later record.
    pub(super) deferred: Option<Arc<[u64]>>,
    /// The return addresses that return probes have replaced, innermost first. Only a live trace
    /// knows them.
    pub(super) replaced: Vec<ReplacedReturn>,
}

impl Pending<'_> {
    /// The mappings in which the addresses of a context are looked up.
    pub(super) fn mappings(&self, context: Context) -> &Mappings {
        if context == Context::User {
            &self.user
        } else {
            &self.kernel
        }
    }
}

/// A return address that a kretprobe or a uretprobe has replaced with its trampoline.
#[derive(Clone, Copy)]
pub(super) struct ReplacedReturn {
    /// The caller's stack pointer, which identifies the call.
    pub(super) stack_pointer: RuntimeAddress,
    pub(super) address: RuntimeAddress,
}
