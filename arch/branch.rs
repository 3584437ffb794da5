//! When a conditional branch is taken.
//!
//! A probe on a branch fires before the branch is decided. If it records the register that the
//! branch tests, the reader of its hits can tell which way control went.

/// The test that a conditional jump or return makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BranchCondition {
    /// The register that is tested, by its name in tracefs.
    pub register: &'static str,
    /// The bits of that register that matter.
    pub(super) mask: u64,
    /// The values of those bits for which the test holds.
    pub(super) values: &'static [u64],
    /// Whether the branch is taken if the test does not hold.
    pub(super) is_negated: bool,
}

impl BranchCondition {
    /// Whether the branch is taken when its register has this value.
    pub fn is_taken(&self, register: u64) -> bool {
        self.values.contains(&(register & self.mask)) != self.is_negated
    }

    /// The test that holds when the branch is not taken.
    pub fn negated(self) -> Self {
        Self {
            is_negated: !self.is_negated,
            ..self
        }
    }
}
