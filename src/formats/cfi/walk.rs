//! Steps from a frame to its caller.
//!
//! The walker knows where one frame's registers are. It reads the thread through a trait, so it
//! works on any copy of a stack. The caller looks up the rule for each step.
//!
//! A register is read only when a rule needs it. Most never are, so the walk does not depend on
//! the locals that they hold.

use super::expression::evaluate;
use super::{Cfa, End, Saved, UnwindRule};
use crate::arch::{Facts, Register, ReturnAddress};
use crate::base::address::RuntimeAddress;
use crate::base::frame_address::FrameAddress;

/// Where the value is that a register has in one frame.
#[derive(Clone, Copy)]
enum Held {
    /// In the same register of the innermost frame.
    Unchanged,
    /// In the slot of the stack to which a callee has saved it.
    InSlot(RuntimeAddress),
    Known(u64),
    Unknown,
}

/// The registers of one frame, by DWARF number.
struct Registers([Held; Self::COUNT]);

impl Registers {
    /// Enough for every DWARF number that we use. The highest are those of ppc64le.
    const COUNT: usize = 68;

    #[inline]
    fn get(&self, register: Register, thread: &impl Snapshot) -> Option<u64> {
        match *self.0.get(usize::from(register.0))? {
            Held::Unchanged => thread.register(register),
            Held::InSlot(address) => thread.word(address),
            Held::Known(value) => Some(value),
            Held::Unknown => None,
        }
    }

    /// Sets a register, or with `None` marks it unknown.
    #[inline]
    fn set(&mut self, register: Register, value: Option<u64>) {
        self.place(register, value.map_or(Held::Unknown, Held::Known));
    }

    /// A number that we do not use is ignored.
    #[inline]
    fn place(&mut self, register: Register, held: Held) {
        if let Some(entry) = self.0.get_mut(usize::from(register.0)) {
            *entry = held;
        }
    }
}

/// What was recorded of the thread whose stack is walked.
pub(crate) trait Snapshot {
    /// Reads a register of the innermost frame, unless it was not recorded.
    fn register(&self, register: Register) -> Option<u64>;

    /// Reads one word, unless it lies outside what was recorded.
    fn word(&self, address: RuntimeAddress) -> Option<u64>;
}

/// How a step arrived at the caller.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Whether it rests on a convention, where the tables could not be followed.
    pub(crate) is_guess: bool,
}

/// A stack walk in progress.
pub(crate) struct Walker<'t, T> {
    facts: &'static Facts,
    registers: Registers,
    thread: &'t T,
    /// Where the current frame is in its code.
    pub(crate) place: FrameAddress,
    /// How many steps in a row have not moved up the stack.
    stalls: u8,
    /// Whether the stack pointer is only a lower bound, so that no rule can be followed any more.
    has_lost_stack_pointer: bool,
}

impl<'t, T: Snapshot> Walker<'t, T> {
    /// Starts at the innermost frame, which has this stack pointer. Returns `None` if the thread's
    /// registers lack the program counter.
    pub(crate) fn new(
        facts: &'static Facts,
        thread: &'t T,
        stack_pointer: Option<RuntimeAddress>,
    ) -> Option<Self> {
        let ip = RuntimeAddress(thread.register(facts.program_counter)?);
        let place = FrameAddress::Interrupted(ip);

        let mut registers = Registers([Held::Unchanged; Registers::COUNT]);
        registers.set(facts.stack_pointer, stack_pointer.map(|address| address.0));

        Some(Self {
            facts,
            registers,
            thread,
            place,
            stalls: 0,
            has_lost_stack_pointer: false,
        })
    }

    pub(crate) fn stack_pointer(&self) -> Option<RuntimeAddress> {
        self.registers
            .get(self.facts.stack_pointer, self.thread)
            .map(RuntimeAddress)
    }

    /// Whether the walk has reached another stack than the one on which it began, at `start`.
    pub(crate) fn has_left_stack(&self, start: RuntimeAddress) -> bool {
        /// The default of `ulimit -s`.
        const LARGEST_STACK: u64 = 8 << 20;

        self.stack_pointer()
            .is_some_and(|pointer| pointer.since(start) > LARGEST_STACK)
    }

    /// Reads a register. One is unknown if its saved value lay beyond the copy of the stack.
    fn register(&self, register: Register) -> Result<u64, End> {
        self.registers
            .get(register, self.thread)
            .ok_or(End::StackExhausted)
    }

    #[inline]
    fn address(&self, base: u64, offset: i64) -> RuntimeAddress {
        RuntimeAddress(self.facts.width.truncate(base.wrapping_add_signed(offset)))
    }

