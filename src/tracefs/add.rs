//! Adds a batch of definitions, all or nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use super::list::Written;
use super::{Tracefs, append, event_directory, failure};
use crate::emit::{Definition, EventName, Kind, Place};
use crate::error::{Error, Result};
use crate::store::open_regular;

/// What [`Tracefs::add`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Added {
    /// The events that it made.
    pub new: Vec<(EventName, Kind)>,
    /// The events that were there already, with the same definition.
    pub unchanged: Vec<EventName>,
}

impl Tracefs {
    /// Appends the definitions. If one is refused, or `is_cancelled` turns true, those that this
    /// call added are removed again.
    pub fn add<'d>(
        &self,
        definitions: impl IntoIterator<Item = &'d Definition>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Added> {
        let mut events = BTreeMap::<_, Vec<&Definition>>::new();
        definitions
            .into_iter()
            .for_each(|definition| events.entry(&definition.event).or_default().push(definition));
        let mut present = BTreeMap::<_, BTreeSet<_>>::new();
        self.read_probes()?
            .into_iter()
            .for_each(|probe| _ = present.entry(probe.event).or_default().insert(probe.written));
        let mut added = Added::default();
        for (&event, definitions) in &events {
            // The kernel would quietly add our sites to someone else's event.
            let clash = |what: &str| {
                Err(Error::tracefs(format!("the event {event} {what}; choose another name, as in NAME=SPEC")))
            };
            match present.get(event) {
                Some(theirs)
                    if *theirs == definitions.iter().map(|&definition| Written::of(definition)).collect() =>
                {
                    added.unchanged.push(event.clone())
                }
                Some(_) if !definitions.iter().all(|definition| definition.place.is_spellable()) => {
                    return clash(&format!(
                        "exists, and tracefs does not show for which file; `probeaddr --del {event}` removes it"
                    ));
                }
                Some(_) => {
                    return clash(&format!(
                        "exists with another definition, which `probeaddr --del {event}` removes"
                    ));
                }
                None if event_directory(&self.directory, event).exists() => {
                    return clash("exists, and is no probe");
                }
                None => {}
            }
        }
        let mut opened = BTreeMap::new();
        let mut written = BTreeSet::new();
        let mut write_all = || {
            for definition in events
                .iter()
                .filter(|(event, _)| !present.contains_key(**event))
                .flat_map(|(_, definitions)| definitions)
            {
                let line = spellable(definition, &mut opened)?;
                if written.insert(line.clone()) {
                    self.write_definition(definition.kind, &line)?;
                }
                if added.new.last().is_none_or(|(last, _)| *last != definition.event) {
                    added.new.push((definition.event.clone(), definition.kind));
                }
                if is_cancelled() {
                    return Err(Error::tracefs("interrupted"));
                }
            }
            Ok(())
        };
        match write_all() {
            Ok(()) => Ok(added),
            Err(error) => Err(Error::tracefs(match self.take_back(&added) {
                Ok(()) => format!("{error}; nothing was added"),
                Err(also) => format!("{error}; and not all that was added could be removed: {also}"),
            })),
        }
    }

    /// Removes every event that it can, and reports the first that it cannot.
    pub(super) fn take_back(&self, added: &Added) -> Result<()> {
        added.new.iter().map(|(event, kind)| self.delete(event, *kind)).fold(Ok(()), Result::and)
    }

    fn write_definition(&self, kind: Kind, line: &str) -> Result<()> {
        let file = self.events_file(kind);
        append(&file, line).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => failure(&file, &error),
            _ if !file.exists() => failure(&file, &error),
            _ => Error::tracefs(format!(
                "the kernel refused `{line}`: {}",
                self.logged_reason(line).unwrap_or_else(|| error.to_string())
            )),
        })
    }

    /// The kernel's own words on a line. An entry is a reason, the command and a caret.
    fn logged_reason(&self, line: &str) -> Option<String> {
        let log = std::fs::read(self.directory.join("error_log")).ok()?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let entry = lines.windows(2).rfind(|pair| pair[1].trim().strip_prefix("Command: ") == Some(line))?;
        Some(entry[0].split_once("error: ")?.1.into())
    }
}

/// The line, with a descriptor of ours standing in for a path that tracefs cannot spell.
fn spellable(definition: &Definition, opened: &mut BTreeMap<PathBuf, File>) -> Result<String> {
    if definition.place.is_spellable() {
        return Ok(definition.to_string());
    }
    let mut definition = definition.clone();
    if let Place::User { path, .. } = &mut definition.place {
        if !opened.contains_key(path) {
            opened.insert(path.clone(), open_regular(path)?.0);
        }
        *path = format!("/proc/self/fd/{}", opened[path].as_raw_fd()).into();
    }
    Ok(definition.to_string())
}
