//! The values of Arrow arrays, as Parquet decodes to them: as fields, as JSON and as geometries.

use std::fmt::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type, Time32MillisecondType,
    Time64MicrosecondType, Time64NanosecondType, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType,
};
use arrow_array::{Array, ArrayRef, downcast_integer_array};
use arrow_schema::{DataType as Arrow, TimeUnit};
use chrono::{DateTime, SecondsFormat};
use data_encoding::HEXLOWER;
use ninecell_geo::{Sketch, Vertex};
use ninecell_model::{DataType, Decimal, InputError, Value, invalid};

use super::Kind;
use super::feature::Features;

/// The type of column for such values, if they can be read.
pub(super) fn data_type(arrow: &Arrow) -> Option<DataType> {
    Some(match arrow {
        Arrow::Boolean => DataType::Bool,
        _ if arrow.is_integer() => DataType::Int,
        _ if arrow.is_floating() => DataType::Float,
        &Arrow::Decimal128(_, scale) | &Arrow::Decimal256(_, scale) => {
            format!("decimal({scale})").parse().unwrap_or(DataType::Text)
        }
        Arrow::Date32 => DataType::Date,
        Arrow::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
            DataType::Timestamp
        }
        Arrow::Null | Arrow::Utf8 | Arrow::Binary | Arrow::FixedSizeBinary(_) => DataType::Text,
        Arrow::Time32(TimeUnit::Millisecond) | Arrow::Time64(_) => DataType::Text,
        Arrow::List(item) | Arrow::Map(item, _) => data_type(item.data_type()).map(|_| DataType::Json)?,
        Arrow::Struct(fields) if fields.iter().all(|field| data_type(field.data_type()).is_some()) => {
            DataType::Json
        }
        _ => return None,
    })
}

#[inline]
pub(super) fn set(feature: &mut Features<'_, '_>, column: usize, array: &dyn Array, row: usize) {
    match array.data_type() {
        Arrow::Null => {}
        _ if array.is_null(row) => {}
        Arrow::Float64 => feature.set_float(column, array.as_primitive::<Float64Type>().value(row)),
        Arrow::Float32 => feature.set_float(column, array.as_primitive::<Float32Type>().value(row)),
        own if own.is_nested() => feature.write(column, Kind::Untyped, |out| write_json(out, array, row)),
        own if own.is_numeric() => feature.write(column, Kind::Scalar, |out| write_text(out, array, row)),
        _ => feature.write(column, Kind::Untyped, |out| write_text(out, array, row)),
    }
}

fn write_text(out: &mut String, array: &dyn Array, row: usize) {
    macro_rules! value {
        ($kind:ty) => {
            array.as_primitive::<$kind>().value(row)
        };
    }
    let time = |nanos: i64| DateTime::from_timestamp_nanos(nanos).time();
    let _ = downcast_integer_array!(
        array => write!(out, "{}", array.value(row)),
        Arrow::Utf8 => out.write_str(array.as_string::<i32>().value(row)),
        Arrow::Boolean => write!(out, "{}", array.as_boolean().value(row)),
        Arrow::Float16 => out.write_str(zmij::Buffer::new().format(value!(Float16Type).to_f32())),
        Arrow::Float32 => out.write_str(zmij::Buffer::new().format(value!(Float32Type))),
        Arrow::Float64 => out.write_str(zmij::Buffer::new().format(value!(Float64Type))),
        &Arrow::Decimal128(_, scale) => write!(out, "{}", Decimal { units: value!(Decimal128Type), scale: scale as u8 }),
        Arrow::Decimal256(..) => out.write_str(&array.as_primitive::<Decimal256Type>().value_as_string(row)),
        Arrow::Date32 => write!(out, "{}", Value::Date(value!(Date32Type))),
        Arrow::Timestamp(TimeUnit::Millisecond, _) => {
            write!(out, "{}", Value::Timestamp(value!(TimestampMillisecondType).saturating_mul(1_000)))
        }
        Arrow::Timestamp(TimeUnit::Microsecond, _) => write!(out, "{}", Value::Timestamp(value!(TimestampMicrosecondType))),
        Arrow::Timestamp(..) => {
            let instant = DateTime::from_timestamp_nanos(value!(TimestampNanosecondType));
            out.write_str(&instant.to_rfc3339_opts(SecondsFormat::AutoSi, true))
        }
        Arrow::Time32(_) => write!(out, "{}", time(i64::from(value!(Time32MillisecondType)) * 1_000_000)),
        Arrow::Time64(TimeUnit::Microsecond) => write!(out, "{}", time(value!(Time64MicrosecondType).saturating_mul(1_000))),
        Arrow::Time64(_) => write!(out, "{}", time(value!(Time64NanosecondType))),
        Arrow::Binary => write!(out, "{}", HEXLOWER.encode_display(array.as_binary::<i32>().value(row))),
        Arrow::FixedSizeBinary(_) => write!(out, "{}", HEXLOWER.encode_display(array.as_fixed_size_binary().value(row))),
        other => unreachable!("{other} was refused when the file was opened"),
    );
}

