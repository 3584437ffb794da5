//! Works out where a kprobe or a uprobe belongs on ppc64le and x86, and checks that it is safe there.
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
//! [`tracefs`] installs definitions, and [`unwind`] turns a `perf.data` file into call chains. The
//! library never prints and never exits.

// Each group imports only from itself and from those above it.
mod address;
mod bytes;
mod compress;
mod error;
mod finding;
mod glob;
mod limits;
mod store;
mod table;
mod text;
mod types;

mod elf;
mod fetch;
mod perfdata;
mod spec;

mod cfi;
mod locate;
mod symbols;

mod dwarf;
mod kernel;

mod target;

mod resolve;

mod arguments;
mod check;

mod emit;

mod plan;
pub mod tracefs;
pub mod unwind;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub use address::{FileOffset, LinkAddress};
pub use arguments::VisibleVariable;
pub use check::{ExcerptLine, Mark, Verdict};
pub use dwarf::SourceLine;
pub use emit::{Definition, Destination, EventName, Kind};
pub use error::{Error, ErrorKind, Result};
pub use finding::{Code, Finding, Severity};
pub use locate::Search;
pub use plan::{
    Detail, Explanation, InlineFrame, ListedFunction, ListedLine, Listing, Options, Outcome, Probe,
    list_functions, list_lines, plan,
};
pub use resolve::{Entry, EntryChoice};
pub use spec::read_spec_list;
pub use store::Store;
pub use target::{
    Architecture, FeatureInfo, ForKernel, KernelInfo, Support, TableInfo, TableState, Target, TargetOptions,
};
pub use text::printable;
