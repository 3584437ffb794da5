//! Which places a spec means, and which of them are refused.

use crate::support::{Scratch, address, codes, oracle, probeaddr, record, records};
use crate::{I386, PPC, X86, listing};

#[test]
fn boundaries_agree_with_objdump_at_every_byte() {
    for file in [PPC, X86, I386] {
        let starts: Vec<_> = listing(file).iter().map(|each| each.address).collect();
        let functions = oracle::unique_functions(file);
        let specs: Vec<_> = functions
            .iter()
            .flat_map(|function| (0..function.size).map(|at| format!("{}+{at}", function.name)))
            .collect();
        assert!(specs.len() > 300);
        for site in records(file, &[], &specs) {
            assert_eq!(
                codes(&site).contains(&"mid-instruction"),
                !starts.contains(&address(&site)),
                "{site}"
            );
        }
    }
}

#[test]
fn a_refusal_shows_the_code_and_the_nearest_good_offsets() {
    let all = listing(X86);
    let pair = all
        .windows(2)
        .find(|pair| pair[0].function == "work" && pair[1].offset > pair[0].offset + 1)
        .unwrap();
    let offer = format!(
        "nearest good offsets are work+{:#x} and work+{:#x}",
        pair[0].offset, pair[1].offset
    );
    probeaddr(&[&format!("work+{}", pair[0].offset + 1), X86])
        .fails(1, &["[mid-instruction]", &offer, "movq %rdi, %rbp"]);
}

#[test]
fn an_atomic_sequence_is_refused_from_end_to_end() {
    let count: Vec<_> = listing(PPC)
        .into_iter()
        .filter(|each| each.function == "count")
        .collect();
    let [first, last] = ["ldarx", "stdcx."].map(|name| {
        count
            .iter()
            .find(|each| each.text.starts_with(name))
            .unwrap()
            .offset
    });
    for offset in (first - 4..=last + 4).step_by(4) {
        assert_eq!(
            codes(&record(PPC, &[], &format!("count+{offset}"))).contains(&"atomic-sequence"),
            (first..=last).contains(&offset)
        );
    }
}

#[test]
fn what_is_not_code_or_cannot_be_stepped_is_refused() {
    let find = |file, function: &str, text: &str| {
        format!(
            "{:#x}",
            listing(file)
                .iter()
                .find(|each| each.function.contains(function) && each.text.contains(text))
                .unwrap()
                .address
        )
    };
    for (file, spec, code) in [
        (PPC, find(PPC, "work", ".long 0x0"), "not-code"),
        (PPC, find(PPC, "plt_call.printf", "mtctr"), "not-code"),
        (X86, find(X86, "printf@plt", "jmp"), "not-code"),
        (PPC, find(PPC, "work", "mr      r31"), "instruction"),
        (X86, find(X86, "count", "lock"), "instruction"),
        (I386, find(I386, "count", "lock"), "instruction"),
        (
            X86,
            format!("{:#x}", oracle::symbol(X86, "total").address),
            "not-code",
        ),
        (X86, "total".into(), "not-code"),
        (X86, "0xffffffffff".into(), "not-code"),
        (
            X86,
            format!("leaf+{}", oracle::symbol(X86, "leaf").size),
            "outside-function",
        ),
        (X86, "work+0xffffffffffffffff".into(), "outside-function"),
        (X86, "work.cold%return".into(), "not-entry"),
        (X86, "work+1%return".into(), "not-entry"),
        (X86, "_start%return".into(), "not-entry"),
        (PPC, "work+12%return".into(), "not-entry"),
        (I386, "__x86.get_pc_thunk.bx%return".into(), "not-entry"),
        (X86, "work+0/0x9999".into(), "wrong-build"),
    ] {
        let site = record(file, &[], &spec);
        assert!(
            site["ok"] == false && site["definition"].is_null() && codes(&site)[0] == code,
            "{site}"
        );
    }
}

#[test]
fn unchecked_turns_a_refusal_into_a_warning() {
    let site = record(PPC, &["--unchecked"], "work+10");
    assert!(
        site["ok"] == true
            && site["findings"][0]["severity"] == "warning"
            && codes(&site) == ["mid-instruction"]
    );
    probeaddr(&["--unchecked", "no_such_function", PPC]).fails(1, &["[not-found]"]);
}

