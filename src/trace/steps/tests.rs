use proptest::prelude::*;

use super::*;
use crate::arch::{ConditionUse, Flow, Holder, Transfer};
use crate::binary::sketch::{NEXT, RETURN, branch, jump};
use crate::probe::steps::{StepPlan, sketch_plan, sketch_plan_with_setjmp};

const EINVAL: u16 = 22;
const SAVED: Holder = Holder::Register(3);

fn sighting(node: usize, position: i64) -> Sighting {
    Sighting {
        mark: LinkAddress(node as u64),
        position,
        callee: None,
    }
}

/// The call that runs these instructions of a sketch.
fn call_of(plan: &StepPlan, walk: &[usize], errno: Option<u16>) -> Call {
    let sightings = Vec::from_iter(walk.iter().map(|&node| sighting(node, 0)));

    let mut call = Call {
        errno,
        ..Call::default()
    };
    add_steps(&mut call, &plan.map, &sightings, true, MAX_STEPS);
    call
}

fn lines_of(call: &Call) -> Vec<usize> {
    let steps = call.steps.iter().flatten();
    steps.map(|step| step.source.parse().unwrap()).collect()
}

/// A function, with the edges of its jump labels and its tables.
#[derive(Debug)]
struct Sketch {
    flows: Vec<Flow>,
    hidden: Vec<(usize, usize)>,
}

impl Sketch {
    fn new(shapes: &[(u8, usize, usize)]) -> Self {
        let length = shapes.len() + 1;
        let mut flows = Vec::new();
        let mut hidden = Vec::new();

        for (node, &(kind, first, second)) in shapes.iter().enumerate() {
            let targets = [first % length, second % length];
            let (flow, hidden_count) = match kind {
                0..3 => (branch(targets[0] as i32), 0),
                3 => (jump(targets[0] as i32), 0),
                4 => (Flow::Return { conditional: true }, 0),
                5 => (Flow::Switch, 2),
                6 => (NEXT, 1),
                7 => (Flow::Call, 0),
                _ => (NEXT, 0),
            };
            flows.push(flow);
            hidden.extend(targets[..hidden_count].iter().map(|&to| (node, to)));
        }

        flows.push(RETURN);
        Self { flows, hidden }
    }

