//! Judges a site: will the kernel take a probe there, will it fire, and will it harm nothing?
//!
//! Each check is a function from a [`Subject`] to a [`Verdict`], and the tables below say which
//! checks apply to which kind of probe. A check that lacks the facts it needs never passes: it
//! gives [`Verdict::Unknown`], which the user sees as an `unverified` warning.

mod build;
mod code;
mod excerpt;
mod kprobe;
mod live_patch;
mod returns;
mod single_step;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) use build::check_build;
pub(crate) use excerpt::excerpt;
pub use excerpt::{ExcerptLine, Mark};
pub(crate) use live_patch::check_live_patch;
pub(crate) use returns::{UretprobeRisk, before_advice_to_use_exit};

use crate::Remedy;
use crate::arch::Instruction;
use crate::base::address::LinkAddress;
use crate::base::finding::{Code, Finding};
use crate::binary::{Binary, Function, Target};
use crate::event::Kind;
use crate::probe::resolve::Site;
use crate::probe::spec::Trigger;

/// The result of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The site passed.
    Passed,
    /// The check could not be made, for this reason.
    Unknown(Cow<'static, str>),
    /// The result depends on which kernel runs the probe, for this reason.
    DependsOnKernel(&'static str),
    /// The site is refused.
    Failed(Finding),
}

impl Verdict {
    const fn unknown(why: &'static str) -> Self {
        Self::Unknown(Cow::Borrowed(why))
    }

    fn refusal(code: Code, message: impl Into<String>) -> Self {
        Self::Failed(Finding::error(code, message))
    }
}

/// The verdict of any check that needs more than kallsyms or System.map can give.
const ONLY_SYMBOLS: Verdict = Verdict::unknown(
    "a symbol list has neither code nor tables; name the vmlinux or the boot image",
);

/// A check returns `None` where it does not apply, or where another check reports the fault.
type Check = fn(&Subject<'_, '_>) -> Option<Verdict>;

/// The checks on the bytes at any site. Each has the title that `--explain` shows.
const CODE_CHECKS: &[(&str, Check)] = &[
    ("function bounds", code::check_bounds),
    ("code or data", code::check_is_code),
    ("instruction boundary", code::check_boundary),
    ("instruction", single_step::check_single_step),
    ("atomic sequence", code::check_atomic_sequence),
];

const KRETPROBE_CHECKS: &[(&str, Check)] = &[("return address", returns::check_kretprobe_entry)];

const URETPROBE_CHECKS: &[(&str, Check)] = &[
    ("return address", returns::check_uretprobe_entry),
    ("stack users", returns::check_stack_users),
];

const KPROBE_CHECKS: &[(&str, Check)] = &[
    ("init text", kprobe::check_init_text),
    ("blacklist", kprobe::check_blacklist),
    ("ftrace site", kprobe::check_notrace),
    ("patched sites", kprobe::check_patched_sites),
];

/// The checks for one kind of probe, in the order in which they are reported.
fn checks_of(kind: Kind) -> impl Iterator<Item = &'static (&'static str, Check)> {
    let groups: &[&[_]] = match kind {
        Kind::Kprobe => &[CODE_CHECKS, KPROBE_CHECKS],
        Kind::Kretprobe => &[CODE_CHECKS, KRETPROBE_CHECKS, KPROBE_CHECKS],
        Kind::Uprobe => &[CODE_CHECKS],
        Kind::Uretprobe => &[CODE_CHECKS, URETPROBE_CHECKS],
    };

    groups.iter().copied().flatten()
}

/// An address that is to be probed, with what the checks need to know about it.
#[derive(Clone, Copy)]
struct Subject<'s, 'a> {
    target: &'s Target<'a>,
    binary: &'s Binary<'a>,
    address: LinkAddress,
    kind: Kind,
    /// The function that the spec named. With a large offset, the address lies outside it.
    named: Option<&'s Function<'a>>,
    /// The function or the gap that really holds the address, if its bounds are known.
    decoded: Option<&'s Decoded<'a>>,
}

