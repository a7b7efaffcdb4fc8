//! What clients ask of nodes.
//!
//! A request is the byte of its [`Call::METHOD`] and then its encoding; a reply is an encoded
//! `Result<Call::Reply, Refusal>`. The TLS handshake agrees on the version of all this.

use std::sync::Arc;

use ninecell_geo::{Area, Point};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::Malformed;
use crate::expr::Expr;
use crate::{
    Batch, ColumnId, Epoch, InputError, Key, NodeId, Packed, Region, RegionId, Schema, Span, Table, TableMap,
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
    4: Write => Vec<bool>,
    5: Get => (Vec<u32>, Batch),
    6: Search => Vec<Result<Found, Refusal>>,
    7: Inspect => RegionStatus,
    8: Split => [Region; 2],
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
}

/// Asks the meta group for every table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListTables;

/// Asks the meta group for the table of this name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Describe(pub String);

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
    /// A random number by which a retry recognises the table as its own.
    pub token: u64,
}

/// Names a write, so that however often and wherever it is retried, it applies once.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RequestId {
    /// A random number that the client chose.
    pub session: u128,
    /// The write's number in the session.
    pub sequence: u64,
    /// The client no longer waits for any write numbered below this.
    pub floor: u64,
}

/// What a write does to each of its ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Stores the row. The batch has all the table's columns.
    Put,
    /// Removes the row. The batch has the columns of the id.
    Delete,
}

/// Changes rows of one id region. The reply says for each whether its id had a row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    /// The id region.
    pub route: Route,
    /// The write's name.
    pub request: RequestId,
    /// A write that meets a split is sent on in slices. This is where the slice begins in the whole.
    pub first_slot: u32,
    /// Put or delete.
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
    /// The columns of the id.
    pub ids: Batch,
}

/// What a query looks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Goal {
    /// The `k` nearest rows, in order, each with its distance and the tail of its key.
    Nearest {
        /// Where distances are measured from.
        point: Point,
        /// How many rows.
        k: usize,
        /// No row is farther than this.
        radius_meters: f64,
    },
    /// The rows in an area, in key order.
    Rows {
        /// The area.
        area: Area,
        /// No more rows than this are wanted.
        limit: u64,
    },
    /// The number of rows in an area.
    Count(Area),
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
}

/// Runs a plan on spans of row regions that one node leads. The reply has a result for each.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Search {
    /// The plan.
    pub plan: Arc<Plan>,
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
}

/// Asks a region's leader how the region is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inspect(pub Route);

/// How a region is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RegionStatus {
    /// How many rows it has.
    pub rows: u64,
    /// A key with about half of the rows on either side, if there are two rows.
    pub median: Option<Key>,
    /// The node that answered.
    pub leader: NodeId,
}

/// Asks a region's leader to split it. The left half keeps the region's id.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    /// The region.
    pub route: Route,
    /// The first key of the right half.
    pub at: Key,
}
