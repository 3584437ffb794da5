//! Fetches a uprobe's strings as windows: fixed-size arrays in which the reader finds the end.
//!
//! The kernel's `string` type has no bound below 4,096 bytes, and that can do harm in two ways:
//!
//! - A uprobe's record is put together in one page. A kernel without `MAX_UCB_BUFFER_SIZE` writes
//!   past that page, and a kernel with it WARNs.
//! - The kernel WARNs if perf is to sample a record larger than `PERF_MAX_TRACE_SIZE`. With pages
//!   of 64 KiB, that is the lower limit of the two.
//!
//! A window is always safe. But it takes its full size in every record, and no filter can test it,
//! so it is used only where it is needed: where the record could be too large, which with pages of
//! 4 KiB is for any string, and for a string that has a length in place of a NUL.
//!
//! A kprobe gets no windows. Its copies do not fill in zeros at a fault, so the reader could not
//! tell a string from the bytes of an earlier record. See `unbounded` for its strings.

use super::guards::{GOOD_POINTER, pointers_of};
use super::limits::Limits;
use crate::arch::{Facts, Width};
use crate::base::error::{Error, Result};
use crate::event::record::{MAX_FIXED_SIZE, SMALLEST_PAGE};
use crate::event::schema::Schema;
use crate::event::{Definition, Fetch, FetchType, Field, Form, MAX_ELEMENTS, Moment, Notation};
use crate::tracefs::reader::{ELEMENT_SIZE, Window};

/// The fewest bytes that are copied for one string.
const MIN_WINDOW: usize = 32;
/// The size of the longest array that the kernel fetches. A larger window takes several.
const CHUNK_SIZE: usize = MAX_ELEMENTS * ELEMENT_SIZE;
/// Enough for the fields that a trace adds to every event.
const ADDED_FIELDS: usize = 32;
/// Enough for those, for a record's header, and for the text of `$comm`.
const OVERHEAD: usize = 96;
/// What the probes on waypoints add to that.
const WAYPOINT_FIELDS: usize = 24;
/// The bytes that go with each window, beside its pointers: an offset, and the word before it.
const BESIDE_POINTERS: usize = size_of::<u16>() + ELEMENT_SIZE;
const OFFSET_TYPE: FetchType = FetchType::Integer(Notation::Unsigned, 16);
const WORD_TYPE: FetchType = FetchType::Integer(Notation::Hex, 8 * ELEMENT_SIZE as u8);

/// The most bytes that a uprobe's record can have, if the kernel reads its strings.
pub(super) fn largest_record(fields: &[Field]) -> usize {
    // The kernel's words may be wider than the program's.
    let sizes = fields.iter().map(|field| field.largest_size(Width::Bits64));
    OVERHEAD + sizes.sum::<usize>()
}

/// How one field's strings are recorded. All the sites of an event must have the same fields.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// The index of the field.
    index: usize,
    /// How many strings it has. Only an array of strings has more than one.
    strings: usize,
    /// The most pointers that any site follows to one of them.
    pointers: usize,
    /// The bytes of each window.
    size: usize,
}

/// The shape of each field of an event, if it gets windows.
pub(super) fn shapes(sites: &[&Definition], limits: &Limits) -> Result<Vec<Option<Shape>>> {
    let first = sites[0];
    let mut shapes = vec![None; first.fields.len()];
    if first.kind.is_kernel() {
        return Ok(shapes);
    }

    let may_overrun = sites
        .iter()
        .any(|site| largest_record(&site.fields) > limits.max_uprobe_record());

    for (index, field) in first.fields.iter().enumerate() {
        let at_sites = || sites.iter().filter_map(|site| site.fields.get(index));
        let strings = at_sites().map(Field::strings_in_memory).max().unwrap_or(0);
        if strings == 0 || !(may_overrun || field.length.is_some()) {
            continue;
        }
        if at_sites().any(|each| each.strings_in_memory() != strings) {
            return Err(Error::input(format!(
                "{} of {} is in memory at only some of its sites; \
                 give each spec a name of its own",
                field.name_at(index),
                first.event
            )));
        }

        let routes = at_sites().flat_map(|each| string_fetches(each, Width::Bits64));
        let pointers = routes
            .map(|fetch| route_to(&fetch).pointers.len())
            .max()
            .unwrap_or(0);
        shapes[index] = Some(Shape {
            index,
            strings,
            pointers,
            size: at_sites().map(useful_size).max().unwrap_or(0),
        });
    }

    let in_sample = limits.max_uprobe_record().saturating_sub(OVERHEAD);
    let mut room = in_sample.min(MAX_FIXED_SIZE - ADDED_FIELDS);
    if first.waypoints.is_some() {
        room = room.saturating_sub(WAYPOINT_FIELDS);
    }

    // An entry has a record of its own.
    for moment in [Moment::Hit, Moment::Entry] {
        share_room(&first.fields, &mut shapes, moment, room);
    }
    Ok(shapes)
}

/// The most bytes that are worth copying. A `char[N]` needs room for a NUL after it, if it is full.
fn useful_size(field: &Field) -> usize {
    match field.array_size {
        Some(size) if field.is_text() && size < MAX_FIXED_SIZE => {
            (size + 1).next_multiple_of(ELEMENT_SIZE)
        }
        _ => MAX_FIXED_SIZE,
    }
}

