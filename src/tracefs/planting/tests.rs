//! What is planted keeps to the kernel's limits, on machines of any size.

use std::collections::BTreeSet;

use super::*;
use crate::base::address::{FileOffset, LinkAddress};
use crate::base::architecture::Architecture;
use crate::event::{
    AttachPoint, Condition, Fetch, FetchType, Kind, Literal, Notation, Operator, Subject, Test,
};

const OLD_KERNEL: &str = "6.1.0";

fn site(kind: Kind, fields: Vec<Field>) -> Definition {
    let place = AttachPoint::File {
        path: "/app".into(),
        offset: FileOffset(16),
        address: LinkAddress(16),
        semaphore: None,
    };
    let event = EventName {
        group: "probe".into(),
        name: "f".into(),
    };
    Definition::new(
        Architecture(crate::arch::by_name("x86_64").unwrap()),
        kind,
        event,
        place,
        fields,
    )
}

fn field(name: &str, fetch: &str, ty: &str) -> Field {
    Field::new(
        name.into(),
        Fetch::parse(fetch).unwrap(),
        FetchType::parse(ty).unwrap(),
    )
}

/// A trace without stacks, with pages of 4 KiB.
fn context(cpus: u32, release: &str) -> Context<'static> {
    Context {
        group: "g",
        keeps_callers: false,
        has_marks: false,
        cpus,
        limits: Limits {
            max_sample: None,
            ..Limits::of_release(release, "", 4096)
        },
    }
}

/// A trace with stacks, on some kernel.
fn context_with_stacks(release: &str, page_size: usize) -> Context<'static> {
    let limits = Limits::of_release(release, "", page_size);
    Context {
        limits,
        ..context(1, release)
    }
}

fn plant(cpus: u32, release: &str, sites: &[&Definition]) -> Result<Planted> {
    Planted::new(&context(cpus, release), 0, "f".into(), sites)
}

/// Why a site cannot be planted, or nothing if it can.
fn refusal(context: &Context<'_>, site: &Definition) -> String {
    match Planted::new(context, 0, "f".into(), &[site]) {
        Ok(_) => String::new(),
        Err(error) => error.to_string(),
    }
}

fn from_current(name: &str) -> Field {
    let fetch = Fetch::PerCpuOffset("__per_cpu_offset".into(), 0)
        .deref(129_984)
        .deref(2464);
    Field::new(name.into(), fetch, FetchType::Integer(Notation::Signed, 32))
}

#[test]
fn no_record_of_a_uprobe_can_outgrow_perfs_buffer_on_an_old_kernel() {
    for count in [1, 2, 3, 10, 24] {
        let strings = (0..count).map(|index| field(&format!("s{index}"), "+0(+8(%di))", "string"));
        let site = site(Kind::Uprobe, strings.collect());
        let context = context_with_stacks("5.10.0", 4096);
        let planted = Planted::new(&context, 0, "f".into(), &[&site]).unwrap();

        let fields = &planted.definitions[0].fields;
        let size: usize = fields
            .iter()
            .map(|each| each.largest_size(crate::arch::Width::Bits64))
            .sum();
        assert!(size <= 2000, "{count} strings take {size} bytes");
    }

    let too_many = site(Kind::Uprobe, vec![field("all", "+0(%si)", "string[64]")]);
    assert!(
        plant(1, OLD_KERNEL, &[&too_many])
            .err()
            .unwrap()
            .to_string()
            .contains("128 fields")
    );
}

#[test]
fn a_string_is_left_to_the_kernel_where_that_is_safe() {
    let text = field("text", "+0(%di)", "string");
    let counted = Field {
        length: Some(Fetch::Register("si".into())),
        ..text.clone()
    };

    for (kind, field, page_size, expected) in [
        (Kind::Uprobe, &text, 4096, false),
        (Kind::Kprobe, &text, 4096, true),
        (Kind::Uprobe, &text, 64 << 10, true),
        (Kind::Uprobe, &counted, 64 << 10, false),
    ] {
        let site = site(kind, vec![field.clone()]);
        let context = context_with_stacks("7.3.0", page_size);
        let planted = Planted::new(&context, 0, "f".into(), &[&site]).unwrap();

        let line = planted.definitions[0].to_string();
        let is_left = line.ends_with("(%di):string probeaddr_end=$comm:string");
        assert_eq!(is_left, expected, "{line}");
    }
}

