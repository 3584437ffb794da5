//! Tells the user when the kernel takes long to install or remove a trace's probes.
//!
//! A terminal gets one line that counts the seconds, and is erased at the end. Anything else gets
//! one note. There is no count of probes, since a single write to tracefs may remove thousands.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::messages;

/// How often a step that blocks is looked at.
const TICK: Duration = Duration::from_millis(100);

/// Goes back to the start of the line, and erases it.
const ERASE_LINE: &str = "\r\x1b[K";

/// A step that may be slow. It says nothing in its first second.
pub struct Progress {
    /// What is being done to the probes, such as "installing".
    activity: &'static str,
    began: Instant,
    can_redraw: bool,
    shown_seconds: Cell<u64>,
}

impl Progress {
    pub fn begin(activity: &'static str) -> Self {
        Self {
            activity,
            began: Instant::now(),
            can_redraw: io::stderr().is_terminal() && !messages::is_terminal_dumb(),
            shown_seconds: Cell::new(0),
        }
    }

    /// Brings what is shown up to date.
    pub fn tick(&self) {
        let seconds = self.began.elapsed().as_secs();
        let shown = self.shown_seconds.replace(seconds);
        if seconds == shown {
            return;
        }

        let message = format!("still {} the probes", self.activity);
        if self.can_redraw {
            messages::print(&format!("{ERASE_LINE}probeaddr: {message} ({seconds} s)"));
        } else if shown == 0 {
            messages::note(&message);
        }
    }

    /// Ticks on another thread while `step` blocks. A trace does not know that thread to be ours,
    /// so it must have stopped recording.
    pub fn during<T>(self, step: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            let (_until_done, done) = mpsc::channel::<()>();

            // Without a thread the step is only silent.
            _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    self.tick();
                }
            });
            step()
        })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.can_redraw && self.shown_seconds.get() > 0 {
            messages::print(ERASE_LINE);
        }
    }
}
