//! Lists functions and markers, each with whether it can be probed.

use std::sync::Arc;

use super::{Options, check_all};
use crate::Remedy;
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::base::text::printable;
use crate::binary::{Binary, Target};
use crate::formats::symbols::{Origin, Symbol};
use crate::lang::{NameQuery, demangle, is_mangled, source_name};
use crate::probe::attach::attach;
use crate::probe::check::Checker;
use crate::probe::resolve::{Resolver, Route, Site, matching_symbols, narrow};
use crate::probe::spec::{Named, Point, Position, ProbeSpec, Trigger};

/// A function or an SDT marker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ListedFunction {
    /// A spec that finds it.
    pub spec: String,
    /// Its symbol's value.
    pub address: Option<LinkAddress>,
    /// Where direct calls enter it, if that is elsewhere.
    pub local_entry: Option<LinkAddress>,
    /// Why its entry cannot be probed, or a warning that some checks could not be made.
    pub finding: Option<Finding>,
}

/// Lists the functions that a spec's name or glob matches, in order of address, and then the
/// markers. Without a spec, it lists all of both.
pub fn list_functions(
    target: &Target<'_>,
    spec: Option<&str>,
    options: &Options,
) -> Result<Vec<ListedFunction>, Finding> {
    let resolver = options.resolver(target);
    let parsed = resolver.parse(spec.unwrap_or("*"))?;

    let listed = match &parsed.point {
        Point::Marker { provider, name } => {
            list_markers(target, &resolver.markers(provider, name)?)
        }
        Point::Named(named) if named.position == Position::Entry => {
            let call = resolver.system_call(named);
            let named = call.as_ref().map_or(named, |call| &call.named);
            let mut listed = list_symbols(resolver, named, parsed.trigger)?;

            if named.name == "*" || (named.module.is_none() && named.qualifier.is_none()) {
                listed.extend(list_markers_named(resolver, &named.name));
            }
            listed
        }
        _ => {
            let message = "functions are listed by a name or a glob";
            return Err(Finding::error(Code::BadSpec, message).with(Remedy::Explain));
        }
    };

    if listed.is_empty() {
        // The resolver explains best why a name is not found. If it does find the name, it can only
        // have found inlined copies.
        resolver.resolve(&parsed)?;

        let message = "it has no symbol, only inlined copies";
        return Err(Finding::error(Code::NotFound, message).with(Remedy::ListLines));
    }
    Ok(listed)
}

fn list_symbols(
    resolver: Resolver<'_, '_>,
    named: &Named,
    trigger: Trigger,
) -> Result<Vec<ListedFunction>, Finding> {
    let target = resolver.target;
    let mut listed = Vec::new();

    for binary in target.binaries(named.module.as_deref(), Some(&named.name))? {
        let mut symbols = matching_symbols(&binary, &named.name);
        if named.qualifier.is_some() {
            narrow(&binary, &mut symbols, named)?;
        }

        listed.extend(check_all(target, symbols, |checker, symbol| {
            list_symbol(resolver, checker, &binary, &symbol, trigger)
        }));
    }
    Ok(listed)
}

/// Lists the markers of any provider that a name or a glob matches. For a glob, damaged notes that
/// leave no marker to list get a row of their own, which says so.
fn list_markers_named(resolver: Resolver<'_, '_>, name: &str) -> Vec<ListedFunction> {
    match resolver.markers("*", name) {
        Ok(markers) => list_markers(resolver.target, &markers),
        Err(finding) if finding.code == Code::NotFound => Vec::new(),
        Err(_) if !NameQuery::new(name).is_glob() => Vec::new(),
        Err(finding) => vec![ListedFunction {
            spec: format!("%sdt_*:{name}"),
            address: None,
            local_entry: None,
            finding: Some(finding),
        }],
    }
}

fn list_markers<'a>(target: &Target<'a>, sites: &[Site<'a>]) -> Vec<ListedFunction> {
    let mut checker = Checker::new(target);
    let mut listed = Vec::new();

    for site in sites {
        if let Route::SdtMarker(marker) = &site.route {
            listed.push(ListedFunction {
                spec: format!("%sdt_{}:{}", marker.provider, marker.name),
                address: Some(site.address),
                local_entry: None,
                finding: worst_finding(target, &mut checker, site, Trigger::Reach)
                    .or_else(|| site.findings.first().cloned()),
            });
        }
    }
    listed
}

fn list_symbol<'a>(
    resolver: Resolver<'_, 'a>,
    checker: &mut Checker<'_, 'a>,
    binary: &Arc<Binary<'a>>,
    symbol: &Symbol<'a>,
    trigger: Trigger,
) -> ListedFunction {
    // An IFUNC can be probed if any of its implementations can, so the best site counts. No finding
    // sorts before a warning, and a warning before an error.
    let sites = resolver.symbol_sites(binary, symbol, trigger, String::new());
    let best = sites
        .iter()
        .map(|site| worst_finding(resolver.target, checker, site, trigger))
        .min_by_key(|finding| finding.as_ref().map(Finding::is_error));

    let entry = binary.common_entry(&binary.function_of(symbol));
    let local_entry = if entry == symbol.address {
        None
    } else {
        binary.shown_address(entry)
    };

    let mut spec = spelling(symbol.name);
    if let Some(module) = binary.module()
        && !Arc::ptr_eq(binary, &resolver.target.main)
    {
        spec = format!("{module}:{spec}");
    }
    if let Origin::Version { name, is_default } = symbol.origin
        && !is_default
    {
        spec = format!("{spec}@{name}");
    }

    ListedFunction {
        spec,
        address: binary.shown_address(symbol.address),
        local_entry,
        finding: best.flatten(),
    }
}

/// Returns a site's first refusal or, if it has none, its first `unverified` warning.
fn worst_finding<'a>(
    target: &Target<'a>,
    checker: &mut Checker<'_, 'a>,
    site: &Site<'a>,
    trigger: Trigger,
) -> Option<Finding> {
    let mut findings = site.findings.clone();
    findings.extend(checker.findings(site, trigger));
    findings.extend(attach(target, site, trigger).err());

    findings
        .into_iter()
        .filter(|finding| finding.is_error() || finding.code == Code::Unverified)
        .min_by_key(|finding| !finding.is_error())
}

/// Returns the demangled name if that works as a spec for this symbol, and otherwise the symbol.
fn spelling(symbol: &str) -> String {
    let demangled = demangle(source_name(symbol));

    if is_mangled(symbol) && is_spec_for(&demangled, symbol) {
        demangled.into()
    } else {
        symbol.into()
    }
}

/// Whether a name, typed as it is, would be read as one function's entry and match the symbol.
fn is_spec_for(name: &str, symbol: &str) -> bool {
    let Ok(spec) = ProbeSpec::parse(name, |_| false) else {
        return false;
    };
    let is_plain_entry = spec.arguments.is_empty()
        && spec.point == Point::Named(Named::entry(name))
        && spec.trigger == Trigger::Reach;

    let query = NameQuery::new(name);
    is_plain_entry && !query.is_glob() && query.matches_symbol(symbol) && printable(name) == name
}
