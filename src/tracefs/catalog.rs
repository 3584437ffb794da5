//! Reads which events the kernel has, and their formats, from the `events` directory.

use std::io;
use std::path::Path;

use super::Tracefs;
use super::files::{event_directory, failure};
use crate::base::error::{Error, Result};
use crate::event::EventName;
use crate::event::schema::Schema;

/// The records of ftrace's own tracers have formats, but are no events that can be enabled.
const INTERNAL_GROUP: &str = "ftrace";

impl Tracefs {
    /// The events of the groups that pass a test, in order of name.
    pub(crate) fn events_of(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<EventName>> {
        let root = self.directory.join("events");
        let mut events = Vec::new();

        for group in subdirectories(&root).map_err(|error| failure(&root, error))? {
            if group == INTERNAL_GROUP || !is_wanted(&group) {
                continue;
            }

            let directory = root.join(&group);
            let names = match subdirectories(&directory) {
                Ok(names) => names,
                // Another tracer has removed its probes since their group was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(failure(&directory, error)),
            };
            events.extend(names.into_iter().map(|name| EventName {
                group: group.clone(),
                name,
            }));
        }
        Ok(events)
    }

    /// Reads the `format` of an event.
    pub(crate) fn schema_of(&self, event: &EventName) -> Result<Schema> {
        let file = event_directory(&self.directory, event).join("format");
        let bytes = std::fs::read(&file).map_err(|error| failure(&file, error))?;

        Schema::parse(&String::from_utf8_lossy(&bytes)).ok_or_else(|| {
            let path = file.display();
            Error::tracefs(format!(
                "{path} has a layout that we do not know; read it with cat"
            ))
        })
    }
}

/// The names of the directories in a directory, sorted.
fn subdirectories(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();

    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }

    names.sort_unstable();
    Ok(names)
}
