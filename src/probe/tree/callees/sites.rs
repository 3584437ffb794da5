//! Finds the calls and the tail calls among a function's instructions.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::{After, CallSite, CallStart, CallTarget, Callees, FoundCalls, static_calls};
use crate::arch::{Flow, Hazard, PointerOperand};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, FlowGraph, Function, Role};
use crate::event::Fetch;
use crate::kernel::Patch;
use crate::lang::is_runtime_hook;
use crate::probe::resolve::{stand_ins, ways_out};

/// How many bytes after a call are searched for a use of its result.
const RESULT_USE_WINDOW: u64 = 64;

impl<'a> Callees<'_, 'a> {
    /// The calls of a function and of its cold parts. Returns `None` if its code is not at hand.
    pub(crate) fn call_sites(
        &self,
        binary: &Arc<Binary<'a>>,
        function: &Function<'a>,
    ) -> Option<FoundCalls<'a>> {
        Some(Caller::new(self, binary, function)?.calls())
    }
}

/// The function whose calls are being found.
pub(super) struct Caller<'c, 'a> {
    pub(super) callees: &'c Callees<'c, 'a>,
    pub(super) binary: &'c Arc<Binary<'a>>,
    /// Its main body, and then its cold parts.
    pub(super) parts: Vec<Function<'a>>,
    pub(super) graph: FlowGraph,
    exits: Vec<LinkAddress>,
    /// Those of its exits that may stay inside it.
    uncertain: Vec<LinkAddress>,
    runs_on: bool,
    /// In a module, each place that the loader fills in, with the symbol that it imports.
    imports: Vec<(LinkAddress, &'a str)>,
    /// The nodes that control can reach by an edge that no instruction spells out.
    pub(super) hidden_targets: OnceCell<BTreeSet<usize>>,
}

/// Where a branch leads, as far as its instruction shows.
pub(super) enum Destination<'a> {
    /// To code in the same file.
    Code(LinkAddress),
    /// To a function that the loader finds by its name.
    Import(&'a str),
    /// Through the pointer variable at this address.
    Variable(LinkAddress),
    /// Through a register, or through memory that a register points to.
    Operand(Option<PointerOperand>),
}

impl<'c, 'a> Caller<'c, 'a> {
    pub(super) fn new(
        callees: &'c Callees<'c, 'a>,
        binary: &'c Arc<Binary<'a>>,
        function: &Function<'a>,
    ) -> Option<Self> {
        let elf = binary.elf.as_ref()?;
        let ways = ways_out(binary, function)?;
        let parts = ways.parts;
        let imports = parts.iter().flat_map(|part| elf.imports_in(&part.range));

        Some(Self {
            callees,
            binary,
            graph: binary.graph(&parts),
            imports: imports.collect(),
            parts,
            exits: ways.exits,
            uncertain: ways.uncertain,
            runs_on: ways.runs_on,
            hidden_targets: OnceCell::new(),
        })
    }

    fn calls(&self) -> FoundCalls<'a> {
        let is_call = |&node: &usize| match self.graph.instruction(node).flow {
            Flow::Call => !self.binary.arch.is_system_call(self.code(node)),
            Flow::Next | Flow::Return { .. } | Flow::Stop => false,
            _ => self.exits.contains(&self.graph.address(node)) && !self.is_go_switch(node),
        };

        let nodes: Vec<_> = (0..self.graph.len()).filter(is_call).collect();
        let sites: Vec<_> = nodes.iter().filter_map(|&node| self.site(node)).collect();
        let is_patched_call = |&node: &usize| {
            self.graph.instruction(node).flow == Flow::Call
                && self.is_alternative(self.graph.address(node))
        };

        FoundCalls {
            is_leaf: sites.is_empty() && !self.runs_on && !nodes.iter().any(is_patched_call),
            runs_on: self.runs_on,
            parts: self.parts.iter().map(|part| part.range.clone()).collect(),
            sites,
        }
    }

    /// Whether the kernel patches an instruction, as a paravirt site or an alternative.
    fn is_alternative(&self, address: LinkAddress) -> bool {
        self.binary.role != Role::Program
            && (self.binary.kernel_tables().patches_at(address))
                .any(|(patch, _)| patch == Patch::Alternative)
    }

    /// Whether an instruction pushes, pops or makes a frame. A call undoes what it does itself.
    pub(super) fn moves_stack(&self, address: LinkAddress) -> bool {
        self.graph.index_at(address).is_some_and(|node| {
            let data_flow = self.binary.arch.data_flow(self.code(node));
            self.graph.instruction(node).flow == Flow::Next
                && data_flow.writes(self.binary.facts().stack_pointer)
        })
    }

    /// Go makes no tail calls through pointers. With no frame, its `switch` only looks like one.
    fn is_go_switch(&self, node: usize) -> bool {
        self.binary.is_go_code(self.graph.address(node))
            && matches!(self.destination(node), Destination::Operand(None))
    }

