//! Fetched values equal what was passed.

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Compiler, Kernel};
use crate::support::{Scratch, codes, in_checkout, records};

/// A spec's point and arguments, and the fields of each of its hits.
pub const CASES: &[(&str, &[&str])] = &[
    ("many $params", &["a=-1 b=-2 c=-3 d=-4 e=4000000000 f=6 g=-7 h=8 i=-9 j=-10"]),
    (
        "walk node->id node->flag node->level node->wide node->delta node->tag",
        &[r#"id=-1 flag=1 level=17 wide=70000 delta=30 tag="tag""#],
    ),
    (
        "walk node->as_long:x node->as_bytes[1] node->inner.small node->inner.text:string",
        &[r#"as_long=0x1020304 as_bytes=3 small=-9 text="near""#],
    ),
    (
        "walk node->next->id deep=node->next->inner.text:string node->grid[1][2] node->grid[1]",
        &[r#"id=2 deep="deep" grid=6 grid_1={4,5,6}"#],
    ),
    (
        "walk name:string name[2] *numbers second=numbers[1] all=numbers:s32[3]",
        &[r#"name="a name" name_1=110 numbers=10 second=-20 all={10,-20,30}"#],
    ),
    (
        "walk counter greeting:string shared.small shared.text:string",
        &[r#"counter=-77 greeting="hello" small=-3 text="global""#],
    ),
    ("walk%return result=$retval counter", &["result=-42 counter=-77"]),
    ("by_value pair.first pair.second:u", &["first=11 second=22"]),
    ("address_taken taken", &["taken=33"]),
    ("scaled amount", &["amount=100", "amount=-200"]),
    ("with_local;*probed*line* doubled", &["doubled=42"]),
];

matrix!(program_values_are_right);
fn program_values_are_right(kernel: Kernel) {
    let (scratch, mut files) = (Scratch::new(), Initramfs::new(kernel.arch));
    let mut programs = Vec::new();
    for (compiler, level, version) in [
        (Compiler::Gcc, "-O0", 5),
        (Compiler::Gcc, "-O2", 5),
        (Compiler::Gcc, "-O2", 4),
        (Compiler::Clang, "-O0", 4),
        (Compiler::Clang, "-O2", 5),
    ] {
        let name = format!("values{compiler:?}{level}-{version}");
        programs.push(kernel.arch.compile(
            compiler,
            &scratch,
            "values.c",
            &name,
            &[level, &format!("-gdwarf-{version}")],
        ));
        files.mirror(&programs[programs.len() - 1]);
    }
    let mut guest = Guest::boot(kernel, files);

    let mut wrong = Vec::new();
    for program in &programs {
        let specs: Vec<_> =
            CASES.iter().enumerate().map(|(index, (spec, _))| format!("case{index}={spec}")).collect();
        let found = records(program, &["--entry=local", "--source", &in_checkout("fixtures")], &specs);
        let trace = guest.traced(
            &found
                .iter()
                .filter_map(|record| record["definition"].as_str().map(String::from))
                .collect::<Vec<_>>(),
            program,
        );
        for (index, (spec, expected)) in CASES.iter().enumerate() {
            let fields = trace.of(&format!("case{index}"));
            // Optimising, clang describes only half of that struct, and lets that local go early.
            let may_be_refused = program.contains("Clang-O2")
                && (spec.starts_with("by_value") || spec.starts_with("with_local"));
            let is_refused = found
                .iter()
                .any(|record| record["spec"] == specs[index] && codes(record).contains(&"variable"));
            if fields != *expected && !(may_be_refused && is_refused && fields.is_empty()) {
                let records: Vec<_> = found
                    .iter()
                    .filter(|record| record["spec"] == specs[index])
                    .map(|record| format!("{} {}", record["definition"], record["findings"]))
                    .collect();
                wrong.push(format!("{program}: {spec}: {fields:?} from {records:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

matrix!(kernel_values_are_right);
fn kernel_values_are_right(kernel: Kernel) {
    let mut guest = Guest::boot(kernel, Initramfs::new(kernel.arch));
    let specs = [
        "open=do_sys_openat2 dfd filename:ustring how->mode",
        "write=vfs_write count buf:string@user name=file->f_path.dentry->d_name.name:string pid_max",
        "statfs=vfs_statfs name=path->dentry->d_name.name:string",
        "failed=do_sys_openat2%return result=$retval",
        "raw=vfs_write size=$arg3:u32 max=@pid_max:s32",
    ];
    let lines: Vec<_> = records(&kernel.vmlinux(), &[], &specs)
        .iter()
        .filter_map(|record| record["definition"].as_str().map(String::from))
        .collect();
    let script = "echo 31234 >/proc/sys/kernel/pid_max; printf 'seven!!' >/tmp/target; stat -f /tmp/target; cat /tmp/absent; true";
    let trace = guest.traced(&lines, script);
    for (event, fields) in [
        ("open", r#"dfd=-100 filename="/tmp/target" mode=438"#),
        ("write", r#"count=7 buf="seven!!"#),
        ("write", r#"name="target" pid_max=31234"#),
        ("failed", "result=-2"),
        ("raw", "size=7 max=31234"),
    ] {
        assert_eq!(trace.count(event, fields), 1, "no {fields} in {:#?} from {lines:#?}", trace.of(event));
    }
    // Where the pointer's value would have to be computed, that copy is refused and never misread.
    assert!(
        trace.of("statfs").iter().all(|fields| *fields == r#"name="target""#),
        "{:?}",
        trace.of("statfs")
    );
    assert!(kernel.arch == Arch::Ppc64le || trace.of("statfs").len() == 1, "{lines:#?}");
}
