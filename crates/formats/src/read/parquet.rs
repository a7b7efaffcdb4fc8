//! Parquet, and GeoParquet in WKB or in GeoArrow's encodings.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType as Arrow, Field, Schema, TimeUnit};
use ninecell_geo::{Kind, Sketch};
use ninecell_model::{DataType, InputError, invalid};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{LogicalType, Type};
use parquet::schema::types::TypePtr;
use serde_json::Value as Json;

use super::feature::Features;
use super::input::Input;
use super::{Header, Reader, arrow, unreadable};
use crate::{crs, description};

/// About this much is decoded at a time.
const BATCH_BYTES: i64 = 2 << 20;

struct Parquet {
    metadata: ArrowReaderMetadata,
    /// The file's column for each of the header's, and whether it has UUIDs.
    columns: Vec<(usize, bool)>,
    /// The column of geometries, and their kind unless they are in WKB.
    geometry: Option<(usize, Option<Kind>)>,
}

#[cold]
fn damaged(error: impl std::fmt::Display) -> InputError {
    invalid!("the Parquet file is damaged or cut short: {:.200}", error.to_string())
}

pub(super) fn open(input: &Input, header: &mut Header) -> Result<Box<dyn Reader>, InputError> {
    // Without the writer's own Arrow schema, each of Parquet's types decodes in one way.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = ArrowReaderMetadata::load(&input.file, options.clone()).map_err(damaged)?;
    let metadata = with_wide_instants(metadata, options)?;
    let pairs = metadata.metadata().file_metadata().key_value_metadata();
    let value = |key: &str| pairs?.iter().find(|pair| pair.key == key)?.value.as_deref();
    let geo: Json = serde_json::from_str(value("geo").unwrap_or("null")).map_err(damaged)?;
    let primary = geo["primary_column"].as_str();
    let about = &geo["columns"][primary.unwrap_or_default()];

    let written = parquet_to_arrow_schema(metadata.parquet_schema(), pairs).ok();

    let (mut columns, mut geometry) = (Vec::new(), None);
    let types = metadata.parquet_schema().root_schema().get_fields();
    for (column, (field, stored)) in metadata.schema().fields().iter().zip(types).enumerate() {
        let (name, logical) = (field.name(), stored.get_basic_info().logical_type_ref());
        let own_crs = match logical {
            Some(LogicalType::Geometry(own)) => Some(own.crs.as_deref()),
            Some(LogicalType::Geography(own)) => Some(own.crs.as_deref()),
            _ => None,
        };
        if geometry.is_none() && primary.map_or(own_crs.is_some(), |primary| primary == name) {
            let encoding = about["encoding"].as_str().unwrap_or_default();
            let kind = Kind::ALL.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(encoding));
            geometry = Some((column, kind));
            let own_crs =
                own_crs.flatten().map(|own| own.strip_prefix("projjson:").and_then(value).unwrap_or(own));
            header.crs = system(&about["crs"]).or(own_crs.map(|own| {
                serde_json::from_str(own).ok().and_then(|json| system(&json)).unwrap_or(own.into())
            }));
            let is_curved =
                about["edges"] == "spherical" || matches!(logical, Some(LogicalType::Geography(_)));
            header.notes.extend(is_curved.then(|| {
                "the file's edges are great circles; here they are straight in longitude and latitude".into()
            }));
        } else if about["covering"]["bbox"]["xmin"][0] == **name {
            header.notes.push(format!("column {name:?} only indexes the geometries, and was left out"));
        } else {
            let data_type = arrow::data_type(field.data_type()).ok_or_else(|| {
                invalid!("column {name:?} has the type {}, which import does not read", field.data_type())
            })?;
            header.push(
                name,
                Some(if logical == Some(&LogicalType::Json) { DataType::Json } else { data_type }),
            );
            header.notes.extend(
                written.as_ref().and_then(|own| unit_of_duration(own.field_with_name(name).ok()?)).map(
                    |unit| {
                        format!(
                            "column {name:?} has durations, which are stored as counts of the unit {unit:?}"
                        )
                    },
                ),
            );
            columns.push((column, logical == Some(&LogicalType::Uuid)));
        }
    }
    header.has_geometries = geometry.is_some();
    value(description::KEY).inspect(|json| header.describe(json));
    Ok(Box::new(Parquet { metadata: metadata.clone(), columns, geometry }))
}