    /// Returns `None` for a branch that is no call to the user.
    fn site(&self, node: usize) -> Option<CallSite<'a>> {
        let address = self.graph.address(node);
        let destination = self.destination(node);
        let name = self.name_of(&destination);
        if self.is_left_out(address, &destination, name) {
            return None;
        }

        let mut seen_at = vec![address];
        let target = match name.and_then(static_calls::name_of_trampoline) {
            Some(name) if static_calls::is_left_out(name) => return None,
            Some(name) => {
                let before = stand_ins(self.binary, &self.graph, address)
                    .or_else(|| static_calls::before_hook(self.binary, &self.graph, name, address));
                seen_at = before.unwrap_or(seen_at);

                let fetch = self.callees.static_call_fetch(self.binary, name);
                CallTarget::Pointer { fetch }
            }
            None => self.target(node, destination),
        };

        let flow = self.graph.instruction(node).flow;

        // A return is known by the stack pointer of its call, which such a stand-in does not have.
        if flow == Flow::Call && seen_at.iter().any(|&before| self.moves_stack(before)) {
            seen_at.clear();
        }

        // Only its target can tell a tail call from a computed `goto`.
        let is_blind = matches!(target, CallTarget::Pointer { fetch: None });
        let may_stay_inside = is_blind && self.uncertain.contains(&address);

        // On ppc64le a call may be conditional too, as `beql` is.
        let condition = if flow == Flow::Call || flow.falls_through() {
            self.binary.arch.branch_condition(self.code(node))
        } else {
            None
        };

        let seen_at = if self.loses_return_address(node) {
            self.starts_before(node).unwrap_or_default()
        } else {
            let start_at = |address| CallStart {
                condition: condition.clone(),
                ..CallStart::at(address)
            };
            seen_at.into_iter().map(start_at).collect()
        };