    /// Runs it, with `turns` for its choices. Returns `None` if they run out before it returns.
    fn walk(&self, turns: &[usize]) -> Option<Vec<usize>> {
        let mut walk = vec![0];

        for turn in turns {
            let node = *walk.last()?;
            let hidden = self.hidden.iter().filter(|edge| edge.0 == node);
            let mut ways = Vec::from_iter(hidden.map(|edge| Some(edge.1)));
            match self.flows[node] {
                Flow::Jump { target, .. } => ways.push(Some(target as usize)),
                Flow::Return { .. } => ways.push(None),
                _ => {}
            }
            if self.flows[node].falls_through() {
                ways.push(Some(node + 1));
            }

            match ways[turn % ways.len()] {
                Some(next) => walk.push(next),
                None => return Some(walk),
            }
        }

        None
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_walk_is_recovered_unless_it_is_said_to_have_a_gap(
        shapes in prop::collection::vec((0..12_u8, 0..64_usize, 0..64_usize), 1..40),
        marked in prop::collection::vec(0..40_usize, 0..4),
        refused in prop::collection::vec(0..40_usize, 0..12),
        turns in prop::collection::vec(0..6_usize, 150),
    ) {
        let sketch = Sketch::new(&shapes);
        let Some(walk) = sketch.walk(&turns) else {
            return Ok(());
        };
        let mut lines = walk.clone();
        lines.dedup();

        let plan = sketch_plan(&sketch.flows, &sketch.hidden, &marked, &[]);
        let call = call_of(&plan, &walk, None);
        prop_assert_eq!(&lines_of(&call), &lines);
        prop_assert_eq!(call.unseen, []);

        let plan = sketch_plan(&sketch.flows, &sketch.hidden, &marked, &refused);
        let call = call_of(&plan, &walk, None);
        prop_assert!(plan.marks.iter().all(|mark| !refused.contains(&(mark.0 as usize))));
        if call.unseen.is_empty() {
            prop_assert_eq!(lines_of(&call), lines);
        } else {
            let mut ran = lines.iter();
            prop_assert!(lines_of(&call).iter().all(|line| ran.any(|ran| ran == line)));
            prop_assert_eq!(call.unseen, [Unseen::StepsRefused("refused".into())]);
        }
    }
}

#[test]
fn each_branch_of_a_long_function_costs_about_one_mark() {
    const BRANCHES: i32 = 2000;
    let skips = (0..BRANCHES).flat_map(|index| [branch(2 * index + 2), NEXT]);
    let flows = Vec::from_iter(skips.chain([RETURN]));

    // The limit on the work leaves a mark too many now and then.
    let marks = sketch_plan(&flows, &[], &[], &[]).marks.len() as i32;
    assert!(
        (BRANCHES..BRANCHES + BRANCHES / 100).contains(&marks),
        "{marks}"
    );

    assert_eq!(
        sketch_plan(&[NEXT, Flow::Call, RETURN], &[], &[], &[]).marks,
        []
    );
}

#[test]
fn the_mark_of_a_call_serves_its_branch_too() {
    let flows = [branch(3), Flow::Call, jump(4), NEXT, RETURN];

    assert_eq!(sketch_plan(&flows, &[], &[], &[]).marks, [LinkAddress(3)]);
    assert_eq!(sketch_plan(&flows, &[], &[1], &[]).marks, []);
}

#[test]
fn marks_that_fit_no_path_end_the_steps() {
    let plan = sketch_plan(&[NEXT, branch(3), NEXT, RETURN], &[], &[], &[]);
    let call = call_of(&plan, &[2, 2], None);

    assert_eq!(lines_of(&call), [0, 1, 2]);
    assert_eq!(call.unseen, [Unseen::Lost]);
}

#[test]
fn the_way_to_a_landing_pad_is_not_made_up() {
    let plan = sketch_plan(&[Flow::Call, NEXT, RETURN, NEXT, jump(2)], &[], &[], &[]);
    let call = call_of(&plan, &[0, 3, 4, 2], None);

    assert_eq!(lines_of(&call), [3, 4, 2]);
    assert!(matches!(call.unseen[..], [Unseen::Inexact(_)]));
}

#[test]
fn the_marks_of_a_recursive_call_are_not_its_callers() {
    // As on ppc64le, the inner call starts and may end with the stack pointer of the outer's body.
    let flows = [branch(4), Flow::Call, branch(4), NEXT, RETURN];
    let mut plan = sketch_plan(&flows, &[], &[0, 2, 3, 4], &[]);
    plan.map.entry_mark = Some(LinkAddress(0));
    plan.map.frameless.insert(LinkAddress(4));

    let passed = [
        (0, 64),
        (0, 32),
        (0, 0),
        (4, 0),
        (2, 0),
        (3, 0),
        (4, 32),
        (2, 32),
        (4, 64),
    ];
    let sightings = passed.map(|(node, position)| sighting(node, position));
    let mut call = Call::default();
    add_steps(&mut call, &plan.map, &sightings, true, MAX_STEPS);

    assert_eq!(lines_of(&call), [0, 1, 2, 4]);
    assert_eq!(call.unseen, []);
}

#[test]
fn a_mark_that_may_be_an_inner_calls_is_said_to_be_in_doubt() {
    let mut plan = sketch_plan(&[branch(2), Flow::Call, RETURN], &[], &[0, 2], &[]);
    plan.map.entry_mark = Some(LinkAddress(0));
    plan.map.unknown_frames.insert(LinkAddress(2));

    let passed = [(0, 64), (0, 32), (2, 32), (2, 64)];
    let sightings = passed.map(|(node, position)| sighting(node, position));
    let mut call = Call::default();
    add_steps(&mut call, &plan.map, &sightings, true, MAX_STEPS);

    assert!(call.unseen.contains(&Unseen::Inexact(UNKNOWN_FRAME.into())));
}

#[test]
fn an_empty_case_of_an_unread_table_is_not_taken_for_the_default() {
    // Node 2 is a case, 4 is the default, and 5 follows the switch.
    let flows = [
        branch(4),
        Flow::Switch,
        Flow::Call,
        jump(5),
        NEXT,
        Flow::Call,
        RETURN,
    ];
    let call = call_of(&sketch_plan(&flows, &[], &[2, 5], &[]), &[0, 1, 5, 6], None);

    assert_eq!(lines_of(&call), [0, 1, 5, 6]);
    assert!(matches!(call.unseen[..], [Unseen::Inexact(_)]));
}

#[test]
fn the_arm_that_longjmp_leads_to_is_shown() {
    let flows = [
        Flow::Call,
        branch(5),
        Flow::Call,
        NEXT,
        jump(6),
        NEXT,
        RETURN,
    ];
    let call = call_of(
        &sketch_plan_with_setjmp(&flows, 0),
        &[0, 1, 2, 1, 5, 6],
        None,
    );

    assert_eq!(lines_of(&call), [0, 1, 5, 6]);
    assert!(matches!(
        call.unseen[..],
        [Unseen::Inexact(_), Unseen::Inexact(_)]
    ));
}

#[test]
fn steps_end_where_there_is_no_more_room() {
    let plan = sketch_plan(&[NEXT, NEXT, RETURN], &[], &[], &[]);
    let mut call = Call::default();
    add_steps(&mut call, &plan.map, &[], true, 2);

    assert_eq!(lines_of(&call), [0, 1]);
    assert_eq!(call.unseen, [Unseen::TooLong]);
}

/// The line that chose EINVAL on a walk through some code.
fn chosen(code: &[(Flow, Option<Transfer>)], walk: &[usize]) -> Option<usize> {
    chosen_in(&plan_of(code), walk)
}

fn plan_of(code: &[(Flow, Option<Transfer>)]) -> StepPlan {
    let flows = Vec::from_iter(code.iter().map(|each| each.0));
    let mut plan = sketch_plan(&flows, &[], &[], &[]);

    for stretch in &mut plan.map.stretches {
        let lines = Vec::from_iter(stretch.lines());
        stretch.acts.clear();

        for line in lines {
            let (flow, transfer) = code[line.0];
            stretch.acts.push(Act::Line(line));
            stretch
                .acts
                .extend(transfer.map(|each| Act::Transfer(each, Some(line))));
            match flow {
                Flow::Call => stretch.acts.push(Act::Call {
                    line: Some(line),
                    keeps_result: false,
                }),
                Flow::Jump { .. } if flow.falls_through() => {
                    stretch.acts.push(Act::Branch(Some(line)));
                }
                _ => {}
            }
        }
    }

    plan
}

fn chosen_in(plan: &StepPlan, walk: &[usize]) -> Option<usize> {
    let steps = call_of(plan, walk, Some(EINVAL)).steps?;
    let step = steps.iter().find(|step| step.is_last_branch)?;
    step.source.parse().ok()
}

fn load(to: Holder, value: i32) -> (Flow, Option<Transfer>) {
    (NEXT, Some(Transfer::Constant(to, value)))
}

fn copy(from: Holder, to: Holder) -> (Flow, Option<Transfer>) {
    (NEXT, Some(Transfer::Copy { from, to }))
}

#[test]
fn a_branch_in_the_clean_up_does_not_choose_the_error() {
    let code = [
        load(SAVED, -22),
        (branch(4), None),
        (branch(4), None),
        load(SAVED, 0),
        (branch(6), None),
        (Flow::Call, None),
        copy(SAVED, Holder::Result),
        (RETURN, None),
    ];

    assert_eq!(chosen(&code, &[0, 1, 4, 5, 6, 7]), Some(1));
    assert_eq!(chosen(&code, &[0, 1, 2, 4, 6, 7]), Some(2));
}

#[test]
fn a_clean_up_before_the_constant_does_not_choose_it_either() {
    let code = [
        (branch(5), None),
        (branch(3), None),
        (Flow::Call, None),
        load(Holder::Result, -22),
        (RETURN, None),
        load(Holder::Result, 0),
        (RETURN, None),
    ];

    assert_eq!(chosen(&code, &[0, 1, 2, 3, 4]), Some(0));
}

#[test]
fn an_error_that_is_only_passed_on_was_chosen_by_its_call_or_its_select() {
    let compare = Some(Transfer::Compare(Holder::Result));
    let select = (NEXT, Some(Transfer::Compute(Holder::Result)));

    for origin in [(Flow::Call, None), select] {
        let code = [
            origin,
            copy(Holder::Result, SAVED),
            (branch(4), compare),
            load(SAVED, 0),
            copy(SAVED, Holder::Result),
            (RETURN, None),
        ];
        assert_eq!(chosen(&code, &[0, 1, 2, 4, 5]), Some(0));
    }
}

#[test]
fn a_function_without_branches_has_no_last_branch() {
    for origin in [load(Holder::Result, -22), (Flow::Call, None)] {
        assert_eq!(chosen(&[origin, (RETURN, None)], &[0, 1]), None);
    }
}

#[test]
fn a_branch_tests_the_error_only_in_the_field_that_has_it() {
    let code = [
        (Flow::Call, None),
        (branch(3), None),
        load(Holder::Result, 0),
        (RETURN, None),
    ];

    for (tested, line) in [(4, 0), (0, 1)] {
        let uses = [
            ConditionUse::Write {
                field: 4,
                compared: Some(Holder::Result),
            },
            ConditionUse::Read { field: tested },
        ];
        let mut plan = plan_of(&code);
        let acts = &mut plan.map.stretches[0].acts;
        let branch = acts.len() - 1;
        acts.splice(branch..branch, uses.map(Act::Condition));

        assert_eq!(chosen_in(&plan, &[0, 1, 3]), Some(line));
    }
}

#[test]
fn a_callees_error_counts_only_if_it_is_what_is_returned() {
    let code = [
        (Flow::Call, None),
        (branch(3), None),
        load(Holder::Result, -22),
        (RETURN, None),
    ];
    let mut plan = plan_of(&code);
    plan.map.stretches[0].is_marked = true;
    plan.map.marks.insert(LinkAddress(0), 0);

    let source = |walk: &[usize]| {
        let mut sightings = Vec::from_iter(walk.iter().map(|&node| sighting(node, 0)));
        sightings[0].callee = Some(0);

        let mut call = Call {
            errno: Some(EINVAL),
            ..Call::default()
        };
        call.calls.push(call.clone());
        add_steps(&mut call, &plan.map, &sightings, true, MAX_STEPS);
        call.error_source
    };

    assert_eq!(source(&[0, 1, 2, 3]), Some(ErrorSource::Own));
    assert_eq!(source(&[0, 1, 3]), Some(ErrorSource::Callee(0)));
}
