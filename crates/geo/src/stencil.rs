//! Areas prepared for a walk down the quadtree.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::area::{Corners, Outline};
use crate::polygon::Edges;
use crate::{Area, Cell, Narrow, Neighbourhood, Origin, Point, Reach, Rect, Relation};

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

/// An [`Area`] that is prepared for tests of points.
#[derive(Debug, Clone)]
pub struct Stencil {
    whole: Patch,
    around: Neighbourhood,
}

/// What is left of an area within one cell.
#[derive(Debug, Clone)]
pub struct Patch(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Boxes(SmallVec<Rect, 2>),
    Circle { origin: Origin, radius_meters: f64, reach: Reach },
    Polygons(Edges),
}

impl Stencil {
    pub(crate) fn new(area: &Area) -> Self {
        let boxes = |corners: Corners| {
            let in_world = corners.copies().filter(|copy| copy.west <= 180.0 && copy.east >= -180.0);
            (Kind::Boxes(in_world.collect()), around(&corners.copy(0.0)))
        };
        let (kind, around) = match area.outline {
            Outline::Box(corners) => boxes(corners),
            Outline::Point(point) => boxes(Corners([point.lon(), point.lat(), point.lon(), point.lat()])),
            Outline::Circle { centre, radius_meters } => {
                let origin = Origin::new(centre);
                let kind = Kind::Circle { origin, radius_meters, reach: origin.reach(radius_meters) };
                (kind, Neighbourhood::covering(&origin, radius_meters))
            }
            Outline::Shape(ref geometry) => {
                let figure = geometry.figure();
                let edges = Edges::new([(0, figure)].into_iter(), area.relation != Relation::Contains);
                (Kind::Polygons(edges), around(&figure.bounds().expect("an area is not empty")))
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
    Neighbourhood::spanning(rect.middle(), (rect.east - rect.west) / 2.0, (rect.north - rect.south) / 2.0)
}

impl Patch {
    /// How `cell`, which lies in this patch's own cell, overlaps the area.
    pub fn narrow(&self, cell: Cell) -> Overlap {
        let rect = cell.bounds();
        let (outside, inside) = match &self.0 {
            Kind::Boxes(boxes) => {
                (!boxes.iter().any(|own| own.intersects(&rect)), boxes.iter().any(|own| own.covers(&rect)))
            }
            Kind::Circle { origin, radius_meters, reach } => {
                if !reach.may_touch(&rect) || origin.least_meters(&rect) > *radius_meters {
                    return Overlap::Outside;
                }
                (false, origin.greatest_meters(&rect) <= *radius_meters)
            }
            Kind::Polygons(edges) => {
                return match edges.narrow(&rect, |_| true) {
                    None => Overlap::Inside,
                    Some(edges) if edges.len() == 0 => Overlap::Outside,
                    Some(edges) => Overlap::Partly(Patch(Kind::Polygons(edges))),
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
            Kind::Polygons(edges) => edges.holders(lon, lat).next().is_some(),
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
            Kind::Polygons(edges) => edges.points_per_leaf(),
            Kind::Boxes(_) | Kind::Circle { .. } => 128,
        }
    }

    fn touched<'a>(&'a self, cells: &'a [Cell]) -> impl Iterator<Item = (Cell, Overlap)> + 'a {
        let overlaps = cells.iter().map(|&cell| (cell, self.narrow(cell)));
        overlaps.filter(|(_, overlap)| !matches!(overlap, Overlap::Outside))
    }
}

impl Overlap {
    /// Whether a position in the cell is in the area.
    pub fn contains(&self, lon: f64, lat: f64) -> bool {
        match self {
            Self::Partly(patch) => patch.contains(lon, lat),
            whole => matches!(whole, Self::Inside),
        }
    }
}

impl Narrow for Overlap {
    fn narrow(&self, cell: Cell) -> Self {
        if let Self::Partly(patch) = self { patch.narrow(cell) } else { self.clone() }
    }

    fn cost(&self) -> usize {
        if let Self::Partly(patch) = self { patch.cost() } else { 0 }
    }
}