fn write_json(out: &mut String, array: &dyn Array, row: usize) {
    let text = |array: &dyn Array, row| {
        let mut text = String::new();
        if array.data_type().is_nested() {
            write_json(&mut text, array, row)
        } else {
            write_text(&mut text, array, row)
        }
        text
    };
    let mut list = |[open, close]: [char; 2],
                    items: &mut dyn Iterator<Item = (Option<String>, &ArrayRef, usize)>| {
        out.push(open);
        for (place, (name, array, row)) in items.enumerate() {
            out.extend((place > 0).then_some(','));
            out.extend(name.map(|name| format!("{}:", serde_json::Value::from(name))));
            write_json(out, array, row);
        }
        out.push(close);
    };
    let range = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        own if own.is_null() || array.is_null(row) => out.push_str("null"),
        Arrow::List(_) => {
            let own = array.as_list::<i32>();
            list(['[', ']'], &mut range(own.offsets()).map(|item| (None, own.values(), item)));
        }
        Arrow::Map(..) => {
            let own = array.as_map();
            list(
                ['{', '}'],
                &mut range(own.offsets()).map(|item| (Some(text(own.keys(), item)), own.values(), item)),
            );
        }
        Arrow::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            list(['{', '}'], &mut members.map(|(field, array)| (Some(field.name().clone()), array, row)));
        }
        own => match text(array, row) {
            // JSON has no NaN and no infinity, so those are strings.
            bare if *own == Arrow::Boolean || (own.is_numeric() && !bare.ends_with(['N', 'f'])) => {
                out.push_str(&bare)
            }
            other => out.push_str(&serde_json::Value::from(other).to_string()),
        },
    }
}

/// A geometry in GeoArrow's lists of coordinates.
pub(super) fn geometry(kind: ninecell_geo::Kind, array: &ArrayRef, row: usize) -> Result<Sketch, InputError> {
    use ninecell_geo::Kind::{LineString, MultiLineString, MultiPoint, MultiPolygon, Point, Polygon};
    let mut has_extras = [false; 2];
    let items = |array: &ArrayRef, row: usize| Some(array.as_list_opt::<i32>()?.value(row));
    let mut path = |vertices: ArrayRef| {
        let axes = ["x", "y", "z", "m"]
            .map(|name| vertices.as_struct_opt()?.column_by_name(name)?.as_primitive_opt::<Float64Type>());
        has_extras = [axes[2].is_some(), axes[3].is_some()];
        axes[0].and(axes[1])?;
        let vertex = |row| {
            axes.map(|axis| axis.map_or(0.0, |own| if own.is_null(row) { f64::NAN } else { own.value(row) }))
        };
        // An empty point has no other spelling.
        let is_there = |own: &Vertex| kind.single() != Point || !(own[0].is_nan() && own[1].is_nan());
        Some(Vec::from_iter((0..vertices.len()).map(vertex).filter(is_there)))
    };
    let mut part = |array: &ArrayRef, row| match kind.single() {
        Polygon => items(array, row)
            .and_then(|rings| (0..rings.len()).map(|ring| path(items(&rings, ring)?)).collect()),
        LineString => Some(vec![path(items(array, row)?)?]),
        _ => Some(vec![path(array.slice(row, 1))?]),
    };
    let parts = match kind {
        MultiPoint | MultiLineString | MultiPolygon => {
            items(array, row).and_then(|all| (0..all.len()).map(|one| part(&all, one)).collect())
        }
        _ => part(array, row).map(|only| vec![only]),
    };
    let parts = parts.ok_or_else(|| invalid!("the geometry column does not have the form of a {kind:?}"))?;
    Ok(Sketch::from_parts(kind, has_extras, parts))
}
