//! CSV that a spreadsheet opens without running any of it.

use std::io::{self, Write};

use ninecell_client::{DataType, Value};

pub(super) fn write_row(out: &mut impl Write, values: &[Value]) -> io::Result<()> {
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
    let guard = if is_formula(text) { "'" } else { "" };
    // Some spreadsheets also split at semicolons and tabs, and import drops spaces that are not in quotes.
    if text.is_empty() || text.contains([',', '"', '\n', '\r', ';', '\t']) || text.trim() != text {
        write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        write!(out, "{guard}{text}")
    }
}

fn is_formula(text: &str) -> bool {
    let bare = text.trim_start();
    let is_expression =
        bare.len() > 1 && bare.starts_with(['=', '+', '-', '@']) && DataType::Float.parse(bare).is_err();
    is_expression || text.starts_with(['\t', '\r'])
}
