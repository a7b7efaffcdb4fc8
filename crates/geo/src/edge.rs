//! Exact tests of one edge, which is straight in longitude and latitude.

use geo::kernels::RobustKernel;
use geo::{Coord, Kernel, Orientation};

use crate::Rect;

/// Its ends may be the same point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) from: Coord,
    pub(crate) to: Coord,
}

impl Edge {
    #[inline]
    pub(crate) fn bounds(&self) -> Rect {
        let (west, east) = ordered(self.from.x, self.to.x);
        let (south, north) = ordered(self.from.y, self.to.y);
        Rect { west, south, east, north }
    }

    #[inline]
    pub(crate) fn side(&self, point: Coord) -> Orientation {
        RobustKernel::orient2d(self.from, self.to, point)
    }

    #[inline]
    pub(crate) fn holds(&self, point: Coord) -> bool {
        self.bounds().contains(point.x, point.y) && self.side(point) == Orientation::Collinear
    }

    #[inline]
    pub(crate) fn touches(&self, rect: &Rect) -> bool {
        if !self.bounds().intersects(rect) {
            return false;
        }
        // The two corners that lie farthest from the edge's line, one each way.
        let rising = (self.from.x < self.to.x) == (self.from.y < self.to.y);
        let (west_y, east_y) = if rising { (rect.north, rect.south) } else { (rect.south, rect.north) };
        let west_side = self.side(Coord { x: rect.west, y: west_y });
        west_side == Orientation::Collinear || west_side != self.side(Coord { x: rect.east, y: east_y })
    }

    /// Whether the two have a point in common.
    pub(crate) fn meets(&self, other: &Edge) -> bool {
        let is_beside = |line: &Edge, edge: &Edge| {
            let side = line.side(edge.from);
            side != Orientation::Collinear && side == line.side(edge.to)
        };
        self.bounds().intersects(&other.bounds()) && !is_beside(self, other) && !is_beside(other, self)
    }

    /// The ends of either edge that lie on the other. Edges that meet and have none cross each other.
    pub(crate) fn contacts(self, other: Edge) -> impl Iterator<Item = Coord> {
        let ends = |edge: Edge, on: Edge| [edge.from, edge.to].into_iter().filter(move |&end| on.holds(end));
        ends(self, other).chain(ends(other, self))
    }

    /// The point at this share of the way.
    pub(crate) fn at(&self, share: f64) -> Coord {
        self.from + (self.to - self.from) * share
    }

    /// Whether `point`, once [nudged](crate::polygon), is to the left of the edge.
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
    pub(crate) fn flips(&self, start: Coord, end: Coord) -> bool {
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
