//! FlatGeobuf. Its header says what the features are like, so they wait in a temporary file.
//!
//! The `flatgeobuf` crate's own writer is not used because it holds an index of every feature in memory, and cannot
//! write one that has no geometry.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use flatbuffers::{FlatBufferBuilder, WIPOffset};
use flatgeobuf::{
    Column, ColumnArgs, ColumnType, Crs, CrsArgs, Feature, FeatureArgs, Geometry, GeometryArgs, GeometryType,
    Header, HeaderArgs,
};
use ninecell_client::{Batch, DataType, Kind, Rect, Sketch, Value};
use ninecell_geo::Vertex;

use super::{Columns, Sink};
use crate::description;

pub(super) struct FlatGeobuf<'a, W> {
    columns: &'a Columns,
    name: String,
    out: W,
    features: BufWriter<File>,
    builder: FlatBufferBuilder<'static>,
    count: u64,
    /// The kind that all geometries have, or else the unknown one.
    kind: Option<GeometryType>,
    has_extras: Option<[bool; 2]>,
    bounds: Option<Rect>,
}

impl<'a, W: Write> FlatGeobuf<'a, W> {
    pub(super) fn new(columns: &'a Columns, path: &Path, out: W) -> io::Result<Self> {
        // The folder that has room for the file is likelier than any to have room for its features.
        let beside =
            std::path::absolute(path).ok().and_then(|path| tempfile::tempfile_in(path.parent()?).ok());
        Ok(Self {
            columns,
            name: path.file_stem().unwrap_or_default().to_string_lossy().into(),
            out,
            features: BufWriter::with_capacity(128 << 10, beside.map_or_else(tempfile::tempfile, Ok)?),
            builder: FlatBufferBuilder::new(),
            count: 0,
            kind: None,
            has_extras: None,
            bounds: None,
        })
    }

    fn observe(&mut self, geometry: &ninecell_client::Geometry) -> io::Result<()> {
        let (figure, own) = (geometry.figure(), geometry_type(geometry.kind()));
        self.kind = Some(if self.kind.is_none_or(|kind| kind == own) { own } else { GeometryType::Unknown });
        self.bounds =
            self.bounds.into_iter().chain(figure.bounds()).reduce(|all, one| Rect::union([all, one]));
        (geometry.is_empty() || *self.has_extras.get_or_insert(figure.has_extras()) == figure.has_extras()).ok_or_else(|| {
            io::Error::other("only some shapes have altitudes or measures, which FlatGeobuf cannot say; use GeoParquet")
        })
    }
}

