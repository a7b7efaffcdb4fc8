//! Geometries in WKB.

use geo_traits::{
    CoordTrait, Dimensions, GeometryTrait, GeometryType, LineStringTrait, MultiLineStringTrait,
    MultiPointTrait, MultiPolygonTrait, PointTrait, PolygonTrait,
};

use crate::sketch::{Vertex, no_collections};
use crate::{GeoError, Kind, Sketch};

impl Sketch {
    /// Reads ISO WKB, or that of PostGIS, whose coordinate system is passed over.
    pub fn from_wkb(bytes: &[u8]) -> Result<Self, GeoError> {
        let malformed = |error| GeoError(format!("the WKB is malformed, or has curves: {error}"));
        Self::from_traits(&wkb::reader::read_wkb(bytes).map_err(malformed)?)
    }

    /// Takes what the readers of WKB and WKT give.
    pub(crate) fn from_traits(geometry: &impl GeometryTrait<T = f64>) -> Result<Self, GeoError> {
        let (kind, parts) = match geometry.as_type() {
            GeometryType::Point(own) => (Kind::Point, vec![point(own)]),
            GeometryType::LineString(own) => (Kind::LineString, vec![vec![path(own)]]),
            GeometryType::Polygon(own) => (Kind::Polygon, vec![rings(own)]),
            GeometryType::MultiPoint(own) => {
                (Kind::MultiPoint, own.points().map(|one| point(&one)).collect())
            }
            GeometryType::MultiLineString(own) => {
                (Kind::MultiLineString, own.line_strings().map(|one| vec![path(&one)]).collect())
            }
            GeometryType::MultiPolygon(own) => {
                (Kind::MultiPolygon, own.polygons().map(|one| rings(&one)).collect())
            }
            _ => return Err(no_collections()),
        };
        let has_extras =
            [Dimensions::Xyz, Dimensions::Xym].map(|own| [own, Dimensions::Xyzm].contains(&geometry.dim()));
        Ok(Self { kind, has_extras, parts })
    }

    /// Appends its ISO WKB, in little-endian order.
    pub fn write_wkb(&self, out: &mut Vec<u8>) {
        let extras = 1_000 * usize::from(self.has_extras[0]) + 2_000 * usize::from(self.has_extras[1]);
        out.reserve(16 + 16 * self.parts.iter().flatten().map(Vec::len).sum::<usize>());
        let count = |out: &mut Vec<u8>, count: usize| out.extend((count as u32).to_le_bytes());
        let head = |out: &mut Vec<u8>, kind: Kind| {
            out.push(1);
            count(out, extras + kind as usize + 1);
        };
        let vertex = |out: &mut Vec<u8>, vertex: &Vertex| {
            let numbers = [vertex[0], vertex[1]].into_iter().chain(self.extras_of(vertex));
            numbers.for_each(|number| out.extend(number.to_le_bytes()));
        };
        let path = |out: &mut Vec<u8>, path: &[Vertex]| {
            count(out, path.len());
            path.iter().for_each(|own| vertex(out, own));
        };
        let part = |out: &mut Vec<u8>, paths: &[Vec<Vertex>]| {
            head(out, self.kind.single());
            let first = paths.first().map_or(&[][..], Vec::as_slice);
            match self.kind.single() {
                // WKB has no other way to say that a point is empty.
                Kind::Point => vertex(out, first.first().unwrap_or(&[f64::NAN; 4])),
                Kind::LineString => path(out, first),
                _ => {
                    count(out, paths.len());
                    paths.iter().for_each(|ring| path(out, ring));
                }
            }
        };
        if self.kind == self.kind.single() {
            return part(out, self.parts.first().map_or(&[], Vec::as_slice));
        }
        head(out, self.kind);
        count(out, self.parts.len());
        self.parts.iter().for_each(|paths| part(out, paths));
    }
}

fn vertex(own: impl CoordTrait<T = f64>) -> Vertex {
    let extra = |place| own.nth(place).unwrap_or(0.0);
    match own.dim() {
        Dimensions::Xym => [own.x(), own.y(), 0.0, extra(2)],
        _ => [own.x(), own.y(), extra(2), extra(3)],
    }
}

fn point(own: &impl PointTrait<T = f64>) -> Vec<Vec<Vertex>> {
    vec![Vec::from_iter(own.coord().map(vertex))]
}

fn path(own: &impl LineStringTrait<T = f64>) -> Vec<Vertex> {
    own.coords().map(vertex).collect()
}

fn rings(own: &impl PolygonTrait<T = f64>) -> Vec<Vec<Vertex>> {
    own.exterior().into_iter().chain(own.interiors()).map(|ring| path(&ring)).collect()
}