/// The code around a site, split into instructions.
struct Decoded<'a> {
    binary: Arc<Binary<'a>>,
    function: Function<'a>,
    /// Whether `function` is only the filler between two functions.
    is_gap: bool,
    /// Empty for a symbol list, and for a function that is too large to decode.
    code: &'a [u8],
    instructions: Vec<Instruction>,
}

impl<'a> Decoded<'a> {
    fn new(binary: &Arc<Binary<'a>>, function: Function<'a>, is_gap: bool) -> Self {
        // Without code there are no instructions, and each check that needs one is `Unknown`.
        let code = binary.code_of(&function).unwrap_or_default();

        Self {
            binary: binary.clone(),
            function,
            is_gap,
            code,
            instructions: binary.arch.scan(code),
        }
    }

    /// An address as its distance from the start of the function.
    fn offset_of(&self, address: LinkAddress) -> u64 {
        address.since(self.function.range.start)
    }

    fn address_of(&self, instruction: &Instruction) -> LinkAddress {
        self.function.range.start.plus(instruction.offset.into())
    }

    /// The bytes of one of `instructions`. One that runs past the function's end has none.
    fn bytes_of(&self, instruction: &Instruction) -> &'a [u8] {
        let span = instruction.offset as usize..instruction.end() as usize;
        self.code.get(span).unwrap_or_default()
    }
}

impl<'a> Subject<'_, 'a> {
    /// The function that holds the address.
    fn function(&self) -> Option<&Function<'a>> {
        match self.decoded {
            Some(decoded) if !decoded.is_gap => Some(&decoded.function),
            _ => None,
        }
    }

    /// The instruction that holds the address, which need not be its first byte.
    fn instruction(&self) -> Option<&Instruction> {
        let decoded = self.decoded?;
        let index = Instruction::index_at(&decoded.instructions, decoded.offset_of(self.address))?;

        decoded.instructions.get(index)
    }

    /// An address as messages show it: `function+offset` where that is possible.
    fn place(&self, address: LinkAddress) -> String {
        match self.function().or(self.named) {
            Some(function) => function.place(address),
            None => self
                .binary
                .shown_address(address)
                .unwrap_or(address)
                .to_string(),
        }
    }

    /// Whether the address is in an executable section. A symbol list has no sections to deny it.
    fn is_in_code(&self) -> bool {
        match &self.binary.elf {
            Some(elf) => elf.code_range_at(self.address).is_some(),
            None => true,
        }
    }

    fn is_at_function_start(&self) -> bool {
        self.function()
            .is_some_and(|function| function.range.start == self.address)
    }

    /// The verdict of a check that has no instruction to look at. For an address outside the code
    /// there is none, since `check_is_code` refuses it.
    fn without_instruction(&self) -> Option<Verdict> {
        if !self.is_in_code() {
            return None;
        }

        Some(match (&self.binary.elf, self.decoded) {
            (None, _) => ONLY_SYMBOLS,
            (Some(_), None) => Verdict::unknown(
                "no symbol or unwind entry shows where this function starts; \
                 install the debug file",
            ),
            (Some(_), Some(_)) => Verdict::unknown("the function is too large to decode"),
        })
    }

    /// Runs the checks lazily, and gives the title and the verdict of each one that applies.
    fn verdicts(&self) -> impl Iterator<Item = (&'static str, Verdict)> {
        checks_of(self.kind).filter_map(|&(title, check)| Some((title, check(self)?)))
    }

    fn is_refused(&self) -> bool {
        self.verdicts()
            .any(|(_, verdict)| matches!(verdict, Verdict::Failed(_)))
    }
}

/// The checks that could not be made for one reason. They share a warning.
struct Skipped {
    why: Cow<'static, str>,
    titles: Vec<&'static str>,
}

/// Checks sites. It keeps the last function that it decoded, since the next site is often in it.
pub(crate) struct Checker<'t, 'a> {
    target: &'t Target<'a>,
    last: Option<Decoded<'a>>,
}

impl<'t, 'a> Checker<'t, 'a> {
    pub(crate) fn new(target: &'t Target<'a>) -> Self {
        Self { target, last: None }
    }

