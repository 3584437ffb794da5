//! A [`Call`] as JSON, in both directions.
//!
//! `steps` is a plain array of lines, since that is what scripts want. What else is known of each
//! step is in `step_details`, at the same index.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::tree::is_inexact;
use crate::tracefs::{Call, ErrorSource, Step, Unseen, Value};

/// One call. The fields that are worked out from others are written, and not read.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct CallRecord {
    function: String,
    latency: u64,
    #[serde(rename = "self", skip_deserializing)]
    own_time: u64,
    retval: Option<Retval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retval_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    possible_errno: Option<u16>,
    #[serde(default, skip_serializing_if = "is_false")]
    may_hide_error: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    own_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_from: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    called_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller_step: Option<usize>,
    start: u64,
    #[serde(default)]
    probe_hits: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    probe_cost: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<UnseenRecord>,
    #[serde(skip_deserializing, skip_serializing_if = "is_false")]
    inexact: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    wants_steps: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    step_details: Vec<StepDetails>,
    #[serde(default)]
    calls: Vec<CallRecord>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(untagged)]
enum Retval {
    Number(serde_json::Number),
    /// A pointer, or anything else that is not shown in decimal.
    Other(String),
}

#[derive(Debug, Default, Deserialize, PartialEq, Serialize)]
struct StepDetails {
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "is_false")]
    last_branch: bool,
}

#[derive(Debug, Deserialize, Serialize)]
struct UnseenRecord {
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

/// The line of each of a call's steps, if those were followed.
pub(super) fn sources_of(call: &Call) -> Option<Vec<String>> {
    let steps = call.steps.as_ref()?;
    Some(steps.iter().map(|step| step.source.clone()).collect())
}

impl CallRecord {
    pub(super) fn new(call: &Call) -> Self {
        let steps = call.steps.iter().flatten();
        let mut step_details: Vec<_> = steps.map(StepDetails::new).collect();
        if step_details.iter().all(|it| *it == StepDetails::default()) {
            step_details.clear();
        }

        Self {
            function: call.function.clone(),
            latency: nanoseconds(call.latency),
            own_time: nanoseconds(call.own_time()),
            retval: call.retval.as_ref().and_then(Retval::new),
            retval_name: Some(call.retval_name.clone()).filter(|name| !name.is_empty()),
            errno: call.errno,
            possible_errno: call.possible_errno,
            may_hide_error: call.may_hide_error,
            own_error: call.error_source == Some(ErrorSource::Own),
            error_from: match call.error_source {
                Some(ErrorSource::Callee(index)) => Some(index),
                _ => None,
            },
            file: call.file.clone(),
            called_at: call.called_at.clone(),
            caller_step: call.caller_step,
            start: nanoseconds(call.start),
            probe_hits: call.probe_hits,
            probe_cost: call.probe_cost.map(nanoseconds),
            unseen: call.unseen.iter().map(UnseenRecord::new).collect(),
            inexact: is_inexact(call),
            wants_steps: call.wants_steps,
            steps: sources_of(call),
            step_details,
            calls: call.calls.iter().map(Self::new).collect(),
        }
    }

    /// serde_json has bounded the depth of the record, and so that of this recursion.
    pub(super) fn into_call(self, is_steps_only: bool) -> Call {
        let mut details = self.step_details.into_iter();
        let step = |source| details.next().unwrap_or_default().into_step(source);
        let steps = self.steps.map(|all| all.into_iter().map(step).collect());

        let calls = self.calls.into_iter().map(|it| it.into_call(false));
        let unseen = self.unseen.into_iter().map(UnseenRecord::into_unseen);

        Call {
            function: self.function,
            file: self.file,
            called_at: self.called_at,
            caller_step: self.caller_step,
            start: Duration::from_nanos(self.start),
            latency: Duration::from_nanos(self.latency),
            retval: self.retval.map(Retval::into_value),
            retval_name: self.retval_name.unwrap_or_default(),
            errno: self.errno,
            possible_errno: self.possible_errno,
            may_hide_error: self.may_hide_error,
            error_source: match self.own_error {
                true => Some(ErrorSource::Own),
                false => self.error_from.map(ErrorSource::Callee),
            },
            calls: calls.collect(),
            steps,
            is_steps_only,
            wants_steps: self.wants_steps,
            probe_hits: self.probe_hits,
            probe_cost: self.probe_cost.map(Duration::from_nanos),
            unseen: unseen.collect(),
        }
    }
}

impl Retval {
    fn new(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => serde_json::Number::from_i128(*number).map(Self::Number),
            other => Some(Self::Other(other.to_string())),
        }
    }

    fn into_value(self) -> Value {
        match self {
            Self::Number(number) => match number.as_i128() {
                Some(whole) => Value::Number(whole),
                None => Value::Other(number.to_string()),
            },
            Self::Other(text) => Value::Other(text),
        }
    }
}

impl StepDetails {
    fn new(step: &Step) -> Self {
        Self {
            inlined: step.inlined.clone(),
            text: step.text.clone(),
            last_branch: step.is_last_branch,
        }
    }

    fn into_step(self, source: String) -> Step {
        Step {
            source,
            inlined: self.inlined,
            text: self.text,
            is_last_branch: self.last_branch,
        }
    }
}

impl UnseenRecord {
    fn new(unseen: &Unseen) -> Self {
        let (kind, reason) = match unseen {
            Unseen::Depth => ("depth", None),
            Unseen::ProbeLimit => ("probe-limit", None),
            Unseen::StepLimit => ("step-limit", None),
            Unseen::Pointer => ("pointer", None),
            Unseen::Hot => ("hot", None),
            Unseen::Refused(reason) => ("refused", Some(reason)),
            Unseen::StepsRefused(reason) => ("steps-refused", Some(reason)),
            Unseen::Lost => ("lost", None),
            Unseen::TooLong => ("too-long", None),
            Unseen::NoReturn => ("no-return", None),
            Unseen::Inexact(reason) => ("inexact", Some(reason)),
        };

        Self {
            kind: kind.into(),
            reason: reason.cloned(),
        }
    }

    fn into_unseen(self) -> Unseen {
        match self.kind.as_str() {
            "depth" => Unseen::Depth,
            "probe-limit" => Unseen::ProbeLimit,
            "step-limit" => Unseen::StepLimit,
            "pointer" => Unseen::Pointer,
            "hot" => Unseen::Hot,
            "refused" => Unseen::Refused(self.reason.unwrap_or_default()),
            "steps-refused" => Unseen::StepsRefused(self.reason.unwrap_or_default()),
            "lost" => Unseen::Lost,
            "too-long" => Unseen::TooLong,
            "no-return" => Unseen::NoReturn,
            // A later release may know more kinds, but none of them leaves a call whole.
            _ => Unseen::Inexact(self.reason.unwrap_or(self.kind)),
        }
    }
}
