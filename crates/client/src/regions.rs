//! Listing and splitting regions.

use ninecell_model::limits::ID_BYTES_MAX;
use ninecell_model::wire::{self, Inspect, RegionStatus};
use ninecell_model::{Key, Region, RegionId, RegionKind, Schema, Span, Value, invalid};

use crate::row::typed;
use crate::{Error, Result, Table};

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
        self.routes.refresh(&mut self.retry()).await?;
        let unknown = || Error::from(invalid!("table {:?} has no region {id}", self.name()));
        let known =
            self.routes.map().regions().find(|region| region.id == id).cloned().ok_or_else(unknown)?;
        let mut current = self.inspect(known.kind, known.span.clone()).await?.into_iter();
        let status = current.find(|info| info.region.id == id).ok_or_else(unknown)?.status;
        let status = status.ok_or_else(|| Error::Unavailable(format!("region {id} has no leader")))?;
        let median =
            status.median.ok_or_else(|| invalid!("region {id} has too few rows to have a median"))?;
        self.split(known.kind, median).await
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
            .scatter(kind, span, self.retry(), |region, _| Some(Inspect(region.route(), self.revision())))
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
