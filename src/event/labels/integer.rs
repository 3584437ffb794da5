//! C's arithmetic on integers, so that an expression has the value that it has in the kernel.

const INT_BITS: u8 = 32;

/// A type of integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IntegerType {
    pub(super) bits: u8,
    pub(super) is_signed: bool,
}

/// A value, which is within the range of its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Integer {
    pub(super) value: i128,
    pub(super) ty: IntegerType,
}

impl IntegerType {
    pub(super) const INT: Self = Self::signed(INT_BITS);

    pub(super) const fn signed(bits: u8) -> Self {
        Self {
            bits,
            is_signed: true,
        }
    }

    pub(super) const fn unsigned(bits: u8) -> Self {
        Self {
            bits,
            is_signed: false,
        }
    }

    /// The type that the words of a cast name, if it is one of C's or a usual one of the kernel's.
    pub(super) fn named(words: &[&str], long_bits: u8) -> Option<Self> {
        let count = |word| words.iter().filter(|each| **each == word).count();
        let is_keyword =
            |word: &&str| matches!(*word, "signed" | "unsigned" | "short" | "int" | "long");

        if words.iter().all(is_keyword) {
            let bits = match (count("short"), count("long")) {
                (0, 0) => INT_BITS,
                (0, 1) => long_bits,
                (0, _) => 64,
                _ => 16,
            };
            let is_signed = count("unsigned") == 0;
            return Some(Self { bits, is_signed });
        }

        let [name] = words else {
            return (words == ["unsigned", "char"]).then_some(Self::unsigned(8));
        };
        Some(match name.trim_start_matches('_') {
            "u8" | "uint8_t" => Self::unsigned(8),
            "u16" | "uint16_t" | "umode_t" => Self::unsigned(16),
            "u32" | "uint32_t" | "gfp_t" | "fmode_t" | "blk_opf_t" => Self::unsigned(32),
            "u64" | "uint64_t" => Self::unsigned(64),
            "s32" | "kernel_rwf_t" => Self::signed(32),
            "s64" | "loff_t" => Self::signed(64),
            "size_t" => Self::unsigned(long_bits),
            _ => return None,
        })
    }

    /// Converts a number to this type.
    pub(super) fn of(self, value: i128) -> Integer {
        let unused_bits = i128::BITS - u32::from(self.bits);
        let at_top = value << unused_bits;

        let value = match self.is_signed {
            true => at_top >> unused_bits,
            false => (at_top.cast_unsigned() >> unused_bits).cast_signed(),
        };
        Integer { value, ty: self }
    }

    /// A number in this type, if it fits.
    pub(super) fn holding(self, value: i128) -> Option<Integer> {
        Some(self.of(value)).filter(|integer| integer.value == value)
    }

    fn promoted(self) -> Self {
        if self.bits < INT_BITS {
            Self::INT
        } else {
            self
        }
    }

    /// The type of the usual arithmetic conversions: the wider one, or else the unsigned one.
    pub(super) fn common(self, other: Self) -> Self {
        let rank = |ty: &Self| (ty.bits, !ty.is_signed);
        std::cmp::max_by_key(self.promoted(), other.promoted(), rank)
    }
}

impl Integer {
    /// Parses a constant such as `0x10UL`.
    pub(super) fn parse(literal: &str, long_bits: u8) -> Option<Self> {
        let literal = literal.to_ascii_lowercase();
        let digits = literal.trim_end_matches(['u', 'l']);
        let suffix = &literal[digits.len()..];

        let (digits, radix) = match digits.split_at_checked(2) {
            Some(("0x", digits)) => (digits, 16),
            Some(("0b", digits)) => (digits, 2),
            _ if digits.starts_with('0') => (digits, 8),
            _ => (digits, 10),
        };
        let value = u64::from_str_radix(digits, radix).ok()?.into();

        // It has the first type that holds it, of those that its suffix and its radix allow.
        let is_unsigned = suffix.contains('u');
        let is_allowed = |ty: &IntegerType| match ty.is_signed {
            true => !is_unsigned,
            false => is_unsigned || radix != 10,
        };
        [INT_BITS, long_bits, 64]
            .into_iter()
            .skip(suffix.matches('l').count())
            .flat_map(|bits| [IntegerType::signed(bits), IntegerType::unsigned(bits)])
            .filter(is_allowed)
            .find_map(|ty| ty.holding(value))
    }

    pub(super) fn unary(self, operator: &str) -> Option<Self> {
        let ty = self.ty.promoted();

        match operator {
            "-" => Some(ty.of(-self.value)),
            "~" => Some(ty.of(!self.value)),
            "!" => Some(truth(self.value == 0)),
            _ => None,
        }
    }

    /// Returns `None` where C leaves the result undefined.
    pub(super) fn binary(self, operator: &str, other: Self) -> Option<Self> {
        let ty = self.ty.common(other.ty);
        let left = ty.of(self.value).value;
        let right = ty.of(other.value).value;

        Some(match operator {
            "<<" | ">>" => self.shifted(operator, other)?,
            "|" => ty.of(left | right),
            "^" => ty.of(left ^ right),
            "&" => ty.of(left & right),
            "+" => ty.of(left + right),
            "-" => ty.of(left - right),
            "*" => ty.of(left.wrapping_mul(right)),
            "/" => ty.of(left.checked_div(right)?),
            "%" => ty.of(left.checked_rem(right)?),
            "==" => truth(left == right),
            "!=" => truth(left != right),
            "<" => truth(left < right),
            "<=" => truth(left <= right),
            ">" => truth(left > right),
            ">=" => truth(left >= right),
            "&&" => truth(left != 0 && right != 0),
            "||" => truth(left != 0 || right != 0),
            _ => return None,
        })
    }

    fn shifted(self, operator: &str, count: Self) -> Option<Self> {
        let ty = self.ty.promoted();
        let count = u8::try_from(count.value).ok().filter(|&it| it < ty.bits)?;

        Some(match operator {
            "<<" => ty.of(self.value << count),
            _ => ty.of(self.value >> count),
        })
    }
}

fn truth(holds: bool) -> Integer {
    IntegerType::INT.of(holds.into())
}
