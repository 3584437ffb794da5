//! What is printed, and what is not.

use std::io::Read;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Scratch, command, in_checkout, oracle, probeaddr, record, records};
use crate::{PPC, X86, renamed};

#[test]
fn a_record_has_every_field() {
    let address = oracle::symbol(PPC, "work").address + 8;
    let offset = format!("{:#x}", oracle::file_offset(PPC, address));
    let expected = json!({
        "spec": "work", "ok": true, "arch": "ppc64le", "kind": "uprobe", "symbol": "work", "offset": 8,
        "address": format!("{address:#x}"), "file_offset": offset, "entry": "local", "inlined": false, "source": "sample.c:15",
        "definition": format!("p:probe_sample_ppc64le/work {}:{offset}", in_checkout(PPC)), "filter": null, "findings": [],
    });
    assert_eq!(
        probeaddr(&["--format", "json", " work ", PPC]).ok().stdout,
        format!("{expected}\n")
    );
    let missing = record(PPC, &[], "wrok");
    assert!(
        missing["ok"] == false
            && missing["address"].is_null()
            && missing
                .as_object()
                .unwrap()
                .keys()
                .eq(expected.as_object().unwrap().keys())
    );
    assert_eq!(
        probeaddr(&["--format", "address", "work", PPC]).ok().stdout,
        format!("{address:#x}\n")
    );
}

#[test]
fn a_uprobe_has_a_file_offset_and_not_an_address() {
    const FIXED: &str = "fixtures/built/chain-ppc64le";
    let address = oracle::symbol(FIXED, "leaf").address + 8;
    assert_ne!(oracle::file_offset(FIXED, address), address);
    assert!(
        probeaddr(&["leaf", FIXED])
            .ok()
            .stdout
            .ends_with(&format!(":{:#x}\n", oracle::file_offset(FIXED, address)))
    );
}

#[test]
fn one_bad_spec_prints_nothing_unless_asked_to_keep_going() {
    probeaddr(&["work", "wrok", X86]).fails(1, &["did you mean work?"]);
    let kept = probeaddr(&["--keep-going", "work", "wrok", X86]);
    assert_eq!((kept.status, kept.lines().len()), (1, 1));
    let all = probeaddr(&["--format=json", "work", "wrok", X86]);
    assert_eq!((all.status, all.json().len()), (1, 2));
}

#[test]
fn a_glob_leaves_out_what_it_must_and_never_shortens_its_list() {
    let count = probeaddr(&["*", X86]).ok().lines().len();
    probeaddr(&["--max-probes", "3", "*", X86]).fails(1, &[&format!("{count} sites")]);
    probeaddr(&["*%return", X86])
        .ok()
        .says(&["left out 1 of", "not-entry (_start)"]);
}

#[test]
fn events_have_legal_and_distinct_names() {
    let events = |file: &str, specs: &[&str]| -> Vec<String> {
        records(file, &["--no-inlines"], specs)
            .iter()
            .map(|site| {
                site["definition"]
                    .as_str()
                    .unwrap()
                    .split(' ')
                    .next()
                    .unwrap()
                    .into()
            })
            .collect()
    };
    let scratch = Scratch::new();
    let file = scratch.copy(X86, "my-app.v2");
    let specs = [
        "work",
        "work+0x1",
        "work%return",
        "work%exit",
        "weigh.isra.0",
        "work n",
        "work job",
        "mine=leaf",
        "my-group:mine=leaf",
    ];
    let expected = [
        "p:@/work",
        "p:@/work_0x1",
        "r:@/work__return",
        "p:@/work__exit",
        "p:@/weigh_isra_0",
        "p:@/work_1",
        "p:@/work_2",
        "p:@/mine",
        "p:my-group/mine",
    ];
    assert_eq!(
        events(&file, &specs),
        expected.map(|event| event.replace('@', "probe_my_app"))
    );

    let long = "x".repeat(70);
    let list = scratch.write("map", format!("ffffffff81000000 T _text\nffffffff81000010 T {long}a\nffffffff81000020 T {long}b\nffffffff81000030 T a.b\nffffffff81000040 T a_b\n"));
    let names = events(&list, &["x*", "a.b", "a_b"]);
    assert!(
        names[0] != names[1]
            && names[2] != names[3]
            && names[3] == "p:probe/a_b"
            && names.iter().all(|name| name.len() <= "p:probe/".len() + 63)
    );
    assert_eq!(events(&list, &["a_b", "a.b"])[1], names[2]);
    assert_eq!(
        probeaddr(&["work+1", "work+0x1", X86]).ok().lines().len(),
        1
    );
}

#[test]
fn whatever_is_listed_is_a_spec() {
    let listed = probeaddr(&["-F", PPC]).ok();
    let work = oracle::symbol(PPC, "work");
    assert!(listed.stdout.contains(&format!(
        "# {:#x}  local entry {:#x}  ok",
        work.address,
        work.address + 8
    )));
    assert!(
        !listed.stdout.contains("plt_call")
            && records(PPC, &["--no-inlines"], &listed.lines())
                .iter()
                .all(|site| site["ok"] == true)
    );
    assert_eq!(probeaddr(&["-F", "w*", PPC]).ok().lines().len(), 2);
    probeaddr(&["-F", "zz*", PPC]).fails(1, &["[not-found]"]);
}

