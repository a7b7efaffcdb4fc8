//! Listing, splitting, merging and moving regions.

use std::time::Duration;

use ninecell_model::limits::ID_BYTES_MAX;
use ninecell_model::reshape::{Merge, Reseat};
use ninecell_model::wire::{self, Inspect, Refusal, RegionStatus};
use ninecell_model::{Key, NodeId, Region, RegionId, RegionKind, Schema, Span, Value, invalid};
use tokio::time::sleep;

use crate::row::typed;
use crate::{Error, Result, Table};

const MOVE_POLL: Duration = Duration::from_millis(50);

/// A region and how it is.
#[derive(Debug, Clone)]
pub struct RegionInfo {
    /// Its span and its replicas.
    pub region: Region,
    /// What its leader says, or `None` if no leader answered in time.
    pub status: Option<RegionStatus>,
}

/// The regions on either side of a split.
#[derive(Debug, Clone)]
pub struct Split {
    /// The region that ends at the split. It has the id of the region that was split.
    pub left: Region,
    /// The region that begins at the split.
    pub right: Region,
    /// False if the boundary was there already.
    pub is_new: bool,
}

impl Table {
    /// The row regions and then the id regions, each in key order.
    pub async fn regions(&self) -> Result<Vec<RegionInfo>> {
        self.routes.refresh(&mut self.retry()).await?;
        let (rows, ids) = tokio::join!(
            self.inspect(RegionKind::Rows, Span::default()),
            self.inspect(RegionKind::Ids, Span::default())
        );
        Ok(rows?.into_iter().chain(ids?).collect())
    }

    /// Splits the row region that holds `geohash` so that a region begins there. Reads and writes go on.
    ///
    /// ```
    /// use ninecell_client::{Cell, DataType, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let taxis = client.create_table("taxis", Schema::points(("id", DataType::Int), [])?).await?;
    /// let split = taxis.split_at(Cell::key_of_name("dr5ru")?).await?;
    /// assert_eq!(Cell::name_of_key(split.right.span.start.head), "dr5ru0000000");
    /// # Ok(()) }
    /// ```
    pub async fn split_at(&self, geohash: u64) -> Result<Split> {
        if !self.schema().is_spatial() {
            return Err(
                invalid!("the row key of table {:?} does not begin with a geohash", self.name()).into()
            );
        }
        self.split(RegionKind::Rows, Key::first_of(geohash)).await
    }

    /// The same for a table whose row key begins with a column, at a value of that column.
    pub async fn split_at_value(&self, value: impl Into<Value>) -> Result<Split> {
        let schema = self.schema();
        let first = schema.row_key().next().and_then(|part| part.column());
        let first =
            first.ok_or_else(|| invalid!("the row key of table {:?} begins with a geohash", self.name()))?;
        let value = typed(schema.column(first), value.into())?;
        if value.to_string().len() > ID_BYTES_MAX {
            return Err(invalid!("the value is over the limit of {ID_BYTES_MAX} bytes for a row key").into());
        }
        self.split(schema.queried_kind(), Schema::key_of([value])).await
    }

    /// Splits a region of either kind at the median of its rows. Reads and writes go on.
    pub async fn split_region(&self, id: RegionId) -> Result<Split> {
        let (region, status) = self.region(id).await?;
        let median =
            status.median.ok_or_else(|| invalid!("region {id} has too few rows to have a median"))?;
        self.split(region.kind, median).await
    }

    /// Merges a region with the one that follows it, and returns the result, which has the first one's id.
    /// If they are on different nodes, the second is moved first. Reads and writes go on.
    pub async fn merge_region(&self, id: RegionId) -> Result<Region> {
        let (mut left, _) = self.region(id).await?;
        let boundary = left.span.end.clone();
        let boundary =
            boundary.ok_or_else(|| invalid!("region {id} is the last of its kind; name the one before"))?;
        let mut retry = self.retry();
        loop {
            let (right, _) = self.region_at(left.kind, &boundary).await?;
            if right.span.start != boundary {
                return Ok(right);
            }
            let (before, status) = self.region(id).await?;
            if before.span.end != left.span.end {
                return Err(Error::Unavailable(format!("region {id} was changed meanwhile")));
            }
            left = before;
            let from = right.nodes().find(|&node| left.replica_on(node).is_none());
            let to = left.nodes().find(|&node| right.replica_on(node).is_none());
            if let (Some(from), Some(to), None, None) = (from, to, left.moving, right.moving) {
                self.move_region(right.id, from, to).await?;
                retry = self.retry();
                continue;
            }
            let merge = Merge { left: left.route(), right: right.route() };
            match retry.attempt(self.routes.router().ask(status.leader, &merge)).await? {
                Ok(merged) => self.routes.learn([&merged]),
                Err(refusal) => retry.note(refusal)?,
            }
            retry.pause().await?;
        }
    }

