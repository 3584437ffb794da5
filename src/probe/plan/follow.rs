//! Decides whether a trace follows a function's calls by [`Waypoints`], and checks each of them.
//!
//! `%return` in a program is carried out in that way, unless a uretprobe is known to be harmless
//! and to lose nothing. `%exit` needs waypoints only for `$latency` and for values from the entry.

use crate::Remedy;
use crate::base::finding::{Code, Finding};
use crate::binary::{Function, Target};
use crate::event::{Arrival, AttachPoint, Departure, Waypoint, Waypoints};
use crate::probe::attach::attach;
use crate::probe::check::{Checker, UretprobeRisk, before_advice_to_use_exit};
use crate::probe::resolve::{Course, Entry, EntryChoice, Obstacle, Resolver, Site};
use crate::probe::spec::Trigger;

/// How deep uretprobes can nest: `MAX_URETPROBE_DEPTH`.
const MAX_URETPROBE_DEPTH: usize = 64;

/// Checked waypoints, with the warnings about them.
pub(super) struct Followed {
    pub(super) waypoints: Waypoints,
    pub(super) warnings: Vec<Finding>,
}

impl Followed {
    fn has_tail_callees(&self) -> bool {
        let mut points = self.waypoints.points.iter();
        points.any(|point| point.step.arrival == Some(Arrival::TailCallee))
    }
}

/// How a traced `%return` in a program is carried out.
pub(super) enum ReturnMethod<'a> {
    /// By waypoints, which start at this site.
    Exits(Box<Site<'a>>, Followed),
    /// By a uretprobe. If that has a known risk, this warning says why it is used all the same.
    Uretprobe(Option<Finding>),
}

pub(super) fn return_method<'a>(
    resolver: Resolver<'_, 'a>,
    checker: &mut Checker<'_, 'a>,
    site: &Site<'a>,
) -> ReturnMethod<'a> {
    let Some(function) = site.holder() else {
        return ReturnMethod::Uretprobe(None);
    };

    let risk = checker.uretprobe_risk(site);
    let needs_exits = matches!(risk, Some(UretprobeRisk::Harm | UretprobeRisk::Recursion))
        || only_misses_direct_calls(resolver, checker, site, &function);
    if !needs_exits && risk.is_none() {
        return ReturnMethod::Uretprobe(None);
    }

    let entry = resolver.start_of_calls(site, &function);
    let course = resolver.course_to_returns(&entry);
    let obstacle = match course.and_then(|course| check(resolver.target, checker, &entry, course)) {
        // A tail callee is often a hot helper, and its probes would trap for all of its callers.
        // That can make the traced function hundreds of times slower, and its latency meaningless.
        Ok(followed) if !needs_exits && followed.has_tail_callees() => {
            return ReturnMethod::Uretprobe(None);
        }
        Ok(followed) => return ReturnMethod::Exits(Box::new(entry), followed),
        Err(obstacle) => obstacle,
    };

    let cause = format!("it needs a uretprobe, since {obstacle}");
    ReturnMethod::Uretprobe(match risk {
        Some(UretprobeRisk::Harm) => Some(Finding::unverified(cause)),
        Some(UretprobeRisk::Recursion) => Some(Finding::warning(
            Code::Inexact,
            format!(
                "{cause}; that misses calls nested over {MAX_URETPROBE_DEPTH} deep, \
                 which %exit does not"
            ),
        )),
        Some(UretprobeRisk::UnknownCallees) | None => None,
    })
}

/// Changes the advice of a refused uretprobe that needs its entry. Outside a trace `%exit` would be
/// refused in turn, while a trace takes the spec as it is.
pub(super) fn advise_trace_for_exit<'a>(
    resolver: Resolver<'_, 'a>,
    checker: &mut Checker<'_, 'a>,
    site: &Site<'a>,
    findings: &mut [Finding],
) {
    for refusal in findings.iter_mut().filter(|finding| finding.is_error()) {
        if let Some(cause) = before_advice_to_use_exit(&refusal.message)
            && let ReturnMethod::Exits(..) = return_method(resolver, checker, site)
        {
            *refusal = Finding::error(refusal.code, cause).with(Remedy::Trace);
        }
    }
}

/// Whether a uretprobe would be accepted, but is before the local entry without the user having
/// asked for that.
fn only_misses_direct_calls<'a>(
    resolver: Resolver<'_, 'a>,
    checker: &mut Checker<'_, 'a>,
    site: &Site<'a>,
    function: &Function<'a>,
) -> bool {
    let is_by_default = resolver.entry == EntryChoice::Auto && site.entry == Some(Entry::Global);
    if !is_by_default || site.address >= site.binary.common_entry(function) {
        return false;
    }

    let findings = checker.findings(site, Trigger::Return);
    !findings.iter().any(Finding::is_error)
}

