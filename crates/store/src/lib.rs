//! What one node keeps on disk: a [`Log`] for all its Raft groups, and a [`Store`] of segments and
//! manifests. It knows nothing of consensus or the network, and all its I/O goes through a [`Disk`].
//!
//! The log is the only write-ahead log. A replica's rows are a [`RowSet`] of immutable sorted runs, the
//! fresh ones in memory. From time to time a [`Compaction`] writes those to a segment, and a manifest
//! then records the rows together with the log position that they reflect.

mod compaction;
mod disk;
mod envelope;
mod log;
mod log_file;
mod presence;
mod rows;
mod segment;
mod segment_writer;
mod store;
mod undo;

pub use compaction::{Compaction, Effort};
pub use disk::{Disk, DiskFile, Folder};
pub use log::{Durable, Entry, Log, LogUse, Position, Vote};
pub use rows::RowSet;
pub use segment::FileId;
pub use store::{Arrival, Manifest, Store};
pub use undo::{MemoryTally, Removed};

/// A fault of this node's disk. The text names the file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub(crate) String);

impl StoreError {
    fn damaged(file: &str, cause: impl std::fmt::Display) -> Self {
        Self(format!("the file {file} is damaged: {cause}"))
    }
}

impl From<StoreError> for ninecell_query::Stop {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.0)
    }
}

impl From<ninecell_query::Stop> for StoreError {
    fn from(stop: ninecell_query::Stop) -> Self {
        Self(stop.to_string())
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[cfg(test)]
mod tests;
