//! The moment as of which a query reads.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Key, Time, Version};

/// For each id region, a version. A region is named by its first key, which outlasts splits and merges: as
/// counters only rise through both, the region that has a key now is past all that any had for it before.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions(BTreeMap<Key, Version>);

impl Versions {
    /// The version that was set for `source`, or zero.
    pub fn of(&self, source: &Key) -> Version {
        self.0.get(source).copied().unwrap_or_default()
    }

    /// Where the regions tile the keys, the version of the one that holds `key`.
    pub fn at(&self, key: &Key) -> Version {
        self.0.range(..=key).next_back().map(|(_, &version)| version).unwrap_or_default()
    }

    /// Sets the version of one id region.
    pub fn set(&mut self, source: &Key, version: Version) {
        self.0.insert(source.clone(), version);
    }

    /// Takes the later of each version here and in `other`.
    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|(source, &version)| self.set(source, version.max(self.of(source))));
    }

    /// Whether no version here is later than in `snapshot`.
    pub fn is_within(&self, snapshot: &Self) -> bool {
        self.0.iter().all(|(source, &version)| version <= snapshot.at(source))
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