#[test]
fn no_filter_tests_what_may_be_a_stump() {
    let strings = ["a", "b"].map(|name| field(name, "+0(%di)", "string"));

    for (kind, index, glob, expected) in [
        (Kind::Kprobe, 0, "/etc/*", true),
        (Kind::Kprobe, 0, "*.conf", false),
        (Kind::Kprobe, 1, "/etc/*", false),
        (Kind::Uprobe, 0, "/etc/*", false),
    ] {
        let test = Test {
            subject: Subject::Field(index),
            operator: Operator::Matches,
            constant: Literal::Text(glob.into()),
        };
        let mut site = site(kind, strings.to_vec());
        site.selection = Selection::new(Condition::Leaf(test), &site.fields);

        let mut context = context(1, "7.3.0");
        context.limits.page_size = 64 << 10;
        let planted = Planted::new(&context, 0, "f".into(), &[&site]).unwrap();
        assert_eq!(planted.selection.filter.is_some(), expected, "{glob}");
    }
}

#[test]
fn the_sites_of_an_event_get_the_same_fields_and_no_filter_on_a_window() {
    let in_array = |fetch| Field {
        array_size: Some(600),
        ..field("text", fetch, "string")
    };
    let mut near = site(Kind::Uprobe, vec![in_array("+5(%di)")]);
    let far = site(Kind::Uprobe, vec![in_array("+0(+8(-16(%bp)))")]);
    let test = Test {
        subject: Subject::Field(0),
        operator: Operator::Equal,
        constant: Literal::Text("a".into()),
    };
    near.selection = Selection::new(Condition::Leaf(test), &near.fields);

    let planted = plant(1, OLD_KERNEL, &[&near, &far]).unwrap();
    let lines: Vec<_> = planted
        .definitions
        .iter()
        .map(Definition::to_string)
        .collect();
    assert_eq!(
        lines,
        [
            "p:g/f /app:0x10 _w0_0_0=\\4096 _w0_0_1=%di _w0_0_2=\\5:u16 _w0_0_3=-3(%di):x64 \
             _w0_0_4=+5(%di):x64[64] _w0_0_5=+517(%di):x64[12] probeaddr_comm=$comm:string",
            "p:g/f /app:0x10 _w0_0_0=-16(%bp) _w0_0_1=+8(-16(%bp)) _w0_0_2=\\0:u16 \
             _w0_0_3=-8(+8(-16(%bp))):x64 _w0_0_4=+0(+8(-16(%bp))):x64[64] \
             _w0_0_5=+512(+8(-16(%bp))):x64[12] probeaddr_comm=$comm:string",
        ]
    );
    assert_eq!(
        (planted.selection.filter, planted.selection.is_partial),
        (None, true)
    );
}

#[test]
fn every_possible_cpu_has_its_place_in_a_bank() {
    for (cpus, paths) in [(1, 1), (64, 1), (160, 1), (161, 5), (2048, 1), (2048, 3)] {
        let fields = (0..paths).map(|index| from_current(&format!("p{index}")));
        let planted = plant(cpus, OLD_KERNEL, &[&site(Kind::Kprobe, fields.collect())]).unwrap();

        let size = planted.banks.size as usize;
        for cpu in 0..cpus as usize {
            let fetch = &planted.definitions[cpu / size].fields[cpu % size].fetch;
            assert_eq!(
                *fetch.root().0,
                Fetch::AtSymbol("__per_cpu_offset".into(), 8 * cpu as i64)
            );
        }

        let lines: BTreeSet<_> = planted
            .definitions
            .iter()
            .map(Definition::to_string)
            .collect();
        assert!(
            lines
                .iter()
                .all(|line| line.len() < 4095 && line.split(' ').count() <= 2 + 128)
        );
        let in_filter = planted
            .selection
            .filter
            .map_or(1, |filter| filter.split("||").count());
        assert_eq!(in_filter, lines.len());
    }
}

#[test]
fn a_kretprobe_follows_at_least_as_many_calls_as_by_default() {
    for (cpus, expected) in [
        (2, "r1024:"),
        (512, "r1024:"),
        (513, "r1026:"),
        (2048, "r4096:"),
        (8192, "r:"),
    ] {
        let planted = plant(cpus, OLD_KERNEL, &[&site(Kind::Kretprobe, Vec::new())]).unwrap();
        assert!(
            planted.definitions[0].to_string().starts_with(expected),
            "{cpus}"
        );
    }
}

#[test]
fn no_sample_of_a_uprobe_outgrows_perfs_buffer_with_large_pages() {
    for (release, max_sample) in [("5.10.0", 2048), ("6.1.0", 8192), ("6.12.0", 8192)] {
        for count in 1..=16 {
            let strings = (0..count).map(|index| field(&format!("s{index}"), "+0(%di)", "string"));
            let site = site(Kind::Uprobe, strings.collect());

            let context = context_with_stacks(release, 64 << 10);
            let planted = Planted::new(&context, 0, "f".into(), &[&site]).unwrap();

            let fields = planted.definitions[0].fields.iter();
            let size: usize = fields
                .map(|each| each.largest_size(crate::arch::Width::Bits64))
                .sum();
            assert!(
                size + 32 <= max_sample,
                "{release}: {count} strings take {size} bytes"
            );
        }
    }
}

