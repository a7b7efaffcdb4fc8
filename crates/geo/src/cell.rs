//! The geohash quadtree.
//!
//! A level halves a cell in both directions, so it is two bits of a geohash. That is a finer step than
//! the five bits of a character, and every cell has the same shape in degrees.

use std::fmt;

use crate::{GeoError, Point, Rect};

/// The positions whose geohashes share their first `2 * level` bits.
///
/// A cell holds its west and south edges. Longitude 180 and latitude 90 belong to the last cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cell {
    column: u32,
    row: u32,
    level: u8,
}

impl Cell {
    /// The level at which a cell is one geohash, under a centimetre across.
    pub const LEVEL_MAX: u8 = 32;

    /// The one cell of level 0.
    pub const WORLD: Self = Self { column: 0, row: 0, level: 0 };

    /// The cell of this level that holds `point`.
    #[inline]
    pub fn containing(point: Point, level: u8) -> Self {
        let shift = Self::LEVEL_MAX - level;
        let column = (quantize(point.lon(), 180.0) >> shift) as u32;
        let row = (quantize(point.lat(), 90.0) >> shift) as u32;
        Self { column, row, level }
    }

    /// How many times the world was quartered to get this cell.
    pub fn level(self) -> u8 {
        self.level
    }

    /// How many cells of its level lie to its west.
    pub(crate) fn column(self) -> u32 {
        self.column
    }

    /// The least geohash in the cell.
    #[inline]
    pub fn first_key(self) -> u64 {
        let prefix = spread(self.column) << 1 | spread(self.row);
        prefix.unbounded_shl(64 - 2 * u32::from(self.level))
    }

    /// The greatest geohash in the cell.
    #[inline]
    pub fn last_key(self) -> u64 {
        self.first_key() | u64::MAX.unbounded_shr(2 * u32::from(self.level))
    }

    /// Whether `other` is this cell or lies inside it.
    pub fn contains(self, other: Cell) -> bool {
        other.level.checked_sub(self.level).is_some_and(|finer| {
            let up = |index: u32| index.unbounded_shr(finer.into());
            up(other.column) == self.column && up(other.row) == self.row
        })
    }

    /// The cell's edges. They are exact, as they need no more than 38 bits.
    pub fn bounds(self) -> Rect {
        let height = 180.0 / (1u64 << self.level) as f64;
        let west = f64::from(self.column) * 2.0 * height - 180.0;
        let south = f64::from(self.row) * height - 90.0;
        Rect { west, south, east: west + 2.0 * height, north: south + height }
    }

    /// The four quarters in key order, or `None` at the finest level.
    pub fn children(self) -> Option<[Cell; 4]> {
        (self.level < Self::LEVEL_MAX).then(|| {
            [0, 1, 2, 3].map(|quarter| Cell {
                column: self.column << 1 | quarter >> 1,
                row: self.row << 1 | quarter & 1,
                level: self.level + 1,
            })
        })
    }

    /// The cell so many steps east and north. Longitude wraps around; nothing lies beyond a pole.
    pub fn neighbour(self, east: i8, north: i8) -> Option<Cell> {
        let count = 1i64 << self.level;
        let column = (i64::from(self.column) + i64::from(east)) & (count - 1);
        let row = i64::from(self.row) + i64::from(north);
        (0..count).contains(&row).then_some(Cell { column: column as u32, row: row as u32, ..self })
    }

    /// The least geohash that begins with `name`, which is up to twelve base-32 characters.
    pub fn key_of_name(name: &str) -> Result<u64, GeoError> {
        let invalid = || {
            GeoError(format!(
                "{name:?} is not a geohash: expected 1 to 12 digits and letters other than a, i, l and o"
            ))
        };
        if !(1..=12).contains(&name.len()) {
            return Err(invalid());
        }
        let corner = geohash::decode_bbox(&name.to_ascii_lowercase()).map_err(|_| invalid())?.min();
        Ok(Point::new(corner.x, corner.y)?.geohash())
    }

    /// The first twelve characters of the geohash `key`.
    pub fn name_of_key(key: u64) -> String {
        const BASE32: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        (1..=12).map(|place| char::from(BASE32[(key >> (64 - 5 * place)) as usize & 31])).collect()
    }
}

/// A geohash, followed by the number of its bits that count where that is not all of them: `dr5ru4/28`.
impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 2 * usize::from(self.level);
        let characters = bits.div_ceil(5).clamp(1, 12);
        f.write_str(&Self::name_of_key(self.first_key())[..characters])?;
        if bits == 5 * characters { Ok(()) } else { write!(f, "/{bits}") }
    }
}

/// Which of 2^32 equal steps across `-limit..=limit` holds `degrees`.
#[inline]
fn quantize(degrees: f64, limit: f64) -> u64 {
    let step = limit / (1u64 << 31) as f64;
    // Rounding can carry a value just under an edge onto it, never back, and edges are exact.
    let guess = ((degrees + limit) / step) as u32;
    u64::from(guess) - u64::from(degrees < f64::from(guess) * step - limit)
}

/// Moves bit `n` to bit `2n`.
#[inline]
fn spread(bits: u32) -> u64 {
    let mut wide = u64::from(bits);
    wide = (wide | wide << 16) & 0x0000_ffff_0000_ffff;
    wide = (wide | wide << 8) & 0x00ff_00ff_00ff_00ff;
    wide = (wide | wide << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    wide = (wide | wide << 2) & 0x3333_3333_3333_3333;
    (wide | wide << 1) & 0x5555_5555_5555_5555
}
