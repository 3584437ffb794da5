//! A booted kernel that runs shell commands. It has no network, and no disk that keeps data.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::initramfs::Initramfs;
use crate::support::toolchain::{
    AARCH64_6_12, Arch, Build, I386_6_1, Kernel, PPC64LE_7_2, X86_64_6_12,
};
use crate::support::{Run, Scratch, records};

/// How long a guest may stay silent.
const PATIENCE: Duration = Duration::from_secs(300);
/// The same for each attempt to boot it, which takes seconds.
const BOOT_PATIENCE: [Duration; 3] = [Duration::from_secs(90), Duration::from_secs(90), PATIENCE];

/// One kernel of each architecture, whose guests have a CPU that is offline.
const WITH_SPARE_CPU: [Kernel; 4] = [PPC64LE_7_2, X86_64_6_12, I386_6_1, AARCH64_6_12];

/// QEMU's arguments for an NVMe disk that reads as zeros.
const EMPTY_DISK: [&str; 4] = [
    "-blockdev",
    "null-co,node-name=empty,read-zeroes=on",
    "-device",
    "nvme,drive=empty,serial=empty",
];

pub struct Guest {
    qemu: Child,
    console: Receiver<String>,
    log: Vec<String>,
    /// A pause in the middle of each script, as a busy host makes.
    pub stutter: Duration,
}

impl Guest {
    pub fn boot(kernel: Kernel, files: Initramfs) -> Self {
        Self::boot_with_spare_cpus(kernel, files, WITH_SPARE_CPU.contains(&kernel).into())
    }

    /// The guest has `/dev/nvme0n1`, if its kernel has the driver built in.
    pub fn boot_with_disk(kernel: Kernel, files: Initramfs) -> Self {
        Self::boot_with(kernel, files, 0, &EMPTY_DISK)
    }

    /// The spare CPUs come after the kernel's own number of them, and are offline. The first can be brought online.
    pub fn boot_with_spare_cpus(kernel: Kernel, files: Initramfs, spare: u8) -> Self {
        Self::boot_with(kernel, files, spare, &[])
    }

    /// The same, but any of the spare CPUs can be brought online. Such a guest is slower to boot.
    pub fn boot_with_present_cpus(kernel: Kernel, files: Initramfs, spare: u8) -> Self {
        let present = format!("cpus={}", kernel.cpus + spare);
        Self::boot_with(kernel, files, spare, &["-smp", &present])
    }

    /// The two-CPU guest has been seen to hang as it boots. No probe exists until the shell is ready, so only a
    /// hang before then gets another attempt.
    fn boot_with(kernel: Kernel, files: Initramfs, spare: u8, more_options: &[&str]) -> Self {
        let scratch = Scratch::new();
        let initramfs = scratch.write("initramfs", files.finish());
        for patience in BOOT_PATIENCE {
            let mut guest = Self::start(kernel, &initramfs, spare, more_options);
            let Err(why) = guest.wait_for_shell(patience) else {
                return guest;
            };
            // Unlike `eprintln!`, this shows when the test passes.
            let report = format!(
                "{kernel:?} did not boot ({why}); its console:\n{}\n",
                guest.last_lines()
            );
            std::io::stderr().write_all(report.as_bytes()).unwrap();
            assert_eq!(
                why,
                RecvTimeoutError::Timeout,
                "the guest died as it booted"
            );
        }
        panic!("{kernel:?} hung at each attempt to boot it");
    }

