//! The grids of heat maps: geohash cells and map tiles.

use std::f64::consts::PI;

use serde::{Deserialize, Serialize};

use crate::{Cell, GeoError, Point, Rect};

const ZOOM_MAX: u8 = 30;

/// Squares that tile the world, each with a name. A position on an edge is in exactly one.
///
/// ```
/// use ninecell_geo::{Grid, Point};
///
/// let oslo = Point::new(10.75, 59.91)?;
/// let names = [Grid::geohash(4)?, Grid::tiles(10)?].map(|grid| grid.name(grid.label(oslo)));
/// assert_eq!(names, ["u4xs", "10/542/297"]);
/// # Ok::<(), ninecell_geo::GeoError>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "(bool, u8)")]
pub struct Grid {
    is_tiles: bool,
    precision: u8,
}

impl Grid {
    /// The cells whose geohashes have this many characters, from 1 to 12.
    pub fn geohash(characters: u8) -> Result<Self, GeoError> {
        (false, characters).try_into()
    }

    /// The Web Mercator tiles of this zoom, from 0 to 30, which are named `zoom/x/y`. The outermost rows reach
    /// to the poles.
    pub fn tiles(zoom: u8) -> Result<Self, GeoError> {
        (true, zoom).try_into()
    }

    /// A number for the square that holds `point`.
    #[inline]
    pub fn label(self, point: Point) -> u64 {
        if !self.is_tiles {
            return point.geohash() >> (64 - 5 * self.precision);
        }
        u64::from(Cell::containing(point, self.precision).column()) << 32 | self.tile_row(point.lat())
    }

    /// The label of every position in `cell`, if they have but one.
    pub(crate) fn label_of(self, cell: Cell) -> Option<u64> {
        let bounds = cell.bounds();
        let is_in_one = match self.is_tiles {
            true => {
                cell.level() >= self.precision && self.tile_row(bounds.south) == self.tile_row(bounds.north)
            }
            false => 2 * cell.level() >= 5 * self.precision,
        };
        is_in_one.then(|| self.label(Point::wrapped((bounds.west, bounds.south).into())))
    }

    fn tile_row(self, lat: f64) -> u64 {
        let rows = 1u64 << self.precision;
        (((1.0 - lat.to_radians().tan().asinh() / PI) / 2.0 * rows as f64) as u64).min(rows - 1)
    }

    /// The name of a square.
    pub fn name(self, label: u64) -> String {
        if self.is_tiles {
            return format!("{}/{}/{}", self.precision, label >> 32, label as u32);
        }
        let mut name = Cell::name_of_key(label << (64 - 5 * self.precision));
        name.truncate(self.precision.into());
        name
    }

    /// The edges of the square that has this name. Those of a tile are as on a map.
    pub fn bounds(self, name: &str) -> Option<Rect> {
        if !self.is_tiles {
            let (least, greatest) = geohash::decode_bbox(name).ok().map(|rect| (rect.min(), rect.max()))?;
            return Some(Rect::around([least, greatest]));
        }
        let mut numbers = name.split('/').skip(1).map(|number| number.parse::<f64>().ok());
        let (x, y, tiles) = (numbers.next()??, numbers.next()??, f64::from(1 << self.precision));
        let corner = |x: f64, y: f64| {
            (360.0 * x / tiles - 180.0, (PI * (1.0 - 2.0 * y / tiles)).sinh().atan().to_degrees())
        };
        Some(Rect::around([corner(x, y).into(), corner(x + 1.0, y + 1.0).into()]))
    }
}

impl TryFrom<(bool, u8)> for Grid {
    type Error = GeoError;

    fn try_from((is_tiles, precision): (bool, u8)) -> Result<Self, GeoError> {
        match (is_tiles, precision) {
            (true, ..=ZOOM_MAX) | (false, 1..=12) => Ok(Self { is_tiles, precision }),
            (true, _) => Err(GeoError(format!("a zoom is from 0 to {ZOOM_MAX}, not {precision}"))),
            (false, _) => Err(GeoError(format!("a geohash has 1 to 12 characters, not {precision}"))),
        }
    }
}
