//! What a figure looks like at one point, and just around it.
//!
//! A ray to the east tells which rings enclose a spot that is infinitely close to the point, a little north of
//! east. Going round the point from there, each edge that leaves it flips its ring. So which side of a ring some
//! direction lies on is decided exactly, with no new coordinates and no need to know how the ring winds.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use geo::{Coord, Orientation};

use crate::edge::Edge;
use crate::effort::Effort;
use crate::figure::Side;
use crate::{Figure, Kind, Point, Rect};

/// Comparing two directions takes about this many steps.
const SPOKE_STEPS: usize = 8;

/// Where something lies relative to a figure. A line's boundary is its loose ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Location {
    Outside,
    Boundary,
    Inside,
}

pub(crate) struct Fan<'a> {
    effort: Effort<'a>,
    centre: Coord,
    has_area: bool,
    /// The path of each edge that the ray crosses.
    crossed: Vec<usize>,
    /// The far end of each edge that leaves the centre, with its path, in the order of the paths.
    pub(crate) spokes: Vec<(Coord, usize)>,
}

impl<'a> Figure<'a> {
    /// Whether `point` is in it or on it.
    pub fn holds(self, point: Point) -> bool {
        let mut turns = self.bounds().into_iter().flat_map(|bounds| bounds.turns_to(point.into()));
        turns.any(|turn| self.shifted(turn).locate((point.lon(), point.lat()).into()) != Location::Outside)
    }

    /// Visits in order the edges that hold `point` and, of a polygon, those that cross the ray from it.
    #[inline]
    fn cast(&self, point: Coord, mut visit: impl FnMut(Side, bool)) {
        let east = if self.kind().has_area() { f64::MAX } else { point.x };
        self.any_side(&Rect { east, ..Rect::around([point]) }, |side| {
            let Edge { from, to } = side.edge;
            let crosses = || (side.edge.side(point) == Orientation::CounterClockwise) == (from.y < to.y);
            if side.edge.holds(point) {
                visit(side, true);
            } else if east > point.x && (from.y > point.y) != (to.y > point.y) && crosses() {
                visit(side, false);
            }
            false
        });
    }

    /// Where `point` lies in the plane. Polygons may overlap, and each has its own parity.
    pub(crate) fn locate(&self, point: Coord) -> Location {
        if !self.bounds().is_some_and(|bounds| bounds.contains(point.x, point.y)) {
            return Location::Outside;
        }
        let (mut is_held, mut is_loose_end) = (false, false);
        let (mut paths, mut is_odd, mut was_odd) = (0..0, false, false);
        self.cast(point, |Side { edge, path, is_first, is_last, .. }, holds| {
            is_held |= holds;
            is_loose_end ^= (is_first && edge.from == point) != (is_last && edge.to == point);
            if !paths.contains(&path) {
                (paths, was_odd, is_odd) = (self.paths_of(self.part_of(path)), was_odd || is_odd, false);
            }
            is_odd ^= !holds;
        });
        match self.kind().single() {
            Kind::Polygon | Kind::LineString if is_held && (is_loose_end || self.kind().has_area()) => {
                Location::Boundary
            }
            _ if is_held || is_odd || was_odd => Location::Inside,
            _ => Location::Outside,
        }
    }

    pub(crate) fn fan(&self, centre: Coord) -> Fan<'a> {
        let (mut crossed, mut spokes) = (Vec::new(), Vec::new());
        self.cast(centre, |Side { edge, path, .. }, holds| match holds {
            true => spokes
                .extend([edge.from, edge.to].into_iter().filter(|&end| end != centre).map(|end| (end, path))),
            false => crossed.push(path),
        });
        Fan { effort: self.effort, centre, has_area: self.kind().has_area(), crossed, spokes }
    }
}

impl Fan<'_> {
    fn may_go_round(&self) -> bool {
        self.effort.allows(SPOKE_STEPS * (self.spokes.len() + self.crossed.len()))
    }

    /// Orders two directions anticlockwise, with east last.
    fn compare(&self, a: Coord, b: Coord) -> Ordering {
        let is_late = |end: Coord| end.y < self.centre.y || end.y == self.centre.y && end.x > self.centre.x;
        is_late(a).cmp(&is_late(b)).then_with(|| match (Edge { from: self.centre, to: a }).side(b) {
            Orientation::CounterClockwise => Ordering::Less,
            Orientation::Clockwise => Ordering::Greater,
            Orientation::Collinear => Ordering::Equal,
        })
    }

    /// Whether an edge leaves the centre in the direction of `end`.
    pub(crate) fn has_spoke(&self, end: Coord) -> bool {
        self.may_go_round() && self.spokes.iter().any(|&(own, _)| self.compare(own, end).is_eq())
    }

    /// A path for each flip on the way to the spot just anticlockwise of the direction of `end`.
    fn flips(&self, end: Coord) -> impl Iterator<Item = usize> {
        let passed = self.spokes.iter().filter(move |&&(own, _)| self.compare(own, end).is_le());
        self.may_go_round()
            .then(|| self.crossed.iter().copied().chain(passed.map(|&(_, path)| path)))
            .into_iter()
            .flatten()
    }

    /// Whether that spot is inside the figure, which is valid.
    pub(crate) fn is_inside(&self, end: Coord) -> bool {
        self.has_area && self.flips(end).count() % 2 == 1
    }

    /// The rings around that spot, other than `own`.
    pub(crate) fn rings_around(&self, end: Coord, own: usize) -> BTreeSet<usize> {
        let mut rings = BTreeSet::new();
        for ring in self.flips(end).filter(|&ring| ring != own) {
            if !rings.insert(ring) {
                rings.remove(&ring);
            }
        }
        rings
    }
}

/// Points at which edges touch, each once.
#[derive(Default)]
pub(crate) struct Contacts(BTreeSet<[u64; 2]>);

impl Contacts {
    pub(crate) fn add(&mut self, point: Coord) {
        self.0.insert([point.x, point.y].map(|degrees| (degrees + 0.0).to_bits()));
    }

    pub(crate) fn points(self) -> impl Iterator<Item = Coord> {
        self.0.into_iter().map(|bits| bits.map(f64::from_bits).into())
    }
}
