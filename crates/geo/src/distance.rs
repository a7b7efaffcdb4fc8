//! Great-circle distances from one point, and bounds on them.
//!
//! A bound is the haversine formula with each term at its extreme over a rectangle. That is a little
//! loose for large cells, tightens as cells shrink, and has no special case at a pole.

use crate::{Point, Rect};

/// The radius of the sphere on which all distances are measured.
pub const EARTH_RADIUS_METERS: f64 = 6_371_008.8;

/// Widens each bound by far more than rounding can narrow it.
pub(crate) const SLACK: f64 = 1e-9;

/// A point from which many distances are measured.
#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub(crate) point: Point,
    pub(crate) cos_lat: f64,
}

/// How far a circle extends from its centre, in degrees. It rejects most points without trigonometry.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    centre: Point,
    pub(crate) lon: f64,
    pub(crate) lat: f64,
}

impl Origin {
    /// Prepares to measure from `point`.
    pub fn new(point: Point) -> Self {
        Self { point, cos_lat: cos_lat(point.lat()) }
    }

    /// The distance to a position.
    #[inline]
    pub fn distance_meters(&self, lon: f64, lat: f64) -> f64 {
        let lon_gap = lon_gap(lon, self.point.lon());
        let haversine = self.haversine(lon_gap, lat - self.point.lat(), lat);
        if haversine < 0.99 {
            return meters(haversine);
        }
        // Near the antipode the formula is off by decimetres, so the distance is measured from there.
        meters(1.0) - meters(self.haversine(180.0 - lon_gap, lat + self.point.lat(), lat))
    }

    /// No position in `rect` is nearer than this.
    pub fn least_meters(&self, rect: &Rect) -> f64 {
        let lat = self.point.lat();
        let lat_gap = lat - lat.clamp(rect.south, rect.north);
        let poleward = rect.north.max(-rect.south);
        meters(self.haversine(least_lon_gap(self.point.lon(), rect), lat_gap, poleward) * (1.0 - SLACK))
    }

    /// No position in `rect` is farther than this.
    pub fn greatest_meters(&self, rect: &Rect) -> f64 {
        let (lon, lat) = (self.point.lon(), self.point.lat());
        let holds_antimeridian = rect.contains(lon - 180.0f64.copysign(lon), rect.south);
        let lon_gap =
            if holds_antimeridian { 180.0 } else { lon_gap(lon, rect.west).max(lon_gap(lon, rect.east)) };
        let lat_gap = (lat - rect.south).max(rect.north - lat);
        let equatorward = 0.0f64.clamp(rect.south, rect.north);
        meters(self.haversine(lon_gap, lat_gap, equatorward) * (1.0 + SLACK))
    }

    /// The extent of the circle of this radius, which may be infinite.
    pub fn reach(&self, radius_meters: f64) -> Reach {
        let angle = radius_meters / EARTH_RADIUS_METERS * (1.0 + 1e3 * SLACK);
        let lat = angle.to_degrees() + SLACK;
        let holds_pole = self.point.lat().abs() + lat >= 90.0;
        let lon = if holds_pole {
            180.0
        } else {
            (angle.sin() / self.cos_lat).min(1.0).asin().to_degrees() + SLACK
        };
        Reach { centre: self.point, lon, lat }
    }

    #[inline]
    fn haversine(&self, lon_gap: f64, lat_gap: f64, lat: f64) -> f64 {
        let half = |degrees: f64| sin(degrees.to_radians() / 2.0).powi(2);
        half(lat_gap) + self.cos_lat * cos_lat(lat) * half(lon_gap)
    }
}

impl Reach {
    /// False only for positions outside the circle.
    #[inline]
    pub fn may_contain(&self, lon: f64, lat: f64) -> bool {
        ((lat - self.centre.lat()).abs() <= self.lat) & (lon_gap(lon, self.centre.lon()) <= self.lon)
    }

    /// False only for rectangles outside the circle.
    pub fn may_touch(&self, rect: &Rect) -> bool {
        let lat = self.centre.lat();
        (lat - lat.clamp(rect.south, rect.north)).abs() <= self.lat
            && least_lon_gap(self.centre.lon(), rect) <= self.lon
    }
}

impl Rect {
    /// No position in this rectangle is nearer than this to any in `other`. Both may lie past a pole or 180.
    pub fn least_meters(&self, other: &Rect) -> f64 {
        let half_widths = (self.east - self.west + other.east - other.west) / 2.0;
        let lon_gap = lon_gap(self.middle().lon(), other.middle().lon()) - half_widths - SLACK;
        let lat_gap = (self.south.min(90.0) - other.north.max(-90.0))
            .max(other.south.min(90.0) - self.north.max(-90.0));
        let poleward = |rect: &Rect| rect.north.max(-rect.south).min(90.0);
        let origin = Origin { point: self.middle(), cos_lat: cos_lat(poleward(self)) };
        meters(origin.haversine(lon_gap.max(0.0), lat_gap.max(0.0), poleward(other)) * (1.0 - SLACK))
    }
}

/// How the haversine of the distance from `to` changes as `from` moves by so many degrees, up to a factor.
pub(crate) fn slope(from: Point, (east, north): (f64, f64), to: Point) -> f64 {
    let sine = |degrees: f64| sin(degrees.abs().min(180.0 - degrees.abs()).to_radians()) * degrees.signum();
    let lon_gap = Point::wrapped((from.lon() - to.lon(), 0.0).into()).lon();
    let spread = 2.0 * sine(lon_gap / 2.0).powi(2);
    north * (sine(from.lat() - to.lat()) - cos_lat(to.lat()) * sine(from.lat()) * spread)
        + east * cos_lat(to.lat()) * cos_lat(from.lat()) * sine(lon_gap)
}

/// Exactly zero at a pole, so that all of a pole's longitudes are one place.
#[inline]
fn cos_lat(lat: f64) -> f64 {
    sin((90.0 - lat.abs()).to_radians())
}

/// The sine of up to a right angle, by its Taylor series, whose remainder there is below rounding. Unlike the
/// system's, it has no branch and no table, and is the same on every node.
#[inline]
fn sin(radians: f64) -> f64 {
    const TERMS: [f64; 10] = {
        let (mut terms, mut term, mut place) = ([0.0; 10], 1.0, 0);
        while place < terms.len() {
            term /= -(((2 * place + 2) * (2 * place + 3)) as f64);
            (terms[place], place) = (term, place + 1);
        }
        terms
    };
    let square = radians * radians;
    radians + radians * TERMS.iter().rev().fold(0.0, |sum, term| (sum + term) * square)
}

/// The shorter way round between two meridians. The two signs of 180 give the same result.
#[inline]
fn lon_gap(a: f64, b: f64) -> f64 {
    let direct = (a - b).abs();
    if direct <= 180.0 { direct } else { (180.0 - a.abs()) + (180.0 - b.abs()) }
}

fn least_lon_gap(lon: f64, rect: &Rect) -> f64 {
    if rect.contains(lon, rect.south) { 0.0 } else { lon_gap(lon, rect.west).min(lon_gap(lon, rect.east)) }
}

#[inline]
fn meters(haversine: f64) -> f64 {
    2.0 * EARTH_RADIUS_METERS * haversine.sqrt().min(1.0).asin()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sine_is_the_systems_but_for_rounding() {
        for step in -100_000..=100_000 {
            let radians = std::f64::consts::FRAC_PI_2 * (f64::from(step) / 1e5).powi(3);
            let error = (super::sin(radians) - radians.sin()).abs();
            assert!(error <= 2.0 * f64::EPSILON * radians.sin().abs(), "{radians}");
        }
    }
}
