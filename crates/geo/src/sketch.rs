//! Geometries as they are written, before they are checked.

use geo::{Coord, LineString, MakeValid, MapCoords, MultiPolygon, Polygon};

use crate::figure::encode;
use crate::point::out_of_range;
use crate::rect::OVERSHOOT;
use crate::{Area, GeoError, Geometry, Kind};

/// The most vertices that a geometry may have.
pub const VERTICES_MAX: usize = 1_000_000;

/// A web map that is panned past the antimeridian sends longitudes of the next copy of the world.
const LON_MAX: f64 = 540.0;

/// A longitude, a latitude, an altitude and a measure.
pub type Vertex = [f64; 4];

/// A geometry that may be invalid. It is read from WKT or GeoJSON by `parse`.
#[derive(Debug, Clone, PartialEq)]
pub struct Sketch {
    pub(crate) kind: Kind,
    /// Whether the altitudes and the measures count.
    pub(crate) has_extras: [bool; 2],
    /// The paths of each point, line or polygon.
    pub(crate) parts: Vec<Vec<Vec<Vertex>>>,
}

impl Sketch {
    /// Takes a geometry of the `geo` crate, unless it is a collection.
    pub fn new(geometry: impl Into<geo::Geometry>) -> Result<Self, GeoError> {
        use geo::Geometry as Geo;
        let rings = |polygon: Polygon| {
            let (outer, holes) = polygon.into_inner();
            [outer].into_iter().chain(holes)
        };
        Ok(match geometry.into() {
            Geo::Point(point) => Self::flat(Kind::Point, [[[point.0]]]),
            Geo::Line(line) => Self::flat(Kind::LineString, [[[line.start, line.end]]]),
            Geo::LineString(line) => Self::flat(Kind::LineString, [[line]]),
            Geo::Polygon(polygon) => Self::flat(Kind::Polygon, [rings(polygon)]),
            Geo::Rect(rect) => Self::new(rect.to_polygon())?,
            Geo::Triangle(triangle) => Self::new(triangle.to_polygon())?,
            Geo::MultiPoint(points) => {
                Self::flat(Kind::MultiPoint, points.into_iter().map(|point| [[point.0]]))
            }
            Geo::MultiLineString(lines) => {
                Self::flat(Kind::MultiLineString, lines.into_iter().map(|line| [line]))
            }
            Geo::MultiPolygon(polygons) => Self::flat(Kind::MultiPolygon, polygons.into_iter().map(rings)),
            Geo::GeometryCollection(_) => return Err(no_collections()),
        })
    }

    pub(crate) fn flat<P: IntoIterator<Item: IntoIterator<Item = Coord>>>(
        kind: Kind,
        parts: impl IntoIterator<Item = P>,
    ) -> Self {
        let path = |path: P::Item| path.into_iter().map(|Coord { x, y }| [x, y, 0.0, 0.0]).collect();
        let parts = parts.into_iter().map(|part| part.into_iter().map(path).collect()).collect();
        Self { kind, has_extras: [false; 2], parts }
    }

