//! Valid positions.

use serde::{Deserialize, Serialize};

use crate::{Cell, GeoError, Origin};

/// A WGS 84 position in degrees. It keeps exactly the numbers that it was given.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "(f64, f64)")]
pub struct Point {
    lon: f64,
    lat: f64,
}

impl Point {
    /// Checks that `lon` lies in -180 to 180 and `lat` in -90 to 90, ends included.
    #[inline]
    pub fn new(lon: f64, lat: f64) -> Result<Self, GeoError> {
        if in_range(lon, lat) { Ok(Self { lon, lat }) } else { Err(out_of_range(lon, lat)) }
    }

    /// The position of a vertex, which may lie past a pole or in another copy of the world.
    pub(crate) fn wrapped(geo::Coord { x, y }: geo::Coord) -> Self {
        let lon = if x.abs() <= 180.0 { x } else { x - 360.0 * (x / 360.0).round() };
        Self { lon: lon.clamp(-180.0, 180.0), lat: y.clamp(-90.0, 90.0) }
    }

    /// Degrees east of Greenwich.
    pub fn lon(self) -> f64 {
        self.lon
    }

    /// Degrees north of the equator.
    pub fn lat(self) -> f64 {
        self.lat
    }

    /// The 64-bit geohash, longitude bit first. Its top 60 bits spell the usual twelve characters.
    ///
    /// ```
    /// let point = ninecell_geo::Point::new(38.198505253, 0.497818518)?;
    /// assert_eq!(point.geohash(), 0xc28a_4d93_b20a_22f8);
    /// # Ok::<(), ninecell_geo::GeoError>(())
    /// ```
    #[inline]
    pub fn geohash(self) -> u64 {
        Cell::containing(self, Cell::LEVEL_MAX).first_key()
    }

    /// The great-circle distance to `other`.
    pub fn distance_meters(self, other: Point) -> f64 {
        Origin::new(self).distance_meters(other.lon, other.lat)
    }
}

impl TryFrom<(f64, f64)> for Point {
    type Error = GeoError;

    fn try_from((lon, lat): (f64, f64)) -> Result<Self, GeoError> {
        Self::new(lon, lat)
    }
}

fn in_range(lon: f64, lat: f64) -> bool {
    lon.abs() <= 180.0 && lat.abs() <= 90.0
}

#[cold]
pub(crate) fn out_of_range(lon: f64, lat: f64) -> GeoError {
    let fault = if lat.abs() <= 90.0 {
        format!("longitude {lon} is not between -180 and 180")
    } else {
        format!("latitude {lat} is not between -90 and 90")
    };
    let hint = if in_range(lat, lon) { "; are longitude and latitude swapped?" } else { "" };
    GeoError(fault + hint)
}
