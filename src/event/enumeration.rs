//! Names a value of an enum, also where the enum is one of bits and the value has several.
//!
//! Debug info does not say which enums are of bits, so that is told from their values. In doubt an
//! enum is taken to count, and a value that it lacks gets no name.

use std::fmt::Write;

/// The fewest single bits that an enum of bits has. With two, it may be counting 0, 1, 2.
const FEWEST_BITS: u32 = 3;
/// The fewest if it has a 3 too, as an enum that counts does.
const FEWEST_BITS_BESIDE_THREE: u32 = 5;

/// Appends the enumerator that has a value, or else its bits, as in `A|C|0x40`.
pub(crate) fn write_name(enumerators: &[(i128, String)], number: i128, out: &mut String) {
    if let Some((_, name)) = enumerators.iter().find(|(value, _)| *value == number) {
        return out.push_str(name);
    }
    if !is_of_bits(enumerators) {
        return;
    }

    let mut rest = bits_of(number);
    let mut separator = "";
    for (value, name) in enumerators {
        let bit = bits_of(*value);
        if bit.is_power_of_two() && rest & bit != 0 {
            out.extend([separator, name]);
            separator = "|";
            rest &= !bit;
        }
    }

    if rest != 0 && !separator.is_empty() {
        _ = write!(out, "|{rest:#x}");
    }
}

/// Whether the values are single bits, but for zero and a few that are made of those bits.
fn is_of_bits(enumerators: &[(i128, String)]) -> bool {
    let values = || enumerators.iter().map(|(value, _)| bits_of(*value));
    let singles = values().filter(|value| value.is_power_of_two());
    let all_bits = singles.fold(0, |all, bit| all | bit);
    let unions = values().filter(|value| value.count_ones() > 1).count();

    let fewest = match values().any(|value| value == 3) {
        true => FEWEST_BITS_BESIDE_THREE,
        false => FEWEST_BITS,
    };
    all_bits.count_ones() >= fewest
        && 2 * unions < all_bits.count_ones() as usize
        && values().all(|value| value & !all_bits == 0)
}

/// In an enum that is an `int`, `1 << 31` is negative.
fn bits_of(value: i128) -> u64 {
    match i32::try_from(value) {
        Ok(int) => int.cast_unsigned().into(),
        Err(_) => value as u64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The enumerators are called A, B, C and so on.
    fn name(values: &[i128], number: i128) -> String {
        let names = ('A'..).map(String::from);
        let enumerators: Vec<_> = values.iter().copied().zip(names).collect();

        let mut out = String::new();
        write_name(&enumerators, number, &mut out);
        out
    }

    #[test]
    fn only_an_enum_of_bits_names_the_bits_of_a_value() {
        assert_eq!(name(&[1, 2, 4], 5), "A|C");
        assert_eq!(name(&[0, 1, 2, 4, 6], 0x43), "B|C|0x40");
        assert_eq!(name(&[0, 1, 2, 4, 6], 6), "E");
        assert_eq!(name(&[1, 2, -(1 << 31)], 1 - (1 << 31)), "A|C");
        assert_eq!(name(&[1, 2, 4], 8), "");
        assert_eq!(name(&[1, 2, 4], 0), "");

        assert_eq!(name(&[0, 1, 2], 3), "");
        assert_eq!(name(&[0, 1, 2, 3, 4], 5), "");
        assert_eq!(name(&[-1, 1, 2, 4], 5), "");
        assert_eq!(name(&(0..=16).collect::<Vec<_>>(), 17), "");
    }
}
