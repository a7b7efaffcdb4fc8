//! Exact point-in-polygon tests that get cheaper as the cell gets smaller.
//!
//! [`Edges`] holds what a cell needs to know of some polygons: the edges that touch it, and whether its
//! south-west corner is inside. A point is inside if the path from that corner, east and then north,
//! flips that answer to true. The path stays in the cell, so no other edge can cross it.
//!
//! The ends of a path are treated as nudged east by an infinitesimal, and north by a smaller one, so that
//! none lies on an edge or level with a vertex. Points on the boundary are caught separately. Every
//! decision is a comparison or an exact orientation test.

use geo::kernels::RobustKernel;
use geo::{Coord, Kernel, Orientation};
use smallvec::SmallVec;

use crate::area::Rings;
use crate::{Overlap, Rect};

#[derive(Debug, Clone, Copy)]
struct Edge {
    from: Coord,
    to: Coord,
}

/// One polygon's share of [`Edges`]. Polygons may overlap, so each keeps its own parity.
#[derive(Debug, Clone, Copy)]
struct Group {
    edges: usize,
    holds_corner: bool,
}

/// Polygons as seen from one cell.
#[derive(Debug, Clone)]
pub(crate) struct Edges {
    corner: Coord,
    edges: Vec<Edge>,
    groups: SmallVec<[Group; 2]>,
}

impl Edges {
    /// The view from outside the world. A polygon that reaches ±180 is repeated on the other side.
    pub(crate) fn new(polygons: &[Rings]) -> Self {
        let mut all = Self::seen_from(Coord { x: -1000.0, y: -1000.0 }, 0);
        for rings in polygons {
            let Rect { west, east, .. } = bounds(rings.iter());
            for shift in world_shifts(west, east) {
                let at = |[lon, lat]: [f64; 2]| Coord { x: lon + shift, y: lat };
                let pairs = rings.iter().flat_map(|ring| ring.windows(2));
                let before = all.edges.len();
                all.edges.extend(pairs.map(|pair| Edge { from: at(pair[0]), to: at(pair[1]) }));
                all.groups.push(Group { edges: all.edges.len() - before, holds_corner: false });
            }
        }
        all
    }

    /// How many edges a point is tested against.
    pub(crate) fn len(&self) -> usize {
        self.edges.len()
    }

    /// The view from `rect`, which lies in this view's cell.
    pub(crate) fn narrow(&self, rect: &Rect) -> Overlap<Self> {
        let corner = Coord { x: rect.west, y: rect.south };
        let mut narrowed = Self::seen_from(corner, self.edges.len().min(16));
        for (edges, mut holds_corner) in self.polygons() {
            let before = narrowed.edges.len();
            for edge in edges {
                holds_corner ^= edge.flips(self.corner, corner);
                if edge.touches(rect) {
                    narrowed.edges.push(*edge);
                }
            }
            match narrowed.edges.len() - before {
                0 if holds_corner => return Overlap::Inside,
                0 => {}
                edges => narrowed.groups.push(Group { edges, holds_corner }),
            }
        }
        if narrowed.groups.is_empty() { Overlap::Outside } else { Overlap::Partly(narrowed) }
    }

    /// Whether a position in this view's cell is inside a polygon or on its boundary.
    pub(crate) fn contains(&self, lon: f64, lat: f64) -> bool {
        let point = Coord { x: lon, y: lat };
        self.polygons().any(|(edges, mut inside)| {
            for edge in edges {
                if edge.holds(point) {
                    return true;
                }
                inside ^= edge.flips(self.corner, point);
            }
            inside
        })
    }

    fn seen_from(corner: Coord, capacity: usize) -> Self {
        Self { corner, edges: Vec::with_capacity(capacity), groups: SmallVec::new() }
    }

    fn polygons(&self) -> impl Iterator<Item = (&[Edge], bool)> {
        let mut rest = self.edges.as_slice();
        self.groups.iter().map(move |group| {
            let own;
            (own, rest) = rest.split_at(group.edges);
            (own, group.holds_corner)
        })
    }
}

impl Edge {
    fn bounds(&self) -> Rect {
        let (west, east) = ordered(self.from.x, self.to.x);
        let (south, north) = ordered(self.from.y, self.to.y);
        Rect { west, south, east, north }
    }

    fn side(&self, point: Coord) -> Orientation {
        RobustKernel::orient2d(self.from, self.to, point)
    }

    fn holds(&self, point: Coord) -> bool {
        self.bounds().contains(point.x, point.y) && self.side(point) == Orientation::Collinear
    }

    fn touches(&self, rect: &Rect) -> bool {
        if !self.bounds().intersects(rect) {
            return false;
        }
        // The two corners that lie farthest from the edge's line, one each way.
        let rising = (self.from.x < self.to.x) == (self.from.y < self.to.y);
        let (west_y, east_y) = if rising { (rect.north, rect.south) } else { (rect.south, rect.north) };
        let west_side = self.side(Coord { x: rect.west, y: west_y });
        west_side == Orientation::Collinear || west_side != self.side(Coord { x: rect.east, y: east_y })
    }

    /// Whether `point`, once nudged, is to the left of the edge.
    fn has_on_left(&self, point: Coord) -> bool {
        match self.side(point) {
            Orientation::CounterClockwise => true,
            Orientation::Clockwise => false,
            Orientation::Collinear if self.from.y == self.to.y => self.from.x < self.to.x,
            Orientation::Collinear => self.from.y > self.to.y,
        }
    }

    /// Whether the edge crosses the path from `start` to `end` exactly once.
    #[inline]
    fn flips(&self, start: Coord, end: Coord) -> bool {
        let turn = Coord { x: end.x, y: start.y };
        let parts = |a, b| self.has_on_left(a) != self.has_on_left(b);
        let along = (self.from.y > turn.y) != (self.to.y > turn.y) && parts(start, turn);
        let up = (self.from.x > turn.x) != (self.to.x > turn.x) && parts(turn, end);
        along != up
    }
}

fn ordered(a: f64, b: f64) -> (f64, f64) {
    if a < b { (a, b) } else { (b, a) }
}

/// The smallest rectangle around some rings.
pub(crate) fn bounds<'a>(rings: impl Iterator<Item = &'a Vec<[f64; 2]>>) -> Rect {
    let empty = Rect { west: f64::MAX, south: f64::MAX, east: f64::MIN, north: f64::MIN };
    rings.flatten().fold(empty, |rect, &[lon, lat]| Rect {
        west: rect.west.min(lon),
        south: rect.south.min(lat),
        east: rect.east.max(lon),
        north: rect.north.max(lat),
    })
}

/// The whole turns that bring some of `west..=east` into -180 to 180.
pub(crate) fn world_shifts(west: f64, east: f64) -> impl Iterator<Item = f64> {
    let turns = [0.0, -360.0, 360.0, -720.0, 720.0].into_iter();
    turns.filter(move |shift| west + shift <= 180.0 && east + shift >= -180.0)
}