#[test]
fn arrays_that_perf_cannot_sample_are_refused() {
    let arrays = (0..5).map(|index| field(&format!("a{index}"), "+0(%di)", "x64[64]"));
    let site = site(Kind::Uprobe, arrays.collect());

    assert!(refusal(&context_with_stacks("5.10.0", 4096), &site).contains("2048 bytes"));
    assert_eq!(refusal(&context_with_stacks("6.1.0", 4096), &site), "");
    assert_eq!(refusal(&context(1, OLD_KERNEL), &site), "");
}

#[test]
fn a_window_that_makes_an_argument_too_long_or_too_deep_is_refused() {
    let nested = |step: &str, depth| format!("{}%di{}", step.repeat(depth), ")".repeat(depth));

    // With `:string` this has 63 characters, and the arrays of its window have more.
    let long = field(
        "s",
        &format!("+0(+1000({}))", nested("+1000(", 6)),
        "string",
    );
    assert_eq!(long.expression().len(), 63);
    let long = site(Kind::Uprobe, vec![long]);
    assert!(refusal(&context(1, OLD_KERNEL), &long).contains("63 characters"));

    let newest = context_with_stacks("7.3.0", 4096);
    assert_eq!(refusal(&newest, &long), "");

    // The window for an element of an array follows one more pointer than the array does.
    let deep = |depth| {
        site(
            Kind::Uprobe,
            vec![field("s", &nested("+0(", depth), "string[2]")],
        )
    };
    assert!(refusal(&context(1, OLD_KERNEL), &deep(11)).contains("11 pointers"));
    assert_eq!(refusal(&context(1, OLD_KERNEL), &deep(10)), "");
    assert!(refusal(&newest, &deep(8)).contains("8 pointers"));
}

#[test]
fn an_existing_uprobe_is_refused_where_its_strings_could_harm_the_kernel() {
    let event = site(Kind::Uprobe, Vec::new()).event;

    for (release, page_size, fields, expected) in [
        ("6.1.0", 4096, "n=%si s=+0(%di):string", "CVE-2024-50067"),
        ("6.1.0", 4096, "s=+u0(%di):ustring", "CVE-2024-50067"),
        ("6.1.0", 65536, "s=+0(%si):string[16]", "CVE-2024-50067"),
        ("6.12.0", 65536, "s=+0(%si):string[3]", "when perf samples"),
        (
            "6.1.0",
            4096,
            "n=%si:u32 c=$comm:string t=\\\"a\":string",
            "",
        ),
        ("6.1.0", 65536, "s=+0(%di):string", ""),
        ("6.12.0", 4096, "s=+0(%di):string", ""),
    ] {
        let context = context_with_stacks(release, page_size);
        let line = format!("p:probe/f /app:0x0000000000000010 {fields}");

        match existing::check_strings(&context, &event, &line) {
            Ok(()) => assert_eq!(expected, "", "{release}: {fields}"),
            Err(error) => {
                let message = error.to_string();
                assert!(
                    !expected.is_empty() && message.contains(expected),
                    "{message}"
                );
                assert!(message.contains("reads s up to its NUL"), "{message}");
            }
        }
    }
}

#[test]
fn the_caller_of_a_32_bit_program_is_32_bits_wide() {
    let site = Definition {
        arch: Architecture(crate::arch::by_name("i386").unwrap()),
        caller_at_entry: Some(Fetch::StackPointer.deref(0)),
        ..site(Kind::Uretprobe, Vec::new())
    };
    let context = Context {
        keeps_callers: true,
        ..context(1, OLD_KERNEL)
    };

    let planted = Planted::new(&context, 0, "f".into(), &[&site]).unwrap();
    let entry = planted.definitions[1].to_string();
    assert!(entry.ends_with("=+0($stack):x32"), "{entry}");
}

#[test]
fn a_shared_event_that_cannot_be_enabled_blames_no_one_member() {
    let probe = site(Kind::Uprobe, Vec::new());
    let context = context(1, OLD_KERNEL);

    for (count, expected) in [
        (MAX_UNSHARED, "cannot enable f0: no"),
        (MAX_UNSHARED + 1, "cannot enable one of the 9 probes"),
    ] {
        let plant = |index| Planted::new(&context, index, format!("f{index}"), &[&probe]).unwrap();
        let mut planted: Vec<_> = (0..count).map(plant).collect();
        share_events(&context, &mut planted, |_| false);

        let error = Sharers::of(&planted).cannot_enable(&planted[0].event, &Error::tracefs("no"));
        assert!(error.to_string().contains(expected), "{error}");
    }
}
