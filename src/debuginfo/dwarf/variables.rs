//! Finds the variables that are in scope at an address, and where each one is.

use std::ops::{Range, RangeInclusive};

use super::die::Die;
use super::location::{Context, OPTIMISED_OUT, constant};
use super::location_lists::ListEntry;
use super::unit::Value;
use super::{Base, DieRef, Dwarf, Location, Sum, View};
use crate::base::address::LinkAddress;
use crate::base::limits::NESTING;
use crate::formats::types::TypeId;

/// A variable or a parameter, as seen from one place in the code.
#[derive(Clone, Debug)]
pub(crate) struct Variable<'a> {
    pub(crate) name: &'a str,
    pub(crate) ty: Option<TypeId>,
    pub(crate) is_parameter: bool,
    pub(crate) location: VariableLocation<'a>,
}

/// Where a variable is, and how much the debug info promises about that.
#[derive(Clone, Debug)]
pub(crate) enum VariableLocation<'a> {
    /// The compiler gives this location for this very address.
    Here(Location),
    /// The compiler gives one location for the whole scope. If that is a stack slot, it holds the
    /// value only after the code has stored it there.
    Throughout(Location),
    /// The variable is only declared. The symbol of this name has its address.
    Symbol(&'a str),
    /// Why it cannot be fetched here, and the addresses at which it can.
    Absent(&'static str, Vec<Range<LinkAddress>>),
}

impl VariableLocation<'_> {
    /// For a variable that cannot be fetched at any address.
    fn nowhere(why: &'static str) -> Self {
        Self::Absent(why, Vec::new())
    }
}

/// Says which statement is about to run, where several start at one address.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StatementChoice {
    /// Whether none of the function's code has run yet.
    pub(crate) at_start: bool,
    /// The statement's view. Without one, the first statement is meant at a function's start, and
    /// the last one elsewhere.
    pub(crate) view: Option<View>,
}

/// The place in the code from which variables are looked at.
struct ProgramPoint {
    /// The address, and those after it at which no variable has yet moved or changed.
    addresses: RangeInclusive<LinkAddress>,
    /// The value of the real function's `DW_AT_frame_base`, from which stack slots count.
    frame_base: Option<Sum>,
    statement: StatementChoice,
    /// The address and the view of the line table's last row before it, if views matter.
    previous_row: Option<(LinkAddress, View)>,
    /// Whether it is the entry of a real function, as against the start of an inlined copy.
    at_entry: bool,
}

impl<'a> Dwarf<'a> {
    /// The parameters of a function or inlined copy, and its locals that are in scope at the first
    /// of `addresses`, outermost first. The code up to the last address must change no variable.
    pub(crate) fn variables(
        &self,
        function: DieRef,
        addresses: RangeInclusive<LinkAddress>,
        statement: StatementChoice,
    ) -> Vec<Variable<'a>> {
        let Some(die) = self.die(function) else {
            return Vec::new();
        };

        let stack = self.functions_in(die.unit, *addresses.start());
        let previous_row = statement.view.and_then(|_| {
            let row = self.line_table(die.unit).row_before(*addresses.start())?;
            Some((row.address, row.view))
        });
        let mut point = ProgramPoint {
            addresses,
            previous_row,
            frame_base: None,
            statement,
            at_entry: statement.at_start && die.tag() == gimli::DW_TAG_subprogram,
        };
        if let Some(real_function) = stack.first() {
            point.frame_base = point.frame_base_of(real_function);
        }

        let mut variables = Vec::new();
        let mut pending = vec![die];
        while let Some(scope) = pending.pop() {
            variables.extend(point.variables_of(&scope, &scope.declarations()));

            // The blocks are pushed in reverse, so that the first is taken next.
            let blocks = scope.blocks_covering(&point.addresses);
            pending.extend(blocks.into_iter().rev());
        }

