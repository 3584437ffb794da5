//! Arguments and conditions, on the files in fixtures/. Each register and offset is from the
//! `.objdump` file beside them, and each limit is from kernel/trace/trace_probe.h.

use crate::{
    Definition, Destination, Finding, ForKernel, Options, Remedy, Store, Target, TargetOptions,
    plan,
};

const X86_64: &str = "fixtures/built/sample-x86_64";
const I386: &str = "fixtures/built/sample-i386";
const PPC64LE: &str = "fixtures/built/sample-ppc64le";
const KALLSYMS: &str = "fixtures/kallsyms.txt";

/// The definition for a spec, or the first reason why there is none.
fn define(file: &str, release: Option<&str>, spec: &str) -> Result<Definition, Finding> {
    let mut options = TargetOptions {
        for_kernel: release.map(|release| ForKernel::Release(release.into())),
        ..TargetOptions::default()
    };
    if file == KALLSYMS {
        options.architecture = Some("x86_64".parse().unwrap());
    }

    let store = Store::new();
    let target = Target::open(&store, file, &options).unwrap();
    let with_filter = Options {
        destination: Destination::Filtered,
        ..Options::default()
    };
    let mut outcome = plan(&target, &[spec], &with_filter).remove(0);
    if let Some(failure) = outcome.failure {
        return Err(failure);
    }

    let probe = outcome.probes.remove(0);
    let mut findings = probe.findings.into_iter();
    probe
        .definition
        .ok_or_else(|| findings.find(Finding::is_error).unwrap())
}

#[track_caller]
fn fields(file: &str, spec: &str) -> String {
    let definition = define(file, None, spec).unwrap();
    let fields: Vec<_> = definition.fields.iter().map(ToString::to_string).collect();

    fields.join(" ")
}

#[track_caller]
fn filter(spec: &str) -> String {
    define(X86_64, None, spec).unwrap().filter().unwrap().into()
}

#[track_caller]
fn assert_refused(file: &str, spec: &str, phrase: &str) {
    let refusal = define(file, None, spec).unwrap_err();
    assert!(refusal.message.contains(phrase), "{spec}: {refusal:?}");
}

/// A fetch that follows `depth` pointers.
fn nested(depth: usize) -> String {
    format!("{}%di{}", "+0(".repeat(depth), ")".repeat(depth))
}

#[test]
fn a_ppc64le_programs_result_is_read_from_its_register() {
    for (file, spec, end) in [
        (PPC64LE, "leaf%return r=$retval", " r=%gpr3:s32"),
        (PPC64LE, "leaf%return r=+8($retval):u8", " r=+8(%gpr3):u8"),
        (X86_64, "leaf%return r=$retval", " r=$retval:s32"),
    ] {
        let line = define(file, None, spec).unwrap().to_string();
        assert!(line.ends_with(end), "{line}");
    }
}

#[test]
fn parameters_are_where_each_machine_passes_them() {
    assert_eq!(fields(X86_64, "leaf $params"), "a=%di:s32 b=%si:s32");
    assert_eq!(fields(PPC64LE, "leaf $params"), "a=%gpr3:s32 b=%gpr4:s32");
    assert_eq!(fields(I386, "leaf $params"), "a=+4(%sp):s32 b=+8(%sp):s32");
}

#[test]
fn a_parameter_is_followed_to_the_register_that_the_body_keeps_it_in() {
    assert_eq!(fields(X86_64, "work+0x15 job n"), "job=%bp:x64 n=%bx:s64");
}

#[test]
fn members_get_their_offsets_and_types() {
    assert_eq!(fields(X86_64, "work job->id"), "id=+0(%di):s32");
    assert_eq!(fields(X86_64, "work job->level"), "level=+4(%di):b6@1/8");
    assert_eq!(fields(X86_64, "work job->tag"), "tag=+5(%di):string");
    assert_eq!(fields(X86_64, "work job[1].id:x"), "id=+16(%di):x32");
}

