//! The types of the functions that are called through pointers and vtables.

use gimli::Operation;

use super::Dwarf;
use super::die::Die;
use super::unit::Value;
use crate::base::limits::NESTING;
use crate::formats::types::{MemberKind, Signature, TypeId, Types};

impl<'a> Dwarf<'a> {
    pub(super) fn prototype_of(&self, function: TypeId) -> Option<Signature<'a>> {
        let die = self.type_entry(function)?;
        let children = die.children();
        let parameters = children.iter().filter(|child| child.is_parameter());

        Some(Signature {
            parameters: parameters.map(|each| ("", each.type_id())).collect(),
            returns: die.type_id(),
            is_variadic: children.iter().any(Die::is_ellipsis),
        })
    }

    /// The name and the result of the method in one slot of a class's vtable. The class may have
    /// it from its primary base, whose vtable its own extends.
    pub(crate) fn virtual_method(
        &self,
        mut class: TypeId,
        slot: u64,
    ) -> Option<(&'a str, Option<TypeId>)> {
        for _ in 0..NESTING {
            let children = self.type_entry(class)?.children();
            if let Some(method) = children
                .iter()
                .find(|each| each.vtable_slot() == Some(slot))
            {
                return Some((method.name()?, method.type_id()));
            }

            let mut members = self.members(class).into_iter();
            let base =
                members.find(|each| each.kind == MemberKind::Base && each.bit_offset == 0)?;
            class = self.complete(base.ty).0?;
        }

        None
    }
}

impl Die<'_, '_> {
    fn vtable_slot(&self) -> Option<u64> {
        let Value::Exprloc(expression) = self.value(gimli::DW_AT_vtable_elem_location)? else {
            return None;
        };

        match expression.operations(self.unit.inner.encoding()).next() {
            Ok(Some(Operation::UnsignedConstant { value })) => Some(value),
            _ => None,
        }
    }
}
