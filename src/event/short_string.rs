//! A string class that keeps a short string in the object itself, as libc++'s `std::string` does.
//!
//! One bit of the object says which form it has, and a probe cannot branch. So a trace records the
//! object's own bytes beside the long form's characters, and the reader chooses.

/// Where the short form has its parts. Positions count from the start of the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShortLayout {
    /// The size of the object, in bytes.
    pub(crate) size: u8,
    /// The position of the bit that is set in the long form.
    pub(crate) long_flag_bit: usize,
    /// The position of the lowest of the seven bits that have the length.
    pub(crate) length_bit: usize,
    /// The byte at which the characters start.
    pub(crate) characters: usize,
}

impl ShortLayout {
    /// The length shares its byte with the flag.
    const LENGTH_MASK: u8 = 0x7f;

    pub(crate) fn is_long(self, object: &[u8]) -> bool {
        bits_from(object, self.long_flag_bit).is_some_and(|bits| bits & 1 != 0)
    }

    /// The characters of an object in the short form. It is `None` if the object cannot hold as
    /// many as it claims, and so is no string.
    pub(crate) fn characters_in(self, object: &[u8]) -> Option<&[u8]> {
        let length = bits_from(object, self.length_bit)? & Self::LENGTH_MASK;
        object.get(self.characters..)?.get(..usize::from(length))
    }
}

/// The bits from a position to the end of its byte.
fn bits_from(object: &[u8], position: usize) -> Option<u8> {
    let byte_bits = u8::BITS as usize;
    Some(object.get(position / byte_bits)? >> (position % byte_bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_string_must_fit_in_its_object() {
        let layout = ShortLayout {
            size: 4,
            long_flag_bit: 0,
            length_bit: 1,
            characters: 1,
        };

        assert!(layout.is_long(b"\x05abc"));
        assert!(!layout.is_long(b"\x04abc"));
        assert_eq!(layout.characters_in(b"\x04abc"), Some(&b"ab"[..]));
        assert_eq!(layout.characters_in(b"\x08abc"), None);
    }
}
