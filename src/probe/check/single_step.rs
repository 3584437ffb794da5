//! Checks that the kernel can single-step or emulate the instruction that a probe replaces.
//!
//! `arch/` marks each troublesome instruction with a [`Hazard`]. Some hazards exist only in some
//! kernels, so this file weighs each against what is known of the kernel that will run the probe.

use super::{Subject, Verdict};
use crate::Remedy;
use crate::arch::{Feature, Hazard, Instruction, Reference};
use crate::base::finding::{Code, Finding};
use crate::event::Mechanism;
use crate::kernel::Patch;

const PPC64_PROFILER: &str = "_mcount";

pub(super) fn check_single_step(subject: &Subject<'_, '_>) -> Option<Verdict> {
    let Some(instruction) = subject.instruction() else {
        return subject.without_instruction();
    };

    // `check_is_code` refuses these.
    if !instruction.content.is_code() || subject.function().is_none() {
        return None;
    }

    Some(match subject.binary.mechanism.hazard(instruction) {
        Some(hazard) => weigh_hazard(subject, instruction, hazard),
        None => Verdict::Passed,
    })
}

/// Passes a hazard that the kernel is known not to have, and refuses any other.
fn weigh_hazard(subject: &Subject<'_, '_>, instruction: &Instruction, hazard: Hazard) -> Verdict {
    let has = |feature| subject.target.profile.has(feature);
    let refuse = |outcome: &str, remedy: Option<Remedy>| {
        let place = subject.place(subject.address);
        let cause = format!(
            "the instruction at {place} {}, so {outcome}",
            hazard.reason()
        );
        Verdict::Failed(Finding::error(Code::Instruction, cause).with(remedy))
    };

    match hazard {
        Hazard::BranchThroughMemory if is_paravirt_call(subject, instruction) => Verdict::Passed,
        Hazard::OwnAddressIsLost if is_ftrace_site(subject, instruction) => Verdict::Passed,
        Hazard::AfterLoadAcquire if has(Feature::AcquireIsExclusive) == Some(false) => {
            Verdict::Passed
        }
        Hazard::ResultIsLost => match has(Feature::SanitizedRegisters) {
            Some(true) => Verdict::Passed,
            Some(false) => refuse(
                "a uprobe on it corrupts the program, since the kernel lacks \
                 CONFIG_INTERRUPT_SANITIZE_REGISTERS",
                None,
            ),
            None => refuse(
                "before Linux 6.2 a uprobe on it corrupts the program",
                Some(Remedy::NameKernel),
            ),
        },
        Hazard::Nop10 if is_in_one_page(subject, instruction) => {
            let outcome = "before Linux 7.2 a uprobe on it would never fire";
            match has(Feature::UprobeNop10) {
                Some(true) => Verdict::Passed,
                Some(false) => refuse(outcome, None),
                None => refuse(outcome, Some(Remedy::NameKernel)),
            }
        }
        Hazard::CallInRedZone => {
            if has(Feature::OptimizedUprobes) == Some(false)
                || has(Feature::UprobeNop10) == Some(true)
            {
                return Verdict::Passed;
            }

            Verdict::DependsOnKernel(
                "Linux 6.18 to 7.1 may turn a uprobe on a 5-byte NOP into a call, which \
                 overwrites this function's red zone; probe the next instruction",
            )
        }
        _ => refuse(
            outcome_on_any_kernel(subject.binary.mechanism, hazard),
            None,
        ),
    }
}

/// What would happen to a probe on an instruction whose hazard every kernel has.
fn outcome_on_any_kernel(mechanism: Mechanism, hazard: Hazard) -> &'static str {
    match (mechanism, hazard) {
        (Mechanism::Kprobe, Hazard::Mistaken | Hazard::StackPointerIsLost) => {
            "a kprobe on it would harm the kernel"
        }
        (Mechanism::Kprobe, Hazard::OwnAddressIsLost) => {
            "an optimized kprobe on it can crash the kernel as it is disabled"
        }
        (Mechanism::Kprobe, _) => "the kernel cannot put a kprobe on it",
        (Mechanism::Uprobe, Hazard::Mistaken | Hazard::DisturbsStepping | Hazard::SystemCall) => {
            "a uprobe on it would fail or harm the program"
        }
        (Mechanism::Uprobe, _) => "a uprobe on it would never fire",
    }
}

/// Whether a call is the one that ftrace patches. A kprobe there is ftrace's, and is never optimized.
fn is_ftrace_site(subject: &Subject<'_, '_>, instruction: &Instruction) -> bool {
    let (binary, address) = (subject.binary, subject.address);
    let tables = binary.kernel_tables();
    if tables.ftrace_site_in(&(address..address.plus(1))).is_some() {
        return true;
    }

    // The table may be unreadable, but the kernel leaves no call of the profiler in place.
    instruction.refers_to.is_some_and(|offset| {
        let target = address.shifted(i64::from(offset) - i64::from(instruction.offset));
        let mut callees = binary.symbols().at(target);
        callees.any(|callee| callee.name == PPC64_PROFILER)
    })
}

fn is_in_one_page(subject: &Subject<'_, '_>, instruction: &Instruction) -> bool {
    let page_size = subject.binary.facts().page_size;
    subject.address.0 % page_size + u64::from(instruction.length) <= page_size
}

/// Whether an indirect call goes through `pv_ops`. The kernel turns such a call into a direct one
/// at boot, before any kprobe sees it. It is an alternative that reads a slot at a fixed address.
fn is_paravirt_call(subject: &Subject<'_, '_>, instruction: &Instruction) -> bool {
    let Some(decoded) = subject.decoded else {
        return false;
    };

    let mut patches = subject.binary.kernel_tables().patches_at(subject.address);
    if !patches.any(|patch| patch == (Patch::Alternative, subject.address)) {
        return false;
    }

    let references = subject
        .binary
        .arch
        .references(decoded.bytes_of(instruction));
    references
        .iter()
        .any(|slot| !matches!(slot, Reference::FromGot(_)))
}
