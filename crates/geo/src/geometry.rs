//! Points, lines and polygons, as they are stored.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Figure, GeoError, Point, Rect, Sketch};

/// A point, a line, a polygon, or several of one of these. Cloning is cheap.
///
/// It keeps exactly the numbers that it was given, in their order, with any altitudes and measures. It is read
/// from WKT or GeoJSON, and prints as WKT. One that is invalid is refused, unless it is
/// [repaired](Sketch::repaired).
///
/// ```
/// use ninecell_geo::{Geometry, Sketch};
///
/// let park: Geometry = "polygon ((10 59, 11 59, 11 60, 10 59))".parse()?;
/// assert_eq!(park.to_string(), "POLYGON((10 59,11 59,11 60,10 59))");
///
/// let bow_tie: Sketch = "POLYGON((0 0, 2 2, 2 0, 0 2, 0 0))".parse()?;
/// let refusal = bow_tie.clone().into_geometry().unwrap_err();
/// assert_eq!(refusal.to_string(), "the polygon is invalid: two edges cross at (1 1)");
/// assert!(bow_tie.repaired()?.to_string().starts_with("MULTIPOLYGON"));
/// # Ok::<(), ninecell_geo::GeoError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Geometry(pub(crate) Arc<[u8]>);

/// The kind of a [`Geometry`]. Its number is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// One position.
    Point,
    /// One line.
    LineString,
    /// One polygon, which may have holes.
    Polygon,
    /// Positions.
    MultiPoint,
    /// Lines.
    MultiLineString,
    /// Polygons.
    MultiPolygon,
}

impl Kind {
    /// Every kind. Its place here is one less than its number in WKB and in FlatGeobuf.
    pub const ALL: [Self; 6] = [
        Self::Point,
        Self::LineString,
        Self::Polygon,
        Self::MultiPoint,
        Self::MultiLineString,
        Self::MultiPolygon,
    ];

    /// Whether it is made of polygons.
    pub fn has_area(self) -> bool {
        self.dimension() == 2
    }

    /// 0 for points, 1 for lines and 2 for polygons.
    pub(crate) fn dimension(self) -> usize {
        self as usize % 3
    }

    /// The kind of each of its parts.
    pub fn single(self) -> Self {
        Self::ALL[self.dimension()]
    }

    pub(crate) fn multiple(self) -> Self {
        Self::ALL[3 + self.dimension()]
    }
}

impl Geometry {
    /// Takes a geometry of the `geo` crate, unless it is invalid or a collection.
    pub fn new(geometry: impl Into<geo::Geometry>) -> Result<Self, GeoError> {
        Sketch::new(geometry)?.into_geometry()
    }

    /// Reads what [`as_bytes`](Self::as_bytes) gave, and refuses any other bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, GeoError> {
        Figure::checked(bytes).map(|_| Self::from_checked(bytes))
    }

    /// Copies bytes that [`from_bytes`](Self::from_bytes) has accepted before.
    #[doc(hidden)]
    pub fn from_checked(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// The form in which it is stored, and which a column of geometries has. It is not WKB.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The geometry, ready for tests.
    pub fn figure(&self) -> Figure<'_> {
        Figure::new(&self.0)
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.figure().kind()
    }

    /// Whether it has no vertices, as `POLYGON EMPTY` has none.
    pub fn is_empty(&self) -> bool {
        self.figure().len() == 0
    }

    /// Its vertices, path by path.
    pub fn sketch(&self) -> Sketch {
        self.figure().sketch()
    }

    /// The geometry in the types of the `geo` crate, without altitudes and measures.
    pub fn to_geo(&self) -> geo::Geometry {
        self.figure().sketch().to_geo()
    }
}

impl From<Point> for Geometry {
    fn from(point: Point) -> Self {
        Self(Self::point_bytes(point).into())
    }
}

impl Rect {
    /// The rectangle as a polygon, or as a line or a point if it has no area.
    pub fn to_geometry(self) -> Result<Geometry, GeoError> {
        let Self { west, south, east, north } = self;
        let mut ring = vec![(west, south), (east, south), (east, north), (west, north), (west, south)];
        let kind = Kind::ALL[usize::from(west != east) + usize::from(south != north)];
        if !kind.has_area() {
            ring = [ring[0], ring[2]][..=kind.dimension()].to_vec();
        }
        Sketch::flat(kind, [[ring.into_iter().map(Into::into)]]).encoded()
    }
}

impl FromStr for Geometry {
    type Err = GeoError;

    fn from_str(text: &str) -> Result<Self, GeoError> {
        text.parse::<Sketch>()?.into_geometry()
    }
}

impl TryFrom<Bytes> for Geometry {
    type Error = GeoError;

    fn try_from(bytes: Bytes) -> Result<Self, GeoError> {
        Self::from_bytes(&bytes)
    }
}

impl Serialize for Geometry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl fmt::Debug for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
