//! The order of shapes, which is XZ-ordering (Böhm, Klump and Kriegel, 1999) laid over geohashes.
//!
//! A cell *reaches* as far again to the east and the north. A shape belongs to the finest cell that holds its
//! south-west corner and reaches over all of it. So its level depends on its size, and not on which edges of cells
//! it happens to cross. Its code is that cell's first geohash with the level in the last bits. A cell's own shapes
//! therefore come just before those of its children, and all of them are contiguous.

use crate::distance::SLACK;
use crate::rect::OVERSHOOT;
use crate::{Cell, Point, Rect};

/// The finest level that leaves room for its number. Its cells are under a decimetre across.
const LEVEL_MAX: u8 = 29;

impl Cell {
    /// The cell of a shape that has these bounds. One that has none belongs to the world. Stored keys depend on this.
    ///
    /// ```
    /// use ninecell_geo::{Cell, Rect};
    ///
    /// // It lies across the equator and the prime meridian, which are edges of the largest cells.
    /// let buoy = Rect { west: -0.001, south: -0.001, east: 0.001, north: 0.001 };
    /// assert_eq!(Cell::of_extent(Some(buoy)).level(), 17);
    /// ```
    pub fn of_extent(bounds: Option<Rect>) -> Self {
        let Some(bounds) = bounds else { return Self::WORLD };
        let Rect { west, south, east, north } =
            bounds.shifted(-360.0 * ((bounds.west + 180.0) / 360.0).floor());
        let corner = Point::wrapped((west.max(-180.0), south).into());
        let height = (north - south).max((east - west) / 2.0);
        let finest = ((360.0 / height) as u64).checked_ilog2().unwrap_or(0).min(LEVEL_MAX.into()) as u8;
        let reaches = |cell: &Cell| {
            let own = cell.bounds();
            east <= 2.0 * own.east - own.west && north.min(90.0) <= 2.0 * own.north - own.south
        };
        (1..=finest).rev().map(|level| Self::containing(corner, level)).find(reaches).unwrap_or(Self::WORLD)
    }

    /// The head of the keys of the cell's own shapes. Those of smaller cells in it follow, up to its last key.
    pub fn code(self) -> u64 {
        self.first_key() | u64::from(self.level())
    }

    /// The four quarters, unless they are too small to have shapes.
    pub fn shape_children(self) -> Option<[Cell; 4]> {
        self.children().filter(|_| self.level() < LEVEL_MAX)
    }

    /// A rectangle around the shapes of this cell and of all in it, in one of their copies.
    pub fn reach(self) -> Rect {
        let Rect { west, south, east, north } = self.bounds();
        let past_pole = |lat: f64| if lat.abs() >= 90.0 { (90.0 + OVERSHOOT).copysign(lat) } else { lat };
        let (east, north) = (2.0 * east - west, 2.0 * north - south);
        Rect { west: west - SLACK, south: past_pole(south), east: east + SLACK, north: past_pole(north) }
    }
}
