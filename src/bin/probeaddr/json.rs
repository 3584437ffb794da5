//! The JSON records of sites and findings. Scripts depend on their fields.

use std::io::{self, Write};

pub use probeaddr::json::write_line;
use probeaddr::{Architecture, Definition, Finding, Outcome, Probe};
use serde_json::{Value, json};

use crate::remedy;

/// Returns a value as a JSON string, or `null` if there is none.
pub fn text(value: Option<impl ToString>) -> Value {
    value.map(|value| value.to_string()).into()
}

pub fn finding(finding: &Finding) -> Value {
    json!({
        "severity": finding.severity.to_string(),
        "code": finding.code.name(),
        "message": remedy::of_finding(finding),
    })
}

/// Writes a record for each site, and one for each spec that has no site. `extend` adds a mode's
/// own fields to the record of a site.
pub fn write_records(
    out: &mut impl Write,
    outcomes: &[Outcome],
    arch: Architecture,
    extend: impl Fn(&mut Value, &Probe),
) -> io::Result<()> {
    for outcome in outcomes {
        if outcome.probes.is_empty() {
            write_line(out, &record_of(outcome, arch, None))?;
        }

        for probe in &outcome.probes {
            let mut record = record_of(outcome, arch, Some(probe));
            extend(&mut record, probe);
            write_line(out, &record)?;
        }
    }
    Ok(())
}

/// Returns the record of a site. Without a site the record has the same fields, most of them null.
fn record_of(outcome: &Outcome, arch: Architecture, probe: Option<&Probe>) -> Value {
    let definition = probe.and_then(|probe| probe.definition.as_ref());

    let mut findings: Vec<_> = outcome.failure.iter().map(finding).collect();
    if let Some(probe) = probe {
        findings.extend(probe.findings.iter().map(finding));
    }

    let mut record = json!({
        "spec": outcome.spec,
        "ok": definition.is_some(),
        "arch": arch.name(),
        "kind": text(probe.map(|probe| probe.kind)),
        "symbol": probe.and_then(|probe| probe.symbol.as_ref()),
        "offset": probe.and_then(|probe| probe.offset),
        "address": text(probe.and_then(|probe| probe.address)),
        "file_offset": text(probe.and_then(|probe| probe.file_offset)),
        "entry": text(probe.and_then(|probe| probe.entry)),
        "inlined": probe.map(|probe| probe.is_inlined),
        "source": text(probe.and_then(|probe| probe.source.as_ref())),
        "definition": text(definition),
        "filter": definition.and_then(Definition::filter),
        "findings": findings,
    });

    if let Some(kprobe) = probe.filter(|probe| probe.kind.is_kernel()) {
        record["landing"] = text(kprobe.landing);
    }

    record
}
