//! Picks the addresses that fire exactly once for each execution of a line, or call of a function.
//! Where the optimiser has left no such addresses, or none that can be shown to be so, it says why.
//!
//! ```c
//! for (i = 0; i < n; i++)
//!         sum += a[i];            /* line 3 */
//! ```
//!
//! Without optimisation, line 3 is one run of instructions, and a probe on the first counts `n`
//! hits. With it, the line may be copied, so that each copy needs a probe. Or it may become
//!
//! ```text
//! 1:      paddd  (%rax), %xmm0    # line 3, for four values of i at once
//!         add    $16, %rax
//!         cmp    %rdx, %rax
//!         jne    1b
//! ```
//!
//! and then no address runs `n` times. The debug info does not record what the optimiser did. We
//! infer it from the line table, the flow graph and the instructions, which a [`Body`] joins. Each
//! compiler leaves different traces, so each has its own rules:
//!
//! | File | Subject |
//! |---|---|
//! | `markers.rs`, `frontiers.rs` | Lines in GCC's code |
//! | `instructions.rs` | Lines and inlined copies in LLVM's code, and lines in Go's |
//! | `calls.rs` | The entries of inlined copies |
//! | `threading.rs` | Entries that jump threading skips or repeats |
//! | `recursion.rs` | Tail recursion that has become a loop |
//! | `folding.rs` | Functions that share their code |
//!
//! The rules are heuristics, so each [`Cause`] is a warning and never a refusal. The assembly in
//! these files is a sketch of what the compilers make, in x86-64's syntax.

mod calls;
mod cause;
mod folding;
mod frontiers;
mod instructions;
mod markers;
mod recursion;
mod threading;

use std::cell::LazyCell;
use std::ops::Range;

pub(super) use calls::{Calls, InlinedEntries};
pub(super) use cause::Cause;
pub(super) use folding::folded_with;

use crate::arch::{Flow, Work};
use crate::base::address::LinkAddress;
use crate::binary::{Binary, FlowGraph, Function};
use crate::debuginfo::dwarf::{LineRow, SourceFile, View};
use crate::lang::{Compiler, Piece, clang};
use crate::probe::resolve::source::source_text;

/// A point in the line table. Several statements may start at one address, and the view tells them
/// apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Statement {
    pub(super) address: LinkAddress,
    pub(super) view: View,
}

/// The places at which a line or an inlined copy starts, and why they may not be exact.
#[derive(Default)]
pub(super) struct Starts {
    pub(super) places: Vec<Statement>,
    pub(super) doubt: Option<Cause>,
}

/// One line's share of one instance of a function: the real function, or an inlined copy.
pub(super) struct LineInstance {
    /// The line's `is_stmt` rows in this instance.
    pub(super) statements: Vec<Statement>,
    /// All of the instance's code. It is empty where that is not known.
    pub(super) ranges: Vec<Range<LinkAddress>>,
}

/// A row of the line table, with its node in the flow graph.
#[derive(Clone, Copy)]
struct Row {
    node: usize,
    row: LineRow,
}

/// One real function, with its flow graph and its line table.
///
/// The line table is seen from one source file: a row of any other file has no line. Instructions
/// are named by their `node` in the graph, and rows by their index in `rows`.
pub(super) struct Body {
    graph: FlowGraph,
    /// In the order of their nodes.
    rows: Vec<Row>,
    /// The indexes of the rows, in the order of their lines.
    rows_by_line: Vec<usize>,
    /// The nodes that work on vectors, in order.
    vectors: Vec<usize>,
    /// The nodes that pick a value without a branch, such as `cmov` and `isel`, in order.
    selects: Vec<usize>,
    /// This is `None` for unoptimised code, in which each line is where the source has it.
    optimiser: Option<Compiler>,
    /// The nodes that call `memset` or the like, where the source has no such call.
    loop_idioms: Vec<usize>,
    /// The nodes that call a `.part` that GCC has split off a function.
    part_calls: Vec<usize>,
}