    /// Moves a region's replica from one node to another, for as long as the copy takes. Reads and writes go on.
    pub async fn move_region(&self, id: RegionId, from: NodeId, to: NodeId) -> Result<Region> {
        let (region, _) = self.region(id).await?;
        if region.replica_on(from).is_none() {
            return Err(invalid!("region {id} has no replica on node {from}").into());
        }
        if region.replica_on(to).is_some() {
            return Err(invalid!("region {id} has a replica on node {to} already").into());
        }
        self.reseat(&region, |nodes| {
            nodes.iter_mut().filter(|node| **node == from).for_each(|node| *node = to)
        })
        .await?;
        loop {
            match self.region_at(region.kind, &region.span.start).await? {
                (region, _) if region.moving.is_some() => sleep(MOVE_POLL).await,
                (region, _) if region.replica_on(to).is_some() => return Ok(region),
                _ => return Err(Error::Unavailable(format!("node {to} did not take the replica"))),
            }
        }
    }

    /// Makes the replica on a node the one that leads a region whenever it can, and waits until it does.
    pub async fn transfer_leader(&self, id: RegionId, to: NodeId) -> Result<Region> {
        let (region, _) = self.region(id).await?;
        if region.replica_on(to).is_none() {
            return Err(invalid!("region {id} has no replica on node {to}; move one there first").into());
        }
        self.reseat(&region, |nodes| nodes.sort_by_key(|&node| node != to)).await?;
        let mut retry = self.retry();
        loop {
            match self.region_at(region.kind, &region.span.start).await? {
                (region, status) if status.leader == to => return Ok(region),
                _ => retry.note(Refusal::Busy(format!("node {to} is down, behind or full")))?,
            }
            retry.pause().await?;
        }
    }

    /// Begins to give `known` the nodes that `change` makes of those that it has by then.
    async fn reseat(&self, known: &Region, change: impl Fn(&mut Vec<NodeId>)) -> Result<()> {
        let request = |region: &Region, _: &Span| {
            let mut nodes = region.lasting().map(|replica| replica.node).collect();
            change(&mut nodes);
            let is_done = region.lasting().map(|replica| replica.node).eq(nodes.iter().copied());
            (region.id == known.id && !is_done).then(|| Reseat { route: region.route(), nodes })
        };
        for (_, reply) in self.routes.scatter(known.kind, known.span.clone(), self.retry(), request).await {
            self.routes.learn([&reply?.1]);
        }
        Ok(())
    }

    /// A region as its leader knows it.
    async fn region(&self, id: RegionId) -> Result<(Region, RegionStatus)> {
        self.routes.refresh(&mut self.retry()).await?;
        let unknown = || Error::from(invalid!("table {:?} has no region {id}", self.name()));
        let known =
            self.routes.map().regions().find(|region| region.id == id).cloned().ok_or_else(unknown)?;
        let found = self.region_at(known.kind, &known.span.start).await?;
        if found.0.id == id { Ok(found) } else { Err(unknown()) }
    }

    async fn region_at(&self, kind: RegionKind, key: &Key) -> Result<(Region, RegionStatus)> {
        let next = Key { head: key.head, tail: [&key.tail[..], &[0]].concat() };
        let RegionInfo { region, status } =
            self.inspect(kind, Span { start: key.clone(), end: Some(next) }).await?.remove(0);
        let status =
            status.ok_or_else(|| Error::Unavailable(format!("region {} has no leader", region.id)))?;
        Ok((region, status))
    }

    async fn split(&self, kind: RegionKind, at: Key) -> Result<Split> {
        if at == Key::default() {
            return Err(invalid!("no key comes before that one, so there is nothing to split off").into());
        }
        let around = Span::of_heads(at.head.saturating_sub(1), at.head);
        let replies = self.routes.scatter(kind, around, self.retry(), |region, _| {
            region.span.split(&at).map(|_| wire::Split { route: region.route(), at: at.clone() })
        });
        let mut is_new = false;
        for (_, reply) in replies.await {
            self.routes.learn(&reply?.1);
            is_new = true;
        }
        let map = self.routes.map();
        let entries = map.directory(kind).entries();
        let place = entries.partition_point(|(span, _)| span.start < at);
        let side = |place: usize| entries.get(place).map(|(_, region)| Region::clone(region));
        let (left, right) =
            side(place - 1).zip(side(place)).ok_or_else(|| Error::Failed("the split is lost".into()))?;
        Ok(Split { left, right, is_new })
    }

    async fn inspect(&self, kind: RegionKind, span: Span) -> Result<Vec<RegionInfo>> {
        let replies = self
            .routes
            .ask_each(kind, span, self.retry(), |region| Inspect(region.route(), self.revision()))
            .await;
        let info = |(span, reply): (Span, Result<_>)| {
            let (region, status) = match reply {
                Ok((region, status)) => (region, Some(status)),
                Err(Error::Unavailable(_)) => {
                    (self.routes.map().directory(kind).locate(span.start.as_ref()).1.clone(), None)
                }
                Err(error) => return Err(error),
            };
            Ok(RegionInfo { region: Region::clone(&region), status })
        };
        replies.into_iter().map(info).collect()
    }
}
