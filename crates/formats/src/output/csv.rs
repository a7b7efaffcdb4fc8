//! CSV that a spreadsheet opens without running any of it.

use std::io::{self, Write};

use ninecell_client::Value;

use crate::formula::needs_guard;

pub(crate) fn write_row(out: &mut impl Write, values: &[Value]) -> io::Result<()> {
    for (place, value) in values.iter().enumerate() {
        if place > 0 {
            out.write_all(b",")?;
        }
        match value {
            Value::Text(text) | Value::Json(text) => write_text(out, text)?,
            Value::Geometry(shape) => write_text(out, &shape.to_string())?,
            // Readers skip a line with nothing on it.
            Value::Null if values.len() == 1 => write_text(out, "")?,
            other => write!(out, "{other}")?,
        }
    }
    out.write_all(b"\n")
}

fn write_text(out: &mut impl Write, text: &str) -> io::Result<()> {
    let guard = if needs_guard(text) { "'" } else { "" };
    // Some spreadsheets also split at semicolons and tabs, and import drops spaces that are not in quotes.
    let is_plain =
        guard.is_empty() && !text.contains([',', '"', '\n', '\r', ';', '\t']) && text.trim() == text;
    if text.is_empty() || !is_plain {
        write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        out.write_all(text.as_bytes())
    }
}
