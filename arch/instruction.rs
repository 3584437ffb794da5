//! What a scan of a function's code finds: each instruction's bounds, its control flow, and any
//! reason why it cannot be probed. The description is the same for every architecture.

use super::Register;

/// One instruction, or one piece of data among instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its distance from the start of the scanned code.
    pub offset: u32,
    /// Its size in bytes.
    pub length: u8,
    /// Whether it is code at all.
    pub content: Content,
    /// Where control goes next.
    pub flow: Flow,
    /// The kind of operation, which helps to tell how the compiler has transformed the code.
    pub work: Work,
    /// The reason why a kprobe cannot step it, if there is one.
    pub kprobe_hazard: Option<Hazard>,
    /// The reason why a uprobe cannot step it, if there is one.
    pub uprobe_hazard: Option<Hazard>,
    /// Whether it lies between a load-and-reserve and its store-conditional, inclusive.
    pub in_atomic_sequence: bool,
    /// The offset that a direct call, or an operand relative to the program counter, refers to.
    pub refers_to: Option<i32>,
}

/// The kinds of operation that matter when a source line is matched to its code.
///
/// A store shows that a statement has taken effect. Vector and select instructions show that the
/// compiler has vectorised a loop, or has replaced a branch by straight-line code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// It writes one value to memory.
    Store,
    /// It works on the lanes of a vector.
    Vector,
    /// It picks a value by a condition, without a branch. Examples are `cmov`, `setcc`, `isel`
    /// and arithmetic with the carry.
    Select,
    /// Anything else.
    Other,
}

/// An instruction that adds two registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addition {
    /// Its distance from the start of the code.
    pub offset: u32,
    /// The register that gets the sum.
    pub sum: Register,
    /// The registers that are added.
    pub terms: [Register; 2],
}

/// What some bytes of a function are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// An instruction that does something.
    Code,
    /// An instruction that does nothing, and that control can reach.
    Nop,
    /// Filler that control never reaches.
    Padding,
    /// An entry of a `switch` statement's table.
    JumpTable,
    /// Part of the traceback table that follows a ppc64 function's last instruction.
    Traceback,
    /// Any other bytes that are not an instruction.
    Data,
}

impl Content {
    /// Whether the processor may execute it.
    pub fn is_code(self) -> bool {
        matches!(self, Self::Code | Self::Nop)
    }
}

/// Where control goes after an instruction. Targets count from the start of the scanned code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are described once, above")]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// To a function, and then to the next instruction.
    Call,
    /// To a known offset, which may lie outside the scanned code.
    Jump { target: i32, conditional: bool },
    /// Through a `switch` statement's table.
    Switch,
    /// Through a pointer that is not known to come from such a table.
    IndirectJump { conditional: bool },
    /// To the caller.
    Return { conditional: bool },
    /// Nowhere that we can follow: this is data, or it leaves the current privilege level.
    Stop,
}

impl Flow {
    /// Whether control can go on to the next instruction.
    pub fn falls_through(self) -> bool {
        match self {
            Self::Next | Self::Call => true,
            Self::Jump { conditional, .. }
            | Self::IndirectJump { conditional }
            | Self::Return { conditional } => conditional,
            Self::Switch | Self::Stop => false,
        }
    }
}