#[test]
fn a_step_that_the_type_does_not_allow_is_refused() {
    assert_refused(X86_64, "work job.id", "write ->id");
    assert_refused(X86_64, "work n->id", "is not a pointer");
    assert_refused(X86_64, "work job->levl", "did you mean level?");
    assert_refused(X86_64, "work job->tag[8]", "has 8 elements");
    assert_refused(X86_64, "work n if *job == 1", "compare one of its members");
    assert_refused(X86_64, "work *job *job", "used twice");
    assert_refused(X86_64, "work job:string", "is no string");
    assert_refused(X86_64, "work job->tag[0]:ip", "of 4 or 16 bytes");
    assert_refused(X86_64, "work job->id:be64", "a value of 8 bytes");
    assert_refused(X86_64, "work job:strings", "needs a `char **`");
    assert_refused(X86_64, "work job:bytes[job]", "job is not a number");
    assert_refused(X86_64, "work job->id:ip if id == \"::1\"", "never an IPv6");
    assert_refused(X86_64, "work &job->level", "a bitfield has no address");
    assert_refused(X86_64, "leaf (long)a", "cannot extend a value");
}

#[test]
fn a_global_is_counted_from_the_program_counter() {
    let distance = 0x4048 - 0x1150;
    assert_eq!(
        fields(X86_64, "work total"),
        format!("total=+{distance}(%ip):s64")
    );
}

#[test]
fn the_caller_is_found_as_the_frame_grows() {
    // `work` pushes two registers, and then takes 8 more bytes.
    assert_eq!(fields(X86_64, "work $caller"), "caller=+0(%sp):x64");
    assert_eq!(fields(X86_64, "work+1 $caller"), "caller=+8(%sp):x64");
    assert_eq!(fields(X86_64, "work+0x10 $caller"), "caller=+24(%sp):x64");
}

#[test]
fn only_a_return_probe_has_a_return_value() {
    assert_eq!(fields(X86_64, "leaf%return $retval"), "$retval:s32");
    assert_refused(X86_64, "leaf $retval", "add %return");
    assert_refused(X86_64, "complain%return $retval", "returns `void`");
}

#[test]
fn a_name_that_the_user_gave_wins_over_a_derived_one() {
    assert_eq!(fields(X86_64, "leaf a a=b"), "a_1=%di:s32 a=%si:s32");
    assert_refused(X86_64, "leaf x=a x=b", "used twice");
    assert_refused(X86_64, "leaf common_pid=a", "reserved by the kernel");
}

#[test]
fn raw_arguments_are_checked_against_the_machine_and_the_mechanism() {
    assert_refused(X86_64, "leaf %rdi", "tracefs calls it %di");
    assert_eq!(fields(X86_64, "leaf $arg2 $arg8"), "%si +16(%sp)");
    assert_eq!(fields(I386, "leaf $arg1"), "+4(%sp)");
    assert_eq!(fields(PPC64LE, "leaf $arg1 $arg9"), "%gpr3 +96(%gpr1)");
    assert_refused(X86_64, "leaf%exit $arg1", "paired with its entry");
    assert_refused(X86_64, "leaf %di:symbol", "only a kprobe");
    assert_refused(X86_64, "leaf %di:string", "write +0(%di):string");
    assert_refused(KALLSYMS, "vfs_read @jifies", "has no symbol jifies");
    assert_refused(KALLSYMS, "vfs_read $stack2049", "beyond the kernel's stack");
}

#[test]
fn an_event_takes_128_arguments() {
    let spec = |count| format!("leaf{}", " %di".repeat(count));

    assert!(define(X86_64, None, &spec(128)).is_ok());
    assert_refused(X86_64, &spec(129), "at most 128");
}

#[test]
fn a_name_takes_32_characters() {
    let spec = |length| format!("leaf {}=%di", "n".repeat(length));

    assert!(define(X86_64, None, &spec(32)).is_ok());
    assert_refused(X86_64, &spec(33), "32 characters");
}

#[test]
fn an_event_takes_3072_bytes() {
    let full = format!("leaf{}", " +0(%di):u64[64]".repeat(6));

    assert!(define(X86_64, None, &full).is_ok());
    assert_refused(X86_64, &format!("{full} %si:u8"), "3072 bytes");
}