#[test]
fn explain_marks_the_entries_and_the_site() {
    let text = probeaddr(&["--explain", "work+12", PPC]).ok().stdout;
    for (offset, mark) in [
        ("+0x0", "<- global entry"),
        ("+0x8", "<- local entry"),
        ("+0xc", "<- site"),
    ] {
        assert!(
            text.lines()
                .any(|line| line.contains(&format!(" {offset} ")) && line.ends_with(mark)),
            "{text}"
        );
    }
    assert!(
        text.contains("the return address is in %link")
            && text.contains("atomic sequence       passed")
            && !text.contains('\x1b')
    );
    let refused = probeaddr(&["--explain", "work+13", PPC]);
    assert!(
        refused.status == 1
            && refused.stdout.contains("work at sample.c:")
            && refused.stdout.contains("failed: mid-instruction")
    );
}

#[test]
fn bpftrace_and_bootconfig_say_the_same_or_refuse() {
    let (scratch, address) = (Scratch::new(), oracle::symbol(PPC, "work").address + 8);
    let expected = r#"{ printf("work: n=%ld tag=\"%s\"\n", (int64)(int64)reg("r4"), str(uptr(((uint64)reg("r3") + 5)))); }"#;
    assert_eq!(
        probeaddr(&["--format=bpftrace", "work n job->tag", PPC])
            .ok()
            .stdout,
        format!("uprobe:{}:{address:#x} {expected}\n", in_checkout(PPC))
    );
    probeaddr(&["--format=bootconfig", "work", PPC]).fails(1, &["[unaddressable]"]);

    let list = scratch.write(
        "map",
        "ffffffff81000000 T _text\nffffffff81000010 T f\nffffffff81000020 t twin\nffffffff81000030 t twin\n",
    );
    let lines = probeaddr(&["--format=bootconfig", "f+4 %di", "f%return $retval", &list]).ok();
    assert_eq!(
        lines.lines(),
        [
            r#"ftrace.event.kprobes.f_0x4.probes += "f+4 %di""#,
            r#"ftrace.event.kprobes.f__return.probes += "f%return $retval""#
        ]
    );
    assert!(
        probeaddr(&["--format=bpftrace", "f%return", &list])
            .ok()
            .stdout
            .starts_with("kretprobe:f {")
    );
    probeaddr(&["--format=bpftrace", "twin", &list]).fails(1, &["[unaddressable]"]);
}

#[test]
fn names_and_paths_cannot_add_lines_fields_or_escapes() {
    let scratch = Scratch::new();
    let hostile = scratch.write("hostile", renamed(X86, b"complain", b"c\n\x1b[1 \"#"));
    for mode in [
        &["c*"][..],
        &["-F"],
        &["--explain", "c*"],
        &["--format=json", "c*"],
        &["--format=bpftrace", "c*"],
        &["-V", "c*"],
        &["c*+1000"],
    ] {
        let (plain, result) = (
            probeaddr(&[mode, &[X86]].concat()),
            probeaddr(&[mode, &[&hostile]].concat()),
        );
        assert_eq!(
            (
                result.status,
                result.lines().len(),
                result.stderr.lines().count()
            ),
            (
                plain.status,
                plain.lines().len(),
                plain.stderr.lines().count()
            ),
            "{result:?}"
        );
        assert!(!result.stdout.contains('\x1b') && !result.stderr.contains('\x1b'));
    }
    assert!(
        probeaddr(&["c*", &hostile])
            .lines()
            .iter()
            .all(|line| line.split(' ').count() == 2 && !line.contains('#'))
    );
    for name in ["a b", "a#b", "a\nb", "a\u{a0}b"] {
        let file = scratch.copy(X86, name);
        probeaddr(&["work", &file]).fails(1, &["--add", "[unaddressable]"]);
        assert_eq!(
            probeaddr(&["--format=address", "work", &file])
                .ok()
                .lines()
                .len(),
            1
        );
    }
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let scratch = Scratch::new();
    let list = scratch.write(
        "map",
        (0..50_000u64)
            .map(|n| format!("{:x} T f{n}\n", 0xffff_ffff_8100_0000 + 16 * n))
            .collect::<String>(),
    );
    let mut child = command()
        .args(["-F", &list])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 10])
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn a_name_that_two_things_share_is_never_merged_in_silence() {
    let scratch = Scratch::new();
    let list = scratch.write(
        "map",
        "ffffffff81000000 T _text\nffffffff81000010 T f\nffffffff81000020 T f_0x0\n",
    );
    let event = |line: &&str| line.split(' ').next().unwrap().to_owned();
    let events: Vec<_> = probeaddr(&["f+0", "f_0x0", &list])
        .ok()
        .lines()
        .iter()
        .map(event)
        .collect();
    assert!(
        events[0].starts_with("p:probe/f_0x0_") && events[1] == "p:probe/f_0x0",
        "{events:?}"
    );
    probeaddr(&["e=f", "e=f %di", &list])
        .ok()
        .says(&["e_1", "[renamed]"]);
    probeaddr(&["--format=bootconfig", "a:e=f", "b:e=f %di", &list])
        .ok()
        .says(&["[renamed]"]);
    // An oops's line, and a line of our own, are specs too.
    assert_eq!(
        probeaddr(&["0010:f+4", "_text+0x14", &list]).ok().lines(),
        ["p:probe/f_0x4 f+4"]
    );
    probeaddr(&["-F", "f+4", &list]).fails(1, &["--explain"]);
    let with_sign = scratch.write("signed", "ffffffff81000000 T startup_64\n");
    probeaddr(&["--arch=ppc64le", "startup_64", &with_sign]).fails(2, &["drop --arch"]);
}

#[test]
fn a_definition_refuses_a_form_that_only_a_trace_can_show() {
    for argument in ["job->id:be32", "job->id:ip", "job:bytes[n]"] {
        let run = probeaddr(&[&format!("work {argument}"), X86]);
        run.fails(1, &["a definition cannot give", "--trace"]);
    }
}
