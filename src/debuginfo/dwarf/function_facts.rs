//! Tells how a function was compiled, and so how far its debug info and the calling convention
//! can be trusted.

use super::die::Die;
use super::unit::Value;
use super::{DieRef, Dwarf};
use crate::base::address::LinkAddress;
use crate::formats::types::{Signature, TypeId};
use crate::lang::{Compiler, clang, gcc, rust};

/// What the debug info says about how one function was compiled.
pub(crate) struct FunctionFacts<'a> {
    /// Its parameters and its result, as the source declares them.
    pub(crate) signature: Signature<'a>,
    pub(crate) is_optimised: bool,
    /// Whether it is a Rust function with inlined copies in it. rustc does not record its
    /// optimisation level, and those are a sign of one, though it inlines a little at every level.
    pub(crate) may_be_optimised: bool,
    pub(crate) compiler: Compiler,
    /// The name and type of each result of a Go function. Go lists them among the parameters.
    pub(crate) results: Vec<(&'a str, Option<TypeId>)>,
    /// Whether the compiler sees all of its callers, and so may have changed its signature.
    pub(crate) is_free_to_change: bool,
    /// Whether its parameters are passed as the C calling convention says. Go has a convention of
    /// its own.
    pub(crate) follows_convention: bool,
    /// Whether it passes structs by C's rules too. rustc has rules of its own.
    pub(crate) passes_structs_as_c: bool,
    /// Whether callers pass even a parameter that it never reads. Callers that LLVM has optimised
    /// leave such a parameter out.
    pub(crate) gets_unread_parameters: bool,
    /// Whether it was built with GCC's `-fno-var-tracking`, so that each variable has a single
    /// location, which may hold for only part of the function.
    pub(crate) lacks_var_tracking: bool,
    /// Whether the compiler may have stopped it from returning a value that no caller uses.
    pub(crate) may_lack_result: bool,
}

impl FunctionFacts<'_> {
    pub(crate) fn is_optimised_by_llvm(&self) -> bool {
        self.compiler == Compiler::Llvm && self.is_optimised
    }
}

impl<'a> Dwarf<'a> {
    /// The facts about a function or an inlined copy.
    ///
    /// `address` is in the function, and tells which real function an inlined copy is part of.
    /// `is_local` says whether its symbol is local. The debug info cannot tell that, since LTO
    /// makes a function static and leaves its `DW_AT_external` in place.
    pub(crate) fn function_facts(
        &self,
        function: DieRef,
        address: LinkAddress,
        is_local: bool,
    ) -> Option<FunctionFacts<'a>> {
        let die = self.die(function)?;
        let children = die.declared_children();
        let producer = die.source_producer();
        let is_gcc = gcc::is_gcc(producer);
        let is_rustc = rust::is_rustc(producer);

        let is_optimised = die.is_optimised() || self.real_function_is_optimised(&die, address);
        let is_external = die.origins().any(|die| die.has(gimli::DW_AT_external));
        let is_free_to_change = is_optimised && (is_local || !is_external);

        // A signature is also known to be intact if the compiler would have shown a change.
        let is_unchanged = !is_free_to_change
            || (is_gcc && gcc::renames_changed_signatures(self.width))
            || clang::marks_changed_signatures(producer, self.width);
        let convention = die.calling_convention();
        let uses_c_convention =
            (is_gcc || clang::is_llvm(producer)) && convention == gimli::DW_CC_normal;

        Some(FunctionFacts {
            signature: Signature {
                parameters: names_and_types(&children, Die::is_parameter),
                returns: die.type_id(),
                is_variadic: children.iter().any(Die::is_ellipsis),
            },
            is_optimised,
            may_be_optimised: is_rustc && die.has_inlined_copy(),
            compiler: Compiler::of(producer),
            results: names_and_types(&children, Die::is_go_result),
            is_free_to_change,
            follows_convention: uses_c_convention && is_unchanged,
            passes_structs_as_c: !is_rustc,
            gets_unread_parameters: is_gcc || !is_optimised,
            lacks_var_tracking: is_optimised && gcc::lacks_var_tracking(producer),
            may_lack_result: convention == gimli::DW_CC_nocall
                || (is_free_to_change && clang::lacks_dw_cc_nocall(producer)),
        })
    }

    fn real_function_is_optimised(&self, copy: &Die<'_, 'a>, address: LinkAddress) -> bool {
        let stack = self.functions_in(copy.unit, address);
        stack.first().is_some_and(Die::is_optimised)
    }
}

