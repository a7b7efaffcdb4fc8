//! Which zones, or which square of a grid, the positions of a cell lie in.
//!
//! Like a patch of an area, this is narrowed on the way down the quadtree. Most cells soon lie wholly in or out of
//! each zone, and all their positions have the same labels.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::polygon::Edges;
use crate::{Cell, Geometry, Grid, Narrow, Point};

/// The label of a position that is in no zone. No zone has this number.
pub const UNMATCHED: u32 = u32::MAX;

/// Numbered shapes that points are joined to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Zones {
    /// The shapes, which need not be valid.
    pub shapes: Vec<(u32, Geometry)>,
    /// Which of them a point is paired with.
    pub pairing: Pairing,
}

/// The rules of a join.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pairing {
    /// Whether a point on a zone's boundary is outside it.
    pub excludes_boundary: bool,
    /// Whether a point in several zones goes only to the one with the lowest number.
    pub is_once: bool,
    /// Whether a point in no zone is kept, as [`UNMATCHED`].
    pub keeps_unmatched: bool,
}

type List = SmallVec<u64, 4>;

/// The labels of the positions in one cell.
#[derive(Debug, Clone)]
pub struct Labels(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Same(List),
    Grid(Grid),
    /// The edges in the cell, and the zones that hold all of it.
    Zones(Edges, List, Pairing),
}

impl Labels {
    /// Each position's square, as seen from the whole world.
    pub fn of_grid(grid: Grid) -> Self {
        Self(Kind::Grid(grid))
    }

    /// Each position's zones, as seen from the whole world.
    pub fn of_zones(Zones { shapes, pairing }: &Zones) -> Self {
        let figures = shapes.iter().map(|(number, shape)| (*number, shape.figure()));
        Self(Kind::Zones(Edges::new(figures, !pairing.excludes_boundary), List::new(), *pairing))
    }

    /// The labels of all positions in the cell, if they are the same.
    pub fn shared(&self) -> Option<&[u64]> {
        if let Kind::Same(labels) = &self.0 { Some(labels) } else { None }
    }

    /// The labels of a position in the cell, in order.
    #[inline]
    pub fn of(&self, lon: f64, lat: f64) -> SmallVec<u64, 4> {
        match &self.0 {
            Kind::Same(labels) => labels.clone(),
            Kind::Grid(grid) => [grid.label(Point::wrapped((lon, lat).into()))].into(),
            Kind::Zones(edges, whole, pairing) => {
                let mut zones = whole.clone();
                edges.holders(lon, lat).for_each(|zone| zones.push(zone.into()));
                pairing.choose(zones)
            }
        }
    }

    /// How many zones are known to hold all of the cell.
    pub fn whole(&self) -> usize {
        match &self.0 {
            Kind::Same(whole) | Kind::Zones(_, whole, _) => whole.len(),
            Kind::Grid(_) => 0,
        }
    }

    /// Below this many points, labelling each is quicker than narrowing.
    pub fn points_per_leaf(&self) -> usize {
        match &self.0 {
            Kind::Same(_) => usize::MAX,
            Kind::Grid(_) => 32,
            Kind::Zones(edges, ..) => edges.points_per_leaf(),
        }
    }
}

impl Narrow for Labels {
    fn narrow(&self, cell: Cell) -> Self {
        Self(match &self.0 {
            Kind::Grid(grid) if let Some(label) = grid.label_of(cell) => Kind::Same([label].into()),
            Kind::Zones(edges, whole, pairing) => {
                let mut whole = whole.clone();
                let edges = edges.narrow(&cell.bounds(), |zone| {
                    whole.push(zone.into());
                    false
                });
                match edges.filter(|edges| edges.len() > 0) {
                    Some(edges) => Kind::Zones(edges, whole, *pairing),
                    None => Kind::Same(pairing.choose(whole)),
                }
            }
            same => same.clone(),
        })
    }

    fn cost(&self) -> usize {
        match &self.0 {
            Kind::Same(_) => 0,
            Kind::Grid(_) => 4,
            Kind::Zones(edges, ..) => edges.len(),
        }
    }
}

impl Pairing {
    #[inline]
    fn choose(self, mut zones: List) -> List {
        if zones.len() > 1 {
            zones.sort_unstable();
            zones.dedup();
            zones.truncate(if self.is_once { 1 } else { usize::MAX });
        } else if zones.is_empty() && self.keeps_unmatched {
            zones.push(UNMATCHED.into());
        }
        zones
    }
}
