//! The moment as of which a query reads.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{RegionId, Time, Version};

/// For each id region, a version. One that is not listed is at zero.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions(BTreeMap<RegionId, Version>);

impl Versions {
    /// The version of one id region.
    pub fn of(&self, source: RegionId) -> Version {
        self.0.get(&source).copied().unwrap_or_default()
    }

    /// Sets the version of one id region.
    pub fn set(&mut self, source: RegionId, version: Version) {
        self.0.insert(source, version);
    }

    /// Whether no version here is later than in `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|(&source, &version)| version <= other.of(source))
    }
}

/// The changes that a query sees. All of them have reached their row regions.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// A random number, by which regions keep the snapshot while it is pinned.
    pub id: u64,
    /// The last change of each id region.
    pub versions: Versions,
    /// Rows that have expired by this time are left out.
    pub now: Time,
}

impl Snapshot {
    /// A region lets go of a pinned snapshot that has not been renewed for this long.
    pub const LEASE: Duration = Duration::from_secs(30);
}
