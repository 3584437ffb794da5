//! The layouts that `-V` gives of types, against gdb's `ptype /o`.

use regex::Regex;
use serde_json::{Value, json};

use crate::support::toolchain::{Arch, Compiler, X86_64_6_12};
use crate::support::{Scratch, probeaddr, run};

/// A member's name, its offset in bits, and the size of its type.
type Place = (String, u64, u64);

fn layouts(name: &str, file: &str) -> Vec<Value> {
    probeaddr(&["-V", "--format=json", name, file]).ok().json()
}

/// The named members, at every depth that is shown.
fn places(record: &Value) -> Vec<Place> {
    let mut found = Vec::new();

    for member in record["members"].as_array().into_iter().flatten() {
        if member["members"].is_array() {
            found.extend(places(member));
        } else if let (Some(name), Some(offset)) =
            (member["name"].as_str(), member["offset"].as_u64())
        {
            let bit = member["bit_offset"].as_u64().unwrap_or(0);
            found.push((
                name.into(),
                8 * offset + bit,
                member["size"].as_u64().unwrap_or(0),
            ));
        }
    }
    found
}

/// Checks the size, and each member that gdb shows on one line. Returns how many those are.
#[track_caller]
fn compare_with_gdb(name: &str, record: &Value, file: &str) -> usize {
    let gdb = run(
        "gdb",
        &["-nx", "-batch", "-ex", &format!("ptype /o {name}"), file],
    )
    .ok();
    let total = Regex::new(r"total size \(bytes\): +(\d+)").unwrap();
    let size = total.captures_iter(&gdb.stdout).last().unwrap()[1].parse::<u64>();
    assert_eq!(record["size"], size.unwrap(), "{name}");

    // gdb gives no offset for the members of a union.
    let row = concat!(
        r"(?m)^/\* +(?:(\d+)(?:: *(\d+))? +\|)? +(\d+) \*/",
        r".*[ *]([A-Za-z_]\w*)(?:\[\d*\])*(?: : \d+)?;$",
    );
    let theirs: Vec<_> = Regex::new(row)
        .unwrap()
        .captures_iter(&gdb.stdout)
        .collect();

    let mut compared = 0;
    for (member, bit_offset, size) in places(record) {
        let namesakes: Vec<_> = theirs.iter().filter(|row| row[4] == member).collect();
        let agrees = |row: &&regex::Captures<'_>| {
            let number = |group| Some(row.get(group)?.as_str().parse::<u64>().unwrap());
            let offset = number(1).map(|bytes| 8 * bytes + number(2).unwrap_or(0));
            offset.is_none_or(|offset| offset == bit_offset) && number(3) == Some(size)
        };

        // gdb opens a member that is a struct, and so puts its name on another line.
        if !namesakes.is_empty() && !gdb.stdout.contains(&format!("}} {member};")) {
            assert!(
                namesakes.iter().any(agrees),
                "{member} of {name}: {}",
                gdb.stdout
            );
            compared += 1;
        }
    }
    compared
}

#[test]
#[ignore = "needs g++, clang and gdb"]
fn a_programs_types_are_laid_out_as_gdb_has_them() {
    let scratch = Scratch::new();

    for (compiler, version) in [(Compiler::Gcc, "-gdwarf-5"), (Compiler::Clang, "-gdwarf-4")] {
        let flags = [version, "-lstdc++"];
        let file = Arch::X86_64.compile(compiler, &scratch, "layouts.cpp", "layouts", &flags);

        for (name, members) in [
            ("struct packet", 10),
            ("union word", 2),
            ("lock_t", 2),
            ("shop::Item::Price", 2),
            ("shop::Box<shop::Base>", 1),
            ("depot::Base", 1),
        ] {
            let found = layouts(name, &file);
            assert_eq!(found.len(), 1, "{found:?}");
            assert!(
                compare_with_gdb(name, &found[0], &file) >= members,
                "{name}"
            );
        }

        let enumerators = json!([{"name": "RED", "value": -1}, {"name": "GREEN", "value": 7}]);
        assert_eq!(layouts("enum colour", &file)[0]["enumerators"], enumerators);
        assert_eq!(layouts("struct Base", &file).len(), 2);

        let item = &layouts("class Item", &file)[0];
        let members = item["members"].as_array().unwrap().iter();
        let mut kinds: Vec<_> = members
            .filter_map(|member| member["kind"].as_str())
            .collect();
        kinds.sort_unstable();

        // The pointer to the vtable is a member too.
        assert_eq!(
            kinds,
            ["base", "member", "member", "static", "virtual base"]
        );

        // By the Itanium ABI that pointer comes first, and a base without a vtable after it.
        assert_eq!(places(item)[0], ("id".into(), 64, 8));
    }
}

#[test]
#[ignore = "needs a kernel and gdb"]
fn a_kernels_btf_gives_the_layout_that_gdb_finds_in_dwarf() {
    let record = &layouts("struct sk_buff", &X86_64_6_12.boot_image())[0];
    assert_eq!(record["from"], "btf");

    // gdb takes many seconds to index a vmlinux, and a small module has the same type.
    let release = X86_64_6_12.release();
    let directory = format!("usr/lib/debug/lib/modules/{release}/kernel/drivers/net");
    let module = X86_64_6_12.file(&directory, "dummy.ko");
    assert!(compare_with_gdb("struct sk_buff", record, &module) > 60);

    probeaddr(&["-V", "struct sk_buf", &X86_64_6_12.boot_image()])
        .fails(1, &["did you mean", "sk_buff"]);
}
