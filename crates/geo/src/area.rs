//! Areas as users give them.

use serde::{Deserialize, Serialize};

use crate::rect::{OVERSHOOT, TURNS};
use crate::sketch::check_vertex;
use crate::{GeoError, Geometry, Origin, Point, Rect, Relation, Sketch, Stencil};

/// A box, a circle, polygons or any other [`Geometry`]. The boundary is inside. Cloning is cheap.
///
/// The two signs of longitude 180 are one meridian, so an area that touches either holds points on both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(Outline, Relation)")]
pub struct Area {
    pub(crate) outline: Outline,
    /// What the area does to the rows that it selects. A circle always goes by their distance.
    pub(crate) relation: Relation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outline {
    Box(Corners),
    Circle { centre: Point, radius_meters: f64 },
    Point(Point),
    Shape(Geometry),
}

/// West, south, east and north.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Corners(pub(crate) [f64; 4]);

impl Corners {
    /// The box, so many degrees to the east.
    pub(crate) fn copy(self, by: f64) -> Rect {
        let [west, south, east, north] = self.0;
        // The turn is added to the shift first, so that an end that stays in place is not rounded.
        let turn = if west > east { 360.0 } else { 0.0 };
        Rect { west: west + by, south, east: east + (turn + by), north }
    }

    pub(crate) fn copies(self) -> impl Iterator<Item = Rect> + Clone {
        TURNS.iter().map(move |&turn| self.copy(turn))
    }
}

impl Area {
    /// A box. It crosses the antimeridian if `west` exceeds `east`, or if a longitude is past ±180.
    pub fn bbox(west: f64, south: f64, east: f64, north: f64) -> Result<Self, GeoError> {
        (Outline::Box(Corners([west, south, east, north])), Relation::Covers).try_into()
    }

    /// Everything within `radius_meters` of `centre`, by the great circle.
    pub fn circle(centre: Point, radius_meters: f64) -> Result<Self, GeoError> {
        (Outline::Circle { centre, radius_meters }, Relation::Covers).try_into()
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
        Sketch::new(polygons.into())?.into_area()
    }

    /// The points, the lines or the polygons of `geometry`.
    pub fn of(geometry: Geometry) -> Result<Self, GeoError> {
        match geometry.figure().point().filter(|&point| geometry == point.into()) {
            Some(point) => Ok(point.into()),
            None => (Outline::Shape(geometry), Relation::Covers).try_into(),
        }
    }

    /// A box around all that lies within `meters` of `geometry`.
    #[doc(hidden)]
    pub fn near(geometry: &Geometry, meters: f64) -> Option<Self> {
        let Rect { west, south, east, north } = geometry.figure().bounds()?;
        let reach = Origin::new(Point::wrapped((0.0, north.max(-south)).into())).reach(meters);
        let (west, east) = (west - reach.lon, east + reach.lon);
        let (west, east) = if east - west < 360.0 { (west, east) } else { (-180.0, 180.0) };
        let past_pole = |lat: f64| lat.clamp(-90.0 - OVERSHOOT, 90.0 + OVERSHOOT);
        Some(
            Self::bbox(west, past_pole(south - reach.lat), east, past_pole(north + reach.lat))
                .ok()?
                .touching(),
        )
    }

    /// The radius, if the area is a circle around `point`.
    #[doc(hidden)]
    pub fn radius_around(&self, point: Point) -> Option<f64> {
        match self.outline {
            Outline::Circle { centre, radius_meters } if centre == point => Some(radius_meters),
            _ => None,
        }
    }

    /// The area that selects the rows to which it has `relation`. Only polygons can contain them.
    #[doc(hidden)]
    pub fn with_relation(self, relation: Relation) -> Result<Self, GeoError> {
        (self.outline, relation).try_into()
    }

    /// The same area, as one that selects every shape that it touches, and not only those that it covers.
    #[doc(hidden)]
    #[must_use]
    pub fn touching(self) -> Self {
        Self { relation: Relation::Intersects, ..self }
    }

    /// The centre of a circle, or else of the box around the area.
    pub fn middle(&self) -> Point {
        match &self.outline {
            Outline::Box(corners) => corners.copy(0.0).middle(),
            &Outline::Circle { centre: point, .. } | &Outline::Point(point) => point,
            Outline::Shape(geometry) => geometry.figure().bounds().expect("an area is not empty").middle(),
        }
    }

    /// Prepares the area for tests against cells and points.
    pub fn prepare(&self) -> Stencil {
        Stencil::new(self)
    }
}

impl From<Point> for Area {
    fn from(point: Point) -> Self {
        Self { outline: Outline::Point(point), relation: Relation::Covers }
    }
}

impl TryFrom<(Outline, Relation)> for Area {
    type Error = GeoError;

    fn try_from((outline, relation): (Outline, Relation)) -> Result<Self, GeoError> {
        let has_area = matches!(&outline, Outline::Shape(geometry) if geometry.kind().has_area());
        if relation == Relation::Contains && !has_area {
            return Err(GeoError("only polygons can be taken without their boundary".into()));
        }
        match &outline {
            &Outline::Box(Corners([west, south, east, north])) => {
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
            Outline::Shape(geometry) if geometry.is_empty() => {
                return Err(GeoError("the area is empty".into()));
            }
            Outline::Point(_) | Outline::Shape(_) => {}
        }
        Ok(Self { outline, relation })
    }
}
