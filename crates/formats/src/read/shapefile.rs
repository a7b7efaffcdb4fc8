//! A Shapefile: its shapes, and the files of the same name that hold their index, attributes and system.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use ninecell_geo::{Kind, Sketch, Vertex};
use ninecell_model::{InputError, invalid};
use shapefile::{PolygonRing, ReadableShape, Shape};

use super::dbf::{self, Dbf};
use super::feature::Features;
use super::input::Input;
use super::{Header, RECORD_BYTES_MAX, Reader, too_large, unreadable};
use crate::BYTE_ORDER_MARK;

/// What comes before the records, in the file of shapes and in its index.
const HEADER_BYTES: u64 = 100;
/// A lower measure means that there is none.
const MEASURE_MIN: f64 = -1e38;

struct Shapefile {
    shapes: PathBuf,
    index: Option<PathBuf>,
    attributes: PathBuf,
    table: Dbf,
}

pub(super) fn open(input: &mut Input, header: &mut Header) -> Result<Box<dyn Reader>, InputError> {
    let beside = |extension: &str| {
        let paths =
            [extension.to_owned(), extension.to_uppercase()].map(|own| input.path.with_extension(own));
        paths.into_iter().find(|path| path.is_file())
    };
    let needed = |extension| {
        beside(extension).ok_or_else(|| {
            invalid!(
                "the Shapefile's .{extension} file is not beside it; keep its files together, or zip them"
            )
        })
    };
    let text = |extension| beside(extension).map(|path| short_text(&path)).transpose();
    let (attributes, shapes) = (needed("dbf")?, needed("shp")?);
    let encoding = match (input.encoding, text("cpg")?.filter(|name| !name.is_empty())) {
        (Some(asked), _) => Some(asked.0),
        (None, Some(name)) => Some(dbf::code_page(&name).ok_or_else(|| {
            invalid!(
                "the .cpg file names {:?}, which is no known encoding; give --encoding",
                format!("{name:.30}")
            )
        })?),
        (None, None) => None,
    };
    let table = Dbf::open(File::open(&attributes).map_err(unreadable)?, encoding, header)?;
    (header.has_geometries, header.crs) = (true, text("prj")?.filter(|definition| !definition.is_empty()));
    header.notes.extend(header.crs.is_none().then(|| "no .prj file names the coordinate system".into()));
    let index = beside("shx");
    [&shapes, &attributes].into_iter().chain(&index).try_for_each(|path| input.watch(path.clone()))?;
    Ok(Box::new(Shapefile { shapes, index, attributes, table }))
}

fn short_text(path: &Path) -> Result<String, InputError> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches(BYTE_ORDER_MARK).trim().into())
}

fn open_at(path: &Path, start: u64) -> io::Result<BufReader<File>> {
    let mut file = BufReader::with_capacity(128 << 10, File::open(path)?);
    file.seek_relative(start as i64).map(|()| file)
}

/// Two big-endian counts of 16-bit words, as bytes. The second is a record's length.
fn pair(file: &mut impl Read) -> io::Result<[u64; 2]> {
    let mut bytes = [[0; 4]; 2];
    file.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(|words| 2 * u64::from(u32::from_be_bytes(words))))
}