/// Spark's INT96 would decode as nanoseconds, which wrap around before 1677 and after 2262.
fn with_wide_instants(
    metadata: ArrowReaderMetadata,
    options: ArrowReaderOptions,
) -> Result<ArrowReaderMetadata, InputError> {
    let types = metadata.parquet_schema().root_schema().get_fields();
    let is_int96 = |stored: &TypePtr| stored.is_primitive() && stored.get_physical_type() == Type::INT96;
    if !types.iter().any(is_int96) {
        return Ok(metadata);
    }
    let fields = metadata.schema().fields().iter().zip(types).map(|(field, stored)| {
        let wide = is_int96(stored).then_some(Arrow::Timestamp(TimeUnit::Microsecond, None));
        Field::clone(field).with_data_type(wide.unwrap_or(field.data_type().clone()))
    });
    let options = options.with_schema(Schema::new(Vec::from_iter(fields)).into());
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(damaged)
}

fn unit_of_duration(field: &Field) -> Option<TimeUnit> {
    if let &Arrow::Duration(unit) = field.data_type() { Some(unit) } else { None }
}

/// A system in PROJJSON, by its code if it has one.
fn system(json: &Json) -> Option<String> {
    match (json, json["id"]["authority"].as_str(), json["id"]["code"].to_string()) {
        (Json::Null, ..) => None,
        (Json::String(text), ..) => Some(text.clone()),
        (_, Some(authority @ ("EPSG" | "OGC")), code) => {
            Some(crs::canonical(&format!("{authority}:{}", code.trim_matches('"'))))
        }
        _ => Some(json.to_string()),
    }
}

impl Reader for Parquet {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let groups = self.metadata.metadata().row_groups();
        let row_bytes = groups.iter().map(|group| group.total_byte_size() / group.num_rows().max(1)).max();
        let rows = groups.iter().fold(0, |sum: u64, group| sum.saturating_add(group.num_rows() as u64));
        let file = input.file.try_clone().map_err(unreadable)?;
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
            .with_batch_size((BATCH_BYTES / row_bytes.unwrap_or(1).max(1)).clamp(1, 1_024) as usize)
            .build();
        let mut done = 0;
        for batch in batches.map_err(damaged)? {
            let batch = batch.map_err(damaged)?;
            input.reached(done, rows);
            for row in 0..batch.num_rows() {
                out.push(None, |feature| self.fill(feature, batch.columns(), row))?;
            }
            done += batch.num_rows() as u64;
        }
        (done == rows).ok_or_else(|| damaged(format_args!("it has {done} of its {rows} rows")))
    }
}

impl Parquet {
    #[inline]
    fn fill(
        &self,
        feature: &mut Features<'_, '_>,
        arrays: &[ArrayRef],
        row: usize,
    ) -> Result<(), InputError> {
        for (column, &(own, is_uuid)) in self.columns.iter().enumerate() {
            match arrays[own].as_fixed_size_binary_opt().filter(|array| is_uuid && array.is_valid(row)) {
                Some(array) => feature.write(column, super::Kind::Untyped, |out| {
                    let start = out.len();
                    data_encoding::HEXLOWER.encode_append(array.value(row), out);
                    [20, 16, 12, 8].into_iter().for_each(|dash| out.insert(start + dash, '-'));
                }),
                None => arrow::set(feature, column, &arrays[own], row),
            }
        }
        let geometry = match self.geometry.map(|(column, kind)| (&arrays[column], kind)) {
            Some((array, _)) if array.is_null(row) => None,
            Some((array, Some(kind))) => Some(arrow::geometry(kind, array, row)?),
            Some((array, None)) => {
                let wkb =
                    array.as_binary_opt::<i32>().ok_or_else(|| invalid!("the geometry column is not WKB"))?;
                Some(Sketch::from_wkb(wkb.value(row))?)
            }
            None => None,
        };
        feature.set_geometry(geometry)
    }
}
