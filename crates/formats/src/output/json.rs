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

/// `foreign` is other members, each with a comma after it.
pub(super) fn write_feature<'a>(
    out: &mut impl Write,
    members: impl Iterator<Item = (&'a String, &'a Value)>,
    foreign: &str,
    shape: Option<&Value>,
    position: Option<Point>,
    id: Option<Value>,
) -> io::Result<()> {
    write!(out, r#"{{"type":"Feature",{foreign}"#)?;
    if let Some(id @ (Value::Int(_) | Value::Text(_))) = id {
        out.write_all(br#""id":"#)?;
        write_value(out, &id)?;
        out.write_all(b",")?;
    }
    out.write_all(br#""geometry":"#)?;
    match position.filter(|_| shape.is_none()).map(|point| (point.lon(), point.lat())) {
        Some((lon, lat)) => write!(out, r#"{{"type":"Point","coordinates":[{lon:?},{lat:?}]}}"#)?,
        None => write_value(out, shape.unwrap_or(&Value::Null))?,
    }
    out.write_all(br#","properties":"#)?;
    let is_geometry = |(name, value): &(&String, &Value)| match shape {
        Some(shape) => std::ptr::eq(shape, *value),
        None => position.is_some() && ["lon", "lat"].iter().any(|own| own.eq_ignore_ascii_case(name)),
    };
    write_object(out, members.filter(|member| !is_geometry(member)))?;
    out.write_all(b"}")
}

fn write_value(out: &mut impl Write, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => out.write_all(b"null"),
        Value::Bool(_) | Value::Decimal(_) => write!(out, "{value}"),
        Value::Int(number) => Ok(serde_json::to_writer(out, number)?),
        Value::Float(number) => Ok(serde_json::to_writer(out, number)?),
        Value::Text(text) => Ok(serde_json::to_writer(out, text)?),
        Value::Date(_) | Value::Timestamp(_) => write!(out, "\"{value}\""),
        Value::Geometry(shape) => write!(out, "{}", shape.geojson()),
        // In valid JSON a line break can only be white space between tokens.
        Value::Json(text) => {
            text.split(['\n', '\r']).try_for_each(|line| out.write_all(line.trim().as_bytes()))
        }
    }
}
