//! Geohash keys, cells, distances, areas and shapes. Nothing here does I/O.
//!
//! A [`Point`] has a 64-bit [geohash](Point::geohash), and the points of a [`Cell`] have contiguous
//! geohashes. Both kinds of query start from a [`Neighbourhood`] of nine cells. A nearest search widens
//! it, and an [`Area`] search refines it. A stored [`Geometry`] is keyed by the cell of its
//! [extent](Cell::of_extent), and is tested where it lies, as a [`Figure`].
//!
//! ```
//! use ninecell_geo::{Area, Point};
//!
//! let oslo = Point::new(10.75, 59.91)?;
//! let bergen = Point::new(5.32, 60.39)?;
//! assert_eq!((oslo.distance_meters(bergen) / 1000.0).round(), 305.0);
//! assert!(Area::circle(oslo, 310_000.0)?.prepare().contains(bergen));
//! # Ok::<(), ninecell_geo::GeoError>(())
//! ```

mod area;
mod binary;
mod cell;
mod cover;
mod distance;
mod edge;
mod effort;
mod extent;
mod fan;
mod figure;
mod gap;
mod geometry;
mod grid;
mod labels;
mod locator;
mod meeting;
mod neighbourhood;
mod point;
mod polygon;
mod rect;
mod relation;
mod rings;
mod sketch;
mod stencil;
#[cfg(test)]
mod tests;
mod text;
mod validity;

pub use area::Area;
pub use cell::Cell;
pub use distance::{EARTH_RADIUS_METERS, Origin, Reach};
pub use figure::Figure;
pub use geometry::{Geometry, Kind};
pub use grid::Grid;
pub use labels::{Labels, Pairing, UNMATCHED, Zones};
pub use locator::{Locator, Narrow};
pub use meeting::Meeting;
pub use neighbourhood::Neighbourhood;
pub use point::Point;
pub use rect::Rect;
pub use relation::Relation;
pub use sketch::{Sketch, VERTICES_MAX, Vertex};
pub use stencil::{Overlap, Patch, Stencil};

/// Why a position, a cell name or an area was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GeoError(String);
