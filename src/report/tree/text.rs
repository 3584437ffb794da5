//! A tree and its steps as text.
//!
//! ```text
//!     time    self  call
//!   9.00us  2.00us  configure() = -22 (EINVAL)
//!   3.00us  3.00us    3 x look_up() = 0  at app.c:11
//!   4.00us  4.00us    check() = -22 (EINVAL)  at app.c:12  <== the error starts here
//!                       app.c:4  if (size > LIMIT)  <== last branch
//!                       app.c:5  return -EINVAL;
//! ```

use std::io::{self, Write};
use std::time::Duration;

use super::cause::{chain_of_error, mark_of, negated};
use super::folding::{Kind, Node, fold};
use super::unseen::tag;
use crate::base::text::printable;
use crate::report::words::{Unit, count, is_nearly_all};
use crate::tracefs::{Call, Step};

/// The width of each of the two columns of times.
const TIME_WIDTH: usize = 8;

/// How far each level is indented.
const INDENT: usize = 2;

/// One long `file:line` does not push the text of all other steps beyond this.
const MAX_SOURCE_WIDTH: usize = 40;

/// Where a node stands.
#[derive(Clone, Copy)]
struct Place<'s> {
    level: usize,
    /// The width of the longest `file:line` among the steps beside it.
    source_width: usize,
    /// The `file:line` of the step that it is under. A call from there need not repeat that.
    under_step: Option<&'s str>,
    /// Whether a last branch gets its mark here. In a call that only passed the error on, or whose
    /// failure was handled, the mark would mislead.
    marks_branch: bool,
}

struct Printer<'p, W> {
    out: &'p mut W,
    /// The call that the root's error comes from, and the words that mark it.
    cause: Option<&'p Call>,
    mark: &'static str,
}

/// Writes the lines that follow the line of a call's hit.
pub(in crate::report) fn write_call(out: &mut impl Write, root: &Call) -> io::Result<()> {
    let chain = chain_of_error(root);
    let mark = mark_of(&chain);

    // With steps alone, nothing says whether the error is the root's own.
    let cause = chain.last().copied().filter(|_| !root.is_steps_only);
    let top = Place {
        level: 0,
        source_width: 0,
        under_step: None,
        marks_branch: false,
    };

    let mut printer = Printer { out, cause, mark };
    printer.line(["time", "self"], top, "call")?;
    printer.node(&fold(root, cause), top)?;

    match cost_of_probes(root) {
        Some(cost) => writeln!(out, "  {cost}"),
        None => Ok(()),
    }
}

