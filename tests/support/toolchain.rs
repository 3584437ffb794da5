//! The compilers, and the kernels and programs that `tests/fetch` has cached.

use std::path::PathBuf;

use super::{Scratch, in_checkout, run, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Ppc64le,
    X86_64,
    I386,
    Aarch64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compiler {
    Gcc,
    Clang,
}

pub fn cached(path: &str) -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let default = || {
        variable("XDG_CACHE_HOME")
            .unwrap_or_else(|| variable("HOME").unwrap().join(".cache"))
            .join("probeaddr")
    };
    let path = variable("PROBEADDR_CACHE")
        .unwrap_or_else(default)
        .join(path);
    assert!(
        path.exists(),
        "{} is missing; tests/run downloads it",
        path.display()
    );
    path
}

/// A program of conda-forge's GCC or LLVM, which are newer than Debian's.
pub fn newest_compiler(name: &str) -> String {
    text(cached(&format!("compilers/bin/{name}")))
}

impl Arch {
    pub const ALL: [Self; 4] = [Self::Ppc64le, Self::X86_64, Self::I386, Self::Aarch64];

    fn pick(self, names: [&'static str; 4]) -> &'static str {
        names[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.pick(["ppc64le", "x86_64", "i386", "aarch64"])
    }

    pub fn triple(self) -> &'static str {
        self.pick([
            "powerpc64le-linux-gnu",
            "x86_64-linux-gnu",
            "i686-linux-gnu",
            "aarch64-linux-gnu",
        ])
    }

    pub fn multiarch(self) -> &'static str {
        self.pick([
            "powerpc64le-linux-gnu",
            "x86_64-linux-gnu",
            "i386-linux-gnu",
            "aarch64-linux-gnu",
        ])
    }

    /// One of binutils' or GCC's programs.
    pub fn tool(self, name: &str) -> String {
        format!("{}-{name}", self.triple())
    }

    /// One of the root directories that `tests/fetch` makes of Debian's packages.
    pub fn root(self, name: &str) -> String {
        text(cached(&format!(
            "{name}/{}",
            self.pick(["ppc64el", "amd64", "i386", "arm64"])
        )))
    }

    /// The root with busybox, libraries, debug files and perf.
    pub fn userland(self) -> String {
        self.root("userland")
    }

    pub fn libc(self) -> String {
        format!("{}/lib/{}/libc.so.6", self.userland(), self.multiarch())
    }

    /// Compiles a file of `fixtures/` with `-O2 -g` and then `flags`.
    pub fn compile(
        self,
        compiler: Compiler,
        scratch: &Scratch,
        source: &str,
        output: &str,
        flags: &[&str],
    ) -> String {
        let (source, output, target) = (
            in_checkout(&format!("fixtures/{source}")),
            scratch.path(output),
            format!("--target={}", self.triple()),
        );
        let (program, mut own_flags) = match compiler {
            Compiler::Gcc => (
                self.tool(if source.ends_with(".cpp") {
                    "g++"
                } else {
                    "gcc"
                }),
                vec![],
            ),
            Compiler::Clang => (
                "clang".into(),
                vec![target.as_str(), "-Wno-unknown-attributes"],
            ),
        };
        // As Debian does from version 13.
        own_flags.extend((self == Self::Aarch64).then_some("-mbranch-protection=standard"));
        // <sys/sdt.h> is the same for every architecture, but is installed for the host's only.
        let includes = ["-idirafter", "/usr/include/x86_64-linux-gnu"];
        run(
            program,
            &[
                &own_flags[..],
                &["-O2", "-g", "-o", &output, &source],
                &includes,
                flags,
            ]
            .concat(),
        )
        .ok();
        output
    }

    pub fn gcc(self, scratch: &Scratch, source: &str, output: &str, flags: &[&str]) -> String {
        self.compile(Compiler::Gcc, scratch, source, output, flags)
    }

    /// `libdemo.so`, and a program that uses it.
    pub fn library_and_client(self, scratch: &Scratch) -> (String, String) {
        let versions = format!(
            "-Wl,--version-script={}",
            in_checkout("fixtures/library.map")
        );
        let library = self.gcc(
            scratch,
            "library.c",
            "libdemo.so",
            &["-shared", "-fPIC", "-Wl,-soname,libdemo.so", &versions],
        );
        let client = self.gcc(
            scratch,
            "client.c",
            "client",
            &[&library, &format!("-Wl,-rpath,{}", scratch.root())],
        );
        (library, client)
    }

    pub fn go(self, scratch: &Scratch, output: &str, flags: &[&str]) -> String {
        self.go_from("gopher.go", scratch, output, flags)
    }

    /// Builds a Go program in `fixtures/`.
    pub fn go_from(self, source: &str, scratch: &Scratch, output: &str, flags: &[&str]) -> String {
        let output = scratch.path(output);
        let source = in_checkout(&format!("fixtures/{source}"));
        let (arch, cache) = (
            format!("GOARCH={}", self.pick(["ppc64le", "amd64", "386", "arm64"])),
            format!("GOCACHE={}/go", env!("CARGO_TARGET_TMPDIR")),
        );
        run(
            "env",
            &[
                &[
                    &arch,
                    &cache,
                    "GO111MODULE=off",
                    "go",
                    "build",
                    "-o",
                    &output,
                ],
                flags,
                &[&source],
            ]
            .concat(),
        )
        .ok();
        output
    }
}

/// How a kernel was built: by Debian, or by `tests/build-kernel` with another distribution's options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Debian,
    /// ThinLTO and kCFI.
    Clang,
    /// The same image, booted so that it rewrites its kCFI checks as it does on a processor with IBT.
    ClangWithFineIbt,
    FramePointers,
    PcRelative,
    NoKallsymsAll,
}

