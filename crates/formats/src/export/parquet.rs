//! Parquet and GeoParquet.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType as Arrow, Field, Schema, TimeUnit};
use ninecell_client::{Batch, DataType, Geometry, Kind, Rect};
use ninecell_model::same_name;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::{Columns, Sink};
use crate::description;

/// A group of rows is held in memory until it is written.
const GROUP_BYTES: usize = 32 << 20;
const ZONE: &str = "UTC";

pub(super) struct Parquet<'a, W: Write + Send> {
    columns: &'a Columns,
    writer: ArrowWriter<W>,
    schema: Arc<Schema>,
    /// The columns that are written as they are.
    plain: Vec<usize>,
    /// The name of the last column, if that has the geometries of GeoParquet.
    geometry: Option<String>,
    /// Each kind of them, with whether it has altitudes and measures.
    kinds: BTreeSet<(usize, [bool; 2])>,
    bounds: Option<Rect>,
}

impl<'a, W: Write + Send> Parquet<'a, W> {
    pub(super) fn new(columns: &'a Columns, is_geo: bool, out: W) -> io::Result<Self> {
        let is_free = |name: &String| !columns.all.iter().any(|column| same_name(&column.name, name));
        let for_points = || (1..).map(|count| format!("geometry{}", "_".repeat(count - 1))).find(is_free);
        let geometry = columns.shape.map(|column| columns.all[column].name.clone()).or_else(for_points);
        let geometry = geometry.filter(|_| is_geo && columns.has_place());
        let plain: Vec<_> = if geometry.is_some() {
            columns.properties().collect()
        } else {
            (0..columns.all.len()).collect()
        };
        let field = |&column: &usize| {
            let arrow = match columns.all[column].data_type {
                DataType::Timestamp => Arrow::Timestamp(TimeUnit::Microsecond, Some(ZONE.into())),
                other => other.arrow(),
            };
            Field::new(&columns.all[column].name, arrow, true)
        };
        let last = geometry.iter().map(|name| Field::new(name, Arrow::Binary, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(plain.iter().map(field).chain(last))));
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(GROUP_BYTES));
        // Readers that find an Arrow schema look for the metadata in it, and that is written before the last row.
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
        Ok(Self { columns, writer, schema, plain, geometry, kinds: BTreeSet::new(), bounds: None })
    }
}

fn wkb(geometries: impl Iterator<Item = io::Result<Option<Geometry>>>) -> io::Result<ArrayRef> {
    let (mut array, mut bytes) = (BinaryBuilder::new(), Vec::new());
    for geometry in geometries {
        bytes.clear();
        array.append_option(
            geometry?.map(|geometry| geometry.sketch().write_wkb(&mut bytes)).map(|()| &bytes),
        );
    }
    Ok(Arc::new(array.finish()))
}

impl<W: Write + Send> Sink for Parquet<'_, W> {
    fn write(&mut self, rows: &Batch) -> io::Result<()> {
        let columns = self.columns;
        let array = |&column: &usize| match (columns.all[column].data_type, &rows.columns()[column].1) {
            (DataType::Geometry, _) => {
                wkb((0..rows.len()).map(|row| Ok(columns.value(rows, column, row).try_into().ok())))
            }
            (DataType::Timestamp, own) => {
                Ok(Arc::new(own.as_primitive::<TimestampMicrosecondType>().clone().with_timezone(ZONE))
                    as ArrayRef)
            }
            (_, own) => Ok(own.clone()),
        };
        if rows.is_empty() {
            return Ok(());
        }
        let mut arrays = self.plain.iter().map(array).collect::<io::Result<Vec<_>>>()?;
        if self.geometry.is_some() {
            let geometries = (0..rows.len()).map(|row| columns.geometry(rows, row)).inspect(|geometry| {
                let Ok(Some(geometry)) = geometry else { return };
                let figure = geometry.figure();
                self.kinds.insert((figure.kind() as usize, figure.has_extras()));
                self.bounds =
                    self.bounds.into_iter().chain(figure.bounds()).reduce(|all, one| Rect::union([all, one]));
            });
            arrays.push(wkb(geometries)?);
        }
        Ok(self
            .writer
            .write(&RecordBatch::try_new(self.schema.clone(), arrays).map_err(io::Error::other)?)?)
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<String>> {
        if let Some(name) = &self.geometry {
            // This version has no names for kinds with measures, and an empty list says that any may occur.
            let kind = |&(kind, [z, m]): &(usize, [bool; 2])| {
                (!m).then(|| format!("{:?}{}", Kind::ALL[kind], if z { " Z" } else { "" }))
            };
            let kinds = self.kinds.iter().map(kind).collect::<Option<Vec<_>>>().unwrap_or_default();
            let mut about = json!({"encoding": "WKB", "geometry_types": kinds});
            self.bounds.inspect(|own| about["bbox"] = json!([own.west, own.south, own.east, own.north]));
            let geo = json!({"version": "1.1.0", "primary_column": name, "columns": {name: about}});
            self.writer.append_key_value_metadata(KeyValue::new("geo".into(), geo.to_string()));
        }
        self.writer
            .append_key_value_metadata(KeyValue::new(description::KEY.into(), self.columns.description()));
        self.writer.close()?;
        Ok(Vec::new())
    }
}
