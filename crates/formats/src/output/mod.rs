//! Rows as text, for people and for programs.

mod csv;
mod json;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::str::FromStr;

use ninecell_client::{Column, Point, Record, Schema, Value};
use ninecell_model::{InputError, invalid};

/// A way to write rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// Aligned columns, for a terminal.
    #[default]
    Table,
    /// Comma-separated values under a header.
    Csv,
    /// One array of objects.
    Json,
    /// An object on each line.
    Jsonl,
    /// A GeoJSON feature collection.
    Geojson,
}

impl FromStr for Format {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        [Self::Table, Self::Csv, Self::Json, Self::Jsonl, Self::Geojson]
            .into_iter()
            .find(|format| format.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                invalid!("{name:?} is not a format; the formats are table, csv, json, jsonl and geojson")
            })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Jsonl => "jsonl",
            Self::Geojson => "geojson",
        })
    }
}

/// Writes a stream of rows, with its own buffer.
///
/// Nothing is written before the first row, and only [`finish`](Self::finish) closes a JSON document, so a
/// stream that fails midway does not parse as a whole one.
///
/// ```
/// use ninecell_formats::{Format, RowWriter};
///
/// let mut out = Vec::new();
/// let mut writer = RowWriter::new(Format::Jsonl, &mut out, ["node", "state"]);
/// writer.write_row(&[1.into(), "up".into()], None)?;
/// writer.finish()?;
/// assert_eq!(out, b"{\"node\":1,\"state\":\"up\"}\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "the output is whole only after `finish`"]
pub struct RowWriter<W: Write> {
    format: Format,
    out: BufWriter<W>,
    names: Vec<String>,
    table: table::Aligner,
    has_rows: bool,
}

impl<W: Write> RowWriter<W> {
    /// A writer of rows that have the columns `names`.
    pub fn new(format: Format, out: W, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let table = table::Aligner::new(&names);
        Self { format, out: BufWriter::with_capacity(64 << 10, out), names, table, has_rows: false }
    }

    /// A writer of a query's [records](Self::write_record). A nearest query's end in `distance_m`.
    pub fn for_records(format: Format, out: W, columns: &[Column], with_distance: bool) -> Self {
        let names = columns.iter().map(|column| column.name.as_str());
        Self::new(format, out, names.chain(with_distance.then_some(Schema::DISTANCE_NAME)))
    }

    /// Writes a value for each column. In GeoJSON, the first geometry among them is the feature's. If there
    /// is none, `position` is, and takes the place of the columns `lon` and `lat`.
    pub fn write_row(&mut self, values: &[Value], position: Option<Point>) -> io::Result<()> {
        self.write(values, position, None)
    }

    /// Writes a record's fields, and then its distance if it has one.
    pub fn write_record(&mut self, record: &Record) -> io::Result<()> {
        let values: Vec<_> = record.values().collect();
        match self.format {
            Format::Geojson => {
                // A feature's id is a number or a string.
                let id = record
                    .id()
                    .map(|id| if let [only] = id.values() { only.clone() } else { id.to_string().into() });
                self.write(&values, record.position(), id)
            }
            _ => self.write(&values, None, None),
        }
    }

    /// Ends the output and flushes it.
    pub fn finish(mut self) -> io::Result<()> {
        if !self.has_rows {
            self.begin()?;
        }
        let line_break = if self.has_rows { "\n" } else { "" };
        match self.format {
            Format::Table => self.table.flush(&mut self.out)?,
            Format::Csv | Format::Jsonl => {}
            Format::Json => writeln!(self.out, "{line_break}]")?,
            Format::Geojson => writeln!(self.out, "{line_break}]}}")?,
        }
        self.out.flush()
    }

    fn begin(&mut self) -> io::Result<()> {
        match self.format {
            Format::Table | Format::Jsonl => Ok(()),
            Format::Csv => {
                let header: Vec<_> = self.names.iter().cloned().map(Value::Text).collect();
                csv::write_row(&mut self.out, &header)
            }
            Format::Json => self.out.write_all(b"["),
            Format::Geojson => self.out.write_all(br#"{"type":"FeatureCollection","features":["#),
        }
    }

    fn write(&mut self, values: &[Value], position: Option<Point>, id: Option<Value>) -> io::Result<()> {
        assert_eq!(values.len(), self.names.len(), "a row has a value for each column");
        if !self.has_rows {
            self.begin()?;
        }
        let separator: &[u8] = if self.has_rows { b",\n" } else { b"\n" };
        self.has_rows = true;
        let (out, members) = (&mut self.out, self.names.iter().zip(values));
        match self.format {
            Format::Table => self.table.write_row(out, values),
            Format::Csv => csv::write_row(out, values),
            Format::Jsonl => json::write_object(out, members).and_then(|()| writeln!(out)),
            Format::Json => out.write_all(separator).and_then(|()| json::write_object(out, members)),
            Format::Geojson => {
                out.write_all(separator).and_then(|()| json::write_feature(out, members, position, id))
            }
        }
    }
}
