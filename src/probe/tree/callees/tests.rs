//! The oracles are objdump, and the source of the fixtures and of the kernel.

use std::path::PathBuf;
use std::process::Command;

use regex::Regex;

use super::*;
use crate::event::ResultKind;
use crate::lang::display_name;
use crate::{Store, TargetOptions};

/// A function of a target's main file, and its calls.
struct Calls<'t, 'a> {
    callees: &'t Callees<'t, 'a>,
    function: Function<'a>,
    sites: Vec<CallSite<'a>>,
}

impl<'t, 'a> Calls<'t, 'a> {
    fn of(callees: &'t Callees<'t, 'a>, name: &str) -> Self {
        let binary = &callees.target.main;
        let function = binary.function_of(binary.symbols().named(name).first().expect(name));

        Self {
            sites: callees.call_sites(binary, &function).unwrap(),
            callees,
            function,
        }
    }

    fn known(&self, name: &str) -> Option<&Callee<'a>> {
        self.sites.iter().find_map(|site| match &site.target {
            CallTarget::Known(callee) if callee.name == name => Some(callee),
            _ => None,
        })
    }

    /// The names of the candidates of all its calls through pointers, and the size of each result.
    fn candidates(&self) -> (Vec<String>, Vec<Option<u8>>) {
        let mut names = Vec::new();
        let mut sizes = Vec::new();

        for site in &self.sites {
            if let CallTarget::Pointer { fetch } = &site.target {
                assert!(fetch.is_some(), "{}", site.address);
                let binary = &self.callees.target.main;
                let found = self.callees.candidates(binary, &self.function, site);

                names.extend(found.functions.into_iter().map(|callee| callee.name));
                sizes.push(found.result.map(|result| result.size));
            }
        }

        names.sort();
        (names, sizes)
    }
}

fn with_callees(path: impl AsRef<std::path::Path>, check: impl FnOnce(&Callees<'_, '_>)) {
    let store = Store::new();
    let target = Target::open(&store, path, &TargetOptions::default()).unwrap();
    check(&Callees::new(&target));
}

#[test]
fn the_calls_of_the_sample_are_those_that_objdump_shows() {
    let heading = Regex::new(r"^[0-9a-f]+ <([^>]+)>").unwrap();
    let call = Regex::new(
        r"^ *([0-9a-f]+):\t(?:bctrl|call +\*|(?:call|bl) +\w+ <(?:\w+\.plt_call\.)?([^>@+]+))",
    )
    .unwrap();

    for arch in ["x86_64", "i386", "ppc64le"] {
        let path = format!("fixtures/built/sample-{arch}");
        let listing = std::fs::read_to_string(format!("{path}.objdump")).unwrap();

        let mut expected = Vec::new();
        let mut is_wanted = false;
        for line in listing.lines() {
            if let Some(heading) = heading.captures(line) {
                is_wanted = ["main", "work", "work.cold"].contains(&&heading[1]);
            } else if let Some(call) = call.captures(line).filter(|_| is_wanted) {
                let name = call.get(2).map_or("*", |name| name.as_str());
                let address = u64::from_str_radix(&call[1], 16).unwrap();
                expected.push((address, display_name(name).into_owned()));
            }
        }
        expected.retain(|(_, name)| !name.contains("get_pc_thunk"));
        assert!(expected.len() >= 9, "{arch}");

        with_callees(&path, |callees| {
            let sites = ["main", "work"].map(|name| Calls::of(callees, name).sites);
            let describe = |site: &CallSite<'_>| match &site.target {
                CallTarget::Known(callee) => (site.address.0, callee.name.clone()),
                CallTarget::Pointer { .. } => (site.address.0, "*".into()),
            };

            let mut found: Vec<_> = sites.iter().flatten().map(describe).collect();
            found.sort();
            assert_eq!(found, expected, "{arch}");
        });
    }
}

