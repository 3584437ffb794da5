//! The variables that are in scope at an address, and where each one is.

use std::ops::Range;

use gimli::RawLocListEntry as Raw;

use super::die::{Die, Value};
use super::location::{Context, constant};
use super::{Base, DieRef, Dwarf, Location, Sum};
use crate::address::LinkAddress;
use crate::bytes::Reader;
use crate::limits::NESTING;
use crate::types::{Signature, TypeId};

#[derive(Clone, Debug)]
pub(crate) struct Variable<'a> {
    pub(crate) name: &'a str,
    pub(crate) ty: Option<TypeId>,
    pub(crate) is_parameter: bool,
    pub(crate) whereabouts: Whereabouts<'a>,
}

#[derive(Clone, Debug)]
pub(crate) enum Whereabouts<'a> {
    /// The compiler vouches for the location at this very address.
    Here(Location),
    /// One location for its whole scope. A stack slot holds the value only once it is stored.
    Throughout(Location),
    /// It is only declared; the symbol of this name has the address.
    Symbol(&'a str),
    /// Why it cannot be had here, and the addresses at which it can.
    Absent(&'static str, Vec<Range<LinkAddress>>),
}

/// What is known of a function as a whole.
pub(crate) struct FunctionFacts<'a> {
    pub(crate) signature: Signature<'a>,
    pub(crate) is_optimised: bool,
    /// Whether other files can call it, so that it must follow the calling convention.
    pub(crate) is_external: bool,
}

const OPTIMISED_OUT: &str = "it is optimised out";

/// A place in the code, from which variables are looked at.
struct Viewpoint {
    address: LinkAddress,
    frame_base: Option<Sum>,
    /// Whether it is where the scope's function is entered, and whether that is a real one.
    at_start: bool,
    at_entry: bool,
}

impl<'a> Dwarf<'a> {
    /// The parameters of an instance of a function, and its locals that are in scope at `address`,
    /// outermost first. `at_start` says that none of the instance's code has run yet.
    pub(crate) fn variables(
        &self,
        function: DieRef,
        address: LinkAddress,
        at_start: bool,
    ) -> Vec<Variable<'a>> {
        let Some(die) = self.die(function) else { return Vec::new() };
        let at_entry = at_start && die.tag() == gimli::DW_TAG_subprogram;
        let mut view = Viewpoint { address, frame_base: None, at_start, at_entry };
        let real = self.functions_in(die.unit, address).into_iter().next();
        view.frame_base = real.and_then(|real| match view.locate(&real, gimli::DW_AT_frame_base) {
            Whereabouts::Throughout(Location::Value(Sum { base: Base::Register(register), offset })) => {
                Some(Sum::new(Base::FrameRegister(register), offset))
            }
            Whereabouts::Here(Location::Value(sum) | Location::Memory(sum))
            | Whereabouts::Throughout(Location::Memory(sum)) => Some(sum),
            _ => None,
        });
        let mut variables = Vec::new();
        view.collect(&die, &mut variables, 0);
        variables
    }

    /// The variables of this name outside any function, as the unit that holds `address` sees
    /// them, or else as the first unit does that defines one.
    pub(crate) fn globals(&self, name: &str, address: LinkAddress) -> Vec<Variable<'a>> {
        const TAGS: &[gimli::DwTag] = &[gimli::DW_TAG_variable];
        let mut found =
            self.unit_at(address).map_or_else(Vec::new, |unit| self.top_level_entries(unit, TAGS, name));
        if found.is_empty() {
            found = self.find_top_level(TAGS, name, |die| die.has(gimli::DW_AT_location));
        }
        let view = Viewpoint { address, frame_base: None, at_start: false, at_entry: false };
        let mut variables: Vec<_> =
            found.into_iter().filter_map(|id| view.variable(&self.die(id)?)).collect();
        if variables.iter().any(|each| !matches!(each.whereabouts, Whereabouts::Symbol(_))) {
            variables.retain(|each| !matches!(each.whereabouts, Whereabouts::Symbol(_)));
        }
        variables
    }

    /// `address` is in the function, and tells which real one an inlined copy is part of.
    pub(crate) fn function_facts(&self, function: DieRef, address: LinkAddress) -> Option<FunctionFacts<'a>> {
        let die = self.die(function)?;
        let children = declared_children(&die);
        let parameters = children.iter().filter(|child| child.tag() == gimli::DW_TAG_formal_parameter);
        let signature = Signature {
            parameters: parameters.map(|each| (each.name().unwrap_or_default(), each.type_id())).collect(),
            returns: die.type_id(),
            is_variadic: children.iter().any(|child| child.tag() == gimli::DW_TAG_unspecified_parameters),
        };
        let is_external = die.lineage().any(|die| die.has(gimli::DW_AT_external));
        let is_optimised =
            is_optimised(&die) || self.functions_in(die.unit, address).first().is_some_and(is_optimised);
        Some(FunctionFacts { signature, is_optimised, is_external })
    }
}

/// The children as the source has them. An optimised copy may reorder them, or leave some out.
fn declared_children<'d, 'a>(scope: &Die<'d, 'a>) -> Vec<Die<'d, 'a>> {
    let origin = std::iter::successors(Some(scope.clone()), |die| die.follow(gimli::DW_AT_abstract_origin))
        .take(NESTING)
        .last();
    origin.map_or_else(Vec::new, |origin| origin.children())
}

