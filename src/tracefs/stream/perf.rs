//! The system calls behind perf events, and their ring buffer.
//!
//! perf gives us what ftrace does not record: copies of user stacks, and what processes map.

use std::borrow::Cow;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;

use crate::Remedy;
use crate::arch::Facts;
use crate::base::bytes::u16_at;
use crate::base::error::Error;
use crate::formats::perfdata::{Attribute, AttributeBytes, Bases, HeldSample};

const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
/// What perf_event_open() takes for "every process", "every CPU" and "no group".
const UNSPECIFIED: libc::c_int = -1;

const IOCTL_TYPE: u32 = b'$' as u32;
const PERF_EVENT_IOC_ENABLE: libc::Ioctl = libc::_IO(IOCTL_TYPE, 0);
const PERF_EVENT_IOC_DISABLE: libc::Ioctl = libc::_IO(IOCTL_TYPE, 1);
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = libc::_IO(IOCTL_TYPE, 5);
const PERF_EVENT_IOC_SET_FILTER: libc::Ioctl = libc::_IOW::<*const libc::c_char>(IOCTL_TYPE, 6);

/// The offsets of `data_head` and `data_tail` in `perf_event_mmap_page`.
const DATA_HEAD: usize = 1024;
const DATA_TAIL: usize = 1032;

/// The size of `perf_event_header`, and the offset of the record's size in it.
const HEADER_SIZE: usize = 8;
const SIZE_OFFSET: usize = 6;

/// Whose events are wanted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scope {
    Everything,
    /// A thread, and those that it starts.
    Thread(u32),
}

/// What a read of an event's descriptor gives.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// How often it has fired, whether or not there was room for the sample.
    pub(super) count: u64,
    /// For how many nanoseconds it has been enabled.
    pub(super) time_enabled: u64,
}

/// One perf event, on one CPU or on all.
#[derive(Debug)]
pub(super) struct Event(File);

impl Event {
    #[expect(
        unsafe_code,
        reason = "no safe crate has this system call for every supported machine"
    )]
    pub(super) fn open(
        attribute: &AttributeBytes,
        scope: Scope,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        let mut attribute = attribute.0;
        let cpu = cpu.map_or(UNSPECIFIED, |cpu| cpu as libc::c_int);
        let group = UNSPECIFIED;
        let thread = match scope {
            Scope::Thread(id) => id as libc::pid_t,
            Scope::Everything => UNSPECIFIED,
        };

        // SAFETY: the attribute has the size that it states. The kernel writes to it only to give
        // its own size.
        let result = unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                attribute.as_mut_ptr(),
                thread,
                cpu,
                group,
                PERF_FLAG_FD_CLOEXEC,
            )
        };
        if result < 0 {
            return Err(io::Error::last_os_error());
        }

        // SAFETY: the descriptor is new, and nothing else has it.
        Ok(Self(unsafe { File::from_raw_fd(result as libc::c_int) }))
    }

    #[expect(unsafe_code, reason = "a system call")]
    fn ioctl(&self, request: libc::Ioctl, argument: usize) -> io::Result<()> {
        // SAFETY: each request here takes a number, or a string that its caller keeps alive.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn enable(&self) -> io::Result<()> {
        self.ioctl(PERF_EVENT_IOC_ENABLE, 0)
    }

    pub(super) fn disable(&self) -> io::Result<()> {
        self.ioctl(PERF_EVENT_IOC_DISABLE, 0)
    }

    /// Sends its records to the buffer of another event on its CPU.
    pub(super) fn set_output(&self, owner: &Self) -> io::Result<()> {
        self.ioctl(PERF_EVENT_IOC_SET_OUTPUT, owner.0.as_raw_fd() as usize)
    }

    pub(super) fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        self.ioctl(PERF_EVENT_IOC_SET_FILTER, filter.as_ptr() as usize)
    }

    pub(super) fn read(&self) -> io::Result<Reading> {
        let mut words = [[0; size_of::<u64>()]; 2];
        (&self.0).read_exact(words.as_flattened_mut())?;

        let [count, time_enabled] = words.map(u64::from_ne_bytes);
        Ok(Reading {
            count,
            time_enabled,
        })
    }
}

/// A record that has been copied out of a ring buffer.
#[derive(Debug)]
pub(super) enum Taken {
    Sample(HeldSample),
    Other(Vec<u8>),
}

