//! The calls by which replicas are compared with each other, and ids with rows.

use std::iter::Sum;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wire::Route;
use crate::{RegionId, Snapshot, Version, calls};

calls! {
    20: Hold => (u64, Version),
    21: TakeDigest => Result<Digest, String>,
}

/// Asks a region's leader for a log entry at which every replica holds on to its rows.
/// The reply has the entry's index, and an id region's version there, which is delivered.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hold {
    /// The region.
    pub route: Route,
    /// A row region holds its rows as of this.
    pub snapshot: Option<Arc<Snapshot>>,
}

/// Asks one replica to read what it holds, and to let go of it. The reply's error is damage that it found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TakeDigest {
    /// The region.
    pub region: RegionId,
    /// The index of the [`Hold`].
    pub index: u64,
}

/// Sums over rows. They depend neither on the order of the rows nor on how those are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// The number of rows.
    pub rows: u64,
    /// Of a hash of each row's values and version, which is the same in both kinds of region.
    pub values: u64,
    /// Of a hash of that and the row's key.
    pub checksum: u64,
}

impl Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(digests: I) -> Self {
        digests.fold(Self::default(), |a, b| Self {
            rows: a.rows.wrapping_add(b.rows),
            values: a.values.wrapping_add(b.values),
            checksum: a.checksum.wrapping_add(b.checksum),
        })
    }
}
