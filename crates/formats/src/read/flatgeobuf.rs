//! FlatGeobuf, through the `flatgeobuf` crate's checked views of its tables.
//!
//! That crate's own reader is not used because it allocates whatever length a damaged file claims, and panics on
//! properties that are cut short.

use std::io::{self, BufRead, Read};

use flatbuffers::VerifierOptions;
use flatgeobuf::packed_r_tree::PackedRTree;
use flatgeobuf::{ColumnType, Geometry, GeometryType};
use ninecell_geo::{Sketch, Vertex};
use ninecell_model::{DataType, InputError, invalid};

use super::feature::Features;
use super::input::Input;
use super::{Header, Kind, RECORD_BYTES_MAX, Reader, too_large, unreadable};

struct FlatGeobuf {
    /// How much comes before the features.
    start: u64,
    /// Zero if it is not known.
    count: u64,
    kind: GeometryType,
    columns: Vec<ColumnType>,
}

#[cold]
fn damaged(error: impl std::fmt::Display) -> InputError {
    invalid!("the FlatGeobuf file is damaged: {:.200}", error.to_string().trim().replace('\n', " "))
}

pub(super) fn open(input: &Input, header: &mut Header) -> Result<Box<dyn Reader>, InputError> {
    let (mut bytes, mut magic, mut table) = (input.bytes()?, [0; 8], Vec::new());
    bytes.read_exact(&mut magic).map_err(unreadable)?;
    if magic[3] != flatgeobuf::VERSION {
        return Err(invalid!(
            "the file is FlatGeobuf version {}; import reads version 3, from 2019 on",
            magic[3]
        ));
    }
    read_table(&mut bytes, &mut table)?;
    let own = flatgeobuf::size_prefixed_root_as_header_with_opts(&limits(), &table).map_err(damaged)?;
    let columns = || own.columns().into_iter().flatten();
    for column in columns() {
        let data_type = match column.type_() {
            ColumnType::Bool => Some(DataType::Bool),
            ColumnType::Float | ColumnType::Double => Some(DataType::Float),
            ColumnType::String | ColumnType::Binary => Some(DataType::Text),
            ColumnType::Json => Some(DataType::Json),
            // Dates have this type too.
            ColumnType::DateTime => None,
            _ => Some(DataType::Int),
        };
        header.push(column.name(), data_type);
    }
    header.has_geometries = true;
    header.crs =
        own.crs().and_then(|crs| match (crs.org().unwrap_or("EPSG"), crs.code(), crs.code_string()) {
            (org, code @ 1.., _) if org.eq_ignore_ascii_case("EPSG") => Some(format!("EPSG:{code}")),
            (org @ "OGC", _, Some(code)) => Some(format!("{org}:{code}")),
            (org, code, _) => crs.wkt().map(String::from).or((code > 0).then(|| format!("{org}:{code}"))),
        });
    own.metadata().and_then(|json| serde_json::from_str::<serde_json::Value>(json).ok()).inspect(|json| {
        header.describe(&json[crate::description::KEY].to_string());
    });
    let index = match (own.features_count(), own.index_node_size()) {
        (0, _) | (_, 0) => 0,
        (count @ ..=0xffff_ffff_ffff, width @ 2..) => PackedRTree::index_size(count as usize, width),
        _ => return Err(damaged("its index cannot be as it says")),
    };
    Ok(Box::new(FlatGeobuf {
        start: (magic.len() + table.len() + index) as u64,
        count: own.features_count(),
        kind: own.geometry_type(),
        columns: columns().map(|column| column.type_()).collect(),
    }))
}

/// Tables may share their parts, so a small one could otherwise stand for a vast one.
fn limits() -> VerifierOptions {
    VerifierOptions { max_apparent_size: 2 * RECORD_BYTES_MAX, ..VerifierOptions::default() }
}

/// Reads a length, and that many bytes after it.
fn read_table(bytes: &mut impl Read, table: &mut Vec<u8>) -> Result<(), InputError> {
    let mut prefix = [0; 4];
    bytes.read_exact(&mut prefix).map_err(unreadable)?;
    let length = u32::from_le_bytes(prefix) as usize;
    (length <= RECORD_BYTES_MAX).ok_or_else(too_large)?;
    table.resize(prefix.len() + length, 0);
    table[..4].copy_from_slice(&prefix);
    bytes.read_exact(&mut table[4..]).map_err(unreadable)
}

