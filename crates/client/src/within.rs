//! Queries of an area, or of a whole table.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use ninecell_geo::{Area, Point};
use ninecell_model::wire::{Found, Goal, Plan};

use crate::coordinator::Piece;
use crate::page::{Page, check_size};
use crate::row::Parcel;
use crate::{Batch, ColumnId, Error, Query, Record, Result, Span, Table};

/// A stream asks for, and holds, no more than this many pages ahead of its reader.
const PAGES_AHEAD: usize = 8;
const COUNTS_AT_ONCE: usize = 64;

/// The goal of a [`Table::within`] or [`Table::scan`] query.
#[derive(Debug, Clone)]
pub struct Within {
    pub(crate) area: Option<Area>,
    pub(crate) limit: u64,
}

/// Rows as they arrive. After an error the stream ends, and the rows so far are not the whole answer.
/// Nodes work only as fast as it is read, and dropping it cancels the query.
pub type Records = BoxStream<'static, Result<Record>>;

impl Table {
    /// The rows in `area`, boundary included, in the order of the row key. A shape has to lie wholly in
    /// a box or a polygon, and to come within the radius of a circle.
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

    /// The rows that have any point in common with `area`, in the order of the row key.
    ///
    /// ```
    /// use ninecell_client::{Area, DataType, Geometry, Point, Row, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let parks = client.create_table("parks", Schema::shapes(("id", DataType::Text), [])?).await?;
    /// let outline: Geometry = "POLYGON((10 59, 11 59, 11 60, 10 60, 10 59))".parse()?;
    /// parks.put(Row::with_id("forest").set("geom", outline.clone())).await?;
    ///
    /// let road = Area::of("LINESTRING(9 59.5, 12 59.5)".parse()?)?;
    /// assert_eq!(parks.intersecting(road).count().await?, 1);
    /// let here = parks.containing(Point::new(10.5, 59.5)?).fetch().await?;
    /// assert_eq!(here[0].geometry(), Some(outline));
    /// # Ok(()) }
    /// ```
    pub fn intersecting(&self, area: Area) -> Query<Within> {
        self.within(area.touching())
    }

    /// The shapes that hold `point`, boundary included, in the order of the row key.
    pub fn containing(&self, point: Point) -> Query<Within> {
        self.intersecting(point.into())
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
        let plan = self.plan(Goal::Count(self.goal.area.clone()))?;
        let (mut scan, mut count) = (Scan::new(self, plan)?, 0);
        loop {
            match scan.next(COUNTS_AT_ONCE).await {
                Ok(Some(found)) => count += found.matched,
                Ok(None) => return Ok(count.min(scan.query.goal.limit)),
                Err(error) => count = scan.begin_again(error).await.map(|()| 0)?,
            }
        }
    }

    /// All the rows at once.
    pub async fn fetch(self) -> Result<Vec<Record>> {
        self.rows()?.records().await
    }

    /// As many rows as the [limit](Self::limit), and where the next ones begin.
    ///
    /// ```
    /// use ninecell_client::{DataType, Point, Row, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let buoys = client.create_table("buoys", Schema::points(("id", DataType::Int), [])?).await?;
    /// let here = Point::new(5.0, 60.0)?;
    /// buoys.put_many((1..=3).map(|id| Row::new(id, here))).await.all()?;
    ///
    /// let first = buoys.scan().limit(2).page().await?;
    /// let second = buoys.scan().limit(2).after(first.next).page().await?;
    /// assert_eq!((first.records.len(), second.records.len(), second.next), (2, 1, None));
    /// # Ok(()) }
    /// ```
    pub async fn page(mut self) -> Result<Page> {
        let rows = check_size(self.goal.limit)?;
        self.goal.limit += 1;
        let mut scan = self.rows()?;
        Arc::make_mut(&mut scan.plan).columns.extend(ColumnId::KEY);
        let records = scan.records().await?;
        Ok(scan.query.paged(&scan.query.goal.area, records, rows))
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
        pages(Scan::new(self, plan)).map_ok(|page| page.batch())
    }

    fn rows(self) -> Result<Scan> {
        let plan = self.plan(Goal::Rows { area: self.goal.area.clone(), limit: self.goal.limit })?;
        Scan::new(self, plan)
    }
}

/// Once a page has been passed on, the query cannot begin again. So the snapshot is pinned before that.
fn pages(scan: Result<Scan>) -> impl Stream<Item = Result<Arc<Parcel>>> {
    stream::try_unfold((scan, true), |(scan, is_first)| async move {
        let mut scan = scan?;
        loop {
            let page = async {
                let page = scan.next_page().await?;
                if scan.wanted > 0 && scan.pieces.iter().any(|piece| matches!(piece, Piece::Open(_))) {
                    scan.query.pin(&scan.plan).await?;
                }
                Ok(page)
            };
            match page.await {
                Err(error) if is_first => scan.begin_again(error).await?,
                page => return Ok(page?.map(|page| (page, (Ok(scan), false)))),
            }
        }
    })
}

/// The spans of an area that have not been passed on yet, in key order.
struct Scan {
    query: Query<Within>,
    plan: Arc<Plan>,
    /// The keys from the query's cursor on.
    rest: Span,
    pieces: VecDeque<Piece>,
    wanted: u64,
}

impl Scan {
    fn new(query: Query<Within>, plan: Arc<Plan>) -> Result<Self> {
        let rest = Span { start: query.start(&query.goal.area)?.unwrap_or_default(), end: None };
        let mut scan = Self { query, plan, rest, pieces: VecDeque::new(), wanted: 0 };
        scan.rewind();
        Ok(scan)
    }

    fn rewind(&mut self) {
        let spans = self.query.spans(&self.plan).into_iter().filter_map(|span| span.intersection(&self.rest));
        (self.pieces, self.wanted) = (spans.map(Piece::Open).collect(), self.query.goal.limit);
    }

    async fn begin_again(&mut self, error: Error) -> Result<()> {
        self.query.begin_again(error).await.map(|()| self.rewind())
    }

    async fn records(&mut self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        loop {
            match self.next_page().await {
                Ok(Some(page)) => records.extend(page.records()),
                Ok(None) => return Ok(records),
                Err(error) => self.begin_again(error).await.map(|()| records.clear())?,
            }
        }
    }

    async fn next_page(&mut self) -> Result<Option<Arc<Parcel>>> {
        let wanted = self.wanted;
        if let Goal::Rows { limit, .. } = &mut Arc::make_mut(&mut self.plan).goal {
            *limit = wanted;
        }
        let Some(Found { mut rows, .. }) = self.next(PAGES_AHEAD).await? else { return Ok(None) };
        if rows.len() as u64 > wanted {
            rows = rows.slice(0..wanted as usize);
        }
        Parcel::new(self.query.table.routes.table(), &self.plan.columns, rows).map(Some)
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
                    // A small area is usually answered by one read, which needs no snapshot.
                    if window.len() > 1 || self.plan.goal.area().is_none() {
                        self.query.freeze().await?;
                    }
                    let mut retry = self.query.table.retry();
                    let advanced = self.query.fan_out(&self.plan, window, &mut retry).await?;
                    let is_whole = matches!(&advanced[..], [Piece::Done(first), rest @ ..] if rest.is_empty() || first.matched >= self.wanted);
                    if !is_whole && !self.query.is_frozen() {
                        self.query.freeze().await?;
                        self.rewind();
                        continue;
                    }
                    advanced.into_iter().rev().for_each(|piece| self.pieces.push_front(piece));
                }
            }
        }
        Ok(None)
    }
}