fn is_optimised(function: &Die<'_, '_>) -> bool {
    let producer = function.root().and_then(|root| root.string(gimli::DW_AT_producer)).unwrap_or_default();
    let is_tracked = |child: &Die<'_, '_>| {
        child.value(gimli::DW_AT_location).is_some_and(|value| !matches!(value, Value::Exprloc(_)))
    };
    let by_switches =
        producer.split(' ').rfind(|word| word.starts_with("-O")).is_some_and(|level| level != "-O0");
    let lists_calls =
        function.has(gimli::DW_AT_call_all_calls) || function.has(gimli::DW_AT_GNU_all_call_sites);
    // GCC lists a function's calls at every level, and LLVM only when it optimises.
    by_switches
        || (lists_calls && !producer.starts_with("GNU "))
        || function.children().iter().any(is_tracked)
}

impl Viewpoint {
    fn collect<'a>(&self, scope: &Die<'_, 'a>, variables: &mut Vec<Variable<'a>>, depth: usize) {
        let is_variable =
            |die: &&Die<'_, 'a>| matches!(die.tag(), gimli::DW_TAG_formal_parameter | gimli::DW_TAG_variable);
        let children = scope.children();
        let mut own: Vec<_> =
            children.iter().filter(is_variable).filter_map(|die| self.variable(die)).collect();
        // The abstract function gives the order, and has the statics and what was optimised away.
        let declared =
            if scope.has(gimli::DW_AT_abstract_origin) { declared_children(scope) } else { Vec::new() };
        for variable in declared.iter().filter(is_variable).filter_map(|die| self.variable(die)) {
            variables.push(
                own.iter()
                    .position(|each| each.name == variable.name)
                    .map_or(variable, |index| own.remove(index)),
            );
        }
        variables.append(&mut own);
        for block in children.iter().filter(|die| die.tag() == gimli::DW_TAG_lexical_block && depth < NESTING)
        {
            if block.ranges().any(|range| range.contains(&self.address)) {
                self.collect(block, variables, depth + 1);
            }
        }
    }

    fn variable<'a>(&self, die: &Die<'_, 'a>) -> Option<Variable<'a>> {
        let name = die.name()?;
        let whereabouts = match die
            .lineage()
            .find(|die| die.has(gimli::DW_AT_location) || die.value(gimli::DW_AT_const_value).is_some())
        {
            Some(owner) if owner.has(gimli::DW_AT_location) => self.locate(&owner, gimli::DW_AT_location),
            Some(owner) => {
                let location = match owner.value(gimli::DW_AT_const_value)? {
                    Value::Block(bytes) => constant(bytes.slice()),
                    Value::Sdata(value) => constant(&value.to_le_bytes()),
                    other => other.udata_value().and_then(|value| constant(&value.to_le_bytes())),
                };
                location.map_or(
                    Whereabouts::Absent("it is a constant that is not in memory", Vec::new()),
                    Whereabouts::Here,
                )
            }
            None if die.has(gimli::DW_AT_declaration) => {
                Whereabouts::Symbol(die.linkage_name().unwrap_or(name))
            }
            None => Whereabouts::Absent(OPTIMISED_OUT, Vec::new()),
        };
        Some(Variable {
            name,
            ty: die.type_id(),
            is_parameter: die.tag() == gimli::DW_TAG_formal_parameter,
            whereabouts,
        })
    }

    fn locate<'a>(&self, die: &Die<'_, 'a>, attribute: gimli::DwAt) -> Whereabouts<'a> {
        let context =
            Context { unit: die.unit, frame_base: self.frame_base.as_ref(), at_entry: self.at_entry };
        let value = die.value(attribute);
        if let Some(expression) = value.and_then(|value| value.exprloc_value()) {
            return context
                .evaluate(expression)
                .map_or_else(|why| Whereabouts::Absent(why, Vec::new()), Whereabouts::Throughout);
        }
        let list = value.map_or_else(Vec::new, |value| location_list(die, value));
        // Several entries can hold at one address, in the order of statements that have no code.
        // At a function's start the first is meant; elsewhere, the one that outlasts them.
        let mut here =
            list.iter().filter(|(range, _)| range.contains(&self.address) || range.start == self.address);
        let chosen = if self.at_start { here.next() } else { here.min_by_key(|(range, _)| range.is_empty()) };
        match chosen.map_or(Err(OPTIMISED_OUT), |(_, expression)| context.evaluate(*expression)) {
            Ok(location) => Whereabouts::Here(location),
            Err(why) => {
                let anywhere = Context { at_entry: false, ..context };
                let usable = list.iter().filter(|(range, expression)| {
                    !range.is_empty() && anywhere.evaluate(*expression).is_ok()
                });
                Whereabouts::Absent(why, usable.map(|(range, _)| range.clone()).collect())
            }
        }
    }
}

/// A location list with its empty ranges, which gimli would drop. They hold at their one address.
fn location_list<'a>(
    die: &Die<'_, 'a>,
    value: Value<'a>,
) -> Vec<(Range<LinkAddress>, gimli::Expression<Reader<'a>>)> {
    let mut entries = Vec::new();
    let Ok(Some(mut list)) = die.unit.gimli().attr_locations(value) else { return entries };
    while let Ok(Some(mut raw)) = list.next_raw() {
        let widened = match &mut raw {
            Raw::AddressOrOffsetPair { end, .. }
            | Raw::OffsetPair { end, .. }
            | Raw::StartEnd { end, .. } => Some(end),
            Raw::StartLength { length, .. } | Raw::StartxLength { length, .. } => Some(length),
            _ => None,
        };
        let added = widened.map_or(0, |end| {
            *end = end.wrapping_add(1);
            1
        });
        if let Ok(Some(entry)) = list.convert_raw(raw) {
            entries.push((LinkAddress(entry.range.begin)..LinkAddress(entry.range.end - added), entry.data));
        }
    }
    entries
}