impl Taken {
    fn added_size(&self) -> usize {
        match self {
            Self::Sample(sample) => sample.added_size,
            Self::Other(record) => record.len(),
        }
    }
}

/// One CPU's ring buffer, and the records that have been copied out of it.
#[derive(Debug)]
pub(super) struct Buffer {
    /// A page that has `perf_event_mmap_page`, and then the data.
    mapping: MmapRaw,
    data_size: usize,
    bases: Bases,
    backlog: Vec<Taken>,
    /// The bytes of the records in the backlog.
    backlog_size: usize,
}

impl Buffer {
    /// `data_size` is a power of two, and at least a page.
    pub(super) fn map(owner: &Event, data_size: usize) -> io::Result<Self> {
        let mapping = MmapOptions::new()
            .len(rustix::param::page_size() + data_size)
            .map_raw(&owner.0)?;

        Ok(Self {
            mapping,
            data_size,
            bases: Bases::default(),
            backlog: Vec::new(),
            backlog_size: 0,
        })
    }

    /// `data_head` or `data_tail`.
    #[expect(unsafe_code, reason = "the kernel shares the mapping")]
    fn counter(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it is an aligned word of the first page, which is mapped while `self` lives.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }

    /// Some bytes between the tail and the head. They are copied only if they wrap around the end.
    #[expect(unsafe_code, reason = "the kernel shares the mapping")]
    fn bytes(&self, position: u64, length: usize) -> Cow<'_, [u8]> {
        let data_offset = self.mapping.len() - self.data_size;
        let start = position as usize % self.data_size;
        let length = length.min(self.data_size);
        let before_end = length.min(self.data_size - start);

        // SAFETY: both parts are inside the data pages, and the kernel leaves them alone until the
        // tail moves on.
        let part = |offset: usize, length| unsafe {
            std::slice::from_raw_parts(self.mapping.as_ptr().add(data_offset + offset), length)
        };
        let first = part(start, before_end);
        let wrapped = part(0, length - before_end);

        if wrapped.is_empty() {
            first.into()
        } else {
            [first, wrapped].concat().into()
        }
    }

    /// Moves records to the backlog until that has `limit` bytes. Returns whether the ring buffer
    /// is then empty.
    pub(super) fn empty_into_backlog(
        &mut self,
        limit: usize,
        attribute: &Attribute,
        facts: &Facts,
    ) -> bool {
        let head = self.counter(DATA_HEAD).load(Ordering::Acquire);
        let mut tail = self.counter(DATA_TAIL).load(Ordering::Relaxed);
        let mut bases = std::mem::take(&mut self.bases);

        while tail < head && self.backlog_size < limit {
            // Even a damaged header must move the tail on.
            let stated = u16_at(&self.bytes(tail, HEADER_SIZE), SIZE_OFFSET).unwrap_or(0);
            let size = usize::from(stated).max(HEADER_SIZE);

            let record = self.bytes(tail, size);
            let taken = match bases.hold(&record, attribute, facts) {
                Some(sample) => Taken::Sample(sample),
                None => Taken::Other(record.into_owned()),
            };
            self.backlog_size += taken.added_size();
            self.backlog.push(taken);

            tail += size as u64;
            self.counter(DATA_TAIL).store(tail, Ordering::Release);
        }

        self.bases = bases;
        tail >= head
    }

    pub(super) fn take_backlog(&mut self) -> Vec<Taken> {
        self.backlog_size = 0;
        std::mem::take(&mut self.backlog)
    }
}

/// Says what an error on a perf event means, and what to do about it.
pub(crate) fn perf_failure(error: io::Error) -> Error {
    let advice = match Errno::from_io_error(&error) {
        Some(Errno::ACCESS) => "run as root, outside any seccomp filter",
        Some(Errno::PERM) => {
            "run as root, outside any seccomp filter, and with a higher `ulimit -l`"
        }
        Some(Errno::INTR) => "a uprobe that ftrace has enabled cannot be sampled; disable it",
        Some(Errno::MFILE) => {
            "stacks need an open file for each event, thread and CPU; raise `ulimit -Hn`"
        }
        Some(Errno::NOMEM) => "stacks need a buffer for each CPU; free some memory",
        _ => "stacks need CONFIG_PERF_EVENTS",
    };

    Error::tracefs(format!("perf_event_open() failed: {error}; {advice}"))
        .with(Remedy::DropStacks)
        .caused_by(error)
}
