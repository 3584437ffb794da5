//! Where a variable really is at a site, which is not always where its debug info says.

use std::ops::Range;

use super::{Fetcher, Reason};
use crate::address::LinkAddress;
use crate::dwarf::{Base, DieRef, Dwarf, FunctionFacts, Location, Sum, Variable, Whereabouts};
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
        // At its entry, a function that other files can call has its parameters where the convention says.
        let by_convention = |facts: &FunctionFacts<'a>| {
            let index =
                facts.signature.parameters.iter().position(|&(other, _)| is_parameter && other == name)?;
            let applies = function?.1 && self.is_at_entry() && (facts.is_external || !facts.is_optimised);
            applies.then(|| self.by_convention(dwarf, &facts.signature, index))
        };
        let mut doubt = None;
        let location = match (whereabouts, facts) {
            (Whereabouts::Throughout(location), Some(facts))
                if self.must_be_stored(&location, facts.is_optimised) =>
            {
                match by_convention(&facts) {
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
            (Whereabouts::Here(location) | Whereabouts::Throughout(location), _) => Ok(location),
            (Whereabouts::Symbol(symbol), _) => self.by_symbol(symbol),
            // A caller need not pass a parameter that is never used.
            (Whereabouts::Absent(why, live), facts) => {
                let passed = facts.filter(|_| !live.is_empty()).and_then(|facts| by_convention(&facts)?.ok());
                passed.ok_or_else(|| format!("{why}{}", self.where_live(&live)))
            }
        };
        Placed { types: dwarf, name, ty, is_parameter, location, doubt }
    }

    fn after_prologue(&self) -> String {
        self.site
            .holder()
            .zip(self.prologue_end())
            .map(|(function, end)| format!(", at {}", function.place(end)))
            .unwrap_or_default()
    }

    fn where_live(&self, ranges: &[Range<LinkAddress>]) -> String {
        let spelt = ranges.iter().filter_map(|range| {
            let function = self.binary.function_at(range.start)?;
            Some(format!(
                "{} up to +{:#x}",
                function.place(range.start),
                range.end.since(function.range.start)
            ))
        });
        let spelt: Vec<_> = spelt.take(3).collect();
        if spelt.is_empty() {
            ", and it is live nowhere".into()
        } else {
            format!("; it is live from {}", spelt.join(", from "))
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
            Some(symbol) if symbol.kind == SymbolKind::ThreadLocal => {
                Err("it is thread-local, and a probe cannot find a thread's own copy".into())
            }
            Some(symbol) => Ok(Location::Memory(at(symbol.address))),
            None => {
                let slot =
                    slot().filter(|slot| slot.kind.is_some()).ok_or("it is defined in another file")?;
                Ok(Location::Memory(at(slot.address).loaded(false)))
            }
        }
    }
}
