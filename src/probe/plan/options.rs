//! The choices that a caller makes for a batch of specs.

use crate::binary::Target;
use crate::event::Destination;
use crate::probe::resolve::{EntryChoice, Resolver};
use crate::probe::tree::TreeOptions;

/// How to turn specs into probes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Which probes move to the local entry.
    pub entry: EntryChoice,
    /// Whether a function's name finds its inlined copies too.
    pub inlines: bool,
    /// A spec that has more sites than this is refused.
    pub max_probes: usize,
    /// Whether to warn about an unsafe probe instead of refusing it.
    pub unchecked: bool,
    /// What the definitions are for.
    pub destination: Destination,
    /// How much to find out about each site.
    pub detail: Detail,
    /// If this is set, each spec names a function, and its hits show what each call of that did.
    /// The destination must be [`Destination::Trace`].
    pub tree: Option<TreeOptions>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            entry: EntryChoice::Auto,
            inlines: true,
            max_probes: 128,
            unchecked: false,
            destination: Destination::Tracefs,
            detail: Detail::Plain,
            tree: None,
        }
    }
}

/// How much to find out about each site, beyond what its definition needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Nothing, so that `func+OFF` reads no DWARF.
    #[default]
    Plain,
    /// The `source`, `is_inlined` and `reason` of each [`Probe`](crate::Probe).
    Source,
    /// What `Source` gives, and [`Probe::variables`](crate::Probe::variables).
    Variables,
    /// What `Source` gives, and [`Probe::explanation`](crate::Probe::explanation).
    Explanation,
}

impl Options {
    pub(super) fn resolver<'t, 'a>(&self, target: &'t Target<'a>) -> Resolver<'t, 'a> {
        // A root is named as a bare function, so it must see the calls that skip the global entry.
        let entry = match self.entry {
            EntryChoice::Auto if self.tree.is_some() => EntryChoice::Local,
            chosen => chosen,
        };

        Resolver {
            target,
            entry,
            inlines: self.inlines,
        }
    }
}