impl Reader for Shapefile {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let mut shapes = open_at(&self.shapes, HEADER_BYTES).map_err(unreadable)?;
        let mut attributes = open_at(&self.attributes, self.table.header_bytes).map_err(unreadable)?;
        let mut index =
            self.index.as_ref().map(|path| open_at(path, HEADER_BYTES)).transpose().map_err(unreadable)?;
        let (mut record, mut shape, mut offset) =
            (vec![0; self.table.record_bytes], Vec::new(), HEADER_BYTES);
        for row in 0..self.table.records {
            // Editing leaves gaps between the shapes, which only the index knows of.
            if let Some(index) = &mut index {
                let [start, _] = pair(index).map_err(unreadable)?;
                shapes
                    .seek_relative(start as i64 - std::mem::replace(&mut offset, start) as i64)
                    .map_err(unreadable)?;
            }
            let [_, length] = pair(&mut shapes).map_err(unreadable)?;
            (length <= RECORD_BYTES_MAX as u64).ok_or_else(too_large)?;
            shape.resize(length as usize, 0);
            shapes
                .read_exact(&mut shape)
                .and_then(|()| attributes.read_exact(&mut record))
                .map_err(unreadable)?;
            offset += 8 + length;
            input.reached(row, self.table.records);
            if !Dbf::is_deleted(&record) {
                out.push(None, |feature| {
                    self.table.set(feature, &record)?;
                    let shape = sketch(&shape, feature)?;
                    feature.set_geometry(shape)
                })?;
            }
        }
        let (mut rest, path) = index.zip(self.index.as_ref()).unwrap_or((shapes, &self.shapes));
        let is_at_end = rest.stream_position().and_then(|place| Ok(place + 8 > fs::metadata(path)?.len()));
        is_at_end.map_err(unreadable)?.ok_or_else(|| {
            invalid!("the Shapefile has more shapes than the {} records of its .dbf file", self.table.records)
        })
    }
}

fn sketch(record: &[u8], feature: &mut Features<'_, '_>) -> Result<Option<Sketch>, InputError> {
    let shape = Shape::read_from(&mut Cursor::new(record), record.len() as i32);
    let flat = |own: &shapefile::Point| [own.x, own.y, 0.0, f64::MIN];
    let measured = |own: &shapefile::PointM| [own.x, own.y, 0.0, own.m];
    let raised = |own: &shapefile::PointZ| [own.x, own.y, own.z, own.m];
    let (kind, has_altitudes, mut paths) =
        match shape.map_err(|error| invalid!("the shape is damaged: {error}"))? {
            Shape::NullShape => return Ok(None),
            Shape::Point(own) => (Kind::Point, false, vec![vec![flat(&own)]]),
            Shape::PointM(own) => (Kind::Point, false, vec![vec![measured(&own)]]),
            Shape::PointZ(own) => (Kind::Point, true, vec![vec![raised(&own)]]),
            Shape::Multipoint(own) => (Kind::MultiPoint, false, paths(own.points().chunks(1), flat)),
            Shape::MultipointM(own) => (Kind::MultiPoint, false, paths(own.points().chunks(1), measured)),
            Shape::MultipointZ(own) => (Kind::MultiPoint, true, paths(own.points().chunks(1), raised)),
            Shape::Polyline(own) => (Kind::LineString, false, paths(own.parts(), flat)),
            Shape::PolylineM(own) => (Kind::LineString, false, paths(own.parts(), measured)),
            Shape::PolylineZ(own) => (Kind::LineString, true, paths(own.parts(), raised)),
            Shape::Polygon(own) => {
                (Kind::Polygon, false, paths(own.rings().iter().map(PolygonRing::points), flat))
            }
            Shape::PolygonM(own) => {
                (Kind::Polygon, false, paths(own.rings().iter().map(PolygonRing::points), measured))
            }
            Shape::PolygonZ(own) => {
                (Kind::Polygon, true, paths(own.rings().iter().map(PolygonRing::points), raised))
            }
            Shape::Multipatch(_) => {
                return Err(invalid!("a multipatch is a surface in space, which is not supported"));
            }
        };
    let is_measured = |vertex: &Vertex| vertex[3] > MEASURE_MIN;
    let has_extras = [has_altitudes, paths.iter().flatten().any(is_measured)];
    if has_extras[1] && !paths.iter().flatten().all(is_measured) {
        feature.remark(super::Remark::Gaps);
    }
    paths.iter_mut().flatten().filter(|vertex| !is_measured(vertex)).for_each(|vertex| vertex[3] = 0.0);
    Ok(Some(match kind {
        Kind::Polygon => Sketch::from_rings(has_extras, paths),
        _ => Sketch::from_parts(kind, has_extras, paths.into_iter().map(|path| vec![path]).collect()),
    }))
}

fn paths<P>(paths: impl IntoIterator<Item: AsRef<[P]>>, vertex: impl Fn(&P) -> Vertex) -> Vec<Vec<Vertex>> {
    paths.into_iter().map(|path| path.as_ref().iter().map(&vertex).collect()).collect()
}