impl Body {
    /// Returns `None` if the binary has no DWARF.
    pub(super) fn new<'a>(
        binary: &Binary<'a>,
        function: &Function<'a>,
        file: &SourceFile,
    ) -> Option<Self> {
        let dwarf = binary.dwarf().ok()?;
        let parts = binary.parts_of(function);
        let rows = parts
            .iter()
            .flat_map(|part| dwarf.rows_in(&part.range, file));

        let optimiser = binary.optimiser_at(parts.first()?.range.start);

        let mut body = Self::from_graph(binary.graph(&parts), rows, optimiser);
        match optimiser {
            Some(Compiler::Llvm) => body.loop_idioms = body.find_loop_idioms(binary, file),
            Some(Compiler::Gcc) => body.part_calls = body.find_part_calls(binary),
            _ => {}
        }
        Some(body)
    }

    fn from_graph(
        graph: FlowGraph,
        line_table: impl IntoIterator<Item = LineRow>,
        optimiser: Option<Compiler>,
    ) -> Self {
        let mut rows = Vec::new();
        for row in line_table {
            if let Some(node) = graph.index_at(row.address) {
                rows.push(Row { node, row });
            }
        }

        let mut rows_by_line: Vec<_> = (0..rows.len()).collect();
        rows_by_line.sort_by_key(|&index| rows[index].row.line);

        let nodes_doing = |work| {
            (0..graph.len())
                .filter(|&node| graph.instruction(node).work == work)
                .collect()
        };

        Self {
            vectors: nodes_doing(Work::Vector),
            selects: nodes_doing(Work::Select),
            graph,
            rows,
            rows_by_line,
            optimiser,
            loop_idioms: Vec::new(),
            part_calls: Vec::new(),
        }
    }

    /// The name of the function that a node calls, or tail-calls.
    fn callee_at<'a>(&self, binary: &Binary<'a>, node: usize) -> Option<&'a str> {
        let instruction = self.graph.instruction(node);
        if instruction.work == Work::Store || !self.has_effect(node) {
            return None;
        }

        binary.callee_name(&binary.function_at(self.graph.address(node))?, instruction)
    }

    fn find_part_calls(&self, binary: &Binary<'_>) -> Vec<usize> {
        let calls_part = |&node: &usize| {
            self.callee_at(binary, node)
                .is_some_and(|name| Piece::of(name) == Piece::Part)
        };

        (0..self.graph.len()).filter(calls_part).collect()
    }

    /// LLVM turns a loop that fills or copies memory into a call. That looks the same as a call
    /// that the programmer wrote, so the source line decides, if it is at hand.
    fn find_loop_idioms(&self, binary: &Binary<'_>, file: &SourceFile) -> Vec<usize> {
        let source = LazyCell::new(|| source_text(binary, file));
        let source_line_of = |node: usize| {
            let index = self.line_of(node)?.checked_sub(1)?;
            source.as_ref()?.get(index as usize)
        };

        let mut idioms = Vec::new();
        for node in 0..self.graph.len() {
            if let Some(callee) = self.callee_at(binary, node)
                && clang::LOOP_IDIOMS.contains(&callee)
                && !source_line_of(node).is_some_and(|line| line.contains(callee))
            {
                idioms.push(node);
            }
        }

        idioms
    }

    /// Where a line starts. `first_line` is the line on which its function is declared.
    pub(super) fn line_starts(
        &self,
        line: u32,
        first_line: u32,
        instances: &[LineInstance],
    ) -> Starts {
        if self.optimiser == Some(Compiler::Gcc) {
            let mut starts = self.gcc_line_starts(line, first_line);
            if starts.doubt.is_none() && self.is_line_threaded(instances) {
                starts.doubt = Some(Cause::Threaded);
            }
            return starts;
        }

        let mut starts = Starts::default();
        for instance in instances {
            let own = match self.optimiser {
                Some(Compiler::Llvm) => self.llvm_line_starts(line, instance),
                Some(_) => self.go_line_starts(line, instance),
                None => Starts {
                    places: self.first_reached(&instance.statements),
                    doubt: None,
                },
            };
            starts.places.extend(own.places);
            starts.doubt = starts.doubt.or(own.doubt);
        }

        starts
    }

    /// The statement that control reaches first, in each copy of a line. If the graph does not
    /// settle that, it is the first statement in the code, which is what debuggers pick.
    fn first_reached(&self, statements: &[Statement]) -> Vec<Statement> {
        // Sort by node and not by address, since a cold part may lie below its function.
        let mut distinct = statements.to_vec();
        distinct.sort_by_key(|statement| (self.graph.index_at(statement.address), statement.view));
        distinct.dedup_by_key(|statement| statement.address);
        if distinct.len() < 2 {
            return distinct;
        }

        let addresses: Vec<_> = distinct.iter().map(|statement| statement.address).collect();
        let first = self.graph.first_reached(&addresses);
        distinct.retain(|statement| first.contains(&statement.address));
        distinct
    }

    /// The nodes of the code in some ranges of addresses.
    fn nodes_in(&self, ranges: &[Range<LinkAddress>]) -> Vec<usize> {
        let graph = &self.graph;
        let mut nodes = Vec::new();

        for range in ranges {
            let Some(first) = graph.index_at(range.start) else {
                continue;
            };
            let in_range = (first..graph.len()).take_while(|&node| graph.address(node) < range.end);
            nodes.extend(in_range.filter(|&node| graph.instruction(node).content.is_code()));
        }

        nodes
    }

    /// The indexes of the rows that start at a node.
    fn rows_at(&self, node: usize) -> Range<usize> {
        let start = self.rows.partition_point(|row| row.node < node);
        let end = self.rows.partition_point(|row| row.node <= node);
        start..end
    }

    /// The row that an instruction belongs to, which is the last one at or before it.
    fn row_of(&self, node: usize) -> Option<&LineRow> {
        let index = self.rows_at(node).end.checked_sub(1)?;
        Some(&self.rows[index].row)
    }

    /// The line that an instruction belongs to, if that is in this body's source file.
    fn line_of(&self, node: usize) -> Option<u32> {
        self.row_of(node)?.line
    }

    /// The indexes of a line's rows, in order.
    fn rows_of_line(&self, line: u32) -> impl Iterator<Item = usize> {
        let line_of_row = |index: usize| self.rows[index].row.line;
        let first = self
            .rows_by_line
            .partition_point(|&index| line_of_row(index) < Some(line));

        self.rows_by_line[first..]
            .iter()
            .copied()
            .take_while(move |&index| line_of_row(index) == Some(line))
    }

    fn vectors_in(&self, nodes: &Range<usize>) -> &[usize] {
        within(&self.vectors, nodes)
    }

    fn has_select(&self, nodes: &Range<usize>) -> bool {
        !within(&self.selects, nodes).is_empty()
    }

    fn is_in_loop(&self, node: usize) -> bool {
        self.graph.loop_of(node).is_some()
    }

    /// Whether an instruction is a store or a call. The compiler can neither run those
    /// speculatively nor leave them out, so they run exactly as often as in the source.
    fn has_effect(&self, node: usize) -> bool {
        let instruction = self.graph.instruction(node);
        instruction.work == Work::Store || instruction.flow == Flow::Call || self.is_tail_call(node)
    }

    /// Whether an instruction is a jump that leads nowhere inside the function.
    fn is_tail_call(&self, node: usize) -> bool {
        match self.graph.instruction(node).flow {
            Flow::Jump {
                conditional: false, ..
            }
            | Flow::IndirectJump { .. } => self.graph.successors(node).is_empty(),
            _ => false,
        }
    }
}

/// The part of a sorted list of nodes that lies in a range.
fn within<'n>(sorted: &'n [usize], nodes: &Range<usize>) -> &'n [usize] {
    let start = sorted.partition_point(|&node| node < nodes.start);
    let end = sorted.partition_point(|&node| node < nodes.end);
    &sorted[start..end]
}

#[cfg(test)]
mod tests;
