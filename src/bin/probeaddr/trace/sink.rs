//! Where the hits of a trace go: straight to the output, into a timeline, or into summaries.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use probeaddr::report::{
    Advice, Events, HitWriter, JsonWriter, Shortfall, Style, Summary, Timeline, count,
};
use probeaddr::trace::Stack;
use probeaddr::tracefs::Hit;
use probeaddr::unwind::End;

use super::saved_file::SavedFile;
use crate::args::{Args, Format};
use crate::messages;
use crate::status::Failure;

enum Report {
    EachHit(HitWriter),
    Timeline(Box<Timeline>),
    Summary(Box<Summary>),
}

pub struct Sink<'o, W> {
    out: &'o mut W,
    report: Report,
    /// How many more hits --max-hits allows.
    hits_left: u64,
    /// How many stacks ended early, for each reason.
    early_ends: BTreeMap<End, u64>,
    /// How many hits were kept although their condition may not hold.
    undecided: u64,
    /// What is to be said of the trees that were shown.
    pub advice: Advice,
    written: io::Result<()>,
    /// Standard output, if hits are saved there and the last can be changed afterwards.
    saved_file: Option<SavedFile>,
}

/// Returns the style of the output, if it suits the question that the flags ask.
pub fn style_of(args: &Args) -> Result<Style, Failure> {
    let question = args.summing.question();
    let is_by_stack = question.has_key("stack");

    if !question.is_summary() && (question.top.is_some() || question.interval.is_some()) {
        return Err(Failure::usage(
            "--top and --interval are for summaries; give --sum, --by or --histogram too",
        ));
    }

    if args.tracing.stack && question.is_summary() && !is_by_stack {
        return Err(Failure::usage(
            "a summary prints no hits, so --stack would show nothing; give `--count-by stack`",
        ));
    }

    if args.format == Some(Format::Chrome) && question.is_summary() {
        return Err(Failure::usage(
            "a timeline shows each hit, and has no room for a summary; drop --format chrome, or \
             save the hits with --format json and replay them once for each",
        ));
    }

    let Some(format @ (Format::Folded | Format::Svg | Format::Pprof)) = args.format else {
        let formats = [Format::Text, Format::Json, Format::Chrome];
        return Ok(args.format_among(&formats)?.style());
    };

    if !is_by_stack || question.histogram.is_some() || question.interval.is_some() {
        return Err(Failure::usage(
            "for hits, that format needs `--by stack` or `--count-by stack`, \
             and has no room for --histogram or --interval",
        ));
    }
    format.refuse_binary_on_terminal()?;
    Ok(format.style())
}

impl<'o, W: Write> Sink<'o, W> {
    pub fn new(
        out: &'o mut W,
        style: Style,
        args: &Args,
        events: &Events,
    ) -> Result<Self, Failure> {
        let question = args.summing.question();
        let report = if question.is_summary() {
            Report::Summary(Box::new(Summary::new(
                &question,
                &Events::default(),
                style,
            )?))
        } else if style == Style::Chrome {
            Report::Timeline(Box::default())
        } else {
            Report::EachHit(HitWriter::new(style))
        };

        let mut sink = Self {
            out,
            report,
            hits_left: args.tracing.max_hits.unwrap_or(u64::MAX),
            early_ends: BTreeMap::new(),
            undecided: 0,
            advice: Advice::default(),
            written: Ok(()),
            saved_file: SavedFile::of_stdout(),
        };

        sink.add_events(events)?;
        Ok(sink)
    }

    /// Takes on some events, if they have what the question needs.
    pub fn add_events(&mut self, events: &Events) -> Result<(), Failure> {
        if let Report::Summary(summary) = &mut self.report {
            summary.add_events(events)?;
        }
        if let Some(json) = self.json() {
            json.events.extend(events);
        }
        if let Report::Timeline(timeline) = &mut self.report {
            timeline.events.extend(events);
        }
        Ok(())
    }

    fn json(&mut self) -> Option<&mut JsonWriter> {
        match &mut self.report {
            Report::EachHit(writer) => writer.json(),
            Report::Timeline(_) | Report::Summary(_) => None,
        }
    }

    /// Whether the output tells of losses as they happen.
    pub fn records_losses(&mut self) -> bool {
        self.json().is_some() || matches!(self.report, Report::Timeline(_))
    }

    /// Says when the trace began.
    pub fn start_at(&mut self, time: Duration) -> io::Result<()> {
        if let Some(json) = self.json() {
            json.start = Some(time);
        }
        self.advance_to(time)
    }

    /// Says how many hits have been lost so far, if that is known.
    pub fn set_losses(&mut self, lost: Option<u64>) {
        if let Some(json) = self.json() {
            json.lost = lost;
        }
        if let Report::Timeline(timeline) = &mut self.report {
            timeline.lost = lost;
        }
    }

