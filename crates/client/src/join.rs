//! Joins of points to polygons that the caller has.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ninecell_geo::{Geometry, Pairing, UNMATCHED, Zones};
use ninecell_model::wire::{Goal, Link, Plan};
use ninecell_query::By;

use crate::row::Parcel;
use crate::sweep::Sweep;
use crate::{Answer, Column, Query, Record, Result, Within};

/// A join that is being put together, by [`Query::join`].
#[derive(Debug, Clone)]
#[must_use = "a join does nothing until it is run"]
pub struct Join {
    query: Query<Within>,
    zones: Zones,
}

/// Points as they arrive, in no order, each with the place of its zone. They end as [`Records`](crate::Records) do.
pub type Tagged = BoxStream<'static, Result<(Record, Option<usize>)>>;

impl Query<Within> {
    /// Pairs each point with every one of `zones` that holds it, boundary included. The zones travel to the nodes,
    /// and are known by their places in this list.
    ///
    /// ```
    /// use ninecell_client::{DataType, Geometry, Point, Row, Schema, Value};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let rides = client.create_table("rides", Schema::points(("id", DataType::Int), [])?).await?;
    /// for (id, lon) in [(1, 0.5), (2, 1.0), (3, 7.0)] {
    ///     rides.put(Row::new(id, Point::new(lon, 0.25)?)).await?;
    /// }
    /// let zones: [Geometry; 2] = ["POLYGON((0 0, 1 0, 1 1, 0 0))".parse()?, "POLYGON((1 0, 2 0, 1 1, 1 0))".parse()?];
    ///
    /// // The second ride is on the edge that the zones share, and the third is in neither.
    /// let answer = rides.scan().join(zones).once().with_unmatched().aggregate("count(*)").await?;
    /// let counts = [(Some(0), 2), (Some(1), 0), (None, 1)];
    /// assert!(answer.rows().eq(counts.map(|(zone, count)| vec![Value::from(zone), Value::from(count)])));
    /// # Ok(()) }
    /// ```
    pub fn join(self, zones: impl IntoIterator<Item = Geometry>) -> Join {
        Join { query: self, zones: Zones { shapes: (0..).zip(zones).collect(), pairing: Pairing::default() } }
    }
}

impl Join {
    /// Gives a point that several zones hold, as on an edge that they share, only to the first of them.
    pub fn once(mut self) -> Self {
        self.zones.pairing.is_once = true;
        self
    }

    /// Keeps the points that are in no zone.
    pub fn with_unmatched(mut self) -> Self {
        self.zones.pairing.keeps_unmatched = true;
        self
    }

    /// The columns that the points will have.
    pub fn result_columns(&self) -> Result<Vec<Column>> {
        self.query.result_columns()
    }

    /// [Aggregates](Query::aggregate) of the points of each zone, in order, with those that have none. The answer
    /// begins with the column `zone`, which is NULL in a last row for any [unmatched](Self::with_unmatched) points.
    pub async fn aggregate(self, items: &str) -> Result<Answer> {
        let by =
            By::Zones { count: self.zones.shapes.len(), keeps_unmatched: self.zones.pairing.keeps_unmatched };
        self.query.aggregate_in(items, by, Some(Arc::new(self.zones))).await
    }

    /// Each point, once for each of its zones, in bounded memory.
    pub fn stream(self) -> Tagged {
        let pages = stream::once(self.begin()).map_ok(|state| {
            stream::try_unfold(state, async |(mut query, plan, mut sweep)| {
                let Some(found) = sweep.next(&mut query).await? else { return Result::<_>::Ok(None) };
                let page = Parcel::new(query.table.routes.table(), &plan.columns, found.rows)?;
                let tag =
                    move |Link { row, to }| Ok((page.record(row)?, (to != UNMATCHED).then_some(to as usize)));
                Ok(Some((stream::iter(found.links).map(tag), (query, plan, sweep))))
            })
        });
        pages.try_flatten().try_flatten().boxed()
    }

    async fn begin(self) -> Result<(Query<Within>, Arc<Plan>, Sweep)> {
        let Self { mut query, zones } = self;
        query.check_whole("joins")?;
        let mut plan = query.plan(Goal::Rows { area: query.goal.area.clone(), limit: u64::MAX })?;
        Arc::make_mut(&mut plan).zones = Some(Arc::new(zones));
        loop {
            match Sweep::begin(&mut query, &plan, true).await {
                Ok(sweep) => return Ok((query, plan, sweep)),
                Err(error) => query.begin_again(error).await?,
            }
        }
    }
}
