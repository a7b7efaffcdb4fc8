//! A cell and its eight neighbours.

use smallvec::SmallVec;

use crate::distance::SLACK;
use crate::{Cell, EARTH_RADIUS_METERS, Origin, Point};

/// The cell that holds a point, and the cells around it: nine, or fewer at a pole and at the top levels.
#[derive(Debug, Clone)]
pub struct Neighbourhood {
    centre: Cell,
    cells: SmallVec<Cell, 9>,
}

impl Neighbourhood {
    /// The cells of this level around `point`.
    pub fn around(point: Point, level: u8) -> Self {
        let centre = Cell::containing(point, level);
        let steps = (-1..=1).flat_map(|east| (-1..=1).map(move |north| (east, north)));
        let mut cells: SmallVec<Cell, 9> =
            steps.filter_map(|(east, north)| centre.neighbour(east, north)).collect();
        cells.sort_unstable_by_key(|cell| cell.first_key());
        cells.dedup();
        Self { centre, cells }
    }

    /// The finest neighbourhood that holds everything within so many degrees of `point`.
    pub(crate) fn spanning(point: Point, lon_degrees: f64, lat_degrees: f64) -> Self {
        let height = lat_degrees.max(lon_degrees / 2.0) + SLACK;
        let level = ((180.0 / height) as u64).checked_ilog2().unwrap_or(0) as u8;
        Self::around(point, level.min(Cell::LEVEL_MAX))
    }

    /// The finest neighbourhood that holds the whole circle around `origin`.
    pub fn covering(origin: &Origin, radius_meters: f64) -> Self {
        let reach = origin.reach(radius_meters);
        Self::spanning(origin.point, reach.lon, reach.lat)
    }

    /// The level of the cells.
    pub fn level(&self) -> u8 {
        self.centre.level()
    }

    /// The cells, each once, in key order.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// Every position outside these cells is farther than this from `origin`, which lies in the middle one.
    pub fn clearance_meters(&self, origin: &Origin) -> f64 {
        if self.level() <= 1 {
            return f64::INFINITY;
        }
        let (lon, lat) = (origin.point.lon(), origin.point.lat());
        let middle = self.centre.bounds();
        let height = middle.north - middle.south;
        let lat_gap = (lat - middle.south).min(middle.north - lat) + height;
        let lon_gap = (lon - middle.west).min(middle.east - lon) + 2.0 * height;
        let to_meridian = (origin.cos_lat * lon_gap.min(90.0).to_radians().sin()).asin();
        let meters = to_meridian.min(lat_gap.to_radians()) * EARTH_RADIUS_METERS;
        // At a pole, other cells hold positions at distance zero, so the bound has to fall below zero.
        (meters * (1.0 - 1e3 * SLACK)).next_down()
    }
}