/// Why the kernel cannot run an instruction that a probe has displaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// It raises an exception.
    Trap,
    /// It enters the kernel.
    SystemCall,
    /// It changes the processor's mode or does I/O.
    Privileged,
    /// It has a `lock` prefix.
    Locked,
    /// It has a segment prefix, as long NOPs and `notrack` jumps do.
    SegmentPrefix,
    /// It holds off the single-step trap, or saves the flag that causes it.
    DisturbsStepping,
    /// It is a far branch, or one of an unusual operand size.
    UnusualBranch,
    /// It branches through a pointer in memory.
    BranchThroughMemory,
    /// The kernel refuses its opcode.
    RefusedOpcode,
    /// The kernel accepts it, but takes it for another instruction.
    Mistaken,
    /// It writes a non-volatile register. A kernel that does not reload every register after an
    /// interrupt emulates it, and then drops the result.
    ResultIsLost,
    /// It computes the stack pointer. An optimized kprobe emulates it, and then drops the result.
    StackPointerIsLost,
    /// Its result depends on its own address. An optimized kprobe that skips its handler emulates
    /// it without that address.
    OwnAddressIsLost,
    /// It is the 10-byte NOP, whose segment prefix only a kernel with
    /// [`UprobeNop10`](crate::arch::Feature) accepts.
    Nop10,
    /// It is a NOP that some kernels turn into a call, in a function that uses the red zone.
    CallInRedZone,
    /// It loads a literal, which is a constant at a distance from the program counter.
    Literal,
    /// It is an exclusive load or store.
    Exclusive,
    /// It closely follows an exclusive load.
    AfterExclusiveLoad,
    /// It closely follows a load-acquire, which a kernel with
    /// [`AcquireIsExclusive`](crate::arch::Feature) mistakes for an exclusive load.
    AfterLoadAcquire,
}

impl Hazard {
    /// The reason as the rest of a sentence that starts with "the instruction".
    pub fn reason(self) -> &'static str {
        match self {
            Self::Trap => "raises an exception",
            Self::SystemCall => "is a system call",
            Self::Privileged => "changes the processor's mode or does I/O",
            Self::Literal => "loads a literal",
            Self::Exclusive => "is an exclusive load or store",
            Self::AfterExclusiveLoad => "follows an exclusive load within 32 instructions",
            Self::AfterLoadAcquire => "follows a load-acquire within 32 instructions",
            Self::Locked => "has a lock prefix",
            Self::SegmentPrefix | Self::Nop10 => "has a segment prefix",
            Self::CallInRedZone => "is a 5-byte NOP in a function that uses the red zone",
            Self::DisturbsStepping => "interferes with single-stepping",
            Self::UnusualBranch => "is a far or 16-bit branch",
            Self::BranchThroughMemory => "branches through a pointer in memory",
            Self::RefusedOpcode => "has an opcode that the kernel refuses",
            Self::ResultIsLost => "changes a non-volatile register",
            Self::StackPointerIsLost => "computes the stack pointer",
            Self::OwnAddressIsLost => "reads its own address, as a bl does",
            Self::Mistaken => "would be run as another instruction with the same opcode byte",
        }
    }
}

impl Instruction {
    /// An instruction that does not branch and has no hazard, or a piece of data.
    pub(crate) fn new(offset: usize, length: usize, content: Content) -> Self {
        let flow = if content.is_code() {
            Flow::Next
        } else {
            Flow::Stop
        };

        Self {
            offset: offset as u32,
            length: length as u8,
            content,
            flow,
            work: Work::Other,
            kprobe_hazard: None,
            uprobe_hazard: None,
            in_atomic_sequence: false,
            refers_to: None,
        }
    }

    /// The offset of the first byte after the instruction.
    pub fn end(&self) -> u32 {
        self.offset.saturating_add(self.length.into())
    }

    /// The index of the instruction that contains the byte at `offset`.
    pub fn index_at(scanned: &[Self], offset: u64) -> Option<usize> {
        let index = scanned.partition_point(|each| u64::from(each.end()) <= offset);

        if index < scanned.len() {
            Some(index)
        } else {
            None
        }
    }

    /// The indexes of the instructions that can run directly after the one at `index`.
    /// The targets of a `switch` or an indirect jump are unknown, and so are left out.
    pub fn successors(scanned: &[Self], index: usize) -> impl Iterator<Item = usize> {
        let flow = match scanned.get(index) {
            Some(instruction) => instruction.flow,
            None => Flow::Stop,
        };

        let next = if flow.falls_through() && index + 1 < scanned.len() {
            Some(index + 1)
        } else {
            None
        };
        let jump = match flow {
            Flow::Jump { target, .. } if target >= 0 => Self::index_at(scanned, target as u64),
            _ => None,
        };

        next.into_iter().chain(jump)
    }
}
