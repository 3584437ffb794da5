//! The fields of a span: those of its opening hit, then those of its closing hit, then `latency`.

use std::time::Duration;

use super::ends::{End, name_of};
use crate::event::{Fetch, FetchType, Field, Moment, Notation};
use crate::tracefs::{Hit, Value};

const LATENCY: &str = "latency";

/// What a span shows for a field that only another of the closing events has.
const ABSENT: &str = "(none)";

/// The fields of the spans that one event opens. They are the same whichever event closes a span,
/// so that a summary finds each at one index.
#[derive(Debug)]
pub(super) struct Shape {
    pub(super) fields: Vec<Field>,
    /// How many of those are the opening hit's.
    opening_fields: usize,
    /// For each closing event, the index that each of its fields has in the span.
    places: Vec<Vec<usize>>,
}

impl Shape {
    pub(super) fn new(opening: &End, closing: &[End]) -> Self {
        let mut shape = Self {
            fields: opening.fields.clone(),
            opening_fields: opening.fields.len(),
            places: Vec::new(),
        };

        // The span's own `latency` keeps that name, so the `$latency` of a return gives way.
        if let Some(index) = shape.position(LATENCY) {
            let name = shape.free_name(LATENCY, "start_");
            shape.fields[index].name = Some(name);
        }

        // Closing events share the place of a field that has one name in several of them.
        let mut placed: Vec<(&Field, usize)> = Vec::new();
        for end in closing {
            let mut places = Vec::new();
            for field in &end.fields {
                let twin = placed.iter().find(|(other, _)| are_alike(field, other));
                let place = match twin {
                    Some((_, place)) => *place,
                    None => shape.add_closing_field(field),
                };
                placed.push((field, place));
                places.push(place);
            }
            shape.places.push(places);
        }

        shape.fields.push(latency_field());
        shape
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| name_of(field) == name)
    }

    /// A name with as many prefixes as it takes to be unlike the others.
    fn free_name(&self, name: &str, prefix: &str) -> String {
        let mut name = name.to_owned();
        while name == LATENCY || self.position(&name).is_some() {
            name.insert_str(0, prefix);
        }
        name
    }

    fn add_closing_field(&mut self, field: &Field) -> usize {
        self.fields.push(Field {
            name: Some(self.free_name(name_of(field), "end_")),
            ..field.clone()
        });
        self.fields.len() - 1
    }

    /// Makes an opening hit into a span that lasts until `end`. The closing fields are left absent.
    pub(super) fn extend(&self, span: &mut Hit, end: Duration) {
        span.is_span = true;

        // This drops the goroutine, if the hit has one.
        span.arguments.truncate(self.opening_fields);
        span.names.truncate(self.opening_fields);

        for ((name, _), field) in span.arguments.iter_mut().zip(&self.fields) {
            if name != name_of(field) {
                *name = name_of(field).into();
            }
        }

        for field in self.fields.iter().skip(span.arguments.len()) {
            let absent = Value::Other(ABSENT.into());
            span.arguments.push((name_of(field).into(), absent));
        }
        span.names.resize(span.arguments.len(), String::new());

        if let Some((_, latency)) = span.arguments.last_mut() {
            let nanoseconds = end.saturating_sub(span.time).as_nanos();
            *latency = Value::Number(nanoseconds as i128);
        }
    }

    /// Makes an opening hit into a span, given a hit of the closing event with index `closer`.
    pub(super) fn close(&self, span: &mut Hit, closer: usize, closing: &Hit) {
        self.extend(span, closing.time);
        span.is_undecided |= closing.is_undecided;

        let values = closing.arguments.iter().zip(&closing.names);
        for (((field, value), name), &place) in values.zip(&self.places[closer]) {
            span.arguments[place].1 = value.clone();
            span.names[place].clone_from(name);
            if closing.cut.contains(field) {
                span.cut.push(span.arguments[place].0.clone());
            }
        }
    }
}

/// Whether two fields can be one column of a summary.
fn are_alike(one: &Field, other: &Field) -> bool {
    let has_sum = |field: &Field| field.is_number() && !field.is_shown_as_text();
    let is_duration = |field: &Field| field.moment == Moment::Span;

    one.name == other.name
        && has_sum(one) == has_sum(other)
        && is_duration(one) == is_duration(other)
}

/// Like `$latency`, it is never fetched. Its moment is what tells a summary that it is a duration.
fn latency_field() -> Field {
    let nanoseconds = FetchType::Integer(Notation::Unsigned, u64::BITS as u8);
    Field {
        moment: Moment::Span,
        ..Field::new(LATENCY.into(), Fetch::Immediate(0), nanoseconds)
    }
}
