//! Why each call of `fixtures/errors.c` fails, and where the kernel's own source has that test.

use std::ops::RangeInclusive;

use crate::support::toolchain::Kernel;

/// A failing system call. Where versions differ, the first function and condition that fit count.
pub struct Case {
    pub call: &'static str,
    pub errno: &'static str,
    file: &'static str,
    functions: &'static [&'static str],
    /// How the `if` starts that chooses the error.
    conditions: &'static [&'static str],
}

pub const CASES: [Case; 10] = [
    Case {
        call: "setsockopt",
        errno: "EINVAL",
        file: "net/ipv4/tcp.c",
        functions: &["do_tcp_setsockopt", "tcp_sock_set_keepcnt"],
        conditions: &["if (val < 1 || val > MAX_TCP_KEEPCNT)"],
    },
    Case {
        call: "mount",
        errno: "ENODEV",
        file: "fs/namespace.c",
        functions: &["do_new_mount"],
        conditions: &["if (!type)"],
    },
    Case {
        call: "mmap",
        errno: "EACCES",
        file: "mm/mmap.c",
        functions: &["do_mmap"],
        conditions: &["if (!(file->f_mode & FMODE_WRITE))"],
    },
    Case {
        call: "openat",
        errno: "EISDIR",
        file: "fs/namei.c",
        functions: &["may_open"],
        conditions: &["if (acc_mode & MAY_WRITE)"],
    },
    Case {
        call: "bind",
        errno: "EADDRNOTAVAIL",
        file: "net/ipv4/af_inet.c",
        functions: &["__inet_bind"],
        conditions: &[
            "if (!inet_addr_valid_or_nonlocal(",
            "if (!inet_can_nonlocal_bind(",
        ],
    },
    Case {
        call: "listen",
        errno: "EINVAL",
        file: "net/ipv4/af_inet.c",
        functions: &["inet_listen"],
        conditions: &["if (sock->state != SS_UNCONNECTED"],
    },
    Case {
        call: "write",
        errno: "EBADF",
        file: "fs/read_write.c",
        functions: &["vfs_write"],
        conditions: &["if (!(file->f_mode & FMODE_WRITE))"],
    },
    Case {
        call: "ftruncate",
        errno: "EINVAL",
        file: "fs/open.c",
        functions: &["do_ftruncate", "do_sys_ftruncate"],
        conditions: &["if (!S_ISREG(inode->i_mode)"],
    },
    Case {
        call: "unlinkat",
        errno: "ENOTEMPTY",
        file: "mm/shmem.c",
        functions: &["shmem_rmdir"],
        conditions: &["if (!simple_empty(dentry))"],
    },
    Case {
        call: "fcntl",
        errno: "EBUSY",
        file: "fs/pipe.c",
        functions: &["pipe_resize_ring"],
        conditions: &["if (nr_slots < n)"],
    },
];

/// The `if` that chose an error, in one kernel.
#[derive(Debug)]
pub struct Cause {
    pub function: &'static str,
    pub file: &'static str,
    /// The lines of its condition.
    pub lines: RangeInclusive<usize>,
}

/// A line of source, and its number.
type Line<'s> = (usize, &'s str);

impl Case {
    pub fn cause_in(&self, kernel: Kernel) -> Cause {
        let path = format!("{}/{}", kernel.source(), self.file);
        let source = std::fs::read_to_string(&path).unwrap();

        for function in self.functions {
            let body = body_of(function, &source);
            let is_cause = |(_, text): &Line<'_>| {
                let mut conditions = self.conditions.iter();
                conditions.any(|start| text.trim_start().starts_with(start))
            };

            if let Some(first) = body.iter().position(is_cause) {
                return Cause {
                    function,
                    file: self.file,
                    lines: lines_of_condition(&body[first..]),
                };
            }
        }
        panic!(
            "{path} has no {:?} in {:?}",
            self.conditions, self.functions
        );
    }
}

/// The lines of a function, if the file has it. In the kernel's style only its first line and its
/// braces start in the first column.
fn body_of<'s>(function: &str, source: &'s str) -> Vec<Line<'s>> {
    let head = format!(" {function}(");
    let is_head = |text: &str| text.starts_with(char::is_alphabetic) && text.contains(&head);

    (1..)
        .zip(source.lines())
        .skip_while(|(_, text)| !is_head(text))
        .take_while(|(_, text)| *text != "}")
        .collect()
}

/// The numbers of the lines from an `if` to the parenthesis that closes its condition.
fn lines_of_condition(from_if: &[Line<'_>]) -> RangeInclusive<usize> {
    let (mut opened, mut closed) = (0, 0);

    let last = from_if.iter().find(|(_, text)| {
        opened += text.matches('(').count();
        closed += text.matches(')').count();
        opened == closed
    });
    from_if[0].0..=last.unwrap().0
}
