//! What clients ask of nodes.
//!
//! A request is the byte of its [`Call::METHOD`] and then its encoding; a reply is an encoded
//! `Result<Call::Reply, Refusal>`. The TLS handshake agrees on the version of all this.

use std::collections::BTreeMap;
use std::sync::Arc;

use ninecell_geo::{Area, Point, Zones};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::Malformed;
use crate::expr::Expr;
use crate::reduction::Reduction;
use crate::{
    Alteration, Batch, ColumnId, Epoch, Hold, InputError, Key, KeyPart, NodeId, Packed, Region, RegionId,
    Revision, Schema, Snapshot, Span, Table, TableId, TableMap, Time, Version,
};

/// Methods from this one on may be called by nodes only.
pub const FIRST_NODE_METHOD: u8 = 128;

/// A request, and the type of its reply.
pub trait Call: Serialize + DeserializeOwned + Send + Sync {
    /// Tells this request from the others.
    const METHOD: u8;
    /// What a node answers.
    type Reply: Serialize + DeserializeOwned + Send;
}

/// Implements [`Call`] for each `method: Request => Reply`.
#[macro_export]
macro_rules! calls {
    ($($method:literal: $request:ty => $reply:ty,)*) => {$(
        impl $crate::wire::Call for $request {
            const METHOD: u8 = $method;
            type Reply = $reply;
        }
    )*};
}

calls! {
    0: Ping => NodeStatus,
    1: ListTables => Vec<Arc<Table>>,
    2: Describe => Description,
    3: CreateTable => Description,
    4: Write => Vec<Verdict>,
    5: Get => (Vec<u32>, Batch),
    6: Search => Vec<Result<Found, Refusal>>,
    7: Inspect => RegionStatus,
    8: Split => [Region; 2],
    9: AlterTable => Description,
    10: DropTable => (),
    11: Measure => Sizes,
    12: Recorded => Vec<(Usage, u64)>,
    13: Observe => (Version, Time),
    14: Pin => (),
}

/// Why a node did not answer a request, sorted by what the caller should do.
#[derive(Debug, Clone, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    /// Ask the leader, which is on this node if that is known.
    #[error("the region has no leader")]
    NotLeader(Option<NodeId>),
    /// Learn these regions, and route again.
    #[error("the region has changed")]
    Moved(Vec<Region>),
    /// Ask another node: this one has no replica of the region.
    #[error("the node has no replica of the region")]
    NoReplica,
    /// Ask another node: this one gave no answer, and may or may not have acted.
    #[error("{0}")]
    Unreachable(String),
    /// Ask again later.
    #[error("{0}")]
    Busy(String),
    /// Correct the request.
    #[error("{0}")]
    Invalid(String),
    /// Name another table.
    #[error("{0}")]
    NoSuchTable(String),
    /// Choose another name.
    #[error("{0}")]
    TableExists(String),
    /// Tell an operator.
    #[error("{0}")]
    Failed(String),
    /// Ask another replica, or begin the query again: this one no longer has the rows of its snapshot.
    #[error("the region no longer has the rows of the query's snapshot")]
    Outdated,
    /// Make room on the disks that are named, and ask again.
    #[error("{0}")]
    Full(String),
    /// Use other credentials.
    #[error("{0}")]
    Denied(String),
}

impl From<InputError> for Refusal {
    fn from(error: InputError) -> Self {
        Self::Invalid(error.0)
    }
}

impl From<Malformed> for Refusal {
    fn from(error: Malformed) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// The region for which a request is meant, as its sender knew it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// The region.
    pub region: RegionId,
    /// A region with another epoch refuses the request.
    pub epoch: Epoch,
}

impl Region {
    /// The route to the region as it is described here.
    pub fn route(&self) -> Route {
        Route { region: self.id, epoch: self.epoch }
    }
}

/// Asks any node how it is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ping;

/// How a node is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its process id on its own host.
    pub pid: u32,
    /// How many replicas it holds, the meta group's included.
    pub replicas: usize,
    /// How many of them lead.
    pub leaders: usize,
    /// How many of them know of no leader.
    pub leaderless: usize,
    /// Whether its disk is too full for new rows.
    pub is_full: bool,
    /// How many of its replicas are known to be damaged, and are not rebuilt yet.
    pub damaged: usize,
    /// How many of its replicas are out of touch with their group, or far behind it.
    pub behind: usize,
    /// The stored size of its replicas' live rows.
    pub bytes: u64,
    /// How many calls it has answered since it started, for clients and for nodes.
    pub calls: u64,
    /// When its certificate expires.
    pub expires: Time,
    /// The URL at which it serves HTTP.
    pub http: Option<String>,
}