        variables
    }

    /// The variables of this name that are outside any function, as the code at `address` sees
    /// them. `has_symbol` tells whether the binary has a data symbol of that name.
    pub(crate) fn globals(
        &self,
        name: &str,
        address: LinkAddress,
        has_symbol: impl Fn() -> bool,
    ) -> Vec<Variable<'a>> {
        let point = ProgramPoint {
            addresses: address..=address,
            frame_base: None,
            statement: StatementChoice::default(),
            previous_row: None,
            at_entry: false,
        };
        let mut variables: Vec<_> = self
            .global_entries(name, address, has_symbol)
            .into_iter()
            .filter_map(|id| point.variable(&self.die(id)?))
            .collect();

        // A unit may both declare and define a variable. The definition says more.
        let is_defined =
            |each: &Variable<'_>| !matches!(each.location, VariableLocation::Symbol(_));
        if variables.iter().any(is_defined) {
            variables.retain(is_defined);
        }

        variables
    }

    /// Looks in the unit that holds `address`, then for a definition in any unit, and last for a
    /// declaration in any unit.
    fn global_entries(
        &self,
        name: &str,
        address: LinkAddress,
        has_symbol: impl Fn() -> bool,
    ) -> Vec<DieRef> {
        const TAGS: &[gimli::DwTag] = &[gimli::DW_TAG_variable];

        let last = name.rsplit("::").next().unwrap_or(name);
        let is_meant = |die: &Die<'_, 'a>| last == name || die.has_qualified_name(name);

        if let Some(unit) = self.unit_at(address) {
            let mut own = self.top_level_entries(unit, TAGS, last);
            own.retain(|&id| self.die(id).is_some_and(|die| is_meant(&die)));
            if !own.is_empty() {
                return own;
            }
        }

        let defined = self.find_top_level(TAGS, last, |die| {
            die.has(gimli::DW_AT_location) && is_meant(die)
        });
        if !defined.is_empty() || !has_symbol() {
            return defined;
        }

        // Some variables, such as `jiffies`, are defined by the linker or in assembly.
        self.find_top_level(TAGS, last, |die| die.has(gimli::DW_AT_declaration))
    }
}

impl Die<'_, '_> {
    /// The declarations as in the source. An optimised copy may reorder them, or leave some out.
    pub(super) fn declared_children(&self) -> Vec<Self> {
        let mut origin = self.clone();

        for _ in 1..NESTING {
            match origin.follow(gimli::DW_AT_abstract_origin) {
                Some(next) => origin = next,
                None => break,
            }
        }

        origin.declarations()
    }

    /// Whether `name` is its full name after `::`, or a tail of its full name.
    fn has_qualified_name(&self, name: &str) -> bool {
        let Some(named) = self.owner_of(gimli::DW_AT_name) else {
            return false;
        };

        let full = format!("::{}", named.qualified_name());
        full == name || full.ends_with(&format!("::{name}"))
    }
}

impl ProgramPoint {
    fn frame_base_of(&self, function: &Die<'_, '_>) -> Option<Sum> {
        match self.locate(function, gimli::DW_AT_frame_base) {
            // A register that is named for the whole function holds the frame base only after the
            // prologue has set it up.
            VariableLocation::Throughout(Location::Value(Sum {
                base: Base::Register(register),
                offset,
            })) => Some(Sum::new(Base::FrameRegister(register), offset)),
            VariableLocation::Here(Location::Value(sum) | Location::Memory(sum))
            | VariableLocation::Throughout(Location::Memory(sum)) => Some(sum),
            _ => None,
        }
    }

    /// The variables that belong directly to a scope, in the order of the source.
    fn variables_of<'a>(&self, scope: &Die<'_, 'a>, children: &[Die<'_, 'a>]) -> Vec<Variable<'a>> {
        let mut concrete = self.variables_among(children);
        if !scope.has(gimli::DW_AT_abstract_origin) {
            return concrete;
        }

        // The abstract scope gives the order, and it alone has the statics and the variables that
        // were optimised away. The concrete scope has the locations of the rest.
        let mut variables = self.variables_among(&scope.declared_children());
        for declared in &mut variables {
            if let Some(index) = concrete.iter().position(|each| each.name == declared.name) {
                *declared = concrete.remove(index);
            }
        }

        variables.append(&mut concrete);
        variables
    }

