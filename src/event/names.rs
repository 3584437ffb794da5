//! The names of events.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Kind;
use crate::fetch::{FetchType, Field};
use crate::resolve::{Route, Site};
use crate::spec::MAX_EVENT_NAME;
use crate::text::{is_identifier, is_identifier_char, legal_name};

/// An event's group and name. It displays as `GROUP:EVENT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct EventName {
    /// The group.
    pub group: String,
    /// The name within the group.
    pub name: String,
}

impl EventName {
    /// Whether it is in one of the groups that are used where a spec names none.
    pub(crate) fn has_default_group(&self) -> bool {
        self.group == "probe" || self.group.starts_with("probe_") || self.group.starts_with("sdt_")
    }
}

impl fmt::Display for EventName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.group, self.name)
    }
}

pub(crate) fn default_group(site: &Site<'_>) -> String {
    let group = match &site.route {
        Route::Marker(marker) => format!("sdt_{}", marker.provider),
        _ if site.binary.is_kernel_code() => return "probe".into(),
        _ => format!("probe_{}", site.binary.file_name().split('.').next().unwrap_or_default()),
    };
    let legal: String = group.chars().map(|c| if is_identifier_char(c) { c } else { '_' }).collect();
    if legal.len() > MAX_EVENT_NAME { hashed(&legal, &group) } else { legal }
}

/// The name, cut to make room for `suffix`.
fn with_suffix(name: &str, suffix: &str) -> String {
    format!("{}{suffix}", &name[..name.len().min(MAX_EVENT_NAME - suffix.len())])
}

fn hashed(legal: &str, original: &str) -> String {
    with_suffix(legal, &format!("_{:08x}", crc32fast::hash(original.as_bytes())))
}

/// What the sites of one event must have in common.
type Layout = (Kind, Vec<(String, Option<FetchType>)>);

/// Names the events of one batch.
#[derive(Default)]
pub(crate) struct EventNamer {
    /// For each group and legal name, the different wishes that lead to it.
    wishes: FxHashMap<(String, String), FxHashSet<String>>,
    layouts: FxHashMap<EventName, Layout>,
}

impl EventNamer {
    /// Every wish is announced first, so that a name does not depend on the order of the specs.
    pub(crate) fn announce(&mut self, group: &str, wish: &str) {
        if !is_identifier(wish) {
            self.wishes.entry((group.into(), legal_name(wish))).or_default().insert(wish.into());
        }
    }

    /// Notes that a wish which needs no change is made too. All others must be announced already.
    pub(crate) fn reserve(&mut self, group: &str, wish: &str) {
        if !self.wishes.is_empty() {
            self.wishes
                .entry((group.into(), wish.into()))
                .and_modify(|wishes| _ = wishes.insert(wish.into()));
        }
    }

    pub(crate) fn name(&mut self, group: &str, wish: &str, kind: Kind, fields: &[Field]) -> EventName {
        let legal = if is_identifier(wish) { wish.into() } else { legal_name(wish) };
        let collides = || {
            legal != wish
                && self.wishes.get(&(group.into(), legal.clone())).is_some_and(|wishes| wishes.len() > 1)
        };
        // Operators and destructors differ from their siblings only in what is dropped.
        let is_lossy = wish.contains('~')
            || wish.split("operator").skip(1).any(|rest| rest.starts_with(|c| "+-*/%^&|!=<>[(,".contains(c)));
        let base =
            if legal.len() > MAX_EVENT_NAME || is_lossy || collides() { hashed(&legal, wish) } else { legal };
        let layout = (
            kind,
            fields
                .iter()
                .enumerate()
                .map(|(index, field)| (field.name_at(index), field.ty.clone()))
                .collect(),
        );
        let mut event = EventName { group: group.into(), name: base.clone() };
        for number in 1.. {
            if *self.layouts.entry(event.clone()).or_insert_with(|| Layout::clone(&layout)) == layout {
                break;
            }
            event.name = with_suffix(&base, &format!("_{number}"));
        }
        event
    }
}