/// Asks the meta group for every table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListTables;

/// Asks the meta group for one table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Describe {
    /// The one that has this name now.
    Named(String),
    /// The very one that was described before.
    Again(TableId),
}

/// A table, its regions, and those of their leaders that the answering node knows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    /// The table and its regions.
    pub map: TableMap,
    /// Where to ask first.
    pub leaders: Vec<(RegionId, NodeId)>,
}

/// Asks the meta group for a new table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CreateTable {
    /// Its name.
    pub name: String,
    /// Its schema.
    pub schema: Schema,
    /// Keys of rows that it is about to get, evenly spaced and in order. A region begins at each.
    pub spread: Vec<Key>,
    /// A random number by which a retry is recognised.
    pub token: u64,
}

/// Asks the meta group to change a table, in one step.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AlterTable {
    /// The table.
    pub table: TableId,
    /// The changes, in order.
    pub alterations: Vec<Alteration>,
    /// As in [`CreateTable`].
    pub token: u64,
}

/// Asks the meta group to remove a table and all its rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DropTable {
    /// The table.
    pub table: TableId,
    /// As in [`CreateTable`].
    pub token: u64,
}

/// Names a write, so that however often and wherever it is retried, it applies once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestId {
    /// A random number that the client chose.
    pub session: u128,
    /// The write's number in the session.
    pub sequence: u64,
    /// The client no longer waits for any write numbered below this.
    pub floor: u64,
}

/// What a write does to each of its ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Stores the row. The batch has all the table's columns.
    Put,
    /// Removes the row. The batch has the columns of the id.
    Delete,
    /// Changes some columns. The batch has those of the id, then those to change, and then the
    /// [initial](ColumnId::initial) values of others.
    Update {
        /// Only rows for which this is true. It may read the [incoming](ColumnId::incoming) values.
        condition: Option<Expr>,
        /// Whether an id that has no row gets one.
        inserts: bool,
    },
    /// Removes the row if it has expired. The batch has the columns of the id.
    Expire,
}

/// What became of one row of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The change was made, as far as it applies to an id that had no row.
    Absent,
    /// The id had a row, and the change was made.
    Present,
    /// The condition was not true.
    ConditionFailed,
    /// The condition ended in an error.
    ConditionBroken,
    /// The row that would result cannot be stored.
    Unfit,
    /// The entry was full, and the row has to be sent in another write.
    Deferred,
}

/// Changes rows of one id region. The reply has a verdict for each.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    /// The id region.
    pub route: Route,
    /// The table's revision, as the sender knows it. Columns that were added since are NULL.
    pub revision: Revision,
    /// The write's name.
    pub request: RequestId,
    /// A write that meets a split is sent on in slices. This is where the slice begins in the whole.
    pub first_slot: u32,
    /// What to do.
    pub change: Change,
    /// The rows or the ids.
    pub rows: Packed,
    /// Their decoded size, by which a node bounds an entry without decoding them. It is checked later.
    pub decoded_bytes: u32,
}

/// Reads rows of one id region. The reply has the places of the ids that were found, and their rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Get {
    /// The id region.
    pub route: Route,
    /// A region that has an earlier revision of the table catches up first.
    pub revision: Revision,
    /// The columns of the id.
    #[serde(deserialize_with = "crate::batch::of_request")]
    pub ids: Batch,
}

/// What a query looks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Goal {
    /// The `k` nearest rows, in order, each with its distance, and the bytes of its id as its tail.
    Nearest {
        /// Where distances are measured from.
        point: Point,
        /// How many rows.
        k: usize,
        /// No row is farther than this.
        radius_meters: f64,
        /// No row ranks before this. Its head has the bits of a distance, and its tail is an id.
        from: Option<Key>,
    },
    /// The rows in key order.
    Rows {
        /// Only those in this area.
        area: Option<Area>,
        /// No more rows than this are wanted.
        limit: u64,
    },
    /// The number of rows, in an area or anywhere.
    Count(Option<Area>),
    /// Groups of the rows, or those that sort first. Each page is reduced by itself.
    Reduce {
        /// Only the rows in this area.
        area: Option<Area>,
        /// What to make of them.
        reduction: Reduction,
    },
    /// The rows that belong to each of some points. Each comes once, with the bytes of its id as its tail.
    Each {
        /// The points, each with the distance beyond which no row is wanted for it.
        points: Vec<(Point, f64)>,
        /// So many of the nearest, or else all shapes that hold the point.
        k: Option<usize>,
    },
}

