//! The C types of the parameters of system calls.
//!
//! An event such as `syscalls:sys_enter_openat` records each parameter as an unsigned word, and
//! its `format` gives the real type only by name. The bits beyond that type are whatever the
//! program left in the register.

use super::{FetchType, Notation};

/// The field that only the events of system calls have.
pub(crate) const NUMBER_FIELD: &str = "__syscall_nr";

/// The type to show a parameter as, unless it is an unsigned word. `unsigned` is the notation for
/// a type without a sign.
pub(super) fn of_parameter(
    type_name: &str,
    word_bits: u8,
    unsigned: Notation,
) -> Option<FetchType> {
    let name = type_name.strip_prefix("const ").unwrap_or(type_name);

    let (notation, bits) = match name {
        "int" | "s32" | "__s32" | "pid_t" | "clockid_t" | "timer_t" | "mqd_t" | "key_t"
        | "key_serial_t" | "rwf_t" => (Notation::Signed, 32),
        "long" | "off_t" | "loff_t" | "ssize_t" => (Notation::Signed, word_bits),
        "unsigned" | "unsigned int" | "u32" | "__u32" | "uint32_t" | "uid_t" | "gid_t"
        | "qid_t" => (unsigned, 32),
        "umode_t" | "old_uid_t" | "old_gid_t" => (unsigned, 16),
        _ if name.starts_with("enum ") => (unsigned, 32),
        _ => return None,
    };
    Some(FetchType::Integer(notation, bits.min(word_bits)))
}
