//! Answers by brute force, with geo's predicates and its own distance formula, and awkward inputs for them.

use std::collections::BTreeMap;

use fastrand::Rng;
use geo::{Intersects, LineString, MultiPolygon, Polygon};
use ninecell_client::{Area, Point};

use crate::harness::point;

/// The two formulas for a distance differ by rounding.
pub const TOLERANCE_METERS: f64 = 1e-6;

/// The position and the `kind` of each id.
pub type Rows = BTreeMap<i64, (Point, i64)>;

/// The angle between two unit vectors, which shares no code with the product's haversine.
pub fn meters(a: Point, b: Point) -> f64 {
    let unit = |p: Point| {
        let (lon, lat) = (p.lon().to_radians(), p.lat().to_radians());
        [lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()]
    };
    let (a, b) = (unit(a), unit(b));
    let length = |sign: f64| (0..3).map(|axis| (a[axis] + sign * b[axis]).powi(2)).sum::<f64>().sqrt();
    2.0 * length(-1.0).atan2(length(1.0)) * 6_371_008.8
}

#[derive(Debug)]
pub enum Shape {
    Box([f64; 4]),
    Circle(Point, f64),
    Polygons(MultiPolygon),
}

impl Shape {
    pub fn area(&self) -> Area {
        match *self {
            Self::Box([west, south, east, north]) => Area::bbox(west, south, east, north),
            Self::Circle(centre, radius) => Area::circle(centre, radius),
            Self::Polygons(ref polygons) => Area::polygon(polygons.clone()),
        }
        .unwrap()
    }

    /// `None` for a point so near a circle's rim that rounding decides.
    pub fn holds(&self, p: Point) -> Option<bool> {
        let lons = || [p.lon(), p.lon() - 360.0, p.lon() + 360.0].into_iter();
        match *self {
            Self::Box([west, south, east, north]) => {
                let in_lons = if west <= east {
                    lons().any(|lon| west <= lon && lon <= east)
                } else {
                    west <= p.lon() || p.lon() <= east
                };
                Some(in_lons && south <= p.lat() && p.lat() <= north)
            }
            Self::Circle(centre, radius) => {
                let beyond = meters(centre, p) - radius;
                (p == centre || beyond.abs() > TOLERANCE_METERS).then_some(beyond <= 0.0)
            }
            Self::Polygons(ref polygons) => Some(
                polygons
                    .iter()
                    .any(|polygon| lons().any(|lon| polygon.intersects(&geo::Point::new(lon, p.lat())))),
            ),
        }
    }
}

/// Places where geohashes misbehave: the poles, the antimeridian, the corners of large cells, and a city.
const HOT_SPOTS: [(f64, f64); 9] = [
    (0.0, 90.0),
    (77.0, -90.0),
    (180.0, 10.0),
    (-180.0, -45.0),
    (180.0, 90.0),
    (0.0, 0.0),
    (90.0, 45.0),
    (-22.5, 67.5),
    (-73.98, 40.75),
];

/// A power of two, in degrees, from about a metre to a continent.
fn scale(random: &mut Rng) -> f64 {
    2f64.powi(*random.choice(&[-17, -10, -10, -4, -4, 0, 0, 3]).unwrap())
}

/// A position near a hot spot. Most lie on a grid, so that they coincide with each other, with the edges
/// of cells and with the edges of shapes. All survive a shift by 360 unrounded.
pub fn position(random: &mut Rng) -> Point {
    let (lon, lat) = random.choice(HOT_SPOTS).unwrap();
    let step = scale(random);
    let mut near = |middle: f64, cell: f64| {
        let steps = f64::from(random.i32(-6..=6));
        let offset = match random.u8(0..4) {
            0 => (steps + random.f64()) * step,
            1 => steps * step * cell / 256.0,
            _ => steps * step,
        };
        ((middle + offset) * 2f64.powi(40)).round() / 2f64.powi(40)
    };
    let (lon, lat) = (near(lon, 360.0), near(lat, 180.0));
    point(if lon.abs() > 180.0 { lon - 360f64.copysign(lon) } else { lon }, lat.clamp(-90.0, 90.0))
}

pub fn shape(random: &mut Rng) -> Shape {
    let (centre, step) = (position(random), scale(random));
    match random.u8(0..4) {
        0 => Shape::Circle(
            centre,
            *random.choice(&[0.0, 2e5 * step, 1e6 * step, 2.001e7]).unwrap() * random.f64().max(0.5),
        ),
        1 => {
            let other = position(random);
            Shape::Box([
                centre.lon(),
                centre.lat().min(other.lat()),
                other.lon(),
                centre.lat().max(other.lat()),
            ])
        }
        2 => {
            let mut side = || f64::from(random.u8(0..6)) * step;
            let (lon, lat) = (centre.lon(), centre.lat());
            Shape::Box([lon - side(), (lat - side()).max(-90.0), lon + side(), (lat + side()).min(90.0)])
        }
        _ => Shape::Polygons((0..random.usize(1..=3)).map(|_| polygon(random, centre, step)).collect()),
    }
}

/// A star of eight rays on the grid, often concave, and sometimes with a hole.
fn polygon(random: &mut Rng, centre: Point, step: f64) -> Polygon {
    const RAYS: [(f64, f64); 8] =
        [(1., 0.), (1., 1.), (0., 1.), (-1., 1.), (-1., 0.), (-1., -1.), (0., -1.), (1., -1.)];
    let lon = centre.lon() + f64::from(random.i8(-3..=3)) * step;
    let lat = centre.lat().clamp(6.0 * step - 90.0, 90.0 - 6.0 * step);
    let mut ring = |lengths: std::ops::RangeInclusive<u8>| -> LineString {
        let mut corners = RAYS.map(|(east, north)| {
            let length = f64::from(random.u8(lengths.clone())) * step;
            (lon + east * length, lat + north * length)
        });
        if random.bool() {
            corners.reverse();
        }
        corners.into_iter().collect()
    };
    let (outer, hole) = (ring(3..=6), ring(1..=2));
    Polygon::new(outer, if random.bool() { vec![hole] } else { Vec::new() })
}