impl<W: Write + Send> Sink for FlatGeobuf<'_, W> {
    fn write(&mut self, rows: &Batch) -> io::Result<()> {
        let (columns, mut properties) = (self.columns, Vec::new());
        for row in 0..rows.len() {
            properties.clear();
            for (place, column) in columns.properties().enumerate() {
                write_property(&mut properties, place as u16, &columns.value(rows, column, row));
            }
            let geometry = columns.geometry(rows, row)?;
            geometry.as_ref().map_or(Ok(()), |geometry| self.observe(geometry))?;
            let builder = &mut self.builder;
            builder.reset();
            let geometry = geometry.map(|geometry| geometry.sketch());
            let geometry =
                geometry.map(|sketch| write_geometry(builder, &sketch, sketch.kind(), sketch.parts()));
            let properties = Some(builder.create_vector(&properties));
            let feature = Feature::create(builder, &FeatureArgs { geometry, properties, columns: None });
            builder.finish_size_prefixed(feature, None);
            self.features.write_all(builder.finished_data())?;
            self.count += 1;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> io::Result<Vec<String>> {
        let builder = &mut self.builder;
        builder.reset();
        let column = |column: usize| {
            let own = &self.columns.all[column];
            let type_ = match own.data_type {
                DataType::Bool => ColumnType::Bool,
                DataType::Int => ColumnType::Long,
                DataType::Float => ColumnType::Double,
                DataType::Date | DataType::Timestamp => ColumnType::DateTime,
                DataType::Json => ColumnType::Json,
                DataType::Text | DataType::Decimal { .. } | DataType::Geometry => ColumnType::String,
            };
            let name = Some(builder.create_string(&own.name));
            Column::create(builder, &ColumnArgs { name, type_, ..ColumnArgs::default() })
        };
        let columns: Vec<_> = self.columns.properties().map(column).collect();
        let org = Some(builder.create_string("EPSG"));
        let [has_z, has_m] = self.has_extras.unwrap_or_default();
        let header = HeaderArgs {
            name: Some(builder.create_string(&self.name)),
            envelope: self
                .bounds
                .map(|own| builder.create_vector(&[own.west, own.south, own.east, own.north])),
            geometry_type: self.kind.unwrap_or(GeometryType::Unknown),
            has_z,
            has_m,
            columns: Some(builder.create_vector(&columns)),
            features_count: self.count,
            index_node_size: 0,
            crs: Some(Crs::create(builder, &CrsArgs { org, code: 4326, ..CrsArgs::default() })),
            metadata: Some(builder.create_string(&format!(
                "{{{:?}:{}}}",
                description::KEY,
                self.columns.description()
            ))),
            ..HeaderArgs::default()
        };
        let header = Header::create(builder, &header);
        builder.finish_size_prefixed(header, None);
        self.out.write_all(&[b'f', b'g', b'b', flatgeobuf::VERSION, b'f', b'g', b'b', 0])?;
        self.out.write_all(builder.finished_data())?;
        let mut features = self.features.into_inner()?;
        features.rewind()?;
        io::copy(&mut io::BufReader::with_capacity(1 << 20, features), &mut self.out).map(|_| Vec::new())
    }
}

fn geometry_type(kind: Kind) -> GeometryType {
    GeometryType(kind as u8 + 1)
}

fn write_property(out: &mut Vec<u8>, column: u16, value: &Value) {
    let text = |out: &mut Vec<u8>, text: &str| {
        out.extend((text.len() as u32).to_le_bytes());
        out.extend(text.as_bytes());
    };
    if *value != Value::Null {
        out.extend(column.to_le_bytes());
    }
    match value {
        Value::Null => {}
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::Int(number) => out.extend(number.to_le_bytes()),
        Value::Float(number) => out.extend(number.to_le_bytes()),
        Value::Text(own) | Value::Json(own) => text(out, own),
        other => text(out, &other.to_string()),
    }
}

fn write_geometry<'a>(
    builder: &mut FlatBufferBuilder<'a>,
    sketch: &Sketch,
    kind: Kind,
    parts: &[Vec<Vec<Vertex>>],
) -> WIPOffset<Geometry<'a>> {
    let mut arguments = GeometryArgs { type_: geometry_type(kind), ..GeometryArgs::default() };
    if kind == Kind::MultiPolygon {
        let polygons: Vec<_> =
            parts.chunks(1).map(|one| write_geometry(builder, sketch, Kind::Polygon, one)).collect();
        arguments.parts = Some(builder.create_vector(&polygons));
    } else {
        let mut numbers = |axes: std::ops::Range<usize>| {
            let vertices = parts.iter().flatten().flatten();
            builder.create_vector(&Vec::from_iter(
                vertices.flat_map(|vertex| vertex[axes.clone()].iter().copied()),
            ))
        };
        let [has_z, has_m] = sketch.has_extras();
        (arguments.xy, arguments.z, arguments.m) =
            (Some(numbers(0..2)), has_z.then(|| numbers(2..3)), has_m.then(|| numbers(3..4)));
        let ends = parts.iter().flatten().scan(0, |end, path| {
            *end += path.len() as u32;
            Some(*end)
        });
        let ends = Vec::from_iter(ends.filter(|_| kind.single() != Kind::Point));
        arguments.ends = (ends.len() > 1).then(|| builder.create_vector(&ends));
    }
    Geometry::create(builder, &arguments)
}
