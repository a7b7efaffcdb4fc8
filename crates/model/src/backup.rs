//! The calls by which all rows are read out of the id regions.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::Route;
use crate::{Batch, Key, Region, RegionId, Span, Table, Version, calls};

calls! {
    22: Halt => Version,
    23: Resume => (),
    24: Dump => (Batch, Option<Key>),
    25: Inventory => Vec<Holding>,
}

/// Asks an id region's leader to hold writes back for a moment. The reply is its version, which is delivered.
///
/// This is no promise, as another leader knows nothing of it. Whatever relies on the version checks it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Halt {
    /// The region.
    pub route: Route,
    /// A random number, for the [`Resume`].
    pub token: u64,
}

impl Halt {
    /// Writes go on after this long in any case.
    pub const LEASE: Duration = Duration::from_secs(2);
}

/// Ends a [`Halt`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Resume(pub RegionId, pub u64);

/// Asks any replica for the first whole rows of a span. The reply also has the key to go on from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dump {
    /// The region.
    pub region: RegionId,
    /// The id of a pinned snapshot. Without one, the rows are those that the replica has now.
    pub snapshot: Option<u64>,
    /// The keys.
    pub span: Span,
}

/// Asks one node for its sound replicas of id regions, whether or not those have a majority.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inventory;

/// One of those replicas.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holding {
    /// Its table.
    pub table: Arc<Table>,
    /// Its region, as far as it knows.
    pub region: Region,
    /// How far it has come.
    pub version: Version,
}
