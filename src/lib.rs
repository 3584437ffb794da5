//! Works out where a kprobe or a uprobe belongs on ppc64le, x86 and aarch64, and checks that it is
//! safe there.
//!
//! Open a [`Target`], and [`plan`] some specs for it. Each site comes back as a [`Probe`], with
//! either a [`Definition`] or the [`Finding`]s that refuse it:
//!
//! ```
//! use probeaddr::{Options, Store, Target, TargetOptions, plan};
//!
//! let store = Store::new();
//! let target = Target::open(&store, "fixtures/built/sample-ppc64le", &TargetOptions::default())?;
//! let outcomes = plan(&target, &["work", "work+2"], &Options::default());
//!
//! // A bare function gets its local entry, which every call reaches.
//! assert_eq!(outcomes[0].probes[0].offset, Some(8));
//! assert_eq!(outcomes[1].probes[0].findings[0].code, probeaddr::Code::MidInstruction);
//! # Ok::<(), probeaddr::Error>(())
//! ```
//!
//! A tracer that attaches by itself, through `perf_event_open()` or BPF, starts at [`embed`].
//! The library never prints and never exits.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tracefs` | The module `tracefs`, which installs definitions |
//! | `unwind` | `unwind`, which turns `perf.data` into call chains, and `decode`, for kernel logs |
//! | both | `trace`, which follows hits with their stacks |
//! | `report` | The command's summaries and profiles, which are no part of the stable API |
//! | `cli` | The command |
//!
//! All are on by default.

// The layers below `tracefs` and `unwind` have parts that only those two use.
#![cfg_attr(
    not(all(feature = "tracefs", feature = "unwind")),
    allow(dead_code, unused_imports)
)]

// Each layer imports only from those above it. Those of one paragraph never import each other.
#[path = "../arch/mod.rs"]
mod arch;

mod base;

mod lang;

mod event;

mod formats;

mod debuginfo;

mod kernel;

mod binary;

mod probe;
#[cfg(feature = "tracefs")]
pub mod tracefs;
#[cfg(feature = "unwind")]
pub mod unwind;

#[cfg(feature = "unwind")]
pub mod decode;
pub mod embed;
#[cfg(all(feature = "tracefs", feature = "unwind"))]
#[doc(hidden)]
pub mod look;
#[cfg(all(feature = "tracefs", feature = "unwind"))]
pub mod trace;

#[cfg(feature = "report")]
#[doc(hidden)]
pub mod report;

#[cfg(all(any(test, fuzzing), feature = "unwind"))]
pub mod fuzz;

pub use base::address::{FileOffset, LinkAddress};
pub use base::architecture::Architecture;
pub use base::error::{Error, ErrorKind, Result};
pub use base::finding::{Code, Finding, Severity};
#[cfg(feature = "unwind")]
#[doc(hidden)]
pub use base::json;
pub use base::remedy::Remedy;
pub use base::store::Store;
pub use base::text::printable;
pub use binary::{
    FeatureInfo, ForKernel, KernelInfo, Support, TableInfo, TableState, Target, TargetOptions,
};
pub use debuginfo::dwarf::SourceLine;
pub use debuginfo::locate::Search;
pub use event::{Definition, Destination, EventName, ExistingEvent, Kind, script};
#[doc(hidden)]
pub use event::{Script, ScriptEvents};
pub use probe::arguments::VisibleVariable;
pub use probe::check::{ExcerptLine, Mark, Verdict};
pub use probe::plan::{
    Detail, Explanation, InlineFrame, ListedFunction, ListedLine, Listing, Options, Outcome, Probe,
    list_functions, list_lines, plan, plan_across,
};
pub use probe::resolve::{Entry, EntryChoice};
pub use probe::spec::read_spec_list;
pub use probe::tree::TreeOptions;