#[test]
fn an_unknown_kernel_gets_the_tightest_limit_on_depth() {
    let spec = |depth| format!("leaf {}", nested(depth));

    assert!(define(X86_64, None, &spec(8)).is_ok());
    let refusal = define(X86_64, None, &spec(9)).unwrap_err();
    assert_eq!(refusal.remedy, Some(Remedy::NameKernel));

    assert!(define(X86_64, Some("6.12"), &spec(11)).is_ok());
    assert!(define(X86_64, Some("6.12"), &spec(12)).is_err());
}

#[test]
fn a_path_name_counts_the_dereferences_that_the_kernel_adds() {
    let is_accepted = |depth, ty| {
        let spec = format!("vfs_read {}:{ty}", nested(depth));
        define(KALLSYMS, None, &spec).is_ok()
    };

    assert!(is_accepted(6, "%pd"));
    assert!(!is_accepted(7, "%pd"));
    assert!(is_accepted(5, "%pD"));
    assert!(!is_accepted(6, "%pD"));
}

#[test]
fn a_condition_reuses_a_field_or_adds_one() {
    assert_eq!(fields(X86_64, "leaf x=a if a == 1"), "x=%di:s32");
    assert_eq!(filter("leaf x=a if a == 1"), "x == 1");
    assert_eq!(fields(X86_64, "leaf a if b > 2"), "a=%di:s32 b=%si:s32");
}

#[test]
fn a_condition_means_the_whole_variable_and_not_a_narrow_view() {
    assert_eq!(
        fields(X86_64, "leaf low=a:u8 if a == 256"),
        "low=%di:u8 a=%di:s32"
    );
}

#[test]
fn constants_are_given_as_the_filter_reads_them() {
    assert_eq!(filter("leaf a if a == -ENOENT"), "a == -2");
    assert_eq!(filter("work job if job != NULL"), "job != 0");
    assert_eq!(
        filter("leaf a if a & 0x80000000"),
        format!("a & {}", i32::MIN)
    );

    let err_ptr = filter("work job if job == -ENOENT");
    assert_eq!(err_ptr, format!("job == {:#x}", -2i64));
}

#[test]
fn a_comparison_that_cannot_work_is_refused() {
    assert_refused(
        X86_64,
        "leaf if a == 0x80000000",
        "from -2147483648 to 2147483647",
    );
    assert_refused(X86_64, "work if job->level == 64", "from 0 to 63");
    assert_refused(X86_64, "work if job->level < 0", "never negative");
    assert_refused(X86_64, "work if job->tag == 1", "is a string");
    assert_refused(X86_64, "work if n == \"five\"", "is a number");
    assert_refused(X86_64, "work if n > 5ms", "only $latency");
    assert_refused(X86_64, "work if n == O_RDWR", "no errno or enumerator");
}

#[test]
fn a_return_by_exits_has_the_stack_and_the_program_counter_that_a_uretprobe_has() {
    let traced = |file: &str, spec: &str| {
        let store = Store::new();
        let target = Target::open(&store, file, &TargetOptions::default()).unwrap();
        let options = Options {
            destination: Destination::Trace,
            ..Options::default()
        };

        let outcome = plan(&target, &[spec], &options).remove(0);
        let fields = &outcome.definitions().next().unwrap().fields;
        let shown = fields.iter().map(|field| match field.addend {
            0 => field.expression(),
            addend => format!("{}+{addend}", field.expression()),
        });
        shown.collect::<Vec<_>>().join(" ")
    };

    let raw = "$stack0 +8(%sp) +0(-8($stack)) %sp %ip +1(%ip):u8";
    assert_eq!(
        traced(X86_64, &format!("main%return {raw}")),
        "$stack1 +16(%sp) +0(+0($stack)) %sp+8 +0($stack):x64 +1(+0($stack)):u8"
    );
    assert_eq!(
        traced(PPC64LE, "work%return $stack0 +8(%gpr1) %nip"),
        "$stack0 +8(%gpr1) %link:x64"
    );

    // This one keeps its uretprobe.
    assert_eq!(traced(X86_64, &format!("leaf%return {raw}")), raw);
}