/// The name and type of each wanted entry. An unnamed parameter gets an empty name.
fn names_and_types<'d, 'a>(
    entries: &[Die<'d, 'a>],
    is_wanted: impl Fn(&Die<'d, 'a>) -> bool,
) -> Vec<(&'a str, Option<TypeId>)> {
    entries
        .iter()
        .filter(|each| is_wanted(each))
        .map(|each| (each.name().unwrap_or_default(), each.type_id()))
        .collect()
}

impl<'a> Die<'_, 'a> {
    /// Whether it is a parameter that the caller passes in.
    pub(super) fn is_parameter(&self) -> bool {
        self.tag() == gimli::DW_TAG_formal_parameter && !self.is_go_result()
    }

    /// Go lists a function's results as parameters, marked with `DW_AT_variable_parameter`.
    fn is_go_result(&self) -> bool {
        let is_marked = |die: Self| die.has(gimli::DW_AT_variable_parameter);
        self.tag() == gimli::DW_TAG_formal_parameter && self.origins().any(is_marked)
    }

    /// Whether it is the `...` of a variadic function.
    pub(super) fn is_ellipsis(&self) -> bool {
        self.tag() == gimli::DW_TAG_unspecified_parameters
    }

    fn calling_convention(&self) -> gimli::DwCc {
        let stated = self
            .origins()
            .find_map(|die| die.number(gimli::DW_AT_calling_convention));

        match stated {
            Some(number) => gimli::DwCc(number as u8),
            None => gimli::DW_CC_normal,
        }
    }

    fn has_inlined_copy(&self) -> bool {
        let mut pending = self.children();

        while let Some(child) = pending.pop() {
            match child.tag() {
                gimli::DW_TAG_inlined_subroutine => return true,
                gimli::DW_TAG_lexical_block => pending.extend(child.children()),
                _ => {}
            }
        }

        false
    }

    /// The `DW_AT_producer` of the unit that holds this entry.
    fn unit_producer(&self) -> Option<&'a str> {
        self.root()?.string(gimli::DW_AT_producer)
    }

    /// The compiler that read the source. With LTO the code is in a unit that the link step made,
    /// so it is the unit of the last origin that counts.
    fn source_producer(&self) -> &'a str {
        let producers = self.origins().filter_map(|die| die.unit_producer());
        producers.last().unwrap_or_default()
    }

    /// Whether a function was optimised, judged by four signs in turn.
    fn is_optimised(&self) -> bool {
        // GCC records its switches in the producer string.
        let producer = self.unit_producer().unwrap_or_default();
        if gcc::switches_optimise(producer) {
            return true;
        }

        // LLVM lists a function's call sites only when it optimises. GCC does so at every level.
        let lists_calls =
            self.has(gimli::DW_AT_call_all_calls) || self.has(gimli::DW_AT_GNU_all_call_sites);
        if lists_calls && !gcc::is_gnu(producer) {
            return true;
        }

        // From DWARF 4 on, clang would have listed the calls. The last sign would mislead for it,
        // since it gives a class that is passed by value a location list even at -O0.
        let is_clang = clang::version(self.source_producer()).is_some();
        if is_clang && self.unit.inner.encoding().version >= 4 {
            return false;
        }

        // A variable that moves from place to place is a sign of optimisation.
        let children = self.declarations();
        if children.iter().any(Self::has_location_list) {
            return true;
        }

        // Only the optimiser changes a signature. If it has left every variable in a stack slot,
        // the function is still better read as unoptimised, whose prologue fills those.
        self.calling_convention() == gimli::DW_CC_nocall
            && children.iter().any(Self::is_always_in_register)
    }

    fn is_always_in_register(&self) -> bool {
        let Some(Value::Exprloc(expression)) = self.value(gimli::DW_AT_location) else {
            return false;
        };

        let mut operations = expression.operations(self.unit.inner.encoding());
        matches!(
            operations.next(),
            Ok(Some(gimli::Operation::Register { .. }))
        )
    }

    fn has_location_list(&self) -> bool {
        self.value(gimli::DW_AT_location)
            .is_some_and(|value| !matches!(value, Value::Exprloc(_)))
    }
}