    #[inline]
    fn load(&self, base: u64, offset: i64) -> Result<u64, End> {
        let word = self.thread.word(self.address(base, offset));
        word.ok_or(End::StackExhausted)
    }

    fn evaluate(&self, expression: &[u8], cfa: Option<u64>) -> Result<u64, End> {
        evaluate(
            expression,
            self.facts.width,
            cfa,
            |register| self.register(register),
            |address| self.load(address.0, 0),
        )
    }

    fn cfa(&self, rule: &UnwindRule<'_>) -> Result<u64, End> {
        let value = match rule.cfa {
            Cfa::At(register, offset) => self.register(register)?.wrapping_add_signed(offset),
            Cfa::Stored { register, at, then } => self
                .load(self.register(register)?, at)?
                .wrapping_add_signed(then),
            Cfa::Expression(expression) => self.evaluate(expression, None)?,
        };
        Ok(self.facts.width.truncate(value))
    }

    /// Recovers the value that a register had in the caller.
    fn value(&self, saved: Saved<'_>, cfa: u64) -> Result<u64, End> {
        match saved {
            Saved::Undefined => Err(End::Complete),
            Saved::In(register) => self
                .registers
                .get(register, self.thread)
                .ok_or(End::BadUnwindInfo),
            Saved::AtCfa(offset) => self.load(cfa, offset),
            Saved::IsCfa(offset) => Ok(cfa.wrapping_add_signed(offset)),
            Saved::At(register, offset) => self.load(self.register(register)?, offset),
            Saved::AtExpression(expression) => self.load(self.evaluate(expression, Some(cfa))?, 0),
            Saved::IsExpression(expression) => self.evaluate(expression, Some(cfa)),
        }
    }

    /// Moves to the caller by a rule.
    pub(crate) fn step(&mut self, rule: &UnwindRule<'_>) -> Result<Step, End> {
        if rule.return_address == Saved::Undefined {
            return Err(End::Complete);
        }
        if self.has_lost_stack_pointer {
            return self.step_by_frame_pointer();
        }

        let stack_pointer = self.register(self.facts.stack_pointer)?;
        let mut is_guess = false;
        let cfa = match self.cfa(rule) {
            // A leaf may have saved the frame pointer below the stack pointer, which no sample
            // holds. The back chain leads to the same place.
            Err(End::StackExhausted) if self.facts.frame.back_chain.is_some() => {
                is_guess = true;
                self.load(stack_pointer, 0)?
            }
            cfa => cfa?,
        };

        // The usual case is spelt out so that it is inlined.
        let return_address = match rule.return_address {
            Saved::AtCfa(offset) => self.load(cfa, offset)?,
            other => self.value(other, cfa)?,
        };

        // A value that depends on other registers must be found before any of them changes. This
        // seldom allocates, since nearly all values are in plain slots. A value that cannot be
        // found becomes unknown, which ends the walk only if a later rule needs it.
        let mut computed = Vec::new();
        for &(register, saved) in &rule.saved {
            if !matches!(saved, Saved::AtCfa(_)) {
                computed.push((register, self.value(saved, cfa).ok()));
            }
        }

        let address_kind = if rule.is_signal_frame {
            FrameAddress::Interrupted
        } else {
            FrameAddress::Returning
        };
        self.enter_caller(cfa, address_kind(self.unsigned(return_address)))?;

        self.restore_from_slots(rule, cfa, stack_pointer);
        for (register, value) in computed {
            self.registers.set(register, value);
        }
        Ok(Step { is_guess })
    }

    /// Restores the registers that the callee saved in its frame. `stack_pointer` is the callee's.
    #[inline]
    fn restore_from_slots(&mut self, rule: &UnwindRule<'_>, cfa: u64, stack_pointer: u64) {
        let pops_registers = self.facts.frame.return_address == ReturnAddress::Stack;

        for &(register, saved) in &rule.saved {
            let Saved::AtCfa(offset) = saved else {
                continue;
            };

            // Compilers leave a rule in force after the pop, when the register is already right.
            let was_popped = pops_registers && cfa.wrapping_add_signed(offset) < stack_pointer;
            if !was_popped {
                let slot = self.address(cfa, offset);
                self.registers.place(register, Held::InSlot(slot));
            }
        }
    }

    /// Guesses the caller of code that has no unwind table. `is_at_entry` says that the frame is
    /// at a function's first instruction, where the frame pointer is still the caller's.
    pub(crate) fn step_by_convention(&mut self, is_at_entry: bool) -> Result<Step, End> {
        if self.facts.frame.back_chain.is_some() {
            return self.step_by_back_chain();
        }
        if !is_at_entry {
            return self.step_by_frame_pointer();
        }

        self.step(&UnwindRule::at_entry(self.facts))?;
        Ok(Step { is_guess: true })
    }

