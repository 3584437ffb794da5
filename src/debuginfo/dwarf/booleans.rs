//! Finds the register of a `bool` parameter in code from LLVM.
//!
//! LLVM describes such a parameter as a register that is converted from one bit to a byte. A probe
//! cannot compute that conversion, but at a function's entry it need not: callers extend a `bool`
//! to a byte, so the register's low byte is the value.

use std::ops::RangeInclusive;

use gimli::Operation;

use super::{DieRef, Dwarf, Variable};
use crate::arch::Register;
use crate::base::address::LinkAddress;
use crate::base::bytes::Reader;
use crate::formats::types::Types;

impl<'a> Dwarf<'a> {
    /// The register from which a one-byte parameter is converted, at any of `addresses`.
    pub(crate) fn bool_register(
        &self,
        function: DieRef,
        parameter: &Variable<'a>,
        addresses: RangeInclusive<LinkAddress>,
    ) -> Option<Register> {
        if self.size(parameter.ty) != Some(1) {
            return None;
        }

        let children = self.die(function)?.declarations();
        let die = children
            .iter()
            .find(|die| die.is_parameter() && die.name() == Some(parameter.name))?;
        let expression = match die.value(gimli::DW_AT_location)?.exprloc_value() {
            Some(expression) => expression,
            None => {
                let list = die.location_list(gimli::DW_AT_location);
                list.iter()
                    .find(|entry| entry.overlaps(&addresses))?
                    .expression
            }
        };

        // An expression that cannot be parsed gives no register, so the parameter is refused.
        let operations = expression.operations(die.unit.inner.encoding());
        let operations = operations.collect::<Result<Vec<_>, _>>().ok()?;

        converted_register(&operations)
    }
}

/// Matches `DW_OP_bregN 0`, an optional mask, any `DW_OP_convert`s, and `DW_OP_stack_value`.
fn converted_register(operations: &[Operation<Reader<'_>>]) -> Option<Register> {
    let [
        Operation::RegisterOffset {
            register,
            offset: 0,
            ..
        },
        steps @ ..,
        Operation::StackValue,
    ] = operations
    else {
        return None;
    };

    // A mask that keeps the whole low byte only picks a part of the register, such as `%esi`.
    let conversions = match steps {
        [
            Operation::UnsignedConstant { value: mask },
            Operation::And,
            rest @ ..,
        ] if *mask as u8 == u8::MAX => rest,
        all => all,
    };

    let is_conversion = |step: &Operation<_>| matches!(step, Operation::Convert { .. });
    if conversions.iter().all(is_conversion) {
        Some(Register(register.0))
    } else {
        None
    }
}
