//! Values are shown as people write them: addresses, bytes, arrays of strings and whole structs.

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::initramfs::Initramfs;
use crate::support::toolchain::{Arch, Kernel, cached, newest_compiler};
use crate::support::{Scratch, in_checkout, run, text};

/// Traces a program, and keeps its hits in `/hits`.
fn trace(guest: &mut Guest, specs: &[&str], file: &str, command: &str) -> Vec<Value> {
    let specs = specs.join("' '");
    let script = format!("probeaddr --trace --format json '{specs}' {file} -- {command}");

    guest
        .sh(&format!("{script} >/hits && cat /hits"))
        .ok()
        .json()
}

/// One part of each hit of an event, as an array.
fn parts(hits: &[Value], event: &str, part: &str) -> Value {
    let of_event = hits.iter().filter(|hit| hit["event"] == event);
    of_event.map(|hit| hit[part].clone()).collect()
}

/// The versions of libc++ that are tested, and whether each gets the alternate layout. Version 15
/// gave the flag a name, and version 20 took the union out of its `__compressed_pair`.
const LIBCXX_BUILDS: [(u8, bool); 4] = [(14, false), (14, true), (19, true), (22, false)];

/// Builds a program with the headers of one libc++.
fn build_with_libcxx(scratch: &Scratch, version: u8, is_alternate: bool) -> String {
    let headers = text(cached(&format!("libc++-{version}")));
    let source = in_checkout("fixtures/libcxx.cpp");
    let program = scratch.path(&format!("libcxx-{version}-{is_alternate}"));
    let object = format!("{program}.o");

    let mut flags = vec!["-g", "-O1", "-std=c++17", "-w", "-fno-exceptions"];
    flags.extend(["-nostdinc++", "-isystem", &headers]);
    flags.extend(["-c", &source, "-o", &object]);
    if is_alternate {
        flags.push("-D_LIBCPP_ABI_ALTERNATE_STRING_LAYOUT");
    }

    run(newest_compiler("clang"), &flags).ok();
    run("g++", &["-static", &object, "-o", &program]).ok();
    program
}

matrix!(values_have_the_forms_that_people_write: ppc64le_7_2 PPC64LE_7_2, x86_64_7_3 X86_64_7_3;
    in a full run: x86_64_5_10 X86_64_5_10);
fn values_have_the_forms_that_people_write(kernel: Kernel) {
    let scratch = Scratch::new();
    let flags = ["-static", "-std=c++17", "-w"];
    let program = kernel.arch.gcc(&scratch, "forms.cpp", "forms", &flags);

    let mut files = Initramfs::new(kernel.arch);
    files.add_probeaddr();
    files.copy(&program, "/f");

    let stripped = scratch.path("stripped");
    run(kernel.arch.tool("strip"), &["-o", &stripped, &program]).ok();
    files.copy(&stripped, "/s");

    // Rust, Go and libc++ are built only for the host.
    let is_host = kernel.arch == Arch::X86_64;
    if is_host {
        let rust = scratch.path("rust");
        let source = in_checkout("fixtures/forms.rs");
        let is_static = "-Ctarget-feature=+crt-static";
        run("rustc", &["-g", is_static, "-o", &rust, &source]).ok();
        files.copy(&rust, "/r");

        let go = scratch.path("go");
        let source = in_checkout("fixtures/forms.go");
        let cache = format!("GOCACHE={}/go", env!("CARGO_TARGET_TMPDIR"));
        run(
            "env",
            &[&cache, "GO111MODULE=off", "go", "build", "-o", &go, &source],
        )
        .ok();
        files.copy(&go, "/g");

        for (index, (version, is_alternate)) in LIBCXX_BUILDS.into_iter().enumerate() {
            let program = build_with_libcxx(&scratch, version, is_alternate);
            files.copy(&program, &format!("/l{index}"));
        }
    }

    let guest = &mut Guest::boot(kernel, files);
    in_a_program(guest);
    as_keys(guest);
    in_the_kernel(guest, kernel.arch);
    bytes_at_the_return(guest, kernel);
    in_a_stripped_program(guest, &address_of(kernel.arch, &program, "twice"));
    if is_host {
        in_rust(guest);
        in_go(guest);
        with_libcxx(guest);
    }
}

fn address_of(arch: Arch, program: &str, function: &str) -> String {
    let symbols = run(arch.tool("nm"), &[program]).ok();
    let ending = format!(" T {function}");
    let mut lines = symbols.stdout.lines();

    let digits = lines.find_map(|line| line.strip_suffix(&ending)).unwrap();
    format!("0x{digits}")
}

