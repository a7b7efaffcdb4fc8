//! Parquet and GeoParquet.

use std::io::{self, Write};

use ninecell_client::{Batch, Kind};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::arrow::Converter;
use super::{Columns, Sink};
use crate::description;

/// A group of rows is held in memory until it is written.
const GROUP_BYTES: usize = 32 << 20;

pub(super) struct Parquet<'a, W: Write + Send> {
    columns: &'a Columns,
    converter: Converter,
    writer: ArrowWriter<W>,
}

impl<'a, W: Write + Send> Parquet<'a, W> {
    pub(super) fn new(columns: &'a Columns, is_geo: bool, out: W) -> io::Result<Self> {
        let converter = Converter::new(columns, is_geo);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(GROUP_BYTES));
        // Readers that find an Arrow schema look for the metadata in it, and that is written before the last row.
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(out, converter.schema.clone(), options)?;
        Ok(Self { columns, converter, writer })
    }
}

impl<W: Write + Send> Sink for Parquet<'_, W> {
    fn write(&mut self, rows: &Batch) -> io::Result<()> {
        Ok(self.writer.write(&self.converter.convert(self.columns, rows)?)?)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<String>> {
        if let Some(name) = &self.converter.geometry {
            // This version has no names for kinds with measures, and an empty list says that any may occur.
            let kind = |&(kind, [z, m]): &(usize, [bool; 2])| {
                (!m).then(|| format!("{:?}{}", Kind::ALL[kind], if z { " Z" } else { "" }))
            };
            let kinds = self.converter.kinds.iter().map(kind).collect::<Option<Vec<_>>>().unwrap_or_default();
            let mut about = json!({"encoding": "WKB", "geometry_types": kinds});
            self.converter
                .bounds
                .inspect(|own| about["bbox"] = json!([own.west, own.south, own.east, own.north]));
            let geo = json!({"version": "1.1.0", "primary_column": name, "columns": {name: about}});
            self.writer.append_key_value_metadata(KeyValue::new("geo".into(), geo.to_string()));
        }
        self.writer
            .append_key_value_metadata(KeyValue::new(description::KEY.into(), self.columns.description()));
        self.writer.close()?;
        Ok(Vec::new())
    }
}
