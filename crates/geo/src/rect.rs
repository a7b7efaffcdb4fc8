//! Rectangles in degrees.

use geo::Coord;

use crate::Point;

/// The shifts by which one longitude that we accept can be the same meridian as another.
pub(crate) const TURNS: [f64; 7] = [0.0, -360.0, 360.0, -720.0, 720.0, -1080.0, 1080.0];
/// Published outlines pass a pole or 180 by rounding, and by less than this.
pub(crate) const OVERSHOOT: f64 = 0.001;

/// A closed rectangle in degrees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rect {
    /// The least longitude.
    pub west: f64,
    /// The least latitude.
    pub south: f64,
    /// The greatest longitude.
    pub east: f64,
    /// The greatest latitude.
    pub north: f64,
}

impl Rect {
    /// The smallest around some vertices, of which there is at least one.
    #[inline]
    pub(crate) fn around(vertices: impl IntoIterator<Item = Coord>) -> Self {
        Self::union(vertices.into_iter().map(|Coord { x, y }| Self { west: x, south: y, east: x, north: y }))
    }

    /// The smallest around some rectangles, of which there is at least one.
    #[inline]
    pub fn union(rects: impl IntoIterator<Item = Self>) -> Self {
        let (least, greatest) =
            (|a: f64, b| if a < b { a } else { b }, |a: f64, b| if a > b { a } else { b });
        let empty = Self { west: f64::MAX, south: f64::MAX, east: f64::MIN, north: f64::MIN };
        rects.into_iter().fold(empty, |all, one| Self {
            west: least(all.west, one.west),
            south: least(all.south, one.south),
            east: greatest(all.east, one.east),
            north: greatest(all.north, one.north),
        })
    }

    #[inline]
    pub(crate) fn intersects(&self, other: &Rect) -> bool {
        // Each comparison alone is too hard to predict for a branch.
        (self.west <= other.east)
            & (other.west <= self.east)
            & (self.south <= other.north)
            & (other.south <= self.north)
    }

    #[inline]
    pub(crate) fn contains(&self, lon: f64, lat: f64) -> bool {
        self.west <= lon && lon <= self.east && self.south <= lat && lat <= self.north
    }

    pub(crate) fn covers(&self, other: &Rect) -> bool {
        self.contains(other.west, other.south) && self.contains(other.east, other.north)
    }

    #[inline]
    pub(crate) fn shifted(self, degrees: f64) -> Self {
        Self { west: self.west + degrees, east: self.east + degrees, ..self }
    }

    /// The whole turns that bring this rectangle to touch `other`.
    #[inline]
    pub(crate) fn turns_to(self, other: Rect) -> impl Iterator<Item = f64> {
        let is_level = self.south <= other.north && other.south <= self.north;
        let may_wrap = self.east - other.west >= 359.0 || other.east - self.west >= 359.0;
        let turns = &TURNS[..usize::from(is_level) * if may_wrap { TURNS.len() } else { 1 }];
        turns.iter().copied().filter(move |&turn| self.shifted(turn).intersects(&other))
    }

    /// Whether the two have a place on the globe in common.
    #[inline]
    pub fn meets(self, other: Rect) -> bool {
        self.turns_to(other).next().is_some()
    }

    /// The position in the middle, with its longitude between -180 and 180.
    pub fn middle(&self) -> Point {
        Point::wrapped(Coord { x: self.west.midpoint(self.east), y: self.south.midpoint(self.north) })
    }
}

impl From<Point> for Rect {
    fn from(point: Point) -> Self {
        Self::around([(point.lon(), point.lat()).into()])
    }
}