impl Goal {
    /// The area to which the query is confined.
    pub fn area(&self) -> Option<&Area> {
        match self {
            Self::Nearest { .. } | Self::Each { .. } => None,
            Self::Rows { area, .. } | Self::Count(area) | Self::Reduce { area, .. } => area.as_ref(),
        }
    }
}

/// The part of a query that runs beside the data.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    /// What to look for.
    pub goal: Goal,
    /// Only rows for which this is true.
    pub filter: Option<Expr>,
    /// The columns to send.
    pub columns: Vec<ColumnId>,
    /// What points are joined to. They are then grouped by [zone](ColumnId::ZONE), or sent with links.
    pub zones: Option<Arc<Zones>>,
}

/// Runs a plan on spans of regions that one node leads. The reply has a result for each.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Search {
    /// The plan.
    pub plan: Arc<Plan>,
    /// As in [`Get`].
    pub revision: Revision,
    /// Without one, each region is read as it is now.
    pub snapshot: Option<Arc<Snapshot>>,
    /// Whether this is the one request of its query that counts towards the table's workload.
    pub is_first: bool,
    /// Whether to report the bytes that are read.
    pub is_traced: bool,
    /// A region refuses a span that it does not wholly own.
    pub targets: Vec<(RegionId, Span)>,
}

/// What a plan found in one span.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Found {
    /// The keys that were searched: those asked for, or the first of them if the page filled up.
    pub covered: Span,
    /// How many rows had their position or their attributes read.
    pub examined: u64,
    /// How many rows matched.
    pub matched: u64,
    /// The rows, unless the goal is a count.
    pub rows: Batch,
    /// The level of the nine cells within which a nearest search proved its answer.
    pub level: Option<u8>,
    /// What was read, if the search is traced.
    pub reads: Vec<Read>,
    /// What the rows belong to, in a join or a batched query.
    pub links: Vec<Link>,
    /// In a batched query, the distance for each link.
    pub distances: Vec<f64>,
}

/// Pairs a row that was found with one of a plan's zones or points.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The row's place.
    pub row: u32,
    /// The zone's number, which may be [unmatched](ninecell_geo::UNMATCHED), or the point's place.
    pub to: u32,
}

/// The stored bytes that a search needed of one family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    /// A column of the family. Rows that are in no file yet have no families.
    pub column: Option<ColumnId>,
    /// The size of the chunks, as they are stored.
    pub bytes: u64,
    /// How much of that was not in the node's cache.
    pub uncached_bytes: u64,
}

/// Asks an id region's leader for its part of a [`Snapshot`]: a version that is delivered and that covers
/// every acknowledged write, and the time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Observe(pub Route);

/// Asks a region to keep its rows as of a snapshot on all its replicas, or to let go of them. An id region
/// cannot go back, so it must still be at the snapshot's version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    /// The region.
    pub route: Route,
    /// The snapshot.
    pub snapshot: Arc<Snapshot>,
    /// The keys of the region that will be read.
    pub span: Span,
    /// For how long: one more [lease](Snapshot::LEASE), or no longer.
    pub is_wanted: bool,
}

/// Asks a region's leader how the region is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inspect(pub Route, pub Revision);

/// How a region is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RegionStatus {
    /// How many rows it has.
    pub rows: u64,
    /// Their stored size.
    pub bytes: u64,
    /// A key with about half of the rows on either side, if there are two rows.
    pub median: Option<Key>,
    /// How many rows are still stored in the families that the table had before it was regrouped.
    pub rows_to_regroup: u64,
    /// The node that answered.
    pub leader: NodeId,
}

/// Asks a region's leader for the stored size of each column.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measure(pub Route, pub Revision);

/// The size of a table or a region.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    /// How many rows it has.
    pub rows: u64,
    /// The mean stored size of each column's values, judged by a sample. It is empty if there are no rows.
    pub bytes_per_row: BTreeMap<ColumnId, f64>,
}

/// Asks one node how often it has been asked each kind of query about a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recorded(pub TableId);

/// What a query needs of a table. It holds none of the query's constants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Usage {
    /// The columns that it reads, in order.
    pub columns: Vec<ColumnId>,
    /// What it compares with constants, in order. An area or a nearest search bounds the geohash.
    pub filters: Vec<(KeyPart, Hold)>,
}

/// Asks a region's leader to split it. The left half keeps the region's id.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    /// The region.
    pub route: Route,
    /// The first key of the right half.
    pub at: Key,
}
