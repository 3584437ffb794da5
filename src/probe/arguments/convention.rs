//! Where the calling convention puts a parameter. It serves BTF, and DWARF that says nothing at entry.

use super::{Fetcher, Reason};
use crate::arch::CallingConvention;
use crate::debuginfo::dwarf::{Base, Location, Sum};
use crate::formats::types::{Signature, Type, Types};

impl<'a> Fetcher<'_, 'a> {
    pub(super) fn convention(&self) -> CallingConvention {
        self.mechanism.convention(self.binary.facts())
    }

    /// Only words are followed. Structs, floating point and wide integers have rules of their own,
    /// which also shift every parameter after them.
    pub(super) fn by_convention(
        &self,
        types: &dyn Types<'a>,
        signature: &Signature<'a>,
        index: usize,
    ) -> Result<Location, Reason> {
        let word = types.pointer_size();
        let is_word = |ty| {
            matches!(types.underlying(ty).1, Type::Pointer(_) | Type::Integer { size: ..=8, .. })
                && types.size(ty) <= Some(word)
        };
        let convention = self.convention();
        let is_clone = self
            .site
            .holder()
            .and_then(|function| function.symbol)
            .is_some_and(|symbol| crate::lang::source_name(symbol.name) != symbol.name);
        if is_clone {
            return Err("the compiler has specialised this copy, and may have changed its parameters".into());
        }
        let returns_record =
            matches!(types.underlying(signature.returns).1, Type::Record { .. } | Type::Array { .. });
        let variadic_differs = signature.is_variadic
            && self.binary.facts().convention.registers.is_empty()
            && !convention.registers.is_empty();
        if returns_record
            || variadic_differs
            || !signature.parameters.iter().take(index + 1).all(|&(_, ty)| is_word(ty))
        {
            return Err(
                "the function passes or returns more than plain words, so its place is not known; try a line of its body"
                    .into(),
            );
        }
        Ok(match index.checked_sub(convention.registers.len()) {
            None => Location::Value(Sum::new(Base::Register(convention.registers[index]), 0)),
            Some(slot) => Location::Memory(Sum::new(
                Base::Cfa,
                i64::from(convention.first_stack_slot) + slot as i64 * word as i64,
            )),
        })
    }
}
