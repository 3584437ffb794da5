//! How to read a function's result from the register in which it is returned.

use std::sync::Arc;

use super::errno;

/// The kernel's `MAX_ERRNO`.
const MAX_ERRNO: u16 = 4095;
/// No narrower type holds an errno.
const INT_SIZE: u8 = 4;

/// The type of a result that is returned in `Facts::result_register`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ResultType {
    /// How many of the register's low bytes hold it, from 1 to 8. The others may hold anything.
    pub(crate) size: u8,
    pub(crate) kind: ResultKind,
    /// Whether it is a result of kernel code, where -1 is `EPERM` and a pointer may be an error.
    pub(crate) is_kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ResultKind {
    Signed,
    Unsigned,
    Boolean,
    Pointer,
    /// An enum, with the value and the name of each enumerator.
    Enumeration(Arc<[(i128, String)]>),
}

/// One result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Returned<'t> {
    pub(crate) number: i128,
    /// Whether the number is an address, which is shown in hexadecimal.
    pub(crate) is_pointer: bool,
    /// What the number stands for. It is empty if nothing.
    pub(crate) name: &'t str,
    /// The errno that the result is, as a positive number.
    pub(crate) errno: Option<u16>,
}

impl ResultType {
    /// A kernel's `int`. It also finds the errno in a `long` and in an `ERR_PTR`.
    pub(crate) const KERNEL_INT: Self = Self {
        size: INT_SIZE,
        kind: ResultKind::Signed,
        is_kernel: true,
    };

    pub(crate) fn read(&self, register: u64) -> Returned<'_> {
        let unused_bits = u64::BITS - u32::from(self.size.clamp(1, 8)) * u8::BITS;
        let unsigned = i128::from(register << unused_bits >> unused_bits);
        let signed = i128::from((register << unused_bits) as i64 >> unused_bits);

        let errno = self.errno(signed);
        let errno_name = errno.and_then(|errno| errno::name(errno.into()));

        let (number, name) = match &self.kind {
            ResultKind::Signed => (signed, errno_name),
            ResultKind::Unsigned | ResultKind::Pointer => (unsigned, errno_name),
            ResultKind::Boolean if unsigned == 0 => (unsigned, Some("false")),
            ResultKind::Boolean => (unsigned, Some("true")),
            // Old BTF does not say whether an enum has a sign, so both readings are tried.
            ResultKind::Enumeration(enumerators) => enumerators
                .iter()
                .find(|(value, _)| *value == signed || *value == unsigned)
                .map_or((signed, None), |(value, name)| {
                    (*value, Some(name.as_str()))
                }),
        };

        Returned {
            number,
            is_pointer: self.kind == ResultKind::Pointer,
            name: name.unwrap_or_default(),
            errno,
        }
    }

    fn errno(&self, signed: i128) -> Option<u16> {
        let may_be_error = match self.kind {
            // A program's -1 is not EPERM. It means that the reason is in `errno`.
            ResultKind::Signed => self.size >= INT_SIZE && (self.is_kernel || signed != -1),
            // See IS_ERR() and IS_ERR_VALUE(). do_mmap() returns its errors as `unsigned long`.
            ResultKind::Pointer => self.is_kernel,
            ResultKind::Unsigned => self.is_kernel && self.size > INT_SIZE && signed != -1,
            ResultKind::Boolean | ResultKind::Enumeration(_) => false,
        };

        let errno = u16::try_from(-signed).ok()?;
        (may_be_error && (1..=MAX_ERRNO).contains(&errno)).then_some(errno)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(size: u8, kind: ResultKind, is_kernel: bool, register: u64) -> (i128, String) {
        let ty = ResultType {
            size,
            kind,
            is_kernel,
        };
        let returned = ty.read(register);
        (returned.number, returned.name.into())
    }

    #[test]
    fn only_the_bytes_of_the_type_are_read() {
        let int = read(4, ResultKind::Signed, true, 0x1234_ffff_ffea);
        assert_eq!(int, (-22, "EINVAL".into()));

        let boolean = read(1, ResultKind::Boolean, true, 0xff00);
        assert_eq!(boolean, (0, "false".into()));
    }

    #[test]
    fn minus_one_and_error_pointers_are_errnos_only_in_the_kernel() {
        assert_eq!(read(4, ResultKind::Signed, true, u64::MAX).1, "EPERM");
        assert_eq!(read(4, ResultKind::Signed, false, u64::MAX).1, "");
        assert_eq!(
            read(8, ResultKind::Pointer, true, -2_i64 as u64).1,
            "ENOENT"
        );
        assert_eq!(read(8, ResultKind::Pointer, false, -2_i64 as u64).1, "");
    }
}
