//! Which shapes an area selects, and in which cells they can be.

use crate::area::{Corners, Outline};
use crate::fan::Location;
use crate::rect::OVERSHOOT;
use crate::{Area, Cell, Figure, GeoError, Overlap, Rect, Relation};

impl Area {
    /// Whether a shape matches: by its distance for a circle, and otherwise by the area's relation to it.
    pub fn selects(&self, shape: Figure<'_>) -> Result<bool, GeoError> {
        Ok(match self.outline {
            Outline::Point(point) if self.relation == Relation::Intersects => shape.holds(point),
            Outline::Point(point) => Figure::with_point(point, |own| own.relates(self.relation, shape))?,
            Outline::Shape(ref own) => own.figure().relates(self.relation, shape)?,
            Outline::Circle { centre, radius_meters } => {
                Figure::with_point(centre, |centre| shape.distance_meters(centre, radius_meters))?.is_some()
            }
            Outline::Box(corners) if self.relation == Relation::Intersects => {
                shape.bounds().is_some_and(|bounds| {
                    corners.copies().any(|copy| copy.intersects(&bounds) && shape.touches(&copy))
                })
            }
            Outline::Box(corners) => shape.bounds().is_some_and(|bounds| {
                let by_parts = || shape.parts().all(|part| covers(corners, shape.bounds_of(part)));
                covers(corners, bounds) || corners.copy(0.0).meets(bounds) && by_parts()
            }),
        })
    }

    /// Whether the area selects none, all or some of the shapes that a cell and those in it can have.
    pub fn overlap_with_shapes(&self, cell: Cell) -> Overlap<()> {
        let reach = cell.reach();
        let (touches, holds) = match self.outline {
            // Here are also the shapes that are empty, and those that are wider than the world.
            _ if cell == Cell::WORLD => (true, false),
            Outline::Box(corners) => {
                // A box that ends at 180 also covers what overshoots it.
                let near = Rect { west: reach.west - OVERSHOOT, east: reach.east + OVERSHOOT, ..reach };
                let mut copies = corners.copies();
                (copies.clone().any(|copy| copy.intersects(&near)), copies.any(|copy| copy.covers(&reach)))
            }
            Outline::Point(point) => (Rect::from(point).meets(reach), false),
            Outline::Circle { centre, radius_meters } => {
                (Rect::from(centre).least_meters(&reach) <= radius_meters, false)
            }
            Outline::Shape(ref own) => {
                let own = own.figure();
                let copies = own.bounds().into_iter().flat_map(|bounds| bounds.turns_to(reach));
                let places = copies.map(|turn| own.shifted(turn)).map(|copy| {
                    match copy.any_side(&reach, |side| side.edge.touches(&reach)) {
                        true => Location::Boundary,
                        false => copy.locate((reach.west, reach.south).into()),
                    }
                });
                let place = places.max().unwrap_or(Location::Outside);
                (place != Location::Outside, place == Location::Inside)
            }
        };
        match (touches, holds) {
            (false, _) => Overlap::Outside,
            (_, true) => Overlap::Inside,
            _ => Overlap::Partly(()),
        }
    }

    /// Checks that the area can select shapes. To cover one it must be valid, which points do not ask of it.
    pub fn check_for_shapes(&self) -> Result<(), GeoError> {
        match &self.outline {
            Outline::Shape(own) if self.relation != Relation::Intersects => own
                .figure()
                .check_validity()
                .map_err(|fault| GeoError(format!("only a valid area can cover shapes, and {fault}"))),
            _ => Ok(()),
        }
    }

    /// About how many edges are met in a test of a shape with so many vertices.
    pub fn cost(&self, vertices: usize) -> usize {
        if matches!(self.outline, Outline::Point(_)) { 16 + vertices / 64 } else { 64 + 8 * vertices }
    }

    /// Whether a test can cost far more than that, as each edge of a shape may meet many of the area's.
    pub fn is_intricate(&self) -> bool {
        matches!(&self.outline, Outline::Shape(own) if own.figure().len() > 32)
    }
}

/// A box that ends at a pole or at 180 covers what overshoots that by rounding.
fn covers(corners: Corners, bounds: Rect) -> bool {
    let trim = |degrees: f64, end: f64| {
        if degrees.abs() <= end + OVERSHOOT { degrees.clamp(-end, end) } else { degrees }
    };
    let Rect { west, south, east, north } = bounds;
    let trimmed = Rect {
        west: trim(west, 180.0),
        south: trim(south, 90.0),
        east: trim(east, 180.0),
        north: trim(north, 90.0),
    };
    let endless = |copy: Rect| {
        if copy.east - copy.west < 360.0 { copy } else { Rect { west: f64::MIN, east: f64::MAX, ..copy } }
    };
    corners.copies().map(endless).any(|copy| copy.covers(&bounds) || copy.covers(&trimmed))
}
