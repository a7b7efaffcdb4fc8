//! Rows as Arrow's record batches, with geometries in WKB.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType as Arrow, Field, Schema, TimeUnit};
use ninecell_client::{Batch, DataType, Geometry, Rect};
use ninecell_model::same_name;

use super::Columns;

const ZONE: &str = "UTC";
/// By these, GeoPandas and GDAL know a column of geometries.
const GEOARROW: [(&str, &str); 2] =
    [("ARROW:extension:name", "geoarrow.wkb"), ("ARROW:extension:metadata", r#"{"crs":"OGC:CRS84"}"#)];

pub(super) struct Converter {
    pub(super) schema: Arc<Schema>,
    /// The columns that stay as they are.
    plain: Vec<usize>,
    /// The name of the last column, if that has the rows' places.
    pub(super) geometry: Option<String>,
    /// Each kind of them so far, with whether it has altitudes and measures.
    pub(super) kinds: BTreeSet<(usize, [bool; 2])>,
    pub(super) bounds: Option<Rect>,
}

impl Converter {
    /// If it `is_geo`, the position or the shape becomes the last column.
    pub(super) fn new(columns: &Columns, is_geo: bool) -> Self {
        let is_free = |name: &String| !columns.all.iter().any(|column| same_name(&column.name, name));
        let for_points = || (0..).map(|count| format!("geometry{}", "_".repeat(count))).find(is_free);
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
        let marks = || HashMap::from(GEOARROW.map(|(key, value)| (String::from(key), String::from(value))));
        let last = geometry.iter().map(|name| Field::new(name, Arrow::Binary, true).with_metadata(marks()));
        let schema = Arc::new(Schema::new(Vec::from_iter(plain.iter().map(field).chain(last))));
        Self { schema, plain, geometry, kinds: BTreeSet::new(), bounds: None }
    }

    pub(super) fn convert(&mut self, columns: &Columns, rows: &Batch) -> io::Result<RecordBatch> {
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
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
        RecordBatch::try_new(self.schema.clone(), arrays).map_err(io::Error::other)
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