    /// Moves to the caller by the frame record: the caller's frame pointer and the return address.
    ///
    /// Code may use that register for anything, so it must at least point into the stack's copy.
    fn step_by_frame_pointer(&mut self) -> Result<Step, End> {
        let word = self.facts.width.bytes();
        let stack_pointer = self.register(self.facts.stack_pointer)?;

        let record = self.registers.get(self.facts.frame_pointer, self.thread);
        let record = record
            .filter(|&record| record >= stack_pointer && record.is_multiple_of(word.into()))
            .ok_or(End::NoUnwindInfo)?;
        let (Ok(callers_record), Ok(return_address @ 1..)) =
            (self.load(record, 0), self.load(record, word.into()))
        else {
            return Err(End::NoUnwindInfo);
        };

        let past_record = record.wrapping_add(2 * u64::from(word));
        self.enter_caller(
            past_record,
            FrameAddress::Returning(self.unsigned(return_address)),
        )?;
        self.registers
            .set(self.facts.frame_pointer, Some(callers_record));

        // A call that pushes its return address puts the record at the very top of the frame.
        // With a link register, the record may be anywhere in it.
        self.has_lost_stack_pointer = self.facts.frame.return_address != ReturnAddress::Stack;
        Ok(Step { is_guess: true })
    }

    /// Moves to the caller along the back chain, if the ABI requires one, as on ppc64le.
    pub(crate) fn step_by_back_chain(&mut self) -> Result<Step, End> {
        let Some(chain) = self.facts.frame.back_chain else {
            return Err(End::NoUnwindInfo);
        };

        let cfa = self.load(self.register(self.facts.stack_pointer)?, 0)?;
        if cfa == 0 {
            return Err(End::Complete);
        }

        let return_address = self.load(cfa, chain.link_save_slot.into())?;
        self.enter_caller(cfa, FrameAddress::Returning(self.unsigned(return_address)))?;

        // Nothing shows where the callee saved the frame pointer.
        self.registers.set(self.facts.frame_pointer, None);
        Ok(Step { is_guess: true })
    }

    /// Strips the signature that pointer authentication puts in a return address.
    fn unsigned(&self, address: u64) -> RuntimeAddress {
        RuntimeAddress(self.facts.frame.without_signature(address))
    }

    /// Makes the caller the current frame, unless the walk has ended or is going round in circles.
    fn enter_caller(&mut self, cfa: u64, caller: FrameAddress) -> Result<(), End> {
        const MAX_STALLS: u8 = 4;

        // A caller's frame is higher up the stack. A signal handler may run on another stack, so
        // the step out of one proves no progress.
        let is_higher = cfa > self.register(self.facts.stack_pointer)?;
        if is_higher && matches!(caller, FrameAddress::Returning(_)) {
            self.stalls = 0;
        } else {
            self.stalls += 1;
        }

        let RuntimeAddress(ip) = caller.address();
        if ip == 0 {
            return Err(End::Complete);
        }
        if self.stalls > MAX_STALLS {
            return Err(End::BadUnwindInfo);
        }

        // The call overwrote the caller's link register.
        if let ReturnAddress::Link(register) = self.facts.frame.return_address {
            self.registers.set(register, None);
        }
        self.registers.set(self.facts.stack_pointer, Some(cfa));
        self.registers.set(self.facts.program_counter, Some(ip));
        self.place = caller;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Words(&'static [u64]);

    impl Snapshot for Words {
        fn register(&self, _: Register) -> Option<u64> {
            Some(0x100)
        }

        fn word(&self, address: RuntimeAddress) -> Option<u64> {
            self.0.get(address.0 as usize / 8).copied()
        }
    }

    #[test]
    fn a_walk_follows_rules_until_the_stack_copy_ends() {
        let facts = crate::arch::by_name("x86_64").unwrap().facts();
        let thread = Words(&[7, 0x200, 0x300]);

        let mut walker = Walker::new(facts, &thread, Some(RuntimeAddress(0))).unwrap();
        let mut step = |pushed| {
            walker
                .step(&UnwindRule::after_pushing(facts, pushed))
                .map(|_| walker.place)
        };

        let returning = |address| Ok(FrameAddress::Returning(RuntimeAddress(address)));
        assert_eq!(
            [step(1), step(0), step(0)],
            [returning(0x200), returning(0x300), Err(End::StackExhausted)]
        );
    }
}
