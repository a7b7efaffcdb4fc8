//! Rows as text, for people and for programs.

pub(crate) mod csv;
mod json;
mod table;
mod terminal;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::str::FromStr;

use ninecell_client::{Column, DataType, Point, Record, Schema, Value};
use ninecell_model::{InputError, invalid};

pub use self::terminal::Screen;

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
    /// A GeoJSON feature on each line.
    Geojsonl,
}

impl Format {
    /// Whether each row is a feature, which needs its geometry.
    pub fn has_features(self) -> bool {
        matches!(self, Self::Geojson | Self::Geojsonl)
    }
}

impl FromStr for Format {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        [Self::Table, Self::Csv, Self::Json, Self::Jsonl, Self::Geojson, Self::Geojsonl]
            .into_iter()
            .find(|format| format.to_string().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                invalid!(
                    "{name:?} is not a format; the formats are table, csv, json, jsonl, geojson and geojsonl"
                )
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
            Self::Geojsonl => "geojsonl",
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
    /// The first column of geometries, if the types are known.
    shape: Option<usize>,
    /// What the outermost object of GeoJSON, or the first, has besides.
    foreign: String,
}

impl<W: Write> RowWriter<W> {
    /// A writer of rows that have the columns `names`.
    pub fn new(format: Format, out: W, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let table =
            if format == Format::Table { table::Aligner::new(&names) } else { table::Aligner::default() };
        Self {
            format,
            out: BufWriter::with_capacity(64 << 10, out),
            names,
            table,
            has_rows: false,
            shape: None,
            foreign: String::new(),
        }
    }

    /// A writer of a query's [records](Self::write_record). A nearest query's end in `distance_m`.
    pub fn for_records(format: Format, out: W, columns: &[Column], with_distance: bool) -> Self {
        let names = columns.iter().map(|column| column.name.as_str());
        let shape = columns.iter().position(|column| column.data_type == DataType::Geometry);
        Self { shape, ..Self::new(format, out, names.chain(with_distance.then_some(Schema::DISTANCE_NAME))) }
    }

    /// Gives GeoJSON further members, each with a comma after it.
    pub(crate) fn with_members(self, foreign: String) -> Self {
        Self { foreign, ..self }
    }

    /// Where the rows so far have gone.
    pub(crate) fn flushed(&mut self) -> io::Result<&mut W> {
        self.out.flush().map(|()| self.out.get_mut())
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
            Format::Geojson | Format::Geojsonl => {
                self.write(&values, record.position(), record.id().map(crate::id::feature_id))
            }
            _ => self.write(&values, None, None),
        }
    }

    /// Ends the output and flushes it.
    pub fn finish(mut self) -> io::Result<()> {
        self.end()
    }

    pub(crate) fn end(&mut self) -> io::Result<()> {
        if !self.has_rows {
            self.begin()?;
        }
        let line_break = if self.has_rows { "\n" } else { "" };
        match self.format {
            Format::Table => self.table.flush(&mut self.out)?,
            Format::Csv | Format::Jsonl | Format::Geojsonl => {}
            Format::Json => writeln!(self.out, "{line_break}]")?,
            Format::Geojson => writeln!(self.out, "{line_break}]}}")?,
        }
        self.out.flush()
    }

    fn begin(&mut self) -> io::Result<()> {
        match self.format {
            Format::Table | Format::Jsonl | Format::Geojsonl => Ok(()),
            Format::Csv => {
                let header: Vec<_> = self.names.iter().cloned().map(Value::Text).collect();
                csv::write_row(&mut self.out, &header)
            }
            Format::Json => self.out.write_all(b"["),
            Format::Geojson => {
                write!(self.out, r#"{{"type":"FeatureCollection",{}"features":["#, self.foreign)
            }
        }
    }

    pub(crate) fn write(
        &mut self,
        values: &[Value],
        position: Option<Point>,
        id: Option<Value>,
    ) -> io::Result<()> {
        assert_eq!(values.len(), self.names.len(), "a row has a value for each column");
        if !self.has_rows {
            self.begin()?;
        }
        let separator: &[u8] = if self.has_rows { b",\n" } else { b"\n" };
        self.has_rows = true;
        let (out, members) = (&mut self.out, self.names.iter().zip(values));
        let first_shape = || values.iter().find(|value| matches!(value, Value::Geometry(_)));
        let shape = self.shape.map(|column| &values[column]).or_else(first_shape);
        match self.format {
            Format::Table => self.table.write_row(out, values),
            Format::Csv => csv::write_row(out, values),
            Format::Jsonl => json::write_object(out, members).and_then(|()| writeln!(out)),
            Format::Json => out.write_all(separator).and_then(|()| json::write_object(out, members)),
            Format::Geojson => out
                .write_all(separator)
                .and_then(|()| json::write_feature(out, members, "", shape, position, id)),
            Format::Geojsonl => {
                json::write_feature(out, members, &std::mem::take(&mut self.foreign), shape, position, id)?;
                writeln!(out)
            }
        }
    }
}
