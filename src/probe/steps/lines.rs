//! Says which lines each stretch of code runs.
//!
//! The line of each instruction would not do for optimised code, where the scheduler interleaves
//! the instructions of several lines. So the rule depends on what the compiler has recorded:
//!
//! | Code | Its steps are |
//! |---|---|
//! | Not optimised | The line of each instruction |
//! | Optimised by GCC | Its statement markers (the `is_stmt` rows), in the order of their views |
//! | Optimised by another | Each line once between two branches or calls, where it takes effect |
//! | Without debug info | The offset of each basic block |
//!
//! Code that belongs to no line, which DWARF gives line 0, is no step.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::chart::Chart;
use super::targets::Targets;
use crate::arch::{Content, Flow, Hazard, Transfer, Work};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, Function};
use crate::debuginfo::dwarf::{InlinedNames, SourceFile, SourceLine, SourceRow};
use crate::event::{Act, LineId, StepLine, Stretch};
use crate::lang::Compiler;
use crate::probe::resolve::source_text;

const OPTIMISED: &str = "it is optimised, so lines may have been moved, merged or dropped";
const DAMAGED: &str = "its debug info is damaged, so lines may be missing";

/// The rows of the table above.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    Instructions,
    Markers,
    Effects,
    Offsets,
}

pub(super) struct Describer<'d, 'a> {
    binary: &'d Binary<'a>,
    parts: &'d [Function<'a>],
    chart: &'d Chart,
    targets: &'d Targets<'d, 'a>,
    rule: Rule,
    /// In the order of their addresses.
    rows: Vec<SourceRow>,
    inlined: InlinedNames,
    /// For each node, the lines that start to run there.
    starts: Vec<Vec<LineId>>,
    lines: Vec<StepLine>,
    ids: FxHashMap<String, LineId>,
    /// The results of [`Self::deciding_line`], by the index of the row.
    deciding: FxHashMap<usize, Option<LineId>>,
    texts: BTreeMap<Arc<SourceFile>, Option<Vec<String>>>,
}

