//! Parses `PERF_RECORD_SAMPLE`.
//!
//! A sample has the fields that its event's `sample_type` asks for, in the order in which
//! perf_output_sample() writes them. Several vary in size, so each must be read to find the next.

use std::ops::Range;

use super::Attribute;
use super::attribute::{branch, field, read_format};
use super::cursor::{Cursor, WORD_SIZE, Words};
use super::record::{self, HEADER_SIZE};
use crate::arch::Width;
use crate::base::address::RuntimeAddress;
use crate::base::bytes::word_at;

// `PERF_RECORD_MISC_*`: the mode of the CPU when a sample was taken.
const CPUMODE_MASK: u16 = 7;
const CPUMODE_UNKNOWN: u16 = 0;
const CPUMODE_KERNEL: u16 = 1;
const CPUMODE_USER: u16 = 2;

/// `PERF_RECORD_MISC_EXACT_IP`.
const MISC_EXACT_IP: u16 = 1 << 14;

// `PERF_CONTEXT_*`: entries of a call chain that are markers, and not addresses.
const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
const CONTEXT_USER_DEFERRED: u64 = -640i64 as u64;
/// Every entry from this one up is a marker.
const CONTEXT_MAX: u64 = -4095i64 as u64;

// `PERF_SAMPLE_REGS_ABI_*`, the word that comes before a set of registers.
const REGS_ABI_NONE: u64 = 0;
const REGS_ABI_32: u64 = 1;
const REGS_ABI_64: u64 = 2;
const REGS_ABI_SIMD: u64 = 4;

/// A `perf_branch_entry` has a source, a target and flags.
const WORDS_PER_BRANCH: u64 = 3;

/// Whose code an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    Kernel,
    User,
    /// A hypervisor or a guest.
    Foreign,
}

impl Context {
    /// The entry of a call chain after which the user's addresses follow.
    pub(crate) const USER_MARK: u64 = CONTEXT_USER;

    /// Whose code was running when a sample was taken.
    pub(crate) fn of_sample(record: &[u8]) -> Option<Self> {
        Some(match record::misc(record)? & CPUMODE_MASK {
            CPUMODE_KERNEL => Self::Kernel,
            CPUMODE_USER | CPUMODE_UNKNOWN => Self::User,
            _ => Self::Foreign,
        })
    }

    /// If an entry of a call chain is a marker, the context of the addresses that follow it.
    pub(crate) fn announced_by(entry: u64) -> Option<Self> {
        match entry {
            CONTEXT_KERNEL => Some(Self::Kernel),
            CONTEXT_USER => Some(Self::User),
            CONTEXT_MAX.. => Some(Self::Foreign),
            _ => None,
        }
    }
}

/// The fields of a sample, up to the last one that a call chain needs. Those that were not
/// recorded are empty.
pub(crate) struct RawSample<'r> {
    pub(crate) context: Context,
    /// The instruction pointer.
    pub(crate) address: Option<RuntimeAddress>,
    /// Whether the hardware says that the instruction there is the one that caused the sample.
    pub(crate) is_precise: bool,
    /// The pid and the tid are -1 if they were not recorded.
    pub(crate) pid: i32,
    pub(crate) tid: i32,
    pub(crate) time: u64,
    pub(crate) cpu: Option<u32>,
    pub(crate) period: u64,
    pub(crate) counters: Counters<'r>,
    /// The call chain that the kernel walked, with its `PERF_CONTEXT_*` markers.
    pub(crate) chain: Words<'r>,
    /// `PERF_SAMPLE_RAW`, which for a tracepoint is the trace event's own record.
    event: &'r [u8],
    /// The hardware's call stack. Each call has three words, and the first is the call's address.
    pub(crate) lbr_stack: Option<Words<'r>>,
    /// If the user's stack was asked for too: the user's registers, and whether the thread is a
    /// 32-bit one.
    pub(crate) registers: Option<(Words<'r>, bool)>,
    /// The copy of the user's stack, from the stack pointer up.
    pub(crate) stack: &'r [u8],
    /// All the room for that copy. The kernel fills it only up to the top of the stack.
    stack_field: Option<&'r [u8]>,
    /// The user's registers, whether or not there is a stack.
    pub(crate) user_registers: Words<'r>,
    /// The registers of the interrupted code, which may be the kernel's.
    pub(crate) interrupt_registers: Words<'r>,
}

