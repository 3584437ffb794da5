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
            sites: callees.call_sites(binary, &function).unwrap().sites,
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
    let is_wanted = |path: &PathBuf| {
        path.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with(prefix)
    };
    paths.find(is_wanted).unwrap()
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_boot_image_alone_shows_where_a_kernels_pointers_lead() {
    for kernel in ["x86_64-5.10", "x86_64-7.3", "ppc64le-7.2"] {
        let image = kernel_file(&format!("{kernel}/boot"), "vmlinu");

        with_callees(image, |callees| {
            // Each row has a caller, a function that is stored in the member that it calls, and
            // one of the same type that is not.
            for (caller, stored, other) in [
                ("__sys_bind", "inet_bind", "kernel_bind"),
                (
                    "sock_common_setsockopt",
                    "tcp_setsockopt",
                    "do_ip_setsockopt",
                ),
                ("vfs_get_tree", "proc_get_tree", "proc_init_fs_context"),
            ] {
                let (names, sizes) = Calls::of(callees, caller).candidates();
                let has = |name: &str| names.iter().any(|each| each == name);

                assert!(has(stored) && !has(other), "{kernel} {caller}: {names:?}");
                assert_eq!(sizes, [Some(4)], "{kernel} {caller}");
            }

            let bind = Calls::of(callees, "__sys_bind");
            let check = bind.known("security_socket_bind").unwrap();
            assert_eq!(
                check.result.as_ref().unwrap().read(0xffff_ffea).errno,
                Some(22)
            );
            assert!(bind.known("__fentry__").is_none() && bind.known("_mcount").is_none());

            // In this kernel, all its calls through pointers are paravirt sites.
            if kernel == "x86_64-5.10" {
                let lock = Calls::of(callees, "_raw_spin_lock_irqsave");
                assert_eq!(lock.candidates().1, [], "{kernel}");
            }

            // The hooks of security modules are static calls on x86, and pointers elsewhere.
            let hooks = Calls::of(callees, "security_socket_bind");
            let (names, _) = hooks.candidates();
            assert!(names.contains(&"apparmor_socket_bind".into()), "{kernel}");
        });
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn a_modules_calls_lead_into_the_kernel() {
    for kernel in ["x86_64-7.3", "ppc64le-7.2"] {
        let mut options = TargetOptions::default();
        let image = kernel_file(&format!("{kernel}/boot"), "vmlinu");
        options.search.sysroot = image.ancestors().nth(2).map(PathBuf::from);

        let store = Store::new();
        let target = Target::open(&store, &image, &options).unwrap();
        let target = target.into_module("dummy").unwrap();
        let callees = Callees::new(&target);

        let setup = Calls::of(&callees, "dummy_setup");
        for name in ["ether_setup", "get_random_bytes", "dev_addr_mod"] {
            let (file, function) = setup.known(name).unwrap().body.as_ref().unwrap();
            assert_eq!((file.module(), function.name()), (None, name.into()));
        }

        let is_known = |site: &CallSite<'_>| matches!(site.target, CallTarget::Known(_));
        assert!(setup.sites.iter().all(is_known), "{kernel}");
        assert!(setup.sites.iter().all(|site| site.after != After::Tail));
    }
}

#[test]
#[ignore = "needs what tests/run installs"]
fn assembly_shows_what_a_probe_cannot_follow() {
    let scratch = tempfile::tempdir().unwrap();
    let program = scratch.path().join("jumps");

    let mut build = Command::new("x86_64-linux-gnu-gcc");
    build.args(["-nostdlib", "-static", "fixtures/jumps.s", "-o"]);
    assert!(build.arg(&program).status().unwrap().success());

    with_callees(&program, |callees| {
        let binary = &callees.target.main;
        let found = |name| {
            let function = Calls::of(callees, name).function;
            callees.call_sites(binary, &function).unwrap()
        };

        assert!(found("leaf").is_leaf && !found("leaf").runs_on);
        assert!(!found("runs_on").is_leaf && found("runs_on").runs_on);
        assert!(!found("by_register").sites[0].may_stay_inside);
        assert!(found("by_table").sites[0].may_stay_inside);
    });
}
