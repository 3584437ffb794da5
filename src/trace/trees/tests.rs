//! The stage, on made-up marks. Function `n` is named by the `n`th letter, and `a` is the root.

mod doubts;

use super::cost::TooHot;
use super::growing::MAX_SIZE;
use super::*;
use crate::base::address::LinkAddress;
use crate::base::architecture::Architecture;
use crate::event::{
    AttachPoint, Closed, Fetch, Mark, MarkId, MarkedCall, MarkedCallee, Mechanism, ResultKind,
    ResultType, TreeFunction,
};
use crate::tracefs::Interrupts;

const A: FunctionId = 0;
const B: FunctionId = 1;
const C: FunctionId = 2;

/// The mark on the entry of `a`.
const ENTRY: MarkId = 0;
/// The stack pointer there.
const TOP: i64 = 100_000;
/// How far the program is from its link-time addresses.
const BIAS: u64 = 0x5000;
/// Where another file is loaded, all of whose functions are named `far`.
const FAR: u64 = 0x7000_0000;

/// The marks of one call: on its instruction, and after it.
#[derive(Clone, Copy)]
struct Site {
    call: MarkId,
    back: MarkId,
}

fn event() -> EventName {
    EventName {
        group: "probe".into(),
        name: "a".into(),
    }
}

fn start_of(function: FunctionId) -> u64 {
    0x100 * (function as u64 + 1)
}

fn plan(machine: &str, mechanism: Mechanism, depth: usize) -> MarkPlan {
    let function = |(id, name): (FunctionId, &str)| TreeFunction {
        name: name.into(),
        start: Some(LinkAddress(start_of(id))),
        result: Some(ResultType {
            size: 4,
            kind: ResultKind::Signed,
            is_kernel: true,
        }),
        ..TreeFunction::default()
    };
    let mut plan = MarkPlan {
        arch: Architecture(crate::arch::by_name(machine).unwrap()),
        mechanism,
        depth,
        wants_steps: false,
        marks: Vec::new(),
        functions: (0..).zip(["a", "b", "c"]).map(function).collect(),
        calls: Vec::new(),
    };

    plan.functions[A].root_of.push(event());
    plan.functions[C].is_leaf = true;
    add_mark(&mut plan, A).is_entry = true;
    plan
}

fn program(depth: usize) -> MarkPlan {
    plan("x86_64", Mechanism::Uprobe, depth)
}

fn add_mark(plan: &mut MarkPlan, function: FunctionId) -> &mut Mark {
    let address = LinkAddress(start_of(function) + plan.marks.len() as u64);
    plan.marks.push(Mark {
        place: AttachPoint::File {
            path: "/program".into(),
            offset: crate::FileOffset(address.0),
            address,
            semaphore: None,
        },
        address,
        label: String::new(),
        function,
        is_entry: false,
        returns: None,
        is_past_frame: false,
        calls: None,
        condition: None,
        calls_otherwise: None,
        frame_size: 0,
        goroutine: None,
    });
    plan.marks.last_mut().unwrap()
}

fn add_site(plan: &mut MarkPlan, caller: FunctionId, callee: MarkedCallee, is_tail: bool) -> Site {
    let id = plan.calls.len();
    plan.calls.push(MarkedCall {
        callee,
        is_tail,
        called_at: String::new(),
        unseen_return: None,
    });

    let call = plan.marks.len();
    add_mark(plan, caller).calls = Some(id);
    add_mark(plan, caller).returns = Some(id).filter(|_| !is_tail);
    Site {
        call,
        back: call + 1,
    }
}

fn add_call(plan: &mut MarkPlan, caller: FunctionId, callee: FunctionId) -> Site {
    add_site(plan, caller, MarkedCallee::Function(callee), false)
}

/// A trace in which each mark comes 10 ns after the last.
struct Scene {
    trees: Trees,
    /// The latest record. A test may change it, for all later ones.
    record: MarkRecord,
}

impl Scene {
    /// Starts with the root's entry.
    fn new(plan: MarkPlan) -> Self {
        let mut scene = Self {
            trees: Trees::new(vec![Arc::new(plan)]),
            record: MarkRecord {
                plan: 0,
                mark: ENTRY,
                time: 0,
                thread: 1,
                strand: Strand::Thread(1),
                interrupts: Interrupts::default(),
                position: TOP,
                address: RuntimeAddress(0),
                result: 0,
                target: RuntimeAddress(0),
                tested: 0,
            },
        };
        scene.fire(ENTRY, 0, 0);
        scene
    }

    /// Fires a mark so many bytes below the root's entry.
    fn fire(&mut self, mark: MarkId, below: i64, result: i64) {
        let address = self.trees.plans[0].marks[mark].address;

        self.record.time += 10;
        self.record.mark = mark;
        self.record.position = TOP - below;
        self.record.address = RuntimeAddress(address.0 + BIAS);
        self.record.result = result as u64;
        self.trees.take_mark(&self.record, |is_kernel, address| {
            Some(Named {
                name: "far".into(),
                file: Some("other".into()),
                address: (!is_kernel).then_some(LinkAddress(address.0 % FAR)),
            })
        });
    }