    /// Gives the last saved hit the losses of the whole trace, or else warns of those that no hit
    /// tells of. It comes after [`Sink::finish`].
    pub fn save_total_losses(&mut self, lost: u64, caveats: &[String]) -> io::Result<()> {
        self.close_timeline(Some(lost), caveats)?;

        let Some(json) = self.json() else {
            return Ok(());
        };
        let unsaved = lost.saturating_sub(json.lost_in_lines());

        if let Some(amendment) = json.amendment(lost, caveats)
            && let Some(file) = &mut self.saved_file
            && file.amend(&amendment)?
        {
            return Ok(());
        }

        if unsaved > 0 {
            messages::warning(&format!(
                "no printed hit tells of the last {}, so a replay will call those losses unknown",
                count(unsaved, "lost hit")
            ));
        }
        Ok(())
    }

    /// Gives the last saved hit some caveats, if it can be changed. It stands in for
    /// [`Sink::save_total_losses`] when there is no final count.
    pub fn save_caveats(&mut self, caveats: &[String]) -> io::Result<()> {
        self.close_timeline(None, caveats)?;

        if let Some(amendment) = self.json().and_then(|json| json.caveats_amendment(caveats))
            && let Some(file) = &mut self.saved_file
        {
            file.amend(&amendment)?;
        }
        Ok(())
    }

    fn close_timeline(&mut self, lost: Option<u64>, caveats: &[String]) -> io::Result<()> {
        if let Report::Timeline(timeline) = &mut self.report {
            timeline.close(self.out, lost, caveats)?;
        }
        self.out.flush()
    }

    /// Leaves a timeline valid after a failure. It does nothing if the output has had its end.
    pub fn abandon(&mut self) {
        if matches!(&self.report, Report::Timeline(timeline) if timeline.has_begun()) {
            // The failure that led here is the one to report.
            _ = self.close_timeline(None, &["the timeline was cut short by an error".into()]);
        }
    }

    fn summary(&self) -> Option<&Summary> {
        match &self.report {
            Report::Summary(summary) => Some(summary),
            Report::EachHit(_) | Report::Timeline(_) => None,
        }
    }

    pub fn is_summary(&self) -> bool {
        self.summary().is_some()
    }

    pub fn needs_stacks(&self) -> bool {
        self.summary().is_some_and(Summary::needs_stacks)
    }

    /// Whether --max-hits has been reached.
    pub fn is_full(&self) -> bool {
        self.hits_left == 0
    }

    pub fn wants_more(&self) -> bool {
        !self.is_full() && self.written.is_ok()
    }

    pub fn take(&mut self, hit: &Hit, stack: Option<&Stack>) -> ControlFlow<()> {
        self.written = match &mut self.report {
            Report::EachHit(writer) => writer.write(self.out, hit, stack),
            Report::Timeline(timeline) => timeline.write(self.out, hit, stack),
            Report::Summary(summary) => summary.add(self.out, hit, stack),
        };

        if !self.is_summary() {
            self.advice.add(hit);
        }

        if let Some(stack) = stack.filter(|stack| stack.end != End::Complete) {
            *self.early_ends.entry(stack.end).or_default() += 1;
        }
        self.undecided += u64::from(hit.is_undecided);
        self.hits_left = self.hits_left.saturating_sub(1);

        if self.wants_more() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    /// Says that the hits have come up to this time, and prints all that is ready by then.
    pub fn advance_to(&mut self, time: Duration) -> io::Result<()> {
        if let Report::Summary(summary) = &mut self.report {
            summary.advance_to(self.out, time)?;
        }
        self.out.flush()
    }

    /// Prints the summaries, or returns the error that stopped the printing of hits.
    pub fn finish(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.written, Ok(()))?;

        if let Report::Summary(summary) = &mut self.report {
            summary.finish(self.out)?;
        }
        self.out.flush()
    }

    /// Warns of the ways in which the answer may fall short.
    pub fn print_warnings(&self) {
        for shortfall in self.summary().into_iter().flat_map(Summary::shortfalls) {
            print_shortfall(&shortfall);
        }

        if self.undecided > 0 {
            messages::warning(&format!(
                "the condition is undecided for {}, kept here, since it depends on the rest of a \
                 string that was cut; test the start of the string, as in ~ \"start*\"",
                count(self.undecided, "hit")
            ));
        }
    }

    pub fn note_early_ends(&self) {
        let reasons: Vec<_> = self
            .early_ends
            .iter()
            .map(|(end, stacks)| format!("{stacks} {end}"))
            .collect();

        if !reasons.is_empty() {
            messages::note(&format!("some stacks end early: {}", reasons.join(", ")));
        }
    }
}

fn print_shortfall(shortfall: &Shortfall) {
    match shortfall {
        Shortfall::BeyondTop(rows) => {
            messages::note(&format!("--top left out {}", count(*rows, "row")));
        }
        Shortfall::TooManyKeys { event, hits } => messages::warning(&format!(
            "{event} had too many keys to keep, so {} with later ones are left out; \
             narrow it with `if`",
            count(*hits, "hit")
        )),
        Shortfall::Unreadable(hits) => messages::warning(&format!(
            "the summary leaves out {} in which the field could not be read",
            count(*hits, "hit")
        )),
        Shortfall::NegativeChains(chains) => messages::warning(&format!(
            "this format cannot show a negative sum, so it leaves out {}; text and JSON have all",
            count(*chains, "chain")
        )),
        Shortfall::CoarsePercentiles => messages::warning(
            "there were too many values to keep, so p50 and p99 may be up to 7% too low; \
             the counts, min and max are exact",
        ),
    }
}
