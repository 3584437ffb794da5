//! How one instruction moves a small number, such as an error code, from place to place.
//!
//! This is just enough data flow to follow a function's result back to where it was chosen. It
//! decides which line is highlighted, and never whether a probe is safe.

/// Where a number is kept. Registers go by their number in the instruction's encoding, and a part
/// of a register counts as the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// The register in which functions return an integer.
    Result,
    /// Any other register.
    Register(u8),
    /// The memory at a fixed distance from a register, such as a stack slot.
    Memory {
        /// The register's number.
        base: u8,
        /// The distance in bytes.
        offset: i32,
    },
}

/// What an instruction does with a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// It loads a constant, whose low 32 bits are these.
    Constant(Holder, i32),
    /// It copies the number, perhaps with a change of width.
    Copy {
        /// Where the number was.
        from: Holder,
        /// Where it is as well afterwards.
        to: Holder,
    },
    /// It writes a number that it has computed, or has picked by a condition.
    Compute(Holder),
    /// It compares the number, for the sake of a branch.
    Compare(Holder),
}

/// What an instruction does with a condition register, on a machine that has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionUse {
    /// It sets one.
    Write {
        /// The register's number, as that of a CR field on ppc64le.
        field: u8,
        /// The number that it has compared, unless that is one which it has computed.
        compared: Option<Holder>,
    },
    /// It branches on one.
    Read {
        /// The register's number.
        field: u8,
    },
}

impl Holder {
    /// A register, on a machine whose result register has the number `result`.
    pub(super) fn register(number: u32, result: u32) -> Self {
        if number == result {
            Self::Result
        } else {
            Self::Register(number as u8)
        }
    }
}