fn in_a_stripped_program(guest: &mut Guest, address: &str) {
    let spec = format!("twice={address}%return number=$arg1:s64 result=$retval:s64 $latency");
    let hits = trace(guest, &[&spec], "/s", "/s");
    assert_eq!(hits.len(), 1, "{hits:?}");

    let args = &hits[0]["args"];
    assert_eq!((&args["number"], &args["result"]), (&json!(21), &json!(42)));
    assert!(args["latency"].is_u64(), "{args}");
}

fn in_rust(guest: &mut Guest) {
    let specs = [
        "greet=forms::greet name part",
        "sum=forms.rs:12 $params",
        "each=forms.rs:12 lent data=some:bytes[some.length] if lent->len == 5",
        "raw=forms.rs:17 raw if raw != NULL",
        "lent=forms.rs:17 lent if lent != NULL",
    ];
    let hits = trace(guest, &specs, "/r", "/r");
    let args = |event| parts(&hits, event, "args");

    let strings = json!({ "name": "a\0b", "part": "y".repeat(20) });
    assert_eq!(args("greet"), json!([strings]));

    let lengths = json!({ "some": { "length": 3 }, "lent": { "len": 5 }, "owned": { "len": 7 } });
    assert_eq!(args("sum"), json!([lengths]));
    assert_eq!(
        args("each"),
        json!([{ "lent": { "len": 5 }, "data": "020304" }])
    );

    // A raw pointer stays one, and a condition compares a reference itself and not its length.
    let raw = args("raw");
    assert_eq!(raw.as_array().unwrap().len(), 1);
    assert!(raw[0]["raw"].as_str().unwrap().starts_with("0x"), "{raw}");
    assert_eq!(
        args("lent"),
        json!([{ "lent": { "len": 5 } }, { "lent": { "len": 0 } }])
    );
}

fn in_go(guest: &mut Guest) {
    let specs = [
        "greet=main.greet text",
        "sum=main.sum $params data=some:bytes[some.len]",
    ];
    let hits = trace(guest, &specs, "/g", "/g");
    let args = |event| parts(&hits, event, "args");

    assert_eq!(args("greet"), json!([{ "text": "hello, world" }]));
    assert_eq!(
        args("sum"),
        json!([{ "some": { "len": 3 }, "data": "020304" }])
    );
}

