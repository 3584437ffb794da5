//! Where a call through a pointer finds its target, and how the target got there.

use super::Register;

/// The operand of an indirect call or jump. Registers have their names in tracefs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointerOperand {
    /// The target is in this register.
    Register(&'static str),
    /// The target is in memory.
    Memory {
        /// The register that the address counts from.
        base: &'static str,
        /// The distance from that register's value.
        displacement: i64,
    },
    /// The target is in memory, at the address that the instruction refers to.
    Variable,
}

/// What an instruction does to the general registers, as far as it takes to follow a pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataFlow {
    /// A bit for the DWARF number of each register that it writes.
    written: u128,
    /// What it does, if it only moves a word.
    pub moved: Option<Move>,
}

/// A move of a whole word. Unless it is a store, it goes to the register that is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are described with their variants")]
pub enum Move {
    /// A copy of a register.
    Copy { from: Register },
    /// The sum of a register and a constant.
    Add { to: Register, addend: i64 },
    /// A load from a displacement after the address in `base`.
    Load { base: Register, displacement: i64 },
    /// A store of `from` at such a place.
    Store {
        from: Register,
        base: Register,
        displacement: i64,
    },
}

impl DataFlow {
    pub(super) fn new(written: impl IntoIterator<Item = Register>, moved: Option<Move>) -> Self {
        let written = written.into_iter().fold(0, |all, each| all | bit(each));
        Self { written, moved }
    }

    /// Whether it writes any part of a register. What a callee writes does not count.
    pub fn writes(&self, register: Register) -> bool {
        self.written & bit(register) != 0
    }
}

fn bit(register: Register) -> u128 {
    1_u128.checked_shl(register.0.into()).unwrap_or(0)
}
