//! The type of a function's result, where it is certain that the result register holds it.

use super::Callees;
use crate::binary::{Binary, Function, Role};
use crate::event::{ResultKind, ResultType};
use crate::formats::symbols::Symbol;
use crate::formats::types::{Type, TypeId, Types};
use crate::kernel;
use crate::lang::{Piece, gcc, source_name};

/// A result as the source declares it.
pub(super) struct Declared {
    pub(super) result: ResultType,
    /// Whether the compiler may have stopped the function from returning it, as no caller uses it.
    pub(super) may_be_dropped: bool,
}

impl<'a> Callees<'_, 'a> {
    /// Returns `None` for `void`, a float, a struct, an unknown type, or a result that the compiler
    /// may have dropped.
    pub(crate) fn result_of(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
    ) -> Option<ResultType> {
        let declared = self.declared_result(binary, function)?;
        (!declared.may_be_dropped).then_some(declared.result)
    }

    /// The type that the source gives the result, even if the compiler has dropped it.
    pub(crate) fn declared_type(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
    ) -> Option<ResultType> {
        Some(self.declared_result(binary, function)?.result)
    }

    /// The type that the result register may have: the declared one, or for a function of the
    /// kernel that nothing describes, an `int`.
    pub(crate) fn possible_result(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
    ) -> Option<ResultType> {
        if binary.role != Role::Program && !self.is_described(binary, function) {
            return Some(ResultType::KERNEL_INT);
        }
        self.declared_type(binary, function)
    }

    /// Whether BTF or DWARF says what a function returns, even if that is nothing.
    pub(crate) fn is_described(&self, binary: &Binary<'a>, function: &Function<'a>) -> bool {
        let is_in_dwarf = || {
            let dwarf = binary.dwarf();
            dwarf.is_ok_and(|dwarf| !dwarf.functions_at(function.range.start).is_empty())
        };

        self.declared_in_btf(binary, function).is_some() || is_in_dwarf()
    }

    pub(super) fn declared_result(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
    ) -> Option<Declared> {
        // BTF is asked first, since DWARF would load a unit for each callee.
        let mut declared = match self.declared_in_btf(binary, function) {
            Some(declared) => declared?,
            None => declared_in_dwarf(binary, function)?,
        };

        if let Some(symbol) = function.symbol {
            declared.may_be_dropped |=
                binary.piece_of(&symbol) != Piece::Whole || gcc::is_clone(symbol.name);
        }
        Some(declared)
    }

    /// Whether that is known of the kernel. Its modules are built by the same compiler.
    fn is_built_by_gcc(&self) -> bool {
        *self
            .is_built_by_gcc
            .get_or_init(|| match self.target.profile.config() {
                Some(config) => config.has("CC_IS_GCC"),
                None => {
                    let elf = self.kernel().and_then(|kernel| kernel.elf.as_ref());
                    elf.is_some_and(kernel::is_built_by_gcc)
                }
            })
    }

    /// The outer `None` means that BTF does not settle the type.
    fn declared_in_btf(
        &self,
        binary: &Binary<'a>,
        function: &Function<'a>,
    ) -> Option<Option<Declared>> {
        let btf = self.target.btf(binary).get()?;
        let symbol = function.symbol?;
        let name = source_name(symbol.name);

        // BTF has no addresses, and may list only one of several static functions of one name.
        let is_namesake = |other: &Symbol<'a>| {
            other.is_code() && other.piece() == Piece::Whole && other.address != symbol.address
        };
        let family = binary.symbols().family(name);
        if !symbol.is_global && family.into_iter().any(is_namesake) {
            return None;
        }

        // An alias has no entry of its own. `__x64_sys_getpid` is listed as `__do_sys_getpid`.
        let aliases = binary.symbols().at(symbol.address);
        let signatures = std::iter::once(name)
            .chain(aliases.map(|alias| alias.name))
            .map(|name| btf.signatures(name))
            .find(|signatures| !signatures.is_empty())?;
        let [signature] = &signatures[..] else {
            return None;
        };

        // clang drops the result of a static function, and leaves its name alone.
        let may_be_clang = !self.is_built_by_gcc();

        let result = result_type(btf, signature.returns, binary);
        Some(result.map(|result| Declared {
            result,
            may_be_dropped: may_be_clang && !symbol.is_global,
        }))
    }
}

fn declared_in_dwarf<'a>(binary: &Binary<'a>, function: &Function<'a>) -> Option<Declared> {
    let dwarf = binary.dwarf().ok()?;
    let address = function.range.start;
    let entry = *dwarf.functions_at(address).first()?;
    let facts = binary.function_facts(entry, address)?;

    // Go's first result is where C's is. One of several results would pass for the whole.
    let returns = if binary.is_go_code(address) {
        match facts.results[..] {
            [(_, only)] if binary.has_go_register_abi(function) => only,
            _ => return None,
        }
    } else {
        facts.signature.returns
    };

    Some(Declared {
        result: result_type(dwarf, returns, binary)?,
        may_be_dropped: facts.may_lack_result,
    })
}

/// Describes a type, if a function of `binary` returns it in the result register.
pub(super) fn result_type<'a>(
    types: &dyn Types<'a>,
    ty: Option<TypeId>,
    binary: &Binary<'a>,
) -> Option<ResultType> {
    let size = types.size(ty)?;
    if !(1..=types.pointer_size()).contains(&size) {
        return None;
    }

    let enumerators = types.enumerators(ty);
    let kind = match types.underlying(ty).1 {
        Type::Pointer(_) => ResultKind::Pointer,
        Type::Integer { .. } if !enumerators.is_empty() => {
            let owned = enumerators
                .iter()
                .map(|&(value, name)| (value, name.into()));
            ResultKind::Enumeration(owned.collect())
        }
        Type::Integer { .. } if is_boolean(types, ty) => ResultKind::Boolean,
        Type::Integer { is_signed, .. } if is_signed => ResultKind::Signed,
        Type::Integer { .. } => ResultKind::Unsigned,
        _ => return None,
    };

    Some(ResultType {
        size: size as u8,
        kind,
        is_kernel: binary.role != Role::Program,
    })
}

fn is_boolean(types: &dyn Types<'_>, ty: Option<TypeId>) -> bool {
    matches!(
        types.underlying(ty).1,
        Type::Integer {
            name: "_Bool" | "bool",
            ..
        }
    )
}
