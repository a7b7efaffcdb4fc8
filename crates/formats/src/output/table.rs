//! Aligned columns for a terminal.
//!
//! Rows are held back a page at a time to measure them. A later page can widen a column, but not narrow it.

use std::io::{self, Write};

use ninecell_client::Value;
use unicode_width::UnicodeWidthStr;

use super::terminal::is_harmful;

const PAGE_BYTES_MAX: usize = 1 << 20;
/// A longer value is written whole, but the other rows are not padded to match it.
const WIDTH_MAX: usize = 100;
const SHAPE_WIDTH: usize = 40;

#[derive(Default)]
pub(super) struct Aligner {
    columns: Vec<Layout>,
    page: Vec<Vec<String>>,
    page_bytes: usize,
    header_is_written: bool,
}

#[derive(Clone, Default)]
struct Layout {
    width: usize,
    has_numbers: bool,
}

impl Aligner {
    pub(super) fn new(names: &[String]) -> Self {
        let columns = vec![Layout::default(); names.len()];
        let mut aligner = Self { columns, page: Vec::new(), page_bytes: 0, header_is_written: false };
        aligner.hold(names.iter().map(|name| escape(name)).collect());
        aligner
    }

    pub(super) fn write_row(&mut self, out: &mut impl Write, values: &[Value]) -> io::Result<()> {
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.has_numbers |= matches!(value, Value::Int(_) | Value::Float(_) | Value::Decimal(_));
        }
        self.hold(values.iter().map(|value| escape(&shown(value))).collect());
        if self.page_bytes >= PAGE_BYTES_MAX { self.flush(out) } else { Ok(()) }
    }

    pub(super) fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        if !std::mem::replace(&mut self.header_is_written, true) {
            self.page.insert(1, self.columns.iter().map(|column| "-".repeat(column.width)).collect());
        }
        self.page_bytes = 0;
        self.page.drain(..).try_for_each(|row| {
            let cells: Vec<_> = self.columns.iter().zip(row).map(|(column, cell)| column.pad(cell)).collect();
            writeln!(out, "{}", cells.join("  ").trim_end())
        })
    }

    fn hold(&mut self, row: Vec<String>) {
        for (column, cell) in self.columns.iter_mut().zip(&row) {
            column.width = column.width.max(cell.width().min(WIDTH_MAX));
            self.page_bytes += size_of::<String>() + cell.len();
        }
        self.page.push(row);
    }
}

impl Layout {
    fn pad(&self, cell: String) -> String {
        let padding = " ".repeat(self.width.saturating_sub(cell.width()));
        if self.has_numbers { padding + &cell } else { cell + &padding }
    }
}

/// A shape can take pages, so only its beginning is shown.
fn shown(value: &Value) -> String {
    match (value, value.to_string()) {
        (Value::Geometry(shape), text) if text.len() > WIDTH_MAX => {
            format!("{text:.SHAPE_WIDTH$}... ({} vertices)", shape.figure().len())
        }
        (_, text) => text,
    }
}

/// Spells out the characters that would command the terminal, break the line or reorder it.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_harmful(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}