    fn call(&mut self, site: Site, below: i64, result: i64) {
        self.fire(site.call, below, 0);
        self.fire(site.back, below, result);
    }

    fn root_call(&self, below: i64, result: i64) -> RootCall {
        RootCall {
            strand: self.record.strand,
            position: TOP - below,
            began: 10,
            result: result as u64,
            has_moved: false,
        }
    }

    fn end(&mut self, below: i64, result: i64) -> Call {
        let mut hit = Hit::blank(event(), std::iter::empty());
        hit.time = Duration::from_nanos(self.record.time + 10);

        let ended = self.root_call(below, result);
        self.trees.complete(&mut hit, Some(ended));
        *hit.call.unwrap()
    }
}

/// Writes a call as `name=result[unseen](callees)`.
fn outline(call: &Call) -> String {
    let mut text = call.function.clone();
    if let Some(result) = &call.retval {
        text += &format!("={result}");
    }
    if !call.unseen.is_empty() {
        text += &format!("{:?}", call.unseen);
    }
    if !call.calls.is_empty() {
        let callees: Vec<_> = call.calls.iter().map(outline).collect();
        text += &format!("({})", callees.join(" "));
    }
    text
}

#[test]
fn calls_nest_with_their_times_and_results() {
    let mut plan = program(3);
    let (ab, bc) = (add_call(&mut plan, A, B), add_call(&mut plan, B, C));

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 8, 0);
    scene.call(bc, 32, -22);
    scene.fire(ab.back, 8, 5);
    let a = scene.end(0, 6);

    assert_eq!(outline(&a), "a=6(b=5(c=-22))");
    let b = &a.calls[0];
    assert_eq!((b.start.as_nanos(), b.latency.as_nanos()), (20, 30));
    assert_eq!((a.probe_hits, a.latency.as_nanos()), (5, 50));
    assert_eq!(a.probe_cost, Some(Duration::from_nanos(10)));
    assert_eq!(b.calls[0].errno, Some(22));
    assert!(scene.trees.groves.is_empty());
}

#[test]
fn an_open_function_shows_no_calls_at_the_last_level_or_below_a_closed_one() {
    for (depth, closed, expected) in [
        (1, None, "a=0(b=1[Depth])"),
        (3, Some(Closed::Hot), "a=0(b=1[Hot])"),
    ] {
        let mut plan = program(depth);
        let caller = if closed.is_some() { A } else { B };
        let (ab, inner) = (add_call(&mut plan, A, B), add_call(&mut plan, caller, C));
        plan.functions[B].closed = closed;

        let mut scene = Scene::new(plan);
        scene.fire(ab.call, 8, 0);
        scene.call(inner, 64, 9);
        scene.fire(ab.back, 8, 1);
        assert_eq!(outline(&scene.end(0, 0)), expected);
    }
}

#[test]
fn each_call_of_a_recursive_root_has_its_own_tree() {
    let mut plan = program(1);
    let aa = add_call(&mut plan, A, A);

    let mut scene = Scene::new(plan);
    scene.fire(aa.call, 8, 0);
    scene.fire(ENTRY, 16, 0);
    scene.fire(aa.call, 24, 0);
    scene.fire(ENTRY, 32, 0);
    assert_eq!(outline(&scene.end(32, 0)), "a=0");
    scene.fire(aa.back, 24, 0);
    assert_eq!(outline(&scene.end(16, 1)), "a=1(a=0[Depth])");
    scene.fire(aa.back, 8, 1);
    assert_eq!(outline(&scene.end(0, 2)), "a=2(a=1[Depth])");
}

#[test]
fn a_tail_call_ends_with_its_caller_even_where_it_has_the_callers_stack_pointer() {
    let mut plan = plan("ppc64le", Mechanism::Uprobe, 3);
    let ab = add_call(&mut plan, A, B);
    let bc = add_site(&mut plan, B, MarkedCallee::Function(C), true);
    let ac = add_site(&mut plan, A, MarkedCallee::Function(C), true);

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 32, 0);
    scene.fire(bc.call, 32, 0);
    scene.fire(ab.back, 32, 7);
    scene.fire(ac.call, 0, 0);
    assert_eq!(outline(&scene.end(0, 8)), "a=8(b=7(c=7) c=8)");
}

#[test]
fn an_exception_ends_calls_without_a_result() {
    let mut plan = program(3);
    let (ab, bc) = (add_call(&mut plan, A, B), add_call(&mut plan, B, C));
    let ac = add_call(&mut plan, A, C);

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 8, 0);
    scene.fire(bc.call, 32, 0);
    scene.call(ac, 8, 3);
    let expected = "a=0(b[NoReturn](c[NoReturn]) c=3)";
    assert_eq!(outline(&scene.end(0, 0)), expected);
}

