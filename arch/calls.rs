//! Where a call through a pointer finds its target.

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
}