impl<'r> RawSample<'r> {
    /// Returns `None` if the record does not have the fields that its attribute promises.
    pub(crate) fn parse(record: &'r [u8], attribute: &Attribute) -> Option<Self> {
        let mut cursor = Cursor(record.get(HEADER_SIZE..)?);
        let mut sample = Self::empty(Context::of_sample(record)?, attribute.period);
        sample.is_precise = record::misc(record)? & MISC_EXACT_IP != 0;
        sample.read_fixed_fields(&mut cursor, attribute)?;

        if attribute.has(field::READ) {
            sample.counters = Counters::parse(&mut cursor, attribute.read_format)?;
        }
        if attribute.has(field::CALLCHAIN) {
            sample.chain = cursor.counted_words()?;
        }
        if attribute.has(field::RAW) {
            let size = cursor.u32()?;
            sample.event = cursor.bytes(size.into())?;
        }
        if attribute.has(field::BRANCH_STACK) {
            let branches = read_branches(&mut cursor, attribute.branch_type)?;
            if attribute.has_lbr_stack() {
                sample.lbr_stack = Some(branches);
            }
        }
        if attribute.has(field::REGS_USER) {
            sample.read_user_registers(&mut cursor, attribute)?;
        }
        if attribute.has(field::STACK_USER) {
            sample.read_user_stack(&mut cursor)?;
        }

        // These registers only add one caller to a chain, so a sample is still good without them.
        if attribute.has(field::REGS_INTR)
            && let Some(registers) = read_interrupt_registers(&mut cursor, attribute)
        {
            sample.interrupt_registers = registers;
        }
        Some(sample)
    }

    fn empty(context: Context, period: u64) -> Self {
        Self {
            context,
            address: None,
            is_precise: false,
            pid: -1,
            tid: -1,
            time: 0,
            cpu: None,
            period,
            counters: Counters::default(),
            chain: Words::default(),
            event: &[],
            lbr_stack: None,
            registers: None,
            stack: &[],
            stack_field: None,
            user_registers: Words::default(),
            interrupt_registers: Words::default(),
        }
    }

    /// Reads the fields at the start of a sample, each of which is one word.
    fn read_fixed_fields(&mut self, cursor: &mut Cursor<'r>, attribute: &Attribute) -> Option<()> {
        skip_fields(cursor, attribute, field::IDENTIFIER)?;
        if attribute.has(field::IP) {
            self.address = Some(RuntimeAddress(cursor.u64()?));
        }
        if attribute.has(field::TID) {
            self.pid = cursor.pid()?;
            self.tid = cursor.pid()?;
        }
        if attribute.has(field::TIME) {
            self.time = cursor.u64()?;
        }

        skip_fields(
            cursor,
            attribute,
            field::ADDR | field::ID | field::STREAM_ID,
        )?;
        if attribute.has(field::CPU) {
            // The upper half of the word is reserved.
            self.cpu = Some(cursor.u64()? as u32);
        }
        if attribute.has(field::PERIOD) {
            self.period = cursor.u64()?;
        }
        Some(())
    }

    fn read_user_registers(
        &mut self,
        cursor: &mut Cursor<'r>,
        attribute: &Attribute,
    ) -> Option<()> {
        // A kernel thread has no user registers.
        let abi = cursor.u64()?;
        if abi == REGS_ABI_NONE {
            return Some(());
        }
        // An unknown bit may announce more data, and then we could not find the stack.
        if abi & !(REGS_ABI_32 | REGS_ABI_64 | REGS_ABI_SIMD) != 0 {
            return None;
        }

        self.user_registers = cursor.words(attribute.register_mask.count_ones().into())?;
        if attribute.has(field::STACK_USER) {
            let is_32_bit = abi & REGS_ABI_32 != 0;
            self.registers = Some((self.user_registers, is_32_bit));
        }

        if abi & REGS_ABI_SIMD != 0 {
            skip_simd_registers(cursor)?;
        }
        Some(())
    }

    fn read_user_stack(&mut self, cursor: &mut Cursor<'r>) -> Option<()> {
        let size = cursor.u64()?;
        if size == 0 {
            return Some(());
        }

        let field = cursor.bytes(size)?;
        let used = cursor.u64()?;
        self.stack_field = Some(field);
        self.stack = &field[..used.min(size) as usize];
        Some(())
    }

    /// The cookie of the later record that holds the user's part of this call chain.
    ///
    /// Such a chain ends with `PERF_CONTEXT_USER_DEFERRED` and the cookie.
    pub(crate) fn deferred_cookie(&self) -> Option<u64> {
        let &[marker, cookie] = self.chain.0.last_chunk()?;
        if u64::from_le_bytes(marker) != CONTEXT_USER_DEFERRED {
            return None;
        }
        Some(u64::from_le_bytes(cookie))
    }

    /// Whether it is a kprobe's sample, and the kprobe is at this address.
    pub(crate) fn is_of_kprobe_at(&self, address: RuntimeAddress, width: Width) -> bool {
        /// Where `__probe_ip` may be. It follows `trace_entry`, which PREEMPT_RT has made longer.
        const PROBE_IP_OFFSETS: [usize; 3] = [8, 12, 16];

        let is_there = |offset| word_at(self.event, offset, width) == Some(address.0);
        self.context == Context::Kernel && PROBE_IP_OFFSETS.into_iter().any(is_there)
    }

    /// As [`Self::parse`], for a record that may be of another type.
    pub(super) fn parse_if_sample(record: &'r [u8], attribute: &Attribute) -> Option<Self> {
        if record::kind(record) != record::SAMPLE {
            return None;
        }
        Self::parse(record, attribute)
    }