impl Reader for FlatGeobuf {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let (mut bytes, mut table, mut count) = (input.bytes()?, Vec::new(), 0);
        io::copy(&mut bytes.by_ref().take(self.start), &mut io::sink()).map_err(unreadable)?;
        while count < self.count || !bytes.fill_buf().map_err(unreadable)?.is_empty() {
            read_table(&mut bytes, &mut table)?;
            count += 1;
            out.push(None, |feature| {
                let own = flatgeobuf::size_prefixed_root_as_feature_with_opts(&limits(), &table)
                    .map_err(damaged)?;
                if own.columns().is_some_and(|columns| !columns.is_empty()) {
                    return Err(invalid!(
                        "the feature declares columns of its own, which import does not read"
                    ));
                }
                let properties = own.properties().map_or(&[][..], |own| own.bytes());
                self.set_properties(feature, properties)
                    .ok_or_else(|| damaged("a property cannot be read"))?;
                feature.set_geometry(own.geometry().map(|geometry| self.sketch(geometry)).transpose()?)
            })?;
        }
        Ok(())
    }
}

impl FlatGeobuf {
    /// Each property is the number of its column and its value, which is a number or a length and that many bytes.
    fn set_properties(&self, feature: &mut Features<'_, '_>, mut rest: &[u8]) -> Option<()> {
        macro_rules! take {
            ($kind:ty) => {
                <$kind>::from_le_bytes(rest.split_off(..size_of::<$kind>())?.try_into().ok()?)
            };
        }
        // Early writers left a byte over.
        while rest.len() > 1 {
            let column = usize::from(take!(u16));
            match *self.columns.get(column)? {
                ColumnType::Bool => {
                    feature.set(column, Kind::Scalar, if take!(u8) == 0 { "false" } else { "true" })
                }
                ColumnType::Byte => feature.set_int(column, take!(i8).into()),
                ColumnType::UByte => feature.set_int(column, take!(u8).into()),
                ColumnType::Short => feature.set_int(column, take!(i16).into()),
                ColumnType::UShort => feature.set_int(column, take!(u16).into()),
                ColumnType::Int => feature.set_int(column, take!(i32).into()),
                ColumnType::UInt => feature.set_int(column, take!(u32).into()),
                ColumnType::Long => feature.set_int(column, take!(i64)),
                ColumnType::ULong => feature.set(column, Kind::Scalar, &take!(u64).to_string()),
                ColumnType::Float => feature.set_float(column, take!(f32)),
                ColumnType::Double => feature.set_float(column, take!(f64)),
                other => {
                    let length = take!(u32) as usize;
                    match (other, rest.split_off(..length)?) {
                        (ColumnType::Binary, bytes) => feature.set_bytes(column, bytes),
                        (_, text) => feature.set(column, Kind::Untyped, str::from_utf8(text).ok()?),
                    }
                }
            }
        }
        Some(())
    }

    fn sketch(&self, geometry: Geometry<'_>) -> Result<Sketch, InputError> {
        use ninecell_geo::Kind;
        let own = if self.kind == GeometryType::Unknown { geometry.type_() } else { self.kind };
        let kind = *Kind::ALL.get(usize::from(own.0).wrapping_sub(1)).ok_or_else(|| {
            invalid!(
                "a {own:?} is not supported; the geometries are points, lines, polygons and their multi forms"
            )
        })?;
        let mut has_extras = [false; 2];
        let mut paths = |part: Geometry<'_>| {
            has_extras = [part.z().is_some(), part.m().is_some()];
            paths(part).ok_or_else(|| damaged("a geometry's lists differ in length"))
        };
        let parts = match kind {
            Kind::MultiPolygon if let Some(parts) = geometry.parts() => {
                parts.iter().map(paths).collect::<Result<_, _>>()?
            }
            Kind::MultiLineString => paths(geometry)?.into_iter().map(|line| vec![line]).collect(),
            Kind::MultiPoint => {
                paths(geometry)?.concat().into_iter().map(|point| vec![vec![point]]).collect()
            }
            _ => vec![paths(geometry)?],
        };
        Ok(Sketch::from_parts(kind, has_extras, parts))
    }
}

fn paths(part: Geometry<'_>) -> Option<Vec<Vec<Vertex>>> {
    let (Some(xy), extras) = (part.xy(), [part.z(), part.m()]) else { return Some(Vec::new()) };
    let count = xy.len() / 2;
    extras.iter().flatten().all(|extra| extra.len() == count).then_some(())?;
    let vertex = |place: usize| {
        let [z, m] = extras.map(|extra| extra.map_or(0.0, |extra| extra.get(place)));
        [xy.get(2 * place), xy.get(2 * place + 1), z, m]
    };
    let (mut start, mut paths) = (0, Vec::new());
    for end in part.ends().into_iter().flatten().map(|end| end as usize).chain([count]) {
        (start..=count).contains(&end).then_some(())?;
        paths.extend((start < end).then(|| (start..end).map(vertex).collect()));
        start = end;
    }
    Some(paths)
}