impl<'d, 'a> Describer<'d, 'a> {
    pub(super) fn new(
        binary: &'d Binary<'a>,
        parts: &'d [Function<'a>],
        chart: &'d Chart,
        targets: &'d Targets<'d, 'a>,
    ) -> Self {
        let entry = chart.graph.address(chart.entry);
        let mut describer = Self {
            binary,
            parts,
            chart,
            targets,
            rule: Rule::Offsets,
            rows: Vec::new(),
            inlined: InlinedNames::default(),
            starts: vec![Vec::new(); chart.nodes.len()],
            lines: Vec::new(),
            ids: FxHashMap::default(),
            deciding: FxHashMap::default(),
            texts: BTreeMap::new(),
        };

        if let Ok(dwarf) = binary.dwarf() {
            let rows = parts.iter().flat_map(|part| dwarf.source_rows(&part.range));
            describer.rows = rows.collect();
            describer.rows.sort_by_key(|row| row.address);
            describer.inlined = dwarf.inlined_names(entry);
        }
        if !describer.rows.is_empty() {
            describer.rule = rule_at(binary, entry);
        }

        for block in chart.blocks(|_| false).ranges {
            describer.find_starts(block);
        }
        describer
    }

    /// Why the steps of any call may differ from the source's.
    pub(super) fn doubt(&self) -> Option<&'static str> {
        match self.rule {
            Rule::Offsets => None,
            _ if self.binary.dwarf_damage().is_some() => Some(DAMAGED),
            Rule::Instructions => None,
            Rule::Markers | Rule::Effects => Some(OPTIMISED),
        }
    }

    pub(super) fn into_lines(self) -> Vec<StepLine> {
        self.lines
    }

    /// Fills in what the nodes of a stretch do.
    pub(super) fn describe(&mut self, nodes: Range<usize>, stretch: &mut Stretch) {
        let graph = &self.chart.graph;

        for node in nodes.clone() {
            stretch
                .acts
                .extend(self.starts[node].iter().map(|&line| Act::Line(line)));

            if graph.instruction(node).flow == Flow::Call {
                stretch
                    .acts
                    .extend(self.resumed_line(node).map(Act::Resume));
                stretch.acts.push(Act::Call {
                    line: self.deciding_line(node),
                    keeps_result: self.targets.keeps_result(graph, node),
                });
            } else if let Some(transfer) = self.transfer_at(node) {
                let is_origin = matches!(transfer, Transfer::Constant(..) | Transfer::Compute(_));
                let line = is_origin.then(|| self.deciding_line(node)).flatten();
                stretch.acts.push(Act::Transfer(transfer, line));
            }

            let condition = self
                .code_of(node)
                .and_then(|code| self.binary.arch.condition_use(code));
            stretch.acts.extend(condition.map(Act::Condition));
        }

        // A trap in the middle of a stretch is a conditional one, as ppc64le has.
        let last = nodes.end - 1;
        let is_trap = |node| graph.instruction(node).kprobe_hazard == Some(Hazard::Trap);
        stretch.has_trap = is_trap(nodes.start) || is_trap(last);

        if stretch.next.len() + usize::from(stretch.may_leave) > 1 {
            stretch.acts.push(Act::Branch(self.deciding_line(last)));
        }
        if stretch.may_leave && !self.targets.is_return(graph, last) {
            if stretch.next.is_empty() {
                stretch
                    .acts
                    .extend(self.resumed_line(last).map(Act::Resume));
            }
            stretch.acts.push(Act::TailCall(self.deciding_line(last)));
        }
    }

    fn find_starts(&mut self, block: Range<usize>) {
        let graph = &self.chart.graph;

        match self.rule {
            Rule::Offsets => {
                // The branches within an atomic sequence take no probe, and are of no interest.
                let mut nodes = block.filter(|&node| !graph.instruction(node).in_atomic_sequence);
                if let Some(node) = nodes.find(|&node| !self.chart.nodes[node].is_retry) {
                    self.starts[node] = Vec::from_iter(self.offset_id(node));
                }
            }
            Rule::Instructions => {
                for node in block {
                    self.starts[node] = Vec::from_iter(self.own_line(node));
                }
            }
            Rule::Markers => {
                for node in block {
                    self.starts[node] = self.markers_at(node);
                }
            }
            Rule::Effects => {
                let nodes = Vec::from_iter(block);
                for run in nodes.split_inclusive(|&node| graph.instruction(node).flow == Flow::Call)
                {
                    self.start_lines_at_effects(run);
                }
            }
        }
    }

    /// The lines of the statements that start at a node.
    fn markers_at(&mut self, node: usize) -> Vec<LineId> {
        let address = self.chart.graph.address(node);
        let end = address.plus(self.chart.graph.instruction(node).length.into());
        let first = self.rows.partition_point(|row| row.address < address);

        let rows = self.rows[first..]
            .iter()
            .take_while(|row| row.address < end);
        let statements = rows.filter(|row| row.is_statement);
        let lines = Vec::from_iter(statements.filter_map(|row| row.line.clone()));
        lines.iter().map(|line| self.line_id(line)).collect()
    }

    /// Starts each line of some straight code at its last store, call or branch, since those keep
    /// the order of the source. A line that has none starts at its first instruction.
    fn start_lines_at_effects(&mut self, nodes: &[usize]) {
        let mut places = FxHashMap::default();

        for &node in nodes {
            let instruction = self.chart.graph.instruction(node);
            let has_effect = instruction.work == Work::Store || instruction.flow != Flow::Next;

            if instruction.content == Content::Code
                && let Some(line) = self.own_line(node)
                && (has_effect || !places.contains_key(&line))
            {
                places.insert(line, node);
            }
        }

        for (line, node) in places {
            self.starts[node].push(line);
        }
    }

    /// The index of the row that an instruction belongs to.
    fn row_of(&self, node: usize) -> Option<usize> {
        let address = self.chart.graph.address(node);
        self.rows
            .partition_point(|row| row.address <= address)
            .checked_sub(1)
    }

    fn own_line(&mut self, node: usize) -> Option<LineId> {
        let line = self.rows[self.row_of(node)?].line.clone()?;
        Some(self.line_id(&line))
    }

    /// The line of a call. GCC has no marker for the way back to it from an inlined argument.
    fn resumed_line(&mut self, node: usize) -> Option<LineId> {
        (self.rule == Rule::Markers).then(|| self.own_line(node))?
    }

    /// The line to name if an instruction turns out to have chosen an error. A test is often in a
    /// helper from a header, such as `IS_ERR()`, so this is the innermost line of the inline stack
    /// that is in the real function's own file.
    fn deciding_line(&mut self, node: usize) -> Option<LineId> {
        if self.rule == Rule::Offsets {
            return self.offset_id(node);
        }

        let row = self.row_of(node)?;
        if let Some(&known) = self.deciding.get(&row) {
            return known;
        }

        let frames = self
            .binary
            .dwarf()
            .ok()?
            .source_frames(self.chart.graph.address(node));
        let lines = Vec::from_iter(frames.into_iter().filter_map(|frame| frame.line));
        let own_file = lines.last().map(|outermost| &outermost.file);
        let line = lines.iter().find(|line| Some(&line.file) == own_file);

        let id = line.map(|line| self.line_id(line));
        self.deciding.insert(row, id);
        id
    }

    fn part_of(&self, node: usize) -> Option<&'d Function<'a>> {
        let address = self.chart.graph.address(node);
        self.parts.iter().find(|part| part.range.contains(&address))
    }

    fn code_of(&self, node: usize) -> Option<&[u8]> {
        let start = self.chart.graph.address(node);
        let end = start.plus(self.chart.graph.instruction(node).length.into());
        self.binary.bytes_in(&(start..end))
    }

    fn transfer_at(&self, node: usize) -> Option<Transfer> {
        let code = self.code_of(node)?;
        self.constant_completed_at(node, code)
            .or_else(|| self.binary.arch.transfer(code))
    }

    /// The constant whose second half a node loads, if only the first half leads to that node.
    fn constant_completed_at(&self, node: usize, code: &[u8]) -> Option<Transfer> {
        let before = node.checked_sub(1)?;
        let first = self.code_of(before)?;
        let constant = self.binary.arch.constant_in_halves(first, code)?;

        let mut ways_in = self.chart.graph.predecessors(node).into_iter();
        ways_in.all(|way| way == before).then_some(constant)
    }

    fn offset_id(&mut self, node: usize) -> Option<LineId> {
        let source = self.part_of(node)?.place(self.chart.graph.address(node));

        Some(match self.ids.get(&source) {
            Some(&id) => id,
            None => self.add(StepLine {
                source,
                ..StepLine::default()
            }),
        })
    }

    fn line_id(&mut self, line: &SourceLine) -> LineId {
        let source = line.to_string();
        if let Some(&id) = self.ids.get(&source) {
            return id;
        }

        let file = self.texts.entry(line.file.clone());
        let file = file.or_insert_with(|| source_text(self.binary, &line.file));
        let index = (line.number as usize).checked_sub(1);
        let text = file.as_ref().and_then(|file| file.get(index?));

        let step = StepLine {
            source,
            inlined: self.inlined.at(line).map(String::from),
            text: text.map(|text| text.trim().into()),
        };
        self.add(step)
    }

    fn add(&mut self, line: StepLine) -> LineId {
        let id = LineId(self.lines.len());
        self.ids.insert(line.source.clone(), id);
        self.lines.push(line);
        id
    }
}

/// The rule for the function that is entered at an address, and that has lines.
fn rule_at(binary: &Binary<'_>, entry: LinkAddress) -> Rule {
    match binary.optimiser_at(entry) {
        Some(Compiler::Gcc) => Rule::Markers,
        Some(_) => Rule::Effects,
        None if binary.is_go_code(entry) => Rule::Effects,
        None => Rule::Instructions,
    }
}
