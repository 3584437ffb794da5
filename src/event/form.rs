//! The forms of a value that the kernel has no type for, such as an IP address.
//!
//! The kernel records such a value as plain numbers or strings, and the reader of a trace puts it
//! into shape. So no other destination can carry one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::{Fetch, Field, ShortLayout};

/// The most bytes that are copied for `:bytes[LEN]`.
pub(crate) const MAX_BYTES: usize = 256;
/// The most strings that are read for `:strings`.
pub(crate) const MAX_STRINGS: u8 = 16;

/// What the reader makes of a field's recorded value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// It is shown as its type says.
    Plain,
    /// A number of so many bits, whose bytes are in network order.
    NetworkOrder(u8),
    /// An IPv4 address if its type is an integer, and an IPv6 address if it is an array.
    IpAddress,
    /// As many bytes as another value says.
    Bytes(Box<Field>),
    /// An array of strings that ends at a NULL.
    Strings,
    /// A string that may be inside the object that this fetch reads. The field's own fetch and its
    /// length are those of the long form.
    MaybeShort(Fetch, ShortLayout),
}

impl Form {
    /// Why the kernel cannot show it, as a clause for a message.
    pub(crate) fn needs_reader(&self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::NetworkOrder(_) => Some("the kernel cannot swap a number's bytes"),
            Self::IpAddress => Some("the kernel has no type for an IP address"),
            Self::Bytes(_) => Some("the kernel cannot cut bytes to a length"),
            Self::Strings => Some("the kernel does not stop an array of strings at its NULL"),
            Self::MaybeShort(..) => {
                Some("the kernel cannot tell a short `std::string` of libc++ from a long one")
            }
        }
    }

    pub(crate) fn short_layout(&self) -> Option<ShortLayout> {
        match self {
            Self::MaybeShort(_, layout) => Some(*layout),
            _ => None,
        }
    }

    /// How many bytes are copied for `:bytes[LEN]`. A length that is not constant needs the most.
    pub(crate) fn bytes_to_copy(&self) -> usize {
        let Self::Bytes(length) = self else {
            return 0;
        };

        match length.fetch {
            Fetch::Immediate(constant) => constant.clamp(1, MAX_BYTES as i64) as usize,
            _ => MAX_BYTES,
        }
    }
}

/// Reverses the bytes of the low `bits` bits of a number.
pub(crate) fn swapped(number: i128, bits: u8) -> i128 {
    ((number as u64).swap_bytes() >> (u64::BITS - u32::from(bits))).into()
}

/// A range of IP addresses, such as `10.0.0.0/8`. An IPv4 address counts as its IPv4-mapped one, so
/// that it also matches the peer of an IPv6 socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Subnet {
    address: IpAddr,
    /// How many of the low bits may differ.
    host_bits: u32,
}

impl Subnet {
    /// Parses `ADDRESS` or `ADDRESS/PREFIX`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Some((address, prefix)) = text.split_once('/') else {
            return Some(Self {
                address: text.parse().ok()?,
                host_bits: 0,
            });
        };

        let address = address.parse().ok()?;
        Some(Self {
            address,
            host_bits: bits_of(address).checked_sub(prefix.parse().ok()?)?,
        })
    }

    pub(crate) fn is_ipv4(self) -> bool {
        self.address.is_ipv4()
    }

    /// Its one address, if it is a single IPv4 address.
    pub(crate) fn only_ipv4(self) -> Option<Ipv4Addr> {
        match self.address {
            IpAddr::V4(address) if self.host_bits == 0 => Some(address),
            _ => None,
        }
    }

    pub(crate) fn contains(self, address: IpAddr) -> bool {
        let bits = |address| match address {
            IpAddr::V4(address) => Ipv4Addr::to_ipv6_mapped(&address).to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        };

        let difference = bits(self.address) ^ bits(address);
        difference.checked_shr(self.host_bits).unwrap_or(0) == 0
    }
}

fn bits_of(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(_) => u32::BITS,
        IpAddr::V6(_) => u128::BITS,
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = bits_of(self.address) - self.host_bits;
        write!(f, "{}/{prefix}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_has_the_addresses_with_its_prefix() {
        for (subnet, address, expected) in [
            ("10.0.0.0/8", "10.255.0.1", true),
            ("10.0.0.0/8", "11.0.0.0", false),
            ("10.0.0.0/8", "::ffff:10.0.0.1", true),
            ("0.0.0.0/0", "::1", false),
            ("::/0", "fe80::1", true),
            ("fe80::/10", "febf::1", true),
            ("127.0.0.1", "127.0.0.2", false),
        ] {
            let contains = Subnet::parse(subnet)
                .unwrap()
                .contains(address.parse().unwrap());
            assert_eq!(contains, expected, "{address} in {subnet}");
        }

        for text in ["10.0.0.0/33", "10.0.0", "localhost", "::1/", ""] {
            assert_eq!(Subnet::parse(text), None, "{text}");
        }
    }
}
