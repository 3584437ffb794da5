use super::*;

/// The labels that the argument of a `%s` gives to the `int` called `f`.
fn labels(argument: &str) -> Option<Labels> {
    labels_in(&format!(r#""f=%s", {argument}"#))
}

fn labels_in(format: &str) -> Option<Labels> {
    let dialect = Dialect {
        long_bits: 64,
        enumerator: &|name| (name == "KNOWN").then_some(3),
    };
    Some(printed(format, &dialect).remove("f")?.into_labels(32, true))
}

fn names<const N: usize>(labels: &Labels, numbers: [i128; N]) -> [String; N] {
    numbers.map(|number| {
        let mut name = String::new();
        labels.write_name(number, &mut name);
        name
    })
}

fn constants(labels: &Labels) -> Vec<(i128, &str)> {
    let constants = labels.constants().iter();
    constants.map(|(value, name)| (*value, &**name)).collect()
}

#[test]
fn symbols_have_the_values_that_c_gives_them() {
    let labels = labels(
        r#"__print_symbolic(REC->f, { (( gfp_t)(1UL << (KNOWN))) | 010 + 1, "A" "B" },
        { -2, "ENOENT" }, { ~0u, "UNSIGNED" }, { 1 << 31, "TOP" }, { (u8)0x101, "CUT" },
        { -1, ((void *)0) }, { 5, "LATE" })"#,
    )
    .unwrap();

    assert_eq!(
        names(&labels, [9, -2, -1, -(1 << 31), 1, 5]),
        ["AB", "ENOENT", "", "TOP", "CUT", ""]
    );
    assert_eq!(
        constants(&labels),
        [(-(1 << 31), "TOP"), (1, "CUT"), (9, "AB")]
    );
}

#[test]
fn adjacent_conversions_make_one_name() {
    let labels = labels_in(
        r#""f=%s%s %d", (REC->f & 0xff) ? __print_flags(REC->f & 0xff, "|", { 1, "S" },
        { 2, "D" }) : "R", REC->f & 0x100 ? "+" : "", REC->g"#,
    )
    .unwrap();

    assert_eq!(
        names(&labels, [0, 0x100, 3, 0x11, 0x10]),
        ["R", "R+", "S|D", "S|0x10", ""]
    );
    assert_eq!(constants(&labels), [(0, "R"), (1, "S"), (2, "D")]);
}

#[test]
fn the_name_of_a_part_of_a_field_is_no_constant() {
    let labels = labels_in(
        r#""%s %s", __print_symbolic(REC->f & 3, { 1, "LOW" }),
        __print_flags(REC->f >> 2, "|", { 1, "A" }, { 4, "C" })"#,
    )
    .unwrap();

    assert_eq!(names(&labels, [1, 5, 16]), ["LOW", "LOW A", "C"]);
    assert_eq!(constants(&labels), []);
}

#[test]
fn what_is_not_understood_in_full_gives_no_names() {
    let deep = format!("{}1{}", "(".repeat(9999), ")".repeat(9999));
    let long = format!("REC->f{}", " + 1".repeat(9999));

    for (subject, value) in [
        ("REC->f", "UNKNOWN"),
        ("REC->f", "(odd_t)1"),
        ("REC->f", "1 << 32"),
        ("REC->f", "1 / 0"),
        ("REC->f", "REC->f"),
        ("REC->f", &deep),
        ("REC->f & REC->g", "1"),
        ("REC->f[0]", "1"),
        ("decode(REC->f)", "1"),
        (&long, "1"),
    ] {
        let argument = format!(r#"__print_symbolic({subject}, {{ 2, "B" }}, {{ {value}, "A" }})"#);
        assert_eq!(labels(&argument), None, "{argument}");
    }
    assert_eq!(labels(r#"REC->f ? "," : """#), None);
}
