//! Where a variable really is at a site, which is not always where its debug info says.

use std::ops::Range;

use super::{Fetcher, Reason};
use crate::address::LinkAddress;
use crate::dwarf::{
    Base, COMPUTED, DieRef, Dwarf, FunctionFacts, Location, Sum, THREAD_LOCAL, Variable, Whereabouts,
};
use crate::finding::Finding;
use crate::resolve::Route;
use crate::symbols::SymbolKind;
use crate::types::{TypeId, Types};

/// A variable, with its place at the site worked out.
pub(super) struct Placed<'s, 'a> {
    pub(super) types: &'s dyn Types<'a>,
    pub(super) name: &'a str,
    pub(super) ty: Option<TypeId>,
    pub(super) is_parameter: bool,
    pub(super) location: Result<Location, Reason>,
    pub(super) doubt: Option<Finding>,
}

impl<'s, 'a> Fetcher<'s, 'a> {
    /// `function` is the variable's, and whether that is a real function or an inlined copy.
    pub(super) fn place(
        &self,
        dwarf: &'s Dwarf<'a>,
        function: Option<(DieRef, bool)>,
        variable: Variable<'a>,
    ) -> Placed<'s, 'a> {
        let Variable { name, ty, is_parameter, whereabouts } = variable;
        let facts = function
            .filter(|_| !matches!(whereabouts, Whereabouts::Here(_)))
            .and_then(|(function, _)| dwarf.function_facts(function, self.site.address));
        let is_real = function.is_some_and(|(_, is_real)| is_real);
        let passed_in = facts
            .as_ref()
            .filter(|_| is_parameter && is_real)
            .and_then(|facts| self.passed_in(dwarf, facts, name));
        let by_convention = passed_in.clone().filter(|_| self.is_at_entry());
        let mut doubt = None;
        let location = match (whereabouts, facts) {
            (Whereabouts::Throughout(location), Some(_))
                if self.is_home_slot(&location, &passed_in) && !self.is_past_prologue() =>
            {
                Err(format!("it is not in its place until the prologue ends{}", self.after_prologue()))
            }
            (Whereabouts::Throughout(location), Some(facts))
                if is_real && self.may_be_foreign(&location, &facts, name, &passed_in) =>
            {
                let message = format!(
                    "the debug info and the calling convention disagree on where {name} is; the first is followed"
                );
                doubt = Some(Finding::unverified(message));
                Ok(location)
            }
            // Where GCC loses track of a parameter, it gives the register that the body moves it to.
            (Whereabouts::Throughout(location), Some(facts))
                if is_real
                    && facts.is_optimised
                    && self.is_later_register(&location, is_parameter, &passed_in) =>
            {
                if self.is_past_prologue() {
                    let message = format!(
                        "the debug info does not say when {name} is moved to its register, so it may not be there"
                    );
                    doubt = is_parameter.then(|| Finding::unverified(message));
                    Ok(location)
                } else {
                    by_convention
                        .unwrap_or_else(|| Err("it is not in its register yet; probe a later line".into()))
                }
            }
            (Whereabouts::Throughout(location), Some(facts))
                if self.must_be_stored(&location, facts.is_optimised) =>
            {
                match by_convention {
                    Some(location) => location,
                    None if is_parameter
                        && matches!(self.site.route, Route::Inlined(_))
                        && facts.is_optimised =>
                    {
                        Err("it is not yet stored in its stack slot; probe a later line".into())
                    }
                    _ if !self.is_past_prologue() => Err(format!(
                        "it is not in its place until the prologue ends{}",
                        self.after_prologue()
                    )),
                    _ => {
                        let message = format!(
                            "the debug info does not say when {name} is stored in its stack slot, so it may not be there yet"
                        );
                        doubt = (is_parameter && facts.is_optimised).then(|| Finding::unverified(message));
                        Ok(location)
                    }
                }
            }
            (Whereabouts::Throughout(location @ Location::Value(_)), Some(facts))
                if facts.is_untracked
                    && !matches!(&by_convention, Some(Ok(passed)) if *passed == location) =>
            {
                doubt = Some(Finding::unverified(format!(
                    "it was built with -fno-var-tracking, so {name} may be elsewhere"
                )));
                Ok(location)
            }
            (Whereabouts::Here(location) | Whereabouts::Throughout(location), _) => Ok(location),
            (Whereabouts::Symbol(symbol), _) => self.by_symbol(symbol),
            // A caller need not pass a parameter that is never used.
            (Whereabouts::Absent(why, live), facts) => {
                let is_passed = why == COMPUTED
                    || (!live.is_empty() && facts.is_some_and(|facts| facts.gets_unread_parameters));
                let passed = by_convention.filter(|_| is_passed).and_then(Result::ok);
                passed.ok_or_else(|| format!("{why}{}", self.where_live(&live)))
            }
        };
        Placed { types: dwarf, name, ty, is_parameter, location, doubt }
    }

