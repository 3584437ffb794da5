//! Prints a type's members or an event's fields, as a table or as JSON.

use std::io::{self, Write};

use probeaddr::look::{Layout, Origin, Part, PartKind};
use probeaddr::printable;
use serde_json::{Value, json};

use crate::args::Format;
use crate::json;

const BITS_PER_BYTE: u64 = 8;

/// One long C++ type must not push every name off the screen.
const MAX_TYPE_WIDTH: usize = 48;

/// The cells of one line of the table.
struct Row {
    offset: String,
    size: String,
    type_name: String,
    name: String,
}

pub fn write(out: &mut impl Write, layout: &Layout, format: Format) -> io::Result<()> {
    match format {
        Format::Json => json::write_line(out, &in_json(layout)),
        _ => write_text(out, layout),
    }
}

fn write_text(out: &mut impl Write, layout: &Layout) -> io::Result<()> {
    writeln!(out, "{}", printable(&title(layout)))?;

    for (value, name) in &layout.enumerators {
        writeln!(out, "{value:>10}  {}", printable(name))?;
    }
    if layout.parts.is_empty() {
        return Ok(());
    }

    let mut rows = vec![Row {
        offset: "offset".into(),
        size: "size".into(),
        type_name: "type".into(),
        name: "name".into(),
    }];
    add_rows(&mut rows, &layout.parts, "");

    let widths = rows.iter().map(|row| row.type_name.len());
    let width = widths.max().unwrap_or(0).min(MAX_TYPE_WIDTH);
    for row in rows {
        let line = format!(
            "{:>10}  {:>5}  {:width$}  {}",
            row.offset, row.size, row.type_name, row.name
        );
        writeln!(out, "{}", printable(line.trim_end()))?;
    }
    Ok(())
}

fn title(layout: &Layout) -> String {
    let mut title = layout.name.clone();
    if let Some(other) = &layout.alias_of {
        title += &format!(" = {other}");
    }

    let extent = match (layout.origin, layout.size) {
        (Origin::Tracefs, _) if layout.parts.is_empty() => "an event with no fields".into(),
        (Origin::Tracefs, _) => "an event".into(),
        (_, Some(1)) => "1 byte".into(),
        (_, Some(size)) => format!("{size} bytes"),
        (_, None) => "size unknown".into(),
    };
    format!("{title}: {extent}")
}

fn add_rows(rows: &mut Vec<Row>, parts: &[Part], indent: &str) {
    for part in parts {
        let offset = match (part.bit_offset, part.bits) {
            (Some(at), Some(_)) => format!("{}:{}", at / BITS_PER_BYTE, at % BITS_PER_BYTE),
            (Some(at), None) => (at / BITS_PER_BYTE).to_string(),
            (None, _) => "-".into(),
        };

        let own_name = part.name.as_deref().unwrap_or_default();
        let name = match (part.kind, part.bits) {
            (PartKind::Member, Some(bits)) => format!("{own_name}:{bits}"),
            (PartKind::Member, None) => own_name.into(),
            (kind, _) => format!("{own_name} ({})", kind_name(kind)),
        };

        rows.push(Row {
            offset,
            size: part.size.map_or("-".into(), |size| size.to_string()),
            type_name: format!("{indent}{}", part.type_name),
            name: format!("{indent}{}", name.trim_start()),
        });
        add_rows(rows, &part.parts, &format!("{indent}  "));
    }
}

fn kind_name(kind: PartKind) -> &'static str {
    match kind {
        PartKind::Member => "member",
        PartKind::Base => "base",
        PartKind::VirtualBase => "virtual base",
        PartKind::Static => "static",
    }
}

fn in_json(layout: &Layout) -> Value {
    let source = match layout.origin {
        Origin::Dwarf => "dwarf",
        Origin::Btf => "btf",
        Origin::Tracefs => {
            let fields: Vec<_> = layout.parts.iter().map(field_in_json).collect();
            return json!({"event": layout.name, "ok": true, "fields": fields});
        }
    };

    let members: Vec<_> = layout.parts.iter().map(member_in_json).collect();
    let enumerators = layout
        .enumerators
        .iter()
        .map(|(value, name)| json!({"name": name, "value": serde_json::Number::from_i128(*value)}));

    json!({
        "type": layout.name,
        "ok": true,
        "from": source,
        "size": layout.size,
        "alias_of": layout.alias_of,
        "members": members,
        "enumerators": enumerators.collect::<Value>(),
    })
}

fn field_in_json(part: &Part) -> Value {
    json!({
        "name": part.name,
        "type": part.type_name,
        "offset": part.bit_offset.map(|at| at / BITS_PER_BYTE),
        "size": part.size,
    })
}

fn member_in_json(part: &Part) -> Value {
    let mut record = field_in_json(part);
    record["kind"] = kind_name(part.kind).into();

    if let (Some(at), Some(bits)) = (part.bit_offset, part.bits) {
        record["bit_offset"] = (at % BITS_PER_BYTE).into();
        record["bit_size"] = bits.into();
    }
    if !part.parts.is_empty() {
        record["members"] = part.parts.iter().map(member_in_json).collect();
    }
    record
}