        Some(CallSite {
            address,
            seen_at,
            after: self.after(node),
            may_stay_inside,
            target,
        })
    }

    /// The bytes of an instruction.
    pub(super) fn code(&self, node: usize) -> &'a [u8] {
        let start = self.graph.address(node);
        let end = start.plus(self.graph.instruction(node).length.into());
        self.binary.bytes_in(&(start..end)).unwrap_or_default()
    }

    /// The address that a direct branch, or an operand relative to the program counter, refers to.
    pub(super) fn referent(&self, node: usize) -> Option<LinkAddress> {
        let instruction = self.graph.instruction(node);
        let offset = match instruction.flow {
            Flow::Jump { target, .. } => target,
            _ => instruction.refers_to?,
        };

        let distance = i64::from(offset) - i64::from(instruction.offset);
        Some(self.graph.address(node).shifted(distance))
    }

    pub(super) fn destination(&self, node: usize) -> Destination<'a> {
        let code = self.code(node);
        let start = self.graph.address(node);
        let bytes = start..start.plus(code.len() as u64);

        let import = self.imports.iter().find(|(place, _)| bytes.contains(place));
        let operand = self.binary.arch.pointer_operand(code);
        let destination = match (self.referent(node), operand, import) {
            (Some(_), None, Some(&(_, name))) => Destination::Import(name),
            (Some(address), None, None) => self.code_at(address),
            (Some(address), Some(_), None) => self.slot_at(address),
            _ => Destination::Operand(operand),
        };

        let name = self.name_of(&destination);
        match name.and_then(|name| self.binary.arch.thunk_operand(name)) {
            Some(operand) => Destination::Operand(Some(operand)),
            None => destination,
        }
    }

    /// Where a branch through the pointer at an address leads.
    pub(super) fn slot_at(&self, slot: LinkAddress) -> Destination<'a> {
        match (
            self.binary.fixed_got_target(slot),
            self.binary.got_import(slot),
        ) {
            (Some(function), _) => Destination::Code(function),
            (None, Some(name)) => Destination::Import(name),
            (None, None) => Destination::Variable(slot),
        }
    }

    /// Where a branch to an address leads.
    pub(super) fn code_at(&self, address: LinkAddress) -> Destination<'a> {
        let binary = self.binary;

        // A large kernel has long-branch stubs, which only their symbols show.
        let through_stub = match binary.stub_at(address) {
            Some(stub) => stub.target,
            None if binary.role == Role::Program => None,
            None => (binary.symbols().at(address)).find_map(|at| binary.arch.stub_target(at.name)),
        };
        match through_stub {
            Some(name) => Destination::Import(name),
            None => Destination::Code(address),
        }
    }

    pub(super) fn name_of(&self, destination: &Destination<'a>) -> Option<&'a str> {
        match *destination {
            Destination::Code(address) => Some(self.binary.function_at(address)?.symbol?.name),
            Destination::Import(name) => Some(name),
            Destination::Variable(_) | Destination::Operand(_) => None,
        }
    }

    fn is_left_out(
        &self,
        address: LinkAddress,
        destination: &Destination<'a>,
        name: Option<&str>,
    ) -> bool {
        let binary = self.binary;
        let is_helper = |name: &str| is_runtime_hook(name) || binary.arch.is_linkage_helper(name);
        if name.is_some_and(is_helper) {
            return true;
        }

        if let Destination::Code(target) = *destination {
            // Code calls into its own middle to read the program counter.
            let main = &self.parts[0];
            let is_inside = main.range.contains(&target) && target > binary.common_entry(main);

            // A return thunk has several names, and a kernel may list another one first.
            let mut aliases = binary.symbols().at(target);
            if is_inside || aliases.any(|alias| is_helper(alias.name)) {
                return true;
            }
        }

        if binary.role == Role::Program {
            return false;
        }

        // To be preempted is like being interrupted, and is no part of the function's work.
        if name.is_some_and(|name| name.starts_with(static_calls::PREEMPTION)) {
            return true;
        }

        // What the image has at a paravirt site or an alternative is not what runs there.
        let tables = binary.kernel_tables();
        self.is_alternative(address) || tables.ftrace_site_in(&(address..address.plus(1))).is_some()
    }

    fn target(&self, node: usize, destination: Destination<'a>) -> CallTarget<'a> {
        let callees = self.callees;

        match destination {
            Destination::Code(address) => {
                let mut callee = callees.callee_at(self.binary, address);
                if callee.result.is_none()
                    && let Some((_, function)) = &callee.body
                    && self.uses_result(node, function)
                {
                    let declared = callees.declared_result(self.binary, function);
                    callee.result = declared.map(|declared| declared.result);
                }
                CallTarget::Known(callee)
            }
            Destination::Import(name) => CallTarget::Known(callees.imported(self.binary, name)),
            Destination::Variable(address) => CallTarget::Pointer {
                fetch: self.variable_fetch(node, address),
            },
            Destination::Operand(operand) => CallTarget::Pointer {
                fetch: operand.and_then(operand_fetch),
            },
        }
    }

    /// Whether the code after a call reads its result, so that the compiler cannot have dropped it.
    fn uses_result(&self, node: usize, callee: &Function<'a>) -> bool {
        let register = self.binary.facts().result_register;
        if self.graph.instruction(node).flow != Flow::Call {
            return false;
        }

        let start = self.graph.address(node).plus(self.code(node).len() as u64);
        let Some(part) = self.parts.iter().find(|part| part.range.contains(&start)) else {
            return false;
        };
        let window = start..part.range.end.min(start.plus(RESULT_USE_WINDOW));
        let after = self.binary.bytes_in(&window).unwrap_or_default();

        // With `-fipa-ra`, a caller keeps a value of its own in a register that the callee spares.
        self.binary.arch.reads_before_writing(after, register) && self.writes_result(callee)
    }

    fn writes_result(&self, callee: &Function<'a>) -> bool {
        let binary = self.binary;
        let code = binary.code_of(callee).unwrap_or_default();

        binary.arch.scan(code).iter().any(|instruction| {
            let data_flow = binary.arch.data_flow(&code[instruction.offset as usize..]);
            data_flow.writes(binary.facts().result_register)
        })
    }

    fn after(&self, node: usize) -> After {
        if self.graph.instruction(node).flow != Flow::Call {
            return After::Tail;
        }
        let Some(mut next) = self.graph.successors(node).pop() else {
            return After::Never;
        };

        while self.can_pass_over(next) && self.graph.successors(next) == [next + 1] {
            next += 1;
        }
        After::Returns(self.graph.address(next))
    }

    /// Whether an instruction after a call takes no uprobe, and leaves the result and the stack
    /// pointer for the next one to see. On ppc64le, `mr r31,r3` is such an instruction.
    fn can_pass_over(&self, node: usize) -> bool {
        let facts = self.binary.facts();
        let instruction = self.graph.instruction(node);
        if self.binary.role != Role::Program
            || instruction.uprobe_hazard != Some(Hazard::ResultIsLost)
        {
            return false;
        }

        let data_flow = self.binary.arch.data_flow(self.code(node));
        !data_flow.writes(facts.result_register) && !data_flow.writes(facts.stack_pointer)
    }

    /// The fetch of a pointer variable, at the call through it.
    fn variable_fetch(&self, node: usize, variable: LinkAddress) -> Option<Fetch> {
        let facts = self.binary.facts();

        match self.binary.role {
            // At a uprobe, the program counter is the address of the probe.
            Role::Program => {
                let counter = facts.tracefs_name(facts.program_counter)?;
                let distance = variable.since(self.graph.address(node)) as i64;
                Some(Fetch::Register(counter.into()).deref(distance))
            }
            Role::Kernel => self.callees.kernel_word(self.binary, variable),
            Role::Module(_) => None,
        }
    }
}

fn operand_fetch(operand: PointerOperand) -> Option<Fetch> {
    match operand {
        PointerOperand::Register(name) => Some(Fetch::Register(name.into())),
        PointerOperand::Memory { base, displacement } => {
            Some(Fetch::Register(base.into()).deref(displacement))
        }
        PointerOperand::Variable => None,
    }
}
