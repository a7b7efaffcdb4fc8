//! Tells when a longitude and a latitude have changed places.

use futures_util::future::try_join_all;
use ninecell_geo::{Area, Point};

use crate::{Result, Table};

/// A point is far outside a table's extent if it is more than this many degrees from it.
const MARGIN: f64 = 1.0;

impl Table {
    /// Whether `point` lies far outside the box around the table's rows, and would not if its longitude and
    /// latitude were swapped. It explains an answer that is empty or far away, and reads a few rows at most.
    pub async fn looks_swapped(&self, point: Point) -> Result<bool> {
        let Ok(swapped) = Point::new(point.lat(), point.lon()) else { return Ok(false) };
        Ok(!self.extends_to(point).await? && self.extends_to(swapped).await?)
    }

    /// The extent is not kept, but a point lies in it if there are rows on all four sides.
    async fn extends_to(&self, point: Point) -> Result<bool> {
        let (lon, lat) = (point.lon(), point.lat());
        let sides = [
            [-180.0, -90.0, (lon + MARGIN).min(180.0), 90.0],
            [(lon - MARGIN).max(-180.0), -90.0, 180.0, 90.0],
            [-180.0, -90.0, 180.0, (lat + MARGIN).min(90.0)],
            [-180.0, (lat - MARGIN).max(-90.0), 180.0, 90.0],
        ];
        let first_id = &self.schema().column(self.schema().primary_key()[0]).name;
        let has_rows = async |[west, south, east, north]: [f64; 4]| {
            let mut query =
                self.intersecting(Area::bbox(west, south, east, north)?).columns([first_id]).limit(1);
            // The advisor is not to take these for queries that users ask.
            query.is_counted = true;
            Result::<_>::Ok(!query.fetch().await?.is_empty())
        };
        Ok(!try_join_all(sides.map(has_rows)).await?.contains(&false))
    }
}
