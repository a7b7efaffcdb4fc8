//! Exact point-in-polygon tests that get cheaper as the cell gets smaller.
//!
//! [`Edges`] holds what a cell needs to know of some polygons: the edges that touch it, and whether its
//! south-west corner is inside. A point is inside if the path from that corner, east and then north,
//! flips that answer to true. The path stays in the cell, so no other edge can cross it.
//!
//! The ends of a path are treated as nudged east by an infinitesimal, and north by a smaller one, so that
//! none lies on an edge or level with a vertex. Points on the boundary are caught separately. Every
//! decision is a comparison or an exact orientation test.

use geo::Coord;
use smallvec::SmallVec;

use crate::edge::Edge;
use crate::{Cell, Figure, Rect};

/// One polygon's share of [`Edges`]. Polygons may overlap, so each keeps its own parity.
#[derive(Debug, Clone, Copy)]
struct Group {
    edges: usize,
    /// The number of the shape of which the polygon is a part.
    shape: u32,
    holds_corner: bool,
}

/// Numbered shapes as seen from one cell.
#[derive(Debug, Clone)]
pub(crate) struct Edges {
    corner: Coord,
    /// Whether a point on an edge is inside.
    has_boundary: bool,
    edges: Vec<Edge>,
    groups: SmallVec<Group, 2>,
}

impl Edges {
    /// The view from outside the world. A polygon that reaches ±180 is repeated on the other side.
    pub(crate) fn new<'a>(
        shapes: impl Iterator<Item = (u32, Figure<'a>)> + Clone,
        has_boundary: bool,
    ) -> Self {
        let mut edges = Vec::with_capacity(shapes.clone().map(|(_, figure)| figure.len()).sum());
        let mut groups = SmallVec::new();
        let world = Rect { south: f64::MIN, north: f64::MAX, ..Cell::WORLD.bounds() };
        for (shape, figure) in shapes {
            for part in figure.parts() {
                for turn in figure.bounds_of(part.clone()).turns_to(world) {
                    let before = edges.len();
                    // A line is a ring that goes there and back, and so encloses nothing.
                    for _ in 0..if figure.kind().has_area() { 1 } else { 2 } {
                        edges.extend(figure.shifted(turn).sides(part.clone()).map(|side| side.edge));
                    }
                    groups.push(Group { edges: edges.len() - before, shape, holds_corner: false });
                }
            }
        }
        Self { corner: Coord { x: -1000.0, y: -1000.0 }, has_boundary, edges, groups }
    }

    /// How many edges a point is tested against.
    pub(crate) fn len(&self) -> usize {
        self.edges.len()
    }

    /// Below this many points, testing each is quicker than narrowing.
    pub(crate) fn points_per_leaf(&self) -> usize {
        if self.len() > 8 { 8 } else { 48 }
    }

    /// The view from `rect`, which lies in this view's cell. A shape that holds all of `rect` is left out and
    /// given to `settles`. If that returns true, there is no view.
    #[inline]
    pub(crate) fn narrow(&self, rect: &Rect, mut settles: impl FnMut(u32) -> bool) -> Option<Self> {
        let corner = Coord { x: rect.west, y: rect.south };
        let (mut kept, mut groups) = (Vec::with_capacity(self.edges.len().min(16)), SmallVec::new());
        for (edges, Group { shape, mut holds_corner, .. }) in self.polygons() {
            let before = kept.len();
            for edge in edges {
                holds_corner ^= edge.flips(self.corner, corner);
                if edge.touches(rect) {
                    kept.push(*edge);
                }
            }
            match kept.len() - before {
                0 if holds_corner && settles(shape) => return None,
                0 => {}
                edges => groups.push(Group { edges, shape, holds_corner }),
            }
        }
        Some(Self { corner, has_boundary: self.has_boundary, edges: kept, groups })
    }

    /// The shape of each polygon that holds a position in this view's cell.
    #[inline]
    pub(crate) fn holders(&self, lon: f64, lat: f64) -> impl Iterator<Item = u32> {
        let point = Coord { x: lon, y: lat };
        let holding = self.polygons().filter(move |(edges, group)| {
            let mut inside = group.holds_corner;
            for edge in *edges {
                if edge.holds(point) {
                    return self.has_boundary;
                }
                inside ^= edge.flips(self.corner, point);
            }
            inside
        });
        holding.map(|(_, group)| group.shape)
    }

    fn polygons(&self) -> impl Iterator<Item = (&[Edge], Group)> {
        let mut rest = self.edges.as_slice();
        self.groups.iter().map(move |&group| {
            let own;
            (own, rest) = rest.split_at(group.edges);
            (own, group)
        })
    }
}
