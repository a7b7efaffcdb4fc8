//! Geohash keys, cells, distances and areas. Nothing here does I/O.
//!
//! A [`Point`] has a 64-bit [geohash](Point::geohash), and the points of a [`Cell`] have contiguous
//! geohashes. Both kinds of query start from a [`Neighbourhood`] of nine cells. A nearest search widens
//! it, and an [`Area`] search refines it.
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
mod cell;
mod distance;
mod locator;
mod neighbourhood;
mod point;
mod polygon;
mod shape;
#[cfg(test)]
mod tests;

pub use area::{Area, VERTICES_MAX};
pub use cell::{Cell, Rect};
pub use distance::{EARTH_RADIUS_METERS, Origin, Reach};
pub use locator::Locator;
pub use neighbourhood::Neighbourhood;
pub use point::Point;
pub use shape::{Overlap, Patch, Shape};

/// Why a position, a cell name or an area was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GeoError(String);