fn with_libcxx(guest: &mut Guest) {
    let specs = [
        "find key part",
        r#"two=find key if key == "yy""#,
        "find_at key:string",
    ];
    let keys = ["", "a\0b", &"s".repeat(22), &"l".repeat(23), "yy", "yy"];

    for (index, build) in LIBCXX_BUILDS.iter().enumerate() {
        let program = format!("/l{index}");
        let hits = trace(guest, &specs, &program, &program);
        let args = |event| parts(&hits, event, "args");

        for (position, key) in keys.iter().enumerate() {
            let expected = json!({ "key": key, "part": "hello" });
            assert_eq!(args("find")[position], expected, "{build:?}");
        }
        assert_eq!(parts(&hits, "find", "cut")[keys.len()], json!(["key"]));

        // One of them is in the long form, and the other in the short one.
        assert_eq!(args("two"), json!([{ "key": "yy" }, { "key": "yy" }]));
        assert_eq!(args("find_at"), json!([{ "key": "(fault)" }]));
    }

    let counts =
        guest.sh(r#"probeaddr --trace 'find key if key ~ "y*"' /l0 --count-by key -- /l0"#);
    assert_eq!(counts.ok().stdout, "2  find: key=\"yy\"\n");
}

fn bytes_at_the_return(guest: &mut Guest, kernel: Kernel) {
    guest
        .sh("probeaddr --trace 'twice%return number:bytes[$retval]' /f -- /f")
        .fails(1, &["a uprobe keeps no parameter", "probe a line after"]);

    let spec = "read=ksys_read%return buf:bytes[$retval] if fd == 78";
    if kernel.release().starts_with("5.") {
        guest
            .sh(&format!("probeaddr --trace '{spec}' -- /f"))
            .fails(1, &["only from Linux 6.9", "probe a line after"]);
        return;
    }

    let hits = trace(guest, &[spec], "", "/f");
    let expected = json!([{ "buf": "6e6577" }, { "buf": "" }]);
    assert_eq!(parts(&hits, "read", "args"), expected);
    assert_eq!(parts(&hits, "read", "cut"), json!([null, ["buf"]]));
}

fn as_keys(guest: &mut Guest) {
    let spec = "all=draw *shape at=shape:bytes[2] v4=shape->corners[0].x:ip";
    let keys = "shape.colour,at,v4";
    let counts = guest.sh(&format!(
        "probeaddr --trace '{spec}' /f --count-by {keys} -- /f"
    ));

    assert_eq!(
        counts.ok().stdout,
        "1  all: shape.colour=5 at=7371 v4=1.0.0.0\n"
    );
}

fn in_a_program(guest: &mut Guest) {
    let specs = [
        "dial peer->port:be16 peer->v4:ip peer->v6:ip raw=peer->port",
        r#"near=dial peer->port:be16 if peer->v4:ip == "10.0.0.0/8" && peer->v6:ip == "fe80::1""#,
        r#"far=dial peer->v4:ip if v4 == "192.0.2.1" && peer->port:be16 == 80"#,
        "swapped=twice number:be64",
        "host=dial peer->v4.s_addr:be32 if peer != NULL",
        "put data:bytes[size]",
        r#"odd=put size if data:bytes[2] == "6100""#,
        "run words:strings",
        "draw *shape",
        "find key part",
    ];
    let hits = trace(guest, &specs, "/f", "/f");
    let args = |event| parts(&hits, event, "args");
    let fault = "(fault)";

    assert_eq!(
        args("dial"),
        json!([
            { "port": 6379, "v4": "10.1.2.3", "v6": "fe80::1", "raw": 60184 },
            { "port": 80, "v4": "192.0.2.1", "v6": "2001:db8::2", "raw": 20480 },
            { "port": fault, "v4": fault, "v6": fault, "raw": fault },
        ])
    );
    assert_eq!(parts(&hits, "dial", "names")[0], json!({ "raw": "6379" }));
    assert_eq!(args("near"), json!([{ "port": 6379 }]));
    assert_eq!(args("far"), json!([{ "v4": "192.0.2.1" }]));

    assert_eq!(args("swapped"), json!([{ "number": 21_u64.swap_bytes() }]));
    assert_eq!(args("host")[0], json!({ "s_addr": 0x0a01_0203 }));

    let data = ["6100ff", &"7a".repeat(256), "", fault].map(|data| json!({ "data": data }));
    assert_eq!(args("put"), json!(data));
    assert_eq!(
        parts(&hits, "put", "cut"),
        json!([null, ["data"], ["data"], null])
    );
    assert_eq!(args("odd"), json!([{ "size": 3 }]));

    let words = json!([{ "words": ["ls", "", "-l"] }, { "words": vec!["w"; 16] }]);
    assert_eq!(args("run"), words);
    assert_eq!(parts(&hits, "run", "cut"), json!([null, ["words"]]));

    let square = json!({
        "name": "square",
        "corners[0]": { "x": 1, "y": 2 },
        "corners[1]": { "x": 3, "y": -4 },
        "is_solid": 1,
        "colour": 5,
        "sizes": "{6,7}",
    });
    assert_eq!(args("draw"), json!([{ "shape": square }]));

    assert_eq!(args("find")[0], json!({ "key": "a\0b", "part": "hello" }));
    assert_eq!(args("find")[1]["part"], "zzzz");
    assert_eq!(parts(&hits, "find", "cut"), json!([null, ["key"]]));

    let text = guest.sh("probeaddr --replay /hits").ok().stdout;
    for expected in [
        "port=6379 v4=10.1.2.3 v6=fe80::1 raw=60184 (6379)",
        r#"words=["ls","","-l"]"#,
        "shape.corners[1].y=-4",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

/// The guest has no debug info of its kernel, so the types come from BTF.
fn in_the_kernel(guest: &mut Guest, arch: Arch) {
    guest.sh("ip link set lo up").ok();

    let prefix = if arch == Arch::X86_64 { "__x64_" } else { "" };
    let peer = "to=sk->__sk_common.skc_daddr:ip port=sk->__sk_common.skc_dport:be16";
    let specs: [&str; 5] = [
        &format!(r#"tcp_connect {peer} if to == "127.0.0.1" && port == 6379"#),
        r#"state=sock:inet_sock_set_state daddr:ip if daddr == "127.0.0.0/8" && newstate == 2"#,
        "write=ksys_write buf:bytes[count] if fd == 77",
        &format!(r#"exec={prefix}sys_execve argv:strings if argv ~ "/missing *""#),
        "open=do_sys_openat2 *how",
    ];
    let hits = trace(guest, &specs, "", "sh -c '/f; true </f'");
    let args = |event| parts(&hits, event, "args");

    assert_eq!(
        args("tcp_connect"),
        json!([{ "to": "127.0.0.1", "port": 6379 }])
    );
    assert_eq!(
        args("state"),
        json!(vec![json!({ "daddr": "127.0.0.1" }); 2])
    );
    assert_eq!(args("write"), json!([{ "buf": "01026869" }]));
    assert_eq!(args("exec")[0], json!({ "argv": ["/missing", "-x"] }));

    let how = &args("open")[0]["how"];
    assert_eq!((&how["mode"], &how["resolve"]), (&json!(0), &json!(0)));
}
