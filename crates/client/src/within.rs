//! Queries of an area, or of a whole table.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use ninecell_geo::Area;
use ninecell_model::wire::{Found, Goal, Plan};

use crate::coordinator::Piece;
use crate::row::Page;
use crate::{Batch, Query, Record, Result, Table};

/// A stream asks for, and holds, no more than this many pages ahead of its reader.
const PAGES_AHEAD: usize = 8;

/// The goal of a [`Table::within`] or [`Table::scan`] query.
#[derive(Debug, Clone)]
pub struct Within {
    area: Option<Area>,
    limit: u64,
}

/// Rows as they arrive. After an error the stream ends, and the rows so far are not the whole answer.
/// Nodes work only as fast as it is read, and dropping it cancels the query.
pub type Records = BoxStream<'static, Result<Record>>;

impl Table {
    /// The rows in `area`, boundary included, in the order of the row key.
    ///
    /// ```
    /// use futures_util::TryStreamExt;
    /// use ninecell_client::{Area, DataType, Point, Row, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let buoys = client.create_table("buoys", Schema::points(("id", DataType::Int), [])?).await?;
    /// buoys.put(Row::new(1, Point::new(-179.5, -17.0)?)).await?;
    /// buoys.put(Row::new(2, Point::new(0.0, -17.0)?)).await?;
    ///
    /// // A box whose west exceeds its east crosses the antimeridian.
    /// let mut rows = buoys.within(Area::bbox(170.0, -20.0, -170.0, -10.0)?).stream();
    /// assert_eq!(rows.try_next().await?.and_then(|buoy| buoy.id()), Some(1.into()));
    /// assert!(rows.try_next().await?.is_none());
    /// # Ok(()) }
    /// ```
    pub fn within(&self, area: Area) -> Query<Within> {
        Query::new(self, Within { area: Some(area), limit: u64::MAX })
    }

    /// All the rows, in the order of the row key. A [filter](Query::filter) that bounds the first parts of
    /// that key spares the regions and the blocks outside those bounds.
    pub fn scan(&self) -> Query<Within> {
        Query::new(self, Within { area: None, limit: u64::MAX })
    }
}

impl Query<Within> {
    /// Stops after this many rows.
    pub fn limit(mut self, rows: u64) -> Self {
        self.goal.limit = rows;
        self
    }

    /// Counts the rows on the nodes, up to the limit. None of them travels.
    pub async fn count(self) -> Result<u64> {
        let goal = Goal::Count(self.goal.area.clone());
        let mut scan = Scan::new(self, goal)?;
        let mut count = 0;
        while let Some(found) = scan.next(usize::MAX).await? {
            count += found.matched;
        }
        Ok(count.min(scan.query.goal.limit))
    }

    /// All the rows at once.
    pub async fn fetch(self) -> Result<Vec<Record>> {
        let mut scan = self.rows()?;
        let mut records = Vec::new();
        while let Some(page) = scan.next_page().await? {
            records.extend(page.records());
        }
        Ok(records)
    }

    /// The rows as they arrive, in bounded memory.
    pub fn stream(self) -> Records {
        pages(self.rows()).map_ok(|page| stream::iter(page.records().map(Ok))).try_flatten().boxed()
    }

    /// The same in columns, as [`Table::put_batch`] takes them. No batch is empty.
    pub fn batches(self) -> BoxStream<'static, Result<Batch>> {
        pages(self.rows()).map_ok(|page| page.batch()).try_filter(|rows| ready(!rows.is_empty())).boxed()
    }

    /// The rows of a plan that is prepared already.
    pub(crate) fn planned(self, plan: Arc<Plan>) -> impl Stream<Item = Result<Batch>> {
        pages(Ok(Scan::of(self, plan))).map_ok(|page| page.batch())
    }

    fn rows(self) -> Result<Scan> {
        let goal = Goal::Rows { area: self.goal.area.clone(), limit: self.goal.limit };
        Scan::new(self, goal)
    }
}

fn pages(scan: Result<Scan>) -> impl Stream<Item = Result<Arc<Page>>> {
    stream::try_unfold(scan, |scan| async {
        let mut scan = scan?;
        Ok(scan.next_page().await?.map(|page| (page, Ok(scan))))
    })
}

/// The spans of an area that have not been passed on yet, in key order.
struct Scan {
    query: Query<Within>,
    plan: Arc<Plan>,
    pieces: VecDeque<Piece>,
    wanted: u64,
}

impl Scan {
    fn new(query: Query<Within>, goal: Goal) -> Result<Self> {
        query.plan(goal).map(|plan| Self::of(query, plan))
    }

    fn of(query: Query<Within>, plan: Arc<Plan>) -> Self {
        let pieces = query.spans(&plan).into_iter().map(Piece::Open).collect();
        Self { wanted: query.goal.limit, query, plan, pieces }
    }

    async fn next_page(&mut self) -> Result<Option<Arc<Page>>> {
        let wanted = self.wanted;
        if let Goal::Rows { limit, .. } = &mut Arc::make_mut(&mut self.plan).goal {
            *limit = wanted;
        }
        let Some(Found { mut rows, .. }) = self.next(PAGES_AHEAD).await? else { return Ok(None) };
        if rows.len() as u64 > wanted {
            rows = rows.slice(0..wanted as usize);
        }
        Page::new(self.query.table.routes.table(), &self.plan.columns, rows).map(Some)
    }

    /// The answer for the next keys. If it has to be fetched, so are those of the first `ahead` pieces.
    async fn next(&mut self, ahead: usize) -> Result<Option<Found>> {
        while self.wanted > 0 {
            match self.pieces.pop_front() {
                None => break,
                Some(Piece::Done(found)) => {
                    self.wanted = self.wanted.saturating_sub(found.matched);
                    return Ok(Some(found));
                }
                Some(first) => {
                    let mut window = vec![first];
                    window.extend(self.pieces.drain(..self.pieces.len().min(ahead - 1)));
                    let mut retry = self.query.table.retry();
                    let advanced = self.query.fan_out(&self.plan, window, &mut retry).await?;
                    advanced.into_iter().rev().for_each(|piece| self.pieces.push_front(piece));
                }
            }
        }
        Ok(None)
    }
}
