//! A row as a JSON object or a GeoJSON feature, on one line.

use std::io::{self, Write};

use ninecell_client::{Point, Value};

pub(super) fn write_object<'a>(
    out: &mut impl Write,
    members: impl Iterator<Item = (&'a String, &'a Value)>,
) -> io::Result<()> {
    out.write_all(b"{")?;
    for (place, (name, value)) in members.enumerate() {
        if place > 0 {
            out.write_all(b",")?;
        }
        serde_json::to_writer(&mut *out, name)?;
        out.write_all(b":")?;
        write_value(out, value)?;
    }
    out.write_all(b"}")
}

pub(super) fn write_feature<'a>(
    out: &mut impl Write,
    members: impl Iterator<Item = (&'a String, &'a Value)>,
    position: Option<Point>,
    id: Option<Value>,
) -> io::Result<()> {
    out.write_all(br#"{"type":"Feature","#)?;
    if let Some(id @ (Value::Int(_) | Value::Text(_))) = id {
        out.write_all(br#""id":"#)?;
        write_value(out, &id)?;
        out.write_all(b",")?;
    }
    match position.map(|point| (point.lon(), point.lat())) {
        Some((lon, lat)) => write!(out, r#""geometry":{{"type":"Point","coordinates":[{lon:?},{lat:?}]}},"#)?,
        None => out.write_all(br#""geometry":null,"#)?,
    }
    out.write_all(br#""properties":"#)?;
    write_object(
        out,
        members.filter(|(name, _)| position.is_none() || !matches!(name.as_str(), "lon" | "lat")),
    )?;
    out.write_all(b"}")
}

fn write_value(out: &mut impl Write, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => out.write_all(b"null"),
        Value::Bool(_) | Value::Int(_) | Value::Decimal(_) => write!(out, "{value}"),
        Value::Float(number) => Ok(serde_json::to_writer(out, number)?),
        Value::Text(text) => Ok(serde_json::to_writer(out, text)?),
        Value::Date(_) | Value::Timestamp(_) => write!(out, "\"{value}\""),
        // In valid JSON a line break can only be white space between tokens.
        Value::Json(text) => {
            text.split(['\n', '\r']).try_for_each(|line| out.write_all(line.trim().as_bytes()))
        }
    }
}