    /// Decodes the code around a site, unless it is decoded already.
    fn subject<'s>(&'s mut self, site: &'s Site<'a>, trigger: Trigger) -> Subject<'s, 'a> {
        let binary = &site.binary;
        let holder = site.holder();
        let is_gap = holder.is_none();
        let function = holder.or_else(|| code::gap_around(binary, site.address));

        let is_decoded = self.last.as_ref().is_some_and(|last| {
            Arc::ptr_eq(&last.binary, binary) && Some(&last.function) == function.as_ref()
        });
        if !is_decoded {
            self.last = function.map(|function| Decoded::new(binary, function, is_gap));
        }

        Subject {
            target: self.target,
            binary,
            address: site.address,
            kind: Kind::new(binary.mechanism, trigger == Trigger::Return),
            named: site.function.as_ref(),
            decoded: self.last.as_ref(),
        }
    }

    /// Each check that applies, with its result.
    pub(crate) fn verdicts(
        &mut self,
        site: &Site<'a>,
        trigger: Trigger,
    ) -> Vec<(&'static str, Verdict)> {
        self.subject(site, trigger).verdicts().collect()
    }

    /// Every check that fails, and one warning for each reason that kept checks from being made.
    pub(crate) fn findings(&mut self, site: &Site<'a>, trigger: Trigger) -> Vec<Finding> {
        let subject = self.subject(site, trigger);
        let mut findings = Vec::new();
        if site.is_function_entry() {
            findings.extend(code::warn_of_loop_at_entry(&subject));
        }

        let name_the_kernel = match site.binary.module() {
            Some(_) => Remedy::NameKernelFile,
            None => Remedy::NameKernel,
        };
        let mut skipped: Vec<Skipped> = Vec::new();
        for (title, verdict) in subject.verdicts() {
            match verdict {
                Verdict::Passed => {}
                Verdict::Failed(finding) => findings.push(finding),
                Verdict::DependsOnKernel(why) => {
                    findings.push(not_checked(title, why).with(name_the_kernel.clone()));
                }
                Verdict::Unknown(why) => match skipped.iter_mut().find(|group| group.why == why) {
                    Some(group) => group.titles.push(title),
                    None => skipped.push(Skipped {
                        why,
                        titles: vec![title],
                    }),
                },
            }
        }

        for group in skipped {
            findings.push(not_checked(&group.titles.join(", "), &group.why));
        }
        findings
    }

    /// Why a uretprobe at a site is better avoided. Returns `None` if it is harmless and loses no
    /// hits, or if the site is no place for a return probe at all.
    pub(crate) fn uretprobe_risk(&mut self, site: &Site<'a>) -> Option<UretprobeRisk> {
        returns::uretprobe_risk(&self.subject(site, Trigger::Return))
    }

    /// A clause that names the nearest instruction on either side of a site that no check refuses.
    pub(crate) fn nearest_good(&mut self, site: &Site<'a>, trigger: Trigger) -> Option<String> {
        /// How many instructions are tried in each direction.
        const MAX_TRIES: usize = 512;

        // For a site past the function's end, the search starts at its last instruction.
        let function = site.function.as_ref()?;
        let inside = Site {
            address: site.address.min(function.range.end.shifted(-1)),
            ..site.clone()
        };
        let subject = self.subject(&inside, trigger);

        let instructions = subject.decoded?.instructions.iter();
        let starts: Vec<_> = instructions
            .map(|instruction| function.range.start.plus(instruction.offset.into()))
            .collect();
        let (before, after) =
            starts.split_at(starts.partition_point(|&start| start < site.address));

        let is_good = |&address: &LinkAddress| !Subject { address, ..subject }.is_refused();
        let earlier = before.iter().copied().rev().take(MAX_TRIES).find(is_good);
        let later = after.iter().copied().take(MAX_TRIES).find(is_good);

        match (earlier, later) {
            (None, None) => None,
            (Some(only), None) | (None, Some(only)) => Some(format!(
                "the nearest good offset is {}",
                function.place(only)
            )),
            (Some(earlier), Some(later)) => Some(format!(
                "the nearest good offsets are {} and {}",
                function.place(earlier),
                function.place(later)
            )),
        }
    }
}

fn not_checked(titles: &str, why: &str) -> Finding {
    Finding::unverified(format!("not checked ({titles}): {why}"))
}
