//! The results of planning.

use std::sync::Arc;

use crate::base::address::{FileOffset, LinkAddress};
use crate::base::finding::Finding;
use crate::debuginfo::dwarf::SourceLine;
use crate::event::{Definition, EventName, ExistingEvent, Field, Kind, MarkPlan};
use crate::probe::arguments::VisibleVariable;
use crate::probe::check::{ExcerptLine, Verdict};
use crate::probe::resolve::Entry;

/// The result of planning one spec.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The spec as it was given, trimmed.
    pub spec: String,
    /// Every site, accepted or not.
    pub probes: Vec<Probe>,
    /// The existing event, such as a tracepoint, that a traced spec names. It then has no sites.
    pub existing: Option<ExistingEvent>,
    /// Why there is no site at all.
    pub failure: Option<Finding>,
    /// Remarks on the spec as a whole.
    pub notes: Vec<String>,
    /// For the root of a tree, the marks inside its calls. The specs of one target share them.
    pub(crate) marks: Option<Arc<MarkPlan>>,
}

impl Outcome {
    /// The definitions of the accepted sites.
    pub fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.probes
            .iter()
            .filter_map(|probe| probe.definition.as_ref())
    }

    /// The event of each definition, with the fields that its hits show. Each field is given as its
    /// name, and whether it is a number.
    pub fn events(&self) -> impl Iterator<Item = (&EventName, Vec<(String, bool)>)> {
        let defined = self
            .definitions()
            .map(|definition| (&definition.event, shown_fields(&definition.fields)));
        let existing = self
            .existing
            .iter()
            .map(|event| (&event.shown_as, shown_fields(&event.fields)));

        defined.chain(existing)
    }

    /// Whether at least one site was accepted, or the spec names an event that exists.
    pub fn is_ok(&self) -> bool {
        self.definitions().next().is_some() || self.existing.is_some()
    }
}

fn shown_fields(fields: &[Field]) -> Vec<(String, bool)> {
    let mut shown = Vec::new();

    for (index, field) in fields.iter().enumerate() {
        if field.is_shown {
            let is_number = field.is_number() && !field.is_shown_as_text();
            shown.push((field.shown_name(index), is_number));
        }
    }
    shown
}

/// One site, and the verdict on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Probe {
    /// The kind of probe.
    pub kind: Kind,
    /// The ELF symbol that holds the site.
    pub symbol: Option<String>,
    /// The distance from that symbol's value.
    pub offset: Option<u64>,
    /// The link-time address. In a module, it counts from the start of its section.
    pub address: Option<LinkAddress>,
    /// The position in the file, for a uprobe.
    pub file_offset: Option<FileOffset>,
    /// For a kprobe, the link-time address at which the kernel will plant it. That is past
    /// [`address`](Self::address) if the kernel moves a probe from a function's first byte. A
    /// symbol list does not always show it.
    pub landing: Option<LinkAddress>,
    /// Which entry it is at, if the spec named a function or an offset.
    pub entry: Option<Entry>,
    /// Whether it is in an inlined copy.
    pub is_inlined: bool,
    /// Its line of source.
    pub source: Option<SourceLine>,
    /// Why the site is where it is.
    pub reason: Option<String>,
    /// The definition, unless the site is refused.
    pub definition: Option<Definition>,
    /// Every check that failed, and every warning.
    pub findings: Vec<Finding>,
    /// The instructions around it, if it is explained or its offset is refused.
    pub excerpt: Vec<ExcerptLine>,
    /// The variables in scope, if they were asked for.
    pub variables: Vec<VisibleVariable>,
    /// The rest of what `--explain` shows, if it was asked for.
    pub explanation: Option<Explanation>,
}

/// What is known about a site.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The inline stack, the innermost function first. Empty without debug info.
    pub frames: Vec<InlineFrame>,
    /// How the caller is found from there, in words.
    pub unwind_rule: Option<String>,
    /// Each check that applies, by its title.
    pub checks: Vec<(&'static str, Verdict)>,
}

/// One function of an inline stack.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InlineFrame {
    /// Its name.
    pub function: Option<String>,
    /// The line that it is at.
    pub line: Option<SourceLine>,
}
