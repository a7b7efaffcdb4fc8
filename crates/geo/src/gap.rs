//! The least distance on the sphere between two figures.
//!
//! Their trees of boxes are searched together, the nearest boxes first. An edge is straight in longitude and
//! latitude, and so is no great circle, and has no formula for its nearest point. It is halved until it is so short
//! that the distance falls and rises at most once along it, and the point where it turns is then sought.

use geo::Coord;
use smallvec::SmallVec;

use crate::distance::slope;
use crate::edge::Edge;
use crate::effort::Effort;
use crate::figure::Node;
use crate::{Figure, GeoError, Point, Relation};

const PIECE_DEGREES_MAX: f64 = 2.0;
/// A step of this share of a piece is under a micrometre.
const SHARE_STEP_MIN: f64 = 1e-12;
const STEPS_MAX: usize = 64;
/// The [`Effort`] of a bound on a distance, and of seeking the nearest points of two edges.
const BOUND_EFFORT: usize = 8;
const SEEK_EFFORT: usize = 512;

impl Figure<'_> {
    /// The distance in metres between the nearest points of the two figures, which is 0 if they intersect. There is
    /// none if it exceeds `meters_max`, or if either is empty. It fails if the search takes seconds.
    ///
    /// ```
    /// use ninecell_geo::Geometry;
    ///
    /// let [road, house]: [Geometry; 2] = ["LINESTRING(-1 0, 1 0)".parse()?, "POINT(0.5 0.01)".parse()?];
    /// let meters = road.figure().distance_meters(house.figure(), f64::INFINITY)?;
    /// assert_eq!(meters.map(f64::round), Some(1112.0));
    /// # Ok::<(), ninecell_geo::GeoError>(())
    /// ```
    pub fn distance_meters(self, other: Figure<'_>, meters_max: f64) -> Result<Option<f64>, GeoError> {
        let Some((own, theirs)) = self.root().zip(other.root()) else { return Ok(None) };
        let least = if self.len() == 1 && other.len() == 1 {
            meters(self.vertex(0), other.vertex(0))
        } else if self.relates(Relation::Intersects, other)? {
            0.0
        } else {
            Effort::bound(|effort| {
                let mut search = Search { figures: (self, other), effort, meters_max, least: f64::INFINITY };
                if search.may_hold(own.bounds.least_meters(&theirs.bounds)) {
                    search.boxes(own, theirs);
                }
                search.least
            })?
        };
        Ok(Some(least).filter(|&least| least <= meters_max))
    }
}

struct Search<'a> {
    figures: (Figure<'a>, Figure<'a>),
    effort: Effort<'a>,
    meters_max: f64,
    least: f64,
}

impl Search<'_> {
    fn may_hold(&self, least_meters: f64) -> bool {
        self.effort.allows(BOUND_EFFORT) && least_meters <= self.least.min(self.meters_max)
    }

    fn boxes(&mut self, own: Node, theirs: Node) {
        let (figure, other) = self.figures;
        let pairs: SmallVec<_, 16> = if theirs.level > own.level {
            other.children(&theirs).map(|child| (own, child)).collect()
        } else if own.level > 1 {
            figure.children(&own).map(|child| (child, theirs)).collect()
        } else {
            for a in figure.sides_in(&own) {
                other.sides_in(&theirs).for_each(|b| self.edges(eastward(a.edge), eastward(b.edge)));
            }
            return;
        };
        let mut order: SmallVec<_, 16> =
            pairs.iter().map(|(a, b)| (a.bounds.least_meters(&b.bounds), a, b)).collect();
        order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (least_meters, &a, &b) in order {
            if self.may_hold(least_meters) {
                self.boxes(a, b);
            }
        }
    }

    fn edges(&mut self, a: Edge, b: Edge) {
        if !self.may_hold(a.bounds().least_meters(&b.bounds())) {
            return;
        }
        let degrees = |edge: Edge| (edge.to.x - edge.from.x).abs() + (edge.to.y - edge.from.y).abs();
        let (long, short) = if degrees(a) < degrees(b) { (b, a) } else { (a, b) };
        if degrees(long) > PIECE_DEGREES_MAX {
            self.edges(Edge { to: long.at(0.5), ..long }, short);
            return self.edges(Edge { from: long.at(0.5), ..long }, short);
        }
        let mut try_from =
            |point, edge| self.least = self.least.min(meters(point, nearest(edge, &|_| point)));
        try_from(short.from, long);
        if short.from != short.to && self.effort.allows(SEEK_EFFORT) {
            try_from(short.to, long);
            // Two curves can be nearest where neither ends.
            let between = nearest(long, &|point| nearest(short, &|_| point));
            [long.from, long.to, between].into_iter().for_each(|point| try_from(point, short));
        }
    }
}

/// Two shapes that share an edge must tie exactly, whichever way each runs along it.
fn eastward(Edge { from, to }: Edge) -> Edge {
    if from.x_y() <= to.x_y() { Edge { from, to } } else { Edge { from: to, to: from } }
}

fn meters(a: Coord, b: Coord) -> f64 {
    Point::wrapped(a).distance_meters(Point::wrapped(b))
}

/// The point of a short edge that is nearest to something, of which `facing` gives the point nearest to any other.
fn nearest(edge: Edge, facing: &dyn Fn(Coord) -> Coord) -> Coord {
    let slope_at =
        |point| slope(Point::wrapped(point), (edge.to - edge.from).x_y(), Point::wrapped(facing(point)));
    let (mut old, mut new) = ((0.0, slope_at(edge.from)), (1.0, slope_at(edge.to)));
    if !(old.1 < 0.0 && new.1 > 0.0) {
        let [from, to] = [edge.from, edge.to].map(|end| meters(end, facing(end)));
        return if from <= to { edge.from } else { edge.to };
    }
    // The Illinois form of false position. The slope is almost linear, so few steps are needed.
    for _ in 0..STEPS_MAX {
        let step = new.1 * (new.0 - old.0) / (old.1 - new.1);
        let next = (new.0 + step, slope_at(edge.at(new.0 + step)));
        old = if (next.1 < 0.0) == (new.1 < 0.0) { (old.0, old.1 / 2.0) } else { new };
        new = next;
        if step.abs() < SHARE_STEP_MIN || new.1 == 0.0 {
            break;
        }
    }
    edge.at(new.0)
}