impl<W: Write> Printer<'_, W> {
    fn line(
        &mut self,
        [time, own_time]: [&str; 2],
        place: Place<'_>,
        text: &str,
    ) -> io::Result<()> {
        let indent = INDENT * (place.level + 1);
        let text = printable(text);

        writeln!(
            self.out,
            "{time:>TIME_WIDTH$}{own_time:>TIME_WIDTH$}{:indent$}{text}",
            ""
        )
    }

    fn node(&mut self, node: &Node<'_>, place: Place<'_>) -> io::Result<()> {
        let under_step = match node.kind {
            Kind::Call(call) => return self.call(node, call, 1, place),
            Kind::Repeat(times) => {
                if let [only] = node.children.as_slice()
                    && let Kind::Call(call) = only.kind
                {
                    return self.call(only, call, times, place);
                }

                self.line(["", ""], place, &format!("{times} times:"))?;
                place.under_step
            }
            Kind::Step(step) => {
                self.line(["", ""], place, &describe_step(step, place))?;
                Some(step.source.as_str())
            }
        };

        self.children(
            node,
            Place {
                under_step,
                ..place
            },
        )
    }

    /// Writes the nodes one level below `above`.
    fn children(&mut self, node: &Node<'_>, above: Place<'_>) -> io::Result<()> {
        let widths = node.children.iter().map(|child| match child.kind {
            Kind::Step(step) => step.source.len(),
            _ => 0,
        });
        let place = Place {
            level: above.level + 1,
            source_width: widths.max().unwrap_or(0).min(MAX_SOURCE_WIDTH),
            ..above
        };

        let mut children = node.children.iter();
        children.try_for_each(|child| self.node(child, place))
    }

    fn call(
        &mut self,
        node: &Node<'_>,
        call: &Call,
        times: usize,
        place: Place<'_>,
    ) -> io::Result<()> {
        let mut text = describe_call(call);
        if times > 1 {
            text = format!("{times} x {text}");
        }

        let is_news = |site: &&str| node.has_several_sites || place.under_step != Some(site);
        if let Some(site) = call.called_at.as_deref().filter(is_news) {
            text.extend(["  at ", site]);
            if node.has_several_sites {
                text.push_str(" and elsewhere");
            }
        }

        let mut tags: Vec<_> = call.unseen.iter().map(tag).collect();
        tags.sort_unstable();
        tags.dedup();
        if !tags.is_empty() {
            text.extend(["  [", &tags.join(", "), "]"]);
        }

        let is_cause = self.cause.is_some_and(|cause| std::ptr::eq(cause, call));
        if is_cause {
            text.extend(["  <== ", self.mark]);
        }

        // With steps alone, the time in callees is unknown.
        let own_time = match call.is_steps_only {
            true => "-".into(),
            false => show(node.own_time),
        };
        self.line([&show(node.time), &own_time], place, &text)?;

        let inside = Place {
            under_step: None,
            marks_branch: is_cause || (self.cause.is_none() && place.level == 0),
            ..place
        };
        self.children(node, inside)
    }
}

fn show(time: Duration) -> String {
    Unit::Nanoseconds.show(time.as_nanos() as i128)
}

/// The function, with its file and its result.
fn describe_call(call: &Call) -> String {
    let mut text = call.function.clone();

    // The brackets tell a call from a step. A C++ name has its own.
    if !text.ends_with(')') && !text.ends_with(") const") {
        text.push_str("()");
    }
    if let Some(file) = &call.file {
        let name = file.rsplit('/').next().unwrap_or(file);
        text.extend([" in ", name]);
    }

    if let Some(retval) = &call.retval {
        text.extend([" = ", &retval.to_string()]);
    }
    if let Some(errno) = call.possible_errno {
        text.extend([" = ", &negated(errno), "?"]);
    }
    if !call.retval_name.is_empty() {
        text.extend([" (", &call.retval_name, ")"]);
    }
    text
}

fn describe_step(step: &Step, place: Place<'_>) -> String {
    let source_width = place.source_width;
    let mut text = step.source.clone();

    if let Some(code) = &step.text {
        let code = code.trim().replace('\t', " ");
        text = format!("{text:source_width$}  {code}");
    }
    if let Some(function) = &step.inlined {
        text.extend(["  (in ", function, ")"]);
    }
    if step.is_last_branch && place.marks_branch {
        text.push_str("  <== last branch");
    }
    text
}

/// Says how much of the root's time is the probes' own.
fn cost_of_probes(root: &Call) -> Option<String> {
    if root.probe_hits == 0 {
        return None;
    }

    let hits = count(root.probe_hits, "probe hit");
    let Some(each) = root.probe_cost else {
        return Some(format!("the times include {hits}, of unknown cost"));
    };

    // The cost is estimated from the quickest hits, but it can still exceed the measured time.
    let hit_count = u32::try_from(root.probe_hits).unwrap_or(u32::MAX);
    let total = each.saturating_mul(hit_count);
    let fraction = total.div_duration_f64(root.latency);
    let share = match is_nearly_all(fraction) {
        true => "nearly all".into(),
        false => format!("at least {} ({:.0}%)", show(total), 100.0 * fraction),
    };

    Some(format!(
        "{share} of the time is the probes' own: {hits} of about {} each",
        show(each)
    ))
}