#[test]
fn an_abandoned_or_unshown_root_leaves_nothing_to_the_next() {
    let mut plan = program(3);
    let ac = add_call(&mut plan, A, C);

    let mut scene = Scene::new(plan);
    scene.call(ac, 8, 1);
    scene.fire(ENTRY, 0, 0);
    scene.call(ac, 8, 2);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(c=2)");

    scene.fire(ENTRY, 0, 0);
    scene.trees.leave_out(&event(), scene.root_call(0, 0));
    assert!(scene.trees.groves.is_empty());
}

#[test]
fn interrupts_and_other_threads_do_not_count() {
    let mut plan = plan("x86_64", Mechanism::Kprobe, 3);
    let ac = add_call(&mut plan, A, C);
    let mut scene = Scene::new(plan);

    scene.record.interrupts.is_soft = true;
    scene.call(ac, 512, 1);
    scene.record.interrupts.is_soft = false;

    // Under int3 a hard interrupt shows only by its stack, which may be on either side.
    scene.call(ac, 50_000, 2);
    scene.call(ac, -50_000, 3);

    scene.record.strand = Strand::Thread(2);
    scene.call(ac, 8, 4);
    scene.record.strand = Strand::Thread(1);

    scene.call(ac, 8, 5);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(c=5)");
}

#[test]
fn a_pointer_shows_its_target_and_opens_one_that_has_marks() {
    let mut plan = program(3);
    let pointer = MarkedCallee::Pointer {
        target: Some(Fetch::Register("ax".into())),
        result: None,
    };
    let through = add_site(&mut plan, A, pointer, false);
    let bc = add_call(&mut plan, B, C);

    let mut scene = Scene::new(plan);
    scene.record.target = RuntimeAddress(start_of(B) + BIAS);
    scene.fire(through.call, 8, 0);
    scene.call(bc, 32, 1);
    scene.fire(through.back, 8, 2);

    scene.record.target = RuntimeAddress(FAR);
    scene.call(through, 8, 3);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(b=2(c=1) far[Pointer])");
}

#[test]
fn a_tree_says_when_it_is_cut_or_has_lost_records() {
    let mut plan = program(3);
    let ac = add_call(&mut plan, A, C);

    let mut scene = Scene::new(plan);
    for _ in 0..MAX_SIZE {
        scene.call(ac, 8, 0);
    }
    let a = scene.end(0, 0);
    assert_eq!(a.calls.len(), MAX_SIZE - 1);
    assert_eq!(a.unseen, [Unseen::TooLong]);

    scene.fire(ENTRY, 0, 0);
    scene.trees.lose_until(Duration::ZERO);
    scene.call(ac, 8, 0);
    assert_eq!(outline(&scene.end(0, 0)), "a[Lost]");
}

#[test]
fn roots_that_never_return_take_bounded_memory() {
    let mut scene = Scene::new(program(3));
    for thread in 0..MAX_TOTAL_SIZE as u32 / 2 {
        scene.record.strand = Strand::Thread(thread);
        scene.fire(ENTRY, 0, 0);
    }

    let most = MAX_TOTAL_SIZE / SIZE_OF_EMPTY_TREE + MARKS_BETWEEN_CHECKS as usize;
    assert!(scene.trees.groves.len() <= most);
    assert_eq!(outline(&scene.end(0, 0)), "a=0");
}

#[test]
fn a_trace_is_too_hot_only_if_it_stays_so_for_others() {
    let start = Instant::now();
    let verdicts = |is_scoped, used_a_second: u64| -> Vec<_> {
        let mut watch = Watch::new(2);
        watch.is_scoped = is_scoped;

        let judge = |second| {
            let reading = Reading {
                time: start + Duration::from_secs(second),
                hits: vec![second, 999_999 * second],
                used: used_a_second * second,
            };
            watch.judge(reading, Some(Duration::from_micros(1)))
        };
        (0..3).map(judge).collect()
    };
    let too_hot = |is_wasted| TooHot {
        hottest: 1,
        hits_a_second: 1_000_000,
        is_wasted,
    };

    assert_eq!(verdicts(true, 0), [None, None, Some(too_hot(true))]);
    assert_eq!(verdicts(false, 900_000)[2], Some(too_hot(false)));
    assert_eq!(verdicts(true, 900_000)[2], None);
}

#[test]
fn a_trace_that_has_lost_records_does_not_blame_other_callers_alone() {
    let too_hot = TooHot {
        hottest: 0,
        hits_a_second: 1,
        is_wasted: true,
    };
    for has_lost in [false, true] {
        let message = too_hot.error("a", has_lost).to_string();
        assert_eq!(message.contains("records were lost"), has_lost);
    }
}