    /// Where the trace event's record is in `record`, which this sample was parsed from.
    pub(super) fn event_in(&self, record: &[u8]) -> Option<Range<usize>> {
        let start = offset_in(record, self.event)?;
        Some(start..start + self.event.len())
    }

    /// Copies `record`, which this sample was parsed from, but leaves its stack empty.
    pub(super) fn without_stack(&self, record: &[u8]) -> Option<Vec<u8>> {
        const NO_SIZE: [u8; WORD_SIZE] = [0; WORD_SIZE];

        // The field is `size, data[size], dyn_size`, or else only a size of zero.
        let Some(field) = self.stack_field else {
            return Some(record.into());
        };
        let data_start = offset_in(record, field)?;
        let before = record.get(..data_start.checked_sub(WORD_SIZE)?)?;
        let after = record.get(data_start + field.len() + WORD_SIZE..)?;

        Some([before, &NO_SIZE, after].concat())
    }
}

/// The offset in a record of a slice that was taken from it.
fn offset_in(record: &[u8], part: &[u8]) -> Option<usize> {
    part.as_ptr().addr().checked_sub(record.as_ptr().addr())
}

/// Passes over those of some one-word fields that the sample has.
fn skip_fields(cursor: &mut Cursor<'_>, attribute: &Attribute, fields: u64) -> Option<()> {
    cursor.bytes(attribute.size_of(fields) as u64)?;
    Some(())
}

/// Reads `PERF_SAMPLE_BRANCH_STACK`, and returns its array of `perf_branch_entry`.
fn read_branches<'r>(cursor: &mut Cursor<'r>, branch_type: u64) -> Option<Words<'r>> {
    let count = cursor.u64()?;
    if branch_type & branch::HW_INDEX != 0 {
        let _hardware_index = cursor.u64()?;
    }

    let entries = cursor.words(count.checked_mul(WORDS_PER_BRANCH)?)?;
    if branch_type & branch::COUNTERS != 0 {
        let _counters = cursor.words(count)?;
    }
    Some(entries)
}

/// Passes over the vector and predicate registers that may follow the general ones.
fn skip_simd_registers(cursor: &mut Cursor<'_>) -> Option<()> {
    let vector_count = cursor.u64()?;
    let words_per_vector = cursor.u64()?;
    let predicate_count = cursor.u64()?;
    let words_per_predicate = cursor.u64()?;

    cursor.words(vector_count.checked_mul(words_per_vector)?)?;
    cursor.words(predicate_count.checked_mul(words_per_predicate)?)?;
    Some(())
}

/// Reads `PERF_SAMPLE_REGS_INTR`, after the fields that lie between the user's stack and it.
fn read_interrupt_registers<'r>(
    cursor: &mut Cursor<'r>,
    attribute: &Attribute,
) -> Option<Words<'r>> {
    let between = field::WEIGHT | field::WEIGHT_STRUCT | field::DATA_SRC | field::TRANSACTION;
    skip_fields(cursor, attribute, between)?;

    if cursor.u64()? == REGS_ABI_NONE {
        return None;
    }
    cursor.words(attribute.interrupt_mask.count_ones().into())
}

/// `struct read_format`: the counter of an event, or those of each event in its group.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters<'r> {
    words: Words<'r>,
    /// How many words each counter has. The first is its value.
    words_per_counter: usize,
    /// Which of those words is its id.
    id_index: usize,
}

impl<'r> Counters<'r> {
    fn parse(cursor: &mut Cursor<'r>, format: u64) -> Option<Self> {
        use read_format::{GROUP, ID, LOST, TOTAL_TIME_ENABLED, TOTAL_TIME_RUNNING};
        let time_words = (format & (TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING)).count_ones();
        let own_words = 1 + (format & (ID | LOST)).count_ones();

        // A lone counter is: value, times, id, lost.
        if format & GROUP == 0 {
            let words = cursor.words((own_words + time_words).into())?;
            return Some(Self {
                words,
                words_per_counter: words.0.len(),
                id_index: 1 + time_words as usize,
            });
        }

        // A group is: count, times, and then value, id and lost for each member.
        let member_count = cursor.u64()?;
        let _times = cursor.words(time_words.into())?;
        Some(Self {
            words: cursor.words(member_count.checked_mul(own_words.into())?)?,
            words_per_counter: own_words as usize,
            id_index: 1,
        })
    }

    /// The id and the value of each counter.
    pub(crate) fn iter(self) -> impl Iterator<Item = (u64, u64)> {
        // A sample without counters has a size of zero here, which chunks_exact() does not take.
        let counters = self.words.0.chunks_exact(self.words_per_counter.max(1));

        counters.map(Words).filter_map(move |counter| {
            let id = counter.get(self.id_index)?;
            let value = counter.get(0)?;
            Some((id, value))
        })
    }
}