/// A row of the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub arch: Arch,
    pub series: &'static str,
    pub build: Build,
    /// How many processors its guest has.
    pub cpus: u8,
}

pub const PPC64LE_6_1: Kernel = Kernel::debian(Arch::Ppc64le, "6.1");
pub const PPC64LE_6_12: Kernel = Kernel::debian(Arch::Ppc64le, "6.12");
pub const PPC64LE_7_2: Kernel = Kernel::debian(Arch::Ppc64le, "7.2");
pub const X86_64_5_10: Kernel = Kernel::debian(Arch::X86_64, "5.10");
pub const X86_64_6_1: Kernel = Kernel::debian(Arch::X86_64, "6.1");
pub const X86_64_6_12: Kernel = Kernel::debian(Arch::X86_64, "6.12");
pub const X86_64_7_3: Kernel = Kernel {
    cpus: 2,
    ..Kernel::debian(Arch::X86_64, "7.3")
};
pub const I386_6_1: Kernel = Kernel::debian(Arch::I386, "6.1");
pub const AARCH64_6_12: Kernel = Kernel::debian(Arch::Aarch64, "6.12");
pub const KERNELS: [Kernel; 9] = [
    PPC64LE_6_1,
    PPC64LE_6_12,
    PPC64LE_7_2,
    X86_64_5_10,
    X86_64_6_1,
    X86_64_6_12,
    X86_64_7_3,
    I386_6_1,
    AARCH64_6_12,
];

pub const X86_64_CLANG: Kernel = Kernel::built(Arch::X86_64, Build::Clang);
pub const X86_64_CLANG_FINEIBT: Kernel = Kernel::built(Arch::X86_64, Build::ClangWithFineIbt);
pub const X86_64_FP: Kernel = Kernel::built(Arch::X86_64, Build::FramePointers);
pub const PPC64LE_PCREL: Kernel = Kernel::built(Arch::Ppc64le, Build::PcRelative);
pub const AARCH64_NOKALLSYMSALL: Kernel = Kernel::built(Arch::Aarch64, Build::NoKallsymsAll);

impl Kernel {
    const fn debian(arch: Arch, series: &'static str) -> Self {
        Self {
            arch,
            series,
            build: Build::Debian,
            cpus: 1,
        }
    }

    const fn built(arch: Arch, build: Build) -> Self {
        Self {
            build,
            ..Self::debian(arch, "7.3")
        }
    }

    /// The directory that has its files, laid out as Debian's packages are.
    pub fn root(self) -> String {
        let variant = match self.build {
            Build::Debian => self.series,
            Build::Clang | Build::ClangWithFineIbt => "clang",
            Build::FramePointers => "fp",
            Build::PcRelative => "pcrel",
            Build::NoKallsymsAll => "nokallsymsall",
        };

        text(cached(&format!("kernels/{}-{variant}", self.arch.name())))
    }

    /// The one file in a directory whose name starts so.
    pub fn file(self, directory: &str, start: &str) -> String {
        let mut entries = std::fs::read_dir(format!("{}/{directory}", self.root()))
            .unwrap()
            .map(Result::unwrap);
        text(
            entries
                .find(|entry| entry.file_name().to_str().unwrap().starts_with(start))
                .unwrap()
                .path(),
        )
    }

    pub fn vmlinux(self) -> String {
        self.file("usr/lib/debug/boot", "vmlinux-")
    }

    /// The directory that has a part of its source. Only the oldest and the newest have one.
    pub fn source(self) -> String {
        text(cached(&format!(
            "sources/{}-{}",
            self.arch.name(),
            self.series
        )))
    }

    pub fn boot_image(self) -> String {
        self.file("boot", "vmlinu")
    }

    pub fn release(self) -> String {
        self.vmlinux().rsplit_once("vmlinux-").unwrap().1.into()
    }

    /// A module as it is shipped, by its path under `kernel/`, such as `fs/xfs/xfs`.
    pub fn module(self, path: &str) -> String {
        let (directory, name) = path.rsplit_once('/').unwrap();
        self.file(
            &format!("lib/modules/{}/kernel/{directory}", self.release()),
            &format!("{name}.ko"),
        )
    }
}
