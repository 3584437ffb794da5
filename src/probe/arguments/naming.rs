//! Gives fields names that the kernel takes, and keeps them within its limits.

use probeaddr_arch::{Feature, Width};

use super::limits::{self, MAX_NAME};
use crate::fetch::{Fetch, Field};
use crate::finding::{Code, Finding};
use crate::target::KernelProfile;
use crate::text::legal_name;

/// `reserved_field_names` in kernel/trace/trace_probe.c.
const RESERVED: &[&str] = &[
    "common_type",
    "common_flags",
    "common_preempt_count",
    "common_pid",
    "common_tgid",
    "__probe_ip",
    "__probe_ret_ip",
    "__probe_func",
];

pub(super) struct Named {
    pub(super) field: Field,
    /// Whether the user gave the name, which is then used as it is or not at all.
    pub(super) is_chosen: bool,
    /// Whether it came with `$params` or `$vars`, and may be left out.
    pub(super) is_optional: bool,
}

pub(super) fn settle(
    fields: Vec<Named>,
    kernel: &KernelProfile<'_>,
    width: Width,
    findings: &mut Vec<Finding>,
) -> Vec<Field> {
    let chosen: Vec<_> =
        fields.iter().filter(|each| each.is_chosen).filter_map(|each| each.field.name.clone()).collect();
    let mut settled: Vec<Field> = Vec::new();
    let mut taken: Vec<String> = RESERVED.iter().map(|&name| name.into()).collect();
    for Named { mut field, is_chosen, is_optional } in fields {
        if let Some(name) = field.name.as_mut().filter(|_| !is_chosen) {
            let stem = legal_name(name);
            let numbered = |number: usize| {
                let suffix = if number == 0 { String::new() } else { format!("_{number}") };
                format!("{}{suffix}", &stem[..stem.len().min(MAX_NAME - suffix.len())])
            };
            *name = (0..)
                .map(numbered)
                .find(|name| !taken.contains(name) && !chosen.contains(name))
                .unwrap_or(stem.clone());
        }
        let name = field.name_at(settled.len());
        // traceprobe_expand_meta_args() would give an unnamed `$argN` the parameter's name and type,
        // and refuses one past the last parameter.
        if field.name.is_none()
            && matches!(field.fetch, Fetch::Parameter(_))
            && kernel.has(Feature::BtfArgs) != Some(false)
        {
            field.name = Some(name.clone());
        }
        let problem = if let Some(problem) = limits::broken_by(&field, &name, &settled, kernel, width) {
            problem
        } else if taken.contains(&name) {
            format!(
                "the name {name} is {}; choose another",
                if RESERVED.contains(&name.as_str()) { "reserved by the kernel" } else { "used twice" }
            )
        } else {
            taken.push(name);
            settled.push(field);
            continue;
        };
        findings.push(match is_optional {
            true => Finding::warning(Code::Variable, format!("{name} is left out: {problem}")),
            false => Finding::error(
                if field.spelling.is_some() || is_chosen { Code::BadSpec } else { Code::Variable },
                problem,
            ),
        });
    }
    settled
}