#[test]
fn results_have_the_types_of_the_source() {
    for arch in ["x86_64", "ppc64le"] {
        with_callees(format!("fixtures/built/sample-{arch}"), |callees| {
            let work = Calls::of(callees, "work");
            let leaf = work.known("leaf").unwrap().result.as_ref().unwrap();
            assert_eq!((leaf.size, &leaf.kind), (4, &ResultKind::Signed));
            assert_eq!(work.known("complain").unwrap().result, None);

            let clone = Calls::of(callees, "weigh.isra.0").function;
            assert_eq!(callees.result_of(&callees.target.main, &clone), None);
        });
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_programs_pointers_and_imports_lead_to_their_functions() {
    let scratch = tempfile::tempdir().unwrap();
    let program = scratch.path().join("callees");

    for (compiler, flags) in [
        ("x86_64-linux-gnu-g++", "-O0"),
        ("x86_64-linux-gnu-g++", "-O2 -fno-plt -fno-devirtualize"),
        ("x86_64-linux-gnu-g++", "-O1 -mindirect-branch=thunk"),
        ("powerpc64le-linux-gnu-g++", "-O1"),
    ] {
        let mut build = Command::new(compiler);
        build.args(flags.split(' '));
        build.args(["-g", "fixtures/callees.cpp", "-o"]);
        assert!(build.arg(&program).status().unwrap().success());

        with_callees(&program, |callees| {
            let (methods, sizes) = Calls::of(callees, "measure").candidates();
            assert_eq!(methods, ["Circle::area", "Square::area"], "{flags}");
            assert_eq!(sizes, [Some(8)]);

            let (operations, sizes) = Calls::of(callees, "shut").candidates();
            assert_eq!(operations, ["close_disk", "close_tape"], "{flags}");
            assert_eq!(sizes, [Some(2)]);

            // strlen is an IFUNC. Only this machine's C library is where the loader looks.
            let greet = Calls::of(callees, "greet");
            assert!(greet.known("strlen").unwrap().body.is_none());
            if compiler.starts_with(std::env::consts::ARCH) {
                let (library, _) = greet.known("puts").unwrap().body.as_ref().unwrap();
                assert_eq!(library.file_name(), "libc.so.6");
            }
        });
    }
}

/// The first file whose name starts with `prefix`, in a directory of a kernel from `tests/fetch`.
fn kernel_file(directory: &str, prefix: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = variable("PROBEADDR_CACHE").unwrap_or_else(|| caches.unwrap().join("probeaddr"));

    let entries = std::fs::read_dir(cache.join("kernels").join(directory)).unwrap();
    let mut paths = entries.map(|entry| entry.unwrap().path());
    let is_wanted = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(prefix);
    paths.find(is_wanted).unwrap()
}

#[test]
#[ignore = "needs what tests/run installs"]
fn dump() {
    for kernel in ["x86_64-5.10", "x86_64-7.3", "ppc64le-7.2", "aarch64-6.12"] {
        with_callees(kernel_file(&format!("{kernel}/boot"), "vmlinu"), |callees| {
            let b = &callees.target.main;
            for name in ["__sys_setsockopt", "do_sock_setsockopt", "sock_common_setsockopt", "__sys_bind", "inet_bind", "inet_bind_sk","vfs_get_tree", "mmap_region", "__mmap_new_vma", "do_dentry_open", "vfs_read", "security_socket_bind", "__sys_listen", "do_mmap"] {
                if b.symbols().named(name).is_empty() { continue }
                let t = std::time::Instant::now();
                let calls = Calls::of(callees, name);
                println!("\n{kernel} {name} {:?}", t.elapsed());
                for site in &calls.sites {
                    match &site.target {
                        CallTarget::Known(c) => print!(" {}{}{}", c.name, if c.result.is_some() {"="} else {""}, if c.body.is_none() {"?"} else {""}),
                        CallTarget::Pointer { fetch } => {
                            let t = std::time::Instant::now();
                            let c = callees.candidates(b, &calls.function, site);
                            let caller = sites::Caller::new(callees, b, &calls.function).unwrap();
                            let o = caller.origin(caller.graph.index_at(site.address).unwrap());
                            println!("\n   * {:?} {} {:x?} {:?} {:?} {:?}", fetch.as_ref().map(|f| f.to_string()), site.seen_at != [site.address], o.offsets, c.result.map(|r| r.size), c.functions.iter().map(|f| &f.name).collect::<Vec<_>>(), t.elapsed());
                        }
                    }
                }
            }
        });
    }
}
