//! Areas as users give them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::point::out_of_range;
use crate::{GeoError, Point, Shape};

/// The most vertices that an area may have.
pub const VERTICES_MAX: usize = 1_000_000;

/// A web map that is panned past the antimeridian sends longitudes of the next copy of the world.
const LON_MAX: f64 = 540.0;
/// Published outlines overshoot a pole by rounding.
const LAT_MAX: f64 = 90.001;

/// The rings of one polygon, the outer one first.
pub(crate) type Rings = Vec<Vec<[f64; 2]>>;

/// A box, a circle or polygons. The boundary is inside. Cloning is cheap.
///
/// The two signs of longitude 180 are one meridian, so an area that touches either holds points on both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Outline")]
pub struct Area(pub(crate) Outline);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outline {
    Box { west: f64, south: f64, east: f64, north: f64 },
    Circle { centre: Point, radius_meters: f64 },
    Polygons(Arc<Vec<Rings>>),
}

impl Area {
    /// A box. It crosses the antimeridian if `west` exceeds `east`, or if a longitude is past ±180.
    pub fn bbox(west: f64, south: f64, east: f64, north: f64) -> Result<Self, GeoError> {
        Outline::Box { west, south, east, north }.try_into()
    }

    /// Everything within `radius_meters` of `centre`, by the great circle.
    pub fn circle(centre: Point, radius_meters: f64) -> Result<Self, GeoError> {
        Outline::Circle { centre, radius_meters }.try_into()
    }

    /// The union of one or more polygons, whose edges are straight in longitude and latitude.
    ///
    /// Winding and repeated vertices do not matter, and longitudes may run past ±180. Where a polygon
    /// crosses itself, a point is inside if it is enclosed an odd number of times.
    ///
    /// ```
    /// use ninecell_geo::{Area, Point};
    ///
    /// let fiji = geo::wkt!(POLYGON((177.0 -19.0, 182.0 -19.0, 182.0 -16.0, 177.0 -16.0, 177.0 -19.0)));
    /// assert!(Area::polygon(fiji)?.prepare().contains(Point::new(-179.0, -17.0)?));
    /// # Ok::<(), ninecell_geo::GeoError>(())
    /// ```
    pub fn polygon(polygons: impl Into<geo::MultiPolygon>) -> Result<Self, GeoError> {
        let rings = |polygon: geo::Polygon| {
            let all = std::iter::once(polygon.exterior()).chain(polygon.interiors());
            all.map(|ring| ring.coords().map(|vertex| [vertex.x, vertex.y]).collect()).collect()
        };
        Outline::Polygons(Arc::new(polygons.into().into_iter().map(rings).collect())).try_into()
    }

    /// Prepares the area for tests against cells and points.
    pub fn prepare(&self) -> Shape {
        Shape::new(&self.0)
    }
}

impl TryFrom<Outline> for Area {
    type Error = GeoError;

    fn try_from(outline: Outline) -> Result<Self, GeoError> {
        match &outline {
            &Outline::Box { west, south, east, north } => {
                check_vertex([west, south])?;
                check_vertex([east, north])?;
                if south > north {
                    return Err(GeoError(format!(
                        "the box's south ({south}) is above its north ({north}); the order is west, south, east, north"
                    )));
                }
                if west - east > 360.0 {
                    return Err(GeoError(format!(
                        "the box's west ({west}) is over 360 past its east ({east})"
                    )));
                }
            }
            Outline::Circle { radius_meters, .. } => {
                if radius_meters.is_nan() || *radius_meters < 0.0 {
                    return Err(GeoError(format!(
                        "a distance must be zero or more metres, not {radius_meters}"
                    )));
                }
            }
            Outline::Polygons(polygons) => check_polygons(polygons)?,
        }
        Ok(Self(outline))
    }
}

fn check_polygons(polygons: &[Rings]) -> Result<(), GeoError> {
    let vertices: usize = polygons.iter().flatten().map(Vec::len).sum();
    if vertices == 0 {
        return Err(GeoError("the polygon is empty".into()));
    }
    if vertices > VERTICES_MAX {
        return Err(GeoError(format!("the polygon has {vertices} vertices; the limit is {VERTICES_MAX}")));
    }
    for ring in polygons.iter().flatten() {
        ring.iter().copied().try_for_each(check_vertex)?;
        if ring.len() < 4 || ring.first() != ring.last() {
            return Err(GeoError("a polygon's ring needs at least three corners".into()));
        }
    }
    Ok(())
}

fn check_vertex([lon, lat]: [f64; 2]) -> Result<(), GeoError> {
    if lon.abs() <= LON_MAX && lat.abs() <= LAT_MAX { Ok(()) } else { Err(out_of_range(lon, lat)) }
}