    /// Where a caller puts a parameter, if the function is one that follows the convention.
    pub(super) fn passed_in(
        &self,
        dwarf: &Dwarf<'a>,
        facts: &FunctionFacts<'a>,
        name: &str,
    ) -> Option<Result<Location, Reason>> {
        let index = facts.signature.parameters.iter().position(|&(other, _)| other == name)?;
        facts.follows_convention.then(|| self.by_convention(dwarf, &facts.signature, index))
    }

    /// Whether a parameter is not where the convention says, but where another convention would have it.
    fn may_be_foreign(
        &self,
        location: &Location,
        facts: &FunctionFacts<'a>,
        name: &str,
        passed_in: &Option<Result<Location, Reason>>,
    ) -> bool {
        let index = facts.signature.parameters.iter().position(|&(other, _)| other == name);
        let register = index.and_then(|index| self.binary.facts().foreign_convention.get(index));
        !self.binary.is_kernel_code()
            && matches!(passed_in, Some(Ok(usual)) if usual != location)
            && register
                .is_some_and(|&register| *location == Location::Value(Sum::new(Base::Register(register), 0)))
    }

    /// Whether a location is a register that cannot hold the variable when the function is entered.
    fn is_later_register(
        &self,
        location: &Location,
        is_parameter: bool,
        passed_in: &Option<Result<Location, Reason>>,
    ) -> bool {
        let Location::Value(Sum { base: Base::Register(register), offset: 0 }) = location else {
            return false;
        };
        let facts = self.binary.facts();
        match passed_in {
            _ if !is_parameter => self.is_at_entry(),
            Some(Ok(passed_in)) => passed_in != location,
            _ if self.binary.is_go_code(self.site.address) || facts.tracefs_name(*register).is_none() => {
                false
            }
            // A static function may take in registers what others take on the stack, as the kernel's do.
            _ => ![facts.convention, facts.kernel.convention]
                .iter()
                .any(|each| each.registers.contains(register)),
        }
    }

    fn after_prologue(&self) -> String {
        self.site
            .holder()
            .zip(self.prologue_end())
            .map(|(function, end)| format!(", at {}", function.place(end)))
            .unwrap_or_default()
    }

    fn where_live(&self, ranges: &[Range<LinkAddress>]) -> String {
        let spelt = ranges.chunk_by(|a, b| a.end == b.start).filter_map(|run| {
            let range = run.first()?.start..run.last()?.end;
            let function = self.binary.function_at(range.start)?;
            Some(format!(
                "{} up to +{:#x}",
                function.place(range.start),
                range.end.since(function.range.start)
            ))
        });
        match &spelt.take(4).collect::<Vec<_>>()[..] {
            [] => ", and it is live nowhere".into(),
            [first @ .., _] if first.len() == 3 => {
                format!("; it is live from {}, and later", first.join(", from "))
            }
            all => format!("; it is live from {}", all.join(", from ")),
        }
    }

    fn by_symbol(&self, name: &str) -> Result<Location, Reason> {
        let at = |address: LinkAddress| Sum::new(Base::Image, address.0 as i64);
        let slot = || {
            let slots = &self.binary.elf.as_ref().filter(|_| !self.binary.is_kernel_code())?.dynamic().slots;
            slots.iter().find(|slot| {
                slot.symbol == name
                    && slot.kind != Some(probeaddr_arch::Relocation::JumpSlot)
                    && slot.addend == 0
            })
        };
        match self.binary.symbols().named(name).into_iter().max_by_key(|symbol| symbol.is_global) {
            Some(symbol) if symbol.kind == SymbolKind::ThreadLocal => Err(THREAD_LOCAL.into()),
            Some(symbol) => Ok(Location::Memory(at(symbol.address))),
            None => {
                let slot =
                    slot().filter(|slot| slot.kind.is_some()).ok_or("it is defined in another file")?;
                Ok(Location::Memory(at(slot.address).loaded(false)))
            }
        }
    }
}
