//! Marks that do not mean what they seem to.

use super::*;

fn pointer() -> MarkedCallee {
    MarkedCallee::Pointer {
        target: Some(Fetch::Register("ax".into())),
        result: None,
    }
}

#[test]
fn an_import_that_passes_no_mark_is_another_files() {
    let mut plan = program(3);
    let ab = add_call(&mut plan, A, B);
    let witness = plan.marks.len();
    add_mark(&mut plan, B);
    plan.functions[B].has_witness = true;
    plan.functions[B].library = Some("/lib/libb.so".into());

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 8, 0);
    scene.fire(witness, 16, 0);
    scene.fire(ab.back, 8, 1);
    scene.call(ab, 8, 2);

    // A preloaded wrapper calls on to the real function.
    scene.fire(ab.call, 8, 0);
    scene.fire(witness, 32, 0);
    scene.fire(ab.back, 8, 3);
    let a = scene.end(0, 0);

    assert_eq!(outline(&a.calls[0]), "b=1");
    assert!(outline(&a.calls[1]).contains("not the one in /lib/libb.so"));
    assert!(outline(&a.calls[2]).contains("not the one in /lib/libb.so"));
}

#[test]
fn a_mark_past_the_frame_does_not_end_the_inner_call_of_a_recursion() {
    let mut plan = plan("ppc64le", Mechanism::Kprobe, 3);
    let (ab, bb) = (add_call(&mut plan, A, B), add_call(&mut plan, B, B));
    plan.marks[bb.back].is_past_frame = true;

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 32, 0);
    scene.fire(bb.call, 64, 0);
    // The inner call has branched round its own call, to the same epilogue.
    scene.fire(bb.back, 64, 99);
    scene.fire(bb.back, 32, 1);
    scene.fire(ab.back, 32, 2);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(b=2(b=1))");
}

#[test]
fn a_call_that_is_seen_before_its_frame_is_made_still_returns() {
    let mut plan = plan("ppc64le", Mechanism::Kprobe, 4);
    let (ab, bb) = (add_call(&mut plan, A, B), add_call(&mut plan, B, B));
    plan.marks[bb.call].frame_size = 32;

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 32, 0);
    scene.fire(bb.call, 32, 0);
    scene.fire(bb.call, 64, 0);
    scene.fire(bb.back, 96, 1);
    scene.fire(bb.back, 64, 2);
    scene.fire(ab.back, 32, 3);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(b=3(b=2(b=1)))");
}

#[test]
fn one_branch_shows_a_call_for_each_of_its_ways() {
    const BNE: u32 = 0x4082_0038;
    const CR0_EQUAL: u64 = 0x2000_0000;

    let mut plan = plan("ppc64le", Mechanism::Kprobe, 3);
    let (ab, ac) = (add_call(&mut plan, A, B), add_call(&mut plan, A, C));
    plan.marks[ab.call].condition = plan.arch.0.branch_condition(&BNE.to_le_bytes());
    plan.marks[ab.call].calls_otherwise = plan.marks[ac.call].calls;

    let mut scene = Scene::new(plan);
    scene.call(ab, 32, 1);
    scene.record.tested = CR0_EQUAL;
    scene.fire(ab.call, 32, 0);
    scene.fire(ac.back, 32, 2);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(b=1 c=2)");
}

#[test]
fn a_jump_that_stays_inside_is_no_tail_call() {
    let mut plan = program(3);
    let jump = add_site(&mut plan, A, pointer(), true);
    let ac = add_call(&mut plan, A, C);
    let body = LinkAddress(start_of(A))..LinkAddress(start_of(B));
    plan.functions[A].parts.push(body);

    let mut scene = Scene::new(plan);
    scene.record.target = RuntimeAddress(start_of(A) + 0x40 + BIAS);
    scene.fire(jump.call, 0, 0);
    scene.call(ac, 8, 1);
    scene.record.target = RuntimeAddress(start_of(B) + BIAS);
    scene.fire(jump.call, 0, 0);
    assert_eq!(outline(&scene.end(0, 2)), "a=2(c=1 b=2)");
}

#[test]
fn a_function_that_serves_softirqs_keeps_its_calls() {
    let mut plan = plan("x86_64", Mechanism::Kprobe, 3);
    let (ab, bc) = (add_call(&mut plan, A, B), add_call(&mut plan, B, C));
    let ac = add_call(&mut plan, A, C);
    plan.functions[B].name = "handle_softirqs".into();

    let mut scene = Scene::new(plan);
    scene.fire(ab.call, 8, 0);
    scene.record.interrupts.is_soft = true;
    scene.call(bc, 64, 1);
    scene.record.interrupts.is_soft = false;
    scene.fire(ab.back, 8, 2);
    scene.call(ac, 8, 3);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(handle_softirqs=2(c=1) c=3)");
}

#[test]
fn a_call_may_enter_a_hard_interrupt_for_its_caller() {
    let mut plan = plan("ppc64le", Mechanism::Kprobe, 3);
    let (ab, ac) = (add_call(&mut plan, A, B), add_call(&mut plan, A, C));

    let mut scene = Scene::new(plan);
    scene.record.interrupts.is_hard = Some(false);
    scene.fire(ENTRY, 0, 0);
    scene.fire(ab.call, 32, 0);
    scene.record.interrupts.is_hard = Some(true);
    scene.fire(ab.back, 32, 1);
    scene.call(ac, 32, 2);
    assert_eq!(outline(&scene.end(0, 0)), "a=0(b=1 c=2)");
}

#[test]
fn a_pointer_into_another_file_is_not_taken_for_a_namesake() {
    for (mechanism, expected) in [
        (Mechanism::Uprobe, "a=0(far=1 far[Pointer])"),
        (Mechanism::Kprobe, "a=0(far[Pointer] far[Pointer])"),
    ] {
        let mut plan = plan("x86_64", mechanism, 3);
        let through = add_site(&mut plan, A, pointer(), false);
        plan.functions[B].name = "far".into();
        plan.functions[B].file = Some("other".into());
        plan.functions[B].has_namesake = true;

        let mut scene = Scene::new(plan);
        scene.record.target = RuntimeAddress(FAR + start_of(B));
        scene.call(through, 8, 1);
        scene.record.target = RuntimeAddress(FAR + start_of(B) + 0x40);
        scene.call(through, 8, 2);
        assert_eq!(outline(&scene.end(0, 0)), expected);
    }
}