    fn start(kernel: Kernel, initramfs: &str, spare_cpus: u8, more_options: &[&str]) -> Self {
        let pseries =
            "pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off";
        let (program, machine, cpu, console) = match kernel.arch {
            Arch::Ppc64le if kernel.build == Build::PcRelative => {
                ("qemu-system-ppc64", pseries, "power10", "hvc0")
            }
            Arch::Ppc64le => ("qemu-system-ppc64", pseries, "power9", "hvc0"),
            Arch::X86_64 => ("qemu-system-x86_64", "pc", "max", "ttyS0"),
            // Its own algorithm for pointer authentication is much quicker to emulate than Arm's.
            Arch::Aarch64 => (
                "qemu-system-aarch64",
                "virt",
                "max,pauth-impdef=on,sve=off",
                "ttyAMA0",
            ),
            Arch::I386 => ("qemu-system-i386", "pc", "max", "ttyS0"),
        };

        let mut options =
            format!("console={console} quiet panic=-1 no_timer_check cryptomgr.notests");
        if kernel.build == Build::ClangWithFineIbt {
            // QEMU has no IBT, so the kernel would choose kCFI by itself.
            options += " cfi=fineibt,paranoid";
        }
        if spare_cpus > 0 {
            options += &format!(" maxcpus={}", kernel.cpus);
        }

        // The firmware takes long to start many CPUs, so the spare ones after the first are empty sockets.
        let smp = format!(
            "{},maxcpus={}",
            kernel.cpus + spare_cpus.min(1),
            kernel.cpus + spare_cpus
        );

        let mut qemu = Command::new(program)
            .args([
                "-M",
                machine,
                "-cpu",
                cpu,
                "-kernel",
                &kernel.boot_image(),
                "-initrd",
                initramfs,
            ])
            .args(["-append", &options])
            // With a thread for each processor, QEMU 7.2 can run code that the kernel has patched already.
            .args(["-smp", &smp, "-accel", "tcg,thread=single"])
            .args(more_options)
            .args(
                "-m 2G -vga none -nic none -display none -monitor none -serial stdio -no-reboot"
                    .split(' '),
            )
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {program}: {error}; tests/run installs it"));
        let (sender, console) = channel();
        let lines = BufReader::new(qemu.stdout.take().unwrap())
            .split(b'\n')
            .map_while(Result::ok);
        std::thread::spawn(move || {
            lines
                .map(|line| String::from_utf8_lossy(&line).trim_end().to_owned())
                .try_for_each(|line| sender.send(line))
        });
        Self {
            qemu,
            console,
            log: Vec::new(),
            stutter: Duration::ZERO,
        }
    }

    fn wait_for_shell(&mut self, patience: Duration) -> Result<(), RecvTimeoutError> {
        while !self
            .log
            .last()
            .is_some_and(|line| line.ends_with("@@ready"))
        {
            self.log.push(self.console.recv_timeout(patience)?);
        }
        Ok(())
    }

    fn last_lines(&self) -> String {
        self.log[self.log.len().saturating_sub(200)..].join("\n")
    }

    fn line(&mut self) -> String {
        let line = self.console.recv_timeout(PATIENCE).unwrap_or_else(|why| {
            panic!(
                "the guest hung or died ({why}); its console:\n{}",
                self.last_lines()
            )
        });
        self.log.push(line.clone());
        line
    }

