//! The texts of `-h` and `--help`.

use clap::CommandFactory;

use super::Args;

/// The text of `-h`. It must fit on a screen of 24 lines and 80 columns.
pub const SUMMARY: &str = "\
Work out where a kprobe or uprobe belongs, and check that it is safe there

  probeaddr vfs_read vmlinux             print a checked kprobe definition
  probeaddr 'malloc bytes' libc          print a uprobe, with an argument
  probeaddr --explain vfs_read vmlinux   show why the probe goes there
  probeaddr --trace 'vfs_read count'     watch the running kernel
  probeaddr --unwind perf.data           print a recording's call chains
  probeaddr --decode oops.txt vmlinux    give a backtrace its source lines

Usage: probeaddr [OPTIONS] SPEC... [FILE] [-- COMMAND...]

      --explain  Show the code, the source line and the checks of each site
  -F, --funcs    List functions, SDT markers or tracepoints ('sched:*')
  -L, --line     List the source lines that can be probed
  -V, --vars     List variables, an event's fields or a struct's members
  -a, --add      Install the probes. If one fails, none is installed
  -d, --del      Remove the installed events that match [GROUP:]EVENT globs
  -l, --list     List the installed probes
      --trace    Install the probes, print their hits, and remove them again
      --replay   Ask new questions of the hits that a trace has saved

--help has every option and the spec grammar. `man probeaddr` has the rest.
";

/// The layout of `--help`, as a template for clap.
const TEMPLATE: &str = "\
{about}

{usage-heading} {usage}

Specs:
  A spec is [[GROUP:]EVENT=]POINT [ARG...] [if CONDITION]. Quote one with spaces.

  POINT says where the probe goes:
    func  glob*  func@file.c    the entry of a function, and its inlined copies
    Class::method  pkg.Func     the same, in C++, Rust or Go
    func+0x10                   an offset from the symbol, as objdump prints it
    func%return                 a return probe
    func%exit                   a probe on each instruction that leaves it
    func:3  file.c:120          a source line; after a function, it is relative
    func;pattern                the function's source lines that match a glob
    0xADDRESS                   a link-time address
    %sdt_PROVIDER:NAME          an SDT marker
    GROUP:EVENT                 with --trace, a tracepoint; its fields are the ARGs

  ARG is [NAME=]VALUE[:TYPE], and says what each hit shows. Without a NAME, one that is no
  variable may be named by its position, as in arg2=:
    count  file->f_flags  p[2]  a variable, with its type from DWARF or BTF
    current->pid                a member of the running task
    $params  $vars              every parameter, or every variable
    $retval  $latency           on %return, the result and the nanoseconds taken
    $caller                     the return address
    *how  *file->f_inode        every member of a struct
    $arg1  $arg2                an argument without debug info; bpftrace's arg0 is $arg1
    %di  +8(%sp)  @sym          the kernel's own fetch arguments

  TYPE says how to show it. Without debug info the default is hex. A std::string needs none:
    :u32  :s64  :x8             a number: unsigned, signed or in hex
    :string  :ustring           a string; from the kernel, one in user space
    :ip                         with --trace, an IPv4 or IPv6 address, like ntop()
    :be16  :be32  :be64         with --trace, a number in network order, such as a port
    :bytes[16]  :bytes[count]   with --trace, up to 256 bytes in hex, like buf()
    :strings                    with --trace, an argv up to its NULL, like join()

  CONDITION joins comparisons with &&, || and !:
    count > 4096 && $comm == \"cat\"
    $retval == -ENOENT || $latency > 1.5ms || name ~ \"*.conf\"
    daddr:ip == \"10.0.0.0/8\" && newstate == TCP_CLOSE

  A trace names enums, errnos, a tracepoint's states and flags, system calls and files by
  itself, as in id=257 (openat). A condition takes the names too, except those of files.

Examples:
  Print a kprobe for another machine's kernel:
    probeaddr 'vfs_read count' vmlinux
  Look for a tracepoint, its fields, and a struct's members:
    probeaddr -F 'sched:*' '*:*state*'
    probeaddr -V sched:sched_switch 'struct task_struct'
  See the connections to a port, what is run, and what is written:
    probeaddr --trace 'sock:inet_sock_set_state daddr:ip newstate if dport == 6379'
    probeaddr --trace 'sys_execve argv:strings'
    probeaddr --trace 'ksys_write buf:bytes[count] if fd == 1' -- ./app
  Count system calls by name:
    probeaddr --trace 'raw_syscalls:sys_enter id' --count-by id --duration 5
  See the calls of a function in a stripped program, by its address:
    probeaddr --trace '0x1139%return n=$arg1:s32 ret=$retval:s32 $latency' ./app -- ./app
  See which opens fail:
    probeaddr --trace 'do_sys_openat2%return filename:ustring ret=$retval if $retval < 0'
  See how long reads take:
    probeaddr --trace 'vfs_read%return t=$latency' --histogram t --duration 5
  See which line makes a system call fail:
    probeaddr --trace 'sys_mount if $retval < 0' --tree --steps --depth 6 -- ./app
  See which functions take the most time in all:
    probeaddr --trace 'vfs_*%return $latency' --sum latency --top 10
  See who allocates in a program:
    probeaddr --trace malloc libc --count-by stack -- ./app
  Draw a flame graph:
    probeaddr --unwind perf.data --format svg >app.svg

{all-args}

`man probeaddr` has the whole grammar, the codes of the findings and the exit statuses.";

/// Returns the text of `--help`.
pub fn full() -> String {
    let mut command = Args::command().help_template(TEMPLATE);
    command.render_long_help().to_string()
}