/// The waypoints that pair one site of `%exit` with its function's entry.
pub(super) fn follow_to_exit<'a>(
    resolver: Resolver<'_, 'a>,
    checker: &mut Checker<'_, 'a>,
    entry: &Site<'a>,
    exit: &Site<'a>,
) -> Result<Followed, Finding> {
    let course = resolver.course_to_exit(entry, exit);
    let followed = course.and_then(|course| check(resolver.target, checker, entry, course));

    followed.map_err(|obstacle| {
        let message = format!(
            "the exit cannot be paired with its entry, since {obstacle}; \
             drop $latency and the parameters"
        );
        Finding::error(Code::Variable, message)
    })
}

/// Checks each waypoint as any probe is checked. If one is refused, calls would go astray there.
fn check<'a>(
    target: &Target<'a>,
    checker: &mut Checker<'_, 'a>,
    entry: &Site<'a>,
    course: Course<'a>,
) -> Result<Followed, Obstacle> {
    let start = entry
        .holder()
        .map_or(entry.address, |function| function.range.start);
    let mut points = Vec::new();
    let mut warnings = Vec::new();

    for (site, step) in course.stops.into_values() {
        let is_optional = step.arrival.is_none() && step.departure == Some(Departure::Unshown);
        let place = match check_one(target, checker, &site, &mut warnings) {
            Ok(place) => place,
            Err(_) if is_optional => continue,
            Err(obstacle) => return Err(obstacle),
        };

        points.push(Waypoint {
            place,
            offset: site.address.since(start),
            step,
        });
    }

    let waypoints = Waypoints {
        points,
        stacks: course.stacks,
    };
    Ok(Followed {
        waypoints,
        warnings,
    })
}

fn check_one<'a>(
    target: &Target<'a>,
    checker: &mut Checker<'_, 'a>,
    site: &Site<'a>,
    warnings: &mut Vec<Finding>,
) -> Result<AttachPoint, Obstacle> {
    for finding in checker.findings(site, Trigger::Reach) {
        if finding.is_error() {
            return Err(finding.cause().into());
        }
        // The jump back to the entry is a waypoint, so the call is counted once.
        if finding.code != Code::LoopEntry && !warnings.contains(&finding) {
            warnings.push(finding);
        }
    }

    match attach(target, site, Trigger::Reach) {
        Ok(attachment) => Ok(attachment.point),
        Err(refusal) => Err(refusal.cause().into()),
    }
}

#[cfg(test)]
mod tests {
    //! The offsets are from the `.objdump` files beside the fixtures.

    use crate::{Destination, Options, Store, Target, TargetOptions, plan};

    /// The waypoints of a spec in the ppc64le sample, each as its offset and whether it is
    /// conditional.
    fn waypoints(spec: &str, destination: Destination) -> Option<Vec<(u64, bool)>> {
        let store = Store::new();
        let file = "fixtures/built/sample-ppc64le";
        let target = Target::open(&store, file, &TargetOptions::default()).unwrap();
        let options = Options {
            destination,
            ..Options::default()
        };

        let outcome = plan(&target, &[spec], &options).remove(0);
        let definition = outcome.definitions().next().unwrap();
        let points = definition.waypoints.as_ref()?.points.iter();
        Some(
            points
                .map(|point| (point.offset, point.step.condition.is_some()))
                .collect(),
        )
    }

    #[test]
    fn only_a_trace_replaces_a_uretprobe_and_only_one_that_has_a_risk() {
        let from_local_entry = vec![(8, false), (0x74, false)];
        assert_eq!(
            waypoints("work%return", Destination::Trace),
            Some(from_local_entry)
        );

        assert_eq!(waypoints("leaf%return", Destination::Trace), None);
        assert_eq!(waypoints("work%return", Destination::Install), None);
    }

    #[test]
    fn a_traced_return_sees_the_calls_that_skip_the_global_entry() {
        let points = waypoints("count%return", Destination::Trace).unwrap();
        assert_eq!(points[0], (8, false));

        assert_eq!(waypoints("count+0%return", Destination::Trace), None);
        assert_eq!(waypoints("count%return", Destination::Install), None);
    }

    #[test]
    fn an_exit_is_paired_only_if_it_needs_its_entry() {
        let to_conditional_return = vec![(8, false), (0x1c, true)];
        assert_eq!(
            waypoints("count%exit $latency", Destination::Trace),
            Some(to_conditional_return)
        );

        assert_eq!(waypoints("count%exit", Destination::Trace), None);
    }
}
