//! Finds both forms of libc++'s `std::string` in DWARF.
//!
//! The union of the forms has moved between versions, and `_LIBCPP_ABI_ALTERNATE_STRING_LAYOUT`
//! reverses the order of their members. So every position is taken from the debug info.

use super::object::{Located, Object};
use super::string_classes::CountedString;
use super::{Fetcher, Reason};
use crate::debuginfo::dwarf::Location;
use crate::event::{Form, MAX_ELEMENTS, ShortLayout};
use crate::lang::cpp::libcxx::{DATA, IS_LONG, LONG_FORM, PAIR, SHORT_FORM, SIZE, UNION};

const BYTE_BITS: usize = 8;

impl<'s, 'a> Object<'s, 'a> {
    /// The parts of a `std::string`, if it is libc++'s.
    pub(super) fn as_libcxx_string(&self) -> Option<CountedString<'s, 'a>> {
        let union = self.at_path(&[UNION]).or_else(|| self.union_in_pair())?;
        let layout = union.short_layout()?;

        Some(CountedString {
            bytes: union.at_path(&[LONG_FORM, DATA])?.first_pointer(0)?,
            length: union.at_path(&[LONG_FORM, SIZE])?,
            has_nul: true,
            is_lent_by_pointer: false,
            short_form: Some((union, layout)),
        })
    }

    /// The pair's other member is the allocator. If that has any state, both have the same name.
    fn union_in_pair(&self) -> Option<Self> {
        let mut members = self.at_path(&[PAIR])?.members().into_iter();
        members.find(|member| member.at_path(&[LONG_FORM]).is_some())
    }

    fn short_layout(&self) -> Option<ShortLayout> {
        let position = |member| self.at_path(&[SHORT_FORM, member])?.bits_into(self);
        let characters = position(DATA)?;
        let length = position(SIZE)?;

        // Before libc++ 15, the flag is a bit of the length's byte that only `__short_mask` names.
        // It is the lowest bit if that byte comes first, and the highest if it comes last.
        let (long_flag_bit, length_bit) = match position(IS_LONG) {
            Some(flag) => (flag, length),
            None if length < characters => (length, length + 1),
            None => (length + (BYTE_BITS - 1), length),
        };

        let size = u8::try_from(self.types.size(self.ty)?).ok()?;
        let is_one_array = (1..=MAX_ELEMENTS).contains(&size.into());
        is_one_array.then_some(ShortLayout {
            size,
            long_flag_bit,
            length_bit,
            characters: characters / BYTE_BITS,
        })
    }
}

impl<'s, 'a> Fetcher<'s, 'a> {
    /// The form of a string's field, which says how to fetch the object if it may hold the string.
    pub(super) fn form_of_string(
        &mut self,
        string: &CountedString<'s, 'a>,
    ) -> Result<Form, Reason> {
        let Some((object, layout)) = &string.short_form else {
            return Ok(Form::Plain);
        };

        // Of an object in pieces, the first may be in memory without the rest.
        let bits = u64::from(layout.size) * BYTE_BITS as u64;
        match object.locate(bits) {
            Ok(Located {
                location: location @ Location::Memory(_),
                ..
            }) => Ok(Form::MaybeShort(self.lower(&location)?, *layout)),
            _ => Err("the string's object is not in memory as a whole".into()),
        }
    }
}