#[test]
fn clones_are_entries_and_pieces_are_not() {
    for spec in ["weigh", "weigh%return", "weigh.isra.0"] {
        assert_eq!(record(X86, &[], spec)["symbol"], "weigh.isra.0");
    }
    let symbols = |spec| {
        records(X86, &["--no-inlines"], &[spec])
            .iter()
            .map(|site| site["symbol"].to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(symbols("wo*"), [r#""work""#]);
    assert_eq!(symbols("*.cold"), [r#""work.cold""#]);
}

#[test]
fn a_name_finds_its_inlined_copies() {
    for file in [PPC, X86] {
        let sites = records(file, &[], &["twice"]);
        let labels: Vec<_> = sites
            .iter()
            .map(|site| {
                (
                    site["symbol"].as_str().unwrap(),
                    site["inlined"] == true,
                    site["entry"].is_null(),
                )
            })
            .collect();
        assert_eq!(labels, [("twice", false, false), ("main", true, true)]);
        assert_eq!(record(file, &["--no-inlines"], "twice")["symbol"], "twice");
        probeaddr(&["twice%return", file])
            .ok()
            .says(&["cannot see 1 inlined copy"]);
        assert!(
            probeaddr(&["--explain", "twice", file])
                .ok()
                .stdout
                .contains("inlined into main at sample.c:40")
        );
    }
}

#[test]
fn exits_are_the_returns_and_the_tail_calls() {
    for (file, function, mnemonic) in [
        (X86, "work", "ret"),
        (X86, "complain", "jmp"),
        (PPC, "work", "blr"),
    ] {
        let expected: Vec<_> = listing(file)
            .iter()
            .filter(|each| each.function == function && each.text.starts_with(mnemonic))
            .map(|each| each.address)
            .collect();
        assert_eq!(
            records(file, &[], &[format!("{function}%exit")])
                .iter()
                .map(address)
                .collect::<Vec<_>>(),
            expected
        );
    }
    assert_eq!(codes(&record(PPC, &[], "count%exit")), ["conditional-exit"]);
}

#[test]
fn lines_are_found_by_number_and_by_pattern() {
    let source = std::fs::read_to_string("fixtures/sample.c").unwrap();
    let line_of = |text| source.lines().position(|line| line.contains(text)).unwrap() + 1;
    let (line, declared) = (line_of("total += leaf(n, 0)"), line_of("long work("));
    let sites = [
        format!("sample.c:{line}"),
        format!("work:{}", line - declared),
        "work;total+=leaf*".into(),
        "sample.c;*leaf(n,0)*".into(),
    ];
    let sites = sites.map(|spec| record(PPC, &["--source", "fixtures"], &spec));
    assert!(
        sites.iter().all(|site| address(site) == address(&sites[0])
            && site["source"] == format!("sample.c:{line}")),
        "{sites:?}"
    );
    assert!(
        sites[1]["definition"]
            .as_str()
            .unwrap()
            .contains(&format!("/work_L{} ", line - declared))
    );
    probeaddr(&[&format!("sample.c:{}", declared - 2), PPC])
        .fails(1, &["has no code", &format!("sample.c:{}", declared + 1)]);
    probeaddr(&["work;*leaf*", PPC]).fails(1, &["--source"]);
    probeaddr(&["other.c:3", PPC]).fails(1, &["[not-found]"]);

    let listed = probeaddr(&["-L", "work", "-s", "fixtures", PPC])
        .ok()
        .stdout;
    assert!(
        listed.contains("      2          total += leaf(n, 0);"),
        "{listed}"
    );
    assert!(
        probeaddr(&["-L", "work", PPC])
            .ok()
            .says(&["its text is not shown"])
            .lines()
            .contains(&format!("      2  sample.c:{}", declared + 2).as_str())
    );
}

#[test]
fn a_line_that_follows_a_pointer_to_a_string_warns_unless_the_kernel_is_known_to_survive_it() {
    let pointer = "work text=+0(%di):string";
    for (spec, flags, expected) in [
        (pointer, &[][..], true),
        (pointer, &["--for-kernel=5.10"], true),
        (pointer, &["--for-kernel=6.6.58"], true),
        (pointer, &["--for-kernel=6.6.59"], false),
        (pointer, &["--for-kernel=6.12"], false),
        ("work texts=+0(%di):string[2]", &[], true),
        ("work job->tag $comm", &[], false),
    ] {
        let found = record(X86, flags, spec);
        assert_eq!(found["ok"], true, "{found}");
        assert_eq!(
            codes(&found).contains(&"long-string"),
            expected,
            "{spec} {flags:?}"
        );
    }
}

#[test]
fn variables_are_typed_and_refusals_tell_a_typo_from_a_lost_value() {
    let fields = |file, spec| {
        record(file, &[], spec)["definition"]
            .as_str()
            .unwrap()
            .splitn(3, ' ')
            .nth(2)
            .unwrap()
            .to_owned()
    };
    assert_eq!(fields(PPC, "work $params"), "job=%gpr3:x64 n=%gpr4:s64");
    assert_eq!(
        fields(X86, "work id=job->id:x job->tag $caller"),
        "id=+0(%di):x32 tag=+5(%di):string caller=+0(%sp):x64"
    );
    assert_eq!(
        fields(I386, "work $params"),
        "job=+4(%sp):x32 n=+8(%sp):s32"
    );
    assert_eq!(fields(X86, "leaf%return $retval"), "$retval:s32");
    probeaddr(&["work jbo", X86]).fails(1, &["did you mean job?", "[variable]"]);
    probeaddr(&["work job->levle", X86]).fails(1, &["did you mean level?"]);
    probeaddr(&["work job.id", X86]).fails(1, &["write ->id"]);
    assert!(fields(X86, "work *job").starts_with("id=+0(%di):"));
    probeaddr(&["work%exit n", X86]).fails(1, &["it is live from work+0x0"]);
    probeaddr(&["work%return n", X86]).fails(1, &["use --trace", "[bad-spec]"]);
    probeaddr(&["work%exit $params", X86])
        .ok()
        .says(&["n is left out"]);
    assert!(
        probeaddr(&["-V", "work", X86])
            .ok()
            .stdout
            .contains("struct job *  job  %di")
    );
}

#[test]
fn a_file_without_section_headers_is_read_as_the_loader_reads_it() {
    const LIBRARY: &str = "fixtures/built/entries-ppc64le.so";
    let mut bytes = std::fs::read(LIBRARY).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    let (scratch, symbol) = (Scratch::new(), oracle::symbol(LIBRARY, "code4"));
    let site = record(&scratch.write("bare.so", bytes), &[], "code4%return");
    assert_eq!(
        (address(&site), codes(&site)),
        (symbol.address, vec!["misses-local-calls"])
    );
}