    /// Takes the paths of each point, line or polygon. `has_extras` says whether the altitudes and the measures
    /// count.
    pub fn from_parts(kind: Kind, has_extras: [bool; 2], parts: Vec<Vec<Vec<Vertex>>>) -> Self {
        Self { kind, has_extras, parts }
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether it has altitudes, and whether it has measures.
    pub fn has_extras(&self) -> [bool; 2] {
        self.has_extras
    }

    /// The paths of each point, line or polygon. A polygon's outer ring comes first.
    pub fn parts(&self) -> &[Vec<Vec<Vertex>>] {
        &self.parts
    }

    /// The same, to move their vertices.
    pub fn parts_mut(&mut self) -> &mut [Vec<Vec<Vertex>>] {
        &mut self.parts
    }

    /// Both together, if both are of points, of lines or of polygons.
    pub fn merged(mut self, other: Self) -> Result<Self, GeoError> {
        if self.kind.single() != other.kind.single() {
            return Err(GeoError(format!(
                "a {:?} and a {:?} do not make one geometry",
                self.kind, other.kind
            )));
        }
        self.parts.extend(other.parts);
        let has_extras = [0, 1].map(|extra| self.has_extras[extra] || other.has_extras[extra]);
        Ok(Self { kind: self.kind.multiple(), has_extras, ..self })
    }

    /// The geometry, if it is valid. The error has the reason and the place.
    pub fn into_geometry(self) -> Result<Geometry, GeoError> {
        let geometry = self.encoded()?;
        geometry.figure().check_validity()?;
        Ok(geometry)
    }

    /// The geometry as it is if that is valid, and otherwise the places that its rings enclose an odd number of
    /// times.
    pub fn repaired(mut self) -> Result<Geometry, GeoError> {
        let Err(refusal) = self.clone().into_geometry().map(drop) else { return self.encoded() };
        if !self.kind.has_area() {
            return Err(refusal);
        }
        let beyond_repair =
            |cause: &dyn std::fmt::Display| GeoError(format!("{refusal}; it cannot be repaired, as {cause}"));
        self.close_rings();
        self.parts.iter_mut().for_each(|rings| rings.retain(|ring| ring.len() >= 4));
        let closed = self.clone().encoded()?;
        if closed.figure().check_validity().is_ok() && !closed.is_empty() {
            return Ok(closed);
        }
        if self.has_extras != [false; 2] {
            return Err(beyond_repair(&"its altitudes would be lost"));
        }
        // `geo` takes the two zeros for different places.
        let polygons = closed.figure().sketch().polygons().map_coords(|vertex| vertex + Coord::zero());
        let polygons = polygons.make_valid().map_err(|error| beyond_repair(&error))?;
        let kind = match polygons.0.len() {
            0 => return Err(beyond_repair(&"it encloses nothing")),
            1 => self.kind,
            _ => Kind::MultiPolygon,
        };
        Self { kind, ..Self::new(polygons)? }.into_geometry().map_err(|error| beyond_repair(&error))
    }

    /// The area that it draws. Its polygons may overlap, cross themselves, and leave their rings open.
    pub fn into_area(mut self) -> Result<Area, GeoError> {
        self.close_rings();
        Area::of(Self { kind: self.kind.multiple(), has_extras: [false; 2], ..self }.encoded()?)
    }

    fn close_rings(&mut self) {
        let has_rings = self.kind.has_area();
        for ring in self.parts.iter_mut().flatten().filter(|ring| has_rings && !is_closed(ring)) {
            ring.push(ring[0]);
        }
    }

    /// The geometry, valid or not, if its vertices are in range and its paths well formed. Members that are empty are
    /// left out.
    #[doc(hidden)]
    pub fn encoded(mut self) -> Result<Geometry, GeoError> {
        check_size(self.parts.iter().flatten().map(Vec::len).sum())?;
        self.parts.retain(|paths| paths.iter().any(|path| !path.is_empty()));
        for paths in &mut self.parts {
            let lacks_shell = self.kind.has_area() && paths[0].is_empty();
            paths.retain(|path| !path.is_empty());
            (!lacks_shell).ok_or_else(|| self.kind.fault("a hole has no outer ring", flat(&paths[0][0])))?;
        }
        if self.parts.len() > 1 {
            self.kind = self.kind.multiple();
        }
        let geometry = encode(&self);
        geometry.figure().check_form().map(|()| geometry)
    }

    pub(crate) fn extras_of(&self, vertex: &Vertex) -> impl Iterator<Item = f64> {
        [vertex[2], vertex[3]]
            .into_iter()
            .zip(self.has_extras)
            .filter_map(|(extra, has)| has.then_some(extra))
    }

    fn polygons(&self) -> MultiPolygon {
        let polygon = |rings: &Vec<Vec<Vertex>>| {
            Polygon::new(line(&rings[0]), rings[1..].iter().map(|ring| line(ring)).collect())
        };
        self.parts.iter().map(polygon).collect()
    }

    /// There is no empty point in `geo`, so that becomes a multipoint.
    pub(crate) fn to_geo(&self) -> geo::Geometry {
        let paths = || self.parts.iter().flatten();
        match (self.kind, paths().next()) {
            (Kind::Point, Some(only)) => geo::Point(flat(&only[0])).into(),
            (Kind::Point | Kind::MultiPoint, _) => {
                geo::MultiPoint::from_iter(paths().map(|only| flat(&only[0]))).into()
            }
            (Kind::LineString, only) => line(only.map_or(&[], Vec::as_slice)).into(),
            (Kind::MultiLineString, _) => {
                geo::MultiLineString::from_iter(paths().map(|path| line(path))).into()
            }
            (Kind::Polygon, _) => self.polygons().0.pop().unwrap_or_else(Polygon::empty).into(),
            (Kind::MultiPolygon, _) => self.polygons().into(),
        }
    }
}

impl Kind {
    pub(crate) fn fault(self, reason: &str, Coord { x, y }: Coord) -> GeoError {
        let name = ["point", "line", "polygon"][self.dimension()];
        GeoError(format!("the {name} is invalid: {reason} at ({x} {y})"))
    }
}

pub(crate) fn flat(&[x, y, ..]: &Vertex) -> Coord {
    Coord { x, y }
}

pub(crate) fn line(path: &[Vertex]) -> LineString {
    path.iter().map(flat).collect()
}

fn is_closed(path: &[Vertex]) -> bool {
    path.first().map(flat) == path.last().map(flat)
}

pub(crate) fn no_collections() -> GeoError {
    GeoError("a geometry collection is not supported; give its points, lines and polygons separately".into())
}

pub(crate) fn check_size(vertices: usize) -> Result<(), GeoError> {
    (vertices <= VERTICES_MAX)
        .ok_or_else(|| GeoError(format!("the geometry has {vertices} vertices; the limit is {VERTICES_MAX}")))
}

#[inline]
pub(crate) fn check_vertex([lon, lat]: [f64; 2]) -> Result<(), GeoError> {
    match (lon.abs(), lat.abs()) {
        (across, up) if across <= LON_MAX && up <= 90.0 + OVERSHOOT => Ok(()),
        (across, up) if across > LON_MAX && up > LON_MAX => Err(GeoError(format!(
            "({lon}, {lat}) is not in degrees and looks projected; reproject it to WGS 84, as import does \
             with --crs"
        ))),
        _ => Err(out_of_range(lon, lat)),
    }
}
