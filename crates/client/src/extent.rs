//! The box around a table's rows. It is not kept, but found by asking on which side of a line there are any.

use futures_util::future::try_join_all;
use ninecell_geo::{Area, Point, Rect};

use crate::{Result, Table};

/// A point is far outside a table's extent if it is more than this many degrees from it.
const MARGIN: f64 = 1.0;
/// So many halvings bring an edge to within a hundredth of a degree.
const HALVINGS: usize = 16;
/// West, south, east and north.
const WORLD: [f64; 4] = [-180.0, -90.0, 180.0, 90.0];

impl Table {
    /// A box around all rows, to within a hundredth of a degree, unless none has a place. It reads a few rows at most.
    pub async fn extent(&self) -> Result<Option<Rect>> {
        if self.schema().place_columns().next().is_none() || !self.has_rows_beyond(0, WORLD[2]).await? {
            return Ok(None);
        }
        let edge = async |side: usize| {
            let (mut outer, mut inner) = (WORLD[side], -WORLD[side]);
            for _ in 0..HALVINGS {
                let middle = outer.midpoint(inner);
                *if self.has_rows_beyond(side, middle).await? { &mut inner } else { &mut outer } = middle;
            }
            Result::<_>::Ok(outer)
        };
        let (west, south, east, north) = tokio::try_join!(edge(0), edge(1), edge(2), edge(3))?;
        Ok(Some(Rect { west, south, east, north }))
    }

    /// Whether `point` lies far outside the extent, and would not if its longitude and latitude were swapped. It
    /// explains an answer that is empty or far away.
    pub async fn looks_swapped(&self, point: Point) -> Result<bool> {
        let Ok(swapped) = Point::new(point.lat(), point.lon()) else { return Ok(false) };
        Ok(!self.extends_to(point).await? && self.extends_to(swapped).await?)
    }

    async fn extends_to(&self, point: Point) -> Result<bool> {
        let (lon, lat) = (point.lon(), point.lat());
        let lines = [lon + MARGIN, lat + MARGIN, lon - MARGIN, lat - MARGIN];
        Ok(!try_join_all((0..4).map(|side| self.has_rows_beyond(side, lines[side]))).await?.contains(&false))
    }

    /// Whether any row lies between a line and one side of the world.
    async fn has_rows_beyond(&self, side: usize, line: f64) -> Result<bool> {
        let mut corners = WORLD;
        corners[(side + 2) % 4] = line.clamp(-WORLD[side].abs(), WORLD[side].abs());
        let [west, south, east, north] = corners;
        let first_id = &self.schema().column(self.schema().primary_key()[0]).name;
        let mut query = self.intersecting(Area::bbox(west, south, east, north)?).columns([first_id]).limit(1);
        // The advisor is not to take these for queries that users ask.
        query.is_counted = true;
        Ok(!query.fetch().await?.is_empty())
    }
}