    fn variables_among<'a>(&self, entries: &[Die<'_, 'a>]) -> Vec<Variable<'a>> {
        const TAGS: [gimli::DwTag; 2] = [gimli::DW_TAG_formal_parameter, gimli::DW_TAG_variable];

        entries
            .iter()
            .filter(|die| TAGS.contains(&die.tag()))
            .filter_map(|die| self.variable(die))
            .collect()
    }

    /// The variable that an entry describes, unless it has no name.
    fn variable<'a>(&self, die: &Die<'_, 'a>) -> Option<Variable<'a>> {
        let name = die.name()?;

        let stated = die.origins().find_map(|each| self.stated_location(&each));
        let location = match stated {
            Some(location) => location,
            None if die.has(gimli::DW_AT_declaration) => {
                VariableLocation::Symbol(die.linkage_name().unwrap_or(name))
            }
            None => VariableLocation::nowhere(OPTIMISED_OUT),
        };

        Some(Variable {
            name,
            ty: die.type_id(),
            is_parameter: die.is_parameter(),
            location,
        })
    }

    /// The location or the constant value that an entry itself states, if it states one.
    fn stated_location<'a>(&self, die: &Die<'_, 'a>) -> Option<VariableLocation<'a>> {
        if die.has(gimli::DW_AT_location) {
            return Some(self.locate(die, gimli::DW_AT_location));
        }

        let location = match constant_value(die.value(gimli::DW_AT_const_value)?) {
            Some(value) => VariableLocation::Here(value),
            None => VariableLocation::nowhere("it is a constant that is not in memory"),
        };
        Some(location)
    }

    /// Evaluates an attribute that is either a single expression or a location list.
    fn locate<'a>(&self, die: &Die<'_, 'a>, attribute: gimli::DwAt) -> VariableLocation<'a> {
        let context = Context {
            unit: die.unit,
            frame_base: self.frame_base.as_ref(),
            at_entry: self.at_entry,
        };

        if let Some(expression) = die.value(attribute).and_then(|value| value.exprloc_value()) {
            return match context.evaluate(expression) {
                Ok(location) => VariableLocation::Throughout(location),
                Err(why) => VariableLocation::nowhere(why),
            };
        }

        let list = die.location_list(attribute);
        let location = match self.choose_entry(&list) {
            Some(entry) => context.evaluate(entry.expression),
            None => Err(OPTIMISED_OUT),
        };

        match location {
            Ok(location) => VariableLocation::Here(location),
            Err(why) => VariableLocation::Absent(why, fetchable_ranges(&list, context)),
        }
    }

    /// The entry of a location list that holds at this point. Several can hold at one address,
    /// one for each statement there that has no code.
    fn choose_entry<'l, 'a>(&self, list: &'l [ListEntry<'a>]) -> Option<&'l ListEntry<'a>> {
        if let Some(view) = self.statement.view
            && list.iter().all(ListEntry::has_views)
        {
            let address = *self.addresses.start();
            return list
                .iter()
                .find(|entry| entry.holds_at(address, view, self.previous_row));
        }

        let mut here = list.iter().filter(|entry| entry.overlaps(&self.addresses));
        if self.statement.at_start {
            here.next()
        } else {
            // The last statement is the one with code, so an empty range is the second choice.
            here.min_by_key(|entry| entry.range.is_empty())
        }
    }
}

/// The value of a `DW_AT_const_value`, if it is a number that fits in 64 bits.
fn constant_value(value: Value<'_>) -> Option<Location> {
    match value {
        Value::Block(bytes) => constant(bytes.slice()),
        Value::Sdata(number) => constant(&number.to_le_bytes()),
        other => constant(&other.udata_value()?.to_le_bytes()),
    }
}

/// The ranges of a location list in which a probe could fetch the variable.
fn fetchable_ranges<'a>(
    list: &[ListEntry<'a>],
    context: Context<'_, 'a>,
) -> Vec<Range<LinkAddress>> {
    let past_entry = Context {
        at_entry: false,
        ..context
    };

    list.iter()
        .filter(|entry| !entry.range.is_empty() && past_entry.evaluate(entry.expression).is_ok())
        .map(|entry| entry.range.clone())
        .collect()
}
