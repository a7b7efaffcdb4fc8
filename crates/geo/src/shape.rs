//! Areas prepared for a walk down the quadtree.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::area::Outline;
use crate::polygon::{Edges, bounds, world_shifts};
use crate::{Cell, Neighbourhood, Origin, Point, Reach, Rect};

/// How a cell lies relative to an area. A cell near the boundary may be `Partly` although it is not.
#[derive(Debug, Clone)]
pub enum Overlap<P = Patch> {
    /// No position of the cell is in the area.
    Outside,
    /// Every position of the cell is in the area.
    Inside,
    /// Each position needs a test.
    Partly(P),
}

/// A prepared [`Area`](crate::Area).
#[derive(Debug, Clone)]
pub struct Shape {
    whole: Patch,
    around: Neighbourhood,
}

/// What is left of an area within one cell.
#[derive(Debug, Clone)]
pub struct Patch(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Boxes(SmallVec<[Rect; 2]>),
    Circle { origin: Origin, radius_meters: f64, reach: Reach },
    Polygons(Edges),
}

impl Shape {
    pub(crate) fn new(outline: &Outline) -> Self {
        let (kind, around) = match *outline {
            Outline::Box { west, south, east, north } => {
                // The turn is added to the shift first, so that an end that stays in place is not rounded.
                let turn = if west > east { 360.0 } else { 0.0 };
                let shifted = |by: f64| Rect { west: west + by, south, east: east + (turn + by), north };
                (Kind::Boxes(world_shifts(west, east + turn).map(shifted).collect()), around(&shifted(0.0)))
            }
            Outline::Circle { centre, radius_meters } => {
                let origin = Origin::new(centre);
                let kind = Kind::Circle { origin, radius_meters, reach: origin.reach(radius_meters) };
                (kind, Neighbourhood::covering(&origin, radius_meters))
            }
            Outline::Polygons(ref polygons) => {
                (Kind::Polygons(Edges::new(polygons)), around(&bounds(polygons.iter().flatten())))
            }
        };
        Self { whole: Patch(kind), around }
    }

    /// Whether `point` is in the area. For a polygon this meets every edge; a [`Patch`] meets fewer.
    pub fn contains(&self, point: Point) -> bool {
        self.whole.contains(point.lon(), point.lat())
    }

    /// The finest nine cells around the middle of the area that hold all of it, in key order.
    pub fn cells(&self) -> &[Cell] {
        self.around.cells()
    }

    /// The area as seen from the whole world.
    pub fn patch(&self) -> &Patch {
        &self.whole
    }

    /// Cells that hold all of the area, in key order: the nine, refined for as long as they number
    /// no more than `cells_max`, the largest first, and only those that `worth_refining` accepts.
    pub fn cover(&self, cells_max: usize, worth_refining: impl Fn(Cell) -> bool) -> Vec<Cell> {
        let mut cover = Vec::new();
        let mut open: VecDeque<_> = self.whole.touched(self.cells()).collect();
        while let Some((cell, overlap)) = open.pop_front() {
            let has_room = cover.len() + open.len() + 4 <= cells_max;
            match (overlap, cell.children()) {
                (Overlap::Partly(patch), Some(children)) if has_room && worth_refining(cell) => {
                    open.extend(patch.touched(&children));
                }
                _ => cover.push(cell),
            }
        }
        cover.sort_unstable_by_key(|cell| cell.first_key());
        cover
    }
}

fn around(rect: &Rect) -> Neighbourhood {
    let lon = ((rect.west + rect.east) / 2.0 + 180.0).rem_euclid(360.0) - 180.0;
    let lat = ((rect.south + rect.north) / 2.0).clamp(-90.0, 90.0);
    let middle = Point::new(lon, lat).expect("both were brought into range");
    Neighbourhood::spanning(middle, (rect.east - rect.west) / 2.0, (rect.north - rect.south) / 2.0)
}

impl Patch {
    /// How `cell`, which lies in this patch's own cell, overlaps the area.
    pub fn narrow(&self, cell: Cell) -> Overlap {
        let rect = cell.bounds();
        let (outside, inside) = match &self.0 {
            Kind::Boxes(boxes) => (
                !boxes.iter().any(|own| own.intersects(&rect)),
                boxes
                    .iter()
                    .any(|own| own.contains(rect.west, rect.south) && own.contains(rect.east, rect.north)),
            ),
            Kind::Circle { origin, radius_meters, reach } => {
                if !reach.may_touch(&rect) || origin.least_meters(&rect) > *radius_meters {
                    return Overlap::Outside;
                }
                (false, origin.greatest_meters(&rect) <= *radius_meters)
            }
            Kind::Polygons(edges) => {
                return match edges.narrow(&rect) {
                    Overlap::Outside => Overlap::Outside,
                    Overlap::Inside => Overlap::Inside,
                    Overlap::Partly(edges) => Overlap::Partly(Patch(Kind::Polygons(edges))),
                };
            }
        };
        match (outside, inside) {
            (true, _) => Overlap::Outside,
            (_, true) => Overlap::Inside,
            _ => Overlap::Partly(self.clone()),
        }
    }

    /// Whether a position in this patch's cell is in the area.
    #[inline]
    pub fn contains(&self, lon: f64, lat: f64) -> bool {
        match &self.0 {
            Kind::Boxes(boxes) => boxes.iter().any(|own| own.contains(lon, lat)),
            Kind::Circle { origin, radius_meters, reach } => {
                reach.may_contain(lon, lat) && origin.distance_meters(lon, lat) <= *radius_meters
            }
            Kind::Polygons(edges) => edges.contains(lon, lat),
        }
    }

    /// The work of one [`contains`](Self::contains) or [`narrow`](Self::narrow), in edges met.
    pub fn cost(&self) -> usize {
        match &self.0 {
            Kind::Polygons(edges) => edges.len(),
            Kind::Boxes(_) | Kind::Circle { .. } => 1,
        }
    }

    /// Below this many points, testing each is quicker than narrowing the patch.
    pub fn points_per_leaf(&self) -> usize {
        match &self.0 {
            Kind::Polygons(edges) if edges.len() > 8 => 8,
            Kind::Polygons(_) => 48,
            Kind::Boxes(_) | Kind::Circle { .. } => 128,
        }
    }

    fn touched<'a>(&'a self, cells: &'a [Cell]) -> impl Iterator<Item = (Cell, Overlap)> + 'a {
        let overlaps = cells.iter().map(|&cell| (cell, self.narrow(cell)));
        overlaps.filter(|(_, overlap)| !matches!(overlap, Overlap::Outside))
    }
}