/// Gives the windows of one record equal parts of the room that its other fields leave. What a
/// short array does not need goes to the rest.
fn share_room(fields: &[Field], shapes: &mut [Option<Shape>], moment: Moment, room: usize) {
    let word = usize::from(Width::Bits64.bytes());
    let mut taken = 0;
    let mut windowed = Vec::new();

    for (field, shape) in fields
        .iter()
        .zip(shapes)
        .filter(|(field, _)| field.moment == moment)
    {
        taken += pointers_of(field).len() * word;

        match shape {
            Some(shape) => {
                if matches!(field.form, Form::Strings | Form::MaybeShort(..)) {
                    taken += field.fixed_size(Width::Bits64);
                }
                taken += shape.strings * (shape.pointers * word + BESIDE_POINTERS);
                taken += usize::from(field.length.is_some()) * word;
                windowed.push(shape);
            }
            None if field.strings_in_memory() > 0 => taken += field.fixed_size(Width::Bits64),
            None => taken += field.largest_size(Width::Bits64),
        }
    }

    let mut strings: usize = windowed.iter().map(|shape| shape.strings).sum();
    windowed.sort_by_key(|shape| shape.size);

    for shape in windowed {
        let share = (room.saturating_sub(taken) / strings).max(MIN_WINDOW);
        shape.size = shape.size.min(share - share % ELEMENT_SIZE);

        taken += shape.strings * shape.size;
        strings -= shape.strings;
    }
}

/// The read of each string of a field. An array of strings is an array of pointers.
pub(super) fn string_fetches(field: &Field, width: Width) -> Vec<Fetch> {
    if field.is_text() {
        return vec![field.fetch.clone()];
    }
    let element = |index| {
        field
            .fetch
            .further(index * usize::from(width.bytes()))
            .deref(0)
    };
    (0..field.strings_in_memory()).map(element).collect()
}

/// How a fetch reaches a string. The reader needs this to tell a fault from an empty string.
struct Route {
    /// The pointers that it follows, in order. A register that leads to another pointer is left
    /// out, since reading a register cannot fail.
    pointers: Vec<Fetch>,
    /// Added to the last pointer, this gives the string's place within its page.
    offset: u64,
}

fn route_to(fetch: &Fetch) -> Route {
    let (last, offset) = match fetch {
        Fetch::Deref { base, offset, .. } => (&**base, *offset as u64),
        Fetch::AtAddress(address) => (&GOOD_POINTER, address.0),
        Fetch::AtFileOffset(offset) => (&GOOD_POINTER, offset.0),
        _ => (&GOOD_POINTER, 0),
    };

    let mut pointers = vec![last.clone()];
    let mut pointer = last;
    while let Fetch::Deref { base, .. } = pointer
        && base.reads_memory()
    {
        pointer = base;
        pointers.insert(0, pointer.clone());
    }

    Route {
        pointers,
        offset: offset % SMALLEST_PAGE as u64,
    }
}

impl Shape {
    /// The names of the fields for one string: the pointers, the offset, the word before the
    /// string, and the window's chunks.
    fn names(&self, string: usize) -> impl Iterator<Item = String> {
        let count = self.pointers + 2 + self.size.div_ceil(CHUNK_SIZE);
        (0..count).map(move |part| format!("_w{}_{string}_{part}", self.index))
    }

    /// What the kernel records for the field at one site.
    pub(super) fn recorded(&self, field: &Field, width: Width) -> Vec<Field> {
        let mut recorded = Vec::new();

        for (string, fetch) in string_fetches(field, width).iter().enumerate() {
            let Route { pointers, offset } = route_to(fetch);
            let padding = vec![GOOD_POINTER.clone(); self.pointers - pointers.len()];
            let mut parts: Vec<_> = padding
                .into_iter()
                .chain(pointers)
                .map(|pointer| Field::unnamed(pointer, None))
                .collect();
            parts.push(Field::unnamed(
                Fetch::Immediate(offset as i64),
                Some(OFFSET_TYPE),
            ));

            let before = fetch.further(ELEMENT_SIZE.wrapping_neg());
            parts.push(Field::unnamed(before, Some(WORD_TYPE)));

            for start in (0..self.size).step_by(CHUNK_SIZE) {
                let length = (self.size - start).min(CHUNK_SIZE) / ELEMENT_SIZE;
                let chunk = FetchType::Array(Box::new(WORD_TYPE), length as u8);
                parts.push(Field::unnamed(fetch.further(start), Some(chunk)));
            }

            let named = |(part, name)| Field {
                name: Some(name),
                ..part
            };
            recorded.extend(parts.into_iter().zip(self.names(string)).map(named));
        }
        recorded
    }

    /// Where the windows are in a record. Returns `None` if the format lacks a field, or has gaps
    /// between the chunks.
    pub(super) fn windows(&self, schema: &Schema, facts: &Facts) -> Option<Vec<Window>> {
        let window = |string| {
            let slots = self.names(string).map(|name| schema.slot(&name).cloned());
            let slots: Vec<_> = slots.collect::<Option<_>>()?;
            let (pointers, rest) = slots.split_at(self.pointers);
            let [offset, word_before, chunks @ ..] = rest else {
                return None;
            };

            let bytes = chunks.first()?.bytes.start..chunks.last()?.bytes.end;
            if bytes.len() != self.size {
                return None;
            }
            Some(Window {
                pointers: pointers.into(),
                offset: offset.clone(),
                word_before: word_before.clone(),
                bytes,
                copies_up_to_fault: facts.copies_up_to_fault,
            })
        };
        (0..self.strings).map(window).collect()
    }
}