    fn block(&mut self) -> Vec<u8> {
        let encoded: String = std::iter::repeat_with(|| self.line())
            .take_while(|line| line != "@@")
            .collect();
        let packed = BASE64_STANDARD
            .decode(&encoded)
            .unwrap_or_else(|_| panic!("the console was disturbed: {encoded}"));
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&packed[..])
            .read_to_end(&mut bytes)
            .unwrap();
        bytes
    }

    fn exchange(&mut self, script: &str) -> (i32, Vec<u8>, Vec<u8>) {
        self.log.push(format!("$ {script}"));
        let line = BASE64_STANDARD.encode(script) + "\n";
        for half in line.as_bytes().chunks(line.len().div_ceil(2)) {
            self.qemu.stdin.as_mut().unwrap().write_all(half).unwrap();
            std::thread::sleep(self.stutter);
        }
        let status = std::iter::repeat_with(|| self.line())
            .find_map(|line| line.split_once("@@status ")?.1.parse().ok());
        (status.unwrap(), self.block(), self.block())
    }

    /// Runs a script. `$T` is tracefs.
    pub fn sh(&mut self, script: &str) -> Run {
        let (status, stdout, stderr) = self.exchange(script);

        // Whether probeaddr reports a slow step depends on the load of the machine.
        let is_progress = |line: &str| line.contains(": still ") && line.ends_with(" the probes\n");
        let stderr = String::from_utf8_lossy(&stderr);
        let lines = stderr.split_inclusive('\n');

        Run {
            status,
            stdout: String::from_utf8_lossy(&stdout).into(),
            stderr: lines.filter(|line| !is_progress(line)).collect(),
        }
    }

    pub fn read(&mut self, path: &str) -> Vec<u8> {
        self.exchange(&format!("cat {path}")).1
    }

    /// Runs a command with the uprobes of one group enabled, and leaves them: to remove one is slow.
    pub fn traced_for_good(&mut self, definitions: &[String], command: &str) -> Vec<Hit> {
        for some in definitions.chunks(100) {
            self.sh(&format!(
                "cat >>$T/uprobe_events <<'END'\n{}\nEND",
                some.join("\n")
            ))
            .ok();
        }
        let group = definitions[0][2..].split('/').next().unwrap();
        let script = format!(
            "set -e; echo 8192 >$T/buffer_size_kb; echo >$T/trace; echo 1 >$T/events/{group}/enable; {command}; cat $T/trace"
        );
        self.sh(&script)
            .ok()
            .stdout
            .lines()
            .filter_map(Hit::parse)
            .collect()
    }

    /// Runs a command with some definitions enabled, and removes them again.
    pub fn traced(&mut self, definitions: &[String], command: &str) -> Trace {
        let append = |line: &String| {
            let is_uprobe = line.split(' ').nth(1).unwrap().starts_with('/');
            format!(
                "echo '{line}' >>$T/{}probe_events || {{ cat $T/error_log >&2; exit 1; }}\n",
                if is_uprobe { 'u' } else { 'k' }
            )
        };
        for some in definitions.chunks(100) {
            self.sh(&some.iter().map(append).collect::<String>()).ok();
        }
        let groups: std::collections::BTreeSet<_> = definitions
            .iter()
            .map(|line| line[2..].split('/').next().unwrap())
            .collect();
        let switch = |state: u8| {
            groups
                .iter()
                .map(|group| format!("echo {state} >$T/events/{group}/enable\n"))
                .collect::<String>()
        };
        self.sh(&format!(
            "set -e; echo 0 >$T/tracing_on; echo 8192 >$T/buffer_size_kb; echo >$T/trace\n{}",
            switch(1)
        ))
        .ok();
        let run = self.sh(&format!(
            "echo 1 >$T/tracing_on\n{command}\nstatus=$?; echo 0 >$T/tracing_on; exit $status"
        ));
        let kprobes = self.sh("cat /sys/kernel/debug/kprobes/list").ok().stdout;
        // The head is enough where a probe is on every instruction.
        let text = self.sh("grep -v '^#' $T/trace | head -n 3000").stdout;
        self.sh(&format!(
            "{}: >$T/kprobe_events; : >$T/uprobe_events",
            switch(0)
        ))
        .ok();
        Trace {
            run,
            kprobes,
            hits: text.lines().filter_map(Hit::parse).collect(),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        _ = self.qemu.kill();
        _ = self.qemu.wait();
    }
}

/// The definitions of specs that must all be accepted, made on the host.
#[track_caller]
pub fn definitions(file: &str, flags: &[&str], specs: &[impl AsRef<str>]) -> Vec<String> {
    let definition = |record: &Value| {
        record["definition"]
            .as_str()
            .unwrap_or_else(|| panic!("refused in {file}: {record}"))
            .into()
    };
    records(file, flags, specs).iter().map(definition).collect()
}

#[derive(Debug)]
pub struct Hit {
    pub comm: String,
    pub event: String,
    /// All that follows the location.
    pub fields: String,
}

impl Hit {
    fn parse(line: &str) -> Option<Self> {
        let (head, rest) = line.split_once(": (")?;
        let comm = head.split(" [").next()?.rsplit_once('-')?.0.trim().into();
        Some(Self {
            comm,
            event: head.rsplit(' ').next()?.into(),
            fields: rest.split_once(')')?.1.trim().into(),
        })
    }
}

pub struct Trace {
    pub run: Run,
    /// Where the kernel says that its kprobes were.
    pub kprobes: String,
    pub hits: Vec<Hit>,
}

impl Trace {
    /// The fields of each hit of an event.
    pub fn of(&self, event: &str) -> Vec<&str> {
        self.hits
            .iter()
            .filter(|hit| hit.event == event)
            .map(|hit| hit.fields.as_str())
            .collect()
    }

    pub fn count(&self, event: &str, fields: &str) -> usize {
        self.of(event)
            .iter()
            .filter(|each| each.contains(fields))
            .count()
    }

    pub fn counts(&self) -> BTreeMap<&str, usize> {
        self.hits
            .iter()
            .map(|hit| (hit.event.as_str(), self.count(&hit.event, "")))
            .collect()
    }
}
